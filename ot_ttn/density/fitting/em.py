"""Maximum likelihood for a network of given structure, by expectation-maximization (EM) under weak priors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ot_ttn.arrays import Array
from ot_ttn.density.fitting.covariances import estimate_gaussians
from ot_ttn.density.model.leaves import GaussianLeaf, Leaf, compute_monomials
from ot_ttn.density.model.network import MIN_DENSITY, DensityNetwork
from ot_ttn.tensor.contraction import Factored, contract_upward, iter_row_blocks

_PRIOR_ROW_COUNT = 0.5  # strength of the shrinkage of each conditional distribution towards the average
_MIN_BATCH_SIZE = 2000


@dataclass(frozen=True, eq=False)
class MappedRows:
    """Rows in random order. `scores[column]` holds scores, or the level indices of a discrete column.

    The `weights` sum to the effective number of rows. Each score is only known up to `rounding_variance[column]`.
    """

    scores: dict[int, Array]
    weights: Array
    rounding_variance: Array

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, selection: slice | Array) -> MappedRows:
        return MappedRows(
            {column: scores[selection] for column, scores in self.scores.items()},
            self.weights[selection],
            self.rounding_variance,
        )

    def get_scores(self, columns: Sequence[int]) -> Array:
        return np.array([self.scores[column] for column in columns])

    def compute_statistics(self, leaf: Leaf) -> Array:
        """Return the sufficient statistics of `leaf`: monomials of the scores, or indicators of the levels."""
        if isinstance(leaf, GaussianLeaf):
            return compute_monomials(self.get_scores(leaf.columns))
        return (self.scores[leaf.column] == np.arange(len(leaf))[:, None]).astype(float)


@dataclass(eq=False)
class Counts:
    """Expected sums over the rows: of each Gaussian leaf's statistics, and of each (node, parent) pair of states."""

    moments: dict[int, Array]
    pairs: dict[int, Array]
    root: Array


def get_max_step_count(rows: MappedRows) -> int:
    """Return the maximum number of EM steps: with few rows, later steps only overfit."""
    return int(np.clip(0.6 * np.sqrt(len(rows)), 10, 36))


def run_em(network: DensityNetwork, rows: MappedRows, steps: int) -> tuple[DensityNetwork, float]:
    """Run up to `steps` steps. Return the network, and the log-likelihood of the scores before the last step.

    With many rows, the first steps use mini-batches: they need not be precise.
    """
    size = rows.weights.sum()
    features = sum(len(leaf) * len(leaf.columns) for leaf in network.leaves)
    max_leaf_size = max(len(leaf) * len(leaf.columns) for leaf in network.leaves)
    batch, start, previous = max(_MIN_BATCH_SIZE, 15 * max_leaf_size), 0, -np.inf
    for remaining in reversed(range(steps)):
        length = max(batch, int(len(rows) * 0.75**remaining))
        if length > 0.7 * len(rows):
            counts, log_likelihood = run_e_step(network, rows)
            network = run_m_step(network, counts, rows.rounding_variance)
            if abs(log_likelihood - previous) < 0.01 * features + 1e-6 * size:
                break
            previous = log_likelihood
        else:
            start = start + length if start + 2 * length <= len(rows) else 0
            network = run_m_step(network, run_e_step(network, rows[start : start + length])[0], rows.rounding_variance)
    return network, log_likelihood


def run_e_step(network: DensityNetwork, rows: MappedRows) -> tuple[Counts, float]:
    """Return the expected counts, and the log-likelihood of the scores."""
    tree = network.tree
    counts, log_likelihood = Counts({}, {}, np.zeros(len(network.root))), 0.0
    for block in iter_row_blocks(len(rows), network.width):
        batch = rows[block]
        statistics = [batch.compute_statistics(leaf) for leaf in network.leaves]
        log_scale = np.zeros(len(batch))
        up = contract_upward(
            tree, network.cores, _compute_leaf_messages(network.leaves, statistics, log_scale), log_scale
        )
        density = np.maximum(network.root @ up[-1], MIN_DENSITY)
        log_likelihood += batch.weights @ (log_scale + np.log(density))

        # Going down, Bayes' rule turns each upward message, in place, into the node's weighted posterior.
        up[-1] *= network.root[:, None]
        up[-1] *= batch.weights / density
        counts.root += up[-1].sum(axis=1)
        for node in reversed(tree.interior):
            for child, matrix in zip(tree.children[node], network.cores[node].factors, strict=True):
                ratio = matrix.T @ up[child]
                ratio += MIN_DENSITY
                np.divide(up[node], ratio, out=ratio)
                counts.pairs[child] = counts.pairs.get(child, 0) + matrix * (up[child] @ ratio.T)
                up[child] *= matrix @ ratio
        for index, leaf in enumerate(network.leaves):
            if isinstance(leaf, GaussianLeaf):
                counts.moments[index] = counts.moments.get(index, 0) + up[index] @ statistics[index].T
    return counts, log_likelihood


def run_m_step(network: DensityNetwork, counts: Counts, rounding_variance: Array) -> DensityNetwork:
    """Return the network that maximizes the posterior given `counts`. Structural zeros stay zero."""
    leaves = tuple(
        estimate_gaussians(leaf, counts.moments[index], rounding_variance[list(leaf.columns)])
        if isinstance(leaf, GaussianLeaf)
        else leaf
        for index, leaf in enumerate(network.leaves)
    )
    cores = tuple(
        Factored(
            tuple(
                _estimate_conditional(counts.pairs[child], old > 0)
                for child, old in zip(children, core.factors, strict=True)
            )
        )
        for children, core in zip(network.tree.children, network.cores, strict=True)
    )
    root = counts.root + 1e-3
    return replace(network, leaves=leaves, cores=cores, root=root / root.sum())


def _estimate_conditional(pairs: Array, allowed: Array) -> Array:
    average = pairs.sum(axis=1, keepdims=True) + 1e-2
    smoothed = (pairs + _PRIOR_ROW_COUNT * average / average.sum()) * allowed
    return smoothed / smoothed.sum(axis=0)


def _compute_leaf_messages(leaves: Sequence[Leaf], statistics: Sequence[Array], log_scale: Array) -> list[Array]:
    messages = []
    for leaf, table in zip(leaves, statistics, strict=True):
        if isinstance(leaf, GaussianLeaf):
            logs = leaf.coefficients @ table
            max_log = logs.max(axis=0)
            log_scale += max_log
            # Single precision is enough for the responsibilities, and its exponential is several times faster.
            single_precision = np.subtract(logs, max_log, out=np.empty(logs.shape, np.float32), casting="same_kind")
            logs[:] = np.exp(np.maximum(single_precision, -80, out=single_precision), out=single_precision)
            table = logs
        messages.append(table)
    return messages
