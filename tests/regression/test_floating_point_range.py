"""Data near the limits of floats. NumPy's warnings are errors in all the tests."""

import numpy as np
import openturns as ot
import pytest

import ot_ttn
from ot_ttn.data.dependence import find_dependent_columns
from ot_ttn.model.alignment import Alignment
from ot_ttn.regression.curve_registration import fit_warps

X = np.random.default_rng(0).random((20, 2))
Y = X[:, :1] + 2 * X[:, :1] * X[:, 1:]


def test_warp_beyond_the_grid_does_not_overflow():
    knots = np.arange(81.0)
    alignment = Alignment(np.arange(20.0, 61), None, 1e8 * np.tanh((knots[None] - 40) / 2))
    curves = alignment(np.array([[18.0], [-18.0], [3.3]]))  # the grid reaches 10 from the guesses
    actual = fit_warps(alignment, curves, np.zeros(3), 1.0)
    assert actual == pytest.approx([10, -10, 3.3], abs=0.21)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_output_variance_out_of_range_is_refused(scale):
    with pytest.raises(ValueError, match=r"'y1' has a standard deviation of .* change its units"):
        ot_ttn.TreeTensorAlgorithm(X, np.hstack([Y, scale * Y]))


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_scale_of_inputs_does_not_make_them_dependent(scale):
    assert find_dependent_columns(scale * X, np.ones(len(X))) == ()


def test_field_may_decay_to_subnormal_numbers(learn):
    result = learn(X, Y * np.exp(-np.linspace(0, 740, 200)), ot.JointDistribution([ot.Uniform(0, 1)] * 2))
    assert "overall error" in str(result) and max(result.getErrorEstimate()[:80]) < 1e-9
    assert ot_ttn.TreeTensorSobolIndices(result).getAggregatedFirstOrderIndices()[0] == pytest.approx(0.75)
