"""The estimate of a goal on a result."""

from functools import cached_property
from typing import Any

import numpy as np
import openturns as ot
from scipy import special

from ot_ttn import goals, storage
from ot_ttn.active.abrupt_modes import fit_piecewise_predictor
from ot_ttn.arrays import Array, limit_blas_threads
from ot_ttn.plugin.functions import create_named_point, create_named_sample
from ot_ttn.plugin.inputs.arguments import read_confidence_level
from ot_ttn.plugin.metamodel.description import describe_gap
from ot_ttn.plugin.metamodel.fit_analysis import FitAnalysis
from ot_ttn.plugin.metamodel.goal_predictor import (
    create_goal_uncertainty,
    create_predictor,
    expand_scores,
    find_sampled_inputs,
    separate_goal_ties,
)
from ot_ttn.plugin.metamodel.goals import describe_goal
from ot_ttn.plugin.report import goal_graphs
from ot_ttn.plugin.report.summary import MAX_TABLE_ROW_COUNT, Summary, render_html, render_text
from ot_ttn.search import Settings


class TreeTensorEstimate:
    """What `TreeTensorResult.computeEstimate` returns. The same result and goal always give the same values."""

    def __init__(self, result: FitAnalysis, goal: goals.Goal) -> None:
        self._result, self._requested_goal, outputs = result, goal, goals.list_outputs(goal)
        self._marginal = result if len(outputs) == result.fit.surrogate.outputs else result.select_outputs(outputs)
        with limit_blas_threads():
            uncertainty = create_goal_uncertainty(self._marginal, goal)
            self._goal = separate_goal_ties(self._marginal, goals.renumber_outputs(goal), uncertainty)
            predictor, piecewise = create_predictor(self._marginal, self._goal, uncertainty), None
            # Only a study with a goal has rows along the boundary of an abrupt mode.
            if result.goal_history is not None:
                settings = Settings(result.seed, progress=False)
                piecewise = fit_piecewise_predictor(self._goal, predictor, uncertainty, settings)
            self._predictor, self._is_piecewise = piecewise or predictor, piecewise is not None
            self._estimate = goals.estimate_goal(self._goal, self._predictor)

    def getValue(self) -> float:
        """The value on the metamodel. A probability under 1e-13 is given as 1e-13, with a lower bound of 0."""
        return float(self._estimate.value)

    def getInterval(self, level: float = 0.95) -> ot.Interval:
        """Bounds on the true value. They count the metamodel's error, the sampling's, and where the simulator fails."""
        with limit_blas_threads():
            low, high = self._estimate.compute_interval(read_confidence_level(level))
        low, high = min(low, self.getValue()), max(high, self.getValue())
        return ot.Interval([low], [high], [bool(np.isfinite(low))], [bool(np.isfinite(high))])

    def getReliabilityIndex(self) -> float:
        """The generalised index of a probability: the normal score that is exceeded as often."""
        self._check_goal_type(goals.Event, "a probability")
        return float(-special.ndtri(self.getValue()))

    def getDesignPoints(self) -> ot.Sample:
        """The likeliest point of each region of failure, the likeliest first. None if the metamodel never fails."""
        return create_named_sample(self._predictor.to_inputs(self._design_points), self._result.training.input_names)

    def getStandardSpaceDesignPoints(self) -> ot.Sample:
        """The same in the standard normal space of Rosenblatt's map, in the order of the inputs."""
        names = self._result.training.input_names
        return create_named_sample(
            expand_scores(self._design_points, find_sampled_inputs(self._marginal), len(names)), names
        )

    def getImportanceFactors(self) -> ot.PointWithDescription:
        """Each input's fraction of the squared distance to the design points, averaged by their probabilities."""
        if not len(points := np.array(self.getStandardSpaceDesignPoints())):
            raise ValueError("there is no design point: the metamodel never fails")
        squares = np.sum(points**2, axis=1) + 1e-300
        return create_named_point(
            special.softmax(special.log_ndtr(-np.sqrt(squares))) / squares @ points**2,
            self._result.training.input_names,
        )

    def getOptimalPoint(self) -> ot.Point:
        """Where a minimum or a maximum lies, among the points at which the simulator is expected to succeed."""
        self._check_goal_type(goals.OptimumGoal, "a minimum or a maximum")
        return create_named_point(
            self._predictor.to_inputs(self._estimate.points)[0], self._result.training.input_names
        )

    def drawHistory(self) -> ot.Graph:
        """The estimate and its interval against the number of runs, for the goal of an active study."""
        self._check_finite_value()
        data, goal_history, history = self._result.training, self._result.goal_history, np.empty((0, 4))
        if goal_history is not None and goal_history[0] == goals.serialize_goal(self._requested_goal):
            history = goal_history[1]
        interval = self.getInterval()
        final = [len(data.x), self.getValue(), *interval.getLowerBound(), *interval.getUpperBound()]
        return goal_graphs.draw_history(history, np.array(final), self._title, isinstance(self._goal, goals.Event))

    def drawLimitState(self) -> ot.Graph:
        """The runs and the limit of the goal's region in the two inputs that matter most, the others being fixed."""
        self._check_finite_value()
        data, points = self._marginal.training, self._estimate.points
        if isinstance(self._goal, goals.Event) and len(self._design_points):
            points = self._design_points
        typical = points if isinstance(self._goal, goals.QuantileGoal) else points[:1]
        centre, inputs = typical.sum(axis=0) / max(len(typical), 1), find_sampled_inputs(self._marginal)
        with limit_blas_threads():
            return goal_graphs.draw_limit_state(
                self._goal, self.getValue(), self._predictor, inputs, centre, points, data, self._title
            )

    def __repr__(self) -> str:
        return render_text(self.summary())

    def _repr_html_(self) -> str:
        return render_html(self.summary())

    def __reduce__(self) -> tuple[Any, ...]:
        return storage.reduce_object("estimate", goals.serialize_goal(self._requested_goal), self._result)

    def summary(self) -> Summary:
        interval = self.getInterval()
        ends = f"{interval.getLowerBound()[0]:.4g} to {interval.getUpperBound()[0]:.4g}"
        facts = [("goal", self._title), ("value", f"{self.getValue():.4g}"), ("95 % interval", ends)]
        if isinstance(self._goal, goals.Event):
            facts.append(("reliability index", f"{self.getReliabilityIndex():.3g}"))
        if isinstance(self._goal, goals.OptimumGoal):
            pairs = zip(self._result.training.input_names[:MAX_TABLE_ROW_COUNT], self.getOptimalPoint(), strict=False)
            facts.append(("at", ", ".join(f"{name} = {value:.6g}" for name, value in pairs)))
        return Summary("Estimate", facts, notes=self._list_notes())

    def _list_notes(self) -> list[str]:
        data, gap, notes = self._marginal.training, self._marginal.failure_gap, []
        if isinstance(self._goal, goals.Event) and self.getValue() <= goals.MIN_PROBABILITY:
            notes.append("The event does not occur on the metamodel: report the upper bound, not the value.")
        if self._is_piecewise:
            notes.append(
                "The output drops abruptly at some runs, where the metamodel is poor. This estimate comes from a "
                "regression on the other runs and a classifier of that region."
            )
        if gap is not None:
            treatment = "The interval covers both outcomes there"
            if isinstance(self._goal, goals.OptimumGoal):
                treatment = "The optimum is sought outside that region"
            elif data.is_failure_unsafe:
                treatment = "That region counts as unsafe"
            notes.append(f"The design has {describe_gap(gap, data.input_names)}. {treatment}.")
        return notes

    @property
    def _title(self) -> str:
        return describe_goal(self._requested_goal, self._result.training.output_names)

    @cached_property
    def _design_points(self) -> Array:
        self._check_goal_type(goals.Event, "a probability")
        assert self._estimate.find_design_points is not None
        with limit_blas_threads():
            return self._estimate.find_design_points()

    def _check_finite_value(self) -> None:
        if not np.isfinite(self.getValue()):
            raise ValueError(f"{self._title} is infinite, since the simulator fails more often: it cannot be drawn")

    def _check_goal_type(self, kind: Any, name: str) -> None:
        if not isinstance(self._goal, kind):
            raise ValueError(f"this method needs {name}, but the goal is {self._title}")


storage.register_reader("estimate")(lambda goal, result: TreeTensorEstimate(result, goals.deserialize_goal(goal)))
