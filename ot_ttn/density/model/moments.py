"""Moments of a distribution: contractions of its networks with the moments of their features.

A Gaussian feature's moments come from a fine univariate quadrature, and its covariances from Mehler's expansion in
Hermite polynomials. Both are accurate to about six digits.
"""

from functools import cache

import numpy as np

from ot_ttn.arrays import Array
from ot_ttn.density.model.density import Density
from ot_ttn.density.model.leaves import DiscreteLeaf, Leaf
from ot_ttn.density.model.network import DensityNetwork

_NODES = np.linspace(-18, 18, 1441)  # wide enough for the fourth moment of the heaviest tail
_HERMITE_ORDER_COUNT = 80


def compute_moments(density: Density, order: int, centre: Array | float = 0.0, scale: Array | float = 1.0) -> Array:
    """Return the expectation of ((x - centre) / scale) ** order for each column."""
    centre, scale = np.broadcast_to(centre, density.dimension), np.broadcast_to(scale, density.dimension)
    result = np.zeros(density.dimension)
    for block in density.blocks:
        for weight, network in zip(block.weights, block.networks, strict=True):
            for leaf, states in zip(network.leaves, network.state_probabilities, strict=False):
                for k, column in enumerate(leaf.columns):
                    powers = ((_compute_node_values(leaf, k) - centre[column]) / scale[column]) ** order
                    result[column] += weight * states @ powers @ _get_quadrature_rule(leaf)[:, 0]
    return result


def compute_covariance(density: Density, mean: Array) -> Array:
    result = np.zeros((density.dimension, density.dimension))
    for block in density.blocks:
        for weight, network in zip(block.weights, block.networks, strict=True):
            result[np.ix_(block.columns, block.columns)] += weight * _compute_second_moments(network, mean)
    return result


def _compute_second_moments(network: DensityNetwork, centre: Array) -> Array:
    """Return the second moments about `centre`, from one contraction with a row for each pair of columns."""
    size = len(network.columns)
    first, second = np.triu_indices(size)
    messages = []
    for leaf in network.leaves:
        # Index 0 of a leaf's table represents any column outside the leaf.
        position = np.zeros(size, int)
        position[np.searchsorted(network.columns, leaf.columns)] = 1 + np.arange(len(leaf.columns))
        messages.append(_compute_feature_products(leaf, centre)[:, position[first], position[second]])
    result = np.empty((size, size))
    result[first, second] = result[second, first] = network.contract(messages)
    return result


def _compute_feature_products(leaf: Leaf, centre: Array) -> Array:
    """Return each feature's expectation of the pairwise products of 1 and the centred columns."""
    size = len(leaf.columns)
    values = np.stack([_compute_node_values(leaf, k) - centre[column] for k, column in enumerate(leaf.columns)], axis=1)
    expansions = values @ _get_quadrature_rule(leaf)
    products = np.zeros((len(leaf), size + 1, size + 1))
    products[:, 0, 0] = 1
    products[:, 0, 1:] = products[:, 1:, 0] = expansions[..., 0]
    if size > 1 and not isinstance(leaf, DiscreteLeaf):
        stds = np.sqrt(np.einsum("kii->ki", leaf.covariances))
        correlations = leaf.covariances / stds[:, :, None] / stds[:, None]
        for order in reversed(range(_HERMITE_ORDER_COUNT)):
            term = expansions[:, :, None, order] * expansions[:, None, :, order]
            products[:, 1:, 1:] = products[:, 1:, 1:] * correlations + term
    diagonal = np.arange(1, size + 1)
    products[:, diagonal, diagonal] = values**2 @ _get_quadrature_rule(leaf)[:, 0]
    return products


def _compute_node_values(leaf: Leaf, k: int) -> Array:
    """Return the leaf's k-th column at the nodes of each feature's rule: shape (features, nodes)."""
    if isinstance(leaf, DiscreteLeaf):
        return leaf.levels[:, None]
    return leaf.maps[k].inverse(leaf.means[:, k, None] + np.sqrt(leaf.covariances[:, k, k, None]) * _NODES)


def _get_quadrature_rule(leaf: Leaf) -> Array:
    return np.ones((1, 1)) if isinstance(leaf, DiscreteLeaf) else _build_hermite_rule()


@cache
def _build_hermite_rule() -> Array:
    """Return the weights times the orthonormal Hermite polynomials: shape (nodes, orders)."""
    weights = np.exp(-(_NODES**2) / 2)
    norms = np.sqrt(np.cumprod(np.maximum(np.arange(_HERMITE_ORDER_COUNT), 1.0)))
    return (
        np.polynomial.hermite_e.hermevander(_NODES, _HERMITE_ORDER_COUNT - 1)
        / norms
        * (weights / weights.sum())[:, None]
    )
