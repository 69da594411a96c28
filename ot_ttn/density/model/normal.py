"""A tabulated standard normal CDF: SciPy's would dominate the run time of a Rosenblatt map."""

from functools import cache

import numpy as np
from scipy.special import ndtr

from ot_ttn.arrays import Array

_MIN_X, _MAX_X, _POINTS_PER_UNIT = -35, 9, 512


def compute_normal_cdf_and_scaled_pdf(x: Array) -> tuple[Array, Array]:
    """Return the distribution function and the density times the square root of 2 pi.

    Above -8 their relative errors are under 2e-10 and 1e-4: the second is only used for Newton steps.
    """
    offset = np.clip(x, _MIN_X, _MAX_X) * _POINTS_PER_UNIT
    nearest = np.rint(offset)
    offset -= nearest
    index = nearest.astype(np.intp)
    index -= _MIN_X * _POINTS_PER_UNIT
    value, first, second, third = (row.take(index) for row in _compute_taylor_coefficients())
    second *= offset
    first += second
    third *= offset
    third *= offset
    third += first
    third *= offset
    value += third
    first += second
    first *= _POINTS_PER_UNIT * np.sqrt(2 * np.pi)
    return value, first


@cache
def _compute_taylor_coefficients() -> Array:
    x = np.arange(_MIN_X * _POINTS_PER_UNIT, _MAX_X * _POINTS_PER_UNIT + 1) / _POINTS_PER_UNIT
    density = np.exp(-(x**2) / 2) / np.sqrt(2 * np.pi)
    table = (
        np.array([ndtr(x), density, -x * density / 2, (x**2 - 1) * density / 6])
        / _POINTS_PER_UNIT ** np.arange(4)[:, None]
    )
    table[:, 0] = table[1:, -1] = 0  # the first and last entries also apply beyond the table
    return table
