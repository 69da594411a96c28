"""The space of small changes to a fitted surrogate, from which the next points to evaluate are chosen."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ot_ttn.arrays import Array, limit_blas_threads
from ot_ttn.gaussian_process import CovarianceFactor
from ot_ttn.model import TreeFunction
from ot_ttn.model.flattening import flatten_outer_map
from ot_ttn.regression.config import EXACT_ERROR, ROUND_OFF
from ot_ttn.regression.learners.tree_network.config import CONFIG
from ot_ttn.regression.learners.tree_network.growth import add_correction
from ot_ttn.regression.learners.tree_network.joint_solver import run_gauss_newton
from ot_ttn.regression.network.candidate import Candidate
from ot_ttn.regression.network.model import NetworkModel
from ot_ttn.regression.output_encoding import OutputEncoding, has_similar_scale, standardize_output
from ot_ttn.regression.problem import Fit, Options, Problem
from ot_ttn.regression.training_set import Subset, TrainingSet
from ot_ttn.tensor.orthogonal import to_singular_form

_MAX_OUTPUT_COUNT, _MAX_ROW_COUNT, _FLATTENING_TOLERANCE = 3, 3000, 0.01
_KERNEL_ROW_COUNT, _KERNEL_NUGGET, _KERNEL_DECAY, _SINGULAR_VALUE_POWER = 700, 0.03, 0.3, 1.5


def build_tangent_space(problem: Problem, fit: Fit) -> Callable[[Array], Array]:
    """Return a function from x (rows, inputs) to features (functions, rows): a network's derivatives by its entries.

    The network is first widened by one step of rank growth. Each feature is scaled by its entry's prior standard
    deviation over the noise, so with T at the problem's rows the posterior precision is I + T diag(weights) T'.
    Of many outputs, the three of greatest variance are used.
    """
    stds = np.std(problem.y - problem.y[0], axis=0)  # exactly 0 for a constant output
    stds *= 1 if problem.output_weights is None else np.sqrt(problem.output_weights)
    with limit_blas_threads():
        spaces = [_build_space(problem, fit, int(k)) for k in np.argsort(-stds)[:_MAX_OUTPUT_COUNT] if stds[k] > 0]
    return lambda x: np.vstack([space(x) for space in spaces] or [np.ones((1, len(x)))])


def _build_space(problem: Problem, fit: Fit, output: int) -> Callable[[Array], Array]:
    encoding, options, start = standardize_output(problem.y[:, output], problem.weights), Options(), None
    if (
        fit.warm_start_states
        and len(fit.warm_start_states) == problem.y.shape[1]
        and has_similar_scale(fit.warm_start_states[output].encoding, encoding)
    ):
        encoding, options, start = (
            fit.warm_start_states[output].encoding,
            problem.options,
            fit.warm_start_states[output].target.networks[0],
        )
    problem = replace(problem, y=(problem.y[:, [output]] - encoding.offset) / encoding.loadings, options=options)
    data = TrainingSet(problem, Subset(0, max_count=_MAX_ROW_COUNT))
    start = start or _convert_function(data, fit.surrogate.select([output]).submodels[0], encoding)
    model = _add_kernel_correction(data, start.model.adapt_transform(data))
    linear = run_gauss_newton(data, start.replace_model(model), 2)
    return lambda x: linear.compute_jacobian(data.move_to_points(x))[0] / linear.noise_std


def _add_kernel_correction(data: TrainingSet, model: NetworkModel) -> NetworkModel:
    """Grow along a smooth fit of the residuals, under a kernel that favours the network's own leaf functions."""
    data, (network, values) = data.take_first(_KERNEL_ROW_COUNT), to_singular_form(model.network)
    factors, covariance = [], np.outer(data.sqrt_weights, data.sqrt_weights)
    levels = data.get_levels(model.inputs, model.choices)
    for leaf, (core, features) in enumerate(zip(network.leaves, model.get_features(data), strict=True)):
        sizes = values[leaf] / values[leaf][0]
        variances = (np.linalg.norm(core[1:] * sizes) + _KERNEL_NUGGET) * _KERNEL_DECAY ** (levels[leaf] + 1)
        prior = (core * sizes**_SINGULAR_VALUE_POWER) @ core.T + np.diag(variances)
        factors.append(prior @ features / np.trace(prior))
        covariance *= features.T @ factors[-1]
    covariance[np.diag_indices(len(data))] += _KERNEL_NUGGET + len(data) * ROUND_OFF * covariance.diagonal()
    weights = CovarianceFactor(covariance).solve(data.sqrt_weights * model.compute_residuals(data))
    return add_correction(data, model, factors, data.sqrt_weights * weights)


def _convert_function(data: TrainingSet, function: TreeFunction, encoding: OutputEncoding) -> Candidate:
    """Return a function of one output on the scale of its target, and on the nearest bases of the dictionaries."""
    function, leaves, choices = flatten_outer_map(function, data.problem.marginals, _FLATTENING_TOLERANCE), [], []
    for basis, core, dictionary in zip(function.bases, function.network.leaves, data.dictionaries, strict=True):
        available = [*dictionary.polynomial_choices, *dictionary.spline_choices]
        matches = (k for k in available if (dictionary[k].name, dictionary[k].map) == (basis.name, basis.map))
        choices.append(next(matches, dictionary.default_choice))
        leaves.append(dictionary[choices[-1]].compute_gram(basis, dictionary.marginal) @ core)
    std = encoding.loadings[0, 0]
    network = function.network.with_leaves(leaves).with_outputs(function.loadings / std)
    model = NetworkModel(
        tuple(range(len(leaves))), tuple(choices), network, (function.offset - encoding.offset)[0] / std
    )
    residuals = model.compute_residuals(data)
    error = max(data.compute_rms(residuals), EXACT_ERROR)
    model = model.truncate_ranks(CONFIG.negligible_fraction * error, CONFIG.max_start_rank)
    return Candidate(model, residuals, error, error, 0.0, error)
