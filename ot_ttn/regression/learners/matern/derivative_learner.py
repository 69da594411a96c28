"""A Matern 5/2 process that observes derivatives as well as values.

Distances count most in the directions along which the gradient varies most: a constant gradient belongs to the trend.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from ot_ttn.arrays import Array, split_into_blocks
from ot_ttn.gaussian_process import CovarianceFactor
from ot_ttn.gaussian_process.kernels import compute_matern_derivative_covariance
from ot_ttn.observations import DerivativeObservations
from ot_ttn.regression.basis_dictionary import BasisDictionary
from ot_ttn.regression.config import ROUND_OFF, TINY
from ot_ttn.regression.learners.interface import FittedModel, Learner, Task
from ot_ttn.regression.learners.matern import config
from ot_ttn.regression.learners.matern.config import DERIVATIVE_CONFIG as CONFIG
from ot_ttn.regression.learners.matern.learner import select_varying_inputs
from ot_ttn.regression.learners.matern.predictor import FeatureMap, MaternPredictor
from ot_ttn.regression.network.candidate import Candidate
from ot_ttn.regression.output_transform import OutputTransform, select_transform
from ot_ttn.regression.training_set import TrainingSet
from ot_ttn.search import Search


@dataclass(frozen=True, eq=False)
class DerivativeKernel:
    """`embedding` (functions, axes) maps the features to the kernel's space; `nuggets` are for the two kinds."""

    features: FeatureMap
    transform: OutputTransform
    embedding: Array
    trend_variances: Array
    nuggets: Array


DerivativeModel = FittedModel[DerivativeKernel]


class DerivativeMaternLearner(Learner[DerivativeKernel]):
    name, stage = "Matern 5/2 with derivatives", 1

    def supports_data(self, data: TrainingSet) -> bool:
        data = data.take_first(CONFIG.max_observation_count)
        return data.options.allows_compression and data.value_count > 2 and _find_derivatives(data) is not None

    def search_structure(self, task: Task, start_states: Sequence[DerivativeKernel]) -> Search[list[DerivativeModel]]:
        return task.run_trials([(self.tune_derivative_matern, task.sparse_candidate)])

    def refit_model(self, data: TrainingSet, rng: Generator, state: DerivativeKernel) -> DerivativeModel:
        data = data.take_first(CONFIG.max_observation_count)
        predictor, residuals = _Design(data, state.features).build_predictor(state, rng)
        error = config.CONFIG.optimism * max(data.take_first(len(residuals)).compute_rms(residuals), ROUND_OFF)
        return FittedModel(self.name, predictor, error, residuals, state, state.transform)

    def tune_derivative_matern(self, data: TrainingSet, rng: Generator, sparse: Candidate) -> DerivativeModel:
        from scipy import optimize

        inputs, data = select_varying_inputs(data, sparse), data.take_first(CONFIG.max_observation_count)
        design, theta = _Design(data, FeatureMap.build(data.dictionaries, inputs)), np.array(CONFIG.initial_parameters)
        transform = OutputTransform.from_parameters(data.values.y, -np.mean(data.values.y**3), 0, 1)
        for _ in range(2):  # the metric and the variables depend on the transform
            transform = design.select_transform(design.build_kernel(transform, theta))
            choices = [_select_variable(design.derivatives, transform, k, data.dictionaries[k]) for k in inputs]
            design = _Design(data, FeatureMap.build(data.dictionaries, inputs, choices))
        simplex = np.vstack([theta, theta + np.diag(CONFIG.simplex_steps)])
        theta = optimize.minimize(
            lambda theta: design.compute_cost(design.build_kernel(transform, theta)),
            theta,
            method="Nelder-Mead",
            bounds=CONFIG.bounds,
            options={"maxfev": CONFIG.evaluation_count, "initial_simplex": simplex},
        ).x
        transform = design.select_transform(design.build_kernel(transform, theta))
        return self.refit_model(data, rng, design.build_kernel(transform, theta))


def _find_derivatives(data: TrainingSet) -> DerivativeObservations | None:
    return next((kind for kind in data.observations if isinstance(kind, DerivativeObservations)), None)


def _select_variable(
    derivatives: DerivativeObservations, transform: OutputTransform, input_index: int, dictionary: BasisDictionary
) -> int:
    """Return the polynomials by whose variable the derivative varies least; the default ones unless clearly so."""
    mask = derivatives.input_indices == input_index
    observed, x = derivatives.apply_transform(transform)[mask], derivatives.columns[input_index, mask]
    if len(observed) < CONFIG.min_derivative_count or not observed.any():
        return dictionary.default_choice

    def compute_cost(choice: int) -> float:
        rates = dictionary[choice].map.compute_derivatives(x)[0] * derivatives.steps[mask]
        log_std = np.log(np.std(observed / rates) + TINY) + np.log(np.abs(rates)).mean()
        return float(len(x) * log_std + CONFIG.min_variable_gain * (choice != dictionary.default_choice))

    return min((choice for choice in dictionary.polynomial_choices if len(dictionary[choice]) > 1), key=compute_cost)


class _Design:
    """The observations of the features: `table` (observations, functions) holds their values or their derivatives."""

    def __init__(self, data: TrainingSet, features: FeatureMap) -> None:
        derivatives = _find_derivatives(data)
        assert derivatives is not None
        self.data, self.features, self.derivatives, self.rows = data, features, derivatives, data.evaluation_indices
        self.value_features, x = features(data.values.columns.T), derivatives.columns.T
        steps = np.zeros(x.shape)
        steps[np.arange(len(x)), derivatives.input_indices] = CONFIG.difference_step * derivatives.steps
        changes = (features(x + steps) - features(x - steps)) / (2 * CONFIG.difference_step)
        self.table, self.is_linear = np.vstack([self.value_features, changes]), features.levels == 0
        # The linear feature whose derivative each observation gives, and that feature's own change.
        self.axes = np.abs(changes[:, self.is_linear]).argmax(axis=1)
        self.rates = changes[:, self.is_linear][np.arange(len(x)), self.axes]
        row_count = max(3, CONFIG.tuning_observation_count * data.value_count // len(data))
        self.subsample = np.flatnonzero(self.rows < row_count)

    def build_kernel(self, transform: OutputTransform, theta: Array) -> DerivativeKernel:
        (power, log_size, log_nugget), row_count = theta, self.data.value_count
        mask, levels, positions = self.rates != 0, self.features.levels, self.features.input_positions
        gradients, is_observed = np.zeros((2, row_count, self.is_linear.sum()))
        entries = self.rows[row_count:][mask], self.axes[mask]
        gradients[entries], is_observed[entries] = (
            self.derivatives.apply_transform(transform)[mask] / self.rates[mask],
            1,
        )
        counts = np.maximum(is_observed.sum(axis=0), 1)
        centred = (gradients - gradients.sum(axis=0) / counts) * is_observed / np.sqrt(counts)
        covariance = centred.T @ centred
        variances = covariance.diagonal() + CONFIG.min_relative_variance * covariance.diagonal().mean() + TINY
        variances = np.where(counts > 1, variances, variances.mean())
        covariance *= row_count / (row_count + CONFIG.covariance_shrinkage * len(variances))
        np.fill_diagonal(covariance, variances)
        spectrum, axes = np.linalg.eigh(covariance)
        sizes, size = (spectrum.clip(0) / spectrum[-1]) ** power, np.exp(log_size)
        embedding = np.zeros((len(levels), len(sizes)))
        embedding[self.is_linear] = axes * sizes * size / np.linalg.norm(sizes)
        fractions = np.bincount(positions[self.is_linear], variances) / variances.sum()
        trend_variances = np.where(levels, size**4 * CONFIG.trend_decay**levels * fractions[positions], 1)
        nuggets = np.exp(log_nugget) * np.array([CONFIG.value_nugget_ratio, size**2 / len(sizes)])
        return DerivativeKernel(self.features, transform, embedding, trend_variances, nuggets)

    def factorize_covariance(self, kernel: DerivativeKernel, indices: Array) -> CovarianceFactor:
        """`indices` are sorted, and include the value of each of their rows. Those rows are the first."""
        is_value, table = self.data.is_value[indices], self.table[indices]
        points, directions = table[is_value] @ kernel.embedding, table[~is_value] @ kernel.embedding
        covariance = compute_matern_derivative_covariance(points, directions, self.rows[indices[~is_value]])
        trend_features = np.column_stack([table * np.sqrt(kernel.trend_variances), is_value])
        for block in split_into_blocks(len(indices), len(indices)):
            covariance[block] += trend_features[block] @ trend_features.T
        noise = np.where(is_value, *kernel.nuggets) / self.data.weights[indices]
        covariance.flat[:: len(covariance) + 1] += noise + ROUND_OFF * covariance.diagonal()
        return CovarianceFactor(covariance.T)

    def compute_cost(self, kernel: DerivativeKernel) -> float:
        """The likelihood alone would serve the many derivatives, so the errors on the values count too."""
        try:
            factor = self.factorize_covariance(kernel, self.subsample)
        except np.linalg.LinAlgError:
            return config.FAILED_COST
        z = self._centre_observations(kernel.transform)[1][self.subsample]
        errors = factor.compute_leave_out_residuals(self.rows[self.subsample], z)[self.data.is_value[self.subsample]]
        likelihood_cost = np.log(z @ factor.solve(z) + TINY) + factor.log_determinant / len(z)
        return float(np.log(errors @ errors + TINY) + CONFIG.likelihood_weight * likelihood_cost)

    def select_transform(self, kernel: DerivativeKernel) -> OutputTransform:
        factor, y = self.factorize_covariance(kernel, self.subsample), self.data.values.y[self.rows[self.subsample]]

        def compute_costs(transforms: list[OutputTransform]) -> Array:
            targets = np.array([self._centre_observations(each)[1][self.subsample] for each in transforms])
            log_jacobians = [np.log(each.compute_derivative(y)).sum() for each in transforms]
            return len(y) / 2 * np.log(np.sum(factor.whiten(targets.T) ** 2, axis=0) + TINY) - log_jacobians

        return select_transform(self.data, compute_costs)

    def build_predictor(self, kernel: DerivativeKernel, rng: Generator) -> tuple[MaternPredictor, Array]:
        """Condition on the values and the derivatives that vary most. Also return the leave-one-out residuals."""
        data, transform = self.data, kernel.transform.adapt_to_outputs(self.data.values.y)
        priorities = np.linalg.norm(self.table @ kernel.embedding, axis=1) * rng.uniform(0.5, 1, len(data))
        priorities = np.where(self.rows < CONFIG.max_value_count, np.where(data.is_value, np.inf, priorities), 0)
        count = min(CONFIG.max_conditioning_count, np.count_nonzero(priorities))
        indices = np.sort(np.argsort(-priorities, kind="stable")[:count])
        (offset, z), factor = self._centre_observations(transform), self.factorize_covariance(kernel, indices)
        rows, is_value = self.rows[indices], data.is_value[indices]
        loo_means = offset + (z[indices] - factor.compute_leave_out_residuals(rows, z[indices]))[is_value]
        weights, embedded = factor.solve(z[indices]) / transform.scale, self.table[indices] @ kernel.embedding
        derivative_weights = np.zeros(embedded[is_value].shape)
        np.add.at(derivative_weights, rows[~is_value], (weights[:, None] * embedded)[~is_value])
        trend = kernel.trend_variances * (weights @ self.table[indices])
        predictor = MaternPredictor(
            self.features,
            kernel.embedding,
            embedded[is_value],
            weights[is_value],
            trend,
            np.zeros(len(trend)),
            float(offset) / transform.scale,
            5,
            transform.link,
            derivative_weights,
        )
        return predictor, data.values.y[: len(loo_means)] - transform.invert(loo_means)

    def _centre_observations(self, transform: OutputTransform) -> tuple[Array, Array]:
        return self.data.centre_values(self.data.apply_transform(transform))
