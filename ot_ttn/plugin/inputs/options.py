"""Validation of the expert keywords of the regression, and their conversion to the learner's options."""

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from ot_ttn.arrays import check_size
from ot_ttn.bases import Basis, Family
from ot_ttn.plugin.inputs.arguments import read_count, read_index
from ot_ttn.plugin.inputs.training import Training
from ot_ttn.regression import SELECTIONS, SOLVERS, Options
from ot_ttn.tensor import Tree

_MAX_CHILD_COUNT = 12
_TREE_BUILDERS = {"balanced": Tree.balanced, "linear": Tree.linear, "star": Tree.star}


def read_options(
    training: Training,
    effort: Any,
    tree: Any,
    ranks: Any,
    max_rank: Any,
    bases: Any,
    max_degree: Any,
    solver: Any,
    selection: Any,
) -> Options:
    """See `TreeTensorAlgorithm` for their meaning."""
    names = training.input_names
    rank_limit = None if max_rank is None else read_count(max_rank, "max_rank")
    if tree is None and ranks is not None:
        if not isinstance(ranks, numbers.Number):
            raise ValueError("a list of ranks needs a tree, whose nodes it follows")
        tree = "balanced"
    fixed_tree = None if tree is None else _read_tree(tree, names)
    if fixed_tree is not None and fixed_tree.arity > _MAX_CHILD_COUNT:
        raise ValueError(f"a node of tree has {fixed_tree.arity} children; the limit is {_MAX_CHILD_COUNT}")
    return Options(
        effort=read_count(effort, "effort"),
        tree=fixed_tree,
        ranks=None if fixed_tree is None or ranks is None else _read_ranks(ranks, fixed_tree, rank_limit),
        max_rank=rank_limit,
        bases=None if bases is None else _read_bases(bases, training),
        max_degree=None if max_degree is None else read_count(max_degree, "max_degree"),
        solver=_read_choice(solver, "solver", SOLVERS),
        selection=_read_choice(selection, "selection", SELECTIONS),
    )


def _read_choice(value: Any, label: str, choices: Sequence[str]) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{label} must be one of {list(choices)}, not a {type(value).__name__}")
    if value not in choices:
        raise ValueError(f"{label} must be one of {list(choices)}, not {value!r}")
    return value


def _read_tree(tree: Any, names: Sequence[str]) -> Tree:
    if isinstance(tree, str):
        return _TREE_BUILDERS[_read_choice(tree, "tree", list(_TREE_BUILDERS))](len(names))
    if isinstance(tree, list | tuple):
        groups = list(tree)
        pending = [groups]
        while pending:
            group = pending.pop()
            for k, item in enumerate(group):
                if isinstance(item, list | tuple):
                    group[k] = list(item)
                    pending.append(group[k])
                else:
                    group[k] = read_index(item, names, "input")
        tree = Tree.from_nested(groups)
    if not isinstance(tree, Tree):
        raise TypeError(
            f"tree must be a Tree, nested lists or one of {list(_TREE_BUILDERS)}, not a {type(tree).__name__}"
        )
    if tree.dimension != len(names):
        raise ValueError(f"the tree has {tree.dimension} leaves, but there are {len(names)} inputs")
    return tree


def _read_ranks(ranks: Any, tree: Tree, max_rank: int | None) -> tuple[int, ...]:
    """One rank per node. The root's may be omitted: the number of outputs sets it."""
    given_ranks = list(ranks) if np.ndim(ranks) else [ranks] * tree.root
    if len(given_ranks) not in (tree.root, len(tree)):
        raise ValueError(f"ranks must have one entry for each of the tree's {len(tree)} nodes, not {len(given_ranks)}")
    node_ranks = (*(read_count(rank, "a rank", maximum=max_rank) for rank in given_ranks), 1)[: len(tree)]
    for node in tree.interior:
        check_size([node_ranks[member] for member in (*tree.children[node], node)], "a core of these ranks")
    return node_ranks


def _read_bases(bases: Any, training: Training) -> tuple[Basis | None, ...]:
    count = len(training.input_names)
    families = list(bases) if isinstance(bases, list | tuple) else [bases] * count
    for family in families:
        if isinstance(family, type) or not (family is None or isinstance(family, Family)):
            raise TypeError(f"bases must hold families, such as Polynomials() or Splines(), not {family!r}")
    if len(families) != count:
        raise ValueError(f"bases must have one entry for each of the {count} inputs, not {len(families)}")
    pairs = zip(families, training.marginals, strict=True)
    return tuple(None if family is None else family.build(marginal) for family, marginal in pairs)
