"""A network with the score that ranks it."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ot_ttn.arrays import Array
from ot_ttn.regression import config
from ot_ttn.regression.config import ROUND_OFF
from ot_ttn.regression.network.config import CONFIG
from ot_ttn.regression.network.model import NetworkModel
from ot_ttn.regression.training_set import TrainingSet


@dataclass(frozen=True, eq=False)
class Candidate:
    """A model, its leave-one-out `residuals` on the scale of y, and their root mean square times an optimism factor.

    That `error` only ranks candidates: the rows behind it also steered the search. `path_error` is a steadier form
    of it, comparable between the models of one solver. A refinement starts from `noise_std`, on the scale of the
    transform, and from `leaf_priors`: each input with the coefficients of its leaf's prior.
    """

    model: NetworkModel
    residuals: Array
    error: float
    path_error: float
    effective_dof: float
    noise_std: float
    leaf_priors: tuple[tuple[int, Array], ...] = ()

    @property
    def prediction_std(self) -> float:
        """The size of the error on a new row, on the scale of the transform."""
        fraction = max(1 - self.effective_dof / len(self.residuals), CONFIG.min_residual_dof_fraction)
        return self.noise_std / math.sqrt(fraction)

    def replace_model(self, model: NetworkModel) -> Candidate:
        """Return a start for a refinement: the scores are still those of the old model."""
        return replace(self, model=model)


def score_model(
    data: TrainingSet, model: NetworkModel, loo_residuals: Array, dof: float, dof_penalty: float, noise_std: float
) -> Candidate:
    """Score `model` from its leave-one-out residuals on the scale of its transform.

    They are more optimistic when more of the rows are spent on parameters. `dof_penalty` is the optimism of one
    degree of freedom, which grows with the freedom of the search that chose it.
    """
    residuals = data.convert_residuals(loo_residuals, model.transform)
    active_count = sum(bool(core[1:].any()) for core in model.network.leaves)
    if active_count > config.CONFIG.max_unscreened_dimension:  # a sum over all inputs selects them with one parameter
        active_count = min(active_count, math.ceil(dof))
    tuned_count = CONFIG.parameters_per_input * active_count + CONFIG.shared_parameter_count if active_count else 0
    optimism = dof_penalty * dof / len(data) + tuned_count / max(len(data) - CONFIG.reserved_row_count, 1)
    error = max(data.compute_rms(residuals), ROUND_OFF) * float(np.exp(min(optimism, CONFIG.max_log_optimism)))
    return Candidate(model, residuals, error, error, float(dof), max(float(noise_std), ROUND_OFF))
