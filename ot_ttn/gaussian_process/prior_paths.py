"""Draws of a Matern process of variance 1, by random Fourier features."""

from dataclasses import dataclass

import numpy as np

from ot_ttn.arrays import Array, split_into_blocks

_FREQUENCY_COUNT = 300
_LOG_FREQUENCY_RANGE = (-1.5, 4.5)
_CACHE_ENTRY_COUNT = 2**15


@dataclass(frozen=True, eq=False)
class PriorPaths:
    """Sums of cosines and sines of `frequencies` (axes, count), weighted by `amplitudes` (2 * count, paths)."""

    frequencies: Array
    amplitudes: Array

    def __call__(self, points: Array) -> Array:
        """Return the values (points, paths)."""
        from ot_ttn.model import compiled

        cosine_amplitudes, sine_amplitudes = np.split(self.amplitudes, 2)
        values = np.empty((len(points), self.amplitudes.shape[1]))
        for block in split_into_blocks(len(points), _FREQUENCY_COUNT, _CACHE_ENTRY_COUNT):
            phases = points[block] @ self.frequencies
            cosines, sines = np.empty((2, *phases.shape))
            compiled.evaluate_sincos(phases, cosines, sines)
            values[block] = cosines @ cosine_amplitudes + sines @ sine_amplitudes
        return values


def sample_prior_paths(axis_count: int, path_count: int, smoothness: int, rng: np.random.Generator) -> PriorPaths:
    """The paths share their frequencies, so their covariance is the kernel only on average over calls."""
    # The spectral density is a Student distribution. Conditioning leaves only its far tail, hence importance sampling.
    scales = np.exp(rng.uniform(*_LOG_FREQUENCY_RANGE, _FREQUENCY_COUNT))
    frequencies = rng.standard_normal((axis_count, _FREQUENCY_COUNT)) * scales
    weights = np.exp(-smoothness / 2 / scales**2) * scales**-smoothness
    stds = np.tile(np.sqrt(weights / weights.sum()), 2)
    return PriorPaths(frequencies, stds[:, None] * rng.standard_normal((len(stds), path_count)))
