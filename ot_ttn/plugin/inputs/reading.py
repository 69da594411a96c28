"""Validation of the arguments of a regression, and their conversion to a `Training`."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import openturns as ot

from ot_ttn.arrays import MAX_SCALE, MIN_SCALE, Array
from ot_ttn.data.columns import find_outlier_rows
from ot_ttn.plugin.inputs.frames import Frame, convert_frame
from ot_ttn.plugin.inputs.gradients import screen_gradients
from ot_ttn.plugin.inputs.labels import check_label_marginals, encode_labels, find_labels, select_labels
from ot_ttn.plugin.inputs.marginals import read_distribution
from ot_ttn.plugin.inputs.tables import (
    Table,
    check_finite,
    check_same_rows,
    find_column_order,
    format_row_indices,
    get_table_shape,
    get_user_names,
    match_columns,
    read_input_names,
    read_table,
    read_vector,
    read_weights,
)
from ot_ttn.plugin.inputs.training import FieldLayout, Training, check_support

MAX_INPUTS, MAX_ROWS, MAX_OUTPUTS, MAX_DERIVATIVES = 5_000, 10_000_000, 100_000, 20_000_000
_MIN_ROW_COUNT = 5  # of low-fidelity data, and of an output with missing values
_NAN_REMEDY = ". To keep the other outputs of those rows, give `weights` of Y's shape, with 0 at those entries"


def read_training(
    X: Any,
    Y: Any,
    distribution: Any = None,
    weights: Any = None,
    output_weights: Any = None,
    keep_outliers: bool = False,
    gradients: Any = None,
    coarse: Any = None,
) -> Training:
    """Validate the arguments of `TreeTensorAlgorithm`, and copy the rows that have a positive weight."""
    learned_labels = getattr(distribution, "labels", None)  # a learned distribution has numbered its own
    if distribution is not None:
        distribution = read_distribution(distribution)
    X, Y = convert_frame(X, "X"), convert_frame(Y, "Y")
    _check_sizes(X, Y)
    labels = learned_labels or find_labels(X, "X")
    label_order = list(distribution.getDescription()) if distribution is not None and learned_labels else []
    raw_inputs = read_table(encode_labels(X, "X", labels, label_order), "X")
    outputs, layout = _read_outputs(Y, "Y")
    check_same_rows(raw_inputs, outputs, ("X", "Y"))
    if not raw_inputs.values.size or not outputs.values.size:
        raise ValueError(
            f"X, of shape {raw_inputs.values.shape}, and Y, of shape {outputs.values.shape}, must not be empty"
        )

    row_weights, entry_weights = _read_weights(weights, raw_inputs, outputs)
    has_weight = row_weights > 0
    if has_weight.sum() < 2:
        raise ValueError(f"at least 2 rows with a positive weight are needed, not {has_weight.sum()}")
    is_observed = np.broadcast_to(
        has_weight[:, None] if entry_weights is None else entry_weights > 0, outputs.values.shape
    )
    check_finite(raw_inputs, "X", has_weight)
    remedy = _NAN_REMEDY if outputs.values.shape[1] > 1 else ". A weight of 0 leaves a row out"
    check_finite(outputs, "Y", is_observed, remedy)
    if entry_weights is not None:
        outputs.values[~is_observed] = np.nan
    if not keep_outliers:
        _check_outliers(outputs.values, has_weight, "Y")

    inputs, names = raw_inputs, tuple(f"X{k}" for k in range(raw_inputs.values.shape[1]))
    order = list(range(len(names)))  # for each input, its column in X
    if distribution is not None:
        if distribution.getDimension() != len(names):
            shape, dimension = raw_inputs.values.shape, distribution.getDimension()
            raise ValueError(f"X has shape {shape}, but the distribution has dimension {dimension}")
        names = read_input_names(distribution) or names
        inputs = match_columns(raw_inputs, names, "X")
        order = find_column_order(raw_inputs.header or raw_inputs.names, raw_inputs.values.shape, names, "X")
        labels = learned_labels or select_labels(labels, order)
        check_label_marginals(labels, distribution, inputs.names or names)
        check_support(Table(inputs.values, inputs.names or get_user_names(names)), distribution, has_weight)
        distribution.setDescription(list(inputs.names or names))
    rows = slice(None) if has_weight.all() else has_weight
    is_failed = ~has_weight & ~np.isfinite(outputs.values).any(axis=1) & np.isfinite(inputs.values).all(axis=1)
    data = Training(
        inputs.values[rows],
        outputs.values[rows],
        row_weights[rows],
        inputs.names or names,
        outputs.names or tuple(f"y{k}" for k in range(outputs.values.shape[1])),
        distribution,
        read_output_weights(output_weights, outputs, layout),
        layout,
        np.flatnonzero(~has_weight),
        labels=labels,
        entry_weights=None if entry_weights is None else entry_weights[rows],
        failed_x=inputs.values[is_failed] if is_failed.any() else None,
    )
    _check_output_scales(data)
    if coarse is not None:
        data = replace(data, low_fidelity_data=_read_low_fidelity_data(coarse, data, order, keep_outliers))
    if gradients is not None:
        data = replace(data, gradients=_read_gradients(gradients, data, raw_inputs, order, is_observed)[rows])
        data = screen_gradients(data)
    return data


def _check_sizes(X: Any, Y: Any) -> None:
    for data, limit, noun in ((X, MAX_INPUTS, "inputs"), (Y, MAX_OUTPUTS, "outputs")):
        size, columns = get_table_shape(data)
        _check_limit(size, MAX_ROWS, "rows")
        _check_limit(columns, limit, f"{noun} in a table of shape {(size, columns)}")


def _check_limit(count: int, limit: int, noun: str) -> None:
    if count > limit:
        raise ValueError(f"there are {count:,} {noun}; the limit is {limit:,}")


def _read_outputs(Y: Any, label: str) -> tuple[Table, FieldLayout | None]:
    return read_fields(Y) if isinstance(Y, ot.ProcessSample) else (read_table(Y, label), None)


def _read_weights(weights: Any, inputs: Table, outputs: Table) -> tuple[Array, Array | None]:
    """Return the row weights and, if they differ between the outputs, the factor (rows, outputs) on each entry."""
    if weights is None:
        return np.ones(len(inputs.values)), None
    weights = convert_frame(weights, "weights")
    table, shape = read_table(weights, "weights"), outputs.values.shape
    if table.values.shape not in (shape, (shape[0], 1)):
        raise ValueError(f"weights must have shape ({shape[0]},) or Y's, {shape}, not {np.shape(weights)}")
    for other, label in ((inputs, "X"), (outputs, "Y")):
        check_same_rows(other, table, (label, "weights"))
    if table.values.shape[1] == 1:
        return read_weights(table.values, shape[0]), None
    if output_names := outputs.header or outputs.names:
        table = match_columns(table, output_names, "weights")
    columns = enumerate(table.values.T)
    entries = np.column_stack(
        [read_weights(column, shape[0], f"the weights of {outputs.describe_column(k)}") for k, column in columns]
    )
    if (entries == entries[:, :1]).all():
        return entries[:, 0], None
    counts = (entries > 0).sum(axis=0)
    if counts.min() < min(_MIN_ROW_COUNT, int(counts.max())):
        column = outputs.describe_column(int(counts.argmin()))
        raise ValueError(f"{column} of Y has {counts.min()} rows with a weight; {_MIN_ROW_COUNT} are needed")
    row_weights = entries.sum(axis=1) / np.maximum((entries > 0).sum(axis=1), 1)
    return row_weights, entries / np.where(row_weights > 0, row_weights, 1)[:, None]


def _check_outliers(y: Array, has_weight: Array, label: str) -> None:
    if np.isnan(y).any():
        y = np.where(np.isnan(y), np.nanmedian(y[has_weight], axis=0), y)
    is_outlier = has_weight.copy()
    is_outlier[has_weight] = find_outlier_rows(y[has_weight])
    if is_outlier.any():
        remedy = "drop it or give it a weight of 0" if label == "Y" else "drop it"
        raise ValueError(
            f"{label} has an extreme outlier at {format_row_indices(is_outlier)}, with the value "
            f"{max(y[is_outlier][0], key=abs):.6g}. If the simulator diverged, {remedy}. "
            "To keep it, pass keep_outliers=True"
        )


def _check_output_scales(data: Training) -> None:
    """Refuse outputs whose variance a float cannot hold. A field is judged by its largest: its tails may vanish."""
    for k in [int(data.output_stds.argmax())] if data.is_field else range(len(data.output_names)):
        if (std := data.output_stds[k]) and not MIN_SCALE <= std <= MAX_SCALE:
            raise ValueError(
                f"the output {data.output_names[k]!r} has a standard deviation of {std:.3g}, outside "
                f"[{MIN_SCALE:g}, {MAX_SCALE:g}], so its variance is out of floating-point range: change its units"
            )


def _align_with_inputs(table: Table, data: Training, order: list[int], label: str) -> Table:
    """Return `table` with its columns in the order of the inputs: by name if it has theirs, and else like X."""
    if set(table.header or table.names or ()) == set(data.input_names):
        return match_columns(table, data.input_names, label)
    matched = match_columns(table, [data.input_names[k] for k in np.argsort(order)], label)
    return Table(matched.values[:, order], None, table.index)


def _read_low_fidelity_data(coarse: Any, data: Training, order: list[int], keep_outliers: bool) -> tuple[Array, Array]:
    if not (isinstance(coarse, tuple | list) and len(coarse) == 2):
        raise TypeError("coarse must be a pair: the inputs and the outputs of the coarse runs")
    x_label, y_label = "the coarse X", "the coarse Y"
    X, Y = convert_frame(coarse[0], x_label), convert_frame(coarse[1], y_label)
    _check_sizes(X, Y)
    labels = select_labels(data.labels, np.argsort(order).tolist())
    names = [data.input_names[k] for k in np.argsort(order)]
    inputs = _align_with_inputs(read_table(encode_labels(X, x_label, labels, names), x_label), data, order, x_label)
    outputs = _read_outputs(Y, y_label)[0]
    check_same_rows(inputs, outputs, (x_label, y_label))
    if outputs.values.shape[1] != len(data.output_names):
        raise ValueError(
            f"{y_label} has {outputs.values.shape[1]} outputs, and Y has {len(data.output_names)}: they must be the "
            "same. A field must be interpolated on the fine mesh"
        )
    outputs = match_columns(outputs, data.output_names, y_label)
    all_rows = np.ones(len(inputs.values), bool)
    if len(all_rows) < _MIN_ROW_COUNT:
        raise ValueError(f"at least {_MIN_ROW_COUNT} coarse runs are needed, not {len(all_rows)}")
    check_finite(inputs, x_label)
    check_finite(outputs, y_label)
    if not keep_outliers:
        _check_outliers(outputs.values, all_rows, y_label)
    if data.distribution is not None:
        check_support(
            Table(inputs.values, get_user_names(data.input_names)), data.distribution, all_rows, label=x_label
        )
    return inputs.values, outputs.values


def _read_gradients(gradients: Any, data: Training, raw_inputs: Table, order: list[int], is_observed: Array) -> Array:
    """Return shape (rows, inputs, outputs), with NaN where masked, of weight 0, or with respect to a discrete input."""
    shape, label = (*raw_inputs.values.shape, is_observed.shape[1]), "gradients"
    _check_limit(math.prod(shape), MAX_DERIVATIVES, "derivatives")
    gradients = convert_frame(gradients, label)
    if not isinstance(gradients, Frame | ot.Sample | str):
        try:
            gradients = np.asanyarray(gradients)
        except ValueError as error:
            raise ValueError("the rows of gradients do not all have the same shape") from error
    sheets = np.moveaxis(gradients, 2, 0) if getattr(gradients, "ndim", 2) == 3 else [gradients]
    tables = [read_table(sheet, label) for sheet in sheets]
    if not tables or (*tables[0].values.shape, len(tables)) != shape:
        expected = shape if shape[2] > 1 else shape[:2]
        raise ValueError(
            f"gradients must have the shape {expected} of the rows, inputs and outputs, not {np.shape(gradients)}"
        )
    check_same_rows(raw_inputs, tables[0], ("X", label))
    is_discrete = [
        k in data.unordered_inputs or (data.distribution is not None and not data.is_continuous[k])
        for k in range(shape[1])
    ]
    values = []
    for k, (sheet, table) in enumerate(zip(sheets, tables, strict=True)):
        is_masked = np.ma.getmaskarray(sheet).reshape(shape[:2])[:, order] if np.ma.isMaskedArray(sheet) else False
        is_known = is_observed[:, [k]] & ~np.logical_or(is_masked, is_discrete)
        table = _align_with_inputs(table, data, order, label)
        check_finite(table, label, is_known, ". If they are unknown, give numpy.ma.masked_invalid(gradients)")
        values.append(np.where(is_known, table.values, np.nan))
    return np.stack(values, axis=2)


def read_fields(fields: ot.ProcessSample) -> tuple[Table, FieldLayout]:
    mesh, size = fields.getMesh(), fields.getSize()
    vertices = mesh.getVertices()
    user_names = get_user_names(fields[0].getDescription()) if size else None
    components = user_names or tuple(f"y{k}" for k in range(fields.getDimension()))
    names = tuple(f"{name}[{vertex}]" for vertex in range(len(vertices)) for name in components)
    values = np.array([np.array(fields[row]).ravel() for row in range(size)]).reshape(size, len(names))
    simplices = np.array(mesh.getSimplices(), dtype=int) if mesh.getSimplicesNumber() else np.empty((0, 0), dtype=int)
    layout = FieldLayout(np.array(vertices), simplices, tuple(vertices.getDescription()), components)
    return Table(values, names), layout


def read_output_weights(weights: Any, outputs: Table, layout: FieldLayout | None) -> Array | None:
    """Return one weight per output. A field has one per vertex, by default its quadrature weight on the mesh."""
    output_count = outputs.values.shape[1]
    if weights is not None:
        weights = read_vector(weights, (outputs.header or outputs.names) if layout is None else None, "output_weights")
    if layout is None:
        return None if weights is None else read_weights(weights, output_count, "output_weights")
    vertex_count = len(layout.vertices)
    if weights is None and len(layout.simplices):
        mesh_weights = np.array(layout.build_mesh().computeWeights())
        weights = mesh_weights if mesh_weights.min() > 0 else None
    size = output_count if weights is not None and np.size(weights) == output_count else vertex_count
    return np.repeat(read_weights(weights, size, "output_weights"), output_count // size)
