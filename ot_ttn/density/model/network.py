"""Non-negative tree tensor networks of mass one.

Every node has a hidden state. Each matrix of a factored core holds the distribution of a child's state (rows) given its
parent's (columns), and a leaf's state selects one of its features. So the upward message of a marginalized subtree is
all ones.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ot_ttn.arrays import Array
from ot_ttn.density.model.leaves import Leaf
from ot_ttn.density.model.maps import Points
from ot_ttn.tensor.contraction import Factored, contract_downward, contract_upward
from ot_ttn.tensor.tree import Tree

MIN_DENSITY = 1e-300
_MAX_CHILDREN = 12  # a longer product of messages could underflow

Branches = list[tuple[int, Array]]  # a node's children, each with its matrix


@dataclass(frozen=True, eq=False)
class DensityNetwork:
    """`cores[node]` is empty for a leaf, and `root` is the distribution of the root's state."""

    tree: Tree
    leaves: tuple[Leaf, ...]
    cores: tuple[Factored, ...]
    root: Array

    @staticmethod
    def assemble(leaves: Sequence[Leaf], nodes: Mapping[int, Branches], root_node: int, root: Array) -> DensityNetwork:
        """Build the network whose interior nodes are the keys of `nodes`; leaves are identified by their index."""
        nodes = dict(nodes)
        for name in list(nodes):
            while len(nodes[name]) > _MAX_CHILDREN:
                extra_node = max(nodes) + 1
                nodes[extra_node], remaining = nodes[name][:_MAX_CHILDREN], nodes[name][_MAX_CHILDREN:]
                nodes[name] = [*remaining, (extra_node, np.eye(remaining[0][1].shape[1]))]
        tree, names = Tree.renumbered(
            {name: [child for child, _ in nodes[name]] for name in nodes}, root_node, len(leaves)
        )
        cores = tuple(Factored(tuple(matrix for _, matrix in nodes.get(name, ()))) for name in names)
        return DensityNetwork(tree, tuple(leaves), cores, root)

    @cached_property
    def columns(self) -> tuple[int, ...]:
        return tuple(sorted(column for leaf in self.leaves for column in leaf.columns))

    @cached_property
    def ranks(self) -> tuple[int, ...]:
        """The number of states of each node."""
        return (*map(len, self.leaves), *(self.cores[node].factors[0].shape[1] for node in self.tree.interior))

    @cached_property
    def width(self) -> int:
        """The entries per row that set the block length: those of a message, or a part of a wide leaf's monomials."""
        return max(*self.ranks, *(len(leaf.columns) ** 2 // 16 for leaf in self.leaves))

    @cached_property
    def state_probabilities(self) -> list[Array]:
        """The distribution of each node's state."""
        ones = [np.ones((rank, 1)) for rank in self.ranks]
        return [message[:, 0] for message in contract_downward(self.tree, self.cores, ones, self.root[:, None])]

    def contract(self, messages: Sequence[Array]) -> Array:
        """Return the expectation of a product of one function per leaf, from its features' expectations `messages`."""
        return self.root @ contract_upward(self.tree, self.cores, messages)[-1]

    def compute_log_density(self, points: Points) -> Array:
        messages, scales = zip(*(leaf.compute_densities(points) for leaf in self.leaves), strict=True)
        log_scale = np.sum(scales, axis=0)
        root_message = contract_upward(self.tree, self.cores, messages, log_scale)[-1]
        return log_scale + np.log(np.maximum(self.root @ root_message, MIN_DENSITY))

    def compute_probability(self, lower: Points, upper: Points) -> Array:
        return self.contract([leaf.compute_probabilities(lower, upper) for leaf in self.leaves])

    def draw_sample(self, size: int, rng: np.random.Generator) -> dict[int, Array]:
        """Return the values of each column at `size` random points: states are drawn from the root down."""
        states = {self.tree.root: _draw_states(self.root[:, None], np.zeros(size, int), rng)}
        for node in reversed(self.tree.interior):
            parent_states = states.pop(node)
            for child, matrix in zip(self.tree.children[node], self.cores[node].factors, strict=True):
                states[child] = _draw_states(matrix, parent_states, rng)
        return {
            column: values
            for index, leaf in enumerate(self.leaves)
            for column, values in zip(leaf.columns, leaf.draw_sample(states[index], rng), strict=True)
        }

    def reduce_to_columns(
        self, new_indices: Mapping[int, int], observed_values: Mapping[int, float]
    ) -> tuple[DensityNetwork | None, float]:
        """Return the network conditioned on `observed_values`, and the log-density of those values.

        The columns that are keys of `new_indices` are retained and renumbered, and the others are integrated out. The
        network is None if no column is retained or the values have zero density.
        """
        leaves: list[Leaf] = []
        nodes: dict[int, Branches] = {}
        likelihoods, log_density = [], 0.0
        # Per subtree: its highest retained node, and the distribution of that node's state given the subtree root's.
        reduced_subtrees: list[tuple[int, Array] | None] = []
        for leaf in self.leaves:
            reduced_leaf, log_densities = leaf.reduce_to_columns(new_indices, observed_values)
            if log_densities.max() == -np.inf:
                return None, -np.inf
            likelihoods.append(np.exp(np.maximum(log_densities - log_densities.max(), -200)))
            log_density += log_densities.max()
            reduced_subtrees.append(None if reduced_leaf is None else (len(leaves), np.eye(len(leaf))))
            leaves += [] if reduced_leaf is None else [reduced_leaf]
        for node in self.tree.interior:
            branches, product = [], np.ones(self.ranks[node])
            for child, matrix in zip(self.tree.children[node], self.cores[node].factors, strict=True):
                joint = likelihoods[child][:, None] * matrix
                product = product * joint.sum(axis=0)
                log_density += np.log(product.max())
                product = np.maximum(product / product.max(), 1e-150)
                if (subtree := reduced_subtrees[child]) is not None:
                    branches.append((subtree[0], subtree[1] @ (joint / joint.sum(axis=0))))
            likelihoods.append(product)
            if len(branches) > 1:
                nodes[node], branches = branches, [(node, np.eye(len(product)))]
            reduced_subtrees.append(branches[0] if branches else None)
        root = self.root * likelihoods[-1]
        log_density += np.log(root.sum())
        if reduced_subtrees[-1] is None:
            return None, log_density
        root_node, matrix = reduced_subtrees[-1]
        return DensityNetwork.assemble(leaves, nodes, root_node, matrix @ root / root.sum()), log_density


def _draw_states(matrix: Array, parents: Array, rng: np.random.Generator) -> Array:
    """Draw a row index of `matrix` per column in `parents`, in one search: column k's CDF is shifted by k."""
    count = len(matrix)
    shifted_cdfs = np.minimum(np.cumsum(matrix, axis=0), 1) + np.arange(matrix.shape[1])
    flat_indices = np.searchsorted(shifted_cdfs.T.ravel(), parents + rng.random(len(parents)), side="right")
    return np.clip(flat_indices - count * parents, 0, count - 1)
