"""The sensitivity indices of a fit as arrays, graphs and tables. An output of None stands for all outputs, pooled."""

import math
from collections.abc import Callable, Collection, Hashable
from functools import partial

import numpy as np
import openturns as ot

from ot_ttn.arrays import MIN_SCALE, Array, limit_blas_threads
from ot_ttn.plugin.metamodel.fit_analysis import FitAnalysis
from ot_ttn.plugin.report import graphs
from ot_ttn.plugin.report.summary import Summary, build_truncated_table
from ot_ttn.sensitivity.indices import ExactIndices

_ROUND_OFF = 1e-13  # a smaller std, relative to that of the data plus the network's own mean, counts as 0
_MAX_DRAWN_OUTPUT_COUNT = 2000


class IndexAnalysis:
    """Raises ValueError if the variance is infinite, or if every output is constant."""

    def __init__(self, analysis: FitAnalysis) -> None:
        statistics = analysis.statistics
        statistics.check_finite_moment(2)
        self._analysis, self._data = analysis, analysis.training
        self._cache: dict[Hashable, Array] = {}
        with limit_blas_threads():
            self._indices = statistics.indices
            self._variances = self._indices.variances
        scales = self._data.output_stds
        if isinstance(self._indices, ExactIndices):
            offsets = np.concatenate([submodel.offset for submodel in statistics.product_moments.flattened.submodels])
            scales = scales + np.abs(np.concatenate([anova.mean for anova in self._indices.anovas]) - offsets)
        min_stds = _ROUND_OFF * scales + MIN_SCALE / 10
        self._is_defined = (self._data.output_stds > 0) & (np.sqrt(self._variances) > min_stds)
        if not self._is_defined.any():
            self.check_defined(0)

    def check_defined(self, output: int) -> None:
        if not self._is_defined[output]:
            name = self._data.output_names[output]
            raise ValueError(f"the indices of {name!r} are undefined: its metamodel is constant, of variance 0")

    def compute_sobol(self, output: int | None) -> Array:
        """Return shape (first-order and total, inputs)."""
        return self._estimate_sobol(output)[0]

    def compute_shapley(self, output: int | None) -> Array:
        """Return shape (inputs,)."""
        return self._estimate_shapley(output)[0]

    def compute_interaction(self, required: Collection[int], allowed: Collection[int] | None, output: int) -> float:
        """Return the variance fraction of the interactions that contain `required` and lie within `allowed`."""
        with limit_blas_threads():
            return float(self._indices.compute_interaction(required, allowed, self._compute_weights(output))[0])

    def compute_sampling_error(self, output: int | None) -> float:
        return float(max(self._estimate_sobol(output)[1].max(), self._estimate_shapley(output)[1].max()))

    def compute_sobol_intervals(self, output: int, level: float) -> Array:
        """Return shape (lower and upper, first-order and total, inputs)."""
        intervals = self._analysis.intervals
        if not isinstance(self._indices, ExactIndices):
            return intervals.compute_sampled_index_intervals(self._estimate_sobol(output), output, level)
        anova = self._indices.anovas[self._analysis.fit.surrogate.output_locations[output][0]]
        compute = partial(intervals.compute_sobol_intervals, self.compute_sobol(output), anova, output, level)
        return self._compute_cached(("sobol intervals", output, level), compute)

    def compute_shapley_intervals(self, output: int, level: float) -> Array:
        """Return shape (lower and upper, inputs)."""
        intervals = self._analysis.intervals
        if not isinstance(self._indices, ExactIndices):
            return intervals.compute_sampled_index_intervals(self._estimate_shapley(output), output, level)
        margins = self.compute_sobol_intervals(output, level) - self.compute_sobol(output)
        compute = partial(intervals.compute_shapley_intervals, self.compute_shapley(output), margins, output, level)
        return self._compute_cached(("shapley intervals", output, level), compute)

    def draw_indices(self, output: int | None) -> ot.Graph:
        intervals = None
        if output is not None:
            self.check_defined(output)
            intervals = self.compute_sobol_intervals(output, 0.95)
        title = self._data.get_output_title(output)
        return graphs.draw_indices(self.compute_sobol(output), intervals, self._data.input_names, title)

    def draw_along_outputs(self, is_total: bool) -> ot.Graph:
        data, outputs = self._data, np.flatnonzero(self._is_defined)
        outputs = outputs[:: math.ceil(len(outputs) / _MAX_DRAWN_OUTPUT_COUNT)]
        pooled_indices = self.compute_sobol(None)[int(is_total)]
        inputs = np.sort(np.argsort(-pooled_indices, kind="stable")[: graphs.MAX_CURVE_COUNT])
        with limit_blas_threads():
            rows = self._indices.compute_indices_by_output(inputs.tolist(), outputs.tolist(), is_total)
        positions, axis_title = data.get_output_axis()
        curves = [
            (data.input_names[k], np.column_stack([positions[outputs], row]))
            for k, row in zip(inputs, rows, strict=True)
        ]
        kind = "Total" if is_total else "First-order"
        graph = graphs.draw_curves(curves, f"{kind} Sobol' indices", axis_title, "index")
        if not data.is_field:
            graphs.label_x_positions(graph, data.output_names)
        return graph

    def summarize(self, with_intervals: bool) -> Summary:
        data, facts = self._data, []
        outputs: list[int | None] = [] if data.is_field else [*np.flatnonzero(self._is_defined).tolist()]
        if len(outputs) != 1:
            outputs.append(None)
        headings = ["first order", "total", "Shapley"]
        if not data.is_independent:
            headings[:2] = "Var E[Y | Xi] / Var Y", "E Var[Y | the rest] / Var Y"
            error = max(map(self.compute_sampling_error, outputs))
            source = "learned from the rows" if data.distribution is None else "given"
            facts = [("input distribution", f"{source}, with dependence"), ("sampling error", f"{error:.1g} at most")]
        tables = []
        for output in outputs:
            cells = self._format_indices(output, with_intervals)
            order = np.argsort(-self.compute_shapley(output), kind="stable")
            rows = ([data.input_names[k], *cells[k]] for k in order)
            tables.append(build_truncated_table([data.get_output_title(output), *headings], rows, len(order)))
        return Summary("Sensitivity indices", facts, tables)

    def _format_indices(self, output: int | None, with_intervals: bool) -> list[list[str]]:
        """Return for each input its first-order index, its total index and its Shapley effect."""
        values = np.vstack([self.compute_sobol(output), self.compute_shapley(output)]).T
        cells = [[f"{value:.4f}" for value in row] for row in values]
        if with_intervals and output is not None:
            shapley_bounds = self.compute_shapley_intervals(output, 0.95)[:, None]
            lower, upper = np.hstack([self.compute_sobol_intervals(output, 0.95), shapley_bounds])
            for k, kind in np.ndindex(values.shape):
                cells[k][kind] += f" ({lower[kind, k]:.3f} to {upper[kind, k]:.3f})"
        return cells

    def _estimate_sobol(self, output: int | None) -> Array:
        """Return the indices, stacked with their standard errors."""
        return self._compute_cached(
            ("sobol", output), lambda: self._indices.compute_sobol(self._compute_weights(output))
        )

    def _estimate_shapley(self, output: int | None) -> Array:
        """Return the effects, stacked with their standard errors."""
        return self._compute_cached(
            ("shapley", output), lambda: self._indices.compute_shapley(self._compute_weights(output))
        )

    def _compute_cached(self, key: Hashable, compute: Callable[[], Array]) -> Array:
        if key not in self._cache:
            with limit_blas_threads():
                self._cache[key] = compute()
        return self._cache[key]

    def _compute_weights(self, output: int | None) -> Array:
        """Return the weights (outputs,) on the variances that select one output, or that pool them all."""
        weights, is_defined = np.zeros(len(self._variances)), self._is_defined
        if output is not None:
            weights[output] = 1
        elif self._data.output_weights is None:
            weights[is_defined] = 1 / self._variances[is_defined]
        else:
            weights[is_defined] = self._data.output_weights[is_defined]
        if not weights.any():
            raise ValueError("the aggregated indices are undefined: every output that has a weight is constant")
        return weights
