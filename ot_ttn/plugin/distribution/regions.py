"""Quantiles, boxes and level sets of a given probability, where OpenTURNS would integrate for minutes."""

import numpy as np
import openturns as ot

from ot_ttn.arrays import Array, limit_blas_threads
from ot_ttn.density import Density
from ot_ttn.density.model import rosenblatt
from ot_ttn.plugin.distribution import callbacks
from ot_ttn.plugin.functions import ArrayFunction
from ot_ttn.plugin.inputs.arguments import read_confidence_level

_MONTE_CARLO_SIZE, _LOWER_TAIL_FRACTIONS = 200_000, np.linspace(0, 1, 201)


class Regions:
    """Methods of a distribution that has a `law`. Each box gives every column the same marginal probability."""

    law: Density

    def computeInverseSurvivalFunction(self, probability: float) -> ot.Point:
        """Return the point that all columns jointly exceed with this probability."""
        return self.computeUnilateralConfidenceInterval(probability, True).getLowerBound()

    def computeUnilateralConfidenceIntervalWithMarginalProbability(
        self, probability: float, tail: bool = False
    ) -> tuple[ot.Interval, float]:
        return self._compute_box(probability, np.array([float(tail)]))

    def computeBilateralConfidenceIntervalWithMarginalProbability(
        self, probability: float
    ) -> tuple[ot.Interval, float]:
        return self._compute_box(probability, np.array([0.5]))

    def computeMinimumVolumeIntervalWithMarginalProbability(self, probability: float) -> tuple[ot.Interval, float]:
        return self._compute_box(probability, _LOWER_TAIL_FRACTIONS)

    def computeUnilateralConfidenceInterval(self, probability: float, tail: bool = False) -> ot.Interval:
        return self.computeUnilateralConfidenceIntervalWithMarginalProbability(probability, tail)[0]

    def computeBilateralConfidenceInterval(self, probability: float) -> ot.Interval:
        return self.computeBilateralConfidenceIntervalWithMarginalProbability(probability)[0]

    def computeMinimumVolumeInterval(self, probability: float) -> ot.Interval:
        return self.computeMinimumVolumeIntervalWithMarginalProbability(probability)[0]

    def computeMinimumVolumeLevelSetWithThreshold(self, probability: float) -> tuple[ot.LevelSet, float]:
        """Return the set where the density exceeds a threshold, and that threshold, from 200,000 fixed draws."""
        with limit_blas_threads():
            log_densities = self.law.compute_log_density(
                self.law.draw_sample(_MONTE_CARLO_SIZE, np.random.default_rng(0))
            )
        threshold = float(np.exp(np.quantile(log_densities, 1 - read_confidence_level(probability))))
        names = [f"X{k}" for k in range(self.law.dimension)]
        density = ArrayFunction(callbacks.DensityFunction(callbacks.compute_pdf, self.law), names, ["density"])
        return ot.LevelSet(density, ot.GreaterOrEqual(), threshold), threshold

    def computeMinimumVolumeLevelSet(self, probability: float) -> ot.LevelSet:
        return self.computeMinimumVolumeLevelSetWithThreshold(probability)[0]

    def _compute_box(self, probability: float, lower_tail_fractions: Array) -> tuple[ot.Interval, float]:
        """Return the box of mass `probability`, and its marginal probability. For each column, the fraction of the
        excluded mass that lies below the box is the one among `lower_tail_fractions` that gives the shortest interval.
        """
        from scipy import optimize  # slow to import

        probability, density = read_confidence_level(probability), self.law
        marginals = [density.reduce_to_columns([k]) for k in range(density.dimension)]

        def compute_bounds(marginal_probability: float) -> Array:
            scores = callbacks.compute_normal_scores(
                np.append(
                    (1 - marginal_probability) * lower_tail_fractions,
                    1 - (1 - marginal_probability) * (1 - lower_tail_fractions),
                )
            )[:, None]
            pairs = [rosenblatt.from_normal(marginal, scores).reshape(2, -1) for marginal in marginals]
            return np.transpose([pair[:, np.diff(pair, axis=0).argmin()] for pair in pairs])

        def compute_excess(marginal_probability: float) -> float:
            lower, upper = compute_bounds(marginal_probability)[:, None]
            return density.compute_probability(lower, upper, closed=True).item() - probability

        with limit_blas_threads():
            marginal_probability = (
                probability
                if compute_excess(probability) >= 0
                else optimize.brentq(compute_excess, probability, 1, xtol=1e-9)
            )
            return ot.Interval(*compute_bounds(marginal_probability).tolist()), marginal_probability
