"""Pickles of release 0.1.0, which name its modules and classes and list their attributes.

`import_hook` resolves each removed name to a placeholder, which converts the old attributes to stored content. The
classes of `tensor`, `bases`, `model.function` and `search` that those pickles name have not moved.
"""

import pickle
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from ot_ttn.model import Surrogate
from ot_ttn.storage import migrations
from ot_ttn.storage.files import rebuild_object
from ot_ttn.storage.import_hook import install_import_hook
from ot_ttn.storage.schemas import SCHEMAS

State = dict[str, Any]

# Classes of which only the attributes are read, or nothing at all.
_ATTRIBUTE_HOLDERS = {
    "plugin.algorithm": "TreeTensorAlgorithm",
    "plugin.result": "TreeTensorResult",
    "plugin.distribution": "TreeTensorDistribution",
    "plugin.distribution_factory": "TreeTensorDistributionFactory",
    "plugin.experiment": "OptimalSamplingExperiment",
    "plugin.training": "Training FieldLayout",
    "plugin.inputs": "Table",
    "plugin.simulator": "_draw",
    "plugin.distribution_callbacks": "density finite_scores",
    "density.rosenblatt": "from_normal",
    "regression.candidate": "Candidate",
    "regression.kernel": "Kernel",
    "regression.learner": "Memory",
    "regression.link": "Link",
    "regression.outputs": "Mixing",
    "regression.problem": "Fit HeldOut Options Step",
    "regression.target": "Leads",
    "sampling.law": "InputLaw",
    "sampling.leaves_to_root": "LeavesToRoot",
    "sampling.ledger": "Ledger Run",
    "sampling.sequential": "Sequential Guide",
    "sampling.study": "Goal Conclusion",
}
# Classes that have moved, by the names of their schemas.
_MOVED_CLASSES = {
    "density.law": {"Law": "DensityLaw", "Mixture": "DensityMixture", "Atom": "DensityAtom"},
    "density.leaves": {"GaussianLeaf": "GaussianLeaf", "DiscreteLeaf": "DiscreteLeaf"},
    "density.maps": {"ColumnMap": "ColumnMap", "Stretch": "Stretch"},
    "density.network": {"DensityNetwork": "DensityNetwork"},
}
_EXPERT_KEYWORDS = ("effort", "tree", "ranks", "max_rank", "bases", "max_degree", "solver", "selection")


def register_old_names() -> None:
    """Call it after the rest of the package is imported."""
    placeholders: dict[str, dict[str, Any]] = defaultdict(dict)
    for module, class_names in _ATTRIBUTE_HOLDERS.items():
        placeholders[module] |= {name: type(name, (), {}) for name in class_names.split()}
    for module, schema_names in _MOVED_CLASSES.items():
        placeholders[module] |= {name: SCHEMAS[schema_name].kind for name, schema_name in schema_names.items()}
    for module, converters in _create_converters().items():
        placeholders[module] |= converters
    install_import_hook({f"ot_ttn.{module}": attributes for module, attributes in placeholders.items()})


def _create_converters() -> dict[str, dict[str, Any]]:
    return {
        "plugin.copies": {"_rebuild": lambda kind, state: _CONVERTER_BY_CLASS_NAME[kind.__name__](state)},
        "plugin.active": {"ActiveTreeTensorAlgorithm": _create_converting_class(_convert_study)},
        "plugin.sobol": {"TreeTensorSobolIndices": lambda result: _rebuild_object("indices", None, result)},
        "plugin.metamodel": {
            "ArrayFunction": lambda function, *names: _rebuild_object("function", names, function),
            "FieldFunction": lambda function, mesh, names: _rebuild_object("field function", names, function, mesh),
            "_Callback": _create_converting_class(_convert_callback),
            "_SmoothCallback": _create_converting_class(_convert_callback),
            "_FieldCallback": _create_converting_class(_convert_field_callback),
        },
        "plugin.distribution_callbacks": {
            "Callbacks": lambda *content: _rebuild_object("distribution callbacks", content),
            "OnLaw": _create_converting_class(
                lambda state: _rebuild_object("density map", (state["function"].__name__, state["law"]))
            ),
        },
        "plugin.l2_density": {
            "L2Density": lambda ratio, reference, names: _rebuild_object("l2 density", (ratio, names), reference),
            "_Product": _create_converting_class(
                lambda state: _rebuild_object("l2 product", state["ratio"], state["reference"])
            ),
        },
        "plugin.simulator": {
            "Simulator": lambda model, order: _rebuild_object("simulator", order, model),
            "_unpack": lambda model, order: _rebuild_object("simulator", order, pickle.loads(model)),
        },
    }


def _rebuild_object(kind: str, content: Any, *attachments: Any) -> Any:
    """Kinds other than files first had a schema in version 2."""
    return rebuild_object(2, kind, content, *map(_upgrade_surrogate, attachments))


def _upgrade_surrogate(item: Any) -> Any:
    """The `submodels` of a surrogate were named `parts`. Any other `item` is returned as it is."""
    return Surrogate(vars(item)["parts"]) if isinstance(item, Surrogate) and "parts" in vars(item) else item


def _create_converting_class(convert: Callable[[State], Any]) -> type:
    """Return a class whose instances, given their old attributes, become the object that `convert` returns."""

    def set_state(self: Any, state: State) -> None:
        new = convert(state)
        vars(self).update(vars(new))
        self.__class__ = type(new)

    return type("Placeholder", (), {"__setstate__": set_state})


def _convert_callback(state: State) -> Any:
    names = state["_OpenTURNSPythonFunction__descIn"], state["_OpenTURNSPythonFunction__descOut"]
    return _rebuild_object("callback", names, state["function"])


def _convert_field_callback(state: State) -> Any:
    names, mesh = (state[f"_OpenTURNSPythonPointToFieldFunction__{name}"] for name in ("descOut", "outputMesh"))
    return _rebuild_object("field callback", names, state["function"], mesh)


def _convert_training(training: Any) -> State:
    state = vars(training)
    layout = state["layout"] and migrations.convert_layout(vars(state["layout"]))
    marginals = state["known_marginals"] or state.get("marginals")
    return (
        state
        | {"layout": layout, "known_marginals": marginals, "known_ties": None}
        | dict.fromkeys(migrations.ADDED_TO_TRAINING)
    )


def _convert_result(state: State) -> Any:
    data, fit = _convert_training(state["training"]), vars(state["fit"])
    held_out, report = vars(fit["held_out"]), vars(fit["report"])
    content = data | {
        "surrogate": _upgrade_surrogate(fit["surrogate"]),
        "held_out_rows": held_out["rows"],
        "held_out_predictions": held_out["predictions"],
        "least_errors": held_out["least_errors"],
        "paths": [np.array([list(vars(step).values()) for step in path]) for path in fit["paths"]],
        "failures": [tuple(vars(trial).values()) for trial in report["trials"]],
        "timed_out": report["timed_out"],
        "stop_reason": fit["stop_reason"],
        "seed": state["_seed"],
        "errors": state["_errors"],
        "moments": state["_moments"],
    }
    return rebuild_object(1, "regression", content, data["law"])


def _convert_algorithm(state: State) -> Any:
    data, settings = _convert_training(state["_training"]), vars(state["_settings"])
    keywords = dict(zip(_EXPERT_KEYWORDS, state["_expert"], strict=True)) | settings
    return _rebuild_object("algorithm", data, data["law"], keywords, state["_result"])


def _convert_factory(state: State) -> Any:
    keywords = {name: state[f"_{name}"] for name in ("discrete", "gaussian_leaves", "effort", "seed")}
    keywords |= zip(("time_limit", "checkpoint", "progress"), state["_limits"], strict=True)
    return _rebuild_object("factory", (state["_bounds"], state["_report"]), keywords)


def _convert_experiment(state: State) -> Any:
    content = {name: state[f"_{name}"] for name in ("size", "seed", "boosted", "spectrum")}
    return _rebuild_object("experiment", content, state["_source"])


def _convert_study(state: State) -> Any:
    study, settings = vars(state["_study"]), vars(state["_settings"])
    strategy = "sequential" if type(state["_study"]).__name__ == "Sequential" else "leaves_to_root"
    keywords = vars(study["goal"]) | {name: settings[name] for name in ("seed", "progress")} | {"strategy": strategy}
    content = {
        "keywords": keywords,
        "checkpoint": study["_journal"] and str(vars(study["_journal"])["path"]),
        "names": state["_names"],
        "events": _reconstruct_events(dict(study)),
        "stop_reason": study["stop_reason"],
    }
    return _rebuild_object("study", content, state["_simulator"], state["_law"], state["_output_weights"])


def _reconstruct_events(study: State) -> list[tuple[Any, ...]]:
    """Return journal events that reproduce the state of a study."""
    notes, log, events = dict(study["notes"]), study["ledger"], list[tuple[Any, ...]]()
    if "outputs" in notes:
        values, names, layout = notes["outputs"]
        notes["outputs"] = values, names, layout and migrations.convert_layout(vars(layout))
    events += [("noted", *note) for note in notes.items()]
    requested_runs, budgeted_runs = set(log._questions), set(log._paid)
    for run in log.runs:
        if run in requested_runs:
            events += [("planned", run.asked[None], np.array([run.importance]), np.array([run.probe])), ("asked", 1)]
        if run.y is not None or run.failure:
            y = np.full(1, np.nan) if run.y is None else run.y
            events.append(("told", run.x[None], y[None], run.failure, run in budgeted_runs))
    if last_fit := study.get("_guide"):
        for finished, error in [*study["_history"], (last_fit.finished, None)]:
            events.append(("refitted", finished, last_fit.searched, last_fit.unseen, error, migrations.NO_CACHE))
    if study["_queue"]:
        events.append(("planned", *map(np.array, zip(*study["_queue"], strict=True))))
    return events


_CONVERTER_BY_CLASS_NAME: dict[str, Callable[[State], Any]] = {
    "TreeTensorResult": _convert_result,
    "TreeTensorAlgorithm": _convert_algorithm,
    "TreeTensorDistribution": lambda state: _rebuild_object(
        "distribution", (state["_callbacks"].density, state["_callbacks"].names)
    ),
    "TreeTensorDistributionFactory": _convert_factory,
    "OptimalSamplingExperiment": _convert_experiment,
}
