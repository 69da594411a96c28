"""The algorithm from end to end, with the real learner."""

import numpy as np
import openturns as ot
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from openturns.usecases.ishigami_function import IshigamiModel

import ot_ttn

X = np.random.default_rng(0).uniform(-1, 1, (30, 2))
Y = X[:, 0] + X[:, 0] * X[:, 1]


def fit_result(*arguments, **keywords):
    algorithm = ot_ttn.TreeTensorAlgorithm(*arguments, **keywords)
    algorithm.run()
    return algorithm.getResult()


def test_ishigami_indices_from_200_rows():
    case = IshigamiModel()
    ot.RandomGenerator.SetSeed(0)
    design = case.distribution.getSample(200)
    indices = ot_ttn.TreeTensorSobolIndices(fit_result(design, case.model(design), case.distribution))
    assert_allclose(indices.getFirstOrderIndices(), [case.S1, case.S2, case.S3], atol=1e-4)
    assert_allclose(indices.getTotalOrderIndices(), [case.ST1, case.ST2, case.ST3], atol=1e-4)
    assert indices.getSobolIndex([0, 2]) == pytest.approx(case.S13, abs=1e-4)


def test_model_depends_only_on_seed_and_rows():
    ot.RandomGenerator.SetSeed(5)
    distribution = ot.JointDistribution([ot.Uniform()] * 2)
    distribution.setDescription(["E", "F"])
    first = fit_result(ot.Sample(X), np.ones(30) / 30, Y, distribution)
    frame = pd.DataFrame({"F": [*X[:, 1], 0], "E": [*X[:, 0], 0]})
    second = fit_result(
        frame, pd.Series([*Y, np.nan], name="dev"), distribution, weights=[1] * 30 + [0], seed=first.getSeed()
    )
    assert_array_equal(second.getMetaModel()(2 * X), first.getMetaModel()(2 * X))
    assert list(second.getMetaModel().getDescription()) == ["E", "F", "dev"]
    assert ot_ttn.TreeTensorSobolIndices(second).getSobolIndex("E", "dev") == pytest.approx(0.75)
    ot.RandomGenerator.SetSeed(5)
    assert f"seed={first.getSeed()}" in repr(ot_ttn.TreeTensorAlgorithm(X, Y))


def test_dependent_inputs():
    distribution = ot.Normal([0, 0], ot.CovarianceMatrix([[1, 0.5], [0.5, 1]]))
    ot.RandomGenerator.SetSeed(0)
    x = np.array(distribution.getSample(40))
    result = fit_result(x, x.sum(axis=1), distribution)
    assert result.getMetaModel()([1.0, 2.0])[0] == pytest.approx(3)
    assert result.getCovariance()[0, 0] == pytest.approx(3, rel=0.01)
    assert ot_ttn.TreeTensorSobolIndices(result).getSobolIndex(0) == pytest.approx(0.75, abs=0.01)


def test_dependent_columns_without_distribution():
    x = np.column_stack([X[:, 0], 2 * X[:, 0] + 1])
    result = fit_result(x, x[:, 0] ** 2 + x[:, 1])
    assert result.getMetaModel()([0.25, 1.5])[0] == pytest.approx(1.5625, abs=1e-4)
    assert result.getMean()[0] == pytest.approx(np.mean(x[:, 0] ** 2 + x[:, 1]), abs=1e-4)


def test_script_without_main_guard_runs_once(run_script):
    printed = run_script("""
import multiprocessing, ot_ttn
print("start")
ot_ttn.TreeTensorAlgorithm(range(12), [k * k for k in range(12)]).run()
print(multiprocessing.active_children())
""")
    assert printed.split() == ["start", "[]"]
