"""Trials, searches and their reports."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ot_ttn.arrays import limit_blas_threads

TrialId = tuple[int, ...]  # (round, position) pairs, from the outermost search inwards


@dataclass(frozen=True, eq=False)
class Trial:
    """A unit of work: `function(data, rng, *arguments)`, a pure top-level function with a serializable result.

    An `essential` trial runs even after the time limit, because no model could be returned without it.
    """

    function: Callable[..., Any]
    arguments: tuple[Any, ...] = ()
    essential: bool = False

    @property
    def name(self) -> str:
        return self.function.__name__

    def execute(self, data: Any, seed: int, trial_id: TrialId) -> Any:
        with limit_blas_threads():
            return self.function(
                data, np.random.default_rng(np.random.SeedSequence(seed, spawn_key=trial_id)), *self.arguments
            )


# A search is a generator. It yields a round, a list of trials and of other searches, and receives their results
# in the same order. A trial that failed or was skipped gives None, and so does a search without a result.
type Search[T] = Generator[Sequence[Any], list[Any], T]


@dataclass(frozen=True)
class TrialRecord:
    """A trial that ran. `place` is its ID, and `error` is empty unless it raised."""

    place: TrialId
    name: str
    seconds: float
    error: str = ""


@dataclass(frozen=True)
class Report:
    """The trials of a search, sorted by ID, and whether the time limit expired."""

    trials: tuple[TrialRecord, ...]
    timed_out: bool

    @property
    def failures(self) -> tuple[TrialRecord, ...]:
        return tuple(trial for trial in self.trials if trial.error)
