"""Fits that are validated on test points: draws of known density that no search has used."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ot_ttn.active import fitting
from ot_ttn.active.evaluation_log import Evaluation
from ot_ttn.active.state import FinalFit, StudyState
from ot_ttn.arrays import Array
from ot_ttn.data.columns import compute_stds
from ot_ttn.model import Surrogate
from ot_ttn.regression import Fit, Problem
from ot_ttn.uncertainty import ErrorEstimate, HeldOut, estimate_error


@dataclass(frozen=True)
class ValidationConfig:
    test_count: int = 10  # on which a tolerance is judged, if the budget allows
    min_test_count: int = 5  # with fewer, the error is estimated by cross-validation
    fold_count: int = 3
    reference_size: int = 2000  # draws on which variances and distances between fits are measured
    max_score_ratio: float = 1.5  # of a fit from scratch, which averages more models than its score shows


CONFIG = ValidationConfig()


def create_training_problem(state: StudyState, tests: Sequence[Evaluation]) -> Problem:
    """Return the regression on all the successful evaluations except `tests`."""
    excluded = set(tests)
    return fitting.create_problem(state, [each for each in state.log.get_successful() if each not in excluded])


def measure_test_error(state: StudyState, fit: Fit, tests: list[Evaluation]) -> float | None:
    """Return the relative error of all the outputs together, or None if `tests` are too few."""
    return validate_fit(state, fit, tests).precision if len(tests) >= CONFIG.min_test_count else None


def validate_fit(
    state: StudyState,
    fit: Fit,
    tests: list[Evaluation],
    predictions: Array | None = None,
    folds: Sequence[Surrogate] = (),
) -> FinalFit:
    """Estimate the error of `fit`. If it has used `tests`, give their `predictions` by the `folds` that have not."""
    evaluations = state.log.get_successful()
    problem, reference = fitting.create_problem(state, evaluations), _ReferenceSample.draw(state)
    row_indices = {evaluation: row for row, evaluation in enumerate(evaluations)}
    rows = np.array([row_indices[test] for test in tests])
    held_out = HeldOut(rows, fit.surrogate(problem.x[rows]) if predictions is None else predictions)
    if folds:
        distances = np.sqrt([reference.compute_mean_squares(fit.surrogate, fold) for fold in folds])
        held_out = replace(held_out, fold_indices=np.arange(len(tests)) % len(folds), fold_distances=distances)
    scores = np.zeros(fit.surrogate.outputs)
    if fit.paths:
        scores = fitting.get_submodel_scores(fit)[[submodel for submodel, _ in fit.surrogate.output_locations]]
    estimate = estimate_error(
        fit.surrogate,
        problem.x,
        problem.y,
        problem.weights,
        held_out,
        model_variances=reference.compute_variances(fit.surrogate),
        search_scores=scores,
    )
    precision = estimate.pool_outputs(state.output_weights)
    return FinalFit(replace(fit, held_out=held_out), problem.weights, estimate.relative_errors, precision)


def fit_and_validate(state: StudyState, start: Fit | None, tests: list[Evaluation]) -> FinalFit:
    """Return a fit of all the evaluations, with its error on `tests`, none of which `start` has used.

    The search leaves the test points out. Refits then take them in: all of them for the fit that is returned, and all
    but one fold for each prediction, so that the estimate is of nearly that fit.
    """
    problem = create_training_problem(state, [])
    if not CONFIG.min_test_count <= len(tests) <= len(problem.x) / 2:
        return FinalFit(fitting.fit_with_validation(state, problem), problem.weights)
    base = fitting.search_structure(state, create_training_problem(state, tests), start)
    test_x = state.log.stack_inputs(tests)
    predictions = base.surrogate(test_x)
    if len(problem.x) > fitting.CONFIG.large_design_size:
        return validate_fit(state, fitting.fit_without_validation(state, problem, base, quick=True), tests, predictions)
    folds = [base.surrogate] * CONFIG.fold_count
    if not fitting.is_exact(base):
        for fold in range(CONFIG.fold_count):
            rows = slice(fold, None, CONFIG.fold_count)
            fold_problem = create_training_problem(state, tests[rows])
            folds[fold] = fitting.fit_without_validation(state, fold_problem, base).surrogate
            predictions[rows] = folds[fold](test_x[rows])
    fit = fitting.fit_without_validation(state, problem, base, effort=2)
    return validate_fit(state, fit, tests, predictions, folds)


def try_fit_from_scratch(state: StudyState, final: FinalFit) -> FinalFit:
    """Search again with the test points, since a few more rows sometimes reveal a much better network.

    No test point is left for that fit. So it must score about as well as the validated one, and differ from it by no
    more than the validated error explains.
    """
    is_large = len(final.weights) > fitting.CONFIG.large_design_size
    if final.errors is None or final.precision <= fitting.CONFIG.exact_score or is_large:
        return final
    fit, reference = (
        fitting.fit_with_validation(state, create_training_problem(state, [])),
        _ReferenceSample.draw(state),
    )
    squares = reference.compute_mean_squares(final.fit.surrogate, fit.surrogate)
    distance = ErrorEstimate.from_mean_squares(squares, reference.compute_variances(final.fit.surrogate))
    has_good_score = fitting.compute_score(fit) < CONFIG.max_score_ratio * fitting.compute_score(final.fit)
    if has_good_score and distance.pool_outputs(state.output_weights) <= 2 * final.precision:
        return replace(final, fit=replace(fit, held_out=final.fit.held_out))
    return final


@dataclass(frozen=True, eq=False)
class _ReferenceSample:
    """Rows x and `weights` that represent the input distribution, where the simulator succeeds."""

    x: Array
    weights: Array

    @staticmethod
    def draw(state: StudyState) -> _ReferenceSample:
        x = state.sampler.draw_points(CONFIG.reference_size, state.create_rng())
        return _ReferenceSample(x, state.predict_success_probabilities(x))

    def compute_variances(self, model: Surrogate) -> Array:
        return compute_stds(model(self.x), self.weights) ** 2

    def compute_mean_squares(self, model: Surrogate, other_model: Surrogate) -> Array:
        return np.average((model(self.x) - other_model(self.x)) ** 2, axis=0, weights=self.weights)
