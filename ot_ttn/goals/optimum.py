"""The minimum or the maximum of an output, within the bounds of the inputs."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from scipy import special

from ot_ttn.arrays import Array
from ot_ttn.bases import Marginal
from ot_ttn.data.draws import compute_marginal_cdfs
from ot_ttn.goals.kinds import OptimumGoal
from ot_ttn.goals.predictor import Estimate, Predictor, get_common_shift
from ot_ttn.goals.weighted_sample import Margin

_START_COUNT, _OFFSPRING_COUNT = 12, 24
_FEASIBILITY_LEVEL = 0.95  # of the bounds on the region where the simulator fails, which the optimum lies outside


def estimate_optimum(goal: OptimumGoal, predictor: Predictor) -> Estimate:
    """The optimum is over the points at which the simulator succeeds."""
    rng, bounds = np.random.default_rng(0), predictor.search_bounds
    unit = goal.side * predictor.scales[goal.output]
    starts = np.vstack([draw_box_points(bounds, 5000, rng), predictor.observed_points])
    objective = partial(compute_feasible_margins, goal, predictor, failure_z=-get_common_shift(_FEASIBILITY_LEVEL))
    points, margins = minimize(objective, starts, bounds, 60 + 15 * len(bounds), rng)

    def compute_interval(level: float) -> tuple[float, float]:
        z = special.ndtri(0.5 + level / 2)
        optimistic = partial(compute_feasible_margins, goal, predictor, z=-z, failure_z=get_common_shift(level))
        lowest = minimize(optimistic, np.vstack([points, starts]), bounds, 20, np.random.default_rng(1))[1][0]
        low, high = np.sort(unit * np.array([lowest, objective(points, z=z).min()]))
        return float(low), float(high)

    return Estimate(unit * float(margins[0]), compute_interval, points[:1])


def compute_feasible_margins(
    goal: OptimumGoal, predictor: Predictor, u: Array, z: float = 0.0, failure_z: float = 0.0
) -> Array:
    """Return the margins (rows,), infinite where the simulator fails. That region grows if `failure_z` is negative."""
    margins = predictor.compute_margins(goal, u, z)
    if predictor.failure_model is None:
        return margins
    return np.where(predictor.compute_margins(predictor.simulator_failure, u, failure_z) < 0, np.inf, margins)


def compute_search_bounds(marginals: Sequence[Marginal]) -> Array:
    """Return how far an optimum is sought, in normal scores: to an input's bounds, or else to its 1e-6 quantiles."""
    return np.array([7.0 if np.isfinite(marginal.upper - marginal.lower) else 4.75 for marginal in marginals])


def compute_normal_scores(marginals: Sequence[Marginal], x: Array) -> Array:
    """Return the marginal normal scores of the rows x, within the search bounds. An atom maps to its jump's middle."""
    probabilities, bounds = compute_marginal_cdfs(marginals, x), compute_search_bounds(marginals)
    for k, marginal in enumerate(marginals):
        if marginal.is_discrete:
            probabilities[:, k] -= np.interp(x[:, k], marginal.nodes, marginal.weights) / 2
    return special.ndtri(probabilities.clip(0, 1)).clip(-bounds, bounds)


def draw_box_points(bounds: Array, count: int, rng: np.random.Generator) -> Array:
    """Return normal scores within `bounds` (dimension,): most are uniform in probability, and a fifth in score."""
    u = special.ndtri(rng.uniform(-0.03, 1.03, (count, len(bounds))).clip(0, 1))
    return np.where(rng.random((count, 1)) < 0.8, u, rng.uniform(-bounds, bounds, u.shape)).clip(-bounds, bounds)


def minimize(
    function: Margin, starts: Array, bounds: Array, generation_count: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return local minima and their values, the lowest first, by an evolution strategy from the best `starts`.

    It needs no gradient, so discrete inputs, kinks and any map from standard space need no special case.
    """
    values = function(starts)
    best = np.argsort(values)[: 3 * _START_COUNT : 3]
    u, values, rows = starts[best], values[best], np.arange(len(best))
    steps, momentum = np.full(len(u), 0.3), np.zeros(u.shape)
    for _ in range(generation_count):
        # A bounded input's level barely moves far out, so steps grow there.
        noise = rng.standard_normal((_OFFSPRING_COUNT, *u.shape)) * np.exp(
            rng.normal(size=(_OFFSPRING_COUNT, len(u), 1))
        )
        noise *= (rng.random(noise.shape) < rng.uniform(0.2, 1.5, (_OFFSPRING_COUNT, len(u), 1))) * (1 + u**2 / 4)
        moves = steps[:, None] * noise + rng.exponential(size=(_OFFSPRING_COUNT, len(u), 1)) * momentum
        trials = (u + moves).clip(-bounds, bounds)
        trial_values = function(trials.reshape(-1, u.shape[1])).reshape(_OFFSPRING_COUNT, -1)
        best_offspring = trial_values.argmin(axis=0)
        is_improved = trial_values[best_offspring, rows] < values
        move = (trials[best_offspring, rows] - u) * is_improved[:, None]
        steps = np.where(is_improved, np.sqrt(steps * (np.sqrt(np.mean(move**2, axis=1)) + steps / 4)), steps / 2)
        u, values, momentum = u + move, np.minimum(values, trial_values[best_offspring, rows]), (momentum + move) / 2
    return u[np.argsort(values)], np.sort(values)
