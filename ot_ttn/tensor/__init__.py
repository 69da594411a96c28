"""Dimension trees, tree tensor networks and their algebra. NumPy and SciPy only."""

from ot_ttn.tensor.convert import from_canonical, from_dense, to_dense
from ot_ttn.tensor.network import Network
from ot_ttn.tensor.orthogonal import alpha_ranks, orthonormalize, singular_values, truncate
from ot_ttn.tensor.reshape import change_tree
from ot_ttn.tensor.tree import Tree
from ot_ttn.tensor.tree_search import optimize_tree, rotate_tree

__all__ = [
    "Network",
    "Tree",
    "alpha_ranks",
    "change_tree",
    "from_canonical",
    "from_dense",
    "optimize_tree",
    "orthonormalize",
    "rotate_tree",
    "singular_values",
    "to_dense",
    "truncate",
]
