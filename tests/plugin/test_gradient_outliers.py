"""Derivatives that contradict the values are masked and named; correct ones are kept."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ot_ttn import TreeTensorAlgorithm
from ot_ttn.plugin.inputs.reading import read_training

X = np.random.default_rng(0).random((25, 3))


def evaluate_model(a, b, c):
    return np.exp(a * b) + a * np.sin(3 * c)


def compute_gradients(model, x):
    return np.stack([(model(*(x + step).T) - model(*(x - step).T)) / 2e-7 for step in 1e-7 * np.eye(3)], axis=1)


def scale_gradients(index, factor):
    gradients = compute_gradients(evaluate_model, X)
    gradients[index] *= factor
    return gradients


FAULTS = [
    (np.s_[:, 0], 0, r"in column 0 \('X0'\) contradict"),
    (np.s_[:, 1], 0, r"in column 1 \('X1'\) contradict"),
    (np.s_[:, 1], 1.3, r"in column 1 \('X1'\) contradict"),
    (np.s_[7], 1000, "at row 7 contradict"),
    (np.s_[7], -1, "at row 7 contradict"),
    (np.s_[[3, 7, 9]], 100, "at rows 3, 7, 9 contradict"),
]


@pytest.mark.parametrize(("index", "factor", "message"), FAULTS)
def test_wrong_rows_and_columns_are_masked(index, factor, message):
    with pytest.warns(UserWarning, match=message):
        data = read_training(X, evaluate_model(*X.T), gradients=scale_gradients(index, factor))
    assert_array_equal(data.gradients[..., 0], scale_gradients(index, np.nan))


def test_warning_counts_rows_of_weight_zero():
    with pytest.warns(UserWarning, match="at row 7 contradict"):
        read_training(X, evaluate_model(*X.T), weights=np.arange(25) > 1, gradients=scale_gradients(np.s_[7], 1000))


def test_any_of_many_outputs_is_checked():
    y = np.outer(evaluate_model(*X.T), np.ones(40))
    gradients = np.repeat(compute_gradients(evaluate_model, X)[..., None], 40, axis=2)
    gradients[..., 33] *= -1
    with pytest.raises(ValueError, match="gradients of y33 disagree"):
        read_training(X, y, gradients=gradients)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("model", "x"),
    [
        (evaluate_model, X),
        (lambda a, b, c: np.abs(a - b) + c, X),
        (lambda a, b, c: a + 2 * b, X),
        (lambda a, b, c: a * b**3 / c, np.random.default_rng(17).lognormal(0, 1, (25, 3))),
        (lambda a, b, c: np.maximum(0, a + b - 1.5) + 0.2 * c, np.random.default_rng(17).random((15, 3))),
    ],
    ids=["smooth", "kink", "inactive input", "heavy tail", "hinge"],
)
def test_correct_gradients_are_kept(model, x):
    gradients = compute_gradients(model, x)
    assert_array_equal(read_training(x, model(*x.T), gradients=gradients).gradients[..., 0], gradients)


@pytest.mark.slow
@pytest.mark.parametrize(("index", "factor", "message"), FAULTS)
def test_fit_with_wrong_gradients_is_no_worse_than_without(index, factor, message):
    with pytest.warns(UserWarning, match=message):
        algorithm = TreeTensorAlgorithm(X, evaluate_model(*X.T), gradients=scale_gradients(index, factor), seed=0)
    algorithm.run()
    x = np.random.default_rng(1).random((2000, 3))
    y = evaluate_model(*x.T)
    assert np.sqrt(np.mean((np.ravel(algorithm.getResult().getMetaModel()(x)) - y) ** 2)) < 0.021 * y.std()
