"""When a study stops early: its tolerance is met or unreachable, or its simulator keeps failing."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ot_ttn.active.acquisition.interface import Acquisition
from ot_ttn.active.evaluation_log import EvaluationLog
from ot_ttn.active.state import FinalFit, StudyState

TOLERANCE_MET = "the tolerance is met"


@dataclass(frozen=True)
class StoppingConfig:
    retry_growth: float = 1.15  # of the design, before a final fit that missed the tolerance is tried again
    min_reduction: float = 0.7  # a study has stalled unless 4 times the evaluations multiply its error by less
    min_stall_count: int = 400  # evaluations before test errors are judged, since they often fall in steps
    min_stall_count_per_input: int = 40
    min_guided_count: int = 5  # evaluations past the initial design; an interval's width is first judged at twice that
    min_failure_streak: int = 10
    streak_significance: float = 1e-5  # a streak that the earlier failure rate makes less likely than this is an outage


CONFIG = StoppingConfig()


class StoppingRule(ABC):
    """Stops a study that has a tolerance. Without a budget, it also stops one that cannot reach its tolerance."""

    stall_reason: str

    def __init__(self, state: StudyState, acquisition: Acquisition) -> None:
        self.state, self.acquisition = state, acquisition
        self._next_retry_count = 0.0

    def get_stop_reason(self, get_final_fit: Callable[[], FinalFit]) -> str:
        """Return an empty string to continue. The final fit is costly, so it only confirms a cheaper estimate."""
        options, success_count = self.state.options, len(self.state.log.get_successful())
        if options.tolerance is None:
            return ""
        if success_count >= self._next_retry_count and self._estimate_precision() <= options.tolerance:
            if get_final_fit().precision <= options.tolerance:
                return TOLERANCE_MET
            self._next_retry_count = CONFIG.retry_growth * success_count
        if options.budget is None and (errors := self._measure_progress(get_final_fit)):
            early, late = errors
            # It barely falls, or the same rate would leave it above the tolerance after two more such spans.
            if late >= CONFIG.min_reduction * early or late * (late / early) ** 2 > options.tolerance:
                return self.stall_reason
        return ""

    def _estimate_precision(self) -> float:
        return self.acquisition.estimate_precision()

    @abstractmethod
    def _measure_progress(self, get_final_fit: Callable[[], FinalFit]) -> tuple[float, float] | None:
        """Return the precision at about a quarter of the evaluations and now, or None if it is too early to tell."""


class HoldoutErrorRule(StoppingRule):
    """For a study of the mean square error, which each refit measures on test points."""

    stall_reason = "the error falls too slowly to reach the tolerance: is the simulator noisy? Give a budget to go on"

    def _measure_progress(self, get_final_fit: Callable[[], FinalFit]) -> tuple[float, float] | None:
        counts, errors = np.reshape(self.state.test_errors, (-1, 2)).T
        min_count = CONFIG.min_stall_count + CONFIG.min_stall_count_per_input * self.state.sampler.dimension
        if not len(counts) or counts[-1] < min_count or 4 * counts.min() > counts[-1]:
            return None
        return float(np.median(errors[4 * counts <= counts[-1]][-3:])), float(
            np.median(errors[2 * counts > counts[-1]])
        )


class IntervalWidthRule(StoppingRule):
    """For a study with a goal. Its final fit is judged each time that the number of evaluations doubles."""

    stall_reason = "the interval narrows too slowly to reach the requested width. Give a budget to go on"

    def _estimate_precision(self) -> float:
        """An earlier final fit may be more precise than the acquisition's rough bounds suggest."""
        history = self.state.notes.get(self.state.get_goal_note_name("precisions"))
        return min(super()._estimate_precision(), history[-1][1] if history else np.inf)

    def _measure_progress(self, get_final_fit: Callable[[], FinalFit]) -> tuple[float, float] | None:
        name, success_count = self.state.get_goal_note_name("precisions"), len(self.state.log.get_successful())
        history = self.state.notes.get(name, ())
        previous_count = history[-1][0] if history else self.acquisition.get_initial_size() + CONFIG.min_guided_count
        if success_count >= 2 * previous_count:
            history = (*history, (success_count, get_final_fit().precision))
            self.state.set_note(name, history)
        return (history[-3][1], history[-1][1]) if len(history) > 2 else None


class FailureStreak:
    """Detects failures that go on for longer than chance explains, as when a licence has expired."""

    def __init__(self, log: EvaluationLog) -> None:
        self.first_error: Exception | None = None
        self._log, self._length = log, 0

    def add_outcome(self, error: Exception | None) -> None:
        """Count an evaluation that is already in the log: a success if `error` is None."""
        self._length = 0 if error is None else self._length + 1
        self.first_error = self.first_error or error

    def should_continue(self) -> bool:
        if self._length < CONFIG.min_failure_streak:
            return True
        if not (success_count := self._log.count_budgeted_successes()):
            return False
        earlier_count = len(self._log.get_failed()) - self._length
        return (earlier_count / (earlier_count + success_count)) ** self._length > CONFIG.streak_significance
