"""The error where one input has no row: between the few levels that it takes, and beyond its range.

Held-out rows say nothing there, since they share those levels and that range.
"""

import numpy as np

from ot_ttn.arrays import Array
from ot_ttn.bases import Marginal
from ot_ttn.uncertainty.fit_data import FitData
from ot_ttn.uncertainty.latent_scale import LatentScale
from ot_ttn.uncertainty.level_interpolation import compute_level_errors

_MAX_LEVEL_COUNT, _BASE_ROW_COUNT = 40, 32  # of an input on a grid, and of the rows at which its levels are varied
_INTERIOR_QUANTILE = 0.3  # of the held-out residuals: the error inside the design, since the largest lie at its edge
_SPLINE_DEGREE = 3
_MAX_LOG_GROWTH = 100  # avoids overflow
_MAX_SLOPE = 0.7  # of the expected error, in effects of the input for each range of the rows
_REGIME_ONSET, _MIN_REGIME_EFFECT = 0.3, 0.1  # a change of regime: in ranges of the rows, and in standard deviations
_MIN_TAIL_ROW_COUNT = 0.006  # tails in which fewer rows are expected are left out of the error estimate
_RANGE_PER_STD = np.sqrt(12)  # of a uniform variable: turns an input's effect into its change over the whole range


class InputExtrapolation:
    """The error due to the input `index`, in standard deviations of the latent values.

    `midpoint_error` is its size halfway between two levels, or None if the input is not on a grid.
    """

    def __init__(self, index: int, scale: LatentScale, data: FitData, residuals: Array) -> None:
        """`residuals` (count, outputs) are the held-out ones, on the latent scale."""
        self.index, self._levels, basis = index, np.unique(data.x[:, index]), scale.submodel.bases[index]
        self._is_continuous = bool(data.is_continuous[index])
        self._is_unordered = index in data.unordered_inputs and not self._is_continuous
        self._is_inferred_count = (
            data.is_inferred and data.marginals[index].is_discrete and not (self._levels % 1).any()
        )

        self.midpoint_error: float | None = None
        if self._is_continuous and 2 <= len(self._levels) <= min(_MAX_LEVEL_COUNT, len(data.x) / 2):
            self.midpoint_error = _estimate_midpoint_error(scale, data.x, index, self._levels)
        interior_error = float(np.quantile(scale.compute_relative_rms(residuals, axis=1), _INTERIOR_QUANTILE))
        self._interior_error = max(interior_error, self.midpoint_error or 0)
        self._effect = float(np.sqrt(scale.total_indices[index])) + self._interior_error

        self._map = basis.map
        self._degree = _SPLINE_DEGREE if "splines" in basis.name else basis.coefficients.shape[-1]
        # Past these values of the mapped variable, the learner has cut its polynomials off.
        low, high = np.sort(basis.map(self._levels[[0, -1]]))
        breaks = basis.breaks if "polynomials" in basis.name else np.empty(0)
        self._cutoffs = breaks[breaks <= low].max(initial=-np.inf), breaks[breaks >= high].min(initial=np.inf)

    def predict_expected_errors(self, values: Array) -> Array:
        """Return the errors (rows,) at `values` of the input, if the function keeps its regime.

        Past the rows, the interior error grows as a Chebyshev polynomial, until it reaches the input's own effect.
        """
        mapped, ends = self._map(values), self._levels[[0, -1]]
        overshoots = _compute_overshoots(values, ends)
        log_growths = self._degree * np.arccosh(1 + 2 * _compute_overshoots(mapped, self._map(ends)))
        errors = self._interior_error * np.expm1(np.minimum(log_growths, _MAX_LOG_GROWTH))
        errors += np.where((mapped < self._cutoffs[0]) | (mapped > self._cutoffs[1]), 2 * self._effect * overshoots, 0)
        errors = np.minimum(errors, self._effect * (_MAX_SLOPE * overshoots + np.sqrt(overshoots)))
        if not self.midpoint_error:
            return errors
        positions = np.interp(values, self._levels, np.arange(len(self._levels)))
        return np.hypot(errors, self.midpoint_error * np.sin(np.pi * positions))

    def predict_conservative_errors(self, values: Array) -> Array:
        """Return the errors (rows,), allowing that even an exact fit may meet another regime far from the rows."""
        if self._is_unordered:  # other levels say nothing about a new one
            return np.where(np.isclose(values, self._find_nearest_levels(values), rtol=1e-6, atol=0), 0.0, 1.0)
        overshoots = _compute_overshoots(values, self._levels[[0, -1]])
        regime_changes = overshoots**3 / (_REGIME_ONSET + overshoots)
        if self._is_inferred_count:  # a count may change regime at any new level
            distances = overshoots
            if not self._is_continuous:  # else `midpoint_error` applies between the levels
                distances = np.abs(values - self._find_nearest_levels(values)) / (np.ptp(self._levels) or np.inf)
            regime_changes = np.maximum(regime_changes, np.minimum(_RANGE_PER_STD * distances, 1))
        return np.hypot(self.predict_expected_errors(values), (self._effect + _MIN_REGIME_EFFECT) * regime_changes)

    def create_quadrature(self, marginal: Marginal) -> tuple[Array, Array, Array]:
        """Return the nodes of `marginal` at which an error is expected, their probabilities, and those errors."""
        cumulative, errors = np.cumsum(marginal.weights), self.predict_expected_errors(marginal.nodes)
        tail_probabilities = np.minimum(cumulative, 1 - cumulative + marginal.weights)
        mask = (errors > 0) & (tail_probabilities > _MIN_TAIL_ROW_COUNT / len(self._levels))
        return marginal.nodes[mask], marginal.weights[mask], errors[mask]

    def _find_nearest_levels(self, values: Array) -> Array:
        return self._levels[np.searchsorted((self._levels[1:] + self._levels[:-1]) / 2, values)]


def _estimate_midpoint_error(scale: LatentScale, x: Array, index: int, levels: Array) -> float:
    base_rows = x[np.random.default_rng(0).integers(len(x), size=_BASE_ROW_COUNT)]
    errors, departures = compute_level_errors(scale.function, base_rows, index, levels)
    interior_errors = errors[1:-1] if len(levels) > 2 else errors
    return float(np.hypot(2 * scale.compute_relative_rms(interior_errors), scale.compute_relative_rms(departures)))


def _compute_overshoots(values: Array, ends: Array) -> Array:
    """Return how far `values` lie outside the two `ends`, over the distance between those."""
    return np.maximum(np.abs(values - ends.mean()) / (np.ptp(ends) or np.inf) - 0.5, 0)
