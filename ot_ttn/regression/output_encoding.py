"""The targets that are learned in place of the outputs: each of mean 0 and variance 1."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ot_ttn.arrays import MIN_SCALE, Array
from ot_ttn.data.columns import centre_columns, compute_stds
from ot_ttn.data.folds import Span
from ot_ttn.data.imputation import impute_missing
from ot_ttn.model.alignment import Alignment
from ot_ttn.regression.config import CONFIG, ROUND_OFF
from ot_ttn.regression.curve_registration import register_curves
from ot_ttn.regression.ensemble import Ensemble
from ot_ttn.regression.problem import Problem

_MIN_VARIANCE_FRACTION = 1e-20


@dataclass(frozen=True, eq=False)
class OutputEncoding:
    """A group's outputs are offset + targets @ loadings, or the `alignment` of that.

    Its targets are the columns of y from `first_target` on. An error of 1 in one of them would cost its entry of
    `variance_fractions` of the outputs' variance. A constant output has no target.
    """

    offset: Array
    loadings: Array
    variance_fractions: Array
    alignment: Alignment | None = None
    first_target: int = 0

    def decode(self, targets: Array) -> Array:
        """Return the outputs for the first targets (rows, count); the others are taken as 0."""
        values = self.offset + targets @ self.loadings[: targets.shape[1]]
        return values if self.alignment is None else self.alignment(values)

    def pool_errors(self, errors: Sequence[float]) -> float:
        """Return the relative error of the outputs, for these `errors` of the first targets."""
        fractions, count = self.variance_fractions, len(errors)
        return max(float(np.sqrt(fractions[:count] @ np.square(errors) + fractions[count:].sum())), ROUND_OFF)

    def calibrate_fractions(self, y: Array, warp: Ensemble) -> OutputEncoding:
        """Return the encoding with the true cost of the warp's errors: past a front's width, it grows slowly."""
        fractions = self.variance_fractions
        if self.alignment is None:
            return self
        targets = y[: len(warp.residuals), self.first_target :][:, : len(fractions)]
        curves, shifted = (
            self.decode(targets),
            self.decode(targets - np.outer(warp.residuals, np.eye(1, len(fractions)))),
        )
        fraction = np.mean((shifted - curves) ** 2) / curves.var(axis=0).mean() / warp.error**2
        return replace(self, variance_fractions=np.append(min(fraction, fractions[0]), fractions[1:]))

    def refit_without_rows(self, problem: Problem, targets: Array, count: int, span: Span) -> OutputEncoding:
        """Return `count` principal components regressed without the rows `span`, whose own noise they would hold."""
        if len(self.offset) == 1 or self.alignment is not None:
            return self
        rows = np.delete(np.arange(len(targets)), slice(*span))
        design = np.column_stack([np.ones(len(rows)), targets[rows, self.first_target : self.first_target + count]])
        sqrt_weights = np.sqrt(problem.weights[rows])
        solver = np.linalg.pinv(design * sqrt_weights[:, None]) * sqrt_weights
        coefficients = solver @ (impute_missing(problem.y[rows]) - self.offset)
        return replace(self, offset=self.offset + coefficients[0], loadings=coefficients[1:])


def encode_outputs(
    problem: Problem, previous: Sequence[OutputEncoding], may_compare: bool
) -> tuple[Problem, list[list[OutputEncoding]]]:
    """Return the problem whose outputs are the targets, and the alternative encodings of each group of outputs.

    A `previous` encoding is returned again where it still suits its output. Unless held-out rows `may_compare` them,
    a group has a single encoding.
    """
    output_count, (min_count, max_count) = problem.y.shape[1], CONFIG.separate_output_range
    if output_count > min_count:
        y = impute_missing(problem.y)
        targets, encoding = _compute_principal_components(problem, y)
        if (
            output_count > max_count
            or encoding.variance_fractions[output_count // 2 :].sum() < CONFIG.redundancy_threshold
        ):
            was_aligned = bool(previous and previous[0].alignment)
            return _encode_together(problem, y, targets, encoding, may_compare, was_aligned)
    targets, stds, encodings = np.zeros(problem.y.shape), np.ones(output_count), []
    for k in range(output_count):
        weights = problem.get_weights(k)
        encoding = replace(standardize_output(problem.y[weights > 0, k], weights[weights > 0]), first_target=k)
        if len(previous) == output_count and has_similar_scale(previous[k], encoding):
            encoding = previous[k]
        if len(encoding.loadings):
            stds[k] = encoding.loadings[0, 0]
            targets[:, k] = (problem.y[:, k] - encoding.offset) / stds[k]
        encodings.append([encoding])
    return replace(
        problem, y=targets, gradients=None if problem.gradients is None else problem.gradients / stds
    ), encodings


def standardize_output(y: Array, weights: Array) -> OutputEncoding:
    offset, stds = centre_columns(y[:, None], weights)[0], compute_stds(y[:, None], weights)
    return OutputEncoding(offset, stds[stds > 0, None], np.ones(np.count_nonzero(stds)))


def has_similar_scale(old: OutputEncoding, new: OutputEncoding) -> bool:
    """Return whether one output has about the same standard deviation: an outlier may have come or gone."""
    if not old.loadings.size == new.loadings.size == 1:
        return False
    return bool(abs(np.log(new.loadings[0, 0]) - np.log(old.loadings[0, 0])) < np.log(CONFIG.max_scale_ratio))


def compute_output_factors(problem: Problem, y: Array) -> Array:
    """Return the factors (outputs,) that put the outputs y on the scales at which their errors count."""
    stds = compute_stds(y, problem.weights)
    if problem.output_weights is not None:
        return np.sqrt(problem.output_weights) / (stds.max() or 1)
    return 1 / np.where(stds > 0, np.maximum(stds, MIN_SCALE), 1)


def _encode_together(
    problem: Problem, y: Array, targets: Array, encoding: OutputEncoding, may_compare: bool, was_aligned: bool
) -> tuple[Problem, list[list[OutputEncoding]]]:
    """Add the alignment of curves to the principal components, where it applies."""
    encodings, entry_weights, gradients = [encoding], np.ones(targets.shape), None
    if problem.gradients is not None:
        duals = encoding.loadings * compute_output_factors(problem, y) ** 2
        gradients = problem.gradients @ duals.T / np.sum(duals * encoding.loadings, axis=1)
    is_curve = y.shape[1] >= CONFIG.min_curve_length and problem.options.allows_link(len(y))
    registration = None
    if (may_compare or was_aligned) and is_curve and problem.positions is not None:
        registration = register_curves(y, problem.positions)
    if registration is not None:
        values, weights, count = registration.values, problem.weights, targets.shape[1]
        (offset, centred), stds = centre_columns(values, weights), compute_stds(values, weights)
        fractions = registration.sensitivities * stds**2 / np.mean(compute_stds(y, weights) ** 2)
        mask = fractions > _MIN_VARIANCE_FRACTION
        aligned = OutputEncoding(offset, np.diag(stds)[mask], fractions[mask], registration.alignment, count)
        encodings = [encoding, aligned] if may_compare else [aligned]
        targets = np.hstack([targets, centred[:, mask] / stds[mask]])
        entry_weights = np.ones(targets.shape)
        entry_weights[:, count] = registration.warp_precisions
        if gradients is not None:
            gradients = np.pad(gradients, ((0, 0), (0, 0), (0, mask.sum())), constant_values=np.nan)
    return replace(problem, y=targets, entry_weights=entry_weights, gradients=gradients), [encodings]


def _compute_principal_components(problem: Problem, y: Array) -> tuple[Array, OutputEncoding]:
    offset, centred = centre_columns(y, problem.weights)
    sqrt_weights = np.sqrt(problem.weights / problem.weights.sum())[:, None]
    vectors, spectrum, _ = np.linalg.svd(
        sqrt_weights * centred * compute_output_factors(problem, y), full_matrices=False
    )
    count = np.count_nonzero(spectrum[: CONFIG.max_component_count] ** 2 > _MIN_VARIANCE_FRACTION * spectrum[0] ** 2)
    vectors, fractions = vectors[:, :count], spectrum[:count] ** 2 / (spectrum @ spectrum)
    return vectors / sqrt_weights, OutputEncoding(offset, vectors.T @ (sqrt_weights * centred), fractions)
