"""A fit as a goal sees it: margins, in standard deviations of the outputs, and their posterior.

A Gaussian process conditioned on the evaluations gives the relative uncertainty at each point. Its scale comes from the
errors that earlier surrogates made on evaluations that they had not been fitted to.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ot_ttn import goals
from ot_ttn.arrays import Array
from ot_ttn.bases import Marginal
from ot_ttn.gaussian_process.input_scaling import InputScaling
from ot_ttn.gaussian_process.unit_process import UnitVarianceProcess
from ot_ttn.goals.ties import OutputValues, separate_ties
from ot_ttn.goals.weighted_sample import WeightedSample
from ot_ttn.goals.zero_bound import remove_unobserved_zero_bounds
from ot_ttn.model import Surrogate
from ot_ttn.uncertainty import Posterior
from ot_ttn.uncertainty.failure_model import FailureModel
from ot_ttn.uncertainty.latent_scale import compute_total_indices
from ot_ttn.uncertainty.stationary_posterior import StationaryPosterior

_MIN_TOTAL_INDEX = 0.02  # shared among the inputs, since an early fit may miss one that matters


@dataclass(frozen=True, eq=False)
class GoalModel:
    """A `surrogate` of the goal's outputs alone, with the successful evaluations x and y, and `scales` (outputs,)."""

    goal: goals.Goal
    surrogate: Surrogate
    marginals: Sequence[Marginal]
    x: Array
    y: Array
    scales: Array

    @staticmethod
    def create(
        goal: goals.Goal,
        surrogate: Surrogate,
        score: float,
        marginals: Sequence[Marginal],
        x: Array,
        y: Array,
        scales: Array,
    ) -> GoalModel:
        """Take the goal's outputs from a `surrogate` of all of them, whose search gave it this `score`."""
        outputs = goals.list_outputs(goal)
        y, scales = y[:, outputs], scales[outputs]
        if len(outputs) < surrogate.outputs:
            surrogate = surrogate.select(outputs)
        if isinstance(goal, goals.Event):
            surrogate = remove_unobserved_zero_bounds(surrogate, y)
        is_discrete = all(marginal.is_discrete for marginal in marginals)
        # The residuals of an early fit are too large to place a threshold, so the observed values replace it.
        values = {k: OutputValues(column, column, score * column.std(), is_discrete) for k, column in enumerate(y.T)}
        return GoalModel(separate_ties(goals.renumber_outputs(goal), values), surrogate, marginals, x, y, scales)

    @cached_property
    def input_scaling(self) -> InputScaling:
        indices = np.mean([compute_total_indices(submodel) for submodel in self.surrogate.submodels], axis=0)
        return InputScaling.from_sobol_indices(self.marginals, indices + _MIN_TOTAL_INDEX / len(indices))

    def compute_margins(self, y: Array) -> Array:
        """Return the margins (rows,) of outputs y (rows, the goal's outputs)."""
        return self.goal.compute_margins(y, y, self.scales)

    def predict_margins(self, x: Array) -> Array:
        return self.compute_margins(self.surrogate(x))

    def create_output_posterior(self, error_scale: float) -> Posterior:
        process = UnitVarianceProcess.from_rows(self.input_scaling, self.x)
        return StationaryPosterior(self.surrogate, process, error_scale * self.scales)

    def create_margin_posterior(self, observed_x: Array, error_scale: float) -> Posterior:
        """Return a posterior whose only output is the margin."""
        process = UnitVarianceProcess.from_rows(self.input_scaling, observed_x)
        return StationaryPosterior(lambda x: self.predict_margins(x)[:, None], process, np.array([error_scale]))

    def compute_standardized_residuals(self, fitted_count: int) -> Array:
        """Return the margins' errors on the evaluations after the first `fitted_count`, over their relative stds."""
        x, y = self.x[fitted_count:], self.y[fitted_count:]
        if not len(x):
            return np.empty(0)
        variances = self.create_margin_posterior(self.x[:fitted_count], 1).predict_variance(x)[:, 0]
        return np.abs(self.predict_margins(x) - self.compute_margins(y)) / np.sqrt(variances)


@dataclass(frozen=True, eq=False)
class Candidates:
    """A `sample` of normal scores that is dense near the margin `limit`, and the estimate with two rough bounds."""

    sample: WeightedSample
    limit: float
    estimate_and_bounds: Array


@dataclass(frozen=True, eq=False)
class GoalSnapshot:
    """What a criterion knows between two refits. `predictor` includes the modes of `abrupt_regions`."""

    model: GoalModel
    error_scale: float
    predictor: goals.Predictor
    abrupt_regions: list[FailureModel]
    candidates: Candidates


def compute_gaussian_bounds(posterior: Posterior, x: Array, z: float, outputs: Collection[int]) -> Array:
    """Return the mean less and plus z standard deviations (2, rows, outputs), as `Predictor.compute_bounds` does."""
    means = posterior.predict_mean(x)
    widths = z * np.sqrt(posterior.predict_variance(x)) if z else 0
    return np.array([means - widths, means + widths])
