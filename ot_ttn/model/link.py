"""Monotone maps from the value of a network to an output."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from ot_ttn.arrays import Array

SATURATION_MARGIN = 0.3  # the distance tends to (1 + SATURATION_MARGIN) * saturation_threshold


@dataclass(frozen=True)
class Link:
    """An inverse Box-Cox transformation: y = pole + unit * distance, clipped to [lower, upper].

    The network's value is t = (distance**power - 1) / power. With a positive power the distance stops at 0, so the
    pole is a censoring bound. Above `saturation_threshold` the distance saturates, as a tanh. Arrays of values have
    shape (rows, 1), or (1,) for a point.
    """

    pole: float
    unit: float
    power: float
    saturation_threshold: float = np.inf
    lower: float = -np.inf
    upper: float = np.inf

    def __call__(self, t: Array) -> Array:
        return _evaluate_link(t, self.packed_parameters)

    def evaluate_unclipped(self, t: Array) -> Array:
        """Return the outputs without the bounds. The distance is extended below 0 as an odd function, down to -1."""
        if self.power <= 0:
            return self.pole + self.unit * self._compute_distance(t)
        negative_part = np.clip(-1 - self.power * t, 0, 1) ** (1 / self.power)
        return self.pole + self.unit * (self._compute_distance(t) - negative_part)

    def invert(self, y: Array) -> Array:
        """Return the values t at which `evaluate_unclipped` gives y, for distances below `saturation_threshold`."""
        distance = (y - self.pole) / self.unit
        if self.power <= 0:
            return special.boxcox(np.maximum(distance, 1e-12), self.power)
        offset = np.where(distance < 0, -2 / self.power, 0)
        return offset + np.copysign(1, distance) * special.boxcox(np.abs(distance), self.power)

    def compute_derivatives(self, t: Array) -> tuple[Array, Array]:
        """Return the first and second derivatives at a point, with shapes (1, 1) and (1, 1, 1)."""
        distance = min(float(self._compute_distance(t)[0]), self.saturation_threshold)
        if distance <= 0 or not self.lower < self.pole + self.unit * distance < self.upper:
            return np.zeros((1, 1)), np.zeros((1, 1, 1))
        first = distance ** (1 - self.power)
        second = (1 - self.power) * first**2 / distance
        if t[0] > self.saturation_start:
            saturation = np.tanh((t[0] - self.saturation_start) * first / distance / SATURATION_MARGIN)
            second = -2 * saturation * (1 - saturation**2) * first**2 / distance / SATURATION_MARGIN
            first = first * (1 - saturation**2)
        return np.array([[self.unit * first]]), np.array([[[self.unit * second]]])

    def rescale(self, offset: float, factor: float) -> Link:
        """Return the link to offset + factor * y, for a positive `factor`."""
        pole, lower, upper = (offset + factor * value for value in (self.pole, self.lower, self.upper))
        return replace(self, pole=pole, unit=factor * self.unit, lower=lower, upper=upper)

    @property
    def outputs(self) -> int:
        return 1

    def select(self, outputs: Sequence[int]) -> Link:
        return self

    @cached_property
    def saturation_start(self) -> float:
        """The value t at which the distance equals `saturation_threshold`."""
        return float(special.boxcox(self.saturation_threshold, self.power))

    @property
    def saturation_rate(self) -> float:
        """The factor of t - `saturation_start` inside the tanh."""
        if not np.isfinite(self.saturation_threshold):
            return 0.0
        return self.saturation_threshold**-self.power / SATURATION_MARGIN

    @cached_property
    def packed_parameters(self) -> Array:
        """The parameters (8,), in the order that compiled and exported code expects."""
        saturation = [self.saturation_start, SATURATION_MARGIN, self.saturation_rate]
        return np.array([self.pole, self.unit, self.power, *saturation, self.lower, self.upper])

    def _compute_distance(self, t: Array) -> Array:
        return _evaluate_link(t, self._distance_parameters)

    @cached_property
    def _distance_parameters(self) -> Array:
        return Link(0.0, 1.0, self.power, self.saturation_threshold).packed_parameters


def _evaluate_link(t: Array, packed_parameters: Array) -> Array:
    from ot_ttn.model import compiled  # Numba is slow to import

    y = np.empty(t.shape)
    compiled.evaluate_link(t.ravel(), packed_parameters, y.ravel())
    return y
