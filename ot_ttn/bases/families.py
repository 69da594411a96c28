"""Families of features. Each builds, for any marginal, a nested sequence of orthonormal spaces."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np
from numpy.polynomial import polynomial
from scipy.linalg import blas

from ot_ttn.arrays import Array
from ot_ttn.bases.basis import Basis
from ot_ttn.bases.maps import Map
from ot_ttn.bases.marginal import MAX_DYADIC_DEPTH, PANEL_NODES, Marginal

_TAIL_MASS = 1e-5  # the probability in each tail where splines are linear


@runtime_checkable
class Family(Protocol):
    def build(self, marginal: Marginal) -> Basis:
        """Features that are orthonormal under `marginal`; the first is the constant 1."""


@dataclass(frozen=True)
class Polynomials:
    """Polynomials of the mapped variable, up to `degree`.

    The degree is lower where the distribution has too few atoms or finite moments, or where round-off exceeds 1e-8.
    `map` is "affine", "asinh" (for heavy tails) or "log", whose `pole` is by default the lower bound.
    """

    degree: int = 20
    map: str = "affine"
    pole: float | None = None

    def __post_init__(self) -> None:
        _check_range("degree", self.degree, 1000)

    def build(self, marginal: Marginal, guaranteed_degree: int = 0) -> Basis:
        """Up to `guaranteed_degree`, a polynomial is retained even if its variance is finite only on the quadrature."""
        mapping = Map.from_marginal(self.map, marginal, self.pole)
        t, weighted_powers = mapping(marginal.nodes), np.sqrt(marginal.weights)
        origin = marginal.weights @ t
        s = t - origin
        tail_mask = marginal.get_tail_mask()
        size = min(self.degree + 1, len(t), 64)
        values, coefficients = np.zeros((size, len(t))), np.zeros((size, size))
        values[0], coefficients[0, 0] = weighted_powers, 1
        moments = [1.0]  # the norms of the powers of s
        for k in range(1, size):  # Stieltjes' procedure, with full reorthogonalization
            row = values[k - 1] * s
            overlap = values[:k] @ row
            row -= overlap @ values[:k]
            second_overlap = values[:k] @ row
            row -= second_overlap @ values[:k]
            norm = math.sqrt(row @ row)
            coefficients[k, 1:] = coefficients[k - 1, :-1] / norm
            coefficients[k] -= (overlap + second_overlap) @ coefficients[:k] / norm
            values[k], weighted_powers = row / norm, weighted_powers * s
            moments.append(blas.dnrm2(weighted_powers))  # the square can overflow
            is_divergent = tail_mask @ values[k] ** 2 > 1e-3 and k > guaranteed_degree
            if is_divergent or np.abs(coefficients[k, : k + 1]) @ moments > 3e7:
                size = k
                break
        name = "polynomials" if self.map == "affine" else f"{self.map} polynomials"
        return Basis(
            name, mapping, np.empty(0), np.array([origin]), coefficients[:size, None, :size].copy(), np.arange(size)
        )


@dataclass(frozen=True)
class Splines:
    """The span of the B-splines of `degree` on 2**depth cells of equal probability. Each level halves the cells."""

    degree: int = 3
    depth: int = 5
    map: str = "affine"

    def __post_init__(self) -> None:
        _check_range("degree", self.degree, PANEL_NODES - 1)
        _check_range("depth", self.depth, MAX_DYADIC_DEPTH)

    def build(self, marginal: Marginal) -> Basis:
        return _build_dyadic_basis(f"splines of degree {self.degree}", marginal, self.map, self.depth, [self.degree])


@dataclass(frozen=True)
class Multiwavelets(Splines):
    """Piecewise polynomials with jumps, on 2**depth cells of equal probability. Degree 0 gives Haar's wavelets."""

    degree: int = 0

    def build(self, marginal: Marginal) -> Basis:
        return _build_dyadic_basis(
            f"multiwavelets of degree {self.degree}", marginal, self.map, self.depth, range(self.degree + 1)
        )


@dataclass(frozen=True)
class Features:
    """The constant, then the user's functions of an array, in order.

    They are tabulated as piecewise polynomials, to about 1e-10 over the support. So they need no derivatives,
    and the model can be saved and sent to workers without their code.
    """

    functions: Sequence[Callable[[Array], Array]]

    def build(self, marginal: Marginal) -> Basis:
        mapping = Map.from_marginal("affine", marginal)
        low, high = mapping(marginal.edges[[0, -1]])
        if low == high:
            return Polynomials(0).build(marginal)
        points = np.polynomial.chebyshev.chebpts1(12)
        to_powers = np.linalg.inv(np.vander(points, increasing=True))
        to_last_terms = np.linalg.inv(np.polynomial.chebyshev.chebvander(points, 11))[-2:]
        edges = np.union1d([low, high], mapping(marginal.quantile(np.array([0.25, 0.5, 0.75]))))
        while True:
            origins, half_widths = (edges[1:] + edges[:-1]) / 2, np.diff(edges)[:, None] / 2
            values = self._evaluate_functions(
                mapping.centre + mapping.scale * (origins[:, None] + half_widths * points)
            )
            size = np.maximum(np.abs(values).max(axis=2), np.median(np.abs(values), axis=(1, 2))[:, None])
            needs_refinement = (np.abs(values @ to_last_terms.T).max(axis=2) > 1e-11 * size).any(axis=0) & (
                half_widths[:, 0] > 1e-9
            )
            if not needs_refinement.any() or len(edges) > 2000:
                break
            edges = np.union1d(edges, origins[needs_refinement])
        coefficients = values @ to_powers.T / half_widths ** np.arange(len(points))
        coefficients[0] = np.eye(len(points))[0]
        raw_basis = Basis("user's features", mapping, edges[1:-1], origins, coefficients, np.arange(len(values)))
        return raw_basis.orthonormalize(marginal)

    def _evaluate_functions(self, x: Array) -> Array:
        values = np.array(
            [np.ones(x.size), *(np.ravel(function(x.ravel())) for function in self.functions)], dtype=float
        )
        if not np.isfinite(values).all():
            feature, point = np.argwhere(~np.isfinite(values))[0]
            raise ValueError(f"feature {feature - 1} is not finite at {x.flat[point]:g}, inside the support")
        return values.reshape(-1, *x.shape)


def _build_dyadic_basis(name: str, marginal: Marginal, kind: str, depth: int, jump_exponents: Sequence[int]) -> Basis:
    """Return polynomials, then by level the powers `jump_exponents` of the distance to each new knot.

    Each of those powers is nonzero only on the outer side of its knot.
    """
    mapping, degree = Map.from_marginal(kind, marginal), max(jump_exponents)
    knots = [mapping(marginal.select_knots(np.arange(1, 2**level, 2) / 2**level)) for level in range(1, depth + 1)]
    breaks = np.unique(np.concatenate([[], *knots]))
    origins = np.concatenate([breaks[:1], breaks]) if len(breaks) else np.zeros(1)
    cells, powers = np.arange(len(origins)), np.arange(degree + 1)

    def expand_power(knot: float, exponent: int) -> Array:
        binomials = [math.comb(exponent, k) for k in powers]
        return binomials * (origins[:, None] - knot) ** np.maximum(exponent - powers, 0)

    functions, levels = [expand_power(0.0, exponent) for exponent in range(degree + 1)], list(range(degree + 1))
    for level, level_knots in enumerate(knots, start=degree + 1):
        for knot in level_knots:
            outer = (cells > np.searchsorted(breaks, knot)) == (knot >= 0)
            functions += [expand_power(knot, exponent) * outer[:, None] for exponent in jump_exponents]
            levels += [level] * len(jump_exponents)
    return Basis(name, mapping, breaks, origins, np.array(functions), np.array(levels)).orthonormalize(marginal)


def _check_range(name: str, value: int, max_value: int) -> None:
    if not isinstance(value, int | np.integer) or not 0 <= value <= max_value:
        raise ValueError(f"the {name} must be an integer from 0 to {max_value}, not {value!r}")


def build_natural_splines(
    marginal: Marginal, kind: str = "affine", pole: float | None = None, cells: int = 32
) -> Basis:
    """Return cubic splines of the mapped variable that extrapolate linearly beyond their outer knots.

    For a discrete distribution with few atoms, the knots are the atoms. Otherwise their spacing is a compromise between
    equal widths and equal probabilities, so that the tails have knots too.
    """
    from scipy.interpolate import CubicSpline  # slow to import

    mapping = Map.from_marginal(kind, marginal, pole)
    edges = mapping(marginal.edges)
    if len(edges) > 1.5 * cells:
        first, last = np.searchsorted(marginal.levels, [_TAIL_MASS, 1 - _TAIL_MASS]).clip(0, len(edges) - 1)
        edges, levels = edges[max(first - 1, 0) : last + 1], marginal.levels[max(first - 1, 0) : last + 1]
        positions = np.abs(edges - edges[0]) / np.ptp(edges) + levels
        edges = edges[np.abs(positions - np.linspace(positions[0], positions[-1], cells + 1)[:, None]).argmin(axis=1)]
    if len(knots := np.unique(edges)) == 1:
        return Polynomials(0).build(marginal)
    knot_values = np.column_stack([np.ones(len(knots)), knots, np.eye(len(knots))[:, 1:-1]])
    splines = CubicSpline(knots, knot_values, bc_type="natural")
    coefficients = np.pad(splines.c[::-1].T, ((0, 0), (1, 1), (0, 0)))
    coefficients[:, [0, -1], :2] = np.transpose([splines(knots[[0, -1]], order) for order in (0, 1)])
    raw_basis = Basis(
        "natural splines", mapping, knots, np.append(knots[0], knots), coefficients, np.arange(len(knots))
    )
    return raw_basis.orthonormalize(marginal)


def build_tabulated_basis(marginal: Marginal, values: Array) -> Basis:
    """Return the constant, and the functions with `values` (count, nodes) on the quadrature; linear beyond its ends."""
    mapping, values = Map.from_marginal("affine", marginal), np.vstack([np.ones(values.shape[1]), values])
    edges = mapping(marginal.edges)
    widths = np.diff(edges)[:, None]
    if marginal.is_discrete:
        cells = np.stack([values[:, :-1], np.diff(values) / widths.T], axis=-1)
    else:
        to_powers = np.linalg.inv(np.vander((np.polynomial.legendre.leggauss(PANEL_NODES)[0] + 1) / 2, increasing=True))
        cells = values.reshape(len(values), -1, PANEL_NODES) @ to_powers.T / widths ** np.arange(PANEL_NODES)
    cells[0] = np.eye(cells.shape[-1])[0]
    cells = np.pad(cells, ((0, 0), (1, 1), (0, 0)))
    cells[:, 0, :2] = cells[:, 1, :2]
    for order in (0, 1):
        cells[:, -1, order] = polynomial.polyval(widths[-1, 0], polynomial.polyder(cells[:, -2].T, order))
    raw_basis = Basis("tabulated functions", mapping, edges, np.append(edges[0], edges), cells, np.arange(len(values)))
    return raw_basis.orthonormalize(marginal)


def build_indicator_basis(marginal: Marginal) -> Basis:
    """Return a basis of all functions on the atoms of a discrete `marginal`."""
    return (
        build_tabulated_basis(marginal, np.eye(len(marginal.nodes))[1:])
        if len(marginal.nodes) > 1
        else Polynomials(0).build(marginal)
    )
