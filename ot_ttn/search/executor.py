"""Serial and Dask executors of trials.

Round-off depends on the memory layout of arrays. So a trial's inputs are always copied by pickling, as for a worker,
and its result is always encoded and decoded, as for a checkpoint: all code paths then give identical bits.
"""

import asyncio
import pickle
import time
from collections import Counter, deque
from concurrent.futures import CancelledError
from dataclasses import dataclass, replace
from io import BytesIO
from typing import Any, Protocol
from weakref import WeakKeyDictionary

from ot_ttn.records import decode, encode
from ot_ttn.search.cluster import Dispatcher, Job, make_picklable_error
from ot_ttn.search.trial import Trial, TrialId, TrialRecord

_MAX_SUBMISSION_COUNT = 3  # per trial; Dask itself retries each submission on several workers

# On a worker, the unpickled data of each search, with its trials' caches. Freed when Dask releases the bytes.
_data_cache: WeakKeyDictionary[BytesIO, Any] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Outcome:
    """What a trial returned, or the exception that it raised."""

    record: TrialRecord
    value: Any
    error: Exception | None = None


def run_trial(trial: Trial, data: Any, seed: int, trial_id: TrialId) -> Outcome:
    """Run `trial` in this process, and capture its exception if it raises."""
    start = time.perf_counter()
    try:
        value = trial.execute(data, seed, trial_id)
    except Exception as error:
        failure = f"{type(error).__name__}: {error}"
        return Outcome(TrialRecord(trial_id, trial.name, time.perf_counter() - start, failure), None, error)
    value = decode(encode(value))
    return Outcome(TrialRecord(trial_id, trial.name, time.perf_counter() - start), value)


def pickle_object(item: Any) -> bytes:
    return pickle.dumps(item, protocol=5)


class Executor(Protocol):
    def submit(self, trial_id: TrialId, trial: Trial) -> None:
        """Queue a trial."""

    def wait_for_outcome(self, timeout: float | None) -> Outcome | None:
        """Return the outcome of any queued trial, or None after `timeout` seconds."""

    def close(self) -> None:
        """Cancel the queued trials and release the data."""


class SerialExecutor:
    """Runs trials in the calling process, first in, first out."""

    def __init__(self, data: Any, seed: int) -> None:
        self._data, self._seed = pickle.loads(pickle_object(data)), seed
        self._queue: deque[tuple[TrialId, Trial]] = deque()

    def submit(self, trial_id: TrialId, trial: Trial) -> None:
        self._queue.append((trial_id, trial))

    def wait_for_outcome(self, timeout: float | None) -> Outcome | None:
        trial_id, trial = self._queue.popleft()
        return run_trial(
            replace(trial, arguments=pickle.loads(pickle_object(trial.arguments))), self._data, self._seed, trial_id
        )

    def close(self) -> None:
        self._queue.clear()


class DaskExecutor:
    """Runs trials on a client's workers."""

    def __init__(self, client: Any, data: Any, seed: int, timeout: float | None) -> None:
        self._dispatcher, self._seed = Dispatcher(client, _run_pickled_trial, pickle_object(data), True, timeout), seed
        self._loss_counts: Counter[TrialId] = Counter()
        self.close = self._dispatcher.close

    def submit(self, trial_id: TrialId, trial: Trial) -> None:
        self._dispatcher.queued_jobs.append(Job(trial.name, pickle_object((trial, self._seed, trial_id)), trial_id))

    def wait_for_outcome(self, timeout: float | None) -> Outcome | None:
        from distributed import KilledWorker  # Dask is slow to import

        if (completed := self._dispatcher.wait_for_response(timeout)) is None:
            return None
        job, response = completed
        if isinstance(response, bytes):
            return pickle.loads(response)
        # A cluster error is not a trial failure: continuing without the trial would change the model.
        if not isinstance(response, KilledWorker | CancelledError | asyncio.CancelledError):
            raise response
        self._loss_counts[job.tag] += 1
        if self._loss_counts[job.tag] >= _MAX_SUBMISSION_COUNT:
            raise RuntimeError(
                f"Dask lost the trial {job.name} {_MAX_SUBMISSION_COUNT} times: check the workers' memory limit"
            ) from response
        self._dispatcher.queued_jobs.appendleft(job)
        return None


def _run_pickled_trial(data: BytesIO, payload: bytes) -> bytes:
    """Run one trial, on a worker."""
    trial, seed, trial_id = pickle.loads(payload)
    if data not in _data_cache:
        _data_cache[data] = pickle.loads(data.getvalue())
    outcome = run_trial(trial, _data_cache[data], seed, trial_id)
    return pickle_object(
        outcome if outcome.error is None else replace(outcome, error=make_picklable_error(outcome.error))
    )
