"""Keep a table's encoded texts beside its record, so that they are encoded once."""

import contextlib
import dataclasses
from pathlib import Path

import numpy as np

from jalbounds.digests import digest
from jalbounds.learner.archive import Format, read_archive, write_archive
from jalbounds.tables.columns import Column
from jalbounds.tables.text import TextCode, read_text

TEXTS = Format("jalbounds texts", 1)


@dataclasses.dataclass(frozen=True)
class EncodedColumn:
    key: str
    """A digest of the texts, of the rows that shaped the code, and of the encoder."""
    code: TextCode
    vectors: np.ndarray


@dataclasses.dataclass(frozen=True)
class EncodedColumns:
    columns: tuple[EncodedColumn, ...]


class TextCache:
    """A file that is missing, damaged or read-only costs only time."""

    def __init__(self, path: Path, encoder: str | None) -> None:
        self._path, self._encoder = path, encoder
        self._stored: dict[str, EncodedColumn] = {}
        self._used: dict[str, EncodedColumn] = {}
        with contextlib.suppress(OSError, ValueError):
            self._stored = {one.key: one for one in read_archive(path, EncodedColumns, TEXTS).columns}

    def read(self, column: Column, rows: np.ndarray) -> tuple[TextCode, np.ndarray]:
        key = digest(column.categories, column.values, self._encoder or rows)
        found = self._stored.get(key) or EncodedColumn(key, *read_text(column, rows, self._encoder))
        self._used[key] = found
        return found.code, found.vectors

    def save(self) -> None:
        if self._used.keys() - self._stored.keys():
            with contextlib.suppress(OSError, ValueError):
                write_archive(self._path, EncodedColumns(tuple(self._used.values())), TEXTS)
