"""Random densities of every structure, and a reference implementation that sums over all hidden states."""

import itertools

import numpy as np
import pytest
from scipy import stats

from ot_ttn.density.model.density import Density, Mixture
from ot_ttn.density.model.leaves import DiscreteLeaf, GaussianLeaf
from ot_ttn.density.model.maps import ColumnMap, Stretch
from ot_ttn.density.model.network import DensityNetwork
from ot_ttn.tensor import Tree

LEVELS = np.array([-1.0, 0.0, 2.5])


def create_random_map(rng, lower=-np.inf, upper=np.inf):
    stretch = Stretch(np.linspace(-2, 2, 5), rng.uniform(0.9, 1.1, 5), rng.uniform(-2.2, -1.8))
    tails = np.array([[-4, -2, -1.5, 1.5, 2, 4], [-3.8, -1.95, -1.5, 1.5, 2.05, 4.2]])
    return ColumnMap(stretch, lower, upper, tails if rng.random() < 0.5 else None)


def create_random_network(rng, columns, discrete):
    remaining = rng.permutation([column for column in columns if column not in discrete]).tolist()
    leaves = [DiscreteLeaf(column, LEVELS) for column in columns if column in discrete]
    while remaining:
        size = min(len(remaining), int(rng.integers(1, 4)))
        group, remaining = tuple(sorted(remaining[:size])), remaining[size:]
        factors = rng.normal(size=(2, size, size + 3)) / 3
        maps = tuple(create_random_map(rng) for _ in group)
        leaves.append(
            GaussianLeaf(group, maps, rng.normal(size=(2, size)) / 2, factors @ factors.mT + 0.1 * np.eye(size))
        )
    tree = Tree.random(len(leaves), rng, arity=3)
    ranks = [*map(len, leaves), *(2 for _ in tree.interior)]
    nodes = {
        node: [(child, rng.dirichlet(np.ones(ranks[child]), 2).T) for child in tree.children[node]]
        for node in tree.interior
    }
    return DensityNetwork.assemble(leaves, nodes, tree.root, rng.dirichlet(np.ones(ranks[-1])))


@pytest.fixture(scope="session")
def create_column_map():
    return create_random_map


@pytest.fixture(scope="session")
def create_random_density():
    def build(seed, blocks, discrete=()):
        rng = np.random.default_rng(seed)
        pairs = [tuple(create_random_network(rng, columns, discrete) for _ in range(2)) for columns in blocks]
        return Density(tuple(Mixture(np.array([0.7, 0.3]), pair) for pair in pairs))

    return build


@pytest.fixture(scope="session")
def compute_reference_density():
    def compute_feature_density(leaf, state, points):
        if isinstance(leaf, DiscreteLeaf):
            return points[:, leaf.column] == leaf.levels[state]
        scores, logs = np.stack([m.forward(points[:, k]) for k, m in zip(leaf.columns, leaf.maps, strict=True)], -1)
        return stats.multivariate_normal(leaf.means[state], leaf.covariances[state]).pdf(scores) * np.exp(logs.sum(1))

    def compute_network_density(network, points):
        tree, total = network.tree, 0.0
        features = [
            [compute_feature_density(leaf, state, points) for state in range(len(leaf))] for leaf in network.leaves
        ]
        for states in itertools.product(*map(range, network.ranks)):
            term = network.root[states[-1]]
            for node in tree.interior:
                for child, matrix in zip(tree.children[node], network.cores[node].factors, strict=True):
                    term *= matrix[states[child], states[node]]
            total += term * np.prod([values[state] for values, state in zip(features, states, strict=False)], axis=0)
        return total

    def compute_density(density, points):
        return np.prod(
            [b.weights @ np.array([compute_network_density(n, points) for n in b.networks]) for b in density.blocks],
            axis=0,
        )

    return compute_density
