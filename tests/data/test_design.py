"""What the rows reveal of their distribution. False positives matter as much as false negatives."""

import itertools

import numpy as np
import pytest
from scipy import stats

from ot_ttn.bases import Marginal
from ot_ttn.data.columns import infer_marginals
from ot_ttn.data.dependence import find_dependent_columns
from ot_ttn.data.gaps import compute_gap_mass, find_gaps

UNIFORM = Marginal.continuous(stats.uniform.pdf, stats.uniform.cdf, stats.uniform.ppf, 0, 1)
NORMAL = Marginal.continuous(stats.norm.pdf, stats.norm.cdf, stats.norm.ppf, -np.inf, np.inf)
DIE = Marginal.discrete(np.arange(6.0))
POISSON = Marginal.discrete(np.arange(200.0), stats.poisson(60).pmf(np.arange(200)))


def find_dependent(x):
    return find_dependent_columns(x, np.ones(len(x)))


def find_design_gaps(x, marginals):
    return find_gaps(x, np.ones(len(x)), marginals, independent=True)


def build_grid(*levels):
    return np.array(list(itertools.product(*levels)), dtype=float)


def test_repeated_rows_stay_continuous_and_integer_levels_are_discrete():
    repeated = np.repeat(np.random.default_rng(0).random((20, 2)), 10, axis=0)
    assert not any(marginal.is_discrete for marginal in infer_marginals(repeated, np.ones(200)))
    (levels,) = infer_marginals(np.repeat([0.0, 1, 1, 2], 25)[:, None], np.ones(100))
    assert levels.weights.tolist() == [0.25, 0.5, 0.25]


@pytest.mark.parametrize(("row_count", "input_count"), [(8, 12), (20, 3), (40, 20), (300, 8), (3000, 4)])
def test_random_designs_are_not_flagged(row_count, input_count):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        columns = [
            rng.random(row_count),
            rng.normal(size=row_count),
            rng.integers(6, size=row_count),
            rng.poisson(60, row_count),
        ]
        x = np.column_stack([*columns[:input_count], rng.random((row_count, max(0, input_count - 4)))])
        assert not find_dependent(x)
        assert not find_design_gaps(x, [UNIFORM, NORMAL, DIE, POISSON, *[UNIFORM] * input_count][:input_count])


def test_skewed_and_rare_columns_are_not_flagged():
    for seed in range(20):
        rng = np.random.default_rng(seed)
        assert not find_dependent(np.column_stack([rng.lognormal(0, 3, (200, 6)), rng.random((200, 12)) < 0.04]))


@pytest.mark.parametrize("levels", [[0, 0.5, 1], [1 / 6, 0.5, 5 / 6], np.linspace(0, 1, 10)])
def test_factorial_designs_have_no_gaps(levels):
    assert not find_design_gaps(build_grid(levels, levels, levels), [UNIFORM] * 3)


def test_dependent_columns_are_detected():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 4))
    assert find_dependent(np.column_stack([x, 2 * x[:, 1] + 1])[:10]) == (1, 4)
    assert find_dependent(np.column_stack([x, x[:, 2] ** 2])) == (2, 4)
    assert find_dependent(np.column_stack([x, x[:, 3] + 1.7 * rng.normal(size=300)])) == (3, 4)
    assert find_dependent(rng.dirichlet(np.ones(12), 200)) == tuple(range(12))
    assert find_dependent(np.repeat(build_grid([0, 1], [0, 1]), [90, 10, 10, 90], axis=0)) == (0, 1)


U = np.random.default_rng(0).random((400, 2))
INCOMPLETE_DESIGNS = {
    "half": (U * [0.5, 1], UNIFORM, 0.5),
    "both tails": (U * [2, 1] - [1, 0], NORMAL, 0.32),
    "hole": (U[np.abs(U[:, 0] - 0.5) > 0.15], UNIFORM, 0.3),
    "constant input": (U * [0, 1] + [0.5, 0], UNIFORM, 1),
    "grid on a half": (build_grid(np.linspace(0, 0.5, 10), np.linspace(0, 1, 10)), UNIFORM, 0.5),
    "levels": (np.column_stack([(4 * U[:, 0]).astype(int), U[:, 1]]), DIE, 1 / 3),
    "counts": (np.column_stack([35 + (25 * U[:, 0]).astype(int), U[:, 1]]), POISSON, 0.52),
    "triangle": (U[U.sum(axis=1) < 1], UNIFORM, 0.5),
}


@pytest.mark.parametrize(("x", "first_marginal", "mass"), INCOMPLETE_DESIGNS.values(), ids=INCOMPLETE_DESIGNS)
def test_gaps_have_expected_mass_and_contain_no_row(x, first_marginal, mass):
    gaps = find_design_gaps(x, [first_marginal, UNIFORM])
    assert compute_gap_mass(gaps) == pytest.approx(mass, abs=0.05)
    assert not any(gap.contains(x).any() for gap in gaps)
