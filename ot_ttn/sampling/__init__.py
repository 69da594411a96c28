"""Draws of the input distribution, and optimal designs for linear spaces."""

from ot_ttn.sampling.boosting import Design, draw_boosted_design, draw_christoffel_design, extend_until_stable
from ot_ttn.sampling.sampler import InputSampler
from ot_ttn.sampling.spaces import PooledSpace, ProductSpace, Space, UnivariateSpace

__all__ = [
    "Design",
    "InputSampler",
    "PooledSpace",
    "ProductSpace",
    "Space",
    "UnivariateSpace",
    "draw_boosted_design",
    "draw_christoffel_design",
    "extend_until_stable",
]
