"""The Matern learner. Each search tunes another shape of kernel, and the prediction averages them all."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from ot_ttn.regression.config import ROUND_OFF, TINY
from ot_ttn.regression.learners.interface import FittedModel, Learner, Task
from ot_ttn.regression.learners.matern.config import CONFIG
from ot_ttn.regression.learners.matern.likelihood import Hyperparameters, Likelihood
from ot_ttn.regression.learners.matern.predictor import FeatureMap
from ot_ttn.regression.learners.sparse_polynomial import select_inputs
from ot_ttn.regression.network.candidate import Candidate
from ot_ttn.regression.output_transform import OutputTransform, select_transform_by_misfit
from ot_ttn.regression.training_set import TrainingSet
from ot_ttn.search import Search

MaternModel = FittedModel[Hyperparameters]


class MaternLearner(Learner[Hyperparameters]):
    stage, selection_ratio, averaging_ratio = 1, CONFIG.selection_ratio, np.inf

    def __init__(self, smoothness: int) -> None:
        self.name, self.smoothness = f"Matern {smoothness}/2", smoothness

    def supports_data(self, data: TrainingSet) -> bool:
        return data.options.allows_link(data.value_count)

    def count_searches(self, data: TrainingSet) -> int:
        entry_count = data.value_count * min(len(data.dictionaries), CONFIG.max_input_count)
        count = min(CONFIG.search_row_budget // data.value_count, max(CONFIG.search_entry_budget // entry_count, 2))
        return int(np.clip(count, 1, CONFIG.max_search_count)) * data.options.effort

    def search_structure(self, task: Task, start_states: Sequence[Hyperparameters]) -> Search[list[MaternModel]]:
        if start_states:
            return task.run_trials([(self.retune_matern, state) for state in start_states])
        return task.run_trials([(self.tune_matern, task.attempt, task.sparse_candidate, task.is_screening)])

    def refit_model(self, data: TrainingSet, rng: Generator, state: Hyperparameters) -> MaternModel:
        data = data.values_only.take_first(CONFIG.max_value_count)
        likelihood = Likelihood(state, data)
        likelihood.impute_censored_values(likelihood.initial_theta)
        predictor, residuals = likelihood.build_predictor(likelihood.initial_theta)
        error = CONFIG.optimism * max(data.compute_rms(residuals), ROUND_OFF)
        # A varying amplitude can take the role of a transform, so that its transform means little.
        transform = None if state.has_varying_amplitude or state.transform.is_censored else state.transform
        return FittedModel(self.name, predictor, error, residuals, state, transform)

    def tune_matern(
        self, data: TrainingSet, rng: Generator, attempt: int, sparse: Candidate, is_screening: bool
    ) -> MaternModel:
        features = FeatureMap.build(data.dictionaries, select_varying_inputs(data, sparse))
        subsample = data.values_only.take_first(
            CONFIG.screening_value_count if is_screening else CONFIG.tuning_value_counts[0]
        )
        shape_index = attempt + self.smoothness // 2 - 1  # the two learners start with different shapes
        start = create_start(subsample, features, self.smoothness, shape_index, rng)
        state = maximize_posterior(start, subsample, CONFIG.evaluation_count)
        is_incomplete = len(subsample) < data.value_count
        if is_incomplete and not is_screening:
            return self.retune_matern(data, rng, state)
        return replace(self.refit_model(data, rng, state), is_preliminary=is_incomplete)

    def retune_matern(self, data: TrainingSet, rng: Generator, state: Hyperparameters) -> MaternModel:
        subsample = data.values_only.take_first(CONFIG.tuning_value_counts[1])
        count = int(np.clip(CONFIG.retuning_cost / len(subsample) ** 2, *CONFIG.retuning_count_range))
        return self.refit_model(data, rng, maximize_posterior(state, subsample, count))


def select_varying_inputs(data: TrainingSet, sparse: Candidate) -> list[int]:
    inputs = select_inputs(data, sparse, CONFIG.max_input_count)
    return [k for k in inputs if len(data.dictionaries[k].marginal.nodes) > 1] or [0]


def create_start(
    data: TrainingSet, features: FeatureMap, smoothness: int, shape_index: int, rng: Generator
) -> Hyperparameters:
    """Return a start whose first combination is an additive fit, under the likeliest transform for such a start."""
    y, levels, positions = data.values.y, features.levels, features.input_positions
    table = features(data.values.columns.T) * data.sqrt_weights[:, None]
    solver = np.linalg.solve(table.T @ table + np.diag(1 + CONFIG.additive_ridge * levels**2), table.T)
    additive_size, random_size = CONFIG.initial_combination_sizes
    combination_count = CONFIG.combination_counts[shape_index % len(CONFIG.combination_counts)]
    random_combinations = random_size * rng.standard_normal((len(levels), combination_count - 1))

    def fit_additive_start(transform: OutputTransform) -> Hyperparameters:
        z = transform(y)
        coefficients = solver @ (data.sqrt_weights * data.centre_values(z)[1] / z.std())
        fractions = np.bincount(positions, coefficients**2) + TINY
        fractions = fractions / fractions.sum() + CONFIG.min_variance_fraction / len(fractions)
        fractions /= fractions.sum()
        first = additive_size * coefficients / np.sqrt(fractions[positions] * CONFIG.level_decay**levels)
        combinations = np.column_stack([first, random_combinations]).ravel()
        values = np.concatenate([CONFIG.initial_variances, np.zeros(len(fractions) + 2 * len(levels)), combinations])
        return Hyperparameters(smoothness, shape_index % 2 == 1, features, fractions, values, transform)

    if bound := data.values.censoring_bound:
        return fit_additive_start(OutputTransform.from_bound(y, bound, CONFIG.initial_censored_power))
    square_root = OutputTransform.from_parameters(y, -data.weights @ y**3, 0, 0.5)
    likelihood = Likelihood(fit_additive_start(square_root), data)
    factor = likelihood.solve(likelihood.initial_theta).factor
    return fit_additive_start(select_transform_by_misfit(data, lambda z: np.sum(factor.whiten(z.T) ** 2, axis=0)))


def maximize_posterior(start: Hyperparameters, data: TrainingSet, evaluation_count: int) -> Hyperparameters:
    from scipy import optimize

    likelihood = Likelihood(start, data)
    theta, round_count = likelihood.initial_theta, CONFIG.censoring_round_count if likelihood.is_censored.any() else 1
    options = {"maxfun": evaluation_count // round_count}
    for _ in range(round_count):
        likelihood.impute_censored_values(theta)
        theta = optimize.minimize(
            likelihood, theta, jac=True, method="L-BFGS-B", bounds=likelihood.bounds, options=options
        ).x
    return replace(start, values=theta[2:], transform=likelihood.get_transform(theta))
