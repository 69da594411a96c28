"""Observed partial derivatives."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ot_ttn.arrays import Array
from ot_ttn.bases import Basis
from ot_ttn.observations.interface import MonotoneTransform

NEGLIGIBLE_FACTOR = 1e-30  # in place of 0, since some solvers divide a product by one of its factors


@dataclass(frozen=True, eq=False)
class DerivativeObservations:
    """The `derivatives` (count,) by the inputs `input_indices`, at the points `columns` (inputs, count).

    Each is observed times its entry of `steps`, a typical change of that input, so that its unit is the output's.
    """

    columns: Array
    y: Array
    input_indices: Array
    derivatives: Array
    steps: Array

    def evaluate_factors(self, input_index: int, basis: Basis) -> Array:
        factors, mask = basis(self.columns[input_index]), self.input_indices == input_index
        if mask.any():
            derivatives = basis.compute_derivative(self.columns[input_index, mask])
            factors[:, mask] = derivatives * self.steps[mask] + NEGLIGIBLE_FACTOR
        return factors

    def get_support(self, inputs: Sequence[int]) -> Array:
        return np.isin(self.input_indices, inputs)

    def apply_transform(self, transform: MonotoneTransform | None) -> Array:
        changes = self.derivatives * self.steps
        return changes if transform is None else transform.compute_derivative(self.y) * changes

    def convert_residuals(self, residuals: Array, transform: MonotoneTransform) -> Array:
        return residuals / transform.compute_derivative(self.y)
