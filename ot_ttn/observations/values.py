"""Observed values, some of which may be censored."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ot_ttn.arrays import Array
from ot_ttn.bases import Basis
from ot_ttn.data.columns import find_censoring_bound
from ot_ttn.observations.interface import MonotoneTransform


@dataclass(frozen=True, eq=False)
class ValueObservations:
    """The outputs `y` (count,) at the points `columns` (inputs, count)."""

    columns: Array
    y: Array

    @cached_property
    def censoring_bound(self) -> float | None:
        """The lower or upper bound on which many of the outputs lie, if there is one."""
        return find_censoring_bound(self.columns.T, self.y)

    def evaluate_factors(self, input_index: int, basis: Basis) -> Array:
        return basis(self.columns[input_index])

    def get_support(self, inputs: Sequence[int]) -> Array:
        return np.ones(len(self.y), bool)

    def apply_transform(self, transform: MonotoneTransform | None) -> Array:
        return self.y if transform is None else transform(self.y)

    def convert_residuals(self, residuals: Array, transform: MonotoneTransform) -> Array:
        return self.y - transform.invert(transform(self.y) - residuals)
