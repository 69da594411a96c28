"""The contraction engine: one upward pass of messages and one downward pass.

A message has shape (rank, rows). Rows come last so that every step is a matrix product or a long
elementwise loop. A message with a single column represents the same value on every row, which is how
a variable is integrated out. A leaf's message may depend on any number of variables.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from ot_ttn.arrays import Array
from ot_ttn.tensor.tree import Tree

_CACHE_ENTRIES = 2**16
_MIN_SCALE = np.finfo(float).tiny


@dataclass(frozen=True, eq=False)
class Factored:
    """A core that applies one matrix (child's rank, rank) to each child, then multiplies elementwise."""

    factors: tuple[Array, ...]


Core = Array | Factored  # a dense core has shape (*children's ranks, rank)


def iter_row_blocks(row_count: int, width: int) -> Iterator[slice]:
    """Return slices of `row_count` rows, on which a message of `width` entries per row fits in the CPU cache."""
    _raise_malloc_threshold()
    length = int(np.clip(_CACHE_ENTRIES // width, 256, 4096))
    length = max(1, min(length, 256 * _CACHE_ENTRIES // width))
    return (slice(start, start + length) for start in range(0, row_count, length))


def multiply_rowwise(messages: Sequence[Array]) -> Array:
    """Return the Kronecker product of `messages` on each row: shape (product of the ranks, rows)."""
    product = messages[0]
    for message in messages[1:]:
        product = (product[:, None] * message).reshape(len(product) * len(message), -1)
    return product


def send_up(core: Core, child_messages: Sequence[Array]) -> Array:
    """Return a node's message to its parent, from its children's messages."""
    if isinstance(core, Factored):
        return _multiply_elementwise(
            [factor.T @ message for factor, message in zip(core.factors, child_messages, strict=True)]
        )
    return core.reshape(-1, core.shape[-1]).T @ multiply_rowwise(child_messages)


def send_down(core: Core, child_messages: Sequence[Array], parent_message: Array, position: int) -> Array:
    """Return a node's message to its child at `position`, from its other children and its parent."""
    if isinstance(core, Factored):
        projections = [core.factors[k].T @ child_messages[k] for k in range(len(child_messages)) if k != position]
        return core.factors[position] @ _multiply_elementwise([*projections, parent_message])
    return np.dot(
        unfold_core(core, position),
        multiply_rowwise([*child_messages[:position], *child_messages[position + 1 :], parent_message]),
    )


def contract_upward(
    tree: Tree, cores: Sequence[Core], leaves: Sequence[Array], log_scale: Array | None = None
) -> list[Array]:
    """Return each node's upward message; the last is the network's value, of shape (outputs, rows).

    `leaves` are the messages of the leaves: their entries in `cores` are not read. If `log_scale`, of shape
    (rows,), is given, each interior message is divided by its largest entry on each row and the logarithms
    are added to `log_scale` in place, so that long products do not underflow.
    """
    messages = list(leaves)
    for node in tree.interior:
        message = send_up(cores[node], [messages[child] for child in tree.children[node]])
        if log_scale is not None:
            log_scale += np.log(_normalize_in_place(message))
        messages.append(message)
    return messages


def contract_downward(
    tree: Tree, cores: Sequence[Core], upward_messages: Sequence[Array], root: Array, rescale: bool = False
) -> list[Array]:
    """Return each node's downward message: the derivative of `root` . value with respect to its upward message.

    With `rescale`, each is defined only up to a positive factor per row, and does not underflow.
    """
    messages = [root] * len(tree)
    for node in reversed(tree.interior):
        child_messages = [upward_messages[child] for child in tree.children[node]]
        for position, child in enumerate(tree.children[node]):
            messages[child] = send_down(cores[node], child_messages, messages[node], position)
            if rescale:
                _normalize_in_place(messages[child])
    return messages


def unfold_core(core: Array, axis: int) -> Array:
    """Return `core` as a matrix whose rows run over `axis`."""
    return core.transpose(axis, *range(axis), *range(axis + 1, core.ndim)).reshape(core.shape[axis], -1)


def multiply_mode(core: Array, matrix: Array, axis: int) -> Array:
    """Apply `matrix`, of shape (new length, old length), to one axis of a core."""
    before, after = core.shape[:axis], core.shape[axis + 1 :]
    if not after:
        return np.dot(core.reshape(-1, core.shape[-1]), matrix.T).reshape(*before, len(matrix))
    return (matrix @ core.reshape(*before, core.shape[axis], -1)).reshape(*before, len(matrix), *after)


@cache
def _raise_malloc_threshold() -> None:
    """Allocate and free one large array, without writing to it, so that glibc retains smaller ones afterwards.

    Otherwise each block of rows requests new memory from the system, and page faults cost a third of the time.
    """
    np.empty(2**22 - 2**12)


def _multiply_elementwise(messages: Sequence[Array]) -> Array:
    product = messages[0]
    for message in messages[1:]:
        product = product * message
    return product


def _normalize_in_place(message: Array) -> Array:
    scale = np.maximum(np.abs(message).max(axis=0), _MIN_SCALE)
    message /= scale
    return scale
