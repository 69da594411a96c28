"""Search for a tree that reduces a network's complexity, by local rotations or stochastic proposals."""

from collections.abc import Iterator

import numpy as np

from ot_ttn.arrays import Array
from ot_ttn.tensor.network import Network
from ot_ttn.tensor.orthogonal import to_singular_form, truncate
from ot_ttn.tensor.reshape import change_tree


def rotate_tree(network: Network, threshold: float) -> Network:
    """Exchange neighbouring subtrees for as long as that lowers the count of singular values above `threshold`.

    Only binary nodes move. The tensor changes by much less than `threshold` at each exchange.
    """
    for _ in range(2 * network.tree.dimension):
        network, values = to_singular_form(network)
        pairs, used_nodes = [], set[int]()
        for gain, pair, nodes in sorted(_iter_rotations(network, values, threshold), reverse=True):
            if gain > 0.5 and used_nodes.isdisjoint(nodes):
                pairs.append(pair)
                used_nodes.update(nodes)
        if not pairs:
            break
        network = change_tree(network, network.tree.exchanged(pairs), 0.1 * threshold / network.norm())
    return network


def optimize_tree(network: Network, tolerance: float, rng: np.random.Generator, proposals: int = 100) -> Network:
    """Search at random for the tree on which the network, truncated to a relative `tolerance`, is smallest.

    Each proposal exchanges two subtrees: the first is more often under a high rank, the second more often
    near the first (Grelier, Nouy and Chevreuil, "Learning with tree-based tensor formats").
    """
    best = truncate(network, tolerance=tolerance)[0]
    for _ in range(proposals if network.tree.dimension > 2 else 0):
        tree = network.tree
        first = _sample_index([best.ranks[tree.parents[node]] ** 2 for node in range(tree.root)], rng)
        is_swappable = [
            tree.groups[first].isdisjoint(tree.groups[node]) and tree.parents[node] != tree.parents[first]
            for node in range(tree.root)
        ]
        if not any(is_swappable):
            continue
        second = _sample_index(
            [is_allowed / len(tree.path(first, node)) ** 2 for node, is_allowed in enumerate(is_swappable)], rng
        )
        try:
            moved = change_tree(network, tree.exchanged([(first, second)]), tolerance / 10, 4 * max(network.ranks))
        except ValueError:  # the ranks on that tree exceed the limit
            continue
        candidate = truncate(moved, tolerance=tolerance)[0]
        if candidate.complexity < best.complexity:
            network, best = moved, candidate
    return best


def _sample_index(weights: list[float], rng: np.random.Generator) -> int:
    return int(rng.choice(len(weights), p=np.divide(weights, sum(weights))))


def _iter_rotations(
    network: Network, values: list[Array], threshold: float
) -> Iterator[tuple[float, tuple[int, int], tuple[int, ...]]]:
    """For each edge and each other pairing of its four adjacent legs, yield the gain, the swap and the nodes used."""

    def compute_cost(spectrum: Array) -> float:
        return float(np.log1p((spectrum / threshold) ** 2).sum())

    tree, cores = network.tree, network.cores
    for node in tree.interior[:-1]:
        parent = tree.parents[node]
        if len(tree.children[node]) != 2 or len(tree.children[parent]) != 2:
            continue
        position = tree.children[parent].index(node)
        sibling = tree.children[parent][1 - position]
        block = np.tensordot(cores[node], cores[parent] * values[parent], (2, position))
        nodes: tuple[int, ...] = (node, parent)
        if parent == tree.root and network.outputs == 1:  # the root only connects its two children: contract it
            if position == 1 or len(tree.children[sibling]) != 2:
                continue
            block = np.tensordot(block[..., 0], cores[sibling], (2, 2))
            nodes, sibling = (*nodes, sibling), tree.children[sibling][0]
        for retained_axis in (0, 1):
            paired = block.transpose(retained_axis, 2, 1 - retained_axis, 3)
            spectrum = np.linalg.svd(paired.reshape(paired.shape[0] * paired.shape[1], -1), compute_uv=False)
            yield (
                compute_cost(values[node]) - compute_cost(spectrum),
                (tree.children[node][1 - retained_axis], sibling),
                nodes,
            )
