"""What every registered `Acquisition` must do."""

import math

import numpy as np
import openturns as ot
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import distance

from ot_ttn import goals
from ot_ttn.active import StudyOptions, StudyState, create_study
from ot_ttn.active.acquisition import ACQUISITIONS
from ot_ttn.plugin.active.simulator import create_input_sampler
from ot_ttn.plugin.inputs.marginals import tabulate_marginals

DISTRIBUTION = ot.Distribution(ot.JointDistribution([ot.Uniform(0, 1), ot.Uniform(2, 3)]))
SAMPLER = create_input_sampler(DISTRIBUTION, tabulate_marginals(DISTRIBUTION))
GOALS = [None, goals.Exceedance(0, -1, 4.0, True), goals.QuantileGoal(0, 0.99), goals.OptimumGoal(0, 1)]


def simulate(x):
    return (np.exp(x[:, 0]) + np.log(x[:, 1]) + 0.3 * x[:, 0] * x[:, 1])[:, None]


def create_empty_study(key):
    strategy, goal_type = key
    goal = next(goal for goal in GOALS if isinstance(goal, goal_type))
    return create_study(StudyState(SAMPLER, StudyOptions(budget=200, tolerance=1e-12), 0, goal), strategy)


def restore_study(key, events):
    study = create_empty_study(key)
    for event in events:
        study.state.record(*event)
    study.acquisition.update_surrogate()
    return study


def select_next_points(study, min_size=3):
    return study.acquisition.select_points(min_size, np.random.default_rng(0))


def assert_valid_batch(batch, study):
    assert len(batch.x) and batch.x.shape[1] == 2 and np.all((batch.x >= [0, 2]) & (batch.x <= [1, 3]))
    assert batch.importance_weights.shape == batch.is_test.shape == (len(batch.x),)
    assert np.all(np.isfinite(batch.importance_weights) & (batch.importance_weights > 0))
    assert len(study.state.log.find_new_rows(batch.x)) == len(batch.x)


@pytest.fixture(scope="module", params=ACQUISITIONS, ids=[factory.__name__ for factory in ACQUISITIONS.values()])
def key(request):
    return request.param


@pytest.fixture(scope="module")
def advanced_study(key):
    """A study with at least 30 evaluations and a current surrogate. Tests that change a study restore a copy of it."""
    study = create_empty_study(key)
    while len(study.state.log.evaluations) < 30 or study.state.queue:
        x = study.ask(None if study.state.queue else 12)
        study.tell(x, simulate(x))
    study.acquisition.update_surrogate()
    return study


def test_initial_design_needs_no_surrogate(key):
    study = restore_study(key, [])
    assert study.acquisition.estimate_precision() == math.inf
    assert_valid_batch(batch := select_next_points(study), study)
    assert len(batch.x) >= study.acquisition.get_initial_size()


def test_selected_points_are_new_and_in_the_support(advanced_study):
    assert_valid_batch(select_next_points(advanced_study), advanced_study)
    assert_valid_batch(advanced_study.acquisition.select_exploration_points(np.random.default_rng(0)), advanced_study)


def test_precision_is_estimated_once_there_is_a_surrogate(advanced_study):
    assert 0 <= advanced_study.acquisition.estimate_precision() < 0.5


def test_events_alone_determine_the_next_points(key, advanced_study):
    restored = restore_study(key, advanced_study.state.events)
    assert_allclose(select_next_points(restored).x, select_next_points(advanced_study).x)


def test_pending_points_are_not_selected_again(key, advanced_study):
    study = restore_study(key, advanced_study.state.events)
    pending_x = select_next_points(study).x[:1]
    study.state.record("planned", pending_x, np.ones(1), np.zeros(1, bool))
    study.state.record("asked", 1)
    assert distance.cdist(select_next_points(study).x, pending_x).min(initial=1) > 1e-3


def test_final_fit_is_accurate_and_changes_no_point(key, advanced_study):
    study = restore_study(key, advanced_study.state.events)
    expected_x, event_count = select_next_points(study).x, len(study.state.events)
    final, x = study.acquisition.finalize_fit(), SAMPLER.draw_points(500, np.random.default_rng(1))
    assert final.weights.shape == (len(study.state.log.get_successful()),)
    assert final.weights.mean() == pytest.approx(1)
    assert np.std(final.fit.surrogate(x) - simulate(x)) < 0.05 * simulate(x).std()
    assert_array_equal(select_next_points(study).x, expected_x)
    assert len(study.state.events) == event_count


def test_outliers_are_informative_on_at_most_one_side(advanced_study):
    """Otherwise no diverged evaluation would ever count as failed."""
    y = np.append([-1e9, 1e9], np.linspace(2, 4, 20))[:, None]
    mask = advanced_study.acquisition.find_informative_outliers(y)
    assert mask.shape == (22,) and not mask[:2].all()
