"""Rank growth: estimate what the network misses from its residuals, add that, and keep the largest new directions."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ot_ttn.arrays import Array
from ot_ttn.regression.learners.tree_network.config import CONFIG
from ot_ttn.regression.network.canonical import convert_to_network
from ot_ttn.regression.network.model import NetworkModel
from ot_ttn.regression.network.pursuit import fit_expansion
from ot_ttn.regression.training_set import TrainingSet
from ot_ttn.tensor.factorisations import qr
from ot_ttn.tensor.orthogonal import to_singular_form


def add_sparse_terms(data: TrainingSet, model: NetworkModel) -> NetworkModel:
    """Grow along a few products of features, which may bring in new inputs."""
    data, model_choices = data.take_first(CONFIG.subsample_sizes[1]), model.choice_by_input
    choices = [model_choices.get(k, dictionary.default_choice) for k, dictionary in enumerate(data.dictionaries)]
    expansion = fit_expansion(
        data.compute_screening_features(choices),
        model.compute_residuals(data),
        data.sqrt_weights,
        CONFIG.term_count_range,
        get_full_features=lambda k: data.get_input_features(k, choices[k]),
        allow_sums=not data.problem.is_high_dimensional,  # one such term would bring in every input
    )
    model = model.add_inputs(data, {k: choices[k] for k in expansion.leaves})
    factors = expansion.build_factors(model.inputs, model.network.shape)
    return add_correction(data, model, factors, expansion.coefficients)


def add_relative_terms(data: TrainingSet, model: NetworkModel) -> NetworkModel:
    """Grow along a few products that differ in some leaves from the product of the leaves' leading functions.

    The features of a leaf are its own functions first, then the simplest ones that it lacks.
    """
    data, network = data.take_first(CONFIG.subsample_sizes[1]), to_singular_form(model.network)[0]
    rotations = [qr(np.hstack([core, np.eye(len(core))]))[0] for core in network.leaves]
    features = [rotation.T @ values for rotation, values in zip(rotations, model.get_features(data), strict=True)]
    missing = [(leaf, core.shape[1]) for leaf, core in enumerate(network.leaves) if core.shape[1] < len(core)]
    terms = [*((pair,) for pair in missing), *itertools.combinations(missing[: CONFIG.max_paired_leaf_count], 2)]
    expansion = fit_expansion(
        features, model.compute_residuals(data), data.sqrt_weights, CONFIG.term_count_range, terms
    )
    factors = list(map(np.dot, rotations, expansion.build_factors(range(len(rotations)), network.shape), strict=True))
    return add_correction(data, model, factors, expansion.coefficients)


def add_correction(data: TrainingSet, model: NetworkModel, factors: Sequence[Array], weights: Array) -> NetworkModel:
    """Return the model plus a sum of products, with a higher rank where the truncation error would be largest."""
    max_rank, old_ranks = data.options.max_rank, model.network.ranks
    rank = min(CONFIG.correction_rank, max_rank or CONFIG.correction_rank)
    correction = convert_to_network(factors, weights, model.get_features(data), rank, model.network.tree)
    network, values = to_singular_form(model.network + correction)
    new_values = [spectrum[rank] for spectrum, rank in zip(values, old_ranks, strict=True) if len(spectrum) > rank]
    threshold = max(new_values, default=0.0) / 2

    def select_rank(node: int, spectrum: Array) -> int:
        rank = min(max(int(np.count_nonzero(spectrum > threshold)), old_ranks[node]), old_ranks[node] + 2)
        return min(rank, len(spectrum[:max_rank]))

    return replace(model, network=to_singular_form(network, select_rank)[0])
