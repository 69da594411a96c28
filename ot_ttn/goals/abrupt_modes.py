"""Failure modes at which an output jumps, or falls so steeply that no smooth metamodel can follow it.

A regression would smear such a drop over the safe side. So it is fitted without the rows that lie deep in the event,
and those that it then predicts as safe define a region, which is learned by classification.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ot_ttn.arrays import Array
from ot_ttn.bases import Marginal
from ot_ttn.goals.kinds import Event, Exceedance, Goal
from ot_ttn.goals.predictor import Predictor, compute_region_bounds
from ot_ttn.uncertainty.failure_model import FailureModel, fit_failure_model

OUTLIER_ERROR_MULTIPLE = 10.0
_MIN_DEEP_DEPTH, _MIN_EXTREME_DEPTH = 0.05, 2.0  # relative to the largest distance of a safe row
_MIN_SAFE_ROW_COUNT = 6


@dataclass(frozen=True, eq=False)
class AbruptMode:
    """In `region`, the output of index `output` is about `value`."""

    output: int
    value: float
    region: FailureModel


def find_deep_rows(goal: Goal, y: Array) -> Array:
    """Return the mask of the rows of y (rows, outputs) that lie deep in a member of the event; none if few are left."""
    is_deep = np.zeros(len(y), bool)
    for _, depths in _compute_depths(goal, y):
        is_deep |= depths > _MIN_DEEP_DEPTH
    return is_deep & (np.sum(~is_deep) >= _MIN_SAFE_ROW_COUNT)


def has_extreme_depth(goal: Goal, y: Array) -> bool:
    """Return whether a row lies so deep in a member of the event that it would dominate a regression."""
    return any(depths.max() > _MIN_EXTREME_DEPTH for _, depths in _compute_depths(goal, y))


def find_missed_rows(goal: Goal, y: Array, predictions: Array) -> Array:
    """Return the mask of the rows that lie deep in a member of the event, though their `predictions` do not meet it."""
    is_missed = np.zeros(len(y), bool)
    for member, depths in _compute_depths(goal, y):
        is_missed |= (depths > _MIN_DEEP_DEPTH) & (_compute_distances(member, predictions) > 0)
    return is_missed


def fit_abrupt_modes(
    goal: Goal, x: Array, y: Array, predictions: Array, marginals: Sequence[Marginal]
) -> list[AbruptMode]:
    """Return a mode for each member that has missed rows. `predictions` come from a fit without the deep rows."""
    modes = []
    for member, depths in _compute_depths(goal, y):
        if (is_missed := find_missed_rows(member, y, predictions)).any():
            region = fit_failure_model(x[is_missed], x[depths < 0], marginals, allow_sporadic=False)
            modes.append(AbruptMode(member.output, float(np.median(y[is_missed, member.output])), region))
    return modes


def add_abrupt_modes(predictor: Predictor, modes: Sequence[AbruptMode]) -> Predictor:
    """Return the predictor whose outputs take each mode's value in its region."""

    def compute_bounds(x: Array, z: float, outputs: Collection[int]) -> Array:
        bounds = predictor.compute_bounds(x, z, outputs)
        for mode in modes:
            (is_certain, is_possible), ends = compute_region_bounds(mode.region, x, z) > 0, bounds[..., mode.output]
            ends[0, is_possible] = np.minimum(ends[0, is_possible], mode.value)
            ends[1, is_possible] = np.maximum(ends[1, is_possible], mode.value)
            ends[:, is_certain] = mode.value
        return bounds

    return replace(predictor, compute_bounds=compute_bounds)


def _compute_depths(goal: Goal, y: Array) -> Iterator[tuple[Exceedance, Array]]:
    """Yield each member of an event that has enough safe rows, with the depths (rows,): negative if safe."""
    for member in dict.fromkeys(goal.components) if isinstance(goal, Event) else ():
        distances = _compute_distances(member, y)
        if np.sum(distances > 0) >= _MIN_SAFE_ROW_COUNT:
            yield member, -distances / distances.max()


def _compute_distances(component: Exceedance, y: Array) -> Array:
    """Return the distances (rows,) from the outputs to the threshold, negative in the event."""
    return component.side * (y[:, component.output] - component.threshold)
