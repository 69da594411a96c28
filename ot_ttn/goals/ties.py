"""Thresholds that an output may equal with a positive probability.

On a plateau such as "no overflow", or for a count, the sign of the metamodel's error would decide between `>` and
`>=`. So such a threshold is moved to a value that the output does not take, which leaves the true event unchanged.
"""

from dataclasses import dataclass, replace

import numpy as np

from ot_ttn.arrays import Array
from ot_ttn.goals.kinds import Exceedance, Goal, map_components

_ROUND_OFF = 1e-7  # of the output's standard deviation
_ERROR_MULTIPLE = 4.0
_MIN_LATTICE_VALUE_COUNT = 4


@dataclass(frozen=True, eq=False)
class OutputValues:
    """The `observed` and `fitted` values (rows,) of one output, and the metamodel's root mean square error.

    `is_discrete` says that the output depends on discrete inputs only.
    """

    observed: Array
    fitted: Array
    rmse: float
    is_discrete: bool


def separate_ties(goal: Goal, outputs: dict[int, OutputValues]) -> Goal:
    """Return the goal with each threshold moved off the values that its output takes."""

    def move_threshold(member: Goal) -> Goal:
        if not isinstance(member, Exceedance):
            return member
        return replace(member, threshold=member.threshold + _compute_shift(member, outputs[member.output]))

    return map_components(goal, move_threshold)


def _compute_shift(event: Exceedance, values: OutputValues) -> float:
    direction = -event.side if event.strict else event.side  # tied values end up behind the moved threshold
    distances = direction * (values.observed - event.threshold)
    round_off = _ROUND_OFF * distances.std()
    tolerance = max(_ERROR_MULTIPLE * values.rmse, round_off)
    if step := _find_lattice_step(distances):
        last_before = distances.min() + step * np.floor(1e-6 - distances.min() / step)
        shift = last_before + step / 2
        # With continuous inputs the lattice may be an effect of a gridded design, which an exact fit reveals.
        return direction * (shift if values.is_discrete else float(np.clip(shift, -tolerance, tolerance)))
    is_tied = distances == 0
    if is_tied.sum() >= 2 and (distances > 0).any():
        fitted_distance = np.max(direction * (values.fitted[is_tied] - event.threshold))
        return direction * max(min(distances[distances > 0].min() / 2, tolerance), 1.01 * fitted_distance)
    return direction * round_off if values.is_discrete else 0.0


def _find_lattice_step(values: Array) -> float:
    """Return the step of which all differences of `values` are multiples, or 0 if there is none."""
    offsets = np.unique(values) - values.min()
    gaps = np.diff(offsets)
    gaps = gaps[gaps > 1e-9 * offsets[-1]]
    if len(gaps) < _MIN_LATTICE_VALUE_COUNT - 1:
        return 0.0
    for step in gaps.min() / np.arange(1, 6):
        if np.abs(offsets / step - np.rint(offsets / step)).max() < 1e-6:
            return float(step)
    return 0.0
