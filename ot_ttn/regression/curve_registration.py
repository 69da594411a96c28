"""Curves with a moving front or peak, as shifted or stretched copies of a few shapes.

Such curves need many principal components, each a sharp function of the inputs. Once they are aligned, they need few,
and both those and the warp are smooth functions.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, sparse

from ot_ttn.arrays import Array
from ot_ttn.model.alignment import B_SPLINE, Alignment
from ot_ttn.regression.config import TINY


@dataclass(frozen=True)
class RegistrationConfig:
    max_knot_count: int = 160  # across the mesh
    max_curve_count: int = 500  # with `max_position_count`: on which the shapes are fitted
    max_position_count: int = 320
    shape_count: int = 6
    alignment_shape_counts: tuple[int, ...] = (0, 1, 2, 2)  # in successive iterations
    imputation_count: int = 5
    min_coverage_count: int = 3  # curves that must reach a knot
    warp_count: int = 200  # tried for each curve
    shift_margin: float = 0.25  # of the grid of shifts, in widths of the mesh
    stretch_margin: float = 0.3  # of the grid of logarithmic stretches
    stretch_centre: float = -0.02  # in widths of the mesh
    initial_misfit: float = 0.01  # of the variance
    correlation_length: float = 0.1  # of the misfit, as a fraction of a curve
    min_warp_precision: float = 1e-3
    difference_step: float = 1e-4


CONFIG = RegistrationConfig()


@dataclass(frozen=True, eq=False)
class Registration:
    """The curves are nearly `alignment(values)`, for values (curves, 1 + shapes).

    `sensitivities` has the mean square change of a curve for a unit change of each value. `warp_precisions` (curves,)
    has that of the warp for each curve, over its median and at most 1: it is near 0 where the front has left the mesh.
    """

    alignment: Alignment
    values: Array
    sensitivities: Array
    warp_precisions: Array


def register_curves(y: Array, positions: Array) -> Registration | None:
    """Align curves y (curves, positions), or return None if that leaves as much as principal components do."""
    knot_count = min(2 * (len(positions) - 1), CONFIG.max_knot_count)
    positions = (positions - positions.min()) / np.ptp(positions) * knot_count
    columns = np.argsort(positions)[:: 1 + len(positions) // CONFIG.max_position_count]
    y = y[:, columns]
    curves = y[: CONFIG.max_curve_count]
    fits = [_align_curves(curves, positions[columns], centre) for centre in (None, CONFIG.stretch_centre * knot_count)]
    alignment, warps, misfit = min(fits, key=lambda fit: fit[2])
    spectrum = linalg.svdvals(curves - curves.mean(axis=0))
    if not 2 * misfit < np.sum(spectrum[1 + CONFIG.alignment_shape_counts[-1] :] ** 2) / curves.size:
        return None
    if len(y) > len(curves):
        warps = fit_warps(alignment, y, warps, misfit)
    alignment = _fit_principal_shapes(alignment, curves, warps[: len(curves)], CONFIG.shape_count)
    alignment = _refine_shapes(alignment, curves, _fit_coefficients(alignment, curves, warps[: len(curves)], misfit))
    values = _fit_coefficients(alignment, y, warps, misfit)
    steps = CONFIG.difference_step * np.eye(values.shape[1])
    changes = np.array([np.mean((alignment(values + step) - alignment(values)) ** 2, axis=1) for step in steps])
    precisions = np.clip(changes[0] / (np.median(changes[0]) or 1), CONFIG.min_warp_precision, 1)
    alignment = replace(alignment, positions=positions + alignment.positions[0])
    return Registration(alignment, values, changes.mean(axis=1) / CONFIG.difference_step**2, precisions)


def fit_warps(alignment: Alignment, curves: Array, guesses: Array, misfit: float) -> Array:
    """Return the likeliest warp of each curve, on a grid and then between its points, for standard normal shapes."""
    margin = CONFIG.shift_margin * np.ptp(alignment.positions) if alignment.centre is None else CONFIG.stretch_margin
    grid, step = np.linspace(guesses.min() - margin, guesses.max() + margin, CONFIG.warp_count, retstep=True)
    shapes = alignment.evaluate_shapes(alignment.warp_positions(grid)).swapaxes(0, 1)
    means, modes, noise = shapes[:, 0], shapes[:, 1:], _compute_noise_variance(misfit, curves)
    whitened = np.linalg.solve(np.linalg.cholesky(modes @ modes.mT + noise * np.eye(modes.shape[1])), modes)
    explained = whitened @ curves.T - whitened @ means[:, :, None]
    costs = (means**2).sum(axis=1)[:, None] - 2 * means @ curves.T - (explained**2).sum(axis=1)
    costs += noise * ((grid[:, None] - np.median(guesses)) / (guesses.std() + step)) ** 2
    best = costs[1:-1].argmin(axis=0) + 1
    before, at, after = (costs[best + side, np.arange(len(curves))] for side in (-1, 0, 1))
    # The vertex of the parabola, at most one step away. At an end of the grid the curvature may be 0 or negative.
    denominators = np.maximum(2 * (before - 2 * at + after), np.abs(before - after))
    return grid[best] + step * np.divide(before - after, denominators, out=np.zeros(len(at)), where=denominators > 0)


def _align_curves(curves: Array, positions: Array, centre: float | None) -> tuple[Alignment, Array, float]:
    """Return a few shapes, each curve's warp, and the mean square misfit. Warps start from the steepest changes."""
    steepness = (np.diff(curves) / np.ptp(curves)) ** 4 + TINY
    fronts = steepness @ (positions[1:] + positions[:-1]) / 2 / steepness.sum(axis=1)
    middle, margin = np.median(fronts), np.ceil(positions[-1] / 2)
    warps = fronts - middle if centre is None else np.log((fronts - centre) / (middle - centre))
    shapes = np.empty((0, int(positions[-1] + 2 * margin) + 1))
    alignment = Alignment(positions + margin, centre and centre + margin, shapes)
    misfit = CONFIG.initial_misfit * float(curves.var(axis=0).mean())
    for count in CONFIG.alignment_shape_counts:
        alignment = _fit_principal_shapes(alignment, curves, warps, count)
        warps = fit_warps(alignment, curves, warps, misfit)
        misfit = float(np.mean((alignment(_fit_coefficients(alignment, curves, warps, misfit)) - curves) ** 2)) + TINY
    return alignment, warps, misfit


def _fit_principal_shapes(alignment: Alignment, curves: Array, warps: Array, count: int) -> Alignment:
    """Set the mean and `count` principal components of the aligned curves. What a curve does not cover is imputed."""
    knots, pairs = np.arange(alignment.shapes.shape[1]), zip(alignment.warp_positions(warps), curves, strict=True)
    table = np.array([np.interp(knots, positions, curve, np.nan, np.nan) for positions, curve in pairs])
    counts = np.isfinite(table).sum(axis=0)
    covered = np.flatnonzero(counts >= min(CONFIG.min_coverage_count, counts.max()))
    mean, is_observed = np.nanmean(table[:, covered], axis=0), np.isfinite(table[:, covered])
    centred, sqrt_weights = np.where(is_observed, table[:, covered] - mean, 0), np.sqrt(is_observed.mean(axis=0))
    scores = np.empty((len(table), 0))
    for _ in range(CONFIG.imputation_count if count else 0):
        gram = (centred * sqrt_weights) @ (centred * sqrt_weights).T
        scores = linalg.eigh(gram, subset_by_index=(len(table) - count, len(table) - 1))[1][:, ::-1]
        centred = np.where(is_observed, centred, scores @ (scores.T @ centred))
    shapes = np.vstack([mean, scores.T @ centred / np.sqrt(len(table))])
    return replace(alignment, shapes=np.array([np.interp(knots, covered, shape) for shape in shapes]))


def _fit_coefficients(alignment: Alignment, curves: Array, warps: Array, misfit: float) -> Array:
    """Return the warps, then the coefficients of each curve by ridge regression."""
    shapes = alignment.evaluate_shapes(alignment.warp_positions(warps)).swapaxes(0, 1)
    modes = shapes[:, 1:]
    normal = modes @ modes.mT + _compute_noise_variance(misfit, curves) * np.eye(modes.shape[1])
    return np.column_stack([warps, np.linalg.solve(normal, modes @ (curves - shapes[:, 0])[:, :, None])[..., 0]])


def _refine_shapes(alignment: Alignment, curves: Array, values: Array) -> Alignment:
    """Correct the shapes by least squares on the curves themselves: interpolating those has blurred their fronts."""
    (count, knot_count), order = alignment.shapes.shape, len(B_SPLINE)
    positions = alignment.warp_positions(values[:, 0]).clip(-2, knot_count)
    cells = np.floor(positions)
    splines = (positions - cells)[..., None] ** np.arange(order) @ B_SPLINE
    entries = splines[..., None] * np.column_stack([np.ones(len(values)), values[:, 1:]])[:, None, None]
    knots = (cells.astype(int)[..., None] + np.arange(order) - 1).clip(0, knot_count - 1)
    columns, row_starts = knots[..., None] * count + np.arange(count), np.arange(curves.size + 1) * order * count
    design = sparse.csr_array((entries.ravel(), columns.ravel(), row_starts), (curves.size, count * knot_count))
    normal = design.T @ design
    bands = np.array([np.pad(normal.diagonal(-band), (0, band)) for band in range(order * count)])
    bands[0] += 1
    change = linalg.solveh_banded(bands, design.T @ (curves - alignment(values)).ravel(), lower=True)
    return replace(alignment, shapes=alignment.shapes + change.reshape(knot_count, count).T)


def _compute_noise_variance(misfit: float, curves: Array) -> float:
    """Return the variance of the white noise that is as uninformative as a correlated misfit."""
    return misfit * max(1, CONFIG.correlation_length * curves.shape[1])
