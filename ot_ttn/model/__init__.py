"""Networks on bases, seen as functions: values, derivatives and statistics."""

from ot_ttn.model.function import Surrogate, TreeFunction

__all__ = ["Surrogate", "TreeFunction"]
