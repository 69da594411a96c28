"""Systems of linear members on exact metamodels, against one-dimensional integrals."""

import itertools
import operator
from dataclasses import dataclass

import numpy as np
import openturns as ot
import pytest
from scipy import optimize, special, stats

import ot_ttn


@dataclass
class LinearSystem:
    """Member k fails where u @ normals[k] > indices[k]. `structure` nests (operator, left, right) over the members."""

    normals: np.ndarray
    indices: np.ndarray
    structure: object
    probability: float


def draw_structure(members, operators, rng):
    if len(members) == 1:
        return members[0]
    split, combine = rng.integers(1, len(members)), operators[rng.integers(len(operators))]
    return combine, draw_structure(members[:split], operators, rng), draw_structure(members[split:], operators, rng)


def evaluate_structure(structure, members):
    if isinstance(structure, int):
        return members[structure]
    combine, left, right = structure
    return combine(evaluate_structure(left, members), evaluate_structure(right, members))


def integrate_common_factor(loadings, indices, structure):
    """Members that share one normal factor are independent given its value."""
    factor = np.linspace(-12, 12, 2401)
    scores = (loadings[:, None] * factor - indices[:, None]) / np.sqrt(1 - loadings[:, None] ** 2)
    states = [state for state in itertools.product([0, 1], repeat=len(indices)) if evaluate_structure(structure, state)]
    conditional = sum(special.ndtr((2 * np.array(state)[:, None] - 1) * scores).prod(axis=0) for state in states)
    return np.trapezoid(conditional * stats.norm.pdf(factor), factor)


def integrate_plane(angles, indices, structure):
    """Along each ray of the plane, the system changes state only where a member does."""
    cosines = np.cos((np.arange(20_000) + 0.5) * np.pi / 10_000 - angles[:, None])
    radii = np.sort(np.vstack([(indices[:, None] / cosines).clip(0, 40), np.outer([0, 40], np.ones(20_000))]), axis=0)
    fails = evaluate_structure(structure, (radii[1:] + radii[:-1]) / 2 * cosines[:, None] > indices[:, None, None])
    return np.mean(np.sum(fails * -np.diff(np.exp(-(radii**2) / 2), axis=0), axis=0))


def draw_system(seed):
    """A series, parallel or mixed system of 2 to 5 members, whose probability is log-uniform from 1e-9 to 1e-2."""
    rng = np.random.default_rng(seed)
    count, operators = rng.integers(2, 6), [[operator.or_], [operator.and_], [operator.or_, operator.and_]][seed % 3]
    structure = draw_structure(list(range(count)), operators, rng)
    if seed % 2:
        loadings = rng.uniform(-0.9, 0.95, count)
        normals = np.column_stack([loadings, np.diag(np.sqrt(1 - loadings**2))])
        integrate, parameters = integrate_common_factor, loadings
    else:
        angles = rng.uniform(0, 0.97 * np.pi if operator.and_ in operators else 2 * np.pi, count)
        normals = np.column_stack([np.cos(angles), np.sin(angles)])
        integrate, parameters = integrate_plane, angles
    target, offsets = 10 ** rng.uniform(-9, -2), rng.uniform(-0.5, 0.5, count)
    shift = optimize.brentq(lambda t: integrate(parameters, t + offsets, structure) - target, -4, 9, xtol=1e-3)
    dimension = normals.shape[1] + rng.integers(0, 4)
    rotation = stats.ortho_group.rvs(dimension, random_state=rng)[: normals.shape[1]]
    return LinearSystem(
        normals @ rotation, shift + offsets, structure, integrate(parameters, shift + offsets, structure)
    )


def estimate_system(seed, fit_linear):
    """Return the estimate and the true probability. Each member has its own units, offset and comparison."""
    system, rng = draw_system(seed), np.random.default_rng(seed)
    count, dimension = system.normals.shape
    factors = rng.choice([-1, 1], count) * 10 ** rng.uniform(-6, 6, count)
    offsets = factors * rng.normal(0, 100, count)
    x = rng.standard_normal((10 * dimension, dimension))
    result = fit_linear(x, offsets + factors * (x @ system.normals.T), ot.Normal(dimension))
    members = [
        ot_ttn.Probability(ot.Greater() if factor > 0 else ot.Less(), threshold, k)
        for k, (factor, threshold) in enumerate(zip(factors, offsets + factors * system.indices, strict=True))
    ]
    return result.computeEstimate(evaluate_structure(system.structure, members)), system.probability


@pytest.mark.parametrize("seed", range(3))
def test_system_probability_and_interval(seed, fit_linear):
    estimate, expected = estimate_system(seed, fit_linear)
    assert estimate.getValue() == pytest.approx(expected, rel=0.03)
    assert estimate.getInterval(0.999).contains([expected])


@pytest.mark.slow
def test_two_hundred_systems(fit_linear):
    pairs = [estimate_system(seed, fit_linear) for seed in range(1000, 1200)]
    ratios = np.array([estimate.getValue() / expected for estimate, expected in pairs])
    print(f"estimate over truth: {ratios.min():.3f} to {ratios.max():.3f}, standard deviation {ratios.std():.4f}")
    assert np.mean(np.abs(ratios - 1) < 0.1) >= 0.99
    assert 0.5 < ratios.min() < ratios.max() < 2
