"""A binary network laid out in three flat arrays, for the compiled loops."""

from collections.abc import Sequence

import numpy as np

from ot_ttn.arrays import Array
from ot_ttn.bases import Basis
from ot_ttn.tensor import Network

_BLOCK_ROW_COUNT = 256  # rows that go through the tree together, in vector instructions


class Packed:
    """The network whose leaves evaluate the functions `leaves` on these `columns` of x.

    A leaf's parameters are its map, breaks, origins and coefficients, the highest power first. Those of an interior
    node are its core. Each function of a node has a row in the message buffer, from the node's buffer offset on.
    """

    def __init__(self, columns: Sequence[int], leaves: Sequence[Basis], network: Network) -> None:
        from ot_ttn.model import compiled  # Numba is slow to import

        ranks, buffer_offsets = network.ranks, np.cumsum([0, *network.ranks])
        blocks, layout_rows, parameter_offset = [], [], 0
        for node, children in enumerate(network.tree.children):
            if children:
                core, (left, right) = network.cores[node], children
                if core.shape[0] < core.shape[1]:  # the matrix product contracts the larger child
                    core, left, right = core.swapaxes(0, 1), right, left
                blocks.append(core.ravel())
                layout_row = [buffer_offsets[left], ranks[left], buffer_offsets[right], ranks[right]]
            else:
                leaf = leaves[node]
                table = leaf.coefficients.swapaxes(0, 1)[..., ::-1]
                padding = max(compiled.CUBIC_COEFFICIENT_COUNT - table.shape[2], 0) if len(table) > 1 else 0
                table = np.pad(table, ((0, 0), (0, 0), (padding, 0)))
                map_parameters = [leaf.map.centre, leaf.map.scale, leaf.map.floor]
                blocks.append(np.r_[map_parameters, leaf.breaks, leaf.origins, table.ravel()])
                map_kind = ("affine", "asinh", "log").index(leaf.map.kind)
                layout_row = [columns[node], map_kind, len(table), table.shape[2]]
            layout_rows.append([*layout_row, ranks[node], parameter_offset, buffer_offsets[node]])
            parameter_offset += len(blocks[-1])
        layout = np.array(layout_rows, dtype=np.int64)
        self._compiled = compiled
        self._arrays = layout[: len(leaves)], layout[len(leaves) :], np.concatenate(blocks)
        self._message_count, self._output_count = int(buffer_offsets[-1]), network.outputs

    def __call__(self, x: Array) -> Array:
        """Return the values (rows, the network's outputs) at x (rows, inputs)."""
        values, up = (
            np.empty((len(x), self._output_count)),
            np.empty((self._message_count, min(len(x), _BLOCK_ROW_COUNT) or 1)),
        )
        self._compiled.evaluate_network(np.ascontiguousarray(x, dtype=float), *self._arrays, values, up)
        return values

    def evaluate_with_gradient(self, point: Array) -> tuple[Array, Array]:
        """Return the values (outputs,) at a point, and their derivatives (inputs, outputs)."""
        point = np.ascontiguousarray(point, dtype=float)
        values, up = np.empty((1, self._output_count)), np.empty((self._message_count, 1))
        gradient = np.zeros((len(point), self._output_count))
        self._compiled.evaluate_network(point[None], *self._arrays, values, up)
        self._compiled.evaluate_gradient(point, *self._arrays, up, gradient)
        return values[0], gradient
