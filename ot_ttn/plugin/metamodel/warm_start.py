"""Validation of `start=`: the earlier result from which a fit is warm-started."""

from dataclasses import replace
from typing import Any

import numpy as np

from ot_ttn.arrays import Array
from ot_ttn.data.repeats import find_matching_rows, label_related_rows
from ot_ttn.plugin.inputs.training import Training
from ot_ttn.plugin.metamodel.result import TreeTensorResult
from ot_ttn.plugin.metamodel.stored_result import load_warm_start_state
from ot_ttn.records import encode
from ot_ttn.regression import Fit, Options


def read_start(start: Any, data: Training, options: Options) -> tuple[Fit, Array] | None:
    """Return the earlier fit, and the index of each of its rows among the new ones; None if it cannot be reused."""
    if start is None:
        return None
    if not isinstance(start, TreeTensorResult):
        raise TypeError(f"start must be a TreeTensorResult, not a {type(start).__name__}")
    old = start.training
    if (old.x.shape[1], old.y.shape[1]) != (data.x.shape[1], data.y.shape[1]):
        raise ValueError(
            f"start has {old.x.shape[1]} inputs and {old.y.shape[1]} outputs, "
            f"but X has {data.x.shape[1]} and Y has {data.y.shape[1]}"
        )
    has_same_columns = old.input_names == data.input_names or set(old.input_names) != set(data.input_names)
    if not has_same_columns or old.labels != data.labels:
        return None
    row_indices = find_matching_rows(old.x, data.x)
    if (row_indices < 0).all():
        raise ValueError("X has none of the rows of start: give the earlier rows too, along with the new ones")
    state = load_warm_start_state(start.fit.warm_start_states)
    if not state or encode(state[0].options) != encode(options) or not _is_extension(old, data, row_indices):
        return None
    return replace(start.fit, warm_start_states=state), row_indices


def _is_extension(old: Training, data: Training, row_indices: Array) -> bool:
    """Return whether `data` has all the `old` rows, unchanged, and no new row is a near duplicate of one of them."""
    if (row_indices < 0).any() or len(np.unique(row_indices)) < len(row_indices):
        return False
    if not np.allclose(old.y, data.y[row_indices], rtol=0, atol=1e-5 * old.output_stds, equal_nan=True):
        return False
    rows, groups = np.unique(data.x, axis=0, return_inverse=True)
    labels = label_related_rows(rows)[groups.ravel()]
    has_same_levels = all(
        a.is_discrete == b.is_discrete and (not a.is_discrete or np.array_equal(a.nodes, b.nodes))
        for a, b in zip(old.marginals, data.marginals, strict=True)
    )
    return has_same_levels and not np.isin(np.delete(labels, row_indices), labels[row_indices]).any()
