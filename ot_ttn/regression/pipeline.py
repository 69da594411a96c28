"""The whole regression: preprocess, encode the outputs, then screen, cross-validate, refit, stack and compress."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ot_ttn.arrays import Array, limit_blas_threads
from ot_ttn.data.folds import Block
from ot_ttn.data.repeats import label_related_rows
from ot_ttn.model import Surrogate, TreeFunction
from ot_ttn.regression.compression import compress_ensembles, run_as_trials
from ot_ttn.regression.config import EXACT_ERROR, ROUND_OFF_SCORE
from ot_ttn.regression.output_encoding import OutputEncoding, encode_outputs
from ot_ttn.regression.preprocessing import preprocess_rows
from ot_ttn.regression.problem import Fit, Options, Problem, Step
from ot_ttn.regression.target_fit import TargetFit, TargetState, fit_targets, select_encoding
from ot_ttn.search import Search, Settings, run_search
from ot_ttn.uncertainty import HeldOut, compute_fold_distances, compute_out_of_range_distances


@dataclass(frozen=True, eq=False)
class WarmStartState:
    """What a fit on more rows continues from, for one submodel. Outputs that share a network have no `target`.

    `score` is the error expected of the submodel, if networks lead it. `validated_count` is the number of rows at its
    latest cross-validation.
    """

    encoding: OutputEncoding
    target: TargetState | None
    score: float | None
    validated_count: int
    options: Options


@dataclass(frozen=True, eq=False)
class GroupFit:
    """The network of a group of outputs, and its distance by output to the ensembles of its `targets`."""

    function: TreeFunction
    compression_errors: Array
    encoding: OutputEncoding
    targets: Sequence[TargetFit]

    def compute_score(self, fold: int | None = None) -> float:
        errors = [(each.ensemble if fold is None else each.fold_ensembles[fold]).error for each in self.targets]
        return self.encoding.pool_errors(errors)

    @property
    def has_comparable_scores(self) -> bool:
        """Whether networks lead. A Gaussian process' score also falls as its hyperparameters overfit."""
        return all(each.ensemble.network_weight >= 0.5 for each in self.targets)

    def compute_score_ratio(self, fold: int) -> float:
        return self.compute_score() / self.compute_score(fold) if self.has_comparable_scores else 1.0

    def predict_fold(self, fold: int, encoding: OutputEncoding, x: Array) -> Array:
        targets = [each.fold_ensembles[fold](x) for each in self.targets]
        return encoding.decode(np.reshape(targets, (len(targets), len(x))).T)


def fit(problem: Problem, settings: Settings, start: Fit | None = None) -> Fit:
    """Learn a surrogate. Without validation, the search continues from `start`, a fit on some of these rows."""
    with limit_blas_threads():
        rng = np.random.default_rng(settings.seed)
        merged, positions, blocks = preprocess_rows(problem, rng)
        states = start.warm_start_states if start and start.warm_start_states and not blocks else []
        encoded, alternatives = encode_outputs(merged, [state.encoding for state in states], bool(blocks))
        search = _fit_groups(encoded, merged.y, alternatives, blocks, states)
        groups, report = run_search(search, encoded, settings, problem)
        surrogate = Surrogate(tuple(group.function for group in groups))
        held_out = _measure_held_out(merged, encoded, surrogate, groups, blocks, positions, rng)
    is_exact = all(group.compute_score() <= EXACT_ERROR for group in groups)
    stop_reason = "time limit" if report.timed_out else "exact fit" if is_exact else "converged"
    states = tuple(_build_state(group, merged) for group in groups)
    return Fit(surrogate, held_out, tuple(map(_list_steps, groups)), stop_reason, report, states)


def _fit_groups(
    problem: Problem,
    outputs: Array,
    alternatives: list[list[OutputEncoding]],
    blocks: list[Block],
    states: Sequence[WarmStartState],
) -> Search[list[GroupFit] | None]:
    """Each group of outputs has a list of `alternatives` for its encoding."""

    def fit_group(encodings: list[OutputEncoding]) -> Search[GroupFit | None]:
        encoding = yield from select_encoding(problem, outputs, encodings, blocks)
        start = next((state.target for state in states if state.encoding is encoding), None)
        if (targets := (yield from fit_targets(problem, encoding, blocks, start))) is None:
            return None
        if targets:
            encoding = encoding.calibrate_fractions(problem.y, targets[0].ensemble)
        compression = yield from run_as_trials(
            compress_ensembles(problem, encoding, [each.ensemble for each in targets])
        )
        return compression and GroupFit(*compression, encoding, targets)

    groups = yield [fit_group(encodings) for encodings in alternatives]
    return None if None in groups else groups


def _measure_held_out(
    problem: Problem,
    encoded: Problem,
    surrogate: Surrogate,
    groups: list[GroupFit],
    blocks: list[Block],
    positions: Array,
    rng: np.random.Generator,
) -> HeldOut:
    """`positions` has the row of `problem` for each of the caller's rows."""
    spans = [span for block in blocks for span in itertools.pairwise(block)]
    compression_errors = np.concatenate([group.compression_errors for group in groups])
    if not spans:
        return HeldOut(np.empty(0, int), problem.y[:0], None, compression_errors, np.empty(0, int))

    def predict_fold(fold: int, encodings: list[OutputEncoding], x: Array) -> Array:
        return np.hstack([group.predict_fold(fold, each, x) for group, each in zip(groups, encodings, strict=True)])

    folds, output_counts = [], [group.function.outputs for group in groups]
    for fold, span in enumerate(spans):
        encodings = [
            group.encoding.refit_without_rows(problem, encoded.y, len(group.targets), span) for group in groups
        ]
        folds.append(partial(predict_fold, fold, encodings))
    predictions = np.vstack([fold(problem.x[slice(*span)]) for fold, span in zip(folds, spans, strict=True)])
    rows = np.flatnonzero(positions < len(predictions))
    fold_indices = np.searchsorted([stop for _, stop in spans], positions[rows], "right")
    ratios = np.array([[group.compute_score_ratio(k) for group in groups] for k in range(len(spans))])
    if ratios.min() < 1 and len(np.unique(label_related_rows(problem.x))) <= len(problem.x) / 2:
        ratios = np.maximum(ratios, 1)  # some learners leave out single rows, whose near duplicates flatter them
    held_out = HeldOut(
        rows, predictions[positions[rows]], None, compression_errors, fold_indices, np.repeat(ratios, output_counts, 1)
    )
    if not problem.is_independent:
        return held_out
    distances = compute_fold_distances(surrogate, folds, problem.test_marginals, rng)
    min_errors = compute_out_of_range_distances(surrogate, folds, problem.test_marginals, problem.x, rng)
    is_inexact = np.repeat([group.compute_score() > ROUND_OFF_SCORE for group in groups], output_counts)
    return replace(held_out, fold_distances=distances, min_errors=min_errors * is_inexact)


def _list_steps(group: GroupFit) -> tuple[Step, ...]:
    if not group.targets:
        return (Step(1, 0.0),)
    return (*group.targets[0].steps, Step(group.function.network.complexity, group.targets[0].ensemble.error))


def _build_state(group: GroupFit, problem: Problem) -> WarmStartState:
    target = group.targets[0].state if group.targets and group.function.outputs == 1 else None
    score = group.compute_score() if group.has_comparable_scores else None
    return WarmStartState(group.encoding, target, score, len(problem.x), problem.options)
