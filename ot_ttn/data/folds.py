"""Cross-validation folds. The rows come in a random order, so a fold is a contiguous range of them."""

import math

import numpy as np

from ot_ttn.arrays import Array

Span = tuple[int, int]  # start and stop
Block = tuple[int, ...]  # the boundaries of adjacent folds

FOLD_COUNT = 5
_HOLDOUT_COUNT_RANGE = (48, 200)  # rows; 200 locate a 90 % quantile within a few percentage points
_MAX_FOLD_SIZE = 10_000


def get_fold_slice(row_count: int, fold_index: int) -> slice:
    """Return one of `FOLD_COUNT` equal folds, which partition the rows unless they would exceed `_MAX_FOLD_SIZE`."""
    covered_count = min(row_count, FOLD_COUNT * _MAX_FOLD_SIZE)
    return slice(fold_index * covered_count // FOLD_COUNT, (fold_index + 1) * covered_count // FOLD_COUNT)


def compute_blocks(row_count: int, observed_fraction: float = 1.0, is_costly: bool = False) -> list[Block]:
    """Return the rows that each costly search leaves out: a quarter of them, or less if they are thousands.

    There are as many blocks as it takes to hold out about half of the rows, within `_HOLDOUT_COUNT_RANGE`. An output
    may be observed in only `observed_fraction` of the rows. A block of over an eighth of the rows has two folds, whose
    models are nearly as accurate as the final one; unless even their refits would be costly.
    """
    if row_count <= 1:
        return []
    min_count, max_count = _HOLDOUT_COUNT_RANGE
    small_size = math.ceil(row_count / 8)
    size = min(math.ceil(row_count / 4), max(max_count, small_size), _MAX_FOLD_SIZE)
    block_count = max(1, round(np.clip(row_count / 2, min_count, max_count) / observed_fraction / size))
    blocks: list[Block] = []
    for start in range(0, row_count, size)[: min(block_count, FOLD_COUNT)]:
        stop = min(start + size, row_count)
        blocks.append((start, stop) if is_costly or stop - start <= small_size else (start, (start + stop) // 2, stop))
    return blocks


def build_grouped_blocks(
    order: Array, labels: Array, observed_fraction: float = 1.0, is_costly: bool = False
) -> tuple[Array, list[Block]]:
    """Return `order` (rows,) with the rows of equal `labels` made adjacent, and blocks that split no such group."""
    _, first_positions, group_indices = np.unique(labels[order], return_index=True, return_inverse=True)
    sort_keys = first_positions[group_indices]
    group_starts = np.append(np.flatnonzero(np.diff(np.sort(sort_keys), prepend=-1)), len(order))
    blocks = [
        tuple(np.unique(group_starts[group_starts.searchsorted(block)]).tolist())
        for block in compute_blocks(len(order), observed_fraction, is_costly)
    ]
    return order[np.argsort(sort_keys, kind="stable")], [block for block in blocks if 0 < np.ptp(block) < len(order)]
