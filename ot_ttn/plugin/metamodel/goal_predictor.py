"""Conversion of a result to the `Predictor` that the estimators of goals take."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import special

from ot_ttn import goals
from ot_ttn.arrays import Array
from ot_ttn.data.draws import compute_marginal_quantiles
from ot_ttn.density.model import rosenblatt
from ot_ttn.goals.predictor import compute_min_half_width
from ot_ttn.goals.predictor_factory import build_predictor
from ot_ttn.goals.ties import OutputValues, separate_ties
from ot_ttn.goals.zero_bound import remove_unobserved_zero_bounds
from ot_ttn.plugin.distribution.factory import TreeTensorDistributionFactory
from ot_ttn.plugin.distribution.standard_space import FromNormal, create_support_map
from ot_ttn.plugin.inputs.training import LOST, Training
from ot_ttn.plugin.metamodel.fit_analysis import FitAnalysis
from ot_ttn.uncertainty import FitUncertainty

_MAX_SAMPLED_INPUT_COUNT = 100  # with more, independent inputs that have no effect stay at their medians


def find_sampled_inputs(result: FitAnalysis) -> Array:
    """Return the indices of the inputs that the standard normal space of `create_predictor` spans."""
    data = result.training
    if data.x.shape[1] <= _MAX_SAMPLED_INPUT_COUNT or not data.is_independent:
        return np.arange(data.x.shape[1])
    inputs = [k for submodel in result.fit.surrogate.submodels for k in submodel.active_inputs]
    return np.union1d(inputs, result.failure_model.features.inputs) if result.failure_model else np.unique(inputs)


def expand_scores(u: Array, inputs: Array, dimension: int) -> Array:
    """Return standard normal rows (rows, dimension), with `u` in the columns `inputs` and 0 in the others."""
    if len(inputs) == dimension:
        return u
    expanded = np.zeros((len(u), dimension))
    expanded[:, inputs] = u
    return expanded


def create_goal_uncertainty(result: FitAnalysis, goal: goals.Goal) -> FitUncertainty:
    """Return the metamodel and its error, without the gap where the simulator fails: the estimators count that."""
    uncertainty, surrogate = result.uncertainty, result.fit.surrogate
    if isinstance(goal, goals.Event):
        surrogate = remove_unobserved_zero_bounds(surrogate, result.training.y)
    if result.failure_gap is None and surrogate is result.fit.surrogate:
        return uncertainty
    gaps = [gap for gap in result.gaps if gap is not result.failure_gap]
    return FitUncertainty(surrogate, replace(uncertainty.data, gaps=gaps))


def create_predictor(result: FitAnalysis, goal: goals.Goal, uncertainty: FitUncertainty) -> goals.Predictor:
    """`result` has the goal's outputs and no other."""
    data, inputs = result.training, find_sampled_inputs(result)
    to_inputs = _create_input_map(data, goal)
    predictor = build_predictor(
        lambda u: to_inputs(expand_scores(u, inputs, data.x.shape[1])),
        uncertainty.compute_output_bounds if result.is_validated else partial(_compute_uniform_bounds, result),
        np.where(data.output_stds > 0, data.output_stds, 1.0),
        data.marginals,
        data.x,
        result.failure_model,
        data.is_failure_unsafe,
        inputs,
    )
    return replace(
        predictor,
        learned_row_count=np.inf if data.distribution is not None else len(data.x),
        min_half_width=compute_min_half_width(data.y, data.is_continuous) if result.is_validated else 0.0,
    )


def separate_goal_ties(result: FitAnalysis, goal: goals.Goal, uncertainty: FitUncertainty) -> goals.Goal:
    """Return the goal with its thresholds moved off the values that the outputs of `result` take."""
    data, surrogate, outputs = result.training, uncertainty.surrogate, {}
    fitted = surrogate(data.x)
    observed = data.y if result.is_validated else fitted  # no row observes a conditional expectation
    for k, (submodel_index, _) in enumerate(surrogate.output_locations):
        rows, rmse = np.isfinite(observed[:, k]), uncertainty.errors[k] * data.output_stds[k]
        is_discrete = not data.is_continuous[list(surrogate.submodels[submodel_index].active_inputs)].any()
        outputs[k] = OutputValues(observed[rows, k], fitted[rows, k], rmse, is_discrete)
    return separate_ties(goal, outputs)


def _compute_uniform_bounds(result: FitAnalysis, x: Array, z: float, outputs: Collection[int]) -> Array:
    """A conditional expectation has no posterior, only a bound on its root mean square error."""
    widths = z * result.uncertainty.errors * np.sqrt(result.statistics.variances)
    return result.fit.surrogate(x) + np.array([-widths, widths])[:, None]


def _create_input_map(data: Training, goal: goals.Goal) -> Callable[[Array], Array]:
    """With no given distribution, an optimum is sought in the box of the rows, and a distribution is learned."""
    is_optimum = isinstance(goal, goals.OptimumGoal)
    if data.distribution is not None or data.distribution_fidelity == LOST:
        return (create_support_map if is_optimum else FromNormal)(data.build_distribution(), data.marginals)
    if is_optimum:
        lower, upper = data.x.min(axis=0), data.x.max(axis=0)
        return lambda u: compute_marginal_quantiles(data.marginals, special.ndtr(u).T).clip(lower, upper)
    x = data.x if data.failed_x is None else np.vstack([data.x, data.failed_x])
    weights = np.pad(data.weights, (0, len(x) - len(data.x)), "mean")
    learned = TreeTensorDistributionFactory(seed=0, progress=False).buildWeighted(x, weights)
    return partial(rosenblatt.from_normal, learned.law)
