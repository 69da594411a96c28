"""For a probability or a quantile: the largest variance reduction where the side of the limit is uncertain."""

from abc import abstractmethod
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from ot_ttn import goals
from ot_ttn.active import exploration
from ot_ttn.active.acquisition.goal_acquisition import GoalAcquisition
from ot_ttn.active.acquisition.goal_model import Candidates, GoalModel, GoalSnapshot
from ot_ttn.active.acquisition.greedy_batch import GreedyBatch
from ot_ttn.active.acquisition.interface import Batch
from ot_ttn.arrays import TINY, Array
from ot_ttn.data.draws import resample_indices
from ot_ttn.goals.limit_sampling import sample_around_limit
from ot_ttn.goals.optimum import compute_normal_scores
from ot_ttn.goals.weighted_sample import WeightedSample
from ot_ttn.uncertainty import Posterior


@dataclass(frozen=True)
class LimitStateConfig:
    initial_widening: float = 0.5  # of the initial design's normal scores
    max_widened_dimension: int = 10  # past this, the widening falls as one over the dimension
    bound_z: float = 1.5  # standard deviations by which the surrogate is moved for the rough bounds
    student_degrees_of_freedom: int = 4  # of the errors, in the misclassification probability
    integration_point_count: int = 600
    candidate_count: int = 400  # the first of those points
    converged_precision: float = 0.02  # from which half of the points look for other failure modes
    max_boundary_fraction: float = 0.8  # of the points that locate a classified region, if the value depends on it
    max_interval_boundary_fraction: float = 0.25  # if only the interval does
    min_plateau_radius: float = 3.0  # in normal scores; it grows by 1 with each initial design's worth of evaluations
    max_plateau_radius: float = 5.6  # a probability of about 1e-8
    plateau_dimension: int = 3  # past this, that radius grows as the square root of the dimension
    max_score: float = 6.0


CONFIG = LimitStateConfig()


class LimitState(GoalAcquisition):
    @abstractmethod
    def get_tail_probability(self) -> float:
        """Return the probability beyond the limit, at most 1/2."""

    def map_initial_scores(self, scores: Array) -> Array:
        widening = CONFIG.initial_widening / max(1, scores.shape[1] / CONFIG.max_widened_dimension)
        return self.map_scores((1 + widening) * scores)

    def is_uninformed(self) -> bool:
        """The evaluations all lie on a plateau."""
        return not np.ptp(self.get_outputs()[:, goals.list_outputs(self.goal)], axis=0).any()

    def estimate_final_goal(self, goal: goals.Goal, predictor: goals.Predictor) -> goals.Estimate:
        """Leave out of the interval what no evaluation can narrow: the unknown outputs where the simulator fails."""
        if not predictor.is_failure_unsafe:
            predictor = replace(predictor, failure_model=None)
        return goals.estimate_goal(goal, predictor)

    def select_candidates(self, snapshot: GoalSnapshot, count: int, rng: np.random.Generator) -> Array:
        if self.is_uninformed():
            return self._select_beyond_plateau(count, rng)
        log, sample = self.state.log, snapshot.candidates.sample
        remote_x = log.stack_inputs([])
        if self._has_converged(snapshot):  # with batches of 1, every other point explores
            remote_x = self._select_unexplored_modes((count + len(log.evaluations) % 2) // 2, rng)

        batch, distances = GreedyBatch(log, snapshot, remote_x), np.abs(sample.margins - snapshot.candidates.limit)
        boundary_x, boundary_weights = _sample_region_boundaries(snapshot, rng)
        max_fraction = CONFIG.max_interval_boundary_fraction
        if snapshot.predictor.is_failure_unsafe or snapshot.abrupt_regions:
            max_fraction = CONFIG.max_boundary_fraction
        for _ in range(count - len(remote_x)):
            misclassification = special.stdtr(CONFIG.student_degrees_of_freedom, -distances / batch.predict_stds())
            weights = sample.weights * misclassification * batch.weights + TINY
            if rng.random() < min(boundary_weights.sum() / (boundary_weights.sum() + weights.sum()), max_fraction):
                batch.add_point(boundary_x[resample_indices(boundary_weights, 1, rng)[0]])
            else:
                batch.add_point(_select_max_variance_reduction(batch.posterior, batch.candidate_x, weights, rng))
        return np.vstack([batch.selected_x, remote_x])

    def select_exploration_points(self, rng: np.random.Generator) -> Batch:
        return Batch.from_points(self._select_unexplored_modes(exploration.CONFIG.point_count, rng))

    def _has_converged(self, snapshot: GoalSnapshot) -> bool:
        """Return whether only an unseen failure mode could still change the estimate."""
        failure_model = snapshot.predictor.failure_model
        if failure_model is not None and failure_model.region_probability > 0.5:
            return False
        return self.compute_precision(*snapshot.candidates.estimate_and_bounds) < CONFIG.converged_precision

    def _select_unexplored_modes(self, count: int, rng: np.random.Generator) -> Array:
        sampler, log, probability = self.state.sampler, self.state.log, self.get_tail_probability()
        x = self.map_scores(exploration.draw_mode_candidates(sampler.dimension, probability, rng))
        x = self.state.select_feasible_rows(x)
        # The evaluations' normal scores are marginal ones, so the candidates' must be too.
        scores = compute_normal_scores(sampler.marginals, x)
        observed_scores = compute_normal_scores(sampler.marginals, log.stack_inputs(log.evaluations))
        return x[exploration.select_half_space_cover(scores, observed_scores, probability, count, rng)]

    def _select_beyond_plateau(self, count: int, rng: np.random.Generator) -> Array:
        sampler, observed_x = self.state.sampler, self.state.log.stack_inputs(self.state.log.evaluations)
        radius = min(CONFIG.min_plateau_radius + len(observed_x) / self.get_initial_size(), CONFIG.max_plateau_radius)
        radius *= max(1, sampler.dimension / CONFIG.plateau_dimension) ** 0.5
        scores = exploration.draw_sphere_scores(sampler.dimension, radius, exploration.CONFIG.candidate_count, rng)
        candidates = self.map_scores(scores.clip(-CONFIG.max_score, CONFIG.max_score))
        return exploration.select_farthest_points(sampler, candidates, observed_x, count, rng)[0]


class ProbabilityLimitState(LimitState):
    def generate_candidates(self, model: GoalModel, predictor: goals.Predictor, rng: np.random.Generator) -> Candidates:
        event = model.goal
        assert isinstance(event, goals.Event)
        limit, sample = sample_around_limit(event, predictor, rng)
        event_sample = sample
        if predictor.is_failure_unsafe and predictor.failure_model is not None:
            event = goals.System(True, (event, predictor.simulator_failure))
            event_sample = sample_around_limit(event, predictor, rng)[1]
        return Candidates(sample, limit, (_shift_margins(event, predictor, event_sample) < 0) @ event_sample.weights)

    def compute_precision(self, value: float, first_bound: float, second_bound: float) -> float:
        if max(first_bound, second_bound) <= goals.MIN_PROBABILITY:
            return 0.0
        return abs(second_bound - first_bound) / 2 / max(value, goals.MIN_PROBABILITY)

    def get_tail_probability(self) -> float:
        _, (probability, *_), _ = self.state.get_goal_records()[-1]
        return float(np.clip(probability, goals.MIN_PROBABILITY, 0.5))


class QuantileLimitState(LimitState):
    def generate_candidates(self, model: GoalModel, predictor: goals.Predictor, rng: np.random.Generator) -> Candidates:
        goal = model.goal
        assert isinstance(goal, goals.QuantileGoal)
        limit, sample = sample_around_limit(goal, predictor, rng)
        limits = [sample.compute_quantile(goal.tail, margins) for margins in _shift_margins(goal, predictor, sample)]
        return Candidates(sample, limit, goal.components[0].side * model.scales[goal.output] * np.array(limits))

    def get_tail_probability(self) -> float:
        assert isinstance(self.goal, goals.QuantileGoal)
        return self.goal.tail


def _shift_margins(goal: goals.Goal, predictor: goals.Predictor, sample: WeightedSample) -> Array:
    """Return the sample's margins (3, count): as predicted, then moved out of the goal's region and into it."""
    return np.array([predictor.compute_margins(goal, sample.points, z) for z in (0.0, CONFIG.bound_z, -CONFIG.bound_z)])


def _sample_region_boundaries(snapshot: GoalSnapshot, rng: np.random.Generator) -> tuple[Array, Array]:
    """Return input rows near the boundaries of the classified regions, weighted by how uncertain their side is."""
    regions, failure_model = list(snapshot.abrupt_regions), snapshot.predictor.failure_model
    if failure_model is not None and failure_model.may_have_region:
        regions.append(failure_model)
    points, weights = [snapshot.model.x[:0]], [np.empty(0)]
    for region in regions:
        predictor = replace(snapshot.predictor, failure_model=region)
        sample = sample_around_limit(predictor.simulator_failure, predictor, rng)[1]
        points.append(x := predictor.to_inputs(sample.points))
        probabilities = region.compute_probabilities(x)
        is_safe = snapshot.model.predict_margins(x) >= snapshot.candidates.limit
        weights.append(np.where(is_safe, sample.weights * 2 * np.minimum(probabilities, 1 - probabilities) ** 2, 0))
    return np.vstack(points), np.concatenate(weights)


def _select_max_variance_reduction(posterior: Posterior, x: Array, weights: Array, rng: np.random.Generator) -> Array:
    """Return the row of x whose evaluation most lowers the relative variance, averaged over x under `weights`."""
    rows = resample_indices(weights, CONFIG.integration_point_count, rng)
    candidate_x, integration_x = x[np.unique(rows[: CONFIG.candidate_count])], x[rows]
    squared_covariances = posterior.predict_covariance(candidate_x, integration_x)[:, 0, :, 0] ** 2
    gains = (
        squared_covariances @ (1 / posterior.predict_variance(integration_x)) / posterior.predict_variance(candidate_x)
    )
    return candidate_x[np.argmax(gains)]
