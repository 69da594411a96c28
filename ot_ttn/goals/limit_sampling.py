"""A sample of the whole distribution that is dense on both sides of a goal's limit state, around each of its modes."""

from functools import partial

import numpy as np

from ot_ttn.data.draws import resample_indices
from ot_ttn.goals.kinds import Event, QuantileGoal, find_cut_sets
from ot_ttn.goals.predictor import Predictor
from ot_ttn.goals.region_sampling import adapt_mixture
from ot_ttn.goals.subset_simulation import run_subset_simulation
from ot_ttn.goals.weighted_sample import WeightedSample

_LEVEL_SIZE, _INSIDE_SIZE = 1000, 1000


def sample_around_limit(
    goal: Event | QuantileGoal, predictor: Predictor, rng: np.random.Generator
) -> tuple[float, WeightedSample]:
    """Return the margin that bounds the goal's region, and the sample.

    Each cut set supplies the points at which its margin is the lowest: by importance sampling inside its region, and
    by subset simulation outside.
    """
    tail = goal.tail if isinstance(goal, QuantileGoal) else None
    cut_sets = [goal] if isinstance(goal, QuantileGoal) else find_cut_sets(goal)
    margins, samples = [partial(predictor.compute_margins, cut_set) for cut_set in cut_sets], []
    for k, margin in enumerate(margins):
        pilot_sample = adapt_mixture(margin, tail, predictor.observed_points, rng)[1]
        limit, weights = pilot_sample.compute_region_weights(tail)
        rows = resample_indices(weights, _INSIDE_SIZE, rng) if weights.any() else np.empty(0, dtype=int)
        inside_weights = np.full(len(rows), weights.sum() / _INSIDE_SIZE)
        inside = WeightedSample(pilot_sample.points[rows], inside_weights, pilot_sample.margins[rows])
        levels = run_subset_simulation(margin, predictor.dimension, _LEVEL_SIZE, rng, tail)
        sample = WeightedSample.concatenate([inside, levels.select(levels.margins >= limit)])
        samples.append(sample.select(np.argmin([other(sample.points) for other in margins], axis=0) == k))
    return limit, WeightedSample.concatenate(samples)
