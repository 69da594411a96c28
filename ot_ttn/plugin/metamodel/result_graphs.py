"""The graphs of a result that need computation. An output of None stands for a whole field."""

import numpy as np
import openturns as ot

from ot_ttn.arrays import limit_blas_threads
from ot_ttn.plugin.metamodel.fit_analysis import FitAnalysis
from ot_ttn.plugin.report import graphs

_MAX_PANEL_COUNT = 9
_MIN_SOBOL_INDEX = 0.005  # of an input that gets a panel
_CURVE_POINT_COUNT = 41


def draw_validation(analysis: FitAnalysis, output: int | None) -> ot.Graph:
    analysis.check_validated()
    data, rows = analysis.training, analysis.fit.held_out.rows
    row_weights, output_weights = data.weights[rows], data.compute_pooling_weights(output)
    observed, predicted = data.y[rows], analysis.uncertainty.predict_held_out_rows()
    is_observed = np.isfinite(observed)
    squared_errors = row_weights @ np.where(is_observed, observed - predicted, 0) ** 2 / (row_weights @ is_observed)
    q2 = 1 - output_weights @ squared_errors / (output_weights @ data.output_stds**2 or np.inf)
    drawn = np.ix_(is_observed[:, output_weights > 0].any(axis=1), output_weights > 0)
    return graphs.draw_validation(observed[drawn], predicted[drawn], data.get_output_title(output), q2, len(data.x))


def draw_main_effects(analysis: FitAnalysis, output: int | None) -> ot.GridLayout:
    statistics, weights = analysis.statistics, analysis.training.compute_pooling_weights(output)
    with limit_blas_threads():
        first_order = statistics.indices.compute_sobol(weights)[0, 0] if weights @ statistics.variances else np.ones(1)
        panel_count = np.clip(np.sum(first_order > _MIN_SOBOL_INDEX), 1, _MAX_PANEL_COUNT)
        inputs = np.argsort(-first_order, kind="stable")[:panel_count].tolist()
        if output is None:
            return graphs.arrange_panels([_draw_field_effect(analysis, k) for k in inputs], "Main effects")
        panels = [_draw_output_effect(analysis, k, output) for k in inputs]
        return graphs.arrange_panels(panels, "Main effects, with 95 % bands")


def _draw_field_effect(analysis: FitAnalysis, input_index: int) -> ot.Graph:
    """Draw the mean field given each label of an input, or given a low, a middle and a high value of it."""
    data = analysis.training
    marginal, labels = data.marginals[input_index], data.labels and data.labels[input_index]
    if labels:
        values = marginal.nodes[: graphs.MAX_CURVE_COUNT]
        legends = [labels[int(value)] for value in values]
    else:
        values = np.unique(marginal.quantile(np.array([0.05, 0.5, 0.95])))
        legends = [f"{value:.3g}" for value in values]
    positions, axis_title = data.get_output_axis()
    curves = [
        (f"{data.input_names[input_index]} = {legend}", np.column_stack([positions, field]))
        for legend, field in zip(legends, analysis.statistics.compute_main_effect(input_index, values), strict=True)
    ]
    return graphs.draw_curves(curves, "", axis_title, data.get_output_title(None))


def _draw_output_effect(analysis: FitAnalysis, input_index: int, output: int) -> ot.Graph:
    data = analysis.training
    marginal, labels = data.marginals[input_index], data.labels and data.labels[input_index]
    is_discrete = marginal.is_discrete and len(marginal.nodes) <= _CURVE_POINT_COUNT
    if is_discrete:
        values = marginal.nodes
    else:
        ends = marginal.quantile(np.array([0.005, 0.995]))
        if data.distribution is None:
            ends = ends.clip(data.x[:, input_index].min(), data.x[:, input_index].max())
        values = np.linspace(ends[0], ends[1], _CURVE_POINT_COUNT)
    means = analysis.statistics.compute_main_effect(input_index, values)[:, output]
    widths = analysis.intervals.compute_main_effect_widths(input_index, values, output, 0.95)
    name = data.input_names[input_index]
    graph = graphs.draw_effect(values, means, widths, name, data.get_output_title(output), is_discrete)
    if labels:
        graphs.label_x_positions(graph, labels)
    return graph
