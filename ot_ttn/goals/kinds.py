"""The goals. Each turns outputs (..., outputs) into a margin that is low where the goal's region lies."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass, replace
from typing import Any

import numpy as np

from ot_ttn.arrays import Array

_MAX_CUT_SET_COUNT = 32  # from one intersection of unions


@dataclass(frozen=True)
class Exceedance:
    """The event that `side` times an output is below `side` times the threshold or, unless `strict`, equal to it."""

    output: int
    side: int
    threshold: float
    strict: bool

    @property
    def components(self) -> tuple[Exceedance, ...]:
        return (self,)

    def compute_margins(self, low: Array, high: Array, scales: Array) -> Array:
        """Return the minimum margin of outputs between `low` and `high`, over `scales`. It is negative in the event."""
        margins = (
            self.side * ((low if self.side > 0 else high)[..., self.output] - self.threshold) / scales[self.output]
        )
        return margins if self.strict else np.where(margins == 0, -1e-300, margins)

    def negate(self) -> Exceedance:
        return replace(self, side=-self.side, strict=not self.strict)


@dataclass(frozen=True)
class System:
    """A union or an intersection of events."""

    union: bool
    members: tuple[Event, ...]

    @property
    def components(self) -> tuple[Exceedance, ...]:
        return tuple(component for member in self.members for component in member.components)

    def compute_margins(self, low: Array, high: Array, scales: Array) -> Array:
        return (np.min if self.union else np.max)(
            [member.compute_margins(low, high, scales) for member in self.members], axis=0
        )

    def negate(self) -> System:
        return System(not self.union, tuple(member.negate() for member in self.members))


@dataclass(frozen=True)
class QuantileGoal:
    """The quantile of an output at a probability."""

    output: int
    probability: float

    @property
    def tail(self) -> float:
        return min(self.probability, 1 - self.probability)

    @property
    def components(self) -> tuple[Exceedance, ...]:
        return (Exceedance(self.output, 1 if self.probability <= 0.5 else -1, 0.0, True),)

    def compute_margins(self, low: Array, high: Array, scales: Array) -> Array:
        return self.components[0].compute_margins(low, high, scales)


@dataclass(frozen=True)
class OptimumGoal:
    """The minimum of an output if `side` is 1, and the maximum if it is -1."""

    output: int
    side: int

    @property
    def components(self) -> tuple[Exceedance, ...]:
        return (Exceedance(self.output, self.side, 0.0, True),)

    def compute_margins(self, low: Array, high: Array, scales: Array) -> Array:
        return self.components[0].compute_margins(low, high, scales)


Event = Exceedance | System
Goal = Event | QuantileGoal | OptimumGoal
_CLASS_BY_STORED_NAME: dict[str, Any] = {"exceedance": Exceedance, "quantile": QuantileGoal, "extreme": OptimumGoal}


def find_cut_sets(event: Event) -> list[Event]:
    """Return distinct events whose union is `event`: intersections of exceedances, unless they would be too many."""
    if isinstance(event, Exceedance):
        return [event]
    alternatives = [find_cut_sets(member) for member in event.members]
    if event.union:
        return list(dict.fromkeys(itertools.chain(*alternatives)))
    if math.prod(map(len, alternatives)) > _MAX_CUT_SET_COUNT:
        return [event]
    return list(dict.fromkeys(_intersect(choice) for choice in itertools.product(*alternatives)))


def _intersect(events: Sequence[Event]) -> Event:
    members: list[Event] = []
    for event in events:
        members += event.members if isinstance(event, System) and not event.union else [event]
    members = list(dict.fromkeys(members))
    return members[0] if len(members) == 1 else System(False, tuple(members))


def map_components(goal: Any, function: Callable[[Any], Any]) -> Any:
    """Return the goal with `function` applied to each member that has an output."""
    if isinstance(goal, System):
        return replace(goal, members=tuple(map_components(member, function) for member in goal.members))
    return function(goal)


def list_outputs(goal: Goal) -> list[int]:
    return sorted({component.output for component in goal.components})


def renumber_outputs(goal: Goal) -> Goal:
    """Return the same goal for a metamodel that has only the outputs of `list_outputs`."""
    outputs = list_outputs(goal)
    return map_components(goal, lambda member: replace(member, output=outputs.index(member.output)))


def serialize_goal(goal: Goal) -> tuple[Any, ...]:
    """Return the tuple that files and journals store."""
    if isinstance(goal, System):
        return ("union" if goal.union else "intersection", *map(serialize_goal, goal.members))
    return (next(name for name, kind in _CLASS_BY_STORED_NAME.items() if isinstance(goal, kind)), *astuple(goal))


def deserialize_goal(data: tuple[Any, ...]) -> Goal:
    kind, *content = data
    if kind in _CLASS_BY_STORED_NAME:
        return _CLASS_BY_STORED_NAME[kind](*content)
    return System(kind == "union", tuple(map(deserialize_goal, content)))  # type: ignore[arg-type]
