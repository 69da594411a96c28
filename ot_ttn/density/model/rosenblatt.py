"""The distribution of each column given the earlier ones, and the Rosenblatt maps that follow.

Points have shape (rows, m) and hold the first m columns. Probabilities are given as standard normal scores, which keep
their precision in both tails.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from ot_ttn.arrays import Array
from ot_ttn.density.model.density import Density, Mixture
from ot_ttn.density.model.leaves import LOG_SQRT_TWO_PI, DiscreteLeaf, GaussianLeaf
from ot_ttn.density.model.maps import Points
from ot_ttn.density.model.network import MIN_DENSITY, DensityNetwork
from ot_ttn.density.model.scalar import NormalTerms, ScalarDiscrete, ScalarMixture
from ot_ttn.tensor.contraction import iter_row_blocks, send_down, send_up


def to_normal(density: Density, points: Array, start: int = 0, inclusive: bool = False) -> Array:
    """Return the normal scores of the conditional distribution functions, for the columns from `start` on.

    A discrete level or an atom maps to the midpoint of its CDF jump, or with `inclusive` to the upper end.
    """
    result, snapped_points = np.empty(points.shape), density.snap_to_atoms(points, int(inclusive))
    for rows, column, conditioner in _iterate_columns(density, points):
        if column >= start:
            result[rows, column] = conditioner.get_conditional(column).compute_score(
                snapped_points[rows, column], inclusive
            )
        if column < points.shape[1] - 1:
            conditioner.observe(column, points[rows, column])
    return result[:, start:]


def from_normal(density: Density, points: Array, start: int = 0) -> Array:
    """Replace the normal scores in the columns from `start` on by conditional quantiles."""
    result = points.copy()
    for rows, column, conditioner in _iterate_columns(density, points):
        if column >= start:
            result[rows, column] = conditioner.get_conditional(column).compute_quantile(points[rows, column])
        if column < points.shape[1] - 1:
            conditioner.observe(column, result[rows, column])
    return density.snap_to_atoms(result)


def compute_conditional_log_densities(density: Density, points: Array) -> Array:
    """Return the log-density of each column given the earlier ones."""
    result = np.empty(points.shape)
    for rows, column, conditioner in _iterate_columns(density, points):
        result[rows, column] = conditioner.observe(column, points[rows, column])
    return result


def _iterate_columns(density: Density, points: Array) -> Iterator[tuple[slice, int, _MixtureConditioner]]:
    for block in density.blocks:
        columns = [column for column in block.columns if column < points.shape[1]]
        width = max(max(network.ranks) for network in block.networks)
        for rows in iter_row_blocks(len(points) if columns else 0, width):
            conditioner = _MixtureConditioner(block, len(points[rows]))
            yield from ((rows, column, conditioner) for column in columns)


class _MixtureConditioner:
    """Conditions a mixture on its columns one by one, on a block of rows."""

    def __init__(self, block: Mixture, size: int) -> None:
        self.conditioners = [_NetworkConditioner(network) for network in block.networks]
        self.weights = np.repeat(block.weights[:, None], size, axis=1)

    def get_conditional(self, column: int) -> ScalarDiscrete | ScalarMixture:
        leaves = [conditioner.move_to(column) for conditioner in self.conditioners]
        if isinstance(leaves[0], DiscreteLeaf):
            return ScalarDiscrete(
                leaves[0],
                np.sum(
                    [
                        conditioner.feature_weights * w
                        for conditioner, w in zip(self.conditioners, self.weights, strict=True)
                    ],
                    0,
                ),
            )
        return ScalarMixture([conditioner.terms for conditioner in self.conditioners], self.weights)

    def observe(self, column: int, values: Array) -> Array:
        """Condition on the `values` of `column`, and return their conditional log-density."""
        points = Points(values[None])
        log_densities = np.array([conditioner.observe(column, points) for conditioner in self.conditioners])
        max_log_density = log_densities.max(axis=0)
        self.weights = self.weights * np.exp(np.maximum(log_densities - np.maximum(max_log_density, -1e300), -300))
        total = self.weights.sum(axis=0)
        self.weights = np.maximum(self.weights / total, 1e-150)
        return max_log_density + np.log(total)


class _NetworkConditioner:
    """A network's messages, given the columns observed so far.

    Only the messages that point towards the current leaf are kept up to date, so going to the next column costs the
    path between two leaves and not a pass over the tree.
    """

    def __init__(self, network: DensityNetwork) -> None:
        self.network = network
        self.leaf_indices = {column: index for index, leaf in enumerate(network.leaves) for column in leaf.columns}
        self.up = [np.ones((rank, 1)) for rank in network.ranks]
        self.down = {network.tree.root: network.root[:, None]}
        self.observed_scores: list[list[Array]] = [[] for _ in network.leaves]
        self.node, self.column = network.tree.root, -1

    def move_to(self, column: int) -> GaussianLeaf | DiscreteLeaf:
        """Set `feature_weights`, the distribution of the leaf's features, and `terms` if `column` is continuous."""
        tree, cores, index = self.network.tree, self.network.cores, self.leaf_indices[column]
        leaf = self.network.leaves[index]
        if column == self.column:
            return leaf
        path = tree.path(self.node, index)
        for node, next_node in pairwise(path):
            child_messages = [self.up[child] for child in tree.children[node]]
            if next_node != tree.parents[node]:
                position = tree.children[node].index(next_node)
                self.down[next_node] = _normalize_message(
                    send_down(cores[node], child_messages, self.down[node], position)
                )
            elif child_messages:
                self.up[node] = _normalize_message(send_up(cores[node], child_messages))
        self.node, self.column = index, column
        self.feature_weights = _normalize_message(self.down[index] * self.up[index])
        if isinstance(leaf, GaussianLeaf):
            k = len(self.observed_scores[index])
            stds = leaf.cholesky[:, k, k, None]
            coefficients = -leaf.whitening[:, k, :k] * stds
            means = (leaf.means[:, k] - (coefficients * leaf.means[:, :k]).sum(axis=1))[:, None]
            means = means + coefficients @ np.array(self.observed_scores[index]) if k else means
            self.terms = NormalTerms(leaf.maps[k], self.feature_weights, means, stds)
        return leaf

    def observe(self, column: int, points: Points) -> Array:
        leaf = self.move_to(column)
        if isinstance(leaf, DiscreteLeaf):
            likelihoods = leaf.compute_indicators(points.values[0])
            log_scale = np.where(likelihoods.any(axis=0), 0.0, -np.inf)
        else:
            scores, log_derivative = points.compute_scores(0, self.terms.column_map)
            self.observed_scores[self.node].append(scores)
            log_densities = (scores - self.terms.means) ** 2 * (-0.5 / self.terms.stds**2) - np.log(self.terms.stds)
            max_log_density = log_densities.max(axis=0)
            log_densities -= max_log_density
            likelihoods = np.exp(np.maximum(log_densities, -200, out=log_densities), out=log_densities)
            log_scale = log_derivative + max_log_density - LOG_SQRT_TWO_PI
        self.up[self.node] = _normalize_message(self.up[self.node] * likelihoods)
        return log_scale + np.log((self.feature_weights * likelihoods).sum(axis=0) + MIN_DENSITY)


def _normalize_message(message: Array) -> Array:
    """Scale the columns to sum to one, with a lower bound that keeps products of messages from underflowing."""
    message += 1e-250
    message /= message.sum(axis=0)
    return np.maximum(message, 1e-100, out=message)
