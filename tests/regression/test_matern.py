"""The numerics of the Matern learner, against dense linear algebra or finite differences."""

import numpy as np
import openturns as ot
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist, pdist

from ot_ttn.model.grid import Grid
from ot_ttn.plugin.inputs.marginals import tabulate_marginal
from ot_ttn.regression.basis_dictionary import BasisDictionary
from ot_ttn.regression.learners.matern.learner import MaternLearner, create_start, maximize_posterior
from ot_ttn.regression.learners.matern.likelihood import Likelihood
from ot_ttn.regression.learners.matern.predictor import FeatureMap


def create_hyperparameters(data, smoothness, shape_index, inputs=(0, 1, 2)):
    features = FeatureMap.build(data.dictionaries, inputs)
    return create_start(data, features, smoothness, shape_index, np.random.default_rng(0))


@pytest.mark.parametrize(("smoothness", "shape_index"), [(3, 0), (5, 1)])
@pytest.mark.parametrize("lower_bound", [-np.inf, -0.5])
def test_gradient_matches_differences(build_data, smoothness, shape_index, lower_bound):
    data = build_data(lower_bound=lower_bound)
    likelihood = Likelihood(create_hyperparameters(data, smoothness, shape_index), data)
    assert likelihood.is_censored.any() == np.isfinite(lower_bound)
    theta = likelihood.initial_theta + 0.1 * np.random.default_rng(1).normal(size=len(likelihood.initial_theta))
    likelihood.impute_censored_values(theta)
    steps = 1e-5 * np.eye(len(theta))
    differences = [(likelihood(theta + step)[0] - likelihood(theta - step)[0]) / 2e-5 for step in steps]
    assert_allclose(likelihood(theta)[1], differences, rtol=1e-4, atol=1e-5)


def test_mean_and_loo_residuals_match_a_dense_solve(build_data):
    data = build_data()
    state = maximize_posterior(create_hyperparameters(data, 5, 0), data, 20)
    likelihood, y = Likelihood(state, data), data.values.y
    solution, transform = likelihood.solve(likelihood.initial_theta), likelihood.get_transform(likelihood.initial_theta)
    model, covariance = MaternLearner(5).refit_model(data, None, state), np.linalg.inv(solution.factor.precision)
    expected = covariance[0, 1:] @ np.linalg.solve(covariance[1:, 1:], solution.residuals[1:])
    assert transform(y - model.residuals)[0] == pytest.approx(solution.offset + expected, abs=1e-5)
    actual = model.predictor.evaluate_latent(Grid.from_rows(data.problem.x), {}) * transform.scale
    assert_allclose(actual, transform(y) - np.exp(state.values[0]) / data.weights * solution.weights, atol=1e-6)


@pytest.mark.parametrize("smoothness", [3, 5])
def test_values_on_a_grid_match_the_formula(build_data, smoothness):
    data, rng = build_data(), np.random.default_rng(0)
    state = maximize_posterior(create_hyperparameters(data, smoothness, 1, (2, 0)), data, 10)
    predictor = MaternLearner(smoothness).refit_model(data, rng, state).predictor
    points, settings = rng.uniform(-1, 1, (7, 3)), rng.uniform(-1, 1, (5, 3))
    table = predictor.features(np.array([[point[0], *setting[1:]] for point in points for setting in settings]))
    r = np.sqrt(smoothness) * cdist(table @ predictor.embedding, predictor.centres)
    kernel = (1 + r + r**2 / 3 * (smoothness == 5)) * np.exp(-r)
    expected = np.exp(table @ predictor.amplitude) * (table @ predictor.trend + (kernel + 1) @ predictor.weights)
    actual = predictor.evaluate_latent(Grid(points, settings, np.array([True, False, False])), {})
    assert_allclose(actual, predictor.offset + expected, atol=1e-8)


def test_features_of_a_few_levels_are_equidistant():
    marginal = tabulate_marginal(ot.FiniteDiscreteDistribution([[0], [1], [2], [7]]))
    features = FeatureMap.build([BasisDictionary(marginal, None, None, False)], [0])
    assert_allclose(pdist(features(np.array([[0.0], [1], [2], [7]]))), np.sqrt(8))
