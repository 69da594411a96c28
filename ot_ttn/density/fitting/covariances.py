"""The normal features of a leaf, from their weighted moments.

The covariances share an inverse Wishart prior whose centre and strength are learned from all of them. Features with few
rows are then shrunk to the shape of the others, and no fixed regularization inflates a small variance.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np
from scipy import linalg
from scipy.special import gammaln

from ot_ttn.arrays import Array
from ot_ttn.density.model.leaves import GaussianLeaf

_SHARED_PRIOR_STRENGTHS = 2.0 ** np.arange(0, 11)  # in rows, for shrinkage towards the common shape
_DIAGONAL_STRENGTHS = 10.0 ** np.arange(-8, 5.1, 0.25)  # for shrinkage of a single feature towards its diagonal


def estimate_gaussians(leaf: GaussianLeaf, moments: Array, rounding_variance: Array) -> GaussianLeaf:
    """Update the features from their sums of `compute_monomials`, of shape (features, count)."""
    size = len(leaf.columns)
    counts = moments[:, 0] + 1e-9
    means = moments[:, 1 : size + 1] / counts[:, None]
    scatters = moments[:, _get_product_indices(size)] - counts[:, None, None] * (
        means[:, :, None] * means[:, None] - np.diag(rounding_variance)
    )
    if len(leaf) == 1:
        covariances = shrink_covariance(scatters[0], counts[0])[None]
    elif size == 1:
        mean_variance = np.exp(counts @ np.log(leaf.covariances[:, 0, 0]) / counts.sum())
        covariances = (scatters + 2 * mean_variance) / (counts[:, None, None] + 1)
    else:
        covariances = _shrink_to_common_shape(leaf, scatters, counts)
    return replace(leaf, means=means, covariances=covariances)


def shrink_covariance(scatter: Array, count: float) -> Array:
    """Return the covariance shrunk towards zero correlation or, if clearly more likely, towards equicorrelation."""
    size, variances = len(scatter), np.diag(scatter) / count
    scale_products, fits = np.sqrt(np.outer(variances, variances)), []
    common = (np.sum(scatter / scale_products) / count - size) / max(size * (size - 1), 1)
    for correlation in (0, min(common, 0.999))[: 1 + (size > 2 and common > 0)]:
        centre = np.where(np.eye(size), 1, correlation)
        eigenvalues = linalg.eigvalsh(scatter / scale_products, centre).clip(0)
        evidence = _compute_evidence(
            eigenvalues[None], np.array([count]), size + 1 + _DIAGONAL_STRENGTHS, _DIAGONAL_STRENGTHS
        )
        value = evidence.max() - count / 2 * np.linalg.slogdet(centre)[1] - bool(correlation)
        fits.append((value, _DIAGONAL_STRENGTHS[evidence.argmax()], centre))
    _, strength, centre = max(fits, key=lambda fit: fit[0])
    return (scatter + strength * centre * scale_products) / (count + strength) * (1 + 1 / count)


def _shrink_to_common_shape(leaf: GaussianLeaf, scatters: Array, counts: Array) -> Array:
    size = len(leaf.columns)
    # Shapes are averaged separately from volumes, so that neither a spike nor a wide outlier component dominates.
    volumes = np.exp(2 * np.log(np.einsum("kii->ki", leaf.cholesky)).mean(axis=1))
    fractions = counts / counts.sum()
    centre = np.linalg.inv(np.einsum("k,kij->ij", fractions * volumes, leaf.precisions)) * np.exp(
        fractions @ np.log(volumes)
    )
    centre = (centre + centre.T) / 2
    whitening = np.linalg.inv(np.linalg.cholesky(centre))
    eigenvalues = np.linalg.eigvalsh(whitening @ scatters @ whitening.T).clip(0)
    dofs = size + 1 + _SHARED_PRIOR_STRENGTHS
    dof = dofs[_compute_evidence(eigenvalues, counts, dofs, dofs).argmax()]
    # The divisor lies between those of the posterior's mode and mean: a feature is wider on new rows than on its own.
    return (scatters + dof * centre) / (counts + dof - 0.75 * (size + 1))[:, None, None]


def _compute_evidence(eigenvalues: Array, counts: Array, dofs: Array, scales: Array) -> Array:
    """Return the log-likelihood of scatter matrices with `eigenvalues` under each prior IW(dof, scale * identity)."""
    size = eigenvalues.shape[1]
    prior_dofs, posterior_dofs = dofs[:, None, None], dofs[:, None, None] + counts[:, None]
    gammas = gammaln((posterior_dofs - np.arange(size)) / 2) - gammaln((prior_dofs - np.arange(size)) / 2)
    scales = scales[:, None, None]
    return (gammas + (prior_dofs * np.log(scales) - posterior_dofs * np.log(scales + eigenvalues)) / 2).sum(axis=(1, 2))


@cache
def _get_product_indices(size: int) -> Array:
    """Return the index, among the monomials, of the product of each pair of scores."""
    i, j = np.indices((size, size))
    return 1 + size + np.maximum(i, j) * (np.maximum(i, j) + 1) // 2 + np.minimum(i, j)


def fit_factor_covariance(covariance: Array, count: float) -> Array:
    """Fit common factors plus independent noise, selecting the number of factors by penalized likelihood."""
    size, stds = len(covariance), np.sqrt(np.diag(covariance))
    correlation = covariance / np.outer(stds, stds)
    best, min_cost, noise_variances = correlation, np.inf, np.full(size, 0.5)
    for factors in range(1, size // 2 + 1):
        for _ in range(12):
            scale_products = np.sqrt(np.outer(noise_variances, noise_variances))
            eigenvalues, eigenvectors = np.linalg.eigh(correlation / scale_products)
            common = (
                (eigenvectors[:, -factors:] * (eigenvalues[-factors:] - 1).clip(0))
                @ eigenvectors[:, -factors:].T
                * scale_products
            )
            noise_variances = (1 - np.diag(common)).clip(1e-9)
        model, parameters = common + np.diag(noise_variances), factors * (size - (factors - 1) / 2)
        cost = count / 2 * (np.linalg.slogdet(model)[1] + np.trace(np.linalg.solve(model, correlation)))
        if cost + 1.5 * parameters > min_cost:
            break
        best, min_cost = model, cost + 1.5 * parameters
    return best * np.outer(stds, stds) * (1 + 2 * factors / count)


def fit_sparse_covariance(covariance: Array, count: float, order: Sequence[int]) -> Array:
    """Regress each variable, in `order`, on the earlier ones that a penalized forward selection retains."""
    size = len(covariance)
    coefficients, noise_variances = np.zeros((size, size)), np.empty(size)
    for position, target in enumerate(order):
        candidates = [*order[:position], target]
        residual_covariance, selected = covariance[np.ix_(candidates, candidates)], list[int]()
        while len(selected) < min(position, count / 3):
            explained = (
                residual_covariance[-1, :-1] ** 2
                / (np.diag(residual_covariance)[:-1] + 1e-13)
                / residual_covariance[-1, -1]
            )
            best = int(explained.argmax())
            if -count * np.log1p(-min(explained[best], 1 - 1e-15)) < 3 + 2 * np.log(position):
                break
            selected.append(candidates[best])
            residual_covariance = (
                residual_covariance
                - np.outer(residual_covariance[best], residual_covariance[best]) / residual_covariance[best, best]
            )
        coefficients[target, selected] = np.linalg.solve(
            covariance[np.ix_(selected, selected)], covariance[selected, target]
        )
        noise_variances[target] = (
            max(residual_covariance[-1, -1], 1e-12) * (count + len(selected) + 1) / (count - len(selected) - 1)
        )
    loadings = np.linalg.inv(np.eye(size) - coefficients) * np.sqrt(noise_variances)
    return loadings @ loadings.T
