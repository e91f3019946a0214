"""A lock between processes, also in a network folder that has no `flock`."""

import contextlib
import errno
import os
from pathlib import Path

import filelock

from jalbounds.data.files.access import first_mode, share

_NO_FLOCK = {errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOLCK, errno.EINVAL}


class Lock:
    """The system frees it if its holder is killed. Without `flock`, it is a marker file, which may stay."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock: filelock.BaseFileLock = filelock.FileLock(path, mode=first_mode())

    @property
    def is_marker(self) -> bool:
        return isinstance(self._lock, filelock.SoftFileLock)

    def acquire(self, seconds: float) -> bool:
        """Whether it came free within that time. A negative time has no end."""
        try:
            self._lock.acquire(timeout=seconds)
        except filelock.Timeout:
            return False
        except PermissionError:
            if self.is_marker or os.name != "posix" or not os.access(self.path.parent, os.W_OK):
                raise
            return self._outlast_other_user(wait=seconds < 0) and self.acquire(seconds)
        except OSError as error:
            if self.is_marker or error.errno not in _NO_FLOCK:
                raise
            self.path.unlink(missing_ok=True)
            self.path = self.path.with_name(f"{self.path.name}.held")
            self._lock = filelock.SoftFileLock(self.path, mode=first_mode() & 0o644)
            return self.acquire(seconds)
        if not self.is_marker:
            share(self.path)
        return True

    def release(self) -> None:
        if isinstance(self._lock, filelock.UnixFileLock):
            # A process that was waiting on the deleted file notices that, and makes a new one.
            with contextlib.suppress(OSError):
                self.path.unlink()
        self._lock.release()

    def _outlast_other_user(self, *, wait: bool) -> bool:
        """Their file may be open only for reading, which filelock cannot use. Remove it once it is free."""
        import fcntl

        try:
            file = self.path.open("rb")
        except FileNotFoundError:
            # They have just ended, unless it is the folder that refuses new files, which this raises.
            self.path.touch(first_mode())
            return True
        with file, contextlib.suppress(FileNotFoundError):
            try:
                fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            except BlockingIOError:
                return False
            except OSError as error:
                # NFS locks only files that are open for writing.
                raise PermissionError(errno.EACCES, error.strerror, str(self.path)) from None
            if os.path.samestat(os.fstat(file.fileno()), self.path.stat()):
                self.path.unlink()
        return True
