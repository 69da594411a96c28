import numpy as np
import pytest

from ot_ttn.gaussian_process import CovarianceFactor


@pytest.fixture
def covariance():
    root = np.random.default_rng(0).normal(size=(110, 200))
    return root @ root.T


def test_factor_matches_dense_algebra_and_reads_only_the_upper_triangle(covariance):
    factor, values = CovarianceFactor(np.triu(covariance)), np.random.default_rng(1).normal(size=(110, 4))
    inverse = np.linalg.inv(covariance)
    np.testing.assert_allclose(factor.precision, inverse, atol=1e-12)
    np.testing.assert_allclose(factor.solve(values), inverse @ values, atol=1e-12)
    np.testing.assert_allclose(factor.whiten(values).T @ factor.whiten(values), values.T @ inverse @ values)
    np.testing.assert_allclose(factor.precision_diagonal, inverse.diagonal())
    assert factor.log_determinant == pytest.approx(np.linalg.slogdet(covariance)[1])


def test_leave_out_residuals_match_conditioning_on_the_other_groups(covariance):
    groups, values = np.arange(110) % 4, np.random.default_rng(2).normal(size=110)
    actual = CovarianceFactor(covariance).compute_leave_out_residuals(groups, values)
    for group in range(4):
        inside, outside = groups == group, groups != group
        mean = covariance[inside][:, outside] @ np.linalg.solve(covariance[outside][:, outside], values[outside])
        np.testing.assert_allclose(actual[inside], values[inside] - mean)


def test_indefinite_covariance_is_refused():
    with pytest.raises(np.linalg.LinAlgError, match="not positive definite"):
        CovarianceFactor(np.array([[1.0, 2.0], [2.0, 1.0]]))
