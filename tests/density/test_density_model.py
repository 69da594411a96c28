"""Every operation on a density, against explicit sums, quadrature and SciPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats

from ot_ttn.density.model import moments, rosenblatt
from ot_ttn.density.model.boxes import compute_normal_box_probability
from ot_ttn.density.model.density import Density, Mixture
from ot_ttn.density.model.leaves import GaussianLeaf
from ot_ttn.density.model.maps import ColumnMap, Stretch
from ot_ttn.density.model.network import DensityNetwork
from ot_ttn.density.model.normal import compute_normal_cdf_and_scaled_pdf

quick_settings = settings(max_examples=12, deadline=None, derandomize=True, database=None)
seeds = st.integers(0, 10**6)
BLOCKS = [(0, 1, 3, 4, 5), (2,)]
GRID = np.sinh(np.linspace(-3.4, 3.4, 20_001))


@quick_settings
@given(seeds, st.sampled_from([(-np.inf, np.inf), (0.0, np.inf), (-np.inf, -1.0), (-1.0, 3.0)]))
def test_column_map_inverse_and_derivative_are_consistent(create_column_map, seed, bounds):
    mapping = create_column_map(np.random.default_rng(seed), *bounds)
    z = np.linspace(-4.5, 4.5, 38)
    scores, log_derivatives = mapping.forward(mapping.inverse(z))
    assert scores == pytest.approx(z, abs=1e-8)
    assert np.exp(-log_derivatives) == pytest.approx(
        (mapping.inverse(z + 1e-5) - mapping.inverse(z - 1e-5)) / 2e-5, 1e-4
    )


def test_linear_slopes_give_log_normal_distribution():
    knots = np.array([1e-3, 1.0, 4.0])
    x = np.geomspace(1e-3, 1e3, 20)
    assert Stretch(knots, 0.7 * knots, np.log(1e-3) / 0.7).forward(x)[0] == pytest.approx(np.log(x) / 0.7)


def test_tabulated_normal_cdf_matches_scipy():
    x = np.random.default_rng(0).uniform(-8, 8, 100_000)
    cdf, scaled_pdf = compute_normal_cdf_and_scaled_pdf(x)
    assert np.abs(cdf / stats.norm.cdf(x) - 1).max() < 2e-10
    assert np.abs(scaled_pdf / np.exp(-(x**2) / 2) - 1).max() < 1e-4
    assert compute_normal_cdf_and_scaled_pdf(np.array([-np.inf, np.inf]))[0].tolist() == [0, 1]


@quick_settings
@given(seeds)
def test_density_equals_sum_over_hidden_states(create_random_density, compute_reference_density, seed):
    density = create_random_density(seed, BLOCKS, discrete={3})
    points = density.draw_sample(20, np.random.default_rng(seed))
    expected = np.log(compute_reference_density(density, points))
    assert density.compute_log_density(points) == pytest.approx(expected, abs=1e-10)
    assert rosenblatt.compute_conditional_log_densities(density, points).sum(axis=1) == pytest.approx(
        expected, abs=1e-10
    )


@quick_settings
@given(seeds, st.permutations(range(6)))
def test_marginal_equals_integral_and_conditional_equals_ratio(create_random_density, seed, order):
    density = create_random_density(seed, BLOCKS)
    point = density.draw_sample(1, np.random.default_rng(seed))
    grid_points = np.repeat(point, len(GRID), axis=0)
    grid_points[:, order[0]] = GRID
    integral = integrate.trapezoid(np.exp(density.compute_log_density(grid_points)), GRID)
    assert np.exp(density.reduce_to_columns(order[1:]).compute_log_density(point[:, order[1:]])) == pytest.approx(
        integral, rel=1e-4
    )

    free, observed = order[:2], order[2:5]
    conditional = density.reduce_to_columns(free, dict(zip(observed, point[0, observed], strict=True)))
    joint, marginal = (
        density.reduce_to_columns(columns).compute_log_density(point[:, columns])
        for columns in (free + observed, observed)
    )
    assert conditional.compute_log_density(point[:, free]) == pytest.approx(joint - marginal, abs=1e-9)


@quick_settings
@given(seeds, st.integers(0, 5))
def test_rosenblatt_map_integrates_conditional_density(create_random_density, seed, column):
    density = create_random_density(seed, BLOCKS)
    point = density.draw_sample(1, np.random.default_rng(seed))
    grid_points = np.repeat(point[:, : column + 1], len(GRID), axis=0)
    grid_points[:, column] = GRID
    areas = integrate.cumulative_trapezoid(
        np.exp(density.reduce_to_columns(range(column + 1)).compute_log_density(grid_points)), GRID, initial=0
    )
    level = np.interp(point[0, column], GRID, areas / areas[-1])
    assert stats.norm.cdf(rosenblatt.to_normal(density, point)[0, column]) == pytest.approx(level, abs=2e-5)


@quick_settings
@given(seeds)
def test_rosenblatt_round_trip_within_seven_standard_deviations(create_random_density, seed):
    density = create_random_density(seed, BLOCKS)
    scores = np.random.default_rng(seed).uniform(-7, 7, (100, 6))
    assert rosenblatt.to_normal(density, rosenblatt.from_normal(density, scores)) == pytest.approx(scores, abs=1e-8)


@pytest.mark.parametrize("seed", range(3))
def test_ancestral_and_inverse_sampling_match_moments_and_probabilities(create_random_density, seed):
    density, rng = create_random_density(seed, BLOCKS, discrete={1}), np.random.default_rng(seed)
    mean = moments.compute_moments(density, 1)
    lower, upper = np.array([[-1.5, -1, -np.inf, -1, -2, -1]]), np.array([[1, 2.5, 1, np.inf, 1, 2]])
    for draws in (density.draw_sample(40_000, rng), rosenblatt.from_normal(density, rng.normal(size=(40_000, 6)))):
        assert draws.mean(axis=0) == pytest.approx(mean, abs=0.03)
        assert np.cov(draws.T) == pytest.approx(moments.compute_covariance(density, mean), abs=0.05)
        for closed, above in ((False, draws > lower), (True, draws >= lower)):
            inside = (above & (draws <= upper)).all(axis=1).mean()
            assert density.compute_probability(lower, upper, closed) == pytest.approx(inside, abs=0.01)


def test_bivariate_log_normal_moments_match_closed_form():
    logarithm = ColumnMap(Stretch(np.array([1e-7, 1.0]), np.array([1e-7, 1.0]), np.log(1e-7)))
    covariance = np.array([[1.0, -0.6], [-0.6, 0.5]])
    leaf = GaussianLeaf((0, 1), (logarithm, logarithm), np.zeros((1, 2)), covariance[None])
    density = Density((Mixture(np.ones(1), (DensityNetwork.assemble([leaf], {}, 0, np.ones(1)),)),))
    mean = np.exp(np.diag(covariance) / 2)
    assert moments.compute_moments(density, 4) == pytest.approx(np.exp(8 * np.diag(covariance)))
    assert moments.compute_covariance(density, mean) == pytest.approx(np.outer(mean, mean) * np.expm1(covariance))


@pytest.mark.parametrize(("size", "tolerance"), [(1, 1e-12), (2, 1e-7), (5, 1e-4)])
def test_box_probabilities_match_scipy(size, tolerance):
    rng = np.random.default_rng(size)
    factor, mean = rng.normal(size=(size, size + 1)), rng.normal(size=size)
    low = rng.normal(-1, 1, (size, 4))
    high = low + rng.uniform(1, 6, low.shape)
    low[:, 0], high[1:, 1] = -np.inf, np.inf
    reference = stats.multivariate_normal(mean, factor @ factor.T, seed=0)
    expected = [reference.cdf(b, lower_limit=a) for a, b in zip(low.T, high.T, strict=True)]
    assert compute_normal_box_probability(mean[None], reference.cov[None], low, high)[0] == pytest.approx(
        expected, abs=tolerance
    )


def test_small_joint_exceedances_keep_relative_precision():
    """With equal correlations, the variables are independent given one common factor."""
    for size, tolerance in ((2, 1e-6), (4, 0.02)):
        factor = np.linspace(-12, 12, 5001)
        expected = integrate.trapezoid(stats.norm.pdf(factor) * stats.norm.sf(5 * 2**0.5 - factor) ** size, factor)
        covariance, ones = (np.eye(size) + 1) / 2, np.ones((size, 1))
        actual = compute_normal_box_probability(np.zeros((1, size)), covariance[None], 5 * ones, np.inf * ones)
        assert actual.item() == pytest.approx(expected, rel=tolerance)


def test_star_with_many_leaves_does_not_underflow():
    identity = ColumnMap(Stretch(np.array([-50.0, 50.0]), np.ones(2), -50.0))
    leaves = [GaussianLeaf((k,), (identity,), np.array([[-3.0], [3.0]]), np.ones((2, 1, 1))) for k in range(200)]
    matrix = np.array([[1 - 1e-6, 1e-6], [1e-6, 1 - 1e-6]])
    network = DensityNetwork.assemble(leaves, {200: [(k, matrix) for k in range(200)]}, 200, np.full(2, 0.5))
    density, point = Density((Mixture(np.ones(1), (network,)),)), np.resize([-3.0, 3.0], (1, 200))
    expected = 100 * np.log(stats.norm.pdf([0, 6]) @ matrix).sum()
    assert density.compute_log_density(point) == pytest.approx(expected)
    assert rosenblatt.compute_conditional_log_densities(density, point).sum() == pytest.approx(expected)
