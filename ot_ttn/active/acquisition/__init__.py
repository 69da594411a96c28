"""The criteria that select the next points, one in each file. `interface.py` says what a criterion must do."""

from collections.abc import Callable
from types import NoneType
from typing import Any

from ot_ttn.active.acquisition.expected_improvement import ExpectedImprovement
from ot_ttn.active.acquisition.interface import Acquisition
from ot_ttn.active.acquisition.leaves_to_root import LeavesToRoot
from ot_ttn.active.acquisition.limit_state import ProbabilityLimitState, QuantileLimitState
from ot_ttn.active.acquisition.mean_square_error import MeanSquareError
from ot_ttn.active.state import StudyState
from ot_ttn.goals import Event, OptimumGoal, QuantileGoal

# By the user's `strategy` and the type of the goal.
ACQUISITIONS: dict[tuple[str, Any], Callable[[StudyState], Acquisition]] = {
    ("sequential", NoneType): MeanSquareError,
    ("sequential", Event): ProbabilityLimitState,
    ("sequential", QuantileGoal): QuantileLimitState,
    ("sequential", OptimumGoal): ExpectedImprovement,
    ("leaves_to_root", NoneType): LeavesToRoot,
}


def create_acquisition(state: StudyState, strategy: str) -> Acquisition:
    """Raises ValueError if no criterion is registered for `strategy` and the study's goal."""
    factories = {name: factory for (name, kind), factory in ACQUISITIONS.items() if isinstance(state.goal, kind)}
    if strategy not in factories:
        scope = "" if state.goal is None else " for this goal"
        raise ValueError(f"strategy must be one of {list(factories)}{scope}, not {strategy!r}")
    return factories[strategy](state)
