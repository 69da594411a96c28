"""Evaluation of an expensive function, one point per call, in this process or on Dask workers."""

import pickle
from collections.abc import Callable, Iterator
from io import BytesIO
from typing import Any

from ot_ttn.arrays import Array
from ot_ttn.search.cluster import Dispatcher, Job, make_picklable_error, make_unique_key

Evaluations = Iterator[tuple[Array, Any]]


def map_points(
    function: Callable[[Array], Any], points: Array, client: Any, should_continue: Callable[[], bool]
) -> Evaluations:
    """Yield each point with the value of `function`, or with the exception that it raised, in order of completion.

    No call starts once `should_continue()` is false. Calls in progress are awaited.
    """
    if client is not None:
        yield from _map_on_workers(function, points, client, should_continue)
        return
    for point in points:
        if should_continue():
            yield point, _evaluate_point(function, point)


def _evaluate_point(function: Callable[[Array], Any], point: Array) -> Any:
    try:
        return function(point)
    except Exception as error:
        return error


def _map_on_workers(
    function: Callable[[Array], Any], points: Array, client: Any, should_continue: Callable[[], bool]
) -> Evaluations:
    import cloudpickle
    from distributed import Event, KilledWorker  # Dask is slow to import

    dispatcher = Dispatcher(client, _evaluate_at_most_once, cloudpickle.dumps(function), False, None)
    stop = Event(make_unique_key("stop"), client)  # skips the calls that are queued on the cluster
    for point in points if should_continue() else ():
        started_key = make_unique_key("started")
        dispatcher.queued_jobs.append(
            Job("simulator", pickle.dumps((point, started_key, stop.name)), (point, started_key))
        )
    cluster_error: BaseException | None = None  # such as a new worker without the package
    try:
        while (dispatcher.queued_jobs or dispatcher.submitted_jobs) and (completed := dispatcher.wait_for_response()):
            (point, started_key), response = completed[0].tag, completed[1]
            if isinstance(response, KilledWorker):
                yield point, response
            elif not isinstance(response, bytes):
                cluster_error = response  # raised after the other calls complete
            elif response:
                yield point, pickle.loads(response)
            Event(started_key, client).clear()
            if cluster_error is not None or not should_continue():
                dispatcher.queued_jobs.clear()
                stop.set()
    finally:
        dispatcher.close()
        if client.status == "running":
            stop.clear()
    if cluster_error is not None:
        raise cluster_error


def _evaluate_at_most_once(pickled_function: BytesIO, payload: bytes) -> bytes:
    """Evaluate one point on a worker. Return empty bytes if the stop event is set.

    Dask reruns a task when its worker dies, but the first call already counts toward the budget.
    """
    from distributed import Client, Event, get_worker

    function = pickle.loads(pickled_function.getvalue())
    (point, started_key, stop) = pickle.loads(payload)
    worker = get_worker()
    # The worker's own client would never close, and would become the default scheduler of its process.
    with Client(worker.scheduler.address, set_as_default=False, security=worker.security) as client:
        if Event(started_key, client).is_set():
            return pickle.dumps(RuntimeError("the Dask worker died during this run"))
        if Event(stop, client).is_set():
            return b""
        Event(started_key, client).set()
    response = _evaluate_point(function, point)
    return pickle.dumps(make_picklable_error(response) if isinstance(response, Exception) else response)
