"""Statistics of single columns: type, marginal distribution, ranks, moments, bounds and outliers."""

import numpy as np

from ot_ttn.arrays import Array
from ot_ttn.bases import Marginal
from ot_ttn.data.repeats import merge_duplicate_rows

LEVEL_RELATIVE_TOLERANCE = 1e-7  # a value matches a level up to the round-off of a float32
_MIN_OUTLIER_RATIO = 20  # of a row's distance from the median to that of the next row


def is_likely_discrete(column: Array) -> bool:
    """Return whether the column has few distinct values, each repeated often. The test is looser for integers."""
    levels = np.unique(column)
    max_level_count, min_repeat_count = (40, 3) if (levels == np.rint(levels)).all() else (12, 5)
    return len(levels) <= max(1, min(max_level_count, len(column) // min_repeat_count))


def infer_marginals(x: Array, weights: Array) -> tuple[Marginal, ...]:
    """Return a marginal for each column. Duplicate rows count as evidence of discreteness only for integer columns."""
    unique_rows, merged_weights = merge_duplicate_rows(x, weights)
    marginals = []
    for column, full_column in zip(unique_rows.T, x.T, strict=True):
        is_integer = (column == np.rint(column)).all()
        if is_likely_discrete(full_column if is_integer else column):
            marginals.append(Marginal.discrete(column, merged_weights))
        else:
            marginals.append(Marginal.histogram(column, merged_weights))
    return tuple(marginals)


def compute_mid_cdf(column: Array, weights: Array) -> tuple[Array, Array]:
    """Return the empirical CDF (rows,) at the middle of each row's jump, and the jump at each distinct value."""
    value_indices = np.unique(column, return_inverse=True)[1]
    jumps = np.bincount(value_indices, weights)
    return (np.cumsum(jumps) - jumps / 2)[value_indices], jumps


def centre_columns(y: Array, weights: Array) -> tuple[Array, Array]:
    """Return the weighted mean of each column, and the centred columns. A constant column gives exact zeros."""
    shift = np.average(y - y[0], axis=0, weights=weights)
    return y[0] + shift, y - y[0] - shift


def compute_stds(y: Array, weights: Array) -> Array:
    """Return the standard deviation of each column, without overflow or underflow. NaN entries are ignored."""
    if (is_missing := np.isnan(y)).any():
        pairs = zip(y.T, ~is_missing.T, strict=True)
        return np.concatenate([compute_stds(column[rows, None], weights[rows]) for column, rows in pairs])
    centred = centre_columns(y, weights)[1]
    magnitudes = np.abs(centred).max(axis=0)
    scaled = centred / np.where(magnitudes > 0, magnitudes, 1)
    return magnitudes * np.sqrt(np.average(scaled**2, axis=0, weights=weights))


def find_censoring_bound(x: Array, y: Array) -> float | None:
    """Return the minimum, or else the maximum, of y (rows,) if many rows are censored at it.

    Symmetry also gives equal outputs, but on a grid and at many values. So no other value may be half as frequent,
    and one input must differ between most of the rows at the bound.
    """
    values, counts = np.unique(y, return_counts=True)
    if len(values) <= 10:
        return None
    for end in (0, -1):
        is_frequent = counts[end] > 2 * counts[1:-1].max()
        if is_frequent and any(2 * len(np.unique(column)) > counts[end] + 2 for column in x[y == values[end]].T):
            return float(values[end])
    return None


def is_bounded_at_zero(y: Array) -> bool:
    """Return whether outputs of one sign stay dense up to zero. The density of a safety margin would fall there.

    If the quarter nearest to zero is as dense as the next interval, many rows would cross zero unless it is a bound.
    """
    if len(y) < 32 or y.min() < 0 < y.max():
        return False
    magnitudes = np.abs(y)
    return bool(np.mean(magnitudes <= 2 * np.quantile(magnitudes, 0.25)) <= 0.5)


def find_outlier_rows(y: Array) -> Array:
    """Return the mask of the few rows of y (rows, outputs) that lie extremely far from all the others.

    The jump to them must far exceed the scale of the other rows, and what their tail makes likely. Many outputs are
    tested together, since a single point of a curve may have a legitimate jump.
    """
    is_outlier = np.zeros(len(y), dtype=bool)
    if len(y) < 20:
        return is_outlier
    distances = np.abs(y - np.median(y, axis=0))
    max_outlier_count = 1 + len(y) // 20
    for column in distances.T if y.shape[1] <= 4 else [distances.max(axis=1)]:
        largest = -np.sort(-column)[: max_outlier_count + 11]
        largest = largest[largest > 0]
        if len(largest) <= 11:
            continue
        jump_ratios, tail_ratios = largest[:-11] / largest[1:-10], largest[1:-10] / largest[11:]
        jumps = np.flatnonzero(np.log(jump_ratios) > np.maximum(np.log(_MIN_OUTLIER_RATIO), 4 * np.log(tail_ratios)))
        if len(jumps):
            is_outlier |= column >= largest[jumps[-1]]
    return is_outlier
