"""Each posterior draw's moments and sensitivity indices, less the metamodel's.

The metamodel comes first in every array of functions. `weights` (1 + draws, rows) has a sum of 1 for each function.
"""

from collections.abc import Callable

import numpy as np

from ot_ttn.arrays import TINY, Array

type Functions = Callable[[Array], Array]  # x (rows, inputs) -> values (1 + draws, rows)


def compute_moment_changes(values: Array, weights: Array) -> Array:
    """Return the changes (draws, 2, outputs) of the mean and the std of `values` (1 + draws, rows, outputs)."""
    centred = values - values[0].mean(axis=0)
    means = np.einsum("dr,dro->do", weights, centred)
    moments = np.stack([means, np.sqrt(np.einsum("dr,dro->do", weights, (centred - means[:, None]) ** 2))], axis=1)
    return moments[1:] - moments[0]


def compute_sobol_changes(functions: Functions, x: Array, other_x: Array, inputs: Array, weights: Array) -> Array:
    """Return the changes (draws, 2, inputs) of the first-order and total indices, by pick and freeze."""
    values, other_values, sums = functions(x), functions(other_x), []
    for k in inputs:
        steps = functions(np.where(np.arange(x.shape[1]) == k, other_x, x)) - values
        total = np.sum(weights * steps**2, axis=1) / 2
        sums.append([np.sum(weights * (other_values - values) * steps, axis=1) - total, total])
    indices = (np.array(sums) / _estimate_variances(values, other_values, weights)).T
    return indices[1:] - indices[0]


def compute_shapley_changes(functions: Functions, x: Array, other_x: Array, inputs: Array, weights: Array) -> Array:
    """Return the changes (draws, inputs) of the Shapley effects.

    Each row goes from x to `other_x`, one input at a time, in an order of its own.
    """
    values, moved_x, rows = functions(x), x.copy(), np.arange(len(x))
    orders = np.random.default_rng(0).permuted(np.tile(np.arange(len(inputs)), (len(x), 1)), axis=1)
    before, sums = values, np.zeros((len(values), len(inputs)))
    for positions in orders.T:
        moved_x[rows, inputs[positions]] = other_x[rows, inputs[positions]]
        after = functions(moved_x)
        sums += (weights * (values - (before + after) / 2) * (before - after)) @ np.eye(len(inputs))[positions]
        before = after
    effects = sums / _estimate_variances(values, functions(other_x), weights)[:, None]
    return effects[1:] - effects[0]


def _estimate_variances(values: Array, other_values: Array, weights: Array) -> Array:
    return np.sum(weights * (other_values - values) ** 2, axis=1) / 2 + TINY
