"""The loop of every active study: update the surrogate, test the stopping rule, and select the next batch."""

import numpy as np

from ot_ttn.active.acquisition import create_acquisition
from ot_ttn.active.acquisition.interface import Acquisition, Batch
from ot_ttn.active.full_grid import interpolate_full_grid
from ot_ttn.active.state import FinalFit, StudyState
from ot_ttn.active.stopping import TOLERANCE_MET, HoldoutErrorRule, IntervalWidthRule, StoppingRule
from ot_ttn.arrays import Array, limit_blas_threads

_POOL_SIZE = 4000  # draws among which the last new points of a discrete distribution are sought


class Study:
    """Hands out points with `ask`, and takes their outputs with `tell`."""

    def __init__(self, state: StudyState, acquisition: Acquisition, stopping_rule: StoppingRule) -> None:
        self.state, self.acquisition, self.stopping_rule = state, acquisition, stopping_rule

    def ask(self, count: int | None = None) -> Array:
        """Return up to `count` new points (rows, inputs), which are pending from now on. By default, one batch."""
        state, count = self.state, count or self.state.options.batch_size
        with state.lock_journal(), limit_blas_threads():
            self.synchronize()
            start = len(state.log.evaluations)
            while state.remaining_budget and (missing_count := (count or 1) - len(state.log.evaluations) + start) > 0:
                if not state.queue:
                    state.stop_reason = self._plan_batch(missing_count)
                if not state.queue:
                    break
                available_count = int(min(len(state.queue), state.remaining_budget))
                state.record("asked", min(missing_count, available_count) if count else available_count)
            return state.log.stack_inputs(state.log.evaluations[start:])

    def tell(self, x: Array, y: Array, failure: str = "the output is not finite", uses_budget: bool = True) -> Array:
        """Record evaluations. A row of y that is not finite is a `failure`.

        Returns the mask (rows,) of those that contradict an earlier evaluation.
        """
        return np.array(self.state.record("told", x, y, failure, uses_budget), dtype=bool)

    def synchronize(self) -> None:
        """Apply what other learners wrote to the journal, and decide again which evaluations are outliers."""
        with self.state.lock_journal():
            if self.state.log.mark_outliers(self._find_retained_outliers):
                self.state.clear_caches()

    def get_final_fit(self) -> FinalFit:
        """Return the best fit of the evaluations so far. It has no effect on the next points."""
        state = self.state
        if state.final_fit is None:
            with limit_blas_threads():
                state.final_fit = interpolate_full_grid(state) or self.acquisition.finalize_fit()
        return state.final_fit

    def _plan_batch(self, min_size: int) -> str:
        """Queue the next points, at least `min_size` if possible. Returns the reason to stop, if there is one."""
        state, acquisition = self.state, self.acquisition
        rng = state.create_rng(len(state.log.evaluations))
        acquisition.update_surrogate()
        stop_reason = self.stopping_rule.get_stop_reason(self.get_final_fit)

        # A regime in a corner or a tail may hide from a surrogate that looks accurate.
        if stop_reason == TOLERANCE_MET and "scouted" not in state.notes:
            self._queue_new_points(acquisition.select_exploration_points(rng))
            state.set_note("scouted", True)
        if stop_reason:
            return "" if state.queue else stop_reason

        batch = acquisition.select_points(min_size, rng)
        if not len(batch.x):
            return batch.stop_reason
        self._queue_new_points(batch)
        if not state.queue:  # the distribution is discrete, and the batch holds only repeats
            x = state.sampler.draw_pool(_POOL_SIZE, rng)[0]
            self._queue_new_points(Batch.from_points(x[state.log.find_new_rows(x)[: len(batch.x)]]))
        return "" if state.queue else "every point of the distribution has been run"

    def _queue_new_points(self, batch: Batch) -> None:
        if len(rows := self.state.log.find_new_rows(batch.x)):
            self.state.record("planned", batch.x[rows], batch.importance_weights[rows], batch.is_test[rows])

    def _find_retained_outliers(self, y: Array) -> Array:
        return self.state.options.keep_outliers | self.acquisition.find_informative_outliers(y)


def create_study(state: StudyState, strategy: str) -> Study:
    acquisition = create_acquisition(state, strategy)
    rule_class = HoldoutErrorRule if state.goal is None else IntervalWidthRule
    return Study(state, acquisition, rule_class(state, acquisition))
