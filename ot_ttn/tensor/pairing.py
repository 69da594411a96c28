"""Dimension trees that merge the groups of leaves with the highest affinity first."""

import itertools
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from ot_ttn.arrays import Array
from ot_ttn.tensor.tree import Tree


def build_linkage_tree(affinities: Array, method: str) -> Tree:
    """Return a tree from the `affinities` between leaves.

    The affinity of two groups is the mean for `method="average"`, and the maximum for `method="single"`.
    """
    from scipy.cluster import hierarchy  # slow to import

    distances = affinities.max() - affinities[np.triu_indices(len(affinities), 1)]
    merges = hierarchy.linkage(distances, method)[:, :2].astype(int).tolist() if len(distances) else []
    return Tree(((),) * len(affinities) + tuple(map(tuple, merges)))


def build_affinity_tree[Group](
    leaves: dict[int, Group],
    join: Callable[[Sequence[Group]], Group],
    affinity: Callable[[Group, Group], float],
    max_paired_count: int,
) -> Tree:
    """Return a tree from the `affinity` of two groups.

    All but the last `max_paired_count` of the `leaves` are chained in order."""
    groups, children = dict(leaves), dict[int, tuple[int, int]]()
    get_pair_affinity = cache(lambda pair: affinity(groups[pair[0]], groups[pair[1]]))
    while len(groups) > 1:
        pairs, node = itertools.combinations(groups, 2), len(leaves) + len(children)
        is_chaining = len(groups) > max_paired_count
        children[node] = next(pairs) if is_chaining else max(pairs, key=get_pair_affinity)
        joined = {node: join([groups.pop(child) for child in children[node]])}
        groups = joined | groups if is_chaining else groups | joined
    return Tree.renumbered(children, max(groups), len(leaves))[0]
