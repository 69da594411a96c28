"""The trials of the density search: fit a column's maps, validate a specification on a fold, fit a final network."""

from dataclasses import dataclass, replace

import numpy as np

from ot_ttn.arrays import Array
from ot_ttn.data.folds import get_fold_slice
from ot_ttn.density.fitting import copulas
from ot_ttn.density.fitting.covariances import fit_factor_covariance, fit_sparse_covariance
from ot_ttn.density.fitting.dependence import find_spanning_tree
from ot_ttn.density.fitting.em import MappedRows, get_max_step_count, run_em
from ot_ttn.density.fitting.grids import fit_markov_tree
from ot_ttn.density.fitting.initialization import initialize_hidden_tree, initialize_star, initialize_strata
from ot_ttn.density.fitting.problem import DensityProblem
from ot_ttn.density.marginals.levels import apply_level_distributions
from ot_ttn.density.marginals.marginal_maps import MarginalMaps, fit_marginal_maps
from ot_ttn.density.marginals.tails import apply_marginal_tails
from ot_ttn.density.model.leaves import DiscreteLeaf, GaussianLeaf, Leaf
from ot_ttn.density.model.maps import Points
from ot_ttn.density.model.network import DensityNetwork
from ot_ttn.tensor.contraction import iter_row_blocks

_TAIL_CHECK_ROW_COUNT = 10_000
_COPULAS = ("student", "archimedean", "copula tree")
_MAX_MULTISTART_RANK = 6  # up to this rank the initialization matters, so two are compared

MapsByColumn = tuple[MarginalMaps | None, ...]  # None for a discrete column


@dataclass(frozen=True)
class NetworkSpec:
    """The specification of a network.

    `groups` are the columns of each leaf. Without `normal`, the maps only change the units. `shape` is one of:

    - "star": one hidden state, which selects a feature in every leaf;
    - "sparse": a star of rank one whose normal distribution has few conditional dependences;
    - "loadings": the same, with a few common factors instead;
    - "classes": a star whose states mix each leaf's features;
    - "hidden": a hidden state for each leaf, coupled to its neighbours' along `edges`;
    - "markov": the same, with states that are the columns' values on a grid;
    - "strata": a star whose states are the combinations of the discrete columns' levels;
    - "student", "archimedean", "copula tree": see `copulas`.
    """

    shape: str
    groups: tuple[tuple[int, ...], ...]
    normal: bool
    rank: int = 1
    edges: tuple[tuple[int, int], ...] = ()


def fit_column_maps(problem: DensityProblem, rng: np.random.Generator, column: int) -> MarginalMaps:
    lower, upper = problem.bounds[:, column].tolist()
    breaks = [atom.value + side * atom.reach for atom in problem.atoms if atom.column == column for side in (-1, 1)]
    return fit_marginal_maps(problem.values[column], problem.weights, lower, upper, breaks)


def validate_on_fold(
    problem: DensityProblem, rng: np.random.Generator, spec: NetworkSpec, marginal_maps: MapsByColumn, fold: int
) -> tuple[Array, DensityNetwork]:
    """Return the log-density of the rows of `fold`, and the network fitted without them."""
    leaves, rows = _create_leaves_and_rows(problem, spec, marginal_maps)
    holdout = get_fold_slice(len(rows), fold)
    network = _fit_network(spec, leaves, rows[np.r_[: holdout.start, holdout.stop : len(rows)]], rng)
    # The marginal maps were fitted with the held-out rows: subtract the expected optimism of their parameters.
    effective_dof = (
        sum(column_maps.effective_dof for column_maps in marginal_maps if column_maps is not None) * spec.normal
    )
    return _compute_log_density(network, problem.values[:, holdout]) - effective_dof / problem.weights.sum(), network


def fit_final_network(
    problem: DensityProblem,
    rng: np.random.Generator,
    spec: NetworkSpec,
    marginal_maps: MapsByColumn,
    start: DensityNetwork | None,
) -> DensityNetwork:
    """Return the network fitted to all rows, warm-started from `start` where that applies."""
    leaves, rows = _create_leaves_and_rows(problem, spec, marginal_maps)
    if spec.shape in _COPULAS:
        return _fit_network(spec, leaves, rows, rng)
    if start is None or spec.shape == "markov" or spec.rank == 1:
        network = _fit_network(spec, leaves, rows, rng)
    else:
        network = run_em(start, rows, get_max_step_count(rows))[0]
    network = apply_level_distributions(network, problem.level_distributions)
    adjusted = apply_marginal_tails(network, marginal_maps, problem.weights.sum())
    # Adjusting the tails can break a dependence that extends into them, which lowers the likelihood sharply.
    sample = slice(_TAIL_CHECK_ROW_COUNT)
    loss = problem.weights[sample] @ (
        _compute_log_density(network, problem.values[:, sample])
        - _compute_log_density(adjusted, problem.values[:, sample])
    )
    return adjusted if loss < 8 * len(network.columns) else network


def _fit_network(spec: NetworkSpec, leaves: list[Leaf], rows: MappedRows, rng: np.random.Generator) -> DensityNetwork:
    continuous = [leaf for leaf in leaves if isinstance(leaf, GaussianLeaf)]
    if spec.shape == "student":
        return copulas.fit_student(continuous[0], rows)
    if spec.shape == "archimedean":
        return copulas.fit_archimedean(continuous, rows)
    if spec.shape == "copula tree":
        return copulas.fit_copula_tree(continuous, spec.edges, rows)
    if spec.shape == "strata":
        return run_em(initialize_strata(leaves, rows), rows, 3)[0]
    if spec.shape == "markov":
        return fit_markov_tree(leaves, spec.edges, spec.rank, rows, rng)
    if spec.shape == "hidden":
        return run_em(initialize_hidden_tree(leaves, spec.edges, spec.rank, rows, rng), rows, get_max_step_count(rows))[
            0
        ]
    features = int(np.clip(0.7 * rows.weights.sum() ** (1 / 3), 3, 24)) if spec.shape == "classes" else None
    start = initialize_star(leaves, spec.rank, features, rows, rng)
    if spec.rank == 1:
        network = run_em(start, rows, 1)[0]
        return (
            _fit_structured_covariance(network, spec.shape, rows) if spec.shape in ("sparse", "loadings") else network
        )
    if spec.rank <= _MAX_MULTISTART_RANK and spec.shape == "star":
        other = initialize_star(leaves, spec.rank, features, rows, rng, use_radius=True)
        start = max(
            (run_em(network, rows[:3000], get_max_step_count(rows) // 5) for network in (start, other)),
            key=lambda fit: fit[1],
        )[0]
    return run_em(start, rows, get_max_step_count(rows))[0]


def _fit_structured_covariance(network: DensityNetwork, shape: str, rows: MappedRows) -> DensityNetwork:
    """Return the rank-one `network` with a sparse or factor covariance in its first leaf."""
    leaf, *others = network.leaves
    assert isinstance(leaf, GaussianLeaf)
    covariance = np.cov(rows.get_scores(leaf.columns), aweights=rows.weights, bias=True)
    if shape == "sparse":
        order = [0, *(child for _, child in find_spanning_tree(covariance**2))]
        covariance = fit_sparse_covariance(covariance, rows.weights.sum(), order)
    else:
        covariance = fit_factor_covariance(covariance, rows.weights.sum())
    return replace(network, leaves=(replace(leaf, covariances=covariance[None]), *others))


def _create_leaves_and_rows(
    problem: DensityProblem, spec: NetworkSpec, marginal_maps: MapsByColumn
) -> tuple[list[Leaf], MappedRows]:
    """Return leaves that have no features yet, and the scores of their columns."""
    scores = {}
    leaves: list[Leaf] = []
    for group in spec.groups:
        if (levels := problem.levels[group[0]]) is not None:
            scores[group[0]] = np.searchsorted(levels, problem.values[group[0]])
            leaves.append(DiscreteLeaf(group[0], levels))
            continue
        maps = tuple(
            m.normal if spec.normal else m.affine for column in group if (m := marginal_maps[column]) is not None
        )
        for column, column_map in zip(group, maps, strict=True):
            scores[column] = column_map.forward(problem.values[column])[0]
        leaves.append(GaussianLeaf(group, maps, np.empty(0), np.empty(0)))
    return leaves, MappedRows(scores, problem.weights, np.full(len(problem.values), 1e-12))


def _compute_log_density(network: DensityNetwork, values: Array) -> Array:
    blocks = iter_row_blocks(values.shape[1], network.width)
    return np.concatenate([network.compute_log_density(Points(values[:, block])) for block in blocks])
