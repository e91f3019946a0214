"""The forgiving reader of features' numbers: decimal commas, thousands, currencies and units."""

import collections
import contextlib
import dataclasses
import math
import re
import unicodedata
from collections.abc import Iterable

import numpy as np

from jalbounds.data.cells import distinct, means_no_value, unprotect

_NUMBER = re.compile(
    r"(?P<bracket>\()?(?P<sign>[-+]?)(?P<currency>[$€£¥₹]?) ?(?P<inner_sign>-?)"
    r"(?P<digits>[\d.,' ]*\d\.?)(?P<exponent>[eE][-+]?\d+)?(?P<last_sign>-?)"
    r" ?(?P<unit>[^\d\s().,+-]{0,8})(?(bracket)\))"
)
_DIGITS = {
    ".": re.compile(r"([1-9]\d{0,2}([,' ]\d{3})+|\d*)(\.\d*)?"),
    ",": re.compile(r"([1-9]\d{0,2}([.' ]\d{3})+|\d*)(,\d+)?"),
}
_SYMBOLS = frozenset("$€£¥₹%")


@dataclasses.dataclass(frozen=True)
class Numbers:
    """A column read as numbers."""

    values: np.ndarray
    """NaN where the cell is missing or is text."""
    is_text: np.ndarray
    mark: str | None = None


def _split(text: str) -> re.Match[str] | None:
    return _NUMBER.fullmatch(unicodedata.normalize("NFKC", unprotect(text)).strip().replace("−", "-"))


def looks_like_number(text: str) -> bool:
    """Whether the text is a number in some spelling, with no unit other than a currency or `%`."""
    parts = _split(text)
    return parts is not None and (not parts["unit"] or parts["unit"] in _SYMBOLS)


def decimal_mark(texts: Iterable[str]) -> str | None:
    """The one mark that the texts show to be decimal. `1,234` and `1.234` show nothing."""
    votes: collections.Counter[str] = collections.Counter()
    for parts in filter(None, map(_split, texts)):
        fitting = [mark for mark, pattern in _DIGITS.items() if pattern.fullmatch(parts["digits"])]
        if len(fitting) == 1:
            votes[fitting[0]] += 1
    return next(iter(votes)) if len(votes) == 1 else None


def read_numbers(cells: np.ndarray, mark: str | None, name: str) -> Numbers:
    """Read a column. `mark` is the table's decimal mark, used where the column's own cells leave it open."""
    if cells.dtype.kind in "fiub":
        return Numbers(cells.astype(float), np.zeros(len(cells), bool))
    with contextlib.suppress(ValueError):
        return Numbers(_plain_numbers(cells, mark), np.zeros(len(cells), bool), mark)
    texts, codes = distinct(cells)
    mark = decimal_mark(texts) or mark
    parts = [_split(text) for text in texts]
    unit_of = [part["currency"] + part["unit"] if part else "" for part in parts]
    # Only one unit can be dropped: 2 kg and 500 g are not 2 and 500.
    commonest = collections.Counter(unit for unit in unit_of if unit)
    allowed = {"", *dict(commonest.most_common(1))}
    values = np.array(
        [
            _value(part, mark, name) if part and unit in allowed else _infinity(text)
            for text, part, unit in zip(texts, parts, unit_of, strict=True)
        ]
    )
    is_text = np.isnan(values) & ~np.array([means_no_value(text) for text in texts])
    return Numbers(values[codes], is_text[codes], mark)


def _plain_numbers(cells: np.ndarray, mark: str | None) -> np.ndarray:
    """Convert a whole column at once, which is ten times faster; raise `ValueError` if it needs more care."""
    if (np.strings.find(cells[:100], "_") >= 0).any():
        raise ValueError("Python would read the code 2024_01 as a number")
    if mark == ",":
        if (np.strings.find(cells, ".") >= 0).any():
            raise ValueError("points may separate thousands")
        cells = np.strings.replace(cells, ",", ".")
    with contextlib.suppress(ValueError):
        return cells.astype(float)
    short = np.flatnonzero(np.strings.str_len(cells) <= 4)
    texts, codes = distinct(cells[short])
    filled = cells.copy()
    filled[short[np.array([means_no_value(text) for text in texts], bool)[codes]]] = "nan"
    return filled.astype(float)


def _infinity(text: str) -> float:
    return math.inf if text.strip().lstrip("+-").lower() in ("inf", "infinity", "∞") else math.nan


def _value(parts: re.Match[str], mark: str | None, name: str) -> float:
    digits = parts["digits"]
    fitting = [candidate for candidate, pattern in _DIGITS.items() if pattern.fullmatch(digits)]
    if not fitting:
        return math.nan
    if len(fitting) == 2 and mark is None and "," in digits:
        raise ValueError(
            f"{parts.string!r} in column {name!r} could be {digits.replace(',', '')} or "
            f"{digits.replace(',', '.')}; save the file with a decimal point and no thousands separators"
        )
    own = mark if mark in fitting else fitting[0]
    plain = re.sub(r"[,' ]", "", digits) if own == "." else re.sub(r"[.' ]", "", digits).replace(",", ".")
    negative = parts["bracket"] or "-" in parts["sign"] + parts["inner_sign"] + parts["last_sign"]
    return float(plain + (parts["exponent"] or "")) * (-1 if negative else 1)
