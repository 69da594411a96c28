"""NumPy callables as OpenTURNS functions that are fast from Python, and that survive copies and pickles."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import openturns as ot

from ot_ttn import storage
from ot_ttn.arrays import Array, limit_blas_threads
from ot_ttn.plugin.inputs.arguments import read_indices
from ot_ttn.plugin.inputs.frames import Frame, convert_frame
from ot_ttn.plugin.inputs.labels import Labels, encode_labels
from ot_ttn.plugin.inputs.levels import InputLevels
from ot_ttn.plugin.inputs.tables import check_finite, match_columns, read_table

_BLOCK_ENTRIES = 2**21  # samples are converted 16 MB at a time
_MAX_UNTHREADED_ROW_COUNT = 8  # BLAS starts no threads, and limiting it would cost more than the evaluation


class ArrayFunction(ot.Function):
    """An `ot.Function` that wraps `function`, which maps an array (rows, inputs) to an array (rows, outputs).

    `function` must be picklable and never change. Its methods `compute_gradient(point)` (inputs, outputs) and
    `compute_hessian(point)` (inputs, inputs, outputs) are used if they exist; otherwise OpenTURNS takes differences.
    Points and samples may be OpenTURNS objects, arrays, lists or data frames; named columns are matched by name.
    Inputs that have `labels` may be given by those, or by their numbers.
    Values outside `input_levels` are refused, also when OpenTURNS calls the function.
    """

    def __init__(
        self,
        function: Callable[[Array], Array],
        input_names: Sequence[str],
        output_names: Sequence[str],
        labels: Labels | None = None,
        input_levels: Sequence[InputLevels] = (),
    ) -> None:
        self._labels = labels
        self._callback: Any = _create_callback((input_names, output_names, input_levels), function)
        self._input_count = len(input_names)
        super().__init__(self._callback)
        if input_levels and not isinstance(self._callback, _SmoothCallback):
            # Finite differences step off the levels.
            unchecked = ot.Function(_Callback(function, input_names, output_names))
            self.setGradient(unchecked.getGradient())
            self.setHessian(unchecked.getHessian())

    def __call__(self, x: Any) -> Any:
        """The value at a point, as an `ot.Point`, or at each row of a sample, as an `ot.Sample`."""
        if isinstance(x, ot.Field | ot.ProcessSample):
            return super().__call__(x)
        x = convert_frame(x, "the input")
        if is_point(x, self._input_count):
            return ot.Point(self._callback._exec(self._read_point(x)))
        values = ot.Sample(len(x), self.getOutputDimension())
        start = 0
        for block in read_blocks(x, self.getInputDescription(), self.getOutputDimension(), self._labels):
            computed = self._callback._exec_sample(block)
            if len(block) == len(x):
                values = ot.Sample(computed)
            else:
                values[start : start + len(block)] = ot.Sample(computed)
            start += len(block)
        values.setDescription(self.getOutputDescription())
        return values

    def gradient(self, point: Any) -> ot.Matrix:
        """The first derivatives at a point: one row per input, one column per output."""
        point = self._read_point(point)
        self._callback.check_point(point)
        if not isinstance(self._callback, _SmoothCallback):
            return super().gradient(point)
        gradient = self._callback.function.compute_gradient(point)
        return ot.Matrix(*gradient.shape, gradient.ravel("F").tolist())

    def hessian(self, point: Any) -> ot.SymmetricTensor:
        """The second derivatives at a point: one sheet per output."""
        point = self._read_point(point)
        self._callback.check_point(point)
        return super().hessian(point)

    def getMarginal(self, indices: Any) -> ot.Function:
        """The function with one or several of the outputs. If `function` can `select` them, it stays as fast."""
        if not hasattr(self._callback.function, "select"):
            return super().getMarginal(indices)
        names = tuple(self.getOutputDescription())
        outputs = read_indices(indices, names, "output")
        selected = self._callback.function.select(outputs)
        output_names, input_levels = [names[k] for k in outputs], self._callback.input_levels
        return ArrayFunction(selected, self.getInputDescription(), output_names, self._labels, input_levels)

    def __reduce__(self) -> tuple[Any, ...]:
        content = (*_get_names(self), self._labels, self._callback.input_levels)
        return storage.reduce_object("function", content, self._callback.function)

    def __deepcopy__(self, memo: Any) -> ArrayFunction:
        return ArrayFunction(self._callback.function, *_get_names(self), self._labels, self._callback.input_levels)

    def _read_point(self, x: Any) -> Array:
        if type(x) in (ot.Point, list, tuple, np.ndarray):  # the usual case, in a loop: no time for the full checks
            point = np.asarray(x)
            if point.shape == (self._input_count,) and point.dtype == float and math.isfinite(point.sum()):
                return point
        x = convert_frame(x, "the input")
        if not (is_point(x, 0) or (isinstance(x, Frame) and len(x) == 1)):
            actual = f"a data frame of shape {x.shape}" if isinstance(x, Frame) else f"{x!r:.80}"
            raise ValueError(f"a point must be a sequence of {self._input_count} numbers, not {actual}")
        return next(read_blocks(read_rows(x, 0), self.getInputDescription(), 1, self._labels))[0]


class FieldFunction(ot.PointToFieldFunction):
    """A function whose outputs, vertex after vertex, are the values of a field on a mesh."""

    def __init__(self, function: ArrayFunction, mesh: ot.Mesh, names: Sequence[str]) -> None:
        self._callback = _FieldCallback(function, mesh, names)
        super().__init__(self._callback)

    def __call__(self, x: Any) -> Any:
        """The field's values at a point, as an `ot.Sample`, or the fields of a sample, as an `ot.ProcessSample`."""
        x = convert_frame(x, "the input")
        if is_point(x, self.getInputDimension()):
            return self._callback._exec(x)
        return self._callback._exec_sample(x)

    def __reduce__(self) -> tuple[Any, ...]:
        return storage.reduce_object(
            "field function", _get_names(self)[1], self._callback.function, self.getOutputMesh()
        )

    def __deepcopy__(self, memo: Any) -> FieldFunction:
        return FieldFunction(self._callback.function, self.getOutputMesh(), _get_names(self)[1])


def read_rows(x: Any, dimension: int, label: str = "the input") -> Any:
    """Return a sample unchanged, and a point as a sample of one row. A data frame becomes a `Frame`."""
    x = convert_frame(x, label)
    if not is_point(x, dimension):
        return x
    if isinstance(x, ot.PointWithDescription):
        return create_named_sample(np.array([x]), x.getDescription())
    if isinstance(x, Frame):
        return x.convert_to_row()
    return x[None] if isinstance(x, np.ndarray) else [list(x)]


def read_blocks(data: Any, names: Sequence[str], width: int = 1, labels: Labels | None = None) -> Iterator[Array]:
    """Yield the finite rows of a sample in blocks, with their columns in the order of `names`.

    `data` comes from `read_rows`, and a block may be a view of it.
    `width` is the number of values that the caller makes of each row.
    """
    label, names = "the input", tuple(names)
    full_table = read_table(data, label, copy=False) if isinstance(data, ot.Sample) else None
    block_length = max(1, _BLOCK_ENTRIES // max(width, len(names)))
    for start in range(0, len(data), block_length):
        rows = slice(start, start + block_length)
        if full_table is None:
            table = read_table(encode_labels(data[rows], label, labels, names), label, copy=False)
        else:
            table = replace(full_table, values=full_table.values[rows])
        table = match_columns(table, names, label)
        if not math.isfinite(table.values.sum()):
            check_finite(table, f"{label}, counting from row {start}," if start else label)
        yield table.values


def create_named_point(values: Any, names: Sequence[str]) -> ot.PointWithDescription:
    """The names let users write `pandas.Series(point, point.getDescription())`."""
    point = ot.PointWithDescription(ot.Point(np.asarray(values, dtype=float)))
    point.setDescription(list(names))
    return point


def create_named_sample(values: Array, names: Sequence[str]) -> ot.Sample:
    """Return `values` (rows, columns) as an `ot.Sample` with the description `names`."""
    sample = ot.Sample(np.ascontiguousarray(values, dtype=float)) if len(values) else ot.Sample(0, len(names))
    sample.setDescription(list(names))
    return sample


def is_point(x: Any, dimension: int) -> bool:
    """Return whether x is one point. For a function of one input, several numbers in a row are a sample."""
    if isinstance(x, ot.Point):
        return True
    if isinstance(x, str | bytes | dict) or not hasattr(x, "__len__") or getattr(x, "ndim", 1) == 0:
        raise TypeError(f"expected a point or a sample, not a {type(x).__name__}")
    if isinstance(x, ot.Sample):
        return False
    is_flat = (
        x.ndim == 1 if hasattr(x, "ndim") else not (len(x) and hasattr(x[0], "__len__") and not isinstance(x[0], str))
    )
    return is_flat and (dimension != 1 or len(x) == 1)


class _Callback(ot.OpenTURNSPythonFunction):
    """The evaluation that OpenTURNS' own algorithms call."""

    def __init__(
        self,
        function: Any,
        input_names: Sequence[str],
        output_names: Sequence[str],
        input_levels: Sequence[Sequence[Any]] = (),
    ) -> None:
        super().__init__(len(input_names), len(output_names))
        self.function = function
        self.input_levels = tuple(InputLevels(*levels) for levels in input_levels)  # pickles hold plain tuples
        self.setInputDescription(list(input_names))
        self.setOutputDescription(list(output_names))

    def __reduce__(self) -> tuple[Any, ...]:
        return storage.reduce_object("callback", (*_get_names(self), self.input_levels), self.function)

    def __deepcopy__(self, memo: Any) -> _Callback:
        return self

    def check_point(self, point: Any) -> None:
        for levels in self.input_levels:
            if point[levels.column_index] not in levels.observed:
                levels.check_values(np.array([point[levels.column_index]]))

    def _exec(self, point: Any) -> list[float]:
        self.check_point(point)
        return self.function(np.array(point, float, ndmin=2)).tolist()[0]

    def _exec_sample(self, sample: Any) -> Array:
        x = np.asarray(sample, dtype=float)
        for levels in self.input_levels:
            levels.check_values(x[:, levels.column_index])
        with limit_blas_threads() if len(x) > _MAX_UNTHREADED_ROW_COUNT else nullcontext():
            return np.ascontiguousarray(self.function(x), dtype=float)


class _SmoothCallback(_Callback):
    def _gradient(self, point: Any) -> list[list[float]]:
        self.check_point(point)
        return self.function.compute_gradient(np.asarray(point, dtype=float)).tolist()

    def _hessian(self, point: Any) -> Array:
        self.check_point(point)
        with limit_blas_threads():
            return self.function.compute_hessian(np.asarray(point, dtype=float))


class _FieldCallback(ot.OpenTURNSPythonPointToFieldFunction):
    def __init__(self, function: ArrayFunction, mesh: ot.Mesh, names: Sequence[str]) -> None:
        super().__init__(function.getInputDimension(), mesh, len(names))
        self.function = function
        self.setInputDescription(list(function.getInputDescription()))
        self.setOutputDescription(list(names))

    def __reduce__(self) -> tuple[Any, ...]:
        return storage.reduce_object("field callback", _get_names(self)[1], self.function, self.getOutputMesh())

    def __deepcopy__(self, memo: Any) -> _FieldCallback:
        return self

    def _exec(self, point: Any) -> ot.Sample:
        return self._create_field(np.array(self.function(point)))

    def _exec_sample(self, sample: Any) -> ot.ProcessSample:
        fields = ot.ProcessSample(self.getOutputMesh(), 0, self.getOutputDimension())
        for values in np.array(self.function(sample)):
            fields.add(self._create_field(values))
        return fields

    def _create_field(self, values: Array) -> ot.Sample:
        return create_named_sample(values.reshape(-1, self.getOutputDimension()), self.getOutputDescription())


def _get_names(function: Any) -> tuple[list[str], list[str]]:
    return list(function.getInputDescription()), list(function.getOutputDescription())


@storage.register_reader("callback")
def _create_callback(content: tuple[Any, ...], function: Any) -> _Callback:
    return (_SmoothCallback if hasattr(function, "compute_gradient") else _Callback)(function, *content)


@storage.register_reader("function")
def _unpickle_function(content: tuple[Any, ...], function: Any) -> ArrayFunction:
    if len(content) != 3:
        return ArrayFunction(function, *content)
    # Release 0.2.0 stored the labels without the levels.
    input_names, output_names, labels = content
    input_levels = [
        InputLevels(k, input_names[k], column_labels, tuple(range(len(column_labels))))
        for k, column_labels in enumerate(labels or ())
        if column_labels
    ]
    return ArrayFunction(function, input_names, output_names, labels, input_levels)


storage.register_reader("field function")(lambda names, function, mesh: FieldFunction(function, mesh, names))
storage.register_reader("field callback")(lambda names, function, mesh: _FieldCallback(function, mesh, names))
