"""Moments and the split of the variance, against the dense tensor and against quadrature."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from ot_ttn.bases import Marginal, Polynomials, Splines
from ot_ttn.model import Surrogate, TreeFunction
from ot_ttn.model.anova import Anova
from ot_ttn.model.moments import compute_exact_covariance, compute_sample_moments
from ot_ttn.tensor import Network, Tree, to_dense

EXACT = {"rtol": 0, "atol": 1e-12}


def compute_interaction_variances(function):
    """The variance of each group's pure interaction, from the dense tensor."""
    squares = (to_dense(function.network) @ function.loadings) ** 2
    inputs = range(function.dimension)
    groups = [frozenset(u) for size in inputs for u in itertools.combinations(inputs, size + 1)]
    return {
        u: squares[tuple(slice(1, None) if k in u else slice(1) for k in inputs)].sum(tuple(inputs)) for u in groups
    }


def test_mean_and_covariance(function):
    tensor = (to_dense(function.network) @ function.loadings).reshape(-1, 3)
    anova = Anova(function)
    assert_allclose(anova.mean, function.offset + tensor[0], **EXACT)
    assert_allclose(anova.factor.T @ anova.factor, tensor[1:].T @ tensor[1:], **EXACT)


def test_first_order_total_and_shapley(function):
    anova, weights = Anova(function), np.array([0.5, 0, 2])
    interaction_variances = {u: variances @ weights for u, variances in compute_interaction_variances(function).items()}
    first, total = anova.compute_first_and_total_variances(weights)
    assert_allclose(first, [interaction_variances[frozenset([k])] for k in range(5)], **EXACT)
    assert_allclose(total, [sum(v for u, v in interaction_variances.items() if k in u) for k in range(5)], **EXACT)
    shapley = [sum(v / len(u) for u, v in interaction_variances.items() if k in u) for k in range(5)]
    assert_allclose(anova.compute_shapley_variances(weights), shapley, **EXACT)


def test_interaction_variances_of_every_group(function):
    anova, interaction_variances = Anova(function), compute_interaction_variances(function)
    for group in interaction_variances:
        assert_allclose(anova.sum_interaction_variances(group, group), interaction_variances[group], **EXACT)
        assert_allclose(
            anova.sum_interaction_variances((), group),
            sum(v for u, v in interaction_variances.items() if u <= group),
            **EXACT,
        )
        assert_allclose(
            anova.sum_interaction_variances(group),
            sum(v for u, v in interaction_variances.items() if u >= group),
            **EXACT,
        )


def test_effects_on_rows_are_conditional_expectations(function):
    x, anova = np.random.default_rng(0).random((7, 5)), Anova(function)
    values, main, total = anova.evaluate_effects(x, 1)
    assert_allclose(values + anova.mean[1], function(x)[:, 1])
    for k in range(5):
        others = [j for j in range(5) if j != k]
        assert_allclose(main[k] + anova.mean[1], function.condition_on_inputs([k])(x[:, [k]])[:, 1], **EXACT)
        assert_allclose(total[k], (function(x) - function.condition_on_inputs(others)(x[:, others]))[:, 1], **EXACT)


def test_large_mean_inside_network_loses_no_precision(marginals):
    bases = (Polynomials(1).build(marginals[0]),) * 2
    network = Network.rank_one(Tree.balanced(2), [np.array([1, 1e-9]), np.array([1, 2e-9])])
    anova = Anova(TreeFunction(bases, network, np.zeros(1), np.eye(1)))
    assert_allclose(anova.compute_first_and_total_variances(np.ones(1)) / anova.variances, [[0.2, 0.8]] * 2, rtol=1e-12)


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(seed=st.integers(0, 2**32), dimension=st.integers(1, 12), arity=st.integers(2, 4))
def test_shapley_effects_sum_to_variance_and_are_bounded(marginals, random_function, seed, dimension, arity):
    rng = np.random.default_rng(seed)
    bases = [Polynomials(int(degree)).build(marginals[0]) for degree in rng.integers(0, 4, dimension)]
    anova = Anova(random_function(bases, Tree.random(dimension, rng, arity), seed, outputs=1))
    (first, total), shapley = (
        anova.compute_first_and_total_variances(np.ones(1)),
        anova.compute_shapley_variances(np.ones(1)),
    )
    tolerance = 1e-12 * anova.variances[0]
    assert_allclose(shapley.sum(), anova.variances[0], rtol=1e-11)
    assert (first <= shapley + tolerance).all()
    assert (shapley <= (first + total) / 2 + tolerance).all()


@pytest.fixture(scope="module")
def discrete_surrogate(random_function):
    """Submodels that differ in tree, bases and active inputs, on marginals whose support can be enumerated."""
    rng = np.random.default_rng(0)
    marginals = [Marginal.discrete(rng.normal(size=5), rng.random(5) + 0.2) for _ in range(5)]
    families = [[Polynomials(3)] * 5, [Splines(1, 1)] * 4 + [Polynomials(0)], [Polynomials(0)] * 4 + [Polynomials(2)]]
    trees = [Tree.linear(5), Tree.from_nested([[0, 3], [1, 2, 4]]), Tree.balanced(5)]
    submodels = [
        random_function([family.build(marginal) for family, marginal in zip(row, marginals, strict=True)], tree, seed)
        for seed, (row, tree) in enumerate(zip(families, trees, strict=True))
    ]
    x = np.array(list(itertools.product(*(marginal.nodes for marginal in marginals))))
    weights = np.prod(list(itertools.product(*(marginal.weights for marginal in marginals))), axis=1)
    return Surrogate(tuple(submodels)), marginals, x, weights


def test_covariance_across_trees_and_bases(discrete_surrogate):
    surrogate, marginals, x, weights = discrete_surrogate
    assert_allclose(
        compute_exact_covariance(surrogate, marginals), np.cov(surrogate(x).T, aweights=weights, ddof=0), **EXACT
    )


def test_moments_averaged_over_blocks_of_rows(discrete_surrogate):
    surrogate, _, x, weights = discrete_surrogate
    moments = compute_sample_moments(surrogate, [(x[rows], 7 * weights[rows]) for rows in (slice(2), slice(2, None))])
    assert_allclose(moments.mean, weights @ surrogate(x), **EXACT)
    assert_allclose(moments.factor.T @ moments.factor, np.cov(surrogate(x).T, aweights=weights, ddof=0), **EXACT)
