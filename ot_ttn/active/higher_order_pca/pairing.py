"""A dimension tree from a few evaluations: inputs that interact are paired first."""

import itertools

import numpy as np

from ot_ttn.active.higher_order_pca.requests import Requests
from ot_ttn.arrays import Array
from ot_ttn.data.draws import compute_marginal_quantiles
from ot_ttn.sampling import InputSampler
from ot_ttn.tensor import Tree
from ot_ttn.tensor.pairing import build_linkage_tree

_MIN_PAIRED_INPUT_COUNT = 4  # fewer inputs have only one tree
_BASE_LEVELS, _MOVED_LEVELS = (0.2, 0.35), (0.75, 0.9)  # ranges of the marginals' distribution functions


def find_pairing_tree(sampler: InputSampler, factors: Array, budget: float, rng: np.random.Generator) -> Requests[Tree]:
    """Move one input from a base point, then two at a time, in at most `budget` evaluations.

    If that is too few for all the pairs, the inputs of largest effect are paired. `factors` multiply the outputs.
    """
    dimension = sampler.dimension
    paired_count = max(k for k in range(dimension + 1) if k == 0 or 1 + dimension + k * (k - 1) // 2 <= budget)
    if paired_count < _MIN_PAIRED_INPUT_COUNT:
        return Tree.balanced(dimension)
    low, high = np.transpose([_BASE_LEVELS, _MOVED_LEVELS])
    base, moved = compute_marginal_quantiles(sampler.marginals, rng.uniform(low, high, (dimension, 2)))
    is_moved = np.eye(dimension, dtype=bool)
    y = (yield np.vstack([base, np.where(is_moved, moved, base)])) * factors
    base_y, effects = y[0], y[1:] - y[0]
    if not np.isfinite(base_y).all():
        return Tree.balanced(dimension)
    inputs = np.argsort(-np.nan_to_num(np.abs(effects).sum(axis=1)), kind="stable")[:paired_count]
    a, b = np.array(list(itertools.combinations(inputs, 2))).T
    mixed = (yield np.where(is_moved[a] | is_moved[b], moved, base)) * factors - base_y - effects[a] - effects[b]
    # Sums, products and functions of a sum have low ranks on any tree, and their mixed differences are all one
    # multiple of the product of the two effects. Only what departs from that rule says which inputs belong together.
    products = effects[a] * effects[b]
    multiples = np.nan_to_num(np.divide(mixed, products, out=np.zeros_like(mixed), where=products != 0))
    affinities = np.zeros((dimension, dimension))
    affinities[a, b] = np.nan_to_num(np.linalg.norm(mixed - np.median(multiples, axis=0) * products, axis=1))
    return build_linkage_tree(affinities + affinities.T, "average")
