"""How a study of a probability detects an abrupt failure mode, and its final predictor if it has one."""

from dataclasses import dataclass, replace

import numpy as np

from ot_ttn import goals, regression
from ot_ttn.arrays import Array
from ot_ttn.goals import abrupt_modes
from ot_ttn.search import Settings
from ot_ttn.uncertainty import FitUncertainty


@dataclass(frozen=True)
class AbruptModeConfig:
    outlier_score_multiple: float = 100.0  # a search's score is optimistic, above all far from the evaluations
    max_error_ratio: float = 0.5  # of the held-out errors on the regular rows, without and with the deep rows


CONFIG = AbruptModeConfig()


def has_new_jump(goal: goals.Goal, y: Array, predictions: Array, fitted_count: int, score: float) -> bool:
    """Return whether a row of y (rows, outputs) lies deep in the event, and far from its safe prediction.

    `predictions` come from a fit of this `score` on the first `fitted_count` rows. Only the later rows are judged.
    """
    max_errors = CONFIG.outlier_score_multiple * score * y[:fitted_count].std(axis=0)
    is_outlier = np.any(np.abs(y - predictions) > max_errors, axis=1)
    return bool(np.any((is_outlier & abrupt_modes.find_missed_rows(goal, y, predictions))[fitted_count:]))


def fit_piecewise_predictor(
    goal: goals.Goal, predictor: goals.Predictor, uncertainty: FitUncertainty, settings: Settings
) -> goals.Predictor | None:
    """Return `predictor` with a regression on the regular rows and the abrupt modes, or None if that is not needed.

    `uncertainty` is that of the fit on all the rows. It is replaced if the deep rows are outliers of the regression on
    the others, and it either predicts one of them as safe when held out, or is far worse on the regular rows.
    """
    data, held_out = uncertainty.data, uncertainty.data.held_out
    is_deep = abrupt_modes.find_deep_rows(goal, data.y)
    predictions = data.y.copy()
    predictions[held_out.rows] = held_out.predictions
    misses_deep_row = abrupt_modes.find_missed_rows(goal, data.y, predictions).any()
    if not (is_deep.any() and (misses_deep_row or abrupt_modes.has_extreme_depth(goal, data.y))):
        return None

    x, y, weights = data.x[~is_deep], data.y[~is_deep], data.weights[~is_deep]
    problem = regression.Problem(x, y, weights / weights.mean(), tuple(data.marginals))
    fit = regression.fit(
        replace(problem, is_independent=data.is_independent, unordered_inputs=data.unordered_inputs), settings
    )
    errors = np.sqrt(fit.held_out.compute_mean_squares(y, weights))
    old_errors = np.sqrt(held_out.select_rows(~is_deep).compute_mean_squares(y, weights))
    residuals = np.abs(data.y - fit.surrogate(data.x))[is_deep]
    has_outlier = np.any(residuals > abrupt_modes.OUTLIER_ERROR_MULTIPLE * errors)
    if not (has_outlier and (misses_deep_row or np.any(errors < CONFIG.max_error_ratio * old_errors))):
        return None

    regular = FitUncertainty(fit.surrogate, replace(data, x=x, y=y, weights=weights, held_out=fit.held_out))
    scales = np.where(np.ptp(y, axis=0) > 0, y.std(axis=0), predictor.scales)
    modes = abrupt_modes.fit_abrupt_modes(goal, data.x, data.y, fit.surrogate(data.x), data.marginals)
    regular_predictor = replace(predictor, compute_bounds=regular.compute_output_bounds, scales=scales)
    return abrupt_modes.add_abrupt_modes(regular_predictor, modes)
