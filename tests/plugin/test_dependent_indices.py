"""Sensitivity under dependence, against the closed forms of linear Gaussian models."""

import itertools
import math

import numpy as np
import openturns as ot
import pytest
from numpy.testing import assert_allclose

import ot_ttn

CORRELATION = np.array([[1, 0.7, -0.3, 0], [0.7, 1, 0, 0], [-0.3, 0, 1, 0], [0, 0, 0, 1]])
STDS, COEFFICIENTS = np.array([1, 2, 0.5, 1]), np.array([1, 0.5, 2, 1])
DISTRIBUTION = ot.Normal([0, 1, 2, 3], STDS, ot.CorrelationMatrix(CORRELATION))
COVARIANCE = np.array(DISTRIBUTION.getCovariance())


def compute_closed_index(inputs):
    inputs = list(inputs)
    covariances = (COVARIANCE @ COEFFICIENTS)[inputs]
    return (
        covariances
        @ np.linalg.solve(COVARIANCE[np.ix_(inputs, inputs)], covariances)
        / (COEFFICIENTS @ COVARIANCE @ COEFFICIENTS)
    )


def compute_shapley_effect(k):
    orders = [order[: order.index(k)] for order in itertools.permutations(range(4))]
    return sum(compute_closed_index([*before, k]) - compute_closed_index(before) for before in orders) / math.factorial(
        4
    )


FIRST, SHAPLEY = [compute_closed_index([k]) for k in range(4)], [compute_shapley_effect(k) for k in range(4)]
TOTAL = [1 - compute_closed_index({0, 1, 2, 3} - {k}) for k in range(4)]


def draw_rows(distribution, size):
    ot.RandomGenerator.SetSeed(0)
    return np.array(distribution.getSample(size))


@pytest.fixture(scope="module")
def result(least_squares):
    x = draw_rows(DISTRIBUTION, 60)
    return least_squares(x, x @ COEFFICIENTS, DISTRIBUTION, degree=1)


def test_given_normal_distribution(result):
    indices = ot_ttn.TreeTensorSobolIndices(result)
    actual = indices.getFirstOrderIndices(), indices.getTotalOrderIndices(), indices.getShapleyEffects()
    assert_allclose(actual, [FIRST, TOTAL, SHAPLEY], atol=0.005)
    assert 0 < indices.getSamplingError() < 0.002 and "Var E[Y | Xi]" in str(indices)
    assert all(indices.getShapleyEffectInterval(k, level=0.999).contains([SHAPLEY[k]]) for k in range(3))
    assert indices.getSobolGroupedIndex([0, 3]) == pytest.approx(compute_closed_index([0, 3]), abs=0.005)
    assert indices.getSobolGroupedTotalIndex([1, 2]) == pytest.approx(1 - compute_closed_index([0, 3]), abs=0.005)
    with pytest.raises(ValueError, match="pure interaction"):
        indices.getSobolIndex([0, 1])


@pytest.mark.slow
def test_independent_blocks_stay_exact(result, least_squares):
    indices = ot_ttn.TreeTensorSobolIndices(result)
    assert_allclose([indices.getSobolIndex(3), indices.getShapleyEffect(3)], FIRST[3], atol=1e-8)
    assert indices.getSobolGroupedIndex([0, 1, 2]) == pytest.approx(1 - FIRST[3], abs=1e-8)

    # With a correlation of 0.5 between b and d, a b d + c has the variance (1 + 2 / 4) + 1; a alone explains 1 / 4.
    correlation = ot.CorrelationMatrix(4)
    correlation[1, 3] = 0.5
    x = draw_rows(distribution := ot.JointDistribution([ot.Normal()] * 4, ot.NormalCopula(correlation)), 60)
    indices = ot_ttn.TreeTensorSobolIndices(
        least_squares(x, x[:, [0, 1, 3]].prod(axis=1) + x[:, 2], distribution, degree=1)
    )
    assert_allclose([indices.getSobolIndex(0), indices.getSobolTotalIndex(0)], [0.1, 0.6], atol=1e-7)


def test_conditional_expectations_use_conditional_distribution(result):
    slope = (COVARIANCE @ COEFFICIENTS)[0]
    expected = COEFFICIENTS @ [0, 1, 2, 3] + slope * np.array([-1, 0.5])
    conditional = result.getConditionalExpectation(0)
    assert_allclose(np.ravel(conditional.getMetaModel()([[-1], [0.5]])), expected, atol=1e-6)
    assert_allclose(result.statistics.compute_main_effect(0, np.array([-1, 0.5]))[:, 0], expected, atol=1e-6)
    assert conditional.getStandardDeviation()[0] == pytest.approx(slope)


@pytest.mark.parametrize("is_given", [pytest.param(True, marks=pytest.mark.slow), False])
@pytest.mark.slow
def test_learned_distribution(least_squares, is_given):
    x = draw_rows(DISTRIBUTION, 1500)
    distribution = ot_ttn.TreeTensorDistributionFactory(seed=0).build(x) if is_given else None
    indices = ot_ttn.TreeTensorSobolIndices(least_squares(x, x @ COEFFICIENTS, distribution, degree=1))
    assert_allclose([indices.getFirstOrderIndices(), indices.getShapleyEffects()], [FIRST, SHAPLEY], atol=0.04)
    assert is_given or (
        "learned from the rows" in str(indices) and indices.getSobolIndexInterval(0).contains([FIRST[0]])
    )


@pytest.mark.slow
def test_clayton_copula(least_squares):
    distribution = ot.JointDistribution([ot.Uniform(0, 1)] * 2, ot.ClaytonCopula(3))
    x = draw_rows(distribution, 400_000)
    indices = ot_ttn.TreeTensorSobolIndices(least_squares(x[:30], x[:30, 0], distribution, degree=1))
    means = x[np.argsort(x[:, 1]), 0].reshape(200, -1).mean(axis=1)
    assert_allclose(indices.getFirstOrderIndices(), [1, 12 * means.var()], atol=0.015)
    assert indices.getSobolTotalIndex(1) == pytest.approx(0, abs=1e-9)
