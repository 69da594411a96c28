"""What real simulators do and formulas seldom do: ridges, kinks, bounds, decades, categories and moving fronts."""

import pickle

import numpy as np
import openturns as ot
import pytest
from numpy.testing import assert_allclose

import ot_ttn


def draw_uniform(size, dimension, seed=0):
    return np.random.default_rng(seed).random((size, dimension))


def build_cube(dimension):
    return ot.JointDistribution([ot.Uniform(0, 1)] * dimension)


def estimate_indices(function, distribution, size=2**14):
    ot.RandomGenerator.SetSeed(0)
    design = ot.SobolIndicesExperiment(distribution, size).generate()
    return ot.JansenSensitivityAlgorithm(design, function(design), size)


@pytest.mark.slow
def test_a_kink_along_combinations_of_many_inputs(learn, error):
    directions = np.random.default_rng(5).normal(size=(30, 2))

    def model(x):
        return ((x - 0.5) @ directions).max(axis=1)

    x, test = draw_uniform(240, 30), draw_uniform(2000, 30, 1)
    result = learn(x, model(x), build_cube(30))
    assert error(result, test, model(test)) < min(0.2, 1.5 * result.getErrorEstimate()[0])


@pytest.fixture(scope="module")
def overflow(learn):
    def model(x):
        return np.maximum(x[:, 0] + x[:, 1] * x[:, 2] + 0.3 * x[:, 3] - 0.9, 0) ** 2

    return model, learn(draw_uniform(120, 4), model(draw_uniform(120, 4)), build_cube(4))


def test_a_censoring_bound_is_learned_and_never_crossed(overflow, error):
    (model, result), test = overflow, draw_uniform(20_000, 4, 1)
    predictions = np.ravel(result.getMetaModel()(test))
    assert predictions.min() == 0 and np.mean((predictions == 0) == (model(test) == 0)) > 0.98
    assert error(result, test, model(test)) < 0.03
    assert "link" in str(result)


def test_statistics_files_and_formulas_follow_a_link(overflow, tmp_path):
    result, test = overflow[1], draw_uniform(50, 4, 2)
    values = result.getMetaModel()(ot.LowDiscrepancyExperiment(ot.SobolSequence(), build_cube(4), 2**17).generate())
    assert_allclose(result.getMean(), values.computeMean(), rtol=1e-3)
    assert_allclose(result.getStandardDeviation(), values.computeStandardDeviation(), rtol=1e-3)
    expected = estimate_indices(result.getMetaModel(), build_cube(4)).getTotalOrderIndices()
    assert_allclose(ot_ttn.TreeTensorSobolIndices(result).getTotalOrderIndices(), expected, atol=0.025)
    assert_allclose(result.getConditionalExpectation([0]).getMean(), result.getMean(), rtol=1e-2)
    result.save(tmp_path / "result.ttn")
    for twin in (ot_ttn.load(tmp_path / "result.ttn"), pickle.loads(pickle.dumps(result))):
        assert twin.getMetaModel()(test) == result.getMetaModel()(test) and twin.getMean() == result.getMean()
    assert_allclose(result.getSymbolicMetaModel()(test), result.getMetaModel()(test), atol=1e-12)


def test_an_output_of_many_decades_is_right_in_relative_terms(learn):
    def model(x):
        return 10 ** (5 * x[:, 0] + 5 * x[:, 1] * x[:, 2])

    x, test = draw_uniform(200, 3), draw_uniform(5000, 3, 1)
    ratios = np.ravel(learn(x, model(x), build_cube(3)).getMetaModel()(test)) / model(test)
    assert ratios.min() >= 0 and np.median(np.abs(ratios - 1)) < 0.01


@pytest.mark.slow
def test_a_margin_of_safety_may_still_fail(learn):
    """Rows that are all positive do not make zero a bound."""
    x = np.random.default_rng(0).normal(size=(80, 3))
    y = 4.5 - x[:, 0] - 0.5 * x[:, 1] + 0.2 * np.abs(x[:, 2] + x[:, 1])
    assert y.min() > 0 > learn(x, y, ot.Normal(3)).getMetaModel()([5.0, 2.0, -1.0])[0]


@pytest.mark.slow
def test_the_order_of_a_category_s_levels_hardly_matters(learn, error):
    def rows(size, seed, labels):
        x = draw_uniform(size, 4, seed)
        kind = (6 * x[:, 3]).astype(int)
        return np.column_stack([x[:, :3], labels[kind]]), np.abs(x[:, :3] @ [1, 0.7, 0.4] - 0.5 - kind / 5)

    distribution = ot.JointDistribution(
        [ot.Uniform(0, 1)] * 3 + [ot.FiniteDiscreteDistribution([[k] for k in range(6)])]
    )
    orders = np.arange(6), np.array([3, 0, 5, 1, 4, 2])
    errors = [error(learn(*rows(150, 0, labels), distribution), *rows(2000, 1, labels)) for labels in orders]
    assert max(errors) < 0.12


@pytest.mark.parametrize(
    "profile", [np.tanh, pytest.param(lambda t: np.exp(-(t**2)), marks=pytest.mark.slow)], ids=["front", "peak"]
)
def test_curves_with_a_moving_feature_are_aligned(learn, profile):
    def model(x):
        return (1 + x[:, 2:]) * profile((np.linspace(0, 1, 60) - 0.2 - 0.3 * x[:, :1] * (1 + x[:, 1:2])) / 0.03)

    x, test = draw_uniform(60, 3), draw_uniform(4000, 3, 1)
    result = learn(x, model(x), build_cube(3))
    predicted = np.array(result.getMetaModel()(test))
    assert np.sqrt(np.mean((predicted - model(test)) ** 2) / model(test).var(axis=0).mean()) < 0.03
    assert_allclose(result.getMean(), predicted.mean(axis=0), atol=0.07)
    expected = estimate_indices(result.getMetaModel().getMarginal(25), build_cube(3)).getTotalOrderIndices()
    assert_allclose(ot_ttn.TreeTensorSobolIndices(result).getTotalOrderIndices(25), expected, atol=0.04)
    assert_allclose(result.getMarginal([25]).getMetaModel()(test[:5]), predicted[:5, [25]])
