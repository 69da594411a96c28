"""The tuning constants for scoring, building and finalizing a network."""

from dataclasses import dataclass


@dataclass(frozen=True)
class NetworkConfig:
    # Scores
    parameters_per_input: float = 2.0  # each active input was selected, and its prior tuned, on the scored rows
    shared_parameter_count: float = 3.0
    reserved_row_count: int = 5
    max_log_optimism: float = 12.0
    min_residual_dof_fraction: float = 0.04
    # From a sum of products
    max_paired_input_count: int = 20
    pairing_rank: int = 4
    pairing_point_count: int = 100
    base_point_count: int = 60  # points of the other inputs, at each node
    points_per_rank: int = 15
    # Finalization
    rank_tolerance: float = 0.05  # of the model's own error
    feature_tolerance: float = 0.02  # of the error, up to `max_trimming_error`
    max_trimming_error: float = 0.1
    saturation_error: float = 0.03  # at this error, a link saturates one range past the rows
    max_saturation_threshold: float = 1e6
    saturation_point_count: int = 2000
    corner_concentration: float = 0.3  # the parameters of a beta distribution of the quantile levels
    min_corner_level: float = 1e-5
    corner_margin: float = 10.0
    max_log2_margin: float = 1.6
    row_margin: float = 0.3  # in ranges of the outputs
    # Extrapolation, in ranges of an input's rows
    extrapolation_range: tuple[float, float, int] = (0.01, 2.0, 24)  # a geometric grid
    transition_width: float = 0.03  # over which a leaf turns into a straight line
    chord_width: float = 0.25  # over which the slope of that line is measured
    max_leaf_std: float = 0.1  # relative posterior standard deviation at which a leaf is cut off
    coefficient_prior_ratio: float = 3.0  # over the coefficients of the same or a higher degree
    max_extrapolation_row_count: int = 5000


CONFIG = NetworkConfig()
