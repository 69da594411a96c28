import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from ot_ttn.gaussian_process.kernels import compute_matern, compute_matern_derivative_covariance
from ot_ttn.model import compiled


def evaluate_formula(points, centres, smoothness):
    r = np.sqrt(smoothness) * cdist(points, centres)
    return (1 + r + (smoothness == 5) * r**2 / 3) * np.exp(-r)


@pytest.mark.parametrize("smoothness", [3, 5])
def test_compiled_kernel_matches_its_formula(smoothness):
    a, b = np.random.default_rng(0).normal(size=(2, 30, 4)) * np.geomspace(0.01, 10, 30)[:, None]
    assert_allclose(compute_matern(a, b, smoothness)[0], evaluate_formula(a, b, smoothness), atol=1e-11)


def test_derivative_covariance_matches_differences():
    rng, step = np.random.default_rng(0), 1e-4
    points, directions, indices = rng.normal(size=(6, 3)), rng.normal(size=(150, 3)), rng.integers(6, size=150)
    nodes = np.vstack([points, points[indices] + step * directions, points[indices] - step * directions])
    functionals = np.vstack([np.eye(6, 306), (np.eye(150, 306, 6) - np.eye(150, 306, 156)) / (2 * step)])
    expected = functionals @ evaluate_formula(nodes, nodes, 5) @ functionals.T
    actual = compute_matern_derivative_covariance(points, directions, indices)
    assert_allclose(np.tril(actual), np.tril(expected), atol=1e-4)


def test_compiled_sines_match_numpy():
    phases, (cosines, sines) = np.random.default_rng(0).normal(0, 30, (9, 301)), np.empty((2, 9, 301))
    compiled.evaluate_sincos(phases, cosines, sines)
    assert_allclose(cosines + 1j * sines, np.exp(1j * phases), rtol=0, atol=1e-13)
