"""The public goal classes, and the conversion of OpenTURNS events to them."""

import math
import numbers
from collections.abc import Sequence
from typing import Any

import openturns as ot

from ot_ttn import goals, storage
from ot_ttn.plugin.inputs.arguments import read_confidence_level, read_count, read_index

Output = int | str
_OPERATORS = {"Less": (1, True), "LessOrEqual": (1, False), "Greater": (-1, True), "GreaterOrEqual": (-1, False)}
_SIGNS = {(1, True): "<", (1, False): "<=", (-1, True): ">", (-1, False): ">="}


class Goal:
    """`data` has the form of `goals.serialize_goal`, except that outputs may still be names."""

    data: tuple[Any, ...]

    def resolve_outputs(self, outputs: Sequence[str]) -> goals.Goal:
        def resolve_member(kind: str, *content: Any) -> tuple[Any, ...]:
            if kind in ("union", "intersection"):
                return (kind, *(resolve_member(*member) for member in content))
            return (kind, read_index(content[0], outputs, "output"), *content[1:])

        return goals.deserialize_goal(resolve_member(*self.data))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Goal) and self.data == other.data

    def __hash__(self) -> int:
        return hash(self.data)

    def __reduce__(self) -> tuple[Any, ...]:
        return storage.reduce_object("goal", self.data)

    def __repr__(self) -> str:
        return describe_goal(goals.deserialize_goal(self.data), ())


class Probability(Goal):
    """The probability that an output satisfies a comparison with a threshold, as in `Probability(ot.Less(), 0.0)`.

    `a | b` is that of either event, and `a & b` that of both.
    """

    def __init__(self, operator: Any, threshold: float, marginalIndex: Output = 0) -> None:
        operator = operator.getImplementation() if isinstance(operator, ot.ComparisonOperator) else operator
        if not isinstance(operator, ot.ComparisonOperatorImplementation) or operator.getClassName() not in _OPERATORS:
            raise TypeError(f"the operator must be one of ot.{'(), ot.'.join(_OPERATORS)}(), not {operator!r}")
        if isinstance(threshold, bool) or not isinstance(threshold, numbers.Real) or not math.isfinite(threshold):
            raise ValueError(f"the threshold must be a finite number, not {threshold!r}")
        side, strict = _OPERATORS[operator.getClassName()]
        self.data = ("exceedance", _read_output(marginalIndex), side, float(threshold), strict)

    def __or__(self, other: Probability) -> Probability:
        return restore_goal(("union", self.data, other.data)) if isinstance(other, Probability) else NotImplemented

    def __and__(self, other: Probability) -> Probability:
        return (
            restore_goal(("intersection", self.data, other.data)) if isinstance(other, Probability) else NotImplemented
        )


class Quantile(Goal):
    """The value that an output stays below with this probability, from 1e-9 to 1 - 1e-9."""

    def __init__(self, probability: float, marginalIndex: Output = 0) -> None:
        if min(level := read_confidence_level(probability), 1 - level) < 0.99e-9:
            raise ValueError(f"the probability must be from 1e-9 to 1 - 1e-9, not {probability}")
        self.data = ("quantile", _read_output(marginalIndex), level)


class Minimum(Goal):
    """The minimum of an output, within each input's bounds or, where it has none, its 1e-6 quantiles."""

    def __init__(self, marginalIndex: Output = 0) -> None:
        self.data = ("extreme", _read_output(marginalIndex), 1)


class Maximum(Goal):
    """The maximum of an output, within the same bounds as `Minimum`."""

    def __init__(self, marginalIndex: Output = 0) -> None:
        self.data = ("extreme", _read_output(marginalIndex), -1)


def read_goal(goal: Any) -> Goal:
    """Return a goal, or the probability of an OpenTURNS event whose components are the outputs, in order."""
    if isinstance(goal, ot.RandomVector | ot.RandomVectorImplementation):
        return read_event(goal)[0]
    if not isinstance(goal, Goal):
        raise TypeError(f"the goal must be a Probability, a Quantile, a Minimum or a Maximum, not {goal!r:.60}")
    return goal


def read_event(event: Any) -> tuple[Probability, ot.Function, ot.Distribution]:
    """Return an event's goal, the function whose outputs are its distinct components, and the input distribution."""
    functions, distributions = list[ot.Function](), list[ot.Distribution]()

    def read_member(event: Any) -> tuple[Any, ...]:
        implementation = ot.RandomVector(event).getImplementation()
        kind = implementation.getClassName() if hasattr(implementation, "getClassName") else ""
        if kind in ("UnionEvent", "IntersectionEvent"):
            return (kind.removesuffix("Event").lower(), *map(read_member, implementation.getEventCollection()))
        if not (event.isEvent() and event.isComposite()) or kind == "DomainEvent":
            raise TypeError(
                "the event must be an ot.ThresholdEvent on a function, or a union or an intersection of those"
            )
        function = event.getFunction()
        output = next((k for k, other in enumerate(functions) if _are_equal(other, function)), len(functions))
        if output == len(functions):
            functions.append(function)
        distributions.append(event.getAntecedent().getDistribution())  # OpenTURNS has checked that they are equal
        return Probability(event.getOperator(), event.getThreshold(), output).data

    if not isinstance(event, ot.RandomVector | ot.RandomVectorImplementation):
        raise TypeError(f"expected an OpenTURNS event, not a {type(event).__name__}")
    goal = restore_goal(read_member(event))
    return goal, ot.Function(ot.AggregatedFunction(functions)) if len(functions) > 1 else functions[0], distributions[0]


def _are_equal(first: ot.Function, second: ot.Function) -> bool:
    try:
        return bool(first == second)
    except RuntimeError:  # OpenTURNS cannot compare most functions, unless they are one object
        return False


def describe_goal(goal: goals.Goal, names: Sequence[str]) -> str:
    def get_output_name(output: Any) -> str:
        if isinstance(output, str):
            return output
        return names[output] if names else f"output {output}"

    def describe_event(goal: goals.Event) -> str:
        if isinstance(goal, goals.Exceedance):
            return f"{get_output_name(goal.output)} {_SIGNS[goal.side, goal.strict]} {goal.threshold:g}"
        members = (
            f"({describe_event(member)})" if isinstance(member, goals.System) else describe_event(member)
            for member in goal.members
        )
        return (" or " if goal.union else " and ").join(members)

    if isinstance(goal, goals.QuantileGoal):
        return f"the {goal.probability:.10g} quantile of {get_output_name(goal.output)}"
    if isinstance(goal, goals.OptimumGoal):
        return f"the {'minimum' if goal.side > 0 else 'maximum'} of {get_output_name(goal.output)}"
    return f"P({describe_event(goal)})"


def _read_output(index: Any) -> Output:
    return index if isinstance(index, str) else read_count(index, "marginalIndex", 0)


@storage.register_reader("goal")
def restore_goal(data: tuple[Any, ...]) -> Any:
    kind: Any = {"quantile": Quantile, "extreme": Minimum if data[-1] == 1 else Maximum}.get(data[0], Probability)
    goal = kind.__new__(kind)
    goal.data = data
    return goal
