"""The printed summary of a result."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from ot_ttn.data.gaps import Gap, InteractionGap, compute_gap_mass
from ot_ttn.model import TreeFunction
from ot_ttn.model.alignment import Alignment
from ot_ttn.model.link import Link
from ot_ttn.plugin.inputs.labels import get_labels_by_name
from ot_ttn.plugin.inputs.training import APPROXIMATE, LOST, Training
from ot_ttn.plugin.metamodel.fit_analysis import FitAnalysis
from ot_ttn.plugin.report.summary import MAX_TABLE_ROW_COUNT, Summary, build_truncated_table
from ot_ttn.uncertainty.conformal import compute_undetected_probability
from ot_ttn.uncertainty.failure_gap import FailureGap

_MAX_LISTED_TREE_COUNT, _MAX_LISTED_RANGE_COUNT = 3, 4
_FIDELITY_NOTES = {
    APPROXIMATE: "A marginal could not be serialized: since the result was saved, a histogram approximates it.",
    LOST: "The copula could not be serialized, and was not saved. The moments were computed before saving.",
}


def summarize_fit(analysis: FitAnalysis) -> Summary:
    data, submodels = analysis.training, analysis.fit.surrogate.submodels
    input_count, output_count = len(data.input_names), len(data.output_names)
    complexity = sum(submodel.network.complexity for submodel in submodels)
    facts = [
        ("data", f"{len(data.x)} rows, {_format_count(input_count, 'input')}, {_format_count(output_count, 'output')}"),
        *_describe_extra_data(data),
        ("input distribution", _describe_distribution(analysis)),
        ("complexity", f"{complexity} entries on {_format_count(len(submodels), 'tree')}"),
        *_describe_submodels(data, submodels),
        *_describe_field_errors(analysis),
        ("stop reason", analysis.fit.stop_reason),
        ("seed", str(analysis.seed)),
    ]
    input_rows = ([name, _describe_bases(submodels, k)] for k, name in enumerate(data.input_names))
    tables = [_build_output_table(analysis), build_truncated_table(["input", "features"], input_rows, input_count)]
    notes = [*_generate_gap_notes(analysis), *_generate_data_notes(analysis), *_generate_resolution_notes(analysis)]
    return Summary("Tree tensor metamodel", facts, tables, notes)


def describe_gap(gap: Gap, names: Sequence[str]) -> str:
    if isinstance(gap, FailureGap):
        names = [*names, "the predicted output"]
        ranges = [_describe_range(names[k], *ends) for k, ends in zip(gap.inputs, gap.cuts, strict=True)]
        location = f" with {' and '.join(ranges)}" if ranges else ""
        size = f"about {100 * gap.mass:.2g} %" if gap.mass > 1e-4 else "under 0.01 %"
        runs = _format_count(gap.run_count, "failed run")
        return f"a region where the simulator fails, around {runs}{location}: a gap of {size} of the distribution"
    if isinstance(gap, InteractionGap):
        inputs = ", ".join(names[k] for k in gap.inputs[:MAX_TABLE_ROW_COUNT])
        return f"no row that moves two of {inputs}: no interaction was seen"
    if len(gap.inputs) > 1:
        location = f"{', '.join(names[k] for k in gap.inputs)} depart from their dependence in the design"
    else:
        ends = np.concatenate([[-np.inf], gap.cuts[0], [np.inf]])
        name, cells = names[gap.inputs[0]], np.flatnonzero(gap.is_empty)
        ranges = [_describe_range(name, ends[cell], ends[cell + 1]) for cell in cells[:_MAX_LISTED_RANGE_COUNT]]
        location = " or ".join(ranges)
        if len(cells) > _MAX_LISTED_RANGE_COUNT:
            location += " and so on"
    return f"no row where {location}: a gap of {100 * gap.mass:.0f} % of the distribution"


def _describe_distribution(analysis: FitAnalysis) -> str:
    if analysis.training.distribution is None:
        return "inferred from the rows; the moments are averages over the rows"
    if not analysis.statistics.is_exact:
        return "given; the moments are sampled"
    if any(submodel.outer for submodel in analysis.fit.surrogate.submodels):
        return "given; the moments are exact to a tenth of the error"
    return "given; the moments are exact"


def _build_output_table(analysis: FitAnalysis) -> list[Sequence[str]]:
    names, statistics, errors = analysis.training.output_names, analysis.statistics, analysis.uncertainty.errors
    means, stds = statistics.mean, np.sqrt(statistics.variances)
    if statistics.find_heavy_tailed_inputs(1):
        means = np.full(len(names), np.nan)
    if statistics.find_heavy_tailed_inputs(2):
        stds = np.full(len(names), np.inf)
    step = math.ceil(len(names) / MAX_TABLE_ROW_COUNT) if analysis.training.is_field else 1
    rows = ([names[k], f"{errors[k]:.3g}", f"{means[k]:.6g}", f"{stds[k]:.6g}"] for k in range(0, len(names), step))
    return build_truncated_table(["output", "relative error", "mean", "standard deviation"], rows, len(names))


def _describe_extra_data(data: Training) -> Iterator[tuple[str, str]]:
    if data.gradients is not None:
        yield "gradients", _format_count(int(np.isfinite(data.gradients).sum()), "derivative")
    if data.low_fidelity_data is not None:
        yield "low-fidelity data", _format_count(len(data.low_fidelity_data[0]), "run")
    if missing_count := int(np.isnan(data.y).sum()):
        yield "missing", f"{_format_count(missing_count, 'value')} of weight 0"


def _describe_submodels(data: Training, submodels: Sequence[TreeFunction]) -> Iterator[tuple[str, str]]:
    first_output = 0
    for submodel in submodels[:_MAX_LISTED_TREE_COUNT]:
        if submodel.outputs == 1:
            title = data.get_output_title(first_output)
        elif submodel.outputs == data.y.shape[1]:
            title = data.get_output_title(None)
        else:
            title = f"{data.get_output_title(first_output)} and more"
        yield f"tree of {title}", _describe_tree(submodel, data.input_names)
        if isinstance(submodel.outer, Alignment):
            warp = "shifted" if submodel.outer.centre is None else "stretched"
            yield f"curves of {title}", f"{warp} by the network's first value"
        elif submodel.outer is not None:
            yield f"link of {title}", _describe_link(submodel.outer)
        first_output += submodel.outputs


def _describe_field_errors(analysis: FitAnalysis) -> Iterator[tuple[str, str]]:
    data, uncertainty = analysis.training, analysis.uncertainty
    if data.is_field:
        rmse = uncertainty.errors * data.output_stds
        worst = int((uncertainty.errors if data.output_weights is None else rmse).argmax())
        yield "overall error", f"{uncertainty.pool_errors(data.compute_pooling_weights(None)):.3g}"
        yield "worst output", f"{data.output_names[worst]}, with a root mean square error of {rmse[worst]:.3g}"


def _generate_gap_notes(analysis: FitAnalysis) -> Iterator[str]:
    if not analysis.gaps:
        return
    for gap in analysis.gaps[:MAX_TABLE_ROW_COUNT]:
        yield f"The design has {describe_gap(gap, analysis.training.input_names)}."
    mass = compute_gap_mass(analysis.gaps)
    note = f"The design does not cover {100 * mass:.0f} % of the distribution. The metamodel extrapolates there"
    if analysis.uncertainty.errors.min() ** 2 > 0.999 * mass:
        note += ", and the relative error counts one standard deviation for it"
    yield f"{note}."


def _generate_data_notes(analysis: FitAnalysis) -> Iterator[str]:
    data = analysis.training
    for name, labels in get_labels_by_name(data.labels, data.input_names).items():
        yield f"The labels of {name} are numbered from 0: {', '.join(labels)}."
    if not data.is_independent:
        yield f"Indices and conditional expectations are sampled where needed: {data.dependence_reason}."
    if count := len(data.excluded_rows):
        rows = ", ".join(map(str, data.excluded_rows[:MAX_TABLE_ROW_COUNT]))
        suffix = " ..." if count > MAX_TABLE_ROW_COUNT else ""
        yield f"{_format_count(count, 'row')} of weight 0 left out: {rows}{suffix}."
    if failures := analysis.fit.report.failures:
        yield f"{_format_count(len(failures), 'trial')} failed, the first with {failures[0].error}"
    if data.distribution_fidelity in _FIDELITY_NOTES:
        yield _FIDELITY_NOTES[data.distribution_fidelity]


def _generate_resolution_notes(analysis: FitAnalysis) -> Iterator[str]:
    """Yield what the rows are too sparse to detect."""
    data, uncertainty = analysis.training, analysis.uncertainty
    if not analysis.is_validated or not uncertainty.errors.any():
        return
    percentage = 100 * compute_undetected_probability(len(data.x))
    yield f"A feature that holds under {percentage:.2g} % of the distribution may have fallen between the rows."
    if uncertainty.gridded_inputs:
        names = ", ".join(data.input_names[k] for k in uncertainty.gridded_inputs[:MAX_TABLE_ROW_COUNT])
        yield f"The rows hold few levels of {names}. The error counts what lies between, unless no level hints at it."


def _describe_range(name: str, low: float, high: float) -> str:
    if np.isinf(low):
        return f"{name} < {high:.4g}"
    return f"{name} > {low:.4g}" if np.isinf(high) else f"{low:.4g} < {name} < {high:.4g}"


def _describe_tree(submodel: TreeFunction, names: Sequence[str]) -> str:
    """Return nested groups, each followed by its rank."""
    tree, ranks = submodel.network.tree, submodel.network.ranks
    if tree.dimension > 2 * MAX_TABLE_ROW_COUNT:
        return f"{_format_count(len(submodel.active_inputs), 'active input')}, ranks up to {max(ranks)}"
    texts = [f"{name}:{rank}" for name, rank in zip(names, ranks, strict=False)]
    for node in tree.interior:
        texts.append(f"({', '.join(texts[child] for child in tree.children[node])}):{ranks[node]}")
    return texts[-1]


def _describe_link(link: Link) -> str:
    transformation = f"the power {link.power:.2g}" if abs(link.power) >= 0.005 else "the logarithm"
    text = f"the network gives {transformation} of the distance {'above' if link.unit > 0 else 'below'} {link.pole:.6g}"
    if np.isfinite(link.lower):
        text += f", with a lower bound of {link.lower:.6g}"
    if np.isfinite(link.upper):
        text += f", with an upper bound of {link.upper:.6g}"
    return text


def _describe_bases(submodels: Sequence[TreeFunction], input_index: int) -> str:
    largest = max((submodel.bases[input_index] for submodel in submodels), key=len)
    if len(largest) == 1:
        return "none: no effect"
    prefix = "up to " if len(submodels) > 1 else ""
    return f"{prefix}{len(largest)} {largest.name}"


def _format_count(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"
