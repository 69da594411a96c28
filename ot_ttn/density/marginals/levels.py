"""Discrete columns that are counts or rounded measurements: their tails extend beyond the observed levels."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from scipy import special

from ot_ttn.arrays import Array
from ot_ttn.density.marginals.marginal_maps import fit_marginal_maps
from ot_ttn.density.model.leaves import DiscreteLeaf
from ot_ttn.density.model.maps import compute_log_normal_mass
from ot_ttn.density.model.network import DensityNetwork
from ot_ttn.tensor.contraction import Factored

_MIN_LEVEL_COUNT, _MAX_RARE_COUNT, _MAX_ADDED_LEVEL_COUNT, _MIN_MASS = 5, 15, 40, 1e-8
_PRIOR_STRENGTHS = 2.0 ** np.arange(0, 24)


def fit_level_distribution(
    x: Array, weights: Array, lower: float, upper: float, rng: np.random.Generator
) -> Array | None:
    """Return levels and masses (2, levels) if `x` is on a regular lattice with a rare extreme level, else None.

    The counts are shrunk towards a smooth distribution, as strongly as the evidence of a Dirichlet prior allows.
    """
    observed, level_indices = np.unique(x, return_inverse=True)
    counts, step = np.bincount(level_indices, weights), np.diff(observed).min(initial=np.inf)
    steps = (observed - observed[0]) / step
    is_rare_end = counts[[0, -1]] <= min(_MAX_RARE_COUNT, counts.max() / 3)
    if (
        len(observed) < _MIN_LEVEL_COUNT
        or np.abs(steps - steps.round()).max() > 1e-4
        or steps[-1] > 3 * len(observed)
        or not is_rare_end.any()
    ):
        return None
    lower, upper = max(lower, 0 if observed[0] >= 0 else -np.inf), min(upper, 0 if observed[-1] <= 0 else np.inf)
    lattice = np.arange(
        -_MAX_ADDED_LEVEL_COUNT * is_rare_end[0], round(steps[-1]) + 1 + _MAX_ADDED_LEVEL_COUNT * is_rare_end[1]
    )
    levels = np.round(observed[0] + lattice * np.ptp(observed) / round(steps[-1]), 9 - int(np.log10(step)))
    levels[lattice.searchsorted(steps.round())] = observed
    levels = levels[(levels >= lower) & (levels <= upper)]
    edges = np.append(levels, levels[-1] + step) - step / 2
    scores = fit_marginal_maps(x + step * rng.uniform(-0.5, 0.5, len(x)), weights, *edges[[0, -1]]).normal.forward(
        edges
    )[0]
    smooth_masses = np.exp(compute_log_normal_mass(scores[:-1], scores[1:])) + 1e-12
    counts, priors = (
        np.bincount(levels.searchsorted(x), weights, len(levels)),
        np.outer(_PRIOR_STRENGTHS, smooth_masses),
    )
    evidence = (special.gammaln(priors + counts) - special.gammaln(priors)).sum(axis=1)
    evidence += special.gammaln(_PRIOR_STRENGTHS) - special.gammaln(_PRIOR_STRENGTHS + counts.sum())
    masses = counts + priors[np.flatnonzero(evidence > evidence.max() - 2)[-1]]
    mask = masses > _MIN_MASS * masses.sum()
    return np.array([levels[mask], masses[mask] / masses[mask].sum()])


def apply_level_distributions(network: DensityNetwork, distributions: Mapping[int, Array]) -> DensityNetwork:
    """Return `network` with `distributions` for some discrete columns, moving mass by monotone transport."""
    for index, leaf in enumerate(network.leaves):
        if not isinstance(leaf, DiscreteLeaf) or leaf.column not in distributions:
            continue
        levels, masses = distributions[leaf.column]
        old, new = (
            np.append(0, np.cumsum(probabilities)) for probabilities in (network.state_probabilities[index], masses)
        )
        transport = np.maximum(np.minimum.outer(new[1:], old[1:]) - np.maximum.outer(new[:-1], old[:-1]), 0) + 1e-30
        transport /= transport.sum(axis=0)
        cores = tuple(
            Factored(
                tuple(transport @ m if child == index else m for child, m in zip(children, core.factors, strict=True))
            )
            for children, core in zip(network.tree.children, network.cores, strict=True)
        )
        leaves = (*network.leaves[:index], DiscreteLeaf(leaf.column, levels), *network.leaves[index + 1 :])
        network = replace(network, leaves=leaves, cores=cores, root=network.root if len(leaves) > 1 else masses)
    return network
