"""The tuning constants that all learners share. Each learner has its own beside its code.

Errors are relative: root mean squares over the standard deviation of the target.
"""

from dataclasses import dataclass

TINY = 1e-300  # keeps a divisor, or the argument of a logarithm, positive
ROUND_OFF = 1e-13  # the least error that a score reports, and the relative jitter on a diagonal
ROUND_OFF_SCORE = 1e-11  # a fit that scores below this is exact to round-off
EXACT_ERROR = 2e-9  # no other model is worth trying below this


@dataclass(frozen=True)
class PipelineConfig:
    # Preprocessing
    min_merged_point_count: int = 5  # with fewer points, their replicates alone separate the signal from the noise
    max_unscreened_dimension: int = 200  # with more inputs, only those that a sparse expansion selects are used
    max_core_size: int = 7000  # bounds the ranks of an imposed tree that is not binary
    derivative_step: float = 0.2  # in standard deviations of an input: weighs a derivative against a value
    min_link_row_count: int = 20
    max_derivative_count: int = 5000  # with more, each refit is costly, so a block has a single fold
    # Screening
    min_selection_weight: float = 0.2  # in the stack of the screening models
    # Stacking
    ridge_row_count: float = 10.0  # the ridge equals the residuals' own squared norm at this number of rows
    score_prior_count: float = 4.0  # the number of held-out rows that a leave-one-out score is worth
    min_weight: float = 0.05
    max_error_ratio: float = 3.0  # a learner farther behind the best one gets no weight
    outlier_threshold: float = 2.5  # in mean absolute residuals: rows that most learners miss by more are downweighted
    score_ratio_margin: float = 1.5  # the scores of the final search and of a fold differ this much by chance
    divergence_ratio: float = 3.0  # held-out rows measure the distance between two models to within this factor
    test_point_count: int = 4000
    min_link_gain_ratio: float = 1.5  # a link whose derivative varies less is not worth inexact statistics
    link_gain_quantile: float = 0.05  # that variation is measured between this quantile of y and its opposite
    min_pole_distance: float = 5.0  # in errors, for a member without a link to be averaged on another's link
    # Several outputs
    separate_output_range: tuple[int, int] = (4, 32)  # up to these: always separate, and separate unless redundant
    redundancy_threshold: float = 1e-3  # the variance fraction that half of the principal components may leave
    max_component_count: int = 64
    component_batch_size: int = 4
    component_tolerance: float = 0.3  # a component may add this fraction of the current error
    unpredictable_error: float = 0.95
    min_curve_length: int = 16  # for alignment
    # Compression
    max_rank: int = 32
    compression_loss_per_input: float = 0.008  # the intended loss, as a fraction of the ensemble's error
    compression_loss_range: tuple[float, float] = (0.04, 0.07)
    max_compression_loss: float = 0.25  # past this, a second attempt is made
    max_counted_loss: float = 30.0  # at one point: far tails must not cost the bulk its digits
    bound_margin: float = 3.0  # in errors: a function that comes this near a bound of the rows is clipped
    # Warm starts
    min_old_error: float = 2e-8  # the new rows are compared with at least this error
    max_row_growth: float = 1.55  # since the latest cross-validation, whose errors are then too pessimistic
    max_new_row_error_ratio: float = 2.5  # past this, the new rows show something that the search has not seen
    max_scale_ratio: float = 10.0  # between the old and the new standard deviation of an output


CONFIG = PipelineConfig()
