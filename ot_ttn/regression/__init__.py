"""Regression: several learners, stacked and compressed into one tree network. Start with `pipeline.py`."""

from ot_ttn.regression.multi_fidelity import fit_multi_fidelity
from ot_ttn.regression.pipeline import fit
from ot_ttn.regression.problem import SELECTIONS, SOLVERS, Fit, Options, Problem, Step
from ot_ttn.regression.tangent_space import build_tangent_space
from ot_ttn.regression.warm_start import continue_fit

__all__ = [
    "SELECTIONS",
    "SOLVERS",
    "Fit",
    "Options",
    "Problem",
    "Step",
    "build_tangent_space",
    "continue_fit",
    "fit",
    "fit_multi_fidelity",
]
