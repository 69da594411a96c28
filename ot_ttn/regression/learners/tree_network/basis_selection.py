"""Another basis for the leaves that would be simpler on it."""

from dataclasses import replace

import numpy as np
from scipy.linalg import lapack

from ot_ttn.arrays import Array
from ot_ttn.regression.basis_dictionary import BasisDictionary
from ot_ttn.regression.config import ROUND_OFF
from ot_ttn.regression.learners.tree_network.config import CONFIG
from ot_ttn.regression.network.candidate import Candidate
from ot_ttn.regression.network.model import NetworkModel
from ot_ttn.regression.training_set import TrainingSet
from ot_ttn.tensor.contraction import contract_downward
from ot_ttn.tensor.orthogonal import to_singular_form


def select_maps(data: TrainingSet, model: NetworkModel, noise_std: float) -> NetworkModel:
    """Give each polynomial leaf the map under which its functions have the fewest coefficients above the noise."""
    network, values = to_singular_form(model.network)
    leaves, choices = list(network.leaves), list(model.choices)
    for leaf, (k, old) in enumerate(model.choice_by_input.items()):
        dictionary, core = data.dictionaries[k], leaves[leaf] * values[leaf] * np.sqrt(len(data)) / noise_std
        if old in dictionary.polynomial_choices and np.linalg.norm(core[2:]) >= CONFIG.significance:
            choices[leaf] = _select_map(dictionary, old, core)
            leaves[leaf] = dictionary.project_core(leaves[leaf], old, choices[leaf])
    return replace(model, network=network.with_leaves(leaves), choices=tuple(choices))


def select_families(data: TrainingSet, candidate: Candidate) -> NetworkModel:
    """Give each leaf of slow decay polynomials or splines, by their evidence, the rest of the network being fixed."""
    data, model, rank = data.take_first(CONFIG.trial_observation_count), candidate.model, CONFIG.leaf_rank
    network, values = to_singular_form(model.network)
    up = network.messages(model.get_features(data))
    down = contract_downward(network.tree, network.cores, up, np.ones((1, len(data))))
    residuals = (model.compute_target(data) - up[-1][0]) * data.sqrt_weights
    leaves, choices = list(network.leaves), list(model.choices)
    for leaf, (k, old) in enumerate(model.choice_by_input.items()):
        dictionary, core = data.dictionaries[k], leaves[leaf] * values[leaf]
        is_polynomial, resolution = old in dictionary.polynomial_choices, candidate.noise_std / np.sqrt(len(data))
        if not (old in dictionary.spline_choices or (is_polynomial and _decays_slowly(core, resolution))):
            continue
        if not is_polynomial and not dictionary.marginal.is_discrete:
            # The other leaves have adapted to this one, so the evidence favours it: first see if it is smooth anyway.
            smooth_core = dictionary.project_core(leaves[leaf], old, dictionary.default_choice)
            squared_loss = np.sum(core**2) - np.sum((smooth_core[: CONFIG.tail_degrees[1] + 1] * values[leaf]) ** 2)
            if squared_loss < min(candidate.prediction_std, CONFIG.max_smooth_residual) ** 2:
                choices[leaf], leaves[leaf] = dictionary.default_choice, smooth_core
                continue
        context, amplitudes = down[leaf][:rank] * data.sqrt_weights, np.linalg.norm(leaves[leaf][1:, :rank], axis=0)
        target, fits = residuals + (up[leaf][:rank] * context).sum(axis=0), {}
        for choice in [old if is_polynomial else dictionary.default_choice, *dictionary.spline_choices]:
            features = data.get_features(model.inputs, [*choices[:leaf], choice, *choices[leaf + 1 :]])[leaf]
            fits[choice] = _fit_leaf(features, dictionary[choice].levels, context, amplitudes, target)
        choices[leaf] = min(fits, key=lambda choice: fits[choice][0] + 2 * (choice != old))
        if choices[leaf] != old:
            leaves[leaf] = dictionary.project_core(leaves[leaf], old, choices[leaf])
            leaves[leaf][:, :rank] = fits[choices[leaf]][1]
    return replace(model, network=network.with_leaves(leaves), choices=tuple(choices))


def _decays_slowly(core: Array, resolution: float) -> bool:
    total, tail, far_tail = (np.linalg.norm(core[degree:]) for degree in (1, *CONFIG.tail_degrees))
    return bool(tail > max(2 * resolution, CONFIG.tail_ratios[0] * total) and far_tail > CONFIG.tail_ratios[1] * tail)


def _select_map(dictionary: BasisDictionary, old: int, core: Array) -> int:
    """Return the polynomials on which a leaf's functions, in units of the noise, have the shortest description."""
    curves = dictionary.get_node_values(old).T @ core
    coefficients = dictionary.polynomial_node_values @ curves
    lengths = np.log1p(np.maximum.accumulate(coefficients[:, :0:-1] ** 2, axis=1)).sum(axis=(1, 2))
    # A map is selected for the leaf as it stands, so it always looks a little better: it must save a real amount.
    fraction, saving = CONFIG.map_saving
    lengths[old] = fraction * lengths[old] if old == 0 else lengths[old] - saving / 2
    lengths[0] -= saving
    for choice in np.argsort(lengths):  # the first that loses little: heavy tails leave some with few features
        loss = curves - dictionary.polynomial_node_values[choice].T @ coefficients[choice]
        if lengths[choice] + CONFIG.map_loss_weight * np.log1p(np.sum(loss**2)) < lengths[old] or choice == old:
            break
    return int(choice)


def _fit_leaf(features: Array, levels: Array, context: Array, amplitudes: Array, target: Array) -> tuple[float, Array]:
    """Return minus the log-evidence of a leaf on these features, at its best decay, and its core."""
    design = (features[:, None] * context).reshape(-1, len(target))
    normal, rhs, fits = design @ design.T, design @ target, []
    jitter = len(normal) * ROUND_OFF * normal.diagonal()
    for decay in CONFIG.leaf_decays:
        variances = np.where(levels[:, None] > 0, np.outer(decay ** (levels - 1.0), amplitudes**2 + 1e-6), 1).ravel()
        noise_variance = CONFIG.initial_noise_fraction * np.mean(target**2) + ROUND_OFF**2
        for _ in range(CONFIG.leaf_iteration_count):
            factor = np.linalg.cholesky(normal + np.diag(noise_variance / variances + jitter))
            core = lapack.dpotrs(factor, rhs, lower=1)[0]
            misfit = np.sum((target - core @ design) ** 2) + noise_variance * np.sum(core**2 / variances)
            log_volume = np.log(factor.diagonal() * np.sqrt(variances / noise_variance)).sum()
            noise_variance = max(misfit / len(target), ROUND_OFF**2)
        fits.append((len(target) / 2 * np.log(noise_variance) + log_volume, core.reshape(len(features), -1)))
    return min(fits, key=lambda fit: fit[0])
