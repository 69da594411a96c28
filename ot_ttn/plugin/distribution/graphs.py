"""Graphs of a learned distribution."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import openturns as ot

from ot_ttn.arrays import Array
from ot_ttn.density import Density
from ot_ttn.density.model import rosenblatt
from ot_ttn.plugin.distribution.callbacks import DensityFunction, compute_pdf, compute_survival
from ot_ttn.plugin.functions import ArrayFunction
from ot_ttn.plugin.report import graphs
from ot_ttn.tensor import Tree


def draw_density_tree(density: Density, names: Sequence[str]) -> ot.Graph:
    """Draw each block's network of highest weight, under a common root if there are several."""
    networks = [block.networks[block.weights.argmax()] for block in density.blocks]
    leaves = [leaf for network in networks for leaf in network.leaves]
    children: dict[int, list[int]] = {-1: []}
    ranks, first_leaf, first_node = {-1: 1}, 0, len(leaves)
    for network in networks:
        tree = network.tree
        node_ids = [node + (first_leaf if node < tree.dimension else first_node) for node in range(len(tree))]
        children |= {node_ids[node]: [node_ids[child] for child in tree.children[node]] for node in tree.interior}
        children[-1].append(node_ids[-1])
        ranks |= dict(zip(node_ids, network.ranks, strict=True))
        first_leaf, first_node = first_leaf + tree.dimension, first_node + len(tree)
    root_node = -1 if len(networks) > 1 else children[-1][0]
    tree, old_names = Tree.renumbered(children, root_node, len(leaves))
    labels = [", ".join(names[column] for column in leaf.columns) for leaf in leaves]
    title = "Network of highest weight" + (
        f", with {ranks[root_node]} states at its root" if root_node >= 0 else " in each block"
    )
    return graphs.draw_tree(tree, [ranks[name] for name in old_names], labels, title)


def draw_marginals(densities: Sequence[Density], sample: Array, names: Sequence[str], tails: bool) -> ot.GridLayout:
    """Draw each of the one-column `densities` against its column of `sample`."""
    panels = [
        (_draw_exceedances if tails else _draw_histogram)(*arguments)
        for arguments in zip(densities, sample.T, names, strict=True)
    ]
    for k, graph in enumerate(panels):
        graph.setLegendPosition("" if k else "lower left" if tails else "upper right")
    return graphs.arrange_panels(panels)


def draw_contours(
    density: Density, names: Sequence[str], lower: Any = None, upper: Any = None, counts: Any = None
) -> ot.Graph:
    """Draw the contours of a density on two columns."""
    if lower is None:
        plot_bounds = np.hstack(
            [rosenblatt.from_normal(density.reduce_to_columns([k]), np.array([[-2.8], [2.8]])) for k in range(2)]
        )
        lower, upper = plot_bounds.tolist()
    function = ArrayFunction(
        DensityFunction(compute_pdf, density), [graphs.escape_label(name) for name in names], ["PDF"]
    )
    graph = function.draw(lower, upper, [129, 129] if counts is None else counts)
    graph.setTitle("PDF")
    return graph


def _draw_histogram(density: Density, x: Array, name: str) -> ot.Graph:
    if (levels := density.levels[0]) is not None:
        graph = graphs.create_graph("", name, "probability")
        unique_values, counts = np.unique(x, return_counts=True)
        graph.add(graphs.create_cloud(np.column_stack([unique_values, counts / len(x)]), graphs.GREY, "data"))
        graph.add(
            graphs.create_cloud(
                np.column_stack([levels, compute_pdf(density, levels[:, None])]), graphs.BLUE, "distribution", "plus"
            )
        )
        return graph
    graph = graphs.create_graph("", name, "density")
    heights, edges = np.histogram(x, int(np.clip(np.sqrt(len(x)), 5, 50)), density=True)
    steps = np.column_stack([np.repeat(edges, 2), np.concatenate([[0], np.repeat(heights, 2), [0]])])
    graph.add(graphs.create_curve(steps, graphs.GREY, "data", 1))
    points = np.linspace(x.min() - np.ptp(x) / 20, x.max() + np.ptp(x) / 20, 400)
    graph.add(
        graphs.create_curve(
            np.column_stack([points, compute_pdf(density, points[:, None])]), graphs.BLUE, "distribution"
        )
    )
    return graph


def _draw_exceedances(density: Density, x: Array, name: str) -> ot.Graph:
    graph = graphs.create_graph("", name, "exceedance probability")
    counts = np.unique(np.geomspace(1, len(x), 200).astype(int))
    empirical = np.column_stack([np.sort(x)[-counts], (counts - 0.5) / len(x)])
    graph.add(graphs.create_cloud(empirical, graphs.GREY, "data", "dot"))
    points = np.linspace(x.min(), x.max() + np.ptp(x) / 4, 400)
    curve = np.column_stack([points, compute_survival(density, points[:, None])])
    graph.add(graphs.create_curve(curve[curve[:, 1] > 0.01 / len(x)], graphs.BLUE, "distribution"))
    graph.setLogScale(ot.GraphImplementation.LOGY)
    return graph
