"""Links, aligned curves and compression, against finite differences, closed forms and dense tensors."""

import numpy as np
import openturns as ot
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.interpolate import BSpline

from ot_ttn.bases import Polynomials
from ot_ttn.bases.families import build_natural_splines
from ot_ttn.data.draws import draw_latin_hypercube
from ot_ttn.model import Surrogate, TreeFunction
from ot_ttn.model.alignment import Alignment
from ot_ttn.model.anova import Anova
from ot_ttn.model.compression import TargetFunction, compress_to_network, run_tasks_serially
from ot_ttn.model.flattening import flatten_outer_map
from ot_ttn.model.link import Link
from ot_ttn.plugin.inputs.marginals import tabulate_marginal
from ot_ttn.plugin.metamodel.symbolic import build_symbolic_function
from ot_ttn.tensor import Network, Tree, from_canonical, to_dense

MARGINALS = tuple(map(tabulate_marginal, [ot.Uniform(), ot.Normal(), ot.Binomial(4, 0.3)]))
BASES = tuple(Polynomials(2).build(marginal) for marginal in MARGINALS)
SHAPES = np.random.default_rng(0).normal(size=(3, 14)).cumsum(axis=1)
OUTER_MAPS = [
    Link(1.0, 2.0, 0.0),
    Link(0.0, -1.0, 0.5),
    Link(-1.0, 1.0, -0.5, saturation_threshold=1.2),
    Link(0.0, 1.0, 2.0, lower=0.9, upper=1.2),
    Alignment(np.linspace(2, 11, 7), None, SHAPES),
    Alignment(np.linspace(2, 11, 7), 1.5, SHAPES, Link(-1.0, 1.0, 0.3)),
]


def build_function(outer):
    width = 1 if isinstance(outer, Link) else 3
    network = Network.random(Tree.linear(3), [3] * 3, 2, np.random.default_rng(1), width)
    return TreeFunction(BASES, network, np.zeros(width), 0.3 * np.eye(width), outer)


@pytest.mark.parametrize("outer", OUTER_MAPS)
def test_derivatives_and_formulas(outer):
    function, x = build_function(outer), draw_latin_hypercube(MARGINALS, 12, np.random.default_rng(2))
    formula = build_symbolic_function(Surrogate((function,)), "abc", [f"y{k}" for k in range(function.outputs)])
    assert_allclose(formula(x), function(x), atol=1e-11)
    steps = 1e-6 * np.eye(3)
    for point in x:
        assert_allclose(function(point[None]), function(np.array([point, point]))[:1])
        assert_allclose(
            function.compute_gradient(point), (function(point + steps) - function(point - steps)) / 2e-6, atol=1e-6
        )
        differences = [
            (function.compute_gradient(point + step) - function.compute_gradient(point - step)) / 2e-6 for step in steps
        ]
        assert_allclose(function.compute_hessian(point), differences, atol=1e-4)


def test_aligned_curves_are_shifted_b_splines():
    alignment, values = OUTER_MAPS[4], np.array([[0.37, 2.0, -1.0]])
    spline = BSpline(np.arange(-2.0, 16), [1, 2, -1] @ SHAPES, 3)
    assert_allclose(alignment(values)[0], spline(alignment.positions - 0.37))
    assert_allclose(alignment.select([5, 1])(values), alignment(values)[:, [5, 1]])


@pytest.mark.parametrize("power", [-1.5, 0, 0.4, 2])
def test_link_round_trips_below_censoring_bound(power):
    link, t = Link(3.0, -2.0, power), np.linspace(-2 / power if power > 0 else -4, 0.6, 30)  # distance from -1
    assert_allclose(link.invert(link.evaluate_unclipped(t)), t, atol=1e-9)


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(1, 6), st.integers(1, 2), st.booleans())
def test_compression_recovers_network(seed, dimension, outputs, is_tree_given):
    rng, marginals, bases = np.random.default_rng(seed), (MARGINALS * 2)[:dimension], (BASES * 2)[:dimension]
    network = Network.random(Tree.random(dimension, rng), [3] * dimension, 2, rng, outputs)
    function = TreeFunction(bases, network, np.zeros(outputs), np.eye(outputs))
    target = TargetFunction.from_magnitudes(
        lambda grid: grid.evaluate(function), marginals, draw_latin_hypercube(marginals, 500, rng), np.zeros(500)
    )
    actual = run_tasks_serially(
        compress_to_network(target, bases, network.tree if is_tree_given else None, 1e-11, 40), rng
    )
    assert_allclose(to_dense(actual), to_dense(network), atol=1e-8)


def test_flattened_exponential_link_has_closed_form_moments():
    normal, coefficients = tabulate_marginal(ot.Normal()), np.array([0.5, 0.3, 0.0, 0.8])
    factors = [np.array([1 - np.eye(4)[k], coefficients[k] * np.eye(4)[k]]) for k in range(4)]
    network = from_canonical(factors, np.ones(4), Tree.balanced(4))
    function = TreeFunction((Polynomials(1).build(normal),) * 4, network, np.zeros(1), np.eye(1), Link(0.0, 1.0, 0.0))
    anova, total = Anova(flatten_outer_map(function, (normal,) * 4, 1e-9)), coefficients @ coefficients
    assert anova.mean[0] == pytest.approx(np.exp(total / 2), rel=1e-7)
    assert_allclose(
        anova.compute_first_and_total_variances(np.ones(1))[0],
        np.exp(total) * np.expm1(coefficients**2),
        rtol=1e-6,
        atol=1e-9,
    )


@pytest.mark.parametrize("marginal", MARGINALS)
def test_natural_splines_are_orthonormal_and_linear_in_tails(marginal):
    basis = build_natural_splines(marginal)
    assert_allclose(basis.compute_gram(basis, marginal), np.eye(len(basis)), atol=1e-8)
    assert not basis.compute_derivative(np.array([-9.0, 9.0]), 2).any()
