"""Annotations are evaluated lazily, so a wrong one fails only when a tool inspects it."""

import importlib
import inspect
import pkgutil
import typing
from functools import cached_property

import pytest

import ot_ttn

MODULE_NAMES = [module.name for module in pkgutil.walk_packages(ot_ttn.__path__, "ot_ttn.")]


def find_annotated_objects(namespace):
    """Yield the package's functions and classes in `namespace`, and the members of those classes."""
    for member in vars(namespace).values():
        if isinstance(member, property):
            member = member.fget
        elif isinstance(member, cached_property):
            member = member.func
        elif isinstance(member, staticmethod | classmethod):
            member = member.__func__
        if (inspect.isfunction(member) or inspect.isclass(member)) and member.__module__.startswith("ot_ttn"):
            yield member
            if inspect.isclass(member) and inspect.ismodule(namespace):
                yield from find_annotated_objects(member)


def test_signatures_and_type_hints_can_be_inspected():
    pytest.importorskip("onnx")
    members = {member for name in MODULE_NAMES for member in find_annotated_objects(importlib.import_module(name))}
    assert ot_ttn.TreeTensorEstimate.summary in members
    failures = []
    for member in members:
        try:
            typing.get_type_hints(member)
            if inspect.isfunction(member) or inspect.isfunction(member.__init__):
                inspect.signature(member)
        except (AttributeError, NameError, TypeError, ValueError) as error:
            failures.append(f"{member.__module__}.{member.__qualname__}: {error!r}")
    assert not failures, "\n".join(sorted(failures))
