"""Orthonormal forms of a network, its singular values, and truncation."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from ot_ttn.arrays import Array
from ot_ttn.tensor.contraction import multiply_mode, unfold_core
from ot_ttn.tensor.factorisations import qr, select_rank, svd
from ot_ttn.tensor.network import Network
from ot_ttn.tensor.tree import Tree

RankRule = Callable[[int, Array], int]  # (node, singular values) -> rank to retain


def move_centre(tree: Tree, cores: list[Array], start: int, end: int) -> None:
    """Make the core of `start` orthonormal towards its neighbour `end`, which absorbs the factor r. In place."""
    is_upward = tree.parents[start] == end
    axis = cores[start].ndim - 1 if is_upward else tree.children[start].index(end)
    shape = cores[start].shape
    if is_upward:
        q, r = qr(cores[start].reshape(-1, shape[-1]))
        cores[start] = q.reshape(*shape[:-1], -1)
    else:
        q, r = qr(unfold_core(cores[start], axis).T)
        cores[start] = np.moveaxis(q.reshape(*shape[:axis], *shape[axis + 1 :], -1), -1, axis)
    cores[end] = multiply_mode(cores[end], r, tree.children[end].index(start) if is_upward else cores[end].ndim - 1)


def orthonormalize(network: Network, centre: int | None = None) -> Network:
    """Return the same tensor with all cores orthonormal towards `centre` (default: the root), which holds the norm."""
    tree, cores = network.tree, list(network.cores)
    for node in range(tree.root):
        move_centre(tree, cores, node, tree.parents[node])
    path = tree.lineage(tree.root if centre is None else centre)
    for k in range(len(path) - 1, 0, -1):
        move_centre(tree, cores, path[k], path[k - 1])
    return Network(tree, tuple(cores))


def to_singular_form(
    network: Network, rank_rule: RankRule | None = None, exact: bool = True
) -> tuple[Network, list[Array]]:
    """Return the form in which each node's functions are its left singular vectors, and the singular values.

    The root's entry is a vector of ones. With `rank_rule`, the tensor is first projected on the leading singular
    vectors of every node (the higher-order SVD), and the form and the values are those of the projection. `exact=False`
    halves the work, with an error of the order of the square of the discarded part.
    """
    tree, cores = network.tree, list(orthonormalize(network).cores)
    values = [np.ones(network.outputs)] * len(tree)
    is_truncated = False
    for node in reversed(tree.interior):
        weighted = cores[node] * values[node]
        for axis, child in enumerate(tree.children[node]):
            vectors, spectrum, _ = svd(unfold_core(weighted, axis))
            rank = len(spectrum) if rank_rule is None else max(1, rank_rule(child, spectrum))
            is_truncated |= rank < len(spectrum)
            vectors, values[child] = vectors[:, :rank], spectrum[:rank]
            cores[child] = multiply_mode(cores[child], vectors.T, cores[child].ndim - 1)
            cores[node] = multiply_mode(cores[node], vectors.T, axis)
    rotated = Network(tree, tuple(cores))
    return to_singular_form(rotated) if is_truncated and exact else (rotated, values)


def singular_values(network: Network) -> list[Array]:
    """Return the singular values of the unfolding at each node but the root."""
    return to_singular_form(network)[1][:-1]


def alpha_ranks(network: Network, tolerance: float = 1e-12) -> list[int]:
    """Return the rank of the unfolding at each node but the root.

    It counts the singular values above `tolerance` times the largest.
    """
    return [int(np.count_nonzero(values > tolerance * values[0])) for values in singular_values(network)]


def truncate(
    network: Network, ranks: int | Sequence[int] | None = None, tolerance: float = 0.0
) -> tuple[Network, float]:
    """Reduce the ranks, and return the network with a bound on the norm of the truncation error.

    `ranks` is one bound for all nodes, or one per node. Within those bounds, the error is at most `tolerance` times the
    norm.
    """
    edge_count = network.tree.root
    if ranks is not None and (
        np.min(ranks) < 1 or (np.ndim(ranks) and np.size(ranks) not in (edge_count, edge_count + 1))
    ):
        raise ValueError(
            f"ranks must be one positive integer, or one for each of the {edge_count} nodes below the root"
        )
    if not tolerance >= 0:
        raise ValueError(f"the tolerance must be 0 or more, not {tolerance}")
    max_ranks = np.resize(np.iinfo(int).max if ranks is None else ranks, edge_count + 1)
    node_tolerance = tolerance * network.norm() / math.sqrt(max(edge_count, 1))
    squared_errors = []

    def select_node_rank(node: int, values: Array) -> int:
        rank = min(int(max_ranks[node]), select_rank(values, node_tolerance))
        squared_errors.append(values[rank:] @ values[rank:])
        return rank

    return to_singular_form(network, select_node_rank)[0], math.sqrt(sum(squared_errors))
