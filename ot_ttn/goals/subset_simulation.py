"""Markov chains that reach a rare region of the standard normal distribution."""

import numpy as np

from ot_ttn.arrays import Array
from ot_ttn.goals.weighted_sample import Margin, WeightedSample

MAX_LEVEL = 13
_CHAIN_LENGTH = 10  # each level has a tenth of the probability of the one before
_TARGET_ACCEPTANCE = 0.44
_MAX_STEP_COUNT, _MAX_CORRELATION = 200, 0.1


def run_subset_simulation(
    margin: Margin, dimension: int, size: int, rng: np.random.Generator, tail: float | None
) -> WeightedSample:
    """Sample levels of `size` points, until a tenth of the margins are negative or the probability `tail` is reached.

    The result holds the upper nine tenths of each level and all of the last, so it represents the whole distribution.
    """
    u = rng.standard_normal((size, dimension))
    margins, step, levels, seed_count = margin(u), 0.6, [], size // _CHAIN_LENGTH
    for depth in range(MAX_LEVEL + 1):
        order, probability = np.argsort(margins), float(_CHAIN_LENGTH) ** -depth
        level = WeightedSample(u, np.full(size, probability / size), margins)
        limit = margins[order[seed_count - 1]]
        is_reached = limit < 0 if tail is None else probability < _CHAIN_LENGTH * tail
        is_plateau = np.mean(margins <= limit) > 0.5
        if depth == MAX_LEVEL or is_reached or is_plateau:
            break
        levels.append(level.select(order[seed_count:]))
        states = [(u[order[:seed_count]], margins[order[:seed_count]])]
        for _ in range(_CHAIN_LENGTH - 1):
            *state, accepted = _step_chains(margin, limit, *states[-1], step, rng)
            states.append((state[0], state[1]))
            step = min(1.0, step * np.exp(accepted.mean() - _TARGET_ACCEPTANCE))
        u, margins = map(np.concatenate, zip(*states, strict=True))
    return WeightedSample.concatenate([*levels, level])


def run_chains(margin: Margin, limit: float, starts: Array, rng: np.random.Generator) -> Array:
    """Return nearly independent draws given margin <= `limit`, from chains at `starts` (chains, dimension).

    Each chain adapts its own step size, since separate modes have different shapes.
    """
    u, margins = starts.astype(float), margin(starts)
    steps, correlations = np.full((len(u), 1), 0.3), np.ones((len(u), 1))
    for _ in range(_MAX_STEP_COUNT):
        u, margins, accepted = _step_chains(margin, limit, u, margins, steps, rng)
        correlations *= np.sqrt(1 - accepted[:, None] * steps**2)  # with the start, along the free directions
        steps = np.minimum(1.0, steps * np.exp(0.3 * (accepted[:, None] - _TARGET_ACCEPTANCE)))
        if np.median(correlations) < _MAX_CORRELATION:
            break
    return u


def _step_chains(
    margin: Margin, limit: float, u: Array, margins: Array, step: Array | float, rng: np.random.Generator
) -> tuple[Array, Array, Array]:
    """One preconditioned Crank-Nicolson step. Returns the states, their margins, and which proposals were accepted."""
    proposals = np.sqrt(1 - step**2) * u + step * rng.standard_normal(u.shape)
    proposal_margins = margin(proposals)
    accepted = proposal_margins <= limit
    return np.where(accepted[:, None], proposals, u), np.where(accepted, proposal_margins, margins), accepted
