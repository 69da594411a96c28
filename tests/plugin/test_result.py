"""Moments, indices and validation, against OpenTURNS' chaos and against closed forms."""

import numpy as np
import openturns as ot
import pytest
from numpy.testing import assert_allclose

import ot_ttn
from ot_ttn import TreeTensorSobolIndices
from ot_ttn.model import Surrogate, TreeFunction
from ot_ttn.model import moments as moments_module
from ot_ttn.plugin.inputs.reading import read_training
from ot_ttn.plugin.metamodel.statistics import Statistics
from ot_ttn.tensor import Network

EXACT = {"rtol": 0, "atol": 1e-9}
SQUARE = ot.JointDistribution([ot.Uniform()] * 2)
CORRELATION = ot.CorrelationMatrix([[1, 0.5, 0], [0.5, 1, 0], [0, 0, 1]])


def draw_rows(distribution, size, seed=0):
    ot.RandomGenerator.SetSeed(seed)
    return np.array(distribution.getSample(size))


@pytest.fixture(scope="module")
def chaos(polynomial_result, polynomial_distribution):
    basis = ot.OrthogonalProductPolynomialFactory([polynomial_distribution.getMarginal(k) for k in range(3)])
    samples = polynomial_result.getInputSample(), polynomial_result.getOutputSample()
    algorithm = ot.LeastSquaresExpansion(*samples, polynomial_distribution, basis, 20)
    algorithm.run()
    return algorithm.getResult()


def test_moments_match_polynomial_chaos(polynomial_result, chaos):
    vector = ot.FunctionalChaosRandomVector(chaos)
    assert_allclose(polynomial_result.getMean(), vector.getMean(), **EXACT)
    assert_allclose(polynomial_result.getCovariance(), vector.getCovariance(), **EXACT)
    assert_allclose(np.square(polynomial_result.getStandardDeviation()), np.diag(vector.getCovariance()), **EXACT)


@pytest.mark.parametrize("getter", ["Index", "TotalIndex", "GroupedIndex", "GroupedTotalIndex"])
def test_indices_match_polynomial_chaos(polynomial_result, chaos, getter):
    actual, expected = (
        getattr(indices, f"getSobol{getter}")
        for indices in (TreeTensorSobolIndices(polynomial_result), ot.FunctionalChaosSobolIndices(chaos))
    )
    for group in [[0], [1], [2], [0, 1], [2, 0], [1, 2], [0, 1, 2]]:
        for output in (0, 1):
            assert actual(group, output) == pytest.approx(expected(group, output), abs=1e-10)
    assert actual(["L", "E"], "tilt") == actual(np.array([2, 0]), np.int64(1)) == actual(ot.Indices([2, 0]), 1)


def test_shapley_effects_split_each_interaction_equally(polynomial_result, chaos):
    interaction = ot.FunctionalChaosSobolIndices(chaos).getSobolIndex
    expected = interaction(0) + (interaction([0, 1]) + interaction([0, 2])) / 2 + interaction([0, 1, 2]) / 3
    indices = TreeTensorSobolIndices(polynomial_result)
    assert indices.getShapleyEffect("E") == pytest.approx(expected, abs=1e-10)
    assert sum(indices.getShapleyEffects(1)) == pytest.approx(1)


@pytest.mark.parametrize(
    ("weights", "expected"), [(None, [0.5, 0.5]), ([1, 1, 1], [0.1, 0.9]), ([9, 1, 5], [0.5, 0.5]), ([1, 0, 0], [1, 0])]
)
def test_aggregated_indices(least_squares, weights, expected):
    x = draw_rows(SQUARE, 30)
    result = least_squares(x, np.column_stack([x * [1, 3], np.ones(30)]), SQUARE, output_weights=weights)
    indices = TreeTensorSobolIndices(result)
    for kind in ("FirstOrderIndices", "TotalOrderIndices", "ShapleyEffects"):
        assert_allclose(getattr(indices, f"getAggregated{kind}")(), expected, **EXACT)


def test_conditional_expectation(polynomial_result, chaos):
    conditional = polynomial_result.getConditionalExpectation(["L", "E"])
    function = conditional.getMetaModel()
    assert list(function.getInputDescription()) == list(conditional.getDistribution().getDescription()) == ["L", "E"]
    assert_allclose(function([2.0, 0.3]), chaos.getConditionalExpectation([0, 2]).getMetaModel()([0.3, 2.0]), **EXACT)
    variance_fraction = conditional.getCovariance()[0, 0] / polynomial_result.getCovariance()[0, 0]
    assert variance_fraction == pytest.approx(TreeTensorSobolIndices(polynomial_result).getSobolGroupedIndex([0, 2]))
    assert max(conditional.getErrorEstimate()) < 1e-9
    assert TreeTensorSobolIndices(conditional).getSobolIndexInterval(0).getVolume() < 1e-8
    with pytest.raises(ValueError, match="no row observes"):
        conditional.getValidation()


def test_marginal(polynomial_result):
    marginal = polynomial_result.getMarginal("tilt")
    assert list(marginal.getOutputSample().getDescription()) == ["tilt"]
    assert_allclose(marginal.getMetaModel()([1.0, 0.0, 2.0]), [5])
    assert_allclose(polynomial_result.getMarginal([1, 0]).getMean(), np.flip(polynomial_result.getMean()))
    assert marginal.getErrorEstimate()[0] == pytest.approx(polynomial_result.getErrorEstimate()[1], rel=0.1, abs=0)


@pytest.mark.parametrize("index", [3, -1, "G", [], [0, 0]])
def test_invalid_indices_are_rejected(polynomial_result, index):
    for method in (
        polynomial_result.getConditionalExpectation,
        TreeTensorSobolIndices(polynomial_result).getSobolIndex,
    ):
        with pytest.raises(ValueError, match="input"):
            method(index)


def test_validation_is_weighted_and_gives_the_error_estimate(least_squares):
    x = draw_rows(SQUARE, 60)
    y, weights = np.exp(2 * x[:, 0]) + x[:, 1], np.exp(2 * x[:, 0])
    result = least_squares(x, y, SQUARE, weights=weights)
    error = np.sqrt(result.getValidation().computeMeanSquaredError()[0] / np.cov(y, aweights=weights, ddof=0))
    assert error <= result.getErrorEstimate()[0] < 1.05 * error
    assert_allclose(result.getSampleResiduals(), y[:, None] - result.getMetaModel()(x))


def test_prediction_intervals_cover_new_outputs(least_squares):
    x = draw_rows(SQUARE, 5400)
    y = x[:, :1] + 0.1 * np.random.default_rng(0).normal(size=(5400, 1))
    result = least_squares(x[:400], y[:400], SQUARE)
    lower, upper = map(np.array, result.computePredictionInterval(x[400:], 0.9))
    assert 0.88 < np.mean((lower < y[400:]) & (y[400:] < upper)) < 0.95
    with pytest.raises(ValueError, match="between 0 and 1"):
        result.computePredictionInterval(x, 95)


@pytest.mark.parametrize(("noise", "max_width"), [(0, 0.08), (0.3, 0.25)])
@pytest.mark.slow
def test_intervals_cover_true_indices(least_squares, noise, max_width):
    """Quadratics cannot fit y = x0 + x0^3 + x0 x1, whose variances are known."""
    is_covered, widths = [], []
    for seed in range(20):
        x = draw_rows(SQUARE, 300, seed)
        y = x[:, 0] + x[:, 0] ** 3 + x[:, 0] * x[:, 1] + noise * np.random.default_rng(seed).normal(size=300)
        indices, main_variance = TreeTensorSobolIndices(least_squares(x, y, SQUARE)), 1 / 3 + 2 / 5 + 1 / 7
        first, total = indices.getSobolIndexInterval(0), indices.getSobolTotalIndexInterval(1)
        is_covered += [
            first.contains([main_variance / (main_variance + 1 / 9)]),
            total.contains([1 / 9 / (main_variance + 1 / 9)]),
        ]
        widths.append(first.getVolume())
    assert np.mean(is_covered) >= 0.9
    assert np.median(widths) < max_width


@pytest.mark.parametrize("value", [192.53, 0])
def test_constant_output_has_no_indices(least_squares, value):
    result = least_squares(draw_rows(SQUARE, 100), np.full(100, value), SQUARE)
    assert (result.getMean()[0], result.getCovariance()[0, 0]) == (value, 0)
    with pytest.raises(ValueError, match="undefined"):
        TreeTensorSobolIndices(result)


def test_conditional_expectation_at_round_off_level_has_no_indices(least_squares):
    x = draw_rows(SQUARE, 50)
    with pytest.raises(ValueError, match="undefined"):
        TreeTensorSobolIndices(least_squares(x, x[:, 0] * x[:, 1], SQUARE).getConditionalExpectation([0]))


def test_dependent_inputs_are_sampled(least_squares):
    distribution = ot.Normal([0, 0], ot.CovarianceMatrix([[1, 0.5], [0.5, 1]]))
    x = draw_rows(distribution, 50)
    result = least_squares(x, np.column_stack([x.sum(axis=1), x.prod(axis=1)]), distribution)
    state = ot.RandomGenerator.GetState()
    assert_allclose(result.getMean(), [0, 0.5], atol=0.01)
    assert_allclose(result.getCovariance(), [[3, 0], [0, 1.25]], atol=0.03)
    assert ot.RandomGenerator.GetState() == state


def test_sampled_moments_match_copula_with_arbitrary_marginals(least_squares):
    kernels = ot.KernelSmoothing().build(draw_rows(ot.Gumbel(), 100))
    distribution = ot.JointDistribution(
        [kernels, ot.LogNormal(0, 0.5), ot.Binomial(4, 0.3)], ot.NormalCopula(CORRELATION)
    )
    x = draw_rows(distribution, 30)
    result = least_squares(x, x, distribution, degree=1)
    assert_allclose(result.getMean(), distribution.getMean(), atol=0.004)
    assert_allclose(result.getStandardDeviation(), distribution.getStandardDeviation(), rtol=0.005)
    assert 0.3 < result.getCovariance()[0, 1] / np.prod(distribution.getStandardDeviation()[:2]) < 0.5


def test_composed_metamodel_follows_transformation(polynomial_result, polynomial_model):
    composed = ot.ComposedFunction(polynomial_result.getComposedMetaModel(), polynomial_result.getTransformation())
    assert_allclose(composed([0.3, 1.1, 2.0]), polynomial_model([0.3, 1.1, 2.0]))


def test_moments_without_distribution_average_over_rows(least_squares):
    x, weights = draw_rows(SQUARE, 40), np.arange(1.0, 41)
    y = x[:, 0] * x[:, 1] + x[:, 0]
    result = least_squares(x, y, weights=weights)
    assert result.getMean()[0] == pytest.approx(np.average(y, weights=weights))
    assert result.getCovariance()[0, 0] == pytest.approx(np.cov(y, aweights=weights, ddof=0))
    assert_allclose(result.getDistribution().getMean(), np.average(x, axis=0, weights=weights), atol=0.02)
    assert TreeTensorSobolIndices(result).getSobolIndex(0) > 0.5


def test_collinear_columns_without_distribution_have_no_indices(least_squares):
    x = draw_rows(ot.Uniform(), 30) * [1, 2] + [0, 1]
    result = least_squares(x, x[:, 0] ** 2, degree=1)
    assert_allclose(result.getDistribution().getCorrelation(), np.ones((2, 2)))
    with pytest.raises(ValueError, match=r"none can be learned.*linear relation"):
        TreeTensorSobolIndices(result)


def test_design_gap_of_half_the_distribution_is_reported(least_squares):
    x = draw_rows(SQUARE, 100)
    x[:, 0] = -np.abs(x[:, 0])
    result = least_squares(x, np.abs(x[:, 0]) + x[:, 1], SQUARE)
    assert result.getUnexploredProbability() == pytest.approx(0.5, abs=0.03)
    assert result.getErrorEstimate()[0] == pytest.approx(np.sqrt(0.5), abs=0.03)
    assert "no row where X0 > -0.0" in result.getDesignGaps()[0]
    assert result.getDesignGaps()[0] in str(result)
    lower, upper = result.computePredictionInterval([[-0.5, 0], [0.5, 0]])
    assert (upper - lower)[0, 0] < 1e-9 < 1 < (upper - lower)[1, 0]
    assert TreeTensorSobolIndices(result).getSobolIndexInterval(0).contains([0.2])


def test_incompatible_trees_fall_back_on_sampled_correlations(monkeypatch):
    distribution, rng = ot.JointDistribution([ot.Uniform()] * 4), np.random.default_rng(0)
    data = read_training(draw_rows(distribution, 5), np.zeros((5, 2)), distribution)
    bases = tuple(ot_ttn.Polynomials(1).build(marginal) for marginal in data.marginals)
    trees = [ot_ttn.Tree.from_nested(groups) for groups in ([[0, 1], [2, 3]], [[0, 2], [1, 3]])]
    submodels = [TreeFunction(bases, Network.random(tree, [2] * 4, 2, rng), np.zeros(1), np.eye(1)) for tree in trees]
    exact = Statistics(data, Surrogate(tuple(submodels)), np.ones(2)).covariance
    monkeypatch.setattr(moments_module, "_MAX_RANK", 2)
    with pytest.warns(UserWarning, match="correlations are sampled"):
        sampled = Statistics(data, Surrogate(tuple(submodels)), np.ones(2)).covariance
    assert_allclose(np.diag(sampled), np.diag(exact), rtol=1e-12)
    assert abs(sampled[0, 1] - exact[0, 1]) < 0.005 * np.sqrt(exact[0, 0] * exact[1, 1]) < abs(exact[0, 1])


def test_network_and_report_accessors(polynomial_result):
    network = polynomial_result.getNetwork("tilt")
    assert (network.tree, list(network.ranks)) == (polynomial_result.getTree(), list(polynomial_result.getRanks()))
    assert polynomial_result.getReport().failures == ()
