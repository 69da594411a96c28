"""The moments of a surrogate under the product of its marginals, by contraction."""

from functools import cached_property

import numpy as np

from ot_ttn.arrays import Array, limit_blas_threads
from ot_ttn.bases import Marginal
from ot_ttn.data.draws import draw_sobol_points
from ot_ttn.model.anova import Anova
from ot_ttn.model.flattening import flatten_outer_map
from ot_ttn.model.function import Surrogate
from ot_ttn.model.moments import Moments, compute_block_length, compute_exact_covariance, compute_sample_moments

_FLATTENING_ERROR_FRACTION = 0.02  # of the fit's error; the actual loss is then under a tenth of that error
_MIN_FLATTENING_TOLERANCE, _MAX_FLATTENING_TOLERANCE = 1e-11, 3e-3
_MAX_CONTROL_POINT_COUNT, _MAX_CONTROL_ENTRY_COUNT = 2**15, 2**24
_MAX_TAIL_FRACTION = 1e-2  # of a moment; with more in the outermost quadrature nodes, it is taken as infinite


class ProductMoments:
    """Exact for a surrogate with no outer map. Otherwise its flattened form serves as a control variate.

    `errors` (outputs,) are the relative errors of the fit, which set the tolerance of the flattening.
    """

    def __init__(self, surrogate: Surrogate, marginals: tuple[Marginal, ...], errors: Array) -> None:
        self._surrogate, self._marginals, self._errors = surrogate, marginals, errors

    @cached_property
    def flattened(self) -> Surrogate:
        """The surrogate as networks with no outer map."""
        submodels, flattened = self._surrogate.submodels, []
        submodel_errors = np.split(self._errors, np.cumsum([submodel.outputs for submodel in submodels])[:-1])
        with limit_blas_threads():
            for submodel, errors in zip(submodels, submodel_errors, strict=True):
                tolerance = _FLATTENING_ERROR_FRACTION * np.median(errors)
                tolerance = float(np.clip(tolerance, _MIN_FLATTENING_TOLERANCE, _MAX_FLATTENING_TOLERANCE))
                flattened.append(flatten_outer_map(submodel, self._marginals, tolerance))
        return Surrogate(tuple(flattened))

    @cached_property
    def anovas(self) -> tuple[Anova, ...]:
        """One for each submodel of `flattened`."""
        with limit_blas_threads():
            return tuple(Anova(submodel) for submodel in self.flattened.submodels)

    @property
    def mean(self) -> Array:
        sampled, control = self._control_moments
        return np.concatenate([anova.mean for anova in self.anovas]) + (sampled.mean - control.mean)

    @property
    def variances(self) -> Array:
        sampled, control = self._control_moments
        exact_variances = np.concatenate([anova.variances for anova in self.anovas])
        return (exact_variances + (sampled.variances - control.variances)).clip(0)

    def compute_covariance(self) -> Array | None:
        """Return shape (outputs, outputs), or None if two submodels' trees differ too much to be contracted."""
        covariance = compute_exact_covariance(self.flattened, self._marginals)
        if covariance is None:
            return None
        sampled, control = self._control_moments
        return covariance + (sampled.factor.T @ sampled.factor - control.factor.T @ control.factor)

    def find_heavy_tailed_inputs(self, order: int) -> list[int]:
        """Return the inputs whose tails make the outputs' mean (`order` 1) or variance (`order` 2) infinite."""
        inputs = []
        for k, marginal in enumerate(self._marginals):
            is_tail = marginal.get_tail_mask()
            if not is_tail.any():
                continue
            for submodel in self.flattened.submodels:
                terms = np.abs(submodel.leaves[k](marginal.nodes)) ** order * marginal.weights
                if (terms @ is_tail > _MAX_TAIL_FRACTION * terms.sum(axis=1)).any():
                    inputs.append(k)
                    break
        return inputs

    @cached_property
    def _control_moments(self) -> tuple[Moments, Moments]:
        """The sample moments of the surrogate and of `flattened`, on the same points."""
        surrogate = self._surrogate
        if all(submodel.outer is None for submodel in surrogate.submodels):
            zero = Moments(np.zeros(surrogate.outputs), np.empty((0, surrogate.outputs)))
            return zero, zero
        point_count = min(_MAX_CONTROL_POINT_COUNT, _MAX_CONTROL_ENTRY_COUNT // surrogate.dimension)
        x = draw_sobol_points(self._marginals, point_count, 0)
        block_count = 1 + len(x) // compute_block_length(surrogate)
        blocks = [(block, np.ones(len(block))) for block in np.array_split(x, block_count)]
        with limit_blas_threads():
            return compute_sample_moments(surrogate, blocks), compute_sample_moments(self.flattened, blocks)
