"""Numba's disk cache, made optional: an entry that is damaged, unreadable or unwritable only costs a compilation.

`cache=True` raises in those cases, and it runs damaged machine code, since its files have no checksum.
"""

import hashlib
import logging
import pickle
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from numba.core import caching, serialize

logger = logging.getLogger("ot_ttn")


def compile_with_cache(function: Callable[..., Any], argument_types: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """Return `numba.njit([argument_types], cache=True, **options)(function)`, whatever the state of the cache."""
    if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        return function
    dispatcher = numba.njit(**options)(function)
    with suppress(RuntimeError, OSError):  # no cache directory is writable
        dispatcher._cache = _OptionalCache(function)
    dispatcher.compile(argument_types)
    dispatcher.disable_compile()
    return dispatcher


class _ChecksumSerializer(caching.CompileResultCacheImpl):
    # Not beside the sources: pip leaves such files behind, and their directory then shadows an editable install.
    _locator_classes = (caching.UserProvidedCacheLocator, caching.UserWideCacheLocator)  # type: ignore[assignment]

    def reduce(self, compile_result: Any) -> tuple[bytes, bytes]:
        payload = serialize.dumps(super().reduce(compile_result))
        return hashlib.sha256(payload).digest(), payload

    def rebuild(self, target_context: Any, entry: tuple[bytes, bytes]) -> Any:
        checksum, payload = entry
        if hashlib.sha256(payload).digest() != checksum:
            raise ValueError("the checksum does not match")
        return super().rebuild(target_context, pickle.loads(payload))


class _OptionalCache(caching.FunctionCache):
    """Both methods unpickle the index file, which can raise any exception if it is damaged."""

    _impl_class = _ChecksumSerializer

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(signature, target_context)
        except Exception as error:
            logger.info("cannot read Numba's cache in %s: %r", self.cache_path, error)
            with suppress(OSError):
                self.flush()  # an empty index lets save_overload replace the damaged files
            return None

    def save_overload(self, signature: Any, compile_result: Any) -> None:
        try:
            super().save_overload(signature, compile_result)
        except Exception as error:
            logger.info("cannot write Numba's cache in %s: %r", self.cache_path, error)
