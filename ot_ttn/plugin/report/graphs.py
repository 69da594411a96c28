"""Graphs of trees, search paths, validations and sensitivity indices, as `ot.Graph`s."""

import math
from collections.abc import Sequence

import numpy as np
import openturns as ot

from ot_ttn.arrays import Array
from ot_ttn.tensor import Tree

BLUE, ORANGE, GREY, RED, PALE = "#1f77b4", "#ff7f0e", "#7f7f7f", "#d62728", "#c6dbef"
MAX_CURVE_COUNT = 10
_MAX_INPUT_COUNT = 30
_MAX_POINT_COUNT = 2000
_MIN_ERROR = 1e-16


def escape_label(name: str) -> str:
    """Escape the dollar signs that Matplotlib would read as a formula."""
    return name.replace("$", r"\$")


def draw_tree(tree: Tree, ranks: Sequence[int], names: Sequence[str], title: str) -> ot.Graph:
    """Draw a dimension tree, with the rank of each node but the root on the edge above it, and the leaves' names."""
    positions = np.zeros((len(tree), 2))
    pending, leaf_count = [tree.root], 0
    while pending:
        node = pending.pop()
        pending.extend(reversed(tree.children[node]))
        if not tree.children[node]:
            positions[node, 0], leaf_count = leaf_count, leaf_count + 1
    for node in tree.interior:
        child_positions = positions[list(tree.children[node])]
        positions[node] = (child_positions[0, 0] + child_positions[-1, 0]) / 2, child_positions[:, 1].max() + 1
    positions[:, 1] /= max(1, positions[-1, 1])

    graph = create_graph(title)
    graph.setAxes(False)
    graph.setGrid(False)
    corners = np.column_stack([positions[:-1, 0], positions[list(tree.parents[:-1]), 1]])
    for node, corner in enumerate(corners):
        edge = np.array([positions[node], corner, positions[tree.parents[node]]])
        graph.add(create_curve(edge, GREY, width=min(6.0, 1 + float(np.log2(ranks[node])))))
    graph.add(create_cloud(positions, BLUE))
    size = float(np.clip(16 / leaf_count, 0.4, 1))
    if len(corners):
        middles = (positions[:-1] + corners) / 2 + [0.006 * leaf_count, 0]
        graph.add(_create_text(middles, [str(rank) for rank in ranks[: tree.root]], "right", size, ORANGE))
    is_rotated = _add_names(graph, positions[:leaf_count] - [0, 0.03], names)
    graph.setBoundingBox(ot.Interval([-0.6, -0.4 if is_rotated else -0.12], [leaf_count - 0.4, 1.05]))
    return graph


def draw_search_path(steps: Array, estimate: float, name: str) -> ot.Graph:
    """Draw the score of each step (complexity, score) of a search, and the final error estimate."""
    graph = create_graph(f"Search for {name}", "step", "relative error")
    points = np.column_stack([np.arange(1, len(steps) + 1), steps[:, 1].clip(_MIN_ERROR)])
    if (shown := np.isfinite(points[:, 1])).any():
        graph.add(create_curve(points[shown], BLUE, "ranking score, with the complexity"))
        graph.add(create_cloud(points[shown], BLUE))
        if len(steps) <= 15:
            graph.add(_create_text(points[shown] * [1, 1.15], [f"{size:.0f}" for size in steps[shown, 0]], "top", 0.8))
    level = max(estimate, _MIN_ERROR)
    graph.add(create_curve(np.array([[0.5, level], [len(steps) + 1, level]]), ORANGE, "final error estimate"))
    errors = np.append(points[shown, 1], level)
    graph.setBoundingBox(ot.Interval([0.5, errors.min() / 2], [len(steps) + 1, 5 * errors.max()]))
    graph.setLogScale(ot.GraphImplementation.LOGY)
    graph.setIntegerXTick(True)
    graph.setLegendPosition("upper right")
    return graph


def draw_validation(observed: Array, predicted: Array, name: str, q2: float, row_count: int) -> ot.Graph:
    """`observed` and `predicted` have shape (held-out rows, outputs). `row_count` is that of the training data."""
    score = f"1 - {1 - q2:.1e}" if q2 > 0.9999 else f"{q2:.4f}"
    title = f"Q2 = {score}, on {len(observed)} held-out rows of {row_count}"
    graph = create_graph(title, f"observed {name}", f"predicted {name}")
    is_observed = np.isfinite(observed)
    observed, predicted = observed[is_observed], predicted[is_observed]
    ends = np.array([observed.min(), observed.max()])
    graph.add(create_curve(np.column_stack([ends, ends]), ORANGE))
    # Of a large sample, only the largest residuals and a subsample of the others are drawn.
    order = np.argsort(-np.abs(observed - predicted))
    shown = np.concatenate([order[:_MAX_POINT_COUNT], order[_MAX_POINT_COUNT :: 1 + len(order) // _MAX_POINT_COUNT]])
    graph.add(create_cloud(np.column_stack([observed, predicted])[shown], BLUE, style="bullet"))
    return graph


def draw_indices(indices: Array, intervals: Array | None, names: Sequence[str], output: str) -> ot.Graph:
    """Draw the first-order and total `indices` (2, inputs), the largest on top, with `intervals` (2, 2, inputs)."""
    shown = np.argsort(-indices.max(axis=0), kind="stable")[:_MAX_INPUT_COUNT]
    positions, top = -np.arange(len(shown)), max((indices if intervals is None else intervals).max(), 1e-3)
    suffix = f", the {len(shown)} largest of {len(names)}" if len(shown) < len(names) else ""
    graph = create_graph(
        f"Sobol' indices of {output}{suffix}", "index" if intervals is None else "index, with its 95 % interval"
    )
    for kind, (legend, colour) in enumerate([("first order", BLUE), ("total", ORANGE)]):
        for position, k in zip(positions + 0.18 - 0.36 * kind, shown, strict=True):
            corners = np.column_stack(
                [indices[kind, k] * np.array([0, 1, 1, 0]), position + 0.16 * np.array([-1, -1, 1, 1])]
            )
            graph.add(create_polygon(corners, colour, legend if k == shown[0] else ""))
            if intervals is not None:
                graph.add(
                    create_curve(np.column_stack([intervals[:, kind, k], [position, position]]), "black", width=1)
                )
    size, labels = float(np.clip(18 / len(shown), 0.5, 1)), [_truncate_name(names[k]) for k in shown]
    graph.add(_create_text(np.column_stack([np.full(len(shown), -0.02 * top), positions]), labels, "left", size))
    margin = (0.06 + 0.026 * size * max(map(len, labels))) * top
    graph.setBoundingBox(ot.Interval([-margin, -len(shown) + 0.3], [1.05 * top, 0.7]))
    graph.setTickLocation(ot.GraphImplementation.TICKX)
    graph.setGrid(False)
    graph.setLegendPosition("lower right")
    return graph


def draw_effect(values: Array, means: Array, widths: Array, name: str, output: str, is_discrete: bool) -> ot.Graph:
    """Draw one input's main effect `means` at `values`, with a band of half-widths `widths`."""
    graph, points = create_graph("", name, output), np.column_stack([values, means])
    if is_discrete:
        for value, mean, width in zip(values, means, widths, strict=True):
            graph.add(create_curve(np.array([[value, mean - width], [value, mean + width]]), PALE, width=8))
        graph.add(create_cloud(points, BLUE))
    else:
        graph.add(create_band(values, means - widths, means + widths))
        graph.add(create_curve(points, BLUE))
    return graph


def arrange_panels(panels: Sequence[ot.Graph], title: str = "") -> ot.GridLayout:
    """Only the panels on the left keep the title of their vertical axis."""
    width = int(np.ceil(np.sqrt(len(panels))))
    grid = ot.GridLayout(math.ceil(len(panels) / width), width)
    grid.setTitle(escape_label(title))
    for k, graph in enumerate(panels):
        graph.setYTitle("" if k % width else graph.getYTitle())
        grid.setGraph(k // width, k % width, graph)
    return grid


def label_x_positions(graph: ot.Graph, names: Sequence[str]) -> None:
    """Write names, in place of numbers, under the abscissas 0, 1, 2..."""
    box = graph.getBoundingBox()
    (left, bottom), (right, top) = box.getLowerBound(), box.getUpperBound()
    is_rotated = _add_names(graph, np.column_stack([np.arange(len(names)), np.full(len(names), bottom)]), names)
    graph.setBoundingBox(
        ot.Interval([left - 0.4, bottom - (0.45 if is_rotated else 0.1) * (top - bottom)], [right, top])
    )
    graph.setTickLocation(ot.GraphImplementation.TICKY)


def _truncate_name(name: str) -> str:
    return name if len(name) <= 24 else f"{name[:23]}\N{HORIZONTAL ELLIPSIS}"


def draw_curves(curves: Sequence[tuple[str, Array]], title: str, x_title: str, y_title: str) -> ot.Graph:
    """Draw named curves, each of shape (points, 2)."""
    graph = create_graph(title, x_title, y_title)
    for (name, points), colour in zip(curves, ot.Drawable.BuildDefaultPalette(len(curves)), strict=True):
        legend = f" {name}" if name.startswith("_") else name  # Matplotlib hides legends that start with _
        graph.add(create_curve(points[points[:, 0].argsort()], colour, legend, width=2))
    # The legend gets a margin of its own, so that it hides no curve.
    all_points = np.vstack([points for _, points in curves])
    low, high = all_points.min(axis=0), all_points.max(axis=0)
    spans = np.where(high > low, high - low, 1)
    graph.setBoundingBox(ot.Interval(low - 0.03 * spans, high + [0.3, 0.03] * spans))
    graph.setLegendPosition("center right")
    return graph


def _add_names(graph: ot.Graph, points: Array, names: Sequence[str]) -> bool:
    """Write names under a row of points. Returns whether they had to be rotated."""
    is_rotated = len(names) * max(map(len, names)) > 60
    labels = _create_text(points, names, "right" if is_rotated else "bottom", float(np.clip(24 / len(names), 0.4, 1)))
    labels.setRotation(-90.0 if is_rotated else 0.0)
    graph.add(labels)
    return is_rotated


def create_graph(title: str, x_title: str = "", y_title: str = "") -> ot.Graph:
    return ot.Graph(escape_label(title), escape_label(x_title), escape_label(y_title))


def create_curve(points: Array, colour: str, legend: str = "", width: float = 1.5) -> ot.Curve:
    curve = ot.Curve(ot.Sample(np.ascontiguousarray(points, dtype=float)))
    curve.setColor(colour)
    curve.setLineWidth(width)
    curve.setLegend(escape_label(legend))
    return curve


def create_band(x: Array, lower: Array, upper: Array) -> ot.Polygon:
    return create_polygon(np.column_stack([np.append(x, x[::-1]), np.append(lower, upper[::-1])]), PALE)


def create_polygon(corners: Array, colour: str, legend: str = "") -> ot.Polygon:
    polygon = ot.Polygon(ot.Sample(np.ascontiguousarray(corners, dtype=float)))
    polygon.setColor(colour)
    polygon.setEdgeColor(colour)
    polygon.setLegend(escape_label(legend))
    return polygon


def create_cloud(points: Array, colour: str, legend: str = "", style: str = "fcircle") -> ot.Cloud:
    cloud = ot.Cloud(ot.Sample(np.ascontiguousarray(points, dtype=float)))
    cloud.setColor(colour)
    cloud.setPointStyle(style)
    cloud.setLegend(escape_label(legend))
    return cloud


def _create_text(points: Array, labels: Sequence[str], side: str, size: float, colour: str = "black") -> ot.Text:
    text = ot.Text(
        ot.Sample(np.ascontiguousarray(points, dtype=float)), [escape_label(label) for label in labels], side
    )
    text.setTextSize(size)
    text.setColor(colour)
    return text
