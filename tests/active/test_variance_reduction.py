"""The rank-one updates of the greedy selection, against dense linear algebra."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from ot_ttn.active.variance_reduction import select_greedily, whiten_features


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 10**6))
def test_greedy_selection_matches_the_dense_posterior(seed):
    rng = np.random.default_rng(seed)
    observed, pool = 30 * rng.normal(size=(7, 4)), 30 * rng.normal(size=(7, 25))
    features = whiten_features(observed, pool)
    selected = select_greedily(features, features @ features.T, np.ones(25), 6)

    def compute_total_variance(rows):
        design = np.hstack([observed, pool[:, rows]])
        return np.trace(pool.T @ np.linalg.solve(np.eye(7) + design @ design.T, pool))

    for step, actual in enumerate(selected):
        remaining = set(range(25)) - set(selected[:step])
        assert actual == min(remaining, key=lambda row: compute_total_variance([*selected[:step], row]))
