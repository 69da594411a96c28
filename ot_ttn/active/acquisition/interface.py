"""What the loop needs from an acquisition criterion."""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ot_ttn.active.state import FinalFit, StudyState
from ot_ttn.arrays import Array


@dataclass(frozen=True, eq=False)
class Batch:
    """Points x (rows, inputs), with the fields (rows,) of their future `Evaluation`.

    An empty batch either waits for pending evaluations, or ends the study for its `stop_reason`.
    """

    x: Array
    importance_weights: Array
    is_test: Array
    stop_reason: str = ""

    @staticmethod
    def from_points(x: Array, importance_weights: Array | None = None, test_count: int = 0) -> Batch:
        """The last `test_count` rows are test points."""
        weights = np.ones(len(x)) if importance_weights is None else importance_weights
        return Batch(x, weights, np.arange(len(x)) >= len(x) - test_count)


class Acquisition(Protocol):
    """A criterion, built on a `StudyState`. What must survive a restart goes in that state's events and notes.

    For a goal, subclass `GoalAcquisition`. Each criterion passes `tests/active/test_acquisition_contract.py`.
    """

    def get_initial_size(self) -> int:
        """Return the size of the design that precedes the first surrogate."""

    def update_surrogate(self) -> None:
        """Take in the new evaluations. The loop calls it before each batch."""

    def select_points(self, min_size: int, rng: np.random.Generator) -> Batch:
        """Return the next batch, given the pending points. The loop drops the points that are already in the log."""

    def select_exploration_points(self, rng: np.random.Generator) -> Batch:
        """Return points that may reveal what the surrogate has missed, before a tolerance stops the study."""

    def estimate_precision(self) -> float:
        """Return a cheap estimate of what the tolerance bounds; infinity if it cannot be trusted yet."""

    def finalize_fit(self) -> FinalFit:
        """Fit all the successful evaluations, with no effect on the next points."""

    def find_informative_outliers(self, y: Array) -> Array:
        """Return the mask of the rows of y (rows, outputs) that count as successes even if they are outliers."""


def round_batch_size(state: StudyState, size: float, min_size: int) -> int:
    """Return `size` rounded up to whole batches of the user's, and at least `min_size`."""
    step = state.options.batch_size or 1
    return max(min_size, step * math.ceil(size / step))
