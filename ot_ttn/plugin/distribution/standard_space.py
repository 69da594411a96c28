"""The map from a standard normal vector to any distribution."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import openturns as ot
from scipy import special

from ot_ttn.arrays import Array
from ot_ttn.bases import Marginal
from ot_ttn.data.draws import compute_marginal_quantiles
from ot_ttn.density.model import rosenblatt
from ot_ttn.plugin.distribution.blocks import build_normal_block, get_normal_correlation, split_independent_blocks
from ot_ttn.plugin.distribution.callbacks import find_callbacks
from ot_ttn.plugin.inputs.marginals import get_class_name, get_copula
from ot_ttn.sensitivity.distributions import NormalBlock

Map = Callable[[Array], Array]
_MIN_TAIL_SCORE = 3.0


class FromNormal:
    """Rosenblatt's inverse map, on rows. Marginals go through tables, accurate to 8 standard deviations."""

    def __init__(
        self, distribution: ot.Distribution, marginals: Sequence[Marginal], keep_dependence: bool = True
    ) -> None:
        """Without `keep_dependence`, each block of inputs whose support is a box is mapped input by input."""
        self._distribution, self._marginals, self._keep_dependence = distribution, marginals, keep_dependence

    def __call__(self, u: Array) -> Array:
        x = np.empty(u.shape)
        for inputs, to_values in self._block_maps:
            x[:, inputs] = to_values(u[:, inputs])
        return x

    @cached_property
    def _block_maps(self) -> list[tuple[list[int], Map]]:
        return [
            (inputs, self._create_block_map(inputs, piece))
            for inputs, piece in split_independent_blocks(self._distribution)
        ]

    def _create_block_map(self, inputs: list[int], piece: ot.Distribution) -> Map:
        copula, correlation = get_copula(piece) or piece, get_normal_correlation(piece)
        is_student = get_class_name(copula.getImplementation()) in ("Student", "StudentCopula")
        if not self._keep_dependence and (correlation is not None or is_student or self._has_box_support(inputs)):
            return self._create_score_map(inputs, np.eye(len(inputs)))[1]
        if (callbacks := find_callbacks(piece)) is not None:
            return lambda u: rosenblatt.from_normal(callbacks.density, u)
        if correlation is None and not (is_student or copula.isCopula()):
            return _create_openturns_map(piece)
        block, to_values = self._create_score_map(inputs, np.eye(len(inputs)) if correlation is None else correlation)
        if correlation is not None:
            return to_values if piece.hasIndependentCopula() else lambda u: to_values(block.from_normal(u))
        if is_student:
            return lambda u: to_values(_compute_student_scores(copula.getImplementation(), u))
        to_levels = _create_openturns_map(copula)
        return lambda u: to_values(special.ndtri(to_levels(u).clip(0, 1)))

    def _create_score_map(self, inputs: list[int], correlation: Array) -> tuple[NormalBlock, Map]:
        """Return the block, and the map from its normal scores to values. Atoms get their exact probabilities."""
        block, marginals = build_normal_block(self._distribution, self._marginals, inputs, correlation), self._marginals
        discrete = {column: marginals[k] for column, k in enumerate(inputs) if marginals[k].is_discrete}
        jumps = {column: _compute_jump_scores(marginal) for column, marginal in discrete.items()}

        def to_values(scores: Array) -> Array:
            values = block.to_values(scores)
            for column, marginal in discrete.items():
                values[:, column] = marginal.nodes[jumps[column].searchsorted(scores[:, column])]
            return values

        return block, to_values

    def _has_box_support(self, inputs: list[int]) -> bool:
        """Return whether the density is positive wherever the marginals are, unlike that of fractions of a whole."""
        levels = np.random.default_rng(0).uniform(0.02, 0.98, (len(inputs), 200))
        x = compute_marginal_quantiles([self._marginals[k] for k in inputs], levels)
        return bool(np.min(self._distribution.getMarginal(inputs).computeLogPDF(ot.Sample(x))) > -1e300)


def create_support_map(distribution: ot.Distribution, marginals: Sequence[Marginal]) -> FromNormal:
    """Return a map from normal scores onto the support, which reaches corners that the dependence makes improbable."""
    return FromNormal(distribution, marginals, keep_dependence=False)


def _compute_jump_scores(marginal: Marginal) -> Array:
    """Return the normal scores (atoms - 1,) between the atoms, each from its nearer tail to keep its precision."""
    below, above = np.cumsum(marginal.weights)[:-1], np.cumsum(marginal.weights[::-1])[-2::-1]
    return np.where(below < above, 1, -1) * special.ndtri(np.minimum(below, above))


def _create_openturns_map(distribution: ot.Distribution) -> Map:
    transformation = distribution.getInverseIsoProbabilisticTransformation()
    return lambda u: _transform_rows(transformation, u.clip(-7.5, 7.5))


def _transform_rows(transformation: ot.Function, u: Array) -> Array:
    """Far in a joint tail, OpenTURNS' inversions raise or give NaN. Such a row is moved towards the origin."""
    try:
        x = np.array(transformation(np.ascontiguousarray(u))).reshape(u.shape)
        if np.isfinite(x).all():
            return x
    except RuntimeError:
        if np.abs(u).max() < _MIN_TAIL_SCORE:
            raise
    if len(u) > 1:
        return np.vstack([_transform_rows(transformation, half) for half in np.array_split(u, 2)])
    if np.abs(u).max() < _MIN_TAIL_SCORE:
        raise ValueError(f"the distribution's inverse Rosenblatt map is not finite at the normal scores {u[0]}")
    return _transform_rows(transformation, 0.9 * u)


def _compute_student_scores(distribution: ot.Student | ot.StudentCopula, u: Array) -> Array:
    """In closed form, where OpenTURNS takes milliseconds a point."""
    degrees_of_freedom, t, squares = distribution.getNu(), np.empty(u.shape), np.zeros(len(u))
    for k, column in enumerate(u.T):
        scores = -np.sign(column) * special.stdtrit(degrees_of_freedom + k, special.ndtr(-np.abs(column)))
        t[:, k] = scores * np.sqrt((degrees_of_freedom + squares) / (degrees_of_freedom + k))
        squares += t[:, k] ** 2
    t = t @ np.linalg.cholesky(np.array(distribution.getR())).T
    return -np.sign(t) * special.ndtri(special.stdtr(degrees_of_freedom, -np.abs(t)))
