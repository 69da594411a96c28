"""What the pipeline asks of a learner, and what a learner returns."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from numpy.random import Generator

from ot_ttn.arrays import Array
from ot_ttn.model.grid import Grid
from ot_ttn.model.link import Link
from ot_ttn.regression.network.candidate import Candidate
from ot_ttn.regression.output_transform import OutputTransform
from ot_ttn.regression.problem import Problem, Step
from ot_ttn.regression.training_set import Subset, TrainingSet
from ot_ttn.search import Search, Trial


class Predictor(Protocol):
    """A function of the `inputs`: `link` of a latent function. `candidate` is None unless it is a tree network."""

    @property
    def inputs(self) -> tuple[int, ...]: ...

    @property
    def link(self) -> Link | None: ...

    @property
    def candidate(self) -> Candidate | None: ...

    def evaluate_latent(self, grid: Grid, cache: dict[Any, Any]) -> Array:
        """Return the values (rows,) before the link. The predictors of an ensemble share `cache` for one grid."""


@dataclass(frozen=True, eq=False)
class FittedModel[State]:
    """A predictor, the relative `error` expected of it, and its leave-one-out `residuals` at the first values.

    `state` is what its learner refits it from. It, and the predictor, are dataclasses of serializable fields.
    `transform` is an output transform that later learners should try, and `steps` the path that led to the model.
    If it `ends_search`, no later stage is run. A preliminary model serves only for screening.
    """

    learner_name: str
    predictor: Predictor
    error: float
    residuals: Array
    state: State
    transform: OutputTransform | None = None
    steps: tuple[Step, ...] = ()
    ends_search: bool = False
    is_preliminary: bool = False


@dataclass(frozen=True, eq=False)
class Task:
    """One search for a target, which may stop at the error `tolerance`.

    `attempt` numbers a learner's searches for that target, so that each can try something else. `earlier_models` are
    those of the earlier stages on the same rows; the first is the sparse polynomial. If the search `is_screening`, a
    learner may return a cheaper, preliminary model; it is searched again if it turns out to matter.
    """

    problem: Problem
    subset: Subset
    tolerance: float
    attempt: int = 0
    earlier_models: tuple[FittedModel[Any], ...] = ()
    is_screening: bool = False

    @cached_property
    def data(self) -> TrainingSet:
        return TrainingSet(self.problem, self.subset)

    @property
    def sparse_candidate(self) -> Candidate:
        candidate = self.earlier_models[0].predictor.candidate
        assert candidate is not None
        return candidate

    def get_baseline_error(self, max_error: float) -> float:
        """Return the least error of the earlier models that are no networks; infinity if it is over `max_error`."""
        errors = [model.error for model in self.earlier_models if model.predictor.candidate is None]
        return min((error for error in errors if error < max_error), default=np.inf)

    def limit_observations(self, max_count: int) -> Task:
        return replace(self, subset=self.subset.take_first(max_count))

    def create_trial(self, function: Callable[..., Any], *arguments: Any, essential: bool = False) -> Trial:
        """Return the trial `function(data, rng, *arguments)`."""
        return Trial(_TrainingSetFunction(function), (self.subset, *arguments), essential)

    def run_trials(self, calls: Iterable[tuple[Any, ...]], essential: bool = False) -> Search[list[Any]]:
        """Run each (function, *arguments) as a trial, and return the results that are not None."""
        results = yield [self.create_trial(*call, essential=essential) for call in calls]
        return [result for result in results if result is not None]


class Learner[State](Protocol):
    """A kind of model. Learners of a lower `stage` run first, and those of one stage run side by side.

    A learner is cross-validated if it earns enough weight in screening, or if its error is within `selection_ratio`
    times the best. Within `reserve_ratio`, it is not, but its search still continues on all the rows.
    Its prediction is the mean of its models whose errors are within `averaging_ratio` times its own best.
    """

    name: str
    stage: int
    selection_ratio: float = 1.0
    reserve_ratio: float = 1.0
    averaging_ratio: float = 1.0

    def supports_data(self, data: TrainingSet) -> bool:
        """Return whether the learner applies to these observations and options."""

    def count_searches(self, data: TrainingSet) -> int:
        """Return how many searches are worth their cost. Cross-validation makes at least one for each block."""
        return 1

    def search_structure(self, task: Task, start_states: Sequence[State]) -> Search[list[FittedModel[State]]]:
        """Do the costly search. `start_states` come from searches on fewer rows, the best first."""

    def refit_model(self, data: TrainingSet, rng: Generator, state: State) -> FittedModel[State]:
        """Fit the model of `state` to `data` in one cheap trial."""


class _TrainingSetFunction:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.__name__ = function, function.__name__

    def __call__(self, problem: Problem, rng: Generator, subset: Subset, *arguments: Any) -> Any:
        return self.function(TrainingSet(problem, subset), rng, *arguments)
