"""Conditioning on observations, through the Cholesky factor of their covariance."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy.linalg import blas, lapack

from ot_ttn.arrays import Array
from ot_ttn.tensor.factorisations import factor_cholesky, invert_lower_triangular


class CovarianceFactor:
    """The factorization K = L L' of the covariance (observations, observations), noise included.

    Only the upper triangle of `covariance` is read. Raises LinAlgError unless it is positive definite.
    """

    def __init__(self, covariance: Array) -> None:
        self._lower = factor_cholesky(covariance.T)

    @property
    def log_determinant(self) -> float:
        return 2 * float(np.log(self._lower.diagonal()).sum())

    @cached_property
    def precision(self) -> Array:
        """The inverse of K."""
        lower = lapack.dlauum(self._inverse_lower, lower=True)[0]
        precision = np.add(lower, lower.T, order="C")
        np.fill_diagonal(precision, lower.diagonal())
        return precision

    @property
    def precision_diagonal(self) -> Array:
        return np.einsum("ij,ij->j", self._inverse_lower, self._inverse_lower)

    @cached_property
    def _inverse_lower(self) -> Array:
        return invert_lower_triangular(self._lower)

    def solve(self, values: Array) -> Array:
        """Return the inverse of K times `values` (observations, ...)."""
        return lapack.dpotrs(self._lower, values, lower=True)[0]

    def whiten(self, values: Array) -> Array:
        """Return the inverse of L times `values` (observations, columns).

        If the columns are prior covariances with new points, the result's Gram matrix is what conditioning subtracts
        from the prior covariance of those points.
        """
        return blas.dtrmm(1.0, self._inverse_lower, values, lower=True)

    def compute_leave_out_residuals(self, group_indices: Array, values: Array) -> Array:
        """Return `values` (observations,) less their conditional means, given the observations of the other groups."""

        def compute_precision_blocks(groups: Array) -> Array:
            blocks = self._inverse_lower.T[groups]
            return blocks @ blocks.mT

        return compute_leave_out_residuals(group_indices, self.solve(values), compute_precision_blocks)


def compute_leave_out_residuals(
    group_indices: Array, dual_weights: Array, compute_precision_blocks: Callable[[Array], Array]
) -> Array:
    """Return each observation's residual when its whole group is left out, such as a value with its derivatives.

    `dual_weights` are the precision matrix times the observations. `compute_precision_blocks` maps the indices
    (groups, size) of equally large groups to their diagonal blocks (groups, size, size) of that matrix.
    """
    order, sizes = np.argsort(group_indices, kind="stable"), np.bincount(group_indices)
    residuals, starts = np.empty(len(order)), np.cumsum(sizes) - sizes
    for size in np.unique(sizes[sizes > 0]):
        groups = order[starts[sizes == size, None] + np.arange(size)]
        residuals[groups] = np.linalg.solve(compute_precision_blocks(groups), dual_weights[groups, None])[..., 0]
    return residuals
