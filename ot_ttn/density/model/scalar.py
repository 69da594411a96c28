"""Univariate distributions, a different one on each row: CDFs and quantiles, in normal scores."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from ot_ttn.arrays import Array
from ot_ttn.density.model.leaves import DiscreteLeaf
from ot_ttn.density.model.maps import ColumnMap, Points
from ot_ttn.density.model.normal import compute_normal_cdf_and_scaled_pdf

_MAX_NORMAL_SCORE = 30.0  # larger scores are clipped: their probabilities are close to underflow
# A root is found first with the dominant terms, then with all that are not negligible. Both thresholds are relative to
# the target probability.
_DOMINANT_WEIGHT, _NEGLIGIBLE_WEIGHT = 3e-4, 1e-11


def _compute_normal_score(below: Array, above: Array) -> Array:
    return np.where(below < above, 1, -1) * ndtri(np.minimum(below, above))


@dataclass(frozen=True, eq=False)
class ScalarDiscrete:
    """`masses` has shape (levels, rows)."""

    leaf: DiscreteLeaf
    masses: Array

    def compute_score(self, x: Array, inclusive: bool) -> Array:
        mass_fractions = (self.leaf.levels[:, None] - self.leaf.tolerance <= x) - (
            not inclusive
        ) * self.leaf.compute_indicators(x) / 2
        return _compute_normal_score(
            (self.masses * mass_fractions).sum(axis=0), (self.masses * (1 - mass_fractions)).sum(axis=0)
        )

    def compute_quantile(self, u: Array) -> Array:
        below, above = np.cumsum(self.masses, axis=0)[:-1], np.cumsum(self.masses[::-1], axis=0)[-2::-1]
        return self.leaf.levels[(_compute_normal_score(below, above[: len(below)]) < u - 1e-12).sum(axis=0)]


@dataclass(frozen=True, eq=False)
class NormalTerms:
    """A normal mixture on the scores of a map. Its arrays have shape (terms, rows) or (terms, 1)."""

    column_map: ColumnMap
    weights: Array
    means: Array
    stds: Array


@dataclass(frozen=True, eq=False)
class ScalarMixture:
    """A mixture of `components` under `weights` of shape (parts, rows)."""

    components: Sequence[NormalTerms]
    weights: Array

    def compute_score(self, x: Array, inclusive: bool = True) -> Array:
        points = Points(x[None])
        standardized_values = [
            (points.compute_scores(0, component.column_map)[0] - component.means) / component.stds
            for component in self.components
        ]

        def compute_tail(side: int, rows: slice | Array) -> Array:
            total = np.zeros(len(x))[rows]
            for component, weight, standardized in zip(self.components, self.weights, standardized_values, strict=True):
                term_weights = np.broadcast_to(component.weights, standardized.shape)[:, rows]
                total += weight[rows] * np.einsum(
                    "kn,kn->n", term_weights, compute_normal_cdf_and_scaled_pdf(side * standardized[:, rows])[0]
                )
            return total

        below = compute_tail(1, slice(None))
        above = 1 - below
        if len(upper_tail_rows := np.flatnonzero(above < 0.01)):  # 1 - below has lost precision there
            above[upper_tail_rows] = compute_tail(-1, upper_tail_rows)
        return _compute_normal_score(below, above)

    def compute_quantile(self, u: Array) -> Array:
        u = u.clip(-_MAX_NORMAL_SCORE, _MAX_NORMAL_SCORE)
        first = self.components[0]
        mean = (first.weights * first.means).sum(axis=0)
        std = np.sqrt((first.weights * (first.stds**2 + (first.means - mean) ** 2)).sum(axis=0))
        estimate = mean + std * u
        if len(self.components) == 1 and len(first.means) == 1:
            return first.column_map.inverse(estimate)
        terms, mass = self._collect_terms(u), ndtr(-np.abs(u))
        dominant_terms = terms.select(terms.weight > (_DOMINANT_WEIGHT * mass).take(terms.row))
        std = np.broadcast_to(std, u.shape)
        estimate = self._solve(dominant_terms, u, estimate, std, 2e-2)
        return first.column_map.inverse(self._solve(terms, u, estimate, std, 2e-6))

    def _collect_terms(self, u: Array) -> _Terms:
        """Return the terms that are not negligible relative to the target tail probability."""
        min_weight, side, pieces = _NEGLIGIBLE_WEIGHT * ndtr(-np.abs(u)), np.where(u < 0, 1.0, -1.0), []
        for index, (component, weight) in enumerate(zip(self.components, self.weights, strict=True)):
            mask = component.weights > min_weight / weight
            counts, flat = np.count_nonzero(mask, axis=1), np.flatnonzero(mask)
            row = flat - np.repeat(len(u) * np.arange(len(mask)), counts)
            weights, means = (
                table.take(flat) if table.shape[1] == len(u) else np.repeat(table, counts)
                for table in (component.weights, component.means)
            )
            rates = np.repeat(1 / component.stds, counts) * side.take(row)
            pieces.append((row, row + index * len(u), weights * weight.take(row), means, rates))
        return _Terms(*map(np.concatenate, zip(*pieces, strict=True)))

    def _solve(self, terms: _Terms, u: Array, start: Array, std: Array, tolerance: float) -> Array:
        """Run a bracketed Newton's method on the score of the tail, solving for the first component's score.

        The last step is taken from within `tolerance`, so the error left is about its square.
        """
        size, side = len(u), np.where(u < 0, 1.0, -1.0)
        solution, low, high = start.copy(), np.full(size, -np.inf), np.full(size, np.inf)
        scores, derivatives = np.empty((2, len(self.components), size))
        rows, max_step, previous = np.arange(size), 2 * std, np.full(size, np.inf)
        listed_row_count = size  # the rows whose terms are still in the list
        for _ in range(200):
            t = solution[rows]
            scores[:, rows], derivatives[:, rows], resolution = self._compute_component_scores(t)
            tail, density = (total[rows] for total in terms.compute_sums(scores, derivatives))
            tail_score = ndtri(tail.clip(1e-305, 1 - 1e-16))
            error = side[rows] * tail_score - u[rows]
            step = -error * np.exp(-(tail_score**2) / 2) / np.maximum(density, 1e-305)
            low[rows], high[rows] = np.where(error < 0, t, low[rows]), np.where(error < 0, high[rows], t)
            width = high[rows] - low[rows]
            step = step.clip(-max_step, max_step)
            done = (np.abs(error) + 0.1 * np.abs(step) / std[rows] < tolerance) | (width < resolution)
            needs_bisection = (np.abs(step) > width) | (np.isfinite(width) & ~done & (np.abs(error) > 0.7 * previous))
            solution[rows] = t + np.where(needs_bisection, -np.sign(error) * np.minimum(width, 1e300) / 2, step)
            if done.all():
                break
            rows, max_step, previous = rows[~done], 2 * max_step[~done], np.abs(error[~done])
            if len(rows) < 0.7 * listed_row_count:
                is_active, listed_row_count = np.zeros(size, bool), len(rows)
                is_active[rows] = True
                terms = terms.select(is_active.take(terms.row))
        return solution

    def _compute_component_scores(self, t: Array) -> tuple[Array, Array, Array]:
        """Return each component's score and derivative given the first one's score `t`, and the resolution of `t`."""
        first, resolution = self.components[0].column_map, 4 * np.spacing(np.abs(t))
        if all(component.column_map is first for component in self.components):
            return t, np.ones(len(t)), resolution
        x = first.inverse(t)
        points = Points(x[None])
        scores, log_derivatives = np.array(
            [points.compute_scores(0, component.column_map) for component in self.components]
        ).transpose(1, 0, 2)
        scores[0] = t
        return scores, np.exp((log_derivatives - log_derivatives[0]).clip(-50, 50)), resolution


@dataclass(frozen=True, eq=False)
class _Terms:
    """Flat normal terms. `flat_index` indexes a flattened (component, row) table; `rate` has the tail's sign."""

    row: Array
    flat_index: Array
    weight: Array
    mean: Array
    rate: Array

    def compute_sums(self, scores: Array, derivatives: Array) -> tuple[Array, Array]:
        """Return, for each row, the tail probability, and the density times the square root of 2 pi."""
        standardized = (scores.take(self.flat_index) - self.mean) * self.rate
        cdf, scaled_pdf = compute_normal_cdf_and_scaled_pdf(standardized)
        tail = np.bincount(self.row, self.weight * cdf, scores.shape[1])
        scaled_pdf *= self.weight * np.abs(self.rate)
        return tail, (np.bincount(self.flat_index, scaled_pdf, scores.size).reshape(scores.shape) * derivatives).sum(
            axis=0
        )

    def select(self, mask: Array) -> _Terms:
        indices = np.flatnonzero(mask)
        return _Terms(*(values.take(indices) for values in vars(self).values()))
