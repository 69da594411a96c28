"""A nonparametric distribution for one column.

The slopes of a `Stretch` maximize the likelihood of the spacings between order statistics. A penalty on their second
derivative shrinks towards the log-normal distributions, which extrapolates the tails beyond the data. The penalty is
heavy-tailed, so that one sharp edge does not reduce the smoothing elsewhere.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtr, ndtri

from ot_ttn.arrays import Array
from ot_ttn.density.model.maps import Stretch, compute_log_normal_mass, integrate_slopes

_MIN_END_ROW_COUNT = 6
_PRIOR_PRECISIONS = (0.01, 0.1, 1.0, 6.0, 40.0, 300.0, 3e3, 1e5)
_PENALTY_DOF = 4.0  # of the Student distribution whose log-density is the penalty
_PARAMETER_PENALTY = 2.0  # in log-likelihood: between Akaike's 1 and Schwarz's log(n) / 2


class Spacings:
    """The binned likelihood of a column. Its parameters are the knots' log-slopes, then the middle knot's score."""

    def __init__(self, x: Array, weights: Array, lower: float, upper: float, breaks: Sequence[float]) -> None:
        values, inverse_indices = np.unique(x, return_inverse=True)
        masses = np.bincount(inverse_indices, weights)
        # A new row may fall beyond either extreme value, so each side gets half of that value's weight again.
        below, above = np.minimum(masses[[0, -1]], 1) / 2
        self.size = masses.sum() + below + above
        levels = (np.cumsum(masses) - masses / 2 + below) / self.size
        mask = np.minimum(levels, 1 - levels) * self.size > 0.02
        values, levels = values[mask], levels[mask]
        scores = ndtri(levels)

        def select_indices(step: float) -> Array:
            targets = np.linspace(scores[0], scores[-1], int(np.ptp(scores) / step) + 2)
            return np.unique(np.rint(np.interp(targets, scores, np.arange(len(values)))).astype(int))

        spacing = float(np.clip(2.4 / self.size ** (1 / 3), 0.13, 0.35))  # of the knots, in normal scores
        knot_indices = select_indices(spacing)
        # The end pieces set the tails, so each spans several rows: two close extremes must not truncate a tail.
        inner = np.minimum(levels, 1 - levels)[knot_indices] * self.size > min(_MIN_END_ROW_COUNT, self.size / 4)
        knot_indices = np.union1d(knot_indices[inner], knot_indices[[0, -1]])
        break_indices = np.searchsorted(values, breaks)[:, None] + [-1, 0]
        knot_indices = np.union1d(knot_indices, break_indices.clip(0, len(values) - 1))
        self.knots = _add_knots_in_gaps(values[knot_indices], scores[knot_indices])
        self.knot_levels = np.interp(self.knots, values[knot_indices], levels[knot_indices])
        self.middle = int(np.searchsorted(self.knot_levels[:-1], 0.5))
        self.anchor = self.knots[self.middle]
        # Bound the scale of the tails by the range of the rows, however abruptly their density falls.
        self.max_slopes = np.full(len(self.knots), np.inf)
        self.max_slopes[[0, -1]] = 2 * np.maximum(np.abs(self.knots[[0, -1]] - self.anchor), np.ptp(values) / 10)
        widths = np.diff(ndtri(self.knot_levels))
        self.widths = np.maximum((widths[1:] + widths[:-1]) / 2, spacing / 2)

        edge_indices = np.union1d(knot_indices, select_indices(spacing / 3))
        edge_indices = edge_indices[(values[edge_indices] > lower) & (values[edge_indices] < upper)]
        self.edges = np.concatenate([[lower], values[edge_indices], [upper]])
        self.counts = self.size * np.diff(np.concatenate([[0], levels[edge_indices], [1]]))
        self.piece = np.searchsorted(self.knots, self.edges)
        self.base = np.maximum(self.piece - 1, 0)

    def fit_stretch(self) -> tuple[Stretch, float, float]:
        """Return the stretch, its log-likelihood penalized for all parameters but two, and their effective number."""
        fits = []
        for parameters in self._create_initial_parameters():
            for prior_precision in _PRIOR_PRECISIONS:
                parameters, effective_dof = self._maximize_objective(parameters, prior_precision)
                fits.append(
                    (
                        self._compute_objective(parameters, 0.0) - (effective_dof - 2) * _PARAMETER_PENALTY,
                        effective_dof,
                        parameters,
                    )
                )
        value, effective_dof, parameters = max(fits, key=lambda fit: fit[0])
        slopes, _, scores = self._unpack_parameters(parameters)
        z = self._compute_scores_and_roughness(parameters)[0]
        return (
            Stretch(self.knots, slopes, float(scores[0])),
            value - float(compute_log_normal_mass(z[0], z[-1])),
            effective_dof,
        )

    def _create_initial_parameters(self) -> list[Array]:
        """Return slopes estimated from the quantiles; with bounds, also as if each truncated a quarter of the mass."""
        truncated_masses = {(0.0, 0.0), (0.25 * np.isfinite(self.edges[0]), 0.25 * np.isfinite(self.edges[-1]))}
        starts = []
        for below, above in sorted(truncated_masses):
            scores = ndtri(below + (1 - below - above) * self.knot_levels)
            secants = np.log(np.diff(self.knots) / np.diff(scores))
            padded = np.concatenate([secants[:1], secants, secants[-1:]])
            starts.append(np.append((padded[1:] + padded[:-1]) / 2, scores[self.middle]))
        return starts

    def _unpack_parameters(self, parameters: Array) -> tuple[Array, Array, Array]:
        """Return the slopes, their growth and the knots' scores."""
        slopes = np.minimum(np.exp(parameters[..., :-1]), self.max_slopes)
        growth, scores = integrate_slopes(self.knots, slopes, np.zeros(slopes.shape[:-1]))
        return slopes, growth, scores + (parameters[..., -1] - scores[..., self.middle])[..., None]

    def _maximize_objective(self, parameters: Array, prior_precision: float) -> tuple[Array, float]:
        """Run Fisher scoring on the penalized likelihood. Return the parameters, and their effective number."""
        perturbations = 1e-6 * np.eye(len(parameters) + 1, len(parameters), -1)
        value = self._compute_objective(parameters, prior_precision)
        for _ in range(25):
            z, roughness = self._compute_scores_and_roughness(parameters + perturbations)
            cdf_gradients = (z[1:] - z[0]) / 1e-6 * np.exp(-(z[0] ** 2) / 2) / np.sqrt(2 * np.pi)
            masses = np.maximum(np.exp(compute_log_normal_mass(z[0, :-1], z[0, 1:])), 1e-100)
            log_mass_gradient = (cdf_gradients[:, -1] - cdf_gradients[:, 0]) / masses.sum()
            bin_gradients = np.diff(cdf_gradients) / masses - log_mass_gradient[:, None]
            information = (
                bin_gradients * np.maximum(self.size * masses / masses.sum(), self.counts / 2)
            ) @ bin_gradients.T
            roughness_gradients = (roughness[1:] - roughness[0]) / 1e-6
            weighted_gradients = (
                roughness_gradients * prior_precision / (1 + prior_precision * roughness[0] ** 2 / _PENALTY_DOF)
            )
            curvature = information + weighted_gradients @ roughness_gradients.T
            curvature += (1e-2 + 1e-12 * curvature.max()) * np.eye(len(parameters))
            step = np.linalg.solve(
                curvature, bin_gradients @ self.counts + log_mass_gradient - weighted_gradients @ roughness[0]
            )
            step /= max(1.0, np.abs(step).max() / 2)
            for length in (1, 0.4, 0.1, 0.02):
                if (gain := self._compute_objective(parameters + length * step, prior_precision) - value) > 0:
                    parameters, value = parameters + length * step, value + gain
                    break
            if not gain > 0.02:
                break
        return parameters, float(np.trace(np.linalg.solve(curvature, information)))

    def _compute_objective(self, parameters: Array, prior_precision: float) -> float:
        z, roughness = self._compute_scores_and_roughness(parameters)
        # One count less in the normalization keeps the bounds from truncating nearly all the mass.
        fit = self.counts @ compute_log_normal_mass(z[:-1], z[1:]) - (self.size - 1) * compute_log_normal_mass(
            z[0], z[-1]
        )
        return float(fit - _PENALTY_DOF / 2 * np.log1p(prior_precision * roughness**2 / _PENALTY_DOF).sum())

    def _compute_scores_and_roughness(self, parameters: Array) -> tuple[Array, Array]:
        slopes, growth, scores = self._unpack_parameters(parameters)
        rate = growth[..., self.piece]
        change = np.maximum(rate * (self.edges - self.knots[self.base]) / slopes[..., self.base], 1e-15 - 1)
        z = np.clip(scores[..., self.base] + np.log1p(change) / rate, -1e3, 1e3)
        return z, np.diff(growth[..., 1:-1]) / np.sqrt(self.widths)


def _add_knots_in_gaps(knots: Array, scores: Array) -> Array:
    """Add a knot inside each interval that is far sparser than both its neighbours, as between two modes."""
    secants = np.diff(knots) / np.diff(scores)
    gaps = 1 + np.flatnonzero(secants[1:-1] > 3 * np.maximum(secants[:-2], secants[2:]))
    gaps = gaps[np.abs(ndtr(scores[gaps]) - 0.5) < 0.49]
    return np.union1d(knots, (knots[gaps] + knots[gaps + 1]) / 2)
