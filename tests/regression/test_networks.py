"""The numerics of the three learners that produce networks, against dense linear algebra or finite differences."""

from dataclasses import replace

import numpy as np
import openturns as ot
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from ot_ttn.model import TreeFunction
from ot_ttn.model.grid import Grid
from ot_ttn.model.link import SATURATION_MARGIN, Link
from ot_ttn.plugin.inputs.marginals import tabulate_marginal
from ot_ttn.regression import Options, Problem
from ot_ttn.regression.learners.product_kernel import ProductKernel
from ot_ttn.regression.learners.tree_network.alternating_solver import solve_nested_least_squares
from ot_ttn.regression.learners.tree_network.joint_solver import run_gauss_newton
from ot_ttn.regression.learners.tree_network.prior import Prior
from ot_ttn.regression.network.candidate import Candidate
from ot_ttn.regression.network.canonical import convert_to_network
from ot_ttn.regression.network.finalization import _compute_sampled_threshold, finalize_candidate
from ot_ttn.regression.network.model import NetworkModel
from ot_ttn.regression.network.pursuit import fit_expansion
from ot_ttn.regression.output_transform import OutputTransform
from ot_ttn.regression.training_set import Subset, TrainingSet
from ot_ttn.tensor import Network, Tree, from_canonical, to_dense
from ot_ttn.tensor.orthogonal import to_singular_form

INPUTS, CHOICES = (0, 1, 2), (0, 0, 0)
KERNEL = ProductKernel(INPUTS, CHOICES, np.array([-1.0, -2, -0.5, -1.5, -1, -0.7, 1.0, -4]))
seeded = settings(max_examples=10, deadline=None, derandomize=True)


def compute_loo_residuals(design, target, ridge):
    """Return the residual of each row (a column of `design`) in the ridge regression on all the others."""
    residuals = []
    for row in range(len(target)):
        others, values = np.delete(design, row, axis=1), np.delete(target, row)
        residuals.append(target[row] - np.linalg.solve(others @ others.T + ridge, others @ values) @ design[:, row])
    return np.array(residuals)


def test_product_kernel_gradient_matches_differences(build_data):
    data = build_data()

    def compute_cost(step):
        return replace(KERNEL, parameters=KERNEL.parameters + step).compute_cost(data)[0]

    differences = [(compute_cost(step) - compute_cost(-step)) / 2e-5 for step in 1e-5 * np.eye(8)]
    assert_allclose(KERNEL.compute_cost(data)[1], differences, rtol=1e-5, atol=1e-8)


def test_product_kernel_mean_and_loo_residuals_match_dense_solves(build_data):
    data = build_data()
    (covariance, noise), z = KERNEL.compute_covariance(data), data.centre_values(data.values.y)[1]
    candidate = KERNEL.compute_mean(data)
    assert_allclose(candidate.model.compute_residuals(data), noise * np.linalg.solve(covariance, z), atol=1e-9)
    for row in (0, 17):
        mask = np.arange(len(z)) != row
        expected = z[row] - covariance[row, mask] @ np.linalg.solve(covariance[mask][:, mask], z[mask])
        assert candidate.residuals[row] == pytest.approx(expected, abs=1e-8)


def test_sparse_loo_residuals_match_refits(build_data):
    data = build_data()
    features, y, sqrt_weights = data.get_features(INPUTS, CHOICES), data.values.y, data.sqrt_weights
    expansion = fit_expansion(features, y, sqrt_weights, (1, 8))
    design = np.array([np.prod([sqrt_weights, *(features[k][j] for k, j in term)], axis=0) for term in expansion.terms])
    assert_allclose(
        expansion.loo_residuals * sqrt_weights, compute_loo_residuals(design, y * sqrt_weights, 0), atol=1e-9
    )


@pytest.fixture(params=[None, (0.5, 0.3)], ids=["untransformed", "transformed"])
def linearization(request, build_data):
    data = build_data()
    transform = request.param and OutputTransform.from_parameters(data.values.y, -1, *request.param)
    network = Network.random(Tree.balanced(3), [4] * 3, 2, np.random.default_rng(1))
    model = NetworkModel(INPUTS, CHOICES, network, transform=transform)
    return run_gauss_newton(data, Candidate(model, np.zeros(40), 1, 1, 5, 0.1), 6)


def test_jacobian_matches_differences(linearization):
    data, step = linearization.data, 1e-6 * np.random.default_rng(0).normal(size=len(linearization.jacobian))
    backward, forward = (linearization.apply_step(each).compute_residuals(data) for each in (-step, step))
    assert_allclose(step @ linearization.jacobian, (backward - forward) / 2 * data.sqrt_weights, rtol=1e-4, atol=1e-11)


def test_gauss_newton_step_matches_dense_least_squares(linearization):
    design, prior = linearization.jacobian.T, linearization.noise_std * np.eye(len(linearization.jacobian))
    target = np.append(linearization.residuals, -prior @ linearization.position)
    assert_allclose(linearization.newton_step, np.linalg.lstsq(np.vstack([design, prior]), target)[0], atol=1e-7)
    expected_dof = np.trace(design @ np.linalg.solve(design.T @ design + prior**2, design.T))
    assert linearization.effective_dof == pytest.approx(expected_dof)


def test_network_loo_residuals_match_refits(linearization):
    data, transform, design = linearization.data, linearization.model.transform, linearization.jacobian
    target = linearization.residuals + linearization.position @ design
    expected = compute_loo_residuals(design, target, linearization.noise_std**2 * np.eye(len(design)))
    expected = (expected + linearization.newton_step @ design) / data.sqrt_weights  # the step itself is not taken
    if transform is not None:
        expected = data.values.y - transform.invert(transform(data.values.y) - expected)
    assert_allclose(linearization.build_candidate().residuals, expected, atol=1e-6)


@pytest.mark.parametrize("ratio", [0.1, 0.5])
def test_prior_learns_the_decay_of_a_leaf(ratio):
    network, values = to_singular_form(Network.rank_one(Tree.balanced(2), [ratio ** np.arange(8.0)] * 2))
    entries = np.concatenate([(core * each).ravel() for core, each in zip(network.cores, values, strict=True)])
    prior = Prior([np.arange(8)] * 2, 3, None)
    for _ in range(10):
        prior.update_variances(network, values, entries, 1e-12, [np.ones(core.size) for core in network.cores])
    assert prior.leaf_coefficients[0, 1] == pytest.approx(2 * np.log(ratio), abs=0.3)


@seeded
@given(st.integers(0, 10**6), st.integers(1, 5), st.booleans())
def test_converted_sum_of_products_matches_the_dense_tensor(seed, dimension, has_tree):
    rng = np.random.default_rng(seed)
    factors, weights = list(rng.normal(size=(dimension, 3, 7))), rng.normal(size=7)
    tree = Tree.random(dimension, rng, 3) if has_tree else None
    network = convert_to_network(factors, weights, list(rng.normal(size=(dimension, 3, 200))), 7, tree)
    operands = [item for axis, factor in enumerate(factors) for item in (factor, [axis, 9])]
    assert_allclose(to_dense(network)[..., 0], np.einsum(weights, [9], *operands, range(dimension)), atol=1e-8)


@seeded
@given(st.sampled_from([-1, 1]), st.floats(-6, 3), st.floats(-2, 3).filter(lambda power: abs(power) > 1e-3))
def test_transform_round_trips_with_a_unit_jacobian(build_data, side, log_gap, power):
    y = build_data().values.y
    transform = OutputTransform.from_parameters(y, side, log_gap, power)
    assert_allclose(transform.invert(transform(y)), y, atol=1e-6)
    assert np.log((transform(y + 1e-7) - transform(y - 1e-7)) / 2e-7).mean() == pytest.approx(0, abs=1e-3)


def test_core_on_many_rows_matches_dense_least_squares():
    """One function is nonzero only on rows that come after those of the normal equations."""
    rng, count = np.random.default_rng(0), 20_000
    messages = [rng.normal(size=(rank, count)) for rank in (3, 2, 2)]
    messages[0][2] *= 10 * (np.arange(count) >= count - 200)
    design, entries = np.einsum("ar,br,cr->rabc", *messages).reshape(count, -1), np.arange(12)
    target = design @ rng.uniform(1, 2, 12) + 0.1 * rng.normal(size=count)
    core = np.zeros((3, 2, 2))
    for _ in range(3):
        core = solve_nested_least_squares(messages, core, entries, entries, target).reshape(core.shape)
    assert_allclose(core.ravel(), np.linalg.lstsq(design, target)[0], atol=1e-4)


def test_link_with_a_singularity_in_a_corner_saturates_near_ordinary_points(build_data):
    """The link is singular at 0.5, which this sum passes only where all three inputs are near their ends."""
    data, link = build_data(degree=1), Link(-0.2, 0.2, -2.0)
    factors = [np.array([1 - np.eye(3)[k], 0.17 / np.sqrt(3) * np.eye(3)[k]]) for k in range(3)]
    network = from_canonical(factors, np.ones(3), Tree.linear(3))
    function = TreeFunction((data.dictionaries[0][0],) * 3, network, np.zeros(1), np.eye(1))
    actual = _compute_sampled_threshold(data, INPUTS, np.zeros(3, bool), function, link)
    assert actual == pytest.approx(np.sqrt(2) * (data.values.y.max() / link.unit + 1))


def test_link_does_not_magnify_unobserved_interactions():
    """On the two axes the network is a + b. Its product term, which they do not show, reaches 20 in a corner."""
    x = np.kron(np.eye(2), np.linspace(-1, 1, 11)[:, None])
    y, marginals = np.exp(x.sum(axis=1)), (tabulate_marginal(ot.Uniform()),) * 2
    problem = Problem(x, ((y - y.mean()) / y.std())[:, None], np.ones(22), marginals, options=Options(max_degree=1))
    transform = OutputTransform.from_parameters(problem.y[:, 0], -1, np.log(y.min() / y.std()), 0)
    core = transform.scale * np.array([[-np.log(y.mean()), 1 / np.sqrt(3)], [1 / np.sqrt(3), 20 / 3]])
    network = Network(Tree.linear(2), (np.eye(2), np.eye(2), core[..., None]))
    candidate = Candidate(NetworkModel((0, 1), (0, 0), network, transform=transform), np.zeros(22), 1e-9, 1e-9, 5, 1e-9)
    predictor = finalize_candidate(TrainingSet(problem, Subset(0)), candidate)
    actual = predictor.link(predictor.evaluate_latent(Grid.from_rows(np.vstack([x, [1, 1]])), {}))
    assert_allclose(actual[:-1], problem.y[:, 0], atol=1e-9)
    assert y.mean() + y.std() * actual[-1] == pytest.approx((1 + SATURATION_MARGIN) * np.exp(2))
