"""Read a target column: what counts as a label, and which spellings are one class."""

import collections
import warnings

import numpy as np

from jalbounds.tables.cells import PLACEHOLDERS, TEXT, as_text, class_key, distinct, fold, is_void, unprotect
from jalbounds.tables.numbers import number_text, read_numbers
from jalbounds.tables.table import Table

MAX_CLASSES = 1_000
_FEW_VALUES = 20


def label_texts(table: Table, position: int, task: str | None = None) -> np.ndarray:
    """The column as tidy text: numbers in their plain form, and an empty text where there is no label."""
    name = table.names[position]
    texts, codes = distinct(as_text(table.columns[position]))
    texts = [unprotect(text.strip()) for text in texts]
    voided = [text for text in texts if text and is_void(text)]
    if voided:
        warnings.warn(f"{voided[0]!r} in column {name!r} counts as not labelled", stacklevel=2)
    tidy = np.array(["" if is_void(text) else text for text in texts], dtype=TEXT)
    numbers = read_numbers(tidy, table.decimal_mark, name, units=task == "regression")
    finite = np.isfinite(numbers.values)
    if task == "classification":
        # As names of classes, 1.1 and 1.10 differ.
        finite &= numbers.values == np.round(numbers.values)
    elif numbers.is_text.sum() > finite.sum():
        finite[:] = False
    finite &= (np.abs(numbers.values) < 2**53) | (task == "regression")
    tidy[finite] = [number_text(value) for value in numbers.values[finite]]
    return tidy[codes]


def table_labels(table: Table, position: int, task: str | None = None) -> np.ndarray:
    """`label_texts`, with `NA` settled: it is no class among quantities, or as the only gap in numbers."""
    labels = label_texts(table, position, task)
    texts, codes = distinct(labels)
    is_placeholder = np.array([fold(text) in PLACEHOLDERS for text in texts])
    if not is_placeholder.any():
        return labels
    name, spelling = table.names[position], texts[is_placeholder.argmax()]
    others = [text for text in texts if text and fold(text) not in PLACEHOLDERS]
    has_gaps = "" in texts
    if all_numbers(others) and (not has_gaps or _are_quantities(others, task)):
        warnings.warn(f"{spelling!r} in column {name!r} counts as not labelled", stacklevel=2)
        labels[is_placeholder[codes]] = ""
    elif not has_gaps:
        warnings.warn(
            f"{spelling!r} in column {name!r} counts as a class; only an empty cell means not labelled",
            stacklevel=2,
        )
    return labels


def _number(text: str) -> float | None:
    try:
        return None if "_" in text or "nan" in text.lower() else float(text)
    except ValueError:
        return None


def all_numbers(texts: list[str]) -> bool:
    """Whether every one of these tidy labels is a number."""
    return all(_number(text) is not None for text in texts)


def _are_quantities(texts: list[str], task: str | None) -> bool:
    if task is not None:
        return task == "regression"
    numbers = [number for number in map(_number, texts) if number is not None]
    fractional = any(not number.is_integer() for number in numbers)
    return len(numbers) > 0.7 * len(texts) and (fractional or len(numbers) > _FEW_VALUES)


def same_label(first: str, second: str) -> bool:
    """Whether two tidy labels say the same."""
    return class_key(first) == class_key(second) or (
        _number(first) is not None and _number(first) == _number(second)
    )


def as_labels(labels: np.ndarray, name: str, task: str | None = None) -> np.ndarray:
    """Tidy texts as the library takes them: floats with NaN, or class names with None."""
    texts, codes = distinct(labels)
    given = [text for text in texts if text]
    for text in given if _are_quantities(given, task) else []:
        if not np.isfinite(_number(text) or 0.0) or _number(text) is None:
            raise ValueError(
                f"column {name!r} holds quantities, but row {(codes == texts.index(text)).argmax()} has "
                f"{text!r}; correct it, or pass --task classification if these are classes"
            )
    if all_numbers(given) and (task != "classification" or all(float(text).is_integer() for text in given)):
        if task == "classification":
            _check_class_count(len(given), name)
        return np.array([float(text) if text else np.nan for text in texts])[codes]
    spellings = collections.defaultdict(list)
    for code in np.argsort(-np.bincount(codes), kind="stable"):
        if texts[code]:
            spellings[class_key(texts[code])].append(texts[code])
    _check_class_count(len(spellings), name)
    for group in spellings.values():
        if len(group) > 1:
            warnings.warn(f"{' and '.join(map(repr, group))} count as one class", stacklevel=2)
    return np.array([spellings[class_key(text)][0] if text else None for text in texts], dtype=object)[codes]


def _check_class_count(count: int, name: str) -> None:
    if count > MAX_CLASSES:
        raise ValueError(
            f"column {name!r} has {count:,} different labels, and the limit is {MAX_CLASSES:,} classes; "
            "check --target and --task"
        )
