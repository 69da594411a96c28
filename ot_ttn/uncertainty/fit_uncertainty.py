"""A fitted surrogate with its error estimate and its posterior."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from ot_ttn.arrays import Array, split_into_blocks
from ot_ttn.bases import Marginal
from ot_ttn.data.columns import compute_stds
from ot_ttn.data.draws import draw_latin_hypercube
from ot_ttn.model import Surrogate
from ot_ttn.uncertainty.calibrated_posterior import CalibratedPosterior
from ot_ttn.uncertainty.error_estimate import ErrorEstimate, Extrapolation, estimate_error
from ot_ttn.uncertainty.fit_data import FitData
from ot_ttn.uncertainty.level_interpolation import compute_level_errors
from ot_ttn.uncertainty.submodel_posterior import SubmodelPosterior

_TEST_POINT_COUNT = 500


@dataclass(frozen=True, eq=False)
class FitUncertainty:
    """`errors_override` replaces the estimate: an active study has measured it, or a parent result bounds it."""

    surrogate: Surrogate
    data: FitData
    errors_override: Array | None = None

    @cached_property
    def posterior(self) -> CalibratedPosterior:
        return CalibratedPosterior.fit(self.surrogate, self.data)

    @cached_property
    def errors(self) -> Array:
        """Each output's root mean square error over its standard deviation."""
        if self.errors_override is not None:
            return self.errors_override
        return np.concatenate([self._estimate_errors(posterior) for posterior in self.posterior.submodels])

    @cached_property
    def output_stds(self) -> Array:
        return compute_stds(self.data.y, self.data.weights)

    @cached_property
    def prediction_marginals(self) -> Sequence[Marginal]:
        return self.data.create_prediction_marginals()

    @cached_property
    def gridded_inputs(self) -> list[int]:
        """The continuous inputs that the rows hold at a few levels, and between which new points will fall."""
        if self.errors_override is not None or (self.data.is_inferred and not self.data.is_independent):
            return []
        extrapolations = (each for posterior in self.posterior.submodels for each in posterior.extrapolations)
        return sorted({each.index for each in extrapolations if each.midpoint_error is not None})

    def pool_errors(self, output_weights: Array) -> float:
        return ErrorEstimate(self.errors, self.output_stds**2).pool_outputs(output_weights)

    def bound_conditional_errors(self, stds: Array) -> Array:
        """Return relative errors for a conditional expectation of these `stds`: a mean has no larger absolute error."""
        bounds = np.divide(self.errors * self.output_stds, stds, out=np.sign(self.errors), where=stds > 0)
        return np.minimum(bounds, np.maximum(self.errors, 1))

    def predict_held_out_rows(self) -> Array:
        """Return the held-out predictions (count, outputs), with each row's levels of `gridded_inputs` held out too."""
        x, predictions = self.data.x[self.data.held_out.rows], self.data.held_out.predictions.copy()
        for k in self.gridded_inputs:
            levels = np.unique(self.data.x[:, k])
            for rows in split_into_blocks(len(x), len(levels) * self.surrogate.outputs):
                errors = compute_level_errors(self.surrogate, x[rows], k, levels)[0]
                predictions[rows] += errors[levels.searchsorted(x[rows, k]), np.arange(errors.shape[1])]
        return predictions

    def compute_output_bounds(self, x: Array, z: float, outputs: Collection[int]) -> Array:
        """Return prediction intervals (2, rows, outputs) of z standard deviations: the prediction twice if z is 0.

        The submodels that have none of `outputs` are skipped, and their columns hold 0.
        """
        level, bounds = float(special.erf(z / np.sqrt(2))), np.zeros((2, len(x), self.surrogate.outputs))
        for posterior, columns in zip(self.posterior.submodels, self.posterior.output_slices, strict=True):
            if any(columns.start <= output < columns.stop for output in outputs):
                bounds[..., columns] = posterior.predict_observation_interval(x, level) if z else posterior.submodel(x)
        return bounds

    def _estimate_errors(self, posterior: SubmodelPosterior) -> Array:
        data, variance_ratio = posterior.data, 1.0
        if data.is_independent:  # else the marginals do not say where new points fall
            x = draw_latin_hypercube(self.prediction_marginals, _TEST_POINT_COUNT, np.random.default_rng(0))
            variance_ratio = posterior.error_scale.compute_variance_ratio(x)
        mean_squares = posterior.compute_extrapolation_mean_squares(self.prediction_marginals)
        return estimate_error(
            posterior.submodel,
            data.x,
            data.y,
            data.weights,
            data.held_out,
            extrapolation=Extrapolation(mean_squares, variance_ratio),
            gaps=data.gaps,
        ).relative_errors
