"""Every operation on a network, against the dense tensor, on several shapes of tree."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ot_ttn import tensor
from ot_ttn.tensor import Network, Tree, to_dense
from ot_ttn.tensor.contraction import Factored, contract_downward, contract_upward

SHAPE = (3, 4, 2, 3, 4)
TREES = {
    "balanced": Tree.balanced(5),
    "ternary": Tree.balanced(5, arity=3),
    "linear": Tree.linear(5),
    "star": Tree.star(5),
    "random": Tree.random(5, np.random.default_rng(0), arity=3),
    "custom": Tree.from_nested([[4, [0, 2]], [3, 1]]),
}
derandomized = settings(max_examples=40, derandomize=True, deadline=None)


@pytest.fixture(params=TREES.values(), ids=TREES)
def network(request):
    return Network.random(request.param, SHAPE, 3, np.random.default_rng(1), outputs=2)


def contract_with_einsum(network):
    """Return the dense tensor, computed from its definition."""
    tree, operands = network.tree, []
    for node, children in enumerate(tree.children):
        operands += [network.cores[node], [*(children or [len(tree) + node]), node]]
    return np.einsum(*operands, [*range(len(tree), len(tree) + tree.dimension), tree.root], optimize=True)


def make_random_network(seed):
    rng = np.random.default_rng(seed)
    dimension = int(rng.integers(1, 7))
    tree = Tree.random(dimension, rng, arity=3)
    return Network.random(
        tree, rng.integers(1, 5, dimension), int(rng.integers(1, 4)), rng, int(rng.integers(1, 3))
    ), rng


def test_dense_round_trip(network):
    dense = contract_with_einsum(network)
    np.testing.assert_allclose(to_dense(network), dense, atol=1e-13)
    np.testing.assert_allclose(to_dense(tensor.from_dense(dense, network.tree)), dense, atol=1e-12)


def test_upward_and_downward_passes_match_dense_contraction(network):
    rng = np.random.default_rng(2)
    features = [rng.normal(size=(size, 7)) for size in SHAPE]
    expected = np.einsum("abcdeo,an,bn,cn,dn,en->on", contract_with_einsum(network), *features)
    up = network.messages(features)
    np.testing.assert_allclose(up[-1], expected, atol=1e-12)
    root = rng.normal(size=(2, 7))
    for upward_message, downward_message in zip(
        up, contract_downward(network.tree, network.cores, up, root), strict=True
    ):
        np.testing.assert_allclose((upward_message * downward_message).sum(0), (root * expected).sum(0), atol=1e-12)


def test_factored_core_equals_its_dense_form():
    rng, tree = np.random.default_rng(3), Tree.star(3)
    factors = tuple(rng.random((size, 4)) for size in (2, 3, 5))
    leaves = [rng.random((len(factor), 6)) for factor in factors]
    results = []
    for core in (Factored(factors), np.einsum("ar,br,cr->abcr", *factors)):
        up = contract_upward(tree, [core] * 4, leaves)
        results.append(np.vstack([up[-1], *contract_downward(tree, [core] * 4, up, np.ones((4, 6)))]))
    np.testing.assert_allclose(*results)


def test_log_scale_prevents_underflow():
    network = Network.rank_one(Tree.linear(1000), [np.ones(1)] * 1000)
    log_scale = np.zeros(2)
    value = contract_upward(network.tree, network.cores, [np.array([[1e-3, 1e3]])] * 1000, log_scale)[-1]
    np.testing.assert_allclose(np.log(value[0]) + log_scale, [1000 * np.log(1e-3), 1000 * np.log(1e3)])


def test_sum_inner_product_and_norm(network):
    other = Network.random(network.tree, SHAPE, 2, np.random.default_rng(4), outputs=2)
    a, b = contract_with_einsum(network), contract_with_einsum(other)
    np.testing.assert_allclose(to_dense(network - 2.5 * other), a - 2.5 * b, atol=1e-12)
    np.testing.assert_allclose(network.inner(other), a.reshape(-1, 2).T @ b.reshape(-1, 2), atol=1e-12)
    assert network.norm() == pytest.approx(np.linalg.norm(a))


def test_orthonormal_at_any_node(network):
    for centre in range(len(network.tree)):
        centred = tensor.orthonormalize(network, centre)
        np.testing.assert_allclose(to_dense(centred), contract_with_einsum(network), atol=1e-12)
        assert np.linalg.norm(centred.cores[centre]) == pytest.approx(network.norm())


def test_singular_values_and_alpha_ranks(network):
    dense, ranks = contract_with_einsum(network), tensor.alpha_ranks(network + network)
    for node, values in enumerate(tensor.singular_values(network)):
        group = sorted(network.tree.groups[node])
        matrix = np.moveaxis(dense, group, range(len(group))).reshape(np.prod([SHAPE[k] for k in group]), -1)
        np.testing.assert_allclose(values, np.linalg.svd(matrix, compute_uv=False)[: len(values)], atol=1e-12)
        assert ranks[node] == np.linalg.matrix_rank(matrix)


def test_complexity():
    assert Network.random(Tree.linear(3), (4, 5, 6), 2, np.random.default_rng(0)).complexity == 30 + 8 + 4


def test_from_canonical(network):
    rng = np.random.default_rng(5)
    factors, weights = [rng.normal(size=(size, 6)) for size in SHAPE], rng.normal(size=6)
    converted = tensor.from_canonical(factors, weights, network.tree)
    np.testing.assert_allclose(to_dense(converted)[..., 0], np.einsum("at,bt,ct,dt,et,t->abcde", *factors, weights))


@derandomized
@given(st.integers(0, 2**32), st.floats(0, 0.9), st.integers(1, 3))
def test_truncation_error_is_within_bound(seed, tolerance, rank):
    network, _ = make_random_network(seed)
    for options in ({"tolerance": tolerance}, {"ranks": rank}):
        truncated, bound = tensor.truncate(network, **options)
        assert np.linalg.norm(to_dense(truncated) - contract_with_einsum(network)) <= bound + 1e-12
    assert max(truncated.ranks[:-1], default=1) <= rank
    assert tensor.truncate(network, tolerance=tolerance)[1] <= tolerance * network.norm() + 1e-12


@derandomized
@given(st.integers(0, 2**32))
def test_change_tree_preserves_tensor(seed):
    network, rng = make_random_network(seed)
    tree = Tree.random(network.tree.dimension, rng, arity=int(rng.integers(2, 5)))
    changed = tensor.change_tree(network, tree)
    assert changed.tree == tree
    np.testing.assert_allclose(to_dense(changed), contract_with_einsum(network), atol=1e-11)


@pytest.mark.parametrize(
    "search",
    [
        lambda network: tensor.optimize_tree(network, 1e-10, np.random.default_rng(0), proposals=200),
        lambda network: tensor.rotate_tree(network, 1e-8),
    ],
    ids=["stochastic", "rotations"],
)
def test_tree_searches_recover_generating_tree(search):
    expected = Network.random(Tree.from_nested([[[0, 3], 4], [[1, 5], 2]]), [3] * 6, 2, np.random.default_rng(6))
    linear_network = tensor.change_tree(expected, Tree.linear(6))
    actual = search(linear_network)
    assert max(tensor.alpha_ranks(actual, 1e-7)) == 2 < max(linear_network.ranks)
    np.testing.assert_allclose(to_dense(actual), to_dense(expected), atol=1e-7)


def test_deep_linear_tree_does_not_exceed_recursion_limit():
    tree = Tree.from_nested(Tree.linear(1000).nested())
    network = Network.rank_one(tree, [np.array([0.6, 0.8])] * 1000)
    assert tensor.truncate(network + network, tolerance=1e-10)[0].norm() == pytest.approx(2)


def test_dense_tensor_above_size_limit_is_rejected():
    with pytest.raises(ValueError, match="limit"):
        to_dense(Network.random(Tree.balanced(30), [5] * 30, 2, np.random.default_rng(0)))


@pytest.mark.parametrize("groups", [[0, 2], [[0, 1], 1], [0, [], 1]])
def test_invalid_trees_are_rejected(groups):
    with pytest.raises(ValueError, match="once"):
        Tree.from_nested(groups)
