"""The search loop.

Each search resumes as soon as its own round is complete, independently of the others. It receives only that round's
results, in order, and each trial's seed derives from its ID, so one seed gives one result on any executor.
"""

import logging
import time
from collections import deque
from dataclasses import dataclass, field
from os import PathLike
from typing import Any

from ot_ttn.arrays import limit_blas_threads
from ot_ttn.search.checkpoint import Checkpoint
from ot_ttn.search.executor import DaskExecutor, Executor, Outcome, SerialExecutor
from ot_ttn.search.progress import open_progress_bar
from ot_ttn.search.trial import Report, Search, Trial, TrialId, TrialRecord
from ot_ttn.search.workers import check_client

logger = logging.getLogger("ot_ttn")


@dataclass(frozen=True)
class Settings:
    """Execution settings of a search. Only `seed`, and a `time_limit` that expires, change its result."""

    seed: int
    client: Any = None
    time_limit: float | None = None
    checkpoint: str | PathLike[str] | None = None
    progress: bool | None = None

    def __post_init__(self) -> None:
        check_client(self.client)


def run_search[T](search: Search[T | None], data: Any, settings: Settings, origin: Any = None) -> tuple[T, Report]:
    """Run `search` to completion. Every trial receives `data`, which is serializable and holds the rows and options.

    A checkpoint is valid only for the same `data` and serializable `origin`: the user's input, if `data` holds only
    part of it. If the search returns None because its trials failed, the first failure is raised.
    """
    path = settings.checkpoint
    checkpoint = None if path is None else Checkpoint(path, (data, origin), settings.seed)
    with limit_blas_threads():
        return _Loop(data, settings, checkpoint).run(search)


def _create_executor(data: Any, settings: Settings) -> Executor:
    if settings.client is None:
        return SerialExecutor(data, settings.seed)
    return DaskExecutor(settings.client, data, settings.seed, settings.time_limit)


@dataclass
class _SearchState:
    """A search that waits for the results of its round."""

    search: Search[Any]
    round_count: int = 0
    results: list[Any] = field(default_factory=list)
    pending_count: int = 0


class _Loop:
    def __init__(self, data: Any, settings: Settings, checkpoint: Checkpoint | None) -> None:
        self.data, self.settings, self.checkpoint = data, settings, checkpoint
        self.deadline = None if settings.time_limit is None else time.monotonic() + settings.time_limit
        self.executor = _create_executor(data, settings)
        self.searches: dict[TrialId, _SearchState] = {}
        self.queued: dict[TrialId, Trial] = {}
        self.completed: deque[tuple[TrialId, Any]] = deque()
        self.records: list[TrialRecord] = []
        self.errors: dict[TrialId, Exception] = {}
        self.timed_out = False

    def run(self, search: Search[Any]) -> tuple[Any, Report]:
        try:
            with open_progress_bar(self.settings.progress, "trials") as update_progress:
                self._start_item((), search)
                while self.searches:
                    if self.completed:
                        self._deliver_result(*self.completed.popleft())
                    else:
                        self._wait_for_trial()
                    update_progress(len(self.records), len(self.records) + len(self.queued))
        finally:
            self.executor.close()
        _, result = self.completed.pop()
        if result is None:
            raise self.errors[min(self.errors)] if self.errors else RuntimeError("the search found no model")
        return result, Report(tuple(sorted(self.records, key=lambda trial: trial.place)), self.timed_out)

    def _start_item(self, trial_id: TrialId, item: Trial | Search[Any]) -> None:
        if not isinstance(item, Trial):
            self.searches[trial_id] = _SearchState(item)
            self._resume_search(trial_id, None)
        elif self.timed_out and not item.essential:
            self.completed.append((trial_id, None))
        elif self.checkpoint is not None and (outcome := self.checkpoint.pop_outcome(trial_id)) is not None:
            self._record_outcome(outcome)
        else:
            self.queued[trial_id] = item
            self.executor.submit(trial_id, item)

    def _resume_search(self, trial_id: TrialId, results: Any) -> None:
        state = self.searches[trial_id]
        try:
            items = state.search.send(results)
            while not items:
                items = state.search.send([])
        except StopIteration as stop:
            del self.searches[trial_id]
            self.completed.append((trial_id, stop.value))
            return
        state.results, state.pending_count = [None] * len(items), len(items)
        state.round_count += 1
        for position, item in enumerate(items):
            self._start_item((*trial_id, state.round_count - 1, position), item)

    def _deliver_result(self, trial_id: TrialId, value: Any) -> None:
        state = self.searches[trial_id[:-2]]
        state.results[trial_id[-1]] = value
        state.pending_count -= 1
        if not state.pending_count:
            self._resume_search(trial_id[:-2], state.results)

    def _wait_for_trial(self) -> None:
        remaining = None if self.deadline is None or self.timed_out else self.deadline - time.monotonic()
        if remaining is not None and remaining <= 0:
            self._handle_timeout()
        elif (outcome := self.executor.wait_for_outcome(remaining)) is not None:
            del self.queued[outcome.record.place]
            if self.checkpoint is not None:
                self.checkpoint.save_outcome(outcome)
            self._record_outcome(outcome)

    def _record_outcome(self, outcome: Outcome) -> None:
        trial = outcome.record
        if outcome.error is not None:
            logger.info("trial %s at %s failed: %s", trial.name, trial.place, trial.error)
            self.errors[trial.place] = outcome.error
        self.records.append(trial)
        self.completed.append((trial.place, outcome.value))

    def _handle_timeout(self) -> None:
        """Skip the optional trials, and run the essential ones in this process."""
        self.timed_out = True
        self.checkpoint = None  # outcomes that depend on skipped trials are invalid in a resumed search
        self.executor.close()
        self.executor = SerialExecutor(self.data, self.settings.seed)
        queued, self.queued = self.queued, {}
        for trial_id, trial in queued.items():
            self._start_item(trial_id, trial)
