"""Any OpenTURNS distribution as independent blocks that can be sampled conditionally."""

from collections.abc import Sequence

import numpy as np
import openturns as ot
from scipy import special

from ot_ttn.arrays import Array
from ot_ttn.bases import Marginal
from ot_ttn.plugin.distribution.callbacks import find_callbacks
from ot_ttn.plugin.distribution.factory import TreeTensorDistributionFactory
from ot_ttn.plugin.inputs.marginals import create_sampler, get_class_name, get_copula, is_independent, use_seed
from ot_ttn.sensitivity.distributions import SCORE_GRID, Block, BlockDistribution, NormalBlock, make_learned_blocks

_TRAINING_DRAW_COUNT = 20_000


def build_block_distribution(distribution: ot.Distribution, marginals: Sequence[Marginal]) -> BlockDistribution:
    """Exact for normal copulas and learned distributions. Any other block is learned from its own draws."""
    blocks, normal_inputs, correlation = list[Block](), list[int](), np.eye(len(marginals))
    for inputs, piece in split_independent_blocks(distribution):
        if (callbacks := find_callbacks(piece)) is not None:
            blocks += make_learned_blocks(callbacks.density, inputs)
        elif (block_correlation := get_normal_correlation(piece)) is not None:
            correlation[np.ix_(inputs, inputs)] = block_correlation
            normal_inputs += inputs
        else:
            block_marginals = [marginals[k] for k in inputs]
            with use_seed(0):
                draw_rows = create_sampler(ot.Distribution(distribution.getMarginal(inputs)), block_marginals)
                draws = draw_rows(_TRAINING_DRAW_COUNT)
            blocks += learn_blocks(draws, None, block_marginals, inputs)
    if normal_inputs:
        blocks.append(
            build_normal_block(
                distribution, marginals, normal_inputs, correlation[np.ix_(normal_inputs, normal_inputs)]
            )
        )
    return BlockDistribution(blocks)


def learn_blocks(x: Array, weights: Array | None, marginals: Sequence[Marginal], inputs: list[int]) -> list[Block]:
    bounds = ot.Interval([marginal.lower for marginal in marginals], [marginal.upper for marginal in marginals])
    discrete = [k for k, marginal in enumerate(marginals) if marginal.is_discrete and len(marginal.nodes) < 500]
    factory = TreeTensorDistributionFactory(bounds=bounds, discrete=discrete, seed=0, progress=False)
    return make_learned_blocks(factory.buildWeighted(x, weights).law, inputs)


def split_independent_blocks(distribution: ot.Distribution) -> list[tuple[list[int], ot.Distribution]]:
    """Return the inputs of each block that `distribution` was built from, with its distribution or copula."""
    implementation = (get_copula(distribution) or distribution).getImplementation()
    if get_class_name(implementation) not in ("BlockIndependentDistribution", "BlockIndependentCopula"):
        return [(list(range(distribution.getDimension())), distribution)]
    members = (
        implementation.getCopulaCollection()
        if hasattr(implementation, "getCopulaCollection")
        else implementation.getDistributionCollection()
    )
    pieces, start = [], 0
    for member in members:
        pieces += [([start + k for k in inputs], piece) for inputs, piece in split_independent_blocks(member)]
        start += member.getDimension()
    return pieces


def get_normal_correlation(distribution: ot.Distribution) -> Array | None:
    """Return the correlation matrix of the copula if it is normal, and else None."""
    if is_independent(distribution):
        return np.eye(distribution.getDimension())
    implementation = (get_copula(distribution) or distribution).getImplementation()
    if get_class_name(implementation) == "NormalCopula":
        return np.array(implementation.getShapeMatrix())
    return np.array(implementation.getCorrelation()) if get_class_name(implementation) == "Normal" else None


def build_normal_block(
    distribution: ot.Distribution, marginals: Sequence[Marginal], inputs: list[int], correlation: Array
) -> NormalBlock:
    tables = np.array([tabulate_quantiles(distribution.getMarginal(k), marginals[k]) for k in inputs])
    return NormalBlock(tuple(inputs), correlation, tables, np.array([marginals[k].is_discrete for k in inputs]))


def tabulate_quantiles(distribution: ot.Distribution, marginal: Marginal) -> Array:
    """Return the quantiles at `SCORE_GRID` by inverting the CDF, since one quantile can take milliseconds."""
    if marginal.is_discrete:
        return marginal.quantile(special.ndtr(SCORE_GRID))
    from scipy.interpolate import PchipInterpolator  # slow to import

    points = np.union1d(marginal.nodes, marginal.edges)
    below, above = (
        np.ravel(tail(points[:, None].copy()))
        for tail in (distribution.computeCDF, distribution.computeComplementaryCDF)
    )
    scores = np.maximum.accumulate(np.where(below < above, 1, -1) * special.ndtri(np.minimum(below, above).clip(1e-18)))
    mask = (np.diff(scores, prepend=-np.inf) > 1e-9) & (np.abs(scores) < 8.7)
    return PchipInterpolator(scores[mask], points[mask])(SCORE_GRID.clip(*scores[mask][[0, -1]]))
