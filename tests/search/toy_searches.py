"""Small searches for the tests. Workers import this module to run their trials."""

import os
import signal
import time
import weakref
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_info

from ot_ttn.search import Trial

DATA = np.random.default_rng(0).standard_normal((40, 30))


def perturb_point(data, rng, point):
    """The result is a transposed view, whose layout would change the round-off if it were not the same everywhere."""
    return np.tanh(data.T @ (data @ point) / 40 + rng.standard_normal(point.shape)).T[::-1].T


def hill_climb(rounds, width):
    """Each round starts from the best point of the one before."""
    point = np.ones((30, 3))
    for _ in range(rounds):
        results = yield [Trial(perturb_point, (point,)) for _ in range(width)]
        point = max((result for result in results if result is not None), key=np.sum, default=point)
    return point


def nested_search(middle=()):
    """Run hill climbs of unequal lengths, a round of `middle`, and an essential trial: 16 trials besides `middle`."""
    points = yield [hill_climb(1, 3), hill_climb(3, 2), hill_climb(2, 3)]
    yield middle
    (last,) = yield [Trial(perturb_point, (sum(points),), essential=True)]
    return last


def single_round_search(trials):
    """Return the results of `trials`, or None if they all failed."""
    results = yield trials
    return results if any(result is not None for result in results) else None


def draw_uniform(data, rng):
    return rng.random()


def sum_data(data, rng, extra=0.0):
    return float(np.sum(data) + np.sum(extra))


def raise_zero_division(data, rng, number):
    raise ZeroDivisionError(f"trial {number}")


class UnpicklableError(Exception):
    """Pickles, but does not unpickle."""

    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


def raise_unpicklable_error(data, rng):
    raise UnpicklableError("this", "that")


def read_file(data, rng, path):
    return Path(path).read_text()


def sleep_for_seconds(data, rng, seconds, log=None):
    """Append a line to the `log` file, sleep, and return the process ID."""
    if log is not None:
        with open(log, "a") as file:
            file.write("started\n")
    time.sleep(seconds)
    return os.getpid()


def kill_process(data, rng, log, kill_count):
    """Kill the process that runs this, the first `kill_count` times."""
    with open(log, "a") as file:
        file.write(".")
    if len(Path(log).read_text()) <= kill_count:
        os.kill(os.getpid(), signal.SIGKILL)
    return "survived"


def get_blas_thread_count():
    return max(library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas")


def measure_blas_threads(data, rng, seconds):
    before = get_blas_thread_count()
    time.sleep(seconds)
    return max(before, get_blas_thread_count())


_live_copies = weakref.WeakSet()


class TrackedData:
    """Data whose copies on a worker are tracked by weak references."""


def count_data_uses(data, rng):
    """Return the number of trials that have received this copy of `data`."""
    _live_copies.add(data)
    data.use_count = getattr(data, "use_count", 0) + 1
    return data.use_count


def count_live_copies():
    return len(_live_copies)
