"""The estimators on outputs with several modes of very different gradient norms, which no quick fit would reproduce."""

import numpy as np
import pytest
from scipy import special, stats

from ot_ttn import goals

FAILURE = goals.Exceedance(0, 1, 0.0, True)


def create_exact_predictor(function, dimension):
    return goals.Predictor(
        np.asarray,
        lambda x, z, outputs: np.tile(function(x)[:, None], (2, 1, 1)),
        np.ones(1),
        np.empty((0, dimension)),
        np.full(dimension, 4.75),
    )


@pytest.mark.parametrize("seed", [*range(3), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 40))])
def test_each_mode_counts_regardless_of_gradient_norm(seed):
    rng = np.random.default_rng(seed)
    count, dimension = rng.integers(2, 6), rng.choice([5, 10, 30, 100])
    normals = stats.ortho_group.rvs(dimension, random_state=rng)[:count]
    indices, gradient_norms = rng.uniform(2.5, 5.5) + rng.uniform(0, 0.7, count), 10 ** rng.uniform(-3, 3, count)
    predictor = create_exact_predictor(lambda x: np.min(gradient_norms * (indices - x @ normals.T), axis=1), dimension)
    expected = 1 - special.ndtr(indices).prod()
    estimate = goals.estimate_goal(FAILURE, predictor)
    assert estimate.value == pytest.approx(expected, rel=0.05)
    assert min(np.linalg.norm(estimate.find_design_points(), axis=1)) == pytest.approx(indices.min(), abs=0.01)
    quantile = goals.estimate_goal(goals.QuantileGoal(0, expected / 30), predictor).value
    assert 1 - special.ndtr(indices - quantile / gradient_norms).prod() == pytest.approx(expected / 30, rel=0.1)


@pytest.mark.parametrize(
    ("function", "dimension", "expected"),
    [
        (lambda x: 40 - np.sum(x**2, axis=1), 4, stats.chi2.sf(40, 4)),
        (lambda x: np.sum(x**2, axis=1) - 50, 100, stats.chi2.cdf(50, 100)),
        (lambda x: np.where(x.sum(axis=1) > 10, -1.0, 1.0), 4, special.ndtr(-5)),
        pytest.param(lambda x: 5 - x.max(axis=1), 30, 30 * special.ndtr(-5), marks=pytest.mark.slow),
        (lambda x: np.abs(x[:, 0] - 3) - 1e-3, 3, 2e-3 * stats.norm.pdf(3)),
    ],
    ids=["outside a sphere", "inside a sphere", "jump between plateaus", "thirty modes", "thin slab"],
)
def test_regions_that_are_not_half_spaces(function, dimension, expected):
    estimate = goals.estimate_goal(FAILURE, create_exact_predictor(function, dimension))
    assert estimate.value == pytest.approx(expected, rel=0.06)
