"""The learned distribution through OpenTURNS' interface."""

import copy
import pickle

import matplotlib.pyplot as plt
import numpy as np
import openturns as ot
import pandas as pd
import pytest
from openturns.viewer import View

import ot_ttn

NAMES = ["<b>", "$x_1$", "débit"]
REFERENCE = ot.Normal([1, 2, 3], [1, 2, 0.5], ot.CorrelationMatrix([[1, 0.6, -0.3], [0.6, 1, 0.1], [-0.3, 0.1, 1]]))
POINT = [1.5, 1.0, 3.2]


@pytest.fixture(scope="module")
def sample():
    ot.RandomGenerator.SetSeed(0)
    rows = REFERENCE.getSample(20_000)
    rows.setDescription(NAMES)
    return rows


@pytest.fixture(scope="module")
def distribution(sample):
    return ot_ttn.TreeTensorDistributionFactory(seed=0).build(sample)


@pytest.mark.parametrize(
    ("method", "arguments", "tolerance"),
    [
        ("computePDF", (POINT,), 0.003),
        ("computeLogPDF", ([POINT, [1, 2, 3]],), 0.05),
        ("computeCDF", (POINT,), 0.01),
        ("computeComplementaryCDF", (POINT,), 0.01),
        ("computeSurvivalFunction", ([POINT, [0, 0, 0]],), 0.01),
        ("computeProbability", (ot.Interval([0, 0, 0], [2, 3, 3], [True, False, True], [True, True, False]),), 0.01),
        ("computeQuantile", (0.4,), 0.05),
        ("computeConditionalPDF", (2.5, [1.5]), 0.01),
        ("computeConditionalCDF", ([3.0, 2.5], [[1, 2], [2, 1]]), 0.02),
        ("computeConditionalQuantile", (0.9, [1.0, 2.5]), 0.02),
        ("computeSequentialConditionalPDF", (POINT,), 0.02),
        ("computeSequentialConditionalCDF", (POINT,), 0.02),
        ("computeSequentialConditionalQuantile", ([0.2, 0.9, 0.5],), 0.05),
        ("getMean", (), 0.03),
        ("getStandardDeviation", (), 0.03),
        ("getSkewness", (), 0.06),
        ("getKurtosis", (), 0.1),
        ("getCovariance", (), 0.08),
        ("getCholesky", (), 0.03),
        ("getCorrelation", (), 0.02),
        ("getSpearmanCorrelation", (), 0.02),
        ("getKendallTau", (), 0.02),
        ("computeEntropy", (), 0.03),
    ],
)
def test_methods_match_reference_distribution(distribution, method, arguments, tolerance):
    actual, expected = getattr(distribution, method)(*arguments), getattr(REFERENCE, method)(*arguments)
    assert isinstance(actual, type(expected))
    assert np.array(actual) == pytest.approx(np.array(expected), abs=tolerance)


def test_marginals_and_conditionals_keep_their_names(distribution):
    marginal = distribution.getMarginal(["débit", 0])
    assert list(marginal.getDescription()) == ["débit", "<b>"]
    assert marginal.computeCDF([3.2, 1.5]) == pytest.approx(distribution.computeCDF([1.5, np.inf, 3.2]), abs=1e-12)
    quantiles = distribution.getMarginal(1).computeQuantile([1e-9, 0.3], True)
    assert np.ravel(distribution.getMarginal(1).computeComplementaryCDF(quantiles)) == pytest.approx(
        [1e-9, 0.3], rel=1e-7
    )
    conditional = distribution.getConditionalDistribution([1], [4.0])
    assert list(conditional.getSample(1).getDescription()) == ["<b>", "débit"]
    assert conditional.getMean() == pytest.approx([1.6, 3.05], abs=0.03)


def test_generic_distribution_wrapper_gives_same_results(distribution):
    generic = ot.Distribution(distribution)
    assert generic.computePDF(POINT) == pytest.approx(distribution.computePDF(POINT))
    assert generic.getMarginal(2).computeQuantile(0.1) == pytest.approx(
        distribution.getMarginal(2).computeQuantile(0.1)
    )
    assert list(generic.getMarginal([2, 1]).getDescription()) == NAMES[:0:-1]
    assert generic.isContinuous() and not generic.hasIndependentCopula()
    ot.RandomGenerator.SetSeed(3)
    first, second = distribution.getSample(5), distribution.getSample(5)
    ot.RandomGenerator.SetSeed(3)
    assert ot.RandomVector(distribution).getSample(5) == first != second


def test_form_runs_on_the_inverse_rosenblatt_map(distribution):
    total = ot.ComposedFunction(
        ot.SymbolicFunction(["a", "b", "c"], ["a + b + c"]), distribution.getInverseRosenblattFunction()
    )
    event = ot.ThresholdEvent(ot.CompositeRandomVector(total, ot.RandomVector(ot.Normal(3))), ot.Greater(), 16.0)
    solver = ot.AbdoRackwitz()
    solver.setStartingPoint([0.0] * 3)
    form = ot.FORM(solver, event)
    form.run()
    expected = 10 / np.sqrt(np.sum(REFERENCE.getCovariance()))
    assert form.getResult().getHasoferReliabilityIndex() == pytest.approx(expected, rel=0.03)
    assert distribution.getInverseRosenblattFunction()(distribution.getRosenblattFunction()(POINT)) == pytest.approx(
        POINT, abs=1e-9
    )


def test_named_columns_are_matched(distribution):
    frame = pd.DataFrame([POINT], columns=NAMES).iloc[:, ::-1]
    assert (
        distribution.computePDF(frame)[0, 0] == distribution.computePDF(frame.iloc[0]) == distribution.computePDF(POINT)
    )


def test_copy_pickle_and_file_round_trips_preserve_distribution(distribution, tmp_path):
    distribution.save(tmp_path / "distribution")
    for other in (
        ot_ttn.load(tmp_path / "distribution"),
        pickle.loads(pickle.dumps(distribution)),
        copy.deepcopy(distribution),
    ):
        assert isinstance(other, ot_ttn.TreeTensorDistribution)
        assert other.computeLogPDF(POINT) == distribution.computeLogPDF(POINT)
        assert list(other.getMarginal([0, 1]).getDescription()) == NAMES[:2]
        other.setDescription(["a", "b", "c"])
        assert list(other.getSample(1).getDescription()) == ["a", "b", "c"]
    assert list(distribution.getDescription()) == NAMES
    inverse = distribution.getInverseRosenblattFunction()
    assert pickle.loads(pickle.dumps(inverse))(POINT) == inverse(POINT)


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("computePDF", ([1.0, 2.0],), "3 columns"),
        ("computeCDF", ([[1.0, np.nan, 2.0]],), "column 1"),
        ("computeConditionalQuantile", (1.5, [1.0]), "between 0 and 1"),
        ("computeConditionalCDF", (1.0, POINT), "at most 2"),
        ("computeConditionalCDF", ([1.0, 2.0], [[1.0]]), "one number for each"),
        ("getConditionalDistribution", ([0, 1], [1.0]), "one value for each"),
        ("getMarginal", ([0, 0],), "distinct"),
        ("getSample", (10**12,), "limit"),
    ],
)
def test_invalid_arguments_are_rejected(distribution, method, arguments, message):
    with pytest.raises(ValueError, match=message):
        getattr(distribution, method)(*arguments)


def test_graphs_show_names_literally(distribution, sample):
    assert "&lt;b&gt;" in distribution._repr_html_() and "<b>" not in distribution._repr_html_()
    labels = [text.get_text() for text in View(distribution.drawTree()).getAxes()[0].texts]
    assert r"<b>, \$x_1\$, débit" in labels
    for tails in (False, True):
        grid = distribution.drawMarginals(sample, tails)
        assert grid.getGraph(0, 1).getXTitle() == r"\$x_1\$"
        x, plotted = np.transpose(grid.getGraph(0, 0).getDrawable(1).getData())
        method = REFERENCE.getMarginal(0).computeComplementaryCDF if tails else REFERENCE.getMarginal(0).computePDF
        assert plotted == pytest.approx(np.ravel(method(x[:, None].copy())), abs=0.015)
    plt.close("all")
