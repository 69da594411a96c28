"""The data from which a fit's uncertainty is computed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ot_ttn.arrays import Array
from ot_ttn.bases import Marginal
from ot_ttn.data.gaps import Gap, find_gaps
from ot_ttn.data.imputation import impute_missing
from ot_ttn.data.tails import extrapolate_marginal_tails
from ot_ttn.uncertainty.error_estimate import HeldOut


@dataclass(frozen=True, eq=False)
class FitData:
    """The training rows, their held-out predictions, and the input distribution.

    `is_continuous` (inputs,) marks the inputs that may take values between those of the rows. `is_independent` says
    that the distribution is the product of `marginals`, and `is_inferred` that those were inferred from the rows.
    `entry_weights` (rows, outputs) multiply `weights` for each output; `select_outputs` resolves them.
    """

    x: Array
    y: Array
    weights: Array
    held_out: HeldOut
    marginals: Sequence[Marginal]
    is_continuous: Array
    gaps: Sequence[Gap]
    is_independent: bool
    is_inferred: bool
    entry_weights: Array | None = None
    unordered_inputs: tuple[int, ...] = ()

    def select_outputs(self, outputs: list[int]) -> FitData:
        """Return the data of `outputs`, on the rows that observe any of them. The other rows may leave gaps."""
        data = replace(self, y=self.y[:, outputs], held_out=self.held_out.select_outputs(outputs), entry_weights=None)
        if self.entry_weights is None:
            return data
        mask = self.entry_weights[:, outputs].sum(axis=1) > 0
        x, entries, held_out = self.x[mask], self.entry_weights[mask][:, outputs], data.held_out.select_rows(mask)
        weights = self.weights[mask] * entries.sum(axis=1) / np.count_nonzero(entries, axis=1)
        gaps = self.gaps
        if not mask.all():
            gaps = find_gaps(x, weights, self.marginals, self.is_independent) or gaps
        y = _impute_missing_outputs(data.y[mask], held_out)
        return replace(data, x=x, y=y, weights=weights, held_out=held_out, gaps=gaps)

    def is_in_gap(self, x: Array) -> Array:
        return np.any([np.zeros(len(x), bool), *(gap.contains(x) for gap in self.gaps)], axis=0)

    def create_prediction_marginals(self) -> Sequence[Marginal]:
        """Return the marginals of new points. Inferred ones extend past the rows, and between the levels of a grid."""
        may_extend = [self.is_independent or not marginal.is_discrete for marginal in self.marginals]
        return extrapolate_marginal_tails(
            self.x, self.weights, self.marginals, self.is_continuous & self.is_inferred & may_extend
        )


def _impute_missing_outputs(y: Array, held_out: HeldOut) -> Array:
    """A missing held-out value gets the residual of another row, since an imputed one would be too small."""
    imputed, residuals, rng = impute_missing(y), y[held_out.rows] - held_out.predictions, np.random.default_rng(0)
    for k in np.flatnonzero(np.isnan(residuals).any(axis=0)):
        is_missing = np.isnan(residuals[:, k])
        resampled = np.resize(rng.permutation(residuals[~is_missing, k]), is_missing.sum())
        imputed[held_out.rows[is_missing], k] = held_out.predictions[is_missing, k] + resampled
    return imputed
