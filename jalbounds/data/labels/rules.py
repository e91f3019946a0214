"""The rule for each task's labels: how one is read from text or from Python, compared and written.

A typed label stays the text that was typed until `read` gives it a meaning. A label that has its meaning is a
float for a quantity, or a class's name, with None or NaN for no label.
"""

import abc
import functools
import math
import numbers
import re
from collections.abc import Collection, Iterable
from typing import Any, ClassVar

import numpy as np

from jalbounds.core.checks import warn
from jalbounds.core.tasks import CLASSIFICATION, REGRESSION, Task, as_task
from jalbounds.data.cells import TEXT, distinct
from jalbounds.data.labels import quantities
from jalbounds.data.labels.classes import (
    check_class_count,
    class_name,
    exact_array,
    fold,
    label_key,
    label_text,
    spellings_by_class,
)
from jalbounds.data.labels.missing import is_missing
from jalbounds.data.labels.quantities import Locate, parse_quantity
from jalbounds.data.labels.tags import ONE_CLASS, several_classes
from jalbounds.data.numerals import Numeral

# Whole numbers with more distinct values than this, or with hardly a repeat, are read as quantities.
_MOST_NUMBERED_CLASSES = 20
_CODE = re.compile(r"0\d+|\d{16,}")


class LabelRule(abc.ABC):
    """Get one from `rule_for`."""

    task: ClassVar[Task]
    several_hint: ClassVar[str] = ""
    """What to add to the refusal of several labels for one row."""
    fewest_marks: ClassVar[int]
    """How often -1 must occur before it may be meant as the mark for no label."""

    @abc.abstractmethod
    def key(self, label: Any) -> str | float:
        """What a label or a prediction is compared and stored as."""

    def keys(self, labels: Iterable[Any]) -> list[Any]:
        """`key` for each, with None for None."""
        key = functools.cache(self.key)
        return [None if label is None else key(label) for label in labels]

    def losses(self, predictions: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """The task's loss for each row, and NaN where there is no label."""
        known, losses = ~is_missing(labels), np.full(len(labels), np.nan)
        losses[known] = self.task.loss(*(np.array(self.keys(one[known])) for one in (predictions, labels)))
        return losses

    @abc.abstractmethod
    def encode(self, labels: np.ndarray) -> tuple[np.ndarray, tuple[Any, ...]]:
        """From Python's labels, none of them missing, to the learner's numbers and the sorted classes."""

    @abc.abstractmethod
    def decode(self, y: np.ndarray, classes: tuple[Any, ...]) -> np.ndarray:
        """Undo `encode`."""

    def classes(self, labels: Iterable[Any]) -> list[Any]:
        """The different classes among the labels, in the order in which to show them; none for quantities."""
        return []

    def respelled(self, labels: np.ndarray, known: np.ndarray) -> np.ndarray:
        """`labels`, with each class spelled as it first is among the `known` ones, or else among these."""
        return labels

    def naming_several(self, texts: Iterable[str]) -> str | None:
        """A label that names several classes, if there is one."""
        return None

    @abc.abstractmethod
    def same(self, first: str, second: str) -> bool:
        """Whether two typed labels say the same."""

    @abc.abstractmethod
    def parse(self, text: str) -> Numeral | None:
        """The number that a typed label spells, if any."""

    def all_numbers(self, texts: Iterable[str]) -> bool:
        return all(map(self.parse, texts))

    @abc.abstractmethod
    def words_are_typos(self, texts: Collection[str]) -> bool:
        """Whether these different labels are quantities beyond doubt, so that a word is no class."""

    def numbers(
        self,
        texts: np.ndarray,
        marks: Collection[str | None] | None = None,
        locate: Locate = str,
        *,
        thousands: bool | None = None,
    ) -> np.ndarray:
        """The value of each typed label that may be a quantity, else NaN. One with two readings is refused.

        `marks` are the decimal marks in use around the labels; None for labels that have passed this check.
        By default, the labels themselves must show whether they separate `thousands`.
        """
        spellings, codes = distinct(texts)
        found = {text: one for text in spellings if (one := parse_quantity(text))}
        values = {text: one.value for text, one in found.items()}
        if marks is not None and len(found) >= sum(map(bool, spellings)) / 2:
            thousands = quantities.show_thousands(found) if thousands is None else thousands
            values = quantities.settle_marks(found, marks, locate, thousands=thousands)
        return np.array([values.get(text, np.nan) for text in spellings], float)[codes]

    @abc.abstractmethod
    def read(
        self, texts: np.ndarray, numbers: np.ndarray, locate: Locate, *, any_unit: Collection[str] = ()
    ) -> np.ndarray:
        """Give typed labels their meaning. Those in `any_unit` were stored without their unit."""

    @abc.abstractmethod
    def text(self, label: Any) -> str:
        """A label or a prediction, as it goes into a file."""

    def texts(self, labels: np.ndarray) -> np.ndarray:
        """`text` for each."""
        values, codes = distinct(labels)
        return np.array(list(map(self.text, values)), TEXT)[codes]

    def with_mark(self, text: str, mark: str | None) -> str:
        """A typed label or a `text`, respelled for a file whose decimal mark is `mark`."""
        return text


class _Undecided(LabelRule):
    """While the task is not known, labels are classes that may yet turn out to be quantities."""

    task = CLASSIFICATION
    several_hint = f". {ONE_CLASS}"
    fewest_marks = 1

    def key(self, label: Any) -> str:
        return label_key(label)

    def encode(self, labels: np.ndarray) -> tuple[np.ndarray, tuple[Any, ...]]:
        if not are_numbers(labels):
            given = labels.tolist() if labels.dtype == object else labels.astype(str).tolist()
            # pandas can read one column of a file partly as True and partly as "True".
            worded = {"true", "false"} & set(map(label_key, set(given)))
            texts = [str(one) if worded and isinstance(one, bool) else label_text(one) for one in given]
            groups = spellings_by_class(texts).values()
            names = {text: group[0].strip() if len(group) > 1 else text for group in groups for text in group}
            labels = np.array([names[text] for text in texts], str)
        classes, positions = np.unique(labels, return_inverse=True)
        check_class_count(len(classes))
        return positions, tuple(classes.tolist())

    def decode(self, y: np.ndarray, classes: tuple[Any, ...]) -> np.ndarray:
        # A model may name a class that no labelled row has; any class that exists errs no more often.
        return exact_array(list(classes))[np.clip(np.asarray(y, int), 0, len(classes) - 1)]

    def naming_several(self, texts: Iterable[str]) -> str | None:
        return several_classes(texts)

    def same(self, first: str, second: str) -> bool:
        return label_key(first) == label_key(second)

    def parse(self, text: str) -> Numeral | None:
        # Only where the task says so is `5a` a number with a unit.
        return one if (one := parse_quantity(text)) and one.is_plain else None

    def words_are_typos(self, texts: Collection[str]) -> bool:
        values = [one.value for one in map(self.parse, texts) if one]
        fractional = not all(value.is_integer() for value in values)
        many = len(values) > _MOST_NUMBERED_CLASSES and not any(map(_CODE.fullmatch, texts))
        return len(values) > 0.7 * len(texts) and (fractional or many)

    def read(
        self, texts: np.ndarray, numbers: np.ndarray, locate: Locate, *, any_unit: Collection[str] = ()
    ) -> np.ndarray:
        names: dict[str, str] = {}
        for group in spellings_by_class(filter(None, texts.tolist())).values():
            spellings = list(dict.fromkeys(map(class_name, group)))
            if len(spellings) > 1:
                warn(f"{' and '.join(map(repr, spellings))} count as one class")
            names |= dict.fromkeys(group, spellings[0])
        return np.array([names.get(text) for text in texts.tolist()], object)

    def text(self, label: Any) -> str:
        return class_name(label_text(label))


class _Classes(_Undecided):
    def classes(self, labels: Iterable[Any]) -> list[Any]:
        return sorted(set(labels) - {None}, key=lambda label: fold(label_text(label)))

    def respelled(self, labels: np.ndarray, known: np.ndarray) -> np.ndarray:
        names: dict[str, Any] = {}
        for label in dict.fromkeys([*known.tolist(), *labels.tolist()]):
            if label is not None:
                names.setdefault(label_key(label), label)
        check_class_count(len(names))
        return np.array([names.get(key) for key in self.keys(labels)], object)

    def words_are_typos(self, texts: Collection[str]) -> bool:
        return False

    def numbers(self, texts: np.ndarray, *checks: Any, **options: Any) -> np.ndarray:
        return np.full(len(texts), np.nan)


class _Quantities(LabelRule):
    task = REGRESSION
    fewest_marks = 2

    def key(self, label: Any) -> float:
        return float(label)

    def encode(self, labels: np.ndarray) -> tuple[np.ndarray, tuple[Any, ...]]:
        if are_numbers(labels):
            return labels.astype(float), ()
        is_text = np.array([not isinstance(label, numbers.Real) for label in labels])
        texts = np.array([label_text(label).strip() for label in labels[is_text]], TEXT)
        if word := next((text for text in distinct(texts)[0] if not UNDECIDED.parse(text)), None):
            raise ValueError(
                f"regression needs numbers, but y holds {word!r}; if that means no label, "
                "name it with missing_label= or --missing"
            )
        values, in_y = np.empty(len(labels)), "y".format
        values[~is_text] = labels[~is_text].astype(float)
        values[is_text] = self.read(texts, self.numbers(texts, [], in_y), in_y)
        return values, ()

    def decode(self, y: np.ndarray, classes: tuple[Any, ...]) -> np.ndarray:
        return np.asarray(y, float)

    def same(self, first: str, second: str) -> bool:
        one, other = map(parse_quantity, (first, second))
        if one is None or other is None:
            return UNDECIDED.same(first, second)
        # A spreadsheet may have dropped a fraction's last digits.
        tolerance = 0.0 if one.value.is_integer() and other.value.is_integer() else 1e-8
        close = math.isclose(one.value, other.value, rel_tol=tolerance)
        return close and quantities.one_unit({one.unit, other.unit})

    def parse(self, text: str) -> Numeral | None:
        return parse_quantity(text)

    def words_are_typos(self, texts: Collection[str]) -> bool:
        return True

    def read(
        self, texts: np.ndarray, numbers: np.ndarray, locate: Locate, *, any_unit: Collection[str] = ()
    ) -> np.ndarray:
        found = {}
        for text in filter(None, distinct(texts)[0]):
            if (quantity := parse_quantity(text)) is None:
                raise ValueError(
                    f"the labels are quantities, but {locate(text)} has {text!r}; correct it, or pass "
                    "--missing if it means no label, or --task classification if these are classes"
                )
            if text not in any_unit:
                found[text] = quantity
        quantities.check_units(found, locate)
        return numbers

    def text(self, label: Any) -> str:
        return quantities.number_text(label)

    def with_mark(self, text: str, mark: str | None) -> str:
        return quantities.with_mark(text, mark or ".")


UNDECIDED = _Undecided()
_RULES: dict[Task, LabelRule] = {rule.task: rule for rule in (_Classes(), _Quantities())}


def rule_for(task: str | Task | None) -> LabelRule:
    """The rule of a task or of its name. None is a task that no label has shown yet."""
    return UNDECIDED if task is None else _RULES[as_task(task)]


def are_numbers(labels: np.ndarray) -> bool:
    """Whether Python holds each of these labels as a number."""
    return labels.dtype.kind in "fiub" or all(isinstance(label, numbers.Real) for label in labels)


def infer_task(labels: np.ndarray, typed: np.ndarray | None = None, *, whole: Task | None = None) -> Task:
    """Whether these labels, none of them missing, are classes or quantities.

    Args:
        labels: Python's, where text names a class; or the `numbers` of `typed` ones.
        typed: the labels as a file has them, where a few words among many quantities are typos.
        whole: the task if all are whole numbers. By default it is guessed from their spread, with a warning.
    """
    if typed is not None:
        texts = distinct(typed)[0]
        if UNDECIDED.words_are_typos(texts) and (len(texts) > _MOST_NUMBERED_CLASSES or any(labels % 1 > 0)):
            return REGRESSION
        mostly_plain = 2 * sum(map(bool, map(UNDECIDED.parse, texts))) > len(texts)
        if np.isnan(labels).any() or not mostly_plain or any(map(_CODE.fullmatch, texts)):
            return CLASSIFICATION
    if not are_numbers(labels):
        return CLASSIFICATION
    values = np.unique(labels)
    floats = values.astype(float)
    if (floats != np.round(floats)).any():
        return REGRESSION
    # Numbers that floats cannot tell apart are codes.
    if whole or len(values) <= 2 or len(np.unique(floats)) < len(values):
        return whole or CLASSIFICATION
    spread_out = len(values) > 0.8 * len(labels) and np.ptp(floats) >= _MOST_NUMBERED_CLASSES
    task = REGRESSION if spread_out or len(values) > _MOST_NUMBERED_CLASSES else CLASSIFICATION
    warn(
        f"the labels are whole numbers ({len(values)} distinct), which could be classes or quantities; "
        f"treating this as {task.name}. State the task (task= or --task) to choose."
    )
    return task
