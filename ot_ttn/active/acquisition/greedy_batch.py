"""A batch that is selected one point at a time, on a posterior that is conditioned on the points so far."""

from dataclasses import dataclass

import numpy as np

from ot_ttn.active.acquisition.goal_model import GoalSnapshot
from ot_ttn.active.evaluation_log import EvaluationLog
from ot_ttn.arrays import Array


@dataclass(frozen=True)
class GreedyBatchConfig:
    exploration_period: int = 4  # one point in so many assumes a larger error, to find what the surrogate has missed
    exploration_factor: float = 3.0
    min_exploration_scale: float = 0.5  # in standard deviations of the outputs
    min_distance: float = 1e-2  # from a pending or failed point, over an input's 90 % range
    min_successful_distance: float = 1e-4


CONFIG = GreedyBatchConfig()


class GreedyBatch:
    """`posterior` is that of the margin, given the log, `pending_x` and `selected_x`.

    `weights` (candidates,) are low where the simulator may fail, and 0 next to any of those points.
    """

    def __init__(self, log: EvaluationLog, snapshot: GoalSnapshot, extra_pending_x: Array | None = None) -> None:
        self._snapshot, self.selected_x = snapshot, log.stack_inputs([])
        self.candidate_x = snapshot.predictor.to_inputs(snapshot.candidates.sample.points)
        self.pending_x = log.stack_inputs(log.get_pending())
        if extra_pending_x is not None:
            self.pending_x = np.vstack([self.pending_x, extra_pending_x])
        successful_x = log.stack_inputs(log.get_successful())
        unobserved_x = np.vstack([log.stack_inputs(log.get_failed()), self.pending_x])
        self._earlier_count = len(successful_x) + len(unobserved_x)
        posterior = snapshot.model.create_margin_posterior(successful_x, snapshot.error_scale)
        self.posterior = posterior.condition_on_points(unobserved_x)

        self.weights = np.ones(len(self.candidate_x))
        if (failure_model := snapshot.predictor.failure_model) is not None:
            # Squared, since a failed evaluation also tells the regression nothing.
            self.weights = (1 - failure_model.compute_probabilities(self.candidate_x)) ** 2
        self._exclude_neighbours(successful_x, CONFIG.min_successful_distance)
        self._exclude_neighbours(unobserved_x, CONFIG.min_distance)

    @property
    def next_index(self) -> int:
        """The index that the next point will have in the log."""
        return self._earlier_count + len(self.selected_x)

    def predict_stds(self) -> Array:
        """Return the standard deviations (candidates,) of the margins, inflated if the next point explores."""
        stds = np.sqrt(self.posterior.predict_variance(self.candidate_x)[:, 0])
        if self.next_index % CONFIG.exploration_period == 0:
            stds *= max(CONFIG.exploration_factor, CONFIG.min_exploration_scale / self._snapshot.error_scale)
        return stds

    def add_point(self, point: Array) -> None:
        self.selected_x = np.vstack([self.selected_x, point])
        self.posterior = self.posterior.condition_on_points(point[None])
        self._exclude_neighbours(point[None], CONFIG.min_distance)

    def _exclude_neighbours(self, x: Array, min_distance: float) -> None:
        from scipy.spatial import distance  # slow to import

        standardize = self._snapshot.model.input_scaling.standardize
        distances = distance.cdist(standardize(self.candidate_x), standardize(x), "chebyshev")
        self.weights[(distances <= min_distance).any(axis=1)] = 0
