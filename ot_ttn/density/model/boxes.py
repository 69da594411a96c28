"""Probabilities of boxes under normal distributions."""

from functools import cache

import numpy as np
from scipy.special import ndtr, ndtri, owens_t

from ot_ttn.arrays import Array
from ot_ttn.density.model.normal import compute_normal_cdf_and_scaled_pdf

_MAX_STANDARD_SCORE = 38.0  # in standard deviations; the mass beyond it underflows
_QMC_POINT_COUNT = 2**14  # per box, divided among the distributions


def compute_normal_box_probability(means: Array, covariances: Array, low: Array, high: Array) -> Array:
    """Return the mass of each box under each normal distribution; `low` and `high` have shape (dimension, rows).

    The result has shape (distributions, rows). It is exact where a box bounds one or two variables. Otherwise it comes
    from Genz's separation of variables on fixed Sobol' points, and is accurate to about four digits.
    """
    stds = np.sqrt(np.einsum("kii->ki", covariances))
    low, high = (
        np.clip((corners - means[..., None]) / stds[..., None], -_MAX_STANDARD_SCORE, _MAX_STANDARD_SCORE)
        for corners in (low, high)
    )
    high = np.maximum(low, high)
    is_bounded = ((low > -_MAX_STANDARD_SCORE) | (high < _MAX_STANDARD_SCORE)).any(axis=0)
    # Reflect each interval into the lower tail, where the CDF keeps its relative precision.
    signs = np.where(low + high > 0, -1.0, 1.0)
    low, high = np.minimum(signs * low, signs * high), np.maximum(signs * low, signs * high)
    if means.shape[1] == 1:
        return ndtr(high[:, 0]) - ndtr(low[:, 0])

    correlations = covariances / stds[:, :, None] / stds[:, None]
    result = np.empty((len(means), low.shape[2]))
    patterns, inverse_indices = np.unique(is_bounded, axis=1, return_inverse=True)
    for index, pattern in enumerate(patterns.T):
        rows, axes = np.flatnonzero(inverse_indices.ravel() == index), np.flatnonzero(pattern)
        a, b, sign = (table[:, axes][:, :, rows] for table in (low, high, signs))
        if len(axes) < 2:
            result[:, rows] = (ndtr(b) - ndtr(a)).prod(axis=1)
        elif len(axes) == 2:
            result[:, rows] = _compute_rectangle_probability(
                a, b, correlations[:, axes[0], axes[1], None] * sign[:, 0] * sign[:, 1]
            )
        else:
            for k, row in enumerate(rows):
                mirrored = correlations[:, axes][:, :, axes] * sign[:, :, None, k] * sign[:, None, :, k]
                result[:, row] = _integrate_by_separation(a[..., k], b[..., k], mirrored)
    return result


def _compute_rectangle_probability(low: Array, high: Array, correlation: Array) -> Array:
    total = _compute_bivariate_cdf(high[:, 0], high[:, 1], correlation)
    for first, second, sign in ((low, high, -1), (high, low, -1), (low, low, 1)):
        if min(first[:, 0].max(), second[:, 1].max()) > -_MAX_STANDARD_SCORE:
            total += sign * _compute_bivariate_cdf(first[:, 0], second[:, 1], correlation)
    return np.clip(total, 0, (ndtr(high) - ndtr(low)).min(axis=1))


def _compute_bivariate_cdf(h: Array, k: Array, correlation: Array) -> Array:
    """Return the bivariate normal distribution function, by Owen's formula."""
    h, k = np.where(np.abs(h) < 1e-100, 1e-100, h), np.where(np.abs(k) < 1e-100, 1e-100, k)
    conditional_std = np.sqrt(np.maximum(1 - correlation**2, 1e-30))
    owens_terms = owens_t(h, (k / h - correlation) / conditional_std) + owens_t(
        k, (h / k - correlation) / conditional_std
    )
    return (ndtr(h) + ndtr(k) - (h * k < 0)) / 2 - owens_terms


def _integrate_by_separation(low: Array, high: Array, correlations: Array) -> Array:
    """Return the mass of one box per distribution, integrating the narrowest intervals first."""
    distribution_count, size = low.shape
    order = np.argsort(ndtr(high) - ndtr(low), axis=1)
    low, high = np.take_along_axis(low, order, 1), np.take_along_axis(high, order, 1)
    factor = np.linalg.cholesky(
        correlations[np.arange(distribution_count)[:, None, None], order[:, :, None], order[:, None]]
    )
    nodes = _generate_sobol_points(size, int(np.clip(np.log2(_QMC_POINT_COUNT / distribution_count), 7, 13)))
    samples, mass = np.zeros((distribution_count, size, nodes.shape[1])), np.ones((distribution_count, nodes.shape[1]))
    for k in range(size):
        shift = (factor[:, k : k + 1, :k] @ samples[:, :k])[:, 0]
        below = (
            _compute_cdf((low[:, k, None] - shift) / factor[:, k, k, None])
            if low[:, k].max() > -_MAX_STANDARD_SCORE
            else 0.0
        )
        width = _compute_cdf((high[:, k, None] - shift) / factor[:, k, k, None]) - below
        mass *= width
        if k < size - 1:
            samples[:, k] = ndtri(np.clip(below + nodes[k] * width, 1e-300, 1 - 1e-16))
    return mass.mean(axis=1)


def _compute_cdf(x: Array) -> Array:
    return compute_normal_cdf_and_scaled_pdf(x)[0]


@cache
def _generate_sobol_points(dimension: int, log_count: int) -> Array:
    from scipy.stats import qmc

    return qmc.Sobol(dimension, seed=0).random_base2(log_count).T
