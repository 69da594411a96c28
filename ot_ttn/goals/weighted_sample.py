"""Weighted points that represent the standard normal distribution."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ot_ttn.arrays import Array

Margin = Callable[[Array], Array]  # standard normal rows (count, dimension) -> (count,), negative in the region


@dataclass(frozen=True, eq=False)
class WeightedSample:
    """`points` (count, dimension), the probability `weights` (count,) that each represents, and their `margins`."""

    points: Array
    weights: Array
    margins: Array

    @staticmethod
    def concatenate(samples: Sequence[WeightedSample]) -> WeightedSample:
        return WeightedSample(
            np.concatenate([sample.points for sample in samples]),
            np.concatenate([sample.weights for sample in samples]),
            np.concatenate([sample.margins for sample in samples]),
        )

    def select(self, mask: Array) -> WeightedSample:
        return WeightedSample(self.points[mask], self.weights[mask], self.margins[mask])

    def compute_quantile(self, probability: float, margins: Array | None = None) -> float:
        """Return a quantile of the margins, or of other `margins` at the same points."""
        margins = self.margins if margins is None else margins
        order = np.argsort(margins)
        return float(margins[order[np.cumsum(self.weights[order[:-1]]).searchsorted(probability)]])

    def compute_region_weights(self, tail: float | None) -> tuple[float, Array]:
        """Return the margin that bounds the region, and the weights (count,) with 0 outside it.

        The region is that of negative margins or, with `tail`, the lowest margins of that total probability.
        """
        if tail is None:
            return 0.0, self.weights * (self.margins < 0)
        limit = self.compute_quantile(tail)
        below, tied = self.weights * (self.margins < limit), self.weights * (self.margins == limit)
        return limit, below + tied * max(tail - below.sum(), 0.0) / max(tied.sum(), tail)


def compute_standard_error(terms: Array) -> float:
    """Return the standard error of the sum of independent `terms` (count,)."""
    return float(terms.std() * np.sqrt(len(terms)))
