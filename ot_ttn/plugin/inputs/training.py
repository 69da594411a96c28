"""The validated rows, names and input distribution of a regression, shared by the algorithm and its result."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import openturns as ot

from ot_ttn.arrays import MIN_SCALE, Array, limit_blas_threads
from ot_ttn.bases import Marginal
from ot_ttn.data.columns import compute_stds, infer_marginals
from ot_ttn.data.dependence import find_dependent_columns
from ot_ttn.plugin.inputs.labels import Labels, select_labels
from ot_ttn.plugin.inputs.levels import InputLevels, match_levels
from ot_ttn.plugin.inputs.marginals import (
    build_independent_distribution,
    is_independent,
    read_distribution,
    tabulate_marginals,
)
from ot_ttn.plugin.inputs.tables import Table, format_row_indices, get_user_names
from ot_ttn.regression import Options, Problem

_MAX_LISTED_OUTPUT_COUNT = 20
_DEPENDENCE_SIGNIFICANCE_LEVEL = 0.01  # of the test on the rows, if no distribution is given
EXACT, APPROXIMATE, LOST = "exact", "approximate", "lost"  # values of `Training.distribution_fidelity`


@dataclass(frozen=True, eq=False)
class FieldLayout:
    """A mesh, and the names of the field's components. Outputs run over the components, vertex after vertex."""

    vertices: Array
    simplices: Array
    coordinates: tuple[str, ...]
    components: tuple[str, ...]

    def build_mesh(self) -> ot.Mesh:
        vertices = ot.Sample(self.vertices)
        vertices.setDescription(list(self.coordinates))
        return ot.Mesh(vertices, self.simplices.tolist()) if len(self.simplices) else ot.Mesh(vertices)


@dataclass(frozen=True, eq=False)
class Training:
    """Finite rows x (rows, inputs) and y (rows, outputs) with positive weights, and the user's description of them.

    Attributes
    ----------
    distribution : None if none was given.
    excluded_rows : the indices of the user's rows that had weight 0.
    distribution_fidelity : how accurately a file stored `distribution`.
    marginals_override, dependent_columns_override : the values that the fit used, which are not inferred again.
    entry_weights : (rows, outputs) factors on `weights`. y is NaN where they are 0.
    gradients : (rows, inputs, outputs), with NaN where unknown.
    low_fidelity_data : the x and y of a cheaper model.
    failed_x : (count, inputs), the points at which the simulator failed.
    is_failure_unsafe : whether such a point counts as inside the region of a goal.
    is_adaptive : whether an active study chose the rows and measured the error, so that no design gaps are sought.
    """

    x: Array
    y: Array
    weights: Array
    input_names: tuple[str, ...]
    output_names: tuple[str, ...]
    distribution: ot.Distribution | None = None
    output_weights: Array | None = None
    layout: FieldLayout | None = None
    excluded_rows: Array = field(default_factory=lambda: np.empty(0, dtype=int))
    distribution_fidelity: str = EXACT
    marginals_override: tuple[Marginal, ...] | None = None
    dependent_columns_override: tuple[int, ...] | None = None
    labels: Labels | None = None
    entry_weights: Array | None = None
    gradients: Array | None = None
    low_fidelity_data: tuple[Array, Array] | None = None
    failed_x: Array | None = None
    is_failure_unsafe: bool = False
    is_adaptive: bool = False

    @cached_property
    def design(self) -> tuple[Array, Array]:
        """The input rows and weights, low-fidelity ones included, from which a missing distribution is inferred."""
        if self.low_fidelity_data is None:
            return self.x, self.weights
        x = np.unique(np.vstack([self.x, self.low_fidelity_data[0]]), axis=0)
        return x, np.ones(len(x))

    @cached_property
    def output_stds(self) -> Array:
        """The standard deviation of each output over the rows; exactly 0 for a constant one."""
        return compute_stds(self.y, self.weights)

    @cached_property
    def marginals(self) -> tuple[Marginal, ...]:
        """The marginals of the distribution, or else those inferred from the rows."""
        if self.marginals_override is not None:
            return self.marginals_override
        if self.distribution is not None:
            return tabulate_marginals(self.distribution)
        x, weights = self.design
        marginals = list(infer_marginals(x, weights))
        for k in self.unordered_inputs:
            marginals[k] = Marginal.discrete(x[:, k], weights)
        return tuple(marginals)

    @cached_property
    def unordered_inputs(self) -> tuple[int, ...]:
        return tuple(k for k, column_labels in enumerate(self.labels or ()) if column_labels is not None)

    @cached_property
    def dependent_columns(self) -> tuple[int, ...]:
        """Some columns that are dependent in the rows."""
        if self.dependent_columns_override is not None:
            return self.dependent_columns_override
        with limit_blas_threads():
            return find_dependent_columns(*self.design, _DEPENDENCE_SIGNIFICANCE_LEVEL)

    @cached_property
    def dependence_reason(self) -> str:
        """Why the inputs cannot be taken as independent; empty if they can."""
        if self.distribution is not None:
            if self.distribution_fidelity != LOST and is_independent(self.distribution):
                return ""
            return "the given distribution has dependent inputs"
        if not self.dependent_columns:
            return ""
        names = ", ".join(self.input_names[k] for k in self.dependent_columns[:10])
        return f"no distribution was given, and the columns {names} are dependent"

    @property
    def is_independent(self) -> bool:
        return not self.dependence_reason

    @cached_property
    def is_continuous(self) -> Array:
        """For each input, whether it may take values between those of the rows. Inferred integer codes may not."""
        if self.distribution is not None:
            return np.array([not self.distribution.getMarginal(k).isDiscrete() for k in range(len(self.marginals))])
        mask = []
        for k, marginal in enumerate(self.marginals):
            is_integer = marginal.is_discrete and (marginal.nodes % 1 == 0).all()
            is_code = is_integer and 1 in np.diff(marginal.nodes)
            mask.append(not is_code and k not in self.unordered_inputs)
        return np.array(mask)

    @cached_property
    def input_levels(self) -> tuple[InputLevels, ...]:
        """The levels of each unordered input, except numeric categories that have a continuous marginal."""
        input_levels = []
        for k, labels in enumerate(self.labels or ()):
            if labels is None or self.is_continuous[k]:
                continue
            nodes, observed = self.marginals[k].nodes, np.unique(self.design[0][:, k])
            unobserved = nodes[~match_levels(nodes, observed)]
            input_levels.append(
                InputLevels(k, self.input_names[k], labels, tuple(observed.tolist()), tuple(unobserved.tolist()))
            )
        return tuple(input_levels)

    def check_levels(self, x: Array) -> None:
        """Refuse rows of x (rows, inputs) that are off the levels of an unordered input, or of a given marginal."""
        for levels in self.input_levels:
            levels.check_values(x[:, levels.column_index])
        if self.distribution is not None:
            discrete_inputs = np.flatnonzero(~self.is_continuous).tolist()
            check_support(Table(x, self.input_names), self.distribution, np.ones(len(x), bool), discrete_inputs)

    def build_distribution(self) -> ot.Distribution:
        """Return a copy of `distribution`; else the product of the marginals, or the empirical one if dependent."""
        if self.distribution_fidelity == LOST:
            raise ValueError(
                "the file has no input distribution: save() cannot serialize a copula defined in Python. "
                "Use pickle to keep it"
            )
        if self.distribution_fidelity == APPROXIMATE:
            warnings.warn("save() could not serialize a marginal: the file holds its histogram instead", stacklevel=3)
        if self.distribution is not None:
            return read_distribution(self.distribution)
        if self.is_independent:
            inferred = build_independent_distribution(self.marginals)
        else:
            inferred = ot.Distribution(ot.FiniteDiscreteDistribution(ot.Sample(self.x), ot.Point(self.weights)))
        inferred.setDescription(list(self.input_names))
        return inferred

    def build_problem(self, options: Options) -> Problem:
        gradients = self.gradients
        if gradients is not None:
            gradients = np.where([[marginal.is_discrete] for marginal in self.marginals], np.nan, gradients)
        return Problem(
            self.x,
            self.y,
            self.weights,
            self.marginals,
            self.output_weights,
            options,
            self.distribution is None,
            self.is_independent,
            self._output_positions,
            entry_weights=self.entry_weights,
            gradients=gradients,
            unordered_inputs=tuple(k for k in self.unordered_inputs if self.marginals[k].is_discrete),
        )

    @property
    def _output_positions(self) -> Array | None:
        """The abscissa of each output, if they may form a curve. Outputs without a mesh may."""
        if self.layout is None:
            return np.arange(float(self.y.shape[1]))
        is_curve = self.layout.vertices.shape[1] == len(self.layout.components) == 1
        return self.layout.vertices[:, 0] if is_curve else None

    @property
    def is_field(self) -> bool:
        """Whether the outputs are shown together: they lie on a mesh, or are too many to list."""
        return self.layout is not None or self.y.shape[1] > _MAX_LISTED_OUTPUT_COUNT

    def compute_pooling_weights(self, output: int | None) -> Array:
        """Return weights (outputs,) on squared values, which select `output`, or pool all outputs if it is None."""
        if output is not None:
            return np.eye(1, self.y.shape[1], output)[0]
        if self.output_weights is not None:
            return self.output_weights
        return 1 / np.where(self.output_stds > MIN_SCALE, self.output_stds, np.inf) ** 2

    def get_output_title(self, output: int | None) -> str:
        if output is not None:
            return self.output_names[output]
        return "all outputs" if self.layout is None else f"the field {', '.join(self.layout.components)}"

    def get_output_axis(self) -> tuple[Array, str]:
        """Return the abscissa of each output in a graph, and the title of that axis."""
        if self.layout is None or (positions := self._output_positions) is None:
            return np.arange(float(self.y.shape[1])), "output"
        return positions, (get_user_names(self.layout.coordinates) or ["position on the mesh"])[0]

    def select_inputs(self, inputs: Sequence[int]) -> Training:
        """If there is no distribution and the inputs are independent, the result has that of their marginals."""
        inputs = list(inputs)
        marginals, names = tuple(self.marginals[k] for k in inputs), tuple(self.input_names[k] for k in inputs)
        distribution = None
        if self.distribution is not None:
            distribution = self.distribution.getMarginal(inputs)
        elif self.is_independent:
            distribution = build_independent_distribution(marginals)
        if distribution is not None:
            distribution.setDescription(list(names))
        return replace(
            self,
            x=self.x[:, inputs],
            input_names=names,
            distribution=distribution,
            marginals_override=marginals,
            dependent_columns_override=None,
            labels=select_labels(self.labels, inputs),
            gradients=None,
            low_fidelity_data=None,
            failed_x=None,
            is_adaptive=False,
        )

    def select_outputs(self, outputs: Sequence[int]) -> Training:
        outputs, low_fidelity = list(outputs), self.low_fidelity_data
        return replace(
            self,
            y=self.y[:, outputs],
            output_names=tuple(self.output_names[k] for k in outputs),
            output_weights=None if self.output_weights is None else self.output_weights[outputs],
            layout=None,
            entry_weights=None if self.entry_weights is None else self.entry_weights[:, outputs],
            gradients=None if self.gradients is None else self.gradients[..., outputs],
            low_fidelity_data=None if low_fidelity is None else (low_fidelity[0], low_fidelity[1][:, outputs]),
        )


def check_support(
    table: Table, distribution: ot.Distribution, row_mask: Array, columns: Sequence[int] | None = None, label: str = "X"
) -> None:
    """Refuse rows outside the distribution's bounds or off its atoms, by more than the round-off of a float32."""
    for k in range(table.values.shape[1]) if columns is None else columns:
        column, marginal = table.values[:, k], distribution.getMarginal(k)
        extent = marginal.getRange()
        ends = np.array([extent.getLowerBound()[0], extent.getUpperBound()[0]])
        tolerance = max(
            1e-9 * (ends[1] - ends[0]), min(1e-7 * np.abs(ends).max(), 1e-3 * (ends[1] - ends[0]) or np.inf)
        )
        low = ends[0] if extent.getFiniteLowerBound()[0] else -np.inf
        high = ends[1] if extent.getFiniteUpperBound()[0] else np.inf
        is_outside = (column < low - tolerance) | (column > high + tolerance)
        if marginal.isDiscrete():
            atoms = np.sort(np.array(marginal.getSupport())[:, 0])
            nearest = atoms[np.searchsorted((atoms[1:] + atoms[:-1]) / 2, column)]
            is_within_atoms = (atoms[0] <= column) & (column <= atoms[-1])  # OpenTURNS omits the atoms of far tails
            is_outside |= is_within_atoms & (np.abs(column - nearest) > tolerance)
        if (is_outside := is_outside & row_mask).any():
            support = f"atoms in [{low:g}, {high:g}]" if marginal.isDiscrete() else f"[{low:g}, {high:g}]"
            location = f"{table.describe_column(k)} at {format_row_indices(is_outside)}"
            raise ValueError(
                f"{label} is outside the distribution's support in {location}: "
                f"the first such value is {float(column[is_outside][0])!r}, and the support is {support}"
            )
