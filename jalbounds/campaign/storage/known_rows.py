"""A copy of a loop's rows beside its record, by which they are found again once the table has changed."""

import contextlib
import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from jalbounds.campaign.storage.record import Record
from jalbounds.campaign.storage.schema import stored_keys
from jalbounds.data.cells import TEXT, distinct
from jalbounds.data.features.columns import Column
from jalbounds.data.files.archive import Format, Schema, read_archive, write_archive
from jalbounds.data.labels.quantities import number_text


@dataclasses.dataclass(frozen=True)
class KnownColumn:
    """What a column's cells mean, in whatever style the table is saved later."""

    name: str
    values: np.ndarray
    categories: tuple[str, ...] | None
    is_date: bool
    entries: tuple["KnownColumn", ...]

    @classmethod
    def of(cls, column: Column) -> "KnownColumn":
        categories = None if column.categories is None else tuple(column.categories)
        return cls(column.name, column.values, categories, column.is_date, tuple(map(cls.of, column.entries)))

    @classmethod
    def of_labels(cls, texts: np.ndarray) -> "KnownColumn":
        spellings, codes = distinct(texts)
        return cls("", codes, tuple(spellings), False, ())

    def first(self, count: int) -> Column:
        return Column(
            self.name,
            self.values[:count],
            None if self.categories is None else list(self.categories),
            self.is_date,
        )

    def cells(self, rows: np.ndarray, like: np.ndarray, mark: str | None) -> np.ndarray:
        """Of these rows, to stand in a column `like` this one, whose numbers have this decimal mark."""
        values = self.values[rows]
        if self.categories is not None:
            return np.array([*self.categories, ""], TEXT)[values]
        if like.dtype != TEXT:
            return values.astype(like.dtype) if like.dtype.kind == "f" or (values % 1 == 0).all() else values
        texts = ("" if np.isnan(value) else number_text(value) for value in values.tolist())
        return np.array([text.replace(".", mark or ".") for text in texts], TEXT)


@dataclasses.dataclass(frozen=True)
class KnownRows:
    loop: str
    columns: tuple[KnownColumn, ...]
    labels: KnownColumn
    """Those in the table's own target column."""

    @classmethod
    def of(cls, loop: str, columns: Sequence[Column], labels: np.ndarray) -> "KnownRows":
        return cls(loop, tuple(map(KnownColumn.of, columns)), KnownColumn.of_labels(labels))

    @classmethod
    def read(cls, path: Path, record: Record) -> "KnownRows | None":
        """None if the file is lost or damaged, or lacks rows. It is written first, so it may have more."""
        with contextlib.suppress(OSError, ValueError):
            known = read_archive(path, ROWS)
            return known if known.loop == record.name and len(known.labels.values) >= record.rows else None
        return None

    def write(self, path: Path) -> None:
        write_archive(path, self, ROWS)


ROWS = Format(
    "jalbounds rows",
    1,
    (
        Schema(KnownRows, stored_keys("loop columns labels")),
        Schema(KnownColumn, stored_keys("name values categories is_date entries")),
    ),
)
