"""Sampled changes of sensitivity indices, against closed forms."""

import numpy as np
from numpy.testing import assert_allclose
from scipy.stats import qmc

from ot_ttn.uncertainty.statistic_changes import compute_shapley_changes, compute_sobol_changes


def test_sampled_changes_match_closed_forms():
    """From a + b to 2 a + b + sqrt(12) a b, on U(-1, 1)."""

    def evaluate_functions(x):
        return np.array([x.sum(axis=1), 2 * x[:, 0] + x[:, 1] + np.sqrt(12) * x.prod(axis=1)])

    x, other_x = np.hsplit(2 * qmc.Sobol(4, rng=0).random(2**15) - 1, 2)
    arguments = evaluate_functions, x, other_x, np.arange(2), np.full((2, 2**15), 2.0**-15)
    assert_allclose(0.5 + compute_sobol_changes(*arguments)[0], np.array([[4, 1], [8, 5]]) / 9, atol=0.01)
    assert_allclose(0.5 + compute_shapley_changes(*arguments)[0], np.array([6, 3]) / 9, atol=0.02)
