"""A record's file, and the lock that lets one command at a time work on it."""

import contextlib
import copy
import errno
from collections.abc import Iterator
from pathlib import Path

import filelock

from jalbounds.checks import warn
from jalbounds.store.record import Record, parse_record, record_text
from jalbounds.tables.write import contents, replacing

_PATIENCE = 5.0  # Seconds to wait for the lock before saying so.


@contextlib.contextmanager
def locked(record: Path) -> Iterator[None]:
    """Wait until no other command works on this loop. The system frees the lock of one that is killed."""
    target = record.resolve()
    lock = filelock.FileLock(target.with_name(f".{target.name}.lock"), mode=0o666)
    if not (target.parent.is_dir() and _acquired(lock, record)):
        yield
        return
    try:
        yield
    finally:
        if isinstance(lock, filelock.UnixFileLock):
            # A command that was waiting on the deleted file notices that, and makes a new one.
            with contextlib.suppress(OSError):
                Path(lock.lock_file).unlink()
        lock.release()


def _acquired(lock: filelock.BaseFileLock, record: Path) -> bool:
    """False in a folder that cannot be written, where no record can be saved either."""
    try:
        lock.acquire(timeout=_PATIENCE)
    except filelock.Timeout:
        warn(f"waiting for another command on {record} to end")
        lock.acquire()
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
            raise
        return False
    return True


class RecordFile:
    """Loads and saves a record. Use it inside `locked`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._seen = contents(path)
        self._stored: Record | None = None

    def load(self) -> Record | None:
        if self._seen is not None:
            try:
                self._stored = parse_record(self._seen)
            except ValueError as error:
                raise ValueError(f"{self.path} {error}") from None
        return copy.deepcopy(self._stored)

    def beside(self, kind: str) -> Path:
        """Where the loop keeps arrays of this kind."""
        return self.path.with_name(f"{self.path.name.removesuffix('.json')}.{kind}.npz")

    def holds(self, record: Record) -> bool:
        return record == self._stored

    def save(self, record: Record) -> None:
        text = record_text(record)
        with replacing(self.path, self._seen) as file:
            file.write(text)
        self._seen, self._stored = text.encode(), copy.deepcopy(record)
