"""The interface from which intervals and acquisition criteria take the uncertainty of a fit."""

from collections.abc import Callable
from typing import Protocol, Self

import numpy as np
from scipy import special

from ot_ttn.arrays import Array


class Posterior(Protocol):
    """The distribution of the true function, without its noise, given the data. Each x has shape (rows, inputs).

    `CalibratedPosterior` is that of a result, and `StationaryPosterior` steers active studies. Every implementation
    passes `tests/uncertainty/test_posterior_contract.py`.
    """

    def predict_mean(self, x: Array) -> Array:
        """Return the metamodel's values (rows, outputs). Under a link, they are the mean on the latent scale."""

    def predict_variance(self, x: Array) -> Array:
        """Return the diagonal (rows, outputs) of `predict_covariance(x, x)`, at a cost linear in the rows."""

    def predict_covariance(self, x: Array, other_x: Array) -> Array:
        """Return the covariances (rows, outputs, other rows, outputs)."""

    def sample_functions(self, sample_count: int, rng: np.random.Generator) -> Callable[[Array], Array]:
        """Return a deterministic function from x to the values (sample_count, rows, outputs) of that many draws."""

    def condition_on_points(self, x: Array) -> Self:
        """Return the posterior after evaluations at x that agree with the mean, as for pending points."""


def compute_z_score(level: float) -> float:
    """Return the half-width of the central interval of probability `level`, for a standard normal variable."""
    return float(special.ndtri(0.5 + level / 2))
