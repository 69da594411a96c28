"""The classifier of failed runs, on regions whose shape is known."""

import numpy as np
import pytest

from ot_ttn.bases import Marginal
from ot_ttn.uncertainty.failure_model import fit_failure_model


def fit_on_cube(fails, run_count, dimension, seed=0):
    x = np.random.default_rng(seed).random((run_count, dimension))
    is_failed, marginal = fails(x), Marginal.from_levels(np.array([0.0, 1.0]), np.array([0.0, 1.0]))
    return fit_failure_model(x[is_failed], x[~is_failed], [marginal] * dimension), x[~is_failed]


@pytest.mark.parametrize(
    ("fails", "dimension"),
    [
        (lambda x: x[:, 2] > 0.8, 30),
        (lambda x: x[:, 0] - x[:, 1] + x[:, 3] > 1, 5),
        (lambda x: np.sum((x[:, :2] - 0.5) ** 2, axis=1) < 0.07, 3),
        (lambda x: (x[:, 0] < 0.15) | (x[:, 1] > 0.85), 3),
    ],
    ids=["threshold", "half-space", "hole", "two regions"],
)
def test_region_is_learned_with_calibrated_probabilities(fails, dimension):
    model, successful_x = fit_on_cube(fails, 80, dimension)
    x = np.random.default_rng(1).random((4000, dimension))
    probabilities = model.compute_probabilities(x)
    assert np.mean((probabilities > 0.5) != fails(x)) < 0.07
    assert np.mean(fails(x)[probabilities < 0.025]) < 0.01
    assert not model.compute_probabilities(successful_x).any()
    assert model.compute_sporadic_rate(0.5) == 0


@pytest.mark.parametrize("seed", range(3))
def test_sporadic_failures_make_no_region(seed):
    model, _ = fit_on_cube(lambda x: np.arange(len(x)) % 5 == 0, 80, 3, seed)
    assert model.compute_probabilities(np.random.default_rng(9).random((4000, 3))).mean() < 0.03
    assert model.compute_sporadic_rate(0.025) < 0.2 < model.compute_sporadic_rate(0.975)
