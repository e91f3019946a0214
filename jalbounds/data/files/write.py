"""Write files so that a killed run leaves the old file or the new one, never a part."""

import contextlib
import csv
import io
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from jalbounds.data.cells import protect
from jalbounds.data.files.scratch import scratch_for


def contents(path: Path) -> bytes | None:
    """A file's bytes; None if there is no such file."""
    return path.read_bytes() if path.exists() else None


@contextlib.contextmanager
def replacing(path: Path, seen: bytes | None, encoding: str = "utf-8") -> Iterator[io.TextIOWrapper]:
    """Open a scratch file that takes the place of `path` once it is complete and on disk.

    `seen` is the `contents` that the caller judged safe to replace. Anything saved since then stays.
    """
    target = path.resolve()
    try:
        with scratch_for(target) as (scratch, descriptor):
            with open(descriptor, "w", encoding=encoding, newline="") as file:
                yield file
                file.flush()
                os.fsync(descriptor)
            check_unchanged(path, seen)
            os.replace(scratch, target)
    except OSError as error:
        raise ValueError(f"cannot write {path}: {error.strerror}") from None
    sync_folder(target.parent)


def sync_folder(folder: Path) -> None:
    """Put a folder's names on disk, where the system can, so that they outlast a power cut."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def check_unchanged(path: Path, seen: bytes | None) -> None:
    """Refuse to go on if somebody has saved the file since it held `seen`."""
    if contents(path) != seen:
        raise ValueError(f"{path} was saved while this command ran, so it is kept; run the command again")


def check_csv_path(path: Path, *others: str) -> None:
    """Refuse a place where a CSV file, or one with these `others` endings, cannot go, before any work."""
    if path.suffix.lower() not in (".csv", ".tsv", *others):
        raise ValueError(f"to write {path}, its name must end in {' or '.join(('.csv', '.tsv', *others))}")
    if not path.parent.is_dir():
        raise ValueError(f"cannot write {path}: there is no folder {path.parent}")
    if not os.access(path.parent, os.W_OK):
        raise ValueError(f"cannot write {path}: its folder is read-only; name another")


def write_csv(path: Path, rows: Iterable[Iterable[str]], separator: str, seen: bytes | None) -> None:
    """Write rows for a spreadsheet: no cell is a formula, and a byte-order mark tells Excel it is UTF-8."""
    with replacing(path, seen, "utf-8-sig") as file:
        # A table with semicolons comes from a country whose spreadsheets expect them.
        delimiter = "\t" if path.suffix.lower() == ".tsv" else ";" if separator == ";" else ","
        csv.writer(file, delimiter=delimiter).writerows(map(protect, row) for row in rows)
