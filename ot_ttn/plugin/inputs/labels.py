"""Columns of text, booleans or categories. OpenTURNS holds only numbers, so each label is encoded as its position."""

import numbers
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import openturns as ot

from ot_ttn.arrays import Array
from ot_ttn.plugin.inputs.frames import Categories, Frame, convert_frame
from ot_ttn.plugin.inputs.tables import find_column_order

MAX_LABELS = 40
BOOLEAN_LABELS = ("False", "True")
# For each column: None if it is ordered, else its labels. Categories that are numbers keep their values, and have none.
Labels = tuple[tuple[str, ...] | None, ...]


def find_labels(data: Any, label: str, names: Sequence[str] = (), known_labels: Labels | None = None) -> Labels | None:
    """Return the labels of a table's columns, in the order of `names` if given; None if no column has any.

    Columns that have `known_labels` keep them. Text among numbers is left for `read_table` to refuse.
    """
    frame = _convert_mixed_table(data, label)
    if frame is None:
        return known_labels
    order = _find_order(frame, names, label)
    labels = list(known_labels or [None] * len(order))
    for input_index, k in enumerate(order):
        if labels[input_index] is None:
            labels[input_index] = _find_column_labels(frame.columns[k], frame.categories.get(k), _get_name(frame, k))
    return tuple(labels) if any(column_labels is not None for column_labels in labels) else None


def encode_labels(data: Any, label: str, labels: Labels | None, names: Sequence[str] = ()) -> Any:
    """Return the table with each label replaced by its position. `labels` is in the order of `names`, if given."""
    frame = _convert_mixed_table(data, label) if labels else None
    if labels is None or frame is None:
        return data
    columns = list(frame.columns)
    for column_labels, k in zip(labels, _find_order(frame, names, label), strict=True):
        if column_labels and columns[k].dtype.kind in "OUT":
            columns[k] = _encode_column(columns[k], column_labels, _get_name(frame, k))
    return replace(frame, columns=columns, categories={})


def decode_labels(x: Array, labels: Labels | None) -> list[Array]:
    """Return the columns of x (rows, inputs), with each position of a text label replaced by that label."""
    columns = list(x.T)
    for k, column_labels in enumerate(labels or ()):
        if column_labels and column_labels != BOOLEAN_LABELS:
            columns[k] = np.array(column_labels, dtype=object)[columns[k].astype(int)]
    return columns


def check_label_marginals(labels: Labels | None, distribution: ot.Distribution, names: Sequence[str]) -> None:
    """Refuse a marginal unless each of its levels is the position of a label."""
    for k, column_labels in enumerate(labels or ()):
        if not column_labels:
            continue
        column, marginal = f"column {k} ({names[k]!r})", distribution.getMarginal(k)
        if not marginal.isDiscrete():
            raise ValueError(f"X has labels in {column}: its marginal must be discrete, on their positions 0, 1, ...")
        levels = np.ravel(marginal.getSupport())
        if not np.isin(levels, np.arange(len(column_labels))).all():
            raise ValueError(
                f"X has the labels {list(column_labels)} in {column}, but its marginal has the levels "
                f"{format_levels(levels)}, so the level of each label is ambiguous. The levels must be the positions "
                "0, 1, ... of the labels: give a categorical column that declares all the labels in that order"
            )


def format_levels(levels: Sequence[float] | Array) -> str:
    suffix = ", ..." if len(levels) > MAX_LABELS else ""
    return f"[{', '.join(f'{level:.12g}' for level in levels[:MAX_LABELS])}{suffix}]"


def get_labels_by_name(labels: Labels | None, names: Sequence[str]) -> dict[str, list[str]]:
    return {
        name: list(column_labels) for name, column_labels in zip(names, labels or (), strict=False) if column_labels
    }


def select_labels(labels: Labels | None, columns: Sequence[int]) -> Labels | None:
    return labels and tuple(labels[k] for k in columns)


def _convert_mixed_table(data: Any, label: str) -> Frame | None:
    """Return `data` as a frame, or None if its type holds numbers alone."""
    data = convert_frame(data, label)
    if isinstance(data, list | tuple) and data:
        first_row = data[0] if isinstance(data[0], list | tuple) else data[:1]
        if any(isinstance(value, str) for value in first_row):
            data = np.array(data, dtype=object)
    if type(data) is np.ndarray and data.ndim in (1, 2) and data.dtype.kind in "OUT":
        return Frame(np.atleast_2d(data.T), ndim=data.ndim)
    return data if isinstance(data, Frame) else None


def _find_order(frame: Frame, names: Sequence[str], label: str) -> Sequence[int]:
    if not names:
        return range(len(frame.columns))
    return find_column_order(frame.header, (len(frame), len(frame.columns)), names, label)


def _get_name(frame: Frame, column_index: int) -> str | int:
    return column_index if frame.header is None else frame.header[column_index]


def _find_column_labels(column: Array, categories: Categories | None, name: str | int) -> tuple[str, ...] | None:
    values = _find_distinct_values(column) if categories is None else categories.values
    if values and all(isinstance(value, bool | np.bool_) for value in values):
        return BOOLEAN_LABELS
    if values and all(isinstance(value, str) for value in values):
        if categories is None and any(map(_looks_numeric, values)):
            return None
        labels = tuple(map(str, sorted(values) if categories is None else values))
        _check_labels(name, labels)
        return labels
    if categories is not None and not categories.is_ordered and len(values) <= min(MAX_LABELS, len(column) / 2):
        return ()
    return None


def _find_distinct_values(column: Array) -> tuple[Any, ...]:
    """Return the non-missing values of a column that may hold text or booleans; nothing for other columns."""
    if column.dtype.kind not in "bOUT":
        return ()
    values = [value for value in column.tolist() if not _is_missing(value)]
    return tuple(set(values)) if all(isinstance(value, str | numbers.Real | np.bool_) for value in values) else ()


def _encode_column(column: Array, labels: tuple[str, ...], name: str | int) -> Array:
    positions = {label: position for position, label in enumerate(labels)}
    encoded = column.astype(object)
    for row, value in enumerate(encoded):
        if isinstance(value, str):
            if value not in positions:
                raise ValueError(f"column {name!r} has the label {value!r}, which is not one of {list(labels)}")
            encoded[row] = positions[value]
        elif _is_missing(value):
            encoded[row] = np.nan
    return encoded


def _is_missing(value: Any) -> bool:
    return value is None or type(value).__name__ == "NAType" or (isinstance(value, float) and value != value)


def _looks_numeric(text: str) -> bool:
    return bool(re.fullmatch(r"\s*[-+]?[\d.,]*\d[\d.,]*([eEdD][-+]?\d+)?\s*", text))


def _check_labels(name: str | int, labels: tuple[str, ...]) -> None:
    if len(labels) > MAX_LABELS:
        raise ValueError(f"column {name!r} has {len(labels)} labels; the limit is {MAX_LABELS}. Is it an identifier?")
    spellings: dict[str, str] = {}
    for label in labels:
        if not label.strip():
            raise ValueError(f"column {name!r} has an empty label: fill it in, or drop its rows")
        if spellings.setdefault(label.strip().casefold(), label) != label:
            other = spellings[label.strip().casefold()]
            raise ValueError(f"column {name!r} has both {other!r} and {label!r}: give one label one spelling")
