"""The values at which a metamodel may evaluate an unordered input: there is nothing between its levels."""

import warnings
from typing import NamedTuple

import numpy as np

from ot_ttn.arrays import Array
from ot_ttn.data.columns import LEVEL_RELATIVE_TOLERANCE
from ot_ttn.plugin.inputs.labels import format_levels


class InputLevels(NamedTuple):
    """The levels of one unordered input. Pickles store this tuple.

    `observed` levels occur in the training rows; `unobserved` ones only in the given marginal.
    """

    column_index: int
    name: str
    labels: tuple[str, ...]
    observed: tuple[float, ...]
    unobserved: tuple[float, ...] = ()

    def check_values(self, values: Array) -> None:
        """Raise ValueError if one of `values` (rows,) is no level, and warn of unobserved levels."""
        others = values[~np.isin(values, self.observed)]
        if not len(others):
            return
        others = others[~match_levels(others, self.observed)]
        is_level = match_levels(others, self.unobserved)
        if not is_level.all():
            raise ValueError(self._describe_invalid_value(float(others[~is_level][0])))
        # An error here would stop every algorithm that samples the given distribution.
        for value in np.unique(others).tolist():
            message = (
                f"{self._describe_value(value)}, which no training row has: the prediction there is an extrapolation"
            )
            warnings.warn(message, stacklevel=2)

    def _describe_value(self, value: float) -> str:
        column = f"column {self.column_index} ({self.name!r})"
        if value in range(len(self.labels)):
            return f"{column} has the label {self.labels[int(value)]!r} (position {value:g})"
        return f"{column} has the value {value!r}"

    def _describe_invalid_value(self, value: float) -> str:
        levels = sorted(self.observed + self.unobserved)
        cause = "which no training row has" if value in range(len(self.labels)) else "which is not a level"
        message = f"{self._describe_value(value)}, {cause}. The levels of this input are {format_levels(levels)}"
        if self.labels:
            message += f", for the labels {[label for k, label in enumerate(self.labels) if k in levels]}"
        return message


def match_levels(values: Array, levels: Array | tuple[float, ...]) -> Array:
    """Return a mask (values,) of the `values` that equal one of the `levels`, up to round-off."""
    mask = np.zeros(len(values), dtype=bool)
    for level in levels:
        mask |= np.abs(values - level) <= LEVEL_RELATIVE_TOLERANCE * abs(level)
    return mask
