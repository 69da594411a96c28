"""The state of a study, and its journal.

Every change is an event of serializable data, which is applied here and appended to the journal. Reading the journal
back thus restores the study. Events and the names of notes are a stored format: they hold no object of the learner.
"""

import math
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ot_ttn.active.evaluation_log import EvaluationLog
from ot_ttn.arrays import Array
from ot_ttn.goals import Goal, serialize_goal
from ot_ttn.model import Surrogate
from ot_ttn.records import decode
from ot_ttn.regression import Fit
from ot_ttn.sampling import InputSampler
from ot_ttn.search import Journal
from ot_ttn.search.lock import LockError
from ot_ttn.uncertainty.failure_model import FailureModel, fit_failure_model

_MAX_FAILURE_PROBABILITY = 0.999  # so that success probabilities can serve as weights


@dataclass(frozen=True)
class StudyOptions:
    """The keywords of `ActiveTreeTensorAlgorithm` of the same names. Pickles store them under these names."""

    budget: int | None = None
    tolerance: float | None = None
    batch_size: int | None = None
    keep_outliers: bool = False
    on_failure: str = "unknown"


@dataclass(frozen=True, eq=False)
class Refit:
    """The surrogate that selects the next batch, fitted when `success_count` evaluations had succeeded.

    `search_count` is that count at the latest search from scratch. No refit so far has used the test points from the
    log's index `holdout_start` on. `encoded_fit` is only a cache, which is valid for `cache_key`.
    """

    success_count: int
    search_count: int
    holdout_start: int
    cache_key: str
    encoded_fit: bytes

    @cached_property
    def fit(self) -> Fit:
        return decode(self.encoded_fit)


@dataclass(frozen=True, eq=False)
class FinalFit:
    """A fit of all the successful evaluations, whose `weights` (rows,) make them represent the input distribution.

    `errors` (outputs,) are the relative errors, or None if the fit's own cross-validation gives them. `precision` is
    what a tolerance bounds.
    """

    fit: Fit
    weights: Array
    errors: Array | None = None
    precision: float = math.inf


class StudyState:
    """The caller sets `output_weights` and `unordered_inputs`, and numbers the goal's outputs, once it knows them."""

    def __init__(
        self, sampler: InputSampler, options: StudyOptions, seed: int, goal: Goal | None = None, client: Any = None
    ) -> None:
        self.sampler, self.options, self.seed, self.goal, self.client = sampler, options, seed, goal, client
        self.output_weights: Array | None = None
        self.unordered_inputs: tuple[int, ...] = ()
        self.journal: Journal | None = None

        self.events: list[tuple[Any, ...]] = []
        self.log = EvaluationLog(sampler.marginals)
        self.queue: deque[tuple[Array, float, bool]] = deque()  # planned points, with importance_weight and is_test
        self.notes: dict[str, Any] = {}
        self.latest_refit: Refit | None = None
        self.test_errors: list[tuple[int, float]] = []  # with the number of evaluations at which each was measured

        self.stop_reason = ""
        self.final_fit: FinalFit | None = None
        self._failure_models: dict[Surrogate | None, FailureModel] = {}

    @property
    def remaining_budget(self) -> float:
        return math.inf if self.options.budget is None else max(0, self.options.budget - self.log.used_budget)

    def create_rng(self, *key: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=key))

    @contextmanager
    def lock_journal(self) -> Iterator[None]:
        """Apply the events that other learners have written, and hold the lock meanwhile. It is reentrant."""
        lock: AbstractContextManager[list[Any]] = self.journal.lock_and_read() if self.journal else nullcontext([])
        with lock as events:
            for event in events:
                self._apply_event(event)
            yield

    def record(self, *event: Any) -> Any:
        """Apply an event, and append it to the journal."""
        if self.journal is None:
            return self._apply_event(event)
        try:
            with self.lock_journal():
                outcome = self._apply_event(event)  # first, so that a full disk leaves the evaluations in memory
                self.journal.append(event)
        except LockError:  # only for "told" and "noted", which are idempotent: `ask` holds the lock for the others
            outcome = self._apply_event(event)
            self.journal.defer(event)
        return outcome

    def set_note(self, name: str, value: Any) -> None:
        self.record("noted", name, value)

    def get_goal_note_name(self, subject: str) -> str:
        """A checkpoint may be continued with another goal, so each goal has its own notes."""
        return f"{subject} of {self.goal and serialize_goal(self.goal)}"

    def get_goal_records(self) -> list[tuple[int, Array, Array]]:
        """Return for each refit under this goal its success count, its estimate and bounds, and its residuals."""
        goal = self.goal and serialize_goal(self.goal)
        return [event[2:] for event in self.events if event[0] == "aimed" and event[1] == goal]

    def clear_caches(self) -> None:
        self.final_fit, self._failure_models = None, {}

    def get_failure_model(self, surrogate: Surrogate | None = None) -> FailureModel | None:
        """Classify failures by the inputs and the outputs of `surrogate`. Returns None without both outcomes."""
        if surrogate not in self._failure_models:
            failed_x, successful_x = map(self.log.stack_inputs, (self.log.get_failed(), self.log.get_successful()))
            if not (len(failed_x) and len(successful_x)):
                return None
            model = fit_failure_model(failed_x, successful_x, self.sampler.marginals, surrogate)
            self._failure_models[surrogate] = model
        return self._failure_models[surrogate]

    def predict_success_probabilities(self, x: Array) -> Array:
        """Return the probabilities (rows,) that the rows x lie outside the regions where the simulator fails."""
        if (model := self.get_failure_model()) is None:
            return np.ones(len(x))
        return 1 - _MAX_FAILURE_PROBABILITY * model.compute_probabilities(x)

    def select_feasible_rows(self, x: Array) -> Array:
        """Return the rows of x at which the simulator is likely to succeed, or else likeliest."""
        probabilities = self.predict_success_probabilities(x)
        return x[probabilities >= min(0.5, probabilities.max())]

    def _apply_event(self, event: tuple[Any, ...]) -> Any:
        self.events.append(event)
        match event:
            case "planned", x, importance_weights, is_test:
                self.queue = deque(zip(x, importance_weights.tolist(), is_test.tolist(), strict=True))
            case "asked", count:
                for _ in range(min(count, len(self.queue))):
                    self.log.add_request(*self.queue.popleft())
            case "told", x, y, failure, uses_budget:
                self.clear_caches()
                self.stop_reason = ""
                return [self.log.add_response(*row, failure, uses_budget) for row in zip(x, y, strict=True)]
            case "noted", name, value:
                self.notes[name] = value
            case "refitted", success_count, search_count, holdout_start, test_error, cache:
                self.latest_refit, self.final_fit = Refit(success_count, search_count, holdout_start, *cache), None
                if test_error is not None:
                    self.test_errors.append((success_count, test_error))
        return None  # "aimed" events are read by `get_goal_records`
