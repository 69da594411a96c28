"""Detection of systematic errors in given gradients.

Between two neighbouring rows, the change of the output is about the step times the mean of their gradients. An
oscillating function deviates from that at random. Wrong gradients deviate in a way that a simple correction removes.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ot_ttn.arrays import Array

_PARAMETER_PENALTY = 3.5  # of a parameter, per row
_MAX_ROW_COUNT, _MIN_ROW_COUNT, _NEIGHBOUR_COUNT, _MAX_SWAP_CANDIDATE_COUNT = 500, 8, 3, 40
# The fraction of the squared mismatch that a correction may leave. A steep function also favours a mild correction.
_MAX_RESIDUAL_FRACTION, _MAX_MILD_RESIDUAL_FRACTION = 0.3, 0.06
_TYPICAL_NORM_QUANTILE = 0.8


class _Correction(NamedTuple):
    """`mismatch` (pairs,) remains after the correction. The `description` of the identity is empty."""

    description: str
    mismatch: Array
    parameter_count: float
    is_mild: bool = False


def describe_disagreement(x: Array, y: Array, gradients: Array, names: Sequence[str]) -> str:
    """Return the systematic error of the gradients (rows, inputs) of y (rows,); an empty string if there is none."""
    correction = _find_correction(x, y, gradients, names)
    if not correction:
        return ""
    # A systematic error persists without the largest gradients. The effect of a singularity or a heavy tail does not.
    norms = np.nansum((gradients * x.std(axis=0)) ** 2, axis=1)
    is_typical = norms <= np.quantile(norms, _TYPICAL_NORM_QUANTILE)
    return correction if _find_correction(x[is_typical], y[is_typical], gradients[is_typical], names) else ""


def rank_outputs_by_mismatch(x: Array, y: Array, gradients: Array) -> Array:
    """Return the indices of the columns of y (rows, outputs), by decreasing mismatch with their gradients.

    `gradients` has shape (rows, inputs, outputs). NaN marks what is unknown.
    """
    has_gradients = np.isfinite(gradients).any(axis=(0, 1))
    x, y, gradients = x[:_MAX_ROW_COUNT], y[:_MAX_ROW_COUNT], np.nan_to_num(gradients[:_MAX_ROW_COUNT])
    first, second = _find_neighbour_pairs((x - x.mean(axis=0)) / (x.std(axis=0) + 1e-300))
    changes = y[second] - y[first]
    predicted = np.einsum("pi,pio->po", x[second] - x[first], gradients[first] + gradients[second]) / 2
    mismatch = np.nansum(np.abs(changes - predicted), axis=0) / (np.nansum(np.abs(changes), axis=0) + 1e-100)
    return np.argsort(-mismatch * has_gradients, kind="stable")


def _find_neighbour_pairs(z: Array) -> tuple[Array, Array]:
    """Return the row indices (pairs,) of each row of z (rows, inputs), and of its nearest neighbours."""
    distances = np.sum(z**2, axis=1) - 2 * z @ z.T
    np.fill_diagonal(distances, np.inf)
    neighbours = np.argsort(distances)[:, :_NEIGHBOUR_COUNT]
    return np.repeat(np.arange(len(z)), neighbours.shape[1]), neighbours.ravel()


def _find_correction(x: Array, y: Array, gradients: Array, names: Sequence[str]) -> str:
    """Describe the simplest correction that removes most of the mismatch; return an empty string if none does."""
    has_gradient = np.isfinite(gradients).mean(axis=0) > 0.5
    missing_count = np.sum(~has_gradient)
    rows = np.flatnonzero(np.isfinite(gradients[:, has_gradient]).all(axis=1))[:_MAX_ROW_COUNT]
    x, y, gradients = x[rows], y[rows], gradients[rows][:, has_gradient]
    if len(x) < _MIN_ROW_COUNT + 2 * missing_count or not has_gradient.any() or not np.ptp(y):
        return ""
    z = (x - x.mean(axis=0)) / (x.std(axis=0) + 1e-300)
    first, second = _find_neighbour_pairs(z)
    steps = (x[second] - x[first])[:, has_gradient]
    other_steps = (z[second] - z[first])[:, ~has_gradient]  # their linear effect is projected out
    names = list(itertools.compress(names, has_gradient))
    residual_dof = len(x) - missing_count - 4
    variants = [(y, gradients)]
    if y.min() * y.max() > 0:
        variants.append((np.log(np.abs(y)), gradients / y[:, None]))

    scored = []
    for values, derivatives in variants:
        changes, mean_gradients = values[second] - values[first], (derivatives[first] + derivatives[second]) / 2
        weights = 1 / (np.abs(changes) + np.abs(changes).mean())  # or a few large values would dominate
        changes = changes * weights
        basis = np.linalg.qr(other_steps * weights[:, None])[0]
        for correction in _generate_corrections(changes, steps * weights[:, None], mean_gradients, names):
            if 2 * correction.parameter_count < residual_dof:
                residuals = correction.mismatch - basis @ (basis.T @ correction.mismatch)
                penalty = np.exp(_PARAMETER_PENALTY * correction.parameter_count / residual_dof)
                scored.append((np.sum(residuals**2) / np.sum(changes**2) * penalty, correction))

    uncorrected_score = min(score for score, correction in scored if not correction.description)
    if uncorrected_score <= 1e-6:
        return ""
    # The cap stops a large mismatch from justifying a correction that only scales the gradients to 0.
    baseline = min(uncorrected_score, 2) * residual_dof / (residual_dof + 10)
    accepted = [
        (score, correction.description)
        for score, correction in scored
        if score < baseline * (_MAX_MILD_RESIDUAL_FRACTION if correction.is_mild else _MAX_RESIDUAL_FRACTION)
    ]
    return next((description for score, description in accepted if score <= 3 * min(accepted)[0]), "")


def _generate_corrections(
    changes: Array, steps: Array, gradients: Array, names: Sequence[str]
) -> Iterator[_Correction]:
    """Yield the simplest first. `changes` has shape (pairs,); `steps` and `gradients` (pairs, inputs)."""
    terms = steps * gradients
    predicted = terms.sum(axis=1)
    mismatch = changes - predicted
    choice_cost = np.log(len(names))  # of selecting one column, in parameters
    yield _Correction("", mismatch, 0)

    columns = [(f"the column of {name}", term, 1 + choice_cost) for name, term in zip(names, terms.T, strict=True)]
    for subject, term, parameter_count in [("them all", predicted, 1.0), *columns]:
        factor = 1 + term @ mismatch / (term @ term + 1e-300)
        description = f"multiplying {subject} by about {factor:.2g} would remove the mismatch"
        yield _Correction(description, mismatch - (factor - 1) * term, parameter_count, _is_mild(factor))

    effects = np.linalg.norm(gradients, axis=0) * np.linalg.norm(steps, axis=0)
    for j, k in itertools.product(np.argsort(-effects)[:_MAX_SWAP_CANDIDATE_COUNT], range(len(names))):
        swapped = mismatch - (steps[:, j] - steps[:, k]) * (gradients[:, k] - gradients[:, j])
        yield _Correction(f"the columns of {names[j]} and {names[k]} seem to be swapped", swapped, 1 + 2 * choice_cost)

    permutations = [("reversed", gradients[:, ::-1]), *(("shifted", np.roll(gradients, k, axis=1)) for k in (-1, 1))]
    for kind, permuted in permutations:
        yield _Correction(f"their columns seem to be {kind}", changes - np.sum(steps * permuted, axis=1), 2)

    regressions = {"several columns need different scale factors": terms, "they do not follow its trend": steps}
    for description, regressors in regressions.items():
        regressors = regressors / (np.linalg.norm(regressors, axis=0) + 1e-300)
        fitted = regressors @ np.linalg.lstsq(regressors, changes)[0]
        factor = fitted @ predicted / (predicted @ predicted + 1e-300)
        yield _Correction(description, changes - fitted, len(names), _is_mild(factor))


def _is_mild(factor: float) -> bool:
    return 0.1 < factor < 3
