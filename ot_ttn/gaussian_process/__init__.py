"""Gaussian processes: the kernels and the conditioning that every learner and posterior shares."""

from ot_ttn.gaussian_process.conditioning import CovarianceFactor, compute_leave_out_residuals

__all__ = ["CovarianceFactor", "compute_leave_out_residuals"]
