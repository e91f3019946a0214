"""Turn a table's columns into a matrix of features, and say what was done."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np

from jalbounds.checks import warn
from jalbounds.tables.columns import (
    Column,
    check_numbers,
    count_words,
    read_as_categories,
    read_as_numbers,
    why_left_out,
)
from jalbounds.tables.table import MAX_CELLS

_MOST_INDICATORS = 32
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

    def read(self, cells: np.ndarray) -> Column:
        """A later table's cells, as the kind of column that this was."""
        if self.indicated is None:
            return read_as_numbers(self.name, cells, self.mark)
        return read_as_categories(self.name, cells, self.indicated)

    def __call__(self, column: Column) -> list[np.ndarray]:
        if self.indicated is None:
            check_numbers(column)
            gaps = np.isnan(column.values)
            return [np.where(gaps, self.fill, column.values) if gaps.any() else column.values]
        positions = {name: at for at, name in enumerate([None, *(column.categories or [])], -1)}
        return [column.values == positions.get(name, -2) for name in self.indicated]

    @property
    def width(self) -> int:
        return 1 if self.indicated is None else len(self.indicated)


@dataclasses.dataclass(frozen=True)
class Features:
    """One row of finite numbers for each row of the table. They are not scaled."""

    values: np.ndarray
    codes: tuple[Code, ...]
    left_out: dict[str, str]
    """The reason for each column that was not used."""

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


def encode(columns: Iterable[Column], rows: np.ndarray, left_out: dict[str, str]) -> Features:
    """Encode every row with what the mask `rows` shows, so that audit rows shape nothing."""
    columns = [entry for column in columns for entry in column.entries or [column]]
    reasons = [why_left_out(column, rows) for column in columns]
    if all(reasons):
        # With nothing else to go on, 0, 1, 2, ... is a grid of inputs.
        reasons = [None if reason == "row number" else reason for reason in reasons]
    left_out = left_out | {column.name: why for column, why in zip(columns, reasons, strict=True) if why}
    used = [column for column, reason in zip(columns, reasons, strict=True) if not reason]
    texts = [column for column, reason in zip(columns, reasons, strict=True) if reason == "free text"]
    if not used and set(reasons) & {"constant"}:
        _report_text(texts, used, rows)
        # Identical rows are a valid pool, in which any batch is as good as another.
        warn("no column tells the rows apart")
        return Features(np.zeros((len(rows), 1)), (), left_out)
    if not used:
        why = (
            _shorten([f"{name} ({cause})" for name, cause in left_out.items()]) or "there is only the target"
        )
        raise ValueError(f"no column can serve as a feature: {why}. Free text needs an embedding first")
    codes = tuple(code_of(column, rows) for column in used)
    if sum(code.width for code in codes) * len(rows) > MAX_CELLS:
        raise ValueError(f"the categories expand to more than {MAX_CELLS:,} cells, the limit; --ignore some")
    values = apply_codes(codes, used, len(rows))
    _report_text(texts, used, rows)
    _report_gaps([column for column in used if column.categories is None])
    return Features(values, codes, left_out)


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


def _report_text(texts: list[Column], used: list[Column], rows: np.ndarray) -> None:
    """Warn if the free text that was left out is most of what the table says about a row."""
    words = 0.0
    for column in texts:
        values = column.values[rows]
        sample = values[:: len(values) // 1000 + 1]
        words += sum(count_words((column.categories or [])[at]) for at in sample[sample >= 0]) / len(sample)
    # A few words outweigh one column, but it takes a paragraph to outweigh ten.
    if words > len(used) ** 2:
        rest = _shorten([repr(column.name) for column in used])
        warn(
            f"the free text in {_shorten([repr(column.name) for column in texts])} is not used, so the picks "
            f"and the model rest on {f'{rest} alone' if used else 'nothing'}; to use the text, add an "
            "embedding of it as columns of numbers"
        )


def _report_gaps(columns: list[Column]) -> None:
    counts = [np.count_nonzero(np.isnan(column.values)) for column in columns]
    first = next((column for column, count in zip(columns, counts, strict=True) if count), None)
    if first is not None:
        warn(
            f"filled {sum(counts):,} missing or NaN number(s) with their column's median, "
            f"such as row {np.isnan(first.values).argmax()} of column {first.name!r}"
        )
