"""A fit that continues an earlier one, on more rows, with no new cross-validation.

The earlier model never saw the new rows, so it serves as one more fold, beside the earlier fit's own.
"""

from dataclasses import replace

import numpy as np

from ot_ttn.arrays import Array, limit_blas_threads
from ot_ttn.regression.config import CONFIG
from ot_ttn.regression.pipeline import WarmStartState, fit
from ot_ttn.regression.problem import Fit, Problem
from ot_ttn.search import Settings
from ot_ttn.uncertainty import HeldOut, compute_fold_distances


def continue_fit(problem: Problem, settings: Settings, earlier: Fit, positions: Array) -> Fit:
    """`positions` has the row of `problem` for each row of the earlier fit. If that fit is of no use, start anew."""
    old, new_rows = earlier.held_out, np.setdiff1d(np.arange(len(problem.x)), positions)
    with limit_blas_threads():
        predictions = np.vstack([old.predictions, earlier.surrogate(problem.x[new_rows])])
    folds = np.append(old.get_fold_indices(), np.full(len(new_rows), old.get_fold_indices().max() + 1))
    held_out = HeldOut(np.append(positions[old.rows], new_rows), predictions, old.min_errors, fold_indices=folds)
    if not all(_is_usable(problem, state) for state in earlier.warm_start_states) or _misses_new_rows(
        problem, held_out, new_rows
    ):
        return fit(problem, settings)
    later = fit(replace(problem, options=replace(problem.options, validate=False)), settings, earlier)
    output_counts = [submodel.outputs for submodel in later.surrogate.submodels]
    if output_counts != [submodel.outputs for submodel in earlier.surrogate.submodels]:
        return fit(problem, replace(settings, checkpoint=None))
    pairs, fold_count, distances = (
        list(zip(earlier.warm_start_states, later.warm_start_states, strict=True)),
        len(np.unique(folds)),
        None,
    )
    ratios = np.repeat([new.score / old.score if old.score and new.score else 1 for old, new in pairs], output_counts)
    if old.fold_distances is not None and problem.is_independent:
        with limit_blas_threads():
            rng = np.random.default_rng(0)
            change = compute_fold_distances(later.surrogate, [earlier.surrogate], problem.test_marginals, rng)
        distances = np.vstack([np.maximum(old.fold_distances, change), change])[:fold_count]
    held_out = replace(
        held_out,
        compression_errors=later.held_out.compression_errors,
        score_ratios=np.vstack([old.score_ratios * ratios, ratios])[:fold_count],
        fold_distances=distances,
    )
    states = (replace(after, validated_count=before.validated_count, options=before.options) for before, after in pairs)
    return replace(later, held_out=held_out, warm_start_states=tuple(states))


def _is_usable(problem: Problem, state: WarmStartState) -> bool:
    """Return whether the rows have not grown too much, and the networks still fit bases of inferred marginals."""
    models = [candidate.model for candidate in state.target.networks] if state.target else []
    return len(problem.x) <= CONFIG.max_row_growth * state.validated_count and all(
        problem.dictionaries[k].has_basis(choice, size)
        for model in models
        for k, choice, size in zip(model.inputs, model.choices, model.network.shape, strict=True)
    )


def _misses_new_rows(problem: Problem, held_out: HeldOut, new_rows: Array) -> bool:
    """Return whether `new_rows`, the last held-out ones, are predicted far worse than the others."""
    if not (count := len(new_rows)):
        return False
    squares = np.nan_to_num(problem.y[held_out.rows] - held_out.predictions) ** 2
    new, old = squares[-count:].mean(axis=0), squares[:-count].mean(axis=0)
    old += (CONFIG.min_old_error * np.nanstd(problem.y, axis=0)) ** 2
    if problem.output_weights is not None:
        new, old = new @ problem.output_weights, old @ problem.output_weights
    return bool(np.any(new > CONFIG.max_new_row_error_ratio**2 * old))
