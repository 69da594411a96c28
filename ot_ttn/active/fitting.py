"""Regressions on the evaluations of a study, and the schedule of its refits."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ot_ttn import regression
from ot_ttn.active.evaluation_log import Evaluation
from ot_ttn.active.state import StudyState
from ot_ttn.arrays import Array
from ot_ttn.records import encode
from ot_ttn.regression import Fit, Options, Problem
from ot_ttn.search import Settings
from ot_ttn.search.workers import code_version


@dataclass(frozen=True)
class FittingConfig:
    exact_score: float = 1e-8  # a relative error that is not worth another search
    refit_growth: float = 1.05  # of the design, between two refits
    search_growth: float = 1.4  # of the design, between two searches from scratch
    small_design_size: int = 24  # up to this, a search is quick, and each evaluation may change its outcome
    large_design_size: int = 600  # past this, a search is slow and changes little


CONFIG = FittingConfig()


def create_problem(state: StudyState, evaluations: list[Evaluation]) -> Problem:
    weights = np.array([evaluation.importance_weight for evaluation in evaluations])
    return Problem(
        state.log.stack_inputs(evaluations),
        state.log.stack_outputs(evaluations),
        weights / weights.mean(),
        state.sampler.marginals,
        state.output_weights,
        is_independent=state.sampler.is_independent,
        unordered_inputs=state.unordered_inputs,
    )


def create_settings(state: StudyState) -> Settings:
    """A result can be computed after the user has closed the Dask client."""
    is_running = state.client is not None and state.client.status == "running"
    return Settings(state.seed, state.client if is_running else None, progress=False)


def fit_with_validation(state: StudyState, problem: Problem) -> Fit:
    return regression.fit(problem, create_settings(state))


def fit_without_validation(state: StudyState, problem: Problem, start: Fit | None = None, **options: Any) -> Fit:
    return regression.fit(replace(problem, options=Options(validate=False, **options)), create_settings(state), start)


def search_structure(state: StudyState, problem: Problem, start: Fit | None) -> Fit:
    """Return the better of a warm start and a search from scratch, since the former keeps its tree and its bases."""
    if start is None:
        return fit_without_validation(state, problem)
    refit = fit_without_validation(state, problem, start, quick=True)
    return refit if is_exact(refit) else min(refit, fit_without_validation(state, problem), key=compute_score)


def get_current_fit(state: StudyState, variant: str = "") -> Fit | None:
    """Return the latest refit, unless it was made by other code or for another `variant` of the outputs."""
    refit = state.latest_refit
    return refit.fit if refit and refit.cache_key == _get_cache_key(state, variant) else None


def is_refit_due(state: StudyState, variant: str = "") -> bool:
    if state.latest_refit is None or get_current_fit(state, variant) is None:
        return True
    return len(state.log.get_successful()) >= CONFIG.refit_growth * state.latest_refit.success_count


def refit_surrogate(
    state: StudyState,
    problem: Problem,
    holdout_start: int,
    measure_error: Callable[[Fit], float | None] = lambda fit: None,
    variant: str = "",
) -> None:
    """Fit `problem`, and record the fit as the current one, with its test error."""
    start, success_count = get_current_fit(state, variant), len(state.log.get_successful())
    search_count = state.latest_refit.search_count if state.latest_refit else 0
    has_recent_search = CONFIG.small_design_size < success_count < CONFIG.search_growth * search_count
    if start is not None and (has_recent_search or search_count > CONFIG.large_design_size):
        fit = fit_without_validation(state, problem, start, quick=True)
    else:
        fit, search_count = search_structure(state, problem, start), success_count
    cache = _get_cache_key(state, variant), encode(fit)
    state.record("refitted", success_count, search_count, holdout_start, measure_error(fit), cache)


def get_submodel_scores(fit: Fit) -> Array:
    """Return the relative errors (submodels,) by which the search ranked its best models."""
    return np.array([min((step.score for step in path), default=1.0) for path in fit.paths])


def compute_score(fit: Fit) -> float:
    return math.hypot(*get_submodel_scores(fit)) / math.sqrt(len(fit.paths))


def is_exact(fit: Fit | None) -> bool:
    return fit is not None and compute_score(fit) <= CONFIG.exact_score


def _get_cache_key(state: StudyState, variant: str) -> str:
    return f"{code_version()}, unordered inputs {state.unordered_inputs}, {variant}"
