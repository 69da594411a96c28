"""Where the simulator fails: a Bayesian model of the runs that failed and of those that succeeded.

A run fails if it lies in one of a few regions, or else sporadically, at a rate that does not depend on the inputs.
A region is a half-space, a ball or the outside of a ball, in a random subset of the features. The features are the
inputs and the predicted outputs, since solvers often fail where the response is extreme. No successful run lies in a
region. Each region's threshold and the sporadic rate are integrated out, and Markov chains sample the shapes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from ot_ttn.arrays import Array
from ot_ttn.bases import Marginal
from ot_ttn.data.draws import resample_indices
from ot_ttn.gaussian_process.input_scaling import compute_medians_and_ranges
from ot_ttn.model import Surrogate

_CHAIN_COUNT, _REGION_COUNT, _SWEEP_COUNT = 100, 3, 150
_INITIAL_SHAPE_COUNT = 4000
_REGION_PRIOR_ODDS = (0.5, 0.15, 0.05)  # that each of the regions exists
_SPORADIC_PRIOR = (0.1, 2.0)  # a beta distribution of the rate, with most of its mass near 0
_UNCOVERED_LOG_LIKELIHOOD = -20.0  # finite, so that chains can start from regions that miss a run
_THRESHOLD_PRIOR_SCALE = 2.0  # of a Cauchy distribution, in standard deviations of the features
_CURVED_PRIOR_SCORE = 0.5  # a latent normal variable above this makes a region curved: 31 % of them
_MAX_RUN_COUNT, _MAX_OUTPUT_COUNT, _MAX_INPUT_COUNT = 300, 4, 100
_NO_REGION_SCORE = -100.0
_MIN_REGION_PROBABILITY = 0.025
_BLOCK_SIZE = 4096
_RANGE_PER_STD = 3.3  # the central 90 % of a normal distribution


@dataclass(frozen=True, eq=False)
class Features:
    """Some `inputs`, then the outputs of `surrogate` if there is one, less `centres` and over `scales`."""

    inputs: Array
    surrogate: Surrogate | None
    centres: Array
    scales: Array

    def __call__(self, x: Array) -> Array:
        columns = x[:, self.inputs] if self.surrogate is None else np.hstack([x[:, self.inputs], self.surrogate(x)])
        return ((columns - self.centres) / self.scales).clip(-1e3, 1e3)


@dataclass(frozen=True, eq=False)
class FailureModel:
    """Posterior draws. Region r of draw k is where `coefficients[r, k]` @ (1, features, features**2) is positive.

    `sporadic_counts` (draws,) are the failed runs that lie in no region, beside `success_count` successful ones.
    """

    features: Features
    coefficients: Array
    sporadic_counts: Array
    success_count: int
    failed_x: Array

    @cached_property
    def region_probability(self) -> float:
        """The probability that some failed run lies in a region."""
        return float(np.mean(self.sporadic_counts < len(self.failed_x)))

    @property
    def may_have_region(self) -> bool:
        return self.region_probability > _MIN_REGION_PROBABILITY

    def compute_scores(self, x: Array) -> Array:
        """Return for each row and draw (rows, draws) a score that is positive where the simulator fails."""
        terms = _expand_features(self.features(x)).astype(np.float32)
        return np.maximum.reduce([terms @ region.T for region in self.coefficients.astype(np.float32)])

    def compute_score_bounds(self, x: Array, z: float) -> Array:
        """Return the quantiles (2, rows) of the scores, at z standard deviations below and above their median."""
        ranks = np.rint(special.ndtr([-z, z]) * (_CHAIN_COUNT - 1)).astype(int)
        blocks = np.array_split(x, 1 + len(x) // _BLOCK_SIZE)
        return np.vstack([np.sort(self.compute_scores(block), axis=1)[:, ranks] for block in blocks]).T

    def compute_probabilities(self, x: Array) -> Array:
        """Return the probability (rows,) that each row lies in a region."""
        blocks = np.array_split(x, 1 + len(x) // _BLOCK_SIZE)
        return np.concatenate([np.mean(self.compute_scores(block) > 0, axis=1) for block in blocks])

    def compute_sporadic_rate(self, probability: float) -> float:
        """Return a quantile of the sporadic rate; 0 if regions explain all the failed runs."""
        count = np.median(self.sporadic_counts)
        if count == 0:
            return 0.0
        return float(special.betaincinv(count + 0.5, self.success_count + 0.5, probability))


def fit_failure_model(
    failed_x: Array,
    successful_x: Array,
    marginals: Sequence[Marginal],
    surrogate: Surrogate | None = None,
    allow_sporadic: bool = True,
) -> FailureModel:
    """Sample the posterior, given rows (count, inputs) of each kind. The same rows give the same model."""
    rng, stride = np.random.default_rng(0), 1 + (len(failed_x) + len(successful_x)) // (2 * _MAX_RUN_COUNT)
    failed_x, successful_x = failed_x[::stride], successful_x[::stride]
    features = _create_features(failed_x, successful_x, marginals, surrogate)
    counts = np.arange(len(failed_x) + 1)
    log_likelihoods = special.betaln(_SPORADIC_PRIOR[0] + counts, _SPORADIC_PRIOR[1] + len(successful_x))
    if not allow_sporadic:
        log_likelihoods = _UNCOVERED_LOG_LIKELIHOOD * counts
    chains = _Chains(features(failed_x), features(successful_x), log_likelihoods, rng)
    for _ in range(_SWEEP_COUNT):
        for region in range(_REGION_COUNT):
            chains.update_region(region)
    return FailureModel(features, chains.coefficients, chains.count_sporadic_failures(), len(successful_x), failed_x)


def _create_features(
    failed_x: Array, successful_x: Array, marginals: Sequence[Marginal], surrogate: Surrogate | None
) -> Features:
    centres, ranges = compute_medians_and_ranges(marginals)
    scales = ranges / _RANGE_PER_STD
    separations = np.abs(failed_x.mean(axis=0) - successful_x.mean(axis=0)) / scales
    inputs = np.sort(np.argsort(-separations, kind="stable")[:_MAX_INPUT_COUNT])
    if surrogate is None:
        return Features(inputs, None, centres[inputs], scales[inputs])
    surrogate = surrogate.select(
        np.unique(np.linspace(0, surrogate.outputs - 1, _MAX_OUTPUT_COUNT, dtype=int)).tolist()
    )
    y = surrogate(successful_x)
    stds = y.std(axis=0)
    return Features(
        inputs,
        surrogate,
        np.append(centres[inputs], y.mean(axis=0)),
        np.append(scales[inputs], np.where(stds, stds, 1)),
    )


def _expand_features(features: Array) -> Array:
    return np.hstack([np.ones((len(features), 1)), features, features**2])


def _compute_shapes(latents: Array) -> Array:
    """Map standard normal `latents` (count, 2 * features + 3) to coefficients (count, 1 + 2 * features).

    The latents hold a direction, a rank for each feature, the number of features in use, and two for the curvature.
    """
    feature_count = (latents.shape[1] - 3) // 2
    directions, ranks = np.hsplit(latents[:, :-3], 2)
    size, is_curved, curvature = latents[:, -3:].T
    # Half of the regions use one feature, and the larger subsets are log-uniform in size.
    sizes = np.ceil(feature_count ** np.maximum(2 * special.ndtr(size) - 1, 0)).astype(int)
    in_use = ranks <= np.sort(ranks, axis=1)[np.arange(len(ranks)), sizes - 1, None]
    linear, quadratic = directions * in_use, (curvature * (is_curved > _CURVED_PRIOR_SCORE) / 2)[:, None] * in_use
    shapes = np.hstack([np.zeros((len(latents), 1)), linear, quadratic])
    return shapes / np.sqrt(np.sum(linear**2 + 2 * quadratic**2, axis=1, keepdims=True))


class _Chains:
    """Metropolis-within-Gibbs chains, side by side. Arrays have one entry for each region and chain."""

    def __init__(self, failed: Array, successful: Array, log_likelihoods: Array, rng: np.random.Generator) -> None:
        """`log_likelihoods[k]` is that of k failed runs outside the regions."""
        self._failed, self._successful = _expand_features(failed), _expand_features(successful)
        self._log_likelihoods, self._rng = log_likelihoods, rng
        self._latents = rng.standard_normal((_REGION_COUNT, _CHAIN_COUNT, 2 * failed.shape[1] + 3))
        self._covered = np.zeros((_REGION_COUNT, _CHAIN_COUNT, len(failed)), bool)
        self.coefficients = np.zeros((_REGION_COUNT, _CHAIN_COUNT, self._failed.shape[1]))
        # Importance resampling starts the first region near its posterior, which random steps would be slow to find.
        latents = rng.standard_normal((_INITIAL_SHAPE_COUNT, self._latents.shape[2]))
        log_weights = self._score_thresholds(0, latents, np.ones((len(latents), len(failed)), bool))[0]
        self._latents[0] = latents[
            resample_indices(special.softmax(special.logsumexp(log_weights, axis=1)), _CHAIN_COUNT, rng)
        ]

    def count_sporadic_failures(self) -> Array:
        return np.sum(~self._covered.any(axis=0), axis=1)

    def update_region(self, region: int) -> None:
        """One Metropolis step on the region's shape, then an exact draw of its threshold."""
        rng, chains, current = self._rng, np.arange(_CHAIN_COUNT), self._latents[region]
        steps = np.minimum(np.exp(rng.uniform(-5, 1.5, (_CHAIN_COUNT, 1))), 1) * (rng.random(current.shape) < 0.7)
        both = np.vstack([current, np.sqrt(1 - steps**2) * current + steps * rng.standard_normal(current.shape)])
        uncovered = ~np.delete(self._covered, region, axis=0).any(axis=0)
        log_weights, edges, shapes = self._score_thresholds(region, both, np.vstack([uncovered, uncovered]))
        before, after = np.logaddexp.reduce(log_weights, axis=1).reshape(2, -1)
        rows = chains + _CHAIN_COUNT * (after - before > -rng.exponential(size=_CHAIN_COUNT))
        counts = np.argmax(log_weights[rows] + rng.gumbel(size=log_weights[rows].shape), axis=1)
        upper, lower = edges[rows, counts - 1], edges[rows, counts]
        probabilities = lower + (upper - lower) * rng.random(_CHAIN_COUNT)
        coefficients = shapes[rows] * (counts > 0)[:, None]
        coefficients[:, 0] = np.where(
            counts > 0, -_THRESHOLD_PRIOR_SCALE * np.tan(np.pi * probabilities), _NO_REGION_SCORE
        )
        self._latents[region], self.coefficients[region] = both[rows], coefficients
        self._covered[region] = coefficients @ self._failed.T > 0

    def _score_thresholds(self, region: int, latents: Array, uncovered: Array) -> tuple[Array, Array, Array]:
        """Return the log posterior weights (count, failed + 1) that the region covers 0, 1, ... failed runs.

        Also returns the prior distribution function, less 1/2, at the ends of the threshold's ranges, and the shapes.
        `uncovered` (count, failed) marks the failed runs that lie in no other region.
        """
        shapes = _compute_shapes(latents)
        scores, max_success = shapes @ self._failed.T, (shapes @ self._successful.T).max(axis=1, keepdims=True)
        order = np.argsort(-scores, axis=1)
        edges = np.hstack([np.maximum(np.take_along_axis(scores, order, axis=1), max_success), max_success])
        edges = np.arctan(edges / _THRESHOLD_PRIOR_SCALE) / np.pi
        newly_covered = np.pad(np.take_along_axis(uncovered, order, axis=1).cumsum(axis=1), ((0, 0), (1, 0)))
        priors = np.hstack([np.ones_like(max_success), -_REGION_PRIOR_ODDS[region] * np.diff(edges, axis=1)])
        log_priors = np.log(priors, out=np.full(priors.shape, -np.inf), where=priors > 0)
        return log_priors + self._log_likelihoods[newly_covered[:, -1:] - newly_covered], edges, shapes
