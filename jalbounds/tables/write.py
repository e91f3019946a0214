"""Write files so that a killed run leaves the old file or the new one, never a part."""

import contextlib
import csv
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TextIO

from jalbounds.tables.cells import protect


@contextlib.contextmanager
def replacing(path: Path, encoding: str = "utf-8") -> Iterator[TextIO]:
    """Open a scratch file that takes the place of `path` once it is complete and on disk."""
    target = path.resolve()
    scratch = target.with_name(f".{target.name}.{os.getpid()}.tmp")
    try:
        with scratch.open("w", encoding=encoding, newline="") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(scratch, target)
    except OSError as error:
        raise ValueError(f"cannot write {path}: {error.strerror}") from None
    finally:
        with contextlib.suppress(OSError):
            scratch.unlink()


def check_csv_path(path: Path) -> None:
    """Refuse a place where a CSV file cannot go, before any work is done."""
    if path.suffix.lower() not in (".csv", ".tsv"):
        raise ValueError(f"{path} would be a text table, so its name must end in .csv or .tsv")
    if not path.parent.is_dir():
        raise ValueError(f"cannot write {path}: there is no folder {path.parent}")


def write_csv(path: Path, rows: Iterable[Iterable[str]], separator: str = ",") -> None:
    """Write rows for a spreadsheet: no cell is a formula, and a byte-order mark tells Excel it is UTF-8."""
    with replacing(path, "utf-8-sig") as file:
        # A table with semicolons comes from a country whose spreadsheets expect them.
        delimiter = "\t" if path.suffix.lower() == ".tsv" else ";" if separator == ";" else ","
        csv.writer(file, delimiter=delimiter).writerows(map(protect, row) for row in rows)
