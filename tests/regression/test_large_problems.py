"""Many inputs and many outputs, at reduced sizes: counts of operations and peaks of traced memory, never times."""

import tracemalloc
from unittest.mock import patch

import numpy as np
import openturns as ot
import pytest
from numpy.testing import assert_allclose

import ot_ttn
from ot_ttn.bases import Polynomials
from ot_ttn.model import TreeFunction
from ot_ttn.model.anova import Anova
from ot_ttn.plugin.inputs.marginals import tabulate_marginal
from ot_ttn.regression import Problem
from ot_ttn.regression.basis_dictionary import BasisDictionary
from ot_ttn.regression.learners import sparse_polynomial
from ot_ttn.regression.learners.sparse_polynomial import SparseState, fit_sparse_candidate
from ot_ttn.regression.network import pursuit
from ot_ttn.regression.training_set import Subset, TrainingSet
from ot_ttn.tensor import Network, Tree
from ot_ttn.uncertainty.conformal import compute_conformal_quantiles

UNIFORM = tabulate_marginal(ot.Uniform())
MEGABYTE = 2**20


def measure_peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def build_training_set(function, row_count, input_count):
    x = np.random.default_rng(0).uniform(-1, 1, (row_count, input_count))
    return TrainingSet(Problem(x, function(x)[:, None], np.ones(row_count), (UNIFORM,) * input_count), Subset(0))


def test_full_bases_are_built_only_for_selected_inputs():
    data = build_training_set(lambda x: x[:, 7] ** 7 + 2 * x[:, 100] * x[:, 299], 80, 300)
    with patch.object(Polynomials, "build", autospec=True, side_effect=Polynomials.build) as build:
        candidate = fit_sparse_candidate(data, SparseState(data.get_default_choices()))
    assert (
        candidate.model.inputs == (7, 100, 299) and candidate.error < 1e-10
    )  # degree 7 is past the screening features
    assert sum(call.args[0].degree > 4 for call in build.call_args_list) < 20


@pytest.mark.parametrize("distribution", [ot.Uniform(), ot.LogNormal(), ot.Student(3), ot.Binomial(2, 0.3)])
def test_screening_basis_is_the_start_of_the_full_basis(distribution):
    dictionary = BasisDictionary(tabulate_marginal(distribution), None, None, False)
    x = dictionary.marginal.quantile(np.linspace(0.05, 0.95, 7))
    for choice in {0, dictionary.monomial_choice, dictionary.default_choice, *dictionary.spline_choices}:
        assert_allclose(dictionary.get_screening_basis(choice)(x), dictionary[choice](x)[:5], atol=1e-10)


def test_sum_over_all_inputs_is_converted_without_a_term_per_input():
    data = build_training_set(lambda x: x.sum(axis=1) + 5 * x[:, 3] * x[:, 9], 100, 210)
    with patch.object(sparse_polynomial, "convert_to_network", wraps=sparse_polynomial.convert_to_network) as convert:
        model = fit_sparse_candidate(data, SparseState((0,) * 210)).model
    x = np.random.default_rng(1).uniform(-1, 1, (5, 210))
    actual = model.network.evaluate(model.get_features(data.move_to_points(x)))[0]
    assert_allclose(actual, x.sum(axis=1) + 5 * x[:, 3] * x[:, 9], atol=1e-9)
    assert len(convert.call_args.args[1]) < 10


def test_pair_screening_matches_the_dense_matrix_without_holding_it():
    rng = np.random.default_rng(0)
    table, residual = rng.normal(size=(2000, 20)), 1e-60 * rng.normal(size=20)
    features, pairs = [np.array([np.ones(20), row]) for row in table], []
    peak_bytes = measure_peak_bytes(lambda: pairs.extend(pursuit._screen_pairs(features, residual)))
    strengths = np.triu(np.abs((table * residual) @ table.T), 1)
    expected = np.argwhere(strengths >= np.partition(strengths.ravel(), -100)[-100])
    assert [[first[0], second[0]] for first, second in pairs] == expected.tolist()
    assert peak_bytes < strengths.nbytes / 3


def test_weak_sum_over_all_inputs_does_not_block_the_search():
    data = build_training_set(lambda x: np.sign(x[:, 0]) + 0.02 * x.sum(axis=1), 150, 210)
    with_sums = pursuit.fit_expansion(
        data.compute_screening_features([0] * 210), data.values.y, data.sqrt_weights, (1, 50)
    )
    assert len(with_sums.leaves) == 210
    assert len(fit_sparse_candidate(data, SparseState((0,) * 210)).model.inputs) < 20


@pytest.mark.parametrize("level", [0.1, 0.5, 0.9])
def test_conformal_bounds_are_weighted_quantiles(level):
    rng = np.random.default_rng(0)
    sizes, weights = rng.random((30, 4)), rng.uniform(0.5, 2, 30)
    corrected_level = level * (1 + weights @ weights / weights.sum() ** 2)
    expected = np.quantile(sizes, corrected_level, axis=0, weights=weights, method="inverted_cdf")
    assert_allclose(compute_conformal_quantiles(sizes, weights, level), expected)


@pytest.mark.slow
@pytest.mark.parametrize("has_distribution", [False, True])
def test_sparse_function_of_many_inputs_is_recovered(learn, error, has_distribution):
    x = np.random.default_rng(0).random((100, 600))
    y = x[:, 17] + 2 * x[:, 300] * x[:, 598]
    result = learn(x[:60], y[:60], ot.JointDistribution([ot.Uniform(0, 1)] * 600) if has_distribution else None)
    assert error(result, x[60:], y[60:]) < 1e-9


@pytest.mark.slow
def test_inexact_sum_over_many_inputs_is_not_refined(learn, error):
    x = np.random.default_rng(0).random((300, 250))
    result = learn(x[:100], x[:100].sum(axis=1))
    assert "advance_path" not in {trial.name for trial in result.getReport().trials}
    assert error(result, x[100:], x[100:].sum(axis=1)) < 0.2


FIELDS = {
    "smooth": lambda x, t: np.exp(t * x[:, :1]) + t**2 * x[:, 1:],
    "front": lambda x, t: np.tanh(30 * (t - 0.3 - 0.4 * x[:, :1])) * (1 + x[:, 1:]),
    "unrelated": lambda x, t: np.sin(x @ np.random.default_rng(1).normal(0, 3, (2, len(t))) + 1000 * t),
}


@pytest.mark.slow
@pytest.mark.parametrize("name, correlation", [("smooth", 0.3), ("front", 0), ("unrelated", 0)])
def test_memory_of_a_large_field_is_bounded(learn, tmp_path, name, correlation):
    x = np.random.default_rng(0).random((30, 2))
    y = FIELDS[name](x, np.linspace(0, 1, 20_000))
    copula = ot.NormalCopula(ot.CorrelationMatrix(2, [1, correlation, correlation, 1]))

    def run_study():
        result = learn(x, y, ot.JointDistribution([ot.Uniform(0, 1)] * 2, copula))
        result.computePredictionInterval(x)
        ot_ttn.TreeTensorSobolIndices(result).getSobolIndexInterval(0, 10_000)
        result.writeReport(tmp_path / "report.html")

    assert measure_peak_bytes(run_study) < 400 * MEGABYTE  # one table of 2,000 points by the outputs takes 305


@pytest.fixture(scope="module")
def large_field_result(learn):
    x = np.random.default_rng(0).random((16, 2))
    y = np.linspace(1, 2, 3000) * x[:, :1] + 0.01 * np.random.default_rng(1).normal(size=(16, 1))
    return learn(x, y, ot.JointDistribution([ot.Uniform(0, 1)] * 2))


def test_intervals_of_a_large_field_hold_no_table_of_draws_by_outputs(large_field_result):
    indices = ot_ttn.TreeTensorSobolIndices(large_field_result)
    assert measure_peak_bytes(lambda: indices.getSobolIndexInterval(0, 1500)) < 100 * MEGABYTE
    assert measure_peak_bytes(large_field_result.getMeanInterval) < 200 * MEGABYTE  # that table takes 590


def test_selected_draws_equal_the_columns_of_all_draws(large_field_result):
    (draws,) = large_field_result.uncertainty.posterior.sample_functions(3, np.random.default_rng(0)).submodels
    x = np.array([[0.2, 0.7], [1.5, 0.1]])
    assert_allclose(draws.select_outputs([2999, 5])(x), draws(x)[..., [2999, 5]])


def test_shapley_effects_of_a_product_of_many_inputs_need_few_nodes():
    input_count, basis = 400, Polynomials(1).build(UNIFORM)
    network = Network.rank_one(Tree.balanced(input_count), [np.array([0.0, 1.0])] * input_count)
    anova = Anova(TreeFunction((basis,) * input_count, network, np.zeros(1), np.eye(1)))
    with patch.object(anova, "_sum_discounted_variances", wraps=anova._sum_discounted_variances) as discounted:
        assert_allclose(anova.compute_shapley_variances(np.ones(1)), 1 / input_count, rtol=1e-11)
    assert sum(len(call.args[0]) for call in discounted.call_args_list) < input_count / 4
