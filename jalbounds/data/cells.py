"""What the text of a cell means, however it was typed or saved."""

import re

import numpy as np

from jalbounds.data.labels.classes import fold

TEXT = np.dtypes.StringDType()

PLACEHOLDERS = frozenset(["na", "n/a", "nan", "null", "none", "-", "--", ".", "\\n", "<na>"])
"""Ways to write "no value" that could also be the name of a class."""

_NEVER_A_VALUE = frozenset(
    ["", "?", "#n/a", "#name?", "#value!", "#ref!", "#div/0!", "#num!", "#null!", "#error!"]
)
_FORMULA_START = re.compile(r"'*\s*[=+\-@]|'*[\t\r]")
_NEGATIVE_NUMBER = re.compile(r"-\d+([.,]\d+)?([eE][-+]?\d+)?")


def is_void(text: str) -> bool:
    """Whether the cell is empty, a question mark or a spreadsheet's error."""
    return fold(text) in _NEVER_A_VALUE


def means_no_value(text: str) -> bool:
    """Whether a feature's cell stands for no value."""
    folded = fold(text)
    return folded in _NEVER_A_VALUE or folded in PLACEHOLDERS


def as_text(cells: np.ndarray) -> np.ndarray:
    """The cells of a text or number column as text, with NaN as an empty cell."""
    texts = cells.astype(TEXT)
    return np.where(np.isnan(cells), "", texts) if cells.dtype.kind == "f" else texts


def distinct(cells: np.ndarray) -> tuple[list[str], np.ndarray]:
    """The different texts in order of appearance, and each cell's position among them."""
    seen: dict[str, int] = {}
    codes = np.fromiter((seen.setdefault(cell, len(seen)) for cell in cells.tolist()), np.intp, len(cells))
    return list(seen), codes


def protect(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{text}" if _FORMULA_START.match(text) and not _NEGATIVE_NUMBER.fullmatch(text) else text


def unprotect(text: str) -> str:
    """Undo `protect`, whether or not the spreadsheet kept the apostrophe."""
    return text[1:] if text.startswith("'") and _FORMULA_START.match(text) else text
