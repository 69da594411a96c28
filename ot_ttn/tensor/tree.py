"""Dimension trees."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Tree:
    """A tree of any arity over the leaves 0 to d - 1.

    Nodes are numbered leaves first, children before their parent, so the root is last and a loop over
    the nodes is an upward pass. `children[node]` is empty for a leaf.

    >>> Tree.from_nested([[0, 2], 1]).children
    ((), (), (), (0, 2), (3, 1))
    """

    children: tuple[tuple[int, ...], ...]

    def __post_init__(self) -> None:
        child_nodes = sorted(child for children in self.children for child in children)
        is_ordered = all(len(self.children[node]) > 1 and max(self.children[node]) < node for node in self.interior)
        if not self.children or child_nodes != list(range(self.root)) or not is_ordered:
            raise ValueError("a tree lists its leaves first, then nodes of two or more earlier nodes, each used once")

    @staticmethod
    def from_nested(groups: Any) -> Tree:
        """Return the tree of nested lists of leaves, such as `[[0, 2], [1, 3, 4]]`."""
        pending, leaves = [(-1, groups)], []
        children: dict[int, list[int]] = {}
        while pending:
            parent, item = pending.pop()
            while isinstance(item, Sequence) and not isinstance(item, str) and len(item) == 1:
                item = item[0]
            siblings = children.setdefault(parent, [])
            if isinstance(item, Sequence) and not isinstance(item, str):
                siblings.append(name := -1 - len(children))
                children[name] = []
                pending.extend((name, part) for part in reversed(item))
            else:
                leaves.append(operator.index(item))
                siblings.append(leaves[-1])
        if sorted(leaves) != list(range(len(leaves))) or not all(children.values()):
            raise ValueError(f"a tree must hold each of 0 to d - 1 once, and no empty group; it holds {sorted(leaves)}")
        return Tree.renumbered(children, children[-1][0], len(leaves))[0]

    @staticmethod
    def renumbered(children: Mapping[int, Sequence[int]], root: int, dimension: int) -> tuple[Tree, list[int]]:
        """Return the tree whose interior nodes are the keys of `children`, and the old index of each of its nodes."""
        pending, preorder = [root], []
        while pending:
            node = pending.pop()
            if children.get(node):
                preorder.append(node)
                pending.extend(children[node])
        names = [*range(dimension), *reversed(preorder)]
        new_index = {name: node for node, name in enumerate(names)}
        return Tree(tuple(tuple(new_index[child] for child in children.get(name, ())) for name in names)), names

    @staticmethod
    def balanced(dimension: int, arity: int = 2) -> Tree:
        """Split the leaves recursively into `arity` near-equal groups."""
        if arity < 2:
            raise ValueError(f"the arity must be at least 2, not {arity}")

        def split(leaves: Any) -> Any:
            parts = np.array_split(leaves, min(arity, len(leaves)))
            return [split(part) if len(part) > 1 else part[0] for part in parts]

        return Tree.from_nested(split(np.arange(dimension)))

    @staticmethod
    def linear(dimension: int) -> Tree:
        """Add one leaf at a time: the tensor train."""
        interior_nodes = tuple((dimension + leaf - 2 if leaf > 1 else 0, leaf) for leaf in range(1, dimension))
        return Tree(((),) * dimension + interior_nodes)

    @staticmethod
    def star(dimension: int) -> Tree:
        """All leaves under the root: the Tucker format."""
        return Tree.from_nested(list(range(dimension)))

    @staticmethod
    def random(dimension: int, rng: np.random.Generator, arity: int = 2) -> Tree:
        """Repeatedly merge two to `arity` random subtrees."""
        children: list[tuple[int, ...]] = [()] * dimension
        subtree_roots = list(range(dimension))
        while len(subtree_roots) > 1:
            count = min(len(subtree_roots), int(rng.integers(2, arity + 1)))
            children.append(tuple(subtree_roots.pop(rng.integers(len(subtree_roots))) for _ in range(count)))
            subtree_roots.append(len(children) - 1)
        return Tree(tuple(children))

    def __len__(self) -> int:
        return len(self.children)

    @cached_property
    def dimension(self) -> int:
        """The number of leaves."""
        return self.children.count(())

    @property
    def arity(self) -> int:
        """The maximum number of children of a node."""
        return max(map(len, self.children))

    @property
    def root(self) -> int:
        return len(self.children) - 1

    @property
    def interior(self) -> range:
        """The nodes that have children, from the bottom up."""
        return range(self.dimension, len(self.children))

    @cached_property
    def parents(self) -> tuple[int, ...]:
        """The parent of each node; -1 for the root."""
        parent = {child: node for node in self.interior for child in self.children[node]}
        return tuple(parent.get(node, -1) for node in range(len(self)))

    @cached_property
    def groups(self) -> tuple[frozenset[int], ...]:
        """The leaves under each node."""
        groups = [frozenset([leaf]) for leaf in range(self.dimension)]
        for node in self.interior:
            groups.append(frozenset().union(*(groups[child] for child in self.children[node])))
        return tuple(groups)

    def lineage(self, node: int) -> list[int]:
        """Return the nodes from `node` up to the root."""
        nodes = [node]
        while nodes[-1] != self.root:
            nodes.append(self.parents[nodes[-1]])
        return nodes

    def path(self, start: int, end: int) -> list[int]:
        """Return the nodes from `start` to `end`, both included."""
        up, down = self.lineage(start), self.lineage(end)
        common_count = len(set(up) & set(down))
        return up[: len(up) - common_count + 1] + down[: len(down) - common_count][::-1]

    def exchanged(self, pairs: Iterable[tuple[int, int]]) -> Tree:
        """Return the tree with the subtrees of each pair swapped. Neither subtree may contain the other."""
        replacements = {a: b for pair in pairs for a, b in (pair, pair[::-1])}
        children = {node: [replacements.get(child, child) for child in self.children[node]] for node in self.interior}
        return Tree.renumbered(children, self.root, self.dimension)[0]

    def nested(self) -> Any:
        """Return the nested lists that `from_nested` takes."""
        items: list[Any] = list(range(self.dimension))
        for node in self.interior:
            items.append([items[child] for child in self.children[node]])
        return items[-1]
