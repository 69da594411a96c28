"""The loops that NumPy cannot make fast, compiled by Numba. It is slow to import, so callers import this lazily."""

import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import types

from ot_ttn.arrays import Array
from ot_ttn.model.jit_cache import compile_with_cache

_VECTOR, _TABLE = (types.Array(types.float64, axes, "C", readonly=True) for axes in (1, 2))
_LAYOUT, _OUT = types.Array(types.int64, 2, "C", readonly=True), types.float64[:, ::1]
CUBIC_COEFFICIENT_COUNT = 4  # splines of a lower degree are padded to it
_TAYLOR_COEFFICIENTS = tuple(1 / math.factorial(power) for power in range(9, -1, -1))


def _compile_kernel(*arguments: Any, fastmath_flags: tuple[str, ...] = ()) -> Callable[[Callable[..., Any]], Any]:
    def compile(function: Callable[..., Any]) -> Any:
        options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": {"contract", *fastmath_flags}}
        return compile_with_cache(function, arguments, options)

    return compile


@numba.njit(inline="always")
def _compute_matern(squared_distance: float, is_five_halves: bool) -> tuple[float, float]:
    """Return the Matern 5/2 or 3/2 correlation at a scaled squared distance, and that of the next lower order."""
    squared_distance = min(abs(squared_distance), 2500.0)
    distance, decay = math.sqrt(squared_distance), 0.0
    for term in _TAYLOR_COEFFICIENTS:  # math.exp is not vectorised, and takes four times as long
        decay = term - decay * (distance / 64)
    for _ in range(6):
        decay *= decay
    three_halves = (1 + distance) * decay
    correlation = three_halves + squared_distance * decay * (1 / 3) if is_five_halves else three_halves
    return correlation, three_halves if is_five_halves else decay


@_compile_kernel(_OUT, _OUT, types.boolean)
def evaluate_matern(squared_distances: Array, lower_order: Array, is_five_halves: bool) -> None:
    """Overwrite `squared_distances` with correlations, and `lower_order` with those of the next lower order."""
    for i in range(len(squared_distances)):
        for j in range(squared_distances.shape[1]):
            squared_distances[i, j], lower_order[i, j] = _compute_matern(squared_distances[i, j], is_five_halves)


@_compile_kernel(_TABLE, _TABLE, _TABLE, _VECTOR, types.boolean, _OUT, fastmath_flags=("reassoc",))  # to vectorise
def sum_kernel_on_grid(
    by_point: Array, by_shift: Array, by_pair: Array, weights: Array, is_five_halves: bool, sums: Array
) -> None:
    """Fill `sums` (points, shifts) with weighted sums of correlations, given three terms of the squared distance."""
    for i in range(len(by_point)):
        for j in range(len(by_shift)):
            total = 0.0
            for k in range(len(weights)):
                total += (
                    weights[k] * _compute_matern(by_point[i, k] + by_shift[j, k] + by_pair[i, j], is_five_halves)[0]
                )
            sums[i, j] = total


@_compile_kernel(_TABLE, _OUT, _OUT)
def evaluate_sincos(phases: Array, cosines: Array, sines: Array) -> None:
    """Sum the series for 1/32 of the angle, then double it five times: ten times faster than `math.cos` and `sin`."""
    for i in range(len(phases)):
        for j in range(phases.shape[1]):
            turns = phases[i, j] * (0.5 / math.pi)
            angle, cosine, sine = (turns - np.rint(turns)) * (math.pi / 16), 0.0, 0.0
            for power in range(0, len(_TAYLOR_COEFFICIENTS), 2):
                sine, cosine = (
                    _TAYLOR_COEFFICIENTS[power] - sine * angle**2,
                    _TAYLOR_COEFFICIENTS[power + 1] - cosine * angle**2,
                )
            sine *= angle
            for _ in range(5):
                cosine, sine = cosine * cosine - sine * sine, 2 * cosine * sine
            cosines[i, j], sines[i, j] = cosine, sine


@_compile_kernel(_VECTOR, _VECTOR, types.float64[::1])
def evaluate_link(t: Array, parameters: Array, y: Array) -> None:
    """Fill y with the link of t. `parameters` is `Link.packed_parameters`."""
    pole, unit, power, saturation_start = parameters[0], parameters[1], parameters[2], parameters[3]
    for row in range(len(t)):
        inside = saturation_start if t[row] > saturation_start else t[row]
        distance = 0.0 if power * inside <= -1 else math.exp(math.log1p(power * inside) / power if power else inside)
        if t[row] > saturation_start:
            distance *= 1 + parameters[4] * math.tanh((t[row] - saturation_start) * parameters[5])
        value = pole + unit * distance
        y[row] = parameters[6] if value < parameters[6] else parameters[7] if value > parameters[7] else value


@numba.njit(inline="always")
def _apply_map(x: float, kind: int, parameters: Array, offset: int) -> tuple[float, float]:
    """See `Map`. Returns t and its derivative."""
    scale, floor = parameters[offset + 1], parameters[offset + 2]
    u = (x - parameters[offset]) / scale
    if kind == 0:
        return u, 1 / scale
    if kind == 1:
        return math.asinh(u), 1 / math.sqrt(1 + u * u) / scale
    if u >= floor:
        return math.log(u), 1 / u / scale
    t = math.log(floor) + 2 * (u / floor - 1) - math.expm1(u / floor - 1)
    return t, (2 - math.exp(u / floor - 1)) / floor / scale


@numba.njit(inline="always")
def _unpack_leaf(
    parameters: Array, offset: int, cell_count: int, rank: int, power_count: int
) -> tuple[Array, Array, Array]:
    """Return a leaf's breaks, origins and coefficients."""
    origins, table = offset + 2 + cell_count, offset + 2 + 2 * cell_count
    coefficients = parameters[table : table + cell_count * rank * power_count].reshape(cell_count, rank, power_count)
    return parameters[offset + 3 : origins], parameters[origins:table], coefficients


@numba.njit(inline="always")
def _find_cell(t: float, breaks: Array) -> int:
    cell, width = 0, len(breaks) + 1
    while width > 1:
        half = width // 2
        cell += half * (breaks[cell + half - 1] <= t)
        width -= half
    return cell


@numba.njit(inline="always")
def _evaluate_polynomials(t: Array, breaks: Array, origins: Array, table: Array, out: Array) -> None:
    """Evaluate a leaf's functions, if nearly all rows are in the cell of 0. `table` is (cells, functions, powers)."""
    main_cell = _find_cell(0.0, breaks)
    origin = origins[main_cell]
    for function in range(len(out)):
        values = out[function]
        for row in range(len(t)):
            values[row] = 0.0
        for power in range(table.shape[2]):
            coefficient = table[main_cell, function, power]
            for row in range(len(t)):
                values[row] = values[row] * (t[row] - origin) + coefficient
    low, high = (
        breaks[main_cell - 1] if main_cell else -np.inf,
        breaks[main_cell] if main_cell < len(breaks) else np.inf,
    )
    for row in range(len(t) if len(breaks) else 0):
        if not low <= t[row] < high:
            cell = _find_cell(t[row], breaks)
            for function in range(len(out)):
                value = 0.0
                for power in range(table.shape[2]):
                    value = value * (t[row] - origins[cell]) + table[cell, function, power]
                out[function, row] = value


@numba.njit(inline="always")
def _evaluate_cubic_splines(t: Array, breaks: Array, origins: Array, table: Array, out: Array, cells: Array) -> None:
    """Evaluate a leaf's functions on any cells. The rows are bisected in lockstep, which hides the load latency."""
    for row in range(len(t)):
        cells[row] = 0
    width = len(origins)
    while width > 1:
        half = np.uint64(width // 2)
        for row in range(len(t)):
            cells[row] += half * np.uint64(breaks[cells[row] + half - np.uint64(1)] <= t[row])
        width -= width // 2
    for row in range(len(t)):
        t[row] -= origins[cells[row]]
    for function in range(len(out)):
        for row in range(len(t)):
            value = 0.0
            for power in range(CUBIC_COEFFICIENT_COUNT):
                value = value * t[row] + table[cells[row], function, power]
            out[function, row] = value


@_compile_kernel(_TABLE, _LAYOUT, _LAYOUT, _VECTOR, _OUT, _OUT)
def evaluate_network(x: Array, leaves: Array, nodes: Array, parameters: Array, values: Array, up: Array) -> None:
    """Fill `values` with the root's functions at x. `up` (functions of all nodes, block size) is the message buffer."""
    block_size, max_product_size = up.shape[1], 0
    for node in range(len(nodes)):
        max_product_size = max(max_product_size, nodes[node, 3] * nodes[node, 4])
    mapped, partial_products = np.empty(block_size), np.empty((max_product_size, block_size))
    row_cells = np.empty(block_size, np.uint64)  # unsigned, which spares the check for negative indices
    for start in range(0, len(x), block_size):
        count = min(block_size, len(x) - start)
        t = mapped[:count]
        for leaf in range(len(leaves)):
            column, kind, cell_count, power_count, rank, offset, buffer_offset = leaves[leaf]
            breaks, origins, table = _unpack_leaf(parameters, offset, cell_count, rank, power_count)
            for row in range(count):
                t[row] = x[start + row, column]
            for row in range(count):
                t[row] = _apply_map(t[row], kind, parameters, offset)[0]
            if cell_count > 1 and power_count == CUBIC_COEFFICIENT_COUNT:
                _evaluate_cubic_splines(t, breaks, origins, table, up[buffer_offset : buffer_offset + rank], row_cells)
            else:
                _evaluate_polynomials(t, breaks, origins, table, up[buffer_offset : buffer_offset + rank])
        for node in range(len(nodes)):
            left, left_rank, right, right_rank, rank, offset, buffer_offset = nodes[node]
            core = parameters[offset : offset + left_rank * right_rank * rank].reshape(left_rank, right_rank * rank)
            np.dot(core.T, up[left : left + left_rank], partial_products[: right_rank * rank])
            for function in range(rank):
                out = up[buffer_offset + function]
                for row in range(count):
                    out[row] = 0.0
                for j in range(right_rank):
                    partial_product, right_message = partial_products[j * rank + function], up[right + j]
                    for row in range(count):
                        out[row] += partial_product[row] * right_message[row]
        for function in range(values.shape[1]):
            for row in range(count):
                values[start + row, function] = up[len(up) - values.shape[1] + function, row]


@_compile_kernel(_VECTOR, _LAYOUT, _LAYOUT, _VECTOR, _TABLE, _OUT)
def evaluate_gradient(point: Array, leaves: Array, nodes: Array, parameters: Array, up: Array, out: Array) -> None:
    """Add to `out` (inputs, root's functions) the gradient at `point`, for which `evaluate_network` has filled `up`."""
    down = np.empty(len(up))
    for root in range(out.shape[1]):
        for index in range(len(up)):
            down[index] = index == len(up) - out.shape[1] + root
        for node in range(len(nodes) - 1, -1, -1):
            left, left_rank, right, right_rank, rank, offset, buffer_offset = nodes[node]
            for i in range(left_rank):
                for j in range(right_rank):
                    entry = 0.0
                    for function in range(rank):
                        entry += (
                            parameters[offset + (i * right_rank + j) * rank + function] * down[buffer_offset + function]
                        )
                    down[left + i] += entry * up[right + j, 0]
                    down[right + j] += entry * up[left + i, 0]
        for leaf in range(len(leaves)):
            column, kind, cell_count, power_count, rank, offset, buffer_offset = leaves[leaf]
            t, map_derivative = _apply_map(point[column], kind, parameters, offset)
            breaks, origins, table = _unpack_leaf(parameters, offset, cell_count, rank, power_count)
            cell = _find_cell(t, breaks)
            step = t - origins[cell]
            for function in range(rank):
                value = derivative = 0.0
                for power in range(power_count):
                    derivative = derivative * step + value
                    value = value * step + table[cell, function, power]
                out[column, root] += derivative * map_derivative * down[buffer_offset + function]
