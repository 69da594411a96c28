"""Checks on a Dask client and on its workers. Importing this does not import Dask."""

import contextlib
import hashlib
import pickle
import sys
from collections.abc import Callable
from functools import cache
from importlib import resources
from typing import Any

_WORKER_CHECK_TIMEOUT_SECONDS = 30.0  # includes the first import of ot_ttn on a worker


def code_version() -> str:
    """Return the version and source digest, which must match on every worker and when a checkpoint is resumed.

    Clients of other releases call this function by name on the workers, so it cannot be renamed.
    """
    return f"{sys.modules['ot_ttn'].__version__} (sources {_compute_source_digest()})"


@cache
def _compute_source_digest() -> str:
    """Hash the sources: two installs from a repository can have one version number and give different models."""
    digest, entries = hashlib.sha256(), [resources.files("ot_ttn")]
    while entries:
        if (entry := entries.pop()).is_dir():
            entries += sorted(entry.iterdir(), key=lambda child: child.name)
        elif entry.name.endswith(".py"):
            digest.update(entry.read_text(encoding="utf-8").encode())
    return digest.hexdigest()[:8]


def check_client(client: Any) -> None:
    """Raise unless `client` is None or an open, blocking `distributed.Client`."""
    if client is None:
        return
    distributed = sys.modules.get("distributed")  # already imported if `client` is a Client
    if distributed is None or not isinstance(client, distributed.Client):
        raise TypeError(
            f"client must be a distributed.Client or None, not a {type(client).__name__}; "
            "for a cluster or an address, pass Client(cluster)"
        )
    if client.asynchronous:
        raise ValueError("client must be a blocking client, not one made with asynchronous=True")
    if client.status in ("closing", "closed"):
        raise ValueError("client is closed")


def check_workers(client: Any, timeout: float | None = None) -> None:
    """Raise RuntimeError, naming the workers, if any lacks the package or has another version of it.

    Workers that do not respond within `timeout` seconds, or that join later, are caught by `wrap_with_worker_check`.
    """
    timeout_seconds = _WORKER_CHECK_TIMEOUT_SECONDS if timeout is None else min(timeout, _WORKER_CHECK_TIMEOUT_SECONDS)
    with contextlib.suppress(TimeoutError):
        responses = client.sync(client.run, _make_worker_check(), on_error="ignore", callback_timeout=timeout_seconds)
        if error_messages := sorted(filter(None, responses.values())):
            raise RuntimeError("\n".join(error_messages))


def wrap_with_worker_check(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a top-level `function` as a Dask task that first checks its worker, as `check_workers` does.

    Give it only arguments that can be unpickled without this package, such as bytes and arrays.
    """
    check_worker, pickled_function = _make_worker_check(), pickle.dumps(function)

    def ot_ttn_task(*arguments: Any) -> Any:
        from distributed import get_worker

        if error_message := check_worker(get_worker()):
            raise RuntimeError(error_message)
        return pickle.loads(pickled_function)(*arguments)

    return ot_ttn_task


def _make_worker_check() -> Callable[[Any], str]:
    """Return a function that gives a worker's error message, or "" if the worker has the expected version.

    Nested functions are pickled by value, so it runs without the package, and the scheduler does not need the package.
    """
    expected, module = code_version(), __name__

    def check_worker(dask_worker: Any) -> str:
        from importlib import import_module

        try:
            import_module("ot_ttn")
            actual = import_module(module).code_version()
            problem = "" if actual == expected else f"has ot_ttn version {actual}"
        except Exception as error:
            problem = f"cannot import ot_ttn ({type(error).__name__}: {error})"
        name = "" if dask_worker.name == dask_worker.address else f"{dask_worker.name!r} "
        return problem and f"the Dask worker {name}at {dask_worker.address} {problem}: install version {expected} there"

    return check_worker
