"""The format of files and pickles: a signature, a version, then a kind and its content, checksummed and compressed.

To be storable, a class calls `save_object` in its `save` and `reduce_object` in its `__reduce__`, and decorates the
function that rebuilds it with `register_reader`.
"""

import copyreg
import os
import secrets
import shutil
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ot_ttn.model import Surrogate
from ot_ttn.records import decode, encode
from ot_ttn.search.journal import sync_directory
from ot_ttn.storage import migrations, schemas
from ot_ttn.storage.attachments import unwrap_attachments, wrap_attachments

FilePath = str | os.PathLike[str]

SIGNATURE = b"\x89OT_TTN\n"
VERSION = 4
_HEADER_SIZE = len(SIGNATURE) + 4
_MAX_COMPRESSED_SIZE = 2**22  # larger files are nearly all floats, which do not shrink
_SAVED_KINDS = ("regression", "distribution")  # the others come with code, so only a pickle may hold them
_READERS: dict[str, Callable[..., Any]] = {"surrogate": lambda surrogate: surrogate}


def register_reader[Reader: Callable[..., Any]](kind: str) -> Callable[[Reader], Reader]:
    """Rebuild objects of this kind with the decorated function, which takes the content and the attachments."""
    return lambda function: _READERS.setdefault(kind, function)  # type: ignore[return-value]


def save_object(path: FilePath, kind: str, content: Any) -> None:
    write_bytes(path, _serialize(kind, content))


def write_bytes(path: FilePath, data: bytes) -> None:
    """Write atomically: `path` holds either its old content or all of `data`."""
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot save to {path}: the directory {target.parent} does not exist")
    temporary_path = target.with_name(f".ot_ttn-{secrets.token_hex(8)}.tmp")
    try:
        with temporary_path.open("xb") as file:
            if target.is_file():
                shutil.copymode(target, temporary_path)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(target)
        sync_directory(target.parent)
    finally:
        temporary_path.unlink(missing_ok=True)


def load(path: FilePath) -> Any:
    """Read what `save` wrote. No code from the file is run.

    Raises ValueError if the file is damaged, is not one of this package's, or comes from a newer version.
    """
    with Path(path).expanduser().open("rb") as file:
        version = _read_version(file.read(_HEADER_SIZE), str(path))
        body = file.read()
    try:
        kind, content = _deserialize(body, version)
        if kind not in _SAVED_KINDS:
            raise ValueError(f"it holds an unknown kind of object, {kind!r}")
        return rebuild_object(version, kind, content)
    except (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError, zlib.error) as error:
        raise ValueError(f"{path} is damaged: {error}") from error


def reduce_object(kind: str, content: Any, *attachments: Any) -> tuple[Any, ...]:
    """Return the value of `__reduce__`. `attachments`, such as the user's model, are pickled in the usual way."""
    return unpickle, (_serialize(kind, content), *wrap_attachments(attachments))


def unpickle(data: bytes, *attachments: Any) -> Any:
    """Pickles name this function, so it must stay here."""
    version = _read_version(data[:_HEADER_SIZE], "the pickle")
    return rebuild_object(version, *_deserialize(data[_HEADER_SIZE:], version), *unwrap_attachments(attachments))


def rebuild_object(version: int, kind: str, content: Any, *attachments: Any) -> Any:
    return _READERS[kind](migrations.upgrade_content(version, kind, content), *attachments)


def _serialize(kind: str, content: Any) -> bytes:
    body = encode((kind, content), schemas.split_record)
    return SIGNATURE + VERSION.to_bytes(4, "little") + zlib.compress(body, level=int(len(body) < _MAX_COMPRESSED_SIZE))


def _read_version(header: bytes, source: str) -> int:
    if len(header) < _HEADER_SIZE or not header.startswith(SIGNATURE):
        raise ValueError(f"{source} is not a file saved by ot_ttn, or its first bytes are damaged")
    if (version := int.from_bytes(header[len(SIGNATURE) :], "little")) > VERSION:
        raise ValueError(
            f"{source} has format version {version}, newer than the version {VERSION} that this ot_ttn reads: "
            "upgrade ot_ttn"
        )
    return version


def _deserialize(body: bytes, version: int) -> tuple[str, Any]:
    stream = zlib.decompressobj()
    body = stream.decompress(body)
    if not (version and stream.eof) or stream.unused_data:
        raise ValueError("it is truncated or modified")
    return decode(body, migrations.get_record_builder(version))


copyreg.pickle(Surrogate, lambda surrogate: reduce_object("surrogate", surrogate))
