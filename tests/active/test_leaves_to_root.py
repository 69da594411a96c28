"""Higher-order PCA and pairing, on functions of known ranks."""

import numpy as np
import openturns as ot
import pytest

from ot_ttn.active import StudyOptions, StudyState, create_study
from ot_ttn.plugin.inputs.marginals import tabulate_marginal
from ot_ttn.sampling import InputSampler

UNIFORM = tabulate_marginal(ot.Uniform())


def run_passes(model, dimension, options):
    """Return the log, and the network of the last pass with its error, without the regression that ends a study."""
    sampler = InputSampler((UNIFORM,) * dimension)
    study = create_study(StudyState(sampler, options, 0), "leaves_to_root")
    while len(x := study.ask()):
        study.tell(x, model(x).reshape(len(x), -1))
    x, surrogate = sampler.draw_points(2000, np.random.default_rng(1)), study.acquisition.network.surrogate
    y = model(x).reshape(len(x), -1)
    errors = np.sqrt(np.nanmean((surrogate(x) - y) ** 2, axis=0)) / np.nanstd(y, axis=0)
    return study.state.log, surrogate.submodels[0].network, errors.max()


def test_sine_of_a_sum_has_rank_two():
    log, network, error = run_passes(lambda x: np.sin(x.sum(axis=1)), 6, StudyOptions(tolerance=1e-6))
    assert error < 3e-6 and set(network.ranks[:-1]) == {2} and log.used_budget < 300
    assert len(np.unique(log.stack_inputs(log.evaluations), axis=0)) == log.used_budget


def test_pairing_finds_the_inputs_that_interact():
    pairs = [(0, 3), (1, 5), (2, 4)]

    def model(x):
        return sum(np.exp(x[:, a] * x[:, b]) for a, b in pairs)

    _, network, error = run_passes(model, 6, StudyOptions(tolerance=1e-2))
    assert {frozenset(pair) for pair in pairs} <= set(network.tree.groups) and error < 3e-2


@pytest.mark.parametrize("dimension", [1, 3])
def test_several_outputs_on_any_scale(dimension):
    def model(x):
        return np.column_stack([1e9 * np.cos(x[:, 0]), 1e-9 * x.prod(axis=1)])

    assert run_passes(model, dimension, StudyOptions(tolerance=1e-5))[2] < 3e-5


def test_failure_region_is_avoided():
    def model(x):
        return np.where(x[:, 0] > 0.6, np.nan, np.exp(x.sum(axis=1)))

    log, _, error = run_passes(model, 3, StudyOptions(400, 1e-4))
    assert log.get_failed() and error < 1e-3
