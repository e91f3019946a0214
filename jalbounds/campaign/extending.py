"""Add rows to a campaign in memory."""

import dataclasses
import zlib
from typing import Any

import numpy as np
import scipy.sparse

from jalbounds.campaign.growth import grown_groups
from jalbounds.campaign.population import Population
from jalbounds.core.checks import require
from jalbounds.data.arrays import TableLike, count_rows
from jalbounds.data.features.dates import row_dates
from jalbounds.data.frames import columns_of
from jalbounds.data.groups.identifiers import names_a_person
from jalbounds.data.groups.overlap import in_source, names_of
from jalbounds.data.groups.partition import Groups
from jalbounds.data.groups.search import columns_and_index, find_in_matrix, group_keys, groups_of
from jalbounds.data.labels.classes import label_key

_STATED = ""
"""The name under which the entries of a `groups=` argument are kept."""


def identifiers_of(X: TableLike, groups: Any, column: str | None) -> dict[str, np.ndarray]:
    """By column, a number for what each row's cell says, by which later rows can join its group."""
    if groups is not None and not isinstance(groups, str | int):
        names, codes = np.unique(group_keys(groups, count_rows(X)), return_inverse=True)
        return {_STATED: np.array([zlib.crc32(label_key(name).encode()) for name in names], float)[codes]}
    return {
        one.name: np.where(one.gaps, np.nan, names_of(one))
        for one in columns_and_index(X)
        if one.name == column or (groups is None and names_a_person(one))
    }


def extended(population: Population, X: TableLike, groups: TableLike | None) -> Population:
    """With the rows of `X` at its end. They get their features as the first rows did."""
    more, count = population.encoding.checked(X, allow_mismatch=True), len(population)
    x = np.concatenate([population.x, more.astype(population.x.dtype)])
    identifiers, dates, shared = _all_identifiers(population, X, groups), population.dates, population.shared
    joined = grown_groups(population.groups, _links(population.groups, X, x, identifiers))
    if dates is not None:
        new = row_dates(columns_of(X))
        dates = np.append(dates, np.full(len(more), np.nan) if new is None else new)
    if population.source:
        copied = in_source(more, population.source.read().x, joined.among(np.arange(count, len(x))))
        shared = [*(shared or ()), *(count + np.flatnonzero(copied)).tolist()]
    return dataclasses.replace(
        population, x=x, groups=joined, dates=dates, shared=shared, identifiers=identifiers
    )


def _all_identifiers(population: Population, X: TableLike, groups: TableLike | None) -> dict[str, np.ndarray]:
    """Those of the old rows, and then those of the rows of `X`."""
    old, known, count = population.groups, population.identifiers or {}, count_rows(X)
    total = len(population) + count
    if groups is not None and count_rows(groups) == total:
        return identifiers_of(groups, groups, None)
    is_stated = _STATED in known or (old.stated and bool(old) and old.column is None)
    needed, new = _STATED if is_stated else old.column, identifiers_of(X, groups, old.column)
    of_all = f"pass groups with one entry for each of all {total} rows"
    require(is_stated or groups is None, f"this campaign was not given groups row by row; {of_all}")
    if needed is not None:
        require(needed in known, f"this campaign's file does not hold the names of its groups; {of_all}")
        require(
            needed in new,
            f"the new rows need the column {needed!r}, which names the groups"
            if needed
            else "this campaign has groups; pass those of the new rows",
        )
    return {name: np.append(one, new.get(name, np.full(count, np.nan))) for name, one in known.items()}


def _links(old: Groups, X: TableLike, x: np.ndarray, identifiers: dict[str, np.ndarray]) -> Groups:
    """The groups of all rows, whose features are `x`, as far as the new ones in `X` show them."""
    found, count = Groups.of_single_rows(len(x)), len(old.codes)
    for name, keys in identifiers.items():
        # Any other person's column counts only if it did not repeat before, and so may just have begun to.
        if name in (_STATED, old.column) or not Groups.of(keys[:count], name, alone=np.isnan(keys[:count])):
            basis = f"rows with the same {name!r}" if name else "rows with the same entry in groups"
            found = found.joined(Groups.of(keys, basis, alone=np.isnan(keys)))
    if old.stated:
        return found
    own = groups_of(X, None)
    return found.joined(Groups.of(np.append(-1 - np.arange(count), own.codes), own.basis)).joined(
        find_in_matrix(x)
    )


def stacked(X: TableLike, more: TableLike) -> TableLike:
    """The user's own rows and then `more`, in the type of the first, for their estimator."""
    if scipy.sparse.issparse(X):
        return scipy.sparse.vstack([X, more])
    if isinstance(X, list | tuple):
        return [*X, *more]
    if isinstance(X, np.ndarray):
        return np.concatenate([X, more])
    require(
        type(more) is type(X), f"your estimator takes a {type(X).__name__}, so the new rows must be one too"
    )
    if hasattr(X, "iloc"):
        import pandas

        return pandas.concat([X, more])
    return X.vstack(more) if hasattr(X, "vstack") else np.concatenate([X, more])
