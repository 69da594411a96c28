"""Greedy reduction of the posterior variance of a linear Bayesian model, such as a network's tangent space.

Features have shape (functions, rows). They are scaled so that the posterior precision is the identity plus their Gram
matrix on the evaluated points. A point's leverage is then its posterior variance over the noise variance.
"""

import numpy as np
from scipy import linalg

from ot_ttn.arrays import Array


def whiten_features(observed: Array, features: Array) -> Array:
    """Return `features` in coordinates where the posterior, given the `observed` features, is standard normal."""
    # A QR factorisation, since the Gram matrix of a nearly exact fit has a condition number past 1e16.
    stacked = np.vstack([observed.T, np.eye(len(observed))])
    factor = linalg.qr(stacked, mode="r", overwrite_a=True, check_finite=False)[0]
    return linalg.solve_triangular(factor[: len(observed)], features, trans="T", check_finite=False)


def compute_importance_weights(features: Array, probabilities: Array) -> Array:
    """Return the input density over its equal mixture with the Christoffel density, on a pool of `probabilities`."""
    leverages = np.einsum("fp,fp->p", features, features)
    return 2 / (1 + leverages / (probabilities @ leverages))


def select_greedily(candidates: Array, gram: Array, success_probabilities: Array, count: int) -> list[int]:
    """Return `count` columns of the whitened `candidates`, each for the largest expected fall of the mean variance.

    `gram` is the Gram matrix of the whitened features under the input distribution.
    """
    leverages = np.einsum("fp,fp->p", candidates, candidates)
    squared_covariances = np.einsum("fp,fp->p", candidates, gram @ candidates)  # their mean over the distribution
    updates = np.zeros((count, len(candidates)))  # the posterior covariance is the identity less updates' updates
    selected: list[int] = []
    for step in range(min(count, len(success_probabilities))):
        gains = success_probabilities * squared_covariances / (1 + leverages)
        gains[selected] = -np.inf
        selected.append(int(gains.argmax()))
        features = candidates[:, selected[-1]]
        update = features - (updates @ features) @ updates
        update /= np.sqrt(1 + max(float(update @ features), 0.0))
        image = gram @ update
        projections, image_projections = np.array([update, image - (updates @ image) @ updates]) @ candidates
        leverages = np.maximum(leverages - projections**2, 0)
        squared_covariances += projections * (projections * (update @ image) - 2 * image_projections)
        updates[step] = update
    return selected
