"""Decide what one column is: numbers, categories, or something that a model should not see."""

import dataclasses
import re

import numpy as np

from jalbounds.core.checks import warn
from jalbounds.data.cells import TEXT, as_text, distinct, means_no_value
from jalbounds.data.features.numbers import Numbers, read_numbers
from jalbounds.data.files.table import Table
from jalbounds.data.labels.classes import class_key

FREE_TEXT = "free text"
OWN_PREFIX = "jalbounds_"
"""Starts the name of every column that we add to a sheet or an export."""

_FEW_CATEGORIES, _MANY_PHRASES = 12, 32
_ID_NAME = re.compile(
    r"(.* )?(id|uuid|guid)|id .*|(row |index level )?(index|idx|\d+ index)|index level \d+|row|unnamed \d+"
    r"|no|nr|key|(sample|row|record|case|serial|order|line|customer|patient)( code)? (number|num|no|nr)"
)
_DATE = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{2,4}"
    r"|\d\d?[ -][a-z]{3,9}[ -]\d{2,4}|[a-z]{3,9} \d\d?,? \d{4})([ t]\d.*)?"
)
_WORD = re.compile(r"(?i)(?!inf|nan)[^\W\d]")
# Thai, Lao, Japanese and Chinese letters.
_UNSPACED = re.compile(r"[\u0e00-\u0eff\u3040-\u9fff]")
# The days from 1954 to 2064, as a spreadsheet counts them.
_SERIAL_DATES = 20_000, 60_000


@dataclasses.dataclass(frozen=True)
class Column:
    """A column's values, with spellings that mean the same made equal."""

    name: str
    values: np.ndarray
    """Numbers with NaN for none, or positions in `categories` with -1 for none."""
    categories: list[str] | None = None
    is_date: bool = False
    first_text: tuple[int, str] | None = None
    """The row and the text of the first cell that is no number, in a column of numbers."""
    entries: tuple["Column", ...] = ()
    """For lists of numbers, a column for each entry. These are the features, and `values` is not."""
    unusable: str | None = None
    """Why the column's type keeps it from being a feature."""
    mark: str | None = None
    """The decimal mark that its numbers were written with, if that is known."""
    placeholder: str | None = None
    """In a column without any value, the first text that stands for none."""
    escaped: "Column | None" = None
    """The column with a workbook's escapes left in, of which a loop's record may hold the digest."""

    @property
    def gaps(self) -> np.ndarray:
        """A mask of the rows without a value."""
        return np.isnan(self.values) if self.categories is None else self.values < 0


def read_column(table: Table, position: int) -> Column:
    """Read a column as numbers if nearly all of it is, else as categories."""
    name = table.names[position]
    entries = table.entries.get(position, [])
    escaped = table.escaped.get(position)
    return dataclasses.replace(
        read_cells(name, table.columns[position], table.decimal_mark),
        entries=tuple(read_cells(f"{name}[{count}]", cells, None) for count, cells in enumerate(entries)),
        unusable=table.unusable.get(position),
        escaped=None if escaped is None else read_cells(name, escaped, table.decimal_mark),
    )


def read_cells(name: str, cells: np.ndarray, mark: str | None) -> Column:
    """`read_column`, for cells with this decimal mark."""
    found = None
    if cells.dtype == TEXT and any(_WORD.match(text) and not means_no_value(text) for text in cells[:10]):
        # Words rule out converting the column at once, so read each spelling only once.
        spellings, codes = found = distinct(cells)
        once = read_numbers(np.array(spellings, TEXT), mark, name)
        numbers = Numbers(once.values[codes], once.is_text[codes], once.mark)
    else:
        numbers = read_numbers(cells, mark, name)
    present = numbers.values[~np.isnan(numbers.values)]
    texts = np.count_nonzero(numbers.is_text)
    if texts <= len(present) / 10 or (texts < len(present) and len(np.unique(present)) > _FEW_CATEGORIES):
        first = int(numbers.is_text.argmax())
        is_date = bool({"date", "day"} & set(name_words(name).split())) and _all_within(
            present, *_SERIAL_DATES
        )
        first_text = (first, str(cells[first])) if texts else None
        stand_ins = distinct(cells)[0] if cells.dtype == TEXT and not len(present) else []
        placeholder = next(filter(None, map(str.strip, stand_ins)), None)
        return Column(
            name, numbers.values, None, is_date, first_text, mark=numbers.mark, placeholder=placeholder
        )
    return _as_categories(name, *(found or distinct(cells)))


def read_as_categories(name: str, cells: np.ndarray, known: tuple[str | None, ...]) -> Column:
    """Read cells of a column that a model knows as categories, though a frame may have typed them."""
    spellings, codes = distinct(as_text(cells))
    if cells.dtype.kind == "f":
        spellings = [text.removesuffix(".0") for text in spellings]
    if {"true", "false"} & set(known):
        spellings = [{"1": "true", "0": "false"}.get(text, text) for text in spellings]
    return _as_categories(name, spellings, codes)


def read_as_numbers(name: str, cells: np.ndarray, mark: str | None) -> Column:
    """Read cells of a column that a model knows as numbers. A little text among them counts as missing."""
    read = read_numbers(cells, mark, name)
    first = int(read.is_text.argmax())
    if read.is_text.sum() > _FEW_CATEGORIES and np.isnan(read.values).all():
        raise ValueError(f"the model knows column {name!r} as numbers, but it holds {str(cells[first])!r}")
    return Column(name, read.values, first_text=(first, str(cells[first])) if read.is_text.any() else None)


def _as_categories(name: str, spellings: list[str], codes: np.ndarray) -> Column:
    folded = [None if means_no_value(text) else class_key(text) for text in spellings]
    categories = sorted({text for text in folded if text is not None})
    order = {text: count for count, text in enumerate(categories)}
    values = np.array([-1 if text is None else order[text] for text in folded])[codes]
    sample = [text for text in folded[:100] if text]
    is_date = sum(bool(_DATE.fullmatch(text)) for text in sample) > 0.8 * len(sample)
    return Column(name, values, categories, is_date)


def _all_within(values: np.ndarray, low: float, high: float) -> bool:
    return len(values) > 0 and bool(low <= values.min() and values.max() <= high)


def name_words(name: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).casefold()


def count_words(text: str) -> float:
    """About how many words a text has, also in scripts that put no spaces between them."""
    return max(len(text.split()), len(_UNSPACED.findall(text)) / 2)


def why_left_out(column: Column, rows: np.ndarray) -> str | None:
    """Why the column is neither numbers nor categories to learn from, judged on `rows` (a mask)."""
    if column.unusable:
        return column.unusable
    if column.name.startswith(OWN_PREFIX):
        return "written by jalbounds, and may hold the labels"
    values, has_value = column.values[rows], ~column.gaps
    present, filled = values[has_value[rows]], np.count_nonzero(has_value)
    few = f"filled in only {filled:,} row{'s' if filled > 1 else ''}"
    if not filled:
        return f"only marks for no value, such as {column.placeholder!r}" if column.placeholder else "empty"
    if not len(present):
        return f"{few}, set aside for audits"
    if column.is_date:
        return "dates"
    # A tick in some rows and nothing in the others does tell rows apart.
    is_tick = column.categories is not None and 1 < len(present) < len(values)
    if present.min() == present.max() and not is_tick:
        return few if len(present) == 1 < len(values) else "constant"
    if column.categories is None:
        return _why_not_quantities(column, present)
    kinds = np.unique(present)
    if _ID_NAME.fullmatch(name_words(column.name)) and len(kinds) > _FEW_CATEGORIES:
        return "identifier"
    words = np.median([len(column.categories[kind].split()) for kind in kinds[:100]])
    rarely_repeats = len(kinds) == len(present) or len(kinds) > max(len(present) / 2, _FEW_CATEGORIES)
    if rarely_repeats:
        is_code = words == 1 and np.median([count_words(column.categories[kind]) for kind in kinds[:100]]) < 2
        return "identifier" if is_code else FREE_TEXT
    is_remark = words >= 4 and len(present) < len(values) / 2
    return FREE_TEXT if is_remark or (words >= 3 and len(kinds) > _MANY_PHRASES) else None


def _why_not_quantities(column: Column, present: np.ndarray) -> str | None:
    if np.isinf(present).any() or (present != np.round(present)).any():
        return None
    name = name_words(column.name)
    if _ID_NAME.fullmatch(name):
        return "identifier"
    whole = column.values[~np.isnan(column.values)]
    kinds, rows = len(np.unique(whole)), len(column.values)
    if kinds == rows and np.ptp(whole) == rows - 1 and whole.min() in (0, 1) and rows >= 10:
        return "row number"
    nearly_unique = kinds > 0.85 * rows and rows >= 10
    unnamed_first = name == "column0" and (whole.min() > 10_000 or (np.diff(whole) > 0).all())
    named_id = name.endswith("id") and kinds == rows
    return "identifier" if nearly_unique and (unnamed_first or named_id) else None


def check_numbers(column: Column) -> None:
    """Refuse infinite values, and point out text among numbers."""
    infinite = np.isinf(column.values)
    if infinite.any():
        raise ValueError(f"column {column.name!r} has an infinite value in row {infinite.argmax()}; fix it")
    if column.first_text:
        row, text = column.first_text
        warn(f"column {column.name!r} holds numbers, so text such as {text!r} in row {row} counts as missing")
