"""Model selection by a complexity penalty, and the bounds that justify it."""

import math
from collections.abc import Sequence

import numpy as np

from ot_ttn.tensor import Network


def slope_heuristic(risks: Sequence[float], complexities: Sequence[float]) -> int:
    """Return the index of the model that minimises risk + 2 * slope * complexity (Birgé and Massart).

    The slope is the rate at which the risk still falls among the largest models, which only fit the noise.
    """
    risk, size = np.asarray(risks, dtype=float), np.asarray(complexities, dtype=float)
    order = np.lexsort((risk, size))
    efficient = order[risk[order] < np.minimum.accumulate(np.append(np.inf, risk[order]))[:-1]]
    largest = efficient[-max(2, len(efficient) // 2) :]
    slope = -np.polyfit(size[largest], risk[largest], 1)[0] if len(largest) > 1 else 0.0
    return int(np.argmin(risk + 2 * slope * size))


def metric_entropy(network: Network, radius: float, bound: float = 1.0) -> float:
    """Return an upper bound on the log of the number of sup-norm balls of `radius` that cover a model class.

    The class holds `bound` times the networks with this tree, ranks and shape, whose features and multilinear
    maps all have a sup norm of at most 1. The bound is C log(6 bound nodes / radius), C being the complexity.
    """
    if not (radius > 0 and bound > 0):
        raise ValueError(f"the radius and the bound must be positive, not {radius} and {bound}")
    return network.complexity * max(0.0, math.log(6 * bound * len(network.tree) / radius))


def sample_size_bound(
    network: Network,
    excess_risk: float,
    failure_probability: float,
    bound: float = 1.0,
    contrast_bound: float = 1.0,
    lipschitz: float = 1.0,
) -> int:
    """Return a sample size at which the empirical minimiser over the class of `metric_entropy` is near-optimal.

    Let the contrast be bounded by B and L-Lipschitz. Hoeffding's inequality on a net of radius t B / (2 L) gives
    P(sup abs(empirical risk - risk) >= 2 t B) <= 2 N(t B / (2 L)) exp(-n t**2 / 2). The excess risk e is at most twice
    that supremum, so t = e / (4 B), and n >= 32 B**2 / e**2 * (log(2 / p) + C log(48 R L nodes / e)) is enough.
    """
    if not (excess_risk > 0 and 0 < failure_probability < 1 and contrast_bound > 0 and lipschitz > 0):
        raise ValueError("the excess risk and the constants must be positive, and the probability between 0 and 1")
    entropy = metric_entropy(network, excess_risk / (8 * lipschitz), bound)
    return math.ceil(32 * (contrast_bound / excess_risk) ** 2 * (math.log(2 / failure_probability) + entropy))
