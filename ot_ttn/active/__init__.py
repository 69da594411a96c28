"""Active learning: choosing the points at which a simulator is evaluated. Start with `loop.py`."""

from ot_ttn.active.evaluation_log import EvaluationLog
from ot_ttn.active.loop import Study, create_study
from ot_ttn.active.state import StudyOptions, StudyState

__all__ = ["EvaluationLog", "Study", "StudyOptions", "StudyState", "create_study"]
