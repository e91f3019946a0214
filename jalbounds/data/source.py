"""Read labelled rows from another population, as features like the pool's."""

import dataclasses
import re
from typing import Any

import numpy as np

from jalbounds.core.checks import require
from jalbounds.data.arrays import TableLike, count_rows
from jalbounds.data.features.encoding import Encoding
from jalbounds.data.labels.classes import label_key
from jalbounds.data.labels.missing import Mark, is_missing
from jalbounds.data.labels.rules import UNDECIDED
from jalbounds.data.labels.targets import as_labels

_FEWEST_TO_COMPARE, _MOST_NAMED = 8, 4


@dataclasses.dataclass(frozen=True, eq=False)
class Source:
    """The features of a source's labelled rows, and their labels as Python's own numbers or texts."""

    x: np.ndarray
    labels: np.ndarray

    @classmethod
    def of(cls, x: Any, labels: np.ndarray) -> "Source":
        """Without the rows whose label is None."""
        labelled = np.not_equal(labels, np.array(None))
        return cls(x[labelled], labels[labelled])


def source_pair(source: Any) -> tuple[TableLike, TableLike]:
    """The rows and the labels of a `source=` argument."""
    require(isinstance(source, tuple | list) and len(source) == 2, "source must be a pair (rows, labels)")
    require(count_rows(source[0]) > 0, "the source has no rows")
    return source[0], source[1]


def source_features(rows: TableLike, encoding: Encoding) -> np.ndarray:
    """They are not compared with the pool's, since a source is expected to differ."""
    try:
        return encoding(rows)
    except ValueError as error:
        cause = re.sub(
            r"\bX\b", "the source", re.sub("the model (needs|was fitted to)", "the pool has", str(error))
        )
        raise ValueError(f"the source's rows do not suit the pool: {cause}") from None


def source_labels(labels: TableLike, rows: int, missing_label: Mark) -> np.ndarray:
    """One for each of the source's `rows`, with None where there is none."""
    found = as_labels(labels)
    require(
        found.shape in ((rows,), (rows, 1)),
        f"the source must have one label for each of its {rows} rows, got shape {found.shape}",
    )
    gaps = is_missing(found := found.reshape(rows), missing_label)
    require(not gaps.all(), "no row of the source has a label")
    return np.where(gaps, np.array(None), found.astype(object))


def check_spelling(labels: np.ndarray, of_source: np.ndarray) -> None:
    """Refuse classes that the source seems to have under other names. One that it lacks is fine."""
    given = [label for label in labels.tolist() if label is not None]
    new, old = ({label_key(label) for label in set(some) - {None}} for some in (given, of_source.tolist()))
    bare = {_bare(key): key for key in old - new}
    for key in sorted(new - old):
        require(
            _bare(key) not in bare,
            f"the source spells the class {key!r} as {bare.get(_bare(key))!r}; give both the same name",
        )
    other_kind = UNDECIDED.all_numbers(new) != UNDECIDED.all_numbers(old)
    are_many = len(given) >= _FEWEST_TO_COMPARE and 2 <= len(new) <= len(old)
    require(
        not new or bool(new & old) or not (other_kind or are_many),
        f"the source's classes ({_named(old)}) and those of the new labels ({_named(new)}) have no name in "
        "common; spell them alike",
    )


def _bare(key: str) -> str:
    """Without a plural's s, and without the marks between words."""
    return re.sub(r"(?<=[^\W\d_])[\W_]+(?=[^\W\d_])|(?<=[^\W\d_]{3})s$", "", key)


def _named(keys: set[str]) -> str:
    return ", ".join(map(repr, sorted(keys)[:_MOST_NAMED])) + ", ..." * (len(keys) > _MOST_NAMED)
