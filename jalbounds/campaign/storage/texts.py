"""Keep a table's encoded texts beside its record, so that they are encoded once."""

import contextlib
import dataclasses
from pathlib import Path

import numpy as np

from jalbounds.data.digests import digest
from jalbounds.data.features.columns import Column
from jalbounds.data.features.encoders import choose_encoder
from jalbounds.data.features.schema import ENCODING
from jalbounds.data.features.text import MOST_LETTERS, TextCode, read_text
from jalbounds.data.files.archive import Format, Schema, read_archive, write_archive


@dataclasses.dataclass(frozen=True)
class EncodedColumn:
    key: str
    """A digest of the texts, of the rows that shaped the code, and of the encoder."""
    code: TextCode
    vectors: np.ndarray


@dataclasses.dataclass(frozen=True)
class EncodedColumns:
    columns: tuple[EncodedColumn, ...]


TEXTS = Format(
    "jalbounds texts",
    2,
    (
        Schema(EncodedColumns, {"columns": "columns"}),
        Schema(EncodedColumn, {"key": "key", "code": "code", "vectors": "vectors"}),
        *ENCODING,
    ),
)


class TextCache:
    """A file that is missing, damaged or read-only costs only time."""

    def __init__(self, path: Path, encoder: str | None) -> None:
        self._path, self._encoder = path, encoder
        if encoder:
            choose_encoder(encoder)
        self._stored: dict[str, EncodedColumn] = {}
        self._used: dict[str, EncodedColumn] = {}
        with contextlib.suppress(OSError, ValueError):
            self._stored = {one.key: one for one in read_archive(path, TEXTS).columns}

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


def _serves(code: TextCode, kept: TextCode | None) -> bool:
    if kept is None:
        return code.most_letters == MOST_LETTERS
    return code.most_letters == kept.most_letters and np.array_equal(code.axes, kept.axes)
