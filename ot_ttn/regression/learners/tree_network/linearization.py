"""The linear Bayesian regression around a model: its Gauss-Newton step, its posterior and its score."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.linalg import blas, lapack

from ot_ttn.arrays import Array, check_size
from ot_ttn.gaussian_process import compute_leave_out_residuals
from ot_ttn.regression.config import EXACT_ERROR, ROUND_OFF
from ot_ttn.regression.learners.tree_network.config import CONFIG
from ot_ttn.regression.learners.tree_network.prior import Prior
from ot_ttn.regression.network.candidate import Candidate, score_model
from ot_ttn.regression.network.model import NetworkModel
from ot_ttn.regression.training_set import TrainingSet
from ot_ttn.tensor import Network
from ot_ttn.tensor.contraction import contract_downward, multiply_rowwise
from ot_ttn.tensor.factorisations import factor_cholesky, invert_lower_triangular

_TRANSFORM_STEP_STD = 0.5


class Linearization:
    """The unknowns are the `free` entries, the intercept and the transform's parameters, each over its prior std.

    The model must be in singular form, with the singular `values`. `dofs` come from the previous linearization.
    """

    def __init__(
        self,
        data: TrainingSet,
        model: NetworkModel,
        values: list[Array],
        prior: Prior,
        noise_std: float,
        dofs: Sequence[Array],
    ) -> None:
        self.data, self.model, self.noise_std = data, model, noise_std
        network, self.resolution = model.network, noise_std / np.sqrt(len(data))
        self.values = [np.maximum(spectrum, 1e-100) for spectrum in values]
        self.starts = np.cumsum([0, *(core.size for core in network.cores)])
        self.entries = np.concatenate([(core * each).ravel() for core, each in zip(network.cores, values, strict=True)])
        variances = prior.update_variances(network, self.values, self.entries, self.resolution, dofs)
        self.leaf_coefficients, self.free = prior.leaf_coefficients, self._select_free_entries(variances)
        self.prior_stds = np.sqrt(variances[self.free])

        self.jacobian, fitted = self.compute_jacobian(data)
        if model.transform is not None:
            self.jacobian = np.vstack([self.jacobian, -_TRANSFORM_STEP_STD * model.transform.compute_jacobian(data)])
        self.jacobian *= data.sqrt_weights
        self.residuals = (model.compute_target(data) - fitted) * data.sqrt_weights
        self.position = np.zeros(len(self.jacobian))
        self.position[: len(self.free)] = self.entries[self.free] / self.prior_stds
        self.negative_gradient = self.jacobian @ self.residuals - noise_std**2 * self.position

        self.normal = blas.dsyrk(1.0, self.jacobian.T, trans=1, lower=1)
        self.ridge = noise_std**2 + ROUND_OFF * self.normal.diagonal()
        self.factor = self.factorize_normal_matrix(0.0)
        self.whitener = invert_lower_triangular(self.factor)
        self.dofs = (1 - self.ridge * np.einsum("ij,ij->j", self.whitener, self.whitener)).clip(0, 1)
        self.effective_dof = min(float(self.dofs.sum()), len(data) - 0.01)
        self.newton_step = lapack.dpotrs(self.factor, self.negative_gradient, lower=1)[0]
        self.linear_residuals = self.residuals - self.newton_step @ self.jacobian
        self.misfit = float(self.residuals @ self.residuals)
        self.linear_misfit = float(self.linear_residuals @ self.linear_residuals)

    def compute_jacobian(self, data: TrainingSet) -> tuple[Array, Array]:
        """Return the derivatives (unknowns, observations) by the entries and the intercept, and the values."""
        network, features = self.model.network, self.model.get_features(data)
        up = network.messages(features)
        down = contract_downward(network.tree, network.cores, up, np.ones((1, len(data))))
        jacobian = np.empty((len(self.free) + 1, len(data)))
        bounds = np.searchsorted(self.free, self.starts)
        for node, children in enumerate(network.tree.children):
            block = slice(bounds[node], bounds[node + 1])
            inner, outer = np.divmod(self.free[block] - self.starts[node], len(self.values[node]))
            below = multiply_rowwise([up[child] for child in children]) if children else features[node]
            np.multiply(below[inner], (down[node] / self.values[node][:, None])[outer], out=jacobian[block])
        jacobian[:-1] *= self.prior_stds[:, None]
        jacobian[-1] = CONFIG.intercept_step_std * data.is_value
        return jacobian, up[-1][0]

    def factorize_normal_matrix(self, damping: float) -> Array:
        matrix = self.normal.copy(order="F")
        np.fill_diagonal(matrix, self.normal.diagonal() + self.ridge + damping)
        return factor_cholesky(matrix, overwrite=True)

    def compute_penalty(self, step: Array | float) -> float:
        return self.noise_std**2 * float(np.sum((self.position + step) ** 2))

    def apply_step(self, step: Array) -> NetworkModel:
        """Return the model plus its first-order change along `step`. The ranks double."""
        model, network, count = self.model, self.model.network, len(self.free)
        change = np.zeros(len(self.entries))
        change[self.free] = step[:count] * self.prior_stds
        nodes = zip(self.starts, network.cores, self.values, strict=False)
        changes = [change[start : start + core.size].reshape(core.shape) / values for start, core, values in nodes]
        transform_step = _TRANSFORM_STEP_STD * step[count + 1 :]
        return replace(
            model,
            network=_add_tangent(network, changes),
            intercept=model.intercept + CONFIG.intercept_step_std * float(step[count]),
            transform=model.transform and model.transform.shift_parameters(self.data.values.y, *transform_step),
        )

    def get_entry_dofs(self) -> list[Array]:
        """Return, for each node, how well the data determine each entry, from 0 to 1."""
        dofs = (np.abs(self.entries) > self.resolution).astype(float)
        dofs[self.free] = self.dofs[: len(self.free)]
        return [dofs[start:stop] for start, stop in zip(self.starts, self.starts[1:], strict=False)]

    def compute_gcv_error(self, misfit: float) -> float:
        """Return the generalized cross-validation error: leave-one-out with all the leverages equal."""
        return max(np.sqrt(misfit * len(self.data)), ROUND_OFF) / (len(self.data) - self.effective_dof)

    def compute_misfits(self, targets: Array) -> Array:
        """Return the linear model's penalized misfit to each of other `targets` (count, observations)."""
        changes = (targets - self.data.apply_transform(self.model.transform)) * self.data.sqrt_weights + self.residuals
        return (changes**2).sum(axis=1) - ((self.whitener @ (self.jacobian @ changes.T)) ** 2).sum(axis=0)

    def build_candidate(self) -> Candidate:
        """The score pools three noisy measures: leave-one-out, its generalized form, and the marginal likelihood."""
        data = self.data
        whitened = blas.dtrmm(1.0, self.whitener, self.jacobian.T, side=1, lower=1, trans_a=1)

        def compute_precision_blocks(groups: Array) -> Array:
            blocks = whitened[groups]
            return (1 + EXACT_ERROR) * np.eye(groups.shape[1]) - blocks @ blocks.mT

        residuals = compute_leave_out_residuals(data.cluster_indices, self.linear_residuals, compute_precision_blocks)
        residuals = (residuals + self.residuals - self.linear_residuals) / data.sqrt_weights
        candidate = score_model(data, self.model, residuals, self.effective_dof, 1.0, self.noise_std)
        gcv_error = self.compute_gcv_error(max(self.misfit, self.linear_misfit))
        error = candidate.error * max(1, gcv_error / max(data.compute_rms(residuals), ROUND_OFF)) ** 0.5
        misfit = self.linear_misfit + self.compute_penalty(self.newton_step)
        misfit += CONFIG.linearity_tolerance * max(0, self.misfit - self.linear_misfit)
        log_volume = np.log(self.factor.diagonal() / self.noise_std).sum()
        evidence_error = np.sqrt(misfit / len(data)) * np.exp(log_volume / len(data))
        priors = tuple(zip(self.model.inputs, self.leaf_coefficients, strict=True))
        return replace(
            candidate, error=float(error), path_error=float(np.sqrt(error * evidence_error)), leaf_priors=priors
        )

    def _select_free_entries(self, variances: Array) -> Array:
        """Return the entries that the prior lets rise to about the noise, except each node's pivot rows.

        Those stay fixed, since a change of basis on the node's edge would undo any change of theirs.
        """
        is_free = variances > 0.5 * self.resolution**2
        for core, start in zip(self.model.network.cores[:-1], self.starts, strict=False):
            rank = core.shape[-1]
            pivots = lapack.dgeqp3(core.reshape(-1, rank).T)[1][:rank] - 1
            is_free[start : start + core.size].reshape(-1, rank)[pivots] = False
        free, count = np.flatnonzero(is_free), len(self.data)
        low, high = CONFIG.unknown_count_range
        max_count = min(2 * count + CONFIG.extra_unknown_count, high, max(low, CONFIG.max_jacobian_size // count))
        return (
            free if len(free) <= max_count else np.sort(free[np.argsort(-variances[free], kind="stable")[:max_count]])
        )


def _add_tangent(network: Network, changes: list[Array]) -> Network:
    """Return the network plus its first-order change when each core moves by its entry of `changes`."""
    cores = []
    for core, change in zip(network.cores, changes, strict=True):
        if core.ndim == 2:
            cores.append(np.concatenate([core, change], axis=1))
            continue
        # The first half of each edge carries the node's functions, and the second half their change.
        first, second = [slice(length) for length in core.shape], [slice(length, None) for length in core.shape]
        check_size([2 * length for length in core.shape], "a core of a joint step")
        doubled = np.zeros([2 * length for length in core.shape])
        doubled[*first], doubled[*first[:-1], second[-1]] = core, change
        for axis in range(core.ndim - 1):
            doubled[*first[:axis], second[axis], *first[axis + 1 : -1], second[-1]] = core
        cores.append(doubled)
    return Network(network.tree, (*cores[:-1], cores[-1].sum(axis=-1, keepdims=True)))
