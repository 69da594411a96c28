"""The stored content of a regression, and its validation on loading."""

import operator
import warnings
from dataclasses import astuple
from typing import Any

import numpy as np

from ot_ttn.arrays import Array
from ot_ttn.bases import Marginal
from ot_ttn.model import Surrogate
from ot_ttn.model.moments import Moments
from ot_ttn.plugin.inputs.training import APPROXIMATE, EXACT, LOST, FieldLayout, Training
from ot_ttn.plugin.metamodel.fit_analysis import FitAnalysis
from ot_ttn.plugin.metamodel.statistics import Statistics
from ot_ttn.plugin.metamodel.stored_distribution import restore_distribution, store_distribution
from ot_ttn.records import decode, encode
from ot_ttn.regression import Fit, Step
from ot_ttn.search import Report
from ot_ttn.search.workers import code_version
from ot_ttn.uncertainty import HeldOut

# The attribute of `Training` for each stored key.
_TRAINING_ATTRIBUTES = {
    "x": "x",
    "y": "y",
    "weights": "weights",
    "input_names": "input_names",
    "output_names": "output_names",
    "output_weights": "output_weights",
    "layout": "layout",
    "left_out": "excluded_rows",
    "law_fidelity": "distribution_fidelity",
    "known_marginals": "marginals_override",
    "known_ties": "dependent_columns_override",
    "labels": "labels",
    "entry_weights": "entry_weights",
    "gradients": "gradients",
    "coarse": "low_fidelity_data",
    "failed_x": "failed_x",
    "is_failure_unsafe": "is_failure_unsafe",
    "is_adaptive": "is_adaptive",
}
_HELD_OUT_KEYS = (
    "held_out_rows",
    "held_out_predictions",
    "least_errors",
    "losses",
    "folds",
    "leaps",
    "distances",
)


def store_training(data: Training) -> dict[str, Any]:
    """Return all but the distribution. Inferred values are stored, since a later version may infer others."""
    is_inferred = data.distribution is None
    return {key: getattr(data, attribute) for key, attribute in _TRAINING_ATTRIBUTES.items()} | {
        "layout": data.layout and astuple(data.layout),
        "known_marginals": data.marginals if is_inferred else data.marginals_override,
        "known_ties": data.dependent_columns if is_inferred else None,
    }


def restore_training(content: dict[str, Any], distribution: Any) -> Training:
    attributes = {attribute: content[key] for key, attribute in _TRAINING_ATTRIBUTES.items()}
    if content["layout"] is not None:
        attributes["layout"] = FieldLayout(*content["layout"])
    return Training(distribution=distribution, **attributes)


def store_result(result: FitAnalysis) -> dict[str, Any]:
    """Return the content of a result, without its distribution."""
    fit = result.fit
    return store_training(result.training) | {
        "law": None,
        "surrogate": fit.surrogate,
        "held_out_rows": fit.held_out.rows,
        "held_out_predictions": fit.held_out.predictions,
        "least_errors": fit.held_out.min_errors,
        "losses": fit.held_out.compression_errors,
        "folds": fit.held_out.fold_indices,
        "leaps": fit.held_out.score_ratios,
        "distances": fit.held_out.fold_distances,
        "paths": tuple(np.array([(step.complexity, step.score) for step in path]) for path in fit.paths),
        "report": fit.report,
        "stop_reason": fit.stop_reason,
        "seed": result.seed,
        "errors": result.errors_override,
        "moments": result.moments_override,
        "cache": fit.warm_start_states
        if isinstance(fit.warm_start_states, list | None)
        else [code_version(), encode(fit.warm_start_states)],
        "aim": result.goal_history,
    }


def load_warm_start_state(cache: Any) -> Any:
    """Return `Fit.warm_start_states`. A file has a code version and bytes, which another version ignores."""
    if not isinstance(cache, list):
        return cache
    return decode(cache[1]) if cache[0] == code_version() else None


def store_input_distribution(data: Training, statistics: Statistics) -> dict[str, Any]:
    """Return the keys that hold the distribution in a file. If it is not exact, warn, and add what replaces it."""
    if data.distribution is None:
        return {"law": None}
    stored, fidelity = store_distribution(data.distribution, data.marginals)
    if fidelity == EXACT:
        return {"law": stored}
    loss = "its dependence is left out" if fidelity == LOST else "a marginal is stored as a histogram"
    message = f"save() cannot serialize a distribution defined by code: {loss}. Use pickle to keep it"
    warnings.warn(message, stacklevel=3)
    moments = None if data.is_independent else statistics.sample_moments
    return {"law": stored, "law_fidelity": fidelity, "known_marginals": data.marginals, "moments": moments}


def restore_result(
    content: dict[str, Any], distribution: Any
) -> tuple[Training, Fit, int, Array | None, Moments | None]:
    """Invert `store_result`. Raises ValueError if the content is inconsistent."""
    _check_content(content)
    if distribution is None and content["law"] is not None:
        distribution = restore_distribution(content["law"], len(content["input_names"]))
        distribution.setDescription(list(content["input_names"]))
    fit = Fit(
        content["surrogate"],
        HeldOut(*(content[name] for name in _HELD_OUT_KEYS)),
        tuple(tuple(Step(int(size), float(score)) for size, score in path) for path in content["paths"]),
        str(content["stop_reason"]),
        content["report"],
        content["cache"],
    )
    return (
        restore_training(content, distribution),
        fit,
        operator.index(content["seed"]),
        content["errors"],
        content["moments"],
    )


def _check_content(content: dict[str, Any]) -> None:
    surrogate, layout, marginals = content["surrogate"], content["layout"], content["known_marginals"]
    expected_types = {"surrogate": Surrogate, "report": Report, "moments": Moments | None}
    if invalid_keys := [name for name, kind in expected_types.items() if not isinstance(content[name], kind)]:  # type: ignore[arg-type]
        raise ValueError(f"its {invalid_keys[0]} has the wrong type")
    row_count, input_count, output_count, held_out_rows = (
        len(content["x"]),
        surrogate.dimension,
        surrogate.outputs,
        content["held_out_rows"],
    )
    shapes = {
        "x": (row_count, input_count),
        "y": (row_count, output_count),
        "weights": (row_count,),
        "input_names": (input_count,),
        "output_names": (output_count,),
        "held_out_predictions": (len(held_out_rows), output_count),
        "left_out": (len(content["left_out"]),),
    } | {
        name: (output_count,)
        for name in ("output_weights", "errors", "least_errors", "losses")
        if content.get(name) is not None
    }
    optional = {"entry_weights": (row_count, output_count), "gradients": (row_count, input_count, output_count)}
    shapes |= {name: shape for name, shape in optional.items() if content[name] is not None}
    folds, coarse = content["folds"], content["coarse"]
    shapes |= {"folds": (len(held_out_rows),)} if folds is not None else {}
    shapes |= {
        name: (len(np.unique(folds)), output_count)
        for name in ("leaps", "distances")
        if content[name] is not None and len(held_out_rows)
    }
    checks = {name: np.shape(content[name]) == shape for name, shape in shapes.items()} | {
        "held_out_rows": held_out_rows.dtype.kind == "i"
        and held_out_rows.ndim == 1
        and np.all((held_out_rows >= 0) & (held_out_rows < row_count)),
        "law_fidelity": str(content["law_fidelity"]) in (EXACT, APPROXIMATE, LOST),
        "labels": content["labels"] is None or len(content["labels"]) == input_count,
        "coarse": coarse is None or [np.shape(array)[1:] for array in coarse] == [(input_count,), (output_count,)],
        "failed_x": content["failed_x"] is None or np.shape(content["failed_x"])[1:] == (input_count,),
        "is_adaptive": isinstance(content["is_adaptive"], bool),
        "positive weights": np.all(content["weights"] > 0),
        "layout": layout is None or len(layout[0]) * len(layout[3]) == output_count,
        "moments": content["moments"] is None or content["moments"].mean.shape == (output_count,),
        "marginals": marginals is None or [type(marginal) for marginal in marginals] == [Marginal] * input_count,
    }
    if invalid_keys := [name for name, is_valid in checks.items() if not is_valid]:
        raise ValueError(f"its {', '.join(invalid_keys)} and its network are inconsistent")
    with np.errstate(all="ignore"):
        if not np.isfinite(surrogate(content["x"][:2])).all():
            raise ValueError("its network is not finite on its own rows")
