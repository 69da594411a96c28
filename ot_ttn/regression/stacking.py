"""The weights of the learners in the final ensemble."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ot_ttn.arrays import Array
from ot_ttn.regression.config import CONFIG, EXACT_ERROR, TINY
from ot_ttn.regression.ensemble import Ensemble, ModelsByLearner, build_ensemble, build_learner_ensembles
from ot_ttn.regression.learners import TreeNetworkLearner
from ot_ttn.regression.problem import Options, Problem
from ot_ttn.regression.training_set import TrainingSet

Weights = dict[str, float]


@dataclass(frozen=True, eq=False)
class CrossValidationResiduals:
    """For each learner: its weighted `residuals` on the held-out rows, and the `scores` of the models behind them."""

    residuals: dict[str, Array]
    scores: dict[str, Array]

    def apply_score_prior(self) -> CrossValidationResiduals:
        """Return residuals moved towards scores that are worse: a few held-out rows often flatter a complex model."""
        residuals = {}
        for name, error in self.compute_errors().items():
            scores = self.scores[name]
            log_ratio = max(np.log(scores).mean() - np.log(error + TINY), 0)
            prior_weight = CONFIG.score_prior_count / (CONFIG.score_prior_count + len(scores))
            residuals[name] = self.residuals[name] * np.exp(prior_weight * log_ratio)
        return CrossValidationResiduals(residuals, self.scores)

    def rescale_residuals(self, ensembles: Mapping[str, Ensemble]) -> dict[str, Array]:
        """Return the residuals to expect of final `ensembles`, whose scores may be far from those of the folds."""
        ratios = {name: each.error / self.scores[name] for name, each in ensembles.items()}
        margin = CONFIG.score_ratio_margin
        return {
            name: self.residuals[name] * np.clip(1, ratio / margin, ratio * margin) for name, ratio in ratios.items()
        }

    def compute_errors(self) -> dict[str, float]:
        return {name: float(np.sqrt(np.mean(each**2))) for name, each in self.residuals.items()}


def stack_models(
    data: TrainingSet, models: ModelsByLearner, validation: CrossValidationResiduals | None
) -> tuple[Ensemble, Weights]:
    """Weigh the learners on held-out rows; or, unless all of them have some, by leave-one-out."""
    ensembles = build_learner_ensembles(models, data.values.y)
    if validation is not None and validation.residuals.keys() >= models.keys():
        weights = compute_weights(validation.rescale_residuals(ensembles), data.options)
        weights = downweight_divergent_networks(data.problem, ensembles, weights, validation)
    else:
        count = min(len(ensemble.residuals) for ensemble in ensembles.values())
        residuals = {name: each.residuals[:count] * data.sqrt_weights[:count] for name, each in ensembles.items()}
        scaled = {
            name: each * ensembles[name].error / (np.linalg.norm(each) + TINY) for name, each in residuals.items()
        }
        weights = compute_weights(scaled, data.options)
    return build_ensemble(models, weights, data.values.y), weights


def compute_weights(residuals: Mapping[str, Array], options: Options) -> Weights:
    """Return the weights under which the learners' `residuals` (rows,) are least; or a single learner's."""
    if options.allows_compression:
        return dict(
            zip(residuals, solve_stacking(downweight_outlier_rows(np.array([*residuals.values()]))), strict=True)
        )
    best = min(residuals, key=lambda name: np.linalg.norm(residuals[name]))
    if options.requires_network_search and TreeNetworkLearner.name in residuals:
        best = TreeNetworkLearner.name
    return {name: float(name == best) for name in residuals}


def solve_stacking(residuals: Array, row_count: int | None = None) -> Array:
    """Return the non-negative weights of sum 1 under which `residuals` (members, entries) are least.

    A ridge spreads the weight over members that `row_count` rows, by default one for each entry, cannot tell apart.
    A member that is far behind has little to give, and may diverge where no row is.
    """
    from scipy import optimize

    norms = np.linalg.norm(residuals, axis=1) + TINY
    members = np.flatnonzero(norms < CONFIG.max_error_ratio * norms.min())
    ridge = np.sqrt(CONFIG.ridge_row_count / (row_count or residuals.shape[1])) * np.diag(norms[members])
    system = np.vstack([residuals[members].T / norms.min(), ridge / norms.min(), np.ones(len(members))])
    weights = np.zeros(len(norms))
    weights[members] = optimize.nnls(system, np.eye(1, len(system), len(system) - 1)[0])[0]
    weights[weights < CONFIG.min_weight * weights.sum()] = 0
    return weights / weights.sum()


def downweight_outlier_rows(residuals: Array) -> Array:
    """Shrink the `residuals` (members, rows) of a row that most members miss by far: one such would decide alone."""
    sizes = np.median(np.abs(residuals) / (np.abs(residuals).mean(axis=1, keepdims=True) + TINY), axis=0)
    return residuals / np.hypot(1, sizes / CONFIG.outlier_threshold)


def downweight_divergent_networks(
    problem: Problem, ensembles: Mapping[str, Ensemble], weights: Weights, validation: CrossValidationResiduals
) -> Weights:
    """Return `weights` with that of each inexact network multiplied by min(1, 9 * holdout_msd / test_msd).

    A network can diverge in a corner that no row is near, and a Gaussian process cannot. Each `msd` is the mean squared
    difference from the process that cross-validation favours: on the held-out rows, and on `problem.test_points`.
    """
    fold_weights = compute_weights(validation.residuals, problem.options)
    references = [name for name, each in ensembles.items() if fold_weights[name] and not each.has_only_networks]
    networks = [name for name, each in ensembles.items() if weights[name] and each.has_only_networks]
    if not (references and networks and problem.is_independent):
        return weights
    reference, weights = max(references, key=fold_weights.__getitem__), dict(weights)
    reference_values = ensembles[reference](problem.test_points)
    for name in (name for name in networks if ensembles[name].error > EXACT_ERROR):
        expected = CONFIG.divergence_ratio**2 * np.mean(
            (validation.residuals[name] - validation.residuals[reference]) ** 2
        )
        actual = np.mean((ensembles[name](problem.test_points) - reference_values) ** 2)
        if actual > expected:
            weight = weights[name] * expected / actual
            weight = weight if weight > CONFIG.min_weight else 0.0
            weights[reference], weights[name] = weights[reference] + weights[name] - weight, weight
    return weights
