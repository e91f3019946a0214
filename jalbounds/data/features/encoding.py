"""Turn a table in memory into features, and later tables in the same way."""

import collections
import dataclasses
import functools
import os
from collections.abc import Sequence

import numpy as np
import scipy.sparse

from jalbounds.core.checks import require
from jalbounds.data.arrays import TableLike, check_finite, to_numpy
from jalbounds.data.digests import digest
from jalbounds.data.features.balance import Balance
from jalbounds.data.features.codes import Code, apply_codes
from jalbounds.data.features.columns import Column
from jalbounds.data.features.encoders import choose_encoder
from jalbounds.data.features.mismatch import Mismatch, compare
from jalbounds.data.features.sparse import Reduction, as_sparse, check_sparse
from jalbounds.data.files.table import Table, name_key
from jalbounds.data.frames import frame_names, named_cells, number_matrix, position_names
from jalbounds.data.large import LargeMatrix, Matrix, is_large, spaced_rows


@dataclasses.dataclass(frozen=True, eq=False)
class Encoding:
    """The columns that a model was shown, and how they became its features.

    It is hashed by its identity, so that it can be static data of a pytree.
    """

    width: int
    names: tuple[str, ...] | None
    """None if the columns had no names. A code is then named by its column's position."""
    codes: tuple[Code, ...] = ()
    reduction: Reduction | None = None
    """For a wide sparse matrix, in place of the codes."""
    balance: Balance | None = None

    @classmethod
    def of_width(cls, width: int) -> "Encoding":
        """For a matrix of which only the shape is known: each column is a feature, and a gap stays NaN."""
        return cls(width, None, tuple(Code(name, np.nan) for name in position_names(width)))

    @property
    def each_column(self) -> bool:
        """Whether each feature has a unit of its own, and so must be scaled by itself."""
        return self.reduction is None and self.balance is None

    def matches(self, other: "Encoding") -> bool:
        """Whether both give a row the same features, but for rounding."""
        own, others = (
            [
                (c.name, c.indicated, c.numbered, c.text and digest(c.text.axes, c.text.most_letters))
                for c in one.codes
            ]
            for one in (self, other)
        )
        if self.balance is None or other.balance is None:
            return own == others and self.balance is other.balance
        one, two = self.balance, other.balance
        return own == others and np.allclose(
            [one.unit, one.centre] / one.unit, [two.unit, two.centre] / one.unit, atol=1e-5
        )

    def with_encoder(self, encoder: str | os.PathLike) -> "Encoding":
        """The same, with its sentence encoder in another place."""
        codes, name = list(self.codes), choose_encoder(encoder)
        require(any(code.text and code.text.encoder for code in codes), "this model has no sentence encoder")
        for at, code in enumerate(codes):
            if code.text:
                (text := dataclasses.replace(code.text, encoder=name)).check_encoder()
                codes[at] = dataclasses.replace(code, text=text)
        return dataclasses.replace(self, codes=tuple(codes))

    def compared(self, columns: Sequence[Column]) -> Mismatch:
        """How the columns of new rows differ from those that shaped this encoding."""
        return compare(columns, [code.usual for code in self.codes])

    def of_table(self, table: Table, embedding: Sequence[Column] = ()) -> np.ndarray:
        """The features of a file's rows."""
        return self.features(self.table_columns(table, embedding), len(table))

    def table_columns(self, table: Table, embedding: Sequence[Column] = ()) -> list[Column]:
        """A file's column for each code. They may have another order and spelling."""
        cells = {name_key(column.name): column.values for column in embedding}
        for position, entries in table.entries.items():
            cells |= {name_key(f"{table.names[position]}[{at}]"): entry for at, entry in enumerate(entries)}
        lacking = [
            c.name for c in self.codes if name_key(c.name) not in cells and not table.positions(c.name)
        ]
        if lacking:
            others = f", nor {len(lacking) - 1} more that it needs" * (len(lacking) > 1)
            raise ValueError(f"{table.path} does not have the model's column {lacking[0]!r}{others}")
        columns = []
        for code in self.codes:
            found = cells.get(name_key(code.name))
            found = table.columns[table.find(code.name)] if found is None else found
            columns.append(dataclasses.replace(code, mark=table.decimal_mark or code.mark).read(found))
        return columns

    def features(self, columns: list[Column], rows: int) -> np.ndarray:
        x = apply_codes(self.codes, columns, rows)
        return self.balance(x) if self.balance else x

    def __call__(self, X: TableLike) -> np.ndarray:
        if self.reduction is not None:
            matrix = as_sparse(X)
            matrix = scipy.sparse.coo_array(to_numpy(X).astype(float)) if matrix is None else matrix
            check_sparse(matrix, "X")
            self._check_width(matrix.shape[1])
            return self.reduction(matrix)
        if self.fills is None or (x := self._number_matrix(X)) is None:
            return self.features(*self.columns(X))
        check_finite(x, "X", gaps=True)
        return np.where(gaps, self.fills, x) if (gaps := np.isnan(x)).any() else x

    @functools.cached_property
    def fills(self) -> np.ndarray | None:
        """What stands in for each column's gaps, if the features are all columns as they stand."""
        numbers = [code.name for code in self.codes if code.indicated is None and code.text is None]
        as_they_stand = self.each_column and tuple(numbers) == (self.names or position_names(self.width))
        return np.array([code.fill for code in self.codes]) if as_they_stand else None

    def _number_matrix(self, X: TableLike) -> np.ndarray | None:
        is_array = isinstance(X, np.ndarray) and X.shape[1:] == (self.width,)
        return number_matrix(X) if is_array else None

    def read(self, X: TableLike, *, allow_mismatch: bool) -> Matrix:
        """As `checked`, but a large array stays where it lies."""
        if not is_large(X):
            return self.checked(X, allow_mismatch=allow_mismatch)
        large = LargeMatrix.of(X, "X", gaps=True)
        x = large.then(self)
        if self.reduction is None:
            # A sample shows a whole column's fault, but not which rows are odd.
            found = dataclasses.replace(self.compared(self.columns(spaced_rows(large))[0]), odd={})
            found.report("X", "allow_mismatch=True", allowed=allow_mismatch)
        return x

    def checked(self, X: TableLike, *, allow_mismatch: bool) -> np.ndarray:
        """The features of new rows, which are refused if they do not match this encoding's table."""
        if self.reduction is not None:
            return self(X)
        columns, rows = self.columns(X)
        # Faulty cells are named before any difference is.
        x = self.features(columns, rows)
        self.compared(columns).report("X", "allow_mismatch=True", allowed=allow_mismatch)
        return x

    def columns(self, X: TableLike) -> tuple[list[Column], int]:
        """The column of `X` for each code, and the number of rows."""
        if (matrix := as_sparse(X)) is not None and not frame_names(X):
            self._check_width(matrix.shape[-1])
        names, cells = named_cells(X)
        # A model without names calls its columns by their positions, as a frame of an array does.
        if names is None or (self.names is None and set(names) != set(position_names(self.width))):
            self._check_width(len(cells))
            names = self.names or position_names(self.width)
        repeated = {name for name, count in collections.Counter(names).items() if count > 1}
        by_name, columns = dict(zip(names, cells, strict=True)), []
        for code in self.codes:
            require(code.name not in repeated, f"X has several columns named {code.name!r}; rename them")
            if code.name not in by_name:
                own = ", ".join(names[:10]) + ", ..." * (len(names) > 10)
                raise ValueError(f"the model needs the column {code.name!r}, but X has only {own}")
            columns.append(code.read(by_name[code.name]))
        return columns, len(cells[0])

    def _check_width(self, width: int) -> None:
        require(width == self.width, f"the model was fitted to {self.width} columns, but X has {width}")

    def by_column(self, shares: np.ndarray) -> dict[str, float]:
        """Add up the features' `shares` for each column, the largest first. Components share theirs out."""
        if self.reduction is not None:
            each = (self.reduction.axes**2 @ shares)[self.reduction.places]
            found = dict(zip(map(str, self.reduction.used), each / (each.sum() or 1.0), strict=True))
        else:
            parts = np.split(shares, np.cumsum([code.width for code in self.codes]))
            found = {code.name: part.sum() for code, part in zip(self.codes, parts, strict=False)}
        return {name: float(found[name]) for name in sorted(found, key=lambda name: -found[name])}
