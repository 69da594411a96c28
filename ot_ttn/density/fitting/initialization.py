"""Initial networks for EM: states are first assigned to the rows by clustering, then counted."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ot_ttn.arrays import Array
from ot_ttn.density.fitting.em import Counts, MappedRows, run_m_step
from ot_ttn.density.model.leaves import DiscreteLeaf, GaussianLeaf, Leaf
from ot_ttn.density.model.network import Branches, DensityNetwork
from ot_ttn.tensor.contraction import iter_row_blocks

_MAX_CLUSTERED_ROW_COUNT, _MAX_STRATUM_INDEX = 4000, 30


def initialize_star(
    leaves: Sequence[Leaf],
    rank: int,
    features: int | None,
    rows: MappedRows,
    rng: np.random.Generator,
    use_radius: bool = False,
) -> DensityNetwork:
    """Return a network with all leaves under one node of `rank` states.

    Each Gaussian leaf has one feature per state or, if `features` is given, that many, shared by the states. With
    `use_radius`, the clustering also uses the distance from the centre, to separate a dense core from its tails.
    """
    rows = rows[:_MAX_CLUSTERED_ROW_COUNT]
    coordinates = _compute_coordinates(leaves, rows)
    states = _cluster_points(_append_log_distance(coordinates) if use_radius else coordinates, rank, rng)
    labels, branches = [], []
    for index, leaf in enumerate(leaves):
        if isinstance(leaf, DiscreteLeaf):
            labels.append(_get_level_indices(leaf, rows))
        elif features is None:
            labels.append(states)
        else:
            labels.append(_cluster_points(_compute_coordinates([leaf], rows), features, rng))
        branches.append((index, _build_sparsity_pattern(leaf, labels[-1], states)))
    if len(leaves) == 1:
        return _fit_to_labels(leaves, {}, 0, dict(enumerate(labels)), rows)
    return _fit_to_labels(leaves, {len(leaves): branches}, len(leaves), dict(enumerate([*labels, states])), rows)


def initialize_strata(leaves: Sequence[Leaf], rows: MappedRows) -> DensityNetwork:
    """Return a network with one state per observed combination of levels; beyond 30, the rarest share one."""
    levels = {
        index: _get_level_indices(leaf, rows) for index, leaf in enumerate(leaves) if isinstance(leaf, DiscreteLeaf)
    }
    _, combination_indices, counts = np.unique(list(levels.values()), axis=1, return_inverse=True, return_counts=True)
    states = np.minimum(np.argsort(np.argsort(-counts, kind="stable"))[combination_indices.ravel()], _MAX_STRATUM_INDEX)
    labels = [levels.get(index, states) for index in range(len(leaves))]
    branches = [(index, _build_sparsity_pattern(leaf, labels[index], states)) for index, leaf in enumerate(leaves)]
    return _fit_to_labels(leaves, {len(leaves): branches}, len(leaves), dict(enumerate([*labels, states])), rows)


def initialize_hidden_tree(
    leaves: Sequence[Leaf], edges: Sequence[tuple[int, int]], rank: int, rows: MappedRows, rng: np.random.Generator
) -> DensityNetwork:
    """Return a network with a node of `rank` states per leaf, joined along the (parent, child) `edges`."""
    rows, count = rows[:_MAX_CLUSTERED_ROW_COUNT], len(leaves)
    leaf_coordinates = [_compute_coordinates([leaf], rows) for leaf in leaves]
    labels, node_ids = {}, {}
    nodes: dict[int, Branches] = {}
    for index, leaf in enumerate(leaves):
        neighbours = [leaf_coordinates[i + j - index] * 0.5 for i, j in edges if index in (i, j)]
        states = _cluster_points(np.vstack([leaf_coordinates[index], *neighbours]), rank, rng)
        labels[index] = _get_level_indices(leaf, rows) if isinstance(leaf, DiscreteLeaf) else states
        node_ids[index] = index
        if any(parent == index for parent, _ in edges):
            node_ids[index] = count + index
            labels[count + index] = states
            nodes[count + index] = [(index, _build_sparsity_pattern(leaf, labels[index], states))]
    for parent, child in edges:
        size = len(leaves[child]) if node_ids[child] == child and isinstance(leaves[child], DiscreteLeaf) else None
        shape = size or labels[node_ids[child]].max() + 1, labels[node_ids[parent]].max() + 1
        nodes[node_ids[parent]].append((node_ids[child], np.ones(shape)))
    return _fit_to_labels(leaves, nodes, node_ids[edges[0][0]], labels, rows)


def _build_sparsity_pattern(leaf: Leaf, labels: Array, states: Array) -> Array:
    """Return the mask (features, states) of the features of `leaf` that each state may use."""
    if labels is states:
        return np.eye(states.max() + 1)
    return np.ones((len(leaf) if isinstance(leaf, DiscreteLeaf) else labels.max() + 1, states.max() + 1))


def _fit_to_labels(
    leaves: Sequence[Leaf], nodes: dict[int, Branches], root_node: int, labels: dict[int, Array], rows: MappedRows
) -> DensityNetwork:
    """Return the network fitted to `rows`, given each node's state in `labels`."""
    sized_leaves, moments = list(leaves), {}
    for index, leaf in enumerate(leaves):
        if isinstance(leaf, GaussianLeaf):
            count, size = labels[index].max() + 1, len(leaf.columns)
            memberships = (labels[index] == np.arange(count)[:, None]) * rows.weights
            blocks = iter_row_blocks(len(rows), 1 + size**2 // 16)
            moments[index] = np.sum(
                [memberships[:, block] @ rows[block].compute_statistics(leaf).T for block in blocks], axis=0
            )
            initial_covariance = np.diag(rows.get_scores(leaf.columns).var(axis=1) + 1e-6) * 0.2 / count ** (2 / size)
            sized_leaves[index] = replace(
                leaf, means=np.zeros((count, size)), covariances=np.tile(initial_covariance, (count, 1, 1))
            )
    count_tables: dict[int, Branches] = {name: [] for name in nodes}
    for name, branches in nodes.items():
        for child, allowed in branches:
            pairs = np.zeros(allowed.shape)
            np.add.at(pairs, (labels[child], labels[name]), rows.weights)
            count_tables[name].append((child, (pairs + 0.1 * pairs.mean()) * allowed))
    network = DensityNetwork.assemble(sized_leaves, count_tables, root_node, np.ones(1))
    tables = {
        child: matrix
        for children, core in zip(network.tree.children, network.cores, strict=True)
        for child, matrix in zip(children, core.factors, strict=True)
    }
    root = np.bincount(labels[root_node], rows.weights, network.ranks[-1])
    return run_m_step(network, Counts(moments, tables, root), rows.rounding_variance)


def _get_level_indices(leaf: DiscreteLeaf, rows: MappedRows) -> Array:
    return rows.scores[leaf.column].astype(int)


def _compute_coordinates(leaves: Sequence[Leaf], rows: MappedRows) -> Array:
    """Return the leaves' columns, standardized, and clipped so that outliers do not each form a cluster."""
    values = rows.get_scores([column for leaf in leaves for column in leaf.columns])
    return ((values - values.mean(axis=1, keepdims=True)) / (values.std(axis=1, keepdims=True) + 1e-12)).clip(-4, 4)


def _append_log_distance(values: Array) -> Array:
    """Add the logarithm of the Mahalanobis distance from the centre, with as much weight as all the columns."""
    eigenvalues, eigenvectors = np.linalg.eigh(values @ values.T / values.shape[1])
    radius = np.log(((eigenvectors.T @ values) ** 2 / (eigenvalues[:, None] + 1e-9)).mean(axis=0) + 0.1)
    return np.vstack([values, (radius - radius.mean()) / (radius.std() + 1e-12) * np.sqrt(len(values))])


def _cluster_points(points: Array, count: int, rng: np.random.Generator) -> Array:
    """Run a few k-means steps from greedy k-means++ seeds, on `points` (coordinates, rows). Labels are contiguous."""
    size = points.shape[1]
    squares = (points**2).sum(axis=0)
    seed_indices, nearest = [], np.full(size, 1e6)
    for _ in range(count):
        cumulative = np.cumsum(nearest)
        candidates = np.searchsorted(cumulative, rng.random(3) * cumulative[-1]).clip(max=size - 1)
        distances = np.minimum(
            nearest, (squares[candidates, None] + squares - 2 * points[:, candidates].T @ points).clip(0)
        )
        best = distances.sum(axis=1).argmin()
        seed_indices.append(candidates[best])
        nearest = distances[best]
    centres = points[:, seed_indices]
    for _ in range(4):
        labels = (points.T @ centres - (centres**2).sum(axis=0) / 2).argmax(axis=1)
        sizes = np.bincount(labels)
        centres = np.array([np.bincount(labels, x)[sizes > 0] for x in points]) / sizes[sizes > 0]
    return (np.cumsum(sizes > 0) - 1)[labels]
