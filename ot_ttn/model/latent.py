"""A function of many outputs as a linear map of a few latent outputs, on which its statistics are computed."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from ot_ttn.arrays import Array
from ot_ttn.model.alignment import Alignment
from ot_ttn.model.function import Surrogate, TreeFunction

MAX_CURVE_POSITIONS = 640  # four to a knot interval of an alignment's splines
_POOLED_CURVE_POSITIONS = 160  # a sum along the curve needs fewer


@dataclass(frozen=True, eq=False)
class LatentForm:
    """The outputs are `offset + function(x) @ loadings`. `loadings` (latent outputs, outputs) may be sparse."""

    function: TreeFunction
    offset: Array
    loadings: Any

    def expand(self, values: Array) -> Array:
        """Return the outputs (rows, outputs) for `values` (rows, latent outputs), or for means of such values."""
        return self.offset + values @ self.loadings


def build_latent_form(function: TreeFunction, max_positions: int = MAX_CURVE_POSITIONS) -> LatentForm:
    """Return the form whose latent outputs are those of the network, or an aligned curve at `max_positions` at most.

    It is exact, except that longer curves are interpolated between those positions.
    """
    outer, zeros = function.outer, np.zeros(function.outputs)
    if outer is None:
        rank = function.network.outputs
        latent = replace(function, offset=np.zeros(rank), loadings=np.eye(rank))
        return LatentForm(latent, function.offset, function.loadings)
    if not isinstance(outer, Alignment) or outer.outputs <= max_positions:
        return LatentForm(function, zeros, sparse.eye_array(function.outputs, format="csr"))
    grid, step = np.linspace(outer.positions.min(), outer.positions.max(), max_positions, retstep=True)
    loadings = _build_cubic_interpolation((outer.positions - grid[0]) / (step or 1), len(grid))
    return LatentForm(replace(function, outer=replace(outer, positions=grid)), zeros, loadings)


def pool_outputs(surrogate: Surrogate, weights: Array) -> tuple[Surrogate, Array]:
    """Return a surrogate of few outputs and its weights, with the same weighted sum of squared differences."""
    submodels, pooled_weights = [], []
    weights_by_submodel = np.split(weights, np.cumsum([submodel.outputs for submodel in surrogate.submodels])[:-1])
    for submodel, submodel_weights in zip(surrogate.submodels, weights_by_submodel, strict=True):
        if not len(selected := np.flatnonzero(submodel_weights)):
            continue
        form = build_latent_form(submodel.select(selected.tolist()), _POOLED_CURVE_POSITIONS)
        if submodel.outer is None:
            loadings = np.linalg.qr((form.loadings * np.sqrt(submodel_weights[selected])).T, mode="r").T
            submodels.append(replace(submodel, offset=np.zeros(loadings.shape[1]), loadings=loadings))
            pooled_weights.append(np.ones(loadings.shape[1]))
        else:  # mean squares are interpolated along a curve as its values are
            submodels.append(form.function)
            pooled_weights.append(form.loadings @ submodel_weights[selected])
    return Surrogate(tuple(submodels)), np.concatenate(pooled_weights)


def _build_cubic_interpolation(positions: Array, node_count: int) -> Any:
    """Return the sparse weights (nodes, positions) of Lagrange interpolation on the 4 nearest of 0, 1, 2, ..."""
    first_nodes = (positions.astype(int) - 1).clip(0, node_count - 4)
    a, b, c, d = positions - first_nodes - np.arange(4)[:, None]
    weights = np.column_stack([-b * c * d / 6, a * c * d / 2, -a * b * d / 2, a * b * c / 6])
    nodes = first_nodes[:, None] + np.arange(4)
    return sparse.csc_array(
        (weights.ravel(), nodes.ravel(), 4 * np.arange(len(positions) + 1)), (node_count, len(positions))
    )
