"""The error estimate, the posterior and every interval. Start with `error_estimate.py`, then `posterior.py`."""

from ot_ttn.uncertainty.error_estimate import (
    ErrorEstimate,
    HeldOut,
    compute_fold_distances,
    compute_out_of_range_distances,
    estimate_error,
)
from ot_ttn.uncertainty.fit_data import FitData
from ot_ttn.uncertainty.fit_uncertainty import FitUncertainty
from ot_ttn.uncertainty.intervals import StatisticIntervals
from ot_ttn.uncertainty.posterior import Posterior

__all__ = [
    "ErrorEstimate",
    "FitData",
    "FitUncertainty",
    "HeldOut",
    "Posterior",
    "StatisticIntervals",
    "compute_fold_distances",
    "compute_out_of_range_distances",
    "estimate_error",
]
