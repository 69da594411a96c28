"""Bounds on Sobol' indices that need no posterior draws.

An index is S = |P g|^2 / |g|^2, for the centred metamodel g and an orthogonal projection P. The true function is g + e.
"""

import numpy as np
from scipy import special

from ot_ttn.arrays import Array


def compute_worst_case_bounds(indices: Array, error: float) -> Array:
    """Return bounds (2, ...) on `indices` that hold whatever e is, if |e| is at most `error` times |g + e|.

    An index is the squared cosine of the angle between the function and a subspace, and e rotates the function
    by at most arcsin(error).
    """
    angles, rotation = np.arccos(np.sqrt(indices)), np.arcsin(error) if error < 1 else np.pi / 2
    return np.array([np.sin((np.pi / 2 - angles - rotation).clip(0)), np.cos((angles - rotation).clip(0))]) ** 2


def compute_residual_bounds(
    indices: Array, values: Array, projections: Array, residuals: Array, weights: Array, level: float
) -> Array:
    """Return bounds (2, ...) on `indices`, from held-out rows that are drawn from the input distribution.

    `values` (rows,) is g, `projections` (..., rows) is P g, and `residuals` (rows,) samples e, all
    three in units of |g|. The true index differs from S by (2 <P g - S g, e> + |P e|^2 - S |e|^2) / |g + e|^2.
    The inner product is estimated on the rows; |P e|^2 lies between 0 and |e|^2.
    """
    probabilities = weights / weights.sum()
    effective_count = 1 / (probabilities @ probabilities)
    t_score = special.stdtrit(max(effective_count - 1, 1), 0.5 + level / 2)
    residuals = residuals - probabilities @ residuals
    mean_square = probabilities @ residuals**2
    mean_square += t_score * np.sqrt(probabilities**2 @ (residuals**2 - mean_square) ** 2)

    terms = 2 * (projections - indices[..., None] * values) * residuals
    shift = terms @ probabilities
    # The first estimate is empirical. The second does not depend on having seen the rare large terms.
    std = np.sqrt((terms - shift[..., None]) ** 2 @ probabilities**2)
    std = np.maximum(std, 2 * np.sqrt(indices * (1 - indices) * mean_square / effective_count))
    # The residuals are those of models fitted on fewer rows, so the shift widens the interval but does not move it.
    lower = indices + np.minimum(shift, 0) - t_score * std - indices * mean_square
    upper = indices + np.maximum(shift, 0) + t_score * std + (1 - indices) * mean_square
    return np.array([lower, upper]).clip(*compute_worst_case_bounds(indices, np.sqrt(mean_square)))
