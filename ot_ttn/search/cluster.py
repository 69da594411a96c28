"""Dispatch of jobs to the workers of the caller's Dask client. No other module submits tasks.

Dask would assign every job to the worker that holds the data and rebalance once a second, which is too slow for short
jobs. So the queue is local, and each job is sent to a free thread. Only bytes are transferred, so the scheduler does
not need the package.
"""

import asyncio
import logging
import math
import pickle
import queue
import time
import traceback
import uuid
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from io import BytesIO
from typing import Any

from ot_ttn.search.workers import check_workers, wrap_with_worker_check

logger = logging.getLogger("ot_ttn")

_WORKER_POLL_SECONDS = 0.25  # interval between queries of the worker list
_MAX_LOCAL_WAIT_SECONDS = 3.0  # then a job joins the scheduler's queue, which scales an adaptive cluster
_CHUNK_BYTES = 2**23  # per message: Dask warns above ten megabytes


@dataclass(eq=False)
class Job:
    """A `payload` for a worker, and a `tag` by which the caller identifies the response."""

    name: str
    payload: bytes
    tag: Any
    creation_time: float = field(default_factory=time.monotonic)


class Dispatcher:
    """Runs `function(shared_data, job.payload)` for each job, first in, first out. Workers may join and leave.

    `shared_data` is passed as a BytesIO. With `prefetch`, a busy thread is also sent its next job.
    """

    def __init__(
        self,
        client: Any,
        function: Callable[[BytesIO, bytes], bytes],
        shared_data: bytes,
        prefetch: bool,
        timeout: float | None,
    ) -> None:
        check_workers(client, timeout)
        self.queued_jobs: deque[Job] = deque()
        self.submitted_jobs: dict[Job, tuple[Any, str | None]] = {}  # each with its future and its worker
        self._client = client
        self._task = wrap_with_worker_check(function)
        self._shared_data = shared_data
        self._prefetch = prefetch
        self._data: Any = None
        self._responses: queue.SimpleQueue[tuple[Job, bytes | BaseException]] = queue.SimpleQueue()
        self._thread_counts: dict[str, int] | None = None
        self._next_poll_time = 0.0

    def wait_for_response(self, timeout: float | None = None) -> tuple[Job, bytes | BaseException] | None:
        """Return a job with its result or the cluster's error, or None after `timeout` seconds."""
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        while (remaining := deadline - time.monotonic()) > 0:
            self._dispatch_jobs()
            try:
                job, response = self._responses.get(timeout=min(remaining, _WORKER_POLL_SECONDS))
            except queue.Empty:
                continue
            del self.submitted_jobs[job]
            if self._prefetch:
                self._dispatch_jobs()  # reuse the free thread while the caller handles the response
            return job, response
        return None

    def close(self) -> None:
        """Cancel the jobs, and release the shared bytes."""
        if self._data is not None and self._client.status == "running":
            self._client.cancel([*(future for future, _ in self.submitted_jobs.values()), self._data])
        self._data = None
        self.queued_jobs.clear()
        self.submitted_jobs.clear()

    def _dispatch_jobs(self) -> None:
        thread_counts = self._count_threads()
        if self._data is None or self._data.status in ("cancelled", "error"):
            self._data = self._client.submit(
                BytesIO, self._upload_bytes(self._shared_data), key=make_unique_key("data")
            )
        load = Counter(worker for _, worker in self.submitted_jobs.values())
        while self.queued_jobs:
            # A second job per thread hides latency, but near the end of the queue it could leave other threads idle.
            depth = 2 if self._prefetch and len(self.queued_jobs) > sum(thread_counts.values()) else 1
            worker = min(thread_counts, key=lambda address: load[address] / thread_counts[address], default=None)
            if worker is None or load[worker] >= depth * thread_counts[worker]:
                if time.monotonic() < self.queued_jobs[0].creation_time + _MAX_LOCAL_WAIT_SECONDS:
                    break
                worker = None
            load[worker] += 1
            self._submit_job(self.queued_jobs.popleft(), worker)

    def _count_threads(self) -> dict[str, int]:
        if self._client.status != "running":
            raise RuntimeError("the Dask client was closed, or lost its scheduler, during the search")
        if self._thread_counts is None or time.monotonic() >= self._next_poll_time:
            thread_counts = self._client.nthreads()
            if not thread_counts and self._thread_counts != {}:
                logger.warning("ot_ttn is waiting for Dask workers to join %s", self._client.scheduler.address)
            # Each search orders the workers differently, so that concurrent searches use different ones.
            self._thread_counts = dict(sorted(thread_counts.items(), key=lambda item: hash(f"{id(self)}{item[0]}")))
            self._next_poll_time = time.monotonic() + _WORKER_POLL_SECONDS
        return self._thread_counts

    def _upload_bytes(self, content: bytes) -> Any:
        """Return a future of `content`. Unlike scattered data, the scheduler can recompute it if workers die."""
        chunks = [
            self._client.submit(bytes, content[start : start + _CHUNK_BYTES], key=make_unique_key("data"))
            for start in range(0, len(content), _CHUNK_BYTES)
        ]
        return self._client.submit(b"".join, chunks, key=make_unique_key("data"))

    def _submit_job(self, job: Job, worker: str | None) -> None:
        payload = job.payload if len(job.payload) <= _CHUNK_BYTES else self._upload_bytes(job.payload)
        placement = {} if worker is None else {"workers": [worker], "allow_other_workers": True}
        future = self._client.submit(self._task, self._data, payload, key=make_unique_key(job.name), **placement)
        self.submitted_jobs[job] = (future, worker)
        asyncio.run_coroutine_threadsafe(self._fetch_result(job, future), self._client.loop.asyncio_loop)

    async def _fetch_result(self, job: Job, future: Any) -> None:
        """Await `future` in the client's thread: a result whose worker has just died can take arbitrarily long."""
        try:
            self._responses.put((job, await future))
        except BaseException as error:
            self._responses.put((job, error.with_traceback(None)))  # its frames would keep the future alive


def make_unique_key(name: str) -> str:
    """Return a unique task key, so that searches on one client neither share nor cancel each other's tasks."""
    return f"ot_ttn.{name}-{uuid.uuid4().hex}"


def make_picklable_error(error: Exception) -> Exception:
    """Return a copy of `error` with its traceback as a note; a RuntimeError if it cannot be pickled and unpickled."""
    try:
        copy = pickle.loads(pickle.dumps(error))
    except Exception:
        copy = RuntimeError(f"{type(error).__name__}: {error}")
    copy.add_note("On a Dask worker:\n" + "".join(traceback.format_tb(error.__traceback__)))
    return copy
