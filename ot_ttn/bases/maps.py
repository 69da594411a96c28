"""Smooth monotone transforms of a variable, applied before the features are evaluated."""

import math
from dataclasses import dataclass

import numpy as np

from ot_ttn.arrays import Array
from ot_ttn.bases.marginal import Marginal


@dataclass(frozen=True)
class Map:
    """t = g((x - centre) / scale), where g is the identity ("affine"), "log" or "asinh".

    Below `floor`, the logarithm becomes linear with two continuous derivatives, so it has no pole.
    """

    kind: str
    centre: float
    scale: float
    floor: float = 0.0

    def __post_init__(self) -> None:
        if self.kind not in ("affine", "log", "asinh"):
            raise ValueError(f"a map is 'affine', 'log' or 'asinh', not {self.kind!r}")

    @staticmethod
    def from_marginal(kind: str, marginal: Marginal, pole: float | None = None) -> Map:
        """Return the `kind` of map that sends the median to 0. A logarithm's `pole` defaults to the lower bound."""
        first_quartile, median, third_quartile = marginal.quartiles
        if kind != "log":
            return Map(kind, median, third_quartile - first_quartile or float(np.ptp(marginal.nodes)) or 1.0)
        pole = marginal.lower if pole is None else pole
        low, high = marginal.get_effective_support()
        if not math.isfinite(pole) or low < pole < high or pole == median:
            raise ValueError(f"a logarithm needs a pole outside the support, not {pole}")
        distances = [(end - pole) / (median - pole) for end in (marginal.nodes[0], marginal.nodes[-1], low, high)]
        return Map(
            kind, float(pole), median - pole, 0.5 * float(min(distance for distance in distances if distance > 0))
        )

    def __call__(self, x: Array) -> Array:
        u = (x - self.centre) / self.scale
        if self.kind == "affine":
            return u
        if self.kind == "asinh":
            return np.arcsinh(u)
        if u.min(initial=np.inf) >= self.floor:
            return np.log(u)
        below = np.minimum(u / self.floor - 1, 0)
        return np.log(np.maximum(u, self.floor)) + 2 * below - np.expm1(below)

    def compute_derivatives(self, x: Array) -> tuple[Array | float, Array | float]:
        """Return the first and second derivatives at `x`."""
        if self.kind == "affine":
            return 1 / self.scale, 0.0
        u = (x - self.centre) / self.scale
        if self.kind == "asinh":
            first = 1 / np.hypot(1, u)
            second = -u * first**3
        else:
            decay, inverse = np.exp(np.minimum(u / self.floor - 1, 0)), 1 / np.maximum(u, self.floor)
            first, second = (2 - decay) * inverse, -decay * inverse**2
        return first / self.scale, second / self.scale**2
