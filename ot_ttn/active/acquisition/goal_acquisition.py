"""What the criteria for goals share: refits that focus on the goal's limit, its history, and the final fit."""

import itertools
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import special

from ot_ttn import goals
from ot_ttn.active import fitting
from ot_ttn.active.abrupt_modes import fit_piecewise_predictor, has_new_jump
from ot_ttn.active.acquisition.goal_model import Candidates, GoalModel, GoalSnapshot, compute_gaussian_bounds
from ot_ttn.active.acquisition.interface import Batch, round_batch_size
from ot_ttn.active.output_scaling import OutputScaling
from ot_ttn.active.state import FinalFit, StudyState
from ot_ttn.arrays import Array
from ot_ttn.goals import abrupt_modes
from ot_ttn.goals.predictor import Bounds, compute_min_half_width
from ot_ttn.goals.predictor_factory import build_predictor
from ot_ttn.model import Surrogate
from ot_ttn.regression import Fit, Problem
from ot_ttn.uncertainty import FitData, FitUncertainty


@dataclass(frozen=True)
class GoalConfig:
    min_initial_size: int = 8
    max_initial_size: int = 34
    extra_initial_count: int = 4  # beyond the number of inputs
    max_initial_fraction: float = 0.6  # of the budget
    initial_jitter: float = 0.4  # of a point within its stratum of the Latin hypercube
    batch_growth: float = 0.1  # the size of a batch, over that of a small design
    growth_doubling_size: int = 150  # the design size at which that fraction has doubled
    exact_batch_growth: float = 0.5
    min_guided_count: int = 6  # evaluations past the initial design, before a tolerance is judged
    min_row_weight: float = 0.1  # far from the limit; it is 1 more at the limit
    min_median_distance: float = 1e-9  # to the limit, for designs that lie on it
    focus_point_count: int = 1000
    min_residual_count: int = 10  # the latest residuals set the error scale
    recent_residual_fraction: float = 0.2
    std_per_median: float = 1.5  # of absolute normal residuals
    min_error_scale: float = 1e-4
    interval_level: float = 0.95


CONFIG = GoalConfig()


class GoalAcquisition(ABC):
    """An `Acquisition` without test points. A criterion defines the four abstract methods."""

    def __init__(self, state: StudyState) -> None:
        self.state = state
        self._cached_snapshot: tuple[tuple[Fit, int], GoalSnapshot] | None = None

    @abstractmethod
    def map_initial_scores(self, scores: Array) -> Array:
        """Return the initial design (rows, inputs), from a Latin hypercube of standard normal `scores`."""

    @abstractmethod
    def generate_candidates(self, model: GoalModel, predictor: goals.Predictor, rng: np.random.Generator) -> Candidates:
        """Sample where the goal is decided, and estimate it. This is done once for each refit."""

    @abstractmethod
    def select_candidates(self, snapshot: GoalSnapshot, count: int, rng: np.random.Generator) -> Array:
        """Return the next points (count, inputs), usually through a `GreedyBatch`."""

    @abstractmethod
    def select_exploration_points(self, rng: np.random.Generator) -> Batch:
        """See `Acquisition`."""

    def map_scores(self, scores: Array) -> Array:
        """Return the input rows of normal `scores`, such as the candidates'."""
        return self.state.sampler.from_normal(scores)

    def fit_output_scaling(self, y: Array) -> OutputScaling:
        """By default the fits see the outputs y as they are: a goal may hinge on the digits of values close to 0."""
        return OutputScaling(np.zeros(y.shape[1]), np.ones(y.shape[1]))

    def compute_precision(self, value: float, first_bound: float, second_bound: float) -> float:
        """Return the half-width of an interval as `tolerance` counts it: by default, over the output's std."""
        return abs(second_bound - first_bound) / 2 / self._compute_scales()[self.goal.components[0].output]

    def estimate_final_goal(self, goal: goals.Goal, predictor: goals.Predictor) -> goals.Estimate:
        """Return the estimate whose interval the tolerance bounds."""
        return goals.estimate_goal(goal, predictor)

    def is_uninformed(self) -> bool:
        """Return whether the evaluations give no hint of the goal, however well the surrogate fits them."""
        return False

    @property
    def goal(self) -> goals.Goal:
        assert self.state.goal is not None
        return self.state.goal

    def get_initial_size(self) -> int:
        size = self.state.sampler.dimension + CONFIG.extra_initial_count
        size, budget = min(max(size, CONFIG.min_initial_size), CONFIG.max_initial_size), self.state.options.budget
        return size if budget is None else max(2, min(size, int(CONFIG.max_initial_fraction * budget)))

    def update_surrogate(self) -> None:
        state, success_count = self.state, len(self.state.log.get_successful())
        if 2 * success_count <= self.get_initial_size():
            return
        previous_fit, residuals = self._get_current_fit(), np.empty(0)
        is_refit_due = fitting.is_refit_due(state, self._describe_scaling())
        if previous_fit is not None and state.latest_refit is not None:
            fitted_count, outputs = state.latest_refit.success_count, goals.list_outputs(self.goal)
            x, y = state.log.stack_inputs(state.log.get_successful()), self.get_outputs()[:, outputs]
            predictions, score = previous_fit.surrogate.select(outputs)(x), fitting.compute_score(previous_fit)
            if has_new_jump(goals.renumber_outputs(self.goal), y, predictions, fitted_count, score):
                state.set_note(state.get_goal_note_name("abrupt mode"), True)
            residuals = self._create_model(previous_fit).compute_standardized_residuals(fitted_count)
        if is_refit_due:
            problem = self._create_problem(self._find_regular_rows())
            fitting.refit_surrogate(state, problem, len(state.log.evaluations), variant=self._describe_scaling())
        if (is_refit_due or not state.get_goal_records()) and (fit := self._get_current_fit()):
            scaling, output = self._get_output_scaling(), self.goal.components[0].output
            values = self._update_snapshot(fit, residuals).candidates.estimate_and_bounds
            values = scaling.offsets[output] + scaling.scales[output] * values
            state.record("aimed", goals.serialize_goal(self.goal), success_count, values, residuals)

    def select_points(self, min_size: int, rng: np.random.Generator) -> Batch:
        size, dimension = self._choose_batch_size(min_size), self.state.sampler.dimension
        if (snapshot := self.get_snapshot()) is not None:
            return Batch.from_points(self.select_candidates(snapshot, size, rng))
        levels = (rng.permuted(np.tile(np.arange(size), (dimension, 1)), axis=1).T + 0.5) / size
        levels += rng.uniform(-CONFIG.initial_jitter, CONFIG.initial_jitter, levels.shape) / size
        return Batch.from_points(self.map_initial_scores(special.ndtri(levels)))

    def estimate_precision(self) -> float:
        has_enough_rows = len(self.state.log.get_successful()) >= self.get_initial_size() + CONFIG.min_guided_count
        if not has_enough_rows or self.is_uninformed() or (snapshot := self.get_snapshot()) is None:
            return math.inf
        return self.compute_precision(*snapshot.candidates.estimate_and_bounds)

    def finalize_fit(self) -> FinalFit:
        problem = self._create_problem(np.ones(len(self.state.log.get_successful()), bool))
        fit, precision = fitting.fit_with_validation(self.state, problem), math.inf
        restored_fit = self._get_output_scaling().restore_fit(fit)
        data = FitData(
            problem.x,
            problem.y,
            problem.weights,
            fit.held_out,
            problem.marginals,
            is_continuous=np.array([not marginal.is_discrete for marginal in problem.marginals]),
            gaps=[],
            is_independent=self.state.sampler.is_independent,
            is_inferred=False,
            unordered_inputs=self.state.unordered_inputs,
        )
        if self.state.options.tolerance:
            model = self._create_model(fit)
            uncertainty = FitUncertainty(model.surrogate, data.select_outputs(goals.list_outputs(self.goal)))
            # The failure model is that of the result, which therefore reports the interval that is judged here.
            predictor = self._create_predictor(model, uncertainty.compute_output_bounds, restored_fit.surrogate)
            predictor = replace(predictor, min_half_width=compute_min_half_width(model.y, data.is_continuous))
            piecewise = fit_piecewise_predictor(model.goal, predictor, uncertainty, fitting.create_settings(self.state))
            estimate = self.estimate_final_goal(model.goal, piecewise or predictor)
            precision = self.compute_precision(estimate.value, *estimate.compute_interval(CONFIG.interval_level))
        return FinalFit(restored_fit, problem.weights, FitUncertainty(fit.surrogate, data).errors, precision)

    def find_informative_outliers(self, y: Array) -> Array:
        """An outlier on the goal's side may be the only evidence of a failure mode."""
        is_informative = np.zeros(len(y), bool)
        for component in self.goal.components:
            if isinstance(component.output, int) and component.output < y.shape[1]:  # else it is not numbered yet
                values = y[:, component.output]
                threshold = component.threshold if isinstance(self.goal, goals.Event) else np.median(values)
                is_informative |= component.side * values <= component.side * threshold
        return is_informative

    def get_outputs(self) -> Array:
        """Return the successful outputs (rows, all outputs), as the fits see them."""
        return self._get_output_scaling().standardize(self.state.log.stack_outputs(self.state.log.get_successful()))

    def get_snapshot(self) -> GoalSnapshot | None:
        """Return None before the first refit for this goal."""
        fit = self._get_current_fit()
        return self._update_snapshot(fit, np.empty(0)) if fit and self.state.get_goal_records() else None

    def _update_snapshot(self, fit: Fit, unrecorded_residuals: Array) -> GoalSnapshot:
        key = fit, len(self.state.log.get_failed())  # a failed evaluation changes the snapshot, though not the fit
        if self._cached_snapshot is None or self._cached_snapshot[0] != key:
            self._cached_snapshot = key, self._create_snapshot(fit, unrecorded_residuals)
        return self._cached_snapshot[1]

    def _create_snapshot(self, fit: Fit, unrecorded_residuals: Array) -> GoalSnapshot:
        state, model = self.state, self._create_model(fit)
        residuals = np.concatenate([*(record[-1] for record in state.get_goal_records()), unrecorded_residuals])
        recent = residuals[-max(CONFIG.min_residual_count, int(CONFIG.recent_residual_fraction * len(residuals))) :]
        error_scale = min(fitting.compute_score(fit), 1)
        if len(recent) > 2:
            error_scale = CONFIG.std_per_median * float(np.median(recent))
        error_scale = max(error_scale, CONFIG.min_error_scale)

        compute_bounds = partial(compute_gaussian_bounds, model.create_output_posterior(error_scale))
        predictor, modes = self._create_predictor(model, compute_bounds, model.surrogate), []
        if not self._find_regular_rows().all():  # else a row that the surrogate misses is no evidence of a jump
            modes = abrupt_modes.fit_abrupt_modes(
                model.goal, model.x, model.y, model.surrogate(model.x), model.marginals
            )
            predictor = abrupt_modes.add_abrupt_modes(predictor, modes)
        rng = state.create_rng(state.latest_refit.success_count if state.latest_refit else 0, 1)
        candidates = self.generate_candidates(model, predictor, rng)
        return GoalSnapshot(model, error_scale, predictor, [mode.region for mode in modes], candidates)

    def _create_model(self, fit: Fit) -> GoalModel:
        x, marginals = self.state.log.stack_inputs(self.state.log.get_successful()), self.state.sampler.marginals
        score, y = fitting.compute_score(fit), self.get_outputs()
        return GoalModel.create(self.goal, fit.surrogate, score, marginals, x, y, self._compute_scales())

    def _create_predictor(
        self, model: GoalModel, compute_bounds: Bounds, failure_features: Surrogate
    ) -> goals.Predictor:
        failure_model, is_unsafe = (
            self.state.get_failure_model(failure_features),
            self.state.options.on_failure == "unsafe",
        )
        return build_predictor(
            self.map_scores, compute_bounds, model.scales, model.marginals, model.x, failure_model, is_unsafe
        )

    def _create_problem(self, mask: Array) -> Problem:
        """Return the regression on the successful evaluations of `mask`. Those near the goal's limit count for more."""
        evaluations = list(itertools.compress(self.state.log.get_successful(), mask))
        problem = replace(fitting.create_problem(self.state, evaluations), y=self.get_outputs()[mask])
        if problem.output_weights is not None:
            problem = replace(problem, output_weights=problem.output_weights * self._get_output_scaling().scales ** 2)
        if (snapshot := self.get_snapshot()) is None:
            return problem
        sample, limit = snapshot.candidates.sample, snapshot.candidates.limit
        distances = np.abs(snapshot.model.compute_margins(problem.y[:, goals.list_outputs(self.goal)]) - limit)
        distances /= np.median(distances) + CONFIG.min_median_distance
        weights = CONFIG.min_row_weight + 1 / (1 + distances**2)
        focus_scores = sample.points[np.argsort(np.abs(sample.margins - limit))[: CONFIG.focus_point_count]]
        return replace(problem, weights=weights / weights.mean(), focus_points=self.map_scores(focus_scores))

    def _find_regular_rows(self) -> Array:
        """Return the mask of the successful evaluations that refits use. Those of an abrupt mode are classified."""
        y, has_seen_jump = self.get_outputs(), self.state.get_goal_note_name("abrupt mode") in self.state.notes
        if has_seen_jump or abrupt_modes.has_extreme_depth(self.goal, y):
            return ~abrupt_modes.find_deep_rows(self.goal, y)
        return np.ones(len(y), bool)

    def _compute_scales(self) -> Array:
        """Return the outputs' standard deviations over the first evaluations: later ones crowd near the limit."""
        y = self.get_outputs()[self._find_regular_rows()]
        stds = y[: 2 * self.get_initial_size()].std(axis=0)
        stds = np.where(stds > 0, stds, y.std(axis=0))
        return np.where(stds > 0, stds, 1)

    def _choose_batch_size(self, min_size: int) -> int:
        state, design_size = self.state, len(self.state.log.get_successful_or_pending())
        growth = CONFIG.batch_growth * (1 + design_size / CONFIG.growth_doubling_size)
        if fitting.is_exact(self._get_current_fit()) and not (state.options.tolerance or self.is_uninformed()):
            growth = CONFIG.exact_batch_growth
        size = max(int(growth * design_size), self.get_initial_size() - design_size, 1)
        return int(min(state.remaining_budget, round_batch_size(state, size, min_size)))

    def _get_current_fit(self) -> Fit | None:
        if not self.state.log.get_successful():
            return None
        return fitting.get_current_fit(self.state, self._describe_scaling())

    def _get_output_scaling(self) -> OutputScaling:
        return self.fit_output_scaling(self.state.log.stack_outputs(self.state.log.get_successful()))

    def _describe_scaling(self) -> str:
        scaling = self._get_output_scaling()
        return f"standardized by {scaling.offsets[:4]} and {scaling.scales[:4]}"
