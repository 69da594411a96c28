"""Distribution-free bounds from exchangeable samples."""

import numpy as np

from ot_ttn.arrays import Array


def compute_conformal_quantiles(scores: Array, weights: Array, level: float) -> Array:
    """Return for each column of `scores` (rows, ...) a bound that a new score stays under with probability `level`."""
    effective_count = weights.sum() ** 2 / (weights @ weights)
    # `np.quantile` with weights and the method "inverted_cdf", which loops over the columns in Python.
    order = np.argsort(scores, axis=0)
    cumulative = np.cumsum(weights[order], axis=0)
    rank = np.sum(cumulative / cumulative[-1] < min(level * (1 + 1 / effective_count), 1.0), axis=0, keepdims=True)
    bounds = np.take_along_axis(scores, np.take_along_axis(order, rank, axis=0), axis=0)[0]
    # Past the largest score, the tail is taken as exponential.
    return bounds * max(1.0, np.log(1 - level) / -np.log(effective_count + 1))


def compute_undetected_probability(row_count: int) -> float:
    """Return the probability of a region that `row_count` random rows all miss, one time in twenty."""
    return 1 - 0.05 ** (1 / row_count)
