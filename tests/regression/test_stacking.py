"""Stacking, screening and compression."""

from collections import Counter
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
from numpy.testing import assert_allclose

from ot_ttn import regression
from ot_ttn.model.compression import run_tasks_serially
from ot_ttn.model.link import Link
from ot_ttn.regression.compression import compress_ensembles
from ot_ttn.regression.ensemble import Ensemble, build_ensemble
from ot_ttn.regression.learners import TreeNetworkLearner
from ot_ttn.regression.network.candidate import Candidate
from ot_ttn.regression.network.model import NetworkModel
from ot_ttn.regression.output_encoding import OutputEncoding
from ot_ttn.regression.stacking import CrossValidationResiduals, downweight_divergent_networks, solve_stacking
from ot_ttn.search import Settings
from ot_ttn.tensor import Network, Tree


def test_stacking_matches_the_closed_form():
    """For uncorrelated errors, weights go as their inverse variances. A member that is far behind gets none."""
    assert_allclose(solve_stacking(np.diag([1.0, 2.0, 4.0]), 100), [0.8, 0.2, 0], atol=1e-5)


def test_compressed_ensemble_without_links_is_the_weighted_mean(build_data):
    data, rng, models, values = build_data(), np.random.default_rng(0), {}, []
    for name, tree, intercept in [("first", Tree.linear(3), 1.0), ("second", Tree.from_nested([0, [1, 2]]), 3.0)]:
        model = NetworkModel((0, 1, 2), (0, 0, 0), Network.random(tree, [4] * 3, 2, rng), intercept)
        candidate = Candidate(model, np.zeros(40), 1e-9, 1e-9, 5, 1e-9)
        models[name] = [TreeNetworkLearner().finalize_network(data, rng, candidate)]
        values.append(data.values.y - model.compute_residuals(data))
    ensemble = build_ensemble(models, {"first": 0.25, "second": 0.75}, data.values.y)
    encoding = OutputEncoding(np.zeros(1), np.eye(1), np.ones(1))
    function, errors = run_tasks_serially(compress_ensembles(data.problem, encoding, [ensemble]), rng)
    assert_allclose(function(data.problem.x)[:, 0], (values[0] + 3 * values[1]) / 4, atol=1e-8)
    assert errors[0] < 1e-9


@pytest.mark.parametrize("power", [-1e-4, 0.0, 1e-4])
def test_member_that_passes_the_pole_has_a_bounded_effect(power):
    link = Link(0.0, 1.0, power)
    members = (
        Mock(link=link, evaluate_latent=lambda *_: np.zeros(1)),
        Mock(link=None, evaluate_latent=lambda *_: -np.ones(1)),
    )
    ensemble = Ensemble(members, np.array([0.9, 0.1]), link, 0.01, np.zeros(1))
    assert ensemble(np.zeros((1, 1)))[0] == pytest.approx(np.exp(-0.2), rel=1e-3)


@pytest.mark.parametrize("network_weight", [0.6, 1.0])
def test_network_weight_is_zero_when_extrapolation_diverges(build_data, network_weight):
    residuals = dict(zip(["network", "process"], np.random.default_rng(0).normal(0, 0.01, (2, 100)), strict=True))
    weights = {"network": network_weight, "process": 1 - network_weight}

    def downweight_network(spike, error=1e-3):
        ensembles = {
            "network": Mock(side_effect=lambda x: 0.01 + spike * (x[:, 0] == x[:, 0].max()), error=error),
            "process": Mock(side_effect=lambda x: 0 * x[:, 0], has_only_networks=False),
        }
        validation = CrossValidationResiduals(residuals, {})
        return downweight_divergent_networks(build_data().problem, ensembles, weights, validation)

    assert downweight_network(0) == pytest.approx(weights)
    assert downweight_network(30, error=1e-12) == weights  # an exact fit keeps its weight
    assert downweight_network(30) == pytest.approx({"network": 0, "process": 1})


def count_trials(problem, function):
    problem = replace(problem, y=function(*problem.x.T)[:, None], options=regression.Options())
    return Counter(trial.name for trial in regression.fit(problem, Settings(0)).report.trials)


def test_matern_processes_get_no_more_time_when_a_network_is_far_better(build_data):
    counts = count_trials(build_data(90).problem, lambda a, b, c: np.sin(2 * (a + b + c)))
    assert counts["tune_matern"] <= 3 and not counts["retune_matern"]


def test_matern_processes_get_more_searches_when_they_lead(build_data):
    counts = count_trials(
        build_data(90).problem, lambda a, b, c: np.maximum(a + b - c, 0.5 * c - a) + np.abs(b - 0.3 * a)
    )
    assert counts["tune_matern"] >= 4 and counts["retune_matern"] >= 3


def test_learner_that_cannot_be_cross_validated_is_not_used(build_data):
    """A Matern process needs 20 rows, and a block leaves 16. Its optimistic score would otherwise win."""
    assert "tune_matern" not in count_trials(build_data(22).problem, lambda a, b, c: np.abs(a + b - c))


def test_exact_sparse_polynomial_ends_the_search(build_data):
    assert set(count_trials(build_data(90).problem, lambda a, b, c: a * b + c**2)) == {"refit_model"}
