"""The distribution of one variable, as NumPy arrays."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ot_ttn.arrays import Array

MAX_DYADIC_DEPTH = 6  # knots lie at the quantiles k / 2**6, so one quadrature is exact on every basis' cells
PANEL_NODES = 6
_GAUSS_NODES, _GAUSS_WEIGHTS = np.polynomial.legendre.leggauss(PANEL_NODES)
_MAX_PANEL_COUNT = 800

Vectorised = Callable[[Array], Array]


@dataclass(frozen=True, eq=False)
class Marginal:
    """A quadrature for a distribution, and a table of its CDF.

    For a discrete distribution, `nodes` and `edges` are the atoms. Otherwise `edges` divide the line into panels of
    `PANEL_NODES` Gauss nodes each. `levels` is the CDF at the edges; `lower` and `upper` bound the support and may be
    infinite.
    """

    nodes: Array
    weights: Array
    edges: Array
    levels: Array
    lower: float
    upper: float

    @staticmethod
    def discrete(atoms: Array, probabilities: Array | None = None) -> Marginal:
        """Return the distribution on `atoms`: without `probabilities`, the empirical distribution of a column."""
        values, index = np.unique(np.asarray(atoms, dtype=float), return_inverse=True)
        masses = np.bincount(index, probabilities).astype(float)
        values, masses = values[masses > 0], masses[masses > 0] / masses.sum()
        return Marginal(values, masses, values, np.cumsum(masses), float(values[0]), float(values[-1]))

    @staticmethod
    def continuous(pdf: Vectorised, cdf: Vectorised, quantile: Vectorised, lower: float, upper: float) -> Marginal:
        """Return the distribution with this density, CDF, quantile function and support."""
        tail = 2.0**-MAX_DYADIC_DEPTH / 4.0 ** np.arange(1, 14)
        inner = quantile(
            np.concatenate([tail[::-1], np.arange(1, 2**MAX_DYADIC_DEPTH) / 2**MAX_DYADIC_DEPTH, 1 - tail])
        )
        inner = np.unique(inner.clip(lower, upper))
        edges = np.unique(
            np.concatenate([_build_tail_edges(inner[:3], lower), inner, _build_tail_edges(inner[:-4:-1], upper)])
        )
        for _ in range(25):  # bisect the panels that contain a jump or a kink of the density
            nodes, weights = build_panel_quadrature(edges)
            weights = weights * np.nan_to_num(pdf(nodes.ravel()), posinf=0).reshape(nodes.shape)
            masses = np.diff(cdf(edges))
            needs_refinement = np.abs(weights.sum(axis=1) - masses) > 1e-9
            refined_edges = np.union1d(edges, nodes[needs_refinement].mean(axis=1))
            if len(refined_edges) == len(edges) or len(refined_edges) > _MAX_PANEL_COUNT:
                break
            edges, previous = refined_edges, edges
        else:
            edges = previous
        # Far in the tails, round-off dominates the differences of the CDF, so only the density is used.
        has_accurate_mass = masses > 1e-8
        weights[has_accurate_mass & (weights.sum(axis=1) == 0)] = _GAUSS_WEIGHTS
        weights[has_accurate_mass] *= (masses[has_accurate_mass] / weights[has_accurate_mass].sum(axis=1))[:, None]
        return _build_marginal(edges, weights, lower, upper)

    @staticmethod
    def histogram(column: Array, weights: Array | None = None) -> Marginal:
        """Return a continuous distribution estimated from a `column` of two or more distinct values.

        The tails cover the range where new rows may fall, which limits the growth of the features there.
        """
        distribution = Marginal.discrete(column, weights)
        values = distribution.nodes
        # In an exponential tail, the k-th spacing from the end is the scale over k. These tails are slightly heavier.
        ranks, steps = np.arange(1, min(5, len(values))), np.arange(1.0, 7.0)
        tail_scales = (
            np.array([values[ranks - 1] - values[ranks], values[-ranks] - values[-ranks - 1]]) @ ranks / len(ranks)
        )
        outer, steps = np.exp(-steps) / len(column), steps * 1.2 ** (steps - 1)
        points = np.concatenate(
            [
                values[0] + tail_scales[0] * steps[::-1],
                (values[1:] + values[:-1]) / 2,
                values[-1] + tail_scales[1] * steps,
            ]
        )
        levels = np.concatenate(
            [[0], outer[-2::-1], outer[0] + (1 - 2 * outer[0]) * distribution.levels[:-1], 1 - outer[:-1], [1]]
        )
        tail = 2.0 ** -np.arange(MAX_DYADIC_DEPTH + 1, math.log2(len(column)))
        grid = np.concatenate([np.linspace(0, 1, 2**MAX_DYADIC_DEPTH + 1), tail, 1 - tail])
        edges = np.unique(np.concatenate([points[:7], np.interp(grid, levels, points), points[-7:]]))
        return Marginal.from_levels(edges, np.interp(edges, points, levels))

    @staticmethod
    def from_levels(edges: Array, levels: Array) -> Marginal:
        """Return the distribution whose CDF is linear between the values `levels` at `edges`."""
        return _build_marginal(edges, np.outer(np.diff(levels), _GAUSS_WEIGHTS), edges[0], edges[-1])

    @property
    def is_discrete(self) -> bool:
        return len(self.nodes) == len(self.edges)

    def quantile(self, levels: Array) -> Array:
        """Return the quantiles: exact for a discrete distribution, and linear between the edges otherwise."""
        if self.is_discrete:
            return self.edges[np.searchsorted(self.levels[:-1], levels)]
        return np.interp(levels, self.levels, self.edges)

    @cached_property
    def quartiles(self) -> list[float]:
        return self.quantile(np.array([0.25, 0.5, 0.75])).tolist()

    def select_knots(self, levels: Array) -> Array:
        """Return the edges nearest to `levels`. For a discrete distribution, the first atoms above them."""
        if self.is_discrete:
            return self.edges.take(np.searchsorted(self.levels, levels - 1e-12) + 1, mode="clip")
        return self.edges[np.abs(self.levels - levels[:, None]).argmin(axis=1)]

    def get_tail_mask(self) -> Array:
        """Return 1 at the nodes of the last panel of each unbounded tail, else 0.

        An integral to which those nodes contribute significantly diverges.
        """
        mask = np.zeros(len(self.nodes))
        mask[:PANEL_NODES], mask[-PANEL_NODES:] = np.isinf(self.lower), np.isinf(self.upper)
        return mask

    def get_effective_support(self) -> tuple[float, float]:
        """Return the bounds of the support; for an infinite one, the quantile of tail probability 1e-9."""
        if math.isfinite(self.lower) and math.isfinite(self.upper):
            return self.lower, self.upper
        low, high = self.quantile(np.array([1e-9, 1 - 1e-9]))
        return self.lower if np.isfinite(self.lower) else low, self.upper if np.isfinite(self.upper) else high


def build_panel_quadrature(edges: Array) -> tuple[Array, Array]:
    half_widths = np.diff(edges)[:, None] / 2
    return edges[:-1, None] + half_widths * (1 + _GAUSS_NODES), half_widths * _GAUSS_WEIGHTS


def _build_marginal(edges: Array, weights: Array, lower: float, upper: float) -> Marginal:
    weights = weights / weights.sum()
    levels = np.concatenate([[0], np.cumsum(weights.sum(axis=1))])
    return Marginal(
        build_panel_quadrature(edges)[0].ravel(), weights.ravel(), edges, levels, float(lower), float(upper)
    )


def _build_tail_edges(outer_quantiles: Array, bound: float) -> Array:
    """Return edges of widening panels beyond `outer_quantiles` (outermost first), for features of high degree."""
    growth = 1.25 ** np.arange(1, 13)
    if np.isinf(bound):
        ratio = np.clip((outer_quantiles[0] - outer_quantiles[1]) / (outer_quantiles[1] - outer_quantiles[2]), 1, 4)
        return outer_quantiles[0] + (outer_quantiles[0] - outer_quantiles[1]) * np.cumsum(
            growth * ratio ** np.arange(1, 13)
        )
    ratio = (outer_quantiles[0] - bound) / (outer_quantiles[1] - bound)
    if ratio < 0.55:  # the density falls no faster than a square towards the bound: nothing is left to resolve
        return np.array([bound])
    return np.append(bound + (outer_quantiles[0] - bound) * ratio ** np.cumsum(growth), bound)
