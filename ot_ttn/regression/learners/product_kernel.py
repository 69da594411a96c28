"""The product kernel learner: a Gaussian process whose kernel is a product over the inputs of sums over features.

Its posterior mean is a sum of products, so it converts to a tree network.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator
from scipy import special

from ot_ttn.arrays import Array
from ot_ttn.gaussian_process import CovarianceFactor
from ot_ttn.regression import output_transform
from ot_ttn.regression.config import ROUND_OFF, TINY
from ot_ttn.regression.learners.interface import FittedModel, Learner, Task
from ot_ttn.regression.learners.sparse_polynomial import Choices, select_inputs
from ot_ttn.regression.network.candidate import Candidate, score_model
from ot_ttn.regression.network.canonical import convert_to_network
from ot_ttn.regression.network.finalization import finalize_candidate
from ot_ttn.regression.network.model import NetworkModel
from ot_ttn.regression.output_transform import OutputTransform
from ot_ttn.regression.training_set import TrainingSet
from ot_ttn.search import Search
from ot_ttn.tensor import Tree


@dataclass(frozen=True)
class ProductKernelConfig:
    observation_count_range: tuple[int, int] = (4, 1500)
    max_input_count: int = 24
    max_rank: int = 10
    dof_penalty: float = 0.3
    # Splines are tried if the errors of polynomials, and of any Matern process, are above these.
    spline_error_threshold: float = 0.015
    max_baseline_error: float = 0.22
    # Maximum likelihood. Variances are logarithms.
    tuning_observation_count: int = 250
    evaluation_count: int = 30
    cost_scale: float = 10.0  # divides the cost, so that the optimizer's first steps are sound
    cost_tolerance: float = 2e-4
    curvature_unit: float = 0.3
    initial_total_variance: float = 0.3
    initial_decay: float = -1.5
    initial_nugget: float = -7.0
    inactive_amplitude: float = -18.0  # below this, an input is left out
    amplitude_bounds: tuple[float, float] = (-25, 3)
    decay_bounds: tuple[float, float] = (-7, 3)
    curvature_bounds: tuple[float, float] = (0, 13)
    nugget_bounds: tuple[float, float] = (-27, 2)
    log_variance_bounds: tuple[float, float] = (-80, 8)


CONFIG = ProductKernelConfig()


@dataclass(frozen=True, eq=False)
class ProductKernel:
    """On leaf k, a feature of level j > 0 has the variance exp(amplitudes[k] + decays[k] (j - 1)) / j!**curvature.

    `parameters` holds the amplitudes, the decays, the curvature over its unit, and the log of the noise's fraction of
    the variance. The constant has the variance 1. A curvature of 0 suits singularities, and 1 bumps and waves.
    `cost` is minus the log-likelihood, and `tree` that of the mean's network, once it is known.
    """

    inputs: tuple[int, ...]
    choices: tuple[int, ...]
    parameters: Array
    transform: OutputTransform | None = None
    cost: float = np.inf
    tree: Tree | None = None

    def maximize_likelihood(self, data: TrainingSet, evaluation_count: int) -> ProductKernel:
        from scipy import optimize

        data, count = data.take_first(CONFIG.tuning_observation_count), len(self.inputs)
        kernel = replace(self, transform=self.transform and self.transform.adapt_to_outputs(data.values.y))
        bounds = [CONFIG.amplitude_bounds] * count + [CONFIG.decay_bounds] * count
        result = optimize.minimize(
            lambda parameters: replace(kernel, parameters=parameters).compute_cost(data),
            self.parameters,
            jac=True,
            method="L-BFGS-B",
            bounds=[*bounds, CONFIG.curvature_bounds, CONFIG.nugget_bounds],
            options={"maxfun": evaluation_count, "ftol": CONFIG.cost_tolerance},
        )
        return replace(kernel, parameters=result.x, cost=float(result.fun) * CONFIG.cost_scale, tree=None)

    def compute_cost(self, data: TrainingSet) -> tuple[float, Array]:
        """Return minus the log-posterior of the parameters, and its gradient, both over `cost_scale`."""
        leaf_covariances: list[Array] = []
        covariance, noise = self.compute_covariance(data, leaf_covariances)
        factor, z = CovarianceFactor(covariance), data.centre_values(data.apply_transform(self.transform))[1]
        weights = factor.solve(z)
        variance = max(z @ weights / len(data), TINY)
        by_covariance = factor.precision - np.outer(weights, weights / variance)
        by_nugget = by_covariance.diagonal() @ noise
        covariance[np.diag_indices(len(data))] -= noise
        by_covariance *= covariance
        by_amplitude, by_decay, by_curvature = [], [], 0.0
        features, levels = data.get_features(self.inputs, self.choices), data.get_levels(self.inputs, self.choices)
        leaves = zip(features, levels, self._compute_spectra(data), leaf_covariances, strict=True)
        for values, level, spectrum, table in leaves:
            by_feature = ((values @ np.divide(by_covariance, table, out=table)) * values).sum(axis=1) * spectrum
            by_feature += by_nugget * spectrum / spectrum.sum()
            by_amplitude.append(by_feature[1:].sum())
            by_decay.append(by_feature[1:] @ (level[1:] - 1))
            by_curvature -= CONFIG.curvature_unit * by_feature @ special.gammaln(level + 1)
        decays = self.parameters[len(self.inputs) : -2]
        differences = (decays - decays.mean()) / 2  # the prior draws the decays towards each other
        cost = len(data) * np.log(variance) + factor.log_determinant + differences @ differences
        gradient = np.concatenate([by_amplitude, by_decay + differences, [by_curvature, by_nugget]])
        return cost / 2 / CONFIG.cost_scale, gradient / 2 / CONFIG.cost_scale

    def compute_covariance(self, data: TrainingSet, leaf_covariances: list[Array] | None = None) -> tuple[Array, Array]:
        """Return the covariance with noise, and the noise variances. Each leaf's factor goes to `leaf_covariances`."""
        covariance, variance = np.ones((len(data), len(data))), 1.0
        features = data.get_features(self.inputs, self.choices)
        for values, spectrum in zip(features, self._compute_spectra(data), strict=True):
            covariance *= (table := (values.T * spectrum) @ values)
            variance *= spectrum.sum()
            if leaf_covariances is not None:
                leaf_covariances.append(table)
        noise = (np.exp(self.parameters[-1]) * variance + ROUND_OFF * covariance.diagonal()) / data.weights
        covariance[np.diag_indices(len(data))] += noise
        return covariance, noise

    def compute_mean(self, data: TrainingSet) -> Candidate:
        """Return the posterior mean as a network."""
        kernel, transform = self._select_leaves(data), self.transform and self.transform.adapt_to_outputs(data.values.y)
        intercept, z = data.centre_values(data.apply_transform(transform))
        covariance, noise = kernel.compute_covariance(data)
        factor, features = CovarianceFactor(covariance), data.get_features(kernel.inputs, kernel.choices)
        weights = factor.solve(z)
        terms = [values * each[:, None] for values, each in zip(features, kernel._compute_spectra(data), strict=True)]
        max_rank, tree = data.options.max_rank or CONFIG.max_rank, data.options.tree or self.tree
        network = convert_to_network(terms, weights, features, max_rank, tree)
        model = NetworkModel(kernel.inputs, kernel.choices, network, float(intercept), transform)
        residuals = factor.compute_leave_out_residuals(data.cluster_indices, z)
        residuals += model.compute_residuals(data) - noise * weights
        dof = len(data) - float(noise @ factor.precision_diagonal)
        return score_model(data, model, residuals, dof, CONFIG.dof_penalty, data.compute_rms(residuals))

    def _select_leaves(self, data: TrainingSet) -> ProductKernel:
        """Return the kernel without its inactive inputs; or with a leaf for every input if the tree is imposed."""
        choices, table = np.array(data.get_default_choices()), np.empty((2, len(data.dictionaries)))
        table[0], table[1] = CONFIG.inactive_amplitude, 2 * CONFIG.initial_decay
        inputs = np.array(self.inputs)
        choices[inputs], table[:, inputs] = self.choices, self.parameters[:-2].reshape(2, -1)
        if data.options.tree is None:
            inputs = inputs[table[0, inputs] >= min(CONFIG.inactive_amplitude, table[0, inputs].max())]
        else:
            inputs = np.arange(len(choices))
        parameters = np.append(table[:, inputs], self.parameters[-2:])
        return ProductKernel(tuple(inputs.tolist()), tuple(choices[inputs].tolist()), parameters)

    def _compute_spectra(self, data: TrainingSet) -> list[Array]:
        """Return the variance of each feature of each leaf."""
        spectra, curvature = [], CONFIG.curvature_unit * self.parameters[-2]
        amplitudes, decays = self.parameters[:-2].reshape(2, -1)
        for amplitude, decay, levels in zip(
            amplitudes, decays, data.get_levels(self.inputs, self.choices), strict=True
        ):
            logs = amplitude + decay * (levels - 1) - curvature * special.gammaln(levels + 1)
            spectra.append(np.exp(logs.clip(*CONFIG.log_variance_bounds) * (levels > 0)))
        return spectra


KernelModel = FittedModel[ProductKernel]


class ProductKernelLearner(Learner[ProductKernel]):
    name, stage = "product kernel", 2

    def supports_data(self, data: TrainingSet) -> bool:
        return len(data) >= CONFIG.observation_count_range[0] or data.options.ranks is not None

    def search_structure(self, task: Task, start_states: Sequence[ProductKernel]) -> Search[list[KernelModel]]:
        """Return the kernel on polynomials first; then, where they seem useful, under a transform and on splines."""
        if start_states:
            return (yield from task.run_trials([(self.refit_model, start_states[0])]))
        sparse = task.sparse_candidate
        models = yield from task.run_trials([(self.tune_product_kernel, task.earlier_models[0].state.choices, sparse)])
        if not models or task.data.options.ranks is not None:
            return models
        variants: list[tuple[object, ...]] = []
        if transformed := [model for model in task.earlier_models if model.transform is not None]:
            transform = min(transformed, key=lambda model: model.error).transform
            variants.append((self.tune_transformed_kernel, models[0].state, transform))
        choices = tuple(d.spline_choices[0] if d.spline_choices else d.default_choice for d in task.data.dictionaries)
        is_hard = min(models[0].error, sparse.error) > CONFIG.spline_error_threshold
        has_splines = task.subset.structure is None and choices != task.data.get_default_choices()
        if is_hard and has_splines and np.isinf(task.get_baseline_error(CONFIG.max_baseline_error)):
            variants.append((self.tune_product_kernel, choices, sparse))
        others = yield from task.run_trials(variants)
        return models + [model for model in others if model.state.transform or model.error < models[0].error]

    def refit_model(self, data: TrainingSet, rng: Generator, state: ProductKernel) -> KernelModel:
        first_rows = data.take_first(CONFIG.observation_count_range[1])
        candidate = state.compute_mean(first_rows)
        residuals, state = (
            candidate.residuals[: first_rows.value_count],
            replace(state, tree=candidate.model.network.tree),
        )
        return FittedModel(self.name, finalize_candidate(data, candidate), candidate.error, residuals, state)

    def tune_product_kernel(
        self, data: TrainingSet, rng: Generator, choices: Choices, sparse: Candidate
    ) -> KernelModel:
        inputs = select_inputs(data, sparse, CONFIG.max_input_count)
        amplitude = np.log(CONFIG.initial_total_variance / len(inputs))
        parameters = np.append(np.repeat([amplitude, CONFIG.initial_decay], len(inputs)), [0, CONFIG.initial_nugget])
        kernel = ProductKernel(tuple(inputs), tuple(choices[k] for k in inputs), parameters)
        return self.refit_model(data, rng, kernel.maximize_likelihood(data, CONFIG.evaluation_count))

    def tune_transformed_kernel(
        self, data: TrainingSet, rng: Generator, kernel: ProductKernel, transform: OutputTransform
    ) -> KernelModel | None:
        """Return None if the outputs are about as likely without `transform`."""
        transformed = replace(kernel, transform=transform).maximize_likelihood(data, CONFIG.evaluation_count // 2)
        if kernel.cost - transformed.cost < output_transform.CONFIG.min_log_likelihood_gain:
            return None
        return self.refit_model(data, rng, transformed)
