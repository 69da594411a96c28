"""The conditional model of a pair, as used for sea states: given one variable, the other is normal.

The first variable's log-density, and the second's mean and log-variance, are curves on a grid, smoothed by Whittaker's
penalty on their differences.
"""

import numpy as np

from ot_ttn.arrays import Array

_PRIOR_PRECISIONS = 10.0 ** np.arange(-1, 8, 0.5)
_PARAMETER_PENALTY = 1.5


def fit_conditional_normal(counts: Array, rounding_variance: float) -> tuple[Array, float]:
    """Fit a table of counts whose rows are the first variable's cells.

    Return the cells' masses, corrected for `rounding_variance` (in squared steps) in each variable, and the
    log-likelihood minus the effective number of parameters.
    """
    totals, cells = counts.sum(axis=1), np.arange(counts.shape[1])
    size = totals.sum()
    averages = counts @ cells / (totals + 1e-12)
    scatters = (counts * (cells - averages[:, None]) ** 2).sum(axis=1) + totals / 12

    log_totals = np.log(np.convolve(totals, [0.25, 0.5, 0.25], "same") + 0.3)
    log_variance = np.full(len(totals), np.log(scatters.sum() / size))
    for _ in range(5):
        expected, variance = np.exp(log_totals), np.exp(log_variance)
        log_totals, density_dof = _smooth_curve(log_totals + (totals / expected - 1).clip(-3, 3), expected, 3)
        log_totals = log_totals.clip(-30, np.log(size))
        mean, mean_dof = _smooth_curve(averages, totals / variance, 2)
        squares = scatters + totals * (averages - mean) ** 2
        ratios = squares / (totals + 1e-12) / variance
        log_variance, variance_dof = _smooth_curve(log_variance + (ratios - 1).clip(max=8), totals / 2, 2)
        log_variance = log_variance.clip(np.log(1 / 12), 2 * np.log(len(cells)))
    probabilities, variance = np.exp(log_totals) / np.exp(log_totals).sum(), np.exp(log_variance)
    fit = totals @ (np.log(probabilities) - np.log(2 * np.pi * variance) / 2) - (squares / variance).sum() / 2

    corrected_variance = np.maximum(
        variance - 1 / 12 - rounding_variance * (1 + np.gradient(mean) ** 2), np.maximum(0.15, variance / 4)
    )
    masses = np.exp(
        np.maximum(-((cells - mean.clip(0, cells[-1])[:, None]) ** 2) / (2 * corrected_variance[:, None]), -200)
    )
    return masses * (probabilities / masses.sum(axis=1))[:, None], float(fit - density_dof - mean_dof - variance_dof)


def _smooth_curve(values: Array, precisions: Array, order: int) -> tuple[Array, float]:
    """Return the penalized least-squares fit to `values`, and its effective number of parameters."""
    differences = np.diff(np.eye(len(values)), order, axis=0)
    sqrt_weights = np.sqrt(precisions + 1e-6 * precisions.max())
    roughness, modes = np.linalg.eigh(differences.T @ differences / np.outer(sqrt_weights, sqrt_weights))
    coefficients = modes.T @ (sqrt_weights * np.where(precisions > 0, values, np.average(values, weights=precisions)))
    shrinkage = 1 / (1 + _PRIOR_PRECISIONS[:, None] * roughness.clip(0))
    best = (((1 - shrinkage) * coefficients) ** 2 / 2 + _PARAMETER_PENALTY * shrinkage).sum(axis=1).argmin()
    return modes @ (shrinkage[best] * coefficients) / sqrt_weights, float(shrinkage[best].sum())
