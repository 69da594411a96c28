"""The ensemble of each target: cross-validate the learners, continue the useful ones on all the rows, and stack."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ot_ttn.arrays import Array
from ot_ttn.data.folds import Block, Span
from ot_ttn.regression.compression import find_shared_structure
from ot_ttn.regression.config import CONFIG, EXACT_ERROR
from ot_ttn.regression.cross_validation import cross_validate
from ot_ttn.regression.ensemble import Ensemble
from ot_ttn.regression.learners import LEARNERS, Task
from ot_ttn.regression.network.candidate import Candidate
from ot_ttn.regression.output_encoding import OutputEncoding
from ot_ttn.regression.problem import Problem, Step
from ot_ttn.regression.screening import Models, group_members, rank_models, search_learners, select_learners
from ot_ttn.regression.stacking import CrossValidationResiduals, stack_models
from ot_ttn.regression.training_set import Subset
from ot_ttn.search import Search


@dataclass(frozen=True, eq=False)
class TargetState:
    """The learners that are still useful, with their `states`; and their `networks`, the last stage's best first."""

    states: dict[str, list[Any]]
    residuals: CrossValidationResiduals | None
    networks: list[Candidate]


@dataclass(frozen=True, eq=False)
class TargetFit:
    """`other_names` are the learners in the ensemble whose models are no networks."""

    ensemble: Ensemble
    fold_ensembles: Sequence[Ensemble]
    other_names: list[str]
    steps: tuple[Step, ...]
    state: TargetState


def fit_target(
    task: Task, names: list[str], blocks: Sequence[Block], start: TargetState | None = None, is_thorough: bool = True
) -> Search[TargetFit | None]:
    """Fit one target with the learners `names`; or, if there are no `blocks`, continue from `start`."""
    fold_ensembles, steps = list[Ensemble](), tuple[Step, ...]()
    if blocks:
        if (validation := (yield from cross_validate(task, names, blocks, is_thorough))) is None:
            return None
        start = _build_state(validation.models, validation.learner_names, validation.residuals)
        fold_ensembles, steps = validation.fold_ensembles, _get_steps(validation.models)
    names, residuals = (list(start.states), start.residuals) if start else (names, None)
    learners, effort = [each for each in LEARNERS if each.name in names], task.problem.options.effort
    attempts = {each.name: range(min(each.count_searches(task.data), effort)) for each in learners}
    models = yield from search_learners(task, attempts, start.states if start else None)
    if not models:
        return None
    members = group_members(models)
    ensemble, weights = stack_models(task.data, members, residuals)
    selected, reserves = select_learners(task, names, {name: members[name][0].error for name in members}, weights)
    other_names = [name for name in members if weights[name] and members[name][0].predictor.candidate is None]
    state = _build_state(models, [name for name in names if name in (*selected, *reserves)], residuals)
    return TargetFit(ensemble, fold_ensembles, other_names, steps + _get_steps(models), state)


def fit_targets(
    problem: Problem,
    encoding: OutputEncoding,
    blocks: Sequence[Block],
    start: TargetState | None,
    holdout: Span = (0, 0),
) -> Search[list[TargetFit] | None]:
    """Fit the first target freely, then the next ones like it, for as long as they lower the error."""
    fractions, names = encoding.variance_fractions, [learner.name for learner in LEARNERS]
    if not len(fractions):
        return []
    subset, tolerance = Subset(encoding.first_target, holdout), EXACT_ERROR if problem.options.ranks is None else 0
    if (first := (yield from fit_target(Task(problem, subset, tolerance), names, blocks, start))) is None:
        return None
    fits, training_y = [first], np.delete(problem.y, slice(*holdout), 0)
    fractions = encoding.calibrate_fractions(training_y, first.ensemble).variance_fractions
    if len(fractions) > 1 and first.other_names:  # the search for networks is the costly one
        names = [names[0], *first.other_names]
    elif len(fractions) > 1 and not problem.is_high_dimensional:  # every search would carry all the inputs
        subset = replace(subset, structure=find_shared_structure(problem, first.ensemble))
    while batch := _select_next_targets(fractions, [fit.ensemble.error for fit in fits]):
        tasks = [Task(problem, replace(subset, target=subset.target + k), tolerance) for k, tolerance in batch.items()]
        if None in (results := (yield [fit_target(task, names, blocks, None, False) for task in tasks])):
            return None
        fits += results
    return fits


def select_encoding(
    problem: Problem, outputs: Array, encodings: list[OutputEncoding], blocks: Sequence[Block]
) -> Search[OutputEncoding]:
    """Return the encoding whose targets, fitted without the first block, best predict its `outputs`."""
    if len(encodings) == 1:
        return encodings[0]
    holdout = blocks[0][0], blocks[0][-1]
    results = yield [fit_targets(problem, encoding, [], None, holdout) for encoding in encodings]
    rows, errors = slice(*holdout), np.full(len(encodings), np.inf)
    for k, fits in enumerate(results):
        if fits:
            predictions = encodings[k].decode(np.column_stack([fit.ensemble(problem.x[rows]) for fit in fits]))
            squares = problem.weights[rows] @ np.nan_to_num(predictions - outputs[rows]) ** 2
            errors[k] = np.average(squares, weights=problem.output_weights)
    return encodings[np.argmin(errors)]


def _select_next_targets(fractions: Array, errors: list[float]) -> dict[int, float]:
    """Return the next targets that could lower the group's error, each with its tolerance."""
    count, size = len(errors), CONFIG.component_batch_size
    if count > size and min(errors[-size:]) > CONFIG.unpredictable_error:
        return {}
    square = CONFIG.component_tolerance**2 * max(fractions[:count] @ np.minimum(errors, 1) ** 2, EXACT_ERROR**2)
    targets = [k for k in range(count, len(fractions))[:size] if fractions[k:].sum() >= square]
    return {k: max(np.sqrt(square / fractions[k]), EXACT_ERROR) for k in targets}


def _build_state(models: Models, names: list[str], residuals: CrossValidationResiduals | None) -> TargetState:
    ranked = {name: rank_models(models, name) for name in names}
    networks = [model.predictor.candidate for each in reversed(ranked.values()) for model in each]
    states = {name: [model.state for model in each] for name, each in ranked.items()}
    return TargetState(states, residuals, [network for network in networks if network])


def _get_steps(models: Models) -> tuple[Step, ...]:
    """Return the path of the best model that has one."""
    return min((model for model in models if model.steps), key=lambda model: model.error).steps
