"""Matern kernels between the rows of two arrays. `smoothness` is twice the usual parameter: 3 or 5."""

import numpy as np

from ot_ttn.arrays import Array, split_into_blocks

_CACHE_ENTRY_COUNT = 2**16
_BAND_SIZE = 128  # rows of a large covariance that stay in the cache


def compute_matern(points: Array, centres: Array, smoothness: int) -> tuple[Array, Array]:
    """Return the correlations (points, centres), and minus their derivatives by the distance, over the distance."""
    values, derivatives = _compute_correlations(np.dot(*_factor_distances(points, centres, smoothness)), smoothness)
    derivatives *= 3 if smoothness == 3 else 5 / 3
    return values, derivatives


def compute_matern_sums(points: Array, centres: Array, weights: Array, smoothness: int) -> Array:
    """Return the correlations times `weights` (centres, ...), computed a block of points at a time."""
    left, right = _factor_distances(points, centres, smoothness)
    sums = np.empty((len(points), *weights.shape[1:]))
    for block in split_into_blocks(len(points), len(centres), _CACHE_ENTRY_COUNT):
        sums[block] = _compute_correlations(left[block] @ right, smoothness)[0] @ weights
    return sums


def compute_matern_grid_sums(points: Array, shifts: Array, centres: Array, weights: Array, smoothness: int) -> Array:
    """Return `compute_matern_sums` (points, shifts) at each point plus each shift, for `weights` (centres,).

    A squared distance is a sum of three terms that each omit the point, the shift or the centre, so the cost of a
    triple does not depend on the number of axes.
    """
    from ot_ttn.model import compiled

    left, right = _factor_distances(points, centres, smoothness)
    by_shift = -2.0 * smoothness * shifts @ centres.T
    by_pair = smoothness * (2 * points @ shifts.T + np.einsum("ij,ij->i", shifts, shifts))
    weights, sums = np.ascontiguousarray(weights), np.empty(by_pair.shape)
    for block in split_into_blocks(len(points), len(centres), _CACHE_ENTRY_COUNT):
        compiled.sum_kernel_on_grid(
            left[block] @ right, by_shift, by_pair[block], weights, smoothness == 5, sums[block]
        )
    return sums


def compute_matern_derivative_sums(points: Array, centres: Array, weights: Array) -> Array:
    """Return the derivatives of the correlations of smoothness 5 by the centres, times `weights` (centres, axes)."""
    scale = (5 / 3) ** 0.5  # the derivative's radial factor is a correlation of smoothness 3
    columns = np.column_stack([weights, np.sum(weights * centres, axis=1)])
    sums = compute_matern_sums(points * scale, centres * scale, columns, 3)
    return 5 / 3 * (np.einsum("ij,ij->i", sums[:, :-1], points) - sums[:, -1])


def compute_matern_derivative_covariance(points: Array, directions: Array, point_indices: Array) -> Array:
    """Return the lower triangle of the covariance, at smoothness 5, of values and then of directional derivatives.

    The values are at `points` (count, axes). Each derivative is along its row of `directions`, at one of the points.
    """
    from scipy.spatial.distance import cdist  # slow to import

    count, distances = len(points), np.sqrt(5) * cdist(points, points)
    decays = np.exp(-distances)
    first_factors = 5 / 3 * (1 + distances) * decays
    # projections[i, j] is direction i times its own point less point j.
    projections = np.einsum("ia,ia->i", directions, points[point_indices])[:, None] - directions @ points.T
    covariance = np.zeros((count + len(directions),) * 2)
    covariance[:count, :count] = (1 + distances + distances**2 / 3) * decays
    covariance[count:, :count] = -projections * first_factors[point_indices]
    for band in split_into_blocks(len(directions), 1, _BAND_SIZE):
        rows, columns = point_indices[band], point_indices[: band.stop]
        block = (25 / 3 * projections[band] * decays[rows]).take(columns, axis=1)
        block *= projections[: band.stop].T.take(rows, axis=0)
        block += first_factors[rows].take(columns, axis=1) * (directions[band] @ directions[: band.stop].T)
        covariance[count:, count:][band, : band.stop] = block
    return covariance


def _factor_distances(points: Array, centres: Array, smoothness: int) -> tuple[Array, Array]:
    """Return two matrices whose product holds the squared distances times `smoothness`."""
    left = np.column_stack([points, np.einsum("ij,ij->i", points, points), np.ones(len(points))])
    right = np.vstack([-2 * centres.T, np.ones(len(centres)), np.einsum("ij,ij->i", centres, centres)])
    return left, smoothness * right


def _compute_correlations(squared_distances: Array, smoothness: int) -> tuple[Array, Array]:
    """Return the correlations of `smoothness` and of `smoothness - 2`. It overwrites `squared_distances`."""
    from ot_ttn.model import compiled

    rougher = np.empty_like(squared_distances)
    compiled.evaluate_matern(squared_distances, rougher, smoothness == 5)
    return squared_distances, rougher
