"""Tables with columns of text, booleans and categories."""

import pickle

import numpy as np
import openturns as ot
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import ot_ttn

STIFFNESS = {"steel": 210.0, "oak": 11.0, "<glass>": 70.0, "lead": 16.0}


def create_table(size, seed=0):
    rng = np.random.default_rng(seed)
    columns = {
        "span": rng.uniform(1, 2, size),
        "material": rng.choice(list(STIFFNESS), size),
        "fixed": rng.random(size) < 0.5,
    }
    return pd.DataFrame(columns)


def compute_sag(X):
    return (X["span"] ** 2 / X["material"].map(STIFFNESS).astype(float) + X["fixed"]).rename("sag")


def fit_result(X, Y, distribution=None):
    (algorithm := ot_ttn.TreeTensorAlgorithm(X, Y, distribution, seed=0)).run()
    return algorithm.getResult()


@pytest.fixture(scope="module")
def result():
    return fit_result(create_table(80), compute_sag(create_table(80)))


def test_predictions_take_labels_in_any_form(result, tmp_path):
    result.save(tmp_path / "result.ttn")
    X, metamodel = create_table(30, 1), pickle.loads(pickle.dumps(ot_ttn.load(tmp_path / "result.ttn").getMetaModel()))
    for form in (
        X,
        X.iloc[:, ::-1],
        X.astype({"material": "category"}),
        X.convert_dtypes(),
        X.values,
        X.values.tolist(),
    ):
        assert_allclose(metamodel(form).asDataFrame()["sag"], compute_sag(X), atol=1e-7)
    position = result.getLabels()["material"].index("oak")
    assert metamodel([1.5, "oak", True]) == metamodel([1.5, position, 1]) == metamodel(pd.Series([1.5, "oak", True]))
    assert_allclose(result.computePredictionInterval(X)[0], compute_sag(X).to_frame(), atol=1e-3)
    with pytest.raises(ValueError, match="'tin', which is not one of"):
        metamodel([1.5, "tin", True])


def test_labels_and_names_reach_summaries_graphs_and_pandas(result):
    assert "<glass>, lead, oak, steel" in str(result)
    panel = result.drawMainEffects().getGraph(0, 0)
    assert list(panel.getDrawables()[-1].getTextAnnotations()) == ["False", "True"]
    totals = ot_ttn.TreeTensorSobolIndices(result).getTotalOrderIndices()
    assert pd.Series(totals, totals.getDescription()).idxmax() == "fixed"


def test_distribution_levels_follow_category_order():
    X = create_table(60).astype({"material": pd.CategoricalDtype(list(STIFFNESS))})
    materials = ot.FiniteDiscreteDistribution([[0], [1], [2], [3]], [0.7, 0.1, 0.1, 0.1])
    distribution = ot.JointDistribution([ot.Bernoulli(0.5), materials, ot.Uniform(1, 2)])
    distribution.setDescription(["fixed", "material", "span"])
    assert fit_result(X, compute_sag(X), distribution).getMean()[0] == pytest.approx(
        0.5 + 7 / 3 * (0.7 / 210 + 0.1 / 11 + 0.1 / 70 + 0.1 / 16)
    )
    with pytest.raises(ValueError, match="must be discrete"):
        ot_ttn.TreeTensorAlgorithm(X, compute_sag(X), ot.Normal(3))


def test_learned_distribution_keeps_labels():
    X = create_table(400)
    X["span"] += X["material"] == "oak"
    distribution = pickle.loads(pickle.dumps(ot_ttn.TreeTensorDistributionFactory(seed=0).build(X)))
    assert distribution.getConditionalDistribution("material", "oak").getMean()[0] == pytest.approx(2.5, abs=0.1)
    assert distribution.getMarginal("material").computePDF("oak") == pytest.approx(
        np.mean(X["material"] == "oak"), abs=0.01
    )
    assert distribution.computePDF(X[:1])[0, 0] == distribution.computePDF(X.values[0].tolist()) > 0
    subset = X[X["material"] != "<glass>"][:40]
    assert ot_ttn.TreeTensorAlgorithm(subset, compute_sag(subset), distribution).getInputSample().getMin()[1] == 1


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (["steel", "Steel ", "oak"] * 20, "one spelling"),
        (["steel", "", "oak"] * 20, "empty label"),
        (["steel", None, "oak"] * 20, "missing"),
        (["1.5", "n/a", "2"] * 20, "real numbers"),
        (["1,5", "2,5", "3"] * 20, "real numbers"),
        ([f"run {k}" for k in range(60)], "identifier"),
    ],
)
def test_ambiguous_text_is_rejected(column, message):
    with pytest.raises(ValueError, match=message):
        ot_ttn.TreeTensorAlgorithm(create_table(60).assign(material=column), np.arange(60.0))
