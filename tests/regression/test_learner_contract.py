"""What every learner of the registry must do."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ot_ttn.model.grid import Grid
from ot_ttn.records import decode, encode
from ot_ttn.regression.ensemble import build_ensemble
from ot_ttn.regression.learners import LEARNERS, Task
from ot_ttn.regression.screening import search_learners
from ot_ttn.regression.training_set import Subset, TrainingSet
from ot_ttn.search import Settings, run_search

HOLDOUT = (0, 15)


@pytest.fixture(scope="module", params=LEARNERS, ids=lambda learner: learner.name)
def learner(request):
    return request.param


@pytest.fixture(scope="module")
def problem(learner, build_data):
    return next(
        data.problem for flag in (False, True) if learner.supports_data(data := build_data(60, has_gradients=flag))
    )


@cache
def search_models(learner, problem, holdout=HOLDOUT, start_states=()):
    """Return the learner's models, after those of the earlier stages."""
    attempts = {each.name: [0] for each in LEARNERS if each.stage < learner.stage or each is learner}
    task = Task(problem, Subset(0, holdout), 0.0)
    models, report = run_search(search_learners(task, attempts, {learner.name: start_states}), problem, Settings(0))
    assert not report.failures
    return [model for model in models if model.learner_name == learner.name]


def predict_values(model, x):
    return build_ensemble({"learner": [model]}, {"learner": 1.0}, np.array([-1.0, 1.0]))(x)


def compute_holdout_error(model, problem):
    return np.sqrt(np.mean((predict_values(model, problem.x) - problem.y[:, 0])[slice(*HOLDOUT)] ** 2))


def test_names_are_unique():
    assert len({learner.name for learner in LEARNERS}) == len(LEARNERS)


def test_models_predict_new_rows_about_as_well_as_they_claim(learner, problem):
    best = min(search_models(learner, problem), key=lambda model: model.error)
    assert best.error / 4 < compute_holdout_error(best, problem) < min(4 * best.error, 0.3)
    assert len(best.residuals) == 45 and np.sqrt(np.mean(best.residuals**2)) < 2 * best.error
    assert learner.count_searches(TrainingSet(problem, Subset(0))) >= 1


def test_search_is_reproducible_and_ignores_held_out_rows(learner, problem):
    y = problem.y.copy()
    y[slice(*HOLDOUT)] += 100
    for actual, expected in zip(
        search_models(learner, replace(problem, y=y)), search_models(learner, problem), strict=True
    ):
        assert_array_equal(predict_values(actual, problem.x), predict_values(expected, problem.x))


def test_refit_of_a_serialized_state_learns_the_new_rows(learner, problem):
    model = decode(encode(search_models(learner, problem)[0]))
    refit = learner.refit_model(TrainingSet(problem, Subset(0)), np.random.default_rng(0), model.state)
    assert len(refit.residuals) == 60 and refit.learner_name == learner.name
    assert compute_holdout_error(refit, problem) < compute_holdout_error(model, problem)


def test_search_continues_from_states(learner, problem):
    first = search_models(learner, problem)[0]
    later = min(search_models(learner, problem, (0, 0), (first.state,)), key=lambda model: model.error)
    assert compute_holdout_error(later, problem) < compute_holdout_error(first, problem)


def test_grid_values_equal_row_values_and_use_only_the_declared_inputs(learner, problem):
    model, rng = search_models(learner, problem)[0], np.random.default_rng(0)
    points, settings = rng.uniform(-1, 1, (4, 3)), rng.uniform(-1, 1, (5, 3))
    x = np.array([[point[0], *setting[1:]] for point in points for setting in settings])
    x[:, np.setdiff1d(range(3), model.predictor.inputs)] = np.nan
    assert_allclose(
        predict_values(model, Grid(points, settings, np.array([True, False, False]))),
        predict_values(model, x),
        atol=1e-9,
    )
