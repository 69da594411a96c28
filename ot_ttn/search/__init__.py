"""The search loop that every learner shares: trials, folds, selection rules and executors."""

from ot_ttn.search.journal import Journal, read_recorded_seed
from ot_ttn.search.loop import Settings, run_search
from ot_ttn.search.progress import open_progress_bar
from ot_ttn.search.schedule import critical_path, projected_seconds, total_work
from ot_ttn.search.trial import Report, Search, Trial
from ot_ttn.search.workers import check_workers, wrap_with_worker_check

__all__ = [
    "Journal",
    "Report",
    "Search",
    "Settings",
    "Trial",
    "check_workers",
    "critical_path",
    "open_progress_bar",
    "projected_seconds",
    "read_recorded_seed",
    "run_search",
    "total_work",
    "wrap_with_worker_check",
]
