"""A lock between processes that works on file systems without `flock`, and never waits without a timeout."""

import errno
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

_FLOCK_TIMEOUT_SECONDS = 3600.0  # the holder is alive, and may be fitting a model to choose points
_SOFT_TIMEOUT_SECONDS = 60.0  # the holder may have been killed on another node
_SOFT_RECOVERY_SECONDS = 3.0  # for filelock to take over from a dead process of this node
_ENOTSUPP = 524  # internal to Linux, but returned by some parallel file systems
_NO_FLOCK_ERRNOS = {errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP, _ENOTSUPP}


class LockError(OSError):
    """The lock was not acquired."""


class LockTimeoutError(LockError, TimeoutError):
    """Another process holds the lock, or left it behind."""


class ProcessLock:
    """A reentrant `flock` on `path`. Where that is unsupported, a soft lock: a file that exists while the lock is held.

    A soft lock never expires. A simulator that holds the GIL would stop the heartbeat of a lease, and a second
    process would then repeat its evaluations.
    """

    def __init__(self, path: Path) -> None:
        from filelock import FileLock  # slow to import

        self._path, self._is_soft, self._has_timed_out = path, False, False
        self._lock: Any = FileLock(path, fallback_to_soft=False)  # filelock's own fallback covers only ENOSYS

    @contextmanager
    def hold(self, blocking: bool = True) -> Iterator[None]:
        """Hold the lock, or raise LockError. After a timeout, calls do not block until one has succeeded."""
        try:
            acquired = self._acquire(blocking and not self._has_timed_out)
        except TimeoutError as error:
            self._has_timed_out = True
            raise LockTimeoutError(self._describe_timeout()) from error
        except OSError as error:
            raise LockError(f"cannot lock {self._lock.lock_file}: {error.strerror or error}") from error
        self._has_timed_out = False
        with acquired:
            yield

    def _acquire(self, blocking: bool) -> AbstractContextManager[Any]:
        from filelock import SoftFileLock

        if not self._is_soft:
            try:
                return self._lock.acquire(_FLOCK_TIMEOUT_SECONDS if blocking else 0)
            except OSError as error:
                if error.errno not in _NO_FLOCK_ERRNOS:
                    raise
            # Another name, since flock leaves its file behind, which a soft lock would take for a holder.
            self._lock, self._is_soft = SoftFileLock(self._path.with_suffix(f".soft{self._path.suffix}")), True
        return self._lock.acquire(_SOFT_TIMEOUT_SECONDS if blocking else _SOFT_RECOVERY_SECONDS)

    def _describe_timeout(self) -> str:
        message = f"timeout while waiting for the lock file {self._lock.lock_file}"
        if not self._is_soft:
            return f"{message}. A live process holds it: wait for that process or stop it, then retry"
        return (
            f"{message}. This file system has no flock, so a process that is killed on another node leaves the file "
            "behind. If no other process uses the checkpoint, delete the lock file, then retry"
        )
