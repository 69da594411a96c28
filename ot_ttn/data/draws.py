"""Stratified and quasi-Monte Carlo sampling."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from ot_ttn.arrays import Array
from ot_ttn.bases import Marginal


def draw_latin_hypercube(marginals: Sequence[Marginal], count: int, rng: np.random.Generator) -> Array:
    """Return rows (count, inputs) of the product of `marginals`. Stored studies replay them: keep the stream fixed."""
    strata = rng.permuted(np.tile(np.arange(count), (len(marginals), 1)), axis=1)
    return compute_marginal_quantiles(marginals, (strata + rng.random(strata.shape)) / count)


def draw_sobol_points(marginals: Sequence[Marginal], count: int, seed: int) -> Array:
    """Return scrambled Sobol' points of the product of `marginals`: the greatest power of 2 within `count`."""
    from scipy.stats import qmc  # slow to import

    return compute_marginal_quantiles(
        marginals, qmc.Sobol(len(marginals), seed=seed).random_base2(count.bit_length() - 1).T
    )


def compute_marginal_quantiles(marginals: Sequence[Marginal], levels: Array) -> Array:
    """Return the rows (count, inputs) at the probabilities `levels` (inputs, count)."""
    return np.column_stack([marginal.quantile(row) for marginal, row in zip(marginals, levels, strict=True)])


def compute_marginal_cdfs(marginals: Sequence[Marginal], x: Array) -> Array:
    """Return each input's CDF at x (rows, inputs), with the same shape."""
    return np.column_stack([np.interp(c, m.edges, m.levels) for c, m in zip(x.T, marginals, strict=True)])


def draw_systematic_indices(unnormalized_weights: Array, count: int, rng: np.random.Generator) -> Array:
    """Return sorted indices by systematic sampling. One repeats only if its probability exceeds 1 / count."""
    cumulative = np.cumsum(unnormalized_weights)
    return cumulative[:-1].searchsorted((np.arange(count) + rng.random()) * cumulative[-1] / count)


def resample_indices(unnormalized_weights: Array, count: int, rng: np.random.Generator) -> Array:
    """Return systematic draws in random order, independent of the order of the weights."""
    order = rng.permutation(len(unnormalized_weights))
    return rng.permutation(order[draw_systematic_indices(unnormalized_weights[order], count, rng)])


def draw_normal_points(dimension: int, count: int) -> Array:
    """Return antithetic standard normal Sobol' points (count, dimension), whose covariance is exactly the identity."""
    from scipy.stats import qmc  # slow to import

    half = special.ndtri(qmc.Sobol(dimension, seed=0).random(count // 2) + 2.0**-31)
    half = half @ np.linalg.inv(np.linalg.cholesky(half.T @ half / len(half))).T
    return np.vstack([half, -half])
