"""The active learner, as OpenTURNS users call it."""

import logging
import math
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import astuple, replace
from typing import Any

import numpy as np
import openturns as ot

from ot_ttn import goals, storage
from ot_ttn.active import EvaluationLog, StudyOptions, StudyState, create_study
from ot_ttn.active.stopping import TOLERANCE_MET, FailureStreak
from ot_ttn.arrays import Array, limit_blas_threads
from ot_ttn.plugin.active.evaluations import is_empty, merge_input_note, read_evaluation_inputs, read_evaluation_outputs
from ot_ttn.plugin.active.simulator import (
    Simulator,
    compute_dependence_fingerprint,
    compute_marginal_fingerprint,
    create_input_sampler,
)
from ot_ttn.plugin.functions import create_named_sample
from ot_ttn.plugin.inputs import reading, training
from ot_ttn.plugin.inputs.arguments import read_count, read_positive, read_settings
from ot_ttn.plugin.inputs.frames import convert_frame
from ot_ttn.plugin.inputs.labels import Labels
from ot_ttn.plugin.inputs.marginals import read_distribution, tabulate_marginals
from ot_ttn.plugin.inputs.tables import (
    Table,
    check_same_rows,
    format_row_indices,
    get_user_names,
    match_columns,
    read_input_names,
    read_vector,
    read_weights,
)
from ot_ttn.plugin.metamodel.goals import Goal, Maximum, Minimum, read_event, read_goal, restore_goal
from ot_ttn.plugin.metamodel.result import TreeTensorResult
from ot_ttn.search import Journal, open_progress_bar
from ot_ttn.search.journal import make_checkpoint_error
from ot_ttn.search.lock import LockError
from ot_ttn.search.points import map_points
from ot_ttn.uncertainty.conformal import compute_undetected_probability

logger = logging.getLogger("ot_ttn")

MAX_EVALUATION_COUNT = 100_000
_FAILURE_POLICIES = ("unknown", "unsafe")
_NOT_FINITE = "the output is NaN or infinite"


class ActiveTreeTensorAlgorithm:
    """Choose the runs of a costly simulator, and fit a tree tensor network to them.

    Parameters
    ----------
    model : ot.Function, ot.PointToFieldFunction, callable or None
        A callable takes an array (rows, inputs), and is given one row at a time. With None, use `ask` and `tell`.
    distribution : ot.Distribution
        The distribution of the inputs.
    goal : Probability, Quantile, Minimum or Maximum, optional
        What the runs are for. By default they lower the mean square error.
    budget : int, optional
        The maximum number of runs, failed ones included and `initial` ones not. The limit is 100,000.
    tolerance : float, optional
        Stop once the estimated error, over the output's standard deviation, is below this. Of several outputs the
        worst counts, unless `output_weights` pools them. With a goal, it bounds the half-width of the 95 % interval:
        over the estimate for a probability, and over the output's standard deviation for a quantile or an optimum.
    batch_size : int, optional
        How many runs are handed out at a time. By default a batch is a fifth of the runs so far.
    initial : (X, Y), optional
        Runs that are already made. NaN in `Y` marks a failed one.
        Here and in `tell`, a label in `X` stands for its position, which `ask` and the model use.
    output_weights : sequence of float, optional
        How much each output's squared error counts.
    keep_outliers : bool
        A few runs whose outputs are extreme outliers count as failed, unless this is True or they
        lie on the goal's side.
    on_failure : "unknown" or "unsafe"
        What a probability or a quantile makes of the points at which the simulator fails. By default its interval
        covers both outcomes there. With "unsafe", they count as failures of the system.
    seed : int, optional
        By default it is that of the checkpoint, or is drawn from `ot.RandomGenerator`.
    client : distributed.Client, optional
        Runs the simulator, one point per task, and the trials of the fits.
    checkpoint : path, optional
        A file to which each run is written at once, and from which the study resumes.
    progress : bool, optional
        Whether to show a progress bar.
    strategy : "sequential" or "leaves_to_root"
        Optimal weighted least squares on the network's tangent space, or higher-order principal components.

    Examples
    --------
    >>> model = ot.SymbolicFunction(["a", "b"], ["a * b"])
    >>> learner = ActiveTreeTensorAlgorithm(model, ot.JointDistribution([ot.Uniform()] * 2), budget=30)
    >>> learner.run()
    >>> round(learner.getResult().getMetaModel()([0.5, 0.5])[0], 4)
    0.25
    """

    def __init__(
        self,
        model: Any,
        distribution: Any,
        *,
        goal: Any = None,
        budget: int | None = None,
        tolerance: float | None = None,
        batch_size: int | None = None,
        initial: Any = None,
        output_weights: Any = None,
        keep_outliers: bool = False,
        on_failure: str = "unknown",
        seed: int | None = None,
        client: Any = None,
        checkpoint: Any = None,
        progress: bool | None = None,
        strategy: str = "sequential",
    ) -> None:
        self._distribution = distribution = read_distribution(distribution)
        read_count(distribution.getDimension(), "the dimension of the distribution", maximum=reading.MAX_INPUTS)
        names = read_input_names(distribution)
        self._names = names or tuple(f"X{k}" for k in range(distribution.getDimension()))
        self._simulator = None if model is None else Simulator.from_model(model, self._names)
        min_budget = 2 if initial is None else 0
        options = StudyOptions(
            None if budget is None else read_count(budget, "budget", min_budget, MAX_EVALUATION_COUNT),
            None if tolerance is None else read_positive(tolerance, "tolerance"),
            None if batch_size is None else read_count(batch_size, "batch_size", maximum=MAX_EVALUATION_COUNT),
            bool(keep_outliers),
            on_failure,
        )
        if on_failure not in _FAILURE_POLICIES:
            raise ValueError(f"on_failure must be one of {list(_FAILURE_POLICIES)}, not {on_failure!r}")
        if model is not None and budget is None and tolerance is None:
            raise ValueError("give a budget, a tolerance or both: the study would never stop")
        self._goal = None if goal is None else read_goal(goal)
        if initial is not None and not (isinstance(initial, tuple | list) and len(initial) == 2):
            raise TypeError(f"initial must be a pair (X, Y), not a {type(initial).__name__}")
        if output_weights is not None:
            weights = read_vector(output_weights, None, "output_weights")
            read_weights(weights, len(weights), "output_weights")

        self._settings = settings = read_settings(seed, client, None, checkpoint, progress)
        sampler = create_input_sampler(distribution, tabulate_marginals(distribution))
        unresolved_goal = goals.deserialize_goal(self._goal.data) if self._goal else None
        self._state = StudyState(sampler, options, settings.seed, unresolved_goal, settings.client)
        self._study = create_study(self._state, strategy)
        self._strategy, self._output_weights = strategy, output_weights
        self._outputs: Table | None = None  # no rows: only the number and the names of the outputs
        self._layout: training.FieldLayout | None = None
        self._failure_streak: FailureStreak | None = None
        self._set_labels(getattr(distribution, "labels", None))  # a learned distribution has numbered its own
        if self._simulator is not None:
            self._names = names or self._simulator.get_input_names() or self._names
            if (zeros := self._simulator.create_zero_output()) is not None:
                self._match_outputs(*read_evaluation_outputs(zeros))
        evaluations = None if initial is None else self._read_evaluations(*initial)
        if checkpoint is not None:
            self._open_checkpoint(checkpoint)
        if evaluations is not None:
            self._record_evaluations(*evaluations, uses_budget=False)

    @classmethod
    def fromEvent(cls, event: Any, **keywords: Any) -> ActiveTreeTensorAlgorithm:
        """A study of the probability of an `ot.ThresholdEvent`, or of unions and intersections of them.

        Each distinct function becomes an output. `getResult().computeEstimate()` then gives the probability.
        """
        goal, model, distribution = read_event(event)
        return cls(model, distribution, goal=goal, **keywords)

    def getGoal(self) -> Goal | None:
        """What the runs are for, if not the mean square error."""
        return self._goal

    def run(self) -> None:
        """Make the pending runs, then new ones until the budget or the tolerance is reached.

        A run that raises or is not finite is recorded as failed. If ten in a row do, the study stops; if no run has
        ever succeeded, it raises the simulator's own error.
        """
        if self._simulator is None:
            raise RuntimeError("there is no model to run: use ask() and tell()")
        with self._hold_running_lock(), open_progress_bar(self._settings.progress, "runs") as update_progress:
            log = self._synchronize_log()
            self._failure_streak = streak = FailureStreak(log)
            completed_count = log.used_budget - len(log.get_pending())
            while streak.should_continue() and (
                len(x := self._get_affordable_pending_x()) or len(x := self._study.ask())
            ):
                for point, response in map_points(self._simulator, x, self._settings.client, streak.should_continue):
                    streak.add_outcome(self._record_response(point, response))
                    completed_count += 1
                    update_progress(completed_count, self._state.options.budget or log.used_budget)
        if log.used_budget and (failed := log.get_failed()) and not log.count_budgeted_successes():
            raise streak.first_error or RuntimeError(f"every run failed, the first with {failed[0].failure}")
        if not streak.should_continue():
            warnings.warn(f"the study stopped early: {self._describe_stop()}", stacklevel=2)
        self.getResult()

    def ask(self, count: int | None = None) -> ot.Sample:
        """Up to `count` new points to run; by default, one batch. They are pending until `tell` gives their outputs.

        There are fewer, or none, when the budget or the tolerance is reached. With "leaves_to_root" there are also
        none while the next points depend on pending ones.
        """
        count = None if count is None else read_count(count, "count", maximum=MAX_EVALUATION_COUNT)
        with self._state.lock_journal():
            self._synchronize_log()
            return create_named_sample(self._study.ask(count), self._names)

    def tell(self, X: Any, Y: Any) -> None:
        """Give the outputs `Y` at the points `X`. NaN marks a run that failed.

        The rows may be a subset of the pending ones, in any order, repeated, and rounded by a text file. A success
        replaces an earlier failure. Points that were not asked for are taken too, and count against the budget.
        """
        with suppress(LockError):  # the evaluations are recorded even without the lock
            self._synchronize_log()
        self._record_evaluations(*self._read_evaluations(X, Y))

    def getResult(self) -> TreeTensorResult:
        """The fit of all the runs that have succeeded so far."""
        state, log = self._state, self._synchronize_log()
        successful, failed = log.get_successful(), log.get_failed()
        if len(successful) < 2 or self._outputs is None:
            remedy = "tell more runs" if self._simulator is None else "call run()"
            raise RuntimeError(f"there is no result yet, since {len(successful)} runs have succeeded: {remedy} first")
        final, distribution = self._study.get_final_fit(), ot.Distribution(self._distribution)
        distribution.setDescription(list(self._names))
        data = training.Training(
            log.stack_inputs(successful),
            log.stack_outputs(successful),
            final.weights,
            self._names,
            _get_output_names(self._outputs),
            distribution,
            state.output_weights,
            self._layout,
            np.flatnonzero([bool(each.failure) for each in log.evaluations if not each.is_pending]),
            marginals_override=state.sampler.marginals,
            labels=self._labels,
            failed_x=log.stack_inputs(failed) if failed else None,
            is_failure_unsafe=state.options.on_failure == "unsafe",
            is_adaptive=final.errors is not None,
        )
        goal_history = None
        if state.goal is not None:
            rows = [[count, *estimate_and_bounds] for count, estimate_and_bounds, _ in state.get_goal_records()]
            goal_history = goals.serialize_goal(state.goal), np.reshape(rows, (-1, 4))
        result = TreeTensorResult(data, final.fit, self._settings.seed, final.errors, goal_history=goal_history)
        with limit_blas_threads():
            result.failure_model = state.get_failure_model(final.fit.surrogate)  # what it would fit by itself
        result.fit = replace(
            final.fit, stop_reason=self._describe_stop(result.failure_gap is not None), warm_start_states=None
        )
        return result

    def getPendingSample(self) -> ot.Sample:
        """The points that were asked for and have no outputs yet."""
        log = self._synchronize_log()
        return create_named_sample(log.stack_inputs(log.get_pending()), self._names)

    def getFailedSample(self) -> ot.Sample:
        """The points whose runs failed."""
        log = self._synchronize_log()
        return create_named_sample(log.stack_inputs(log.get_failed()), self._names)

    def getFailureMessages(self) -> list[str]:
        """Why each of those runs failed."""
        return [evaluation.failure for evaluation in self._synchronize_log().get_failed()]

    def __repr__(self) -> str:
        log, options = self._state.log, self._state.options
        return (
            f"ActiveTreeTensorAlgorithm(budget={options.budget}, tolerance={options.tolerance}, "
            f"seed={self._settings.seed}, finished={len(log.get_successful())}, pending={len(log.get_pending())}, "
            f"failed={len(log.get_failed())})"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        state, settings = self._state, self._settings
        keywords = vars(state.options) | {
            "seed": settings.seed,
            "progress": settings.progress,
            "strategy": self._strategy,
            "goal": self._goal and self._goal.data,
        }
        content = {
            "keywords": keywords,
            "checkpoint": state.journal and str(state.journal.path),
            "names": self._names,
            "events": state.events,
            "stop_reason": state.stop_reason,
        }
        return storage.reduce_object("study", content, self._simulator, self._distribution, self._output_weights)

    def _open_checkpoint(self, path: storage.FilePath) -> None:
        state, marginals = self._state, self._state.sampler.marginals
        identity = {
            "strategy": self._strategy,
            "input law": compute_marginal_fingerprint(marginals, self._distribution),
        }
        state.journal = journal = Journal(path, self._settings.seed, identity, storage.read_event)
        self._study.synchronize()
        dependence = compute_dependence_fingerprint(marginals, self._distribution)
        if not np.allclose(state.notes.get("dependence", dependence), dependence, atol=1e-6, equal_nan=True):
            raise make_checkpoint_error(journal.path, "it belongs to another run, which differs in its input law")
        self._synchronize_log()
        if "dependence" not in state.notes:
            state.set_note("dependence", dependence)

    def _synchronize_log(self) -> EvaluationLog:
        """Take in the evaluations, names and labels that other learners have written to the checkpoint."""
        notes = self._state.notes
        with self._state.lock_journal():
            if "inputs" in notes:
                self._names, labels = merge_input_note(notes["inputs"], self._names, self._labels)
                self._set_labels(labels)
            if "outputs" in notes:
                values, names, layout = notes["outputs"]
                outputs = self._match_outputs(
                    Table(values, names), layout and training.FieldLayout(*layout), "the checkpoint"
                )
                if outputs.names != names:
                    raise ValueError(f"the checkpoint has the outputs {list(names)}, in another order than the model")
            self._study.synchronize()
        return self._state.log

    def _set_labels(self, labels: Labels | None) -> None:
        self._labels = labels
        self._state.unordered_inputs = tuple(k for k, each in enumerate(labels or ()) if each is not None)

    @contextmanager
    def _hold_running_lock(self) -> Iterator[None]:
        """Keep other learners from running this study: both would evaluate its pending points."""
        with ExitStack() as stack:
            if (journal := self._state.journal) is not None:
                try:
                    stack.enter_context(journal.create_lock("running").hold(blocking=False))
                except TimeoutError as error:
                    raise RuntimeError(f"another learner is running the study, or was killed: {error}") from error
            yield

    def _get_affordable_pending_x(self) -> Array:
        """Return the pending points that the budget covers: it may have been lowered since they were requested."""
        log, budget = self._state.log, self._state.options.budget
        pending = log.get_pending()
        excess_count = 0 if budget is None else max(0, log.used_budget - budget)
        return log.stack_inputs(pending[: max(0, len(pending) - excess_count)])

    def _record_response(self, point: Array, response: Table | Exception) -> Exception | None:
        """Record one evaluation of the simulator. Returns the error for which it failed, if it did."""
        if isinstance(response, Table) and not np.isfinite(response.values).all():
            response = ValueError(_NOT_FINITE)
        if isinstance(response, Table):
            try:
                response = self._match_outputs(response, None, "the model's output")
            except ValueError as error:
                if self._outputs is None:  # output_weights or the goal is at fault, not the evaluation
                    self._record_evaluations(Table(point[None], None), response)
                    raise
                response = error
        if isinstance(response, Table):
            self._record_evaluations(Table(point[None], None), response)
            return None
        logger.info("the run at %s failed: %r", point.tolist(), response)
        self._study.tell(point[None], np.full((1, 1), np.nan), f"{type(response).__name__}: {response}")
        return response

    def _read_evaluations(self, X: Any, Y: Any) -> tuple[Table, Table]:
        """Check all the rows before any of them is recorded."""
        X, Y = convert_frame(X, "X"), convert_frame(Y, "Y")
        if is_empty(X) and is_empty(Y):
            return Table(np.empty((0, len(self._names))), None), Table(np.empty((0, 1)), None)
        inputs, labels = read_evaluation_inputs(X, self._names, self._labels, self._distribution, self._state.log)
        outputs, layout = read_evaluation_outputs(Y, one_row=len(inputs.values) == 1)
        check_same_rows(inputs, outputs, ("X", "Y"))
        if np.isfinite(outputs.values).all(axis=1).any():
            outputs = self._match_outputs(outputs, layout, "Y")
        if get_user_names(self._names) is None:
            self._names = inputs.names or self._names
        self._set_labels(labels)
        return inputs, outputs

    def _record_evaluations(self, inputs: Table, outputs: Table, uses_budget: bool = True) -> None:
        state = self._state
        if not len(inputs.values):
            return
        if state.notes.get("inputs") != (self._names, self._labels):
            state.set_note("inputs", (self._names, self._labels))
        if self._outputs is not None and "outputs" not in state.notes:
            state.set_note(
                "outputs", (self._outputs.values, self._outputs.names, self._layout and astuple(self._layout))
            )
        is_conflict = self._study.tell(inputs.values, outputs.values, _NOT_FINITE, uses_budget)
        if is_conflict.any() and uses_budget:
            message = (
                f"another output was told earlier for the point of {format_row_indices(is_conflict)}: both are kept"
            )
            warnings.warn(message, stacklevel=3)

    def _match_outputs(self, outputs: Table, layout: training.FieldLayout | None, label: str = "Y") -> Table:
        """Return `outputs` in the order of the first ones seen, which set their number, names and weights."""
        if self._outputs is not None:
            return match_columns(outputs, _get_output_names(self._outputs), label)
        read_count(outputs.values.shape[1], "the number of outputs", maximum=reading.MAX_OUTPUTS)
        self._state.output_weights = reading.read_output_weights(self._output_weights, outputs, layout)
        if self._goal is not None:
            self._state.goal = self._goal.resolve_outputs(_get_output_names(outputs))
        self._outputs, self._layout = Table(outputs.values[:0], outputs.names), layout
        return outputs

    def _describe_stop(self, has_failure_gap: bool = False) -> str:
        state, log = self._state, self._state.log
        failed, pending_count = log.get_failed(), len(log.get_pending())
        if self._failure_streak is not None and not self._failure_streak.should_continue():
            reason = "the simulator keeps failing"
        else:
            reason = state.stop_reason or ("not finished" if state.remaining_budget else "the budget is spent")
        if reason == TOLERANCE_MET and self._goal is None:
            percentage = 100 * compute_undetected_probability(len(log.get_successful()))
            reason += f", though so few runs may have missed a regime of under {percentage:.2g} % of the distribution"
        if has_failure_gap and self._goal is None and math.isfinite(error := self._study.get_final_fit().precision):
            reason += f"; where the runs succeed, the relative error is {error:.2g}"
        is_bounded = state.options.on_failure == "unsafe" or isinstance(self._goal, Minimum | Maximum)
        if has_failure_gap and reason == TOLERANCE_MET and not is_bounded:
            reason = "no run can narrow the interval, which counts a region where the simulator fails"
        if pending_count:
            reason += f"; {pending_count} still pending"
        if failed:
            completed_count = len(log.evaluations) - pending_count
            reason += f"; {len(failed)} of {completed_count} runs failed, the last with: {failed[-1].failure[:200]}"
        return reason


def _get_output_names(outputs: Table) -> tuple[str, ...]:
    return outputs.names or tuple(f"y{k}" for k in range(outputs.values.shape[1]))


@storage.register_reader("study")
def _unpickle(
    content: dict[str, Any], simulator: Simulator | None, distribution: ot.Distribution, output_weights: Any
) -> ActiveTreeTensorAlgorithm:
    """The checkpoint, if it still exists, has at least the events of the pickle."""
    model, path = simulator and simulator.model, content["checkpoint"]
    keywords = content["keywords"] | {"initial": ([], []), "output_weights": output_weights}
    keywords["goal"] = keywords.get("goal") and restore_goal(keywords["goal"])
    try:
        learner = ActiveTreeTensorAlgorithm(model, distribution, checkpoint=path, **keywords)
    except ValueError as error:
        learner = ActiveTreeTensorAlgorithm(model, distribution, **keywords)
        warnings.warn(f"this copy of the study has no checkpoint: {error}", stacklevel=2)
    if not learner._state.log.evaluations:
        for event in content["events"]:
            learner._state.record(*event)
    learner._names, learner._state.stop_reason = content["names"], content["stop_reason"]
    learner._synchronize_log()
    return learner
