"""Variances, draws and intervals: against each other, against the truth, and through files."""

import pickle

import numpy as np
import openturns as ot
import pytest
from numpy.testing import assert_allclose

import ot_ttn

DISTRIBUTION = ot.JointDistribution([ot.Uniform(0, 1)] * 2)
TEST_POINTS = np.random.default_rng(1).random((2000, 2))


def evaluate_kink(x):
    return np.exp(3 * np.abs(x[:, 0] - 0.7 * x[:, 1]) + x[:, 1])


@pytest.fixture(scope="module")
def result():
    x = np.random.default_rng(0).random((80, 2))
    algorithm = ot_ttn.TreeTensorAlgorithm(x, np.column_stack([evaluate_kink(x), x[:, 0]]), DISTRIBUTION, seed=0)
    algorithm.run()
    return algorithm.getResult()


def test_variance_matches_squared_error_in_size_and_location(result):
    squares = (np.array(result.getMetaModel()(TEST_POINTS))[:, 0] - evaluate_kink(TEST_POINTS)) ** 2
    variances, exact = np.array(result.computePredictionVariance(TEST_POINTS)).T
    assert 0.1 < squares.mean() / variances.mean() < 5 and exact.max() < 1e-10
    assert squares[variances > np.median(variances)].mean() > 3 * squares[variances <= np.median(variances)].mean()


def test_draws_have_the_predicted_variance(result):
    ot.RandomGenerator.SetSeed(0)
    draws = result.getMetaModelSample(200)
    changes = np.array([np.array(draw(TEST_POINTS[:50])) for draw in draws]) - result.getMetaModel()(TEST_POINTS[:50])
    ratios = np.mean(changes[..., 0] ** 2, axis=0) / np.array(result.computePredictionVariance(TEST_POINTS[:50]))[:, 0]
    assert 0.5 < np.median(ratios) < 1.5 and isinstance(draws[0], ot.Function)
    assert_allclose(pickle.loads(pickle.dumps(draws[7]))(TEST_POINTS[:5]), draws[7](TEST_POINTS[:5]))


def test_intervals_contain_the_true_moments(result):
    y = evaluate_kink(np.array(ot.LowDiscrepancyExperiment(ot.SobolSequence(), DISTRIBUTION, 2**16).generate()))
    for interval, truth in ((result.getMeanInterval(), y.mean()), (result.getStandardDeviationInterval(), y.std())):
        assert interval.getMarginal(0).contains([truth]) and interval.getMarginal(0).getVolume() < 0.3 * y.std()
        assert interval.getMarginal(1).getVolume() < 1e-6


def test_posterior_is_unchanged_by_save_and_load(result, tmp_path):
    result.save(tmp_path / "result.ttn")
    reloaded = ot_ttn.load(tmp_path / "result.ttn")
    assert_allclose(reloaded.computePredictionInterval(TEST_POINTS), result.computePredictionInterval(TEST_POINTS))
    assert reloaded.getMeanInterval() == result.getMeanInterval()
    assert reloaded.computePredictionVariance(ot.Sample(0, 2)).getSize() == 0


def test_field_intervals_cover_new_observations():
    x, t = np.random.default_rng(0).random((540, 2)), np.linspace(0, 1, 12)
    y = np.outer(np.abs(x[:, 0] - x[:, 1]), t) + np.outer(x[:, 0], t**2)
    (algorithm := ot_ttn.TreeTensorAlgorithm(x[:40], y[:40], DISTRIBUTION, seed=0)).run()
    lower, upper = map(np.array, algorithm.getResult().computePredictionInterval(x[40:], 0.9))
    assert np.mean((lower <= y[40:]) & (y[40:] <= upper)) > 0.75 and not (upper - lower)[:, 0].any()
    assert algorithm.getResult().getMetaModelSample(2)[0](x[:3]).getDimension() == 12
