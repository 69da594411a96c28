"""Distributions learned from samples: non-negative networks by maximum likelihood, and the L2-contrast estimator."""

from ot_ttn.density.fitting.learner import learn_density
from ot_ttn.density.fitting.problem import DensityProblem, check_shape, prepare_problem
from ot_ttn.density.model.density import Density

__all__ = ["Density", "DensityProblem", "check_shape", "learn_density", "prepare_problem"]
