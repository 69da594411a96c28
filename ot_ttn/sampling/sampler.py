"""Draws from the input distribution, and from a wider one that reaches its corners."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from ot_ttn.arrays import Array
from ot_ttn.bases import Marginal
from ot_ttn.data.draws import compute_marginal_quantiles, draw_latin_hypercube

MIN_TAIL_PROBABILITY = 1e-6  # no point is requested beyond this quantile, where a simulator may never have been tried


@dataclass(frozen=True, eq=False)
class InputSampler:
    """The marginals, and for dependent inputs a function `draw_joint(count, rng)` that draws rows.

    `from_normal` maps standard normal rows to rows of the distribution. `to_support` maps them onto its support,
    where dependence does not keep them from the corners.
    """

    marginals: tuple[Marginal, ...]
    draw_joint: Callable[[int, np.random.Generator], Array] | None = None
    from_normal: Callable[[Array], Array] = np.asarray
    to_support: Callable[[Array], Array] = np.asarray

    @property
    def dimension(self) -> int:
        return len(self.marginals)

    @property
    def is_independent(self) -> bool:
        return self.draw_joint is None

    def draw_points(self, count: int, rng: np.random.Generator) -> Array:
        """Return draws (count, inputs): a Latin hypercube if the inputs are independent."""
        return (
            draw_latin_hypercube(self.marginals, count, rng) if self.draw_joint is None else self.draw_joint(count, rng)
        )

    def draw_pool(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return rows (count, inputs), and the probabilities (count,) with which they represent the distribution.

        Christoffel densities are largest where the input density is low. So half of the rows take their levels from a
        U-shaped beta distribution: the arcsine one for a bounded input, and a milder one for an unbounded input.
        """
        if self.draw_joint is not None:
            return self.draw_joint(count, rng), np.full(count, 1 / count)
        shapes = np.array([[0.5 if math.isfinite(m.upper - m.lower) else 0.7] for m in self.marginals])
        uniform, wide = (
            rng.random((self.dimension, count // 2)),
            rng.beta(shapes, shapes, (len(shapes), -(-count // 2))),
        )
        levels = np.hstack([uniform, wide]).clip(MIN_TAIL_PROBABILITY, 1 - MIN_TAIL_PROBABILITY)
        log_ratios = ((shapes - 1) * np.log(levels * (1 - levels)) - special.betaln(shapes, shapes)).sum(axis=0)
        weights = special.expit(-log_ratios.clip(max=200))
        return compute_marginal_quantiles(self.marginals, levels), weights / weights.sum()
