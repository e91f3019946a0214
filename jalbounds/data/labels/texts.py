"""A file's column of labels, as it was typed: which of its cells count as a label."""

from collections.abc import Collection, Iterable, Sequence

import numpy as np

from jalbounds.core.checks import warn
from jalbounds.core.tasks import Task
from jalbounds.data.cells import PLACEHOLDERS, TEXT, as_text, distinct, is_void, unprotect
from jalbounds.data.files.table import Table
from jalbounds.data.labels.classes import class_name, fold, label_key
from jalbounds.data.labels.missing import minus_one_may_be_a_mark
from jalbounds.data.labels.rules import rule_for
from jalbounds.data.labels.tags import without_list

_MOST_LINES = 20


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
    table: Table, position: int, task: str | Task | None = None, missing: Collection[str] | None = None
) -> np.ndarray:
    """`label_texts`, with `NA` settled: it is no class among quantities, or as the only gap in numbers."""
    labels = label_texts(table, position, missing)
    texts, codes = distinct(labels)
    is_placeholder = np.array([fold(text) in PLACEHOLDERS for text in texts])
    if not is_placeholder.any():
        return labels
    others = [text for text in texts if text and fold(text) not in PLACEHOLDERS]
    rule = rule_for(task)
    if rule.all_numbers(others) and ("" not in texts or rule.words_are_typos(others)):
        name, spelling = table.names[position], texts[is_placeholder.argmax()]
        warn(f"{spelling!r} in column {name!r} counts as not labelled")
        labels[is_placeholder[codes]] = ""
    return labels


def suspected_mark(labels: np.ndarray, task: str | Task | None) -> str | None:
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
    return "-1" if minus_one_may_be_a_mark(seen, rule_for(task).fewest_marks) else None
