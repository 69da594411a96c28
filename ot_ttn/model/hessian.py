"""The second derivatives of a network at a point."""

from collections.abc import Sequence

import numpy as np

from ot_ttn.arrays import Array
from ot_ttn.bases import Basis
from ot_ttn.tensor import Network
from ot_ttn.tensor.contraction import contract_downward, contract_upward, iter_row_blocks


def compute_network_hessian(leaves: Sequence[Basis], network: Network, point: Array) -> Array:
    """Return shape (leaves, leaves, outputs). Each column of the messages gives the gradient of one derivative."""
    tables = [
        (leaf(x), leaf.compute_derivative(x), leaf.compute_derivative(x, 2))
        for leaf, x in zip(leaves, point[:, None], strict=True)
    ]
    tree, cores, leaf_count, identity = network.tree, network.cores, len(leaves), np.eye(network.outputs)
    input_indices, output_indices = np.divmod(np.arange(leaf_count * network.outputs), network.outputs)
    hessian: Array = np.empty((leaf_count, len(input_indices)))
    for block in iter_row_blocks(len(input_indices), sum(network.ranks) + max(core.size for core in cores) // 4):
        is_differentiated = input_indices[block] == np.arange(leaf_count)[:, None]
        messages = [
            np.where(mask, derivatives, values)
            for mask, (values, derivatives, _) in zip(is_differentiated, tables, strict=True)
        ]
        down = contract_downward(
            tree, cores, contract_upward(tree, cores, messages), identity[:, output_indices[block]]
        )
        for k, (_, derivatives, curvatures) in enumerate(tables):
            hessian[k, block] = np.where(is_differentiated[k], curvatures.T.dot(down[k]), derivatives.T.dot(down[k]))
    hessian = hessian.reshape(leaf_count, leaf_count, -1)
    return (hessian + hessian.swapaxes(0, 1)) / 2
