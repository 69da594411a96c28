"""The tuning constants of the Matern learners."""

from dataclasses import dataclass


@dataclass(frozen=True)
class MaternConfig:
    # Effort
    selection_ratio: float = 2.0  # searches are cheap, and their mean gains more than one search shows
    max_search_count: int = 3
    max_input_count: int = 120
    max_value_count: int = 3000
    tuning_value_counts: tuple[int, int] = (500, 1200)  # for the first evaluations of the likelihood, and later ones
    evaluation_count: int = 40  # of the likelihood, in the first tuning
    retuning_count_range: tuple[int, int] = (8, 30)  # of evaluations on more rows
    retuning_cost: float = 4e6  # evaluations times squared rows
    screening_value_count: int = 270
    # Successive searches take these numbers of learned combinations, and every other one a varying amplitude.
    combination_counts: tuple[int, ...] = (3, 4, 4, 3, 2)
    search_row_budget: int = 2000  # searches times rows
    search_entry_budget: int = 35_000  # searches times rows times inputs: evaluating the models costs that much
    optimism: float = 1.5  # multiplies the leave-one-out error, since many hyperparameters saw every row
    # Features
    feature_bound: float = 3.0  # standard deviations past which the higher powers of an input level off
    # Priors, and the units that put the hyperparameters on one scale
    prior_precision: float = 4.0
    level_decay: float = 0.03  # of a feature's prior variance in a combination, from one level to the next
    transform_units: tuple[float, float] = (0.5, 0.1)
    axis_unit: float = 0.12
    warping_unit: float = 0.7
    combination_unit: float = 0.25
    max_log_amplitude: float = 30.0
    # The logs of the nugget, of the trend's variance, of its decay by level, and of an input's scale
    initial_variances: tuple[float, ...] = (-7, -4, -2)
    variance_bounds: tuple[tuple[float, float], ...] = ((-24, 0), (-20, 4), (-8, 0))
    scale_bounds: tuple[float, float] = (-7, 4)
    # The start, from an additive fit
    additive_ridge: float = 20.0
    min_variance_fraction: float = 0.05  # shared among all inputs
    initial_combination_sizes: tuple[float, float] = (0.8, 0.3)  # of the additive one, and of the random ones
    initial_censored_power: float = 0.6
    # Expectation propagation for censored values
    censoring_round_count: int = 3
    propagation_counts: tuple[int, int] = (10, 4)  # at first, and after each round
    propagation_damping: float = 0.3
    max_censoring_score: float = 30.0
    min_shrinkage: float = 1e-6


@dataclass(frozen=True)
class DerivativeMaternConfig:
    max_observation_count: int = 30_000  # from which those that condition the process are selected
    max_conditioning_count: int = 5200
    max_value_count: int = 1500
    tuning_observation_count: int = 1200
    evaluation_count: int = 24
    likelihood_weight: float = 0.5  # beside the leave-one-out error of the values
    min_variable_gain: float = 3.0  # in log-likelihood, for an input to take another variable
    min_derivative_count: int = 5  # for that choice
    # The power of the gradient's covariance that is the metric; the logs of the metric's size and of the nugget
    initial_parameters: tuple[float, ...] = (0.35, -1.2, -12)
    simplex_steps: tuple[float, ...] = (0.15, 0.8, 6)
    bounds: tuple[tuple[float, float], ...] = ((0.05, 0.8), (-5, 2), (-26, 0))
    covariance_shrinkage: float = 0.25  # in evaluations per input: few cannot show every direction
    min_relative_variance: float = 1e-4
    trend_decay: float = 0.1
    value_nugget_ratio: float = 0.1
    difference_step: float = 1e-4


CONFIG, DERIVATIVE_CONFIG = MaternConfig(), DerivativeMaternConfig()
FAILED_COST = 1e10  # of hyperparameters whose covariance is not positive definite
