"""Tree tensor networks with dense cores."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ot_ttn.arrays import Array, check_size
from ot_ttn.tensor.contraction import contract_upward, multiply_mode, send_up
from ot_ttn.tensor.tree import Tree


@dataclass(frozen=True, eq=False)
class Network:
    """A tensor of shape (N_0, ..., N_{d-1}, outputs), stored as one core per node of a tree.

    A leaf's core has shape (N, rank); an interior core has shape (children's ranks..., rank). The root's
    rank is the number of outputs. On orthonormal features, the tensor's Euclidean norm is the function's L2 norm.
    """

    tree: Tree
    cores: tuple[Array, ...]

    def __post_init__(self) -> None:
        # One memory layout, so that a copy sent to a worker or read from a file computes the same bits.
        cores = tuple(np.ascontiguousarray(core, dtype=float) for core in self.cores)
        object.__setattr__(self, "cores", cores)
        if len(cores) != len(self.tree):
            raise ValueError(f"a tree of {len(self.tree)} nodes needs as many cores, not {len(cores)}")
        for node, (core, children) in enumerate(zip(cores, self.tree.children, strict=True)):
            if core.shape[:-1] != (tuple(cores[child].shape[-1] for child in children) or core.shape[:1]):
                raise ValueError(
                    f"the core of node {node}, of shape {core.shape}, does not match the ranks of its children"
                )

    @staticmethod
    def random(tree: Tree, shape: Sequence[int], rank: int, rng: np.random.Generator, outputs: int = 1) -> Network:
        """Return a network of normal random cores of one rank, scaled so that the norm is of order 1."""
        ranks = [rank] * tree.root + [outputs]
        inner_shapes = [
            [ranks[child] for child in children] or [shape[node]] for node, children in enumerate(tree.children)
        ]
        for lengths in inner_shapes:
            check_size([*lengths, rank], "a core")
        cores = [rng.normal(size=(*s, r)) / math.sqrt(math.prod(s)) for s, r in zip(inner_shapes, ranks, strict=True)]
        return Network(tree, tuple(cores))

    @staticmethod
    def rank_one(tree: Tree, vectors: Sequence[Array]) -> Network:
        """Return the outer product of one vector per leaf."""
        interior_cores = [np.ones((1,) * (len(tree.children[node]) + 1)) for node in tree.interior]
        return Network(tree, (*(np.reshape(vector, (-1, 1)) for vector in vectors), *interior_cores))

    @property
    def leaves(self) -> tuple[Array, ...]:
        return self.cores[: self.tree.dimension]

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of features of each leaf."""
        return tuple(len(core) for core in self.leaves)

    @property
    def ranks(self) -> tuple[int, ...]:
        """The stored rank of each node; the last is the number of outputs."""
        return tuple(core.shape[-1] for core in self.cores)

    @property
    def outputs(self) -> int:
        return self.cores[-1].shape[-1]

    @property
    def complexity(self) -> int:
        """The representation complexity: the number of stored entries."""
        return sum(core.size for core in self.cores)

    def with_leaves(self, leaves: Sequence[Array]) -> Network:
        return Network(self.tree, (*leaves, *self.cores[self.tree.dimension :]))

    def with_outputs(self, matrix: Array) -> Network:
        """Return the network whose outputs are this one's times `matrix`, of shape (outputs, new outputs)."""
        return Network(self.tree, (*self.cores[:-1], self.cores[-1] @ matrix))

    def messages(self, features: Sequence[Array]) -> list[Array]:
        """Return the upward messages, from each leaf's features of shape (N, rows)."""
        leaves = [send_up(core, [values]) for core, values in zip(self.leaves, features, strict=True)]
        return contract_upward(self.tree, self.cores, leaves)

    def evaluate(self, features: Sequence[Array]) -> Array:
        """Return the values, of shape (outputs, rows), from each leaf's features of shape (N, rows)."""
        return self.messages(features)[-1]

    def inner(self, other: Network) -> Array:
        """Return the inner products between the outputs of this network and of `other`, on the same tree."""
        self._check_compatible(other)
        grams: list[Array] = []
        for core, other_core, children in zip(self.cores, other.cores, self.tree.children, strict=True):
            for axis, child in enumerate(children):
                other_core = multiply_mode(other_core, grams[child], axis)
            grams.append(core.reshape(-1, core.shape[-1]).T @ other_core.reshape(-1, other_core.shape[-1]))
        return grams[-1]

    def norm(self) -> float:
        """Return the Euclidean norm over all outputs."""
        return math.sqrt(max(0.0, np.trace(self.inner(self))))

    def stacked(self, other: Network) -> Network:
        """Return the network with this one's outputs, then those of `other`, on the same tree. Ranks are summed."""
        self._check_compatible(other)
        cores = [np.hstack(pair) for pair in zip(self.leaves, other.leaves, strict=True)]
        for node in self.tree.interior:
            first, second = self.cores[node], other.cores[node]
            shape = [a + b for a, b in zip(first.shape, second.shape, strict=True)]
            check_size(shape, "a core of the sum")
            cores.append(np.zeros(shape))
            cores[node][tuple(slice(length) for length in first.shape)] = first
            cores[node][tuple(slice(length, None) for length in first.shape)] = second
        return Network(self.tree, tuple(cores))

    def __add__(self, other: Network) -> Network:
        if self.outputs != other.outputs:
            raise ValueError(f"cannot add networks of {self.outputs} and {other.outputs} outputs")
        return self.stacked(other).with_outputs(np.tile(np.eye(self.outputs), (2, 1)))

    def __mul__(self, factor: float) -> Network:
        return self.with_outputs(factor * np.eye(self.outputs))

    __rmul__ = __mul__

    def __sub__(self, other: Network) -> Network:
        return self + other * -1.0

    def _check_compatible(self, other: Network) -> None:
        if self.tree != other.tree:
            raise ValueError("the networks are on different trees: convert one with change_tree")
        if self.shape != other.shape:
            raise ValueError(f"the networks have different shapes, {self.shape} and {other.shape}")
