"""Ordinary data on which a learner could crash, or return a wrong number silently."""

import numpy as np
import openturns as ot
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ot_ttn


def build_cube(dimension):
    return ot.JointDistribution([ot.Uniform(0, 1)] * dimension)


def draw_sample(distribution, size, seed=0):
    ot.RandomGenerator.SetSeed(seed)
    return np.array(distribution.getSample(size))


def compute_first_order_indices(result):
    indices = ot_ttn.TreeTensorSobolIndices(result)
    return [indices.getSobolIndex(k) for k in range(result.getInputSample().getDimension())]


def get_moments(result):
    return result.getMean()[0], result.getCovariance()[0, 0]


def test_a_constant_input(learn):
    distribution = ot.JointDistribution([ot.Normal(), ot.Dirac(1.5)])
    x = draw_sample(distribution, 20)
    y = 1 + x[:, 0] * x[:, 1]
    for result, expected in ((learn(x, y, distribution), (1, 2.25)), (learn(x, y), (y.mean(), y.var()))):
        assert result.getMetaModel()([0.3, 1.5])[0] == pytest.approx(1.45)
        assert get_moments(result) == pytest.approx(expected, rel=0.06 if expected[0] != 1 else 1e-9)
        assert compute_first_order_indices(result) == pytest.approx([1, 0], abs=1e-9)


@pytest.mark.parametrize("value", [192.53, 0.0])
def test_a_constant_output(learn, value):
    result = learn(draw_sample(build_cube(3), 100), np.full(100, value), build_cube(3))
    assert result.getMetaModel()([0.1, 0.2, 0.3])[0] == value
    assert get_moments(result) == (value, 0) and result.getErrorEstimate()[0] == 0


def test_an_output_that_is_constant_but_for_one_row(learn):
    x, y = draw_sample(build_cube(2), 12), np.eye(12)[3]
    assert learn(x, y, build_cube(2)).getErrorEstimate()[0] > 0.9


@pytest.mark.parametrize("rows", [2, 3, 5, 8])
def test_fewer_rows_than_inputs(learn, error, rows):
    x, test = draw_sample(build_cube(12), rows), draw_sample(build_cube(12), 1000, 1)
    result = learn(x, np.sin(x).sum(axis=1), build_cube(12))
    assert result.getErrorEstimate()[0] > 0.5
    assert error(result, test, np.sin(test).sum(axis=1)) < 1.6


def test_repeated_rows_count_once(learn):
    x = draw_sample(build_cube(2), 20)
    y = x[:, 0] + np.sin(3 * x[:, 1]) + 0.1 * np.random.default_rng(0).normal(size=20)
    once, repeated = learn(x, y, build_cube(2)), learn(np.tile(x, (10, 1)), np.tile(y, 10), build_cube(2))
    np.testing.assert_allclose(repeated.getMetaModel()(x), once.getMetaModel()(x), atol=1e-3)
    assert repeated.getErrorEstimate()[0] > 0.15


@pytest.mark.parametrize("dimension", [1, 2])
def test_one_or_two_inputs(learn, error, dimension):
    x, test = draw_sample(build_cube(dimension), 40), draw_sample(build_cube(dimension), 500, 1)
    assert error(learn(x, np.cos(2 * x.sum(axis=1)), build_cube(dimension)), test, np.cos(2 * test.sum(axis=1))) < 1e-5


@pytest.mark.parametrize("offset", [0, 1e9])
def test_extreme_scales(learn, offset):
    distribution = ot.JointDistribution([ot.Uniform(1e11, 2e11), ot.Uniform(1e-9, 2e-9)])
    x = np.vstack([draw_sample(distribution, 48), [1e11, 2e-9], [2e11, 1e-9]])  # two rows lie on the boundary
    result = learn(x, x[:, 0] * x[:, 1] + offset, distribution)
    assert np.subtract(get_moments(result), [offset, 0]) == pytest.approx([225, 34375 / 9], rel=1e-7)
    assert compute_first_order_indices(result) == pytest.approx([27 / 55] * 2, rel=1e-7)


@pytest.mark.parametrize("scale", [1e-150, 1e150])
def test_outputs_whose_squares_nearly_overflow(learn, scale):
    x = draw_sample(build_cube(2), 20)
    result = learn(x, scale * x[:, 0] * x[:, 1], build_cube(2))
    assert result.getMean()[0] / scale == pytest.approx(0.25) and result.getErrorEstimate()[0] < 1e-9


@settings(max_examples=3, derandomize=True, deadline=None)
@given(st.floats(-6, 6), st.floats(-50, 50), st.floats(-6, 6), st.floats(-50, 50))
def test_a_fit_does_not_depend_on_units_or_offsets(learn, x_digits, x_offset, y_digits, y_offset):
    x, test = draw_sample(build_cube(2), 30), draw_sample(build_cube(2), 100, 1)
    y, a, b = np.sqrt(0.3 + x[:, 0]) / (1 + x[:, 1]), 10**x_digits, 10**y_digits
    distribution = ot.JointDistribution([ot.Uniform(a * x_offset, a * (1 + x_offset))] * 2)
    moved = learn(a * (x + x_offset), b * (y + y_offset), distribution).getMetaModel()(a * (test + x_offset))
    np.testing.assert_allclose(np.ravel(moved) / b - y_offset, np.sqrt(0.3 + test[:, 0]) / (1 + test[:, 1]), atol=1e-4)


def test_a_smooth_continuation_outside_the_support(learn):
    x = draw_sample(build_cube(2), 60)
    metamodel = learn(x, np.log(0.1 + x[:, 0]) * (1 + x[:, 1]), build_cube(2)).getMetaModel()
    point, steps = np.array([-0.02, 1.05]), 1e-6 * np.eye(2)
    assert metamodel(point)[0] == pytest.approx(np.log(0.08) * 2.05, rel=0.02)
    differences = np.ravel(metamodel(point + steps) - metamodel(point - steps)) / 2e-6
    np.testing.assert_allclose(np.ravel(metamodel.gradient(point)), differences, rtol=1e-5)


@pytest.mark.slow
def test_awkward_marginals_give_the_moments_of_the_metamodel(learn, error):
    kernel = ot.KernelSmoothing().build(ot.Sample(np.random.default_rng(0).gamma(2, size=(20, 1))))
    distribution = ot.JointDistribution(
        [
            ot.LogNormal(0, 0.05),
            ot.LogNormal(0, 1.5),
            ot.Student(5),
            ot.Gumbel(1, 0),
            ot.TruncatedDistribution(ot.Normal(), ot.Interval(-1, 2)),
            ot.Histogram(0.0, [1.0, 2.0], [0.6, 0.2]),
            kernel,
        ]
    )

    def model(x):
        return 20 * x[:, 0] + np.log(x[:, 1]) * x[:, 4] + x[:, 2] + x[:, 3] * x[:, 5] / 2 + x[:, 6]

    x, test = draw_sample(distribution, 120), draw_sample(distribution, 200_000, 1)
    result = learn(x, model(x), distribution)
    values = np.ravel(result.getMetaModel()(test))
    assert error(result, test, model(test)) < 0.02
    assert get_moments(result) == pytest.approx((values.mean(), values.var()), rel=0.02)


@pytest.mark.parametrize("given", [True, False])
def test_a_discrete_input(learn, given):
    distribution = ot.JointDistribution([ot.Normal(), ot.Binomial(2, 0.5)])
    x = draw_sample(distribution, 500)
    result = learn(x, np.sin(x[:, 0]) + x[:, 1], distribution if given else None)
    assert result.getBases()[1][1] <= 3
    assert (*get_moments(result), compute_first_order_indices(result)[1]) == pytest.approx(
        (1, 0.9323, 0.536), abs=1e-3 if given else 0.1
    )


def test_a_replicated_factorial_design(learn):
    distribution = ot.JointDistribution([ot.Bernoulli(0.5)] * 2)
    x = draw_sample(distribution, 40)
    result = learn(x, x[:, 0] + 3 * x[:, 0] * x[:, 1], distribution)
    assert get_moments(result) == pytest.approx((1.25, 2.6875)) and result.getErrorEstimate()[0] < 1e-9


def test_predictions_stay_bounded_far_beyond_the_rows(learn):
    x = np.random.default_rng(0).weibull(0.8, (100, 1))
    far = learn(x, np.tanh(x)).getMetaModel()(x.max() * np.array([[1.2], [2], [3]]))
    np.testing.assert_allclose(far, 1, atol=0.5)


@pytest.mark.slow
def test_the_estimate_sees_tails_that_the_held_out_rows_miss(learn, error):
    distribution = ot.JointDistribution([ot.Gumbel(1, 0), ot.Normal()])
    x, test = draw_sample(distribution, 60), draw_sample(distribution, 10_000, 1)
    y, truth = (np.sin(1.5 * z[:, 0]) + z[:, 0] * z[:, 1] for z in (x, test))
    result = learn(x, y, distribution)
    assert 1 / 10 < error(result, test, truth) / result.getErrorEstimate()[0] < 3


def test_optimistic_score_of_clustered_rows_does_not_unbound_the_extrapolation(learn):
    rng = np.random.default_rng(0)
    x = np.repeat(rng.uniform(0.1, 1, (15, 2)), 4, axis=0) + 1e-4 * rng.normal(size=(60, 2))
    result = learn(x, np.tanh(3 * x[:, 0] - 1) * (1 + x[:, 1] ** 2))
    assert np.abs(result.getMetaModel()([[12, 0.5], [-12, 0.5]])).max() < 1e3


def test_output_that_the_first_block_does_not_observe(learn):
    x, weights = np.random.default_rng(0).random((12, 2)), np.repeat(np.eye(4), 3, axis=0)
    y = np.where(weights > 0, x[:, :1] + np.arange(4), np.nan)
    result = learn(x, y, weights=weights)
    assert np.all(np.abs(np.array(result.getMetaModel()(x)) - y)[weights > 0] < 1)


def test_collinear_inputs_with_no_distribution(learn, error):
    def rows(size, seed):
        t = np.random.default_rng(seed).random(size)
        return np.column_stack([t, 2 * t + 1]), np.exp(t)

    result = learn(*rows(60, 0))
    assert error(result, *rows(500, 1)) < 1e-5
    assert result.getMean()[0] == pytest.approx(rows(60, 0)[1].mean())


def test_many_outputs_share_one_network(learn, error):
    def model(x):
        return x[:, [0]] * np.exp(-np.arange(111) * x[:, [1]] / 100) + x[:, [2]]

    x, test = draw_sample(build_cube(5), 50), draw_sample(build_cube(5), 500, 1)
    result = learn(x, model(x), build_cube(5))
    assert len(result.getErrorEstimate()) == 111 and max(result.getErrorEstimate()) < 1e-3
    assert error(result, test, model(test)) < 1e-5
    assert len(result.fit.surrogate.submodels) == 1


@pytest.mark.slow
def test_a_higher_degree_cap_is_not_worse(learn, error):
    x, test = draw_sample(build_cube(3), 50), draw_sample(build_cube(3), 500, 1)
    y, truth = (z[:, 0] * np.exp(-z[:, 1]) + z[:, 2] for z in (x, test))
    low, high = (error(learn(x, y, build_cube(3), max_degree=degree), test, truth) for degree in (3, 30))
    assert high < low < 1e-2


def test_weights(learn):
    distribution = ot.Uniform(-1, 1)
    x = np.cos(np.pi * np.random.default_rng(0).random((40, 1)))
    y, weights = np.exp(x) + 1e-3 * np.random.default_rng(1).normal(size=(40, 1)), np.sqrt(1 - x[:, 0] ** 2)
    result, scaled = learn(x, weights, y, distribution), learn(x, 1024 * weights, y, distribution)
    assert result.getMean()[0] == pytest.approx(np.sinh(1), abs=1e-3)
    assert scaled.getErrorEstimate() == result.getErrorEstimate()
    held = result.fit.held_out
    squares = np.average((y[held.rows] - held.predictions)[:, 0] ** 2, weights=weights[held.rows])
    assert result.getErrorEstimate()[0] ** 2 == pytest.approx(squares / np.cov(y[:, 0], aweights=weights, ddof=0), 0.02)
    padded = learn(np.vstack([x, [0.5]]), np.append(weights, 0), np.vstack([y, [99.0]]), distribution)
    assert padded.getMetaModel()(x) == result.getMetaModel()(x)


def test_the_order_of_the_rows_does_not_matter(learn):
    x = draw_sample(build_cube(2), 30)
    y = np.exp(x[:, 0]) * x[:, 1]
    order = np.argsort(y)
    assert learn(x[order], y[order], build_cube(2)).getMetaModel()(x) == learn(x, y, build_cube(2)).getMetaModel()(x)


@pytest.mark.slow
def test_pure_noise(learn):
    x, y = draw_sample(build_cube(5), 150), np.random.default_rng(0).normal(size=150)
    result = learn(x, y, build_cube(5))
    assert result.getCovariance()[0, 0] < 0.05
    assert result.getErrorEstimate()[0] == pytest.approx(1, abs=0.15)
