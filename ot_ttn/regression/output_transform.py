"""Box-Cox transforms of the output. A function of high rank is often a simple transform of one of low rank."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from ot_ttn.arrays import Array
from ot_ttn.model.link import Link
from ot_ttn.regression.config import TINY
from ot_ttn.regression.training_set import TrainingSet


@dataclass(frozen=True)
class TransformConfig:
    min_log_likelihood_gain: float = 8.0  # for a transform to be tried
    log_gap_range: tuple[float, float] = (-28.0, 3.5)
    power_range: tuple[float, float] = (-3.0, 4.0)
    min_censored_power: float = 0.15
    min_edge: float = 1e-3  # keeps the pole away from the mean
    saturation_range: tuple[float, float] = (0.3, 30.0)  # how far past the rows the link saturates, in their ranges
    log_gap_grid: tuple[float, ...] = (-10, -8, *np.arange(-6, 2.5, 0.75))
    power_grid: tuple[float, ...] = (-2, -1, -0.5, 0, 0.5, 1.5, 2, 3)
    difference_step: float = 1e-4


CONFIG = TransformConfig()


@dataclass(frozen=True)
class OutputTransform:
    """z = scale * boxcox(1 - y / pole, power), for an output y of mean 0 and variance 1.

    The pole lies `exp(log_gap)` beyond `edge`, the lowest or highest output. The scale makes the geometric mean of
    dz/dy over the rows 1, so that least squares on z is maximum likelihood for the two parameters.
    """

    edge: float
    log_gap: float
    power: float
    scale: float
    saturation_threshold: float  # of 1 - y / pole

    @staticmethod
    def from_parameters(y: Array, side: float, log_gap: float, power: float) -> OutputTransform:
        """Return the transform whose pole is below (side < 0) or above the outputs y."""
        log_gap, power = _clip(log_gap, CONFIG.log_gap_range), _clip(power, CONFIG.power_range)
        low, high = float(y.min()), float(y.max())
        edge, other_end = (max(high, CONFIG.min_edge), low) if side > 0 else (min(low, -CONFIG.min_edge), high)
        pole = edge + math.copysign(math.exp(log_gap), edge)
        scale = -pole * np.exp((1 - power) * np.log(1 - y / pole).sum() / len(y))
        margin = CONFIG.saturation_range[1]
        if power < 0:  # the inverse has a singularity: saturate halfway to it
            margin = _clip(2 ** min(-1 / power, margin) - 1, CONFIG.saturation_range)
        threshold = 1 - other_end / pole + margin * (high - low) / abs(pole)
        return OutputTransform(edge, log_gap, power, float(scale), threshold)

    @staticmethod
    def from_bound(y: Array, bound: float, power: float) -> OutputTransform:
        """Return the transform whose pole is a censoring `bound`, on which some of the outputs y lie."""
        power, distances = _clip(power, (CONFIG.min_censored_power, CONFIG.power_range[1])), 1 - y[y != bound] / bound
        scale = -bound * np.exp((1 - power) * np.log(distances).mean())
        threshold = (1 + CONFIG.saturation_range[1]) * float(distances.max())
        return OutputTransform(bound, -np.inf, power, float(scale), threshold)

    @property
    def is_censored(self) -> bool:
        return self.log_gap == -np.inf

    @property
    def prior_cost(self) -> float:
        """Minus the log of a prior that is flat in small gaps: a pole on the last row would be infinitely likely."""
        return 0.0 if self.is_censored else float(np.logaddexp(0, -self.log_gap))

    @property
    def pole(self) -> float:
        return self.edge + math.copysign(math.exp(self.log_gap), self.edge)

    @cached_property
    def link(self) -> Link:
        """The map from z / scale to y."""
        return Link(self.pole, -self.pole, self.power, self.saturation_threshold)

    def __call__(self, y: Array) -> Array:
        return self.scale * special.boxcox(np.maximum(1 - y / self.pole, 0), self.power)

    def invert(self, z: Array) -> Array:
        return self.link(z / self.scale)

    def compute_derivative(self, y: Array) -> Array:
        """Return dz/dy; 1 on a censoring bound, where it is undefined."""
        distances, factor = 1 - y / self.pole, -self.scale / self.pole
        return factor * np.power(distances, self.power - 1, out=np.full(len(y), 1 / factor), where=distances > 0)

    def shift_parameters(self, y: Array, log_gap_step: float, power_step: float) -> OutputTransform:
        if self.is_censored:
            return OutputTransform.from_bound(y, self.edge, self.power + power_step)
        return OutputTransform.from_parameters(y, self.edge, self.log_gap + log_gap_step, self.power + power_step)

    def adapt_to_outputs(self, y: Array) -> OutputTransform:
        """Return the transform for other outputs y: with the same pole, unless some of them pass it."""
        gap = float((np.sign(self.edge) * (self.pole - y)).min())
        return self.shift_parameters(y, np.log(gap) - self.log_gap if gap > 0 else 0, 0)

    def compute_jacobian(self, data: TrainingSet) -> Array:
        """Return the derivatives (2, observations) of the observations of z by `log_gap` and `power`."""
        forward, backward = (
            [data.apply_transform(self.shift_parameters(data.values.y, *step)) for step in size * np.eye(2)]
            for size in (CONFIG.difference_step, -CONFIG.difference_step)
        )
        return np.subtract(forward, backward) / (2 * CONFIG.difference_step)


def select_transform(data: TrainingSet, compute_costs: Callable[[list[OutputTransform]], Array]) -> OutputTransform:
    """Return the most probable transform on a grid. `compute_costs` gives minus the log-likelihood of each."""
    grid = itertools.product((-1, 1), CONFIG.log_gap_grid, CONFIG.power_grid)
    transforms = [OutputTransform.from_parameters(data.values.y, *parameters) for parameters in grid]
    return transforms[np.argmin(compute_costs(transforms) + [transform.prior_cost for transform in transforms])]


def select_transform_by_misfit(data: TrainingSet, compute_misfits: Callable[[Array], Array]) -> OutputTransform:
    """The same for a Gaussian model, given its squared misfit to each of the centred targets (count, observations)."""

    def compute_costs(transforms: list[OutputTransform]) -> Array:
        targets = data.centre_values(np.array([data.apply_transform(transform) for transform in transforms]))[1]
        return len(data) / 2 * np.log(np.maximum(compute_misfits(targets), TINY))

    return select_transform(data, compute_costs)


def _clip(value: float, bounds: tuple[float, float]) -> float:
    return float(min(max(value, bounds[0]), bounds[1]))
