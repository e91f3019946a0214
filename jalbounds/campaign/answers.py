"""What the user has said of each row."""

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from jalbounds.core.checks import require
from jalbounds.data.labels.classes import check_class_count, label_key


@dataclasses.dataclass(frozen=True, eq=False)
class Answers:
    """The arrays have one entry for each row."""

    labels: np.ndarray
    """Objects, with None for no label."""
    skipped: np.ndarray
    """A mask of the rows that the user could not label."""
    corrected: frozenset[int] = frozenset()
    """Rows whose labels are known to have been replaced."""
    in_table: np.ndarray | None = None
    """A mask of the labels that stand in the user's own table, where any model of theirs may learn them."""
    deleted: Sequence[int] = ()
    """Rows that have left the user's file. In an audit they can count against the model, and never for it."""

    @functools.cached_property
    def labelled(self) -> np.ndarray:
        return np.not_equal(self.labels, np.array(None))

    @functools.cached_property
    def answered(self) -> np.ndarray:
        return self.labelled | self.skipped

    @property
    def unanswered_count(self) -> int:
        return int(np.count_nonzero(~self.answered))


def stated_classes(classes: Iterable[Any]) -> list[str]:
    """The sorted keys of the classes that a user lists."""
    listed = [] if isinstance(classes, str) else sorted(set(map(label_key, classes)))
    require(len(listed) >= 2, f"classes must list two classes or more, got {classes!r}")
    check_class_count(len(listed))
    return listed
