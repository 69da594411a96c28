"""Values, derivatives and conditional expectations, against the dense tensor."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

from ot_ttn.bases import Polynomials
from ot_ttn.model import Surrogate, TreeFunction
from ot_ttn.tensor import Network, Tree, to_dense, truncate

POINTS = np.array([[0.3, 1.2, -1.0, 0.5, 0.2], [-1.2, -0.1, 9.0, 2.0, 0.9]])  # the second is outside the support


def compute_dense_derivative(function, point, inputs_to_differentiate=()):
    tensor = to_dense(function.network) @ function.loadings
    for k, basis in enumerate(function.bases):
        x = point[k : k + 1]
        features = (
            basis.compute_derivative(x, inputs_to_differentiate.count(k)) if k in inputs_to_differentiate else basis(x)
        )
        tensor = np.tensordot(features[:, 0], tensor, 1)
    return tensor if inputs_to_differentiate else tensor + function.offset


@pytest.mark.parametrize("point", POINTS)
@pytest.mark.parametrize("has_unequal_ranks", [False, True])
def test_values_and_derivatives(function, point, has_unequal_ranks):
    if has_unequal_ranks:
        ranks = np.resize([3, 1, 2], len(function.network.tree))
        function = TreeFunction(
            function.bases, truncate(function.network, ranks)[0], function.offset, function.loadings
        )
    tolerances = {"rtol": 1e-9, "atol": 1e-11}
    assert_allclose(function(point[None])[0], compute_dense_derivative(function, point), **tolerances)
    assert_allclose(
        function(np.tile(point, (5000, 1)))[[0, -1]], [compute_dense_derivative(function, point)] * 2, **tolerances
    )
    assert_allclose(
        function.compute_gradient(point),
        [compute_dense_derivative(function, point, (i,)) for i in range(5)],
        **tolerances,
    )
    expected = [[compute_dense_derivative(function, point, (i, j)) for j in range(5)] for i in range(5)]
    assert_allclose(function.compute_hessian(point), expected, **tolerances)


@pytest.mark.parametrize("point", POINTS)
def test_derivatives_match_finite_differences(function, point):
    steps = 1e-6 * np.eye(5)
    gradient, hessian = function.compute_gradient(point), function.compute_hessian(point)
    differences = (function(point + steps) - function(point - steps)) / 2e-6
    assert_allclose(gradient, differences, atol=1e-6 * np.abs(gradient).max())
    differences = [
        (function.compute_gradient(point + step) - function.compute_gradient(point - step)) / 2e-6 for step in steps
    ]
    assert_allclose(hessian, differences, atol=1e-6 * np.abs(hessian).max())


@pytest.mark.parametrize("inputs", [[2], [3], [4, 0], [1, 3, 2], [4, 3, 2, 1, 0]])
def test_conditioning_selects_constant_feature_of_other_inputs(function, inputs):
    tensor = np.moveaxis(to_dense(function.network), inputs, range(len(inputs)))
    expected = tensor[(slice(None),) * len(inputs) + (0,) * (5 - len(inputs))]
    conditioned = function.condition_on_inputs(inputs)
    assert_allclose(to_dense(conditioned.network), expected, atol=1e-14)
    assert conditioned.bases == tuple(function.bases[k] for k in inputs)


def test_submodel_outputs_are_concatenated_and_selected_in_order(bases, random_function):
    submodels = random_function(bases, Tree.linear(5)), random_function(bases, Tree.star(5), seed=1)
    surrogate, order = Surrogate(submodels), [4, 0, 2, 5]
    selected = surrogate.select(order)
    assert_allclose(selected(POINTS), np.hstack([submodel(POINTS) for submodel in submodels])[:, order])
    assert_allclose(selected.compute_gradient(POINTS[0]), surrogate.compute_gradient(POINTS[0])[:, order])
    assert_allclose(selected.compute_hessian(POINTS[0]), surrogate.compute_hessian(POINTS[0])[..., order])


def test_constant_has_zero_derivatives(marginals, random_function):
    constant = random_function([Polynomials(0).build(marginal) for marginal in marginals], Tree.balanced(5))
    assert_allclose(constant(POINTS), [compute_dense_derivative(constant, POINTS[0])] * 2)
    assert not constant.compute_gradient(POINTS[0]).any()
    assert not constant.compute_hessian(POINTS[0]).any()


def test_gradient_of_linear_tree_with_1000_inputs(marginals):
    basis = Polynomials(1).build(marginals[3])
    network = Network.rank_one(Tree.linear(1000), [np.array([1, 0.01])] * 1000)
    product = TreeFunction((basis,) * 1000, network, np.zeros(1), np.eye(1))
    point = np.random.default_rng(0).random(1000)
    factors = 1 + 0.01 * np.sqrt(12) * (point - 0.5)
    assert_allclose(product.compute_gradient(point)[:, 0], factors.prod() / factors * 0.01 * np.sqrt(12))


def test_pickle_excludes_cached_tables(function):
    initial_size = len(pickle.dumps(function.select(range(3))))
    function.compute_gradient(POINTS[0])
    assert len(pickle.dumps(function)) < initial_size + 100
