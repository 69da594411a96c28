"""Higher-order principal component analysis, from the leaves to the root (Nouy, Numerische Mathematik 141, 2019).

At a node, the other inputs are fixed at a few random anchors. Each such partial function is projected, by weighted
least squares on a boosted design, on the product of the children's spaces. The principal components of the
projections span the node's own space. Designs and anchors only grow, so a pass at a finer tolerance reuses all the
evaluations. `model/compression.py` does the same for a function that is cheap and never fails, on far larger grids.
"""

import math
from dataclasses import dataclass

import numpy as np

from ot_ttn.active.higher_order_pca.requests import Requests, merge_requests
from ot_ttn.arrays import Array
from ot_ttn.bases import Polynomials
from ot_ttn.data.draws import compute_marginal_cdfs
from ot_ttn.model import TreeFunction
from ot_ttn.sampling import Design, InputSampler, PooledSpace, extend_until_stable
from ot_ttn.tensor import Network, Tree
from ot_ttn.tensor.contraction import multiply_rowwise
from ot_ttn.tensor.factorisations import select_rank, svd


@dataclass(frozen=True)
class PcaConfig:
    """A stored study resumes by requesting its points again, so a change to these would waste its evaluations."""

    pool_size: int = 3000
    max_rank: int = 16
    coefficient_decays: tuple[float, float] = (0.3, 0.03)  # to the next coefficient, from the last and the one before
    rank_check_margin: float = 3.0  # divides the tolerance, in the test of whether an anchor has raised the rank
    avoided_fraction: float = 0.03  # of the pool, around a point that failed
    avoided_weight: float = 1e-6
    max_failed_round_count: int = 20  # after which a node uses the evaluations that it has


CONFIG = PcaConfig()


class HigherOrderPca:
    """`factors` (outputs,) multiply the outputs, so that their variances have a sum of 1."""

    def __init__(self, sampler: InputSampler, tree: Tree, factors: Array, rng: np.random.Generator) -> None:
        self.sampler, self.tree, self.factors = sampler, tree, factors
        self.bases = [Polynomials().build(marginal) for marginal in sampler.marginals]
        self.pool, self.pool_probabilities = sampler.draw_pool(CONFIG.pool_size, rng)
        self.nodes = [_Node(self, index, node_rng) for index, node_rng in enumerate(rng.spawn(len(tree)))]

    def count_evaluations(self) -> int:
        """Return how many the latest pass used."""
        return sum(len(node.design_rows) * len(node.anchors) for node in self.nodes)

    def run_pass(self, tolerance: float) -> Requests[TreeFunction]:
        """Return a network of about this relative error. Nodes of equal height request their points together."""
        heights: list[int] = []
        for children in self.tree.children:
            heights.append(1 + max((heights[child] for child in children), default=-1))
        node_tolerance = tolerance / math.sqrt(len(self.tree))
        for height in range(heights[-1] + 1):
            nodes = [node for node in self.nodes if heights[node.index] == height]
            yield from merge_requests([node.compute_components(node_tolerance) for node in nodes])
        network = Network(self.tree, tuple(node.core for node in self.nodes))
        bases = tuple(basis.take_first(size) for basis, size in zip(self.bases, network.shape, strict=True))
        return TreeFunction(bases, network, np.zeros(len(self.factors)), np.diag(1 / self.factors))


class _Node:
    """`core` holds the node's components, and `pool_values` (rank, pool) their values."""

    def __init__(self, pca: HigherOrderPca, index: int, rng: np.random.Generator) -> None:
        self.pca, self.index, self.rng = pca, index, rng
        self.is_node_input = np.isin(np.arange(pca.sampler.dimension), list(pca.tree.groups[index]))
        self.is_root, self.children = index == pca.tree.root, pca.tree.children[index]
        self.probabilities = pca.pool_probabilities.copy()
        self.feature_count = 2  # of a leaf
        self.design_rows = np.empty(0, dtype=int)  # of the pool
        self.anchors = [self._draw_anchor()]
        self.failed_round_count = 0
        self.core, self.pool_values = np.empty(0), np.empty(0)

    def compute_components(self, tolerance: float) -> Requests[None]:
        """Find the components that leave out less than `tolerance`, adding features and anchors as needed."""
        while True:
            space, shape = self._evaluate_space()
            if len(space) == 1 and not self.is_root:
                components = np.ones((1, 1))
                break
            coefficients = yield from self._project(space)
            if not self.children and self._needs_feature(coefficients, tolerance):
                self.feature_count += 1
                continue
            if self.is_root:
                components = coefficients
                break
            vectors, spectrum, _ = svd(coefficients)
            rank = min(select_rank(spectrum, tolerance), CONFIG.max_rank)
            components = vectors[:, :rank]
            if rank == min(len(space), CONFIG.max_rank) or self._has_stable_rank(coefficients, rank, tolerance):
                break
            self.anchors.append(self._draw_anchor())
        self.core, self.pool_values = components.reshape(*shape, -1), components.T @ space

    def _evaluate_space(self) -> tuple[Array, list[int]]:
        """Return the functions (functions, pool) to project on, and the shape of their multi-index."""
        if self.children:
            child_values = [self.pca.nodes[child].pool_values for child in self.children]
            return multiply_rowwise(child_values), [len(values) for values in child_values]
        features = self.pca.bases[self.index].take_first(self.feature_count)(self.pca.pool[:, self.index])
        return features, [len(features)]

    def _project(self, space: Array) -> Requests[Array]:
        """Return the coefficients (functions, anchors * outputs), scaled so that their norm is the function's."""
        pool_rows = np.arange(len(self.probabilities))[:, None]
        while True:
            evaluated = Design(pool_rows[self.design_rows], space[:, self.design_rows])
            design = extend_until_stable(PooledSpace(pool_rows, self.probabilities, space), evaluated, self.rng)
            self.design_rows = design.points[:, 0]
            x = np.where(self.is_node_input, self.pca.pool[self.design_rows, None], np.array(self.anchors))
            y = (yield x.reshape(-1, x.shape[2])).reshape(*x.shape[:2], -1) * self.pca.factors
            is_failed = np.isnan(y).any(axis=2)
            if not is_failed.any() or self.failed_round_count >= CONFIG.max_failed_round_count:
                break
            self._avoid_failures(is_failed)
        sqrt_weights = np.where(is_failed.any(axis=1), 0, np.sqrt(design.weights))
        targets = np.nan_to_num(y).reshape(len(design), -1) * sqrt_weights[:, None]
        return np.linalg.lstsq((design.values * sqrt_weights).T, targets)[0] / math.sqrt(len(self.anchors))

    def _avoid_failures(self, is_failed: Array) -> None:
        """`is_failed` has shape (design, anchors). Replace an anchor that mostly fails, and else the rows that do."""
        self.failed_round_count += 1
        is_bad_anchor = (is_failed.mean(axis=0) > 0.5) & (not self.is_root)
        for index in np.flatnonzero(is_bad_anchor):
            self.anchors[index] = self._draw_anchor()
        is_bad_row = is_failed[:, ~is_bad_anchor].any(axis=1)
        levels = compute_marginal_cdfs(self.pca.sampler.marginals, self.pca.pool)[:, self.is_node_input]
        for row in self.design_rows[is_bad_row]:
            distances = ((levels - levels[row]) ** 2).sum(axis=1)
            self.probabilities[distances <= np.quantile(distances, CONFIG.avoided_fraction)] *= CONFIG.avoided_weight
        self.design_rows = self.design_rows[~is_bad_row]

    def _needs_feature(self, coefficients: Array, tolerance: float) -> bool:
        """Forecast the next coefficient from the last two, since a symmetric function has every other one at 0."""
        norms = np.linalg.norm(coefficients[1:], axis=1)[::-1][:2]
        forecast = (norms * CONFIG.coefficient_decays[: len(norms)]).max(initial=0)
        return bool(forecast > tolerance and self.feature_count < len(self.pca.bases[self.index]))

    def _has_stable_rank(self, coefficients: Array, rank: int, tolerance: float) -> bool:
        """Return whether the last anchor has added nothing to the rank."""
        if (count := len(self.anchors)) == 1:
            return False
        spectrum = svd(coefficients[:, : -len(self.pca.factors)])[1] * math.sqrt(count / (count - 1))
        return rank <= select_rank(spectrum, tolerance / CONFIG.rank_check_margin)

    def _draw_anchor(self) -> Array:
        return self.pca.sampler.draw_points(1, self.rng)[0]
