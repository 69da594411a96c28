"""Exploration points: in the corners and tails, where a regime may hide from a surrogate that looks accurate."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from ot_ttn.arrays import Array
from ot_ttn.data.draws import compute_marginal_quantiles
from ot_ttn.sampling.sampler import MIN_TAIL_PROBABILITY, InputSampler


@dataclass(frozen=True)
class ExplorationConfig:
    """Distances are in standard normal space, past the radius of a typical draw."""

    point_count: int = 8  # before a stop; fewer than the consecutive failures that end a study
    candidate_count: int = 500
    reference_size: int = 10_000  # draws that measure the probability that each point represents
    distance: float = 2.5
    min_radius_fraction: float = 0.85
    min_importance_weight: float = 0.003
    max_mode_distance: float = 3.5  # of the candidates that look for failure modes
    half_space_count: int = 4000


CONFIG = ExplorationConfig()


def draw_remote_points(sampler: InputSampler, rng: np.random.Generator) -> Array:
    """Return candidates (count, inputs). Under dependence they are plain draws, so as to stay in the support."""
    if not sampler.is_independent:
        return sampler.draw_points(CONFIG.reference_size, rng)
    directions = rng.standard_normal((sampler.dimension, CONFIG.candidate_count))
    directions[:, ::2] = np.sign(directions[:, ::2])
    radii = rng.uniform(CONFIG.min_radius_fraction, 1, CONFIG.candidate_count)
    radii *= np.sqrt(sampler.dimension) + CONFIG.distance
    levels = special.ndtr(directions * radii / np.linalg.norm(directions, axis=0))
    return compute_marginal_quantiles(sampler.marginals, levels.clip(MIN_TAIL_PROBABILITY, 1 - MIN_TAIL_PROBABILITY))


def draw_sphere_scores(dimension: int, radius: float, count: int, rng: np.random.Generator) -> Array:
    """Return normal scores (count, dimension), uniform on a sphere."""
    directions = rng.standard_normal((count, dimension))
    return radius * directions / np.linalg.norm(directions, axis=1, keepdims=True)


def select_farthest_points(
    sampler: InputSampler, candidates: Array, observed_x: Array, count: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return the `candidates` that lie farthest from `observed_x` and from each other, and their importance weights.

    Each represents the probability of its Voronoi cell.
    """
    from scipy.spatial import distance  # slow to import

    reference_x = sampler.draw_points(CONFIG.reference_size, rng)
    stds = np.where(np.ptp(reference_x, axis=0) > 0, reference_x.std(axis=0), np.inf)
    points, observed, reference = (
        np.arcsinh((x - reference_x.mean(axis=0)) / stds / 2)
        for x in (candidates, observed_x[-CONFIG.candidate_count :], reference_x)
    )
    distances, rows = distance.cdist(points, observed).min(axis=1), list[int]()
    while len(rows) < count and distances.max() > 0:
        rows.append(int(distances.argmax()))
        distances = np.minimum(distances, np.linalg.norm(points - points[rows[-1]], axis=1))
    centres = np.vstack([points[rows], observed])
    cell_sizes = np.bincount(distance.cdist(reference, centres).argmin(axis=1), minlength=len(centres))
    weights = cell_sizes[: len(rows)] / len(reference) * len(centres)
    return candidates[rows], weights.clip(CONFIG.min_importance_weight, 1)


def draw_mode_candidates(dimension: int, probability: float, rng: np.random.Generator) -> Array:
    """Return normal scores (count, dimension) at which to look for failure modes beside one of this `probability`.

    The radius grows with the reliability index, since rarer modes then matter. A larger one would cost the fit
    accuracy near the limit state.
    """
    radius = np.sqrt(dimension) + np.clip(-special.ndtri(probability) - 0.5, 2, CONFIG.max_mode_distance)
    scores = draw_sphere_scores(dimension, radius, 2 * CONFIG.candidate_count, rng)
    return scores.clip(*special.ndtri([MIN_TAIL_PROBABILITY, 1 - MIN_TAIL_PROBABILITY]))


def select_half_space_cover(
    scores: Array, observed_scores: Array, probability: float, count: int, rng: np.random.Generator
) -> list[int]:
    """Return `count` rows of `scores` that together lie in the most half-spaces that hold none of `observed_scores`.

    Each half-space is a failure mode that the evaluations may have missed. It counts by the logarithm of the factor by
    which it would multiply `probability`.
    """
    dimension, mode_count = scores.shape[1], CONFIG.half_space_count
    input_counts = np.ceil(dimension ** rng.random((mode_count, 1)))  # a mode involves from one to all of the inputs
    ranks = rng.permuted(np.tile(np.arange(dimension), (mode_count, 1)), axis=1)
    normals = rng.standard_normal(ranks.shape) * (ranks < input_counts)
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    offsets = rng.uniform(0, 1 - special.ndtri(probability), mode_count)
    is_unexplored = (observed_scores @ normals.T).max(axis=0) < offsets
    weights = np.where(is_unexplored, np.log1p(special.ndtr(-offsets) / probability), 0)
    is_inside, rows = (scores @ normals.T > offsets).astype(np.float32), list[int]()
    for _ in range(min(count, len(scores))):
        gains = is_inside @ weights.astype(np.float32)
        gains[rows] = -1
        rows.append(int(gains.argmax()))
        weights *= 1 - is_inside[rows[-1]]
    return rows
