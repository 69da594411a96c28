"""Contract tests of every family on every kind of marginal."""

import numpy as np
import openturns as ot
import pytest
from scipy import integrate

from ot_ttn.bases import Features, Map, Marginal, Multiwavelets, Polynomials, Splines
from ot_ttn.plugin.inputs.marginals import build_independent_distribution, tabulate_marginal

ROWS = np.random.default_rng(0).gamma(2.0, size=300)
DISTRIBUTIONS = {
    "uniform": ot.Uniform(-2, 3),
    "huge": ot.Uniform(1e11, 2e11),
    "tiny": ot.Triangular(1e-9, 1.2e-9, 2e-9),
    "normal": ot.Normal(5, 2),
    "narrow log-normal": ot.LogNormal(0, 0.05),
    "wide log-normal": ot.LogNormal(0, 1.5),
    "student": ot.Student(5),
    "gumbel": ot.Gumbel(2, 1),
    "arcsine": ot.Arcsine(-1, 1),
    "truncated": ot.TruncatedDistribution(ot.Gumbel(1, 0), ot.Interval(-1, 4)),
    "histogram": ot.Histogram(0.0, [1.0, 0.5, 2.0, 1.0], [0.3, 1.0, 0.0, 0.2]),
    "kernel": ot.KernelSmoothing().build(ROWS[:30, None]),
    "binomial": ot.Binomial(2, 0.5),
    "poisson": ot.Poisson(3),
    "dirac": ot.Dirac(1.5),
    "empirical": ot.FiniteDiscreteDistribution(ROWS[:, None]),
}
FAMILIES = {
    "polynomials": Polynomials(12),
    "asinh polynomials": Polynomials(5, "asinh"),
    "cubic splines": Splines(3, 4, "asinh"),
    "linear splines": Splines(1, 5),
    "haar": Multiwavelets(0, 5),
    "multiwavelets": Multiwavelets(2, 3, "asinh"),
}


@pytest.fixture(scope="module", params=DISTRIBUTIONS.values(), ids=DISTRIBUTIONS)
def distribution(request):
    return request.param


@pytest.fixture(scope="module", params=[*FAMILIES, "user's"])
def basis(request, distribution):
    marginal = tabulate_marginal(distribution)
    standardize = Map.from_marginal("affine", marginal)
    custom_features = Features([lambda x: np.tanh(standardize(x)), lambda x: 1 / (1 + standardize(x) ** 2)])
    return FAMILIES.get(request.param, custom_features).build(marginal)


def build_reference_quadrature(distribution):
    """Return the atoms, or a fine rule on the probability scale that is independent of the package's quadrature."""
    if distribution.isDiscrete():
        return np.ravel(distribution.getSupport()), np.array(distribution.getProbabilities())
    levels = np.concatenate(
        [2.0 ** -np.arange(48, 9, -0.5), np.arange(1, 512) / 512, 1 - 2.0 ** -np.arange(9.5, 45, 0.5)]
    )
    edges = np.union1d(distribution.computeQuantile(levels), [*distribution.getSingularities()])
    nodes, weights = np.polynomial.legendre.leggauss(8)
    half_widths = np.diff(edges)[:, None] / 2
    x = (edges[:-1, None] + half_widths * (1 + nodes)).ravel()
    return x, (half_widths * weights).ravel() * np.ravel(distribution.computePDF(x[:, None]))


def test_basis_is_orthonormal_and_nested(distribution, basis):
    x, weights = build_reference_quadrature(distribution)
    # Features of high degree have mass beyond the range of OpenTURNS' quantiles: a separate test covers them.
    count = 2 if basis.name == "polynomials" and not distribution.getRange().getFiniteUpperBound()[0] else len(basis)
    values = basis(x)
    np.testing.assert_allclose(values[0], 1, atol=1e-12)
    np.testing.assert_allclose((values[:count] * weights) @ values[:count].T, np.eye(len(values[:count])), atol=2e-4)
    assert (np.diff(basis.levels) >= 0).all()
    np.testing.assert_allclose(basis.take_first(3)(x), values[:3], rtol=1e-9, atol=1e-9)


def test_derivatives_inside_and_outside_the_support(distribution, basis):
    quartiles = np.ravel(distribution.computeQuantile([0.25, 0.75]))
    scale = np.ptp(quartiles) or 1.0
    x, step = quartiles[0] + scale * np.array([-1.6123, 0.1371, 0.4713, 2.5571]), 1e-6 * scale
    for exact, function in (
        (basis.compute_derivative(x), basis),
        (basis.compute_derivative(x, 2), basis.compute_derivative),
    ):
        differences = (function(x + step) - function(x - step)) / (2 * step)
        np.testing.assert_allclose(exact, differences, rtol=1e-4, atol=1e-5 * np.abs(exact).max() + 1e-30)


def test_classical_families_match_their_closed_forms():
    x = np.linspace(-1, 1, 50)
    legendre = np.polynomial.legendre.legvander(x, 20) * np.sqrt(2 * np.arange(21) + 1)
    np.testing.assert_allclose(Polynomials(20).build(tabulate_marginal(ot.Uniform(-1, 1)))(x), legendre.T, atol=1e-6)
    hermite = np.polynomial.hermite_e.hermevander(3 * x, 16) / np.sqrt(np.cumprod([1.0, *range(1, 17)]))
    np.testing.assert_allclose(Polynomials(16).build(tabulate_marginal(ot.Normal()))(3 * x), hermite.T, atol=1e-6)
    logs = Polynomials(12, "log").build(tabulate_marginal(ot.LogNormal(0, 1.5)))
    np.testing.assert_allclose(logs(np.exp(4.5 * x)), hermite.T[:13], atol=1e-3)


def test_degree_is_limited_by_atom_count_and_finite_moments():
    assert [
        len(Polynomials().build(tabulate_marginal(distribution)))
        for distribution in (ot.Dirac(1.5), ot.Binomial(2, 0.5), ot.Student(5))
    ] == [
        1,
        3,
        3,
    ]


def test_splines_span_the_b_splines():
    from scipy.interpolate import BSpline

    marginal, x = tabulate_marginal(ot.Uniform(0, 1)), np.linspace(0, 1, 200)
    b_splines = BSpline.design_matrix(x, np.r_[0, 0, 0, np.linspace(0, 1, 9), 1, 1, 1], 3).toarray()
    features = Splines(3, 3).build(marginal)(x).T
    assert features.shape == b_splines.shape
    np.testing.assert_allclose(features @ np.linalg.lstsq(features, b_splines)[0], b_splines, atol=1e-9)


def test_user_features_preserve_their_span():
    basis = Features([np.sin, lambda x: np.abs(x - 0.3), lambda x: 2 * np.sin(x)]).build(
        tabulate_marginal(ot.Uniform(-1, 1))
    )
    x = np.linspace(-1, 1, 101)
    expected = np.column_stack([np.sin(x), np.abs(x - 0.3)])
    assert len(basis) == 3
    np.testing.assert_allclose(basis(x).T @ np.linalg.lstsq(basis(x).T, expected)[0], expected, atol=1e-8)


def test_log_map_is_smooth_beyond_pole():
    mapping = Map.from_marginal("log", tabulate_marginal(ot.Uniform(1, 2)), pole=0.9)
    x = np.linspace(0, 1.5, 20001)
    first, second = mapping.compute_derivatives(x)
    np.testing.assert_allclose(integrate.cumulative_trapezoid(first, x), mapping(x[1:]) - mapping(x[:1]), atol=1e-5)
    np.testing.assert_allclose(integrate.cumulative_trapezoid(second, x), first[1:] - first[0], atol=1e-3)


def test_histogram_marginal_matches_sample():
    marginal = Marginal.histogram(ROWS)
    assert not marginal.is_discrete and marginal.lower < ROWS.min() and marginal.upper > ROWS.max()
    assert marginal.weights @ marginal.nodes == pytest.approx(ROWS.mean(), rel=0.01)
    assert build_independent_distribution([marginal]).getMean()[0] == pytest.approx(marginal.weights @ marginal.nodes)
