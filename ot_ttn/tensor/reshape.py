"""Conversion of a network to another tree."""

import itertools
import math

import numpy as np

from ot_ttn.arrays import Array, check_size
from ot_ttn.tensor.factorisations import select_rank, svd
from ot_ttn.tensor.network import Network
from ot_ttn.tensor.orthogonal import orthonormalize, truncate
from ot_ttn.tensor.tree import Tree

_OUTPUT_LEG = -1


def change_tree(network: Network, tree: Tree, tolerance: float = 1e-13, max_rank: int | None = None) -> Network:
    """Return the network on `tree`, to within about `tolerance` times its norm.

    On an unsuitable tree, ranks can grow exponentially: a ValueError is raised if a rank would exceed `max_rank`, or a
    core the size limit.
    """
    if tree.dimension != network.tree.dimension:
        raise ValueError(f"the network has {network.tree.dimension} leaves and the tree {tree.dimension}")
    if tree == network.tree:
        return network
    network = orthonormalize(network)
    graph = _TensorGraph(network, tolerance * float(np.linalg.norm(network.cores[-1])) / len(tree), max_rank)
    cores, legs = list(network.leaves), list(range(tree.dimension))
    for node in tree.interior[:-1]:
        core, leg = graph.detach_core([legs[child] for child in tree.children[node]])
        cores.append(core)
        legs.append(leg)
    cores.append(graph.contract_all([*(legs[child] for child in tree.children[-1]), _OUTPUT_LEG]))
    return truncate(Network(tree, tuple(cores)), tolerance=tolerance / 2)[0]


class _TensorGraph:
    """The unconverted part of the old network: tensors with named legs, all orthonormal towards `centre`.

    A leg shared by two tensors connects them. The others are open: they connect to cores of the new network.
    """

    def __init__(self, network: Network, tolerance: float, max_rank: int | None) -> None:
        tree = network.tree
        self.tensors = {node: network.cores[node] for node in tree.interior}
        self.legs = {node: [*tree.children[node], node if node != tree.root else _OUTPUT_LEG] for node in tree.interior}
        self.centre = tree.root
        self.tolerance, self.max_rank = tolerance, max_rank
        self.leg_ids = itertools.count(len(tree))

    def detach_core(self, legs: list[int]) -> tuple[Array, int]:
        """Move the open `legs` to one tensor and split them off as an orthonormal core. Return it and its new leg."""
        for count, leg in enumerate(legs):
            for node in self._find_path(leg):
                self._move_centre(node, legs[:count])
        return self._split_centre(legs)

    def contract_all(self, legs: list[int]) -> Array:
        """Contract the remaining tensors into one, whose axes are `legs`."""
        for leg in legs:
            for node in self._find_path(leg):
                self._merge_centre(node)
        return self.tensors[self.centre].transpose([self.legs[self.centre].index(leg) for leg in legs])

    def _find_path(self, leg: int) -> list[int]:
        """Return the nodes on the path from the centre, excluded, to the open `leg`."""
        if leg in self.legs[self.centre]:
            return []
        nodes_by_leg: dict[int, list[int]] = {}
        for node, legs in self.legs.items():
            for name in legs:
                nodes_by_leg.setdefault(name, []).append(node)
        previous, queue = {nodes_by_leg[leg][0]: -1}, [nodes_by_leg[leg][0]]
        while self.centre not in previous:
            node = queue.pop()
            neighbours = [other for name in self.legs[node] for other in nodes_by_leg[name] if other not in previous]
            previous.update(dict.fromkeys(neighbours, node))
            queue.extend(neighbours)
        path = [previous[self.centre]]
        while previous[path[-1]] != -1:
            path.append(previous[path[-1]])
        return path

    def _move_centre(self, node: int, moved_legs: list[int]) -> None:
        """Move the centre to the neighbour `node`, together with `moved_legs`."""
        start = self.centre
        remaining_legs = [leg for leg in self.legs[start] if leg not in moved_legs and leg not in self.legs[node]]
        if len(remaining_legs) < 2:
            self._merge_centre(node)
            return
        # With moved legs, split after merging the two tensors, where there is more cancellation.
        if moved_legs:
            self._merge_centre(node)
        core, leg = self._split_centre(remaining_legs)
        if not moved_legs:
            self._merge_centre(node)
        self.tensors[start], self.legs[start] = core, [*remaining_legs, leg]

    def _merge_centre(self, node: int) -> None:
        """Contract the centre into a neighbour, which becomes the centre."""
        tensor, legs = self.tensors.pop(self.centre), self.legs.pop(self.centre)
        (shared,) = set(legs) & set(self.legs[node])
        axes = legs.index(shared), self.legs[node].index(shared)
        length = tensor.shape[axes[0]]
        check_size([tensor.size // length, self.tensors[node].size // length], "a core on the new tree")
        self.tensors[node] = np.tensordot(tensor, self.tensors[node], axes)
        self.legs[node] = [leg for leg in legs + self.legs[node] if leg != shared]
        self.centre = node

    def _split_centre(self, legs: list[int]) -> tuple[Array, int]:
        names = self.legs[self.centre]
        others = [leg for leg in names if leg not in legs]
        tensor = self.tensors[self.centre].transpose([names.index(leg) for leg in legs + others])
        inner_shape, outer_shape = tensor.shape[: len(legs)], tensor.shape[len(legs) :]
        u, s, vt = svd(tensor.reshape(math.prod(inner_shape), -1))
        rank, leg = select_rank(s, self.tolerance), next(self.leg_ids)
        if self.max_rank is not None and rank > self.max_rank:
            raise ValueError(f"the change of tree needs a rank of {rank}, above the bound of {self.max_rank}")
        self.tensors[self.centre] = (s[:rank, None] * vt[:rank]).reshape(rank, *outer_shape)
        self.legs[self.centre] = [leg, *others]
        return u[:, :rank].reshape(*inner_shape, rank), leg
