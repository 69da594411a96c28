"""What the simulator's evaluations reveal of a function: its values, and its derivatives."""

from ot_ttn.observations.derivatives import DerivativeObservations
from ot_ttn.observations.interface import Observations
from ot_ttn.observations.values import ValueObservations

__all__ = ["DerivativeObservations", "Observations", "ValueObservations"]
