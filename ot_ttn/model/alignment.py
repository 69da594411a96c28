"""Curves that are shifted or stretched copies of a sum of a few shapes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ot_ttn.arrays import Array, split_into_blocks
from ot_ttn.model.link import Link

_CACHE_ENTRIES = 2**15
_DIRECT_COST = 32  # of evaluating the shapes at one position, over that of combining them on one cell


@dataclass(frozen=True, eq=False)
class Alignment:
    """Maps values (s, c_1, ..., c_k) to a curve: shape 0 plus the sum of c_j times shape j, at `warp_positions(s)`.

    `shapes` (1 + k, knots) are the coefficients of cubic B-splines with integer knots, which are constant beyond both
    ends. `positions` (outputs,) are in the same unit. The warp is a shift if `centre` is None, and else a stretch about
    it. If there is a `link`, s is the link of the first value.
    """

    positions: Array
    centre: float | None
    shapes: Array
    link: Link | None = None

    @property
    def outputs(self) -> int:
        return len(self.positions)

    def select(self, outputs: Sequence[int]) -> Alignment:
        return replace(self, positions=self.positions[list(outputs)])

    def warp_positions(self, s: Array) -> Array:
        """Return the warped positions (rows, outputs), for s of shape (rows,)."""
        if self.centre is None:
            return self.positions - s[:, None]
        return self.centre + (self.positions - self.centre) * np.exp(-s[:, None].clip(-30, 30))

    def __call__(self, values: Array) -> Array:
        """Return the curves (rows, outputs) for `values` (rows, 1 + k)."""
        warps = values[:, 0] if self.link is None else self.link(values[:, 0])
        if _DIRECT_COST * self.outputs < self._cell_coefficients.shape[-1]:
            shapes = self.evaluate_shapes(self.warp_positions(warps))
            return shapes[0] + np.einsum("rs,sro->ro", values[:, 1:], shapes[1:])
        powers = self._cell_coefficients[:, 0, None] + values[:, 1:] @ self._cell_coefficients[:, 1:]
        curves, row_starts = np.empty((len(values), self.outputs)), np.arange(len(values))[:, None] * powers.shape[-1]
        for rows in split_into_blocks(len(values), self.outputs, _CACHE_ENTRIES):
            cells, fractions = self._locate_cells(self.warp_positions(warps[rows]))
            cells += row_starts[rows]
            a, b, c, d = (power.take(cells) for power in powers)
            curves[rows] = a + fractions * (b + fractions * (c + fractions * d))
        return curves

    def evaluate_shapes(self, positions_on_shapes: Array, order: int = 0) -> Array:
        """Return the shapes' derivatives of `order` 0, 1 or 2, with shape (1 + k, *positions_on_shapes.shape)."""
        cells, fractions = self._locate_cells(positions_on_shapes)
        powers = np.polynomial.polynomial.polyder(self._cell_coefficients[:, :, cells], order)
        return np.polynomial.polynomial.polyval(fractions, powers, tensor=False)

    def compute_derivatives(self, values: Array) -> tuple[Array, Array]:
        """Return the first and second derivatives at a point: shapes (1 + k, outputs) and (1 + k, 1 + k, outputs)."""
        warp = values[:1] if self.link is None else self.link(values[:1])
        positions_on_shapes, weights = self.warp_positions(warp)[0], np.append(1, values[1:])
        warp_derivatives = (
            -np.ones(len(positions_on_shapes)) if self.centre is None else self.centre - positions_on_shapes
        )
        first, shape_derivatives, shape_curvatures = (
            self.evaluate_shapes(positions_on_shapes, order) for order in range(3)
        )
        first[0] = weights @ shape_derivatives * warp_derivatives
        second = np.zeros((len(values), *first.shape))
        second[0] = second[:, 0] = shape_derivatives * warp_derivatives
        second[0, 0] = weights @ shape_curvatures * warp_derivatives**2 - first[0] * (self.centre is not None)
        if self.link is not None:
            link_derivative, link_curvature = (
                derivative.item() for derivative in self.link.compute_derivatives(values[:1])
            )
            second[0] *= link_derivative
            second[:, 0] *= link_derivative
            second[0, 0] += link_curvature * first[0]
            first[0] *= link_derivative
        return first, second

    @cached_property
    def _cell_coefficients(self) -> Array:
        """On each cell from -2 on, the coefficients of the powers of the fraction: shape (4, 1 + k, cells)."""
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(self.shapes, ((0, 0), (3, 3)), "edge"), 4, axis=1)
        return np.einsum("pw,scw->psc", B_SPLINE, windows)

    def _locate_cells(self, positions_on_shapes: Array) -> tuple[Array, Array]:
        positions_on_shapes = (positions_on_shapes + 2).clip(0, self._cell_coefficients.shape[-1] - 1)
        cells = np.fmax(positions_on_shapes, 0).astype(int)  # NaN goes to cell 0, and stays in the fraction
        return cells, positions_on_shapes - cells


# By power of the fraction within a cell, the weights of the four nearest knots.
B_SPLINE = np.array([[1, 4, 1, 0], [-3, 0, 3, 0], [3, -6, 3, 0], [-1, 3, -3, 1]]) / 6
