"""The interface through which a solver uses observations without knowing their kind."""

from collections.abc import Sequence
from typing import Protocol

from ot_ttn.arrays import Array
from ot_ttn.bases import Basis


class MonotoneTransform(Protocol):
    """A transform z of the output y."""

    def __call__(self, y: Array) -> Array: ...

    def invert(self, z: Array) -> Array: ...

    def compute_derivative(self, y: Array) -> Array: ...


class Observations(Protocol):
    """Linear functionals of a function. On a product of functions of one input, each is a product of factors."""

    @property
    def y(self) -> Array:
        """The output (count,) of the evaluation that each observation comes from."""

    def evaluate_factors(self, input_index: int, basis: Basis) -> Array:
        """Return the factor (features, count) that each feature of one input contributes to each functional."""

    def get_support(self, inputs: Sequence[int]) -> Array:
        """Return the mask (count,) of the functionals that can be nonzero on a function of `inputs` alone."""

    def apply_transform(self, transform: MonotoneTransform | None) -> Array:
        """Return the observed functionals (count,) of `transform(y)`, or of y."""

    def convert_residuals(self, residuals: Array, transform: MonotoneTransform) -> Array:
        """Return `residuals` (count,) of the functionals of `transform(y)` on the scale of y."""
