"""Find the rows or columns of a gradient table that contradict the output values.

A Gaussian process predicts the values from the derivatives. Correct derivatives improve that prediction, so a subset
is an outlier if the prediction is several times more accurate without it. A jump or a singularity of a correct model
has the same effect as a wrong derivative, so outliers are grounds for masking and not for an error.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from ot_ttn.arrays import Array

_MIN_ROW_COUNT, _MAX_INPUT_COUNT = 10, 100
# The values and derivatives of one block, whose cost is cubic in their number. Many inputs need larger blocks.
_BLOCK_OBSERVATION_COUNT, _MAX_BLOCK_OBSERVATION_COUNT, _MIN_BLOCK_ROW_COUNT = 300, 1020, 20
_MAX_OUTLIER_COUNT = 6  # rows or columns of one block
_LENGTH_SCALES = (1.0, 3.0, 9.0)  # relative to the standard deviation of the inputs, times sqrt(input_count)
_VALUE_NOISE_VARIANCES = (0.0, 1e-4)  # relative to the variance of the kernel
_JITTER, _UNKNOWN_VARIANCE = 1e-11, 1e10
# The factor by which the error on the values must fall. Singular rows are common in correct gradients.
_MIN_ROW_ERROR_RATIO, _MIN_COLUMN_ERROR_RATIO = 2.0, 1.6
_MIN_LOG_LIKELIHOOD_GAIN, _GAIN_PER_OUTLIER = 10.0, 5.0
_ROUND_OFF = 1e-5  # relative error of tabulated values and of finite differences


@dataclass(frozen=True)
class GradientOutliers:
    row_indices: tuple[int, ...] = ()
    column_indices: tuple[int, ...] = ()


def find_gradient_outliers(x: Array, y: Array, gradients: Array, max_block_count: int) -> GradientOutliers:
    """Test `gradients` (rows, inputs), with NaN for unknown derivatives, against x (rows, inputs) and y (rows,).

    The rows are tested in blocks, up to the cost of `max_block_count` blocks of 300 observations. Those with the
    largest gradients come first.
    """
    row_count, input_count = x.shape
    if row_count < _MIN_ROW_COUNT or input_count > _MAX_INPUT_COUNT or np.isnan(gradients).all():
        return GradientOutliers()
    block_size = max(_MIN_BLOCK_ROW_COUNT, _BLOCK_OBSERVATION_COUNT // (input_count + 1))
    block_size = min(block_size, _MAX_BLOCK_OBSERVATION_COUNT // (input_count + 1))
    relative_cost = (block_size * (input_count + 1) / _BLOCK_OBSERVATION_COUNT) ** 2
    block_count = min(math.ceil(row_count / block_size), max(1, round(max_block_count / relative_cost)))
    norms = np.nansum((gradients * x.std(axis=0)) ** 2, axis=1)
    tested_rows = np.argsort(-norms, kind="stable")[: block_count * block_size]
    row_indices, column_votes = [], np.zeros(input_count)
    for block_index in range(block_count):
        rows = tested_rows[block_index::block_count]
        if np.ptp(y[rows]) > 0:
            outliers = _test_block(x[rows], y[rows], gradients[rows])
            row_indices += rows[list(outliers.row_indices)].tolist()
            column_votes[list(outliers.column_indices)] += 1
    column_indices = np.flatnonzero(2 * column_votes >= block_count).tolist()
    return GradientOutliers(tuple(sorted(row_indices)), tuple(column_indices))


def _test_block(x: Array, y: Array, gradients: Array) -> GradientOutliers:
    """Return the subset of highest penalized likelihood gain, which is empty if no gain is significant."""
    gps = list(_build_gaussian_processes(x, y, gradients))
    baseline = max(gp.compute_log_likelihood(GradientOutliers()) for gp in gps)
    best_outliers, best_gain = GradientOutliers(), _MIN_LOG_LIKELIHOOD_GAIN
    for gp in gps:
        for outliers in gp.propose_outliers():
            penalty = _GAIN_PER_OUTLIER * (len(outliers.row_indices) + len(outliers.column_indices))
            gain = gp.compute_log_likelihood(outliers) - baseline - penalty
            min_error_ratio = _MIN_ROW_ERROR_RATIO if outliers.row_indices else _MIN_COLUMN_ERROR_RATIO
            if gain > max(best_gain, len(y) * np.log(min_error_ratio)):
                best_outliers, best_gain = outliers, gain
    return best_outliers


@dataclass(frozen=True, eq=False)
class _GaussianProcess:
    """The precision matrix is `root @ root.T`, with `root` of shape (rows, 1 + inputs, observations).

    Each row has its value first. `whitened` (observations,) is the data times `root`, and `log_jacobian` that of the
    transformation of the values.
    """

    root: Array
    whitened: Array
    log_jacobian: float

    def compute_log_likelihood(self, outliers: GradientOutliers) -> float:
        """Return the log-density of the values given all other derivatives, with the variance profiled out."""
        row_count, observation_count = len(self.root), len(self.whitened)
        excluded = np.zeros(self.root.shape[:2], dtype=bool)
        excluded[list(outliers.row_indices), 1:] = True
        excluded[:, [1 + k for k in outliers.column_indices]] = True
        # Marginalizing an observation projects its row of the root out of the others.
        stacked = np.vstack([self.root[excluded], self.root[:, 0], self.whitened])
        triangle = np.linalg.qr(stacked.T, mode="r")
        values = slice(excluded.sum(), min(excluded.sum() + row_count, observation_count))
        log_precision = np.log(np.abs(triangle.diagonal()[values])).mean()
        error = np.sqrt(np.mean(triangle[values, -1] ** 2)) / np.exp(log_precision)
        return float(self.log_jacobian - row_count * np.log(error + _ROUND_OFF))

    def propose_outliers(self) -> Iterator[GradientOutliers]:
        """Yield nested sets of the rows with the largest standardized residuals, then of such columns."""
        derivatives = self.root[:, 1:]
        row_count, input_count = derivatives.shape[:2]
        rows = _rank_groups(derivatives, self.whitened, min(_MAX_OUTLIER_COUNT, row_count // 5))
        for count in range(1, len(rows) + 1):
            yield GradientOutliers(row_indices=tuple(rows[:count]))
        columns = _rank_groups(derivatives.swapaxes(0, 1), self.whitened, min(_MAX_OUTLIER_COUNT // 2, input_count))
        for count in range(1, len(columns) + 1):
            yield GradientOutliers(column_indices=tuple(columns[:count]))


def _rank_groups(roots: Array, whitened: Array, count: int) -> list[int]:
    """Greedily select `count` of the groups (groups, size, observations) whose removal most reduces the misfit."""
    remaining, selected = list(range(len(roots))), []
    for _ in range(count):
        bases = np.linalg.qr(roots[remaining].mT)[0]
        best = int(np.argmax(np.sum((whitened @ bases) ** 2, axis=1)))
        selected.append(remaining.pop(best))
        roots = roots - (roots @ bases[best]) @ bases[best].T
    return selected


def _build_gaussian_processes(x: Array, y: Array, gradients: Array) -> Iterator[_GaussianProcess]:
    """Yield a Gaussian process for each length scale and noise level, on the raw variables and on their logarithms."""
    is_positive = x.min(axis=0) > 0
    variants = [(x, y, gradients, 0.0)]
    if y.min() > 0 or y.max() < 0:
        log_x = np.where(is_positive, np.log(np.where(is_positive, x, 1)), x)
        log_gradients = gradients * np.where(is_positive, x, 1) / y[:, None]
        variants.append((log_x, np.log(np.abs(y)), log_gradients, -np.log(np.abs(y)).sum()))
    for inputs, values, derivatives, log_jacobian in variants:
        input_scales = np.where(np.ptp(inputs, axis=0) > 0, inputs.std(axis=0), 1) * np.sqrt(x.shape[1])
        value_scale = values.std()
        for length_scale, noise_variance in itertools.product(_LENGTH_SCALES, _VALUE_NOISE_VARIANCES):
            scales = length_scale * input_scales
            data = np.column_stack([values - values.mean(), derivatives * scales]) / value_scale
            noise = np.where(np.isnan(data), _UNKNOWN_VARIANCE, _JITTER)
            noise[:, 0] += noise_variance
            covariance = _compute_covariance(inputs / scales) + np.diag(noise.ravel())
            root = linalg.lapack.dtrtri(linalg.cholesky(covariance))[0]
            whitened = np.nan_to_num(data).ravel() @ root
            yield _GaussianProcess(root.reshape(*data.shape, -1), whitened, log_jacobian - len(y) * np.log(value_scale))


def _compute_covariance(x: Array) -> Array:
    """Return the Matern 5/2 covariance of the value and the derivatives at each row of x (rows, inputs)."""
    row_count, input_count = x.shape
    steps = x[:, None] - x
    distances = np.sqrt(5 * np.sum(steps**2, axis=2))
    decays = np.exp(-distances)
    first_factors = 5 / 3 * (1 + distances) * decays
    covariance = np.empty((row_count, row_count, 1 + input_count, 1 + input_count))
    covariance[..., 0, 0] = 1 + (1 + distances + distances**2 / 3) * decays
    covariance[..., 0, 1:] = first_factors[..., None] * steps
    covariance[..., 1:, 0] = -covariance[..., 0, 1:]
    covariance[..., 1:, 1:] = first_factors[..., None, None] * np.eye(input_count)
    covariance[..., 1:, 1:] -= 25 / 3 * decays[..., None, None] * steps[..., None] * steps[..., None, :]
    return covariance.swapaxes(1, 2).reshape(row_count * (1 + input_count), -1)
