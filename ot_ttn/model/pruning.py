"""Operations on the leaves of a network: integrating them out, adding inactive ones, and products."""

from collections.abc import Sequence

import numpy as np

from ot_ttn.arrays import Array
from ot_ttn.tensor import Network, Tree, change_tree
from ot_ttn.tensor.contraction import multiply_mode


def keep_leaves(network: Network, leaves: Sequence[int]) -> Network:
    """Return the network of one or more `leaves`, in this order, with every other leaf held at its first feature.

    On orthonormal features that start with the constant, this is the conditional expectation.
    """
    tree = network.tree
    # For each node with a retained leaf below it, the node of the new tree that sends its message.
    senders = {leaf: position for position, leaf in enumerate(leaves)}
    cores = {position: network.cores[leaf] for leaf, position in senders.items()}
    means = {leaf: core[0] for leaf, core in enumerate(network.leaves) if leaf not in senders}
    children = {}
    for node in tree.interior:
        core = network.cores[node]
        for axis, child in reversed(list(enumerate(tree.children[node]))):
            if child in means:
                core = multiply_mode(core, means[child][None], axis).squeeze(axis)
        child_senders = [senders[child] for child in tree.children[node] if child in senders]
        if not child_senders:
            means[node] = core
        elif len(child_senders) == 1:
            senders[node], cores[child_senders[0]] = child_senders[0], cores[child_senders[0]] @ core
        else:
            senders[node], cores[node], children[node] = node, core, child_senders
    pruned, old_ids = Tree.renumbered(children, senders[tree.root], len(leaves))
    return Network(pruned, tuple(cores[node_id] for node_id in old_ids))


def add_inactive_leaves(network: Network, leaves: Sequence[int], dimension: int) -> Network:
    """Return a network of `dimension` leaves: those of `network` at the indices `leaves`, and constant ones."""
    if list(leaves) == list(range(dimension)):
        return network
    if others := sorted(set(range(dimension)) - set(leaves)):
        network = multiply_networks(network, Network.rank_one(Tree.balanced(len(others)), [np.ones(1)] * len(others)))
    return keep_leaves(network, np.argsort([*leaves, *others]).tolist())


def multiply_networks(first: Network, second: Network) -> Network:
    """Return the product of two functions of different inputs: the leaves of `first`, then those of `second`."""
    dimension = first.tree.dimension + second.tree.dimension
    children: dict[int, list[int]] = {}
    cores: dict[int, Array] = {}
    roots = []
    for network, start in ((first, 0), (second, first.tree.dimension)):
        tree = network.tree
        old_ids = [*range(start, start + tree.dimension), *(dimension + start + k for k in range(len(tree.interior)))]
        children |= {old_ids[node]: [old_ids[child] for child in tree.children[node]] for node in tree.interior}
        cores |= dict(zip(old_ids, network.cores, strict=True))
        roots.append(old_ids[-1])
    children[-1], cores[-1] = roots, np.eye(first.outputs)[:, None]
    tree, old_ids = Tree.renumbered(children, -1, dimension)
    return Network(tree, tuple(cores[node_id] for node_id in old_ids))


def binarize_network(network: Network) -> Network:
    """Return the network with each node of more than two children split in halves."""
    tree = network.tree
    children = {node: list(tree.children[node]) for node in tree.interior}
    wide_nodes = [node for node in children if len(children[node]) > 2]
    if not wide_nodes:
        return network
    for node in wide_nodes:
        members = children[node]
        while len(members) > 2:
            node_id = tree.dimension + len(children)
            children[node_id] = [members.pop(0), members.pop(0)]
            members.append(node_id)
    return change_tree(network, Tree.renumbered(children, tree.root, tree.dimension)[0], tolerance=1e-15)
