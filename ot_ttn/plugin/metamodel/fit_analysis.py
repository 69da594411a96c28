"""A fit with its training data, and the quantities that are derived from them on demand."""

import itertools
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from ot_ttn.arrays import Array, limit_blas_threads
from ot_ttn.data.gaps import Gap, InteractionGap, add_gap_errors, find_gaps, find_interaction_gaps
from ot_ttn.model.moments import Moments
from ot_ttn.plugin.inputs.marginals import create_sampler, use_seed
from ot_ttn.plugin.inputs.training import Training
from ot_ttn.plugin.metamodel.statistics import Statistics
from ot_ttn.regression import Fit
from ot_ttn.uncertainty import FitData, FitUncertainty, StatisticIntervals
from ot_ttn.uncertainty.failure_gap import FailureGap, find_failure_gap
from ot_ttn.uncertainty.failure_model import FailureModel, fit_failure_model

_REFERENCE_ENTRY_COUNT = 2**17  # of the draws on which the probability of a failure region is measured
_MAX_FAILED_FRACTION = 0.25  # of the failed points; a design gap that holds more is the failure region itself

# An active study's serialized goal, and rows (steps, 4) of an evaluation count, the estimate and its bounds.
GoalHistory = tuple[tuple[Any, ...], Array]


class MomentIntervals(NamedTuple):
    """`values` has shape (mean and std, outputs), and `bounds` (lower and upper, mean and std, outputs)."""

    values: Array
    bounds: Array


class FitAnalysis:
    """The part of `TreeTensorResult` that summaries, indices, estimates and reports depend on.

    `errors` replaces the error estimate, and `moments` the moments that are otherwise sampled.
    """

    def __init__(
        self,
        training: Training,
        fit: Fit,
        seed: int,
        errors: Array | None = None,
        moments: Moments | None = None,
        goal_history: GoalHistory | None = None,
    ) -> None:
        self.training, self.fit, self.seed, self.goal_history = training, fit, seed, goal_history
        self.errors_override, self.moments_override = errors, moments

    @cached_property
    def statistics(self) -> Statistics:
        return Statistics(self.training, self.fit.surrogate, self.uncertainty.errors, self.moments_override)

    @cached_property
    def failure_model(self) -> FailureModel | None:
        """The classifier of the points at which the simulator fails, for all outputs or for some."""
        data, is_complete = self.training, np.isfinite(self.training.y).all(axis=1)
        failed_x = data.x[~is_complete] if data.failed_x is None else np.vstack([data.failed_x, data.x[~is_complete]])
        if not len(failed_x) or not is_complete.any():
            return None
        with limit_blas_threads():
            return fit_failure_model(failed_x, data.x[is_complete], data.marginals, self.fit.surrogate)

    @cached_property
    def failure_gap(self) -> FailureGap | None:
        data = self.training
        if data.failed_x is None or self.failure_model is None:
            return None
        with use_seed(0), limit_blas_threads():
            if data.distribution is None:
                reference_x = np.vstack([data.x, data.failed_x])
            else:
                draw_rows = create_sampler(data.distribution, data.marginals)
                reference_x = draw_rows(max(1000, _REFERENCE_ENTRY_COUNT // data.x.shape[1]))
            return find_failure_gap(self.failure_model, data.x, reference_x)

    @cached_property
    def gaps(self) -> list[Gap]:
        data = self.training
        gaps: list[Gap] = [self.failure_gap] if data.distribution is not None and self.failure_gap else []
        if data.is_adaptive:
            return gaps  # an active study measured the error on random draws, wherever its other rows lie
        with limit_blas_threads():
            if data.distribution is not None:
                design_gaps = find_gaps(data.x, data.weights, data.marginals, data.is_independent)
                if self.failure_gap is not None:
                    failed_x = self.failure_gap.model.failed_x
                    design_gaps = [gap for gap in design_gaps if gap.contains(failed_x).mean() < _MAX_FAILED_FRACTION]
                gaps += design_gaps
            return gaps + find_interaction_gaps(data.x, data.is_continuous)

    @cached_property
    def uncertainty(self) -> FitUncertainty:
        data, errors = self.training, self.errors_override
        if errors is not None and self.is_validated:  # they were measured on the held-out rows, so outside the gaps
            errors = add_gap_errors(errors, [gap for gap in self.gaps if not isinstance(gap, InteractionGap)])
        fit_data = FitData(
            data.x,
            data.y,
            data.weights,
            self.fit.held_out,
            data.marginals,
            data.is_continuous,
            self.gaps,
            data.is_independent,
            data.distribution is None,
            data.entry_weights,
            data.unordered_inputs,
        )
        with limit_blas_threads():
            uncertainty = FitUncertainty(self.fit.surrogate, fit_data, errors)
            uncertainty.errors  # noqa: B018  (computed here, on one thread)
        return uncertainty

    @cached_property
    def intervals(self) -> StatisticIntervals:
        return StatisticIntervals(self.uncertainty)

    @property
    def is_validated(self) -> bool:
        return len(self.fit.held_out.rows) > 0

    def check_validated(self) -> None:
        if not self.is_validated:
            raise ValueError("there are no held-out predictions: no row observes a conditional expectation")

    def compute_moment_intervals(self, level: float) -> MomentIntervals:
        statistics = self.statistics
        statistics.check_finite_moment(1)
        statistics.check_finite_moment(2)
        values = np.array([statistics.mean, np.sqrt(statistics.variances)])
        with limit_blas_threads():
            bounds = self.intervals.compute_moment_intervals(values, statistics.draw_reference_points(), level)
        return MomentIntervals(values, bounds)

    def select_outputs(self, outputs: list[int]) -> Self:
        surrogate, paths = self.fit.surrogate, self.fit.paths
        submodel_indices = [surrogate.output_locations[output][0] for output in outputs]
        fit = replace(
            self.fit,
            surrogate=surrogate.select(outputs),
            held_out=self.fit.held_out.select_outputs(outputs),
            warm_start_states=None,
            # `Surrogate.select` makes one submodel of each run of outputs that share one.
            paths=tuple(paths[index] for index, _ in itertools.groupby(submodel_indices) if index < len(paths)),
        )
        errors = None if self.errors_override is None else self.errors_override[outputs]
        moments = None if self.moments_override is None else self.moments_override.select(outputs)
        return type(self)(self.training.select_outputs(outputs), fit, self.seed, errors, moments)
