"""Keep a table's encoded texts beside its record, so that they are encoded once."""

import contextlib
import dataclasses
from pathlib import Path

import numpy as np

from jalbounds.digests import digest
from jalbounds.learner.archive import Format, read_archive, read_part, write_archive
from jalbounds.tables.columns import Column
from jalbounds.tables.encoders import choose_encoder
from jalbounds.tables.encoding import Encoding
from jalbounds.tables.features import Code
from jalbounds.tables.text import MOST_LETTERS, TextCode, read_text

TEXTS = Format("jalbounds texts", 2)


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
        if encoder:
            choose_encoder(encoder)
        self._stored: dict[str, EncodedColumn] = {}
        self._used: dict[str, EncodedColumn] = {}
        with contextlib.suppress(OSError, ValueError):
            self._stored = {one.key: one for one in read_archive(path, EncodedColumns, TEXTS).columns}

    def read(self, column: Column, rows: np.ndarray, kept: TextCode | None) -> tuple[TextCode, np.ndarray]:
        key = digest(column.categories, column.values, self._encoder or rows)
        found = self._stored.get(key)
        if found is None or not _serves(found.code, kept):
            found = EncodedColumn(key, *read_text(column, rows, kept, self._encoder))
        self._used[key] = found
        return found.code, found.vectors

    def save(self) -> None:
        if any(one is not self._stored.get(key) for key, one in self._used.items()):
            with contextlib.suppress(OSError, ValueError):
                write_archive(self._path, EncodedColumns(tuple(self._used.values())), TEXTS)


def stored_codes(path: Path) -> tuple[Code, ...]:
    """Those of the model in a loop's side file, for `encode` to keep. There are none if the file is lost."""
    encoding = read_part(path, "encoding", Encoding)
    return encoding.codes if encoding else ()


def _serves(code: TextCode, kept: TextCode | None) -> bool:
    if kept is None:
        return code.most_letters == MOST_LETTERS
    return code.most_letters == kept.most_letters and np.array_equal(code.axes, kept.axes)
