"""Increasing maps from a continuous column to the real line, with closed-form inverses.

The networks' Gaussian features are defined on the mapped values, called scores. A univariate map keeps marginals and
conditionals exact, and represents a column's skewness, bounds and tails.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from ot_ttn.arrays import Array

MAX_SCORE = 1e5  # scores are clipped here, so that their squares stay finite
TAIL_GROWTH_RANGE = (0.05, 2.0)  # of the log-standard deviation of the log-normal tails beyond the data


@dataclass(frozen=True, eq=False)
class Stretch:
    """The map z(x) whose slope dx/dz is `slopes` at `knots` and linear in x elsewhere, and is `start` at the first.

    Equal slopes standardize a normal distribution; slopes linear in x do so for a log-normal distribution.
    """

    knots: Array
    slopes: Array
    start: float

    @staticmethod
    def from_points(knots: Array, scores: Array) -> Stretch:
        """Return a map that approximates these increasing points, exactly at the one whose score is nearest to 0."""
        secants = np.pad(np.diff(knots) / np.diff(scores), 1, "edge")
        slopes, middle = np.sqrt(secants[1:] * secants[:-1]), np.abs(scores).argmin()
        for _ in range(12):
            integrated_scores = integrate_slopes(knots, slopes, np.zeros(()))[1]
            log_step_ratios = np.pad(
                np.log(np.maximum(np.diff(integrated_scores), 1e-300) / np.diff(scores)), 1, "edge"
            )
            slopes = slopes * np.exp((log_step_ratios[1:] + log_step_ratios[:-1]) / 2)
        integrated_scores = integrate_slopes(knots, slopes, np.zeros(()))[1]
        return Stretch(knots, slopes, float(scores[middle] - integrated_scores[middle]))

    @cached_property
    def _pieces(self) -> tuple[Array, Array, Array, Array]:
        growth, scores = integrate_slopes(self.knots, self.slopes, np.asarray(self.start))
        base = np.maximum(np.arange(-1, len(self.knots)), 0)
        return self.knots[base], self.slopes[base], scores[base], growth

    def forward(self, x: Array) -> tuple[Array, Array]:
        """Return the scores, and the logarithm of dz/dx."""
        piece = np.searchsorted(self.knots, x)
        knot, slope, score, growth = (table.take(piece) for table in self._pieces)
        log_ratio = np.log1p(growth * (x - knot) / slope)
        return score + log_ratio / growth, -log_ratio - np.log(self._pieces[1]).take(piece)

    def inverse(self, z: Array) -> Array:
        piece = np.searchsorted(self._pieces[2][1:], z)
        knot, slope, score, growth = (table.take(piece) for table in self._pieces)
        return knot + slope * np.expm1(np.minimum(growth * (z - score), 150)) / growth


def integrate_slopes(knots: Array, slopes: Array, start: Array) -> tuple[Array, Array]:
    """Return the slope's derivative on each piece, tails included, and the knots' scores. Leading axes are batches."""
    growth = np.diff(slopes) / np.diff(knots)
    growth = np.where(np.abs(growth) < 1e-30, 1e-30, growth)
    steps = np.log1p(np.maximum(growth * np.diff(knots) / slopes[..., :-1], 1e-15 - 1)) / growth
    scores = np.cumsum(np.concatenate([start[..., None], steps], axis=-1), axis=-1)
    left, right = -np.clip(-growth[..., :1], *TAIL_GROWTH_RANGE), np.clip(growth[..., -1:], *TAIL_GROWTH_RANGE)
    return np.concatenate([left, growth, right], axis=-1), scores


def compute_log_normal_mass(low: Array | float, high: Array | float) -> Array:
    """Return the log-probability of the standard normal between `low` and `high`, accurate in both tails."""
    upper_half = np.greater(low, np.negative(high))
    inner = log_ndtr(np.where(upper_half, np.negative(low), high))
    outer = log_ndtr(np.where(upper_half, np.negative(high), low))
    return inner + np.log(np.maximum(-np.expm1(np.minimum(outer - inner, 0)), 1e-17))


@dataclass(frozen=True, eq=False)
class ColumnMap:
    """`stretch`, then a map of the bounds to infinity, then a piecewise linear map through `tails`, shape (2, m).

    Without `tails`, standard normal scores give the column the distribution of `stretch`, truncated at the bounds. The
    piecewise linear map is the identity between its two middle points.
    """

    stretch: Stretch
    lower: float = -np.inf
    upper: float = np.inf
    tails: Array | None = None

    @cached_property
    def key(self) -> tuple[bytes, float, float, float]:
        """Equal for maps that differ only by their tails."""
        stretch = self.stretch
        return stretch.knots.tobytes() + stretch.slopes.tobytes(), stretch.start, self.lower, self.upper

    @cached_property
    def _truncation(self) -> tuple[float, float, float] | None:
        if np.isinf([self.lower, self.upper]).all():
            return None
        low, high = self.stretch.forward(np.array([self.lower, self.upper]))[0]
        return low, high, float(compute_log_normal_mass(low, high))

    @cached_property
    def _tail_slopes(self) -> Array:
        assert self.tails is not None
        return np.diff(self.tails[1]) / np.diff(self.tails[0])

    def forward(self, x: Array) -> tuple[Array, Array]:
        """Return the scores, and the logarithm of dz/dx, which is -inf outside the bounds."""
        return self.apply_tails(*self.forward_without_tails(x))

    def forward_without_tails(self, x: Array) -> tuple[Array, Array]:
        """Apply `forward` without the piecewise linear map through `tails`."""
        z, log_derivative = self.stretch.forward(x)
        z = np.clip(z, -MAX_SCORE, MAX_SCORE)
        if self._truncation is None:
            return z, log_derivative
        low, high, log_mass = self._truncation
        below, above = compute_log_normal_mass(low, z), compute_log_normal_mass(z, high)
        u = np.where(below < above, 1, -1) * ndtri_exp(np.minimum(np.minimum(below, above) - log_mass, -0.5))
        u = np.where(x < self.lower, -MAX_SCORE, np.where(x > self.upper, MAX_SCORE, u))
        inside = (x >= self.lower) & (x <= self.upper)
        return u, np.where(inside, log_derivative + (u - z) * (u + z) / 2 - log_mass, -np.inf)

    def apply_tails(self, z: Array, log_derivative: Array) -> tuple[Array, Array]:
        if self.tails is None:
            return z, log_derivative
        input_knots, output_knots = self.tails
        middle = len(input_knots) // 2
        outer = ((z < input_knots[middle - 1]) | (z > input_knots[middle])).nonzero()
        if not len(values := z[outer]):
            return z, log_derivative
        z, log_derivative, piece = z.copy(), log_derivative.copy(), input_knots[1:-1].searchsorted(values)
        z[outer] = output_knots[piece] + self._tail_slopes[piece] * (values - input_knots[piece])
        log_derivative[outer] += np.log(self._tail_slopes[piece])
        return z, log_derivative

    def inverse(self, z: Array) -> Array:
        if self.tails is not None:
            input_knots, output_knots = self.tails
            piece = np.searchsorted(output_knots[1:-1], z)
            z = input_knots[piece] + (z - output_knots[piece]) / self._tail_slopes[piece]
        if self._truncation is not None:
            low, high, log_mass = self._truncation
            side = np.where(z < 0, 1, -1)
            log_truncated_mass = np.where(z < 0, log_ndtr(low), log_ndtr(-high))
            z = side * ndtri_exp(np.minimum(np.logaddexp(log_truncated_mass, log_mass + log_ndtr(side * z)), 0))
        return np.clip(self.stretch.inverse(z), self.lower, self.upper)


class Points:
    """Values of shape (columns, rows) with a cache of their scores, since the networks of a mixture share maps."""

    def __init__(self, values: Array) -> None:
        self.values = values
        self._cached_scores: dict[object, tuple[Array, Array]] = {}

    def compute_scores(self, column: int, column_map: ColumnMap) -> tuple[Array, Array]:
        key = column, column_map.key
        if key not in self._cached_scores:
            self._cached_scores[key] = column_map.forward_without_tails(self.values[column])
        return column_map.apply_tails(*self._cached_scores[key])
