"""The scale of the error at each point: a log-linear regression of the held-out residuals' magnitudes.

Its main covariate is the variance of a Gaussian process conditioned on the rows. The residuals over that scale are the
conformal scores.
"""

import numpy as np

from ot_ttn.arrays import TINY, Array
from ot_ttn.gaussian_process.input_scaling import InputScaling
from ot_ttn.gaussian_process.unit_process import UnitVarianceProcess
from ot_ttn.uncertainty.conformal import compute_conformal_quantiles
from ot_ttn.uncertainty.fit_data import FitData
from ot_ttn.uncertainty.latent_scale import LatentScale
from ot_ttn.uncertainty.residuals import LatentResiduals

_NOISE_FRACTION_RANGE = (1e-4, 0.9)  # of the held-out error's variance
_MIN_MAGNITUDE = 1e-3  # over the mean magnitude
# The scale is about a power of the process' variance. The priors are Laplace distributions.
_EXPONENT_PRIOR_MEAN, _EXPONENT_PRIOR_SCALE, _EXPONENT_RANGE = 0.4, 0.1, (0.2, 0.8)
_RANK_PRIOR_SCALE, _INPUT_PRIOR_SCALE = 0.25, 0.08
_MAX_COVARIATE_INPUT_COUNT = 10
_NEWTON_STEP_COUNT = 15
_MAX_MAGNITUDE_RATIO = 6  # over the fitted scale, so that one outlier does not drive the regression
_MAX_LEVERAGE = 0.7


class ErrorScaleModel:
    """`scores` (count, outputs) and `warp_scores` (count,) are the `residuals` over their leave-one-out scales.

    `process` is conditioned on the training rows, and `weights` (count,) are those of the held-out ones.
    """

    def __init__(self, scale: LatentScale, data: FitData, scaling: InputScaling, residuals: LatentResiduals) -> None:
        self._scale, self._scaling, self.weights = scale, scaling, data.weights[residuals.rows]
        self._sorted_predictions = np.sort(scale.predict_leading_component(data.x[scale.rows]))
        self._noise_variance, variances = _cross_validate_process(scale, data, scaling, residuals)
        self._held_out_variance = variances.mean()
        self.process = UnitVarianceProcess.from_rows(scaling, data.x[scale.rows], self._noise_variance)

        covariates = self._compute_covariates(data.x[residuals.rows], variances)
        magnitudes = scale.compute_relative_rms(residuals.values, axis=1)
        magnitudes += _MIN_MAGNITUDE * magnitudes.mean() + TINY
        self._coefficients, scales = _fit_log_scales(covariates, magnitudes, self.weights)
        self._coefficients[1] = np.clip(self._coefficients[1], *_EXPONENT_RANGE)

        self.scores, self.warp_scores = residuals.values / scales[:, None], residuals.warps / scales
        self.mean_square_scores = np.average(self.scores**2, axis=0, weights=self.weights)
        self.rms_warp_score = float(np.sqrt(np.average(self.warp_scores**2, weights=self.weights)))
        self._cached_quantiles = np.nan, np.empty(0)

    def predict_scales(self, x: Array) -> tuple[Array, Array]:
        """Return the error scales (rows,), and the standard deviations (rows,) of `process` with its noise."""
        variances = self.process.predict_variance(x) + self._noise_variance
        return np.exp(self._compute_covariates(x, variances) @ self._coefficients), np.sqrt(variances)

    def compute_score_quantiles(self, level: float) -> Array:
        """Return the conformal quantiles (outputs,) of |scores|. Each block of points asks for the same ones."""
        cached_level, quantiles = self._cached_quantiles
        if cached_level != level:
            quantiles = compute_conformal_quantiles(np.abs(self.scores), self.weights, level)
            self._cached_quantiles = level, quantiles
        return quantiles

    def compute_variance_ratio(self, x: Array) -> float:
        """Return the mean variance of `process` at x, over that at the held-out rows."""
        return float((self.process.predict_variance(x).mean() + self._noise_variance) / self._held_out_variance)

    def _compute_covariates(self, x: Array, variances: Array) -> Array:
        """Return 1, the log variance, three functions of the prediction's rank and two of each influential input.

        The factors give the functions a variance near 1.
        """
        predictions = self._scale.predict_leading_component(x)
        ranks = np.searchsorted(self._sorted_predictions, predictions) / len(self._sorted_predictions)
        rank_tails = [4 * np.maximum(1 - 6 * distances, 0) ** 2 for distances in (ranks, 1 - ranks)]
        z = 3 * self._scaling.standardize(x)[:, :_MAX_COVARIATE_INPUT_COUNT].clip(-0.8, 0.8)
        log_variances = np.log(variances / self._held_out_variance)
        return np.column_stack([np.ones(len(x)), log_variances, 3.5 * (ranks - 0.5), *rank_tails, z, (z**2 - 1) / 1.4])


def _cross_validate_process(
    scale: LatentScale, data: FitData, scaling: InputScaling, residuals: LatentResiduals
) -> tuple[float, Array]:
    """Return the process' noise variance, and its noisy variances (count,) at held-out rows given the other folds."""
    x = data.x[scale.rows]
    training_residuals = scale.to_latent(data.y[scale.rows]) - scale.to_latent(scale.to_outputs(scale.fitted))
    # A smoother's residuals are too small by the factor by which held-out ones are too large: noise lies between.
    ratio = scale.compute_relative_rms(training_residuals) / (scale.compute_relative_rms(residuals.values) + TINY**0.5)
    noise_fraction = float(np.clip(ratio, *_NOISE_FRACTION_RANGE))

    fold_indices = np.full(len(data.x), -1)
    fold_indices[data.held_out.rows] = data.held_out.get_fold_indices()
    noise_variance, variances = 0.0, np.empty(len(residuals.rows))
    for _ in range(2):  # each depends on the other
        for fold in np.unique(residuals.fold_indices):
            process = UnitVarianceProcess.from_rows(scaling, x[fold_indices[scale.rows] != fold], noise_variance)
            is_in_fold = residuals.fold_indices == fold
            variances[is_in_fold] = process.predict_variance(data.x[residuals.rows[is_in_fold]])
        noise_variance = min(noise_fraction / (1 - noise_fraction) * float(variances.mean()), 1.0)
    return noise_variance, variances + noise_variance


def _fit_log_scales(covariates: Array, magnitudes: Array, weights: Array) -> tuple[Array, Array]:
    """Fit `magnitudes` (count,) as exponential draws of mean exp(covariates @ coefficients), by Fisher scoring.

    Returns the coefficients of highest posterior density, and each row's leave-one-out mean (count,).
    """
    prior_means, prior_scales = np.zeros(covariates.shape[1]), np.full(covariates.shape[1], _INPUT_PRIOR_SCALE)
    prior_means[1], prior_scales[1], prior_scales[2:5] = _EXPONENT_PRIOR_MEAN, _EXPONENT_PRIOR_SCALE, _RANK_PRIOR_SCALE
    weights, coefficients, precisions = weights / weights.mean(), prior_means.copy(), prior_scales**-2.0
    coefficients[0], precisions[0] = np.log(np.mean(magnitudes / np.exp(covariates @ prior_means))), 0.0
    information = (covariates.T * weights) @ covariates
    for _ in range(_NEWTON_STEP_COUNT):
        errors = np.minimum(magnitudes / np.exp(covariates @ coefficients), _MAX_MAGNITUDE_RATIO) - 1
        covariance = np.linalg.inv(information + np.diag(precisions))
        step = covariance @ (covariates.T @ (weights * errors) - precisions * (coefficients - prior_means))
        coefficients += step / max(1, np.abs(covariates @ step).max())
        precisions[1:] = 1 / (prior_scales * np.sqrt((coefficients - prior_means) ** 2 + covariance.diagonal()))[1:]
    leverages = np.einsum("rc,rc->r", covariates @ covariance, covariates) * weights
    leave_out_shifts = errors * leverages / (1 - np.minimum(leverages, _MAX_LEVERAGE))
    return coefficients, np.exp(covariates @ coefficients - leave_out_shifts)
