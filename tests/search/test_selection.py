import math

import numpy as np
import pytest

from ot_ttn.search.selection import metric_entropy, sample_size_bound, slope_heuristic
from ot_ttn.tensor import Network, Tree

NETWORK = Network.random(Tree.linear(3), (4, 5, 6), 2, np.random.default_rng(0))  # 42 entries on 5 nodes


def test_slope_heuristic_recovers_signal_dimension():
    coefficients = np.random.default_rng(0).normal(size=400)
    coefficients[:12] += 10
    sizes = np.arange(1, 301)
    assert sizes[slope_heuristic([np.sum(coefficients[size:] ** 2) for size in sizes], sizes)] in range(12, 16)


def test_metric_entropy():
    assert metric_entropy(NETWORK, 0.1, bound=2) == pytest.approx(42 * math.log(600))


def test_sample_size_is_minimal_for_concentration_inequality():
    excess, contrast, lipschitz = 0.1, 2.0, 3.0
    t = excess / (4 * contrast)
    log_cover = metric_entropy(NETWORK, t * contrast / (2 * lipschitz))
    size = sample_size_bound(NETWORK, excess, 0.05, contrast_bound=contrast, lipschitz=lipschitz)
    assert math.log(2) + log_cover - size * t**2 / 2 <= math.log(0.05) < math.log(2) + log_cover - (size - 1) * t**2 / 2


def test_invalid_failure_probability_is_rejected():
    with pytest.raises(ValueError, match="probability"):
        sample_size_bound(NETWORK, 0.1, 1.5)
