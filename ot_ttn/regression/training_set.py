"""The observations of one target on a subset of the rows, with their features."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ot_ttn.arrays import Array
from ot_ttn.bases import Basis
from ot_ttn.observations import DerivativeObservations, Observations, ValueObservations
from ot_ttn.observations.derivatives import NEGLIGIBLE_FACTOR
from ot_ttn.observations.interface import MonotoneTransform
from ot_ttn.regression.problem import Problem
from ot_ttn.tensor import Tree


@dataclass(frozen=True)
class SharedStructure:
    """A tree over all the inputs and a basis choice for each, imposed on targets that will share one network."""

    tree: Tree
    choices: tuple[int, ...]


@dataclass(frozen=True)
class Subset:
    """The column `target` of y without the rows in the range `holdout`, on at most `max_count` observations."""

    target: int
    holdout: tuple[int, int] = (0, 0)
    max_count: int | None = None
    structure: SharedStructure | None = None

    def take_first(self, count: int) -> Subset:
        return replace(self, max_count=min(count, self.max_count or count))


class TrainingSet:
    """The `observations` of a subset: its values first, then any other kind. The target has mean 0 and variance 1.

    Flat arrays have one entry for each observation. `evaluation_indices` gives the value that each one goes with.
    Those of equal `cluster_indices` would predict each other, so a score leaves them out together.
    """

    def __init__(self, problem: Problem, subset: Subset) -> None:
        self.problem, self.subset, self.dictionaries = problem, subset, problem.dictionaries
        self.options = problem.options
        if subset.structure is not None:
            self.options = replace(problem.options, tree=subset.structure.tree)
        weights = problem.get_weights(subset.target)
        available_rows = np.delete(np.arange(len(problem.x)), slice(*subset.holdout))
        rows = available_rows[weights[available_rows] > 0][: subset.max_count]
        self.values = ValueObservations(np.ascontiguousarray(problem.x[rows].T), problem.y[rows, subset.target])
        self.observations: list[Observations] = [self.values]
        self.evaluation_indices = np.arange(len(rows))
        if problem.gradients is not None and len(rows) != subset.max_count:
            self._add_derivatives(problem.gradients, rows)
        self.weights = weights[rows][self.evaluation_indices]
        self.weights /= self.weights.mean()
        clusters = rows if problem.cluster_labels is None else problem.cluster_labels[rows]
        self.cluster_indices = np.unique(clusters, return_inverse=True)[1][self.evaluation_indices]
        self.sqrt_weights = np.sqrt(self.weights)
        self.is_value = self._get_support(())
        self._features: dict[tuple[int, int], Array] = {}

    def __len__(self) -> int:
        return len(self.is_value)

    @property
    def value_count(self) -> int:
        return len(self.values.y)

    @cached_property
    def values_only(self) -> TrainingSet:
        return self.take_first(self.value_count)

    def take_first(self, count: int) -> TrainingSet:
        return self if count >= len(self) else TrainingSet(self.problem, self.subset.take_first(count))

    def move_to_points(self, x: Array) -> TrainingSet:
        """Return a copy whose features are those of the values at x (rows, inputs)."""
        moved = copy.copy(self)
        moved.values = ValueObservations(np.ascontiguousarray(x.T), np.zeros(len(x)))
        moved.observations, moved.is_value, moved._features = [moved.values], np.ones(len(x), bool), {}
        return moved

    def apply_transform(self, transform: MonotoneTransform | None) -> Array:
        """Return the observations of `transform(y)`."""
        return np.concatenate([kind.apply_transform(transform) for kind in self.observations])

    def convert_residuals(self, residuals: Array, transform: MonotoneTransform | None) -> Array:
        """Return the `residuals` of `transform(y)` on the scale of y."""
        if transform is None:
            return residuals
        pieces = np.split(residuals, np.cumsum([len(kind.y) for kind in self.observations]))
        pairs = zip(self.observations, pieces, strict=False)
        return np.concatenate([kind.convert_residuals(piece, transform) for kind, piece in pairs])

    def centre_values(self, table: Array) -> tuple[Array, Array]:
        """Return the mean of the values in `table` (..., observations), and `table` less that constant."""
        mean = table @ (self.weights * self.is_value) / (self.weights @ self.is_value)
        return mean, table - np.multiply.outer(mean, self.is_value)

    def compute_rms(self, residuals: Array) -> float:
        return float(np.sqrt(self.weights @ residuals**2 / len(self)))

    def get_features(self, inputs: Sequence[int], choices: Sequence[int]) -> list[Array]:
        """Return the features (features, observations) of each input of a function of `inputs` alone."""
        tables = [self.get_input_features(k, choice) for k, choice in zip(inputs, choices, strict=True)]
        if len(self.observations) > 1:
            tables[0] = tables[0] * np.where(self._get_support(inputs), 1, NEGLIGIBLE_FACTOR)
        return tables

    def get_input_features(self, input_index: int, choice: int) -> Array:
        if (key := (input_index, choice)) not in self._features:
            self._features[key] = self._evaluate_basis(input_index, self.dictionaries[input_index][choice])
        return self._features[key]

    def compute_screening_features(self, choices: Sequence[int]) -> list[Array]:
        """Return the features of all the inputs; in a high-dimensional problem, only the first few of each."""
        if not self.problem.is_high_dimensional:
            return self.get_features(range(len(choices)), choices)
        return [self._evaluate_basis(k, self.dictionaries[k].get_screening_basis(c)) for k, c in enumerate(choices)]

    def get_levels(self, inputs: Sequence[int], choices: Sequence[int]) -> list[Array]:
        """Return the level, such as the degree, of each feature."""
        return [self.dictionaries[k][choice].levels for k, choice in zip(inputs, choices, strict=True)]

    def get_default_choices(self) -> tuple[int, ...]:
        if self.subset.structure is not None:
            return self.subset.structure.choices
        return tuple(dictionary.default_choice for dictionary in self.dictionaries)

    def _add_derivatives(self, gradients: Array, rows: Array) -> None:
        values, target, max_count = self.values, self.subset.target, self.subset.max_count
        indices, inputs = np.nonzero(np.isfinite(gradients[rows, :, target]))
        # In this order, any first few derivatives are spread over the rows and the inputs.
        order = np.argsort((inputs - indices) % len(values.columns), kind="stable")[
            : max_count and max_count - len(rows)
        ]
        indices, inputs = indices[order], inputs[order]
        if len(order):
            derivatives = gradients[rows[indices], inputs, target]
            steps = self.problem.derivative_steps[rows[indices], inputs]
            self.observations.append(
                DerivativeObservations(values.columns[:, indices], values.y[indices], inputs, derivatives, steps)
            )
            self.evaluation_indices = np.append(self.evaluation_indices, indices)

    def _get_support(self, inputs: Sequence[int]) -> Array:
        return np.concatenate([kind.get_support(inputs) for kind in self.observations])

    def _evaluate_basis(self, input_index: int, basis: Basis) -> Array:
        return np.hstack([kind.evaluate_factors(input_index, basis) for kind in self.observations])
