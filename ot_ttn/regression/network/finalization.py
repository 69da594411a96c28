"""From a candidate to a predictor: no negligible feature, bounded extrapolation, and a link that saturates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from ot_ttn.arrays import Array
from ot_ttn.bases import Basis
from ot_ttn.data.draws import compute_marginal_quantiles
from ot_ttn.data.gaps import find_interaction_gaps
from ot_ttn.model import TreeFunction
from ot_ttn.model.grid import Grid
from ot_ttn.model.link import Link
from ot_ttn.regression.config import TINY
from ot_ttn.regression.network.candidate import Candidate
from ot_ttn.regression.network.config import CONFIG
from ot_ttn.regression.network.extrapolation import bound_extrapolation
from ot_ttn.regression.training_set import TrainingSet
from ot_ttn.tensor import Network
from ot_ttn.tensor.orthogonal import to_singular_form


@dataclass(frozen=True, eq=False)
class NetworkPredictor:
    """The `function` of a candidate's own inputs, before its `link`."""

    candidate: Candidate
    function: TreeFunction
    link: Link | None

    @property
    def inputs(self) -> tuple[int, ...]:
        return self.candidate.model.inputs

    def evaluate_latent(self, grid: Grid, cache: dict[Any, Any]) -> Array:
        return grid.select_inputs(self.inputs).evaluate(self.function)[:, 0]


def finalize_candidate(data: TrainingSet, candidate: Candidate) -> NetworkPredictor:
    model, error = candidate.model, min(candidate.error, 1)
    if model.transform is not None:
        error = min(error, candidate.prediction_std)
    elif data.options.allows_compression:
        estimation_error = candidate.error * np.sqrt(min(1, (candidate.effective_dof + 1) / len(candidate.residuals)))
        threshold = CONFIG.rank_tolerance * estimation_error / np.sqrt(len(model.network.tree))
        model = model.truncate_ranks(threshold, data.options.max_rank)
        candidate = candidate.replace_model(model)
    bases = [data.dictionaries[k][choice] for k, choice in model.choice_by_input.items()]
    function = replace(
        build_function(data, model.inputs, bases, model.network, error), offset=np.array([model.intercept])
    )
    if model.transform is None:
        return NetworkPredictor(candidate, function, None)
    link, scale = model.transform.link, model.transform.scale
    function = replace(function, offset=function.offset / scale, loadings=function.loadings / scale)
    # A more precise fit is trusted farther.
    threshold = min(CONFIG.saturation_error / error, CONFIG.max_saturation_threshold) ** (1 / max(1, abs(link.power)))
    threshold = max(link.saturation_threshold, threshold)
    is_cut = np.array([len(new.breaks) > len(old.breaks) for new, old in zip(function.bases, bases, strict=True)])
    if link.power < 0 or is_cut.any():
        threshold = min(threshold, _compute_sampled_threshold(data, model.inputs, is_cut, function, link))
    threshold = min(threshold, _compute_additive_threshold(data, model.inputs, function, link))
    return NetworkPredictor(candidate, function, replace(link, saturation_threshold=threshold))


def build_function(
    data: TrainingSet, inputs: Sequence[int], bases: Sequence[Basis], network: Network, error: float
) -> TreeFunction:
    """Return the function of `inputs`, without features that are negligible beside `error`, and with bounded tails."""
    if data.options.ranks is None:
        network = _remove_negligible_features(network, compute_trimming_tolerance(error))
    bases = tuple(basis.take_first(size) for basis, size in zip(bases, network.shape, strict=True))
    function = TreeFunction(bases, network, np.zeros(network.outputs), np.eye(network.outputs))
    if data.options.bases is not None:
        return function
    marginals = [data.problem.marginals[k] for k in inputs]
    return bound_extrapolation(
        function, data.values.columns[list(inputs)].T, marginals, error, data.problem.is_inferred
    )


def compute_trimming_tolerance(error: float) -> float:
    """Return the L2 norm that is negligible beside `error`."""
    return max(CONFIG.feature_tolerance * min(error, CONFIG.max_trimming_error), 1e-14)


def _compute_sampled_threshold(
    data: TrainingSet, inputs: Sequence[int], is_cut: Array, function: TreeFunction, link: Link
) -> float:
    """Return a saturation threshold a little past the values of `function`, without the tails that were cut.

    A simulator's output is finite, so a function that reaches its link's singularity is wrong. If it does so only in
    the corners, it saturates a little past ordinary points; or else a little past the rows.
    """
    rng, marginals = np.random.default_rng(0), [data.problem.marginals[k] for k in inputs]
    shape, columns = (len(inputs), CONFIG.saturation_point_count), data.values.columns[list(inputs)]
    low, high = np.where(is_cut, columns.min(axis=1), -np.inf), np.where(is_cut, columns.max(axis=1), np.inf)
    distances = data.values.y / link.unit + 1
    corner_levels = rng.beta(CONFIG.corner_concentration, CONFIG.corner_concentration, shape)
    corner_levels = corner_levels.clip(CONFIG.min_corner_level, 1 - CONFIG.min_corner_level)
    halfway_margin = 2 ** min(1 / max(-link.power, TINY), CONFIG.max_log2_margin)
    for levels, margin in ((corner_levels, CONFIG.corner_margin), (rng.random(shape), halfway_margin)):
        max_value = function(compute_marginal_quantiles(marginals, levels).clip(low, high)).max()
        if link.power * max_value > -1:
            return margin * max(float(special.inv_boxcox(max_value, link.power)), distances.max())
    return float(distances.max() + CONFIG.row_margin * np.ptp(distances))


def _compute_additive_threshold(data: TrainingSet, inputs: Sequence[int], function: TreeFunction, link: Link) -> float:
    """Return the sum of the inputs' separate effects for a one-at-a-time design, and else infinity.

    No row checks a network's interactions there, and a link would magnify them without bound.
    """
    x = data.values.columns[list(inputs)].T
    if not find_interaction_gaps(x, np.array([not data.problem.marginals[k].is_discrete for k in inputs])):
        return np.inf
    centre, values = np.median(x, axis=0), function(x)[:, 0]
    base = function(centre[None])[0, 0]
    max_value = base + sum(values[is_moved].max(initial=base) - base for is_moved in (x != centre).T)
    return float(special.inv_boxcox(max_value, link.power)) if link.power * max_value > -1 else np.inf


def _remove_negligible_features(network: Network, tolerance: float) -> Network:
    """Return `network` without each leaf's last features, where their total norm is below `tolerance`."""
    network, values = to_singular_form(network)
    leaves = []
    for core, spectrum in zip(network.leaves, values, strict=False):
        tails = np.cumsum(((core * spectrum) ** 2).sum(axis=1)[::-1])
        leaves.append(core[: max(1, np.count_nonzero(tails > tolerance**2 / len(network.leaves)))])
    return network.with_leaves(leaves)
