"""A learned distribution: a product, over independent blocks of columns, of mixtures of networks.

Networks on different trees or maps stay a mixture, since bringing them to one tree would lose their non-negativity.
Points have shape (rows, columns).
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ot_ttn.arrays import Array, check_size
from ot_ttn.density.model.leaves import DiscreteLeaf, GaussianLeaf, Leaf
from ot_ttn.density.model.maps import Points
from ot_ttn.density.model.network import DensityNetwork
from ot_ttn.tensor.contraction import iter_row_blocks


@dataclass(frozen=True, eq=False)
class Mixture:
    """Networks on the same columns, and their `weights`, which sum to one."""

    weights: Array
    networks: tuple[DensityNetwork, ...]

    @property
    def columns(self) -> tuple[int, ...]:
        return self.networks[0].columns

    def compute_log_density(self, points: Points) -> Array:
        log_densities = np.array([network.compute_log_density(points) for network in self.networks])
        if len(log_densities) == 1:
            return log_densities[0]
        max_log_density = np.maximum(log_densities.max(axis=0), -1e300)
        with np.errstate(divide="ignore"):
            return max_log_density + np.log(self.weights @ np.exp(log_densities - max_log_density))

    def reduce_to_columns(self, new_indices: Mapping[int, int], observed_values: Mapping[int, float]) -> list[Mixture]:
        """Apply `DensityNetwork.reduce_to_columns` to each network. The list is empty if no column is retained."""
        networks, log_densities = zip(
            *(network.reduce_to_columns(new_indices, observed_values) for network in self.networks), strict=True
        )
        if not max(log_densities) > -np.inf:
            raise ValueError(f"the values {list(observed_values.values())} lie outside the support: the density is 0")
        weights = self.weights * np.exp(np.array(log_densities) - max(log_densities))
        retained_indices = [k for k, network in enumerate(networks) if network is not None and weights[k] > 0]
        return (
            [
                Mixture(
                    weights[retained_indices] / weights[retained_indices].sum(),
                    tuple(networks[k] for k in retained_indices),
                )
            ]
            if retained_indices
            else []
        )


@dataclass(frozen=True)
class Atom:
    """A point mass in a continuous column. Networks model it as a spike over `value` plus or minus `reach`."""

    column: int
    value: float
    reach: float


@dataclass(frozen=True, eq=False)
class Density:
    """A density with respect to Lebesgue measure on continuous columns and counting measure on discrete ones."""

    blocks: tuple[Mixture, ...]
    atoms: tuple[Atom, ...] = ()

    @staticmethod
    def product(densities: Sequence[Density]) -> Density:
        """Return the product of the one-column `densities`. Their atoms remain spikes."""
        return Density(
            tuple(density.blocks[0].reduce_to_columns({0: column}, {})[0] for column, density in enumerate(densities))
        )

    @cached_property
    def dimension(self) -> int:
        return sum(len(block.columns) for block in self.blocks)

    @cached_property
    def levels(self) -> tuple[Array | None, ...]:
        """The values that each column takes; None for a continuous one."""
        return tuple(leaf.levels if isinstance(leaf, DiscreteLeaf) else None for leaf in self._leaves_by_column)

    @cached_property
    def bounds(self) -> Array:
        """The lower and upper bounds of each column's support: shape (2, columns)."""
        column_bounds = []
        for column, leaf in enumerate(self._leaves_by_column):
            if isinstance(leaf, GaussianLeaf):
                column_map = leaf.maps[leaf.columns.index(column)]
                column_bounds.append((column_map.lower, column_map.upper))
            else:
                column_bounds.append((leaf.levels[0], leaf.levels[-1]))
        return np.array(column_bounds).T

    @property
    def networks(self) -> Iterator[DensityNetwork]:
        return (network for block in self.blocks for network in block.networks)

    def compute_log_density(self, points: Array) -> Array:
        result = np.empty(len(points))
        for rows in iter_row_blocks(len(points), self._width):
            block_points = Points(np.ascontiguousarray(points[rows].T))
            result[rows] = sum(block.compute_log_density(block_points) for block in self.blocks)
        return result

    def compute_probability(self, lower: Array, upper: Array, closed: bool = False) -> Array:
        """Return the mass of each box, closed above and, unless `closed`, open below. Its corners may be infinite."""
        if closed:
            lower = lower - [
                2 * leaf.tolerance if isinstance(leaf, DiscreteLeaf) else 0 for leaf in self._leaves_by_column
            ]
        lower, upper = self.snap_to_atoms(lower, -1 if closed else 1), self.snap_to_atoms(upper, 1)
        result = np.ones(len(lower))
        for rows in iter_row_blocks(len(lower), 8 * self._width):
            low, high = Points(self._extend_to_infinity(lower[rows]).T), Points(self._extend_to_infinity(upper[rows]).T)
            for block in self.blocks:
                result[rows] *= block.weights @ np.array(
                    [network.compute_probability(low, high) for network in block.networks]
                )
        return result.clip(0, 1)

    def draw_sample(self, size: int, rng: np.random.Generator) -> Array:
        check_size((size, self.dimension), "the sample")
        sample = np.empty((self.dimension, size))
        for block in self.blocks:
            choices = rng.choice(len(block.weights), size, p=block.weights)
            for index in np.unique(choices):
                rows = np.flatnonzero(choices == index)
                for column, values in block.networks[index].draw_sample(len(rows), rng).items():
                    sample[column, rows] = values
        return self.snap_to_atoms(np.ascontiguousarray(sample.T))

    def reduce_to_columns(self, columns: Sequence[int], observed_values: Mapping[int, float] | None = None) -> Density:
        """Return the distribution of `columns`, in that order, conditional on the `observed_values` of others."""
        new_indices = {column: position for position, column in enumerate(columns)}
        observed_values = observed_values or {}
        relevant_blocks = [
            block for block in self.blocks if not {*new_indices, *observed_values}.isdisjoint(block.columns)
        ]
        blocks = [
            reduced_block
            for block in relevant_blocks
            for reduced_block in block.reduce_to_columns(new_indices, observed_values)
        ]
        atoms = tuple(
            replace(atom, column=new_indices[atom.column]) for atom in self.atoms if atom.column in new_indices
        )
        return Density(tuple(blocks), atoms)

    def snap_to_atoms(self, points: Array, side: int = 0) -> Array:
        """Return `points` with each value in a spike moved to its atom, or to the spike's end on `side`, -1 or 1."""
        points = points.copy() if self.atoms else points
        for atom in self.atoms:
            for values in points.T[atom.column : atom.column + 1]:
                values[np.abs(values - atom.value) <= atom.reach] = atom.value + side * atom.reach
        return points

    def _extend_to_infinity(self, corners: Array) -> Array:
        """Replace continuous values on or beyond a bound by infinity, so that their mass has no rounding error."""
        continuous = np.array([levels is None for levels in self.levels])
        corners = np.where(continuous & (corners <= self.bounds[0]), -np.inf, corners)
        return np.where(continuous & (corners >= self.bounds[1]), np.inf, corners)

    @cached_property
    def _leaves_by_column(self) -> list[Leaf]:
        leaves = {column: leaf for block in self.blocks for leaf in block.networks[0].leaves for column in leaf.columns}
        return [leaves[column] for column in range(self.dimension)]

    @cached_property
    def _width(self) -> int:
        return max(network.width for network in self.networks)
