"""A scale-free prior on the entries of a network in singular form, tuned by the evidence.

An entry is taken times its node's singular value, so that it measures a part of the function's L2 norm. Its
log-variance is linear in a few covariates, with coefficients for each node: a leaf's entries fall with the level of
their feature, and an interior core's with the singular values of its edges.
"""

from collections.abc import Sequence

import numpy as np

from ot_ttn.arrays import Array
from ot_ttn.regression.config import ROUND_OFF
from ot_ttn.regression.learners.tree_network.config import CONFIG
from ot_ttn.tensor import Network

_COVARIATE_COUNT = len(CONFIG.leaf_prior_means)


class Prior:
    """It learns over the steps of one refinement, from the `leaf_coefficients` of an earlier one if there are any."""

    def __init__(self, levels: Sequence[Array], node_count: int, leaf_coefficients: Array | None) -> None:
        self._levels, counts = levels, [len(levels), node_count - len(levels)]
        self._means = np.repeat([CONFIG.leaf_prior_means, CONFIG.core_prior_means], counts, axis=0)
        self._precisions = np.repeat([CONFIG.leaf_prior_precisions, CONFIG.core_prior_precisions], counts, axis=0)
        self._coefficients, self._is_new = self._means.copy(), leaf_coefficients is None
        if leaf_coefficients is not None:
            self._coefficients[: len(levels)] = leaf_coefficients

    @property
    def leaf_coefficients(self) -> Array:
        return self._coefficients[: len(self._levels)].copy()

    def update_variances(
        self, network: Network, values: Sequence[Array], entries: Array, resolution: float, dofs: Sequence[Array]
    ) -> Array:
        """Return the variance of each of the `entries`, of which those below `resolution` are lost in the noise.

        `dofs` has, for each node, how well the last step determined each entry, from 0 to 1.
        """
        sizes = [core.size for core in network.cores]
        starts, nodes = np.cumsum([0, *sizes[:-1]]), np.repeat(np.arange(len(sizes)), sizes)
        # A node whose shape has changed has no posterior yet, so the sizes of its entries approximate one.
        minimum, width = CONFIG.initial_determination
        entry_dofs = minimum + width * entries**2 / (entries**2 + resolution**2)
        is_learning = (np.arange(len(sizes)) < len(self._levels)) & self._is_new
        for node, node_dofs in enumerate(dofs):
            is_learning[node] = len(node_dofs) == sizes[node]
            if is_learning[node]:
                entry_dofs[starts[node] : starts[node] + sizes[node]] = node_dofs

        energy = max(float((network.cores[-1] ** 2).sum()), resolution**2)
        squares, covariates = entries**2 / energy, self._compute_covariates(network, values)
        products = (covariates[:, :, None] * covariates[:, None]).reshape(len(covariates), -1)
        prior_hessians = self._precisions[:, :, None] * np.eye(_COVARIATE_COUNT)

        def compute_structured_variances() -> Array:
            return np.exp(np.einsum("et,et->e", covariates, self._coefficients[nodes]).clip(-200, 2))

        for _ in range(CONFIG.prior_newton_step_count if is_learning.any() else 0):  # for all the nodes at once
            ratios = np.minimum(squares / compute_structured_variances(), 1e10)
            gradients = np.add.reduceat(covariates * (ratios - entry_dofs)[:, None], starts)
            gradients -= self._precisions * (self._coefficients - self._means)
            hessians = np.add.reduceat(products * (ratios + entry_dofs / 2)[:, None], starts)
            steps = np.linalg.solve(hessians.reshape(prior_hessians.shape) + prior_hessians, gradients[..., None])[
                ..., 0
            ]
            self._coefficients += is_learning[:, None] * steps / np.maximum(1, np.abs(steps).max(axis=1, keepdims=True))
            self._coefficients[: len(self._levels)] = np.minimum(self.leaf_coefficients, CONFIG.leaf_prior_maxima)
        sample_size = CONFIG.prior_sample_size
        return energy * (squares + sample_size * compute_structured_variances()) / (entry_dofs + sample_size)

    def _compute_covariates(self, network: Network, values: Sequence[Array]) -> Array:
        logs = [np.log(np.maximum(spectrum / spectrum[0], ROUND_OFF)) for spectrum in values]
        blocks = []
        for node, (core, children) in enumerate(zip(network.cores, network.tree.children, strict=True)):
            block = np.zeros((*core.shape, _COVARIATE_COUNT))
            block[..., 0], block[..., 3] = 1, logs[node]
            for axis, child in enumerate(children):
                block[..., 1 + min(axis, 1)] += logs[child].reshape(-1, *[1] * (len(children) - axis))
            if not children and len(core) > 1:
                levels = self._levels[node][:, None]
                excess = levels - levels[: core.shape[1], 0]
                block[..., 1], block[..., 2] = np.maximum(excess - 1, 0), excess > 0
                if levels[-1, 0] == len(core) - 1:  # one feature for each level, as for polynomials
                    block[1:, :, -1] = (levels[1:] + 1 + np.abs(core[1:]).argmax(axis=0)) % 2
            blocks.append(block.reshape(-1, _COVARIATE_COUNT))
        return np.concatenate(blocks)
