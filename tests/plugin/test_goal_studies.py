"""Studies with a goal use every run as evidence, allow for where the simulator fails, and stop by themselves."""

import pickle

import numpy as np
import openturns as ot
import pytest
from numpy.testing import assert_allclose
from scipy import special

import ot_ttn
from ot_ttn import ActiveTreeTensorAlgorithm, Minimum, Probability, Quantile

SQUARE = ot.JointDistribution([ot.Uniform(0, 1)] * 2)
FAILURE = Probability(ot.Less(), 0.0)


def run_study(model, distribution, goal, seed=0, **options):
    learner = ActiveTreeTensorAlgorithm(model, distribution, goal=goal, seed=seed, **options)
    learner.run()
    return learner


def get_bounds(estimate):
    return estimate.getInterval().getLowerBound()[0], estimate.getInterval().getUpperBound()[0]


def fail_above_two(x):
    return np.where(x[:, 1] > 2, np.nan, 5 + x[:, 0] - x[:, 1])


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(5))
def test_steep_failure_mode_is_evidence(seed):
    def model(x):
        return np.minimum(4 - x[:, 0], 100 * (3 + (x[:, 1] + x[:, 2]) / 2**0.5))

    learner = run_study(model, ot.Normal(3), FAILURE, seed, budget=40, tolerance=0.1)
    estimate = learner.getResult().computeEstimate()
    assert not len(learner.getFailedSample()) and learner.getResult().getOutputSample().getMin()[0] < -10
    assert 0.5 < estimate.getValue() / 1.38e-3 < 2
    assert estimate.getInterval(0.99).contains([1.38e-3])


@pytest.mark.slow
def test_small_jump_is_found_without_a_tolerance():
    def model(x):
        return np.where(x[:, 1] + x[:, 2] < -3 * 2**0.5, -2, 4 - x[:, 0])

    estimate = run_study(model, ot.Normal(3), FAILURE, budget=40).getResult().computeEstimate()
    assert estimate.getInterval(0.99).contains([1.38e-3]) and "drops abruptly" in str(estimate)


@pytest.mark.parametrize(
    ("goal", "outlier", "is_retained"),
    [(FAILURE, -1e6, True), (FAILURE, 1e6, False), (Minimum(), -1e6, True), (Quantile(0.99), -1e6, False)],
)
def test_outlier_is_retained_on_the_side_of_the_goal(goal, outlier, is_retained):
    x = np.random.default_rng(0).random((25, 2))
    y = np.append(outlier, 1 + x[1:].sum(axis=1))
    learner = ActiveTreeTensorAlgorithm(None, SQUARE, goal=goal, initial=(x, y))
    assert len(learner.getFailedSample()) == (0 if is_retained else 1)


def test_safe_design_stops_without_a_budget():
    result = run_study(lambda x: 3 - x.sum(axis=1), SQUARE, FAILURE, tolerance=0.1).getResult()
    assert len(result.getInputSample()) < 30 and "tolerance is met" in result.getStopReason()
    assert get_bounds(result.computeEstimate()) == (0, 1e-13)


@pytest.mark.slow
@pytest.mark.parametrize("noise_std", [0.3, 0.0], ids=["noisy", "constant"])
def test_study_that_cannot_meet_its_tolerance_stops_and_says_why(noise_std):
    rng = np.random.default_rng(0)

    def model(x):
        return 3 - bool(noise_std) * x[:, 0] + noise_std * rng.normal(size=len(x))

    result = run_study(model, ot.Normal(2), FAILURE, tolerance=0.1).getResult()
    assert len(result.getInputSample()) < 150 and "narrows too slowly" in result.getStopReason()


@pytest.mark.slow
def test_runs_for_a_minimum_do_not_depend_on_offset_or_units():
    def model(x):
        return np.sum((x - 0.2) ** 2, axis=1) - 2 * np.exp(-np.sum((x - 0.8) ** 2, axis=1) / 0.02)

    first = run_study(model, SQUARE, Minimum(), tolerance=0.05).getResult()
    second = run_study(lambda x: 3 * (300 + model(x)), SQUARE, Minimum(), tolerance=0.05).getResult()
    assert_allclose(second.getInputSample(), first.getInputSample(), atol=1e-6)
    assert second.computeEstimate().getValue() == pytest.approx(3 * (300 - 1.287), abs=0.03)
    assert second.getErrorEstimate()[0] == pytest.approx(first.getErrorEstimate()[0], rel=1e-3)


@pytest.mark.slow
def test_minimum_lies_where_the_simulator_succeeds():
    def model(x):
        return np.where(x.sum(axis=1) > 1.2, np.nan, np.sum((x - [0.9, 0.8]) ** 2, axis=1))

    estimate = run_study(model, SQUARE, Minimum(), budget=30).getResult().computeEstimate()
    assert sum(estimate.getOptimalPoint()) <= 1.2
    assert estimate.getValue() == pytest.approx(0.125, abs=0.01) and estimate.getInterval().contains([0.125])


def test_interval_counts_the_region_where_the_simulator_fails(tmp_path):
    original = run_study(fail_above_two, ot.Normal(2), FAILURE, budget=25).getResult()
    original.save(tmp_path / "result.ttn")
    result = ot_ttn.load(tmp_path / "result.ttn")
    estimate = result.computeEstimate()
    low, high = get_bounds(estimate)
    assert (low, high) == get_bounds(original.computeEstimate())
    assert 1e-5 < low < 3.7e-5 and 0.0227 < high < 0.04
    for text in (str(estimate), str(result), *result.getDesignGaps()):
        assert "where the simulator fails" in text and "X1 > 2" in text
    assert result.getUnexploredProbability() == pytest.approx(0.023, rel=0.4)
    quantile = result.computeEstimate(Quantile(0.001))
    assert get_bounds(quantile)[0] == -np.inf
    assert np.isfinite(quantile.drawHistory().getBoundingBox().getVolume())


@pytest.mark.slow
@pytest.mark.parametrize("on_failure", ["unknown", "unsafe"])
def test_tolerance_with_a_failure_region(on_failure):
    learner = run_study(fail_above_two, ot.Normal(2), FAILURE, tolerance=0.1, on_failure=on_failure)
    result = pickle.loads(pickle.dumps(learner)).getResult()
    assert ("tolerance" in result.getStopReason()) == (on_failure == "unsafe")
    expected = 0.0228 if on_failure == "unsafe" else special.ndtr(-5 / 2**0.5)
    assert result.computeEstimate().getValue() == pytest.approx(expected, rel=0.15)


@pytest.mark.parametrize(("on_failure", "expected"), [("unknown", special.ndtr(-3)), ("unsafe", 0.2)])
def test_sporadic_failures_count_only_if_unsafe(on_failure, expected):
    x = np.random.default_rng(0).normal(size=(60, 2))
    y = np.where(np.arange(60) % 5 == 0, np.nan, 3 - x[:, 0])
    learner = ActiveTreeTensorAlgorithm(None, ot.Normal(2), goal=FAILURE, initial=(x, y), on_failure=on_failure, seed=0)
    assert learner.getResult().computeEstimate().getValue() == pytest.approx(expected, rel=0.1)
    assert learner.getResult().getDesignGaps() == []


def test_failed_rows_of_a_passive_fit_count_too(least_squares):
    x = 1.5 * np.random.default_rng(0).normal(size=(80, 2))
    y = fail_above_two(x)
    result = least_squares(x, y, ot.Normal(2), degree=1, weights=np.isfinite(y))
    low, high = get_bounds(result.computeEstimate(FAILURE))
    assert low < 3.7e-5 and 0.0227 < high < 0.06
    assert result.computeEstimate(Minimum()).getOptimalPoint()[1] < 2.1


def test_unknown_failure_policy_is_refused():
    with pytest.raises(ValueError, match="on_failure must be one of"):
        ActiveTreeTensorAlgorithm(None, SQUARE, goal=FAILURE, on_failure="safe")


@pytest.mark.slow
def test_new_points_are_no_near_copies_of_pending_ones():
    distribution = ot.JointDistribution([ot.Uniform(0, 1), ot.FiniteDiscreteDistribution([[1], [2], [4], [8]])])
    learner = ActiveTreeTensorAlgorithm(None, distribution, goal=Minimum(), budget=26, seed=0)
    pending = np.array(learner.ask(4))
    while len(x := np.array(learner.ask(1))):
        assert np.abs(pending - x).max(axis=1).min() > 5e-3
        (a, b), pending = pending[0], np.vstack([pending[1:], x])
        learner.tell([a, b], np.cos(5 * a) + a + 0.3 * (np.log2(b) - 2) ** 2)
    assert learner.getResult().computeEstimate().getValue() == pytest.approx(-0.3917, abs=1e-3)
