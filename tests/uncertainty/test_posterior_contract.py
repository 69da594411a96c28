"""What every `Posterior` must do. Add a new implementation to `POSTERIOR_FACTORIES`."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ot_ttn
from ot_ttn.gaussian_process.unit_process import UnitVarianceProcess
from ot_ttn.uncertainty.stationary_posterior import StationaryPosterior

# The last rows lie outside the range of the training rows.
POINTS = np.array([[0.15, 0.9], [0.17, 0.95], [0.5, 1.6], [0.85, 1.1], [0.6, 3.6], [1.08, 1.3]])


def load_posterior(name):
    """Stored results cover each kind of model, and take no time to fit."""
    path = Path(__file__).parents[1] / "storage" / "release_0_2_0" / f"{name}.ttn"
    return ot_ttn.load(path).uncertainty.posterior


def create_stationary_posterior():
    process = UnitVarianceProcess.from_rows(np.asarray, np.random.default_rng(0).random((15, 2)) * [1, 3])
    return StationaryPosterior(np.sin, process, np.array([0.1, 3.0]))


POSTERIOR_FACTORIES = {
    "stationary": create_stationary_posterior,
    "one output": lambda: load_posterior("result"),
    "two submodels": lambda: load_posterior("missing_values"),
    "link": lambda: load_posterior("link"),
    "field": lambda: load_posterior("field"),
    "aligned curves": lambda: load_posterior("aligned"),
    "one submodel": lambda: load_posterior("result").submodels[0],
}


@pytest.fixture(scope="module", params=POSTERIOR_FACTORIES)
def posterior(request):
    return POSTERIOR_FACTORIES[request.param]()


def compute_covariance_matrix(posterior, x):
    covariance = posterior.predict_covariance(x, x)
    return covariance.reshape(len(x) * covariance.shape[1], -1)


def sample_errors(posterior, x):
    """Return draws less the mean (draws, rows * outputs). Several calls average out their random features."""
    rng = np.random.default_rng(0)
    draws = np.concatenate([posterior.sample_functions(100, rng)(x) for _ in range(20)])
    return (draws - posterior.predict_mean(x)).reshape(len(draws), -1)


def test_shapes(posterior):
    output_count = posterior.predict_mean(POINTS).shape[1]
    assert posterior.predict_variance(POINTS).shape == (6, output_count)
    assert posterior.predict_covariance(POINTS, POINTS[:2]).shape == (6, output_count, 2, output_count)
    assert posterior.sample_functions(3, np.random.default_rng(0))(POINTS).shape == (3, 6, output_count)


def test_covariance_is_symmetric_positive_semidefinite(posterior):
    matrix = compute_covariance_matrix(posterior, POINTS)
    assert_allclose(matrix, matrix.T, atol=1e-9 * matrix.max())
    assert np.linalg.eigvalsh(matrix).min() > -1e-9 * matrix.max()


def test_variance_is_the_diagonal_of_the_covariance(posterior):
    variances = posterior.predict_variance(POINTS).ravel()
    assert variances.max() > 0
    diagonal = compute_covariance_matrix(posterior, POINTS).diagonal()
    assert_allclose(diagonal, variances, rtol=1e-5, atol=1e-12 * variances.max())


@pytest.mark.parametrize("pending_rows", [[], [0, 5]], ids=["as fitted", "conditioned"])
def test_draws_have_the_predicted_mean_and_covariance(posterior, pending_rows):
    if pending_rows:
        posterior = posterior.condition_on_points(POINTS[pending_rows] + 0.03)
    errors, expected = sample_errors(posterior, POINTS), compute_covariance_matrix(posterior, POINTS)
    stds = np.sqrt(expected.diagonal()) + 1e-3 * np.sqrt(expected.max())
    assert np.abs(errors.mean(axis=0) / stds).max() < 0.2
    assert np.abs((errors.T @ errors / len(errors) - expected) / np.outer(stds, stds)).max() < 0.25


def test_draw_is_a_function_of_the_point_alone(posterior):
    draws = posterior.sample_functions(4, np.random.default_rng(0))
    assert_allclose(draws(POINTS[[5, 2]]), draws(POINTS)[:, [5, 2]], atol=1e-9)
    assert_array_equal(posterior.sample_functions(4, np.random.default_rng(0))(POINTS), draws(POINTS))


def test_conditioning_lowers_the_variance_and_keeps_the_mean(posterior):
    variances = posterior.predict_variance(POINTS)
    conditioned = posterior.condition_on_points(POINTS[[2]]).condition_on_points(POINTS[[5]])
    new_variances = conditioned.predict_variance(POINTS)
    assert_array_equal(conditioned.predict_mean(POINTS), posterior.predict_mean(POINTS))
    assert np.all(new_variances <= variances * (1 + 1e-6))
    assert np.all(new_variances[[2, 5]].sum(axis=1) < 0.9 * variances[[2, 5]].sum(axis=1))
    assert_array_equal(posterior.predict_variance(POINTS), variances)
