"""The goals of a study (a failure probability, a quantile or an optimum) and their estimators on a metamodel."""

from ot_ttn.goals.kinds import (
    Event,
    Exceedance,
    Goal,
    OptimumGoal,
    QuantileGoal,
    System,
    deserialize_goal,
    list_outputs,
    renumber_outputs,
    serialize_goal,
)
from ot_ttn.goals.optimum import estimate_optimum
from ot_ttn.goals.predictor import Estimate, Predictor
from ot_ttn.goals.probability import MIN_PROBABILITY, estimate_probability
from ot_ttn.goals.quantile import estimate_quantile

__all__ = [
    "MIN_PROBABILITY",
    "Estimate",
    "Event",
    "Exceedance",
    "Goal",
    "OptimumGoal",
    "Predictor",
    "QuantileGoal",
    "System",
    "deserialize_goal",
    "estimate_goal",
    "list_outputs",
    "renumber_outputs",
    "serialize_goal",
]


def estimate_goal(goal: Goal, predictor: Predictor) -> Estimate:
    """The same goal and predictor always give the same estimate."""
    if isinstance(goal, OptimumGoal):
        return estimate_optimum(goal, predictor)
    if isinstance(goal, QuantileGoal):
        return estimate_quantile(goal, predictor)
    return estimate_probability(goal, predictor)
