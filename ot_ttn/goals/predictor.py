"""What the estimators take and return: a metamodel in standard normal space, and a value with its interval."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np
from scipy import special

from ot_ttn.arrays import Array
from ot_ttn.goals.kinds import Exceedance, Goal
from ot_ttn.uncertainty.conformal import compute_undetected_probability
from ot_ttn.uncertainty.failure_model import FailureModel

_COMMON_ERROR_FRACTION = 0.7  # of the error at a point; the rest cancels between points

# (x, z, outputs) -> the ends (2, rows, all outputs) of prediction intervals of z standard deviations, which are both
# the prediction if z is 0. Only the columns of `outputs` need to be computed.
Bounds = Callable[[Array, float, Collection[int]], Array]


@dataclass(frozen=True, eq=False)
class Predictor:
    """A metamodel on standard normal rows, which `to_inputs` maps to input rows x.

    `scales` (outputs,) are positive. `observed_points` (count, dimension) are the normal scores of the training rows.
    An optimum is sought within `search_bounds` (dimension,) of the origin. The distribution was learned from
    `learned_row_count` rows. No probability is known to better than `min_half_width`.
    """

    to_inputs: Callable[[Array], Array]
    compute_bounds: Bounds
    scales: Array
    observed_points: Array
    search_bounds: Array
    failure_model: FailureModel | None = None
    is_failure_unsafe: bool = False
    learned_row_count: float = np.inf
    min_half_width: float = 0.0

    @property
    def dimension(self) -> int:
        return len(self.search_bounds)

    @property
    def simulator_failure(self) -> Exceedance:
        """The event that the simulator fails. Its output is the score of `failure_model`, after the true outputs."""
        return Exceedance(len(self.scales), -1, 0.0, True)

    def predict_outputs(self, x: Array) -> Array:
        return self.compute_bounds(x, 0.0, range(len(self.scales)))[0]

    def compute_margins(self, goal: Goal, u: Array, z: float = 0.0) -> Array:
        """Return the margins (rows,) with the outputs moved by z standard deviations: into the region if z < 0."""
        x, outputs = self.to_inputs(u.astype(float)), {component.output for component in goal.components}
        ends = np.zeros((2, len(x), len(self.scales) + 1))
        if min(outputs) < len(self.scales):
            ends[..., :-1] = self.compute_bounds(x, abs(z), outputs)
        if self.failure_model is not None and len(self.scales) in outputs:
            ends[..., -1] = compute_region_bounds(self.failure_model, x, abs(z))
        low, high = ends[::-1] if z > 0 else ends
        return goal.compute_margins(low, high, np.append(self.scales, 1.0))

    def compute_distribution_errors(self, probability: float, level: float) -> Array:
        """Return how far below and above `probability` its true value may lie, if the distribution was learned."""
        index = special.ndtri(probability)
        width = special.ndtri(0.5 + level / 2) * np.sqrt((1 + index**2) / self.learned_row_count)
        return np.abs(special.ndtr(index + np.array([-width, width])) - special.ndtr(index))


@dataclass(frozen=True, eq=False)
class Estimate:
    """`compute_interval(level)` returns two ends. `points` are standard normal: an optimum, or draws of the region.

    `find_design_points()` returns those of a probability.
    """

    value: float
    compute_interval: Callable[[float], tuple[float, float]]
    points: Array
    find_design_points: Callable[[], Array] | None = None


def compute_min_half_width(y: Array, is_continuous: Array) -> float:
    """Where nearly all the rows of y (rows, outputs) are equal, a probability is known no better than by counting."""
    varying_count = np.sum(np.abs(y - np.nanmedian(y, axis=0)) > 0, axis=0).min()
    if varying_count > min(2 * len(is_continuous) + 10, len(y) / 2) or not is_continuous.any():
        return 0.0
    return compute_undetected_probability(len(y)) * float(np.sqrt(1 + varying_count))


def compute_region_bounds(region: FailureModel, x: Array, z: float) -> Array:
    """Return bounds (2, rows) on the region's score. A boundary's error is all common, so none of it cancels."""
    return region.compute_score_bounds(x, z / _COMMON_ERROR_FRACTION)


def get_common_shift(level: float) -> float:
    """Return the standard deviations by which the whole metamodel is moved for an interval of this `level`."""
    return _COMMON_ERROR_FRACTION * float(special.ndtri(0.5 + level / 2))
