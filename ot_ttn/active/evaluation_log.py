"""The evaluations of a study: the requested points, the responses, and which response belongs to which request."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ot_ttn.active.rounding import MAX_RELATIVE_ROUNDING, are_equal_after_rounding, compute_input_tolerances
from ot_ttn.arrays import TINY, Array
from ot_ttn.bases import Marginal
from ot_ttn.data.columns import find_outlier_rows


@dataclass(eq=False)
class Evaluation:
    """A point as it was requested and as it was evaluated. It is pending until it has outputs `y` or a `failure`.

    `importance_weight` is the density of the input distribution over the one that the point was drawn from. A test
    point is such a draw that no criterion has selected. `outlier_y` has the outputs that made it count as failed.
    """

    requested_x: Array
    x: Array
    importance_weight: float = 1.0
    is_test: bool = False
    y: Array | None = None
    failure: str = ""
    outlier_y: Array | None = None

    @property
    def is_pending(self) -> bool:
        return self.y is None and not self.failure


class EvaluationLog:
    """`evaluations` are in the order in which they were requested, or told if they were not requested."""

    def __init__(self, marginals: tuple[Marginal, ...]) -> None:
        self.evaluations: list[Evaluation] = []
        self.output_count: int | None = None
        self._marginals = marginals
        ranges = [np.ptp(marginal.quantile(np.array([0.01, 0.99]))) or np.inf for marginal in marginals]
        self._max_tolerances = MAX_RELATIVE_ROUNDING * np.array(ranges)
        self._budgeted: list[Evaluation] = []
        self._requests: list[Evaluation] = []
        self._cached_requested_x = np.empty((0, len(marginals)))
        self._by_point: dict[bytes, list[Evaluation]] = {}

    @property
    def used_budget(self) -> int:
        """Pending and failed evaluations count, and initial ones do not."""
        return len(self._budgeted)

    def count_budgeted_successes(self) -> int:
        return sum(evaluation.y is not None for evaluation in self._budgeted)

    def get_successful(self) -> list[Evaluation]:
        return [evaluation for evaluation in self.evaluations if evaluation.y is not None]

    def get_pending(self) -> list[Evaluation]:
        return [evaluation for evaluation in self.evaluations if evaluation.is_pending]

    def get_failed(self) -> list[Evaluation]:
        return [evaluation for evaluation in self.evaluations if evaluation.failure]

    def get_successful_or_pending(self) -> list[Evaluation]:
        return [evaluation for evaluation in self.evaluations if not evaluation.failure]

    def get_at_point(self, point: Array) -> list[Evaluation]:
        return self._by_point.get(_to_key(point), [])

    def stack_inputs(self, evaluations: list[Evaluation]) -> Array:
        return np.array([evaluation.x for evaluation in evaluations]).reshape(len(evaluations), len(self._marginals))

    def stack_outputs(self, evaluations: list[Evaluation]) -> Array:
        return np.array([evaluation.y for evaluation in evaluations])

    def find_new_rows(self, x: Array) -> Array:
        """Return the indices of the rows of x that are neither in the log nor repeats of an earlier row."""
        first_rows = {_to_key(point): row for row, point in reversed(list(enumerate(x)))}
        return np.array(sorted(row for key, row in first_rows.items() if key not in self._by_point), dtype=int)

    def find_matches(self, point: Array, y: Array | None = None) -> list[Evaluation]:
        """Return the evaluations at `point`, or else at the nearest request of which it is a rounded copy.

        Coarse rounding can merge requests. One that already has the outputs y is preferred, then a pending one.
        """
        if (evaluations := self.get_at_point(point)) or not self._requests:
            return evaluations
        if len(self._cached_requested_x) < len(self._requests):
            self._cached_requested_x = np.array([request.requested_x for request in self._requests])
        tolerances = compute_input_tolerances(point, self._max_tolerances)
        offsets = np.abs(self._cached_requested_x - point) / np.maximum(tolerances, TINY)

        def rank_request(index: int) -> tuple[bool, bool, float]:
            request = self._requests[index]
            is_repeat = y is not None and request.y is not None and are_equal_after_rounding(y, request.y)
            return not is_repeat, not request.is_pending, offsets[index].sum()

        indices = np.flatnonzero((offsets <= 1).all(axis=1)).tolist()
        return self.get_at_point(self._cached_requested_x[min(indices, key=rank_request)]) if indices else []

    def add_request(self, point: Array, importance_weight: float, is_test: bool) -> None:
        if not self.get_at_point(point):
            self._requests.append(self._append(Evaluation(point, point, importance_weight, is_test), uses_budget=True))

    def add_response(self, point: Array, y: Array, failure: str, uses_budget: bool = True) -> bool:
        """Record y (outputs,), or `failure` if y is not finite. Returns whether y contradicts earlier outputs.

        Both are then kept. A success replaces a failure, and a repeated response is ignored.
        """
        is_success = np.isfinite(y).all()
        matches = self.find_matches(point, y if is_success else None)
        earlier_outputs = [match.y for match in matches if match.y is not None]
        if any(not is_success or are_equal_after_rounding(y, earlier) for earlier in earlier_outputs):
            return False
        if not matches:
            evaluation = self._append(Evaluation(point, point), uses_budget)
        elif earlier_outputs:
            evaluation = self._append(Evaluation(matches[0].requested_x, point), uses_budget=False)
        else:
            evaluation = matches[0]
        evaluation.x, evaluation.outlier_y = self._restrict_to_support(point, evaluation.requested_x), None
        if is_success:
            evaluation.y, evaluation.failure, self.output_count = y, "", len(y)
        else:
            evaluation.failure = failure
        return bool(earlier_outputs)

    def mark_outliers(self, find_retained: Callable[[Array], Array]) -> bool:
        """Count outliers as failed, except the rows of y (rows, outputs) that `find_retained(y)` marks.

        All are judged again, since later evaluations may show that an outlier is ordinary. Returns whether any changed.
        """
        evaluations = [each for each in self.evaluations if each.y is not None or each.outlier_y is not None]
        if not evaluations:
            return False
        y = np.array([each.outlier_y if each.y is None else each.y for each in evaluations])
        is_outlier = find_outlier_rows(y) & ~find_retained(y)
        changed_rows = np.flatnonzero(is_outlier != [each.y is None for each in evaluations])
        for row in changed_rows:
            evaluation = evaluations[row]
            evaluation.y, evaluation.outlier_y, evaluation.failure = evaluation.outlier_y, evaluation.y, ""
            if is_outlier[row]:
                value = max(y[row], key=abs)
                evaluation.failure = f"it seems to have diverged, to {value:.6g}; keep_outliers=True would keep it"
        return len(changed_rows) > 0

    def _append(self, evaluation: Evaluation, uses_budget: bool) -> Evaluation:
        self.evaluations.append(evaluation)
        self._by_point.setdefault(_to_key(evaluation.requested_x), []).append(evaluation)
        if uses_budget:
            self._budgeted.append(evaluation)
        return evaluation

    def _restrict_to_support(self, point: Array, requested_x: Array) -> Array:
        """The simulator most likely read the rounded `point`, so that is used wherever it lies in the support."""
        if np.array_equal(point, requested_x):
            return requested_x
        pairs = zip(self._marginals, point, strict=True)
        is_inside = [
            not marginal.is_discrete and marginal.lower <= value <= marginal.upper for marginal, value in pairs
        ]
        return np.where(is_inside, point, requested_x)


def _to_key(point: Array) -> bytes:
    return (point + 0.0).tobytes()  # adding 0 turns -0 into 0
