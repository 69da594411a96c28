"""Gaussian mixtures fitted to points of a rare region: the proposals of importance sampling."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from ot_ttn.arrays import Array
from ot_ttn.goals.weighted_sample import Margin, WeightedSample

_MAX_CLUSTER_COUNT, _MAX_MODE_COUNT = 12, 64
_VARIANCE_INFLATION = 2.0
_WIDE_FRACTION = 0.3  # of the draws; a variance of at least 1 in each direction keeps the weights bounded
_BLOCK_ENTRIES = 2**20


@dataclass(frozen=True, eq=False)
class Proposal:
    """A mixture on the subspace of the orthonormal `axes` (dimension, rank), and isotropic on its complement.

    Component k has the probability `fractions[k]`, the mean `means[k]` (rank,), and the standard deviations
    `stds[k]` (rank,) along the columns of `rotations[k]` (rank, rank).
    """

    axes: Array
    complement_std: float
    fractions: Array
    means: Array
    rotations: Array
    stds: Array

    @staticmethod
    def create_standard(dimension: int) -> Proposal:
        return Proposal(np.eye(dimension, 1), 1.0, np.ones(1), np.zeros((1, 1)), np.ones((1, 1, 1)), np.ones((1, 1)))

    @staticmethod
    def fit(points: Array, independent_count: int, normals: Array | None = None) -> Proposal:
        """Fit `points` (count, dimension), which are worth `independent_count` independent draws.

        `normals` are the margin's unit gradients at the points. They are free of the noise along the other directions,
        so they show the subspace and the modes where the points alone are too few.
        """
        if normals is None:
            axes, complement_std = _find_subspace(points.astype(float), independent_count)
            labels = _cluster_points(points @ axes, min(3 * axes.shape[1], _MAX_CLUSTER_COUNT))
        else:
            _, singular_values, directions = np.linalg.svd(normals, full_matrices=False)
            axes, complement_std = directions[singular_values > 0.1 * singular_values[0]].T, 1.0
            labels = _cluster_points(normals.round(1), _MAX_MODE_COUNT)
        rank, coordinates = axes.shape[1], points @ axes
        clusters = [coordinates[labels == label] for label in np.unique(labels)]
        sizes = np.array([len(cluster) for cluster in clusters]) / len(points)
        means = np.array([cluster.mean(axis=0) for cluster in clusters])
        covariances = np.array([np.cov(cluster.T, bias=True).reshape(rank, rank) for cluster in clusters])
        # A small cluster takes its shape from the others.
        shrinkage = (2 * rank / (2 * rank + sizes * independent_count))[:, None, None]
        pooled = np.tensordot(sizes, covariances, 1)
        variances, rotations = np.linalg.eigh((1 - shrinkage) * covariances + shrinkage * pooled)
        wide = np.maximum(variances, 1.0)
        narrow = np.clip(_VARIANCE_INFLATION * variances, 1e-12, wide)
        fractions = 0.8 * sizes + 0.2 / len(sizes)  # a mode that has few points may yet have much probability
        return Proposal(
            axes,
            complement_std,
            np.concatenate([(1 - _WIDE_FRACTION) * fractions, _WIDE_FRACTION * fractions]),
            np.concatenate([means, means]),
            np.concatenate([rotations, rotations]),
            np.sqrt(np.concatenate([narrow, wide])),
        )

    def transform_uniforms(self, uniforms: Array, rng: np.random.Generator) -> Array:
        """Return draws (count, dimension). Column 0 of `uniforms` picks the component, and the next ones the point."""
        dimension, rank = self.axes.shape
        components = np.cumsum(self.fractions[:-1]).searchsorted(uniforms[:, 0])
        coordinates = special.ndtri(uniforms[:, 1 : 1 + rank]) * self.stds[components]
        for k, (mean, rotation) in enumerate(zip(self.means, self.rotations, strict=True)):
            coordinates[components == k] = mean + coordinates[components == k] @ rotation.T
        noise = self.complement_std * rng.standard_normal((len(uniforms), dimension))
        return noise + (coordinates - noise @ self.axes) @ self.axes.T

    def compute_density_ratio(self, u: Array) -> Array:
        """Return the density at `u` (count, dimension) over that of the standard normal distribution."""
        (dimension, rank), coordinates = self.axes.shape, u @ self.axes
        squares = np.einsum("pr,pr->p", coordinates, coordinates)
        complement_squares = np.einsum("pd,pd->p", u, u) - squares
        common = (squares + complement_squares * (1 - self.complement_std**-2)) / 2
        common -= (dimension - rank) * np.log(self.complement_std)
        ratios = np.zeros(len(u))
        for fraction, mean, rotation, std in zip(self.fractions, self.means, self.rotations, self.stds, strict=True):
            whitened = (coordinates - mean) @ (rotation / std)
            exponents = common - np.log(std).sum() - np.einsum("pr,pr->p", whitened, whitened) / 2
            ratios += fraction * np.exp(exponents.clip(-200, 200))
        return ratios


Mixture = Sequence[tuple[float, Proposal]]  # proposals, each with its unnormalized weight


def draw_importance_sample(margin: Margin, mixture: Mixture, size: int, rng: np.random.Generator) -> WeightedSample:
    """Draw `size` points, a power of 2. Scrambled Sobol' points keep the estimates of close thresholds in order."""
    from scipy.stats import qmc  # slow to import

    proposals = [proposal for _, proposal in mixture]
    fractions_of_draws = np.array([weight for weight, _ in mixture]) / sum(weight for weight, _ in mixture)
    starts, dimension = np.cumsum(fractions_of_draws) - fractions_of_draws, len(proposals[0].axes)
    sequence = qmc.Sobol(1 + max(proposal.axes.shape[1] for proposal in proposals), rng=rng)
    blocks = []
    for uniforms in np.array_split(sequence.random(size) + 2.0**-31, 1 + size * max(dimension, 64) // _BLOCK_ENTRIES):
        choices, u = starts.searchsorted(uniforms[:, 0]) - 1, np.empty((len(uniforms), dimension))
        uniforms[:, 0] = (uniforms[:, 0] - starts[choices]) / fractions_of_draws[choices]
        for k, proposal in enumerate(proposals):
            u[choices == k] = proposal.transform_uniforms(uniforms[choices == k], rng)
        ratios = fractions_of_draws @ [proposal.compute_density_ratio(u) for proposal in proposals]
        blocks.append(WeightedSample(u.astype(np.float32), 1 / (size * ratios), margin(u)))
    return WeightedSample.concatenate(blocks)


def _find_subspace(points: Array, independent_count: int) -> tuple[Array, float]:
    """Return the axes whose second moments lie outside the Marchenko-Pastur range, and the std along the others."""
    count, dimension = points.shape
    moments, axes = np.linalg.eigh(points.T @ points / count)
    ratio = np.sqrt(dimension / independent_count)
    bulk = moments[:-5].mean() if dimension > 10 else 1.0
    informative = (moments > 1.2 * bulk * (1 + ratio) ** 2) | (moments < 0.7 * bulk * max(1 - ratio, 0) ** 2 - 1e-9)
    informative[-1] = True
    complement_std = float(np.sqrt(moments[~informative].mean())) if np.sum(~informative) > 5 else 1.0
    return axes[:, informative], complement_std


def _cluster_points(points: Array, cluster_count: int) -> Array:
    """Return k-means labels (count,). Farthest-point seeding gives an isolated mode a cluster of its own."""
    from scipy.spatial import distance  # slow to import

    centres = points[:1]
    while len(centres) < cluster_count:
        centres = np.vstack([centres, points[distance.cdist(points, centres).min(axis=1).argmax()]])
    for _ in range(4):
        labels = distance.cdist(points, centres).argmin(axis=1)
        centres = np.array([points[labels == label].mean(axis=0) for label in np.unique(labels)])
    return labels
