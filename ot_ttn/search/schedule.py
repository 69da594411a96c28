"""Projected parallel duration of a search, from the recorded durations and IDs of its trials."""

import heapq
import itertools
import math
from collections import defaultdict, deque
from collections.abc import Sequence

from ot_ttn.search.trial import TrialId, TrialRecord


def total_work(trials: Sequence[TrialRecord]) -> float:
    """Return the total duration of `trials` in seconds, which is the duration on one worker."""
    return sum(trial.seconds for trial in trials)


def critical_path(trials: Sequence[TrialRecord]) -> float:
    """Return the duration in seconds of the longest chain of dependent `trials`: a bound for any worker count."""
    return projected_seconds(trials, math.inf)


def projected_seconds(trials: Sequence[TrialRecord], workers: float) -> float:
    """Return the duration of the search replayed on `workers` workers, first in, first out, without transfer costs."""
    if workers < 1:
        raise ValueError(f"workers must be at least 1, not {workers}")
    seconds = {trial.place: trial.seconds for trial in trials}
    rounds = _group_by_round(trials)
    pending_counts: dict[TrialId, int] = {}
    ready: deque[TrialId] = deque()
    running: list[tuple[float, TrialId]] = []

    def advance_item(trial_id: TrialId) -> None:
        """Queue a trial, or start a search's next round, or notify its parent that it has ended."""
        if trial_id in seconds:
            ready.append(trial_id)
        elif rounds[trial_id]:
            items = rounds[trial_id].popleft()
            pending_counts[trial_id] = len(items)
            for item in items:
                advance_item(item)
        elif trial_id:
            finish_item(trial_id)

    def finish_item(trial_id: TrialId) -> None:
        pending_counts[trial_id[:-2]] -= 1
        if not pending_counts[trial_id[:-2]]:
            advance_item(trial_id[:-2])

    now = 0.0
    advance_item(())
    while ready or running:
        while ready and len(running) < workers:
            trial_id = ready.popleft()
            heapq.heappush(running, (now + seconds[trial_id], trial_id))
        now, trial_id = heapq.heappop(running)
        finish_item(trial_id)
    return now


def _group_by_round(trials: Sequence[TrialRecord]) -> dict[TrialId, deque[list[TrialId]]]:
    """Map the ID of each search to the IDs in each of its rounds."""
    trial_ids = {trial.place[:length] for trial in trials for length in range(2, len(trial.place) + 1, 2)}
    rounds: dict[TrialId, deque[list[TrialId]]] = defaultdict(deque)
    for round_id, items in itertools.groupby(sorted(trial_ids, key=lambda p: (len(p), p)), key=lambda p: p[:-1]):
        rounds[round_id[:-1]].append(list(items))
    return rounds
