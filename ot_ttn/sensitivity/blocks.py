"""A network with one leaf per independent group of inputs, whose variance can be decomposed by contraction."""

from collections.abc import Sequence

import numpy as np

from ot_ttn.arrays import Array
from ot_ttn.bases import Basis, Map
from ot_ttn.model import TreeFunction
from ot_ttn.model.anova import Anova
from ot_ttn.sensitivity.distributions import BlockDistribution
from ot_ttn.tensor import Network, Tree, change_tree
from ot_ttn.tensor.contraction import iter_row_blocks, send_up

_MAX_RANK = 128
type Nested = int | list[Nested]


def build_grouped_anova(function: TreeFunction, distribution: BlockDistribution) -> Anova | None:
    """Return the `Anova` whose input k is `distribution.groups[k]`; None if regrouping needs a rank above `_MAX_RANK`.

    `function` has no outer map. Only the integrals within a group are numerical.
    """
    groups, network = distribution.groups, function.network
    try:
        network = change_tree(network, _build_grouped_tree(network.tree, groups), max_rank=_MAX_RANK)
    except ValueError:
        return None
    tree, leaf_sets = network.tree, [{leaf} for leaf in range(network.tree.dimension)]
    for node in tree.interior:
        leaf_sets.append(set().union(*(leaf_sets[child] for child in tree.children[node])))
    group_roots = [leaf_sets.index(set(group)) for group in groups]
    leaves = [
        _compute_leaf_core(function, network, group_root, group, distribution)
        for group_root, group in zip(group_roots, groups, strict=True)
    ]

    new_index = {group_root: number for number, group_root in enumerate(group_roots)}
    upper_nodes = [node for node in tree.interior if not any(leaf_sets[node] <= set(group) for group in groups)]
    new_index |= {node: len(groups) + number for number, node in enumerate(upper_nodes)}
    children = [()] * len(groups) + [tuple(new_index[child] for child in tree.children[node]) for node in upper_nodes]
    merged = Network(Tree(tuple(children)), (*leaves, *(network.cores[node] for node in upper_nodes)))
    return Anova(
        TreeFunction(
            tuple(_make_placeholder_basis(len(leaf)) for leaf in leaves), merged, function.offset, function.loadings
        )
    )


def _build_grouped_tree(tree: Tree, groups: Sequence[tuple[int, ...]]) -> Tree:
    """Return the tree in which each group is a subtree, with its original structure, at the leaf of its first input."""

    def prune_subtree(node: int, replacements: dict[int, Nested]) -> Nested | None:
        if not tree.children[node]:
            return replacements.get(node)
        remaining = [
            subtree for child in tree.children[node] if (subtree := prune_subtree(child, replacements)) is not None
        ]
        return remaining if len(remaining) > 1 else next(iter(remaining), None)

    subtrees = {
        group[0]: prune_subtree(tree.root, {k: k for k in group}) if len(group) > 1 else group[0] for group in groups
    }
    return Tree.from_nested(prune_subtree(tree.root, subtrees))  # type: ignore[arg-type]


def _compute_leaf_core(
    function: TreeFunction, network: Network, group_root: int, group: tuple[int, ...], distribution: BlockDistribution
) -> Array:
    """Return the coordinates of the functions of `group_root`, on 1 and on orthonormal functions of mean 0."""
    if len(group) == 1:
        return network.cores[group_root]
    values, weights = distribution.build_quadrature(group)

    def compute_message(node: int, rows: slice) -> Array:
        if not network.tree.children[node]:
            return network.cores[node].T @ function.bases[node](values[rows, group.index(node)])
        return send_up(network.cores[node], [compute_message(child, rows) for child in network.tree.children[node]])

    messages = np.hstack(
        [compute_message(group_root, rows) for rows in iter_row_blocks(len(values), max(network.ranks) ** 2)]
    )
    mean = messages @ weights
    return np.vstack([mean, np.linalg.qr((messages.T - mean) * np.sqrt(weights)[:, None], mode="r")])


def _make_placeholder_basis(size: int) -> Basis:
    """Return a placeholder with `size` functions: contractions never evaluate a basis."""
    return Basis("group", Map("affine", 0, 1), np.empty(0), np.zeros(1), np.ones((size, 1, 1)), np.arange(size))
