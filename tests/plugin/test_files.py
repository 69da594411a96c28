"""Saved files: they round-trip, stay small, are never half written, and hold no code."""

import zlib
from dataclasses import replace

import numpy as np
import openturns as ot
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ot_ttn
from ot_ttn import records
from ot_ttn.plugin.inputs.marginals import tabulate_marginals
from ot_ttn.plugin.metamodel.stored_distribution import EXACT, restore_distribution, store_distribution
from ot_ttn.search.trial import Report, TrialRecord
from ot_ttn.storage import files, schemas

POINT = [0.3, 1.1, 2.0]
HEADER_SIZE = len(files.SIGNATURE) + 4


@pytest.fixture
def saved_path(polynomial_result, tmp_path):
    polynomial_result.save(tmp_path / "model.ttn")
    return tmp_path / "model.ttn"


def read_content(path):
    return records.decode(zlib.decompress(path.read_bytes()[HEADER_SIZE:]), schemas.build_record)[1]


def test_round_trip(polynomial_result, saved_path):
    loaded = ot_ttn.load(str(saved_path))
    assert str(loaded) == str(polynomial_result)
    assert_array_equal(loaded.getMetaModel().hessian(POINT), polynomial_result.getMetaModel().hessian(POINT))
    for getter in ("getInputSample", "getOutputSample", "getErrorEstimate", "getErrorHistory", "getDistribution"):
        assert getattr(loaded, getter)() == getattr(polynomial_result, getter)()
    first = saved_path.read_bytes()
    loaded.save(saved_path)
    assert saved_path.read_bytes() == first
    assert len(first) < 2 * (100 * 5 + loaded.getComplexity()) * 8 + 50_000


def test_conditional_expectation_round_trips(polynomial_result, saved_path):
    conditional = polynomial_result.getConditionalExpectation([2, 0])
    conditional.save(saved_path)
    assert str(ot_ttn.load(saved_path)) == str(conditional)


def test_failed_write_preserves_old_file(polynomial_result, saved_path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError("no space left")

    before = saved_path.read_bytes()
    monkeypatch.setattr(files.os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="no space"):
        polynomial_result.getMarginal(0).save(saved_path)
    assert saved_path.read_bytes() == before
    assert list(saved_path.parent.iterdir()) == [saved_path]


def test_save_follows_symlink_and_preserves_permissions(polynomial_result, saved_path):
    saved_path.chmod(0o600)
    (link := saved_path.with_name("link")).symlink_to(saved_path)
    polynomial_result.getMarginal(0).save(link)
    assert link.is_symlink()
    assert len(ot_ttn.load(saved_path).getMean()) == 1
    assert saved_path.stat().st_mode & 0o777 == 0o600


def test_foreign_and_newer_files_are_rejected(saved_path):
    valid = saved_path.read_bytes()
    newer = files.SIGNATURE + (files.VERSION + 1).to_bytes(4, "little") + valid[HEADER_SIZE:]
    for data, message in [(b"", "not a file saved"), (b"E,F,L\n1,2,3\n" * 9, "not a file saved"), (newer, "upgrade")]:
        saved_path.write_bytes(data)
        with pytest.raises(ValueError, match=message):
            ot_ttn.load(saved_path)
    files.save_object(saved_path, "spreadsheet", 1)
    with pytest.raises(ValueError, match="unknown kind"):
        ot_ttn.load(saved_path)


def test_truncated_and_modified_files_are_rejected(saved_path):
    valid, rng = saved_path.read_bytes(), np.random.default_rng(0)
    offsets = [*range(2 * HEADER_SIZE), *rng.integers(len(valid), size=150), *range(len(valid) - 4, len(valid))]
    flipped = [valid[:k] + bytes([valid[k] ^ 0xFF]) + valid[k + 1 :] for k in offsets]
    for data in [*(valid[:k] for k in offsets), *flipped, valid + b"\0"]:
        saved_path.write_bytes(data)
        with pytest.raises(ValueError, match=r"damaged|newer"):
            ot_ttn.load(saved_path)


def test_invalid_content_with_valid_checksum_is_rejected_or_harmless(saved_path):
    valid, rejected_count = read_content(saved_path), 0
    expected = ot_ttn.load(saved_path).getMetaModel()(POINT)
    for name in valid:
        for invalid_value in (None, -1, "x", (), np.full((2, 2), np.nan), np.array([10**9]), {"law": "Normal"}):
            files.save_object(saved_path, "regression", valid | {name: invalid_value})
            try:
                result = ot_ttn.load(saved_path)
            except ValueError as error:
                rejected_count += "damaged" in str(error)
            else:
                assert result.getMetaModel()(POINT) == expected
                assert "dev" in str(result)
    assert rejected_count > 100


@pytest.mark.parametrize("name", ["PythonDistribution", "Study", "SymbolicFunction", "CompositeDistribution", "Point"])
def test_only_parametric_distributions_are_built(saved_path, name):
    files.save_object(
        saved_path,
        "regression",
        read_content(saved_path) | {"law": {"law": name, "dimension": 1, "parameters": np.ones(1)}},
    )
    with pytest.raises(ValueError, match="set by its parameters"):
        ot_ttn.load(saved_path)


CORRELATED = ot.CorrelationMatrix([[1, 0.5], [0.5, 1]])
NATIVE_DISTRIBUTIONS = [
    ot.Normal([1, 2], [3, 4], CORRELATED),
    ot.Normal(3),
    ot.Student(5, [0, 1], [1, 2], CORRELATED),
    ot.Dirichlet([2, 3, 4]),
    ot.JointDistribution([ot.Beta(2, 3, 1e10, 2e10), ot.Gumbel()], ot.ClaytonCopula(2)),
    ot.JointDistribution(
        [ot.Uniform()] * 4, ot.BlockIndependentCopula([ot.NormalCopula(CORRELATED), ot.FrankCopula(3)])
    ),
    ot.JointDistribution([ot.Dirac(1.5), ot.Binomial(2, 0.5), ot.Poisson(3), ot.Bernoulli(0.2)]),
    ot.ParametrizedDistribution(ot.LogNormalMuSigma(30, 9, 15)),
    ot.TruncatedDistribution(ot.Gumbel(1013, 558), 0, ot.TruncatedDistribution.LOWER),
    ot.TruncatedNormal(0, 1, -1, 2),
    ot.Triangular(49, 50, 52),
    ot.Histogram([0, 1, 3], [0.4, 0.6]),
    ot.Mixture([ot.Normal(), ot.Uniform(2, 3)], [0.3, 0.7]),
    ot.KernelMixture(ot.Normal(), [0.5], ot.Sample([[0], [1], [3]])),
    ot.FiniteDiscreteDistribution([[0, 1], [1, 0], [2, 2]], [0.2, 0.3, 0.5]),
]


@pytest.mark.parametrize("distribution", NATIVE_DISTRIBUTIONS, ids=lambda distribution: distribution.getClassName())
def test_native_distributions_are_stored_exactly(distribution):
    distribution = ot.Distribution(distribution)
    stored, fidelity = store_distribution(distribution, tabulate_marginals(distribution))
    rebuilt, sample = (
        restore_distribution(records.decode(records.encode(stored)), distribution.getDimension()),
        distribution.getSample(20),
    )
    assert fidelity == EXACT
    assert_allclose(rebuilt.computePDF(sample), distribution.computePDF(sample), rtol=1e-12)


class PythonWrapper(ot.PythonDistribution):
    """A distribution defined in Python."""

    def __init__(self, distribution):
        super().__init__(distribution.getDimension())
        self.distribution = distribution

    def computeCDF(self, x):
        return self.distribution.computeCDF(x)

    def computePDF(self, x):
        return self.distribution.computePDF(x)

    def computeQuantile(self, level, tail=False):
        return self.distribution.computeQuantile(level, tail)

    def getRange(self):
        return self.distribution.getRange()

    def getSample(self, size):
        return self.distribution.getSample(size)

    def getMarginal(self, indices):
        return ot.Distribution(self.distribution.getMarginal(indices))


def test_python_marginal_is_stored_as_histogram(least_squares, saved_path):
    distribution = ot.JointDistribution([ot.Distribution(PythonWrapper(ot.Triangular(0, 1, 3))), ot.Normal()])
    x = np.array(distribution.getSample(50))
    result = least_squares(x, x[:, 0] ** 2 + x[:, 1], distribution)
    with pytest.warns(UserWarning, match="stored as a histogram"):
        result.save(saved_path)
    assert b"PythonWrapper" not in zlib.decompress(saved_path.read_bytes()[HEADER_SIZE:])
    loaded = ot_ttn.load(saved_path)
    assert loaded.getCovariance() == result.getCovariance()
    with pytest.warns(UserWarning, match="histogram"):
        assert_allclose(loaded.getDistribution().getMean(), distribution.getMean(), atol=1e-3)


def test_python_copula_is_dropped_and_moments_are_stored(least_squares, saved_path):
    distribution = ot.Distribution(PythonWrapper(ot.Normal([0, 0], [1, 1], CORRELATED)))
    x = np.array(distribution.getSample(50))
    with pytest.warns(UserWarning, match="dependence is left out"):
        least_squares(x, np.column_stack([x[:, 0], x.sum(axis=1)]), distribution).save(saved_path)
    ot_ttn.load(saved_path).getMarginal(1).save(saved_path)
    loaded = ot_ttn.load(saved_path)
    assert loaded.getCovariance()[0, 0] == pytest.approx(3, rel=0.01)
    assert "was not saved" in str(loaded)
    with pytest.raises(ValueError, match="no input distribution"):
        loaded.getDistribution()
    with pytest.raises(ValueError, match="no input distribution"):
        ot_ttn.TreeTensorSobolIndices(loaded)


def test_learned_distribution_is_stored_exactly(least_squares, saved_path):
    ot.RandomGenerator.SetSeed(0)
    x = ot.Normal([0, 0], [1, 1], CORRELATED).getSample(60)
    x.setDescription(["E", "F"])
    distribution = ot_ttn.TreeTensorDistributionFactory().build(x)
    least_squares(x, x[:, 0], distribution).save(saved_path)
    loaded = ot_ttn.load(saved_path).getDistribution()
    assert isinstance(loaded, ot_ttn.TreeTensorDistribution)
    assert list(loaded.getDescription()) == ["E", "F"]
    assert loaded.computePDF(x) == distribution.computePDF(x)


def test_failed_trials_are_stored(polynomial_result, saved_path):
    trials = (TrialRecord((0, 0), "start", 0.1), TrialRecord((0, 1), "grow", 0.1, "LinAlgError: singular"))
    fit = replace(polynomial_result.fit, report=Report(trials, False))
    ot_ttn.TreeTensorResult(polynomial_result.training, fit, 0).save(saved_path)
    assert ot_ttn.load(saved_path).getFailedTrials() == ["grow: LinAlgError: singular"]
    assert "1 trial failed" in str(ot_ttn.load(saved_path))


@pytest.mark.slow
def test_nested_learned_distribution_is_stored_exactly(least_squares, saved_path):
    ot.RandomGenerator.SetSeed(0)
    learned = ot_ttn.TreeTensorDistributionFactory().build(ot.Normal([0, 0], [1, 1], CORRELATED).getSample(100))
    for distribution in (
        ot.BlockIndependentDistribution([learned, ot.Normal()]),
        ot.JointDistribution([learned.getMarginal(0), ot.Uniform(), learned.getMarginal(1)]),
    ):
        x = distribution.getSample(40)
        least_squares(x, x[:, 0], distribution).save(saved_path)
        assert_allclose(ot_ttn.load(saved_path).getDistribution().computePDF(x), distribution.computePDF(x), rtol=1e-12)


def test_tilde_expands_to_home_directory(polynomial_result, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    polynomial_result.save("~/model.ttn")
    assert (tmp_path / "model.ttn").exists()
    assert ot_ttn.load("~/model.ttn").getMean() == polynomial_result.getMean()
