"""Resolves the names of modules and classes that no longer exist, when `pickle.load` or `ot.Study` looks them up.

They import the module that a pickle names and read an attribute of it, with no way to pass a custom unpickler.
"""

import importlib
import sys
from collections.abc import Callable, Mapping, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Placeholders = Mapping[str, Mapping[str, Any]]  # module name -> attribute name -> object


def install_import_hook(placeholders: Placeholders) -> None:
    """Make each placeholder resolvable, whether or not its module exists. A real attribute takes precedence.

    An existing module gets a `__getattr__`. Any other module is created only when it is imported.
    """
    if any(isinstance(finder, _RemovedModuleFinder) for finder in sys.meta_path):
        return
    for module_name, attributes in placeholders.items():
        try:
            module = importlib.import_module(module_name)
        except ModuleNotFoundError:
            continue
        _add_fallback_attributes(module, attributes)
    sys.meta_path.append(_RemovedModuleFinder(placeholders))  # last, so that it never hides a real module


class _RemovedModuleFinder:
    """The finder and loader of the modules in `placeholders`, and of their parent packages."""

    def __init__(self, placeholders: Placeholders) -> None:
        self._placeholders = placeholders

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        is_package = any(module_name.startswith(f"{name}.") for module_name in self._placeholders)
        if not is_package and name not in self._placeholders:
            return None
        return ModuleSpec(name, self, is_package=is_package)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """None selects the default module type."""

    def exec_module(self, module: ModuleType) -> None:
        _add_fallback_attributes(module, self._placeholders.get(module.__name__, {}))


def _add_fallback_attributes(module: ModuleType, attributes: Mapping[str, Any]) -> None:
    previous_getattr: Callable[[str], Any] | None = vars(module).get("__getattr__")

    def get_attribute(name: str) -> Any:
        if name in attributes:
            return attributes[name]
        if previous_getattr is not None:
            return previous_getattr(name)
        raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")

    vars(module)["__getattr__"] = get_attribute
