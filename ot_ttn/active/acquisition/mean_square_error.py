"""The mean square error: optimal weighted least squares on the tangent space of the current network.

Each batch ends with a few test points. The latest of those are kept out of the refits, and measure their error.
"""

import math
from dataclasses import dataclass

import numpy as np

from ot_ttn import regression
from ot_ttn.active import exploration, fitting, validation, variance_reduction
from ot_ttn.active.acquisition.interface import Batch, round_batch_size
from ot_ttn.active.evaluation_log import Evaluation
from ot_ttn.active.state import FinalFit, StudyState
from ot_ttn.arrays import Array
from ot_ttn.data.draws import resample_indices
from ot_ttn.regression import Fit


@dataclass(frozen=True)
class MeanSquareErrorConfig:
    min_initial_size: int = 8
    initial_fraction: float = 0.25  # of the budget; also the largest fraction that goes to test points
    min_batch_size: int = 6
    batch_growth: float = 0.2  # the size of a batch, over that of the design
    last_batch_factor: float = 1.25  # a batch may grow by this much to use the rest of the budget
    test_fraction: float = 0.1  # of all the evaluations
    holdout_fraction: float = 0.07  # of all the evaluations: the test points that the refits leave out
    min_test_success_fraction: float = 0.8  # of the initial test points, before a tolerance is judged
    max_useful_score: float = (
        0.8  # the tangent space of a network with a larger relative error is no better than chance
    )
    pool_size: int = 4000
    candidate_count: int = 2000
    oversampling: int = 20  # of the draws that are thinned where the simulator fails


CONFIG = MeanSquareErrorConfig()


class MeanSquareError:
    def __init__(self, state: StudyState) -> None:
        self.state = state

    def get_initial_size(self) -> int:
        options, size = self.state.options, 2 * (self.state.sampler.dimension + 2)
        if options.budget is not None:
            if options.tolerance is None:  # a tolerance may need far fewer evaluations than the budget
                size = max(size, int(CONFIG.initial_fraction * options.budget))
            size = min(size, options.budget // 2)
        return max(size, CONFIG.min_initial_size)

    def update_surrogate(self) -> None:
        state = self.state
        training_count = sum(not evaluation.is_test for evaluation in state.log.get_successful())
        if 2 * training_count >= self.get_initial_size() and fitting.is_refit_due(state):
            start = self._find_holdout_start()
            tests = self._get_tests(start)
            problem = validation.create_training_problem(state, tests)
            fitting.refit_surrogate(state, problem, start, lambda fit: validation.measure_test_error(state, fit, tests))

    def select_points(self, min_size: int, rng: np.random.Generator) -> Batch:
        state, size, fit = self.state, self._choose_batch_size(min_size), fitting.get_current_fit(self.state)
        existing_test_count = sum(evaluation.is_test for evaluation in state.log.get_successful_or_pending())
        test_count = int(
            np.clip(self._count_required_tests(state.log.used_budget + size) - existing_test_count, 0, size)
        )
        if fit is not None and not fitting.is_exact(fit) and fitting.compute_score(fit) < CONFIG.max_useful_score:
            return self._select_on_tangent_space(fit, size - test_count, test_count, rng)
        x = np.vstack([self._draw_points(count, rng) for count in (size - test_count, test_count) if count])
        weights = np.ones(size)
        if fitting.is_exact(fit):  # only an unseen regime is left to find, so every other training point explores
            remote_x, remote_weights = self._select_remote_points((size - test_count) // 2, rng)
            rows = slice(0, 2 * len(remote_x), 2)
            x[rows], weights[rows] = remote_x, remote_weights
        return Batch.from_points(x, weights, test_count)

    def select_exploration_points(self, rng: np.random.Generator) -> Batch:
        return Batch.from_points(*self._select_remote_points(exploration.CONFIG.point_count, rng))

    def estimate_precision(self) -> float:
        fit, refit = fitting.get_current_fit(self.state), self.state.latest_refit
        if fit is None or refit is None:
            return math.inf
        tests = self._get_tests(refit.holdout_start)
        if len(tests) < CONFIG.min_test_success_fraction * self._count_required_tests(0):
            return math.inf
        error = validation.measure_test_error(self.state, fit, tests)
        return math.inf if error is None else error

    def finalize_fit(self) -> FinalFit:
        tests = self._get_tests(self._find_holdout_start())
        final = validation.fit_and_validate(self.state, fitting.get_current_fit(self.state), tests)
        return validation.try_fit_from_scratch(self.state, final)

    def find_informative_outliers(self, y: Array) -> Array:
        return np.zeros(len(y), bool)

    def _count_required_tests(self, evaluation_count: int) -> int:
        """Return how many of so many evaluations are test points. Only a tolerance needs them from the start."""
        options, count = self.state.options, float(validation.CONFIG.test_count)
        if options.budget is not None:
            count = min(count, int(CONFIG.initial_fraction * options.budget))
            if count < validation.CONFIG.min_test_count:
                return 0
            if options.tolerance is None:
                count *= min(1, evaluation_count / options.budget)
        return int(max(count, CONFIG.test_fraction * evaluation_count))

    def _get_tests(self, start: int) -> list[Evaluation]:
        return [each for each in self.state.log.evaluations[start:] if each.is_test and each.y is not None]

    def _find_holdout_start(self) -> int:
        """Return the log's index from which test points are left out of the next refit. It never decreases."""
        evaluations, refit = self.state.log.evaluations, self.state.latest_refit
        indices = [index for index, each in enumerate(evaluations) if each.is_test and each.y is not None]
        count = max(validation.CONFIG.test_count, int(CONFIG.holdout_fraction * len(evaluations)))
        return max(refit.holdout_start if refit else 0, indices[-count] if len(indices) > count else 0)

    def _choose_batch_size(self, min_size: int) -> int:
        """The design grows geometrically, since more frequent refits would gain nothing."""
        state, design_size, growth = self.state, len(self.state.log.get_successful_or_pending()), CONFIG.batch_growth
        if state.options.tolerance is None:  # which larger batches would overshoot
            if fitting.is_exact(fitting.get_current_fit(state)):
                growth = 1
            elif design_size > fitting.CONFIG.large_design_size / 2:
                growth *= 2
        missing_count = self.get_initial_size() + self._count_required_tests(0) - design_size
        target_size = max(growth * design_size, CONFIG.min_batch_size, missing_count)
        if state.latest_refit and state.options.tolerance and not state.log.used_budget:
            target_size = validation.CONFIG.test_count  # the user's initial evaluations may meet the tolerance already
        size = round_batch_size(state, target_size, min_size)
        return int(state.remaining_budget) if state.remaining_budget < CONFIG.last_batch_factor * size else size

    def _draw_points(self, count: int, rng: np.random.Generator) -> Array:
        """Return draws of the input distribution, away from where the simulator fails."""
        if not self.state.log.get_failed():
            return self.state.sampler.draw_points(count, rng)
        x = self.state.sampler.draw_points(CONFIG.oversampling * count, rng)
        return x[resample_indices(self.state.predict_success_probabilities(x), count, rng)]

    def _select_remote_points(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        sampler, log = self.state.sampler, self.state.log
        candidates = self.state.select_feasible_rows(exploration.draw_remote_points(sampler, rng))
        return exploration.select_farthest_points(sampler, candidates, log.stack_inputs(log.evaluations), count, rng)

    def _select_on_tangent_space(self, fit: Fit, count: int, test_count: int, rng: np.random.Generator) -> Batch:
        """Return `count` greedy selections, then test points. All are drawn from the Christoffel mixture."""
        state, design = self.state, self.state.log.get_successful_or_pending()
        compute_features = regression.build_tangent_space(validation.create_training_problem(state, []), fit)
        x, probabilities = state.sampler.draw_pool(max(CONFIG.pool_size, 4 * (count + test_count)), rng)
        success_probabilities = state.predict_success_probabilities(x)
        probabilities = probabilities * success_probabilities / (probabilities @ success_probabilities)

        sqrt_weights = np.sqrt([evaluation.importance_weight for evaluation in design])
        observed = compute_features(state.log.stack_inputs(design)) * sqrt_weights
        features = variance_reduction.whiten_features(observed, compute_features(x))
        weights = variance_reduction.compute_importance_weights(features, probabilities)

        test_rows = resample_indices(probabilities / weights, test_count, rng)
        rows = resample_indices(probabilities / weights, max(CONFIG.candidate_count, 2 * count), rng)
        rows = np.setdiff1d(rows, test_rows)
        rows = rows[state.log.find_new_rows(x[rows])]
        weighted, candidates = features * np.sqrt(probabilities), features[:, rows] * np.sqrt(weights[rows])
        best = variance_reduction.select_greedily(candidates, weighted @ weighted.T, success_probabilities[rows], count)
        rows = np.concatenate([rows[best], test_rows])
        return Batch.from_points(x[rows], weights[rows], test_count)
