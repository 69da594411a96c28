"""The posterior density of a Matern process' hyperparameters, the transform of its output among them."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from ot_ttn.arrays import Array
from ot_ttn.gaussian_process import CovarianceFactor
from ot_ttn.gaussian_process.kernels import compute_matern
from ot_ttn.regression.config import ROUND_OFF, TINY
from ot_ttn.regression.learners.matern.config import CONFIG, FAILED_COST
from ot_ttn.regression.learners.matern.predictor import FeatureMap, MaternPredictor
from ot_ttn.regression.output_transform import OutputTransform
from ot_ttn.regression.training_set import TrainingSet


@dataclass(frozen=True, eq=False)
class Hyperparameters:
    """`values` are in units that follow each input's entry of `variance_fractions`, from an additive fit.

    They hold the logs of the nugget, of the trend's variance and of its decay by level; the log-scale of each input;
    then for each feature its warping, its coefficient in the log-amplitude, and its coefficient in each combination.
    """

    smoothness: int
    has_varying_amplitude: bool
    features: FeatureMap
    variance_fractions: Array
    values: Array
    transform: OutputTransform


@dataclass(frozen=True, eq=False)
class Solution:
    """The process at given hyperparameters. `residuals` are the targets less `offset`, over the `amplitudes`."""

    embedding: Array
    points: Array
    kernel_derivatives: Array
    trend_variances: Array
    amplitude_coefficients: Array
    amplitudes: Array
    factor: CovarianceFactor
    offset: float
    residuals: Array
    weights: Array
    variance: float

    @property
    def loo_means(self) -> Array:
        return self.residuals - self.weights / self.factor.precision.diagonal()


class Likelihood:
    """Minus the log-posterior density of `theta`: two steps of the transform's parameters, then the `values`.

    A censored row only says that the process is past the bound there. Expectation propagation replaces it by a noisy
    value (Rasmussen and Williams, "Gaussian processes for machine learning", 3.6).
    """

    def __init__(self, start: Hyperparameters, data: TrainingSet) -> None:
        self.start, self.data, self.y = start, data, data.values.y
        self.table, bound = start.features(data.values.columns.T), data.values.censoring_bound
        self.positions, self.levels = start.features.input_positions, start.features.levels
        self.is_censored = self.y == (bound or np.nan)
        self._start_transform = start.transform.adapt_to_outputs(self.y)
        self._shifts, self._extra_noise = np.zeros((2, len(data)))
        self._effective_count = float(len(data))
        input_count, fractions = len(start.variance_fractions), start.variance_fractions[self.positions]
        # Each feature of level 0 has an axis of its own, which the higher ones of its input warp.
        self._axes = np.cumsum(self.levels == 0) - 1
        self._trend_units = np.sqrt(fractions)
        self._axis_units = CONFIG.axis_unit * np.sqrt(self._trend_units)
        self._warping_units = CONFIG.warping_unit * 0.5**self.levels * (self.levels > 0)
        self._combination_units = CONFIG.combination_unit * np.sqrt(fractions * CONFIG.level_decay**self.levels)
        self._amplitude_units = self._combination_units * (start.has_varying_amplitude and not bound)
        self._splits = np.cumsum([2, len(CONFIG.initial_variances), input_count, len(fractions), len(fractions)])
        self.initial_theta = np.append(np.zeros(2), start.values)
        self.bounds = np.tile([-np.inf, np.inf], (len(self.initial_theta), 1))
        self.bounds[2 : self._splits[2]] = [*CONFIG.variance_bounds, *[CONFIG.scale_bounds] * input_count]

    def get_transform(self, theta: Array) -> OutputTransform:
        return self._start_transform.shift_parameters(self.y, *theta[:2] * CONFIG.transform_units)

    def __call__(self, theta: Array) -> tuple[float, Array]:
        """Return the cost and its gradient."""
        try:
            solution = self.solve(theta)
        except np.linalg.LinAlgError:
            return FAILED_COST, np.zeros(len(theta))
        _, (nugget, *_), log_scales, warpings, _, _ = np.split(theta, self._splits)
        table, is_observed, transform = self.table, ~self.is_censored, self.get_transform(theta)
        scaled_weights, scales = solution.weights / solution.variance, np.exp(log_scales)[self.positions]
        by_covariance = solution.factor.precision - np.outer(solution.weights, scaled_weights)
        by_trend = np.einsum("rf,rf->f", by_covariance @ table, table) * solution.trend_variances / 2
        by_nugget = by_covariance.diagonal() @ (np.exp(nugget) / self.data.weights) / 2
        by_covariance *= solution.kernel_derivatives
        by_points = by_covariance @ solution.points - by_covariance.sum(axis=1)[:, None] * solution.points
        by_embedding = table.T @ by_points
        gradient = np.concatenate(
            [
                transform.compute_jacobian(self.data) @ (scaled_weights / solution.amplitudes) * CONFIG.transform_units,
                [by_nugget, by_trend.sum(), by_trend @ self.levels],
                np.bincount(self.positions, (by_embedding * solution.embedding).sum(axis=1)),
                by_embedding[np.arange(len(warpings)), self._axes] * scales * self._axis_units * self._warping_units,
                (is_observed - scaled_weights * solution.residuals) @ table * self._amplitude_units,
                (by_embedding[:, self._axes.max() + 1 :] * (scales * self._combination_units)[:, None]).ravel(),
            ]
        )
        cost = (self._effective_count * np.log(solution.variance) + solution.factor.log_determinant) / 2
        cost += np.log(solution.amplitudes[is_observed]).sum()

        differences, coefficients = (log_scales - log_scales.mean()) / 2, theta[self._splits[2] :]
        gradient[self._splits[1] :] += np.append(differences, CONFIG.prior_precision * coefficients)
        cost += differences @ differences + CONFIG.prior_precision * coefficients @ coefficients / 2
        if not transform.is_censored:
            gradient[0] -= special.expit(-transform.log_gap) * CONFIG.transform_units[0]
        return float(cost + transform.prior_cost), gradient

    def impute_censored_values(self, theta: Array) -> None:
        mask, damping = self.is_censored, CONFIG.propagation_damping
        if not mask.any():
            return
        for _ in range(CONFIG.propagation_counts[int(self._extra_noise.any())]):
            solution = self.solve(theta)
            # The distribution of each row given the others, and how the bound truncates it.
            variances = np.maximum(1 / solution.factor.precision.diagonal() - self._extra_noise, ROUND_OFF)[mask]
            means, stds = solution.loo_means[mask], np.sqrt(variances * solution.variance)
            bounds = (solution.residuals - self._shifts)[mask]
            scores = ((bounds - means) / stds).clip(-CONFIG.max_censoring_score, CONFIG.max_censoring_score)
            hazards = np.exp(-(scores**2) / 2 - special.log_ndtr(scores)) / np.sqrt(2 * np.pi)
            shrinkage = (hazards * (hazards + scores)).clip(CONFIG.min_shrinkage, 1 - CONFIG.min_shrinkage)
            new = (1 - damping) * shrinkage / (variances * (1 - shrinkage))
            old = damping / np.maximum(self._extra_noise[mask], variances)
            values = (new * (means - stds / (hazards + scores)) + old * solution.residuals[mask]) / (new + old)
            self._shifts[mask], self._extra_noise[mask] = values - bounds, 1 / (new + old)
            self._effective_count = np.sum(~mask) + np.sum(variances / (variances + self._extra_noise[mask]))

    def build_predictor(self, theta: Array) -> tuple[MaternPredictor, Array]:
        """Return the posterior mean, and its leave-one-out residuals."""
        solution, transform = self.solve(theta), self.get_transform(theta)
        weights = solution.weights / transform.scale
        predictor = MaternPredictor(
            self.start.features,
            solution.embedding,
            solution.points,
            weights,
            solution.trend_variances * (weights @ self.table),
            solution.amplitude_coefficients,
            solution.offset / transform.scale,
            self.start.smoothness,
            transform.link,
        )
        return predictor, self.y - transform.invert(solution.offset + solution.amplitudes * solution.loo_means)

    def solve(self, theta: Array) -> Solution:
        _, (nugget, trend, decay), log_scales, warpings, amplitude, combinations = np.split(theta, self._splits)
        table, axes = self.table, np.zeros((len(warpings), self._axes.max() + 1))
        axes[np.arange(len(axes)), self._axes] = (
            (self.levels == 0) + warpings * self._warping_units
        ) * self._axis_units
        combinations = combinations.reshape(len(axes), -1) * self._combination_units[:, None]
        embedding = np.hstack([axes, combinations]) * np.exp(log_scales)[self.positions, None]
        points, trend_variances = table @ embedding, np.exp(trend + decay * self.levels) * self._trend_units
        covariance, derivatives = compute_matern(points, points, self.start.smoothness)
        trend_features = np.column_stack([table * np.sqrt(trend_variances), np.ones(len(table))])
        covariance += trend_features @ trend_features.T
        covariance.flat[:: len(table) + 1] += np.exp(nugget) / self.data.weights + self._extra_noise
        factor, amplitude = CovarianceFactor(covariance), amplitude * self._amplitude_units
        amplitudes = np.exp((table @ amplitude).clip(-CONFIG.max_log_amplitude, CONFIG.max_log_amplitude))
        targets, constant = (self.get_transform(theta)(self.y) + self._shifts) / amplitudes, 1 / amplitudes
        constant_weights = factor.precision @ constant
        offset = float(constant_weights @ targets / (constant_weights @ constant))
        residuals = targets - offset * constant
        weights = factor.precision @ residuals
        variance = max(float(residuals @ weights) / self._effective_count, TINY)
        kernel = embedding, points, derivatives, trend_variances, amplitude, amplitudes
        return Solution(*kernel, factor, offset, residuals, weights, variance)
