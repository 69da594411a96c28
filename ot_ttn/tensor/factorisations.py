"""Factorizations by direct LAPACK calls: on small matrices, the usual wrappers cost more than the arithmetic."""

import numpy as np
from scipy import linalg
from scipy.linalg import blas, lapack

from ot_ttn.arrays import Array

_MAX_DIRECT_INVERSION_SIZE = 48


def qr(matrix: Array) -> tuple[Array, Array]:
    """Return q with orthonormal columns and r, such that q r = matrix."""
    reflectors, scales, _, _ = lapack.dgeqrf(matrix)
    q = lapack.dorgqr(reflectors[:, : len(scales)], scales, overwrite_a=True)[0]
    return q, np.dot(q.T, matrix)


def svd(matrix: Array) -> tuple[Array, Array, Array]:
    """Return u, s, vt with u diag(s) vt = matrix."""
    u, s, vt, info = lapack.dgesdd(matrix, full_matrices=False)
    return linalg.svd(matrix, full_matrices=False, lapack_driver="gesvd") if info else (u, s, vt)


def factor_cholesky(matrix: Array, overwrite: bool = False) -> Array:
    """Return the lower triangular factor. Only the lower triangle is read, with no copy if it is in Fortran order."""
    factor, status = lapack.dpotrf(matrix, lower=True, overwrite_a=overwrite)
    if status:
        raise np.linalg.LinAlgError("the matrix is not positive definite")
    return factor


def invert_lower_triangular(matrix: Array) -> Array:
    """Invert by halves: with matrix products, that is 3 times faster than OpenBLAS' own routine."""
    if (half := len(matrix) // 2) < _MAX_DIRECT_INVERSION_SIZE // 2:
        return lapack.dtrtri(matrix, lower=True)[0]
    inverse = np.zeros(matrix.shape, order="F")
    inverse[:half, :half] = first = invert_lower_triangular(matrix[:half, :half])
    inverse[half:, half:] = second = invert_lower_triangular(matrix[half:, half:])
    corner = blas.dtrmm(1.0, first, matrix[half:, :half], side=1, lower=True)
    inverse[half:, :half] = blas.dtrmm(-1.0, second, corner, lower=True, overwrite_b=True)
    return inverse


def select_rank(singular_values: Array, tolerance: float) -> int:
    """Return the minimum rank, 1 or more, whose discarded singular values have a norm of at most `tolerance`."""
    return max(1, int(np.count_nonzero(np.sqrt(np.cumsum(singular_values[::-1] ** 2)) > tolerance)))
