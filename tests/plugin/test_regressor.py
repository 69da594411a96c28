"""The scikit-learn estimator. `tests/benchmarks/handover.py` runs all of that library's checks, which take minutes."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import estimator_checks_generator

from ot_ttn import TreeTensorRegressor

QUICK = ("cloneable", "repr", "tags", "default_constructible", "set_params", "unfitted", "complex", "empty", "1sample")
CHECKS = [
    pair for pair in estimator_checks_generator(TreeTensorRegressor()) if any(w in pair[1].func.__name__ for w in QUICK)
]
X = pd.DataFrame(np.random.default_rng(0).random((40, 2)), columns=["load", "span"])


@pytest.mark.parametrize(("estimator", "check"), CHECKS, ids=[check.func.__name__ for _, check in CHECKS])
def test_quick_scikit_learn_checks(estimator, check):
    check(estimator)


def test_cross_val_score_accepts_estimator():
    assert cross_val_score(TreeTensorRegressor(random_state=0), X, X["load"] * X["span"] ** 2, cv=2).min() > 0.999999


def test_predicted_std_matches_noise():
    y = X["load"] + 0.1 * np.random.default_rng(1).normal(size=40)
    model = pickle.loads(pickle.dumps(TreeTensorRegressor(random_state=0).fit(X, y)))
    values, stds = model.predict(X, return_std=True)
    assert_allclose(values, X["load"], atol=0.15)
    assert 0.07 < np.median(stds) < 0.15 and stds.shape == (40,)
    assert list(model.result_.getInputSample().getDescription()) == ["load", "span"]


def test_polars_frame_with_text_counts_and_scalar_weight():
    rows = np.arange(36)
    frame = pl.DataFrame({"plies": 2 + rows % 6, "resin": np.where(rows < 18, "epoxy", "vinyl"), "flag": rows < 0})
    y = frame["plies"] + (frame["resin"] == "vinyl")
    model = TreeTensorRegressor(random_state=0).fit(frame, y, sample_weight=2.0)
    new = pl.DataFrame({"flag": [True, False], "resin": ["vinyl", "epoxy"], "plies": [7, 8]})
    values, std = model.predict(new, return_std=True)
    assert values[0] == pytest.approx(8)
    assert std[0] < 1e-3 and std[1] > 1
    with pytest.raises(ValueError, match="feature names"):
        model.predict(new.rename({"plies": "layers"}))


def test_failed_fit_leaves_the_estimator_unfitted():
    for model in (TreeTensorRegressor(), TreeTensorRegressor().fit(X, np.ones(40))):
        with pytest.raises(ValueError, match="negative"):
            model.fit(X, X["load"], sample_weight=-1.0)
        with pytest.raises(NotFittedError):
            model.predict(X)
