"""Read a user's column of labels, and tell classes from quantities."""

import dataclasses
import numbers
import warnings
from typing import Any

import numpy as np

from jalbounds.core.checks import check_choice
from jalbounds.core.tasks import TASKS
from jalbounds.data.arrays import TableLike, to_numpy
from jalbounds.data.labels.classes import check_class_count, label_key, label_text, spellings_by_class
from jalbounds.data.labels.missing import MINUS_ONE_ADVICE, Mark, is_missing, minus_one_may_be_a_mark
from jalbounds.data.labels.tags import ONE_CLASS, several_classes, several_classes_message, without_list

# Whole-number targets with more distinct values than this, or with hardly a repeat, are read as quantities.
_MOST_NUMBERED_CLASSES = 20
_LARGEST_EXACT_FLOAT = 2**53
_LISTS = list, tuple, set, frozenset


@dataclasses.dataclass(frozen=True)
class Targets:
    """A label column, ready for the core."""

    task: str
    y: np.ndarray
    """Quantities, or positions in `classes`, as floats; 0 where unlabelled."""
    labelled: np.ndarray
    classes: tuple[Any, ...]
    """The sorted classes seen so far; empty for regression."""
    suspect: bool
    """Whether -1 was read as a label, though it may be scikit-learn's mark for none."""


def as_targets(
    y: TableLike | None, rows: int, task: str | None = None, missing_label: Mark = None
) -> Targets:
    """Read one label a row, and infer the task unless it is given.

    NaN, None, blank text and `missing_label` mean no label. If `missing_label` is not stated, a -1 that may
    be such a mark gets a warning. Spellings that share a `label_key` are one class, named by the commonest.
    With a `missing_label` of NaN, each text is a class's name, as for labels that have been taken already.
    """
    if task is not None:
        check_choice("task", task, TASKS)
    are_names = isinstance(missing_label, float) and np.isnan(missing_label)
    labels = (_entries if are_names else as_labels)(np.full(rows, np.nan) if y is None else y)
    if labels.shape not in ((rows,), (rows, 1)):
        hint = f". {ONE_CLASS}" * (labels.ndim == 2 and len(labels) == rows and task != "regression")
        raise ValueError(f"y must have one entry for each of the {rows} rows, got shape {labels.shape}{hint}")
    labels = labels.reshape(rows)
    for row, label in enumerate(labels if labels.dtype == object else ()):
        if isinstance(label, list):
            raise ValueError(f"label {row} is {label}, which has several entries. {ONE_CLASS}")
    labelled = ~is_missing(labels, missing_label)
    seen = labels[labelled]
    numeric = seen.dtype.kind in "fiub" or all(isinstance(label, numbers.Real) for label in seen)
    if numeric:
        seen = exact_array(seen.tolist()) if seen.dtype == object else seen
        if (infinite := np.isinf(seen.astype(float))).any():
            raise ValueError(f"y is infinite in row {np.flatnonzero(labelled)[infinite][0]}")
    elif task == "regression":
        text = next(label for label in seen if not isinstance(label, numbers.Real))
        raise ValueError(
            f"regression needs numbers, but y holds {str(text)!r}; if that means no label, "
            "name it with missing_label= or --missing"
        )
    else:
        seen = _one_spelling(seen)
    task = task or (_infer_task(seen) if numeric else "classification")
    suspect = missing_label is None and bool(labelled.all()) and minus_one_may_be_a_mark(seen, task)
    if suspect:
        count = is_missing(seen, -1).sum()
        warnings.warn(f"-1 is read as a label, in {count} of {rows} rows. {MINUS_ONE_ADVICE}.", stacklevel=3)
    values = np.zeros(rows)
    if task == "regression":
        values[labelled] = seen
        return Targets(task, values, labelled, (), suspect)
    classes, values[labelled] = np.unique(seen, return_inverse=True)
    check_class_count(len(classes))
    return Targets(task, values, labelled, tuple(classes.tolist()), suspect)


def as_labels(y: TableLike) -> np.ndarray:
    """`to_numpy` for a user's labels, which keeps long codes apart and a gap among text a gap.

    An empty list is no label, and a list of one is its entry. A text that names several classes is refused.
    """
    labels = _entries(y)
    if labels.dtype.kind not in "OUT":
        return labels
    texts = [label for label in labels.ravel().tolist() if isinstance(label, str)]
    bare = "[]" in texts
    plain = {text: without_list(text, bare=bare) for text in dict.fromkeys(texts)}
    if found := several_classes(plain.values()):
        raise ValueError(several_classes_message(found, "a row"))
    if all(text == label for text, label in plain.items()):
        return labels
    return np.vectorize(lambda one: plain[one] if isinstance(one, str) else one, otypes=[object])(labels)


def _entries(y: TableLike) -> np.ndarray:
    labels = np.array(y, dtype=object) if isinstance(y, list | tuple) else to_numpy(y)
    if labels.shape[1:] == (0,):
        return np.full(len(labels), None)
    if labels.dtype == object:
        return np.vectorize(_entry, otypes=[object])(labels)
    if labels.dtype == np.float64 and (np.abs(labels) >= _LARGEST_EXACT_FLOAT).any():
        # A frame's integers come to NumPy as floats if one is missing.
        names = getattr(y, "column_names", getattr(y, "columns", None))
        columns = [y] if names is None else [y[name] for name in names]
        for method in ("to_list", "to_pylist", "tolist"):
            if hasattr(columns[0], method) and not isinstance(y, np.ndarray):
                return _entries([getattr(column, method)() for column in columns]).T.reshape(labels.shape)
    return labels


def _entry(label: Any) -> Any:
    """Python's own value. A list stays one only if it has several different entries."""
    label = label.tolist() if hasattr(label, "tolist") else label
    if not isinstance(label, _LISTS):
        return label
    entries = list({label_key(one): one for one in map(_entry, label) if one is not None}.values())
    return entries if len(entries) > 1 else next(iter(entries), None)


def exact_array(values: list[Any]) -> np.ndarray:
    """An array of NumPy's own type, or of objects if that type would round an entry."""
    array = np.array(values)
    return array if array.tolist() == values else np.array(values, dtype=object)


def _one_spelling(seen: np.ndarray) -> np.ndarray:
    """The labels as text, with each class in its commonest spelling."""
    given = seen.tolist() if seen.dtype == object else seen.astype(str).tolist()
    # pandas can read one column of a file partly as True and partly as "True".
    worded = {"true", "false"} & {label_key(label) for label in set(given)}
    texts = [str(label) if worded and isinstance(label, bool) else label_text(label) for label in given]
    groups = spellings_by_class(texts).values()
    names = {text: group[0].strip() if len(group) > 1 else text for group in groups for text in group}
    return np.array([names[text] for text in texts], str)


def _infer_task(seen: np.ndarray) -> str:
    distinct = np.unique(seen)
    floats = distinct.astype(float)
    if (floats != np.round(floats)).any():
        return "regression"
    # Numbers that floats cannot tell apart are codes.
    if len(distinct) <= 2 or len(np.unique(floats)) < len(distinct):
        return "classification"
    spread_out = len(distinct) > 0.8 * len(seen) and np.ptp(floats) >= _MOST_NUMBERED_CLASSES
    task = "regression" if spread_out or len(distinct) > _MOST_NUMBERED_CLASSES else "classification"
    warnings.warn(
        f"the labels are whole numbers ({len(distinct)} distinct), which could be classes or quantities; "
        f"treating this as {task}. State the task (task= or --task) to choose.",
        stacklevel=4,
    )
    return task
