"""Refine all cores together: damped Gauss-Newton steps under the prior, whose variances are learned on the way."""

from dataclasses import replace

import numpy as np
from scipy.linalg import lapack

from ot_ttn.arrays import Array
from ot_ttn.regression.config import ROUND_OFF
from ot_ttn.regression.learners.tree_network.config import CONFIG
from ot_ttn.regression.learners.tree_network.linearization import Linearization
from ot_ttn.regression.learners.tree_network.prior import Prior
from ot_ttn.regression.network.candidate import Candidate
from ot_ttn.regression.network.model import NetworkModel
from ot_ttn.regression.training_set import TrainingSet
from ot_ttn.tensor.orthogonal import to_singular_form


def run_gauss_newton(data: TrainingSet, start: Candidate, iteration_count: int) -> Linearization:
    """Approach the mode of the posterior, dropping the ranks that the data do not support. Return the last point."""
    model, priors = start.model.adapt_transform(data), dict(start.leaf_priors)
    network, values = to_singular_form(model.network)
    model = replace(model, network=network)
    coefficients = np.array([priors[k] for k in model.inputs]) if priors.keys() >= set(model.inputs) else None
    prior = Prior(data.get_levels(model.inputs, model.choices), len(network.tree), coefficients)
    noise_std = max(data.compute_rms(model.compute_residuals(data)), start.noise_std)
    dofs: list[Array] = []
    damping, last_error = 0.0, np.inf
    for iteration in range(1, iteration_count + 1):
        linear = Linearization(data, model, values, prior, noise_std, dofs)
        error = linear.compute_gcv_error(linear.linear_misfit)
        is_stable = iteration > 2 and abs(error / last_error - 1) < CONFIG.convergence_tolerance
        is_converged = is_stable and linear.misfit < (1 + CONFIG.linearity_tolerance) * linear.linear_misfit
        if is_converged or iteration == iteration_count or noise_std <= ROUND_OFF:
            break
        last_error, damping = error, damping / CONFIG.damping_factor
        for _ in range(CONFIG.max_damping_count):
            model, values, misfit, gain = _take_step(linear, damping)
            if gain > 0:
                break
            damping = max(CONFIG.damping_factor * damping, 2 * noise_std**2)
        else:
            break
        dofs, noise_std = linear.get_entry_dofs(), _update_noise(linear, misfit)
    return linear


def _update_noise(linear: Linearization, misfit: float) -> float:
    """The evidence alone would take the noise to 0 once a model can interpolate, so some rows are kept free."""
    count = len(linear.data)
    residual_dof, (target_fraction, max_fraction) = count - linear.effective_dof, CONFIG.residual_dof_range
    noise_std = max(np.sqrt(misfit / max(residual_dof, 1)), ROUND_OFF)
    if residual_dof >= max_fraction * count:
        return noise_std
    growth = min(CONFIG.max_noise_growth, np.sqrt(target_fraction * count / residual_dof))
    return max(noise_std, growth * linear.noise_std)


def _take_step(linear: Linearization, damping: float) -> tuple[NetworkModel, list[Array], float, float]:
    """Return the model after a damped step, its singular values, its misfit and the fall of the cost."""
    data, ranks, factor = linear.data, linear.model.network.ranks, linear.factor
    threshold = CONFIG.negligible_fraction * linear.resolution if data.options.ranks is None else -1.0
    if damping >= CONFIG.negligible_fraction * linear.noise_std**2:
        factor = linear.factorize_normal_matrix(damping)
    step = lapack.dpotrs(factor, linear.negative_gradient, lower=1)[0]
    expected_residuals = linear.residuals - step @ linear.jacobian
    cost = linear.misfit + linear.compute_penalty(0)
    expected_gain = cost - float(expected_residuals @ expected_residuals) - linear.compute_penalty(step)

    def select_rank(node: int, values: Array) -> int:
        return int(np.count_nonzero(values[: ranks[node]] > threshold))

    for _ in range(2):
        model = linear.apply_step(step)
        network, values = to_singular_form(model.network, select_rank, exact=False)
        model = replace(model, network=network)
        residuals = model.compute_residuals(data) * data.sqrt_weights
        gain = cost - float(residuals @ residuals) - linear.compute_penalty(step)
        if not -CONFIG.max_overshoot * cost < gain <= expected_gain / 2:
            break
        # A second-order correction: fit, with the same Jacobian, what the linear model did not predict.
        step = step + lapack.dpotrs(factor, linear.jacobian @ (residuals - expected_residuals), lower=1)[0]
    return model, values, float(residuals @ residuals), gain
