"""A distribution as independent blocks of inputs, each of which can resample some inputs given the others."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from ot_ttn.arrays import Array
from ot_ttn.data.draws import draw_normal_points
from ot_ttn.density import Density
from ot_ttn.density.model import rosenblatt
from ot_ttn.density.model.conditional_sampling import resample_conditionally

SCORE_GRID = np.linspace(-8, 8, 1601)


@dataclass(frozen=True, eq=False)
class NormalBlock:
    """Inputs under a normal copula. States are normal scores; `quantiles` (inputs, scores) are at `SCORE_GRID`."""

    inputs: tuple[int, ...]
    correlation: Array
    quantiles: Array
    discrete: Array

    def from_normal(self, u: Array) -> Array:
        """Return states (rows, inputs) from the independent standard normal rows `u`."""
        return u @ self._cholesky_factor.T

    def resample_states(self, states: Array, fixed_mask: Array, rng: np.random.Generator, sign: int) -> Array:
        """Return new states given the inputs in `fixed_mask`. `sign=-1` gives the antithetic draw."""
        draws = self.from_normal(rng.standard_normal(list(states.shape)) * sign)
        if not fixed_mask.any():
            return draws
        return draws + (states - draws)[:, fixed_mask] @ np.linalg.solve(
            self.correlation[fixed_mask][:, fixed_mask], self.correlation[fixed_mask]
        )

    def to_values(self, states: Array) -> Array:
        positions = ((states - SCORE_GRID[0]) / (SCORE_GRID[1] - SCORE_GRID[0])).clip(0, len(SCORE_GRID) - 1.001)
        cells = positions.astype(int)
        lower_quantiles, upper_quantiles = (
            self.quantiles.take(cells + len(SCORE_GRID) * np.arange(len(self.inputs)) + k) for k in (0, 1)
        )
        return lower_quantiles + (upper_quantiles - lower_quantiles) * np.where(
            self.discrete, (positions - cells).round(), positions - cells
        )

    def to_states(self, values: Array) -> Array:
        """Return the normal scores of `values`. A discrete level maps to the midpoint of its jump in the CDF."""
        score_bounds = [
            (np.interp(column, table, SCORE_GRID), -np.interp(-column, -table[::-1], SCORE_GRID))
            for column, table in zip(values.T, self.quantiles, strict=True)
        ]
        return np.where(
            self.discrete, special.ndtri(special.ndtr(score_bounds).mean(axis=1)).T, np.array(score_bounds)[:, 0].T
        )

    def build_quadrature(self) -> tuple[Array, Array]:
        """Return nodes and weights: Gauss' rule for up to 3 continuous inputs, else points exact for quadratics."""
        size = len(self.inputs)
        if size > 3 or self.discrete.any():
            u = draw_normal_points(size, 2**16)
            return self.to_values(self.from_normal(u)), np.full(len(u), 1 / len(u))
        nodes, weights = (
            np.array(list(itertools.product(factor, repeat=size))) for factor in special.roots_hermitenorm(32)
        )
        return self.to_values(self.from_normal(nodes)), weights.prod(axis=1) / weights.prod(axis=1).sum()

    @cached_property
    def _cholesky_factor(self) -> Array:
        return np.linalg.cholesky(self.correlation)


@dataclass(frozen=True, eq=False)
class LearnedBlock:
    """Inputs under one block of a learned distribution. Its states are their values."""

    inputs: tuple[int, ...]
    density: Density

    def from_normal(self, u: Array) -> Array:
        return rosenblatt.from_normal(self.density, u)

    def resample_states(self, states: Array, fixed_mask: Array, rng: np.random.Generator, sign: int) -> Array:
        return resample_conditionally(self.density, states, fixed_mask, rng, sign)

    def to_values(self, states: Array) -> Array:
        return states

    to_states = to_values

    def build_quadrature(self) -> tuple[Array, Array]:
        u = draw_normal_points(len(self.inputs), 2**15 if len(self.inputs) < 5 else 2**13)
        return self.from_normal(u), np.full(len(u), 1 / len(u))


Block = NormalBlock | LearnedBlock


def make_learned_blocks(density: Density, inputs: Sequence[int]) -> list[Block]:
    """Return one block for each independent block of `density`, whose columns are `inputs`."""
    return [
        LearnedBlock(tuple(inputs[k] for k in b.columns), density.reduce_to_columns(b.columns)) for b in density.blocks
    ]


@dataclass(frozen=True, eq=False)
class BlockDistribution:
    """The product of blocks that partition the inputs. Methods apply the blocks' methods to arrays (rows, inputs)."""

    blocks: Sequence[Block]

    @cached_property
    def dimension(self) -> int:
        return sum(len(block.inputs) for block in self.blocks)

    def from_normal(self, u: Array) -> Array:
        return self._merge_columns([block.from_normal(u[:, block.inputs]) for block in self.blocks])

    def to_values(self, states: Array) -> Array:
        return self._merge_columns([block.to_values(states[:, block.inputs]) for block in self.blocks])

    def to_states(self, values: Array) -> Array:
        return self._merge_columns([block.to_states(values[:, block.inputs]) for block in self.blocks])

    def resample_states(self, states: Array, fixed_mask: Array, seed: int, sign: int = 1) -> Array:
        """For one `seed`, the noise does not depend on `fixed_mask`, so differences between draws have low variance."""
        block_arrays = []
        for block_index, block in enumerate(self.blocks):
            block_states, block_mask = states[:, block.inputs], fixed_mask[list(block.inputs)]
            block_arrays.append(
                block_states
                if block_mask.all()
                else block.resample_states(block_states, block_mask, np.random.default_rng([seed, block_index]), sign)
            )
        return self._merge_columns(block_arrays)

    def sample_states(self, row_count: int, seed: int) -> Array:
        return self.resample_states(np.zeros((row_count, self.dimension)), np.zeros(self.dimension, bool), seed)

    def _merge_columns(self, block_arrays: Sequence[Array]) -> Array:
        return np.hstack(block_arrays)[:, self._column_order]

    @cached_property
    def _column_order(self) -> Array:
        return np.argsort([k for block in self.blocks for k in block.inputs])

    @cached_property
    def groups(self) -> list[tuple[int, ...]]:
        """The smallest sets of inputs that are independent of each other."""
        from scipy.sparse.csgraph import connected_components  # slow to import

        groups = []
        for block in self.blocks:
            adjacency = block.correlation != 0 if isinstance(block, NormalBlock) else np.ones((len(block.inputs),) * 2)
            labels = connected_components(adjacency, directed=False)[1]
            groups += [tuple(np.array(block.inputs)[labels == label].tolist()) for label in np.unique(labels)]
        return groups

    def build_quadrature(self, group: tuple[int, ...]) -> tuple[Array, Array]:
        """Return the nodes and weights of `group`, which is one of `groups`."""
        block = next(block for block in self.blocks if group[0] in block.inputs)
        if isinstance(block, NormalBlock):
            indices = [block.inputs.index(k) for k in group]
            block = NormalBlock(
                group, block.correlation[indices][:, indices], block.quantiles[indices], block.discrete[indices]
            )
        return block.build_quadrature()
