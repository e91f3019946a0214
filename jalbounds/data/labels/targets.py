"""Read a user's column of labels, and tell classes from quantities."""

import dataclasses
from typing import Any

import numpy as np

from jalbounds.core.checks import warn
from jalbounds.core.tasks import Task
from jalbounds.data.arrays import TableLike, to_numpy
from jalbounds.data.frames import frame_keys
from jalbounds.data.labels.classes import (
    exact_array,
    label_key,
)
from jalbounds.data.labels.missing import MINUS_ONE_ADVICE, Mark, is_missing, minus_one_may_be_a_mark
from jalbounds.data.labels.rules import LabelRule, are_numbers, infer_task, rule_for
from jalbounds.data.labels.tags import ONE_CLASS, several_classes, several_classes_message, without_list

_LARGEST_EXACT_FLOAT = 2**53
_LISTS = list, tuple, set, frozenset


@dataclasses.dataclass(frozen=True)
class Targets:
    """A label column, ready for the core."""

    task: Task
    y: np.ndarray
    """Quantities, or positions in `classes`, as floats; 0 where unlabelled."""
    labelled: np.ndarray
    classes: tuple[Any, ...]
    """The sorted classes seen so far; empty for regression."""
    suspect: bool
    """Whether -1 was read as a label, though it may be scikit-learn's mark for none."""

    @property
    def rule(self) -> LabelRule:
        return rule_for(self.task)

    @property
    def labels(self) -> np.ndarray:
        """Python's own numbers and texts, with None for no label."""
        labels = np.full(len(self.y), None)
        labels[self.labelled] = self.rule.decode(self.y[self.labelled], self.classes).tolist()
        return labels


def as_targets(
    y: TableLike | None,
    rows: int,
    task: str | Task | None = None,
    missing_label: Mark = None,
    *,
    whole: Task | None = None,
) -> Targets:
    """Read one label a row, and infer the task unless it is given.

    NaN, None, blank text and `missing_label` mean no label. If `missing_label` is not stated, a -1 that may
    be such a mark gets a warning. Spellings that share a `label_key` are one class, named by the commonest.
    With a `missing_label` of NaN, each text is a class's name, as for labels that have been taken already.
    `whole` is that of `infer_task`.
    """
    stated = rule_for(task)
    are_names = isinstance(missing_label, float) and np.isnan(missing_label)
    labels = (_entries if are_names else as_labels)(np.full(rows, np.nan) if y is None else y)
    if labels.shape not in ((rows,), (rows, 1)):
        hint = stated.several_hint * (labels.ndim == 2 and len(labels) == rows)
        raise ValueError(f"y must have one entry for each of the {rows} rows, got shape {labels.shape}{hint}")
    labels = labels.reshape(rows)
    for row, label in enumerate(labels if labels.dtype == object else ()):
        if isinstance(label, list):
            raise ValueError(f"label {row} is {label}, which has several entries. {ONE_CLASS}")
    labelled = ~is_missing(labels, missing_label)
    seen = labels[labelled]
    if are_numbers(seen):
        seen = exact_array(seen.tolist()) if seen.dtype == object else seen
        if (infinite := np.isinf(seen.astype(float))).any():
            raise ValueError(f"y is infinite in row {np.flatnonzero(labelled)[infinite][0]}")
    rule, values = rule_for(task or infer_task(seen, whole=whole)), np.zeros(rows)
    values[labelled], classes = rule.encode(seen)
    suspect = missing_label is None and bool(labelled.all()) and warn_of_minus_one(seen, rule)
    return Targets(rule.task, values, labelled, classes, suspect)


def warn_of_minus_one(labels: np.ndarray, rule: LabelRule) -> bool:
    """Whether -1 may be meant as the mark for no label, in a column that has no other gaps."""
    if suspect := minus_one_may_be_a_mark(labels, rule.fewest_marks):
        count = is_missing(labels, -1).sum()
        warn(f"-1 is read as a label, in {count} of {len(labels)} rows. {MINUS_ONE_ADVICE}.")
    return suspect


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
        columns = [y[name] for name in frame_keys(y)] or [y]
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
