"""One sweep of alternating optimization over the cores of a network."""

from collections.abc import Callable, Sequence

import numpy as np

from ot_ttn.arrays import Array
from ot_ttn.tensor.contraction import send_down, send_up
from ot_ttn.tensor.network import Network
from ot_ttn.tensor.orthogonal import move_centre, to_singular_form

# (node, messages, core) -> a better core. The row products of the messages, of shape (core.size, rows), are the
# functions that the core's entries multiply; they are orthonormal under the product of the marginals.
LocalSolver = Callable[[int, list[Array], Array], Array]


def sweep_cores(network: Network, features: Sequence[Array], solve: LocalSolver) -> Network:
    """Solve for each core once, from the root down. The network has one output; features have shape (N, rows)."""
    network = to_singular_form(network)[0]
    tree, cores, up = network.tree, list(network.cores), network.messages(features)

    def get_inputs(node: int) -> list[Array]:
        return [up[child] for child in tree.children[node]] or [features[node]]

    down = {tree.root: np.ones((1, features[0].shape[1]))}
    pending = [(tree.root, True)]
    while pending:
        node, is_entering = pending.pop()
        parent = tree.parents[node]
        if is_entering and parent >= 0:
            move_centre(tree, cores, parent, node)
            down[node] = send_down(cores[parent], get_inputs(parent), down[parent], tree.children[parent].index(node))
        if is_entering:
            cores[node] = solve(node, [*get_inputs(node), down[node]], cores[node])
            pending += [(node, False), *((child, True) for child in tree.children[node])]
        elif parent >= 0:
            move_centre(tree, cores, node, parent)
            up[node] = send_up(cores[node], get_inputs(node))
            del down[node]
    return Network(tree, tuple(cores))
