"""OpenTURNS objects inside this package's pickles.

OpenTURNS serializes the Python code in a distribution or a function with dill. By default dill omits the globals of a
script, so the code fails in another process; and dill 0.4 cannot serialize code objects on Python 3.15.
"""

import copy
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import CodeType
from typing import Any

_DILL_SETTINGS_LOCK = threading.RLock()


def wrap_attachments(attachments: tuple[Any, ...]) -> tuple[Any, ...]:
    """Replace each OpenTURNS object, also inside tuples, lists and dictionaries, with a proxy that unpickles as it."""
    return _map_leaves(lambda item: _Proxy(item) if _is_pickled_by_openturns(item) else item, attachments)


def unwrap_attachments(attachments: tuple[Any, ...]) -> tuple[Any, ...]:
    """Undo `wrap_attachments`, for `copy.copy`, which passes the arguments of `__reduce__` on without pickling them."""
    return _map_leaves(lambda item: item.target if isinstance(item, _Proxy) else item, attachments)


@dataclass(frozen=True, eq=False)
class _Proxy:
    target: Any

    def __reduce__(self) -> Any:
        with _configure_dill():
            return self.target.__reduce__()

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return copy.deepcopy(self.target, memo)


def _is_pickled_by_openturns(item: Any) -> bool:
    is_openturns_object = any(base.__module__.startswith("openturns.") for base in type(item).__mro__)
    return is_openturns_object and type(item).__reduce__ is object.__reduce__


def _map_leaves(function: Callable[[Any], Any], item: Any) -> Any:
    if type(item) is dict:
        return {key: _map_leaves(function, value) for key, value in item.items()}
    if type(item) in (tuple, list):
        return type(item)(_map_leaves(function, value) for value in item)
    return function(item)


@contextmanager
def _configure_dill() -> Iterator[None]:
    """OpenTURNS passes no options to dill, so its global settings are changed, then restored."""
    import cloudpickle
    import dill

    reduce_code, savers = cloudpickle.Pickler.dispatch_table[CodeType], dill.Pickler.dispatch
    with _DILL_SETTINGS_LOCK:
        previous = dill.settings["recurse"], savers[CodeType]
        dill.settings["recurse"] = True
        savers[CodeType] = lambda pickler, code: pickler.save_reduce(*reduce_code(code), obj=code)
        try:
            yield
        finally:
            dill.settings["recurse"], savers[CodeType] = previous
