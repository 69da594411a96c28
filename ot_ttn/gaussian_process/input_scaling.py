"""The coordinates in which a Gaussian process measures distances between input rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ot_ttn.arrays import Array
from ot_ttn.bases import Marginal

_MAX_INPUT_COUNT = 100
_MIN_SOBOL_INDEX = 1e-3  # over the squared input count: an input that the model ignores may have a small effect


@dataclass(frozen=True, eq=False)
class InputScaling:
    """The columns `inputs`, by decreasing influence, are standardized and then multiplied by `inverse_lengths`."""

    inputs: Array
    medians: Array
    ranges: Array
    inverse_lengths: Array

    @staticmethod
    def from_sobol_indices(marginals: Sequence[Marginal], total_indices: Array) -> InputScaling:
        """Give each input a correlation length that falls with its entry of `total_indices` (inputs,)."""
        inputs = np.argsort(-total_indices, kind="stable")[:_MAX_INPUT_COUNT]
        medians, ranges = compute_medians_and_ranges([marginals[k] for k in inputs])
        effects = np.sqrt(total_indices[inputs] + _MIN_SOBOL_INDEX / len(inputs) ** 2)
        return InputScaling(inputs, medians, ranges, 2 * np.sqrt(effects / effects.sum()))

    def standardize(self, x: Array) -> Array:
        """Return columns (rows, selected inputs) of standard deviation near 0.3, with heavy tails compressed."""
        return np.arcsinh((x[:, self.inputs] - self.medians) / self.ranges)

    def __call__(self, x: Array) -> Array:
        return self.standardize(x) * self.inverse_lengths


def compute_medians_and_ranges(marginals: Sequence[Marginal]) -> tuple[Array, Array]:
    """Return each marginal's median, and its central 90 % range, or its full range where that is 0."""
    low, medians, high = np.array([marginal.quantile(np.array([0.05, 0.5, 0.95])) for marginal in marginals]).T
    return medians, np.where(high > low, high - low, [np.ptp(marginal.nodes) or 1 for marginal in marginals])
