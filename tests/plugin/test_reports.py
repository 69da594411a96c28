"""Graphs, summaries and formulas. Names are always shown literally."""

import filecmp
import html.parser

import matplotlib.pyplot as plt
import numpy as np
import openturns as ot
import pandas as pd
import pytest
from matplotlib.text import Text
from numpy.testing import assert_allclose
from openturns.viewer import View

import ot_ttn
from ot_ttn.model import Surrogate, TreeFunction
from ot_ttn.plugin.inputs.marginals import tabulate_marginal
from ot_ttn.plugin.metamodel.symbolic import build_symbolic_function
from ot_ttn.tensor import Network

NAMES = ["<b>", "$x_1$", "a;b", "_débit"]
OUTPUT = r"$\oops$ <script>"


@pytest.fixture(scope="module")
def result(least_squares):
    x = np.random.default_rng(0).random((60, 4))
    y = pd.Series(np.exp(x[:, 0]) + x[:, 1] * x[:, 2] + x[:, 3], name=OUTPUT)
    return least_squares(pd.DataFrame(x, columns=NAMES), y, ot.JointDistribution([ot.Uniform(0, 1)] * 4), 1)


def render_graph_text(graph):
    """Return the strings of a graph, once Matplotlib has laid it out. It turns an escaped dollar into a plain one."""
    figure = View(graph).getFigure()
    figure.draw_without_rendering()
    texts = [text.get_text() for text in figure.findobj(Text)]
    plt.close(figure)
    assert not any("$" in text.replace(r"\$", "") for text in texts if "mathdefault" not in text)
    return "\n".join(texts).replace(r"\$", "$")


def test_graphs_show_names_literally(result):
    indices = ot_ttn.TreeTensorSobolIndices(result)
    for graph in (result.drawTree(), result.drawMainEffects(), indices.draw(), indices.drawAlongOutputs()):
        texts = render_graph_text(graph)
        assert all(name in texts for name in NAMES)
    for graph in (result.drawValidation(), result.drawErrorHistory()):
        assert OUTPUT in render_graph_text(graph)


def test_graphs_plot_computed_values(result):
    def get_drawable_data(graph, position):
        return np.array(graph.getDrawable(position).getData())

    indices = ot_ttn.TreeTensorSobolIndices(result)
    assert_allclose(get_drawable_data(indices.draw(), 0)[1, 0], indices.getSobolIndex(0))
    assert_allclose(get_drawable_data(indices.draw(), 1)[:1, 0], indices.getSobolIndexInterval(0).getLowerBound())
    title = f"Q2 = {result.getValidation().computeR2Score()[0]:.3f}"[:-1]
    assert result.drawValidation().getTitle().startswith(title)
    assert "60 held-out rows of 60" in render_graph_text(result.drawValidation())
    predictions = np.array(result.getValidation().getMetamodelPredictions())
    assert_allclose(np.sort(get_drawable_data(result.drawValidation(), 1)[:, 1]), np.sort(predictions[:, 0]))
    assert_allclose(get_drawable_data(result.drawErrorHistory(), 0)[:, 1], result.getErrorHistory())
    levels, effect = get_drawable_data(result.drawMainEffects().getGraph(0, 0), 1).T
    assert_allclose(effect[:, None], result.getConditionalExpectation([0]).getMetaModel()(levels[:, None]))
    ranks = result.drawTree().getDrawables()[-2].getTextAnnotations()
    assert list(map(int, ranks)) == list(result.getRanks())[:-1]


def test_summaries_show_names_literally(result):
    class Page(html.parser.HTMLParser):
        def handle_starttag(self, tag, attributes):
            assert tag in ("h4", "table", "tr", "th", "td", "p")

        def handle_data(self, data):
            texts.append(data)

    for report in (result, ot_ttn.TreeTensorSobolIndices(result)):
        texts = []
        Page().feed(report._repr_html_())
        assert {*NAMES, OUTPUT} <= set(texts)
        assert all(name in str(report) for name in [*NAMES, OUTPUT])
    assert f"{result.getErrorEstimate()[0]:.3g}" in str(result)


def test_formula_accepts_special_characters_in_names(result):
    formula, x = result.getSymbolicMetaModel(), result.getInputSample()
    assert list(formula.getDescription()) == [*NAMES, OUTPUT]
    assert_allclose(formula(x), result.getMetaModel()(x), rtol=1e-12)


@pytest.mark.parametrize(
    "names", [["v0", "E"], ["sum", "if"], ["pi_", "e_"], ["a", "A"], ["ttn_0", "x0"], ["exp", "x"]]
)
def test_formula_accepts_reserved_words_and_any_units(least_squares, names):
    x = (1 + np.random.default_rng(0).random((20, 2))) * [1e11, 1e-9]
    formula = least_squares(pd.DataFrame(x, columns=names), x[:, 0] * x[:, 1] ** 2).getSymbolicMetaModel()
    assert list(formula.getInputDescription()) == names
    assert_allclose(formula.gradient([1.5e11, 1.5e-9]), [[2.25e-18], [450]], rtol=1e-7)


@pytest.mark.parametrize(("tree", "rank"), [(ot_ttn.Tree.linear(5), 4), (ot_ttn.Tree.star(5), 4)])
def test_formula_equals_network_on_every_basis(tree, rank):
    rng, marginal = np.random.default_rng(0), tabulate_marginal(ot.LogNormal())
    families = [
        ot_ttn.Polynomials(6, "log"),
        ot_ttn.Polynomials(4, "asinh"),
        ot_ttn.Polynomials(0),
        ot_ttn.Splines(2, 3),
        ot_ttn.Multiwavelets(1, 2),
    ]
    bases = tuple(family.build(marginal) for family in families)
    network = Network.random(tree, list(map(len, bases)), rank, rng, outputs=2)
    submodel = TreeFunction(bases, network, rng.normal(size=3), rng.normal(size=(2, 3)))
    surrogate, x = Surrogate((submodel, submodel.select([1]))), rng.normal(1, 1, (50, 5))
    assert_allclose(build_symbolic_function(surrogate, list("abcde"), list("fghi"))(x), surrogate(x), rtol=1e-8)


def test_oversized_formula_is_rejected():
    bases = (ot_ttn.Polynomials(1).build(tabulate_marginal(ot.Uniform())),) * 4
    network = Network.random(ot_ttn.Tree.balanced(4), [2] * 4, 80, np.random.default_rng(0))
    with pytest.raises(ValueError, match="limit"):
        build_symbolic_function(Surrogate((TreeFunction(bases, network, np.zeros(1), np.eye(1)),)), list("abcd"), ["y"])


def test_field_with_constant_first_vertex_is_shown_pooled(least_squares, tmp_path):
    x, t = np.random.default_rng(0).random((40, 2)), np.linspace(0, 1, 9)
    fields = ot.ProcessSample(ot.RegularGrid(0, 0.125, 9), [(np.exp(a * t) - 1 + b * t)[:, None] for a, b in x])
    result = least_squares(x, fields, degree=1)
    worst = np.abs(result.getValidation().getResidualSample()).mean(axis=0).argmax() + 1
    assert "overall error" in str(result) and f"y0[{worst}], with" in str(result)
    for graph in (result.drawValidation(), result.drawErrorHistory(), result.drawMainEffects()):
        assert "the field y0" in render_graph_text(graph)
    assert result.drawValidation().getDrawable(1).getData().getSize() == 40 * 9
    assert "the field y0" in render_graph_text(ot_ttn.TreeTensorSobolIndices(result).draw())
    result.writeReport(tmp_path / "field.html")
    assert "Not available" not in (tmp_path / "field.html").read_text(encoding="utf-8")


def test_each_output_is_named(polynomial_result):
    indices = ot_ttn.TreeTensorSobolIndices(polynomial_result)
    for text in (str(indices), render_graph_text(indices.drawAlongOutputs())):
        assert "dev" in text and "tilt" in text
    assert "tilt" in polynomial_result.drawTree(1).getTitle()


def test_report_ignores_and_preserves_matplotlib_settings(least_squares, tmp_path):
    x = np.linspace(0, 1, 12)
    result = least_squares(x, x**2, ot.Uniform(0, 1))
    result.writeReport(tmp_path / "default.html")
    settings = {"text.usetex": True, "font.family": "serif", "savefig.bbox": "tight", "savefig.transparent": True}
    with plt.style.context(["dark_background", settings]):
        expected_settings, figure_numbers = dict(plt.rcParams), plt.get_fignums()
        result.writeReport(tmp_path / "styled.html")
        assert (dict(plt.rcParams), plt.get_fignums()) == (expected_settings, figure_numbers)
    assert filecmp.cmp(tmp_path / "styled.html", tmp_path / "default.html", shallow=False)


def test_report_is_self_contained_and_escapes_names(result, tmp_path):
    class Page(html.parser.HTMLParser):
        def handle_starttag(self, tag, attributes):
            assert tag not in ("script", "link", "a", "b")
            images.extend(value for name, value in attributes if name == "src")

        def handle_data(self, data):
            texts.append(data)

    images, texts = [], []
    result.writeReport(tmp_path / "study.html")
    Page().feed((tmp_path / "study.html").read_text(encoding="utf-8"))
    assert len(images) == 3 and all(image.startswith("data:image/png") for image in images)
    assert {*NAMES, OUTPUT, ot.__version__} <= set(texts) and not any("Not available" in text for text in texts)
    assert any(text.startswith(f"{ot_ttn.TreeTensorSobolIndices(result).getSobolIndex(0):.4f} (") for text in texts)
