"""Turn a table's columns into a matrix of features, and say what was done."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from jalbounds.checks import warn
from jalbounds.tables.balance import Balance
from jalbounds.tables.columns import (
    FREE_TEXT,
    Column,
    check_numbers,
    read_as_categories,
    read_as_numbers,
    why_left_out,
)
from jalbounds.tables.table import MAX_CELLS
from jalbounds.tables.text import TextCode, TextReader, read_text

_MOST_INDICATORS, _TEXT_WIDTH = 32, 256
# Once standardised, the indicator of a rarer category would outweigh every other feature of its rows.
_RAREST_SHARE = 0.01


@dataclasses.dataclass(frozen=True)
class Code:
    """How one column becomes features, here and in later tables."""

    name: str
    fill: float = 0.0
    """For numbers: what stands in for a missing one."""
    indicated: tuple[str | None, ...] | None = None
    """For categories: those that get an indicator. None among them is the empty cell."""
    mark: str | None = None
    """For numbers: the decimal mark, for cells that leave it open."""
    text: TextCode | None = None

    def read(self, cells: np.ndarray) -> Column:
        """A later table's cells, as the kind of column that this was."""
        if self.indicated is None and self.text is None:
            return read_as_numbers(self.name, cells, self.mark)
        return read_as_categories(self.name, cells, self.indicated or ())

    def __call__(self, column: Column) -> list[np.ndarray]:
        if self.text is not None:
            return list(self.text(column).T)
        if self.indicated is None:
            check_numbers(column)
            gaps = np.isnan(column.values)
            return [np.where(gaps, self.fill, column.values) if gaps.any() else column.values]
        positions = {name: at for at, name in enumerate([None, *(column.categories or [])], -1)}
        return [column.values == positions.get(name, -2) for name in self.indicated]

    @property
    def width(self) -> int:
        if self.text is not None:
            return self.text.axes.shape[1]
        return 1 if self.indicated is None else len(self.indicated)


@dataclasses.dataclass(frozen=True)
class Features:
    """One row of finite numbers for each row of the table. They are not scaled, but for a `balance`."""

    values: np.ndarray
    codes: tuple[Code, ...]
    left_out: dict[str, str]
    """The reason for each column that was not used."""
    balance: Balance | None = None

    @property
    def used(self) -> list[str]:
        return [code.name for code in self.codes]

    def to_dict(self) -> dict[str, Any]:
        return {"used": self.used, "left_out": self.left_out}

    def __str__(self) -> str:
        lines = [f"Columns used ({len(self.used)}): {_shorten(self.used)}"]
        if self.left_out:
            lines.append(f"Left out: {_shorten([f'{name} ({why})' for name, why in self.left_out.items()])}")
        return "\n".join(lines)


def _shorten(items: list[str], most: int = 20) -> str:
    return ", ".join(items[:most]) + (f" and {len(items) - most} more" if len(items) > most else "")


def encode(
    columns: Iterable[Column],
    rows: np.ndarray,
    left_out: dict[str, str],
    reader: TextReader = read_text,
    embedding: Sequence[Column] = (),
) -> Features:
    """Encode every row with what the mask `rows` shows, so that audit rows shape nothing.

    The columns of an `embedding` stand in for any free text.
    """
    columns = [entry for column in columns for entry in column.entries or [column]]
    reasons = [why_left_out(column, rows) for column in columns]
    if all(reasons) and FREE_TEXT not in reasons and not embedding:
        # With nothing else to go on, 0, 1, 2, ... is a grid of inputs.
        reasons = [None if reason == "row number" else reason for reason in reasons]
    pairs = list(zip(columns, reasons, strict=True))
    texts = [] if embedding else [column for column, why in pairs if why == FREE_TEXT]
    used = [column for column, why in pairs if not why]
    left_out = left_out | {
        column.name: why for column, why in pairs if why and (why != FREE_TEXT or embedding)
    }
    if not (used or texts or embedding):
        if "constant" in reasons:
            # Identical rows are a valid pool, in which any batch is as good as another.
            warn("no column tells the rows apart")
            return Features(np.zeros((len(rows), 1)), (), left_out)
        why = (
            _shorten([f"{name} ({cause})" for name, cause in left_out.items()]) or "there is only the target"
        )
        raise ValueError(f"no column can serve as a feature: {why}")
    plain = [*used, *embedding]
    codes = [code_of(column, rows) for column in plain]
    if (sum(code.width for code in codes) + _TEXT_WIDTH * len(texts)) * len(rows) > MAX_CELLS:
        raise ValueError(
            f"the categories and texts expand to more than {MAX_CELLS:,} cells, the limit; --ignore some"
        )
    parts = [apply_codes(codes, plain, len(rows))] if plain else []
    blocks = [(len(embedding), np.inf)] if embedding else []
    for column in texts:
        text, vectors = reader(column, rows)
        codes.append(Code(column.name, text=text))
        parts.append(vectors)
        blocks.append((vectors.shape[1], text.words))
    _report_gaps([column for column in plain if column.categories is None])
    values = np.hstack(parts) if len(parts) > 1 else parts[0]
    balance = Balance.of(values[rows], blocks) if blocks else None
    return Features(balance(values) if balance else values, tuple(codes), left_out, balance)


def apply_codes(codes: Iterable[Code], columns: Iterable[Column], rows: int) -> np.ndarray:
    """The matrix of features: one column of zeros if there is no code."""
    parts = [part for code, column in zip(codes, columns, strict=True) for part in code(column)]
    return np.array(parts or [np.zeros(rows)], dtype=float).T.copy()


def code_of(column: Column, rows: np.ndarray) -> Code:
    """The median for missing numbers, or an indicator for each common category, as `rows` shows them."""
    values = column.values[rows]
    if column.categories is None:
        present = values[np.isfinite(values)]
        return Code(column.name, float(np.median(present)) if len(present) else 0.0, mark=column.mark)
    kinds, counts = np.unique(values, return_counts=True)
    commonest = np.argsort(-counts, kind="stable")[: 1 if len(kinds) == 2 else _MOST_INDICATORS]
    frequent = counts[commonest] >= min(_RAREST_SHARE * counts.sum(), counts.max())
    names = [*column.categories, None]
    return Code(column.name, indicated=tuple(names[kind] for kind in np.sort(kinds[commonest[frequent]])))


def _report_gaps(columns: list[Column]) -> None:
    counts = [np.count_nonzero(np.isnan(column.values)) for column in columns]
    first = next((column for column, count in zip(columns, counts, strict=True) if count), None)
    if first is not None:
        warn(
            f"filled {sum(counts):,} missing or NaN number(s) with their column's median, "
            f"such as row {np.isnan(first.values).argmax()} of column {first.name!r}"
        )
