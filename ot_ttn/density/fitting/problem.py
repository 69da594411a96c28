"""Preprocessing of a sample for the density search: column types, duplicate rows, rounding."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ot_ttn.arrays import Array, check_size
from ot_ttn.data.columns import is_likely_discrete
from ot_ttn.data.repeats import are_repeats_duplicates, find_unique_rows
from ot_ttn.density.marginals.levels import fit_level_distribution
from ot_ttn.density.model.density import Atom

MAX_COLUMNS = 200
MAX_LEVELS = 500
_MIN_ROW_COUNT = 3
_SPAN_LIMITS = (1e-100, 1e100)  # of a column's range, so that its square and the density stay well within float64


@dataclass(frozen=True, eq=False)
class DensityProblem:
    """Rows in random order, with the options of the search.

    `values` has shape (columns, rows), and `weights` sum to the effective number of rows. `levels[column]` is None for
    a continuous column. `bounds` has shape (2, columns). `level_distributions` has the levels and masses of the
    discrete columns whose tails extend beyond the observed levels.
    """

    values: Array
    weights: Array
    levels: tuple[Array | None, ...]
    bounds: Array
    atoms: tuple[Atom, ...]
    level_distributions: dict[int, Array]
    effort: int = 1
    gaussian_leaves: bool = True  # whether a leaf may hold several columns


def check_shape(rows: int, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise ValueError(f"the sample has shape {rows, columns}; the limit is {MAX_COLUMNS} columns. Is it transposed?")
    check_size((rows, columns), "the sample")


def prepare_problem(
    rows: Array,
    weights: Array,
    bounds: Array,
    discrete: Sequence[int] | None,
    names: Sequence[str],
    rng: np.random.Generator,
    unordered: Sequence[int] = (),
) -> DensityProblem:
    """Validate finite `rows` of positive `weights`. `discrete` lists the discrete columns; None infers them.

    The `unordered` columns are always discrete, and have no tails.
    """
    check_shape(*rows.shape)
    if len(rows) < _MIN_ROW_COUNT:
        raise ValueError(f"a distribution needs at least {_MIN_ROW_COUNT} rows of positive weight, not {len(rows)}")
    distinct, inverse_indices = find_unique_rows(rows)
    if len(distinct) < len(rows) and are_repeats_duplicates(distinct):
        rows, weights = distinct, np.bincount(inverse_indices, weights)
    else:
        order = np.lexsort([weights, inverse_indices])  # makes the result independent of the order of the rows
        rows, weights = rows[order], weights[order]
    order = rng.permutation(_select_weighted_rows(weights))
    values, weights = rows[order].T.copy(), weights[order] / weights.max()
    weights *= weights.sum() / (weights @ weights)
    if weights.sum() < _MIN_ROW_COUNT - 1:
        raise ValueError(
            f"the weights are too uneven: the effective sample size is {weights.sum():.2g}, below {_MIN_ROW_COUNT - 1}"
        )

    levels: list[Array | None] = []
    level_distributions = {}
    for column, (x, name) in enumerate(zip(values, names, strict=True)):
        unique_values = np.unique(x)
        if (
            len(unique_values) == 1
            or column in unordered
            or (is_likely_discrete(x) if discrete is None else column in discrete)
        ):
            if len(unique_values) > MAX_LEVELS:
                raise ValueError(f"discrete column {name!r} has {len(unique_values)} levels; the limit is {MAX_LEVELS}")
            levels.append(unique_values)
            if (
                column not in unordered
                and (distribution := fit_level_distribution(x, weights, bounds[0, column], bounds[1, column], rng))
                is not None
            ):
                level_distributions[column] = distribution
        elif not _SPAN_LIMITS[0] < unique_values[-1] - unique_values[0] < _SPAN_LIMITS[1]:
            raise ValueError(f"column {name!r} spans {unique_values[-1] - unique_values[0]:.3g}: change its units")
        else:
            levels.append(None)
    continuous = [column for column, unique_values in enumerate(levels) if unique_values is None]
    _check_linear_independence(values[continuous], [names[column] for column in continuous])
    atoms = []
    for column in continuous:
        x = values[column]
        jitter_bounds = np.where([x.min() == 0, x.max() == 0], 0, bounds[:, column])  # jitter must not change a sign
        values[column], column_atoms = _jitter_ties(x, jitter_bounds, rng)
        atoms += [Atom(column, value, half_width) for value, half_width in column_atoms]
    return DensityProblem(values, weights, tuple(levels), bounds, tuple(atoms), level_distributions)


def _select_weighted_rows(weights: Array) -> Array:
    """Return the row indices, without those of smallest weight that sum to under 0.001 of a typical weight."""
    fractions, order = weights / weights.sum(), np.argsort(weights, kind="stable")
    return np.sort(order[np.cumsum(fractions[order]) > 1e-3 * (fractions @ fractions)])


def _check_linear_independence(values: Array, names: Sequence[str]) -> None:
    if len(values) < 2 or values.shape[1] < len(values) + 3:
        return
    centred = values - values.mean(axis=1, keepdims=True)
    triangle = np.linalg.qr((centred / np.linalg.norm(centred, axis=1, keepdims=True)).T, mode="r")
    _, eigenvalues, directions = np.linalg.svd(triangle)
    if eigenvalues[-1] < 1e-6:
        involved = np.abs(directions[eigenvalues < 1e-6]).max(axis=0) > 1e-4
        raise ValueError(
            f"columns {[name for name, is_involved in zip(names, involved, strict=True) if is_involved]} obey an "
            "exact linear relation, so they have no joint density: drop one and compute it from the others"
        )


def _jitter_ties(x: Array, bounds: Array, rng: np.random.Generator) -> tuple[Array, list[list[float]]]:
    """Jitter equal values over their rounding step, or the likelihood would be unbounded on spikes.

    Also return the value and half-width of each atom: a tie too large for rounding to explain, such as zero rainfall.
    """
    unique_values, inverse_indices, counts = np.unique(x, return_inverse=True, return_counts=True)
    # A row on a bound would have an infinite score, so it is jittered too.
    needs_jitter = (counts > 1) | np.isin(unique_values, bounds)
    if not needs_jitter.any():
        return x, []
    gaps = np.diff(unique_values)
    steps = np.minimum(np.append(gaps, np.inf), np.append(np.inf, gaps)).clip(1e-4 * np.median(gaps))
    if (
        len(unique_values) < len(x) / 2
    ):  # an isolated value of a coarsely rounded column has wide gaps, but the same step
        steps = np.where(counts > 2, steps, np.minimum(steps, np.median(gaps)))
    is_atom = (counts >= max(10, 0.02 * len(x))) & (counts > 8 * np.sort(counts)[-min(4, len(counts))])
    steps[is_atom] = np.minimum(steps[is_atom], 1e-3 * x.std())
    half_width = steps * np.where(is_atom, 0.2, 0.5 * needs_jitter)
    jittered = rng.uniform(
        np.maximum(unique_values - half_width, bounds[0])[inverse_indices],
        np.minimum(unique_values + half_width, bounds[1])[inverse_indices],
    )
    return jittered, np.column_stack([unique_values, steps / 2])[is_atom].tolist()
