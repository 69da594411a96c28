"""Variance decomposition of a surrogate by input. Results have a first axis of length 2: indices, standard errors.

`weights` (outputs,) multiply the variances of the outputs.
"""

from collections.abc import Callable, Collection, Sequence
from functools import cached_property

import numpy as np

from ot_ttn.arrays import Array
from ot_ttn.model import Surrogate
from ot_ttn.model.anova import Anova
from ot_ttn.model.latent import pool_outputs
from ot_ttn.model.moments import compute_sample_moments
from ot_ttn.sensitivity.blocks import build_grouped_anova
from ot_ttn.sensitivity.distributions import BlockDistribution
from ot_ttn.sensitivity.estimators import MonteCarloEstimator


class ExactIndices:
    """Indices of independent inputs, or groups of inputs, from the `Anova` of each submodel."""

    def __init__(self, anovas: Sequence[Anova]) -> None:
        self.anovas, self.variances = anovas, np.concatenate([anova.variances for anova in anovas])

    def compute_sobol(self, weights: Array) -> Array:
        return self._compute_indices(Anova.compute_first_and_total_variances, weights)

    def compute_shapley(self, weights: Array) -> Array:
        return self._compute_indices(Anova.compute_shapley_variances, weights)

    def compute_interaction(self, required: Collection[int], allowed: Collection[int] | None, weights: Array) -> Array:
        """Return the variance fraction of the interactions with all `required` inputs and only `allowed` ones."""
        return self._compute_indices(
            lambda anova, submodel_weights: anova.sum_interaction_variances(required, allowed) @ submodel_weights,
            weights,
        )

    def compute_indices_by_output(self, inputs: list[int], outputs: list[int], total: bool) -> Array:
        """Return the indices of `inputs` for `outputs`, without standard errors: shape (inputs, outputs)."""
        rows = [
            np.concatenate([anova.sum_interaction_variances([k], None if total else [k]) for anova in self.anovas])
            for k in inputs
        ]
        return (np.array(rows) / np.where(self.variances > 0, self.variances, np.inf))[:, outputs]

    def _compute_indices(self, decompose: Callable[[Anova, Array], Array], weights: Array) -> Array:
        weights_by_submodel = np.split(weights, np.cumsum([len(anova.mean) for anova in self.anovas])[:-1])
        partial_variances = [
            decompose(anova, submodel_weights)
            for anova, submodel_weights in zip(self.anovas, weights_by_submodel, strict=True)
            if submodel_weights.any()
        ]
        indices = (np.sum(partial_variances, axis=0) / (weights @ self.variances)).clip(0, 1)
        return np.array([indices, np.zeros_like(indices)])


class DependentIndices:
    """Indices that are exact for full groups of the distribution, and Monte Carlo estimates for dependent inputs.

    `get_link_free_surrogate` returns the surrogate without its links, which only contractions need.
    """

    def __init__(
        self, surrogate: Surrogate, get_link_free_surrogate: Callable[[], Surrogate], distribution: BlockDistribution
    ) -> None:
        self.distribution = distribution
        self._get_link_free_surrogate = get_link_free_surrogate
        self._surrogate = surrogate
        self._singleton_groups = {
            group[0]: group_index for group_index, group in enumerate(distribution.groups) if len(group) == 1
        }

    @cached_property
    def variances(self) -> Array:
        if self._exact is not None:
            return self._exact.variances
        x = self.distribution.to_values(self.distribution.sample_states(2**14, 0))
        return compute_sample_moments(
            self._surrogate, [(block, np.ones(len(block))) for block in np.split(x, 4)]
        ).variances

    def compute_sobol(self, weights: Array) -> Array:
        """Return Var E[Y | Xi] and E Var[Y | all inputs but Xi], divided by Var Y."""
        singletons = self._singleton_groups if self._exact else {}
        indices = np.zeros((2, 2, self.distribution.dimension))
        if self._exact and singletons:
            indices[..., list(singletons)] = self._exact.compute_sobol(weights)[..., list(singletons.values())]
        if dependent_inputs := [k for k in range(self.distribution.dimension) if k not in singletons]:
            masks = np.eye(self.distribution.dimension, dtype=bool)[dependent_inputs]
            closed_indices = self._estimate_closed_indices(np.vstack([masks, ~masks]), weights)
            indices[..., dependent_inputs] = closed_indices.reshape(2, 2, -1)
            indices[0, 1, dependent_inputs] = 1 - indices[0, 1, dependent_inputs]
        return indices.clip(0, 1)

    def compute_shapley(self, weights: Array) -> Array:
        pooled, pooled_weights = pool_outputs(self._surrogate, weights)
        indices = MonteCarloEstimator(pooled, self.distribution).estimate_shapley(pooled_weights).clip(0)
        if self._exact and (singletons := list(self._singleton_groups)):
            # The effect of an independent input lies between its two exact indices.
            first, total = self._exact.compute_sobol(weights)[0][:, list(self._singleton_groups.values())]
            indices[:, singletons] = (
                indices[0, singletons].clip(first, total),
                np.minimum(indices[1, singletons], total - first),
            )
        if indices[1].any():
            indices[0] += (1 - indices[0].sum()) * indices[1] ** 2 / np.sum(indices[1] ** 2)
        return indices.clip(0, 1)

    def compute_interaction(self, required: Collection[int], allowed: Collection[int] | None, weights: Array) -> Array:
        inputs = set(range(self.distribution.dimension) if allowed is None else allowed)
        groups = [group_index for group_index, group in enumerate(self.distribution.groups) if inputs.issuperset(group)]
        has_full_groups = sum(len(self.distribution.groups[group_index]) for group_index in groups) == len(inputs)
        if self._exact and has_full_groups and self._singleton_groups.keys() >= set(required):
            return self._exact.compute_interaction([self._singleton_groups[k] for k in required], groups, weights)
        if required:
            raise ValueError("a pure interaction needs independent inputs: request a grouped index instead")
        mask = np.isin(np.arange(self.distribution.dimension), list(inputs))
        return self._estimate_closed_indices(mask[None], weights)[:, 0].clip(0, 1)

    def compute_indices_by_output(self, inputs: list[int], outputs: list[int], total: bool) -> Array:
        estimator = MonteCarloEstimator(self._surrogate.select(outputs), self.distribution)
        masks = np.vstack(
            [
                np.zeros(self.distribution.dimension, bool),
                np.eye(self.distribution.dimension, dtype=bool)[inputs] != total,
            ]
        )
        variances = np.sum([estimator.estimate_conditional_variances(masks, 512, seed) for seed in range(32)], axis=0)
        indices = variances[1:] / np.where(variances[0] > 0, variances[0], np.inf)
        return (indices if total else 1 - indices).clip(0, 1)

    def _estimate_closed_indices(self, masks: Array, weights: Array) -> Array:
        pooled, pooled_weights = pool_outputs(self._surrogate, weights)
        return MonteCarloEstimator(pooled, self.distribution).estimate_closed_indices(masks, pooled_weights)

    @cached_property
    def _exact(self) -> ExactIndices | None:
        if len(self.distribution.groups) == 1:
            return None
        anovas = [
            build_grouped_anova(submodel, self.distribution) for submodel in self._get_link_free_surrogate().submodels
        ]
        return None if None in anovas else ExactIndices(list(filter(None, anovas)))
