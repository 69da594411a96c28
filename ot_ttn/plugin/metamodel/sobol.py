"""Sensitivity indices of a result."""

from typing import Any

import openturns as ot

from ot_ttn import storage
from ot_ttn.plugin.functions import create_named_point
from ot_ttn.plugin.inputs.arguments import read_confidence_level, read_index, read_indices
from ot_ttn.plugin.metamodel.index_analysis import IndexAnalysis
from ot_ttn.plugin.metamodel.result import TreeTensorResult
from ot_ttn.plugin.report.summary import Summary, render_html, render_text

Output = int | str


class TreeTensorSobolIndices:
    """The Sobol' indices and Shapley effects of a metamodel, under any input distribution.

    They are exact for independent inputs and between independent blocks. Elsewhere they are sampled. The first-order
    and total indices are Var E[Y | Xi] and E Var[Y | the rest], over Var Y. A missing distribution is inferred.
    Inputs and outputs may be given by index or by name. An output that is constant has no indices.
    """

    def __init__(self, result: TreeTensorResult) -> None:
        if not isinstance(result, TreeTensorResult):
            raise TypeError(f"expected a TreeTensorResult, not a {type(result).__name__}")
        self._result, self._data, self._analysis = result, result.training, IndexAnalysis(result)

    def getSobolIndex(self, i: Any, marginalIndex: Output = 0) -> float:
        """The first-order index of an input; for a list of inputs, the index of their pure interaction."""
        group = self._read_group(i)
        if len(group) == 1:
            return float(self._analysis.compute_sobol(self._read_output(marginalIndex))[0, group[0]])
        return self._analysis.compute_interaction(group, group, self._read_output(marginalIndex))

    def getSobolTotalIndex(self, i: Any, marginalIndex: Output = 0) -> float:
        """The total index of an input; for a list of inputs, that of all the interactions that contain them all."""
        group = self._read_group(i)
        if len(group) == 1:
            return float(self._analysis.compute_sobol(self._read_output(marginalIndex))[1, group[0]])
        return self._analysis.compute_interaction(group, None, self._read_output(marginalIndex))

    def getSobolGroupedIndex(self, variableIndices: Any, marginalIndex: Output = 0) -> float:
        """The fraction of the variance that a group of inputs explains by itself."""
        return self._analysis.compute_interaction(
            [], self._read_group(variableIndices), self._read_output(marginalIndex)
        )

    def getSobolGroupedTotalIndex(self, variableIndices: Any, marginalIndex: Output = 0) -> float:
        """The fraction of the variance that involves any input of a group."""
        others = set(range(len(self._data.input_names))) - set(self._read_group(variableIndices))
        return 1 - self._analysis.compute_interaction([], others, self._read_output(marginalIndex))

    def getShapleyEffect(self, i: int | str, marginalIndex: Output = 0) -> float:
        """An input's fraction of the variance when each interaction is split equally among its inputs."""
        return float(self._analysis.compute_shapley(self._read_output(marginalIndex))[self._read_input(i)])

    def getFirstOrderIndices(self, marginalIndex: Output = 0) -> ot.Point:
        """The first-order index of every input."""
        return create_named_point(
            self._analysis.compute_sobol(self._read_output(marginalIndex))[0], self._data.input_names
        )

    def getTotalOrderIndices(self, marginalIndex: Output = 0) -> ot.Point:
        """The total index of every input."""
        return create_named_point(
            self._analysis.compute_sobol(self._read_output(marginalIndex))[1], self._data.input_names
        )

    def getShapleyEffects(self, marginalIndex: Output = 0) -> ot.Point:
        """The Shapley effect of every input. They add up to 1."""
        return create_named_point(
            self._analysis.compute_shapley(self._read_output(marginalIndex)), self._data.input_names
        )

    def getAggregatedFirstOrderIndices(self) -> ot.Point:
        """The first-order indices, averaged over the outputs.

        With `output_weights`, or for a field, each output counts by its variance times its weight.
        """
        return create_named_point(self._analysis.compute_sobol(None)[0], self._data.input_names)

    def getAggregatedTotalOrderIndices(self) -> ot.Point:
        """The total indices, averaged likewise."""
        return create_named_point(self._analysis.compute_sobol(None)[1], self._data.input_names)

    def getAggregatedShapleyEffects(self) -> ot.Point:
        """The Shapley effects, averaged likewise."""
        return create_named_point(self._analysis.compute_shapley(None), self._data.input_names)

    def getSobolIndexInterval(self, i: int | str, marginalIndex: Output = 0, level: float = 0.95) -> ot.Interval:
        """An interval that contains the true function's first-order index with about this probability or more."""
        bounds = self._analysis.compute_sobol_intervals(self._read_output(marginalIndex), read_confidence_level(level))
        return ot.Interval(*bounds[:, 0, self._read_input(i)].tolist())

    def getSobolTotalIndexInterval(self, i: int | str, marginalIndex: Output = 0, level: float = 0.95) -> ot.Interval:
        """The same for a total index."""
        bounds = self._analysis.compute_sobol_intervals(self._read_output(marginalIndex), read_confidence_level(level))
        return ot.Interval(*bounds[:, 1, self._read_input(i)].tolist())

    def getShapleyEffectInterval(self, i: int | str, marginalIndex: Output = 0, level: float = 0.95) -> ot.Interval:
        """The same for a Shapley effect."""
        output = self._read_output(marginalIndex)
        bounds = self._analysis.compute_shapley_intervals(output, read_confidence_level(level))
        return ot.Interval(*bounds[:, self._read_input(i)].tolist())

    def getSamplingError(self, marginalIndex: Output = 0) -> float:
        """The largest standard error of an output's indices and Shapley effects: 0 where all are exact."""
        return self._analysis.compute_sampling_error(self._read_output(marginalIndex))

    def getResult(self) -> TreeTensorResult:
        """The result that the indices describe."""
        return self._result

    def draw(self, marginalIndex: Output | None = None) -> ot.Graph:
        """The first-order and total indices of an output, with their 95 % intervals. By default, of a whole field."""
        if marginalIndex is None and self._data.is_field:
            return self._analysis.draw_indices(None)
        return self._analysis.draw_indices(self._read_output(marginalIndex or 0))

    def drawAlongOutputs(self, total: bool = True) -> ot.Graph:
        """Each input's total or first-order index from output to output; for a field on a line, along that line."""
        return self._analysis.draw_along_outputs(total)

    def __repr__(self) -> str:
        return render_text(self.summary())

    def _repr_html_(self) -> str:
        return render_html(self.summary())

    def __reduce__(self) -> tuple[Any, ...]:
        return storage.reduce_object("indices", None, self._result)

    def _read_input(self, index: Any) -> int:
        return read_index(index, self._data.input_names, "input")

    def _read_group(self, indices: Any) -> list[int]:
        return read_indices(indices, self._data.input_names, "input")

    def _read_output(self, index: Output) -> int:
        output = read_index(index, self._data.output_names, "output")
        self._analysis.check_defined(output)
        return output

    def summary(self, intervals: bool = False) -> Summary:
        """What `print` shows: a table for each output, unless they make a field, and one for them all."""
        return self._analysis.summarize(intervals)


storage.register_reader("indices")(lambda _, result: TreeTensorSobolIndices(result))
