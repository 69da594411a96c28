"""What the loop passes to its fits, and what it concludes from them."""

from unittest.mock import Mock, patch

import numpy as np
import openturns as ot
import pandas as pd
import pytest
from distributed import Client, LocalCluster

from ot_ttn import ActiveTreeTensorAlgorithm, Probability, regression
from ot_ttn.active import state, stopping
from ot_ttn.active.state import FinalFit, StudyOptions, StudyState
from ot_ttn.plugin.inputs.marginals import tabulate_marginal
from ot_ttn.sampling import InputSampler

FAILURE = Probability(ot.Less(), 0.0)
X = np.random.default_rng(0).normal(size=(30, 2))


@pytest.mark.parametrize("goal", [None, FAILURE])
def test_fits_are_told_which_inputs_are_unordered(goal):
    distribution = ot.JointDistribution([ot.Normal(), ot.FiniteDiscreteDistribution([[0], [1], [2]])])
    frame = pd.DataFrame({"load": X[:, 0], "material": ["lead", "oak", "steel"] * 10})
    y = 4 + X[:, 0] + np.resize([0, 2, 1], 30)
    learner = ActiveTreeTensorAlgorithm(None, distribution, goal=goal, initial=(frame, y), seed=0)
    with patch.object(regression, "fit", wraps=regression.fit) as fit:
        learner.ask(1)
        learner.getResult()
    assert {call.args[0].unordered_inputs for call in fit.call_args_list} == {(1,)}


def test_fits_use_the_client_until_it_is_closed(tmp_path):
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None, "local_directory": str(tmp_path)}
    with patch.object(regression, "fit", wraps=regression.fit) as fit:
        with (
            LocalCluster(n_workers=1, processes=False, **options) as cluster,
            Client(cluster, set_as_default=False) as client,
        ):
            learner = ActiveTreeTensorAlgorithm(None, ot.Normal(2), initial=(X, X[:, 0]), client=client, seed=0)
            learner.ask(1)
        assert {call.args[1].client for call in fit.call_args_list} == {client}
        assert learner.getResult().getErrorEstimate()[0] < 1e-8


def test_underfitted_evaluation_is_not_an_abrupt_mode():
    """The noise puts one row in the event, where a fit that has seen it still predicts a safe value."""
    y = 3 + np.random.default_rng(1).normal(size=30)
    y[0] = -1
    learner = ActiveTreeTensorAlgorithm(None, ot.Normal(2), goal=FAILURE, initial=(X, y), seed=0)
    learner.ask(1)
    snapshot = learner._study.acquisition.get_snapshot()
    assert snapshot.model.surrogate(X[:1]) > 0 and snapshot.abrupt_regions == []


def test_jump_after_an_exact_fit_is_an_abrupt_mode():
    learner = ActiveTreeTensorAlgorithm(None, ot.Normal(2), goal=FAILURE, initial=(X, 4 - X[:, 0]), seed=0)
    learner.ask()
    learner.tell([[0, -4], [0.5, -4.5]], [-2, -2])
    learner.ask(3)
    (region,) = learner._study.acquisition.get_snapshot().abrupt_regions
    assert region.compute_probabilities(np.array([[0, -5], [0, 0]])) == pytest.approx([1, 0], abs=0.3)


def test_each_failure_model_is_fitted_once():
    y = np.where(X[:, 1] > 1, np.nan, 3 - X[:, 0])
    learner = ActiveTreeTensorAlgorithm(None, ot.Normal(2), goal=FAILURE, tolerance=0.5, initial=(X, y), seed=0)
    with (
        patch.object(state, "fit_failure_model", wraps=state.fit_failure_model) as fit,
        patch("ot_ttn.plugin.metamodel.fit_analysis.fit_failure_model") as fit_in_result,
    ):
        learner.ask(10)
        assert learner.getResult().getDesignGaps() == learner.getResult().getDesignGaps() != []
    surrogates = [call.args[3] for call in fit.call_args_list]
    assert len(surrogates) == len(set(surrogates)) > 1 and not fit_in_result.called


@pytest.mark.parametrize(
    ("exponent", "max_count", "budget", "has_stalled"),
    [(0, 800, None, True), (0.5, 800, None, True), (2, 800, None, False), (0, 400, None, False), (0, 800, 900, False)],
    ids=["noise", "too slow", "fast enough", "too early", "with a budget"],
)
def test_stall_is_detected_from_test_errors(exponent, max_count, budget, has_stalled):
    study_state = StudyState(InputSampler((tabulate_marginal(ot.Uniform()),)), StudyOptions(budget, tolerance=1e-6), 0)
    study_state.test_errors = [(count, (count / 10) ** -exponent / 3) for count in range(20, max_count + 1, 20)]
    rule = stopping.HoldoutErrorRule(study_state, Mock(estimate_precision=lambda: study_state.test_errors[-1][1]))
    assert rule.get_stop_reason(lambda: FinalFit(None, None)) == (rule.stall_reason if has_stalled else "")
