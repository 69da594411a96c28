"""The HTML report of a study. A section that raises ValueError ends with that error's message."""

import math
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ot_ttn.arrays import Array
from ot_ttn.goals import deserialize_goal
from ot_ttn.plugin.metamodel.description import summarize_fit
from ot_ttn.plugin.metamodel.estimate import TreeTensorEstimate
from ot_ttn.plugin.metamodel.fit_analysis import FitAnalysis, GoalHistory
from ot_ttn.plugin.metamodel.index_analysis import IndexAnalysis
from ot_ttn.plugin.metamodel.result_graphs import draw_main_effects, draw_validation
from ot_ttn.plugin.report.page import Block, render_page
from ot_ttn.plugin.report.summary import MAX_TABLE_ROW_COUNT, Summary, build_truncated_table

_MAX_DRAWN_OUTPUT_COUNT = 6
_MAX_MARGINAL_TEXT_LENGTH = 80


def render_report(analysis: FitAnalysis) -> str:
    data, summary = analysis.training, summarize_fit(analysis)
    outputs = [None] if data.is_field else np.flatnonzero(data.output_stds > 0)[:_MAX_DRAWN_OUTPUT_COUNT].tolist()
    notes = summary.notes if analysis.gaps else ["The design has no gap.", *summary.notes]
    versions = [(name, sys.modules[name].__version__) for name in ("ot_ttn", "openturns", "numpy", "scipy")]

    sections: dict[str, Sequence[Block]] = {"Metamodel": [replace(summary, title="", notes=[])]}
    if analysis.goal_history is not None:
        sections["Goal"] = _collect_blocks(_generate_goal_blocks(analysis, analysis.goal_history))
    sections |= {
        "Data": _collect_blocks(_generate_data_blocks(analysis)),
        "Validation": _collect_blocks(draw_validation(analysis, output) for output in outputs),
        "Gaps and cautions": [Summary("", [], notes=notes)],
        "Moments": _collect_blocks(_generate_moment_blocks(analysis)),
        "Sensitivity": _collect_blocks(_generate_sensitivity_blocks(analysis, outputs)),
        "Main effects": _collect_blocks(draw_main_effects(analysis, output) for output in outputs),
        "Versions": [Summary("", versions)],
    }
    subject = data.get_output_title(None) if data.is_field else ", ".join(data.output_names)
    return render_page(f"Metamodel of {subject}", list(sections.items()))


def _collect_blocks(generator: Iterator[Block]) -> list[Block]:
    blocks: list[Block] = []
    try:
        blocks += generator
    except ValueError as error:
        blocks.append(Summary("", [], notes=[f"Not available: {error}."]))
    return blocks


def _generate_goal_blocks(analysis: FitAnalysis, goal_history: GoalHistory) -> Iterator[Block]:
    estimate = TreeTensorEstimate(analysis, deserialize_goal(goal_history[0]))
    yield replace(estimate.summary(), title="")
    yield estimate.drawHistory()
    yield estimate.drawLimitState()


def _generate_data_blocks(analysis: FitAnalysis) -> Iterator[Block]:
    data, headings = analysis.training, ["minimum", "median", "maximum"]

    def format_input(k: int) -> list[str]:
        row = [data.input_names[k], *_format_range(data.x[:, k])]
        if data.distribution is not None:
            row.append(str(data.distribution.getMarginal(k))[:_MAX_MARGINAL_TEXT_LENGTH])
        return row

    header = ["input", *headings] if data.distribution is None else ["input", *headings, "distribution"]
    tables = [build_truncated_table(header, map(format_input, range(data.x.shape[1])), data.x.shape[1])]
    if not data.is_field:
        rows = ([name, *_format_range(column)] for name, column in zip(data.output_names, data.y.T, strict=True))
        tables.append(build_truncated_table(["output", *headings], rows, data.y.shape[1]))
    yield Summary("", [], tables)


def _format_range(column: Array) -> list[str]:
    return [f"{value:.5g}" for value in np.nanquantile(column, [0, 0.5, 1])]


def _generate_moment_blocks(analysis: FitAnalysis) -> Iterator[Block]:
    names = analysis.training.output_names
    values, (lower, upper) = analysis.compute_moment_intervals(0.95)
    table = [["output", "mean", "standard deviation"]]
    for k in range(0, len(names), math.ceil(len(names) / MAX_TABLE_ROW_COUNT)):
        triples = zip(values[:, k], lower[:, k], upper[:, k], strict=True)
        table.append([names[k], *(f"{value:.5g} ({low:.5g} to {high:.5g})" for value, low, high in triples)])
    yield Summary("With 95 % intervals", [], [table])


def _generate_sensitivity_blocks(analysis: FitAnalysis, outputs: Sequence[int | None]) -> Iterator[Block]:
    indices, is_field = IndexAnalysis(analysis), analysis.training.is_field
    yield replace(indices.summarize(with_intervals=True), title="" if is_field else "With 95 % intervals")
    yield from map(indices.draw_indices, outputs)
    if is_field:
        yield indices.draw_along_outputs(is_total=True)
