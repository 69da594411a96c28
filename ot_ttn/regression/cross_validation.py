"""Nested cross-validation. A costly search leaves out a whole block of rows; cheap refits then leave out one fold.

The first block also screens the learners, so that only those that may matter are searched again.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ot_ttn.data.folds import Block, Span
from ot_ttn.regression.config import EXACT_ERROR
from ot_ttn.regression.ensemble import Ensemble, ModelsByLearner, build_ensemble, build_learner_ensembles
from ot_ttn.regression.learners import LEARNERS, SparsePolynomialLearner, Task
from ot_ttn.regression.screening import Models, group_members, rank_models, search_learners, select_learners
from ot_ttn.regression.stacking import CrossValidationResiduals, compute_weights
from ot_ttn.search import Search


@dataclass(frozen=True, eq=False)
class CrossValidation:
    """The learners that remain, their `models` from all blocks, and the stacked ensemble of each fold."""

    learner_names: list[str]
    models: Models
    residuals: CrossValidationResiduals
    fold_ensembles: list[Ensemble]


@dataclass(frozen=True, eq=False)
class _Plan:
    """What screening has decided.

    The learners with `search_counts` are cross-validated. The `sources` only give later stages their starts. The
    `reserves` have no weight so far, but are close enough to be continued on all the rows.
    """

    search_counts: dict[str, int]
    sources: list[str]
    reserves: list[str]


def cross_validate(
    task: Task, names: list[str], blocks: Sequence[Block], is_thorough: bool
) -> Search[CrossValidation | None]:
    """If `is_thorough`, a learner may get several searches for each block."""
    row_weights = task.problem.get_weights(task.subset.target)
    first = int(np.argmax([row_weights[block[0] : block[-1]].any() for block in blocks]))  # that observes the target
    screening_task = replace(_hold_out(task, (blocks[first][0], blocks[first][-1])), is_screening=True)
    # A learner that needs more rows than a block leaves could not be validated.
    names = [each.name for each in LEARNERS if each.name in names and each.supports_data(screening_task.data)]
    if not (screening_models := (yield from search_learners(screening_task, dict.fromkeys(names, (0,))))):
        return None
    screening = _compute_residuals([screening_task], [group_members(screening_models)])
    plan = _plan_searches(task, names, screening, is_thorough)

    # A model that is exact on its own rows and on the held-out ones leaves nothing to search for.
    is_solved = any(
        max(error, screening.scores[name][0]) <= EXACT_ERROR for name, error in screening.compute_errors().items()
    )
    shared_models = screening_models if is_solved else ()
    searches = [
        _search_block(task, blocks, k, plan, screening_models if k == first else shared_models)
        for k in range(len(blocks))
    ]
    if None in (results := (yield searches)):
        return None

    fold_tasks = [_hold_out(task, span) for block in blocks for span in itertools.pairwise(block)]
    fold_members = [members for _, block_members in results for members in block_members]
    residuals = _compute_residuals(fold_tasks, fold_members)
    weights = compute_weights(residuals.residuals, task.problem.options)
    ensembles = [
        build_ensemble(_fill_missing(members, weights), weights, fold.data.values.y)
        for fold, members in zip(fold_tasks, fold_members, strict=True)
    ]
    selected, reserves = select_learners(task, list(plan.search_counts), residuals.compute_errors(), weights)
    names = [name for name in names if name in (*selected, *reserves, *plan.reserves)]
    models = tuple(dict.fromkeys(model for block_models, _ in results for model in block_models))
    return CrossValidation(names, models, residuals, ensembles)


def _plan_searches(task: Task, names: list[str], screening: CrossValidationResiduals, is_thorough: bool) -> _Plan:
    errors, weights = screening.compute_errors(), compute_weights(screening.residuals, task.problem.options)
    names, reserves = select_learners(task, names, errors, weights)
    selected = [learner for learner in LEARNERS if learner.name in names]
    stages = {learner.stage for learner in selected}
    # The best learner of each earlier stage that has lost them all.
    worst_first = sorted((each for each in LEARNERS if each.name in errors), key=lambda each: -errors[each.name])
    sources = {each.stage: each.name for each in worst_first if each.stage < max(stages) and each.stage not in stages}
    counts = {learner.name: learner.count_searches(task.data) if is_thorough else 1 for learner in selected}
    return _Plan(counts, list(sources.values()), reserves)


def _search_block(
    task: Task, blocks: Sequence[Block], index: int, plan: _Plan, done: Models
) -> Search[tuple[Models, list[ModelsByLearner]] | None]:
    """Return the models searched without one block, some of which may be `done`; and the members of each fold."""
    block, done, attempts = blocks[index], tuple(model for model in done if not model.is_preliminary), {}
    for name, count in plan.search_counts.items():
        first = index + len(blocks) if rank_models(done, name) else index
        attempts[name] = range(first, max(count, len(blocks)), len(blocks))
    block_task = replace(_hold_out(task, (block[0], block[-1])), earlier_models=done)
    if not (models := (yield from search_learners(block_task, attempts, sources=() if done else plan.sources))):
        return None
    models = tuple(model for model in models if model.learner_name in (*plan.search_counts, *plan.reserves))
    if len(block) == 2:
        return models, [group_members(models)]
    return models, (yield [_refit_members(_hold_out(task, span), models, plan) for span in itertools.pairwise(block)])


def _refit_members(task: Task, models: Models, plan: _Plan) -> Search[ModelsByLearner]:
    """Where there is no refit, the block's model remains: it has not seen the fold either."""
    members = group_members(models)
    pairs = [
        (each, model) for each in LEARNERS if each.name in plan.search_counts for model in members.get(each.name, ())
    ]
    refits = yield [task.create_trial(learner.refit_model, model.state) for learner, model in pairs]
    return {**members, **group_members(tuple(refit or model for refit, (_, model) in zip(refits, pairs, strict=True)))}


def _compute_residuals(tasks: Sequence[Task], members: Sequence[ModelsByLearner]) -> CrossValidationResiduals:
    """Evaluate the `members` of each task on the rows that it holds out."""
    names = list(dict.fromkeys(name for each in members for name in each))
    residuals, scores = ({name: np.empty(0) for name in names} for _ in range(2))
    for task, task_members in zip(tasks, members, strict=True):
        problem, target, weights = task.problem, task.subset.target, task.problem.get_weights(task.subset.target)
        rows = np.arange(*task.subset.holdout)
        if not len(rows := rows[weights[rows] > 0]):
            continue
        sqrt_weights = np.sqrt(weights[rows] / weights[weights > 0].mean())
        for name, ensemble in build_learner_ensembles(_fill_missing(task_members, names), task.data.values.y).items():
            errors = (ensemble(problem.x[rows]) - problem.y[rows, target]) * sqrt_weights
            residuals[name] = np.append(residuals[name], errors)
            scores[name] = np.append(scores[name], np.full(len(rows), ensemble.error))
    return CrossValidationResiduals(residuals, scores).apply_score_prior()


def _fill_missing(members: ModelsByLearner, names: Sequence[str] | dict[str, float]) -> ModelsByLearner:
    """Where a learner has not run, the search has returned the sparse polynomial instead."""
    return {name: members.get(name) or members[SparsePolynomialLearner.name] for name in names}


def _hold_out(task: Task, span: Span) -> Task:
    return replace(task, subset=replace(task.subset, holdout=span))
