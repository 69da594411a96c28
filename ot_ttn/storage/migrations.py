"""Conversion of content from earlier format versions to the current one. `old_pickles` uses it too."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ot_ttn.arrays import Array
from ot_ttn.bases import Marginal
from ot_ttn.data.columns import compute_stds
from ot_ttn.data.dependence import find_dependent_columns
from ot_ttn.data.repeats import merge_duplicate_rows
from ot_ttn.records import decode
from ot_ttn.search.trial import Report, TrialRecord
from ot_ttn.storage import schemas

NO_CACHE = ("", b"")
ADDED_TO_TRAINING = ("labels", "entry_weights", "gradients", "coarse")  # since version 1


def get_record_builder(version: int) -> Callable[[str, dict[str, Any]], Any]:
    return _build_from_version_1 if version == 1 else schemas.build_record


def upgrade_content(version: int, kind: str, content: Any) -> Any:
    if (version, kind) == (1, "regression"):
        content = _upgrade_regression_version_1(content)
    if version <= 2 and kind in ("regression", "algorithm"):
        content = content | {"failed_x": None, "is_failure_unsafe": False}
    if version <= 3 and kind == "algorithm":
        content = content | {"is_adaptive": False}
    if version <= 3 and kind == "regression":
        content = _upgrade_regression_version_3(content)
    return content


def read_event(data: bytes) -> tuple[Any, ...]:
    """Decode an event of a study's journal. One journal may hold events of several versions."""
    event = decode(data, lambda name, fields: convert_layout(fields) if name == "FieldLayout" else fields)
    if event[0] != "guided":
        return event
    _, fit, error = event  # version 1 stored the fields of the current surrogate's fit
    return "refitted", fit["finished"], fit["searched"], fit["unseen"], error, NO_CACHE


def convert_layout(fields: dict[str, Any]) -> tuple[Any, ...]:
    return fields["vertices"], fields["simplices"], fields["coordinates"], fields["components"]


def _build_from_version_1(name: str, fields: dict[str, Any]) -> Any:
    return convert_layout(fields) if name == "FieldLayout" else schemas.build_record(name, {"outer": None} | fields)


def _upgrade_regression_version_1(content: dict[str, Any]) -> dict[str, Any]:
    marginals = content["known_marginals"]
    if marginals is None and content["law"] is None:
        marginals = _infer_marginals_of_version_1(content["x"], content["weights"])
    dependent_columns = find_dependent_columns(content["x"], content["weights"]) if content["law"] is None else None
    report = Report(tuple(TrialRecord(*trial) for trial in content["failures"]), bool(content["timed_out"]))
    return (
        dict.fromkeys(["least_errors", "losses", "folds", "leaps", "distances", "aim", "cache"])
        | dict.fromkeys(ADDED_TO_TRAINING)
        | content
        | {"one_width": True, "known_marginals": marginals, "known_ties": dependent_columns, "report": report}
    )


def _upgrade_regression_version_3(content: dict[str, Any]) -> dict[str, Any]:
    """`one_width` marked a result of 0.1.0, whose error estimate is now stored."""
    content = content | {"is_adaptive": content["errors"] is not None and len(content["held_out_rows"]) > 0}
    if content.pop("one_width") and content["errors"] is None:
        content["errors"] = _estimate_errors_of_version_1(content)
    return content


def _estimate_errors_of_version_1(content: dict[str, Any]) -> Array:
    """Return the relative errors (outputs,) outside the gaps of the design, from the held-out rows alone."""
    y, weights, rows = content["y"], content["weights"], content["held_out_rows"]
    errors = np.sqrt(np.average((y[rows] - content["held_out_predictions"]) ** 2, axis=0, weights=weights[rows]))
    if content["least_errors"] is not None:
        errors = np.maximum(errors, content["least_errors"])
    stds = compute_stds(y, weights)
    return np.divide(errors, stds, out=np.zeros_like(errors), where=stds > 0)


def _infer_marginals_of_version_1(x: Array, weights: Array) -> tuple[Marginal, ...]:
    """Version 1 did not store them, and took more columns as discrete. Its bases are orthonormal for these."""
    rows, merged_weights = merge_duplicate_rows(x, weights)
    marginals = []
    for column in rows.T:
        count = len(x) if (column == column.round()).all() else len(rows)
        is_discrete = len(np.unique(column)) <= max(1, min(32, count // 3))
        marginals.append((Marginal.discrete if is_discrete else Marginal.histogram)(column, merged_weights))
    return tuple(marginals)
