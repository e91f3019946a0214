"""The labels of a campaign's rows, and when two of them are the same class."""

import dataclasses
import functools
import numbers
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from jalbounds.campaign.course import Key


def plain_key(label: Any) -> str:
    """One text for `1`, `1.0`, `True` and `"1"`."""
    whole = isinstance(label, numbers.Real | np.bool_) and float(label).is_integer()
    return str(int(label)) if whole else str(label)  # type: ignore[arg-type]


@dataclasses.dataclass(frozen=True)
class Told:
    """One entry for each row."""

    labels: np.ndarray
    """Objects, with None for no label."""
    skipped: np.ndarray
    """The rows that the user could not label."""
    class_key: Callable[[Any], str] = plain_key

    @functools.cached_property
    def labelled(self) -> np.ndarray:
        return np.not_equal(self.labels, np.array(None))

    @functools.cached_property
    def answered(self) -> np.ndarray:
        return self.labelled | self.skipped

    def keys(self, labels: Iterable[Any], task: str | None) -> list[Key | None]:
        """Labels or predictions, as they are compared and stored."""
        key = float if task == "regression" else functools.cache(self.class_key)
        return [None if label is None else key(label) for label in labels]
