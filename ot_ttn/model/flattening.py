"""Approximation of a function that has an outer map by a network without one, whose statistics are contractions."""

from dataclasses import replace

import numpy as np

from ot_ttn.arrays import Array
from ot_ttn.bases import Basis, Marginal
from ot_ttn.bases.families import build_tabulated_basis
from ot_ttn.data.draws import draw_latin_hypercube, draw_systematic_indices
from ot_ttn.model.compression import SAMPLE_SIZE, TargetFunction, compress_to_network, run_tasks_serially
from ot_ttn.model.function import TreeFunction
from ot_ttn.model.grid import Grid
from ot_ttn.model.latent import build_latent_form
from ot_ttn.model.pruning import add_inactive_leaves
from ot_ttn.tensor.factorisations import select_rank, svd

_SETTING_COUNT = 24
_MAX_RANK, _MAX_CURVE_RANK = 32, 16  # each of a curve's many outputs costs time


def flatten_outer_map(function: TreeFunction, marginals: tuple[Marginal, ...], tolerance: float) -> TreeFunction:
    """Return `function` to within about `tolerance` times its standard deviation, under the product of `marginals`."""
    if function.outer is None:
        return function
    form = build_latent_form(function)
    latent = _approximate_by_network(form.function, marginals, tolerance)
    return replace(latent, offset=form.expand(latent.offset[None])[0], loadings=latent.loadings @ form.loadings)


def _approximate_by_network(function: TreeFunction, marginals: tuple[Marginal, ...], tolerance: float) -> TreeFunction:
    rng, active = np.random.default_rng(0), function.active_inputs
    pruned, active_marginals = function.condition_on_inputs(active), [marginals[k] for k in active]
    sample = draw_latin_hypercube(active_marginals, SAMPLE_SIZE, rng)
    values = pruned(sample)
    mean = values.mean(axis=0)
    _, spectrum, axes = svd((values - mean) / np.sqrt(SAMPLE_SIZE))
    absolute_tolerance = tolerance * float(np.linalg.norm(spectrum))
    axes = axes[: min(select_rank(spectrum, absolute_tolerance), 3 * _MAX_CURVE_RANK)]
    squared_norms = ((values - mean) ** 2).sum(axis=1)
    target = TargetFunction.from_magnitudes(
        lambda grid: grid.evaluate(lambda x: (pruned(x) - mean) @ axes.T), active_marginals, sample, squared_norms
    )
    max_rank = _MAX_RANK if len(axes) == 1 else _MAX_CURVE_RANK
    bases = [
        _build_principal_basis(target, k, absolute_tolerance / len(active_marginals), max_rank, rng)
        for k in range(len(active_marginals))
    ]
    tree = pruned.network.tree if pruned.network.tree.arity == 2 else None
    network = run_tasks_serially(compress_to_network(target, bases, tree, absolute_tolerance, max_rank), rng)
    active_bases = dict(zip(active, bases, strict=True))
    all_bases = tuple(active_bases.get(k, basis) for k, basis in enumerate(function.bases))
    return TreeFunction(all_bases, add_inactive_leaves(network, active, function.dimension), mean, axes)


def _build_principal_basis(
    target: TargetFunction, k: int, absolute_tolerance: float, max_rank: int, rng: np.random.Generator
) -> Basis:
    """Return the principal components of `target` along input k, tabulated on that input's quadrature."""
    marginal = target.marginals[k]
    settings = target.sample[draw_systematic_indices(target.importance_weights, _SETTING_COUNT, rng)]
    is_point_input = np.arange(settings.shape[1]) == k
    grid = Grid(np.where(is_point_input, marginal.nodes[:, None], settings[0]), settings, is_point_input)
    curves: Array = target.function(grid).reshape(len(marginal.nodes), -1) / np.sqrt(_SETTING_COUNT)
    curves = curves - marginal.weights @ curves
    _, spectrum, axes = svd(curves * np.sqrt(marginal.weights)[:, None])
    return build_tabulated_basis(marginal, axes[: min(select_rank(spectrum, absolute_tolerance), max_rank)] @ curves.T)
