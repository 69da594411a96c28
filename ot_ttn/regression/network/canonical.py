"""From a long sum of products to a network, on a tree found by greedy pairing."""

from collections.abc import Sequence

import numpy as np

from ot_ttn.arrays import Array
from ot_ttn.regression.network.config import CONFIG
from ot_ttn.tensor import Network, Tree
from ot_ttn.tensor.contraction import multiply_rowwise
from ot_ttn.tensor.factorisations import svd
from ot_ttn.tensor.pairing import build_affinity_tree

NONZERO_OFFSET = 1e-19  # added to the factors of a product, so that any of them can be divided out of it


def convert_to_network(
    factors: Sequence[Array], weights: Array, features: Sequence[Array], max_rank: int, tree: Tree | None = None
) -> Network:
    """Return the sum over terms t of weights[t] times the product of the factors' columns t, with bounded ranks.

    Each node keeps the principal components of the sum as a function of its own inputs, the others being set to
    the first columns of `features`. Exact Gram matrices would square the cancellation between a kernel's terms.
    """
    if tree is None:
        tree = _build_tree(_Terms(factors, weights, features, CONFIG.pairing_point_count))
    if not tree.interior:
        return Network(tree, (factors[0] @ weights[:, None],))
    terms = _Terms(factors, weights, features, CONFIG.base_point_count + CONFIG.points_per_rank * max_rank)
    cores: list[Array] = [np.empty(0)] * len(tree)
    pending: dict[int, _Group] = {}
    for node in tree.interior:
        groups = [pending.pop(k) if k in pending else terms.reduce_leaf(k, max_rank) for k in tree.children[node]]
        for child, group in zip(tree.children[node], groups, strict=True):
            cores[child] = group.core
        if node != tree.root:
            pending[node] = terms.join_groups(groups, max_rank)
    spans = [group.coordinates for group in groups]
    return Network(tree, (*cores[:-1], (multiply_rowwise(spans) @ weights).reshape(*map(len, spans), 1)))


def build_additive_network(tree: Tree, coefficients: Sequence[Array]) -> Network:
    """Return the sum over the leaves of the functions with these `coefficients`; feature 0 must be the constant 1."""
    cores = [np.column_stack([np.eye(1, len(vector))[0], vector]) for vector in coefficients]
    for node in tree.interior:  # each node sends up 1, and the sum over its leaves
        nonconstant_counts = np.indices((2,) * len(tree.children[node])).sum(axis=0)
        cores.append(np.stack([nonconstant_counts == 0, nonconstant_counts == 1], axis=-1))
    return Network(tree, (*cores[:-1], cores[-1][..., 1:]))


class _Group:
    """Some inputs: their principal functions, each term's coordinates on those, and its values at the points."""

    def __init__(self, spans: Sequence[Array], values: Array, products: Array, max_rank: int) -> None:
        coordinates = multiply_rowwise(spans)
        vectors, spectrum, _ = svd(coordinates @ (products / values))
        vectors = vectors[:, : np.count_nonzero(spectrum[:max_rank] >= 1e-14 * spectrum[0])]
        self.core = vectors.reshape(*map(len, spans), -1)
        self.coordinates, self.values = vectors.T @ coordinates, values
        self.entropy = _compute_entropy(spectrum)


class _Terms:
    def __init__(self, factors: Sequence[Array], weights: Array, features: Sequence[Array], point_count: int) -> None:
        self.factors, self.features = factors, [values[:, :point_count] for values in features]
        self.products = weights[:, None]
        for leaf in range(len(factors)):
            self.products = self.products * self._evaluate_leaf(leaf)

    def reduce_leaf(self, leaf: int, max_rank: int) -> _Group:
        return _Group([self.factors[leaf]], self._evaluate_leaf(leaf), self.products, max_rank)

    def join_groups(self, groups: Sequence[_Group], max_rank: int) -> _Group:
        values = np.prod([group.values for group in groups], axis=0)
        return _Group([group.coordinates for group in groups], values, self.products, max_rank)

    def _evaluate_leaf(self, leaf: int) -> Array:
        return self.factors[leaf].T @ self.features[leaf] + NONZERO_OFFSET


def _compute_entropy(spectrum: Array) -> float:
    return float(np.log(spectrum.sum() / np.linalg.norm(spectrum))) if spectrum[0] else 0.0


def _build_tree(terms: _Terms) -> Tree:
    """Repeatedly join the two groups that share most of their entropy. Weak inputs are only chained."""

    def compute_shared_entropy(first: _Group, second: _Group) -> float:
        total = first.entropy + second.entropy
        unfolding = multiply_rowwise([first.coordinates, second.coordinates]) @ (
            terms.products / (first.values * second.values)
        )
        return (total - _compute_entropy(np.linalg.svdvals(unfolding))) / (total + 1e-9)

    leaves = [(leaf, terms.reduce_leaf(leaf, CONFIG.pairing_rank)) for leaf in range(len(terms.factors))]
    return build_affinity_tree(
        dict(sorted(leaves, key=lambda item: item[1].entropy)),
        lambda pair: terms.join_groups(pair, 2 * CONFIG.pairing_rank),
        compute_shared_entropy,
        CONFIG.max_paired_input_count,
    )
