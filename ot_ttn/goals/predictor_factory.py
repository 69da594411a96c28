"""The one constructor of predictors, for results and for active studies."""

from collections.abc import Callable, Sequence

import numpy as np

from ot_ttn.arrays import Array
from ot_ttn.bases import Marginal
from ot_ttn.goals.optimum import compute_normal_scores, compute_search_bounds
from ot_ttn.goals.predictor import Bounds, Predictor
from ot_ttn.uncertainty.failure_model import FailureModel

_MAX_OBSERVED_POINT_COUNT = 2000


def build_predictor(
    to_inputs: Callable[[Array], Array],
    compute_bounds: Bounds,
    scales: Array,
    marginals: Sequence[Marginal],
    successful_x: Array,
    failure_model: FailureModel | None,
    is_failure_unsafe: bool,
    sampled_inputs: Array | slice = slice(None),
) -> Predictor:
    """`to_inputs` takes normal scores of the `sampled_inputs` alone. The evaluated points start the searches."""
    observed_x = successful_x[-_MAX_OBSERVED_POINT_COUNT:]
    if failure_model is not None:
        observed_x = np.vstack([observed_x, failure_model.failed_x])
    scores, search_bounds = compute_normal_scores(marginals, observed_x), compute_search_bounds(marginals)
    return Predictor(
        to_inputs,
        compute_bounds,
        scales,
        scores[:, sampled_inputs],
        search_bounds[sampled_inputs],
        failure_model,
        is_failure_unsafe,
    )
