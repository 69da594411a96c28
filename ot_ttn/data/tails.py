"""Marginals with extrapolated tails, for inputs whose distribution is not given."""

from collections.abc import Iterable, Sequence

import numpy as np
from scipy import special

from ot_ttn.arrays import Array
from ot_ttn.bases import Marginal
from ot_ttn.data.repeats import merge_related_rows

_TAIL_DEPTHS = np.linspace(0.25, 7, 28)  # minus the log of the fraction of the tail beyond each quantile
_MAX_TAIL_SHAPE = 0.4


def extrapolate_marginal_tails(
    x: Array, weights: Array, marginals: Sequence[Marginal], is_inferred: Iterable[bool]
) -> list[Marginal]:
    """Return `marginals`, with each inferred one replaced by its empirical distribution plus fitted tails.

    `Marginal.histogram` gives every column long tails, which keeps the features bounded. These are for error estimates.
    """
    extrapolated, inputs = list(marginals), np.flatnonzero(list(is_inferred)).tolist()
    rows, masses = merge_related_rows(x, weights) if len(inputs) else (x, weights)
    for k in inputs:
        empirical = marginals[k] if marginals[k].is_discrete else Marginal.discrete(rows[:, k], masses)
        extrapolated[k] = _add_tails(empirical) if len(empirical.nodes) > 1 else extrapolated[k]
    return extrapolated


def _add_tails(empirical: Marginal) -> Marginal:
    values, tail_mass = empirical.nodes, 1 / (len(empirical.nodes) + 1)
    mid_cdf = empirical.levels - empirical.weights / 2
    plotting_positions = np.interp(mid_cdf, mid_cdf[[0, -1]], [tail_mass, 1 - tail_mass])
    knots = np.unique(np.linspace(0, len(values) - 1, 200).round().astype(int))
    masses = tail_mass * np.exp(-_TAIL_DEPTHS)
    edges = np.concatenate([-_extrapolate_tail(-values[::-1])[::-1], values[knots], _extrapolate_tail(values)])
    return Marginal.from_levels(edges, np.concatenate([masses[::-1], plotting_positions[knots], 1 - masses]))


def _extrapolate_tail(values: Array) -> Array:
    """Return quantiles beyond the last of the sorted `values`, in a generalised Pareto tail.

    For a shape s, the k-th spacing from the end scales as k**(-s - 1). One standard error is added to the shape.
    """
    count = min(max(len(values) // 3, 2), len(values) - 1, 200)
    ranks, spacings = np.log(np.arange(1, count + 1) + 0.5), np.diff(values[-count - 1 :])[::-1]
    shape = -1.0
    if count > 1:
        log_spacings, centred = np.log(np.maximum(spacings, 0.05 * np.median(spacings))), ranks - ranks.mean()
        slope = centred @ log_spacings / (centred @ centred)
        slope_error = np.std(log_spacings - slope * centred) / np.linalg.norm(centred)
        shape = float(np.clip(-1 - slope + slope_error, -1.5, _MAX_TAIL_SHAPE))
    scale = np.mean((spacings * np.exp(ranks * (1 + shape)))[: max(2, count // 2)])
    return values[-1] + scale * special.boxcox(np.exp(_TAIL_DEPTHS), shape)
