"""A discrete distribution of which every point has been evaluated: the evaluations are then the function."""

import math

import numpy as np

from ot_ttn.active.state import FinalFit, StudyState
from ot_ttn.bases.families import build_indicator_basis
from ot_ttn.data.repeats import find_unique_rows
from ot_ttn.model import Surrogate, TreeFunction
from ot_ttn.regression import Fit
from ot_ttn.search import Report
from ot_ttn.tensor import Tree, from_dense
from ot_ttn.tensor.contraction import multiply_mode
from ot_ttn.uncertainty import HeldOut

_MAX_LEVEL_COUNT = 200


def interpolate_full_grid(state: StudyState) -> FinalFit | None:
    """Return the exact fit if each point of the marginals' grid has succeeded once, and else None."""
    marginals, evaluations = state.sampler.marginals, state.log.get_successful()
    shape = [len(marginal.nodes) for marginal in marginals]
    is_discrete = all(marginal.is_discrete for marginal in marginals)
    if not is_discrete or max(shape) > _MAX_LEVEL_COUNT or math.prod(shape) != len(evaluations):
        return None
    unique_x, grid_indices = find_unique_rows(state.log.stack_inputs(evaluations))
    if len(unique_x) < len(evaluations):
        return None
    y, bases = state.log.stack_outputs(evaluations), tuple(map(build_indicator_basis, marginals))
    units = np.where(np.ptp(y, axis=0) > 0, np.ptp(y, axis=0), 1)
    tensor = ((y - y[0]) / units)[np.argsort(grid_indices)].reshape(*shape, -1)
    for axis, (basis, marginal) in enumerate(zip(bases, marginals, strict=True)):
        tensor = multiply_mode(tensor, basis(marginal.nodes) * marginal.weights, axis)
    function = TreeFunction(bases, from_dense(tensor, Tree.balanced(len(shape))), y[0], np.diag(units))
    fit = Fit(Surrogate((function,)), HeldOut(np.arange(len(y)), y), (), "", Report((), False))
    return FinalFit(fit, np.ones(len(y)), np.zeros(y.shape[1]), 0.0)
