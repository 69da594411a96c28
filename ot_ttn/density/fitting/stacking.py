"""Stacking: the weight of each validated network in the final mixture."""

import numpy as np

from ot_ttn.arrays import Array

# Each member adds evaluation time, so it must increase the held-out log-likelihood by a penalty: per member, per
# feature, and per feature, row and column.
_MEMBER_PENALTY, _FEATURE_PENALTY, _FEATURE_ROW_PENALTY = 0.1, 0.02, 4e-6


def fit_stacking_weights(
    log_densities: Array, row_weights: Array, features: Array, columns: int, budget: float
) -> Array:
    """Return the maximum likelihood mixture weights, given `log_densities` of shape (candidates, rows).

    Candidates whose gain is below the penalty for their `features` on each column are dropped, then others until the
    total of `features` is within `budget`.
    """
    densities = np.exp(np.maximum(log_densities - log_densities.max(axis=0), -300))
    row_fractions = row_weights / row_weights.sum()
    penalties = (
        _MEMBER_PENALTY + _FEATURE_PENALTY * features
    ) / row_weights.sum() + _FEATURE_ROW_PENALTY * features * columns
    weights = _update_weights(np.full(len(log_densities), 1 / len(log_densities)), densities, row_fractions, 100)
    weights[weights < 0.1 / len(log_densities)] = 0
    while np.count_nonzero(weights) > 1:
        members = np.flatnonzero(weights)
        weights[members] = _update_weights(weights[members], densities[members], row_fractions, 20)
        reduced_weights = np.array(
            [_update_weights(weights[members] * (members != k), densities[members], row_fractions, 4) for k in members]
        )
        losses = (
            row_fractions @ np.log(weights @ densities) - np.log(reduced_weights @ densities[members]) @ row_fractions
        )
        if (losses < penalties[members]).any():
            weights[members] = reduced_weights[(losses - penalties[members]).argmin()]
        elif features[members].sum() > budget:
            weights[members] = reduced_weights[(losses / features[members]).argmin()]
        else:
            break
    return weights / weights.sum()


def allocate_copies(weights: Array, features: Array, is_stochastic: Array, budget: float, max_count: int) -> Array:
    """Return the number of networks per member. Where `is_stochastic`, fits vary, so averaging reduces the error."""
    copies = np.ones(len(weights), int)
    while copies.sum() < max_count:
        priorities = weights / (copies + 1) * (is_stochastic & (copies @ features + features <= budget))
        if priorities.max() < 0.6 / max_count:
            break
        copies[priorities.argmax()] += 1
    return copies


def _update_weights(weights: Array, densities: Array, row_fractions: Array, steps: int) -> Array:
    for _ in range(steps):
        weights = weights * (densities @ (row_fractions / (weights @ densities)))
    return weights
