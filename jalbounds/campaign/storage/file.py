"""A record's file, and the lock that lets one command at a time work on it."""

import contextlib
import copy
import errno
from collections.abc import Iterator
from pathlib import Path

from jalbounds.campaign.storage.record import Record, parse_record, record_text
from jalbounds.core.checks import warn
from jalbounds.data.files.lock import Lock
from jalbounds.data.files.scratch import remove_abandoned
from jalbounds.data.files.table import name_key
from jalbounds.data.files.write import contents, replacing

_PATIENCE = 5.0  # Seconds to wait for the lock before saying so.


@contextlib.contextmanager
def locked(record: Path) -> Iterator[None]:
    """Wait until no other command works on this loop."""
    target = record.resolve()
    lock = Lock(target.with_name(f".{target.name}.lock"))
    if not (target.parent.is_dir() and _acquired(lock, record)):
        yield
        return
    try:
        remove_abandoned(target)
        yield
    finally:
        lock.release()


def _acquired(lock: Lock, record: Path) -> bool:
    """False in a folder that cannot be written, where no record can be saved either."""
    elsewhere = "keep the loop's files in a local folder, and name its record there with --loop"
    try:
        if lock.acquire(_PATIENCE):
            return True
        warn(f"waiting for another command on {record} to end")
        # A command that was killed on another machine never removes its marker.
        if lock.acquire(12 * _PATIENCE if lock.is_marker else -1):
            return True
    except OSError as error:
        if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
            return False
        raise ValueError(f"cannot lock {record}: {error.strerror}; {elsewhere}") from None
    raise ValueError(
        f"{record} is still locked. If no command is running, delete {lock.path}; or {elsewhere}"
    )


class RecordFile:
    """Loads and saves a record. Use it inside `locked`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._seen = contents(path)
        self._stored: Record | None = None

    def load(self) -> Record | None:
        if self._seen is not None:
            try:
                record = self._stored = parse_record(self._seen)
            except ValueError as error:
                raise ValueError(f"{self.path} {error}") from None
            # A stored key may still show a workbook's escape.
            record.fingerprints = {name_key(key): one for key, one in record.fingerprints.items()}
            record.sketches = {name_key(key): one for key, one in record.sketches.items()}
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
