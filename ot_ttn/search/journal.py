"""The checkpoint file: an append-only journal, so that a killed process can truncate only the last record.

Layout: a line that names the format, then frames. A frame is the length of a record on 8 bytes, a CRC-32 of that
length, and the record as `ot_ttn.records` encodes it. The first record is a header: the identity and the seed.
"""

import hashlib
import logging
import os
import secrets
import struct
import time
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from ot_ttn.records import decode, encode
from ot_ttn.search.lock import ProcessLock

logger = logging.getLogger("ot_ttn")

_FORMAT = b"ot_ttn checkpoint 1\n"
_FRAME = struct.Struct("<QI")

Reader = Callable[[bytes], Any]


class Journal:
    """Opens the journal at `path`, or creates it. Several instances may share one file: a lock serializes access.

    `identity` names the serializable data that the records depend on, as in `{"input law": marginals}`. A journal with
    another identity or seed, a corrupt one, any other file and a path that cannot be written raise ValueError, and the
    file is left unchanged. No file stays open between calls, so there is nothing to close. The constructor,
    `lock_and_read` and `append` raise LockTimeoutError if another process does not release the lock.
    """

    def __init__(
        self, path: str | os.PathLike[str], seed: int, identity: Mapping[str, Any], read: Reader = decode
    ) -> None:
        self.path = Path(path).expanduser().resolve()  # a simulator may change the working directory
        fingerprints = {name: hashlib.sha256(encode(value)).hexdigest() for name, value in identity.items()}
        self._header, self._read = {**fingerprints, "seed": seed}, read
        self._salt = zlib.crc32(encode(self._header))  # so that frames of another journal fail the checksum
        self._lock, self._read_offset = self.create_lock("lock"), 0
        self._deferred_directory = self.path.with_name(f"{self.path.name}.deferred")
        try:
            if not self.path.parent.is_dir() or (self.path.exists() and not self.path.is_file()):
                raise OSError("it is not a regular file in an existing directory")
            with self._lock.hold(), self.path.open("ab") as file:
                if not file.tell():
                    for deferred_path in self._list_deferred_paths():  # those of a journal that was deleted
                        deferred_path.unlink()
                    self._append_bytes(_FORMAT + _encode_frame(self._header, salt=0))
                    sync_directory(self.path.parent)
                self._unread_records = self._read_new_records()
        except TimeoutError:
            raise
        except OSError as error:
            raise ValueError(f"the checkpoint {self.path} cannot be written: {error.strerror or error}") from error

    def create_lock(self, name: str) -> ProcessLock:
        """Return a lock between processes, on a hidden file beside the journal that ends in `name`."""
        return ProcessLock(self.path.with_name(f".{self.path.name}.{name}"))

    @contextmanager
    def lock_and_read(self) -> Iterator[list[Any]]:
        """Hold the lock, and yield the records appended since the last call; all records on the first call."""
        with self._lock.hold():
            self._unread_records += self._read_new_records()
            self._merge_deferred_records()
            records, self._unread_records = self._unread_records, []
            yield records

    def append(self, record: Any) -> None:
        """Append a serializable `record`. It is flushed to disk when this returns."""
        with self._lock.hold():
            self._append_bytes(_encode_frame(record, self._salt))

    def defer(self, record: Any) -> None:
        """Write `record` to a separate file, without the lock. Any process' next `lock_and_read` appends and yields it.

        It may be yielded twice, so applying it must be idempotent.
        """
        self._deferred_directory.mkdir(exist_ok=True)
        temporary_path = self._deferred_directory / f"{time.time_ns()}-{secrets.token_hex(8)}.tmp"
        with temporary_path.open("xb") as file:
            file.write(_encode_frame(record, self._salt))
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(temporary_path.with_suffix(".record"))
        sync_directory(self._deferred_directory)
        sync_directory(self.path.parent)
        logger.warning("cannot lock the checkpoint %s: a record was written to %s", self.path, self._deferred_directory)

    def _list_deferred_paths(self) -> list[Path]:
        return sorted(self._deferred_directory.glob("*.record"))

    def _merge_deferred_records(self) -> None:
        for path in self._list_deferred_paths():
            with path.open("rb") as file:
                try:
                    records = list(_read_records(file, self._salt, self._read))
                except ValueError as error:
                    raise make_checkpoint_error(path, str(error)) from error
                valid_size = file.tell()
            self._append_bytes(path.read_bytes()[:valid_size])
            self._unread_records += records
            path.unlink()

    def _read_new_records(self) -> list[Any]:
        with self.path.open("r+b") as file:
            try:
                header = _read_header(file)
                if mismatched_keys := [name for name, value in self._header.items() if header.get(name) != value]:
                    raise ValueError(f"it belongs to another run, which differs in its {mismatched_keys[0]}")
                file.seek(max(self._read_offset, file.tell()))
                records = list(_read_records(file, self._salt, self._read))
            except ValueError as error:
                raise make_checkpoint_error(self.path, str(error)) from error
            self._read_offset = file.tell()
            if self._read_offset < os.fstat(file.fileno()).st_size:
                file.truncate(self._read_offset)  # a partial record from a process that was killed
        return records

    def _append_bytes(self, content: bytes) -> None:
        with open(self.path, "ab", buffering=0, opener=lambda path, flags: os.open(path, flags & ~os.O_CREAT)) as file:
            start = file.tell()
            try:
                while content:
                    content = content[file.write(content) :]
            except OSError:
                file.truncate(start)  # a full disk must not leave a partial record before later ones
                raise
            os.fsync(file.fileno())
            self._read_offset = file.tell() if start == self._read_offset else self._read_offset


def make_checkpoint_error(path: Path, reason: str) -> ValueError:
    return ValueError(
        f"the checkpoint {path} is refused: {reason}. It was left intact; choose another path or delete it"
    )


def sync_directory(directory: Path) -> None:
    """Make new entries of `directory` durable. Windows and some file systems do not support this."""
    with suppress(OSError):
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def read_recorded_seed(path: str | os.PathLike[str]) -> int | None:
    """Return the seed of the journal at `path`, or None. A search with `seed=None` resumes with it."""
    path = Path(path).expanduser()
    try:
        if not path.is_file():
            return None
        with path.open("rb") as file:
            return int(_read_header(file)["seed"])
    except OSError, ValueError:
        return None  # opening the journal reports the error


def _encode_frame(record: Any, salt: int) -> bytes:
    content = encode(record)
    return _FRAME.pack(len(content), _compute_length_checksum(len(content), salt)) + content


def _compute_length_checksum(length: int, salt: int) -> int:
    """Return the CRC-32 of `length`, which distinguishes a corrupt length from a truncated file."""
    return zlib.crc32(length.to_bytes(8, "little"), salt)


def _read_header(file: BinaryIO) -> dict[str, Any]:
    file.seek(0)
    header = next(_read_records(file, salt=0), None) if file.read(len(_FORMAT)) == _FORMAT else None
    if not isinstance(header, dict) or not isinstance(header.get("seed"), int):
        raise ValueError("it does not begin as an ot_ttn checkpoint does")
    return header


def _read_records(file: BinaryIO, salt: int, read: Reader = decode) -> Iterator[Any]:
    """Yield the records from the current offset, and leave `file` at the end of the last complete one."""
    size = os.fstat(file.fileno()).st_size
    while (start := file.tell()) + _FRAME.size <= size:
        length, checksum = _FRAME.unpack(file.read(_FRAME.size))
        try:
            if checksum != _compute_length_checksum(length, salt):
                raise ValueError("a frame length fails its checksum")
            if file.tell() + length > size:
                break
            yield read(file.read(length))
        except ValueError as error:
            file.seek(-1, os.SEEK_CUR)
            if file.read().strip(b"\0"):  # a power failure leaves zeros from within the last record to the end
                raise ValueError(f"it is damaged from byte {start} ({error})") from error
            break
    file.seek(start)
