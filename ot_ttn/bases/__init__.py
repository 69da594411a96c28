"""Feature spaces of one variable, orthonormal for a given marginal. NumPy only."""

from ot_ttn.bases.basis import Basis
from ot_ttn.bases.families import Family, Features, Multiwavelets, Polynomials, Splines
from ot_ttn.bases.maps import Map
from ot_ttn.bases.marginal import Marginal

__all__ = ["Basis", "Family", "Features", "Map", "Marginal", "Multiwavelets", "Polynomials", "Splines"]
