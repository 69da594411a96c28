"""The distribution of one continuous column, as the map that makes it standard normal.

It averages the parametric families and a nonparametric fit, weighted by likelihood. So a small sample gets a simple
shape, with tails as heavy as it allows, and a large sample gets a flexible one.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from ot_ttn.arrays import Array
from ot_ttn.density.marginals.families import NORMAL, fit_family, generate_families
from ot_ttn.density.marginals.spacings import Spacings
from ot_ttn.density.model.maps import ColumnMap, Stretch, compute_log_normal_mass

_TAIL_EXPONENT = 0.4  # tail probabilities are raised to this power before averaging
_TEMPERING_ROW_COUNT = 60
_NONPARAMETRIC_LOG_PRIOR = -3.0  # on the scale of the families' log-priors
_MASS_BEYOND_BOUNDS = 1e-4
_MAX_LOG_WEIGHT_GAP = 7.0  # a model further below the best one is dropped
_MAX_TABLE_SCORE, _KNOT_COUNT = 6.6, 67  # of the table of normal scores


@dataclass(frozen=True, eq=False)
class MarginalMaps:
    """Two maps for a column: `normal` gives normal scores, `affine` only changes the units.

    `effective_dof` is the effective number of parameters of `normal` in excess of those of `affine`.
    """

    normal: ColumnMap
    affine: ColumnMap
    effective_dof: float


def fit_marginal_maps(
    x: Array, weights: Array, lower: float, upper: float, breaks: Sequence[float] = ()
) -> MarginalMaps:
    """Fit a column of two or more distinct values, whose `weights` sum to the effective number of rows.

    The density may change abruptly at `breaks`.
    """
    mean = np.average(x, weights=weights)
    max_distance = np.abs(x - mean).max()
    std = max_distance * np.sqrt(np.average(((x - mean) / max_distance) ** 2, weights=weights))
    ends = np.array([x.min(), x.max()])
    affine = ColumnMap(Stretch(ends, np.full(2, std), float((ends[0] - mean) / std)), lower, upper)

    z, zero, scaled_breaks = (x - mean) / std, -mean / std, (np.array(breaks) - mean) / std
    bounds = (np.array([lower, upper]) - mean) / std
    average, side = _ModelAverage(z, weights, bounds, scaled_breaks, zero), int(zero > 0)
    if fixed_sign := bool(not ends[0] <= 0 <= ends[1] and np.isinf(bounds[side]) and average.has_fixed_sign(zero)):
        # The map stays unbounded there, with negligible mass, so that a row just across zero has positive density.
        average = _ModelAverage(z, weights, np.where(np.arange(2) == side, zero, bounds), scaled_breaks, zero)
        affine = replace(affine, stretch=_bound_at_zero(affine.stretch, side))
    stretch = average.tabulate_stretch(np.isfinite(bounds)) if fixed_sign or average.fits else average.nonparametric
    knots = mean + std * stretch.knots
    is_distinct = np.append(True, np.diff(knots) > 0)
    stretch = Stretch(knots[is_distinct], std * stretch.slopes[is_distinct], stretch.start)
    return MarginalMaps(ColumnMap(_add_heavy_tails(stretch), lower, upper), affine, average.effective_dof)


class _ModelAverage:
    """The fits to a standardized column, truncated at `bounds`, and their log-weights, the nonparametric one first."""

    def __init__(self, x: Array, weights: Array, bounds: Array, breaks: Array, zero: float) -> None:
        self.x, self.weights, self.bounds = x, weights, bounds
        spacings = Spacings(x, weights, bounds[0], bounds[1], breaks.tolist())
        self.nonparametric, value, effective_dof = spacings.fit_stretch()
        families = generate_families(zero, x.min(), x.max()) if len(spacings.edges) > 4 and not len(breaks) else ()
        fits = [fit_family(family, spacings.edges, spacings.counts) for family in families]
        # Temper the likelihoods: with few rows, the best of so many models overfits.
        log_weights = (
            np.array([value, *(fit.log_likelihood for fit in fits)])
            * weights.sum()
            / (weights.sum() + _TEMPERING_ROW_COUNT)
        )
        log_weights += [_NONPARAMETRIC_LOG_PRIOR, *(np.log(fit.family.prior) for fit in fits)]
        mask = log_weights > log_weights.max() - _MAX_LOG_WEIGHT_GAP
        self.fits = [fit for fit, keep in zip(fits, mask[1:], strict=True) if keep]
        log_weights = np.append(log_weights[0] if mask[0] else -np.inf, log_weights[1:][mask[1:]])
        self.log_weights = log_weights - special.logsumexp(log_weights)
        extra = [effective_dof - 2, *(fit.family != NORMAL for fit in self.fits)]
        self.effective_dof = float(np.exp(self.log_weights) @ extra)

    def compute_scores(self, points: Array) -> Array:
        """Return normal scores within the bounds. Tails use a power mean, so that the heaviest does not dominate."""
        points = np.concatenate([self.bounds[:1], points, self.bounds[1:]])
        components = [(np.zeros(1), self.nonparametric.forward(points)[0].clip(-30, 30)[None])]
        components += [fit.compute_weighted_scores(points) for fit in self.fits]
        node_log_weights = np.concatenate(
            [node_log_weights + log for (node_log_weights, _), log in zip(components, self.log_weights, strict=True)]
        )[:, None]
        z = np.concatenate([z for _, z in components])
        log_total_mass = compute_log_normal_mass(z[:, :1], z[:, -1:])
        below, above = (
            special.logsumexp(node_log_weights + _TAIL_EXPONENT * (tail - log_total_mass), axis=0) / _TAIL_EXPONENT
            for tail in (compute_log_normal_mass(z[:, :1], z[:, 1:-1]), compute_log_normal_mass(z[:, 1:-1], z[:, -1:]))
        )
        return np.sign(above - below) * special.ndtri_exp(np.minimum(below, above) - np.logaddexp(below, above))

    def has_fixed_sign(self, zero: float) -> bool:
        """Return whether a column of one sign keeps it: it is skewed away from zero, or many rows would have crossed.

        A safety margin meets neither condition, and its probability of crossing zero is the quantity of interest.
        """
        size, crossing_probability = self.weights.sum(), special.ndtr(-abs(self.compute_scores(np.array([zero]))[0]))
        skewness = -np.sign(zero) * np.average(self.x**3, weights=self.weights)
        return bool(
            crossing_probability > 1e-9
            and (skewness > max(0.3, 2 * np.sqrt(6 / size)) or crossing_probability * size > 5)
        )

    def tabulate_stretch(self, is_truncated: Array) -> Stretch:
        """Return a `Stretch` through the average's quantiles, found by iteratively refined interpolation.

        It extends slightly beyond the bounds where `is_truncated`, so that the density may be discontinuous there.
        """
        (lower, upper), offsets = self.bounds, np.geomspace(1e-11, 1e5, 40)
        points = np.concatenate(
            [
                self.nonparametric.knots,
                lower + offsets,
                upper - offsets,
                self.x.min() - offsets[22:],
                self.x.max() + offsets[22:],
            ]
        )
        points = np.unique(points[(points > lower) & (points < upper)])
        scores, targets = self.compute_scores(points), np.linspace(-_MAX_TABLE_SCORE, _MAX_TABLE_SCORE, _KNOT_COUNT)
        for _ in range(3):
            new = np.interp(targets, np.maximum.accumulate(scores), points)
            points, first = np.unique(np.append(points, new), return_index=True)
            scores = np.append(scores, self.compute_scores(new))[first]
        knots = np.union1d(new, self.nonparametric.knots if self.log_weights[0] > -1 else [])
        scores = np.maximum.accumulate(np.interp(knots, points, scores))
        below, above = (
            _MASS_BEYOND_BOUNDS * end + (1 - _MASS_BEYOND_BOUNDS * is_truncated.sum()) * special.ndtr(sign * scores)
            for end, sign in zip(is_truncated, (1, -1), strict=True)
        )
        scores = np.where(below < above, 1, -1) * special.ndtri(np.minimum(below, above))
        is_distinct = np.append(True, (np.diff(scores) > 1e-4) & (np.diff(knots) > 1e-13 * np.abs(knots[1:])))
        return Stretch.from_points(knots[is_distinct], scores[is_distinct])


def _bound_at_zero(affine: Stretch, side: int) -> Stretch:
    """Return `affine`, made logarithmic between the data and zero, which is below (`side` 0) or above (1)."""
    edge, slope = affine.knots[side], affine.slopes[side]
    extra = edge * np.array([1e-10, 0.9])
    knots = np.append(affine.knots, extra)
    slopes = np.append(affine.slopes, min(2.7 * abs(edge), slope) * np.array([1e-10 / 0.9, 1]))[knots.argsort()]
    warped = Stretch(np.sort(knots), slopes, 0.0)
    return replace(warped, start=float(affine.start - warped.forward(affine.knots[:1])[0][0]))


def _add_heavy_tails(stretch: Stretch) -> Stretch:
    """Make the tails heavy beyond a probability of 1e-12, so that one outlier cannot outweigh a whole sample."""
    scores = stretch.forward(stretch.knots[[0, -1]])[0]
    extreme_scores = np.array([min(scores[0] - 0.4, -7), max(scores[-1] + 0.4, 7)])
    ends = stretch.inverse(extreme_scores)
    slopes = np.exp(-stretch.forward(ends)[1])
    knots = np.concatenate([[ends[0] - slopes[0], ends[0]], stretch.knots, [ends[1], ends[1] + slopes[1]]])
    if not (np.diff(knots) > 0).all():  # the steps are lost in rounding
        return stretch
    slopes = np.concatenate([[2 * slopes[0], slopes[0]], stretch.slopes, [slopes[1], 2 * slopes[1]]])
    return Stretch(knots, slopes, float(extreme_scores[0] - np.log(2)))
