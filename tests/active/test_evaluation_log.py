"""Matching responses to requests."""

import numpy as np
import openturns as ot
from hypothesis import given, settings
from hypothesis import strategies as st

from ot_ttn.active import EvaluationLog
from ot_ttn.plugin.inputs.marginals import tabulate_marginal
from ot_ttn.sampling import InputSampler

MARGINALS = tuple(map(tabulate_marginal, [ot.Uniform(-np.pi, np.pi), ot.Normal(1e11, 1e10), ot.Uniform(1e-9, 2e-9)]))


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.sampled_from(["%.3g", "%.4e", "%g", "%.17g"]))
def test_rounded_responses_match_their_requests(seed, number_format):
    rng, log = np.random.default_rng(seed), EvaluationLog(MARGINALS)
    points = InputSampler(MARGINALS).draw_pool(30, rng)[0]
    for point in points:
        log.add_request(point, 1.0, False)
    for row in rng.permutation(np.tile(np.arange(30), 2)):
        rounded = np.array([float(number_format % value) for value in points[row]])
        assert not log.add_response(rounded, np.array([row + 0.0]), "")
    assert [evaluation.y[0] for evaluation in log.evaluations] == list(range(30)) and log.used_budget == 30
    assert np.abs(log.stack_inputs(log.evaluations)[:, 0]).max() <= np.pi


def test_nearby_point_matches_no_request():
    log = EvaluationLog((tabulate_marginal(ot.Uniform()),) * 2)
    log.add_request(np.array([0.123456, 0.654321]), 1.0, False)
    for point in ([0.123956, 0.654321], [0.0, 1.0]):
        log.add_response(np.array(point), np.ones(1), "")
    assert len(log.get_pending()) == 1 and len(log.get_successful()) == 2
