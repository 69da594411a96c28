"""The expected improvement, for a minimum or a maximum."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import special

from ot_ttn import goals
from ot_ttn.active import exploration
from ot_ttn.active.acquisition.goal_acquisition import GoalAcquisition
from ot_ttn.active.acquisition.goal_model import Candidates, GoalModel, GoalSnapshot
from ot_ttn.active.acquisition.greedy_batch import GreedyBatch
from ot_ttn.active.acquisition.interface import Batch
from ot_ttn.active.output_scaling import OutputScaling
from ot_ttn.arrays import Array
from ot_ttn.goals import optimum
from ot_ttn.goals.weighted_sample import WeightedSample


@dataclass(frozen=True)
class ExpectedImprovementConfig:
    box_point_count: int = 2000
    generation_count: int = 20  # of the search for the surrogate's local optima
    generation_count_per_input: int = 4
    neighbour_count: int = 80  # candidates around each local optimum
    min_log_step: float = -5.0  # from that optimum, in normal scores
    exploitation_factor: float = 0.02  # on the standard deviations, for every other point
    min_improvement: float = 1e-12  # in standard deviations, so that the largest one wins where none is expected


CONFIG = ExpectedImprovementConfig()


class ExpectedImprovement(GoalAcquisition):
    def map_scores(self, scores: Array) -> Array:
        """An optimum is sought in the whole support, whatever the dependence."""
        return self.state.sampler.to_support(scores)

    def map_initial_scores(self, scores: Array) -> Array:
        return self.map_scores(scores)

    def fit_output_scaling(self, y: Array) -> OutputScaling:
        """Use the first rows, so that it stays fixed: as many as it takes for the goal's output to vary."""
        values = y[:, self.goal.components[0].output]
        return OutputScaling.fit(y[: max(self.get_initial_size(), 1 + int(np.argmax(values != values[0])))])

    def generate_candidates(self, model: GoalModel, predictor: goals.Predictor, rng: np.random.Generator) -> Candidates:
        """Sample near the local optima of the surrogate, and all over the box."""
        goal, bounds = model.goal, predictor.search_bounds
        assert isinstance(goal, goals.OptimumGoal)
        objective = partial(optimum.compute_feasible_margins, goal, predictor)
        box_points = optimum.draw_box_points(bounds, CONFIG.box_point_count, rng)
        starts = np.vstack([predictor.observed_points, box_points])
        generation_count = CONFIG.generation_count + CONFIG.generation_count_per_input * predictor.dimension
        optima, margins = optimum.minimize(objective, starts, bounds, generation_count, rng)

        centres = np.repeat(optima, CONFIG.neighbour_count, axis=0)
        steps = rng.standard_normal(centres.shape) * np.exp(rng.uniform(CONFIG.min_log_step, 0, (len(centres), 1)))
        points = np.vstack([optima, (centres + steps).clip(-bounds, bounds), box_points])
        sample = WeightedSample(points, np.ones(len(points)), predictor.compute_margins(goal, points))
        best_margins = np.array([margins[0], objective(points, -2).min(), objective(optima, 2).min()])
        return Candidates(sample, margins[0], goal.side * model.scales[goal.output] * best_margins)

    def select_candidates(self, snapshot: GoalSnapshot, count: int, rng: np.random.Generator) -> Array:
        """Pending points count as evaluated at their predictions."""
        batch, margins = GreedyBatch(self.state.log, snapshot), snapshot.candidates.sample.margins
        observed_margins = snapshot.model.compute_margins(self.get_outputs()[:, goals.list_outputs(self.goal)])
        for _ in range(count):
            pending_margins = batch.posterior.predict_mean(np.vstack([batch.pending_x, batch.selected_x]))
            best_margin, stds = np.append(observed_margins, pending_margins).min(), batch.predict_stds()
            if batch.next_index % 2:
                stds *= CONFIG.exploitation_factor
            z = (best_margin - margins) / stds
            improvements = z * special.ndtr(z) + np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi) + CONFIG.min_improvement
            batch.add_point(batch.candidate_x[np.argmax(batch.weights * stds * improvements)])
        return batch.selected_x

    def select_exploration_points(self, rng: np.random.Generator) -> Batch:
        """An optimum may hide in any unexplored part of the box."""
        sampler, log, config = self.state.sampler, self.state.log, exploration.CONFIG
        scores = special.ndtri(rng.random((config.candidate_count, sampler.dimension)))
        candidates, observed_x = (
            self.state.select_feasible_rows(self.map_scores(scores)),
            log.stack_inputs(log.evaluations),
        )
        return Batch.from_points(
            *exploration.select_farthest_points(sampler, candidates, observed_x, config.point_count, rng)
        )
