"""A record's file, and the lock that lets one command at a time work on it."""

import contextlib
import errno
import json
from collections.abc import Iterator
from pathlib import Path

import msgspec

from jalbounds.campaign.storage.migrations import OldChecks, migrate_record
from jalbounds.campaign.storage.record import Record
from jalbounds.campaign.storage.schema import RECORD_FORMAT, from_stored, to_stored
from jalbounds.core.checks import require, warn
from jalbounds.data.files.lock import Lock
from jalbounds.data.files.scratch import remove_abandoned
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

    def load(self) -> tuple[Record | None, OldChecks | None]:
        """The record, if there is one; and what is left to migrate once the table is open, if anything."""
        if self._seen is None:
            return None, None
        try:
            fields, old = msgspec.json.decode(self._seen.removeprefix(b"\xef\xbb\xbf"), type=dict), None
            version = from_stored(int, fields.pop("format"), "format")
            require(version >= 1, "`format` is below 1")
            if version < RECORD_FORMAT:
                fields, old = migrate_record(fields, version, self._seen)
            if version <= RECORD_FORMAT:
                return from_stored(Record, fields), old
        except (msgspec.MsgspecError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise ValueError(
                f"{self.path} is damaged, or is no loop's record ({error}); correct it or restore a backup. "
                "Failing that, move it away, begin again, and hand in your sheets with "
                "`jalbounds label --other-loop`"
            ) from None
        raise ValueError(
            f"{self.path} has format {version}; this jalbounds reads up to {RECORD_FORMAT}, so upgrade it"
        )

    def beside(self, kind: str) -> Path:
        """Where the loop keeps arrays of this kind."""
        return self.path.with_name(f"{self.path.name.removesuffix('.json')}.{kind}.npz")

    def save(self, record: Record) -> None:
        """As JSON with one line for each key, unless the file holds just that."""
        fields = {"format": RECORD_FORMAT} | to_stored(record)
        lines = [f"{json.dumps(key)}: {json.dumps(value, allow_nan=False)}" for key, value in fields.items()]
        text = "{\n " + ",\n ".join(lines) + "\n}\n"
        if text.encode() != self._seen:
            with replacing(self.path, self._seen) as file:
                file.write(text)
            self._seen = text.encode()
