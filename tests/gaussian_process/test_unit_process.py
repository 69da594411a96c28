"""The unit-variance process, against the dense formulas of conditioning."""

import numpy as np
from numpy.testing import assert_allclose
from scipy.spatial import distance

from ot_ttn.gaussian_process.unit_process import UnitVarianceProcess

POINTS = np.random.default_rng(1).random((90, 2))


def compute_kernel(x, other_x):
    distances = np.sqrt(3) * distance.cdist(x, other_x)
    return (1 + distances) * np.exp(-distances)


def test_covariance_matches_dense_conditioning():
    observed_x, x = POINTS[:30], POINTS[30:]
    process = UnitVarianceProcess.from_rows(np.asarray, observed_x[:20], 0.01).condition_on_points(observed_x[20:])
    cross = compute_kernel(observed_x, x)
    solved = np.linalg.solve(compute_kernel(observed_x, observed_x) + 0.01 * np.eye(30), cross)
    expected = compute_kernel(x, x) - cross.T @ solved
    assert_allclose(process.predict_covariance(x, x), expected, atol=1e-7)
    assert_allclose(process.predict_variance(x), expected.diagonal(), atol=1e-7)


def test_process_without_rows_is_the_prior():
    process = UnitVarianceProcess.from_rows(np.asarray, POINTS[:0])
    assert_allclose(process.predict_covariance(POINTS, POINTS[:5]), compute_kernel(POINTS, POINTS[:5]), atol=1e-7)


def test_paths_have_the_variance_of_their_process():
    process, rng = UnitVarianceProcess.from_rows(np.asarray, POINTS[:30]), np.random.default_rng(0)
    paths = process.condition_paths(process.sample_prior_paths(2000, rng), rng)
    assert 0.7 < np.median(paths(POINTS[30:]).var(axis=1) / process.predict_variance(POINTS[30:])) < 1.4
    assert np.abs(paths(POINTS[:30])).max() < 1e-3
