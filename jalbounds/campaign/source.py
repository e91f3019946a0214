"""A campaign's source. Its rows train the model, and never count in an audit."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from jalbounds.core.checks import require, warn
from jalbounds.data.arrays import TableLike, count_rows
from jalbounds.data.digests import digest
from jalbounds.data.features.columns import Column
from jalbounds.data.features.distance import Separation
from jalbounds.data.features.encoding import Encoding
from jalbounds.data.files.table import name_key
from jalbounds.data.groups.identifiers import names_a_person
from jalbounds.data.groups.overlap import cells_of, in_source, names_of
from jalbounds.data.groups.partition import FEWEST_GROUPS, NO_GROUPS, Groups
from jalbounds.data.groups.search import columns_and_index
from jalbounds.data.labels.missing import Mark
from jalbounds.data.source import Source, source_features, source_labels, source_pair

Columns = tuple[list[Column], list[Column]]
"""The table's and the source's."""


@dataclasses.dataclass(frozen=True)
class SourceSummary:
    """What a campaign needs of a source, other than to train on it."""

    identity: str
    rows: int
    distance: Separation


@dataclasses.dataclass(frozen=True, eq=False)
class CampaignSource:
    summary: SourceSummary
    read: Callable[[], Source]
    """A loop reads its file only when it trains."""

    @classmethod
    def of(
        cls, source: Source, pool: np.ndarray, encoding: Encoding, identity: str | None = None
    ) -> "CampaignSource":
        """`pool` holds the features of the rows that are not set aside."""
        identity = identity or digest(source.x, source.labels.tolist())
        return cls(
            SourceSummary(identity, len(source.x), Separation.between(pool, source.x, encoding)),
            lambda: source,
        )


def labels_of(source: Any, missing_label: Mark) -> np.ndarray:
    """Those of a `source=` argument, with None where there is none. It has no rows if it is None."""
    if source is None:
        return np.zeros(0, object)
    rows, labels = source_pair(source)
    return source_labels(labels, count_rows(rows), missing_label)


def read_source(
    rows: TableLike, labels: np.ndarray, X: TableLike, x: np.ndarray, encoding: Encoding, groups: Groups
) -> tuple[Source, np.ndarray]:
    """The source, and the rows of `X` that it holds too. `x` are their features."""
    old = source_features(rows, encoding)
    cells = None if encoding.reduction else (encoding.columns(X)[0], encoding.columns(rows)[0])
    shared = shared_rows(x, old, groups, cells, (columns_and_index(X), columns_and_index(rows)))
    return Source.of(old, labels), shared


def shared_rows(
    x: np.ndarray, old: np.ndarray, groups: Groups, cells: Columns | None, every: Columns
) -> np.ndarray:
    """Positions in `x`, from both tables' features, the `cells` that made those, and `every` column."""
    shared = in_source(
        x, old, groups, (cells_of(cells[0]), cells_of(cells[1])) if cells and cells[0] else None
    )
    of_source, by_name = {name_key(column.name): column for column in every[1]}, ""
    for column in every[0]:
        names_groups = column.name == groups.column or (names_a_person(column) and not groups.stated)
        if names_groups and (other := of_source.get(name_key(column.name))) is not None:
            shared |= np.isin(names_of(column), names_of(other)) & ~column.gaps
            by_name = f", or have the {column.name!r} of one (drop that column from the source if by chance)"
    if (groups.column or (groups and groups.stated)) and not by_name:
        warn("the source does not say which groups it holds, so a certificate assumes none of the table's")
    require(
        not shared.any()
        or len(np.unique(groups.codes[~groups.with_any_of(np.flatnonzero(shared))])) >= FEWEST_GROUPS,
        f"{shared.sum():,} of the {len(x):,} rows are copies or near copies of the source's rows{by_name}. "
        "Too few others are left to certify anything; take those rows out of the source or, if rows are "
        f"equal only by chance, {NO_GROUPS}",
    )
    return np.flatnonzero(shared)
