"""Alternating least squares: one core at a time, on orthonormal functions, with its pattern chosen by validation."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import linalg

from ot_ttn.arrays import Array
from ot_ttn.regression.config import EXACT_ERROR, ROUND_OFF, TINY
from ot_ttn.regression.learners.tree_network.config import CONFIG
from ot_ttn.regression.network.candidate import Candidate, score_model
from ot_ttn.regression.training_set import TrainingSet
from ot_ttn.tensor.contraction import iter_row_blocks, multiply_rowwise
from ot_ttn.tensor.sweep import sweep_cores


def run_alternating_least_squares(data: TrainingSet, start: Candidate, sweep_count: int) -> Candidate:
    """Sweep until the residuals stall. Leaves choose among nested spaces, and other cores by the size of entries."""
    model, count = start.model.adapt_transform(data), len(data)
    features, levels = model.get_features(data), data.get_levels(model.inputs, model.choices)
    target, parameter_counts = model.compute_target(data) * data.sqrt_weights, np.zeros(len(model.network.tree))

    def solve_core(node: int, messages: list[Array], core: Array) -> Array:
        if node < len(levels):
            is_active = np.abs(core).max(axis=1) > CONFIG.active_entry_fraction * start.noise_std / np.sqrt(count)
            max_level = levels[node][is_active].max(initial=0) + CONFIG.extra_level_count
            groups = np.repeat(levels[node][levels[node] <= max_level], core.shape[1])
            order = np.arange(len(groups))
        else:
            order = groups = np.argsort(-np.abs(core.ravel()), kind="stable")
        ends = np.flatnonzero(np.diff(groups, append=-1))
        ends = ends[: max(1, np.searchsorted(ends, max(1, min(CONFIG.max_pattern_size, count - 2))))]
        messages = [*messages[:-1], messages[-1] * data.sqrt_weights]
        solution = solve_nested_least_squares(messages, core, order[: ends[-1] + 1], ends, target)
        parameter_counts[node] = len(solution)
        return np.bincount(order[: len(solution)], solution, core.size).reshape(core.shape)

    rms = data.compute_rms(model.compute_residuals(data))
    for _ in range(sweep_count):
        model = replace(model, network=sweep_cores(model.network, features, solve_core))
        residuals = model.compute_residuals(data)
        last_rms, rms = rms, data.compute_rms(residuals)
        if last_rms < (1 + CONFIG.convergence_tolerance) * rms:
            break
    redundant_count = sum(model.network.ranks[:-1])  # at least the scale of each edge's functions is counted twice
    dof = float(
        np.clip(parameter_counts.sum() - redundant_count, parameter_counts.max(), CONFIG.max_dof_fraction * count)
    )
    if data.options.ranks is None:
        model = model.truncate_ranks(CONFIG.negligible_fraction * rms / np.sqrt(count), None)
    return score_model(data, model, residuals / (1 - dof / count), dof, 1.0, rms / np.sqrt(1 - dof / count))


def solve_nested_least_squares(messages: list[Array], core: Array, entries: Array, ends: Array, target: Array) -> Array:
    """Return the coefficients of the first `entries`, up to the one of `ends` with the least leave-one-out error.

    Many rows for each entry have nearly the normal equations of a subsample, and leverages that are small and alike.
    """
    count, ample_count = len(target), CONFIG.observations_per_entry * len(entries)
    size = min(count, max(ample_count, CONFIG.min_normal_count))

    def iter_designs() -> Iterator[tuple[slice, Array]]:
        for block in iter_row_blocks(size, len(entries) // 4 + 1):
            yield block, multiply_rowwise([message[:, :size][:, block] for message in messages])[entries]

    normal, rhs = np.zeros((len(entries), len(entries))), np.zeros(len(entries))
    for block, design in iter_designs():
        normal += design @ design.T
        rhs += design @ target[:size][block]
    # The functions are orthonormal, so a ridge of 1 stands for one row outside the subsample.
    normal[np.diag_indices(len(entries))] += (size < count) + ROUND_OFF * normal.diagonal().max() + TINY
    factor = linalg.cholesky(normal * (count / size), lower=True, check_finite=False)
    if count > ample_count:
        solution, misfit = _solve_by_conjugate_gradients(messages, core, entries, target, factor)
        coordinates = solution @ factor
        dropped_squares = np.append(np.cumsum(coordinates[:0:-1] ** 2)[::-1], 0)
        errors = (misfit + dropped_squares[ends]) / (1 - (ends + 1) / count) ** 2
    else:
        coordinates, errors = linalg.solve_triangular(factor, rhs, lower=True, check_finite=False), np.zeros(len(ends))
        for block, design in iter_designs():
            orthonormal = linalg.solve_triangular(factor, design, lower=True, check_finite=False)
            residuals = target[block] - np.cumsum(orthonormal * coordinates[:, None], axis=0)[ends]
            leverages = np.cumsum(orthonormal**2, axis=0)[ends]
            errors += ((residuals / np.maximum(1 - leverages, EXACT_ERROR)) ** 2).sum(axis=1)
    stop = ends[np.argmin(errors * np.exp(2 * ends / count))] + 1
    return linalg.solve_triangular(factor[:stop, :stop].T, coordinates[:stop], check_finite=False)


def _solve_by_conjugate_gradients(
    messages: list[Array], core: Array, entries: Array, target: Array, factor: Array
) -> tuple[Array, float]:
    """Return the least-squares `entries`, starting from those of `core`, and their misfit.

    `factor` is the Cholesky factor of approximate normal equations. A step costs one contraction of each row.
    """
    from scipy.sparse.linalg import LinearOperator, cg

    def compute_gradient(coefficients: Array, expected: Array) -> tuple[Array, float]:
        matrix = np.bincount(entries, coefficients, core.size).reshape(-1, core.shape[-1])
        gradient, misfit = np.zeros(matrix.shape), 0.0
        for block in iter_row_blocks(len(expected), len(matrix)):
            below, above = multiply_rowwise([message[:, block] for message in messages[:-1]]), messages[-1][:, block]
            errors = np.einsum("fr,fr->r", matrix.T @ below, above) - expected[block]
            gradient += below @ (above * errors).T
            misfit += errors @ errors
        return gradient.ravel()[entries], misfit

    start, zeros = core.ravel()[entries], np.zeros(len(target))
    gradient, misfit = compute_gradient(start, target)
    normal = LinearOperator(factor.shape, lambda direction: compute_gradient(direction, zeros)[0], dtype=float)
    preconditioner = LinearOperator(factor.shape, lambda rhs: linalg.cho_solve((factor, True), rhs), dtype=float)
    step = cg(normal, -gradient, rtol=CONFIG.cg_tolerance, maxiter=CONFIG.cg_iteration_count, M=preconditioner)[0]
    return start + step, max(misfit + float(step @ gradient), 0.0)
