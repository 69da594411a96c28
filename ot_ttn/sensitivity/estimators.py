"""Monte Carlo estimators of variance fractions, from a function's values before and after resampling some inputs.

With the inputs u fixed, half the mean squared difference is E Var[Y | X_u]. Each estimate has a standard error.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ot_ttn.arrays import Array
from ot_ttn.model import Surrogate
from ot_ttn.model.latent import build_latent_form
from ot_ttn.sensitivity.distributions import BlockDistribution, LearnedBlock

_MIN_BATCH_COUNT = 8
# (target standard error, maximum row count). A learned distribution is slow to sample, and inexact anyway.
_NORMAL_COPULA_LIMITS, _LEARNED_BLOCK_LIMITS = (1.2e-3, 3_000_000), (3e-3, 500_000)


@dataclass(frozen=True, eq=False)
class MonteCarloEstimator:
    """`function` maps inputs (rows, inputs) to outputs (rows, outputs). Methods sum outputs with `weights`."""

    function: Callable[[Array], Array]
    distribution: BlockDistribution

    def estimate_closed_indices(self, fixed_masks: Array, weights: Array) -> Array:
        """Return Var E[Y | fixed inputs] / Var Y for each row of `fixed_masks` (sets, inputs): shape (2, sets)."""

        def evaluate_batch(seed: int) -> Array:
            masks = np.vstack([np.zeros(self.distribution.dimension, bool), fixed_masks])
            variances = self.estimate_conditional_variances(masks, 2048, seed) @ weights
            return np.append(variances[0] - variances[1:], variances[0])

        return self._average_batches(evaluate_batch, 2048 * len(fixed_masks))

    def estimate_shapley(self, weights: Array) -> Array:
        """Return the Shapley effects and their standard errors: shape (2, inputs).

        A batch has all rotations of a permutation and of its reverse, so that each input takes each position.
        """
        dimension = self.distribution.dimension
        row_count = max(8, (1280 if self._has_only_normal_blocks else 5120) // dimension)

        def evaluate_batch(seed: int) -> Array:
            order, sums = np.random.default_rng(seed).permutation(dimension), np.zeros(dimension + 1)
            for rotation in range(2 * dimension):
                positions = np.roll(order if rotation % 2 else dimension - 1 - order, rotation // 2)
                masks, rotation_seed = positions < np.arange(dimension)[:, None], 2 * dimension * seed + rotation
                variances = self.estimate_conditional_variances(masks, row_count, rotation_seed) @ weights
                sums += np.append(-np.diff(variances, append=0)[positions], variances[0])
            return sums

        return self._average_batches(evaluate_batch, 2 * dimension**2 * row_count)

    def estimate_conditional_means(
        self, inputs: list[int], values: Array, draw_count: int, common_noise: bool
    ) -> Array:
        """Return E[Y | `inputs`] at each row of `values`. With `common_noise`, errors vary smoothly along the rows."""
        x = np.zeros((len(values), self.distribution.dimension))
        fixed_mask = np.isin(np.arange(self.distribution.dimension), inputs)
        x[:] = self.distribution.to_values(self.distribution.sample_states(1, 0))
        x[:, inputs] = values
        states = self.distribution.to_states(x)
        if not common_noise:
            return np.mean(
                [self._evaluate_antithetic_mean(x, states, fixed_mask, seed) for seed in range(draw_count)], axis=0
            )
        copies = (np.tile(pair, (draw_count, 1, 1)).swapaxes(0, 1) for pair in np.stack([x, states], axis=1))
        return np.array([self._evaluate_antithetic_mean(x, states, fixed_mask, 0).mean(axis=0) for x, states in copies])

    def _evaluate_antithetic_mean(self, x: Array, states: Array, fixed_mask: Array, seed: int) -> Array:
        pair = (
            np.where(
                fixed_mask,
                x,
                self.distribution.to_values(self.distribution.resample_states(states, fixed_mask, seed, sign)),
            )
            for sign in (1, -1)
        )
        return np.mean([self.function(points) for points in pair], axis=0)

    @property
    def _has_only_normal_blocks(self) -> bool:
        return not any(isinstance(block, LearnedBlock) for block in self.distribution.blocks)

    def estimate_conditional_variances(self, masks: Array, row_count: int, seed: int) -> Array:
        """Return half the mean squared difference of the outputs for each mask of fixed inputs: (sets, outputs)."""
        states = self.distribution.sample_states(row_count, 2 * seed)
        stacked = np.vstack(
            [states, *(self.distribution.resample_states(states, fixed_mask, 2 * seed + 1) for fixed_mask in masks)]
        )
        values = self.function(self.distribution.to_values(stacked)).reshape(1 + len(masks), row_count, -1)
        return np.mean((values[1:] - values[0]) ** 2, axis=1) / 2

    def _average_batches(self, evaluate_batch: Callable[[int], Array], row_count: int) -> Array:
        """Return the ratios of the batches' other entries to their last entry, and their standard errors."""
        (target_error, max_row_count) = _NORMAL_COPULA_LIMITS if self._has_only_normal_blocks else _LEARNED_BLOCK_LIMITS
        batches = list[Array]()
        while True:
            batches.append(evaluate_batch(len(batches)))
            if len(batches) >= _MIN_BATCH_COUNT:
                table = np.array(batches) / np.mean(batches, axis=0)[-1]
                fractions = table[:, :-1].mean(axis=0)
                standard_errors = (table[:, :-1] - table[:, -1:] * fractions).std(axis=0, ddof=1) / np.sqrt(len(table))
                if (
                    standard_errors.max() < target_error
                    or len(batches) * row_count * max(self.distribution.dimension / 10, 1) >= max_row_count
                ):
                    return np.array([fractions, standard_errors])


def estimate_field_conditional_means(
    surrogate: Surrogate,
    distribution: BlockDistribution,
    inputs: list[int],
    values: Array,
    draw_count: int,
    common_noise: bool,
) -> Array:
    """Like `MonteCarloEstimator.estimate_conditional_means`, but only the latent outputs are evaluated."""
    forms = [build_latent_form(submodel) for submodel in surrogate.submodels]
    latent = Surrogate(tuple(form.function for form in forms))
    estimator = MonteCarloEstimator(latent, distribution)
    means = estimator.estimate_conditional_means(inputs, values, draw_count, common_noise)
    blocks = np.hsplit(means, np.cumsum([submodel.outputs for submodel in latent.submodels])[:-1])
    return np.hstack([form.expand(block) for form, block in zip(forms, blocks, strict=True)])
