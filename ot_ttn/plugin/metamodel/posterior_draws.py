"""Draws of a result's posterior, as functions that can be pickled."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ot_ttn import storage
from ot_ttn.arrays import Array, limit_blas_threads
from ot_ttn.plugin.metamodel.fit_analysis import FitAnalysis
from ot_ttn.uncertainty.calibrated_posterior import PosteriorDraws


@dataclass(frozen=True, eq=False)
class SampledFunction:
    """One draw. `origin` has the number of draws, their seed, and the index of this one among them."""

    draws: PosteriorDraws
    result: FitAnalysis
    origin: tuple[int, int, int]

    def __call__(self, x: Array) -> Array:
        return self.draws(x)[0]

    def __reduce__(self) -> tuple[Any, ...]:
        return storage.reduce_object("draw", self.origin, self.result)


def sample_functions(result: FitAnalysis, size: int, seed: int) -> list[SampledFunction]:
    with limit_blas_threads():
        draws = result.uncertainty.posterior.sample_functions(size, np.random.default_rng(seed))
    return [SampledFunction(draws.select_draw(k), result, (size, seed, k)) for k in range(size)]


@storage.register_reader("draw")
def _unpickle_draw(origin: tuple[int, int, int], result: FitAnalysis) -> SampledFunction:
    size, seed, index = origin
    return sample_functions(result, size, seed)[index]
