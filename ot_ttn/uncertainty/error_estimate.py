"""The error estimate of every fit, passive or active. `estimate_error` applies each adjustment in turn."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from ot_ttn.arrays import BLOCK_ENTRIES, Array, split_into_blocks
from ot_ttn.bases import Marginal
from ot_ttn.data.columns import compute_stds
from ot_ttn.data.draws import draw_latin_hypercube
from ot_ttn.data.gaps import Gap, add_gap_errors
from ot_ttn.model import Surrogate

type Model = Callable[[Array], Array]  # x (rows, inputs) -> y (rows, outputs)

_DEFAULT_FOLD_COUNT = 5
_SCORE_RATIO_MARGIN = 3.0  # the best of several searches, on more rows, always scores somewhat better than a fold
_SCORE_RATIO_EXPONENT = 0.9  # residuals are multiplied by min(1, 3 * score_ratio) ** 0.9
_FOLD_DISTANCE_QUANTILE = 0.25  # not the mean, since a few fold models may diverge on their own
_SEARCH_SCORE_FRACTION = 0.7
_MAX_RANDOM_VARIANCE_RATIO = 3.0  # random designs, whose held-out rows are like new points, stay below this
_MAX_EXTRAPOLATION_ERROR = 3.0  # in standard deviations of the output
_MIN_POINT_COUNT, _MAX_POINT_COUNT, _MAX_ENTRY_COUNT = 500, 5000, 2_000_000  # of the sample for fold distances
_OUT_OF_RANGE_OVERSAMPLING = 4


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Row indices (count,) of a problem, and their `predictions` (count, outputs) by models fitted without them.

    `min_errors` (outputs,) are lower bounds on the root mean square error, and `compression_errors` (outputs,) the
    error added by compressing the final model to a network. `fold_indices` (count,) gives each row's fold model.
    `score_ratios` (folds, outputs) is the final model's score over each fold model's, and `fold_distances`
    (folds, outputs) is their root mean square difference at new points.
    """

    rows: Array
    predictions: Array
    min_errors: Array | None = None
    compression_errors: Array | None = None
    fold_indices: Array | None = None
    score_ratios: Array | None = None
    fold_distances: Array | None = None

    def select_outputs(self, outputs: list[int]) -> HeldOut:
        names = ("predictions", "min_errors", "compression_errors", "score_ratios", "fold_distances")
        arrays = {name: getattr(self, name) for name in names}
        return replace(self, **{name: array[..., outputs] for name, array in arrays.items() if array is not None})

    def select_rows(self, mask: Array) -> HeldOut:
        """Return the held-out rows of the problem that has only the rows of `mask` (problem rows,)."""
        is_selected = mask[self.rows]
        rows = (np.cumsum(mask) - 1)[self.rows[is_selected]]
        fold_indices = None if self.fold_indices is None else self.fold_indices[is_selected]
        return replace(self, rows=rows, predictions=self.predictions[is_selected], fold_indices=fold_indices)

    def get_fold_indices(self) -> Array:
        """Return `fold_indices`, or a round-robin assignment if they are not known."""
        return np.arange(len(self.rows)) % _DEFAULT_FOLD_COUNT if self.fold_indices is None else self.fold_indices

    def compute_residual_factors(self) -> Array:
        """Return the factors (count, outputs) that turn the fold models' residuals into the final model's."""
        if self.score_ratios is None or self.fold_indices is None:
            return np.ones(self.predictions.shape)
        return _compute_fold_factors(self.score_ratios)[self.fold_indices]

    def compute_mean_squares(self, y: Array, weights: Array) -> Array:
        """Return the final model's mean square errors (outputs,) as the folds measure them; 0 for a constant output."""
        residuals = (y[self.rows] - self.predictions) * self.compute_residual_factors()
        squares = np.average(residuals**2, axis=0, weights=weights[self.rows])

        # A few held-out rows miss the tails. Two models with independent errors differ by twice the mean square error.
        if (distances := self.fold_distances) is not None:
            if self.score_ratios is not None:
                distances = distances * _compute_fold_factors(self.score_ratios)
            squares = np.maximum(squares, np.quantile(distances**2, _FOLD_DISTANCE_QUANTILE, 0, method="lower") / 2)

        if self.compression_errors is not None:
            squares += self.compression_errors**2
        if self.min_errors is not None:
            squares = np.maximum(squares, self.min_errors**2)
        return np.where(np.ptp(y, axis=0) > 0, squares, 0.0)


@dataclass(frozen=True, eq=False)
class Extrapolation:
    """How new points differ from the held-out rows, according to the posterior.

    `mean_squares` (outputs,) is the error expected between an input's levels and beyond its range. `variance_ratio` is
    the mean variance of a Gaussian process conditioned on the rows: at new points, over that at held-out rows.
    """

    mean_squares: Array
    variance_ratio: float


@dataclass(frozen=True, eq=False)
class ErrorEstimate:
    """Root mean square errors over the outputs' standard deviations, and the outputs' variances. Both (outputs,)."""

    relative_errors: Array
    variances: Array

    @staticmethod
    def from_mean_squares(squares: Array, variances: Array) -> ErrorEstimate:
        ratios = np.divide(squares, variances, out=np.zeros_like(squares), where=variances > 0)
        return ErrorEstimate(np.sqrt(ratios), variances)

    def pool_outputs(self, output_weights: Array | None) -> float:
        """Return the relative error of the outputs weighted together, or without weights that of the worst one."""
        if output_weights is None:
            return float(self.relative_errors.max())
        variance = output_weights @ self.variances
        return float(np.sqrt(output_weights @ (self.relative_errors**2 * self.variances) / variance)) if variance else 0


def estimate_error(
    model: Model,
    x: Array,
    y: Array,
    weights: Array,
    held_out: HeldOut,
    *,
    extrapolation: Extrapolation | None = None,
    gaps: Sequence[Gap] = (),
    model_variances: Array | None = None,
    search_scores: Array | float = 0.0,
) -> ErrorEstimate:
    """Estimate the error at new points of `model`, which was fitted to x, y and `weights` (rows,).

    Rows that were chosen do not represent the input distribution. For those, give the `model_variances` (outputs,)
    under that distribution, and the relative errors by which the search ranked the model as `search_scores`.
    """
    squares = held_out.compute_mean_squares(y, weights)

    # The final model may be worse than the fold models.
    rows = slice(None, None, 1 + y.size // BLOCK_ENTRIES)
    squares = np.maximum(squares, np.average((y[rows] - model(x[rows])) ** 2, axis=0, weights=weights[rows]))

    if model_variances is None:
        variances = compute_stds(y, weights) ** 2
    else:
        # A few test points may all miss a regime that other rows, and so the search's score, have met.
        squares = np.maximum(squares, (_SEARCH_SCORE_FRACTION * np.minimum(search_scores, 1)) ** 2 * model_variances)
        variances = np.where(np.ptp(y, axis=0) > 0, model_variances + squares, 0.0)

    # New points may be farther from the rows than the held-out ones were.
    if extrapolation is not None:
        factor = max(extrapolation.variance_ratio / _MAX_RANDOM_VARIANCE_RATIO, 1)
        extrapolated = factor * squares + extrapolation.mean_squares
        squares = np.maximum(squares, np.minimum(extrapolated, _MAX_EXTRAPOLATION_ERROR**2 * variances))

    # Where the design has no row, the error is at least one standard deviation.
    relative_errors = ErrorEstimate.from_mean_squares(squares, variances).relative_errors
    return ErrorEstimate(add_gap_errors(relative_errors, gaps), variances)


def compute_fold_distances(
    final: Surrogate, folds: Sequence[Model], marginals: Sequence[Marginal], rng: Generator
) -> Array:
    """Return `HeldOut.fold_distances` (folds, outputs), measured on a Latin hypercube of `marginals`."""
    return _compute_distances(final, folds, draw_latin_hypercube(marginals, _choose_point_count(final, 1), rng))


def compute_out_of_range_distances(
    final: Surrogate, folds: Sequence[Model], marginals: Sequence[Marginal], x: Array, rng: Generator
) -> Array:
    """Return the part (outputs,) of the median fold distance that arises far outside the range of the rows x.

    No score is measured there, so it is a lower bound that the score ratios do not reduce: see `HeldOut.min_errors`.
    """
    point_count = _choose_point_count(final, _OUT_OF_RANGE_OVERSAMPLING)
    points, low, high = draw_latin_hypercube(marginals, point_count, rng), x.min(axis=0), x.max(axis=0)
    is_outside = (np.abs(points - (low + high) / 2) > high - low).any(axis=1)
    points = points[is_outside][: point_count // _OUT_OF_RANGE_OVERSAMPLING]
    if not len(points):
        return np.zeros(final.outputs)
    return np.sqrt(np.median(_compute_distances(final, folds, points) ** 2, axis=0) * len(points) / point_count)


def compute_rms_difference(compute_differences: Callable[[slice], Array], row_count: int, width: int) -> Array:
    """Return the root mean square (width,) of a table (row_count, width), which is computed a block at a time."""
    squares = np.zeros(width)
    for rows in split_into_blocks(row_count, width):
        squares += np.sum(compute_differences(rows) ** 2, axis=0)
    return np.sqrt(squares / row_count)


def _compute_fold_factors(score_ratios: Array) -> Array:
    """A fold model may miss a structure that the final model has, and its errors are then too large."""
    return np.minimum(1, _SCORE_RATIO_MARGIN * score_ratios) ** _SCORE_RATIO_EXPONENT


def _choose_point_count(final: Surrogate, oversampling: int) -> int:
    affordable_count = oversampling * _MAX_ENTRY_COUNT // (final.outputs + final.dimension)
    return min(oversampling * _MAX_POINT_COUNT, max(_MIN_POINT_COUNT, affordable_count))


def _compute_distances(final: Surrogate, folds: Sequence[Model], x: Array) -> Array:
    def compute_differences(rows: slice) -> Array:
        values = final(x[rows])
        return np.hstack([fold(x[rows]) - values for fold in folds])

    return compute_rms_difference(compute_differences, len(x), len(folds) * final.outputs).reshape(len(folds), -1)
