"""The scale on which a submodel's error is Gaussian: its network's value if it has a link, and else its outputs."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from ot_ttn.arrays import BLOCK_ENTRIES, MIN_SCALE, TINY, Array
from ot_ttn.data.gaps import compute_gap_mass
from ot_ttn.model import TreeFunction
from ot_ttn.model.alignment import Alignment
from ot_ttn.model.anova import Anova
from ot_ttn.model.link import Link
from ot_ttn.uncertainty.fit_data import FitData

_MIN_ROW_COUNT, _MAX_ROW_COUNT = 200, 3000
_MAX_MODE_COUNT = 8
_MAX_AVERAGED_OUTPUT_COUNT = 2000


class LatentScale:
    """`function` gives the latent values. It takes the values `fitted` at `rows`, a subsample of the training rows.

    `stds` (outputs,) are the standard deviations of the latent values.
    """

    def __init__(self, submodel: TreeFunction, data: FitData) -> None:
        self.submodel = submodel
        self.link = submodel.outer if isinstance(submodel.outer, Link) else None
        self.is_aligned = isinstance(submodel.outer, Alignment)
        self.function = submodel if self.link is None else submodel.inner
        self.rows = self.subsample_rows(np.arange(len(data.x)))
        self.fitted = self.function(data.x[self.rows])
        self.stds = np.maximum(self.fitted.std(axis=0), self.to_latent(data.y[self.rows]).std(axis=0))
        if compute_gap_mass(data.gaps) == 1 and not self.is_aligned:  # the rows vary less than the distribution does
            self.stds = np.maximum(self.stds, np.sqrt(Anova(submodel.inner).variances))
        self._units = np.where(self.stds > MIN_SCALE, self.stds, np.inf)

    def subsample_rows(self, rows: Array) -> Array:
        """Return evenly spaced entries of `rows`: fewer if the submodel has many inputs or outputs."""
        affordable_count = BLOCK_ENTRIES // max(self.submodel.outputs, self.submodel.dimension)
        return rows[:: math.ceil(len(rows) / np.clip(affordable_count, _MIN_ROW_COUNT, _MAX_ROW_COUNT))]

    def to_outputs(self, values: Array) -> Array:
        return values if self.link is None else self.link(values)

    def to_latent(self, y: Array) -> Array:
        if self.link is None:
            return y
        low, high = self.fitted.min(), self.fitted.max()
        return self.link.invert(y).clip(low - (high - low) / 2, high + (high - low) / 2)

    def compute_relative_rms(self, table: Array, axis: int | None = None) -> Array:
        """Return the root mean square of `table` (..., outputs), in units of `stds`."""
        return np.sqrt(np.mean((table / self._units) ** 2, axis=axis))

    def compute_modes(self, table: Array) -> Array:
        """Return a few rows (modes, outputs) with the column norms of `table`, and nearly its Gram matrix."""
        _, spectrum, axes = np.linalg.svd(table / self._units, full_matrices=False)
        modes = spectrum[:_MAX_MODE_COUNT, None] * axes[:_MAX_MODE_COUNT]
        return modes * np.linalg.norm(table, axis=0) / np.maximum(np.linalg.norm(modes, axis=0), TINY)

    def predict_leading_component(self, x: Array) -> Array:
        """Return one value (rows,) that orders the predictions."""
        return self._leading_function(x)[:, 0]

    @cached_property
    def output_modes(self) -> Array:
        """How the latent values vary together: rows (modes, outputs) whose column norms are `stds`."""
        modes = self.compute_modes(self.fitted - self.fitted.mean(axis=0))
        norms = np.linalg.norm(modes, axis=0)
        return modes * self.stds / np.maximum(norms, TINY) if norms.any() else self.stds[None]

    @cached_property
    def total_indices(self) -> Array:
        return compute_total_indices(self.submodel)

    @cached_property
    def _leading_function(self) -> TreeFunction:
        inner = self.submodel.inner
        if self.submodel.outer or inner.outputs == 1:
            return inner
        direction = (self.output_modes[0] / self._units / self._units)[:, None]
        return replace(inner, offset=inner.offset @ direction, loadings=inner.loadings @ direction)


def predict_warped_curves(submodel: TreeFunction, x: Array, warp_changes: Array) -> Array:
    """Return the curves (rows, outputs) of an aligned `submodel`, with `warp_changes` (rows,) added to their warps."""
    assert isinstance(submodel.outer, Alignment)
    values = submodel.inner(x)
    values[:, 0] += warp_changes
    return submodel.outer(values)


def subsample_outputs(output_count: int) -> list[int]:
    """Return evenly spaced output indices: enough for any average over all the outputs."""
    return list(range(0, output_count, math.ceil(output_count / _MAX_AVERAGED_OUTPUT_COUNT)))


def compute_total_indices(submodel: TreeFunction) -> Array:
    """Return the total Sobol' indices (inputs,), averaged over the outputs of the network."""
    anova = Anova(submodel.inner)
    is_varying = anova.variances > MIN_SCALE**2
    totals = anova.compute_first_and_total_variances(1 / np.where(is_varying, anova.variances, np.inf))[1]
    return totals / max(np.count_nonzero(is_varying), 1)
