"""Tests of dependence between the columns of a design."""

import math

import numpy as np
from scipy import special

from ot_ttn.arrays import Array
from ot_ttn.data.columns import compute_mid_cdf, infer_marginals
from ot_ttn.data.repeats import find_unique_rows, merge_related_rows

FALSE_POSITIVE_RATE = 1e-4  # the fraction of valid designs that each test may flag
_MIN_CORRELATION = 0.15
_MAX_ENTRY_COUNT = 2**21  # of the rows on which dependence is tested


def find_dependent_columns(
    x: Array, weights: Array, significance_level: float = FALSE_POSITIVE_RATE
) -> tuple[int, ...]:
    """Return the indices of some clearly dependent columns of x (rows, inputs), or an empty tuple.

    Two columns are dependent if the first three powers of their ranks have a significant correlation above 0.15.
    Several are if a linear combination of them is nearly constant. `significance_level` is that of the test on the
    first power.
    """
    rows, row_weights = merge_related_rows(x, weights)
    effective_count = row_weights.sum() ** 2 / (row_weights @ row_weights)
    has_only_exact_repeats = len(rows) == len(find_unique_rows(x)[0]) < len(x)
    if has_only_exact_repeats and all(marginal.is_discrete for marginal in infer_marginals(x, weights)):
        effective_count = weights.sum() ** 2 / (weights @ weights)  # here repeats are independent draws
    if len(rows) > (max_row_count := max(1000, _MAX_ENTRY_COUNT // x.shape[1])):
        subsample = np.random.default_rng(0).choice(len(rows), max_row_count, replace=False)
        rows, row_weights, effective_count = (
            rows[subsample],
            row_weights[subsample],
            effective_count * max_row_count / len(rows),
        )
    varying = np.flatnonzero(np.ptp(rows, axis=0) > 0)
    if len(varying) < 2 or effective_count < 5:
        return ()
    rows, row_weights = rows[:, varying], row_weights / row_weights.sum()
    dependent = _find_correlated_pair(rows, row_weights, effective_count, significance_level)
    dependent = dependent or _find_collinear_columns(rows, row_weights, effective_count)
    return tuple(int(varying[k]) for k in dependent)


def normalize_columns(columns: Array, row_weights: Array) -> Array:
    """Return the columns centred and scaled, so that their inner products are correlations under `row_weights`."""
    centred = (columns - row_weights @ columns) * np.sqrt(row_weights)[:, None]
    centred = np.ldexp(centred, -np.frexp(np.abs(centred).max(axis=0))[1])  # exact, and the squares stay in range
    norms = np.linalg.norm(centred, axis=0)
    return centred / np.where(norms > 0, norms, np.inf)


def _find_correlated_pair(
    rows: Array, row_weights: Array, effective_count: float, significance_level: float
) -> tuple[int, ...]:
    dimension = rows.shape[1]
    ranks, off_mode_masses = np.empty(rows.shape), np.empty(dimension)
    for k, column in enumerate(rows.T):
        cdf_values, level_masses = compute_mid_cdf(column, row_weights)
        ranks[:, k], off_mode_masses[k] = 2 * cdf_values - 1, 1 - level_masses.max()
    powers = [ranks, ranks**2, ranks * (ranks**2 - 0.6)][: 3 if dimension <= 200 and effective_count >= 20 else 1]
    scores = normalize_columns(np.hstack(powers).round(12), row_weights).astype(np.float32)
    column_indices = np.tile(np.arange(dimension), len(powers))
    correlations = np.abs(scores.T @ scores)
    correlations[column_indices[:, None] == column_indices] = 0
    # Columns that nearly always take one value coincide by chance far more often than Student's distribution predicts.
    is_nearly_constant = effective_count * off_mode_masses[column_indices] < min(5, effective_count / 4)
    correlations[np.ix_(is_nearly_constant, is_nearly_constant)] = 0

    def compute_critical_correlation(level: float, column_count: int) -> float:
        t = special.stdtrit(effective_count - 2, level / column_count / (column_count - 1))
        return max(_MIN_CORRELATION, -t / math.sqrt(effective_count - 2 + t * t) - 1e-6)

    is_dispersed = off_mode_masses > 0.2
    rank_correlations = correlations[:dimension, :dimension] * np.outer(is_dispersed, is_dispersed)
    if rank_correlations.max() > compute_critical_correlation(significance_level, dimension):
        correlations = rank_correlations
    elif correlations.max() <= compute_critical_correlation(FALSE_POSITIVE_RATE, len(column_indices)):
        return ()
    return tuple(sorted(column_indices[list(np.unravel_index(correlations.argmax(), correlations.shape))]))


def _find_collinear_columns(rows: Array, row_weights: Array, effective_count: float) -> tuple[int, ...]:
    dimension = rows.shape[1]
    if effective_count < 2 * dimension + 10 or dimension > 1000:
        return ()
    scores = normalize_columns(rows, row_weights)
    variances, directions = np.linalg.eigh(scores.T @ scores)
    min_null_variance = (
        1 - math.sqrt(dimension / effective_count)
    ) ** 2  # the lower edge of the Marchenko-Pastur distribution
    if variances[0] > 0.02 * min_null_variance:
        return ()
    loadings = np.abs(directions[:, 0])
    return tuple(np.flatnonzero(loadings > 0.1 * loadings.max()))
