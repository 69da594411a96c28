"""Networks from and to the dense and canonical formats."""

import math
from collections.abc import Sequence

import numpy as np

from ot_ttn.arrays import Array, check_size
from ot_ttn.tensor.contraction import multiply_rowwise
from ot_ttn.tensor.factorisations import qr, select_rank, svd
from ot_ttn.tensor.network import Network
from ot_ttn.tensor.orthogonal import truncate
from ot_ttn.tensor.tree import Tree


def to_dense(network: Network) -> Array:
    """Return the full tensor, of shape (N_0, ..., N_{d-1}, outputs)."""
    check_size([*network.shape, network.outputs], "the dense tensor")
    tree = network.tree
    blocks, orders = list(network.leaves), [[leaf] for leaf in range(tree.dimension)]
    for node in tree.interior:
        block = network.cores[node]
        for child in tree.children[node]:
            block = np.tensordot(block, blocks[child], (0, 1))
        blocks.append(block.reshape(len(block), -1).T)
        orders.append([leaf for child in tree.children[node] for leaf in orders[child]])
    tensor = blocks[-1].reshape(*(network.shape[leaf] for leaf in orders[-1]), -1)
    return tensor.transpose(*np.argsort(orders[-1]), tree.dimension)


def from_dense(tensor: Array, tree: Tree, tolerance: float = 1e-14) -> Network:
    """Return a network within a relative `tolerance` of `tensor`.

    `tensor` has shape (N_0, ..., N_{d-1}), or has an additional last axis of outputs.
    """
    remainder = np.asarray(tensor, dtype=float)
    if remainder.ndim not in (tree.dimension, tree.dimension + 1):
        raise ValueError(f"a tensor of shape {remainder.shape} does not match a tree of {tree.dimension} leaves")
    remainder = remainder.reshape(*remainder.shape[: tree.dimension], -1)
    node_tolerance = tolerance * float(np.linalg.norm(remainder)) / math.sqrt(len(tree))
    axes, cores = list(range(tree.dimension)), []
    for node in range(len(tree)):
        merged_axes = tree.children[node] or (node,)
        remainder = np.moveaxis(remainder, [axes.index(axis) for axis in merged_axes], range(len(merged_axes)))
        if node == tree.root:
            break
        inner_shape, outer_shape = remainder.shape[: len(merged_axes)], remainder.shape[len(merged_axes) :]
        u, s, vt = svd(remainder.reshape(math.prod(inner_shape), -1))
        rank = select_rank(s, node_tolerance)
        cores.append(u[:, :rank].reshape(*inner_shape, rank))
        remainder = (s[:rank, None] * vt[:rank]).reshape(rank, *outer_shape)
        axes = [node, *(axis for axis in axes if axis not in merged_axes)]
    return Network(tree, (*cores, remainder))


def from_canonical(factors: Sequence[Array], weights: Array, tree: Tree, tolerance: float = 1e-14) -> Network:
    """Return the sum over terms t of weights[t] times the outer product of the factors' columns t.

    Each factor has shape (N, terms); `weights` has shape (terms,) or (terms, outputs).
    """
    if len(factors) != tree.dimension or any(np.shape(factor)[1:] != np.shape(weights)[:1] for factor in factors):
        raise ValueError(f"factors must hold {tree.dimension} arrays of shape (N, {len(weights)})")
    cores: list[Array] = []
    terms: list[Array] = []  # each term's coordinates on the node's functions
    for node, children in enumerate(tree.children):
        child_terms = [terms[child] for child in children] or [np.asarray(factors[node], dtype=float)]
        inner_shape = [len(coordinates) for coordinates in child_terms]
        check_size([*inner_shape, len(weights)], "a core")
        if node == tree.root:
            cores.append((multiply_rowwise(child_terms) @ weights).reshape(*inner_shape, -1))
        else:
            q, r = qr(multiply_rowwise(child_terms))
            cores.append(q.reshape(*inner_shape, -1))
            terms.append(r)
    return truncate(Network(tree, tuple(cores)), tolerance=tolerance)[0]
