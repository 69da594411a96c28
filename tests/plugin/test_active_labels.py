"""Labelled columns in the `initial` runs and in `tell`, and the mapping from labels to levels."""

import pickle

import numpy as np
import openturns as ot
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from ot_ttn import ActiveTreeTensorAlgorithm, TreeTensorAlgorithm, TreeTensorDistributionFactory

MATERIALS = ["lead", "oak", "steel"]
X = pd.DataFrame({"span": np.linspace(1, 2, 12), "material": MATERIALS * 4})
Y = X["span"] + np.arange(12) % 3
SUBSET = X["material"] != "lead"


def build_distribution(levels=(0, 1, 2)):
    return ot.JointDistribution([ot.Uniform(1, 2), ot.FiniteDiscreteDistribution([[level] for level in levels])])


def test_labels_reach_the_result_through_checkpoint_and_pickle(tmp_path):
    path = tmp_path / "study"
    ActiveTreeTensorAlgorithm(None, build_distribution(), initial=(X[:9], Y[:9]), checkpoint=path, seed=0)
    resumed = ActiveTreeTensorAlgorithm(None, build_distribution(), checkpoint=path)
    resumed.tell(X.iloc[10, ::-1], Y[10])
    content = pickle.dumps(resumed)
    path.unlink()
    learner = pickle.loads(content)
    learner.tell([X["span"][11], "steel"], Y[11])
    result = learner.getResult()
    assert result.getLabels() == {"material": MATERIALS}
    assert_array_equal(result.getInputSample()[-2:, 1], [[1], [2]])
    assert result.getMetaModel()([1.5, "steel"])[0] == pytest.approx(3.5, abs=1e-3)


def test_checkpoint_with_another_label_order_is_refused(tmp_path):
    ActiveTreeTensorAlgorithm(None, build_distribution(), initial=(X, Y), checkpoint=tmp_path / "study")
    reordered = X.astype({"material": pd.CategoricalDtype(MATERIALS[::-1])})
    with pytest.raises(ValueError, match="checkpoint has the labels"):
        ActiveTreeTensorAlgorithm(None, build_distribution(), initial=(reordered, Y), checkpoint=tmp_path / "study")


@pytest.mark.parametrize(
    "read_labelled_data",
    [
        TreeTensorAlgorithm,
        lambda X, Y, distribution: TreeTensorAlgorithm(X, Y).setDistribution(distribution),
        lambda X, Y, distribution: ActiveTreeTensorAlgorithm(None, distribution, initial=(X, Y)),
        lambda X, Y, distribution: ActiveTreeTensorAlgorithm(None, distribution).tell(X, Y),
    ],
)
def test_ambiguous_label_positions_are_refused(read_labelled_data):
    for subset in (X[SUBSET], X[SUBSET].astype({"material": "category"})):
        with pytest.raises(ValueError, match=r"\['oak', 'steel'\].*levels \[0, 1, 2\].*ambiguous"):
            read_labelled_data(subset, Y[SUBSET], build_distribution())
    with pytest.raises(ValueError, match="must be discrete"):
        read_labelled_data(X, Y, ot.Normal(2))
    read_labelled_data(X.astype({"material": pd.CategoricalDtype(MATERIALS)})[SUBSET], Y[SUBSET], build_distribution())


def test_labels_that_contradict_pending_points_are_refused():
    learner = ActiveTreeTensorAlgorithm(None, build_distribution(), seed=0)
    span, positions = np.array(learner.ask(12)).T
    material = pd.Categorical.from_codes(positions.astype(int), MATERIALS[::-1])
    with pytest.raises(ValueError, match="is a pending point that has position"):
        learner.tell(pd.DataFrame({"span": span, "material": material.astype(str)}), span)
    learner.tell(pd.DataFrame({"span": span, "material": material}), span)
    assert learner.getPendingSample().getSize() == 0


def test_learned_distribution_sets_the_positions():
    distribution = TreeTensorDistributionFactory(seed=0).build(pd.concat([X, X.assign(span=X["span"] + 0.01)]))
    learner = ActiveTreeTensorAlgorithm(None, distribution, initial=(X[SUBSET].iloc[:, ::-1], Y[SUBSET]))
    log = learner._state.log
    assert_array_equal(log.stack_inputs(log.get_successful())[:, 1], [1, 2] * 4)
    algorithm = TreeTensorAlgorithm(X[SUBSET].iloc[:, ::-1], Y[SUBSET])
    algorithm.setDistribution(distribution)
    assert_array_equal(algorithm.getInputSample()[:, 1], [[1], [2]] * 4)
