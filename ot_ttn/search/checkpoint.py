"""The checkpoint of a search: the outcomes of its trials, by trial ID.

A search depends only on those outcomes, so replaying it with the outcomes from the checkpoint restores its state.
"""

from os import PathLike
from typing import Any

from ot_ttn.search.executor import Outcome
from ot_ttn.search.journal import Journal
from ot_ttn.search.trial import TrialId
from ot_ttn.search.workers import code_version


class Checkpoint:
    def __init__(self, path: str | PathLike[str], data: Any, seed: int) -> None:
        self._journal = Journal(path, seed, {"version of ot_ttn": code_version(), "data or options": data})
        with self._journal.lock_and_read() as batches:
            self._saved = {record.place: (record, value) for batch in batches for record, value in batch}
        self._unsaved: list[Outcome] = []

    def pop_outcome(self, trial_id: TrialId) -> Outcome | None:
        """Remove and return the outcome that an earlier search saved for `trial_id`, or None."""
        if trial_id not in self._saved:
            return None
        record, value = self._saved.pop(trial_id)
        return Outcome(record, value, RuntimeError(record.error) if record.error else None)

    def save_outcome(self, outcome: Outcome) -> None:
        """Buffer failures until the next success, so that a search whose trials all failed can be retried."""
        self._unsaved.append(outcome)
        if outcome.error is None:
            self._journal.append([(unsaved.record, unsaved.value) for unsaved in self._unsaved])
            self._unsaved.clear()
