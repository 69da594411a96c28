"""The tuning constants of the tree network learner."""

from dataclasses import dataclass
from math import inf


@dataclass(frozen=True)
class TreeNetworkConfig:
    # Place in the pipeline
    reserve_ratio: float = 3.0  # more rows often reveal a much better network
    averaging_ratio: float = 1.3
    max_baseline_error: float = 0.22  # a Gaussian process with a larger error says nothing of what a network can do
    # The search runs on these numbers of observations in turn, then on all of them.
    subsample_sizes: tuple[int, int] = (1500, 16_000)
    large_tolerance: float = 2e-4  # at which a search on more observations stops
    # Starts
    max_start_rank: int = 8
    rank_two_error: float = 0.2  # above this error of the kernel, it also gives a start of rank two
    max_sparse_error_ratio: float = 5.0  # over the kernel's, for the sparse polynomial to give a start
    start_resolution: float = 0.05  # of the noise: singular values kept before the intercept is chosen
    filler_size: float = 0.1  # of the noise: the random part of a start at imposed ranks
    # Gauss-Newton iterations or sweeps
    start_iteration_count: int = 10
    fixed_rank_iteration_count: int = 30
    refit_iteration_count: int = 8
    move_iteration_count: int = 6
    # Paths
    path_counts: tuple[int, int] = (4, 2)  # that advance together: from the starts, and from refits
    round_counts: tuple[int, int] = (30, 2)  # of a full search, and of a quick one
    max_stall_count: int = 2
    final_stall_count: int = 1  # more on all the rows, since that search gives the returned model
    slope_stall_count: int = 5  # the slope heuristic needs models that overfit
    progress_ratio: float = 0.9  # a step must lower the error by this factor; less if the scores are precise
    score_noise_dof: tuple[float, float, float] = (0.3, 300, 3)  # min(0.3 rows, 300) + 3 dof measures their noise
    detour_ratio: float = 1.3  # a path may go on from a model this much worse than its best
    dominance_dof_ratio: float = 1.15
    max_step_cost: float = 4e9  # observations times squared parameters: about a second
    max_costed_complexity: int = 1500
    # Rank growth
    correction_rank: int = 3
    term_count_range: tuple[int, int] = (5, 20)
    max_paired_leaf_count: int = 40
    # Simplification
    precise_observation_count: int = 150  # with more, directions below the noise are measured
    simplification_tolerance: float = 0.2  # of the error
    linear_power_tolerance: float = 0.1  # a transform whose power is this close to 1 is dropped
    trial_observation_count: int = 2000  # on which transforms and families of bases are compared
    intercept_grid: tuple[float, float, int] = (-3, 3, 25)  # of the arcsinh of the network's mean
    intercept_penalty: float = 0.02
    intercept_iteration_count: int = 15
    significance: float = 3.0  # in standard errors, of a leaf's curvature
    map_saving: tuple[float, float] = (0.75, 4.0)  # a map must lower the description length to this fraction less this
    map_loss_weight: float = 3.0  # of what a new map cannot represent, in its description length
    leaf_rank: int = 4  # functions of a leaf by which a family is judged
    tail_degrees: tuple[int, int] = (4, 7)  # splines are tried if the coefficients decay slowly between these
    tail_ratios: tuple[float, float] = (3e-3, 0.1)  # of each tail to the one before
    max_smooth_residual: float = 0.01
    leaf_decays: tuple[float, ...] = (0.6, 0.25, 0.06)
    initial_noise_fraction: float = 0.01  # of the mean square of a leaf's target
    leaf_iteration_count: int = 4
    # Joint solver
    max_jacobian_size: int = 20_000_000  # past this, alternating least squares is the better solver
    unknown_count_range: tuple[int, int] = (100, 1800)
    extra_unknown_count: int = 50  # beyond twice the observations
    intercept_step_std: float = 3.0
    convergence_tolerance: float = 0.03
    linearity_tolerance: float = 0.1
    damping_factor: float = 10.0
    max_damping_count: int = 5
    negligible_fraction: float = 0.3  # of the noise: singular values and dampings below it are dropped
    residual_dof_range: tuple[float, float] = (0.04, 0.15)  # the noise is raised to keep this fraction of the rows free
    max_noise_growth: float = 1.5
    max_overshoot: float = 1e4  # of the cost, for a second-order correction to be tried
    # Prior. Leaf covariates: 1, levels past the first, being past the diagonal, the singular value, the other parity.
    leaf_prior_means: tuple[float, ...] = (0, -2.5, -2, 2, 0)
    leaf_prior_precisions: tuple[float, ...] = (0.3, 0.3, 0.1, 8, 0.2)
    leaf_prior_maxima: tuple[float, ...] = (inf, -0.2, inf, inf, 0)
    # Interior covariates: 1, and the singular values of the first child, of the other children and of the node.
    core_prior_means: tuple[float, ...] = (0, 1, 1, 1, 0)
    core_prior_precisions: tuple[float, ...] = (0.3, 8, 8, 8, 1)
    prior_sample_size: float = 4.0  # the weight of the structured variance against an entry's own size
    prior_newton_step_count: int = 3
    initial_determination: tuple[float, float] = (0.02, 0.8)  # of an entry far below the noise, and its range
    # Alternating solver
    max_pattern_size: int = 1500
    observations_per_entry: int = 50  # with `min_normal_count`: their normal equations stand for those of more
    min_normal_count: int = 4096
    cg_tolerance: float = 0.02  # the next sweep moves the core again
    cg_iteration_count: int = 20
    active_entry_fraction: float = 0.01  # of the noise
    extra_level_count: int = 3
    max_dof_fraction: float = 0.97


CONFIG = TreeNetworkConfig()
