"""The density search on samples of known distributions."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from ot_ttn.density import learn_density, prepare_problem
from ot_ttn.density.fitting.stacking import fit_stacking_weights
from ot_ttn.density.marginals.marginal_maps import fit_marginal_maps
from ot_ttn.search import Settings, run_search


def fit_density(rows, **options):
    bounds = np.repeat([[-np.inf], [np.inf]], rows.shape[1], axis=1)
    names = [str(k) for k in range(rows.shape[1])]
    problem = replace(
        prepare_problem(rows, np.ones(len(rows)), bounds, None, names, np.random.default_rng(0)), **options
    )
    density, report = run_search(learn_density(problem), problem, Settings(0, progress=False))
    assert not report.failures
    return density


def draw_chain(rng, size):
    noise = rng.normal(size=(size, 4))
    rows = noise.copy()
    for k in range(1, 4):
        rows[:, k] = 2 * np.sin(rows[:, k - 1]) + 0.5 * noise[:, k]
    return rows[:, [2, 0, 3, 1]], stats.norm.logpdf(noise).sum(axis=1) + 3 * np.log(2)


def draw_regimes(rng, size):
    centres = np.array([[0, 4, 0, 4, 0], [4, 0, 0, 4, 4], [4, 4, 4, 0, 0]])
    rows = centres[rng.integers(3, size=size)] + rng.gumbel(size=(size, 5))
    return rows, np.logaddexp.reduce(stats.gumbel_r.logpdf(rows[:, None] - centres).sum(axis=2), axis=1) - np.log(3)


def draw_correlated_lognormal(rng, size):
    reference = stats.multivariate_normal(cov=0.999 + 0.001 * np.eye(3), seed=rng)
    rows = reference.rvs(size)
    return np.exp(rows), reference.logpdf(rows) - rows.sum(axis=1)


def draw_student(rng, size):
    reference = stats.multivariate_t(shape=0.5 + 0.5 * np.eye(3), df=4, seed=rng)
    rows = reference.rvs(size)
    return rows, reference.logpdf(rows)


@pytest.mark.parametrize(
    ("draw", "limit"),
    [(draw_chain, 0.06), (draw_regimes, 0.08), (draw_correlated_lognormal, 0.05), (draw_student, 0.03)],
)
def test_kl_divergence_is_below_limit(draw, limit):
    rng = np.random.default_rng(0)
    density = fit_density(draw(rng, 3000)[0])
    rows, log_densities = draw(rng, 10_000)
    assert -0.005 < np.mean(log_densities - density.compute_log_density(rows)) < limit


@pytest.mark.slow
def test_without_gaussian_leaves_each_leaf_holds_one_column():
    rng = np.random.default_rng(0)
    density = fit_density(draw_chain(rng, 800)[0], gaussian_leaves=False)
    assert {len(leaf.columns) for network in density.networks for leaf in network.leaves} == {1}
    rows, log_densities = draw_chain(rng, 5000)
    assert np.mean(log_densities - density.compute_log_density(rows)) < 0.15


@pytest.mark.slow
def test_independent_blocks_are_detected_without_false_splits():
    z = np.random.default_rng(1).normal(size=(4000, 4))
    density = fit_density(np.column_stack([z[:, 0], z[:, 1], z[:, 0] + z[:, 2], np.exp(z[:, 3])]))
    assert [block.columns for block in density.blocks] == [(0, 2), (1,), (3,)]
    # Any two of these columns are independent, yet the product of all three is never negative.
    density = fit_density(np.column_stack([z[:, :2], np.abs(z[:, 2]) * np.sign(z[:, 0] * z[:, 1])]))
    assert np.mean(density.draw_sample(5000, np.random.default_rng(0)).prod(axis=1) > 0) > 0.85


@pytest.mark.parametrize(
    "reference", [stats.norm(), stats.gumbel_r(), stats.lognorm(1)], ids=["normal", "gumbel", "log"]
)
def test_exceedance_probabilities_extrapolate_beyond_data(reference):
    levels, upper = np.array([1e-3, 1e-5]), np.full((2, 1), np.inf)
    densities = [fit_density(reference.rvs((10_000, 1), random_state=seed)) for seed in range(3)]
    ratios = np.median(
        [density.compute_probability(reference.isf(levels)[:, None], upper) / levels for density in densities], axis=0
    )
    assert (np.abs(np.log(ratios)) < np.log([1.5, 5])).all()


def test_high_rank_network_preserves_marginal_tails():
    density = fit_density(draw_chain(np.random.default_rng(2), 5000)[0][:, [1, 3]]).reduce_to_columns([0])
    assert 0.2 < density.compute_probability(stats.norm.isf([[1e-6]]), np.array([[np.inf]])).item() / 1e-6 < 5


def test_outlier_log_density_is_bounded_beyond_sharp_edge():
    x = np.random.default_rng(0).random(5000)
    scores, log_derivatives = fit_marginal_maps(x, np.ones(5000), -np.inf, np.inf).normal.forward(
        np.array([-0.5, 100.0])
    )
    assert (log_derivatives - scores**2 / 2 > -300).all()


def test_stacking_recovers_weights_and_drops_redundant_candidates():
    rng = np.random.default_rng(0)
    x = rng.normal(size=4000) + 3 * (rng.random(4000) < 0.3)
    log_densities = stats.norm.logpdf(x, [[0], [3], [-6], [0]])
    weights = fit_stacking_weights(log_densities, np.ones(4000), np.array([1, 1, 1, 50]), columns=1, budget=100)
    assert weights == pytest.approx([0.7, 0.3, 0, 0], abs=0.02)
    assert np.count_nonzero(weights) == 2
