"""The Cartesian product of points of some inputs and settings of the other inputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ot_ttn.arrays import Array
from ot_ttn.tensor.contraction import iter_row_blocks


@dataclass(frozen=True, eq=False)
class Grid:
    """Each row of `points` with each row of `settings`, which vary fastest. Both have a column for every input.

    The inputs in the mask `is_point_input` come from the point, and the others from the setting. A sum of univariate
    functions thus costs one evaluation per point and per setting, and not one per pair.
    """

    points: Array
    settings: Array
    is_point_input: Array

    @staticmethod
    def from_rows(x: Array) -> Grid:
        """Return the grid whose rows are those of x (rows, inputs)."""
        return Grid(x, np.zeros((1, x.shape[1])), np.ones(x.shape[1], bool))

    def select_inputs(self, inputs: Sequence[int]) -> Grid:
        return Grid(self.points[:, inputs], self.settings[:, inputs], self.is_point_input[list(inputs)])

    def evaluate(self, function: Callable[[Array], Array]) -> Array:
        """Return the values (points * settings, outputs) of `function`, which is called on blocks (rows, inputs)."""
        if self.is_point_input.all() and len(self.settings) == 1:
            return function(self.points)
        point_indices, setting_indices = np.indices((len(self.points), len(self.settings))).reshape(2, -1)
        blocks = []
        for rows in iter_row_blocks(len(point_indices), len(self.is_point_input) // 4 + 1):
            x = np.where(self.is_point_input, self.points[point_indices[rows]], self.settings[setting_indices[rows]])
            blocks.append(function(x))
        return np.vstack(blocks)
