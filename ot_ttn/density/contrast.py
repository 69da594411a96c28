"""Density estimation by the L2 contrast ||v||^2 - 2 mean(v(X)), with adaptive ranks and tree.

The unknown v is the density with respect to a product measure, for which the features are orthonormal. With all cores
but one fixed, the contrast is least where each entry is the sample mean of the function that it multiplies. Nothing
keeps v from being negative.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ot_ttn.arrays import Array
from ot_ttn.bases import Basis
from ot_ttn.data.folds import get_fold_slice
from ot_ttn.model import TreeFunction
from ot_ttn.search import Search, Trial
from ot_ttn.tensor import Network, optimize_tree
from ot_ttn.tensor.contraction import multiply_rowwise
from ot_ttn.tensor.orthogonal import to_singular_form
from ot_ttn.tensor.pairing import build_linkage_tree
from ot_ttn.tensor.sweep import sweep_cores

_MAX_STEP_COUNT = 20
_MAX_STALL_COUNT = 2
_TRUNCATION_FACTORS = (2, 5, 10, 20)  # times the noise level; validation selects one singular value threshold


@dataclass(frozen=True, eq=False)
class ContrastProblem:
    """`values` has shape (columns, rows), in random order; the first fifth of the rows is the validation set."""

    values: Array
    weights: Array
    bases: tuple[Basis, ...]
    effort: int

    @property
    def holdout_count(self) -> int:
        return get_fold_slice(len(self.weights), 0).stop


def learn_density_ratio(problem: ContrastProblem) -> Search[TreeFunction | None]:
    """Increase the ranks, with and without tree optimization, while the validation contrast decreases."""
    (best,) = yield [Trial(_fit_rank_one, essential=True)]
    if best is None:
        return None
    current, stall_count = best, 0
    for _ in range(_MAX_STEP_COUNT if len(problem.bases) > 1 else 0):
        tree_options = (False, True)[: 1 + (len(problem.bases) > 2)] * problem.effort
        results = yield [Trial(_increase_ranks, (current[1], change_tree)) for change_tree in tree_options]
        current = min((result for result in results if result is not None), key=lambda fit: fit[0], default=best)
        best, stall_count = (current, 0) if current[0] < best[0] - 1e-3 * abs(best[0]) else (best, stall_count + 1)
        if stall_count > _MAX_STALL_COUNT:
            break
    (network,) = yield [Trial(_finalize_fit, (best[1],), essential=True)]
    return None if network is None else TreeFunction(problem.bases, network, np.zeros(1), np.ones((1, 1)))


class _FeatureSample:
    """The features and normalized weights of a slice of the rows of a problem."""

    def __init__(self, problem: ContrastProblem, rows: slice) -> None:
        self.bases = problem.bases
        self.features = [basis(x[rows]) for basis, x in zip(problem.bases, problem.values, strict=True)]
        self.normalized_weights = problem.weights[rows] / problem.weights[rows].sum()
        self.effective_size = 1 / (self.normalized_weights @ self.normalized_weights)

    def compute_contrast(self, network: Network) -> float:
        return float(network.norm() ** 2 - 2 * network.evaluate(self.features)[0] @ self.normalized_weights)

    def compute_means(self, node: int, messages: list[Array], core: Array) -> Array:
        return ((multiply_rowwise(messages[:-1]) * self.normalized_weights) @ messages[-1].T).reshape(core.shape)

    def compute_thresholded_means(self, node: int, messages: list[Array], core: Array) -> Array:
        """Return the means, with 0 for those that raise the leave-one-out contrast; a leaf keeps a nested space."""
        means = self.compute_means(node, messages, core)
        variances = (self.compute_means(node, [message**2 for message in messages], core) - means**2) / max(
            self.effective_size - 1, 1
        )
        gains = means**2 - 2 * variances
        if node >= len(self.bases):
            return means * ((gains > 0) | (gains == gains.max()))
        levels = self.bases[node].levels
        by_level = np.cumsum((levels == np.arange(levels.max() + 1)[:, None]) @ gains, axis=0)
        return means * (levels[:, None] <= by_level.argmax(axis=0))


def _fit_rank_one(problem: ContrastProblem, rng: np.random.Generator) -> tuple[float, Network]:
    """Fit a network of rank one, on the tree that joins the most dependent columns first."""
    sample = _FeatureSample(problem, slice(problem.holdout_count, None))
    centred_features = [values[1:5] - (values[1:5] @ sample.normalized_weights)[:, None] for values in sample.features]
    dependence = np.array(
        [[np.linalg.norm((a * sample.normalized_weights) @ b.T) for a in centred_features] for b in centred_features]
    )
    constant = Network.rank_one(build_linkage_tree(dependence, "single"), [np.eye(len(b))[0] for b in problem.bases])
    return _score_network(problem, sweep_cores(constant, sample.features, sample.compute_thresholded_means))


def _increase_ranks(
    problem: ContrastProblem, rng: np.random.Generator, network: Network, change_tree: bool
) -> tuple[float, Network]:
    """Add smooth random directions at every node, optimize them by sweeps, then truncate at the noise level."""
    sample = _FeatureSample(problem, slice(problem.holdout_count, None))
    noise_level = network.norm() / np.sqrt(sample.effective_size)  # about that of one entry of a core
    if change_tree:
        network = optimize_tree(network, 0.4 * np.sqrt(network.complexity / sample.effective_size), rng, proposals=30)
    vectors = [
        rng.normal(size=len(basis)) * 0.5 ** (1.0 + basis.levels) + (basis.levels == 0) for basis in problem.bases
    ]
    network = network + Network.rank_one(network.tree, vectors) * 1e-3
    for _ in range(2):
        network = sweep_cores(network, sample.features, sample.compute_means)
    truncations = [
        to_singular_form(network, _create_rank_rule(factor * noise_level))[0] for factor in _TRUNCATION_FACTORS
    ]
    distinct = {truncated.ranks: truncated for truncated in truncations}.values()
    fits = [
        _score_network(problem, sweep_cores(truncated, sample.features, sample.compute_thresholded_means))
        for truncated in distinct
    ]
    return min(fits, key=lambda fit: fit[0])


def _create_rank_rule(threshold: float) -> Callable[[int, Array], int]:
    return lambda node, values: max(1, int(np.count_nonzero(values > threshold)))


def _score_network(problem: ContrastProblem, network: Network) -> tuple[float, Network]:
    """Return the held-out contrast plus a small complexity penalty that breaks near ties, and `network`."""
    complexity_penalty = 0.6 * network.norm() ** 2 / len(problem.weights)
    return _FeatureSample(problem, slice(problem.holdout_count)).compute_contrast(
        network
    ) + complexity_penalty * network.complexity, network


def _finalize_fit(problem: ContrastProblem, rng: np.random.Generator, network: Network) -> Network:
    """Run one more sweep on all rows, then normalize to a mass of one."""
    sample = _FeatureSample(problem, slice(None))
    network = sweep_cores(network, sample.features, sample.compute_thresholded_means)
    return network * (1 / network.evaluate([np.eye(len(basis), 1) for basis in problem.bases]).item())
