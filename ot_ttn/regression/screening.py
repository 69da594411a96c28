"""Running the learners stage by stage, and selecting those that are worth more time."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ot_ttn.regression.config import CONFIG, TINY
from ot_ttn.regression.ensemble import ModelsByLearner
from ot_ttn.regression.learners import LEARNERS, FittedModel, Learner, Task
from ot_ttn.search import Search

Models = tuple[FittedModel[Any], ...]
LearnerStates = Mapping[str, Sequence[Any]]  # by learner: the states that it continues from, the best first


def search_learners(
    task: Task,
    attempts: Mapping[str, Sequence[int]],
    start_states: LearnerStates | None = None,
    sources: Sequence[str] = (),
) -> Search[Models]:
    """Return `task.earlier_models` and the models of these `attempts`. Later stages are skipped once one is enough.

    The learners `sources` run as for screening, only so that later stages can start from their models.
    """
    learners = [each for each in LEARNERS if each.name in (*attempts, *sources) and each.supports_data(task.data)]
    for _, stage in itertools.groupby(sorted(learners, key=get_stage), key=get_stage):
        if any(model.error <= task.tolerance or model.ends_search for model in task.earlier_models):
            break
        searches = []
        for learner in stage:
            if learner.name in sources:
                searches.append(learner.search_structure(replace(task, is_screening=True), ()))
            elif states := (start_states or {}).get(learner.name):
                searches.append(_continue_search(learner, task, states))
            else:
                searches += [learner.search_structure(replace(task, attempt=k), ()) for k in attempts[learner.name]]
        results = yield searches
        task = replace(task, earlier_models=(*task.earlier_models, *itertools.chain(*results)))
        if not task.earlier_models:  # the first stage has failed
            break
    return task.earlier_models


def select_learners(
    task: Task, names: Sequence[str], errors: Mapping[str, float], weights: Mapping[str, float]
) -> tuple[list[str], list[str]]:
    """Return the `names` that are worth all their cost, untried ones included; and those that are kept in reserve."""
    if not task.problem.options.allows_compression:  # the one learner with a weight starts from all the others
        return list(names), []
    selected, reserves = list[str](), list[str]()
    for learner in (learner for learner in LEARNERS if learner.name in names):
        ratio = errors.get(learner.name, 0) / (min(errors.values()) + TINY)
        if ratio <= learner.selection_ratio or weights[learner.name] >= CONFIG.min_selection_weight:
            selected.append(learner.name)
        elif ratio <= learner.reserve_ratio:
            reserves.append(learner.name)
    return selected, reserves


def group_members(models: Models) -> ModelsByLearner:
    """Return, for each learner that has models, those that its prediction averages, the best first."""
    members = {}
    for learner in LEARNERS:
        if ranked := rank_models(models, learner.name):
            members[learner.name] = [m for m in ranked if m.error <= learner.averaging_ratio * ranked[0].error]
    return members


def rank_models(models: Models, learner_name: str) -> list[FittedModel[Any]]:
    return sorted((model for model in models if model.learner_name == learner_name), key=lambda model: model.error)


def get_stage(learner: Learner[Any]) -> int:
    return learner.stage


def _continue_search(learner: Learner[Any], task: Task, states: Sequence[Any]) -> Search[list[FittedModel[Any]]]:
    """Past the time limit, a search gives nothing, and the best state is only refitted."""
    models = yield from learner.search_structure(task, states)
    return models or (yield from task.run_trials([(learner.refit_model, states[0])], essential=True))
