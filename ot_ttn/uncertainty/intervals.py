"""Intervals on the statistics of the true function: its moments, main effects and sensitivity indices."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from ot_ttn.arrays import BLOCK_ENTRIES, TINY, Array, split_into_blocks
from ot_ttn.data.draws import draw_sobol_points, resample_indices
from ot_ttn.model.anova import Anova
from ot_ttn.uncertainty.calibrated_posterior import PosteriorDraws
from ot_ttn.uncertainty.fit_uncertainty import FitUncertainty
from ot_ttn.uncertainty.index_bounds import compute_residual_bounds, compute_worst_case_bounds
from ot_ttn.uncertainty.posterior import compute_z_score
from ot_ttn.uncertainty.statistic_changes import compute_moment_changes, compute_shapley_changes, compute_sobol_changes
from ot_ttn.uncertainty.submodel_posterior import SubmodelDraws

_DRAW_COUNT = 100
_INDEX_POINT_COUNT, _MAX_SAMPLED_INPUT_COUNT = 1024, 40
_MAX_POINT_COUNT, _FIELD_POINT_COUNT, _MIN_POINT_COUNT = 4096, 256, 64  # for moments: fewer as the outputs grow
_LARGE_FIELD_OUTPUT_COUNT = 10_000
_SAFETY_FACTOR = 1.3  # the scale of the error is itself estimated
_MIN_LEARNED_INDEX = 0.01  # in the sampling error due to a learned distribution


class StatisticIntervals:
    """Most intervals are the spread of the statistic over posterior draws, on common quasi-random points.

    A conditional expectation has no held-out rows, hence no posterior. Its intervals follow from its error bound.
    """

    def __init__(self, uncertainty: FitUncertainty) -> None:
        self._uncertainty, self._data = uncertainty, uncertainty.data
        self._has_posterior = len(uncertainty.data.held_out.rows) > 0
        self._cached_changes: dict[object, Array] = {}

    def compute_moment_intervals(self, moments: Array, x: Array | None, level: float) -> Array:
        """Return bounds (2, 2, outputs) on `moments`: the means and the standard deviations.

        x (rows, inputs) are draws of the input distribution, if it is not the product of its marginals.
        """
        if not self._has_posterior:
            return moments + np.multiply.outer([-1, 1], self._uncertainty.errors * moments[1])[:, None]
        if "moments" not in self._cached_changes:
            self._cached_changes["moments"] = self._sample_moment_changes(x)
        return _compute_bounds(moments, self._cached_changes["moments"], level).clip(np.array([[-np.inf], [0]]))

    def compute_main_effect_widths(self, k: int, values: Array, output: int, level: float) -> Array:
        """Return the half-widths (values,) of intervals on the mean of `output`, given each of `values` of input k."""
        if not self._has_posterior:
            std = self._uncertainty.errors[output] * self._uncertainty.output_stds[output]
            return np.full(len(values), compute_z_score(level) * std)
        x = self._data.x[resample_indices(self._data.weights, _MIN_POINT_COUNT, np.random.default_rng(0))]
        draws, stds = self._select_draws(output), []
        for value in values:
            x[:, k] = value
            stds.append(draws(x)[..., 0].mean(axis=1).std())
        return _SAFETY_FACTOR * compute_z_score(level) * np.array(stds)

    def compute_sobol_intervals(self, indices: Array, anova: Anova, output: int, level: float) -> Array:
        """Return bounds (2, 2, inputs) on the first-order and total `indices` of `output`, whose submodel has `anova`.

        Draws spread the error over all the inputs. The true error may lie along one input, which the residuals show.
        """
        bounds = compute_worst_case_bounds(indices, self._uncertainty.errors[output])
        if not self._can_sample_indices(output):
            return bounds
        if not self._uncertainty.gridded_inputs:  # between levels, only the size of the error is known
            bounds = self._bound_by_residuals(indices, anova, output, level)
        return _unite(bounds, self._bound_by_draws(compute_sobol_changes, indices, indices[1], output, level))

    def compute_shapley_intervals(self, effects: Array, sobol_offsets: Array, output: int, level: float) -> Array:
        """Return bounds (2, inputs). `sobol_offsets` (2, 2, inputs) are the Sobol' intervals less their indices."""
        bounds = (effects + sobol_offsets.mean(axis=1)).clip(0, 1)
        if not self._can_sample_indices(output):
            return _unite(bounds, compute_worst_case_bounds(effects, self._uncertainty.errors[output]))
        return _unite(bounds, self._bound_by_draws(compute_shapley_changes, effects, effects, output, level))

    def compute_sampled_index_intervals(self, estimates: Array, output: int, level: float) -> Array:
        """Return bounds (2, ...) on Monte Carlo indices. `estimates` (2, ...) has their values and standard errors."""
        indices, stds = estimates
        if self._data.is_inferred:
            stds = np.hypot(stds, 2 * (1 - indices) * np.sqrt((indices + _MIN_LEARNED_INDEX) / len(self._data.x)))
        widths = compute_z_score(level) * stds
        bounds = compute_worst_case_bounds(indices, self._uncertainty.errors[output])
        return (bounds + np.array([-widths, widths])).clip(0, 1)

    @cached_property
    def _draws(self) -> PosteriorDraws:
        return self._uncertainty.posterior.sample_functions(_DRAW_COUNT, np.random.default_rng(0))

    def _select_draws(self, output: int) -> SubmodelDraws:
        submodel, column = self._uncertainty.surrogate.output_locations[output]
        return self._draws.submodels[submodel].select_outputs([column])

    def _can_sample_indices(self, output: int) -> bool:
        submodel = self._uncertainty.surrogate.output_locations[output][0]
        return self._has_posterior and not self._uncertainty.posterior.submodels[submodel].data.gaps

    def _sample_moment_changes(self, x: Array | None) -> Array:
        if x is None:
            x = draw_sobol_points(self._uncertainty.prediction_marginals, _MAX_POINT_COUNT, 0)
        output_count = self._uncertainty.surrogate.outputs
        min_point_count = _FIELD_POINT_COUNT if output_count <= _LARGE_FIELD_OUTPUT_COUNT else _MIN_POINT_COUNT
        x = x[: max(min_point_count, 4 * BLOCK_ENTRIES // _DRAW_COUNT // output_count)]
        weights, summaries = self._draw_point_weights(len(x)), []
        for draws in self._draws.submodels:
            for outputs in split_into_blocks(draws.submodel.outputs, _DRAW_COUNT * len(x)):
                values = _evaluate_with_metamodel(draws.select_outputs(list(range(outputs.start, outputs.stop))), x)
                summaries.append(_summarize_changes(compute_moment_changes(values, weights)))
        return np.concatenate(summaries, axis=-1)

    def _bound_by_residuals(self, indices: Array, anova: Anova, output: int, level: float) -> Array:
        submodel, column = self._uncertainty.surrogate.output_locations[output]
        data = self._uncertainty.posterior.submodels[submodel].data
        held_out, std = data.held_out, np.sqrt(anova.variances[column])
        count = min(len(held_out.rows), BLOCK_ENTRIES // data.x.shape[1])
        selected = np.random.default_rng(0).choice(len(held_out.rows), count, replace=False)
        rows, factors = held_out.rows[selected], held_out.compute_residual_factors()[selected, column]
        residuals = (data.y[rows, column] - held_out.predictions[selected, column]) * factors / std
        values, *projections = (effect / std for effect in anova.evaluate_effects(data.x[rows], column))
        return compute_residual_bounds(indices, values, np.array(projections), residuals, data.weights[rows], level)

    def _bound_by_draws(
        self, compute_changes: Callable[..., Array], indices: Array, priorities: Array, output: int, level: float
    ) -> Array:
        """Only the inputs of highest `priorities` are sampled. The others get the bounds that hold for any error."""
        inputs, key = np.argsort(-priorities, kind="stable")[:_MAX_SAMPLED_INPUT_COUNT], (compute_changes, output)
        if key not in self._cached_changes:
            draws, marginals = self._select_draws(output), self._uncertainty.prediction_marginals
            x, other_x = np.hsplit(draw_sobol_points([*marginals, *marginals], _INDEX_POINT_COUNT, 0), 2)
            weights = self._draw_point_weights(len(x))
            changes = compute_changes(lambda x: _evaluate_with_metamodel(draws, x)[..., 0], x, other_x, inputs, weights)
            self._cached_changes[key] = _summarize_changes(changes)
        bounds = compute_worst_case_bounds(indices, self._uncertainty.errors[output])
        bounds[..., inputs] = _compute_bounds(indices[..., inputs], self._cached_changes[key], level).clip(0, 1)
        return bounds

    def _draw_point_weights(self, point_count: int) -> Array:
        """Return weights (1 + draws, points). For an inferred distribution, those of the draws are a bootstrap."""
        weights = np.ones((1 + _DRAW_COUNT, point_count))
        if self._data.is_inferred:
            row_count = self._data.weights.sum() ** 2 / np.sum(self._data.weights**2)
            weights[1:] = np.random.default_rng(0).gamma(row_count / point_count, size=weights[1:].shape) + TINY
        return weights / weights.sum(axis=1, keepdims=True)


def _evaluate_with_metamodel(draws: SubmodelDraws, x: Array) -> Array:
    """Return the values (1 + draws, rows, outputs) of the metamodel, then of each draw."""
    return np.concatenate([draws.submodel(x)[None], draws(x)])


def _summarize_changes(changes: Array) -> Array:
    """Return the mean and the standard deviation (2, ...) of `changes` (draws, ...): too few for a quantile."""
    return np.array([changes.mean(axis=0), changes.std(axis=0)])


def _compute_bounds(estimates: Array, summary: Array, level: float) -> Array:
    """Return bounds (2, ...) that hold `estimates`, from the `summary` of their changes."""
    shifts, widths = summary[0], _SAFETY_FACTOR * compute_z_score(level) * summary[1]
    return np.array([estimates + np.minimum(shifts, 0) - widths, estimates + np.maximum(shifts, 0) + widths])


def _unite(bounds: Array, other_bounds: Array) -> Array:
    return np.array([np.minimum(bounds[0], other_bounds[0]), np.maximum(bounds[1], other_bounds[1])])
