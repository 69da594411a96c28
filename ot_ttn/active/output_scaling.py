"""Outputs in a form that does not depend on their units or their offset.

A search amplifies round-off, so a change of units leaves a study's points unchanged only if its fits see equal bits.
"""

from dataclasses import dataclass, replace

import numpy as np

from ot_ttn.arrays import Array
from ot_ttn.model import Surrogate, TreeFunction
from ot_ttn.model.link import Link
from ot_ttn.regression import Fit

_RESOLUTION = 2.0**-30  # below the error at which a fit counts as exact


@dataclass(frozen=True, eq=False)
class OutputScaling:
    """Outputs are `offsets` + `scales` * standardized outputs, with arrays (outputs,) and an optional `resolution`."""

    offsets: Array
    scales: Array
    resolution: float | None = None

    @staticmethod
    def fit(y: Array) -> OutputScaling:
        ranges = np.ptp(y, axis=0)
        return OutputScaling(y[0], np.where(ranges > 0, ranges / 4, 1.0), _RESOLUTION)

    def standardize(self, y: Array) -> Array:
        values = (y - self.offsets) / self.scales
        return values if self.resolution is None else np.rint(values / self.resolution) * self.resolution

    def restore_fit(self, fit: Fit) -> Fit:
        """Return a fit of standardized outputs in the original units."""
        submodels = fit.surrogate.submodels
        ends = np.cumsum([submodel.outputs for submodel in submodels])[:-1]
        restored = map(
            _restore_submodel, submodels, np.split(self.offsets, ends), np.split(self.scales, ends), strict=True
        )
        errors = {name: getattr(fit.held_out, name) for name in ("min_errors", "compression_errors", "fold_distances")}
        held_out = replace(
            fit.held_out,
            predictions=self.offsets + self.scales * fit.held_out.predictions,
            **{name: self.scales * values for name, values in errors.items() if values is not None},
        )
        return replace(fit, surrogate=Surrogate(tuple(restored)), held_out=held_out, warm_start_states=None)


def _restore_submodel(submodel: TreeFunction, offsets: Array, scales: Array) -> TreeFunction:
    if isinstance(submodel.outer, Link):
        return replace(submodel, outer=submodel.outer.rescale(float(offsets[0]), float(scales[0])))
    return replace(submodel, offset=offsets + scales * submodel.offset, loadings=scales * submodel.loadings)
