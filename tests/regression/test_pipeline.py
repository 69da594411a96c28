"""The learner finds structure, validates without bias, and follows the expert options."""

import itertools
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import openturns as ot
import pytest

import ot_ttn
from ot_ttn import regression
from ot_ttn.data.folds import compute_blocks
from ot_ttn.plugin.inputs.marginals import tabulate_marginals
from ot_ttn.search import Settings


def build_cube(dimension):
    return ot.JointDistribution([ot.Uniform(-1, 1)] * dimension)


def draw_points(size, dimension, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, (size, dimension))


def run_fit(x, y, start=None, **options):
    """The learner alone, with no folds."""
    marginals = tabulate_marginals(build_cube(x.shape[1]))
    options = regression.Options(**{"validate": False} | options)
    problem = regression.Problem(x, y.reshape(len(x), -1), np.ones(len(x)), marginals, None, options)
    fit = regression.fit(problem, Settings(0), start)
    assert not fit.report.failures
    return problem, fit


def compute_error(fit, model):
    x = draw_points(2000, fit.surrogate.dimension, seed=1)
    return np.sqrt(np.mean((fit.surrogate(x)[:, 0] - model(x)) ** 2)) / model(x).std()


def paired_product(x):
    return np.exp(x[:, 0] * x[:, 2] / 2) * np.cos(x[:, 1] + x[:, 3])


@pytest.mark.parametrize(
    ("model", "dimension", "rows", "bound"),
    [
        pytest.param(lambda x: np.sin(x.sum(axis=1)), 6, 250, 1e-6, id="rank two"),
        pytest.param(lambda x: 3 + np.prod(1 + np.abs(x), axis=1), 4, 200, 1e-6, id="kinks and an intercept"),
        pytest.param(lambda x: np.sqrt(4.2 + x.sum(axis=1)), 4, 120, 1e-3, id="a link"),
        pytest.param(lambda x: np.log(1.02 + x[:, 0]) * np.sqrt(1.05 - x[:, 1]), 2, 60, 1e-4, id="maps"),
        pytest.param(lambda x: np.exp(x[:, 7]) * np.cos(x[:, 31]) + x[:, 50], 60, 120, 1e-6, id="inactive inputs"),
    ],
)
def test_structure_is_found_from_few_rows(model, dimension, rows, bound):
    x = draw_points(rows, dimension)
    assert compute_error(run_fit(x, model(x))[1], model) < bound


def test_dense_linear_function_is_exact_from_few_rows(learn, error):
    x, test_x, coefficients = draw_points(20, 10), draw_points(200, 10, 1), np.linspace(1, 2, 10)
    assert error(learn(x, x @ coefficients, build_cube(10)), test_x, test_x @ coefficients) < 1e-10


def test_the_tree_is_found():
    x = draw_points(250, 4)
    _, fit = run_fit(x, paired_product(x))
    assert {frozenset({0, 2}), frozenset({1, 3})} & set(fit.surrogate.submodels[0].network.tree.groups)
    assert compute_error(fit, paired_product) < 1e-5


@pytest.mark.slow
def test_many_rows_go_through_a_sample_first():
    x = draw_points(40_000, 4)
    noise = 0.05 * np.random.default_rng(2).normal(size=len(x))
    assert compute_error(run_fit(x, paired_product(x) + noise, solver="alternating")[1], paired_product) < 0.01


@pytest.mark.parametrize("solver", ["joint", "alternating"])
@pytest.mark.parametrize("tree", [ot_ttn.Tree.star(4), ot_ttn.Tree.from_nested([[0, 2], 1, 3]), ot_ttn.Tree.linear(4)])
def test_both_solvers_keep_to_an_imposed_tree_and_rank_bound(tree, solver):
    def model(x):
        return np.sin(x.sum(axis=1) / 2)

    x = draw_points(250, 4)
    _, fit = run_fit(x, model(x), tree=tree, solver=solver, max_rank=3)
    network = fit.surrogate.submodels[0].network
    assert network.tree == tree and max(network.ranks) <= 3
    assert compute_error(fit, model) < 1e-3


def test_a_node_with_too_many_children_is_refused():
    with pytest.raises(ValueError, match="30 children"):
        ot_ttn.TreeTensorAlgorithm(draw_points(50, 30), np.arange(50), tree="star")


def test_fixed_ranks_and_bases(learn):
    x = draw_points(100, 3)
    bases = [ot_ttn.Multiwavelets(0, 2), ot_ttn.Features([np.sin, np.cos]), ot_ttn.Polynomials(2)]
    y = (x[:, 0] > 0.5) * np.sin(x[:, 1]) + x[:, 2] ** 2
    result = learn(x, y, build_cube(3), tree=[[0, 1], 2], ranks=2, bases=bases)
    assert list(result.getRanks()) == [2, 2, 2, 2, 1]
    assert [size for _, size in result.getBases()] == [4, 3, 3]
    assert result.getErrorEstimate()[0] < 1e-7


def test_selection_by_the_slope_heuristic_stops_short_of_the_noise():
    x = draw_points(400, 4)
    _, fit = run_fit(x, paired_product(x) + 0.03 * np.random.default_rng(2).normal(size=400), selection="slope")
    assert compute_error(fit, paired_product) < 0.08


def test_held_out_rows_take_no_part_in_their_own_prediction():
    x = draw_points(30, 2)
    y = np.exp(x[:, 0]) * np.cos(x[:, 1])
    problem, fit = run_fit(x, y, validate=True)
    corrupted = y.copy()
    corrupted[fit.held_out.rows[0]] += 100
    again = regression.fit(replace(problem, y=corrupted[:, None]), Settings(0)).held_out
    assert again.predictions[0] == pytest.approx(fit.held_out.predictions[0], abs=1e-3)


@pytest.mark.slow
def test_the_estimate_and_the_intervals_hold_on_noisy_data(learn, error):
    def noisy(x, seed):
        return x[:, 0] * np.sin(2 * x[:, 1]) + x[:, 2] + 0.1 * np.random.default_rng(seed).normal(size=len(x))

    x, test = draw_points(300, 3), draw_points(5000, 3, seed=1)
    result = learn(x, noisy(x, 2), build_cube(3))
    assert error(result, test, noisy(test, 3)) == pytest.approx(result.getErrorEstimate()[0], rel=0.25)
    lower, upper = (np.ravel(bound) for bound in result.computePredictionInterval(test, 0.9))
    assert 0.85 < np.mean((lower <= noisy(test, 3)) & (noisy(test, 3) <= upper)) < 0.96


def test_a_time_limit_returns_the_best_model_so_far(learn, error):
    x, test = draw_points(300, 4), draw_points(1000, 4, seed=1)
    result = learn(x, paired_product(x), build_cube(4), time_limit=1e-6)
    assert result.getStopReason() == "time limit"
    assert error(result, test, paired_product(test)) < min(0.2, 3 * result.getErrorEstimate()[0])
    assert result.getErrorEstimate()[0] < 0.3


@pytest.mark.parametrize("fraction", [0.3, 0.6, 0.9])
@pytest.mark.slow
def test_the_estimate_holds_wherever_the_time_runs_out(monkeypatch, fraction):
    x = draw_points(60, 3)

    def model(x):
        return np.exp(x[:, 0] * x[:, 1] / 2) + np.sin(x[:, 2])

    # A clock that ticks once a trial cuts the search at the same trial on any machine.
    problem, full_fit = run_fit(x, model(x), validate=True)
    monkeypatch.setattr("ot_ttn.search.loop.time", SimpleNamespace(monotonic=itertools.count().__next__))
    cut = regression.fit(problem, Settings(0, time_limit=fraction * len(full_fit.report.trials)))
    assert cut.stop_reason == "time limit"
    estimate = np.sqrt(cut.held_out.compute_mean_squares(problem.y, problem.weights)[0]) / problem.y.std()
    assert compute_error(cut, model) / 3 < estimate < 0.05


def test_unrelated_outputs_get_trees_of_their_own():
    x = draw_points(60, 3)
    y = np.column_stack([x[:, 0] * x[:, 1], np.full(60, 2.0), 1e6 * x[:, 2] ** 3])
    surrogate = run_fit(x, y)[1].surrogate
    assert len(surrogate.submodels) == 3
    np.testing.assert_allclose(surrogate(np.array([[0.5, 0.2, 0.1]])), [[0.1, 2, 1000]])


def test_warm_start_improves_on_the_earlier_fit():
    x = draw_points(200, 4)
    problem, first = run_fit(x[:40], paired_product(x[:40]))
    assert (
        compute_error(run_fit(x, paired_product(x), first, quick=True)[1], paired_product)
        < compute_error(first, paired_product) / 3
    )
    tangent = regression.build_tangent_space(problem, first)
    rows, new_rows = tangent(x[:40]), tangent(x[40:])
    covariance = np.linalg.inv(np.eye(len(rows)) + rows @ rows.T)
    leverages = [np.einsum("in,ij,jn->n", values, covariance, values) for values in (rows, new_rows)]
    assert leverages[0].max() < 1.001 and leverages[1].mean() > 1


@pytest.mark.parametrize("row_count", [2, 7, 48, 100, 600, 1000, 10**6])
def test_folds_are_disjoint_and_leave_most_rows_to_fit(row_count):
    blocks = compute_blocks(row_count)
    assert [block[0] for block in blocks] == [0, *(block[-1] for block in blocks[:-1])]
    assert all(0 < block[-1] - block[0] <= max(1, 0.3 * row_count) and min(np.diff(block)) > 0 for block in blocks)
    assert min(row_count, 48) <= blocks[-1][-1] <= row_count
