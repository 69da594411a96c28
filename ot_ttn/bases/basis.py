"""Piecewise polynomials of a mapped variable: the one form in which all features are stored."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ot_ttn.arrays import Array
from ot_ttn.bases.maps import Map
from ot_ttn.bases.marginal import Marginal

_MAX_BREAKS_FOR_MAIN_CELL = 4


@dataclass(frozen=True, eq=False)
class Basis:
    """Functions of one variable x, each a polynomial of t = map(x) on every cell between two `breaks`.

    `coefficients`, of shape (functions, cells, powers), multiply the powers of t - origins[cell]. The outer
    cells are unbounded. A family builds functions that are orthonormal for a marginal, the first being 1;
    those of level at most k span the k-th of its nested spaces.
    """

    name: str
    map: Map
    breaks: Array
    origins: Array
    coefficients: Array
    levels: Array

    def __post_init__(self) -> None:
        if self.coefficients.shape[:-1] != (len(self.levels), len(self.origins)) or len(self.breaks) + 1 != len(
            self.origins
        ):
            raise ValueError(f"coefficients of shape {self.coefficients.shape} do not match levels, origins and breaks")

    def __len__(self) -> int:
        return len(self.coefficients)

    def __call__(self, x: Array) -> Array:
        """Return the values at `x` of shape (rows,), with shape (functions, rows)."""
        return self.evaluate_mapped(self.map(x))

    def compute_derivative(self, x: Array, order: int = 1) -> Array:
        """Return the first or second derivatives with respect to x, with shape (functions, rows)."""
        t, (map_derivative, map_second_derivative) = self.map(x), self.map.compute_derivatives(x)
        first = self._differentiated.evaluate_mapped(t)
        if order == 1:
            return first * map_derivative
        return (
            self._differentiated._differentiated.evaluate_mapped(t) * map_derivative**2 + first * map_second_derivative
        )

    def take_first(self, count: int) -> Basis:
        """Return the basis of the first `count` functions."""
        return self._with_coefficients(self.coefficients[:count], self.levels[:count])

    def combine_functions(self, matrix: Array) -> Basis:
        """Return the functions whose coordinates are the columns of `matrix`, of shape (functions, new functions)."""
        return self._with_coefficients(
            np.tensordot(matrix, self.coefficients, (0, 0)), np.zeros(matrix.shape[1], dtype=int)
        )

    def compute_gram(self, other: Basis, marginal: Marginal) -> Array:
        """Return the inner products with the functions of `other`, under `marginal`."""
        return (self(marginal.nodes) * marginal.weights) @ other(marginal.nodes).T

    def orthonormalize(self, marginal: Marginal, tolerance: float = 1e-9) -> Basis:
        """Apply Gram-Schmidt under `marginal`, in order. Drop functions of relative residual below `tolerance`."""
        basis = self
        for _ in range(2):  # the second pass removes the round-off of the first
            values = basis(marginal.nodes) * np.sqrt(marginal.weights)
            combinations, retained_indices = np.eye(len(basis)), list[int]()
            for k, row in enumerate(values):
                initial_norm = np.linalg.norm(row)
                for _ in range(2):
                    overlap = values[retained_indices] @ row
                    row -= overlap @ values[retained_indices]
                    combinations[k] -= overlap @ combinations[retained_indices]
                if (residual_norm := np.linalg.norm(row)) > tolerance * initial_norm:
                    row /= residual_norm
                    combinations[k] /= residual_norm
                    retained_indices.append(k)
            basis = replace(
                basis.combine_functions(combinations[retained_indices].T), levels=basis.levels[retained_indices]
            )
        return basis

    def _with_coefficients(self, coefficients: Array, levels: Array) -> Basis:
        """Return the basis with these `coefficients`, without the powers and the breaks that they do not use."""
        powers = 1 + np.flatnonzero(coefficients.any(axis=(0, 1))).max(initial=0)
        coefficients = np.ascontiguousarray(coefficients[..., :powers])
        if powers == 1 and (coefficients == coefficients[:, :1]).all():
            return Basis(self.name, self.map, self.breaks[:0], np.zeros(1), coefficients[:, :1].copy(), levels)
        return replace(self, coefficients=coefficients, levels=levels)

    @cached_property
    def _differentiated(self) -> Basis:
        scaled = self.coefficients * np.arange(self.coefficients.shape[-1])
        return self._with_coefficients(np.roll(scaled, -1, axis=-1), self.levels)

    @cached_property
    def _exponents(self) -> Array:
        return np.arange(float(self.coefficients.shape[-1]))[:, None]

    def evaluate_mapped(self, t: Array) -> Array:
        """Return the values at the mapped variable `t`."""
        if not len(self.breaks):
            return self._evaluate_on_cell(0, t)
        cells = self.breaks.searchsorted(t, "right")
        if len(self.breaks) > _MAX_BREAKS_FOR_MAIN_CELL or not len(t):
            return self._evaluate_per_row(cells, t)
        # Polynomials with separate tail cells: nearly all rows are in one cell, which one matrix product evaluates.
        main_cell = int(np.bincount(cells).argmax())
        other_rows = np.flatnonzero(cells != main_cell)
        values = self._evaluate_on_cell(main_cell, t)
        if len(other_rows):
            values[:, other_rows] = self._evaluate_per_row(cells[other_rows], t[other_rows])
        return values

    def _evaluate_on_cell(self, cell: int, t: Array) -> Array:
        return self.coefficients[:, cell] @ self._compute_powers(t - self.origins[cell])

    def _evaluate_per_row(self, cells: Array, t: Array) -> Array:
        return np.einsum(
            "frp,pr->fr", self.coefficients.take(cells, axis=1), self._compute_powers(t - self.origins[cells])
        )

    def _compute_powers(self, s: Array) -> Array:
        if len(s) < 16:  # for few rows, one call to power is faster than the loop
            return s**self._exponents
        powers = np.empty((len(self._exponents), len(s)))
        powers[0] = 1
        for k in range(1, len(powers)):
            np.multiply(powers[k - 1], s, out=powers[k])
        return powers
