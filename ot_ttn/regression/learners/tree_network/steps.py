"""The trials of a path: its start, and one step of growth and simplification."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from ot_ttn.regression import output_transform
from ot_ttn.regression.config import TINY
from ot_ttn.regression.learners.sparse_polynomial import SparseState, fit_sparse_candidate
from ot_ttn.regression.learners.tree_network import growth
from ot_ttn.regression.learners.tree_network.alternating_solver import run_alternating_least_squares
from ot_ttn.regression.learners.tree_network.basis_selection import select_families, select_maps
from ot_ttn.regression.learners.tree_network.config import CONFIG
from ot_ttn.regression.learners.tree_network.intercept import select_intercept
from ot_ttn.regression.learners.tree_network.joint_solver import run_gauss_newton
from ot_ttn.regression.network.candidate import Candidate
from ot_ttn.regression.training_set import TrainingSet
from ot_ttn.tensor import Network, change_tree, rotate_tree, truncate

# In the order in which a path tries them, as each stalls.
MOVES = (growth.add_sparse_terms, growth.add_relative_terms, growth.add_sparse_terms)


def start_path(data: TrainingSet, rng: Generator, source: Candidate, rank: int | None, is_perturbed: bool) -> Candidate:
    """Refine `source`, truncated to `rank` or to what exceeds its error. If `is_perturbed`, two leaves are swapped."""
    if source.model.transform is not None:  # under the right transform, a sparse expansion is often exact
        choices = tuple((dict(enumerate(data.get_default_choices())) | source.model.choice_by_input).values())
        sparse = fit_sparse_candidate(
            data, SparseState(choices), source.model.transform, not data.problem.is_high_dimensional
        )
        source = min(source, sparse, key=lambda candidate: candidate.noise_std)
    noise_std, max_rank = source.noise_std, min(filter(None, [rank, data.options.max_rank]), default=None)
    model = source.model.truncate_ranks(CONFIG.start_resolution * noise_std, CONFIG.max_start_rank)
    if rank == 2:  # a wave has rank two about its mean, and too little of it shows to judge the ranks or the intercept
        model = model.truncate_ranks(0, max_rank)
    else:
        model = select_intercept(model, noise_std / 2).truncate_ranks(noise_std / 2, max_rank)
    if is_perturbed and data.options.tree is None and len(model.inputs) > 2:
        first, second = rng.choice(len(model.inputs), 2, replace=False).tolist()
        network = change_tree(model.network, model.network.tree.exchanged([(first, second)]), 1e-6)
        model = replace(model, network=network).truncate_ranks(noise_std * rng.lognormal(0.5), max(model.network.ranks))
    return refine_candidate(data, source.replace_model(model), CONFIG.start_iteration_count)


def start_at_ranks(data: TrainingSet, rng: Generator, source: Candidate) -> Candidate:
    """Refine `source` at the imposed ranks, filled up at random where it has less."""
    ranks, model = data.options.ranks or (), select_intercept(source.model, source.noise_std / 2)
    filler = Network.random(model.network.tree, model.network.shape, max(ranks), rng)
    network = truncate(model.network + filler * (CONFIG.filler_size * source.noise_std / filler.norm()), ranks)[0]
    return refine_candidate(
        data, source.replace_model(replace(model, network=network)), CONFIG.fixed_rank_iteration_count
    )


def refit_network(data: TrainingSet, rng: Generator, candidate: Candidate) -> Candidate:
    return refine_candidate(data, candidate, CONFIG.refit_iteration_count)


def advance_path(data: TrainingSet, rng: Generator, candidate: Candidate, move: int) -> Candidate:
    """Make a move, then simplify its result; return the better of the two."""
    if move:  # the first move has stalled
        candidate = _try_transform(data, candidate)
    grown = refine_candidate(
        data, candidate.replace_model(MOVES[move](data, candidate.model)), CONFIG.move_iteration_count
    )
    if (simplified := _simplify_candidate(data, grown)) is None:
        return grown
    return min(grown, refit_network(data, rng, simplified), key=lambda candidate: candidate.path_error)


def refine_candidate(data: TrainingSet, start: Candidate, iteration_count: int) -> Candidate:
    if _uses_joint_solver(data, start):
        return run_gauss_newton(data, start, iteration_count).build_candidate()
    return run_alternating_least_squares(data, start, iteration_count)


def _uses_joint_solver(data: TrainingSet, candidate: Candidate) -> bool:
    if data.options.solver != "auto":
        return data.options.solver == "joint"
    unknown_count = min(2 * candidate.effective_dof + CONFIG.extra_unknown_count, CONFIG.unknown_count_range[1])
    # A joint step doubles each axis of a core.
    return candidate.model.network.tree.arity <= 3 and len(data) * unknown_count <= CONFIG.max_jacobian_size


def _try_transform(data: TrainingSet, candidate: Candidate) -> Candidate:
    """Return the candidate under an output transform, if one would clearly suit its network better."""
    if candidate.model.transform or not (data.options.allows_link(len(data)) and _uses_joint_solver(data, candidate)):
        return candidate
    subsample = data.take_first(CONFIG.trial_observation_count)
    compute_misfits = run_gauss_newton(subsample, candidate, 1).compute_misfits
    transform = output_transform.select_transform_by_misfit(subsample, compute_misfits)
    before, after = np.maximum(compute_misfits(np.array(list(map(subsample.apply_transform, (None, transform))))), TINY)
    if len(subsample) * np.log(before / after) < output_transform.CONFIG.min_log_likelihood_gain:
        return candidate
    start = candidate.replace_model(replace(candidate.model, transform=transform))
    return refine_candidate(data, start, CONFIG.refit_iteration_count // 2)


def _simplify_candidate(data: TrainingSet, candidate: Candidate) -> Candidate | None:
    """Return the candidate with the inputs, bases, intercept and tree that make it simplest; None if it has them."""
    model, leaf_priors = candidate.model, candidate.leaf_priors
    tolerance = CONFIG.simplification_tolerance * candidate.prediction_std
    tolerance *= min(1, np.sqrt(CONFIG.precise_observation_count / len(data)))
    if model.transform is not None and abs(model.transform.power - 1) < CONFIG.linear_power_tolerance:
        model = replace(model, transform=None)
    if data.options.tree is None:
        model = model.remove_inactive_inputs(candidate.noise_std / np.sqrt(len(data)))
    if data.subset.structure is None:
        rebased = select_families(data, candidate.replace_model(model))
        leaf_priors = leaf_priors if rebased.choices == model.choices else ()
        model = select_maps(data, rebased, candidate.noise_std)
    model = select_intercept(model, tolerance)
    if data.options.tree is None:
        model = replace(model, network=rotate_tree(model.network, tolerance))
    # Slightly above the tolerance, so that the directions which it made negligible are dropped.
    model = model.truncate_ranks(1.1 * tolerance, data.options.max_rank)
    old, new = (
        (m.choices, m.transform, m.intercept, m.network.tree, m.network.ranks) for m in (candidate.model, model)
    )
    return None if new == old else replace(candidate, model=model, leaf_priors=leaf_priors)
