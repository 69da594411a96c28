"""Probabilities, quantiles and optima against closed forms, on passive fits and on active studies."""

import pickle

import numpy as np
import openturns as ot
import pytest
from numpy.testing import assert_allclose
from openturns.viewer import View
from scipy import special

import ot_ttn
from ot_ttn import ActiveTreeTensorAlgorithm, Maximum, Minimum, Probability, Quantile

NORMAL, SQUARE = ot.Normal(3), ot.JointDistribution([ot.Uniform(-1, 1)] * 2)
FAILURE = Probability(ot.Less(), 0.0)


def draw_sample(distribution, size):
    ot.RandomGenerator.SetSeed(0)
    return np.array(distribution.getSample(size))


def run_study(model, distribution, goal, **options):
    (learner := ActiveTreeTensorAlgorithm(model, distribution, goal=goal, **{"seed": 0} | options)).run()
    return learner.getResult()


def assert_estimate_matches(estimate, expected, rel):
    assert estimate.getValue() == pytest.approx(expected, rel=rel) and estimate.getInterval(0.999).contains([expected])


@pytest.fixture(scope="module")
def plane_result(least_squares):
    x = draw_sample(NORMAL, 40)
    return least_squares(x, np.column_stack([x @ [0.6, 0.8, 0], x[:, 2]]), NORMAL, degree=1)


@pytest.mark.parametrize("index", [-1, 0.3, 3, 6])
def test_probabilities_from_likely_to_1e_9(plane_result, index):
    estimate = plane_result.computeEstimate(Probability(ot.Greater(), index))
    assert_estimate_matches(estimate, special.ndtr(-index), 0.03)
    assert estimate.getReliabilityIndex() == pytest.approx(index, abs=0.02)
    assert_allclose(estimate.getDesignPoints(), [index * np.array([0.6, 0.8, 0])], atol=0.01)
    assert_allclose(estimate.getImportanceFactors(), [0.36, 0.64, 0], atol=0.01)


def test_systems_have_each_of_their_regions(plane_result):
    first, second = Probability(ot.Greater(), 3), Probability(ot.Less(), -3.2, "y1")
    tails = special.ndtr([-3, -3.2])
    assert_estimate_matches(union := plane_result.computeEstimate(first | second), tails.sum() - tails.prod(), 0.03)
    assert_allclose(union.getDesignPoints(), [[1.8, 2.4, 0], [0, 0, -3.2]], atol=0.02)
    assert_estimate_matches(plane_result.computeEstimate(first & second), tails.prod(), 0.05)


@pytest.mark.parametrize("level", [1e-7, 0.4, 0.999])
def test_quantiles(plane_result, level):
    assert_estimate_matches(
        plane_result.computeEstimate(Quantile(level)), special.ndtri(level), 0.05 if level == 0.4 else 0.003
    )


@pytest.mark.parametrize(
    "copula",
    [
        ot.NormalCopula(ot.CorrelationMatrix([[1, 0.5], [0.5, 1]])),
        ot.StudentCopula(4, ot.CorrelationMatrix([[1, 0.5], [0.5, 1]])),
        ot.GumbelCopula(2),
        ot.GalambosCopula(1),
        None,
    ],
)
@pytest.mark.slow
def test_dependent_and_learned_distributions(least_squares, copula):
    distribution = ot.JointDistribution([ot.Gumbel(), ot.LogNormal(0, 0.3)], copula or ot.ClaytonCopula(1))
    distribution = (
        distribution if copula else ot_ttn.TreeTensorDistributionFactory(seed=0).build(draw_sample(distribution, 200))
    )
    x = draw_sample(distribution, 30)
    both = Probability(ot.Greater(), 5.0) & Probability(ot.Greater(), 2.0, 1)
    estimate = least_squares(x, x, distribution, degree=1).computeEstimate(both)
    assert estimate.getValue() == pytest.approx(distribution.computeSurvivalFunction([5, 2]), rel=0.06)


def test_interval_includes_the_error_of_a_learned_distribution(least_squares):
    x = draw_sample(NORMAL, 200)
    estimate = least_squares(x, x[:, 0], degree=1).computeEstimate(Probability(ot.Greater(), 2.5))
    assert estimate.getInterval().contains([6.2e-3]) and estimate.getInterval().getVolume() > estimate.getValue()


def test_optima_inside_and_on_the_bounds(least_squares):
    x = draw_sample(SQUARE, 30)
    result = least_squares(x, (x[:, 0] - 0.3) ** 2 + (x[:, 1] + 0.5) ** 2 + 1, SQUARE)
    for goal, value, point in ((Minimum(), 1, [0.3, -0.5]), (Maximum(), 4.94, [-1, 1])):
        estimate = pickle.loads(pickle.dumps(result.computeEstimate(goal)))
        assert estimate.getValue() == pytest.approx(value, abs=1e-6) and estimate.getInterval().getVolume() < 1e-3
        assert_allclose(estimate.getOptimalPoint(), point, atol=1e-3)
    impossible = result.computeEstimate(FAILURE)
    assert 0 < impossible.getValue() < 1e-9 and not len(impossible.getDesignPoints())


@pytest.mark.slow
def test_a_study_finds_separate_regions(tmp_path):
    def model(x):
        return np.minimum(3 - x[:, 0] + 0.1 * x[:, 1] ** 2, 3.1 + x[:, 0] + 0.1 * np.sin(2 * x[:, 1]))

    run_study(model, ot.Normal(2), FAILURE, budget=30).save(tmp_path / "result")
    estimate, (nodes, weights) = ot_ttn.load(tmp_path / "result").computeEstimate(), special.roots_hermitenorm(60)
    assert_estimate_matches(
        estimate,
        weights @ (special.ndtr(-3 - 0.1 * nodes**2) + special.ndtr(-3.1 - 0.1 * np.sin(2 * nodes))) / weights.sum(),
        0.1,
    )
    assert set(np.sign(np.array(estimate.getDesignPoints())[:, 0])) == {-1, 1}
    for graph in (estimate.drawHistory(), estimate.drawLimitState()):
        assert graph.getTitle() == "P(y0 < 0)"
        View(graph).close()


def test_study_from_event_evaluates_each_point_once_and_meets_its_tolerance():
    calls, inputs = [], ot.RandomVector(NORMAL)
    model = ot.PythonFunction(3, 1, lambda x: calls.append(x) or [x[0] + x[1] - x[2]])
    other = ot.CompositeRandomVector(ot.PythonFunction(3, 1, lambda x: [x[0] - x[1]]), inputs)
    output = ot.CompositeRandomVector(model, inputs)
    events = [ot.ThresholdEvent(output, ot.Less(), -6.0), ot.ThresholdEvent(output, ot.Greater(), 6.0)]
    event = ot.IntersectionEvent([ot.UnionEvent(events), ot.ThresholdEvent(other, ot.Greater(), 0.0)])
    (learner := ActiveTreeTensorAlgorithm.fromEvent(event, budget=100, tolerance=0.1, seed=0)).run()
    result = learner.getResult()
    assert_estimate_matches(result.computeEstimate(event), special.ndtr(-6 / np.sqrt(3)), 0.05)
    assert "tolerance" in result.getStopReason() and len(calls) == len(result.getInputSample()) < 40


def test_goal_with_ask_and_tell_failures_and_a_checkpoint(tmp_path):
    def open_study():
        return ActiveTreeTensorAlgorithm(
            None, NORMAL, goal=Quantile(0.999), budget=24, batch_size=6, checkpoint=tmp_path / "study", seed=0
        )

    while len(x := np.array(pickle.loads(pickle.dumps(open_study())).ask())):
        open_study().tell(x, np.where(x[:, 2] < -1.5, np.nan, x[:, 0] + x[:, 1]))
    assert len(open_study().getFailedSample()) < 6
    assert_estimate_matches(open_study().getResult().computeEstimate(), np.sqrt(2) * special.ndtri(0.999), 0.01)


@pytest.mark.slow
def test_a_study_of_a_minimum():
    result = run_study(lambda x: np.sin(3 * x[:, 0]) + np.cosh(x[:, 1] - 0.2), SQUARE, Minimum(), budget=20)
    assert result.getOutputSample().getMin()[0] < 2e-3
    View(result.computeEstimate().drawLimitState()).close()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Probability("<", 0), "operator"),
        (lambda: Probability(ot.Equal(), 0), "operator"),
        (lambda: Probability(ot.Less(), np.nan), "finite"),
        (lambda: Quantile(99.9), "between 0 and 1"),
        (lambda: ActiveTreeTensorAlgorithm(None, NORMAL, goal="minimum"), "goal must be"),
        (lambda: ActiveTreeTensorAlgorithm(None, NORMAL, goal=FAILURE, strategy="leaves_to_root"), "sequential"),
        (
            lambda: ActiveTreeTensorAlgorithm(
                ot.SymbolicFunction(["a", "b", "c"], ["a"]), NORMAL, goal=Minimum(1), budget=9
            ),
            "output",
        ),
        (lambda: ActiveTreeTensorAlgorithm.fromEvent(ot.RandomVector(NORMAL), budget=9), "ThresholdEvent"),
    ],
)
def test_invalid_goals_are_refused_before_any_evaluation(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


@pytest.mark.slow
def test_acquisition_explores_beyond_constant_region():
    overflow = Probability(ot.Greater(), 0.0)
    result = run_study(lambda x: np.maximum(x.sum(axis=1) / 2**0.5 - 3, 0), ot.Normal(2), overflow, budget=30)
    assert result.computeEstimate().getInterval().contains([special.ndtr(-3)])
    assert result.computeEstimate().getValue() > 1e-4


@pytest.mark.slow
def test_constant_output_reports_undetected_probability_bound():
    overflow = Probability(ot.Greater(), 0.0)
    estimate = run_study(lambda x: np.zeros(len(x)), ot.Normal(2), overflow, budget=12).computeEstimate()
    assert estimate.getValue() < 1e-9 and estimate.getInterval().contains([0.1])
