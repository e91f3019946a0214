"""The one reader of labels: what counts as one, and whether they are classes or quantities.

Labels stay the text that was typed until `read_labels` gives them a meaning.
"""

import dataclasses
import math
import re
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from jalbounds.core.checks import warn
from jalbounds.data.cells import PLACEHOLDERS, TEXT, as_text, distinct, is_void, unprotect
from jalbounds.data.files.table import Table
from jalbounds.data.labels import quantities
from jalbounds.data.labels.classes import class_name, fold, label_key, spellings_by_class
from jalbounds.data.labels.missing import minus_one_may_be_a_mark
from jalbounds.data.labels.quantities import Locate, Quantity, parse_quantity
from jalbounds.data.labels.tags import without_list
from jalbounds.data.labels.targets import as_targets

_FEW_VALUES = 20
_MOST_LINES = 20
_CODE = re.compile(r"0\d+|\d{16,}")


@dataclasses.dataclass(frozen=True)
class Labels:
    """A column of labels as the library takes it."""

    task: str | None
    """None while it is not stated and no row has a label."""
    values: np.ndarray
    """Quantities with NaN for none, or the names of classes with None."""


def same_label(first: str, second: str, task: str | None) -> bool:
    """Whether two typed labels say the same. A spreadsheet may have dropped a fraction's last digits."""
    one, other = map(parse_quantity, (first, second))
    if task != "regression" or one is None or other is None:
        return label_key(first) == label_key(second)
    tolerance = 0.0 if one.value.is_integer() and other.value.is_integer() else 1e-8
    close = math.isclose(one.value, other.value, rel_tol=tolerance)
    return close and quantities.one_unit({one.unit, other.unit})


def label_texts(table: Table, position: int, missing: Collection[str] | None = None) -> np.ndarray:
    """The column as it was typed, with an empty text where there is no label."""
    if position in table.dates:
        raise ValueError(
            f"cell {table.dates[position]} of {table.path} holds a date, as spreadsheets make of 3-4; "
            f"format the column {table.names[position]!r} as text, and type that label again"
        )
    texts, codes = distinct(as_text(table.columns[position]))
    bare = holds_lists(table, position)
    texts = without_marks([without_list(unprotect(text.strip()), bare=bare) for text in texts], missing)
    voided = [text for text in texts if text and is_void(text)]
    if voided:
        name = table.names[position]
        warn(f"{voided[0]!r} in column {name!r} counts as not labelled")
    return np.array(["" if is_void(text) else text for text in texts], dtype=TEXT)[codes]


def holds_lists(table: Table, position: int) -> bool:
    """Whether `[up]` in this column is a list, and not a name in brackets."""
    cells = table.columns[position]
    return position in table.lists or (cells.dtype == TEXT and bool((cells == "[]").any()))


def screenful(lines: Sequence[str]) -> str:
    """For a message: each on a line of its own, up to what a screen holds."""
    more = [f"and {len(lines) - _MOST_LINES:,} more"] * (len(lines) > _MOST_LINES)
    return "".join(f"\n  {line}" for line in [*lines[:_MOST_LINES], *more])


def without_marks(texts: Iterable[str], missing: Collection[str] | None) -> list[str]:
    """`texts`, with an empty one for each that the user named as a mark for no label."""
    marks = {label_key(mark) for mark in missing or ()}
    return ["" if marks and label_key(text) in marks else text for text in texts]


def table_labels(
    table: Table, position: int, task: str | None = None, missing: Collection[str] | None = None
) -> np.ndarray:
    """`label_texts`, with `NA` settled: it is no class among quantities, or as the only gap in numbers."""
    labels = label_texts(table, position, missing)
    texts, codes = distinct(labels)
    is_placeholder = np.array([fold(text) in PLACEHOLDERS for text in texts])
    if not is_placeholder.any():
        return labels
    others = [text for text in texts if text and fold(text) not in PLACEHOLDERS]
    if all_numbers(others, task) and ("" not in texts or _are_quantities(_numbers(others, task), task)):
        name, spelling = table.names[position], texts[is_placeholder.argmax()]
        warn(f"{spelling!r} in column {name!r} counts as not labelled")
        labels[is_placeholder[codes]] = ""
    return labels


def suspected_mark(labels: np.ndarray, task: str | None) -> str | None:
    """In a column with no gaps, a label that may be meant as one: R's `NA` or scikit-learn's `-1`."""
    texts, codes = distinct(labels)
    if "" in texts:
        return None
    for text in texts:
        if fold(text) in PLACEHOLDERS:
            return text
    names = [class_name(text) for text in texts]
    if "-1" not in names:
        return None
    seen = np.array(names)[codes]
    return "-1" if minus_one_may_be_a_mark(seen, task or "classification") else None


def all_numbers(texts: Iterable[str], task: str | None = None) -> bool:
    """Whether every one of these labels is a number."""
    return None not in _numbers(texts, task).values()


def _numbers(texts: Iterable[str], task: str | None) -> dict[str, Quantity | None]:
    """Only where the task says so is `5a` a number with a unit."""
    parsed = ((text, parse_quantity(text)) for text in texts)
    return {text: one if one and (one.is_plain or task == "regression") else None for text, one in parsed}


def _are_quantities(numbers: dict[str, Quantity | None], task: str | None) -> bool:
    """Whether these labels are quantities beyond doubt, so that a word among them is a slip."""
    if task is not None:
        return task == "regression"
    values = [one.value for one in numbers.values() if one]
    fractional = not all(value.is_integer() for value in values)
    many = len(values) > _FEW_VALUES and not any(map(_CODE.fullmatch, numbers))
    return len(values) > 0.7 * len(numbers) and (fractional or many)


def column_numbers(
    labels: np.ndarray,
    task: str | None,
    marks: Collection[str | None] | None,
    locate: Locate,
    *,
    thousands: bool | None = None,
) -> np.ndarray:
    """The value of each label that is a number, else NaN. One that has two readings is refused.

    `marks` are the decimal marks in use around the labels; None for labels that have passed this check.
    By default, the labels themselves must show whether they separate `thousands`.
    """
    texts, codes = distinct(labels)
    parsed = ((text, parse_quantity(text)) for text in texts if task != "classification")
    found = {text: one for text, one in parsed if one}
    values = {text: one.value for text, one in found.items()}
    if marks is not None and len(found) >= sum(map(bool, texts)) / 2:
        thousands = quantities.show_thousands(found) if thousands is None else thousands
        values = quantities.settle_marks(found, marks, locate, thousands=thousands)
    return np.array([values.get(text, np.nan) for text in texts], float)[codes]


def infer_task(labels: np.ndarray, numbers: np.ndarray) -> str | None:
    """Whether `labels`, whose `column_numbers` are `numbers`, are classes or quantities."""
    labels, numbers = labels[labels != ""], numbers[labels != ""]
    if not len(labels):
        return None
    plain = _numbers(distinct(labels)[0], None)
    if _are_quantities(plain, None) and (len(plain) > _FEW_VALUES or (numbers % 1 > 0).any()):
        return "regression"
    few_units = 2 * sum(one is None for one in plain.values()) < len(plain)
    if np.isnan(numbers).any() or not few_units or any(map(_CODE.fullmatch, plain)):
        return "classification"
    return as_targets(numbers, len(numbers), missing_label=np.nan).task


def read_labels(
    labels: np.ndarray,
    numbers: np.ndarray,
    task: str | None,
    locate: Locate,
    *,
    any_unit: Collection[str] = (),
) -> Labels:
    """Give `labels` their meaning. Those in `any_unit` were stored without their unit."""
    texts, codes = distinct(labels)
    if task == "regression":
        found = _numbers(filter(None, texts), task)
        for text, one in found.items():
            if one is None:
                raise ValueError(
                    f"the labels are quantities, but {locate(text)} has {text!r}; correct it, or pass "
                    "--missing if it means no label, or --task classification if these are classes"
                )
        quantities.check_units({t: one for t, one in found.items() if one and t not in any_unit}, locate)
        return Labels(task, numbers)
    spellings = spellings_by_class(filter(None, labels.tolist()))
    spellings = {key: list(map(class_name, group)) for key, group in spellings.items()}
    for group in map(dict.fromkeys, spellings.values()):
        if len(group) > 1:
            warn(f"{' and '.join(map(repr, group))} count as one class")
    names = [spellings[label_key(text)][0] if text else None for text in texts]
    return Labels(task, np.array(names, dtype=object)[codes])
