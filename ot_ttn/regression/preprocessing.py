"""The rows that the search sees: replicates merged, in an order that depends on the seed alone, with their folds."""

from dataclasses import replace

import numpy as np

from ot_ttn.arrays import Array
from ot_ttn.data.folds import Block, build_grouped_blocks
from ot_ttn.data.repeats import are_repeats_expected, find_unique_rows, label_related_rows
from ot_ttn.regression.config import CONFIG, TINY
from ot_ttn.regression.problem import Options, Problem


def preprocess_rows(problem: Problem, rng: np.random.Generator) -> tuple[Problem, Array, list[Block]]:
    """Return the problem on those rows, the position among them of each given row, and the blocks of folds."""
    x, groups = find_unique_rows(problem.x)
    are_expected, labels = len(x) == 1 or are_repeats_expected(x, problem.marginals), label_related_rows(x)
    has_replicates = are_expected or len(x) < CONFIG.min_merged_point_count
    if has_replicates:  # they stay separate rows
        points, groups = groups, np.argsort(np.lexsort((problem.y[:, 0], groups)))
        x, labels = problem.x[np.argsort(groups)], np.arange(len(points)) if are_expected else np.sort(points)

    order, observed_fraction = rng.permutation(len(x)), 1.0
    first_rows = groups[[] if problem.first_holdout_rows is None else problem.first_holdout_rows]
    if problem.entry_weights is not None:  # every output needs a held-out row
        is_observed = problem.entry_weights > 0
        ranks = np.where(is_observed, np.argsort(order)[groups, None], len(x))
        first_rows, observed_fraction = np.append(first_rows, groups[ranks.argmin(axis=0)]), is_observed.mean(0).min()
    order = order[np.argsort(~np.isin(order, first_rows), kind="stable")]
    is_costly = problem.gradients is not None and problem.x.size > CONFIG.max_derivative_count
    order, blocks = build_grouped_blocks(order, labels, observed_fraction, is_costly)

    positions = np.argsort(order)[groups]
    weights = np.bincount(positions, problem.weights)
    entry_weights = problem.weights[:, None] * (1 if problem.entry_weights is None else problem.entry_weights)
    y, totals = _average_replicates(problem.y, entry_weights, positions)
    mantissas, exponents = np.frexp(weights)  # rounded, so that the unit of the weights cannot change the search
    merged = replace(
        problem,
        x=x[order],
        y=y,
        weights=np.ldexp(np.round(mantissas * 2**32) / 2**32, exponents),
        options=_bound_ranks(problem.options),
        entry_weights=None if problem.entry_weights is None else totals / weights[:, None],
        first_holdout_rows=None,
        cluster_labels=None if has_replicates else labels[order],
    )
    if problem.gradients is not None:
        gradient_weights = np.isfinite(problem.gradients) * entry_weights[:, None]
        merged = replace(merged, gradients=_average_replicates(problem.gradients, gradient_weights, positions)[0])
    return merged, positions, blocks if problem.options.validate else []


def _bound_ranks(options: Options) -> Options:
    """Keep the cores of an imposed tree of high arity small enough to fit."""
    if options.tree is None or options.tree.arity <= 2:
        return options
    bound = max(options.ranks) if options.ranks else int(CONFIG.max_core_size ** (1 / options.tree.arity))
    return replace(options, max_rank=min(bound, options.max_rank or bound))


def _average_replicates(values: Array, weights: Array, positions: Array) -> tuple[Array, Array]:
    """Return the weighted mean at each position, exact if the values agree and NaN if none counts; and the weights."""
    count, is_counted = positions.max() + 1, np.broadcast_to(weights > 0, values.shape)
    means, totals = np.full((count, *values.shape[1:]), np.nan), np.zeros((count, *weights.shape[1:]))
    np.add.at(totals, positions, weights)
    np.fmax.at(means, positions, np.where(is_counted, values, np.nan))
    if count < len(values):
        fractions = weights / np.maximum(totals[positions], TINY)
        np.add.at(means, positions, np.where(is_counted, (values - means[positions]) * fractions, 0))
    return means, totals
