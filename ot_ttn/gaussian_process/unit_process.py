"""A Gaussian process of prior variance 1 that is 0 at the training rows: how much those rows leave unknown."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ot_ttn.arrays import Array, split_into_blocks
from ot_ttn.gaussian_process.conditioning import CovarianceFactor
from ot_ttn.gaussian_process.kernels import compute_matern, compute_matern_sums
from ot_ttn.gaussian_process.prior_paths import PriorPaths, sample_prior_paths

_SMOOTHNESS = 3
_MAX_ROW_COUNT = 500
_JITTER, _MIN_VARIANCE = 1e-9, 1e-14
_CACHE_ENTRY_COUNT = 2**16


@dataclass(frozen=True, eq=False)
class UnitVarianceProcess:
    """A Matern 3/2 process of `transform(x)`, observed to be 0 at `centres` with noise of variance `noise_variance`."""

    transform: Callable[[Array], Array]
    centres: Array
    noise_variance: float

    @staticmethod
    def from_rows(transform: Callable[[Array], Array], x: Array, noise_variance: float = 0.0) -> UnitVarianceProcess:
        """Condition on x (rows, inputs). Many rows are thinned, and each one that is retained has less noise."""
        if len(x) > _MAX_ROW_COUNT:
            thinned_x = x[:: math.ceil(len(x) / _MAX_ROW_COUNT)]
            x, noise_variance = thinned_x, noise_variance * len(thinned_x) / len(x)
        return UnitVarianceProcess(transform, transform(x), noise_variance + _JITTER)

    def condition_on_points(self, x: Array) -> UnitVarianceProcess:
        """Return the process that is also 0 at x. Past 1,000 rows it drops the oldest, to bound the cost."""
        return replace(self, centres=np.vstack([self.centres, self.transform(x)])[-2 * _MAX_ROW_COUNT :])

    def predict_variance(self, x: Array) -> Array:
        """Return the variances (rows,), without the noise."""
        points, variances = self.transform(x), np.ones(len(x))
        for block in split_into_blocks(len(x), 1 + len(self.centres), _CACHE_ENTRY_COUNT):
            whitened = self._whiten(points[block])
            variances[block] -= np.einsum("ij,ij->j", whitened, whitened)
        return np.maximum(variances, _MIN_VARIANCE)

    def predict_covariance(self, x: Array, other_x: Array) -> Array:
        """Return the covariances (rows, other rows), without the noise."""
        points, other_points = self.transform(x), self.transform(other_x)
        return _compute_kernel(points, other_points) - self._whiten(points).T @ self._whiten(other_points)

    def sample_prior_paths(self, path_count: int, rng: np.random.Generator) -> PriorPaths:
        return sample_prior_paths(self.centres.shape[1], path_count, _SMOOTHNESS, rng)

    def condition_paths(self, prior: PriorPaths, rng: np.random.Generator) -> ConditionedPaths:
        """Turn draws of the prior into draws of this process, by Matheron's rule."""
        observations = prior(self.centres)
        if not len(self.centres):
            return ConditionedPaths(self, prior, observations)
        observations += np.sqrt(self.noise_variance) * rng.standard_normal(observations.shape)
        return ConditionedPaths(self, prior, self._factor.solve(observations))

    @cached_property
    def _factor(self) -> CovarianceFactor:
        noise = self.noise_variance * np.eye(len(self.centres))
        return CovarianceFactor(_compute_kernel(self.centres, self.centres) + noise)

    def _whiten(self, points: Array) -> Array:
        if not len(self.centres):
            return np.empty((0, len(points)))
        return self._factor.whiten(_compute_kernel(points, self.centres).T)


@dataclass(frozen=True, eq=False)
class ConditionedPaths:
    """Draws of `process`: the `prior` paths, less the kernel at its centres times `dual_weights` (centres, paths)."""

    process: UnitVarianceProcess
    prior: PriorPaths
    dual_weights: Array

    def __call__(self, x: Array) -> Array:
        """Return the values (rows, paths)."""
        points = self.process.transform(x)
        values = self.prior(points)
        if len(self.dual_weights):
            values -= compute_matern_sums(points, self.process.centres, self.dual_weights, _SMOOTHNESS)
        return values

    def select_paths(self, paths: slice) -> ConditionedPaths:
        prior = replace(self.prior, amplitudes=self.prior.amplitudes[:, paths])
        return ConditionedPaths(self.process, prior, self.dual_weights[:, paths])


def _compute_kernel(points: Array, centres: Array) -> Array:
    return compute_matern(points, centres, _SMOOTHNESS)[0]
