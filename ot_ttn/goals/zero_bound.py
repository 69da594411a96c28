"""The learner clips a metamodel at 0 if the outputs accumulate there. For a probability, that assumption is unsafe.

A safety margin may accumulate near 0 and still cross it, and the clipped metamodel would make that event impossible.
"""

from dataclasses import replace

import numpy as np

from ot_ttn.arrays import Array
from ot_ttn.model import Surrogate, TreeFunction
from ot_ttn.model.link import Link


def remove_unobserved_zero_bounds(surrogate: Surrogate, y: Array) -> Surrogate:
    """Return `surrogate` without the bounds at 0 that no row of y (rows, outputs) lies on; itself if it has none."""
    submodels = list(surrogate.submodels)
    for output, (k, _) in enumerate(surrogate.output_locations):
        if not np.any(y[:, output] == 0):
            submodels[k] = _remove_zero_bound(submodels[k])
    return surrogate if tuple(submodels) == surrogate.submodels else Surrogate(tuple(submodels))


def _remove_zero_bound(submodel: TreeFunction) -> TreeFunction:
    link = submodel.outer
    if not isinstance(link, Link):
        return submodel
    if link.pole == 0 and link.power == 1:  # this link only clips
        return replace(
            submodel, offset=link.unit * (1 + submodel.offset), loadings=link.unit * submodel.loadings, outer=None
        )
    if link.lower == 0:
        return replace(submodel, outer=replace(link, lower=-np.inf))
    if link.upper == 0:
        return replace(submodel, outer=replace(link, upper=np.inf))
    return submodel
