"""Passes of higher-order principal component analysis, each at half the tolerance of the previous one."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ot_ttn.active import exploration, fitting, validation
from ot_ttn.active.acquisition.interface import Batch
from ot_ttn.active.evaluation_log import Evaluation
from ot_ttn.active.higher_order_pca.pairing import find_pairing_tree
from ot_ttn.active.higher_order_pca.pca import HigherOrderPca
from ot_ttn.active.higher_order_pca.requests import Requests
from ot_ttn.active.state import FinalFit, StudyState
from ot_ttn.arrays import Array
from ot_ttn.model import Surrogate
from ot_ttn.regression import Fit
from ot_ttn.search import Report
from ot_ttn.uncertainty import HeldOut

_TEST_STREAM, _PAIRING_STREAM, _PCA_STREAM, _EXPLORATION_STREAM = range(4)


@dataclass(frozen=True)
class LeavesToRootConfig:
    """A stored study resumes by requesting its points again, so a change to these would waste its evaluations."""

    first_tolerance: float = 0.2
    min_tolerance: float = 1e-13
    test_fraction: float = 0.08  # of the budget
    max_test_count: int = 30
    max_test_attempts: int = 20  # batches that replace the failed test points
    pairing_fraction: float = 0.1  # of the budget
    default_pairing_budget: int = 300
    min_output_weight: float = 1e-30


CONFIG = LeavesToRootConfig()


class LeavesToRoot:
    """The points depend only on the seed and the outputs, so a study resumes by replaying the log from its start.

    `network` is the fit of the latest complete pass.
    """

    def __init__(self, state: StudyState) -> None:
        if not state.sampler.is_independent:
            raise ValueError("leaves_to_root mixes the coordinates of its points, so it needs independent inputs")
        self.state = state
        self.network: Fit | None = None
        self._passes = self._run_passes()
        self._requested_x: Array | None = None
        self._test_x = np.empty(0)  # the latest request for test points
        self._test_error = math.inf
        self._stop_reason = ""

    def get_initial_size(self) -> int:
        count = CONFIG.test_fraction * (self._get_first_budget() or 0)
        return int(np.clip(count, validation.CONFIG.test_count, CONFIG.max_test_count))

    def update_surrogate(self) -> None:
        """Advance the passes for as long as the log has the outputs that they request."""
        log = self.state.log
        if self._requested_x is None:
            self._requested_x = next(self._passes)
        while not self._stop_reason:
            matches = [log.get_at_point(point) for point in self._requested_x]
            if not all(evaluations and not evaluations[0].is_pending for evaluations in matches):
                return
            failed_y = np.full(log.output_count or 1, np.nan)
            y = np.array([failed_y if evaluation.y is None else evaluation.y for evaluation, *_ in matches])
            try:
                self._requested_x = self._passes.send(y)
            except StopIteration as stop:
                self._stop_reason = stop.value

    def select_points(self, min_size: int, rng: np.random.Generator) -> Batch:
        assert self._requested_x is not None
        x = self._requested_x[self.state.log.find_new_rows(self._requested_x)]
        batch = Batch.from_points(x, test_count=len(x) if self._requested_x is self._test_x else 0)
        return replace(batch, stop_reason=self._stop_reason)

    def select_exploration_points(self, rng: np.random.Generator) -> Batch:
        sampler, rng = self.state.sampler, self.state.create_rng(_EXPLORATION_STREAM)
        candidates, count = exploration.draw_remote_points(sampler, rng), exploration.CONFIG.point_count
        return Batch.from_points(*exploration.select_farthest_points(sampler, candidates, self._test_x, count, rng))

    def estimate_precision(self) -> float:
        """The network changes only with each pass. Later evaluations matter only if they may prevent a stop."""
        if self._test_error <= (self.state.options.tolerance or 0):
            self._test_error = self._measure_test_error()
        return self._test_error

    def finalize_fit(self) -> FinalFit:
        """Return the latest network or, if it is more accurate, a regression on all the evaluations."""
        self.update_surrogate()
        state, tests = self.state, self._get_tests()
        if self.network is None or len(tests) < validation.CONFIG.min_test_count:
            return validation.fit_and_validate(state, None, tests)
        final = validation.validate_fit(state, self.network, tests)
        if final.precision <= (state.options.tolerance or fitting.CONFIG.exact_score):
            return final
        return min(final, validation.fit_and_validate(state, None, tests), key=lambda each: each.precision)

    def find_informative_outliers(self, y: Array) -> Array:
        return np.zeros(len(y), bool)

    def _get_first_budget(self) -> int | None:
        """A larger budget, given later, must not change the test points or the tree."""
        if "first budget" not in self.state.notes:
            self.state.set_note("first budget", self.state.options.budget)
        return self.state.notes["first budget"]

    def _get_tests(self) -> list[Evaluation]:
        return [evaluation for evaluation in self.state.log.get_successful() if evaluation.is_test]

    def _measure_test_error(self) -> float:
        assert self.network is not None
        error = validation.measure_test_error(self.state, self.network, self._get_tests())
        return math.inf if error is None else error

    def _run_passes(self) -> Requests[str]:
        """Returns why no further pass is made."""
        state, budget = self.state, self._get_first_budget()
        test_y = yield from self._evaluate_test_points(self.get_initial_size())
        if not len(test_y):
            return "no run at a random point has succeeded"
        factors = self._compute_output_factors(test_y)
        pairing_budget = CONFIG.default_pairing_budget if budget is None else CONFIG.pairing_fraction * budget
        tree = yield from find_pairing_tree(state.sampler, factors, pairing_budget, state.create_rng(_PAIRING_STREAM))
        pca = HigherOrderPca(state.sampler, tree, factors, state.create_rng(_PCA_STREAM))
        no_rows, tolerance = HeldOut(np.empty(0, dtype=int), test_y[:0]), CONFIG.first_tolerance
        while tolerance > CONFIG.min_tolerance:
            function = yield from pca.run_pass(tolerance)
            self.network = Fit(Surrogate((function,)), no_rows, (), "", Report((), False))
            if state.options.tolerance:
                self._test_error = self._measure_test_error()
            if math.isfinite(self._test_error):
                state.test_errors.append((pca.count_evaluations(), self._test_error))
            tolerance /= 2
        return "the principal components are exact to round-off"

    def _evaluate_test_points(self, count: int) -> Requests[Array]:
        """Return the outputs (up to count, outputs) at random points."""
        rng, successful_y = self.state.create_rng(_TEST_STREAM), list[Array]()
        for _ in range(CONFIG.max_test_attempts):
            self._test_x = self.state.sampler.draw_points(count - len(successful_y), rng)
            successful_y += [row for row in (yield self._test_x) if np.isfinite(row).all()]
            if len(successful_y) == count:
                break
        return np.array(successful_y)

    def _compute_output_factors(self, y: Array) -> Array:
        """Return the factors (outputs,) that make the outputs' squared errors add up to a relative one."""
        stds, weights = (
            np.where(np.ptp(y, axis=0) > 0, y.std(axis=0), np.abs(y[0]) + (y[0] == 0)),
            self.state.output_weights,
        )
        factors = 1 / stds if weights is None else np.sqrt(np.maximum(weights, CONFIG.min_output_weight))
        return factors / np.linalg.norm(factors * stds)
