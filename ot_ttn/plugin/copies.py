"""Copies of subclasses of OpenTURNS classes, which would otherwise lose their Python attributes."""

from typing import Any, Self


class CopyMixin:
    """Copies the Python attributes, from which `_initialize_base` builds the C++ object. List it as the first base."""

    def __deepcopy__(self, memo: Any = None) -> Self:
        duplicate = type(self).__new__(type(self))
        vars(duplicate).update(vars(self))  # attributes are never mutated, so a copy may share them
        duplicate._reinitialize_base()
        return duplicate

    __copy__ = __deepcopy__

    def _initialize_base(self) -> None:
        raise NotImplementedError

    def _reinitialize_base(self) -> None:
        vars(self).pop("this", None)  # SWIG would keep the first C++ object, and ignore the new one
        self._initialize_base()
