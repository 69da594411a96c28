"""The points of a limit state that are locally nearest to the origin of standard normal space."""

from functools import partial

import numpy as np

from ot_ttn.arrays import Array
from ot_ttn.goals.kinds import Event, System
from ot_ttn.goals.predictor import Predictor
from ot_ttn.goals.weighted_sample import Margin

_MAX_POINT_COUNT, _MIN_DISTANCE = 8, 1.0
_DIFFERENCE_STEP = 1e-5


def find_design_points(cut_set: Event, predictor: Predictor, starts: Array) -> Array:
    """Return the design points (count, dimension) of a cut set, searched from `starts`, which lie in it."""
    from scipy import optimize  # slow to import

    margin = partial(predictor.compute_margins, cut_set)
    is_origin_inside = margin(np.zeros((1, predictor.dimension)))[0] < 0
    if is_origin_inside:
        constraints = [_create_constraint(partial(predictor.compute_margins, cut_set.negate()))]
    else:
        # One constraint for each member, since the margin of an intersection has a kink at its design point.
        members = cut_set.members if isinstance(cut_set, System) and not cut_set.union else (cut_set,)
        constraints = [_create_constraint(partial(predictor.compute_margins, member)) for member in members]
    starts, points = starts[np.argsort(np.sum(starts**2, axis=1))].astype(float), list[Array]()
    for _ in range(_MAX_POINT_COUNT):
        if not len(starts):
            break
        u = optimize.minimize(lambda u: (u @ u / 2, u), starts[0], jac=True, method="SLSQP", constraints=constraints).x
        if not is_origin_inside and (margin(u[None])[0] > 1e-4 or u @ u > starts[0] @ starts[0]):
            u = starts[0]  # a kink or a jump has stopped the search
        if all(np.linalg.norm(u - point) > _MIN_DISTANCE for point in points):
            points.append(u)
        starts = starts[1:][starts[1:] @ u < 0.7 * u @ u]  # the others lie behind this design point
    return np.reshape(points, (-1, predictor.dimension))


def _create_constraint(margin: Margin) -> dict[str, object]:
    """Return the constraint margin <= 0, in SciPy's form."""

    def compute_gradient(u: Array) -> Array:
        margins = margin(u + _DIFFERENCE_STEP * np.vstack([np.eye(len(u)), -np.eye(len(u))]))
        return (margins[: len(u)] - margins[len(u) :]) / (2 * _DIFFERENCE_STEP)

    return {"type": "ineq", "fun": lambda u: -margin(u[None]), "jac": lambda u: -compute_gradient(u)[None]}
