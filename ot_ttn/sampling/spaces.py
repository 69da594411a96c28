"""Linear spaces, and draws from their Christoffel density.

For m functions that are orthonormal under a distribution, that density is k(x) / m times its density, where k is the
sum of their squares. Least squares on such draws, weighted by 1 / k, is stable with of order m log m points.
"""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from ot_ttn.arrays import Array
from ot_ttn.data.draws import resample_indices

Functions = Callable[[Array], Array]  # points -> values of shape (functions, points)


class Space(Protocol):
    dimension: int

    def draw_points(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return Christoffel draws (count, inputs), and the orthonormal functions there (dimension, count)."""


class UnivariateSpace:
    """Orthonormal functions of one variable, each with the density that is its square times the variable's.

    Its distribution is given by cells, from `lows` to `highs`, with their `probabilities`. An atom has no width.
    """

    def __init__(self, functions: Functions, lows: Array, highs: Array, probabilities: Array) -> None:
        self.functions, self._lows, self._widths = functions, lows, highs - lows
        self._cdfs = np.cumsum(functions((lows + highs) / 2) ** 2 * probabilities, axis=1)
        self._cdfs /= self._cdfs[:, -1:]

    def draw_points(self, function_indices: Array, rng: np.random.Generator) -> Array:
        """Return one draw from the density of each function in `function_indices` (count,)."""
        stacked = self._cdfs + np.arange(len(self._cdfs))[:, None]  # so that one search serves all functions
        cells = stacked.ravel().searchsorted(function_indices + rng.random(len(function_indices)), "right") % len(
            self._lows
        )
        return self._lows[cells] + self._widths[cells] * rng.random(len(function_indices))


class ProductSpace:
    """Products of one function of each factor: `indices` has shape (dimension, inputs).

    The Christoffel density is then a mixture of product densities, one per function, and is drawn from directly.
    """

    def __init__(self, factors: Sequence[UnivariateSpace], indices: Array) -> None:
        self._factors, self._indices, self.dimension = factors, indices, len(indices)

    def draw_points(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        components = rng.permutation(np.resize(rng.permutation(self.dimension), count))
        x, values = np.empty((count, len(self._factors))), np.ones((self.dimension, count))
        for k, (factor, indices) in enumerate(zip(self._factors, self._indices.T, strict=True)):
            x[:, k] = factor.draw_points(indices[components], rng)
            is_varying = indices > 0  # the first function is 1
            values[is_varying] *= factor.functions(x[:, k])[indices[is_varying]]
        return x, values


class PooledSpace:
    """Any orthonormal functions, known by their `values` on a pool of `points` with these `probabilities`."""

    def __init__(self, points: Array, probabilities: Array, values: Array) -> None:
        self._points, self._values, self.dimension = points, values, len(values)
        self._weights = probabilities * np.einsum("fp,fp->p", values, values)

    @staticmethod
    def from_principal_components(
        points: Array, probabilities: Array, values: Array, max_count: int, min_mean_square: float
    ) -> PooledSpace:
        """Span the principal components of any functions: up to `max_count`, of mean square over `min_mean_square`."""
        squares, directions = np.linalg.eigh((values * probabilities) @ values.T)
        count = int(np.clip(np.count_nonzero(squares > max(min_mean_square, 1e-13 * squares[-1])), 1, max_count))
        return PooledSpace(points, probabilities, (directions[:, -count:] / np.sqrt(squares[-count:])).T @ values)

    def draw_points(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        rows = resample_indices(self._weights, count, rng)
        return self._points[rows], self._values[:, rows]
