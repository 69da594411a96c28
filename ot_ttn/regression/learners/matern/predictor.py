"""The features of a Matern process, and its posterior mean."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ot_ttn.arrays import Array
from ot_ttn.bases import Basis
from ot_ttn.gaussian_process.kernels import compute_matern_derivative_sums, compute_matern_grid_sums
from ot_ttn.model.grid import Grid
from ot_ttn.model.link import Link
from ot_ttn.regression.basis_dictionary import BasisDictionary
from ot_ttn.regression.learners.matern.config import CONFIG


@dataclass(frozen=True, eq=False)
class FeatureMap:
    """A few orthonormal functions of mean 0 of each of the `inputs`, side by side.

    For each function, `input_positions` has the position of its input and `levels` its degree less one. The functions
    of an unordered input are all of level 0, so they favour no order.
    """

    inputs: tuple[int, ...]
    variables: tuple[Basis, ...]
    whitenings: tuple[Array, ...]
    input_positions: Array
    levels: Array

    @staticmethod
    def build(
        dictionaries: Sequence[BasisDictionary], inputs: Sequence[int], choices: Sequence[int] = ()
    ) -> FeatureMap:
        """Use the variables of these choices of bases, or of the default ones."""
        variables, whitenings, levels = [], [], []
        for k, choice in zip(inputs, choices or [dictionaries[k].default_choice for k in inputs], strict=True):
            dictionary, marginal = dictionaries[k], dictionaries[k].marginal
            basis = dictionary.natural_splines if dictionary.is_unordered else dictionary[choice].take_first(2)
            variables.append(basis.combine_functions(np.eye(len(basis))[:, 1:]))
            table = _expand_variables(variables[-1], marginal.nodes, not dictionary.is_unordered)
            whitenings.append(np.linalg.inv(np.linalg.qr((table * np.sqrt(marginal.weights)).T, mode="r"))[:, 1:])
            levels.append(np.zeros(len(table) - 1, int) if dictionary.is_unordered else np.arange(len(table) - 1))
        positions = np.repeat(np.arange(len(inputs)), list(map(len, levels)))
        return FeatureMap(tuple(inputs), tuple(variables), tuple(whitenings), positions, np.concatenate(levels))

    def __call__(self, x: Array) -> Array:
        """Return the features (rows, functions) at x (rows, all inputs)."""
        pieces = zip(x.T[list(self.inputs)], self.variables, self.whitenings, strict=True)
        return np.vstack([w.T @ _expand_variables(z, column, len(w) > len(z) + 1) for column, z, w in pieces]).T

    def evaluate_grid(self, grid: Grid) -> tuple[Array, Array]:
        """Return what each point and each setting adds to the features of a row."""
        mask = grid.is_point_input[list(self.inputs)][self.input_positions]
        points, settings = np.split(self(np.vstack([grid.points, grid.settings])), [len(grid.points)])
        return np.where(mask, points, 0), np.where(mask, 0, settings)


@dataclass(frozen=True, eq=False)
class MaternPredictor:
    """The posterior mean, on the scale of its `link`.

    With f the features, it is offset + exp(f amplitude) (f trend + the sum over the `centres` of `weights` times
    1 plus the kernel at f embedding). `derivative_weights` (centres, axes) likewise multiply the kernel's derivatives
    by the centres.
    """

    features: FeatureMap
    embedding: Array
    centres: Array
    weights: Array
    trend: Array
    amplitude: Array
    offset: float
    smoothness: int
    link: Link
    derivative_weights: Array | None = None
    candidate: None = None

    @property
    def inputs(self) -> tuple[int, ...]:
        return self.features.inputs

    def evaluate_latent(self, grid: Grid, cache: dict[Any, Any]) -> Array:
        key = self.inputs, tuple(variable.map for variable in self.features.variables)
        if key not in cache:
            cache[key] = self.features.evaluate_grid(grid)
        point_features, setting_features = cache[key]

        def evaluate_linear(coefficients: Array) -> Array:
            return np.add.outer(point_features @ coefficients, setting_features @ coefficients)

        points, shifts = point_features @ self.embedding, setting_features @ self.embedding
        values = evaluate_linear(self.trend) + self.weights.sum()
        values += compute_matern_grid_sums(points, shifts, self.centres, self.weights, self.smoothness)
        if self.derivative_weights is not None:
            for column, shift in zip(values.T, shifts, strict=True):
                column += compute_matern_derivative_sums(points + shift, self.centres, self.derivative_weights)
        return (self.offset + np.exp(evaluate_linear(self.amplitude)) * values).ravel()


def _expand_variables(variables: Basis, x: Array, has_powers: bool) -> Array:
    """Return 1, the variables, then a square and a cube that level off in the tails: shape (functions, rows)."""
    z = variables(x)
    if not has_powers:
        return np.vstack([np.ones(len(x)), z])
    bounded = CONFIG.feature_bound * np.tanh(z[0] / CONFIG.feature_bound)
    return np.vstack([np.ones(len(x)), z, bounded * bounded, bounded * bounded * bounded])
