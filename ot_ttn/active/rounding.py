"""How far numbers may have moved on their way through a text file."""

from decimal import Decimal

import numpy as np

from ot_ttn.arrays import Array

MAX_RELATIVE_ROUNDING = 0.05  # a larger change, relative to an input's range or to the outputs, is not rounding
_FLOAT32_EPSILON = 1.2e-7
_MIN_DIGIT_COUNT = 3
_HALF_UNIT = 0.5000005  # with a margin for round-off


def compute_input_tolerances(point: Array, max_tolerances: Array) -> Array:
    """Return how far (inputs,) the original of a rounded `point` may be.

    That is one unit of each last digit. `max_tolerances` caps it, unless all the values were printed that coarsely.
    """
    decimals = _to_decimals(point)
    digit_count = max(_MIN_DIGIT_COUNT, *(len(value.as_tuple().digits) for value in decimals))
    printing_errors = [_HALF_UNIT * 10.0 ** (value.adjusted() + 1 - digit_count) if value else 0 for value in decimals]
    tolerances = np.minimum(_compute_last_digit_units(point), np.maximum(max_tolerances, printing_errors))
    return np.maximum(tolerances, _FLOAT32_EPSILON * np.abs(point))


def are_equal_after_rounding(y: Array, other_y: Array) -> bool:
    sizes = np.maximum(np.abs(y), np.abs(other_y))
    units = np.maximum(_compute_last_digit_units(y), _compute_last_digit_units(other_y))
    tolerances = _HALF_UNIT * np.minimum(units, MAX_RELATIVE_ROUNDING * sizes.max())
    return bool(np.all(np.abs(y - other_y) <= np.maximum(tolerances, _FLOAT32_EPSILON * sizes)))


def _compute_last_digit_units(values: Array) -> Array:
    return np.array([10.0 ** int(value.as_tuple().exponent) for value in _to_decimals(values)])


def _to_decimals(values: Array) -> list[Decimal]:
    return [Decimal(repr(value)).normalize() for value in values.tolist()]
