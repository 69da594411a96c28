"""Conditional sampling with different observed values on each row: an upward pass, then states from the root down."""

import numpy as np

from ot_ttn.arrays import Array
from ot_ttn.density.model.density import Density
from ot_ttn.density.model.leaves import DiscreteLeaf, GaussianLeaf, Leaf
from ot_ttn.density.model.maps import Points
from ot_ttn.density.model.network import MIN_DENSITY, DensityNetwork
from ot_ttn.tensor.contraction import contract_upward


def resample_conditionally(
    density: Density, points: Array, is_observed: Array, rng: np.random.Generator, sign: int = 1
) -> Array:
    """Return `points` (rows, columns) with new values where `is_observed` (columns,) is False.

    `density` has one block. The random numbers do not depend on `is_observed`. A `sign` of -1 negates the normal ones.
    """
    (block,), mapped_points = density.blocks, Points(np.ascontiguousarray(points.T))
    noise = sign * rng.standard_normal((density.dimension, len(points)))
    uniforms = rng.random((1 + max(len(network.tree) for network in block.networks), len(points)))
    passes = [_compute_upward_messages(network, mapped_points, is_observed) for network in block.networks]
    log_densities = np.array([log_densities for _, log_densities in passes])
    choices = _draw_categorical(
        block.weights[:, None] * np.exp(log_densities - np.maximum(log_densities.max(axis=0), -1e300)), uniforms[-1]
    )
    result = mapped_points.values.copy()
    for index in np.unique(choices):
        network, rows = block.networks[index], np.flatnonzero(choices == index)
        tree, up = network.tree, [message[:, rows] for message in passes[index][0]]
        states = {tree.root: _draw_categorical(network.root[:, None] * up[-1], uniforms[0, rows])}
        for node in reversed(tree.interior):
            for child, matrix in zip(tree.children[node], network.cores[node].factors, strict=True):
                states[child] = _draw_categorical(matrix[:, states[node]] * up[child], uniforms[1 + child, rows])
        for leaf_index, leaf in enumerate(network.leaves):
            if isinstance(leaf, DiscreteLeaf):
                result[leaf.column, rows] = leaf.levels[states[leaf_index]]
            elif not is_observed[list(leaf.columns)].all():
                cells = np.ix_(np.array(leaf.columns), rows)
                result[cells] = _draw_conditional_gaussian(
                    leaf, states[leaf_index], result[cells], is_observed[list(leaf.columns)], noise[cells]
                )
    return np.where(is_observed, points, density.snap_to_atoms(result.T))


def _draw_categorical(unnormalized_weights: Array, uniforms: Array) -> Array:
    sums = np.cumsum(unnormalized_weights + MIN_DENSITY, axis=0)
    return (sums[:-1] < uniforms * sums[-1]).sum(axis=0)


def _compute_upward_messages(network: DensityNetwork, points: Points, is_observed: Array) -> tuple[list[Array], Array]:
    """Return each node's likelihoods of the observed values in its subtree, and their joint log-density."""
    messages, scales = zip(*(_compute_likelihoods(leaf, points, is_observed) for leaf in network.leaves), strict=True)
    log_scale = np.sum(scales, axis=0)
    up = contract_upward(network.tree, network.cores, messages, log_scale)
    return up, log_scale + np.log(np.maximum(network.root @ up[-1], MIN_DENSITY))


def _compute_likelihoods(leaf: Leaf, points: Points, is_observed: Array) -> tuple[Array, Array]:
    observed, count = np.flatnonzero(is_observed[list(leaf.columns)]), points.values.shape[1]
    if len(observed) == len(leaf.columns):
        return leaf.compute_densities(points)
    if isinstance(leaf, DiscreteLeaf) or not len(observed):
        return np.ones((len(leaf), count)), np.zeros(count)
    columns, maps = tuple(leaf.columns[k] for k in observed), tuple(leaf.maps[k] for k in observed)
    return GaussianLeaf(
        columns, maps, leaf.means[:, observed], leaf.covariances[:, observed][:, :, observed]
    ).compute_densities(points)


def _draw_conditional_gaussian(
    leaf: GaussianLeaf, features: Array, values: Array, is_observed: Array, noise: Array
) -> Array:
    """Apply Matheron's rule: draw from each row's feature, then correct by the residual at the observed values."""
    scores = leaf.means[features] + np.einsum("rij,jr->ri", leaf.cholesky[features], noise)
    if len(observed := np.flatnonzero(is_observed)):
        residuals = np.transpose([leaf.maps[k].forward(values[k])[0] for k in observed]) - scores[:, observed]
        coefficients = np.linalg.solve(leaf.covariances[:, observed][:, :, observed], leaf.covariances[:, observed])
        scores += np.einsum("rk,rki->ri", residuals, coefficients[features])
    for k in np.flatnonzero(~is_observed):
        values[k] = leaf.maps[k].inverse(scores[:, k])
    return values
