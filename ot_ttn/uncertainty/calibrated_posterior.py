"""The posterior of a result: that of each submodel, with independent errors."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ot_ttn.arrays import Array
from ot_ttn.model import Surrogate
from ot_ttn.uncertainty.fit_data import FitData
from ot_ttn.uncertainty.submodel_posterior import SubmodelDraws, SubmodelPosterior


@dataclass(frozen=True, eq=False)
class CalibratedPosterior:
    """A `Posterior`. Each of `submodels` has the outputs of its entry in `output_slices`."""

    submodels: Sequence[SubmodelPosterior]
    output_slices: Sequence[slice]

    @staticmethod
    def fit(surrogate: Surrogate, data: FitData) -> CalibratedPosterior:
        ends = itertools.accumulate((submodel.outputs for submodel in surrogate.submodels), initial=0)
        slices = [slice(*pair) for pair in itertools.pairwise(ends)]
        data_by_submodel = (data.select_outputs(list(range(each.start, each.stop))) for each in slices)
        return CalibratedPosterior(
            list(map(SubmodelPosterior, surrogate.submodels, data_by_submodel, strict=True)), slices
        )

    def predict_mean(self, x: Array) -> Array:
        return np.hstack([each.predict_mean(x) for each in self.submodels])

    def predict_variance(self, x: Array) -> Array:
        return np.hstack([each.predict_variance(x) for each in self.submodels])

    def predict_covariance(self, x: Array, other_x: Array) -> Array:
        output_count = self.output_slices[-1].stop
        covariance = np.zeros((len(x), output_count, len(other_x), output_count))
        for posterior, outputs in zip(self.submodels, self.output_slices, strict=True):
            covariance[:, outputs, :, outputs] = posterior.predict_covariance(x, other_x)
        return covariance

    def sample_functions(self, sample_count: int, rng: np.random.Generator) -> PosteriorDraws:
        return PosteriorDraws([each.sample_functions(sample_count, rng) for each in self.submodels])

    def condition_on_points(self, x: Array) -> Self:
        return type(self)([each.condition_on_points(x) for each in self.submodels], self.output_slices)

    def predict_observation_variance(self, x: Array) -> Array:
        """Return the mean square distance (rows, outputs) from the prediction to a new observation."""
        return np.hstack([each.predict_observation_variance(x) for each in self.submodels])

    def predict_observation_interval(self, x: Array, level: float) -> Array:
        """Return the ends (2, rows, outputs) of intervals that hold a new observation with probability `level`."""
        return np.concatenate([each.predict_observation_interval(x, level) for each in self.submodels], axis=2)


@dataclass(frozen=True, eq=False)
class PosteriorDraws:
    submodels: Sequence[SubmodelDraws]

    def __call__(self, x: Array) -> Array:
        """Return the values (draws, rows, outputs)."""
        return np.concatenate([draws(x) for draws in self.submodels], axis=2)

    def select_draw(self, index: int) -> PosteriorDraws:
        return PosteriorDraws([draws.select_draw(index) for draws in self.submodels])
