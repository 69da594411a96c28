"""Properties of `computeEstimate` on exact metamodels, against closed forms and enumeration."""

import itertools

import numpy as np
import openturns as ot
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats

from ot_ttn import Maximum, Minimum, Probability, Quantile, TreeTensorAlgorithm

OPERATORS = {
    ot.Less: np.less,
    ot.LessOrEqual: np.less_equal,
    ot.Greater: np.greater,
    ot.GreaterOrEqual: np.greater_equal,
}
COMPLEMENTS = {ot.Less: ot.GreaterOrEqual, ot.LessOrEqual: ot.Greater}
COMPLEMENTS |= {value: key for key, value in COMPLEMENTS.items()}
# The outputs of `independent_result` are these inputs, so each has a known distribution.
MARGINALS = [ot.Normal(), ot.LogNormal(0, 0.5), ot.Uniform(-1, 3), ot.Beta(2, 5, 0, 1e-3), ot.Gumbel(1e4, 1e6)]
few_examples = settings(max_examples=6, deadline=None, derandomize=True)
tails = st.floats(-8, -0.4).map(lambda exponent: 10**exponent)
members = st.tuples(st.integers(0, len(MARGINALS) - 1), st.booleans(), tails)


def draw_sample(distribution, size):
    ot.RandomGenerator.SetSeed(0)
    return np.array(distribution.getSample(size))


def create_event(output, is_upper, probability):
    threshold = MARGINALS[output].computeQuantile(probability, is_upper)[0]
    return Probability(ot.Greater() if is_upper else ot.Less(), threshold, output)


def get_bounds(estimate, level=0.95):
    interval = estimate.getInterval(level)
    return interval.getLowerBound()[0], interval.getUpperBound()[0]


@pytest.fixture(scope="module")
def independent_result(least_squares):
    distribution = ot.JointDistribution(MARGINALS)
    x = draw_sample(distribution, 80)
    return least_squares(x, x, distribution, degree=1)


@pytest.fixture(scope="module")
def plane_result(least_squares):
    x = draw_sample(ot.Normal(2), 40)
    return least_squares(x, np.column_stack([x @ [1, 2], x[:, 0]]), ot.Normal(2), degree=1)


@few_examples
@given(st.lists(members, min_size=2, max_size=3, unique_by=lambda member: member[0]))
def test_union_lies_between_its_largest_member_and_their_sum(independent_result, parameters):
    events = [create_event(*each) for each in parameters]
    values = [independent_result.computeEstimate(event).getValue() for event in events]
    union = independent_result.computeEstimate(np.bitwise_or.reduce(np.array(events, dtype=object))).getValue()
    assert max(values) <= union <= sum(values) * (1 + 1e-12)
    assert union == pytest.approx(1 - np.prod([1 - probability for *_, probability in parameters]), rel=0.02)


def test_union_of_a_steep_and_a_flat_member(independent_result):
    event = Probability(ot.Greater(), 4.75, 0) | Probability(ot.Less(), np.exp(-2.75), 1)
    estimate = independent_result.computeEstimate(event)
    assert estimate.getValue() == pytest.approx(special.ndtr([-4.75, -5.5]).sum(), rel=0.01)
    assert_allclose(estimate.getStandardSpaceDesignPoints(), np.eye(2, 5) * [[4.75], [-5.5]], atol=0.01)


@few_examples
@given(members, members, st.sampled_from(list(OPERATORS)))
def test_event_and_complement_add_up_to_one(independent_result, first, second, operator):
    thresholds = [(MARGINALS[k].computeQuantile(tail, is_upper)[0], k) for k, is_upper, tail in (first, second)]
    a, b = (Probability(operator(), *each) for each in thresholds)
    not_a, not_b = (Probability(COMPLEMENTS[operator](), *each) for each in thresholds)
    for event, complement in ((a, not_a), (a | b, not_a & not_b)):
        values = [independent_result.computeEstimate(each).getValue() for each in (event, complement)]
        assert sum(values) == pytest.approx(1, abs=1e-15)


def test_probability_is_monotone_in_its_threshold(plane_result):
    thresholds = [-30, -3, -0.02, 0, 0.02, 3, 3.02, 6, 6.02, 7.2, 7.5, 8, 30]
    values = [plane_result.computeEstimate(Probability(ot.Greater(), each, 1)).getValue() for each in thresholds]
    assert values == sorted(values, reverse=True)
    assert_allclose(values, np.maximum(special.ndtr(-np.array(thresholds)), 1e-13), rtol=0.01)


@few_examples
@given(members)
def test_quantile_inverts_probability(independent_result, parameters):
    output, is_upper, tail = parameters
    quantile = independent_result.computeEstimate(Quantile(1 - tail if is_upper else tail, output)).getValue()
    event = Probability(ot.Greater() if is_upper else ot.Less(), quantile, output)
    assert independent_result.computeEstimate(event).getValue() == pytest.approx(tail, rel=0.02)
    marginal = MARGINALS[output]
    expected = marginal.computeComplementaryCDF(quantile) if is_upper else marginal.computeCDF(quantile)
    assert expected == pytest.approx(tail, rel=0.02)


@pytest.mark.parametrize(("factor", "offset"), [(1e-9, 0.0), (1e7, -3e11), (-2.0, 273.15)])
def test_estimates_follow_units_and_offset(least_squares, factor, offset):
    distribution = ot.JointDistribution([ot.Normal(), ot.Uniform(0, 1)])
    x = draw_sample(distribution, 40)
    y = x[:, 0] * (1 + x[:, 1])
    original, changed = (least_squares(x, each, distribution, degree=1) for each in (y, offset + factor * y))
    operator, optimum, level = (ot.Greater(), Maximum(), 0.999) if factor > 0 else (ot.Less(), Minimum(), 0.001)
    pairs = [
        (Probability(ot.Greater(), 7.0), Probability(operator, offset + factor * 7.0), 1, 0),
        (Quantile(0.999), Quantile(level), factor, offset),
        (Maximum(), optimum, factor, offset),
    ]
    for goal, changed_goal, scale, shift in pairs:
        expected, actual = original.computeEstimate(goal), changed.computeEstimate(changed_goal)
        assert (actual.getValue() - shift) / scale == pytest.approx(expected.getValue(), rel=1e-3)
        assert_allclose(np.sort((np.array(get_bounds(actual)) - shift) / scale), get_bounds(expected), rtol=0.05)


@pytest.mark.parametrize(
    ("marginals", "function", "threshold"),
    [
        ([ot.Poisson(3), ot.Binomial(10, 0.3)], lambda a, b: a + b, 15),
        ([ot.Binomial(6, 0.2), ot.Binomial(4, 0.3)], lambda a, b: a + 2 * b, 9),
        ([ot.Binomial(6, 0.2), ot.Binomial(4, 0.3)], lambda a, b: 0.1 * a * b - 7.3, 0.1 * 12 - 7.3),
        ([ot.Binomial(8, 0.3), ot.Geometric(0.6)], lambda a, b: a + np.pi * b, 8 + np.pi),
    ],
)
def test_discrete_outputs_against_enumeration(least_squares, marginals, function, threshold):
    distribution = ot.JointDistribution(marginals)
    x = draw_sample(distribution, 50)
    result = least_squares(x, function(*x.T), distribution, degree=1)
    atoms = np.array(list(itertools.product(range(40), repeat=2)), dtype=float)
    y, probabilities = function(*atoms.T), np.ravel(distribution.computePDF(atoms))
    for operator, compare in OPERATORS.items():
        expected = probabilities @ compare(y, threshold)
        actual = result.computeEstimate(Probability(operator(), threshold)).getValue()
        assert actual == pytest.approx(expected, abs=0.015 * min(expected, 1 - expected))
    order = np.argsort(y)
    expected = y[order][np.cumsum(probabilities[order]).searchsorted(0.995)]
    assert result.computeEstimate(Quantile(0.995)).getValue() == pytest.approx(expected)


def test_corner_of_bounded_inputs(least_squares):
    """The sum of three uniform inputs exceeds 3 - t with probability t^3 / 6."""
    distribution = ot.JointDistribution([ot.Uniform(0, 1)] * 3)
    x = draw_sample(distribution, 40)
    result = least_squares(x, x.sum(axis=1), distribution, degree=1)
    assert result.computeEstimate(Probability(ot.Greater(), 2.99)).getValue() == pytest.approx(1e-6 / 6, rel=0.02)
    assert get_bounds(result.computeEstimate(Probability(ot.Greater(), 3.5))) == (0, 1e-13)


def test_several_design_points_of_one_output(least_squares):
    x = draw_sample(ot.Normal(2), 40)
    result = least_squares(x, x[:, 0] * x[:, 1], ot.Normal(2), degree=1)
    estimate = result.computeEstimate(Probability(ot.Greater(), 12.5))
    a = np.linspace(0.5, 12, 2000)
    assert estimate.getValue() == pytest.approx(2 * np.trapezoid(stats.norm.pdf(a) * special.ndtr(-12.5 / a), a), 0.02)
    assert_allclose(np.sort(estimate.getDesignPoints(), axis=0), 12.5**0.5 * np.array([[-1, -1], [1, 1]]), atol=0.02)


def test_design_points_of_likely_events_and_intersections(plane_result):
    assert_allclose(plane_result.computeEstimate(Probability(ot.Less(), 15)).getDesignPoints(), [[3, 6]], atol=0.01)
    assert not len(plane_result.computeEstimate(Probability(ot.Less(), 30)).getDesignPoints())
    both = Probability(ot.Greater(), 5) & Probability(ot.Greater(), 3, 1)
    assert_allclose(plane_result.computeEstimate(both).getDesignPoints(), [[3, 1]], atol=0.01)


def test_interval_reaches_down_to_events_that_are_never_sampled(plane_result):
    beyond, empty = Probability(ot.Greater(), 8, 1), Probability(ot.Greater(), 3, 1) & Probability(ot.Less(), 2, 1)
    for event in (beyond, empty):
        estimate = plane_result.computeEstimate(event)
        assert estimate.getValue() == 1e-13 and get_bounds(estimate)[0] == 0
        assert "report the upper bound" in str(estimate)


@pytest.mark.parametrize("copula", [ot.NormalCopula(ot.CorrelationMatrix([[1, 0.9], [0.9, 1]])), ot.ClaytonCopula(5)])
def test_optimum_is_sought_in_the_whole_box_under_dependence(least_squares, copula):
    distribution = ot.JointDistribution([ot.Uniform(0, 1)] * 2, copula)
    x = draw_sample(distribution, 40)
    estimate = least_squares(x, x @ [1, -1], distribution, degree=1).computeEstimate(Minimum())
    assert estimate.getValue() == pytest.approx(-1, abs=1e-6)


def test_optimum_stays_in_a_support_that_is_no_box(least_squares):
    x = draw_sample(ot.Dirichlet([2, 2, 2]), 40)
    estimate = least_squares(x, x.sum(axis=1), ot.Dirichlet([2, 2, 2]), degree=1).computeEstimate(Maximum())
    assert estimate.getValue() == pytest.approx(1, abs=1e-3)


def test_goals_of_a_conditional_expectation(plane_result):
    result = plane_result.getConditionalExpectation([1])
    assert get_bounds(result.computeEstimate(Maximum())) == pytest.approx((9.5, 9.5))
    assert result.computeEstimate(Probability(ot.Greater(), 6)).getValue() == pytest.approx(special.ndtr(-3), rel=0.01)


@pytest.mark.slow
def test_margin_with_an_unobserved_zero_bound_can_be_negative():
    x = draw_sample(ot.Normal(2), 60)
    y = np.exp(2 * x.sum(axis=1)) - np.exp(-6 * 2**0.5)
    (algorithm := TreeTensorAlgorithm(x, y, ot.Normal(2), seed=0)).run()
    assert y.min() > 0 and algorithm.getResult().getMetaModel()([-4, -4])[0] == 0
    estimate = algorithm.getResult().computeEstimate(Probability(ot.Less(), 0.0))
    assert estimate.getValue() == pytest.approx(special.ndtr(-3), rel=0.05)


@pytest.mark.slow
def test_few_active_inputs_among_many(fit_linear):
    x = draw_sample(ot.Normal(300), 60)
    estimate = fit_linear(x, 3 * x[:, 7] + 4 * x[:, 250], ot.Normal(300)).computeEstimate(Probability(ot.Greater(), 20))
    assert estimate.getValue() == pytest.approx(special.ndtr(-4), rel=0.01)
    assert_allclose(np.array(estimate.getImportanceFactors())[[7, 250]], [0.36, 0.64], atol=0.01)
    assert estimate.drawLimitState().getXTitle() == "X7"
