"""The leaves of a density network. The features of a leaf are distributions on its columns.

Densities are taken against Lebesgue measure on continuous columns and counting measure on discrete ones. Messages
have shape (features, rows).
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ot_ttn.arrays import Array
from ot_ttn.density.model.boxes import compute_normal_box_probability
from ot_ttn.density.model.maps import ColumnMap, Points

LOG_SQRT_TWO_PI = 0.5 * np.log(2 * np.pi)


@dataclass(frozen=True, eq=False)
class GaussianLeaf:
    """Gaussians on the scores of m increasing `columns`: `means` (features, m), `covariances` (features, m, m)."""

    columns: tuple[int, ...]
    maps: tuple[ColumnMap, ...]
    means: Array
    covariances: Array

    def __len__(self) -> int:
        return len(self.means)

    @cached_property
    def cholesky(self) -> Array:
        return np.linalg.cholesky(self.covariances)

    @cached_property
    def whitening(self) -> Array:
        """The inverses of the Cholesky factors."""
        return np.linalg.inv(self.cholesky)

    @cached_property
    def precisions(self) -> Array:
        return self.whitening.mT @ self.whitening

    @cached_property
    def coefficients(self) -> Array:
        """The features' log-densities of the scores are `coefficients @ compute_monomials(scores)`."""
        size = len(self.columns)
        natural_means = np.einsum("kij,kj->ki", self.precisions, self.means)
        log_volume = np.log(np.einsum("kii->ki", self.cholesky)).sum(axis=1) + size * LOG_SQRT_TWO_PI
        quadratic = (self.precisions * (np.eye(size) / 2 - 1))[:, np.tri(size, dtype=bool)]
        return np.column_stack([-0.5 * (natural_means * self.means).sum(axis=1) - log_volume, natural_means, quadratic])

    def compute_densities(self, points: Points) -> tuple[Array, Array]:
        """Return the features' densities, as a message and the logarithm of its scale on each row."""
        scores, log_derivatives = zip(*map(points.compute_scores, self.columns, self.maps, strict=True), strict=True)
        message = self.coefficients @ compute_monomials(np.array(scores))
        max_log_density = message.max(axis=0)
        message -= max_log_density
        return np.exp(np.maximum(message, -200, out=message), out=message), max_log_density + sum(log_derivatives)

    def compute_probabilities(self, lower: Points, upper: Points) -> Array:
        """Return each feature's probability of the boxes."""
        low, high = (
            np.array([corners.compute_scores(*pair)[0] for pair in zip(self.columns, self.maps, strict=True)])
            for corners in (lower, upper)
        )
        return compute_normal_box_probability(self.means, self.covariances, low, high)

    def draw_sample(self, features: Array, rng: np.random.Generator) -> Array:
        """Return one point from each of the given features: shape (columns, rows)."""
        scores = rng.standard_normal((len(features), len(self.columns)))
        if len(self.columns) == 1:
            scores *= self.cholesky[features, 0]
        else:
            for feature in np.unique(features):
                rows = np.flatnonzero(features == feature)
                scores[rows] = scores[rows] @ self.cholesky[feature].T
        scores += self.means[features]
        return np.array([column_map.inverse(z) for column_map, z in zip(self.maps, scores.T, strict=True)])

    def reduce_to_columns(
        self, new_indices: Mapping[int, int], observed_values: Mapping[int, float]
    ) -> tuple[Leaf | None, Array]:
        """Return the leaf conditioned on `observed_values`, and each feature's log-density of those values.

        The leaf retains the columns that are keys of `new_indices`, renumbered.
        """
        retained = sorted(
            (k for k, column in enumerate(self.columns) if column in new_indices),
            key=lambda k: new_indices[self.columns[k]],
        )
        observed = [k for k, column in enumerate(self.columns) if column in observed_values]
        means, covariances = self.means[:, retained], self.covariances[:, retained][:, :, retained]
        log_density = np.zeros(len(self))
        if observed:
            scores, log_derivatives = np.hstack(
                [self.maps[k].forward(np.array([observed_values[self.columns[k]]])) for k in observed]
            )
            whitening = np.linalg.inv(np.linalg.cholesky(self.covariances[:, observed][:, :, observed]))
            residuals = np.einsum("kij,kj->ki", whitening, scores - self.means[:, observed])
            loadings = self.covariances[:, retained][:, :, observed] @ whitening.mT
            means = means + np.einsum("kij,kj->ki", loadings, residuals)
            covariances = covariances - loadings @ loadings.mT
            terms = np.log(np.einsum("kii->ki", whitening)) - residuals**2 / 2 - LOG_SQRT_TWO_PI + log_derivatives
            log_density = terms.sum(axis=1)
        columns, maps = tuple(new_indices[self.columns[k]] for k in retained), tuple(self.maps[k] for k in retained)
        return (GaussianLeaf(columns, maps, means, covariances) if retained else None), log_density


@dataclass(frozen=True, eq=False)
class DiscreteLeaf:
    """One feature for each of the increasing `levels` of a column: all the mass on that level."""

    column: int
    levels: Array

    def __len__(self) -> int:
        return len(self.levels)

    @property
    def columns(self) -> tuple[int, ...]:
        return (self.column,)

    @cached_property
    def tolerance(self) -> float:
        """The largest distance at which a value matches a level, so that 0.1 + 0.2 matches 0.3."""
        return 1e-6 * float(np.diff(self.levels).min() if len(self) > 1 else abs(self.levels[0]) or 1e-100)

    def compute_indicators(self, values: Array) -> Array:
        return (np.abs(values - self.levels[:, None]) <= self.tolerance).astype(float)

    def compute_densities(self, points: Points) -> tuple[Array, Array]:
        message = self.compute_indicators(points.values[self.column])
        return message, np.where(message.any(axis=0), 0.0, -np.inf)

    def compute_probabilities(self, lower: Points, upper: Points) -> Array:
        """Boxes are open below and closed above."""
        levels = self.levels[:, None] - self.tolerance
        return ((levels > lower.values[self.column]) & (levels <= upper.values[self.column])).astype(float)

    def draw_sample(self, features: Array, rng: np.random.Generator) -> Array:
        return self.levels[None, features]

    def reduce_to_columns(
        self, new_indices: Mapping[int, int], observed_values: Mapping[int, float]
    ) -> tuple[Leaf | None, Array]:
        if self.column in observed_values:
            return None, np.where(self.compute_indicators(np.array([observed_values[self.column]]))[:, 0], 0.0, -np.inf)
        return (DiscreteLeaf(new_indices[self.column], self.levels) if self.column in new_indices else None), np.zeros(
            len(self)
        )


Leaf = GaussianLeaf | DiscreteLeaf


def compute_monomials(scores: Array) -> Array:
    """Return 1, the scores, then their products in lower-triangular order: shape (count, rows)."""
    size = len(scores)
    table = np.empty((1 + size * (size + 3) // 2, scores.shape[1]))
    table[0], table[1 : size + 1] = 1, scores
    for k in range(size):
        start = 1 + size + k * (k + 1) // 2
        np.multiply(scores[: k + 1], scores[k], out=table[start : start + k + 1])
    return table
