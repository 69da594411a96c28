"""The sparse polynomial learner. It always runs, first: it screens the inputs, and is the model of last resort."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.random import Generator

from ot_ttn.arrays import Array
from ot_ttn.regression import config
from ot_ttn.regression.config import ROUND_OFF
from ot_ttn.regression.learners.interface import FittedModel, Learner, Task
from ot_ttn.regression.network.candidate import Candidate, score_model
from ot_ttn.regression.network.canonical import build_additive_network, convert_to_network
from ot_ttn.regression.network.finalization import finalize_candidate
from ot_ttn.regression.network.model import NetworkModel
from ot_ttn.regression.network.pursuit import Expansion, fit_expansion
from ot_ttn.regression.output_transform import OutputTransform
from ot_ttn.regression.problem import Step
from ot_ttn.regression.training_set import TrainingSet
from ot_ttn.search import Search
from ot_ttn.tensor import Network, truncate

Choices = tuple[int, ...]  # a basis for each input


@dataclass(frozen=True)
class SparsePolynomialConfig:
    max_observation_count: int = 1500
    max_term_count: int = 250
    max_tiny_count: int = 5  # on so few observations, the constant would outscore even a good fit of fewer inputs
    averaging_ratio: float = 1.3
    max_rank: int = 20
    dof_penalty: float = 4.5
    monomial_error_ratio: float = 0.7  # on a skewed distribution, monomials diverge in the tail: they must gain this
    refinement_gain: float = 2.0  # the factor by which later learners are expected to lower the error
    incomplete_error: float = 0.3  # above this, the expansion may have missed some inputs
    residual_effect_weight: float = 1e-3


CONFIG = SparsePolynomialConfig()


@dataclass(frozen=True)
class SparseState:
    choices: Choices
    max_term_count: int = CONFIG.max_term_count


SparseModel = FittedModel[SparseState]


class SparsePolynomialLearner(Learner[SparseState]):
    name, stage = "sparse polynomial", 0
    reserve_ratio, averaging_ratio = np.inf, CONFIG.averaging_ratio

    def supports_data(self, data: TrainingSet) -> bool:
        return True

    def search_structure(self, task: Task, start_states: Sequence[SparseState]) -> Search[list[SparseModel]]:
        """Return an expansion; and, if that explains little, the constant too."""
        states = dict.fromkeys(map(SparseState, [task.data.get_default_choices(), _get_monomial_choices(task.data)]))
        models = yield from task.run_trials([(self.refit_model, state) for state in states], essential=True)
        prefers_monomials = len(models) > 1 and models[1].error < CONFIG.monomial_error_ratio * models[0].error
        models = models[1:] if prefers_monomials else models[:1]
        is_tiny = len(task.data.dictionaries) < len(task.data) <= CONFIG.max_tiny_count
        if models and models[0].error > 0.5 and not is_tiny:
            models += yield from task.run_trials([(self.refit_model, SparseState(models[0].state.choices, 1))])
        return models

    def refit_model(self, data: TrainingSet, rng: Generator, state: SparseState) -> SparseModel:
        first_rows = data.take_first(CONFIG.max_observation_count)
        candidate = fit_sparse_candidate(first_rows, state)
        return FittedModel(
            self.name,
            finalize_candidate(data, candidate),
            candidate.error,
            candidate.residuals[: first_rows.value_count],
            state,
            steps=(Step(candidate.model.network.complexity, candidate.error),),
            ends_search=_is_underdetermined(first_rows, len(candidate.model.inputs)),
        )


def fit_sparse_candidate(
    data: TrainingSet, state: SparseState, transform: OutputTransform | None = None, allow_sums: bool = True
) -> Candidate:
    choices = state.choices
    fit = partial(
        fit_expansion,
        data.compute_screening_features(choices),
        data.apply_transform(transform),
        data.sqrt_weights,
        (1, state.max_term_count),
        get_full_features=lambda k: data.get_input_features(k, choices[k]),
    )
    expansion = fit(allow_sums=allow_sums)
    if _is_underdetermined(data, len(expansion.leaves)):
        refinable = fit(allow_sums=False)
        if refinable.score < CONFIG.refinement_gain * expansion.score:
            expansion = refinable
    inputs = list(range(len(choices))) if data.options.tree else expansion.leaves or [0]
    input_choices = tuple(choices[k] for k in inputs)
    network = _build_network(data, expansion, inputs, data.get_features(inputs, input_choices))
    model = NetworkModel(tuple(inputs), input_choices, network, transform=transform)
    loo_residuals = expansion.loo_residuals + model.compute_residuals(data) - expansion.residuals
    return score_model(data, model, loo_residuals, expansion.parameter_count, CONFIG.dof_penalty, expansion.score)


def select_inputs(data: TrainingSet, sparse: Candidate, max_count: int) -> list[int]:
    """Return all the inputs if they are few; or else those with the most effect in `sparse`, then in its residuals."""
    effects = np.zeros(len(data.dictionaries))
    if len(effects) <= max_count:
        return list(range(len(effects)))
    if sparse.error > CONFIG.incomplete_error:
        data = data.take_first(len(sparse.residuals))
        residuals = CONFIG.residual_effect_weight * data.weights * sparse.residuals / len(data)
        features = data.compute_screening_features(data.get_default_choices())
        effects += [np.linalg.norm(table[1:3] @ residuals) for table in features]
    effects[list(sparse.model.inputs)] += sparse.model.compute_leaf_effects()
    return sorted(int(k) for k in np.argsort(-effects)[:max_count] if effects[k] > 0) or [0]


def _get_monomial_choices(data: TrainingSet) -> Choices:
    """Return the bases that hold the first powers of each input, where the distribution has such a basis."""
    if data.subset.structure is not None:
        return data.get_default_choices()
    return tuple(
        d.monomial_choice if d.monomial_choice or len(d.get_screening_basis(0)) > 3 else d.default_choice
        for d in data.dictionaries
    )


def _is_underdetermined(data: TrainingSet, input_count: int) -> bool:
    """Return whether an expansion is a sum over hundreds of inputs, with fewer observations than inputs.

    No refinement can determine its cores, and compressing an ensemble that holds it is quadratic in the inputs.
    """
    return data.options.tree is None and input_count > max(config.CONFIG.max_unscreened_dimension, len(data))


def _build_network(data: TrainingSet, expansion: Expansion, inputs: list[int], features: list[Array]) -> Network:
    """Return the network of `expansion` whose leaves are `inputs`, in time linear in their number."""
    sizes, max_rank = [len(values) for values in features], data.options.max_rank or CONFIG.max_rank
    main_effects = None
    if len(expansion.leaves) > config.CONFIG.max_unscreened_dimension:  # the conversion costs terms times leaves
        main_effects, expansion = expansion.split_main_effects(inputs, sizes)
    factors = expansion.build_factors(inputs, sizes)
    network = convert_to_network(factors, expansion.coefficients, features, max_rank, data.options.tree)
    if main_effects is None:
        return network
    return truncate(network + build_additive_network(network.tree, main_effects), max_rank, ROUND_OFF)[0]
