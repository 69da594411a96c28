"""The region where the simulator fails, as a gap of the design."""

from dataclasses import dataclass

import numpy as np

from ot_ttn.arrays import Array
from ot_ttn.data.gaps import Gap
from ot_ttn.uncertainty.failure_model import FailureModel

_MAX_DESCRIBED_INPUT_COUNT = 3


@dataclass(frozen=True, eq=False)
class FailureGap(Gap):
    """For each of the `inputs`, `cuts` has the range of the `run_count` failed runs that lie in the region.

    An end is infinite if no successful run lies beyond it. The index after the last input stands for the predicted
    output.
    """

    model: FailureModel
    run_count: int

    def contains(self, x: Array) -> Array:
        return self.model.compute_probabilities(x) > 0.5


def find_failure_gap(model: FailureModel, successful_x: Array, reference_x: Array) -> FailureGap | None:
    """Return None if the failures look sporadic. `reference_x` (count, inputs) are draws of the distribution."""
    failed_x = model.failed_x[model.compute_probabilities(model.failed_x) > 0.5]
    if not len(failed_x):
        return None
    failed, successful = (_append_prediction(model, x) for x in (failed_x, successful_x))
    low, high = failed.min(axis=0), failed.max(axis=0)
    low = np.where(successful.min(axis=0) >= low, -np.inf, low)
    high = np.where(successful.max(axis=0) <= high, np.inf, high)
    # Greedily, the columns whose ranges exclude the most successful runs.
    is_within, inputs = (successful >= low) & (successful <= high), list[int]()
    if is_within[:, failed_x.shape[1] :].any():  # the prediction is named only if it alone sets the region apart
        is_within = is_within[:, : failed_x.shape[1]]
    while not is_within.all() and len(inputs) < _MAX_DESCRIBED_INPUT_COUNT:
        inputs.append(int(is_within.sum(axis=0).argmin()))
        is_within = is_within[is_within[:, inputs[-1]]]
    ranges = tuple(np.array([low[k], high[k]]) for k in inputs)
    mass = float(model.compute_probabilities(reference_x).mean())
    return FailureGap(tuple(inputs), ranges, np.empty(0), mass, model, len(failed_x))


def _append_prediction(model: FailureModel, x: Array) -> Array:
    surrogate = model.features.surrogate
    return np.hstack([x, surrogate(x)]) if surrogate is not None and surrogate.outputs == 1 else x
