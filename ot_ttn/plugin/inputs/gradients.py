"""The check of the given gradients against the output values."""

import warnings
from dataclasses import replace

import numpy as np

from ot_ttn.arrays import Array, limit_blas_threads
from ot_ttn.data.agreement import describe_disagreement, rank_outputs_by_mismatch
from ot_ttn.data.gradient_outliers import find_gradient_outliers
from ot_ttn.plugin.inputs.tables import format_row_indices
from ot_ttn.plugin.inputs.training import Training

_MAX_TESTED_OUTPUT_COUNT, _MAX_BLOCK_COUNT = 16, 8


def screen_gradients(data: Training) -> Training:
    """Refuse gradients with a systematic error. Return `data` with outlying rows and columns masked, and warn."""
    assert data.gradients is not None
    with limit_blas_threads():
        ranking = rank_outputs_by_mismatch(data.x, data.y, data.gradients)
        tested_outputs, other_outputs = np.split(ranking, [_MAX_TESTED_OUTPUT_COUNT])
        for output_index in tested_outputs:
            _check_agreement(data, output_index)
        is_outlier = np.zeros(data.gradients.shape, dtype=bool)
        block_count = max(1, _MAX_BLOCK_COUNT // len(tested_outputs))
        for output_index in np.sort(tested_outputs):
            is_outlier[..., output_index] = _flag_outliers(data, output_index, block_count)
    # Outliers of all the tested outputs have a common cause, such as a failed adjoint solve.
    is_outlier[..., other_outputs] = is_outlier[..., tested_outputs].all(axis=2, keepdims=True)
    gradients = np.where(is_outlier, np.nan, data.gradients)
    return replace(data, gradients=None if np.isnan(gradients).all() else gradients)


def _select_output(data: Training, output_index: int) -> tuple[Array, Array, Array, Array]:
    """Return the indices of the rows that observe an output, then their x, y and gradients."""
    assert data.gradients is not None
    rows = np.flatnonzero(np.isfinite(data.y[:, output_index]))
    return rows, data.x[rows], data.y[rows, output_index], data.gradients[rows, :, output_index]


def _check_agreement(data: Training, output_index: int) -> None:
    _, x, y, gradients = _select_output(data, output_index)
    if correction := describe_disagreement(x, y, gradients, data.input_names):
        raise ValueError(
            f"the gradients of {data.output_names[output_index]} disagree with its values: {correction}. Check their "
            "sign, their scale (they are in the units of X and Y) and the order of their columns"
        )


def _flag_outliers(data: Training, output_index: int, block_count: int) -> Array:
    """Return the mask (rows, inputs) of one output's outlying derivatives, and warn if there are any."""
    rows, x, y, gradients = _select_output(data, output_index)
    outliers = find_gradient_outliers(x, y, gradients, block_count)
    outlier_rows = rows[list(outliers.row_indices)]
    is_outlier = np.zeros(data.x.shape, dtype=bool)
    is_outlier[outlier_rows] = True
    is_outlier[:, list(outliers.column_indices)] = True
    locations = [f"in column {k} ({data.input_names[k]!r})" for k in outliers.column_indices]
    if len(outlier_rows):
        user_rows = np.delete(np.arange(len(data.x) + len(data.excluded_rows)), data.excluded_rows)
        locations.append(f"at {format_row_indices(np.bincount(user_rows[outlier_rows]))}")
    if locations:
        warnings.warn(
            f"the gradients of {data.output_names[output_index]} {' and '.join(locations)} contradict its values, and "
            "are not used: they are wrong, or the model has a jump or a singularity there",
            stacklevel=5,
        )
    return is_outlier
