"""Imputation of missing outputs from the other outputs of the same row."""

import numpy as np

from ot_ttn.arrays import Array

_MAX_COMPONENT_COUNT = 64
_RIDGES = np.geomspace(1, 1e-12, 37)


def impute_missing(y: Array) -> Array:
    """Return y (rows, outputs) with each NaN replaced by its conditional mean under a low-rank normal distribution.

    The noise variance is lowered step by step, so that imputation errors are not taken for principal components.
    """
    is_missing = np.isnan(y)
    if not is_missing.any():
        return y
    offset = np.nansum(y, axis=0) / np.maximum((~is_missing).sum(axis=0), 1)
    table = np.where(is_missing, 0, y - offset)
    scales = np.maximum(table.std(axis=0), 1e-3 * table.std() + 1e-300)
    table /= scales
    patterns, row_patterns = np.unique(is_missing, axis=0, return_inverse=True)
    for ridge in _RIDGES:
        mean = table.mean(axis=0)
        _, spectrum, axes = np.linalg.svd((table - mean) / np.sqrt(len(y)), full_matrices=False)
        loadings = (spectrum[:, None] * axes)[:_MAX_COMPONENT_COUNT]
        noise = ridge + np.sum(spectrum[_MAX_COMPONENT_COUNT:] ** 2) / y.shape[1]
        for pattern_index in np.flatnonzero(patterns.any(axis=1)):
            rows, missing = row_patterns.ravel() == pattern_index, patterns[pattern_index]
            observed_loadings = loadings[:, ~missing]
            scores = np.linalg.solve(
                observed_loadings @ observed_loadings.T + noise * np.eye(len(observed_loadings)),
                observed_loadings @ (table[rows] - mean)[:, ~missing].T,
            )
            table[np.ix_(rows, missing)] = mean[missing] + scores.T @ loadings[:, missing]
    return np.where(is_missing, offset + table * scales, y)
