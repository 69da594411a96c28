"""The probability of an event.

The event is split into cut sets, each with its own importance sample. Taken from the likeliest down, each adds the
probability that it holds and no earlier one does. So a union is never below a member, nor above their sum.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy import special

from ot_ttn.arrays import Array
from ot_ttn.data.draws import resample_indices
from ot_ttn.goals.design_points import find_design_points
from ot_ttn.goals.kinds import Event, System, find_cut_sets
from ot_ttn.goals.predictor import Estimate, Predictor, get_common_shift
from ot_ttn.goals.proposal import Mixture
from ot_ttn.goals.region_sampling import adapt_mixture, draw_final_sample, draw_interval_sample
from ot_ttn.goals.subset_simulation import MAX_LEVEL
from ot_ttn.goals.weighted_sample import WeightedSample, compute_standard_error

MIN_PROBABILITY = 10.0**-MAX_LEVEL
_POINT_COUNT = 2000


def estimate_probability(event: Event, predictor: Predictor) -> Estimate:
    """Where the simulator fails the event is unknown, so the interval covers both outcomes, unless that is unsafe."""
    failures, simulator_failure = predictor.failure_model, predictor.simulator_failure
    if failures is None:
        return _estimate_event(event, predictor)
    with_failures = System(True, (event, simulator_failure)) if failures.may_have_region else event
    if predictor.is_failure_unsafe:
        return _add_sporadic_failures(_estimate_event(with_failures, predictor), failures.compute_sporadic_rate)
    estimate = _estimate_event(event, predictor)
    if not failures.may_have_region:
        return estimate
    lower = _estimate_event(System(False, (event, simulator_failure.negate())), predictor)
    upper = _estimate_event(with_failures, predictor)
    return replace(
        estimate, compute_interval=lambda level: (lower.compute_interval(level)[0], upper.compute_interval(level)[1])
    )


def _is_in_any(events: Sequence[Event], predictor: Predictor, u: Array, z: float = 0.0) -> Array:
    """Return for each row of `u` whether one of `events` holds, with the outputs moved by z standard deviations."""
    if not events or not len(u):
        return np.zeros(len(u), bool)
    return predictor.compute_margins(System(True, tuple(events)), u, z) < 0


def _add_sporadic_failures(estimate: Estimate, compute_rate: Callable[[float], float]) -> Estimate:
    """Add the failures that belong to no region. `compute_rate(p)` is the quantile p of their probability."""

    def compute_interval(level: float) -> tuple[float, float]:
        low, high = estimate.compute_interval(level)
        return low + (1 - low) * compute_rate(0.5 - level / 2), high + (1 - high) * compute_rate(0.5 + level / 2)

    value = estimate.value + (1 - estimate.value) * compute_rate(0.5)
    return replace(estimate, value=value, compute_interval=compute_interval)


def _estimate_event(event: Event, predictor: Predictor) -> Estimate:
    """Sample the less likely of the event and its complement, so that the two estimates add up to 1."""
    u = np.random.default_rng(0).standard_normal((1001, predictor.dimension))
    is_likely = np.mean(predictor.compute_margins(event, u) < 0) > 0.5
    union = _Union(event.negate() if is_likely else event, predictor)
    if not is_likely:
        return Estimate(union.value, union.compute_interval, union.points, union.find_design_points)

    def compute_interval(level: float) -> tuple[float, float]:
        low, high = union.compute_interval(level)
        return 1 - high, 1 - low

    return Estimate(1 - union.value, compute_interval, union.points, union.find_design_points)


@dataclass(frozen=True, eq=False)
class _CutSet:
    """`sample` holds the points of the final sample, of `sample_size` in all, at which `event` holds."""

    event: Event
    predictor: Predictor
    mixture: Mixture
    sample: WeightedSample
    sample_size: int

    @staticmethod
    def draw(event: Event, predictor: Predictor) -> _CutSet:
        rng, margin = np.random.default_rng(0), partial(predictor.compute_margins, event)
        mixture = adapt_mixture(margin, None, predictor.observed_points, rng)[0]
        sample = draw_final_sample(margin, mixture, None, rng)
        return _CutSet(event, predictor, mixture, sample.select(sample.margins < 0), len(sample.weights))

    @property
    def probability(self) -> float:
        return float(self.sample.weights.sum())

    @cached_property
    def interval_sample(self) -> WeightedSample:
        margin = partial(self.predictor.compute_margins, self.event)
        return draw_interval_sample(margin, self.mixture, self.predictor.dimension, None)


class _Union:
    def __init__(self, event: Event, predictor: Predictor) -> None:
        self._predictor = predictor
        cut_sets = [_CutSet.draw(cut_set, predictor) for cut_set in find_cut_sets(event)]
        self._cut_sets = sorted(cut_sets, key=lambda cut_set: -cut_set.probability)
        self._events = [cut_set.event for cut_set in self._cut_sets]
        self._probability, self._variance, disjoint_samples = 0.0, 0.0, []
        for k, cut_set in enumerate(self._cut_sets):
            sample = cut_set.sample.select(~_is_in_any(self._events[:k], predictor, cut_set.sample.points))
            terms = np.pad(sample.weights, (0, cut_set.sample_size - len(sample.weights)))
            self._probability += float(sample.weights.sum())
            self._variance += compute_standard_error(terms) ** 2
            disjoint_samples.append(sample)
        self.value = max(self._probability, MIN_PROBABILITY)
        self.points = _resample_points(WeightedSample.concatenate(disjoint_samples))

    def compute_interval(self, level: float) -> tuple[float, float]:
        predictor, probability, shift = self._predictor, self._probability, get_common_shift(level)
        enlarged, nominal, reduced = (self._compute_shifted_probability(z) for z in (-shift, 0.0, shift))
        model_errors = [probability * (1 - reduced / nominal) if nominal else probability, enlarged - nominal]
        sampling_error = special.ndtri(0.5 + level / 2) * np.sqrt(self._variance)
        distribution_errors = predictor.compute_distribution_errors(min(self.value, 0.99), level)
        errors = np.hypot(model_errors, np.hypot(distribution_errors, sampling_error))
        below, above = np.maximum(errors, predictor.min_half_width)
        low = probability - below if probability - below >= MIN_PROBABILITY else 0.0
        return float(low), float(np.clip(probability + above, MIN_PROBABILITY, 1))

    def find_design_points(self) -> Array:
        """Return those of each cut set that lie inside no other one, the nearest to the origin first."""
        predictor, points = self._predictor, np.empty((0, self._predictor.dimension))
        for k, cut_set in enumerate(self._cut_sets):
            design_points = find_design_points(cut_set.event, predictor, _resample_points(cut_set.sample))
            others = self._events[:k] + self._events[k + 1 :]
            points = np.vstack([points, design_points[~_is_in_any(others, predictor, 0.999 * design_points)]])
        points = points[np.argsort(np.linalg.norm(points, axis=1), kind="stable")]
        if not len(points):
            return points
        # Several standard normal points may map to one level of the discrete inputs.
        first_rows = np.unique(predictor.to_inputs(points.round(3)), axis=0, return_index=True)[1]
        return points[np.sort(first_rows)]

    def _compute_shifted_probability(self, z: float) -> float:
        probability = 0.0
        for k, cut_set in enumerate(self._cut_sets):
            sample = cut_set.interval_sample
            sample = sample.select(_is_in_any([cut_set.event], self._predictor, sample.points, z))
            probability += float(sample.weights @ ~_is_in_any(self._events[:k], self._predictor, sample.points, z))
        return probability


def _resample_points(sample: WeightedSample) -> Array:
    """Return equally weighted points; none below `MIN_PROBABILITY`, where the tables of the marginals end."""
    if sample.weights.sum() < MIN_PROBABILITY:
        return sample.points[:0]
    return sample.points[resample_indices(sample.weights, _POINT_COUNT, np.random.default_rng(0))]
