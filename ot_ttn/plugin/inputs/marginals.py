"""Conversions between OpenTURNS distributions and tabulated marginals."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import openturns as ot
from scipy import special

from ot_ttn.arrays import Array
from ot_ttn.bases import Marginal
from ot_ttn.bases.marginal import build_panel_quadrature
from ot_ttn.plugin.copies import CopyMixin

_MIXED_PANEL_COUNT = 500


def read_distribution(distribution: Any) -> ot.Distribution:
    """Return a private copy of `distribution`."""
    if not isinstance(distribution, ot.Distribution | ot.DistributionImplementation | ot.PythonDistribution):
        raise TypeError(f"the distribution must be an OpenTURNS distribution, not a {type(distribution).__name__}")
    # The package's own distributions keep their class, whose methods are vectorised.
    return copy.deepcopy(distribution) if isinstance(distribution, CopyMixin) else ot.Distribution(distribution)


def is_independent(distribution: ot.Distribution) -> bool:
    return distribution.getDimension() == 1 or bool(distribution.hasIndependentCopula())


def get_class_name(implementation: Any) -> str:
    """Return "" for the bare pointer that OpenTURNS gives for a class unknown to Python, such as its Python wrapper."""
    return implementation.getClassName() if hasattr(implementation, "getClassName") else ""


def get_copula(distribution: ot.Distribution) -> ot.Distribution | None:
    """Return the copula of a `JointDistribution` that was built from one, and else None."""
    implementation = distribution.getImplementation()
    return (
        implementation.getCore()
        if get_class_name(implementation) == "JointDistribution" and implementation.getCore().isCopula()
        else None
    )


@contextmanager
def use_seed(seed: int) -> Iterator[None]:
    """Seed `ot.RandomGenerator` inside the block, then restore its state."""
    state = ot.RandomGenerator.GetState()
    try:
        ot.RandomGenerator.SetSeed(seed)
        yield
    finally:
        ot.RandomGenerator.SetState(state)


def create_sampler(distribution: ot.Distribution, marginals: Sequence[Marginal]) -> Callable[[int], Array]:
    """Return a function from a size to draws (size, inputs), fast enough for millions of them.

    OpenTURNS takes milliseconds for each quantile of some marginals, such as kernel estimates. So a copula's draws
    are mapped through a table of each CDF, which is nearly linear on the scale of normal scores.
    """
    copula = get_copula(distribution)
    if copula is None:
        return lambda size: np.array(distribution.getSample(size))

    def create_quantile_function(k: int, marginal: Marginal) -> Callable[[Array], Array]:
        if marginal.is_discrete:
            return marginal.quantile
        points = np.union1d(marginal.nodes, marginal.edges)
        levels = np.array(distribution.getMarginal(k).computeCDF(ot.Sample(points[:, None])))[:, 0]
        scores = special.ndtri(np.maximum.accumulate(levels).clip(1e-16, 1 - 1e-16))
        return lambda u: np.interp(special.ndtri(u), scores, points)

    quantile_functions = [create_quantile_function(k, marginal) for k, marginal in enumerate(marginals)]

    def draw_rows(size: int) -> Array:
        columns = np.array(copula.getSample(size)).T
        return np.transpose([quantile(u) for quantile, u in zip(quantile_functions, columns, strict=True)])

    return draw_rows


def tabulate_marginals(distribution: ot.Distribution) -> tuple[Marginal, ...]:
    return tuple(tabulate_marginal(distribution.getMarginal(k)) for k in range(distribution.getDimension()))


def tabulate_marginal(distribution: ot.Distribution) -> Marginal:
    """Return the atoms of a univariate `distribution`, or a quadrature on panels between its quantiles."""

    def adapt_to_arrays(method: Callable[[ot.Sample], ot.Sample]) -> Callable[[Array], Array]:
        return lambda x: np.array(method(ot.Sample(x[:, None].copy())))[:, 0]

    def compute_quantiles(levels: Array) -> Array:
        return np.array(distribution.computeQuantile(ot.Point(levels)))[:, 0]

    if distribution.isDiscrete():
        return Marginal.discrete(np.array(distribution.getSupport())[:, 0], np.array(distribution.getProbabilities()))
    if not distribution.isContinuous():
        # Atoms and a density together: a quadrature on the levels, whose panels shrink towards both tails.
        tail = 0.7 ** np.arange(1, 58) / _MIXED_PANEL_COUNT
        levels, weights = build_panel_quadrature(
            np.unique([*np.linspace(0, 1, _MIXED_PANEL_COUNT + 1), *tail, *(1 - tail)])
        )
        return Marginal.discrete(compute_quantiles(levels.ravel()), weights.ravel())
    return Marginal.continuous(
        adapt_to_arrays(distribution.computePDF),
        adapt_to_arrays(distribution.computeCDF),
        compute_quantiles,
        *get_support(distribution),
    )


def get_support(distribution: ot.Distribution) -> tuple[float, float]:
    """Return the bounds of a univariate `distribution`, infinite where OpenTURNS only gives a numerical range."""
    extent = distribution.getRange()
    return (
        extent.getLowerBound()[0] if extent.getFiniteLowerBound()[0] else -np.inf,
        extent.getUpperBound()[0] if extent.getFiniteUpperBound()[0] else np.inf,
    )


def build_independent_distribution(marginals: Sequence[Marginal]) -> ot.Distribution:
    """Return the product of `marginals`. A continuous one becomes the histogram of its panels."""
    return ot.Distribution(ot.JointDistribution([_build_distribution(marginal) for marginal in marginals]))


def _build_distribution(marginal: Marginal) -> ot.Distribution:
    if marginal.is_discrete:
        return ot.FiniteDiscreteDistribution(ot.Sample(marginal.nodes[:, None].copy()), ot.Point(marginal.weights))
    widths = np.diff(marginal.edges)
    return ot.Histogram(float(marginal.edges[0]), ot.Point(widths), ot.Point(np.diff(marginal.levels) / widths))
