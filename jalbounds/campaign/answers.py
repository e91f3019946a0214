"""The labels of a campaign's rows, and the keys that they are compared by."""

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any

import numpy as np

from jalbounds.campaign.course import Key
from jalbounds.core.checks import require
from jalbounds.data.labels.classes import check_class_count, label_key


@dataclasses.dataclass(frozen=True)
class Told:
    """One entry for each row."""

    labels: np.ndarray
    """Objects, with None for no label."""
    skipped: np.ndarray
    """The rows that the user could not label."""

    @functools.cached_property
    def labelled(self) -> np.ndarray:
        return np.not_equal(self.labels, np.array(None))

    @functools.cached_property
    def answered(self) -> np.ndarray:
        return self.labelled | self.skipped


def keys(labels: Iterable[Any], task: str | None = None) -> list[Key | None]:
    """Labels or predictions, as they are compared and stored."""
    key = float if task == "regression" else functools.cache(label_key)
    return [None if label is None else key(label) for label in labels]


def respelled(labels: np.ndarray, known: np.ndarray) -> np.ndarray:
    """`labels`, with each class spelled as it first is among the `known` ones, or else among themselves."""
    names: dict[str, Any] = {}
    for label in dict.fromkeys([*known.tolist(), *labels.tolist()]):
        if label is not None:
            names.setdefault(label_key(label), label)
    check_class_count(len(names))
    return np.array([None if key is None else names[str(key)] for key in keys(labels)], object)


def stated_classes(classes: Iterable[Any]) -> list[str]:
    """The sorted keys of the classes that a user lists."""
    listed = [] if isinstance(classes, str) else sorted(set(map(label_key, classes)))
    require(len(listed) >= 2, f"classes must list two classes or more, got {classes!r}")
    check_class_count(len(listed))
    return listed
