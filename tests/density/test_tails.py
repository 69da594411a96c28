"""Quantities used in reliability studies: extreme tails, joint extremes and sums, often from few rows."""

import pickle

import numpy as np
import openturns as ot
import pytest
from numpy.random import default_rng
from numpy.testing import assert_allclose

import ot_ttn
from ot_ttn.density.model.conditional_sampling import resample_conditionally


def fit_distribution(rows):
    return ot_ttn.TreeTensorDistributionFactory(seed=0).build(rows)


def draw_sample(distribution, size, seed=0):
    ot.RandomGenerator.SetSeed(seed)
    return distribution.getSample(size)


@pytest.mark.parametrize(("rows", "columns", "correlation"), [(100, 20, 0.1), (50, 10, 0.3)])
@pytest.mark.slow
def test_weak_common_factor_is_preserved(rows, columns, correlation):
    x = default_rng(0).multivariate_normal(np.zeros(columns), np.where(np.eye(columns), 1, correlation), rows)
    assert np.sqrt(np.sum(fit_distribution(x).getCovariance())) == pytest.approx(x.sum(axis=1).std(), rel=0.15)


def test_small_sample_gives_simple_shape_and_unbounded_tails():
    assert 0.018 < fit_distribution(default_rng(8).standard_normal((50, 1))).computeComplementaryCDF(1.8) < 0.072
    assert fit_distribution(default_rng(13).standard_normal((20, 1))).getStandardDeviation()[0] == pytest.approx(
        1.16, rel=0.2
    )
    reference = ot.LogNormal(0, 0.5)
    tails = [
        fit_distribution(draw_sample(reference, 20, seed)).computeComplementaryCDF(reference.computeQuantile(0.99))
        for seed in range(20)
    ]
    assert min(tails) > 1e-4 and 0.004 < np.median(tails) < 0.025


@pytest.mark.parametrize(
    ("mean", "std", "digits", "threshold", "expected"), [(2, 0.15, 1, 2.35, 0.0098), (20, 3, 0, 27.5, 0.0062)]
)
def test_rounded_measurement_preserves_tail_probability(mean, std, digits, threshold, expected):
    x = default_rng(0).normal(mean, std, 200).round(digits)
    for distribution in (
        fit_distribution(x),
        fit_distribution(np.column_stack([x, x + default_rng(1).normal(0, std, 200)])).getMarginal(0),
    ):
        assert 1 / 3 < distribution.computeComplementaryCDF(threshold) / expected < 3
        assert_allclose(draws := np.array(distribution.getSample(1000)), draws.round(digits))


@pytest.mark.parametrize(("name", "size"), [("gumbel", 3), ("student", 2), ("student", 3)])
def test_joint_exceedance_probability_matches_copula(name, size):
    if name == "student":
        copula = ot.StudentCopula(4, ot.CorrelationMatrix(np.where(np.eye(size), 1, 0.5)))
        x, expected = np.array(draw_sample(ot.JointDistribution([ot.Normal()] * size, copula), 500)), 1.4e-4
    else:  # a positive stable frailty of index 1/2
        levels = np.exp(
            -np.sqrt(default_rng(0).exponential(size=(500, size)) * 2 * default_rng(1).normal(size=(500, 1)) ** 2)
        )
        x, expected = np.reshape(ot.Normal().computeQuantile(levels.ravel()), levels.shape), 2.9e-4
    assert 1 / 3 < fit_distribution(x).getMarginal([0, 1]).computeSurvivalFunction([3.29, 3.29]) / expected < 3


def test_power_law_tail_is_extrapolated():
    reference = ot.Student(3.0)
    assert (
        1 / 3
        < fit_distribution(draw_sample(reference, 2000)).computeComplementaryCDF(reference.computeQuantile(1 - 1e-4))
        / 1e-4
        < 3
    )


def test_positive_columns_keep_sign_and_safety_margins_can_cross_zero():
    heights = 2 * default_rng(0).weibull(1.5, 400)
    rain = np.where(default_rng(1).random(400) < 0.4, 0, heights * default_rng(2).exponential(size=400))
    distribution = fit_distribution(np.column_stack([heights, 3 + heights + default_rng(3).normal(size=400), rain]))
    assert np.array(draw_sample(distribution, 100_000))[:, [0, 2]].min() >= 0
    assert fit_distribution(default_rng(0).normal(3, 1, 200)).computeCDF(0) > 1e-4


def test_conditional_mean_given_rare_level():
    x = np.column_stack([np.arange(6000) < 12, default_rng(0).normal(size=6000) + 4 * (np.arange(6000) < 12)])
    assert fit_distribution(x).getConditionalDistribution(0, 1).getMean()[0] == pytest.approx(x[:12, 1].mean(), abs=0.6)


def test_oversized_sample_is_rejected_before_copying():
    with pytest.raises(ValueError, match="limit is 200 columns"):
        fit_distribution(np.broadcast_to(0.0, (10**9, 201)))


def test_resampling_matches_conditional_distribution(create_random_density):
    density, is_observed = (
        create_random_density(0, [range(5)], discrete=[3]),
        np.array([True, False, True, False, False]),
    )
    point = density.draw_sample(1, default_rng(0))
    draws = resample_conditionally(density, np.tile(point, (100_000, 1)), is_observed, default_rng(1))
    exact = density.reduce_to_columns([1, 3, 4], {0: point[0, 0], 2: point[0, 2]})
    corners = exact.draw_sample(10, default_rng(2))
    fractions = (draws[:, ~is_observed] <= corners[:, None]).all(axis=2).mean(axis=1)
    assert_allclose(fractions, exact.compute_probability(np.full((10, 3), -np.inf), corners), atol=0.006)
    assert (draws[:, is_observed] == point[:, is_observed]).all()


@pytest.fixture(scope="module")
def bivariate():
    return fit_distribution(draw_sample(ot.Normal([1, 2], [1, 2], ot.CorrelationMatrix(2, [1, 0.6, 0.6, 1])), 3000))


def test_random_vector_supports_form_and_subset_sampling(bivariate):
    vector = pickle.loads(pickle.dumps(bivariate.getRandomVector()))
    total = ot.CompositeRandomVector(ot.SymbolicFunction(["a", "b"], ["a + b"]), vector)
    event, solver = ot.ThresholdEvent(total, ot.Greater(), 3 + 3 * np.sqrt(7.4)), ot.AbdoRackwitz()
    solver.setStartingPoint([0, 0])
    (form := ot.FORM(solver, event)).run()
    (subset := ot.SubsetSampling(event)).setBlockSize(2000)
    subset.setMaximumOuterSampling(1)
    subset.run()
    assert form.getResult().getHasoferReliabilityIndex() == pytest.approx(3, abs=0.2)
    assert subset.getResult().getProbabilityEstimate() == pytest.approx(1.35e-3, rel=0.7)
    assert vector.getCovariance() == bivariate.getCovariance()


def test_latin_hypercube_has_one_point_per_stratum(bivariate):
    levels = np.array(bivariate.computeSequentialConditionalCDF(bivariate.getSampleByLHS(20)))
    assert (np.sort(20 * levels, axis=0).astype(int) == np.arange(20)[:, None]).all()


def test_regions_have_requested_probability(bivariate):
    x = np.array(draw_sample(bivariate, 100_000))
    for box in (bivariate.computeBilateralConfidenceInterval(0.8), bivariate.computeMinimumVolumeInterval(0.8)):
        assert np.mean(box.contains(x)) == pytest.approx(0.8, abs=0.005)
    assert np.mean(bivariate.computeMinimumVolumeLevelSet(0.8).contains(x[:20_000])) == pytest.approx(0.8, abs=0.01)
    assert bivariate.computeSurvivalFunction(bivariate.computeInverseSurvivalFunction(0.1)) == pytest.approx(
        0.1, abs=1e-6
    )
    assert bivariate.computeCDF(bivariate.computeQuantile(0.3)) == pytest.approx(0.3, abs=1e-6)
    assert_allclose(bivariate.getInverseCholesky() * bivariate.getCholesky(), np.eye(2), atol=1e-12)


def test_pointwise_calls_warn_with_faster_alternative(bivariate):
    with pytest.warns(UserWarning, match="getRandomVector"):
        ot.Distribution(bivariate.getMarginal([1, 0])).computePDF(bivariate.getSample(1100))
