"""The one rule for which labels are the same class, in the commands and in Python."""

import collections
import numbers
import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np

MAX_CLASSES = 1_000
_WHOLE = re.compile(r"\+?(-?[1-9]\d*|0)(\.0+|,(?!000$)0+)?")
_WHOLE_FROM_NUMPY = re.compile(r"-?\d\.\d{18}e\+0\d")


def fold(text: str) -> str:
    """One form for all spellings that differ only in letter case, spacing or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def class_key(text: str) -> str:
    """`fold`, without a full stop after a word: what all spellings of one class or category share."""
    return re.sub(r"(?<=[^\W\d])\.$", "", fold(text))


def class_name(text: str) -> str:
    """The text itself, except that `1.0` and `+1` are how programs write the class `1`.

    >>> [class_name(text) for text in ("1.0", "+1", "01", "1e1", "1.10")]
    ['1', '1', '01', '1e1', '1.10']
    """
    if _WHOLE_FROM_NUMPY.fullmatch(text) and float(text).is_integer():
        return str(int(float(text)))
    whole = _WHOLE.fullmatch(text)
    return whole[1] if whole else text


def label_text(label: Any) -> str:
    """A label of any type as text. A whole number or a truth value is written as an integer."""
    if isinstance(label, numbers.Integral | np.bool_):
        return str(int(label))
    if isinstance(label, numbers.Real):
        return str(int(float(label)) if float(label).is_integer() else float(label))
    return label.decode() if isinstance(label, bytes) else str(label)


def label_key(label: Any) -> str:
    """What all spellings of one class share.

    >>> {label_key(label) for label in (1, 1.0, True, "1", np.float32(1))}, label_key(" Cat.")
    ({'1'}, 'cat')
    """
    return class_key(class_name(label_text(label).strip()))


def spellings_by_class(texts: Iterable[str]) -> dict[str, list[str]]:
    """Each class's spellings under its key, the commonest first. Too many classes are refused."""
    spellings = collections.defaultdict(list)
    for text, _ in collections.Counter(texts).most_common():
        spellings[label_key(text)].append(text)
    check_class_count(len(spellings))
    return dict(spellings)


def check_class_count(count: int) -> None:
    """Refuse more classes than the learner can hold."""
    if count > MAX_CLASSES:
        raise ValueError(
            f"there are {count:,} different labels, and the limit is {MAX_CLASSES:,} classes; check that "
            "they are the right column (y or --target), and whether they are quantities (task= or --task)"
        )


def exact_array(values: list[Any]) -> np.ndarray:
    """An array of NumPy's own type, or of objects if that type would round an entry."""
    array = np.array(values)
    return array if array.tolist() == values else np.array(values, dtype=object)
