"""Evaluations of the simulator, as `initial` and `tell` receive them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import openturns as ot

from ot_ttn.active import EvaluationLog
from ot_ttn.arrays import Array
from ot_ttn.plugin.functions import read_rows
from ot_ttn.plugin.inputs.frames import Frame, convert_frame
from ot_ttn.plugin.inputs.labels import Labels, check_label_marginals, encode_labels, find_labels
from ot_ttn.plugin.inputs.reading import read_fields
from ot_ttn.plugin.inputs.tables import Table, check_finite, get_user_names, match_columns, read_table
from ot_ttn.plugin.inputs.training import FieldLayout, check_support


def is_empty(data: Any) -> bool:
    return hasattr(data, "__len__") and getattr(data, "ndim", 1) > 0 and len(data) == 0


def read_evaluation_inputs(
    X: Any, names: Sequence[str], earlier_labels: Labels | None, distribution: ot.Distribution, log: EvaluationLog
) -> tuple[Table, Labels | None]:
    """Return X with shape (rows, inputs) in the order of `names`, and `earlier_labels` with those that X adds."""
    rows = X if is_empty(X) else read_rows(X, len(names), "X")
    labels = find_labels(rows, "X", names, earlier_labels)
    inputs = read_table(encode_labels(rows, "X", labels, names), "X")
    check_finite(inputs, "X")
    inputs = match_columns(inputs, names, "X")
    is_unrequested = np.array([not log.find_matches(point) for point in inputs.values], dtype=bool)
    if labels and labels != earlier_labels:
        check_label_marginals(labels, distribution, inputs.names or names)
        _check_pending_positions(inputs, is_unrequested, labels, distribution, log)
    check_support(inputs, distribution, is_unrequested)
    return inputs, labels


def read_evaluation_outputs(Y: Any, one_row: bool = False) -> tuple[Table, FieldLayout | None]:
    """Read fields or a table of shape (rows, outputs). With `one_row`, a number or a vector is accepted too."""
    if isinstance(Y, ot.Field):
        Y = ot.ProcessSample(1, Y)
    if isinstance(Y, ot.ProcessSample):
        return read_fields(Y)
    Y = convert_frame(Y, "Y")
    outputs = read_table([Y] if one_row and isinstance(Y, float | int | np.number) else Y, "Y")
    if one_row and len(outputs.values) > 1 and np.ndim(Y) == 1:
        outputs = read_table(Y.convert_to_row(), "Y") if isinstance(Y, Frame) else Table(outputs.values.T, None)
    return outputs, None


def merge_input_note(
    note: tuple[tuple[str, ...], Labels | None], names: tuple[str, ...], labels: Labels | None
) -> tuple[tuple[str, ...], Labels | None]:
    """Return a learner's input `names` and `labels`, completed by those that its checkpoint records in `note`."""
    noted_names, noted_labels = note
    if get_user_names(names) is None:
        names = noted_names
    elif names != noted_names and set(names) == set(noted_names):
        raise ValueError(f"the checkpoint has the inputs {list(noted_names)}, in another order than {list(names)}")
    if labels is None or noted_labels is None:
        return names, labels or noted_labels
    merged = []
    for name, current, noted in zip(names, labels, noted_labels, strict=True):
        if current and noted and current != noted:
            raise ValueError(f"the checkpoint has the labels {list(noted)} in column {name!r}, not {list(current)}")
        merged.append(current if noted is None else noted)
    return names, tuple(merged)


def _check_pending_positions(
    inputs: Table, is_unrequested: Array, labels: Labels, distribution: ot.Distribution, log: EvaluationLog
) -> None:
    """Refuse a row that equals a pending point but for a label: the user numbers the labels in another order."""
    if distribution.isDiscrete() or not log.get_pending():
        return  # without a continuous input, such a row is an ordinary other point
    columns = [k for k, column_labels in enumerate(labels) if column_labels]
    pending_positions = np.unique(log.stack_inputs(log.get_pending())[:, columns], axis=0)
    for row in np.flatnonzero(is_unrequested):
        point = inputs.values[row].copy()
        for positions in pending_positions:
            point[columns] = positions
            if any(evaluation.is_pending for evaluation in log.find_matches(point)):
                k = int(np.argmax(point != inputs.values[row]))
                raise ValueError(
                    f"row {row} of X is a pending point that has position {point[k]:g} in {inputs.describe_column(k)}, "
                    f"but its label has position {inputs.values[row, k]:g} in {list(labels[k] or ())}: give a "
                    "categorical column that declares the labels in the order of their positions"
                )
