"""Networks whose states are the values of a variable, on a grid.

A grid needs a high rank but few parameters, since each matrix is computed from a small bivariate model.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ot_ttn.arrays import Array
from ot_ttn.density.fitting.curves import fit_conditional_normal
from ot_ttn.density.fitting.em import MappedRows, get_max_step_count, run_e_step, run_em
from ot_ttn.density.fitting.initialization import initialize_star
from ot_ttn.density.model.leaves import DiscreteLeaf, GaussianLeaf, Leaf
from ot_ttn.density.model.network import Branches, DensityNetwork

_PAIR_RANKS = (1, 4, 7, 12, 20)
_FEATURE_STD = 0.5  # in steps: the smallest for which sums of grid features have negligible oscillation
_GRID_VARIANCE = _FEATURE_STD**2 + 1 / 12  # the variance, in squared steps, that a grid feature and the binning add


def fit_markov_tree(
    leaves: Sequence[Leaf], edges: Sequence[tuple[int, int]], rank: int, rows: MappedRows, rng: np.random.Generator
) -> DensityNetwork:
    """Fit a network whose one-column leaves depend only on their neighbours along the (parent, child) `edges`."""
    leaves, cells = zip(*(_discretize_leaf(leaf, rank, rows) for leaf in leaves), strict=True)
    parents = {parent for parent, _ in edges}
    node_ids = [index + len(leaves) * (index in parents) for index in range(len(leaves))]
    nodes: dict[int, Branches] = {node_ids[index]: [(index, np.eye(len(leaves[index])))] for index in sorted(parents)}
    joints = []
    for parent, child in edges:
        pair = _PairModel(leaves[child], leaves[parent])
        counts = np.bincount(cells[child] * pair.shape[1] + cells[parent], rows.weights, np.prod(pair.shape))
        joints.append(pair.fit_joint(counts.reshape(pair.shape), get_max_step_count(rows), rng))
        nodes[node_ids[parent]].append((node_ids[child], joints[-1] / joints[-1].sum(axis=0)))
    return DensityNetwork.assemble(leaves, nodes, node_ids[edges[0][0]], joints[0].sum(axis=0) / joints[0].sum())


def _discretize_leaf(leaf: Leaf, rank: int, rows: MappedRows) -> tuple[Leaf, Array]:
    """Return the leaf with one feature for each point of a grid, and the nearest point to each row."""
    scores = rows.scores[leaf.columns[0]]
    if isinstance(leaf, DiscreteLeaf):
        return leaf, scores.astype(int)
    grid, step = np.linspace(scores.min() - 0.3, scores.max() + 0.3, rank, retstep=True)
    grid_leaf = replace(leaf, means=grid[:, None], covariances=np.full((rank, 1, 1), (_FEATURE_STD * step) ** 2))
    return grid_leaf, np.rint((scores - grid[0]) / step).astype(int)


class _PairModel:
    """Small mixtures for tables of counts on two leaves' grids, whose coordinates are counted in steps."""

    def __init__(self, first: Leaf, second: Leaf) -> None:
        self.shape = len(first), len(second)
        self.cells = dict(enumerate(np.indices(self.shape).reshape(2, -1).astype(float)))
        self.continuous = tuple(k for k, leaf in enumerate((first, second)) if isinstance(leaf, GaussianLeaf))
        self.leaves: list[Leaf] = [
            DiscreteLeaf(k, np.arange(self.shape[k])) for k in (0, 1) if k not in self.continuous
        ]
        self.parameters = sum(len(leaf) - 1 for leaf in self.leaves) + (1, 3, 6)[len(self.continuous)]
        if self.continuous:
            self.leaves.append(GaussianLeaf(self.continuous, (), np.empty(0), np.empty(0)))

    def _select_nonempty_cells(self, counts: Array, rng: np.random.Generator) -> MappedRows:
        return self._create_rows(counts.ravel())[rng.permutation(np.flatnonzero(counts > 1e-3))]

    def _initialize_mixture(self, counts: Array, rank: int, rng: np.random.Generator) -> DensityNetwork:
        cell_weights = counts.ravel().astype(float)
        sampled_cells = rng.choice(
            len(cell_weights), int(np.clip(counts.sum(), 50, 1000)), p=cell_weights / cell_weights.sum()
        )
        return initialize_star(
            self.leaves, rank, None, self._create_rows(np.ones(len(cell_weights)))[sampled_cells], rng
        )

    def fit_joint(self, counts: Array, steps: int, rng: np.random.Generator) -> Array:
        """Return the joint distribution of the leaves' features: an average of mixtures and of conditional models."""
        binned, fits = self._select_nonempty_cells(counts, rng), []
        for rank in _PAIR_RANKS:
            model = run_em(self._initialize_mixture(counts, rank, rng), binned, steps if rank > 1 else 1)[0]
            evidence = run_e_step(model, binned)[1] - self.parameters * rank
            fits.append((self._compute_joint(model), evidence))
            if len(fits) > 1 and evidence < fits[-2][1]:
                break
        if len(self.continuous) == 2:
            transposed, evidence = fit_conditional_normal(counts.T, _GRID_VARIANCE)
            fits += [fit_conditional_normal(counts, _GRID_VARIANCE), (transposed.T, evidence)]
        # Tempered Akaike weights: an average of the near-best models is more accurate than the best one.
        joints, evidences = map(np.array, zip(*fits, strict=True))
        return _add_independent_mass(
            np.average(joints, axis=0, weights=np.exp((evidences - evidences.max()) / 10)), counts.sum()
        )

    def _compute_joint(self, model: DensityNetwork) -> Array:
        """Return the mass of `model` on each cell, corrected for the variance that the cells and the grid add."""
        messages = []
        for leaf in model.leaves:
            message = self._create_rows(np.empty(0)).compute_statistics(leaf)
            if isinstance(leaf, GaussianLeaf):
                excess = (1 / 12 + _GRID_VARIANCE) * np.eye(len(leaf.columns))
                eigenvalues, eigenvectors = np.linalg.eigh(leaf.covariances - excess)
                corrected_leaf = replace(
                    leaf, covariances=(eigenvectors * eigenvalues.clip(0.15)[:, None]) @ eigenvectors.mT
                )
                message = np.exp((corrected_leaf.coefficients @ message).clip(-200))
                message /= message.sum(axis=1, keepdims=True)
            messages.append(message)
        joint = model.contract(messages).reshape(self.shape)
        return joint / joint.sum()

    def _create_rows(self, weights: Array) -> MappedRows:
        return MappedRows(self.cells, weights.astype(float), np.full(2, 1 / 12))


def _add_independent_mass(joint: Array, size: float) -> Array:
    """Add the product of the marginals with a weight of 0.001 rows, so that no pair of states has zero mass."""
    joint = joint + 1e-30
    return joint + 1e-3 / size * np.outer(joint.sum(axis=1), joint.sum(axis=0))
