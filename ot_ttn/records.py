"""Serialization to bytes and back, for saved files and checkpoints. Decoding runs no code from the bytes.

Serializable data is None, bool, int, float, str, bytes, a numeric array, a tuple, list or str-keyed dict of such data,
or a record: an object that is written as a name and its fields. By default a record is any dataclass of this package,
under its current names, which only suits caches. `storage` has the stable names.

Layout: the SHA-256 of the rest, the length of a JSON header on 8 bytes, the header, then the arrays' bytes.
"""

import dataclasses
import hashlib
import json
import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

_DIGEST_SIZE, _LENGTH_SIZE = 32, 8
_DTYPES = {"f": "<f8", "i": "<i8", "u": "<i8", "b": "|b1"}


def _split_dataclass(item: Any) -> tuple[str, dict[str, Any]]:
    kind = type(item)
    if not (dataclasses.is_dataclass(item) and kind.__module__.startswith("ot_ttn.")):
        raise TypeError(f"a {kind.__name__} is not serializable")
    return f"{kind.__module__}.{kind.__name__}", {f.name: getattr(item, f.name) for f in dataclasses.fields(item)}


def _build_dataclass(name: str, fields: dict[str, Any]) -> Any:
    module, _, class_name = name.rpartition(".")
    kind = vars(sys.modules[module])[class_name]
    if not (isinstance(kind, type) and dataclasses.is_dataclass(kind) and kind.__module__.startswith("ot_ttn.")):
        raise TypeError(f"{name} is not a record")
    return kind(**fields)


def encode(value: Any, split_record: Callable[[Any], tuple[str, dict[str, Any]]] = _split_dataclass) -> bytes:
    """Serialize `value`. Equal values give equal bytes. `split_record` returns a record's name and fields."""
    chunks: list[bytes] = []

    def encode_item(item: Any) -> Any:
        if isinstance(item, np.generic):
            return item.item()
        if item is None or isinstance(item, bool | int | float | str):
            return item
        if isinstance(item, np.ndarray):
            dtype = _DTYPES[item.dtype.kind]
            chunks.append(item.astype(dtype, copy=False).tobytes())
            return {"array": [dtype, *item.shape]}
        if isinstance(item, bytes):
            chunks.append(item)
            return {"bytes": len(item)}
        if isinstance(item, tuple):
            return [encode_item(member) for member in item]
        if isinstance(item, list):
            return {"list": [encode_item(member) for member in item]}
        if isinstance(item, dict) and all(isinstance(key, str) for key in item):
            return {"dict": {key: encode_item(member) for key, member in item.items()}}
        name, fields = split_record(item)
        return {name: {key: encode_item(member) for key, member in fields.items()}}

    header = json.dumps(encode_item(value), separators=(",", ":")).encode()
    body = b"".join([len(header).to_bytes(_LENGTH_SIZE, "little"), header, *chunks])
    return hashlib.sha256(body).digest() + body


def decode(data: bytes, build_record: Callable[[str, dict[str, Any]], Any] = _build_dataclass) -> Any:
    """Invert `encode`. Raises ValueError if `data` is truncated, modified or has an unknown record."""
    body = memoryview(data)[_DIGEST_SIZE:]
    if hashlib.sha256(body).digest() != data[:_DIGEST_SIZE]:
        raise ValueError("the checksum does not match: the data is truncated or modified")
    offset = header_end = _LENGTH_SIZE + int.from_bytes(body[:_LENGTH_SIZE], "little")

    def decode_item(item: Any) -> Any:
        nonlocal offset
        if isinstance(item, list):
            return tuple(decode_item(member) for member in item)
        if not isinstance(item, dict):
            return item
        ((kind, content),) = item.items()
        if kind == "array":
            dtype, *shape = content
            array = np.frombuffer(body, _DTYPES[np.dtype(dtype).kind], math.prod(shape), offset)
            offset += array.nbytes
            return array.reshape(shape).copy()
        if kind == "bytes":
            offset += content
            return bytes(body[offset - content : offset])
        if kind == "list":
            return [decode_item(member) for member in content]
        fields = {key: decode_item(member) for key, member in content.items()}
        return fields if kind == "dict" else build_record(kind, fields)

    try:
        return decode_item(json.loads(bytes(body[_LENGTH_SIZE:header_end])))
    except (AttributeError, LookupError, OverflowError, RecursionError, TypeError, ValueError) as error:
        raise ValueError(f"the content cannot be decoded ({type(error).__name__}: {error})") from error
