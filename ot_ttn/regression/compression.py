"""From the ensembles of a group's targets, or any other cheap function, to the one network that is returned."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator

from ot_ttn.arrays import BLOCK_ENTRIES, Array
from ot_ttn.bases import Basis
from ot_ttn.data.columns import is_bounded_at_zero
from ot_ttn.data.draws import draw_latin_hypercube, resample_indices
from ot_ttn.model import TreeFunction
from ot_ttn.model.compression import SAMPLE_SIZE, TargetFunction, Task, TaskGenerator, compress_to_network
from ot_ttn.model.grid import Grid
from ot_ttn.model.link import Link
from ot_ttn.model.pruning import add_inactive_leaves
from ot_ttn.regression.config import CONFIG, EXACT_ERROR, ROUND_OFF, TINY
from ot_ttn.regression.ensemble import Ensemble
from ot_ttn.regression.network.finalization import NetworkPredictor, build_function, compute_trimming_tolerance
from ot_ttn.regression.network.model import NetworkModel
from ot_ttn.regression.output_encoding import OutputEncoding
from ot_ttn.regression.problem import Problem
from ot_ttn.regression.training_set import SharedStructure, Subset, TrainingSet
from ot_ttn.search import Search, Trial
from ot_ttn.tensor import Network, Tree, truncate
from ot_ttn.tensor.factorisations import qr
from ot_ttn.uncertainty.error_estimate import compute_rms_difference

Term = Network | Callable[[Grid], Array]  # some outputs of a network: as they are, or by their values (rows, outputs)
PartialFunction = tuple[Sequence[int], TreeFunction]  # some inputs, and a function of those


def compress_ensembles(
    problem: Problem, encoding: OutputEncoding, ensembles: Sequence[Ensemble]
) -> TaskGenerator[tuple[TreeFunction, Array]]:
    """Return the function from all inputs to the group's outputs, and its distance (outputs,) to the ensembles."""
    bases = [dictionary.get_screening_basis(0).take_first(1) for dictionary in problem.dictionaries]
    if not ensembles:
        network = Network.rank_one(problem.options.tree or Tree.balanced(len(bases)), [np.ones(1)] * len(bases))
        return TreeFunction(tuple(bases), network, encoding.offset, 0 * encoding.offset[None]), 0 * encoding.offset
    rng, data = np.random.default_rng(encoding.first_target), TrainingSet(problem, Subset(encoding.first_target))
    if len(encoding.offset) == 1:
        inputs, function = yield from _compress_output(data, encoding, ensembles[0], rng)
    else:
        inputs, function = yield from _compress_components(data, encoding, ensembles, rng)
    for k, basis in zip(inputs, function.bases, strict=True):
        bases[k] = basis
    function = replace(function, bases=tuple(bases), network=add_inactive_leaves(function.network, inputs, len(bases)))
    x = (
        draw_latin_hypercube(problem.test_marginals, SAMPLE_SIZE, rng)
        if problem.is_independent
        else draw_sample(problem, rng)
    )
    targets = np.column_stack([ensemble(x) for ensemble in ensembles])
    count = int(np.clip(4 * BLOCK_ENTRIES // function.outputs, SAMPLE_SIZE // 8, SAMPLE_SIZE))
    errors = compute_rms_difference(
        lambda rows: function(x[rows]) - encoding.decode(targets[rows]), count, function.outputs
    )
    if len(encoding.offset) == 1:
        function = _clip_to_bound(data, function, encoding, function(x), ensembles[0].error)
    return function, errors


def compress_terms(
    data: TrainingSet,
    terms: Sequence[Term],
    inputs: Sequence[int],
    choices: Sequence[int] | None,
    tree: Tree | None,
    error: float,
    sample: Array,
    magnitudes: Array,
) -> TaskGenerator[TreeFunction]:
    """Return the function of `inputs` whose outputs are those of the `terms`, to a small fraction of `error`.

    Without `choices` of bases, it uses splines if the options allow. The rows of `sample` (count, all inputs) count
    partly in proportion to their `magnitudes`.
    """
    options, dictionaries = data.options, [data.dictionaries[k] for k in inputs]
    if uses_splines := choices is None and options.bases is None and options.max_degree is None:
        bases = [dictionary.natural_splines for dictionary in dictionaries]
    else:
        bases = [d[k] for d, k in zip(dictionaries, choices or [d.default_choice for d in dictionaries], strict=True)]
    tolerance, networks = max(get_loss_fraction(len(inputs)) * error / np.sqrt(len(terms)), ROUND_OFF), list[Network]()
    for term in terms:
        if not isinstance(term, Network):
            function = partial(_evaluate_on_inputs, term, inputs, sample.shape[1])
            marginals = [dictionary.marginal for dictionary in dictionaries]
            target = TargetFunction.from_magnitudes(function, marginals, sample[:, inputs], magnitudes)
            term = yield from compress_to_network(target, bases, tree, tolerance, options.max_rank or CONFIG.max_rank)
        networks.append(term)
        tree = networks[0].tree
    network, tolerance = networks[0], compute_trimming_tolerance(error)
    for other in networks[1:]:
        network = network.stacked(other)
        network = truncate(network, options.max_rank, tolerance / max(network.norm(), tolerance))[0]
    return _restrict_bases(bases, network) if uses_splines else build_function(data, inputs, bases, network, error)


def get_loss_fraction(input_count: int) -> float:
    """Return the fraction of a model's error that compression aims to lose. Few inputs make precision cheap."""
    return float(np.clip(CONFIG.compression_loss_per_input * input_count, *CONFIG.compression_loss_range))


def draw_sample(problem: Problem, rng: Generator) -> Array:
    """Return rows on which compression is judged."""
    if problem.is_independent:
        sample = draw_latin_hypercube(problem.marginals, SAMPLE_SIZE, rng)
    else:
        sample = problem.x[resample_indices(problem.weights, SAMPLE_SIZE, rng)]
    if problem.focus_points is not None:
        sample[::2] = rng.choice(problem.focus_points, SAMPLE_SIZE // 2)
    return sample


def find_shared_structure(problem: Problem, ensemble: Ensemble) -> SharedStructure | None:
    template = _extend_heaviest_network(TrainingSet(problem, Subset(0)), ensemble, range(len(problem.marginals)))
    return SharedStructure(template.network.tree, template.choices) if template else None


def run_as_trials[T](generator: TaskGenerator[T]) -> Search[T | None]:
    results: Any = None
    while results is None or all(result is not None for result in results):
        try:
            tasks = generator.send(results)
        except StopIteration as stop:
            return stop.value
        results = yield [Trial(compress_nodes, (task,), essential=True) for task in tasks]
    return None


def compress_nodes(problem: Problem, rng: Generator, task: Task) -> Any:
    return task(rng)


def _compress_output(
    data: TrainingSet, encoding: OutputEncoding, ensemble: Ensemble, rng: Generator
) -> TaskGenerator[PartialFunction]:
    """Return the ensemble as the link of a network, unless one of its own networks is nearer to it."""
    networks = [member for member in ensemble.members if isinstance(member, NetworkPredictor)]
    candidates: list[PartialFunction] = [(m.inputs, replace(m.function, outer=m.link)) for m in networks]
    losses = np.zeros(1)
    if len(ensemble.members) > 1 or not networks:
        sample, x = draw_sample(data.problem, rng), draw_sample(data.problem, rng)
        magnitudes, values = ensemble.compute_link_derivatives(sample) ** 2, ensemble(x)
        error = min(ensemble.error, 1) / np.sqrt(magnitudes.mean() + TINY)
        for attempt_error in (error, error / 3):
            terms = [(ensemble, ensemble.evaluate_latent, 1.0)]
            inputs, function = yield from _compress_scaled(data, terms, attempt_error, sample, magnitudes)
            candidates.append((inputs, replace(function, outer=ensemble.link)))
            differences = np.abs([each(x[:, columns])[:, 0] - values for columns, each in candidates]) / ensemble.error
            losses = np.sqrt(np.mean(np.minimum(differences, CONFIG.max_counted_loss) ** 2, axis=1))
            has_max_rank = max(function.network.ranks) >= (data.options.max_rank or CONFIG.max_rank)
            if has_max_rank or losses.min() < CONFIG.max_compression_loss:
                break
    inputs, function = candidates[np.argmin(losses)]
    if isinstance(function.outer, Link):
        return inputs, replace(function, outer=function.outer.rescale(encoding.offset[0], encoding.loadings[0, 0]))
    offset, loadings = encoding.decode(function.offset[None])[0], function.loadings @ encoding.loadings
    return inputs, replace(function, offset=offset, loadings=loadings)


def _compress_components(
    data: TrainingSet, encoding: OutputEncoding, ensembles: Sequence[Ensemble], rng: Generator
) -> TaskGenerator[PartialFunction]:
    """Components are joined at their true sizes, so that a truncation weighs them as the outputs do."""
    sample, sizes = draw_sample(data.problem, rng), np.sqrt(encoding.variance_fractions[: len(ensembles)])
    error = float(np.linalg.norm(sizes * [min(ensemble.error, 1) for ensemble in ensembles]))
    functions: list[Callable[[Grid], Array]] = list(ensembles)
    offset, loadings, alignment = encoding.offset.copy(), encoding.loadings[: len(sizes)].copy(), encoding.alignment
    magnitudes, warp, y = np.zeros(len(sample)), ensembles[0], data.values.y
    if alignment is not None and warp.link is not None:  # the warp keeps its link
        is_on_mesh = np.abs(warp(sample) - y.mean()) < np.abs(y - y.mean()).max()
        magnitudes = warp.compute_link_derivatives(sample) ** 2 * is_on_mesh
        functions[0], sizes[0] = warp.evaluate_latent, sizes[0] * np.sqrt(magnitudes.mean())
        alignment = replace(alignment, link=warp.link.rescale(offset[0], loadings[0, 0]))
        offset[0], loadings[0, 0] = 0, 1
    terms = list(zip(ensembles, functions, sizes, strict=True))
    inputs, function = yield from _compress_scaled(data, terms, error, sample, magnitudes)
    return inputs, TreeFunction(function.bases, function.network, offset, loadings / sizes[:, None], alignment)


def _compress_scaled(
    data: TrainingSet,
    targets: Sequence[tuple[Ensemble, Callable[[Grid], Array], float]],
    error: float,
    sample: Array,
    magnitudes: Array,
) -> TaskGenerator[PartialFunction]:
    """For each (ensemble, function, size), an output is the function times the size. The first sets the structure."""
    inputs = sorted({k for ensemble, _, _ in targets for member in ensemble.members for k in member.inputs})
    if data.options.tree is not None or (len(targets) > 1 and not data.problem.is_high_dimensional):
        inputs = list(range(len(data.dictionaries)))
    template, terms = _extend_heaviest_network(data, targets[0][0], inputs), list[Term]()
    choices, tree = (template.choices, template.network.tree) if template else (None, data.options.tree)
    for ensemble, function, size in targets:
        is_network = len(ensemble.members) == 1 and ensemble.link is None
        model = _extend_heaviest_network(data, ensemble, inputs) if is_network and template else None
        if model and (model.choices, model.network.tree) == (choices, tree):
            terms.append(model.move_intercept(0).network * size)
        else:
            terms.append(partial(_evaluate_scaled, function, size))
    return inputs, (yield from compress_terms(data, terms, inputs, choices, tree, error, sample, magnitudes))


def _extend_heaviest_network(data: TrainingSet, ensemble: Ensemble, inputs: Sequence[int]) -> NetworkModel | None:
    """Return the first member with a leaf for each of `inputs`, in order; None unless all members are networks."""
    models = [member.candidate.model for member in ensemble.members if member.candidate]
    if len(models) < len(ensemble.members):
        return None
    choices = {k: data.dictionaries[k].default_choice for k in inputs}
    for model in reversed(models):
        choices |= model.choice_by_input
    return models[0].add_inputs(data, choices).reorder_inputs(inputs)


def _evaluate_scaled(function: Callable[[Grid], Array], size: float, grid: Grid) -> Array:
    return size * function(grid)[:, None]


def _evaluate_on_inputs(function: Callable[[Grid], Array], inputs: Sequence[int], dimension: int, grid: Grid) -> Array:
    """`grid` has only the `inputs`. The function ignores the others, so any column will do for them."""
    columns = np.zeros(dimension, int)
    columns[list(inputs)] = range(len(inputs))
    return function(grid.select_inputs(columns.tolist()))


def _restrict_bases(bases: Sequence[Basis], network: Network) -> TreeFunction:
    """Return the function with no features but the constant and those that each leaf uses."""
    new_bases, leaves = [], []
    for basis, core in zip(bases, network.leaves, strict=True):
        rotation = np.pad(qr(core[1:])[0], ((1, 0), (1, 0))) if len(core) > 1 else np.zeros((1, 1))
        rotation[0, 0] = 1
        new_bases.append(replace(basis.combine_functions(rotation), levels=np.arange(rotation.shape[1])))
        leaves.append(rotation.T @ core)
    return TreeFunction(
        tuple(new_bases), network.with_leaves(leaves), np.zeros(network.outputs), np.eye(network.outputs)
    )


def _clip_to_bound(
    data: TrainingSet, function: TreeFunction, encoding: OutputEncoding, values: Array, error: float
) -> TreeFunction:
    """Clip `function` at a bound that the rows clearly keep to, if its `values` come within its error of it."""
    y, std = encoding.decode(data.values.y[:, None])[:, 0], encoding.loadings[0, 0]
    bound, round_off = 0.0, 10 * ROUND_OFF * std
    if data.values.censoring_bound is not None:
        bound = float(y[data.values.y == data.values.censoring_bound][0])
        bound = 0.0 if abs(bound) < round_off else bound  # the encoding has rounded a true zero
    elif not is_bounded_at_zero(y):
        return function
    side = float(np.sign(y.mean() - bound))
    if isinstance(link := function.outer, Link):
        link = replace(link, pole=bound) if abs(link.pole - bound) < round_off else link
        return replace(function, outer=replace(link, lower=bound) if side > 0 else replace(link, upper=bound))
    if (side * (values - bound)).min() > CONFIG.bound_margin * (error - 2 * EXACT_ERROR) * std:
        return function
    unit = side * std
    offset, loadings = (function.offset - bound) / unit - 1, function.loadings / unit
    return replace(function, offset=offset, loadings=loadings, outer=Link(bound, unit, 1.0))
