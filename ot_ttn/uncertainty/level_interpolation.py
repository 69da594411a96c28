"""Cross-validation over the levels of an input that takes few values, as in a grid design."""

from collections.abc import Callable

import numpy as np

from ot_ttn.arrays import Array

_WINDOW_SIZES = (2, 3, 4, 6, 8, 12)  # how many neighbouring levels an interpolation may use
_TWO_LEVEL_CURVATURE = 0.4  # that two levels may hide, over the input's effect
_END_LEVEL_WEIGHT = 0.1  # in the choice of a window, since the end levels are extrapolated


def compute_level_errors(function: Callable[[Array], Array], x: Array, k: int, levels: Array) -> tuple[Array, Array]:
    """Return the errors (levels, rows, outputs) of interpolating `function` at each level of input k from the others.

    The other inputs are as in the rows x. Also returns how far `function` departs from the interpolation at the
    midpoints (levels - 1, rows, outputs).
    """
    midpoints = (levels[1:] + levels[:-1]) / 2
    points = np.tile(x, (2 * len(levels) - 1, 1))
    points[:, k] = np.repeat(np.append(levels, midpoints), len(x))
    at_levels, at_midpoints = np.split(function(points).reshape(2 * len(levels) - 1, len(x), -1), [len(levels)])
    if len(levels) == 2:
        return _TWO_LEVEL_CURVATURE * (at_levels - at_levels[::-1]) / 2, at_midpoints - at_levels.mean(axis=0)

    def interpolate(targets: Array, window_size: int) -> Array:
        return np.tensordot([_compute_lagrange_weights(levels, t, window_size) for t in targets], at_levels, 1)

    # From all the other levels, an even or odd function would be recovered exactly.
    errors = {size: interpolate(levels, size) - at_levels for size in _WINDOW_SIZES if size <= max(len(levels) - 2, 2)}
    costs = {size: np.sum(each[1:-1] ** 2) + _END_LEVEL_WEIGHT * np.sum(each**2) for size, each in errors.items()}
    best_size = min(costs, key=costs.__getitem__)
    return errors[best_size], at_midpoints - interpolate(midpoints, best_size + 1)


def _compute_lagrange_weights(levels: Array, target: float, window_size: int) -> Array:
    """Return the weights (levels,) that interpolate at `target` from the nearest levels other than itself."""
    order, weights = np.argsort(np.abs(levels - target), kind="stable"), np.zeros(len(levels))
    window = order[levels[order] != target][:window_size]
    for index in window:
        others = levels[window[window != index]]
        weights[index] = np.prod((target - others) / (levels[index] - others))
    return weights
