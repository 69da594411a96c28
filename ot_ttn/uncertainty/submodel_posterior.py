"""The posterior of one submodel, calibrated on its held-out residuals.

On the latent scale, the error is the sum of two independent Gaussian processes. The interpolation error is what
held-out rows show: see `error_scale.py`. The extrapolation error is what they cannot show: see `extrapolation.py` and
`data/gaps.py`. Aligned curves also have an error in their warp, which varies as the interpolation error does.
"""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import special

from ot_ttn.arrays import TINY, Array
from ot_ttn.bases import Marginal
from ot_ttn.gaussian_process.input_scaling import InputScaling
from ot_ttn.gaussian_process.unit_process import ConditionedPaths, UnitVarianceProcess
from ot_ttn.model import TreeFunction
from ot_ttn.uncertainty.conformal import compute_conformal_quantiles
from ot_ttn.uncertainty.error_scale import ErrorScaleModel
from ot_ttn.uncertainty.extrapolation import InputExtrapolation
from ot_ttn.uncertainty.fit_data import FitData
from ot_ttn.uncertainty.latent_scale import LatentScale, predict_warped_curves, subsample_outputs
from ot_ttn.uncertainty.posterior import compute_z_score
from ot_ttn.uncertainty.residuals import compute_latent_residuals

_ROUND_OFF = 1e-12  # in standard deviations
_BASE_ROW_COUNT = 8  # settings of the other inputs, at each value of one
_HERMITE_NODES, _HERMITE_WEIGHTS = special.roots_hermitenorm(7)
_HERMITE_WEIGHTS /= _HERMITE_WEIGHTS.sum()


class SubmodelPosterior:
    """A `Posterior` that also describes new observations, which have noise."""

    def __init__(self, submodel: TreeFunction, data: FitData) -> None:
        self.submodel, self.data, self.scale = submodel, data, LatentScale(submodel, data)
        self._scaling = InputScaling.from_sobol_indices(data.marginals, self.scale.total_indices)
        self._residuals = compute_latent_residuals(self.scale, data)

    def predict_mean(self, x: Array) -> Array:
        return self.submodel(x)

    def predict_variance(self, x: Array) -> Array:
        return self._compute_output_variances(x, *self._predict_error_stds(x))

    def predict_covariance(self, x: Array, other_x: Array) -> Array:
        covariance = np.zeros((len(x), self.submodel.outputs, len(other_x), self.submodel.outputs))
        terms = zip(self._processes, self._linearize_errors(x), self._linearize_errors(other_x), strict=True)
        for process, left, right in terms:
            covariance += np.einsum("ij,ima,jmb->iajb", process.predict_covariance(x, other_x), left, right)
        return covariance

    def sample_functions(self, sample_count: int, rng: np.random.Generator) -> SubmodelDraws:
        path_count = sample_count * (len(self._error_modes) + len(self.scale.output_modes) + 1)
        prior = self._processes[0].sample_prior_paths(path_count, rng)
        paths, extrapolation_paths = (process.condition_paths(prior, rng) for process in self._processes)
        return SubmodelDraws(
            self, self.submodel, paths, extrapolation_paths, self._error_modes, self.scale.output_modes
        )

    def condition_on_points(self, x: Array) -> Self:
        processes = tuple(process.condition_on_points(x) for process in self._processes)
        conditioned = copy.copy(self)
        conditioned._processes = processes
        return conditioned

    def predict_observation_variance(self, x: Array) -> Array:
        """Return the mean square distance (rows, outputs) from the prediction to a new observation."""
        scales = self.error_scale.predict_scales(x)[0]
        return self._compute_output_variances(x, scales, self.predict_extrapolation_stds(x) + _ROUND_OFF)

    def predict_observation_interval(self, x: Array, level: float) -> Array:
        """Return the ends (2, rows, outputs) of intervals that hold a new observation with probability `level`."""
        model, values = self.error_scale, self.scale.function(x)
        scales = model.predict_scales(x)[0]
        extrapolation_stds = np.outer(self.predict_extrapolation_stds(x) + _ROUND_OFF, self.scale.stds)
        below = above = np.hypot(
            np.outer(scales, model.compute_score_quantiles(level)), compute_z_score(level) * extrapolation_stds
        )
        if model.rms_warp_score:
            max_warps = scales * compute_conformal_quantiles(np.abs(model.warp_scores), model.weights, level)
            changes = np.array([self._compute_curve_changes(x, step * max_warps) for step in (-1, -0.5, 0, 0.5, 1)])
            below, above = np.hypot(below, changes.min(axis=0)), np.hypot(above, changes.max(axis=0))
        return np.sort(self.scale.to_outputs(np.array([values - below, values + above])), axis=0)

    def predict_interpolation_amplitudes(self, x: Array) -> Array:
        """Return the factors (rows,) that give the process, with its noise, the scale of the held-out errors."""
        scales, process_stds = self.error_scale.predict_scales(x)
        return scales / process_stds

    def predict_extrapolation_stds(self, x: Array) -> Array:
        """Return the extrapolation errors (rows,) in standard deviations. A gap of the design counts as one."""
        variances = sum(each.predict_conservative_errors(x[:, each.index]) ** 2 for each in self.extrapolations)
        return np.sqrt(variances + self.data.is_in_gap(x))

    def compute_extrapolation_mean_squares(self, marginals: Sequence[Marginal]) -> Array:
        """Return the expected squared extrapolation errors (outputs,) under `marginals`, in the outputs' units."""
        scale, squares = self.scale, np.zeros(self.submodel.outputs)
        for extrapolation in self.extrapolations:
            nodes, probabilities, errors = extrapolation.create_quadrature(marginals[extrapolation.index])
            if scale.link is None or not len(nodes):
                squares += probabilities @ errors**2 * scale.stds**2
                continue
            x = self.data.x[np.resize(scale.rows, _BASE_ROW_COUNT * len(nodes))]
            x[:, extrapolation.index] = np.repeat(nodes, _BASE_ROW_COUNT)
            values, changes = scale.function(x), np.repeat(errors, _BASE_ROW_COUNT)[:, None] * scale.stds
            # The smaller of the two sides, since the steep side of a link would dominate the mean.
            sides = [(scale.link(values + sign * changes) - scale.link(values)) ** 2 for sign in (-1, 1)]
            squares += np.repeat(probabilities, _BASE_ROW_COUNT) @ np.minimum(*sides) / _BASE_ROW_COUNT
        return squares

    @cached_property
    def error_scale(self) -> ErrorScaleModel:
        return ErrorScaleModel(self.scale, self.data, self._scaling, self._residuals)

    @cached_property
    def extrapolations(self) -> list[InputExtrapolation]:
        """One for each influential input."""
        scale, data, residuals = self.scale, self.data, self._residuals.values
        if len(outputs := subsample_outputs(self.submodel.outputs)) < self.submodel.outputs:
            data, residuals = data.select_outputs(outputs), residuals[:, outputs]
            scale = LatentScale(self.submodel.select(outputs), data)
        return [InputExtrapolation(index, scale, data, residuals) for index in self._scaling.inputs.tolist()]

    @cached_property
    def _processes(self) -> tuple[UnitVarianceProcess, ...]:
        """Those of the interpolation error and of the extrapolation error, which varies twice as fast."""
        rough_scaling = replace(self._scaling, inverse_lengths=2 * self._scaling.inverse_lengths)
        return self.error_scale.process, UnitVarianceProcess.from_rows(rough_scaling, self.data.x[:0])

    @cached_property
    def _error_modes(self) -> Array:
        """Rows (modes, outputs) whose Gram matrix is nearly the covariance of the conformal scores."""
        weights = self.error_scale.weights
        return self.scale.compute_modes(self.error_scale.scores * np.sqrt(weights / weights.sum())[:, None])

    def _predict_error_stds(self, x: Array) -> tuple[Array, Array]:
        """Return the standard deviations (rows,) of the two processes, times their amplitudes."""
        stds, extrapolation_stds = (np.sqrt(process.predict_variance(x)) for process in self._processes)
        return stds * self.predict_interpolation_amplitudes(x), extrapolation_stds * self.predict_extrapolation_stds(x)

    def _compute_output_variances(self, x: Array, scales: Array, extrapolation_stds: Array) -> Array:
        """Return the mean square changes (rows, outputs) of the outputs under errors of these sizes (rows,)."""
        model, link = self.error_scale, self.scale.link
        variances = np.outer(scales**2, model.mean_square_scores) + np.outer(extrapolation_stds, self.scale.stds) ** 2
        if link is not None:
            values = self.scale.function(x)
            return (link(values + np.sqrt(variances) * _HERMITE_NODES) - link(values)) ** 2 @ _HERMITE_WEIGHTS[:, None]
        if model.rms_warp_score:
            for node, weight in zip(_HERMITE_NODES, _HERMITE_WEIGHTS, strict=True):
                variances += weight * self._compute_curve_changes(x, node * model.rms_warp_score * scales) ** 2
        return variances

    def _linearize_errors(self, x: Array) -> tuple[Array, Array]:
        """Return for each process the changes (rows, modes, outputs) of the outputs for unit values of its paths.

        A link or a warp is replaced by the linear map that gives the same variance.
        """
        amplitudes, (stds, extrapolation_stds) = self.predict_interpolation_amplitudes(x), self._predict_error_stds(x)
        loadings = np.multiply.outer(amplitudes, self._error_modes)
        extrapolation_loadings = np.multiply.outer(self.predict_extrapolation_stds(x), self.scale.output_modes)
        variances = self._compute_output_variances(x, stds, extrapolation_stds)
        latent_variances = np.outer(stds**2, self.error_scale.mean_square_scores)
        latent_variances += np.outer(extrapolation_stds, self.scale.stds) ** 2
        if self.scale.link is not None:
            slopes = np.sqrt(variances / np.maximum(latent_variances, TINY))[:, None]
            return slopes * loadings, slopes * extrapolation_loadings
        if self.error_scale.rms_warp_score:
            warps = self.error_scale.rms_warp_score * stds
            signs = np.copysign(1, self._compute_curve_changes(x, warps) - self._compute_curve_changes(x, -warps))
            warp_loadings = signs * np.sqrt(np.maximum(variances - latent_variances, 0)) * (amplitudes / stds)[:, None]
            loadings = np.concatenate([loadings, warp_loadings[:, None]], axis=1)
        return loadings, extrapolation_loadings

    def _compute_curve_changes(self, x: Array, warp_changes: Array) -> Array:
        return predict_warped_curves(self.submodel, x, warp_changes) - self.submodel(x)


@dataclass(frozen=True, eq=False)
class SubmodelDraws:
    """Draws of `posterior`. Each has a path for each of the `error_modes`, each of the `output_modes`, and the warp.

    `submodel` and the modes (modes, outputs) may be restricted to some of the posterior's outputs.
    """

    posterior: SubmodelPosterior
    submodel: TreeFunction
    paths: ConditionedPaths
    extrapolation_paths: ConditionedPaths
    error_modes: Array
    output_modes: Array

    def __call__(self, x: Array) -> Array:
        """Return the values (draws, rows, outputs)."""
        posterior, mode_count = self.posterior, len(self.error_modes)
        paths = self._evaluate_paths(self.paths, x, posterior.predict_interpolation_amplitudes(x))
        values = paths[..., :mode_count] @ self.error_modes
        stds = posterior.predict_extrapolation_stds(x)
        if len(rows := np.flatnonzero(stds)):
            extrapolation_paths = self._evaluate_paths(self.extrapolation_paths, x[rows], stds[rows])
            values[:, rows] += extrapolation_paths[..., mode_count:-1] @ self.output_modes
        if warp_std := posterior.error_scale.rms_warp_score:
            for draw, warp_path in zip(values, paths[..., -1], strict=True):
                draw += predict_warped_curves(self.submodel, x, warp_std * warp_path)
            return values
        values += self.submodel(x) if posterior.scale.link is None else self.submodel.inner(x)
        return posterior.scale.to_outputs(values)

    def select_outputs(self, outputs: list[int]) -> SubmodelDraws:
        error_modes, output_modes = self.error_modes[:, outputs], self.output_modes[:, outputs]
        return replace(self, submodel=self.submodel.select(outputs), error_modes=error_modes, output_modes=output_modes)

    def select_draw(self, index: int) -> SubmodelDraws:
        columns = slice(index * self._paths_per_draw, (index + 1) * self._paths_per_draw)
        paths, extrapolation_paths = self.paths.select_paths(columns), self.extrapolation_paths.select_paths(columns)
        return replace(self, paths=paths, extrapolation_paths=extrapolation_paths)

    @property
    def _paths_per_draw(self) -> int:
        return len(self.error_modes) + len(self.output_modes) + 1

    def _evaluate_paths(self, paths: ConditionedPaths, x: Array, amplitudes: Array) -> Array:
        """Return the values (draws, rows, paths per draw), times `amplitudes` (rows,)."""
        return (paths(x) * amplitudes[:, None]).reshape(len(x), -1, self._paths_per_draw).swapaxes(0, 1)
