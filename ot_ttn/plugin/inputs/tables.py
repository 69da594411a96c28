"""Conversion of samples, arrays, lists and data frames to tables of floats."""

import numbers
import os
import re
from collections.abc import Sequence, Sized
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import openturns as ot

from ot_ttn.arrays import Array
from ot_ttn.plugin.inputs.frames import Frame, convert_frame

_GENERATED_PREFIXES = ("X", "x", "Y", "y", "v", "column_")  # of OpenTURNS' and polars' default names


@dataclass(frozen=True, eq=False)
class Table:
    """Floats of shape (rows, columns), their column names if the user gave any, and a pandas index if there was one.

    `header` has a data frame's column names even if they look generated, such as x0 and x1.
    """

    values: Array
    names: tuple[str, ...] | None
    index: Any = None
    header: tuple[str, ...] | None = None

    def describe_column(self, k: int) -> str:
        """Return the name of column k for an error message."""
        return f"column {k}" if self.names is None else f"column {k} ({self.names[k]!r})"


def read_table(data: Any, label: str, copy: bool = True) -> Table:
    """Convert an `ot.Sample`, array, nested list or data frame. A 1-d input is one column.

    Masked and null entries become NaN. With `copy=False` the values may be a view of `data`, and must not be kept.
    """
    if data is None or isinstance(data, str | bytes | os.PathLike | dict):
        raise TypeError(
            f"{label} must be an ot.Sample, an array, nested lists or a data frame, not a {type(data).__name__}"
        )
    data = convert_frame(data, label)
    if isinstance(data, Frame):
        names = _read_frame_names(data.header)
        _check_numbers(data.columns, names, label)
        values = np.array(data.columns, dtype=float, order="F", copy=copy or None, ndmin=2).T
        return Table(values, names, data.index, data.header)
    names = get_user_names(data.getDescription()) if isinstance(data, ot.Sample) else None
    try:
        raw = np.asanyarray(data)
    except ValueError as error:
        raise ValueError(f"the rows of {label} do not all have the same length") from error
    if raw.ndim == 0:
        raise TypeError(f"{label} must be a table of numbers, not a {type(data).__name__}")
    if raw.ndim > 2:
        raise ValueError(f"{label} must have shape (rows, columns), not {raw.shape}")
    raw = raw[:, None] if raw.ndim == 1 else raw
    if raw.dtype.kind not in "biuf":
        _check_numbers(raw.T, names, label)
    if isinstance(raw, np.ma.MaskedArray):
        raw = np.ma.filled(raw.astype(float), np.nan)
    return Table(np.array(raw, dtype=float, order="C", copy=copy or None), names)


def read_vector(data: Any, names: Sequence[str] | None, label: str) -> Array:
    """Return shape (values,). Named values, in a pandas series or a frame of one row, follow the order of `names`."""
    data = convert_frame(data, label)
    if isinstance(data, Frame) and data.ndim == 1:
        data = data.convert_to_row()
    table = read_table(data, label)
    if isinstance(data, Frame) and len(data) == 1:
        return (match_columns(table, names, label) if names else table).values[0]
    if table.values.shape[1] != 1:
        raise ValueError(f"{label} must be a vector, not a table of shape {table.values.shape}")
    return table.values[:, 0]


def get_table_shape(data: Any) -> tuple[int, int]:
    """Return the shape of a table, without converting it; zeros for what `read_table` will refuse."""
    if isinstance(data, ot.Sample):
        return data.getSize(), data.getDimension()
    if isinstance(data, ot.ProcessSample):
        return data.getSize(), data.getDimension() * data.getMesh().getVerticesNumber()
    if isinstance(data, list | tuple) and data:
        return len(data), len(data[0]) if isinstance(data[0], Sized) else 1
    shape = [*getattr(data, "shape", []), 0, 0]
    return shape[0], shape[1]


def check_finite(table: Table, label: str, mask: Array | None = None, remedy: str = "") -> None:
    """Refuse NaN, infinite and masked entries. `mask`, of shape (rows,) or (rows, columns), limits the check."""
    is_invalid = ~np.isfinite(table.values)
    if mask is not None:
        is_invalid &= mask.reshape(len(mask), -1)
    if is_invalid.any():
        locations = [
            f"{table.describe_column(k)} at {format_row_indices(is_invalid[:, k])}"
            for k in np.flatnonzero(is_invalid.any(axis=0))[:5]
        ]
        raise ValueError(f"{label} has missing, NaN or infinite values in {'; '.join(locations)}{remedy}")


def format_row_indices(mask: Array) -> str:
    """Return the first indices at which `mask` (rows,) is true, for an error message."""
    rows = np.flatnonzero(mask)
    suffix = f" and {len(rows) - 10} more" if len(rows) > 10 else ""
    noun = "rows" if len(rows) > 1 else "row"
    return f"{noun} {', '.join(map(str, rows[:10]))}{suffix}"


def check_same_rows(first: Table, second: Table, labels: tuple[str, str]) -> None:
    """Refuse tables of different lengths, and pandas objects whose rows come in different orders."""
    a, b = labels
    if len(first.values) != len(second.values):
        hint = f": is {a} transposed?" if first.values.shape[1] == len(second.values) else ""
        raise ValueError(
            f"{a} has shape {first.values.shape} and {b} {second.values.shape}: their numbers of rows differ{hint}"
        )
    if first.index is None or second.index is None or first.index.equals(second.index):
        return
    if set(first.index) == set(second.index):
        raise ValueError(
            f"{a} and {b} have the same pandas index in different orders: align them, as with {b}.loc[{a}.index]"
        )


def read_weights(weights: Any, count: int, label: str = "weights") -> Array:
    """Return `count` non-negative weights, scaled so that the positive ones average 1. None gives equal weights."""
    if weights is None:
        return np.ones(count)
    weights = convert_frame(weights, label)
    table = read_table(weights, label)
    if table.values.shape != (count, 1):
        raise ValueError(f"{label} must have shape ({count},), not {np.shape(weights)}")
    check_finite(table, label)
    values = table.values[:, 0]
    if (values < 0).any():
        raise ValueError(f"{label} must not be negative, as at {format_row_indices(values < 0)}")
    if not values.any():
        raise ValueError(f"{label} must not all be zero")
    values /= values.max()
    return values / values[values > 0].mean()


def get_user_names(description: Sequence[str]) -> tuple[str, ...] | None:
    """Return the names in an OpenTURNS description, or None if they are blank or were generated."""
    names = tuple(description)
    is_numbered = any(set(names) == {f"{prefix}{k}" for k in range(len(names))} for prefix in "XxYy")
    is_unnamed = all(re.fullmatch(r"(v\d+)?", name) for name in names)
    # A JointDistribution mixes the default names of its marginals, as in X0, v0, X1.
    is_mixed = "v0" in names and all(re.fullmatch(r"v0|X\d+", name) for name in names)
    return None if is_numbered or is_unnamed or is_mixed else names


def read_input_names(distribution: ot.Distribution) -> tuple[str, ...] | None:
    """Return the names of a distribution's components, or None. Numbered names count if they are out of order."""
    names = tuple(distribution.getDescription())
    return _read_frame_names(names) if _parse_generated_names(names) else get_user_names(names)


def match_columns(table: Table, expected: Sequence[str], label: str) -> Table:
    """Return the table with its columns in the order of the `expected` names."""
    order = find_column_order(table.header or table.names, table.values.shape, expected, label)
    if order == list(range(len(order))):
        return table
    return Table(table.values.take(order, axis=1), tuple(expected), table.index)


def find_column_order(
    names: Sequence[str] | None, shape: tuple[int, ...], expected: Sequence[str], label: str
) -> list[int]:
    """Return the column index of each `expected` name, in a table with these `names` and this `shape`.

    Columns are taken by position only if no name says otherwise.
    """
    if shape[1] != len(expected):
        raise ValueError(f"{label} has shape {shape}, but {len(expected)} columns are expected")
    positions = list(range(len(expected)))
    if names is None or tuple(names) == tuple(expected):
        return positions
    if sorted(names) == sorted(set(expected)):
        index_by_name = {name: k for k, name in enumerate(names)}
        return [index_by_name[name] for name in expected]
    suffixes, expected_suffixes = _parse_generated_names(names), _parse_generated_names(expected)
    if suffixes == positions:
        return positions
    if suffixes and expected_suffixes:
        return np.argsort(suffixes)[expected_suffixes].tolist()
    folded, folded_expected = ([name.strip().casefold() for name in group] for group in (names, expected))
    known_names = set(folded_expected) if get_user_names(expected) else set()
    if suffixes or any(name in known_names and folded_expected[k] != name for k, name in enumerate(folded)):
        raise ValueError(
            f"the columns of {label}, {list(names)}, do not match {list(expected)}: rename or reorder them"
        )
    return positions


def _parse_generated_names(names: Sequence[str]) -> list[int] | None:
    """Return the numbers of names such as x1, x0, x2; None unless they are a permutation of default names."""
    for prefix in _GENERATED_PREFIXES:
        if f"{prefix}0" in names and set(names) == {f"{prefix}{k}" for k in range(len(names))}:
            return [int(name.removeprefix(prefix)) for name in names]
    return None


def _read_frame_names(header: tuple[str, ...] | None) -> tuple[str, ...] | None:
    # Numbered names were typed by the user if they are out of order.
    if header is None or not any(header) or _parse_generated_names(header) == list(range(len(header))):
        return None
    return header


def _check_numbers(columns: Sequence[Array] | Array, names: tuple[str, ...] | None, label: str) -> None:
    """Name the first entry that is text, a date or anything else but a real number."""
    invalid_entries = []
    for k, column in enumerate(columns):
        if column.dtype.kind in "biuf":
            continue
        valid_types = (numbers.Real, Decimal, np.bool_, type(None)) if column.dtype == object else ()
        invalid_types = {kind for kind in set(map(type, column)) if not issubclass(kind, valid_types)}
        if invalid_types:
            invalid_entries += [(entry, row, k) for row, entry in enumerate(column) if type(entry) in invalid_types]
    if invalid_entries:
        # In an array of text, numbers are text too: report an entry that does not even look like one.
        text_entries = (item for item in invalid_entries if not re.fullmatch(r"[-+.\de]+", str(item[0])))
        entry, row, k = next(text_entries, invalid_entries[0])
        column_name = Table(np.empty(0), names).describe_column(k)
        raise ValueError(f"{label} must hold real numbers, but {column_name} has {str(entry)!r} at row {row}")
