"""A posterior that needs no held-out rows, and is cheap enough to condition on each point of a batch."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ot_ttn.arrays import Array
from ot_ttn.gaussian_process.unit_process import UnitVarianceProcess


@dataclass(frozen=True, eq=False)
class StationaryPosterior:
    """`model` plus, for each output, an independent copy of `process` times its entry of `prior_stds` (outputs,)."""

    model: Callable[[Array], Array]
    process: UnitVarianceProcess
    prior_stds: Array

    def predict_mean(self, x: Array) -> Array:
        return self.model(x)

    def predict_variance(self, x: Array) -> Array:
        return np.outer(self.process.predict_variance(x), self.prior_stds**2)

    def predict_covariance(self, x: Array, other_x: Array) -> Array:
        return np.einsum("ij,ab->iajb", self.process.predict_covariance(x, other_x), np.diag(self.prior_stds**2))

    def sample_functions(self, sample_count: int, rng: np.random.Generator) -> Callable[[Array], Array]:
        prior = self.process.sample_prior_paths(sample_count * len(self.prior_stds), rng)
        paths = self.process.condition_paths(prior, rng)
        return lambda x: self.model(x) + self.prior_stds * paths(x).reshape(len(x), sample_count, -1).swapaxes(0, 1)

    def condition_on_points(self, x: Array) -> Self:
        return replace(self, process=self.process.condition_on_points(x))
