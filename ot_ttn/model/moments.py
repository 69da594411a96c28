"""Means and covariances of a surrogate: exact under the product of the marginals, or averaged over rows."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ot_ttn.arrays import Array, check_size
from ot_ttn.bases import Marginal
from ot_ttn.model.anova import Anova
from ot_ttn.model.function import Surrogate, TreeFunction
from ot_ttn.model.latent import build_latent_form
from ot_ttn.tensor import change_tree, truncate
from ot_ttn.tensor.factorisations import svd

_MAX_RANK = 128  # past this, a change of tree costs more than sampling
_BLOCK_ENTRIES = 2**20
_MAX_FACTOR_ENTRIES = 2**23  # cuts no factor of a covariance that is within the size limit


@dataclass(frozen=True, eq=False)
class Moments:
    """A mean (outputs,), and a `factor` (any, outputs) whose Gram matrix is the covariance."""

    mean: Array
    factor: Array

    def __post_init__(self) -> None:
        if self.factor.shape[1:] != self.mean.shape:
            raise ValueError(f"a factor of shape {self.factor.shape} does not match a mean of shape {self.mean.shape}")

    @property
    def variances(self) -> Array:
        return np.einsum("ko,ko->o", self.factor, self.factor)

    def select(self, outputs: Sequence[int]) -> Moments:
        return Moments(self.mean[list(outputs)], self.factor[:, list(outputs)])


def compute_block_length(surrogate: Surrogate) -> int:
    """Return a number of rows for the blocks of `compute_sample_moments` that bounds their memory."""
    latent_output_count = sum(build_latent_form(submodel).function.outputs for submodel in surrogate.submodels)
    return max(256, _BLOCK_ENTRIES // max(surrogate.dimension, latent_output_count))


def compute_sample_moments(surrogate: Surrogate, blocks: Iterable[tuple[Array, Array]]) -> Moments:
    """Return the weighted moments over `blocks`, each a pair of points (rows, inputs) and weights (rows,)."""
    # A field has many outputs but few degrees of freedom: only those are evaluated.
    forms = [build_latent_form(submodel) for submodel in surrogate.submodels]
    latent = Surrogate(tuple(form.function for form in forms))
    sizes = [submodel.outputs for submodel in latent.submodels]
    origin: Array = np.zeros(sum(sizes))
    triangle: Any = np.empty((0, sum(sizes) + 1))
    for x, weights in blocks:
        values = latent(x)
        origin = origin if len(triangle) else values[0].copy()  # so that a constant has a variance of exactly 0
        # In the QR factor of [1, values], the first row holds the mean and the others the centred part.
        rows = np.column_stack([np.ones(len(x)), values - origin]) * np.sqrt(weights)[:, None]
        triangle = np.linalg.qr(np.vstack([triangle, rows]), mode="r")
    triangle /= triangle[0, 0]
    mean, factor = origin + triangle[0, 1:], _limit_rank(triangle[1:, 1:], _MAX_FACTOR_ENTRIES // surrogate.outputs)
    splits = np.cumsum(sizes)[:-1]
    means = [form.expand(block[None])[0] for form, block in zip(forms, np.split(mean, splits), strict=True)]
    factors = [block @ form.loadings for form, block in zip(forms, np.hsplit(factor, splits), strict=True)]
    return Moments(np.concatenate(means), np.hstack(factors))


def _limit_rank(factor: Array, max_rank: int) -> Array:
    """Return at most `max_rank` rows whose Gram matrix has the diagonal of that of `factor`, and nearly the rest."""
    if len(factor) <= max_rank:
        return factor
    norms = np.linalg.norm(factor, axis=0)
    _, spectrum, axes = svd(factor / np.where(norms > 0, norms, 1))
    leading = spectrum[:max_rank, None] * axes[:max_rank]
    return leading * norms / np.maximum(np.linalg.norm(leading, axis=0), 1e-300)


def compute_exact_covariance(surrogate: Surrogate, marginals: Sequence[Marginal]) -> Array | None:
    """Return the covariance of the outputs, or None if two submodels' trees differ too much to be contracted."""
    check_size([surrogate.outputs] * 2, "the covariance")
    ends = np.cumsum([0, *(submodel.outputs for submodel in surrogate.submodels)])
    output_slices = [slice(start, end) for start, end in itertools.pairwise(ends)]
    covariance = np.zeros((surrogate.outputs, surrogate.outputs))
    anovas = [Anova(submodel) for submodel in surrogate.submodels]
    for anova, outputs in zip(anovas, output_slices, strict=True):
        covariance[outputs, outputs] = anova.factor.T @ anova.factor
    for a, b in itertools.combinations(range(len(output_slices)), 2):
        # An input that only one of the two depends on is averaged out first, which leaves smaller trees.
        if shared := sorted(set(surrogate.submodels[a].active_inputs) & set(surrogate.submodels[b].active_inputs)):
            try:
                block = _compute_inner_products(
                    anovas[a].build_centred_expectation(shared),
                    anovas[b].build_centred_expectation(shared),
                    [marginals[k] for k in shared],
                )
            except ValueError:
                return None
            covariance[output_slices[a], output_slices[b]], covariance[output_slices[b], output_slices[a]] = (
                block,
                block.T,
            )
    return covariance


def _compute_inner_products(first: TreeFunction, second: TreeFunction, marginals: Sequence[Marginal]) -> Array:
    """Return the inner products of two functions' outputs, without offsets. Raises ValueError above `_MAX_RANK`."""
    grams = [a.compute_gram(b, marginal) for a, b, marginal in zip(first.leaves, second.leaves, marginals, strict=True)]
    first_network, second_network = (
        first.network.with_leaves([np.eye(len(gram)) for gram in grams]),
        second.network.with_leaves(grams),
    )
    if second_network.tree != first_network.tree:
        second_network = change_tree(
            truncate(second_network, tolerance=1e-14)[0], first_network.tree, max_rank=_MAX_RANK
        )
    return first.loadings.T @ first_network.inner(second_network) @ second.loadings
