"""Give a fitted network the tails of its columns' marginal fits.

In the tails, a sum of narrow features decays like its outermost one, regardless of the data. A piecewise linear step in
each column's map moves the network's extreme quantiles onto those of the marginal fit, and leaves its copula unchanged.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import log_ndtr, ndtri, ndtri_exp

from ot_ttn.arrays import Array
from ot_ttn.density.marginals.marginal_maps import MarginalMaps
from ot_ttn.density.model.leaves import GaussianLeaf
from ot_ttn.density.model.maps import MAX_SCORE, ColumnMap
from ot_ttn.density.model.network import DensityNetwork

_TRANSITION_ROW_COUNTS = (100, 10)  # rows beyond the start and the end of the transition to the marginal fit
_MAX_TRANSITION_PROBABILITIES = (0.1, 0.03)

Features = tuple[Array, Array, Array]  # the weights, means and standard deviations of a column's scores


def apply_marginal_tails(
    network: DensityNetwork, marginal_maps: Sequence[MarginalMaps | None], size: float
) -> DensityNetwork:
    """Return `network`, which was fitted to `size` rows, with `tails` set in its maps."""
    start, end = -ndtri(np.minimum(np.divide(_TRANSITION_ROW_COUNTS, size), _MAX_TRANSITION_PROBABILITIES))

    def compute_tail(column_map: ColumnMap, normal: ColumnMap, features: Features, side: int) -> Array:
        # Near a bound, more extreme quantiles are lost in rounding.
        max_depth = 6.0 if np.isfinite(normal.lower if side < 0 else normal.upper) else 8.0
        depths = start + (max_depth - start) * np.linspace(0, 1, 60) ** 1.5
        marginal_fractions = np.sin(np.pi / 2 * np.minimum((depths - start) / (end - start), 1)) ** 2
        return _compute_tail_knots(column_map, normal, features, side, depths, marginal_fractions)

    leaves = list(network.leaves)
    for index, leaf in enumerate(leaves):
        if isinstance(leaf, GaussianLeaf):
            maps = []
            for k, (column, column_map) in enumerate(zip(leaf.columns, leaf.maps, strict=True)):
                column_maps = marginal_maps[column]
                assert column_maps is not None
                features = network.state_probabilities[index], leaf.means[:, k], np.sqrt(leaf.covariances[:, k, k])
                left, right = (compute_tail(column_map, column_maps.normal, features, side) for side in (-1, 1))
                tails = np.hstack([left[:, ::-1], right])
                maps.append(replace(column_map, tails=tails) if (np.diff(tails) > 0).all() else column_map)
            leaves[index] = replace(leaf, maps=tuple(maps))
    return replace(network, leaves=tuple(leaves))


def _compute_tail_knots(
    column_map: ColumnMap,
    normal: ColumnMap,
    features: Features,
    side: int,
    depths: Array,
    marginal_fractions: Array,
) -> Array:
    """Return the knots of one tail's map, outwards. A depth is the distance from the median in normal scores."""
    weights, means, stds = features[0], side * features[1], features[2]

    def compute_depths(z: Array) -> Array:
        logs = np.log(weights + 1e-300) + log_ndtr((means - z[:, None]) / stds)
        max_log = logs.max(axis=1)
        return -ndtri_exp(np.minimum(max_log + np.log(np.exp(logs - max_log[:, None]).sum(axis=1)), -1e-12))

    input_knots = _make_increasing(
        side * column_map.forward(normal.inverse(side * depths))[0].clip(-MAX_SCORE / 10, MAX_SCORE / 10)
    )
    grid = np.linspace(min(input_knots[0], means.min()), (means + 9 * stds).max(), 300)
    grid_depths = compute_depths(grid)
    targets = (1 - marginal_fractions) * np.interp(input_knots, grid, grid_depths) + marginal_fractions * depths
    output_knots = np.interp(targets, grid_depths, grid)
    output_knots[0] = input_knots[0]
    # Where the network's tail is far too light the knots may decrease: the lower envelope keeps them increasing.
    output_knots = _make_increasing(
        np.maximum(np.minimum.accumulate(output_knots[::-1])[::-1], output_knots[0]), 0.02 * np.diff(depths)
    )
    return side * np.array([input_knots, output_knots])


def _make_increasing(values: Array, min_step: Array | float = 1e-6) -> Array:
    return values[0] + np.append(0, np.cumsum(np.maximum(np.diff(values), min_step)))
