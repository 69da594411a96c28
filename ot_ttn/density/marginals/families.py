"""Common univariate parametric families, averaged over the posterior of their parameters.

Each is a standard distribution of (T(x) - location) / scale, where T is x itself, a root, or the logarithm of the
distance to a pole. So the normal, Student, Gumbel, log-normal, Weibull, Frechet and, nearly, gamma distributions are
all fitted as one.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import special

from ot_ttn.arrays import Array
from ot_ttn.density.model.maps import compute_log_normal_mass

_MAX_STEP_COUNT, _MAX_NORMAL_SCORE = 12, 30.0
_NODES, _MASSES = special.roots_hermitenorm(5)
_LOG_MASSES = np.log(np.outer(_MASSES, _MASSES).ravel() / _MASSES.sum() ** 2)


def _create_student_quantile(dof: float) -> Callable[[Array], Array]:
    return lambda z: np.sign(z) * -special.stdtrit(dof, special.ndtr(-np.abs(z)))


def _create_generalized_normal_quantile(power: float) -> Callable[[Array], Array]:
    return lambda z: np.sign(z) * special.gammainccinv(1 / power, 2 * special.ndtr(-np.abs(z))) ** (1 / power)


# The quantile of each standard distribution, at a normal score.
_QUANTILES: dict[str, Callable[[Array], Array]] = {
    "normal": lambda z: z,
    "logistic": lambda z: special.log_ndtr(z) - special.log_ndtr(-z),
    "maximum": lambda z: -np.log(-special.log_ndtr(z)),
    "minimum": lambda z: np.log(-special.log_ndtr(-z)),
    **{f"student {dof}": _create_student_quantile(dof) for dof in (2, 3, 4, 5, 7, 12)},
    **{f"flat {power}": _create_generalized_normal_quantile(power) for power in (3, 6)},
}


@dataclass(frozen=True)
class Family:
    """T is the Box-Cox transform of this `power` of side * (x - pole), or x itself without a pole."""

    standard: str
    prior: float
    pole: float | None = None
    side: float = 1.0
    power: float = 0.0

    def transform_values(self, x: Array) -> Array:
        """Return T(x), which is increasing if `side` is 1, and decreasing if it is -1."""
        if self.pole is None:
            return x
        distances = self.side * (x - self.pole)
        return np.where(distances > 0, special.boxcox(np.maximum(distances, 1e-300), self.power), -np.inf)

    def compute_scores(self, transformed: Array, parameters: Array) -> Array:
        """Return normal scores (..., points), for `parameters` (..., 2): locations and log-scales."""
        standard = (transformed - parameters[..., :1]) * np.exp(-parameters[..., 1:])
        return self.side * np.interp(standard, *_tabulate_quantiles(self.standard))


NORMAL = Family("normal", 3)


@dataclass(frozen=True, eq=False)
class FamilyFit:
    """A family's maximum log-likelihood, and a quadrature (nodes, 2) of its parameters' posterior."""

    family: Family
    log_likelihood: float
    nodes: Array

    def compute_weighted_scores(self, x: Array) -> tuple[Array, Array]:
        """Return the log-weights (nodes,) of its distributions, and their normal scores (nodes, points)."""
        return _LOG_MASSES, self.family.compute_scores(self.family.transform_values(x), self.nodes)


def generate_families(zero: float, low: float, high: float) -> Iterator[Family]:
    """Yield the families for standardized values from `low` to `high`, where `zero` is the standardized origin.

    The priors follow engineering practice.
    """
    yield from (Family(name, 0.15) for name in _QUANTILES if " " in name)
    yield from (NORMAL, Family("maximum", 1.5), Family("logistic", 0.4), Family("minimum", 0.3))
    if -30 < zero < low or high < zero < 30:
        side = 1.0 if zero < low else -1.0
        priors = {"normal": 2, "minimum": 1.5, "maximum": 0.3, "logistic": 0.2}
        yield from (Family(name, prior, zero, side) for name, prior in priors.items())
        yield Family("normal", 1, zero, side, 1 / 3)
    for gap, name in itertools.product((0.01, 0.1, 0.4, 1.2, 3.5), ("normal", "minimum", "maximum")):
        if gap > 0.1 or name == "minimum":
            yield from (Family(name, 0.05, low - gap), Family(name, 0.015, high + gap, -1.0))


def fit_family(family: Family, edges: Array, counts: Array) -> FamilyFit:
    """Run Fisher scoring on the row `counts` between `edges`, whose first and last are the support's bounds."""
    t, size = family.transform_values(edges), counts.sum()
    edge_scores = family.side * special.ndtri(np.cumsum(counts[:-1]) / size)
    standard_quantiles, sqrt_weights = (
        np.interp(edge_scores, *_tabulate_quantiles(family.standard)[::-1]),
        np.exp(-(edge_scores**2) / 4),
    )
    scale, location = np.polyfit(standard_quantiles, t[1:-1], 1, w=sqrt_weights)
    parameters, parameter_scales = np.array([location, np.log(scale)]), np.array([scale, 1])
    perturbations, step_lengths = 1e-4 * np.eye(3, 2, -1) * parameter_scales, np.array([[0], [0.1], [0.4], [1]])

    def compute_log_masses(parameters: Array) -> Array:
        z = family.compute_scores(t, parameters)
        return compute_log_normal_mass(z[:, :-1], z[:, 1:]) - compute_log_normal_mass(z[:, :1], z[:, -1:])

    for _ in range(_MAX_STEP_COUNT):
        logs = compute_log_masses(parameters + perturbations)
        gradients = (logs[1:] - logs[0]) / 1e-4
        information = (gradients * counts) @ gradients.T + np.eye(2)
        candidates = (
            parameters + step_lengths * np.linalg.solve(information, gradients @ counts).clip(-1, 1) * parameter_scales
        )
        values = compute_log_masses(candidates) @ counts
        parameters = candidates[values.argmax()]
        if values.max() < values[0] + 0.01:
            break
    posterior_cholesky = np.linalg.cholesky(
        np.linalg.inv((gradients * size * np.exp(logs[0])) @ gradients.T + np.eye(2))
    )
    steps = np.array(list(itertools.product(_NODES, repeat=2))) @ posterior_cholesky.T
    return FamilyFit(family, float(values.max()), parameters + steps * parameter_scales)


@cache
def _tabulate_quantiles(standard: str) -> tuple[Array, Array]:
    """Return quantiles and their scores. Beyond 8 standard deviations, scores only need to be increasing."""
    scores = np.linspace(-8, 8, 3201)
    quantiles = _QUANTILES[standard](scores)
    extreme_quantiles = quantiles[[0, -1]] + (quantiles[[0, -1]] - quantiles[[1, -2]]) * 200 * (_MAX_NORMAL_SCORE - 8)
    return np.concatenate([extreme_quantiles[:1], quantiles, extreme_quantiles[1:]]), np.concatenate(
        [[-_MAX_NORMAL_SCORE], scores, [_MAX_NORMAL_SCORE]]
    )
