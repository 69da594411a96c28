"""The L2-contrast estimator against known densities."""

import pickle

import numpy as np
import openturns as ot
import pytest

import ot_ttn

CUBE = ot.JointDistribution([ot.Uniform(0, 1)] * 4)
PAIRS = ot.BlockIndependentCopula([ot.FarlieGumbelMorgensternCopula(1.0), ot.FarlieGumbelMorgensternCopula(-1.0)])
MIXED = [0, 2, 1, 3]


def test_tree_and_ranks_are_recovered():
    """Each pair has rank 2, and the pairs are independent."""
    ot.RandomGenerator.SetSeed(0)
    rows = np.array(PAIRS.getSample(8000))[:, MIXED]
    density = ot_ttn.estimate_l2_density(rows, CUBE, basis=ot_ttn.Polynomials(4), seed=0)
    network = density.ratio.network
    assert {frozenset({0, 2}), frozenset({1, 3})} < set(network.tree.groups)
    assert network.ranks == (2, 2, 2, 2, 1, 1, 1)
    points = np.array(ot.SobolSequence(4).generate(4096))
    values = np.ravel(density(points))
    assert values.mean() == pytest.approx(1, abs=0.005)
    assert np.std(values - np.ravel(PAIRS.computePDF(points[:, MIXED]))) < 0.07
    assert isinstance(density, ot.Function) and not isinstance(density, ot.Distribution)
    assert pickle.loads(pickle.dumps(density))(points[0]) == density(points[0])


def test_default_reference_with_weights():
    ot.RandomGenerator.SetSeed(0)
    reference = ot.Normal([0, 0], ot.CovarianceMatrix([[1, 0.5], [0.5, 1]]))
    proposal = ot.Normal([0, 0], [1.3, 1.3])
    rows = proposal.getSample(10_000)
    rows.setDescription(["a", "b"])
    density = ot_ttn.estimate_l2_density(rows, weights=np.divide(reference.computePDF(rows), proposal.computePDF(rows)))
    points = reference.getSample(1000)
    assert np.median(np.abs(np.divide(density(points), reference.computePDF(points)) - 1)) < 0.12
    assert list(density.getInputDescription()) == ["a", "b"]


@pytest.mark.parametrize(
    ("rows", "reference", "message"),
    [(np.full((20, 4), 2.0), CUBE, "outside"), (np.zeros((20, 4)), PAIRS, "independent"), (np.eye(4), CUBE, "10 rows")],
)
def test_invalid_input_is_rejected(rows, reference, message):
    with pytest.raises(ValueError, match=message):
        ot_ttn.estimate_l2_density(rows, reference)
