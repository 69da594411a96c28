"""The factory on realistic samples: discrete, rounded, bounded, weighted and invalid."""

import pickle

import numpy as np
import openturns as ot
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate

from ot_ttn import TreeTensorDistributionFactory

Z = np.random.default_rng(0).normal(size=(2000, 3))
SMALL = np.column_stack([Z[:80, 0], np.exp(Z[:80, 0] / 2 + Z[:80, 1] / 3)])
POSITIVE = ot.Interval([0.0], [1.0], [True], [False])


def build_distribution(rows, weights=None, **options):
    factory = TreeTensorDistributionFactory(**{"seed": 0, **options})
    distribution = factory.buildWeighted(rows, weights)
    assert not factory.getReport().failures
    return distribution


def draw_sample(distribution, size=20_000):
    ot.RandomGenerator.SetSeed(0)
    return np.array(distribution.getSample(size))


@pytest.fixture(scope="module")
def small_log_densities():
    return np.ravel(build_distribution(SMALL).computeLogPDF(SMALL))


def test_rare_level_with_continuous_column():
    distribution = build_distribution(np.column_stack([np.repeat([0, 0.25], [250, 5]), Z[:255, 0]]))
    assert distribution.getMean()[0] == pytest.approx(0.0049, abs=3e-4)
    assert set(draw_sample(distribution)[:, 0]) == {0, 0.25}


def test_levels_are_drawn_with_their_dependence():
    levels = np.digitize(Z[:600, 0], [-0.5, 0.8])
    distribution = build_distribution(np.column_stack([np.array([1, 2, 5])[levels], levels + Z[:600, 1] / 2]))
    assert set(draw_sample(distribution)[:, 0]) == {1, 2, 5}
    assert distribution.getConditionalDistribution(0, 5).getMean()[0] == pytest.approx(2, abs=0.15)
    assert distribution.computePDF([3, 1.0]) == 0
    with pytest.raises(ValueError, match="outside the support"):
        distribution.getConditionalDistribution(0, 3)
    marginal = distribution.getMarginal(0)
    assert (
        marginal.isDiscrete()
        and marginal.isIntegral()
        and not distribution.isDiscrete()
        and not distribution.isContinuous()
    )
    assert marginal.getProbabilities() == pytest.approx(np.bincount(levels) / 600, abs=0.01)
    assert marginal.computeProbability(ot.Interval(2, 5)) == pytest.approx(1 - marginal.computeCDF(1.0))
    assert marginal.computeQuantile(marginal.computeCDF(2.0))[0] == 2
    assert distribution.getInverseRosenblattFunction()(distribution.getRosenblattFunction()([2, 0.7])) == pytest.approx(
        [2, 0.7]
    )


def test_counts_extend_to_unobserved_levels_and_discrete_overrides_detection():
    counts = np.random.default_rng(0).poisson(4, 300)
    assert build_distribution(counts).computePDF(counts.max() + 1.0) > 0
    assert build_distribution(counts, discrete=[]).isContinuous()
    assert build_distribution(pd.DataFrame({"n": np.arange(20.0)}), discrete=["n"]).isDiscrete()


def test_atom_at_zero_keeps_its_mass():
    rain = np.maximum(Z[:, 0], 0) ** 1.5
    distribution = build_distribution(np.column_stack([rain, Z[:, 0] + Z[:, 1]]))
    zero_fraction = np.mean(rain == 0)
    assert np.mean(draw_sample(distribution)[:, 0] == 0) == pytest.approx(zero_fraction, abs=0.02)
    assert distribution.getMarginal(0).computeCDF(0.0) == pytest.approx(zero_fraction, abs=0.02)
    assert distribution.getMarginal(0).computeQuantile(0.2)[0] == 0


def test_rounded_values_give_no_spikes():
    distribution = build_distribution(np.round(Z[:, 0], 1))
    assert np.ravel(distribution.computePDF([0.0, 0.05])) == pytest.approx(0.4, abs=0.03)


def test_density_is_discontinuous_at_bound():
    distribution = build_distribution(np.random.default_rng(1).exponential(size=1000), bounds=POSITIVE)
    assert distribution.computePDF(-1e-9) == distribution.computeCDF(0.0) == 0
    assert np.ravel(distribution.computePDF([0, 1e-9, 1e-3])) == pytest.approx(1, abs=0.15)
    assert draw_sample(distribution).min() >= 0 == distribution.getRange().getLowerBound()[0]
    x = np.geomspace(1e-9, 30, 30_001)
    assert integrate.trapezoid(np.ravel(distribution.computePDF(x)), x) == pytest.approx(1, abs=1e-5)


def test_rows_on_bounds_do_not_weaken_dependence():
    rows = ot.Sample(np.cumsum(Z[:100, :2] * [1, 0.1], axis=1))
    distribution = build_distribution(rows, bounds=ot.Interval(rows.getMin(), rows.getMax()))
    assert distribution.getCorrelation()[0, 1] > 0.98


@pytest.mark.slow
def test_uniform_cube_without_bounds():
    distribution = build_distribution(np.random.default_rng(0).random((1000, 3)))
    assert (np.abs(draw_sample(distribution) - 0.5) > 0.5).any(axis=1).mean() < 0.015
    assert np.isfinite(distribution.computeLogPDF([[1e6, -1e9, 0.5], [1e100, 0.5, -3]])).all()


def test_constant_column_stays_constant():
    distribution = build_distribution(np.column_stack([SMALL, np.full(80, 192.53)]))
    assert set(draw_sample(distribution)[:, 2]) == {192.53}
    assert distribution.getCovariance()[2, 2] == pytest.approx(0, abs=1e-20)


@pytest.mark.parametrize("shape", [(3, 1), (8, 12), (30, 25)])
def test_small_sample_does_not_overfit(shape):
    rng = np.random.default_rng(0)
    assert (
        np.mean(build_distribution(rng.normal(size=shape)).computeLogPDF(rng.normal(size=(500, shape[1]))))
        > -5 * shape[1]
    )


@settings(max_examples=4, deadline=None, derandomize=True, database=None)
@given(st.integers(-30, 30), st.floats(100, 1e4))
@pytest.mark.slow
def test_fit_is_invariant_to_scale_and_large_offsets(small_log_densities, exponent, offset):
    def compute_log_densities(rows):
        return np.ravel(build_distribution(rows).computeLogPDF(rows))

    assert compute_log_densities(SMALL * [10.0**exponent, 1]) + exponent * np.log(10) == pytest.approx(
        small_log_densities, abs=1e-3
    )
    assert compute_log_densities(SMALL + offset) == pytest.approx(compute_log_densities(SMALL - 500), abs=1e-3)


def test_fit_is_invariant_to_row_order_duplicates_and_zero_weights(small_log_densities):
    with_nan_row = np.vstack([SMALL, [np.nan, 1.0]])
    for distribution in (
        build_distribution(SMALL[::-1]),
        build_distribution(np.repeat(SMALL, 10, axis=0)),
        build_distribution(with_nan_row, [1000] * 80 + [0]),
    ):
        assert np.ravel(distribution.computeLogPDF(SMALL)) == pytest.approx(small_log_densities, abs=1e-9)


def test_importance_weights_give_target_moments():
    distribution = build_distribution(1.5 * Z[:, :2], np.exp(-((1.5 * Z[:, 0] - 1) ** 2) / 2 + Z[:, 0] ** 2 / 2))
    assert distribution.getMean() == pytest.approx([1, 0], abs=0.12)
    assert distribution.getStandardDeviation() == pytest.approx([1, 1.5], abs=0.1)


def test_unpickled_factory_takes_seed_from_openturns():
    factory, densities = pickle.loads(pickle.dumps(TreeTensorDistributionFactory())), []
    for _ in range(2):
        ot.RandomGenerator.SetSeed(4)
        densities.append(factory.build(np.round(SMALL, 1)).computePDF([0.0, 1.0]))
    assert densities[0] == densities[1]


def test_time_limit_still_returns_distribution():
    factory = TreeTensorDistributionFactory(time_limit=1e-6)
    assert factory.build(np.cumsum(Z, axis=1)).getCorrelation()[0, 1] == pytest.approx(0.5**0.5, abs=0.03)
    assert factory.getReport().timed_out


@pytest.mark.parametrize(
    ("rows", "options", "error", "message"),
    [
        (pd.DataFrame({"a": Z[:, 0], "b": Z[:, 1], "c": 2 * Z[:, 0] + 1}), {}, ValueError, r"\['a', 'c'\] obey"),
        (np.where(Z[7, 1] == Z, np.nan, Z), {}, ValueError, "column 1 at row 7"),
        (Z.T, {}, ValueError, "transposed"),
        (Z[:2], {}, ValueError, "at least 3 rows"),
        (np.empty((0, 2)), {}, ValueError, "empty"),
        (Z * 1e200, {}, ValueError, "units"),
        (Z[:, 0], {"bounds": POSITIVE}, ValueError, "outside its bounds .* at rows"),
        (Z, {"bounds": POSITIVE}, ValueError, "dimension 1"),
        (Z, {"bounds": [0, 1]}, TypeError, "ot.Interval"),
        (Z, {"discrete": [0]}, ValueError, "2000 levels"),
        (Z, {"weights": -np.ones(2000)}, ValueError, "negative"),
        (Z, {"weights": np.exp(200 * Z[:, 0] - 700)}, ValueError, "uneven"),
        (Z, {"effort": 0}, ValueError, "effort"),
    ],
)
def test_invalid_input_is_rejected(rows, options, error, message):
    with pytest.raises(error, match=message):
        build_distribution(rows, **options)
