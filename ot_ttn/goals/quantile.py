"""The quantile of an output."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import numpy as np
from scipy import special

from ot_ttn.arrays import Array
from ot_ttn.data.draws import resample_indices
from ot_ttn.goals.kinds import QuantileGoal
from ot_ttn.goals.predictor import Estimate, Predictor, get_common_shift
from ot_ttn.goals.region_sampling import adapt_mixture, draw_final_sample, draw_interval_sample
from ot_ttn.goals.weighted_sample import compute_standard_error


def estimate_quantile(goal: QuantileGoal, predictor: Predictor) -> Estimate:
    """Where the simulator fails, the output may be beyond the quantile or not. So a bound can be infinite."""
    failures = predictor.failure_model
    if failures is None or not failures.may_have_region:
        return _estimate_from_margins(goal, predictor, partial(predictor.compute_margins, goal))

    def compute_margins(failed_margin: float, u: Array, z: float = 0.0) -> Array:
        fails = predictor.compute_margins(predictor.simulator_failure, u, z if failed_margin < 0 else -z) < 0
        return np.where(fails, failed_margin, predictor.compute_margins(goal, u, z))

    unsafe = _estimate_from_margins(goal, predictor, partial(compute_margins, -np.inf))
    if predictor.is_failure_unsafe:
        return unsafe
    safe = _estimate_from_margins(goal, predictor, partial(compute_margins, np.inf))

    def compute_interval(level: float) -> tuple[float, float]:
        ends = [*unsafe.compute_interval(level), *safe.compute_interval(level)]
        return min(ends), max(ends)

    estimate = _estimate_from_margins(goal, predictor, partial(predictor.compute_margins, goal))
    return replace(estimate, compute_interval=compute_interval)


def _estimate_from_margins(goal: QuantileGoal, predictor: Predictor, margin: Callable[..., Array]) -> Estimate:
    """`margin(u, z=0)` is the output in units of its scale, with the sign that puts the goal's tail at low values."""
    rng, tail = np.random.default_rng(0), goal.tail
    mixture = adapt_mixture(margin, tail, predictor.observed_points, rng)[0]
    sample = draw_final_sample(margin, mixture, tail, rng)
    limit, tail_weights = sample.compute_region_weights(tail)
    unit = goal.components[0].side * predictor.scales[goal.output]
    get_interval_sample = cache(partial(draw_interval_sample, margin, mixture, predictor.dimension, tail))

    def compute_interval(level: float) -> tuple[float, float]:
        sampling_error = special.ndtri(0.5 + level / 2) * compute_standard_error(tail_weights)
        tail_errors = np.hypot(sampling_error, predictor.compute_distribution_errors(tail, level))
        subsample, ends = get_interval_sample(), []
        nominal = subsample.compute_quantile(tail)
        for side, tail_error in zip((-1, 1), tail_errors, strict=True):
            sampled = sample.compute_quantile(tail + side * tail_error)
            shifted = subsample.compute_quantile(tail, margin(subsample.points, side * get_common_shift(level)))
            if np.isfinite([limit, sampled, nominal, shifted]).all():
                ends.append(limit + side * np.hypot(sampled - limit, shifted - nominal))
            else:
                ends.append(side * max(side * sampled, side * shifted))
        low, high = np.sort(unit * np.array(ends))
        return float(low), float(high)

    return Estimate(unit * limit, compute_interval, sample.points[resample_indices(tail_weights, 2000, rng)])
