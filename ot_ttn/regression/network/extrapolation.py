"""Bounded extrapolation. Past the last rows, polynomials magnify a fit's error without bound, unseen by validation."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.polynomial import polynomial

from ot_ttn.arrays import Array
from ot_ttn.bases import Basis, Marginal
from ot_ttn.model import TreeFunction
from ot_ttn.regression.config import ROUND_OFF
from ot_ttn.regression.network.config import CONFIG
from ot_ttn.tensor.factorisations import qr
from ot_ttn.tensor.orthogonal import to_singular_form


def bound_extrapolation(
    function: TreeFunction, x: Array, marginals: Sequence[Marginal], error: float, is_inferred: bool
) -> TreeFunction:
    """Return `function` with each leaf cut off where the rows x, fitted to within `error`, no longer determine it.

    That is never among the rows. Beyond, a leaf follows its trend, so that a search for a failure point still has a
    gradient. It is constant instead if the error is large and the marginals are inferred from the rows.
    """
    network, values = to_singular_form(function.network)
    bases, leaves = list(function.bases), list(network.leaves)
    for k, (basis, marginal) in enumerate(zip(function.bases, marginals, strict=True)):
        if len(basis) == 1 or not (is_inferred or (len(basis) > 2 and np.isinf(marginal.upper - marginal.lower))):
            continue
        cut_basis = _cut_tails(basis, leaves[k] * values[k], x[:, k], marginal, error, is_inferred)
        if cut_basis is not basis:
            # Only the leaf's own functions are kept: once cut off, features of high degree are nearly dependent.
            functions = cut_basis.combine_functions(np.column_stack([np.eye(len(basis))[0], leaves[k]]))
            bases[k] = replace(functions, levels=np.arange(len(functions))).orthonormalize(marginal, ROUND_OFF)
            leaves[k] = bases[k].compute_gram(functions, marginal)[:, 1:]
    if all(new is old for new, old in zip(bases, function.bases, strict=True)):
        return function
    return replace(function, bases=tuple(bases), network=network.with_leaves(leaves))


def _cut_tails(basis: Basis, core: Array, x: Array, marginal: Marginal, error: float, is_inferred: bool) -> Basis:
    """Return the basis of one leaf, whose `core` is weighted by its singular values."""
    t, (first, last) = basis.map(x), np.sort(basis.map(marginal.nodes[[0, -1]]))
    # Through n levels, a curve of n features is exact whatever the truth, so its last term counts as error.
    # So does the term before, since symmetry makes one level of most grids a copy of another.
    error = max(error, float(np.linalg.norm(core[max(len(np.unique(t)) - 2, 2) :])))
    factor = _compute_posterior_factor(basis.evaluate_mapped(t[: CONFIG.max_extrapolation_row_count]), core, error)
    for edge, span in ((t.min(), -np.ptp(t)), (t.max(), np.ptp(t))):
        points = edge + span * np.append(0, np.geomspace(*CONFIG.extrapolation_range))
        features = basis.evaluate_mapped(points)
        sizes = np.maximum(1, np.linalg.norm(core[1:].T @ features[1:], axis=0))
        is_undetermined = np.linalg.norm(factor @ features, axis=0) > CONFIG.max_leaf_std * sizes
        faces_pole = is_inferred and basis.map.kind == "log" and span < 0  # new points may well pass that pole
        is_undetermined[-1] |= faces_pole
        start = points[is_undetermined.argmax()]
        if span and is_undetermined.any() and (is_inferred or first < start < last):
            is_flat = faces_pole or (is_inferred and error > CONFIG.max_leaf_std)
            end = start + span * CONFIG.transition_width
            basis = _continue_linearly(basis, start, end, 0.0 if is_flat else span * CONFIG.chord_width)
    return basis


def _compute_posterior_factor(features: Array, core: Array, error: float) -> Array:
    """Return a square root of the posterior covariance of a leaf's coefficients."""
    envelope = np.maximum.accumulate(np.linalg.norm(core, axis=1)[::-1])[::-1]
    prior_stds = CONFIG.coefficient_prior_ratio * envelope + error
    # All the rows count as one: a model's bias does not average out as noise would.
    design = features.T * prior_stds / (error * np.sqrt(features.shape[1]))
    triangle = qr(np.vstack([design, np.eye(len(core))]))[1]
    return np.linalg.solve(triangle.T, np.diag(prior_stds))


def _continue_linearly(basis: Basis, start: float, end: float, chord: float) -> Basis:
    """From `start` on, in the mapped variable, replace each feature by a parabola that turns into a line at `end`.

    The line is parallel to the chord from `start - chord`, or constant if `chord` is 0.
    """
    cell = np.searchsorted(basis.breaks, start, "left" if end > start else "right")
    cells = np.pad(basis.coefficients, ((0, 0), (0, 0), (0, max(0, 3 - basis.coefficients.shape[-1]))))
    value, earlier_value = basis.evaluate_mapped(np.array([start, start - chord])).T
    slope = polynomial.polyval(start - basis.origins[cell], polynomial.polyder(cells[:, cell].T))
    trend = (value - earlier_value) / (chord or 1)
    outer = np.zeros((len(basis), 2, cells.shape[-1]))
    outer[:, 0, :3] = np.column_stack([value, slope, (trend - slope) / (2 * (end - start))])
    outer[:, 1, :2] = np.column_stack([value + (slope + trend) * (end - start) / 2, trend])
    if end > start:
        breaks, origins = np.r_[basis.breaks[:cell], start, end], np.r_[basis.origins[: cell + 1], start, end]
        coefficients = np.concatenate([cells[:, : cell + 1], outer], axis=1)
    else:
        breaks, origins = np.r_[end, start, basis.breaks[cell:]], np.r_[end, start, basis.origins[cell:]]
        coefficients = np.concatenate([outer[:, ::-1], cells[:, cell:]], axis=1)
    return replace(basis, breaks=breaks, origins=origins, coefficients=coefficients)
