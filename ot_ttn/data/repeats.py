"""Duplicate and nearly duplicate input rows, which must not lie on both sides of a validation split."""

from collections.abc import Sequence

import numpy as np

from ot_ttn.arrays import Array
from ot_ttn.bases import Marginal

_MAX_CLUSTERED_ROW_COUNT = 4000
_MATCH_TOLERANCE = 1e-4  # relative to the range of each input: the rounding of a file with few digits
_MIN_EDGE_RATIO = 2.0  # of the edges between clusters to those inside them


def find_unique_rows(x: Array) -> tuple[Array, Array]:
    """Return the unique rows of x in lexicographic order, and the index (rows,) of each row of x among them."""
    order = np.argsort(x[:, 0])
    if np.diff(x[order, 0]).all():  # the usual case, which one column settles
        return x[order], np.argsort(order)
    rows, indices = np.unique(x + 0.0, axis=0, return_inverse=True)  # adding 0 turns -0 into 0
    return rows, indices.ravel()


def merge_duplicate_rows(x: Array, weights: Array) -> tuple[Array, Array]:
    """Return the unique rows, and the total weight of each."""
    rows, indices = find_unique_rows(x)
    return rows, np.bincount(indices, weights)


def find_matching_rows(x: Array, others: Array) -> Array:
    """Return for each row of x the index of an equal row of `others`, up to rounding, or -1."""
    from scipy.spatial import KDTree  # slow to import

    tolerances = _MATCH_TOLERANCE * np.ptp(np.vstack([x, others]), axis=0)
    tolerances[tolerances == 0] = 1
    distances, nearest = KDTree(others / tolerances).query(x / tolerances, p=np.inf, distance_upper_bound=1)
    return np.where(np.isfinite(distances), nearest, -1)


def are_repeats_expected(unique_rows: Array, marginals: Sequence[Marginal]) -> bool:
    """Return whether the rows hold most of a discrete distribution, so that new points usually repeat one of them."""
    if not all(marginal.is_discrete for marginal in marginals):
        return False
    pairs = zip(marginals, unique_rows.T, strict=True)
    return bool(
        np.prod([np.interp(column, marginal.nodes, marginal.weights) for marginal, column in pairs], axis=0).sum() > 0.5
    )


def are_repeats_duplicates(unique_rows: Array) -> bool:
    """Return whether the columns take so many values that a whole row would not repeat by chance."""
    level_counts = np.array([len(np.unique(column)) for column in unique_rows.T])
    return bool(
        level_counts.max() >= max(10, len(unique_rows) / 10)
        and np.log(level_counts).sum() > np.log(10 * len(unique_rows))
    )


def label_near_duplicates(x: Array) -> Array:
    """Return labels (rows,) that are equal within each tight cluster.

    There are clusters if the edges of the rows' minimum spanning tree form two sets of very different lengths.
    """
    from scipy.cluster import hierarchy  # slow to import

    labels = np.arange(len(x))
    if not 8 <= len(x) <= _MAX_CLUSTERED_ROW_COUNT:
        return labels
    level_counts = 1 + np.count_nonzero(np.diff(np.sort(x, axis=0), axis=0), axis=0)
    columns = x[:, level_counts > min(12, len(x) // 2)]
    if not columns.size:
        return labels
    scales = np.ptp(np.quantile(columns, [0.1, 0.9], axis=0), axis=0)
    scales = np.where(scales > 0, scales, np.ptp(columns, axis=0))
    tree = hierarchy.linkage(np.arcsinh((columns - np.median(columns, axis=0)) / scales), "single")
    lengths = tree[:, 2] + 1e-300
    splits = np.arange(len(x) // 4, len(x) - 3)
    splits = splits[lengths[splits] > _MIN_EDGE_RATIO * lengths[splits - 1]]
    if not len(splits):
        return labels
    cluster_labels = hierarchy.fcluster(tree, lengths[splits[-1] - 1], "distance")
    return cluster_labels if 3 * np.bincount(cluster_labels).max() <= len(x) else labels


def label_trajectories(x: Array) -> Array:
    """Return labels (rows,) that are equal along each one-at-a-time trajectory, as in a Morris design."""
    from scipy.sparse import coo_array, csgraph  # slow to import

    row_count, dimension = x.shape
    if dimension < 3 or row_count > _MAX_CLUSTERED_ROW_COUNT or len(np.unique(x[:, 0])) == row_count:
        return np.arange(row_count)
    codes = np.array([np.unique(column, return_inverse=True)[1] for column in x.T])
    terms = np.take_along_axis(np.random.default_rng(0).integers(2**48, size=codes.shape), codes, axis=1)
    # Rows that differ in one input alone have the same sum of the other inputs' terms.
    hash_indices = np.unique(terms.sum(axis=0) - terms + np.arange(dimension)[:, None], return_inverse=True)[1].ravel()
    adjacency = coo_array(
        (np.ones(x.size), (np.tile(np.arange(row_count), dimension), row_count + hash_indices)),
        (row_count + x.size,) * 2,
    )
    labels = csgraph.connected_components(adjacency, directed=False)[1][:row_count]
    sizes = np.bincount(labels)[labels]
    return labels if 3 <= np.median(sizes) <= 3 * dimension and 3 * sizes.max() <= row_count else np.arange(row_count)


def merge_related_rows(x: Array, weights: Array) -> tuple[Array, Array]:
    """Return one row for each group of duplicates, near duplicates or trajectory steps, and the groups' weights."""
    rows, merged_weights = merge_duplicate_rows(x, weights)
    labels = label_related_rows(rows)
    order = np.random.default_rng(0).permutation(len(rows))  # or each group would be represented by its lowest row
    _, first, indices = np.unique(labels[order], return_index=True, return_inverse=True)
    return rows[order[first]], np.bincount(indices, merged_weights[order])


def label_related_rows(x: Array) -> Array:
    """Return labels (rows,) that are equal for the unique rows x that must be held out together."""
    labels = label_trajectories(x)
    return labels if len(np.unique(labels)) < len(x) else label_near_duplicates(x)
