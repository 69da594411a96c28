"""The active learner with real simulators: budgets, failures, ask and tell, killed processes and clusters."""

import os
import pickle
import subprocess
import sys

import numpy as np
import openturns as ot
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import ot_ttn
from ot_ttn import ActiveTreeTensorAlgorithm

DISTRIBUTION = ot.JointDistribution([ot.Uniform(0, 1), ot.Normal(1, 0.5)])
DISTRIBUTION.setDescription(["E", "F"])
X_TEST = np.array(ot.LowDiscrepancyExperiment(ot.SobolSequence(), DISTRIBUTION, 2000).generate())
STRATEGIES = ["sequential", "leaves_to_root"]


def evaluate_cubic(x):
    """Fitted exactly and at once, which keeps these tests quick."""
    x = np.asarray(x)
    return 1 + x[:, 0] * x[:, 1] + x[:, 1] ** 3


class RecordingSimulator:
    """A simulator that records its calls, and raises on those for which `fails(number)` is true."""

    def __init__(self, function=evaluate_cubic, fails=lambda number: False):
        self.function, self.fails, self.calls = function, fails, []

    def __call__(self, x):
        assert x.shape == (1, 2)
        self.calls.append(tuple(x[0]))
        if self.fails(len(self.calls)):
            raise OSError("no licence")
        return self.function(x)


def compute_true_error(result, function=evaluate_cubic, x=X_TEST):
    return np.sqrt(np.mean((np.ravel(result.getMetaModel()(x)) - function(x)) ** 2)) / function(x).std()


def run_study(model, distribution=DISTRIBUTION, **options):
    learner = ActiveTreeTensorAlgorithm(model, distribution, **{"seed": 0} | options)
    learner.run()
    return learner


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_budget_is_respected_and_counts_failed_evaluations(strategy, tmp_path):
    model = RecordingSimulator(fails=lambda number: number in (3, 27))
    learner = run_study(model, budget=44, batch_size=7, strategy=strategy)
    result = learner.getResult()
    assert len(model.calls) == len(set(model.calls)) == 44 and len(result.getInputSample()) == 42
    assert np.array(learner.getFailedSample()).tolist() == [list(model.calls[2]), list(model.calls[26])]
    assert learner.getFailureMessages() == ["OSError: no licence"] * 2 and "2 of 44 runs failed" in str(result)
    assert compute_true_error(result) < 1e-7 and result.getMean()[0] == pytest.approx(3.25)
    result.save(tmp_path / "result")
    assert ot_ttn.load(tmp_path / "result").getErrorEstimate() == result.getErrorEstimate()
    assert result.getDesignGaps() == []


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_tolerance_stops_the_study(strategy):
    model = RecordingSimulator(lambda x: np.exp(x[:, 0]) + x[:, 1] ** 2)
    result = run_study(model, tolerance=1e-3, budget=500, strategy=strategy).getResult()
    assert "tolerance" in result.getStopReason() and len(model.calls) < 100
    assert result.getErrorEstimate()[0] <= 1e-3 and compute_true_error(result, model.function) < 3e-3


@pytest.mark.slow
def test_error_estimate_includes_noise():
    rng = np.random.default_rng(0)
    result = run_study(lambda x: evaluate_cubic(x) + 0.2 * rng.normal(), budget=32).getResult()
    assert 0.5 < result.getErrorEstimate()[0] / (0.2 / evaluate_cubic(X_TEST).std()) < 2.5


def test_later_points_avoid_the_failure_region():
    learner = run_study(lambda x: np.where(x[:, 0] > 0.7, np.nan, evaluate_cubic(x)), budget=60)
    assert 0 < len(learner.getFailedSample()) < 0.25 * 60
    assert compute_true_error(learner.getResult(), x=X_TEST[X_TEST[:, 0] < 0.7]) < 1e-6
    result = learner.getResult()
    assert result.getUnexploredProbability() == pytest.approx(0.3, abs=0.1) and result.getErrorEstimate()[0] > 0.4
    assert "where the runs succeed" in result.getStopReason()


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_simulator_error_is_raised_if_all_evaluations_fail(strategy):
    model = RecordingSimulator(fails=lambda number: True)
    with pytest.raises(OSError, match="no licence"):
        run_study(model, budget=500, strategy=strategy)
    assert len(model.calls) == 10
    with pytest.raises(ValueError, match="NaN"):
        run_study(lambda x: np.nan, budget=5, strategy=strategy)


def test_failure_streak_stops_the_study_before_the_budget():
    model = RecordingSimulator(fails=lambda number: 20 < number <= 30)
    with pytest.warns(UserWarning, match="keeps failing"):
        learner = run_study(model, budget=45)
    assert len(model.calls) == 30 and len(learner.getResult().getInputSample()) == 20
    learner.run()
    assert len(set(model.calls)) == len(model.calls) == 45


def test_initial_evaluations_are_fitted_and_use_no_budget(tmp_path):
    frame = pd.DataFrame(X_TEST[:30, ::-1], columns=["F", "E"])
    y = np.append(np.nan, evaluate_cubic(X_TEST[1:30]))
    model = RecordingSimulator()
    for _ in range(2):  # the second study finds its runs in the checkpoint
        learner = run_study(model, budget=4, initial=(frame, y), checkpoint=tmp_path / "study")
        assert len(model.calls) == 4 and len(learner.getResult().getInputSample()) == 33
    assert compute_true_error(learner.getResult()) < 1e-7 and len(learner.getFailedSample()) == 1


def test_openturns_functions_keep_their_names():
    model = ot.SymbolicFunction(["F", "E"], ["1 + E * F + F^3", "7"])
    model.setOutputDescription(["dev", "level"])
    result = run_study(model, budget=32).getResult()
    assert list(result.getMetaModel().getDescription()) == ["E", "F", "dev", "level"]
    assert compute_true_error(result.getMarginal("dev")) < 1e-7 and result.getErrorEstimate()[1] == 0


def test_a_constant_output():
    result = run_study(lambda x: 192.53, budget=30).getResult()
    assert result.getMetaModel()([0.5, 0.5])[0] == 192.53 and result.getErrorEstimate()[0] == 0


def test_a_point_to_field_function():
    mesh = ot.IntervalMesher([5]).build(ot.Interval(0, 1))
    t = np.array(mesh.getVertices())
    model = ot.PythonPointToFieldFunction(2, mesh, 2, lambda x: np.hstack([x[0] * t + x[1], x[0] * x[1] * t**2]))
    field = run_study(model, budget=24).getResult().getFieldMetaModel()
    assert np.allclose(field([0.3, 1.2]), model([0.3, 1.2]), atol=1e-6)


def test_dependent_inputs_are_drawn_from_their_distribution():
    distribution = ot.Normal([0, 0], [1, 1], ot.CorrelationMatrix(2, [1, 0.99, 0.99, 1]))
    ot.RandomGenerator.SetSeed(0)
    x = np.array(run_study(evaluate_cubic, distribution, budget=30).getResult().getInputSample())
    after = ot.RandomGenerator.Generate()
    ot.RandomGenerator.SetSeed(0)
    assert np.abs(x[:, 0] - x[:, 1]).max() < 0.7 and after == ot.RandomGenerator.Generate()


def test_each_point_of_a_small_discrete_distribution_is_evaluated_once():
    model = RecordingSimulator()
    learner = run_study(model, ot.JointDistribution([ot.Binomial(2, 0.5), ot.Binomial(3, 0.5)]), budget=50)
    assert len(model.calls) == len(set(model.calls)) == 12 and "every point" in learner.getResult().getStopReason()


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_responses_may_be_late_rounded_repeated_and_out_of_order(strategy, tmp_path):
    def open_study():
        return ActiveTreeTensorAlgorithm(
            None, DISTRIBUTION, budget=40, checkpoint=tmp_path / "study", strategy=strategy
        )

    ot.RandomGenerator.SetSeed(0)
    rng, requested_count = np.random.default_rng(0), 0
    while (count := len(open_study().ask(9))) or len(open_study().getPendingSample()):
        requested_count += count
        pending = rng.permutation(open_study().getPendingSample()).round(8)
        subset = pending[: 1 + 3 * len(pending) // 4]
        open_study().tell(subset[0], np.nan)
        open_study().tell(np.vstack([subset, subset]), np.tile(evaluate_cubic(subset), 2))
        open_study().tell(subset[0], np.nan)
    result = open_study().getResult()
    assert requested_count == len(result.getInputSample()) == 40 and not len(open_study().getFailedSample())
    assert compute_true_error(result) < 1e-6


def test_pickled_learner_selects_the_same_points():
    for strategy in STRATEGIES:
        learner = ActiveTreeTensorAlgorithm(None, DISTRIBUTION, seed=0, strategy=strategy)
        for _ in range(2):
            X = learner.ask()
            learner.tell(X, evaluate_cubic(X))
        unpickled = pickle.loads(pickle.dumps(learner))
        assert unpickled.ask() == learner.ask() and len(unpickled.getPendingSample()) > 0


def test_invalid_response_records_nothing():
    learner = ActiveTreeTensorAlgorithm(None, DISTRIBUTION, seed=0)
    X = np.array(learner.ask(4))
    learner.tell(X[:1], [[1.0]])
    learner.tell([], [])
    for x, y, message in [
        (X, np.ones(3), "rows differ"),
        (X, np.ones((4, 2)), "1 columns"),
        (np.vstack([X, [2, 0]]), np.ones(5), "support"),
        (np.vstack([X, [np.nan, 0]]), np.ones(5), "NaN"),
    ]:
        with pytest.raises(ValueError, match=message):
            learner.tell(x, y)
    assert len(learner.getPendingSample()) == 3
    with pytest.warns(UserWarning, match="both are kept"):
        learner.tell(X[0], 2.0)


@pytest.mark.parametrize(
    ("model", "options", "error", "message"),
    [
        (evaluate_cubic, {}, ValueError, "never stop"),
        (evaluate_cubic, {"budget": 1}, ValueError, "budget"),
        (evaluate_cubic, {"budget": 10.5}, TypeError, "budget"),
        (evaluate_cubic, {"tolerance": 0}, ValueError, "tolerance"),
        (evaluate_cubic, {"budget": 9, "strategy": "best"}, ValueError, "strategy"),
        (evaluate_cubic, {"budget": 9, "initial": X_TEST}, TypeError, "pair"),
        (evaluate_cubic, {"budget": 9, "output_weights": [-1]}, ValueError, "negative"),
        (evaluate_cubic, {"budget": 9, "checkpoint": "/no/such/directory/study"}, ValueError, "cannot be written"),
        ("solver.exe", {"budget": 9}, TypeError, "callable"),
        (ot.SymbolicFunction("x", "x"), {"budget": 9}, ValueError, "1 inputs"),
    ],
)
def test_invalid_arguments_are_refused(model, options, error, message):
    with pytest.raises(error, match=message):
        ActiveTreeTensorAlgorithm(model, DISTRIBUTION, **options)


def test_checkpoint_refuses_another_distribution_or_output_order(tmp_path):
    ActiveTreeTensorAlgorithm(None, DISTRIBUTION, checkpoint=tmp_path / "study").ask(3)
    with pytest.raises(ValueError, match="input law"):
        ActiveTreeTensorAlgorithm(None, ot.Normal(2), checkpoint=tmp_path / "study")
    ActiveTreeTensorAlgorithm(None, DISTRIBUTION, checkpoint=tmp_path / "study").tell(
        X_TEST[:1], pd.DataFrame({"a": [1.0], "b": [2.0]})
    )
    model = ot.SymbolicFunction(["E", "F"], ["E", "F"])
    model.setOutputDescription(["b", "a"])
    with pytest.raises(ValueError, match="another order"):
        ActiveTreeTensorAlgorithm(model, DISTRIBUTION, budget=9, checkpoint=tmp_path / "study")


def test_truncated_checkpoint_resumes_with_the_same_points(tmp_path):
    uninterrupted, path = RecordingSimulator(), tmp_path / "study"
    run_study(uninterrupted, budget=24, checkpoint=path)
    content = path.read_bytes()
    for fraction in (0.2, 0.6, 0.97):
        path.write_bytes(content[: int(fraction * len(content))])
        resumed = RecordingSimulator()
        run_study(resumed, budget=24, checkpoint=path)
        assert 0 < len(resumed.calls) < 24 and resumed.calls == uninterrupted.calls[-len(resumed.calls) :]


KILLED_SCRIPT = """
import os, signal, openturns as ot, ot_ttn
def simulator(x):
    with open("calls", "a") as file:
        print(*x[0], file=file)
    if len(open("calls").readlines()) == 19:
        os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
    return x[:, 0] * x[:, 1]
learner = ot_ttn.ActiveTreeTensorAlgorithm(simulator, ot.Normal(2), budget=30, checkpoint="study")
learner.run()
assert len(learner.getResult().getInputSample()) == 30
"""


def test_killed_process_repeats_only_the_evaluation_in_progress(tmp_path):
    codes = [
        subprocess.run([sys.executable, "-c", KILLED_SCRIPT], cwd=tmp_path, timeout=300).returncode for _ in range(2)
    ]
    calls = (tmp_path / "calls").read_text().splitlines()
    assert codes[0] != 0 and codes[1] == 0
    assert len(calls) == 31 and len(set(calls)) == 30 and calls[18] == calls[19]


def test_worker_crash_costs_one_evaluation(tmp_path):
    log = tmp_path / "calls"

    def simulator(x):
        with open(log, "a") as file:
            print(*x, file=file)
        number = len(log.read_text().splitlines())
        if number == 5:
            os._exit(1)
        if number == 9:
            raise OSError("no licence")
        return [np.prod(x)]

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with (
        LocalCluster(n_workers=1, threads_per_worker=1, local_directory=str(tmp_path), **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        learner = run_study(ot.PythonFunction(2, 1, simulator), budget=24, client=client)
    calls = log.read_text().splitlines()
    assert len(calls) == len(set(calls)) == 24
    assert [message.split(":")[0] for message in learner.getFailureMessages()] == ["RuntimeError", "OSError"]
    assert compute_true_error(learner.getResult(), lambda x: x.prod(axis=1)) < 1e-7
