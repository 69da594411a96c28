"""Held-out residuals on the latent scale."""

from dataclasses import dataclass

import numpy as np

from ot_ttn.arrays import Array
from ot_ttn.uncertainty.fit_data import FitData
from ot_ttn.uncertainty.latent_scale import LatentScale, predict_warped_curves, subsample_outputs

_CENSORED_TOLERANCE = 1e-14  # over the output's range
_MIN_UNCENSORED_COUNT = 5
_WARP_GRID = np.sinh(np.linspace(-6, 6, 49)) / 200  # in standard deviations of the warp; finest near 0


@dataclass(frozen=True, eq=False)
class LatentResiduals:
    """Held-out `rows` (count,), and their errors in the latent `values` (count, outputs) and in the `warps` (count,).

    The warp errors are 0 unless the outputs are aligned curves.
    """

    rows: Array
    fold_indices: Array
    values: Array
    warps: Array


def compute_latent_residuals(scale: LatentScale, data: FitData) -> LatentResiduals:
    held_out = data.held_out
    selected = np.arange(len(held_out.rows))
    if scale.link is not None:  # a row that is rightly predicted at a censoring bound says little of the latent error
        is_uncensored = np.abs(data.y[held_out.rows] - held_out.predictions)[:, 0] > _CENSORED_TOLERANCE * np.ptp(
            data.y
        )
        if is_uncensored.sum() >= _MIN_UNCENSORED_COUNT:
            selected = selected[is_uncensored]
    selected = scale.subsample_rows(selected)
    rows = held_out.rows[selected]
    x, observed = data.x[rows], scale.to_latent(data.y[rows])

    values = observed - scale.to_latent(held_out.predictions[selected])
    values *= held_out.compute_residual_factors()[selected]
    training_residuals = observed - scale.to_latent(scale.submodel(x))
    if np.median(np.abs(training_residuals)) > np.median(np.abs(values)):  # the final model is worse than the folds'
        values = np.where(np.abs(training_residuals) > np.abs(values), training_residuals, values)

    warps = np.zeros(len(rows))
    if scale.is_aligned:
        curves = scale.submodel(x) + values
        warps = _fit_warp_changes(scale, x, curves, scale.predict_leading_component(data.x[scale.rows]).std())
        values = curves - predict_warped_curves(scale.submodel, x, warps)
    return LatentResiduals(rows, held_out.get_fold_indices()[selected], values, warps)


def _fit_warp_changes(scale: LatentScale, x: Array, curves: Array, warp_std: float) -> Array:
    """Return the changes (rows,) of the predicted warps that best match `curves`, with a preference for small ones."""
    outputs, changes = subsample_outputs(scale.submodel.outputs), _WARP_GRID * warp_std
    submodel, curves = scale.submodel.select(outputs), curves[:, outputs]
    candidates = (predict_warped_curves(submodel, x, np.full(len(x), change)) for change in changes)
    costs = np.array([np.sum((curves - candidate) ** 2, axis=1) for candidate in candidates])
    return changes[np.argmin(costs * (1 + np.abs(_WARP_GRID / _WARP_GRID[-1]))[:, None], axis=0)]
