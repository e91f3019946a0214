"""Turn a table's columns into a matrix of features, and say what was done."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from jalbounds.core.checks import warn
from jalbounds.data.features.balance import Balance
from jalbounds.data.features.columns import (
    FREE_TEXT,
    Column,
    check_numbers,
    read_as_categories,
    read_as_numbers,
    why_left_out,
)
from jalbounds.data.features.numbered import MOST_NUMBERED, as_feature
from jalbounds.data.features.text import TextCode, TextReader, read_text
from jalbounds.data.features.usual import Usual
from jalbounds.data.files.table import MAX_CELLS

_MOST_INDICATORS, _TEXT_WIDTH = 32, 256
# Once standardised, the indicator of a rarer category would outweigh every other feature of its rows.
_RAREST_SHARE = 0.01
_LONGEST_NAME = 100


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
    numbered: tuple[str | None, ...] = ()
    """If indicators do not tell all categories apart: each of them, for one more feature with its number."""
    usual: Usual | None = None

    def read(self, cells: np.ndarray) -> Column:
        """A later table's cells, as the kind of column that this was."""
        if self.indicated is None and self.text is None:
            return read_as_numbers(self.name, cells, self.mark)
        return read_as_categories(self.name, cells, (self.indicated or ()) + self.numbered)

    def __call__(self, column: Column) -> list[np.ndarray]:
        if self.text is not None:
            self.text.report_cuts(column)
            return [*self.text(column).T, *self.numbers(column)]
        if self.indicated is None:
            check_numbers(column)
            gaps = np.isnan(column.values)
            return [np.where(gaps, self.fill, column.values) if gaps.any() else column.values]
        positions = {name: at for at, name in enumerate([None, *(column.categories or [])], -1)}
        return [*(column.values == positions.get(name, -2) for name in self.indicated), *self.numbers(column)]

    def numbers(self, column: Column) -> list[np.ndarray]:
        """The feature with each row's category's number, if there is one."""
        if not self.numbered:
            return []
        numbers = {name: number for number, name in enumerate(self.numbered, 1)}
        found = np.array([numbers.get(name, 0) for name in [*(column.categories or []), None]])
        return [as_feature(found)[column.values]]

    @property
    def width(self) -> int:
        if self.text is not None:
            return self.text.axes.shape[1] + bool(self.numbered)
        return 1 if self.indicated is None else len(self.indicated) + bool(self.numbered)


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
    kept: Sequence[Code] = (),
) -> Features:
    """Encode every row with what the mask `rows` shows, so that audit rows shape nothing.

    The columns of an `embedding` stand in for any free text. Columns that have a code among `kept` get the
    features that it gives, so that a model under audit stays the same whichever version made it.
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
    earlier = {code.name: code for code in kept}
    codes = [_like(code_of(column, rows), earlier.get(column.name)) for column in plain]
    if (sum(code.width for code in codes) + _TEXT_WIDTH * len(texts)) * len(rows) > MAX_CELLS:
        raise ValueError(
            f"the categories and texts expand to more than {MAX_CELLS:,} cells, the limit; --ignore some"
        )
    parts = [apply_codes(codes, plain, len(rows))] if plain else []
    blocks = [(len(embedding), np.inf)] if embedding else []
    for column in texts:
        old = earlier.get(column.name)
        text, vectors = reader(column, rows, old.text if old else None)
        text.report_cuts(column)
        codes.append(_like(_text_code(column, rows, text), old))
        parts += [vectors, *(one[:, None].astype(vectors.dtype) for one in codes[-1].numbers(column))]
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
    values, usual = column.values[rows], Usual.of(column, rows, MOST_NUMBERED)
    if column.categories is None:
        present = values[np.isfinite(values)]
        fill = float(np.median(present)) if len(present) else 0.0
        return Code(column.name, fill, mark=column.mark, usual=usual)
    kinds, counts = np.unique(values, return_counts=True)
    commonest = np.argsort(-counts, kind="stable")[: 1 if len(kinds) == 2 else _MOST_INDICATORS]
    frequent = commonest[counts[commonest] >= _RAREST_SHARE * counts.sum()]
    # A single category without an indicator is told by having none.
    numbered = _commonest(column, rows) if len(kinds) > len(frequent) + 1 else ()
    if len(kinds) > _MOST_INDICATORS:
        # Among many, some pass the limit by chance, and their indicators would only add noise.
        frequent = frequent[counts[frequent] - 2 * counts[frequent] ** 0.5 >= _RAREST_SHARE * counts.sum()]
    names = [*column.categories, None]
    indicated = tuple(names[kind] for kind in np.sort(kinds[frequent]))
    return Code(column.name, indicated=indicated, numbered=numbered, usual=usual)


def _text_code(column: Column, rows: np.ndarray, text: TextCode) -> Code:
    """Short texts that repeat, such as the names of shops, are categories as well."""
    usual, names = Usual.of(column, rows, 0), _commonest(column, rows)
    repeats = len(names) <= usual.rows * (1 - usual.empty) / 2
    are_names = repeats and all(len(name or "") <= _LONGEST_NAME for name in names)
    return Code(column.name, text=text, numbered=names if are_names else (), usual=usual)


def _commonest(column: Column, rows: np.ndarray) -> tuple[str | None, ...]:
    kinds, counts = np.unique(column.values[rows], return_counts=True)
    names = [*(column.categories or []), None]
    return tuple(names[kind] for kind in np.sort(kinds[np.argsort(-counts, kind="stable")[:MOST_NUMBERED]]))


def _like(code: Code, kept: Code | None) -> Code:
    """`code`, with the categories of a `kept` one of its kind."""
    if kept is None or (code.indicated is None, code.text is None) != (
        kept.indicated is None,
        kept.text is None,
    ):
        return code
    return dataclasses.replace(code, indicated=kept.indicated, numbered=kept.numbered)


def _report_gaps(columns: list[Column]) -> None:
    counts = [np.count_nonzero(np.isnan(column.values)) for column in columns]
    first = next((column for column, count in zip(columns, counts, strict=True) if count), None)
    if first is not None:
        warn(
            f"filled {sum(counts):,} missing or NaN number(s) with their column's median, "
            f"such as row {np.isnan(first.values).argmax()} of column {first.name!r}"
        )
