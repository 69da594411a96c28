"""Graphs of a goal's estimate."""

import numpy as np
import openturns as ot

from ot_ttn import goals
from ot_ttn.arrays import Array
from ot_ttn.plugin.inputs.training import Training
from ot_ttn.plugin.report.graphs import BLUE, GREY, ORANGE, RED, create_band, create_cloud, create_curve, create_graph

_GRID_SIZE = 120


def draw_history(history: Array, final: Array, title: str, is_logarithmic: bool) -> ot.Graph:
    """`history` (steps, 4) and `final` (4,) hold an evaluation count, an estimate and its two bounds."""
    graph, rows = create_graph(title, "runs", "estimate"), np.vstack([history, final])
    rows[:, 2:].sort(axis=1)
    if not np.isfinite(final).all():  # an infinite bound is drawn well beyond the finite values
        finite = rows[:, 1:][np.isfinite(rows[:, 1:])]
        rows[:, 1:] = rows[:, 1:].clip(finite.min() - 2 * np.ptp(finite), finite.max() + 2 * np.ptp(finite))
    if is_logarithmic:
        rows[:, 1:] = rows[:, 1:].clip(final[1] / 300)
        graph.setLogScale(ot.GraphImplementation.LOGY)
    if len(history) > 1:
        graph.add(create_band(rows[:-1, 0], rows[:-1, 2], rows[:-1, 3]))
        graph.add(create_curve(rows[:-1, :2], BLUE, "while the study ran, with approximate bounds"))
    graph.add(create_curve(np.column_stack([rows[[-1, -1], 0], rows[-1, 2:]]), ORANGE, width=3))
    graph.add(create_cloud(rows[-1:, :2], ORANGE, "final, with its 95 % interval"))
    graph.setLegendPosition("best")
    return graph


def draw_limit_state(
    goal: goals.Goal,
    value: float,
    predictor: goals.Predictor,
    inputs: Array,
    centre: Array,
    points: Array,
    data: Training,
    title: str,
) -> ot.Graph:
    """Draw a slice through the standard normal `centre`, along the two inputs in which the `points` lie farthest out.

    The columns of `centre` and `points` are those of `inputs`.
    """
    if data.x.shape[1] < 2:
        raise ValueError("a limit state is drawn in two inputs, and there is only one")
    anchor, scales, importances = predictor.to_inputs(centre[None])[0], predictor.scales, np.zeros(data.x.shape[1])
    if isinstance(goal, goals.OptimumGoal) or not len(points):
        for k in inputs:
            y = predictor.predict_outputs(np.where(np.arange(len(anchor)) == k, data.x[:50], anchor))
            importances[k] = goal.compute_margins(y, y, scales).std()
    else:
        importances[inputs] = np.mean(points**2, axis=0)
    pair = np.sort(np.argsort(-importances, kind="stable")[:2])
    axes = [
        np.linspace(min(data.x[:, k].min(), anchor[k]), max(data.x[:, k].max(), anchor[k]), _GRID_SIZE) for k in pair
    ]
    x = np.tile(anchor, (_GRID_SIZE**2, 1))
    x[:, pair] = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2)
    margins, observed = (goal.compute_margins(y, y, scales) for y in (predictor.predict_outputs(x), data.y))
    component = goal.components[0]
    limit = 0.0 if isinstance(goal, goals.Event) else value * component.side / scales[component.output]
    levels = np.unique(np.quantile(margins, [0.01, 0.05, 0.2, 0.5])) if isinstance(goal, goals.OptimumGoal) else [limit]

    graph = create_graph(title, *(data.input_names[k] for k in pair))
    contour = ot.Contour(*(ot.Sample(array[:, None].copy()) for array in (*axes, margins)))
    contour.setLevels(list(levels))
    contour.setColor(GREY if isinstance(goal, goals.OptimumGoal) else "black")
    contour.setDrawLabels(False)
    contour.setLegend("the metamodel's levels" if isinstance(goal, goals.OptimumGoal) else "the metamodel's limit")
    graph.add(contour)
    for mask, colour, legend in ((observed >= limit, BLUE, "runs"), (observed < limit, RED, "runs past the limit")):
        if mask.any():
            graph.add(create_cloud(data.x[mask][:, pair], colour, legend))
    if data.failed_x is not None:
        graph.add(create_cloud(data.failed_x[:, pair], "black", "simulator failed", "times"))
    if len(points) and not isinstance(goal, goals.QuantileGoal):
        legend = "optimum" if isinstance(goal, goals.OptimumGoal) else "design points"
        graph.add(create_cloud(predictor.to_inputs(points)[:, pair], ORANGE, legend, "fsquare"))
    graph.setLegendPosition("best")
    return graph
