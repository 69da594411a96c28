"""Pairwise dependence, which sets the structure of a network: independent blocks, groups and a spanning tree."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from scipy.special import chdtrc, ndtri, xlogy

from ot_ttn.arrays import Array
from ot_ttn.data.columns import compute_mid_cdf
from ot_ttn.data.dependence import normalize_columns
from ot_ttn.density.fitting.problem import DensityProblem

_MAX_ROW_COUNT = 30_000
_PERMUTED_ROW_COUNT, _PERMUTATION_COUNT, _WEAK_SIGNIFICANCE_LEVEL = 1000, 100, 0.025
_SIGNIFICANCE_LEVEL = 0.02  # the probability that independent columns are not split into single columns


def measure_dependence(problem: DensityProblem, rng: np.random.Generator) -> tuple[Array, Array]:
    """Return each pair's mutual information, and whether it is significant: two square matrices.

    A contingency table detects dependence of any form; correlations of the normal scores, and of their absolute values,
    detect weak dependence.
    """
    values, weights = problem.values[:, :_MAX_ROW_COUNT], problem.weights[:_MAX_ROW_COUNT]
    size, count = weights.sum() ** 2 / (weights @ weights), len(values)
    weights = weights / weights.sum()
    levels = np.array([compute_mid_cdf(x, weights)[0] for x in values])
    scores = ndtri(levels.clip(1e-12, 1 - 1e-12))
    correlation = _compute_correlations(scores, weights)
    information = -0.5 * np.log1p(-np.minimum(correlation**2, 1 - 1e-12))
    p_values = np.minimum(
        chdtrc(1, size * correlation**2), chdtrc(1, size * _compute_correlations(np.abs(scores), weights) ** 2)
    )

    bins = int(np.clip(np.sqrt(size / 25), 3, 14))
    cells = np.array([_find_cells(row, bins) for row in levels])
    for i, j in combinations(range(count), 2):
        joint = np.bincount(cells[i] * bins + cells[j], weights, bins**2).reshape(bins, bins)
        first, second = joint.sum(axis=1), joint.sum(axis=0)
        binned_information = xlogy(joint, joint).sum() - xlogy(first, first).sum() - xlogy(second, second).sum()
        if dof := (np.count_nonzero(first) - 1) * (np.count_nonzero(second) - 1):
            information[i, j] = information[j, i] = max(information[i, j], binned_information - dof / (2 * size))
            p_values[i, j] = p_values[j, i] = min(p_values[i, j], chdtrc(dof, 2 * size * max(binned_information, 0)))
    return information, p_values < _SIGNIFICANCE_LEVEL / (1.5 * count * max(count - 1, 1))


def has_weak_dependence(problem: DensityProblem, rng: np.random.Generator, blocks: Sequence[tuple[int, ...]]) -> bool:
    """Return whether the correlations between `blocks`, individually too weak, are jointly significant.

    A permutation test shuffles each block separately, and compares their sum and their largest eigenvalue.
    """
    values, weights = problem.values[:, :_PERMUTED_ROW_COUNT], problem.weights[:_PERMUTED_ROW_COUNT]
    weights = weights / weights.sum()
    scores = normalize_columns(ndtri(np.array([compute_mid_cdf(x, weights)[0] for x in values]).T), weights)
    between = np.ones((len(values),) * 2)
    for block in blocks:
        between[np.ix_(block, block)] = 0
    statistics = []
    for _ in range(1 + _PERMUTATION_COUNT):
        correlations = scores.T @ scores * between
        statistics.append([abs(correlations.sum()), np.linalg.eigvalsh(correlations)[-1]])
        for block in blocks:
            scores[:, block] = rng.permutation(scores[:, block])
    return bool((np.mean(np.array(statistics[1:]) >= statistics[0], axis=0) < _WEAK_SIGNIFICANCE_LEVEL).any())


def find_independent_blocks(significant: Array) -> list[tuple[int, ...]]:
    """Return the sets of columns that significant pairs connect."""
    from scipy.sparse.csgraph import connected_components  # slow to import

    labels = connected_components(significant, directed=False)[1]
    return sorted(tuple(np.flatnonzero(labels == label).tolist()) for label in np.unique(labels))


def find_spanning_tree(information: Array) -> list[tuple[int, int]]:
    """Return the (parent, child) pairs of the maximum information tree (Chow and Liu), parents first, from 0."""
    visited, edges = np.arange(len(information)) == 0, []
    while not visited.all():
        crossing = np.where(visited[:, None] & ~visited, information, -np.inf)
        parent, child = divmod(int(crossing.argmax()), len(information))
        edges.append((parent, child))
        visited[child] = True
    return edges


def group_dependent_columns(information: Array, columns: Sequence[int], max_size: int) -> list[tuple[int, ...]]:
    """Merge columns, the most dependent first, into groups of at most `max_size`."""
    group_by_column: dict[int, tuple[int, ...]] = {column: (column,) for column in columns}
    for i, j in sorted(combinations(columns, 2), key=lambda pair: -information[pair]):
        merged = tuple(sorted({*group_by_column[i], *group_by_column[j]}))
        if len(merged) <= max_size:
            group_by_column.update(dict.fromkeys(merged, merged))
    return sorted(set(group_by_column.values()))


def _find_cells(levels: Array, bins: int) -> Array:
    distinct, inverse_indices = np.unique(levels, return_inverse=True)
    return inverse_indices if len(distinct) <= bins else np.minimum(levels * bins, bins - 1).astype(int)


def _compute_correlations(values: Array, weights: Array) -> Array:
    columns = normalize_columns(values.T, weights)
    return columns.T @ columns
