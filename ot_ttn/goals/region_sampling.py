"""Adaptive importance sampling of one region of standard normal space, with all of its modes.

Subset simulation follows the margin downhill, so it finds narrow regions but neglects a mode whose margin is steep.
Sampling with an inflated variance uses only the sign of the margin, so it finds that mode. Both start the adaptation.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from ot_ttn.arrays import Array
from ot_ttn.data.draws import resample_indices
from ot_ttn.goals.proposal import Mixture, Proposal, draw_importance_sample
from ot_ttn.goals.subset_simulation import run_chains, run_subset_simulation
from ot_ttn.goals.weighted_sample import Margin, WeightedSample, compute_standard_error

_LEVEL_SIZE = 1000
_INFLATED_SIZE, _INFLATED_STDS = 6000, (1.5, 4.5)
_CHAIN_COUNT = 300
_PILOT_SIZE, _MAX_PILOT_COUNT, _MIN_EFFECTIVE_SIZE = 2**13, 4, 1000
_FIT_SIZE = 2000
_INTERVAL_SIZE = 2**13
_FINAL_SIZE, _MAX_FINAL_SIZE, _FINAL_RELATIVE_ERROR = 2**16, 2**18, 0.01
_DEFENSIVE_WEIGHT = 0.1  # of each starting proposal, against 1 for the adapted one


def _fit_subset_proposal(
    margin: Margin, dimension: int, tail: float | None, rng: np.random.Generator
) -> tuple[float, Proposal]:
    """Return the region's limit, and a proposal around the points that subset simulation finds in it or nearest."""
    levels = run_subset_simulation(margin, dimension, _LEVEL_SIZE, rng, tail)
    limit, weights = levels.compute_region_weights(tail)
    if np.count_nonzero(weights) <= 20:
        weights = 1.0 * (levels.weights == levels.weights.min())
    return limit, _fit_weighted_points(margin, levels, weights, rng)


def adapt_mixture(
    margin: Margin, tail: float | None, observed_points: Array, rng: np.random.Generator
) -> tuple[Mixture, WeightedSample]:
    """Return a mixture that covers the region, and the last pilot sample.

    The region is that of `WeightedSample.compute_region_weights`. Chains also start from those of the `observed_points`
    (count, dimension) that lie in it.
    """
    dimension = observed_points.shape[1]
    limit, subset_proposal = _fit_subset_proposal(margin, dimension, tail, rng)
    proposals = [Proposal.create_standard(dimension), subset_proposal]
    if len(starts := _find_inflated_starts(margin, limit, observed_points, rng)):
        starts = run_chains(margin, limit, starts, rng)
        proposals.append(Proposal.fit(starts, _CHAIN_COUNT))
    mixture = defensive = [(_DEFENSIVE_WEIGHT, proposal) for proposal in proposals]
    for _ in range(_MAX_PILOT_COUNT):
        pilot = draw_importance_sample(margin, mixture, _PILOT_SIZE, rng)
        weights = pilot.compute_region_weights(tail)[1]
        if not weights.any():
            break
        effective_size = int(1 / np.sum((weights / weights.sum()) ** 2))
        if effective_size < _CHAIN_COUNT:
            proposal = _fit_weighted_points(margin, pilot, weights, rng)
        else:
            proposal = Proposal.fit(
                pilot.points[resample_indices(weights, _FIT_SIZE, rng)], min(effective_size, _FIT_SIZE) // 2
            )
        mixture = [*defensive, (1.0, proposal)]
        if effective_size >= _MIN_EFFECTIVE_SIZE:
            break
    is_unresolved = weights.any() and effective_size < _CHAIN_COUNT  # as with tens of modes
    if is_unresolved and len(starts) and (normals := _compute_normals(margin, starts)).any():
        mixture = [*mixture, (2.0, Proposal.fit(starts, _CHAIN_COUNT, normals))]
    return mixture, pilot


def draw_final_sample(margin: Margin, mixture: Mixture, tail: float | None, rng: np.random.Generator) -> WeightedSample:
    """Return a sample that gives the region's probability to about 1 %, or else the largest one allowed."""
    sample = draw_importance_sample(margin, mixture, _FINAL_SIZE, rng)
    weights = sample.compute_region_weights(tail)[1]
    if compute_standard_error(weights) <= _FINAL_RELATIVE_ERROR * weights.sum():
        return sample
    return draw_importance_sample(margin, mixture, _MAX_FINAL_SIZE, rng)


def draw_interval_sample(
    margin: Callable[..., Array], mixture: Mixture, dimension: int, tail: float | None
) -> WeightedSample:
    """Return a smaller sample that also covers the region of `margin(u, z=-2)`, enlarged by the metamodel's error."""
    rng = np.random.default_rng(1)
    enlarged = _fit_subset_proposal(partial(margin, z=-2), dimension, tail, rng)[1]
    return draw_importance_sample(margin, [*mixture, (1.0, enlarged)], _INTERVAL_SIZE, rng)


def _fit_weighted_points(margin: Margin, sample: WeightedSample, weights: Array, rng: np.random.Generator) -> Proposal:
    """Fit points that are few or correlated. Chains separate them first, or the proposal would be too narrow."""
    starts = sample.points[resample_indices(weights, _CHAIN_COUNT, rng)]
    return Proposal.fit(run_chains(margin, sample.margins[weights > 0].max(), starts, rng), _CHAIN_COUNT)


def _compute_normals(margin: Margin, points: Array) -> Array:
    """Return the margin's unit gradients (count, dimension), by forward differences; 0 where it is flat."""
    margins = margin(points)
    gradients = np.column_stack([margin(points + step) - margins for step in 1e-5 * np.eye(points.shape[1])])
    return gradients / np.maximum(np.linalg.norm(gradients, axis=1, keepdims=True), 1e-300)


def _find_inflated_starts(margin: Margin, limit: float, observed_points: Array, rng: np.random.Generator) -> Array:
    """Return `_CHAIN_COUNT` points of the region, observed or drawn with an inflated variance, if any is found."""
    dimension = observed_points.shape[1]
    stds = np.linspace(*_INFLATED_STDS, _INFLATED_SIZE)[:, None]
    draws = stds * rng.standard_normal((_INFLATED_SIZE, dimension))
    candidates = np.vstack([observed_points, draws])
    is_observed_inside, is_inside = np.split(margin(candidates) < limit, [len(observed_points)])
    # The first draws have the least variance, so they are the likeliest to lie in the modes that matter.
    starts = np.vstack([observed_points[is_observed_inside][-_CHAIN_COUNT // 4 :], draws[is_inside]])
    return np.resize(starts, (_CHAIN_COUNT, dimension)) if len(starts) else starts
