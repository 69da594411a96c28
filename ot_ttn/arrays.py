"""The array type, the size limit and the BLAS setting that every layer shares."""

import math
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import scipy.linalg  # noqa: F401  (SciPy's own BLAS must be loaded before its threads can be limited)
from threadpoolctl import OpenBLASController, ThreadpoolController

Array = np.ndarray[Any, np.dtype[Any]]

MAX_ENTRIES = 2**27  # one gigabyte of floats
MIN_SCALE, MAX_SCALE = 1e-151, 1e151  # of an output: sums of its squares, and their inverses, are finite floats
TINY = 1e-300  # added to a divisor that may be 0
BLOCK_ENTRIES = 2**22

_limits: list[Any] = []
_limits_lock = threading.Lock()


def check_size(shape: Iterable[int], label: str) -> None:
    """Raise ValueError if an array of this `shape` would exceed `MAX_ENTRIES`. Call it before allocating."""
    entries = math.prod(int(length) for length in shape)
    if entries > MAX_ENTRIES:
        raise ValueError(f"{label} would hold about 1e{math.log10(entries):.0f} numbers; the limit is {MAX_ENTRIES:,}")


def split_into_blocks(count: int, width: int, max_entries: int = BLOCK_ENTRIES) -> list[slice]:
    """Return slices that cover `count` items of `width` numbers each, with at most `max_entries` numbers or 1 item."""
    length = max(1, max_entries // width)
    return [slice(start, min(start + length, count)) for start in range(0, count, length)]


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread: our matrices are too small to share, and results must not depend on the machine.

    The limit is process-wide. Threads may overlap here, so the last to exit restores the limit from before the first.
    """
    with _lock_thread_control():
        _limits.append(_get_blas_controller().limit(limits=1))
    try:
        yield
    finally:
        with _lock_thread_control():
            _limits.pop().restore_original_limits()


@contextmanager
def _lock_thread_control() -> Iterator[None]:
    """Acquire control of the thread limit, then release it: from 3.8, threadpoolctl obeys one thread at a time."""
    release = getattr(OpenBLASController, "clear_controlling_thread", lambda force: None)
    with _limits_lock:
        release(force=True)
        yield
        release(force=True)


@cache
def _get_blas_controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
