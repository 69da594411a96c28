"""Weighted designs for a linear space: plain Christoffel draws, and their boosted form.

After Haberstich, Nouy and Perrin, "Boosted optimal weighted least-squares": draw many points, remove most of them
greedily, and draw again for as long as the Gram matrix is far from the identity.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ot_ttn.arrays import Array
from ot_ttn.sampling.spaces import Space

MAX_IDENTITY_DISTANCE = 0.9  # the distance from the identity, in spectral norm, within which a Gram matrix is accepted
_MAX_ROUND_COUNT = 4
_SOFTENING = 0.2
_MAX_SHORTLIST_SIZE = 400  # the most removals that are weighed against one another


@dataclass(frozen=True, eq=False)
class Design:
    """Points (count, inputs), and the orthonormal functions of a space there (functions, count)."""

    points: Array
    values: Array

    def __len__(self) -> int:
        return len(self.points)

    @cached_property
    def weights(self) -> Array:
        """The inverse of the Christoffel density, scaled to a sum of 1."""
        weights = 1 / np.einsum("fp,fp->p", self.values, self.values)
        return weights / weights.sum()

    @cached_property
    def gram(self) -> Array:
        weighted = self.values * np.sqrt(self.weights)
        return weighted @ weighted.T

    @cached_property
    def spectrum(self) -> Array:
        return np.linalg.eigvalsh(self.gram)

    @property
    def identity_distance(self) -> float:
        """The distance of the Gram matrix from the identity, in spectral norm."""
        return float(np.abs(self.spectrum - 1).max())

    def concatenate(self, other: Design) -> Design:
        return Design(np.vstack([self.points, other.points]), np.hstack([self.values, other.values]))

    def remove_points(self, removed: Array) -> Design:
        return Design(np.delete(self.points, removed, axis=0), np.delete(self.values, removed, axis=1))


def draw_christoffel_design(space: Space, size: int, rng: np.random.Generator) -> Design:
    return Design(*space.draw_points(size, rng))


def draw_boosted_design(space: Space, size: int, rng: np.random.Generator) -> Design:
    """Return `size` points whose Gram matrix is within `MAX_IDENTITY_DISTANCE` of the identity, if possible."""
    extra_count = _count_extra_draws(space)
    best = design = _thin_design(draw_christoffel_design(space, size + extra_count, rng), size)
    for _ in range(_MAX_ROUND_COUNT):
        if best.identity_distance <= MAX_IDENTITY_DISTANCE:
            break
        design = _thin_design(design.concatenate(draw_christoffel_design(space, extra_count, rng)), size)
        best = min(best, design, key=lambda candidate: candidate.identity_distance)
    return best


def extend_until_stable(space: Space, evaluated: Design, rng: np.random.Generator) -> Design:
    """Return the `evaluated` points, then as few more as keep the Gram matrix's least eigenvalue above 0.1."""

    def is_stable(design: Design) -> bool:
        return len(design) >= space.dimension and design.spectrum[0] >= 1 - MAX_IDENTITY_DISTANCE

    if is_stable(evaluated):
        return evaluated
    design = evaluated.concatenate(draw_christoffel_design(space, _count_extra_draws(space) + 2 * space.dimension, rng))
    design = _thin_design(design, len(evaluated) + 2 * space.dimension, len(evaluated))
    while True:
        smaller = _thin_design(design, max(len(design) - 1 - len(design) // 50, len(evaluated)), len(evaluated))
        if not is_stable(smaller):
            return design
        design = smaller


def _thin_design(design: Design, size: int, fixed_count: int = 0) -> Design:
    """Remove points, a few at a time, each time those whose removal most improves the Gram matrix.

    The first `fixed_count` points are never removed.
    """
    while (excess := len(design) - size) > 0:
        design = design.remove_points(
            _select_removals(design, min(-(-excess // 3), -(-len(design) // 8), _MAX_SHORTLIST_SIZE // 2), fixed_count)
        )
    return design


def _count_extra_draws(space: Space) -> int:
    return max(100, math.ceil(space.dimension * math.log(space.dimension)))


def _select_removals(design: Design, count: int, fixed_count: int) -> Array:
    """Return the indices of the points to remove, by a quadratic model of a potential of the Gram matrix.

    The potential sums s**5 / 5 + 1 / s over its softened eigenvalues s: least at 1, and steep on both sides.
    """
    spectrum, directions = np.linalg.eigh(design.gram)
    softened = (spectrum + _SOFTENING) / (1 + _SOFTENING)
    derivatives, sqrt_curvatures = (
        softened**4 - softened**-2,
        np.sqrt((4 * softened**3 + 2 * softened**-3) / (1 + _SOFTENING)),
    )
    projections = directions.T @ (design.values * np.sqrt(design.weights))
    squares = projections**2
    changes = design.weights * (derivatives @ spectrum) - derivatives @ squares + (sqrt_curvatures @ squares) ** 2 / 2
    shortlist = fixed_count + np.argsort(changes[fixed_count:])[: min(4 * count, _MAX_SHORTLIST_SIZE)]
    scaled = projections[:, shortlist] * np.sqrt(sqrt_curvatures)[:, None]
    overlaps, changes = (scaled.T @ scaled) ** 2, changes[shortlist]
    removed = []
    for _ in range(count):
        removed.append(int(changes.argmin()))
        changes += overlaps[removed[-1]]
        changes[removed[-1]] = np.inf
    return shortlist[removed]
