"""A fit that also uses the evaluations of a low-fidelity model.

Those are learned first. The high-fidelity ones then only have to show the discrepancy, which is tried as a difference
and as a ratio, beside a fit that ignores the low-fidelity model. The three are stacked and compressed.
"""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.random import Generator

from ot_ttn.arrays import Array, limit_blas_threads
from ot_ttn.data.columns import compute_stds
from ot_ttn.data.repeats import find_matching_rows
from ot_ttn.model import Surrogate, TreeFunction
from ot_ttn.model.compression import run_tasks_serially
from ot_ttn.model.link import Link
from ot_ttn.regression import output_transform
from ot_ttn.regression.compression import compress_terms, draw_sample, get_loss_fraction
from ot_ttn.regression.config import CONFIG, TINY
from ot_ttn.regression.output_encoding import compute_output_factors
from ot_ttn.regression.pipeline import fit
from ot_ttn.regression.problem import Fit, Problem, Step
from ot_ttn.regression.stacking import solve_stacking
from ot_ttn.regression.training_set import Subset, TrainingSet
from ot_ttn.search import Report, Settings
from ot_ttn.tensor.factorisations import select_rank, svd
from ot_ttn.uncertainty import HeldOut

_MIN_MAGNITUDE_FRACTION = 1e-3  # of the least low-fidelity magnitude: bounds a prediction that is raised to a power
_MIN_LOG_FRACTION = 0.1  # of the least sampled value: bounds the argument of a logarithm
_TREND_VARIANCES = np.geomspace(1e-2, 1e8, 11)  # of a linear trend, over that of the rest of the discrepancy


@dataclass(frozen=True, eq=False)
class _Discrepancy:
    """A problem on the high-fidelity rows. `combine` gives the outputs from its outputs and the low-fidelity ones."""

    problem: Problem
    combine: Callable[[Array, Array], Array]


def fit_multi_fidelity(problem: Problem, low_x: Array, low_y: Array, settings: Settings) -> Fit:
    """The low-fidelity evaluations have the same inputs and outputs as the problem, at any points."""
    with limit_blas_threads():
        stages, matches = _Stages(settings), find_matching_rows(problem.x, low_x)
        paired = np.flatnonzero(matches >= 0)
        low_problem = replace(
            problem, x=low_x, y=low_y, weights=np.ones(len(low_x)), entry_weights=None, gradients=None
        )
        low_fit = stages.run_fit(replace(low_problem, first_holdout_rows=matches[paired]), 0.5)
        # A new point has no low-fidelity evaluation of its own, so a held-out row must do without its match too.
        low_predictions = np.full(low_y.shape, np.nan)
        low_predictions[low_fit.held_out.rows] = low_fit.held_out.predictions
        observed, predicted = low_fit.surrogate(problem.x), low_fit.surrogate(problem.x)
        observed[paired], predicted[paired] = low_y[matches[paired]], low_predictions[matches[paired]]
        problem = replace(problem, first_holdout_rows=np.flatnonzero(np.isfinite(predicted[:, 0])))
        discrepancies = list(_list_discrepancies(problem, observed, low_fit.surrogate(low_x)))
        fits = [stages.run_fit(each.problem, 1 / (len(discrepancies) - k)) for k, each in enumerate(discrepancies)]
        predictions = np.array([_predict_held_out(*pair, predicted) for pair in zip(discrepancies, fits, strict=True)])
        rows, result = np.flatnonzero(np.isfinite(predictions[..., 0]).all(axis=0)), fits[0]
        if len(rows) >= 2:
            stack = _Stack(problem, low_fit, discrepancies, fits, rows, predictions[:, rows])
            if (stack.weights[0] < 1).any():
                result = stack.compress_to_fit(low_x, low_y, np.random.default_rng(settings.seed))
    report = stages.merge_reports()
    return replace(
        result,
        stop_reason="time limit" if report.timed_out else result.stop_reason,
        report=report,
        warm_start_states=None,
    )


class _Stages:
    """Successive searches that share one time limit and one report. The first and longest has the checkpoint."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._start_time, self._reports = settings, time.monotonic(), list[Report]()

    def run_fit(self, problem: Problem, time_fraction: float) -> Fit:
        limit = self._settings.time_limit
        limit = None if limit is None else time_fraction * max(limit - time.monotonic() + self._start_time, TINY)
        result = fit(problem, replace(self._settings, time_limit=limit))
        self._settings = replace(self._settings, checkpoint=None)
        self._reports.append(result.report)
        return result

    def merge_reports(self) -> Report:
        trials = [replace(t, place=(k, 0, *t.place)) for k, report in enumerate(self._reports) for t in report.trials]
        return Report(tuple(trials), any(report.timed_out for report in self._reports))


def _list_discrepancies(problem: Problem, low: Array, all_low: Array) -> Iterator[_Discrepancy]:
    """Yield the outputs alone, then their difference and their ratio to the values `low` at the same points."""
    yield _Discrepancy(problem, lambda learned, _: learned)
    y, problem = problem.y, replace(problem, gradients=None, positions=None)
    slopes = _fit_slopes(problem.x, y, low)
    yield _Discrepancy(replace(problem, y=y - slopes * low), lambda learned, low: learned + slopes * low)
    signs = np.sign(low[0])
    if (np.nan_to_num(np.vstack([y, low, all_low]) * signs, nan=1) > 0).all():
        minima = _MIN_MAGNITUDE_FRACTION * np.abs(all_low).min(axis=0)
        powers = _fit_slopes(problem.x, np.log(y * signs), np.log(low * signs))
        yield _Discrepancy(
            replace(problem, y=np.log(y * signs) - powers * np.log(low * signs), output_weights=None),
            lambda learned, low: signs * np.exp(learned) * np.maximum(low * signs, minima) ** powers,
        )


def _fit_slopes(x: Array, y: Array, low: Array) -> Array:
    """Return the slope of each output on its low-fidelity value, beside a linear trend in x. A field has one slope."""
    is_observed = np.isfinite(y)
    y, low = (np.where(is_observed, table - np.mean(table, axis=0, where=is_observed), 0) for table in (y, low))
    vectors, spectrum, _ = svd((x - x.mean(axis=0)) / (x.std(axis=0) + TINY) / np.sqrt(x.shape[1]))
    add_up = np.sum if y.shape[1] > CONFIG.separate_output_range[0] else partial(np.sum, axis=0)
    costs, slopes = [], []
    for variance in _TREND_VARIANCES:
        shrinkage = 1 - (1 + variance * spectrum**2) ** -0.5
        a, b = (table - vectors @ (shrinkage[:, None] * (vectors.T @ table)) for table in (y, low))
        slopes.append(add_up(a * b) / (add_up(b * b) + TINY))
        misfit = (len(x) - 2) * np.log(add_up((a - slopes[-1] * b) ** 2) + TINY) + np.log(add_up(b * b) + TINY)
        costs.append(misfit + np.log1p(variance * spectrum**2).sum())
    return np.take_along_axis(np.array(slopes), np.argmin(costs, axis=0)[None], axis=0)[0]


def _predict_held_out(discrepancy: _Discrepancy, result: Fit, low: Array) -> Array:
    """Return predictions (rows, outputs), which are NaN except where both models have held the row out."""
    held_out, learned = result.held_out, np.full(low.shape, np.nan)
    residuals = np.nan_to_num(discrepancy.problem.y[held_out.rows] - held_out.predictions)
    learned[held_out.rows] = held_out.predictions + residuals * (1 - held_out.compute_residual_factors())
    return discrepancy.combine(learned, low)


class _Stack:
    """The mean of the discrepancy models, under the `weights` (models, 1, outputs) that held-out `rows` favour."""

    def __init__(
        self,
        problem: Problem,
        low_fit: Fit,
        models: list[_Discrepancy],
        fits: list[Fit],
        rows: Array,
        predictions: Array,
    ) -> None:
        self.problem, self.low_fit, self.models, self.fits, self.rows = problem, low_fit, models, fits, rows
        self.factors = compute_output_factors(problem, problem.y)
        sizes = [submodel.outputs for submodel in fits[0].surrogate.submodels]
        self.groups, self.weights = (
            np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1]),
            np.zeros(predictions[:, :1].shape),
        )
        residuals = np.nan_to_num(predictions - problem.y[rows]) * np.sqrt(problem.weights[rows, None]) * self.factors
        for group in self.groups:
            self.weights[:, 0, group] = solve_stacking(residuals[..., group].reshape(len(fits), -1), len(rows))[:, None]
        self.predictions = np.sum(self.weights * predictions, axis=0)

    def predict_outputs(self, x: Array, low: Array | None = None) -> Array:
        low = self.low_fit.surrogate(x) if low is None else low
        members = zip(self.weights, self.models, self.fits, strict=True)
        return np.sum([w * model.combine(each.surrogate(x), low) for w, model, each in members if w.any()], axis=0)

    def compress_to_fit(self, low_x: Array, low_y: Array, rng: Generator) -> Fit:
        problem, low_fit, direct = self.problem, self.low_fit, self.fits[0]
        # The part of the error that comes from the low-fidelity fit, of which far more rows are held out.
        x, y = low_x[low_fit.held_out.rows], low_y[low_fit.held_out.rows]
        predicted = y + (low_fit.held_out.predictions - y) * low_fit.held_out.compute_residual_factors()
        min_errors = np.sqrt(np.mean((self.predict_outputs(x, y) - self.predict_outputs(x, predicted)) ** 2, axis=0))
        errors = np.sqrt(np.mean(np.nan_to_num(self.predictions - problem.y[self.rows]) ** 2, axis=0))
        errors, stds = np.maximum(errors, min_errors), compute_stds(problem.y, problem.weights)
        submodels, losses, paths = list(direct.surrogate.submodels), np.array(direct.held_out.compression_errors), []
        for k, group in enumerate(self.groups):
            index = low_fit.surrogate.output_locations[group[0]][0]
            if self.weights[0, 0, group[0]] < 1:
                template = low_fit.surrogate.submodels[index]
                submodels[k], losses[group] = self._compress_group(group, errors[group], template, rng)
            error = float(np.linalg.norm(errors[group]) / (np.linalg.norm(stds[group]) + TINY))
            paths.append((*low_fit.paths[index], Step(submodels[k].network.complexity, error)))
        folds = direct.held_out.get_fold_indices()[np.searchsorted(direct.held_out.rows, self.rows)]
        held_out = HeldOut(self.rows, self.predictions, min_errors, losses, np.unique(folds, return_inverse=True)[1])
        return Fit(Surrogate(tuple(submodels)), held_out, tuple(paths), "converged", low_fit.report)

    def _compress_group(
        self, group: Array, errors: Array, template: TreeFunction, rng: Generator
    ) -> tuple[TreeFunction, Array]:
        """Return a network that has the tree of `template`, and a link if that has; and its distance (outputs,)."""
        problem, factors, link = self.problem, self.factors[group], None
        sample, x = draw_sample(problem, rng), draw_sample(problem, rng)
        values, expected = self.predict_outputs(sample)[:, group], self.predict_outputs(x)[:, group]
        error, magnitudes = float(np.linalg.norm(errors * factors)), np.zeros(len(sample))
        if isinstance(template.outer, Link) and len(group) == 1 and values.min() * values.max() > 0:
            threshold = output_transform.CONFIG.saturation_range[1] * float(np.max(values / values.mean()))
            link, magnitudes = Link(0.0, float(values.mean()), 0.0, threshold), values[:, 0] ** 2
            factors = factors * np.sqrt(magnitudes.mean())

        def invert_link(y: Array) -> Array:
            return np.log(np.maximum(y / link.unit, _MIN_LOG_FRACTION * np.min(values / link.unit))) if link else y

        def compute_components(x: Array) -> Array:
            return (invert_link(self.predict_outputs(x)[:, group]) - offset) * factors @ axes.T

        offset = invert_link(values).mean(axis=0)
        _, spectrum, axes = svd((invert_link(values) - offset) * factors / np.sqrt(len(sample)))
        axes = axes[: min(select_rank(spectrum, get_loss_fraction(x.shape[1]) * error), CONFIG.max_component_count)]
        loadings = np.divide(axes, factors, out=np.zeros(axes.shape), where=factors > 0)
        sampled = replace(problem, x=sample, y=values, weights=np.ones(len(x)), entry_weights=None, gradients=None)
        data, tree, results = TrainingSet(sampled, Subset(0)), problem.options.tree or template.network.tree, []
        for choices in (None, data.get_default_choices()):  # splines first; polynomials are more precise
            terms = [lambda grid: grid.evaluate(compute_components)]
            tasks = compress_terms(data, terms, range(x.shape[1]), choices, tree, error, sample, magnitudes)
            function = replace(run_tasks_serially(tasks, rng), offset=offset, loadings=loadings, outer=link)
            results.append((function, np.sqrt(np.mean((function(x) - expected) ** 2, axis=0))))
            if np.linalg.norm(results[-1][1]) < CONFIG.max_compression_loss * np.linalg.norm(errors):
                break
        return min(results, key=lambda result: np.linalg.norm(result[1]))
