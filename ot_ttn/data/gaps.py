"""The regions of the input distribution that a design does not cover."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ot_ttn.arrays import Array
from ot_ttn.bases import Marginal
from ot_ttn.data.dependence import FALSE_POSITIVE_RATE, find_dependent_columns
from ot_ttn.data.repeats import merge_duplicate_rows, merge_related_rows

_MIN_GAP_MASS = 0.02


@dataclass(frozen=True, eq=False)
class Gap:
    """A region of probability `mass` with no row: the cells marked `is_empty` of a grid of `cuts` on `inputs`."""

    inputs: tuple[int, ...]
    cuts: tuple[Array, ...]
    is_empty: Array
    mass: float

    def contains(self, x: Array) -> Array:
        """Return the mask of the rows of x that lie in the gap."""
        return self.is_empty[tuple(cuts.searchsorted(x[:, k]) for k, cuts in zip(self.inputs, self.cuts, strict=True))]


class InteractionGap(Gap):
    """The points at which two or more of the `inputs` differ from their nominal values, `cuts[0]`."""

    def contains(self, x: Array) -> Array:
        return (x[:, self.inputs] != self.cuts[0]).sum(axis=1) > 1


def find_gaps(x: Array, weights: Array, marginals: Sequence[Marginal], independent: bool) -> list[Gap]:
    """Return the regions without rows that are larger than a random sample or a grid of this size would leave."""
    rows, count = merge_duplicate_rows(x, weights)[0], len(x)
    if len(representatives := merge_related_rows(x, weights)[0]) < len(rows):
        rows, count = representatives, len(representatives)
    marginal_gaps = [
        _find_marginal_gap(k, rows[:, k], marginal, count, len(marginals)) for k, marginal in enumerate(marginals)
    ]
    gaps = [gap for gap in marginal_gaps if gap is not None]
    if independent and (dependent_inputs := find_dependent_columns(x, np.ones(len(x)))):
        gaps += _find_joint_gaps(dependent_inputs, rows, marginals)
    return gaps


def find_interaction_gaps(x: Array, continuous: Array) -> list[Gap]:
    """Return the gap, of mass 1, of a design that never moves some two inputs from their nominal values at once.

    Only the inputs in the mask `continuous` count: the one-hot columns of a category are mutually exclusive.
    """
    nominal = np.median(x, axis=0)
    is_moved = x != nominal
    inputs = np.flatnonzero(continuous & is_moved.any(axis=0) & (is_moved.mean(axis=0) < 0.75))
    joint_move_counts = is_moved[:, inputs].T.astype(np.float32) @ is_moved[:, inputs].astype(np.float32)
    unpaired_inputs = inputs[(joint_move_counts == 0).any(axis=1)]
    return (
        [InteractionGap(tuple(unpaired_inputs.tolist()), (nominal[unpaired_inputs],), np.empty(0), 1.0)]
        if len(unpaired_inputs)
        else []
    )


def compute_gap_mass(gaps: Sequence[Gap]) -> float:
    """Return the probability of the union of the gaps, taken as independent."""
    return 1 - math.prod(1 - gap.mass for gap in gaps)


def add_gap_errors(errors: Array, gaps: Sequence[Gap]) -> Array:
    """Return the relative `errors` (outputs,), with at least one standard deviation counted in the gaps."""
    mass = compute_gap_mass(gaps)
    return np.sqrt((1 - mass) * errors**2 + mass * np.maximum(errors, 1) ** 2) if mass else errors


def _find_marginal_gap(k: int, column: Array, marginal: Marginal, count: int, dimension: int) -> Gap | None:
    def compute_critical_mass(draw_count: int, cell_count: int = 1) -> float:
        """Return the largest mass that `draw_count` draws plausibly leave empty in one of `cell_count` cells."""
        return max(_MIN_GAP_MASS, 1 - (FALSE_POSITIVE_RATE / (cell_count * dimension)) ** (1 / draw_count))

    if marginal.is_discrete:
        cuts = (marginal.nodes[1:] + marginal.nodes[:-1]) / 2
        is_empty = np.bincount(cuts.searchsorted(column), minlength=len(marginal.nodes)) == 0
        if len(marginal.nodes) <= 8 or not is_empty.any():
            mass = float(marginal.weights @ is_empty)
            return (
                Gap((k,), (cuts,), is_empty, mass)
                if mass > compute_critical_mass(count, 2 ** min(8, len(is_empty)))
                else None
            )
    values = np.unique(column)
    cdf_values = np.interp(values, marginal.edges, marginal.levels)
    masses = np.diff(cdf_values, prepend=0, append=1)
    if marginal.is_discrete:
        masses[:-1] -= np.interp(values, marginal.edges, marginal.weights)
    is_empty = masses > compute_critical_mass(len(values), len(masses))
    # A grid of n levels leaves at most 2 / (n + 1) outside its range, however many rows it has.
    outside_mass = masses[0] + masses[-1]
    if outside_mass > max(compute_critical_mass(len(column), 12), min(2.01 / (len(values) + 1), 0.99)):
        is_empty[[0, -1]] = masses[[0, -1]] > 0.1 * outside_mass
    if not is_empty.any():
        return None
    # A cell holds its upper end, so it stops just short of the next value.
    cells = np.flatnonzero(is_empty)
    starts, ends = np.append(-np.inf, values), np.append(np.nextafter(values, -np.inf), np.inf)
    cuts = np.column_stack([starts[cells], ends[cells]]).ravel()
    return Gap((k,), (cuts,), np.arange(len(cuts) + 1) % 2 == 1, float(masses @ is_empty))


def _find_joint_gaps(dependent_inputs: Sequence[int], rows: Array, marginals: Sequence[Marginal]) -> list[Gap]:
    """Return the empty cells of a grid on inputs that are dependent in `rows`, though not in the distribution."""
    if len(dependent_inputs) > 2:  # the rows lie on a hyperplane, which has no mass
        inputs = tuple(dependent_inputs[:32])  # NumPy limits the number of axes
        return [Gap(inputs, (np.empty(0),) * len(inputs), np.ones((1,) * len(inputs), bool), 1.0)]
    cells_per_input = int(np.clip(math.sqrt(len(rows) / 6), 2, 16))
    cuts = tuple(
        np.unique(marginals[k].quantile(np.arange(1, cells_per_input) / cells_per_input)) for k in dependent_inputs
    )
    first, second = (
        np.diff(np.interp(input_cuts, marginals[k].edges, marginals[k].levels), prepend=0, append=1)
        for k, input_cuts in zip(dependent_inputs, cuts, strict=True)
    )
    is_empty = np.ones((len(first), len(second)), dtype=bool)
    is_empty[cuts[0].searchsorted(rows[:, dependent_inputs[0]]), cuts[1].searchsorted(rows[:, dependent_inputs[1]])] = (
        False
    )
    mass = float(first @ is_empty @ second)
    return [Gap(tuple(dependent_inputs), cuts, is_empty, mass)] if mass > _MIN_GAP_MASS else []
