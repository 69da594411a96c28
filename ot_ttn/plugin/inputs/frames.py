"""Data frames, series and structured arrays, converted once to NumPy columns."""

import numbers
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import openturns as ot

from ot_ttn.arrays import Array

_PASS_THROUGH_TYPES = frozenset({ot.Point, ot.Sample, ot.ProcessSample, list, tuple, float, int, str, type(None)})
_PANDAS_INDEX_PREFIX = "__index_level_"  # of the columns in which Arrow stores an unnamed pandas index


@dataclass(frozen=True)
class Categories:
    """The declared values of a categorical column."""

    values: tuple[Any, ...]
    is_ordered: bool


@dataclass(frozen=True, eq=False)
class Frame:
    """`columns` of shape (rows,), which may be views of the user's data. A null is NaN, or None among objects.

    `header` is None for unnamed columns. `categories` maps a column index to its categories. `index` is a pandas
    index, or the field names of a record. A series has one column and `ndim` 1.
    """

    columns: Sequence[Array] | Array
    header: tuple[str, ...] | None = None
    categories: dict[int, Categories] = field(default_factory=dict)
    index: Any = None
    ndim: int = 2

    def __len__(self) -> int:
        return len(self.columns[0]) if len(self.columns) else 0

    def __getitem__(self, rows: slice) -> Frame:
        return replace(self, columns=[column[rows] for column in self.columns], index=None)

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self), len(self.columns))[: self.ndim]

    def convert_to_row(self) -> Frame:
        """Return a series as a frame of one row, whose header is the series' index."""
        return Frame(self.columns[0][:, None], None if self.index is None else _read_header(self.index))


def convert_frame(data: Any, label: str) -> Any:
    """Return a data frame, series or structured array as a `Frame`, and any other `data` unchanged."""
    if type(data) in _PASS_THROUGH_TYPES:  # first, since points are evaluated in tight loops
        return data
    if isinstance(data, (np.ndarray, np.generic)):
        return data if data.dtype.names is None else _convert_structured_array(data, label)
    if isinstance(data, tuple) and hasattr(data, "_fields"):  # a row from pandas' itertuples
        return Frame([np.fromiter(data, dtype=object)], index=np.array(data._fields), ndim=1)
    if isinstance(data, Frame | ot.Point):
        return data
    import narwhals.stable.v2 as nw  # here, so that programs without data frames never import it

    # narwhals wraps neither these containers nor pandas frames with duplicate column names.
    pandas, pyarrow = nw.dependencies.get_pandas(), nw.dependencies.get_pyarrow()
    if pandas and isinstance(data, pandas.DataFrame):
        return _convert_pandas_frame(data)
    if pandas and isinstance(data, pandas.Index | pandas.api.extensions.ExtensionArray):
        return replace(convert_frame(pandas.Series(data), label), index=None)
    if pyarrow and isinstance(data, pyarrow.RecordBatch):
        data = pyarrow.table(data)
    if pyarrow and isinstance(data, pyarrow.Table):
        data = data.select([k for k, name in enumerate(data.column_names) if not name.startswith(_PANDAS_INDEX_PREFIX)])
    if pyarrow and isinstance(data, pyarrow.Array):
        data = pyarrow.chunked_array([data])

    wrapped = nw.from_native(data, allow_series=True, pass_through=True)
    if isinstance(wrapped, nw.LazyFrame):
        # Two queries need not return their rows in the same order, so X and Y cannot be collected separately.
        raise TypeError(f"{label} is a lazy frame ({type(data).__name__}): collect it into a data frame first")
    if isinstance(wrapped, nw.Series):
        frame = _convert_columns([wrapped], _read_header([wrapped.name]))
        return replace(frame, index=nw.maybe_get_index(wrapped), ndim=1)
    if isinstance(wrapped, nw.DataFrame):
        return _convert_columns(wrapped.iter_columns(), _read_header(wrapped.columns))
    return data


def _read_header(names: Iterable[Any]) -> tuple[str, ...] | None:
    names = list(names)
    if all(name is None or isinstance(name, numbers.Integral) for name in names):
        return None
    return tuple(map(str, names))


def _convert_structured_array(data: Any, label: str) -> Frame:
    names = data.dtype.names
    if data.ndim > 1 or any(data.dtype[name].shape or data.dtype[name].names for name in names):
        raise ValueError(
            f"{label} is a structured array of shape {data.shape} and dtype {data.dtype}: "
            "it must have one dimension and scalar fields"
        )
    if data.ndim == 0:
        return Frame([np.array(data.item(), dtype=object)], index=np.array(names), ndim=1)
    columns = [data[name] for name in names]
    if np.ma.isMaskedArray(data):
        columns = [np.array(column.tolist(), dtype=object) for column in columns]  # masked entries become None
    return Frame(columns, names)


def _convert_pandas_frame(data: Any) -> Frame:
    import narwhals.stable.v2 as nw

    header = _read_header(data.columns)
    if all(isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in set(data.dtypes)):
        return Frame(data.to_numpy().T, header, index=data.index)  # at once: there may be 100,000 columns
    columns = (nw.from_native(column, series_only=True) for _, column in data.items())
    return replace(_convert_columns(columns, header), index=data.index)


def _convert_columns(columns: Iterable[Any], header: tuple[str, ...] | None) -> Frame:
    """Convert narwhals series."""
    import narwhals.stable.v2 as nw

    arrays, categories = [], {}
    for column_index, column in enumerate(columns):
        dtype = column.dtype
        if dtype.is_float() or (dtype.is_integer() and dtype not in (nw.Int128, nw.UInt128)):
            arrays.append(column.to_numpy())
            continue
        values = np.fromiter(column.to_list(), dtype=object, count=len(column))
        values[column.is_null().to_numpy()] = None
        arrays.append(values)
        if dtype in (nw.Categorical, nw.Enum):
            categories[column_index] = _read_categories(column, values)
    return Frame(arrays, header, categories)


def _read_categories(column: Any, values: Array) -> Categories:
    import narwhals.stable.v2 as nw

    if column.dtype == nw.Enum:
        return Categories(tuple(column.dtype.categories), is_ordered=True)
    if column.implementation.is_pyarrow() or str(column.to_native().dtype) == "category":
        return Categories(tuple(column.cat.get_categories().to_list()), nw.is_ordered_categorical(column))
    # A polars Categorical declares no order. Sorting matches pandas' astype("category").
    return Categories(tuple(sorted(set(values) - {None})), is_ordered=False)
