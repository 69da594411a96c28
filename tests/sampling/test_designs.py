"""Christoffel and boosted designs, against OpenTURNS' own basis functions and closed forms."""

import copy
import pickle

import numpy as np
import openturns as ot
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ot_ttn import OptimalSamplingExperiment, TreeTensorAlgorithm
from ot_ttn.data.draws import resample_indices
from ot_ttn.plugin.inputs.marginals import tabulate_marginal
from ot_ttn.sampling import InputSampler


def create_polynomial_basis(*marginals):
    return ot.OrthogonalProductPolynomialFactory(list(marginals))


def compute_gram(basis, count, points, weights):
    values = np.hstack([basis.build(k)(points) for k in range(count)])
    return (values.T * np.array(weights)) @ values


SPACES = {
    "legendre": (create_polynomial_basis(*[ot.Uniform()] * 5), 200),
    "high degree": (create_polynomial_basis(ot.Uniform(2, 3)), 60),
    "mixed": (create_polynomial_basis(ot.Normal(5, 2), ot.Gamma(2, 3), ot.Beta(2, 3, 0, 1), ot.Poisson(4)), 70),
    "many inputs": (create_polynomial_basis(*[ot.Normal()] * 20), 21),
    "hyperbolic": (
        ot.OrthogonalProductPolynomialFactory([ot.Normal()] * 3, ot.HyperbolicAnisotropicEnumerateFunction(3, 0.5)),
        30,
    ),
    "fourier and haar": (ot.OrthogonalProductFunctionFactory([ot.FourierSeriesFactory(), ot.HaarWaveletFactory()]), 28),
    "constant": (create_polynomial_basis(ot.Uniform()), 1),
}


@pytest.mark.parametrize("name", SPACES)
def test_three_points_per_function_are_stable(name):
    basis, count = SPACES[name]
    experiment = OptimalSamplingExperiment((basis, count), 3 * count, seed=0)
    points, weights = experiment.generateWithWeights()
    spectrum = np.linalg.eigvalsh(compute_gram(basis, count, points, weights))
    assert len(points) == 3 * count and np.abs(spectrum - 1).max() <= 0.9
    assert np.allclose(experiment.computeDesignEigenvalues(), spectrum)


def test_unboosted_draws_follow_the_christoffel_density():
    """For the functions 1 and x, it is (1 + x**2) / 2 times the normal density, and its second moment is 2."""
    experiment = OptimalSamplingExperiment((create_polynomial_basis(ot.Normal()), 2), 40_000, seed=0, boosted=False)
    points, weights = map(np.ravel, experiment.generateWithWeights())
    assert np.mean(points**2) == pytest.approx(2, rel=0.03)
    assert weights @ points**2 == pytest.approx(1, rel=0.03)
    assert np.allclose(weights * (1 + points**2), weights[0] * (1 + points[0] ** 2))


def test_a_basis_for_dependent_inputs():
    basis = ot.SoizeGhanemFactory(ot.JointDistribution([ot.Uniform()] * 2, ot.FrankCopula(2)))
    points, weights = OptimalSamplingExperiment((basis, 6), 18, seed=0).generateWithWeights()
    assert np.abs(np.linalg.eigvalsh(compute_gram(basis, 6, points, weights)) - 1).max() <= 0.9


def test_design_works_with_openturns_chaos():
    basis = create_polynomial_basis(ot.Uniform(), ot.Normal())
    X, weights = OptimalSamplingExperiment((basis, 10), 20, seed=1).generateWithWeights()
    Y = ot.SymbolicFunction(["a", "b"], ["3 * a^2 + b^3"])(X)
    chaos = ot.LeastSquaresExpansion(X, weights, Y, basis.getMeasure(), basis, 10)
    chaos.run()
    vector = ot.FunctionalChaosRandomVector(chaos.getResult())
    assert (vector.getMean()[0], vector.getCovariance()[0, 0]) == pytest.approx((1, 0.8 + 15))


def test_the_tangent_space_of_a_result():
    distribution = ot.JointDistribution([ot.Uniform(0, 1)] * 2)
    distribution.setDescription(["E", "F"])
    ot.RandomGenerator.SetSeed(0)
    X = distribution.getSample(30)
    algorithm = TreeTensorAlgorithm(X, ot.SymbolicFunction(["E", "F"], ["E^2 * F"])(X), distribution)
    algorithm.run()
    experiment = OptimalSamplingExperiment(algorithm.getResult(), 40, seed=0)
    points, weights = experiment.generateWithWeights()
    assert list(points.getDescription()) == ["E", "F"] and 4 <= experiment.getSpaceDimension() <= 20
    # The function and its derivative by a scale lie in the space, so the design keeps their norm within 0.9.
    x = np.array(points)
    assert 0.1 / 15 < np.array(weights) @ (x[:, 0] ** 2 * x[:, 1]) ** 2 < 1.9 / 15
    assert len(np.unique(x, axis=0)) == 40


def test_seeds_copies_and_sizes():
    space = (create_polynomial_basis(ot.Uniform(), ot.Uniform()), 6)
    seeded, unseeded = OptimalSamplingExperiment(space, 12, seed=3), OptimalSamplingExperiment(space, 12)
    for duplicate in (seeded, pickle.loads(pickle.dumps(seeded)), copy.deepcopy(seeded)):
        assert duplicate.generate() == seeded.generate() and duplicate.getSize() == 12
    ot.RandomGenerator.SetSeed(1)
    first, second = unseeded.generate(), unseeded.generate()
    ot.RandomGenerator.SetSeed(1)
    assert unseeded.generate() == first != second
    unseeded.setSize(np.int64(6))
    assert len(unseeded.generate()) == 6


@pytest.mark.parametrize(
    ("space", "size", "error", "message"),
    [
        (create_polynomial_basis(ot.Uniform()), 10, TypeError, "pair"),
        ((ot.Uniform(), 3), 10, TypeError, "orthogonal basis"),
        ((create_polynomial_basis(ot.Uniform()), 0), 10, ValueError, "number of functions"),
        ((create_polynomial_basis(ot.Uniform()), 10), 9, ValueError, "at least as many"),
        ((create_polynomial_basis(ot.Uniform()), 10), 10**9, ValueError, "limit"),
        ((create_polynomial_basis(ot.Binomial(2, 0.5)), 5), 10, ValueError, "does not have 5"),
    ],
)
def test_invalid_arguments_are_refused(space, size, error, message):
    with pytest.raises(error, match=message):
        OptimalSamplingExperiment(space, size)


def test_weighted_pool_represents_the_distribution():
    sampler = InputSampler(
        (tabulate_marginal(ot.Uniform(0, 1)), tabulate_marginal(ot.Normal()), tabulate_marginal(ot.Binomial(4, 0.25)))
    )
    x, probabilities = sampler.draw_pool(50_000, np.random.default_rng(0))
    assert probabilities @ x**2 == pytest.approx([1 / 3, 1, 1.75], rel=0.03)
    assert np.mean(x[:, 0] < 0.01) > 0.03


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(1, 60))
def test_resampled_counts_are_proportional_to_weights(seed, count):
    rng = np.random.default_rng(seed)
    weights = rng.random(20) ** 4
    assert (
        np.abs(np.bincount(resample_indices(weights, count, rng), minlength=20) - count * weights / weights.sum()).max()
        < 1
    )
