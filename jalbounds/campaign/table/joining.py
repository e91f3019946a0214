"""Open a loop on its table as that is now, and take in the rows that have joined it."""

from collections.abc import Callable

import numpy as np

from jalbounds.campaign.growth import grown_groups, grown_state
from jalbounds.campaign.storage.file import RecordFile
from jalbounds.campaign.storage.record import Record, StoredGroups
from jalbounds.campaign.table.following import change_in, in_loop_order, read_columns
from jalbounds.campaign.table.loop import Loop
from jalbounds.campaign.table.source import compare_again
from jalbounds.core.checks import warn
from jalbounds.data.features.columns import read_column
from jalbounds.data.files.table import Table
from jalbounds.data.groups.partition import Groups
from jalbounds.data.groups.search import stated_column

_OUTGROWN = 4
"""The rows that a loop began with shape its features, until it has so many times as many."""


def reopened(table: Table, record: Record, file: RecordFile, migrate: Callable[[Loop], None]) -> Loop:
    """`migrate` is given the loop with just the rows that its record knows."""
    columns = read_columns(table, record)
    if (change := change_in(list(columns.values()), len(table), record)) is None:
        record.deleted = None
        migrate(loop := Loop(table, columns, record, file, in_loop=True))
        return loop
    whole = in_loop_order(table, columns, record, file, change)
    known = whole.take(np.arange(record.rows))
    migrate(loop := Loop(known, read_columns(known, record), record, file, in_loop=True))
    if len(whole) > record.rows:
        loop = _grown(loop, whole)
    if change_in(loop.columns, len(whole), record):
        loop.renew_fingerprints()
    return loop


def _grown(before: Loop, table: Table) -> Loop:
    record, count = before.record, before.record.rows
    old, state = before.groups, record.campaign
    warn(f"{len(table) - count:,} new row(s) of {table.path} have joined the loop")
    record.rows, record.first_rows = len(table), record.first_rows or count
    if len(table) > _OUTGROWN * record.first_rows:
        record.first_rows = len(table)
    # Until the groups are known, the new rows stand alone.
    record.groups = StoredGroups.of(grown_groups(old, Groups.of_single_rows(len(table))))
    loop = Loop(table, read_columns(table, record), record, before.file, in_loop=True)
    if old.stated:
        found = stated_column(read_column(table, table.find(old.column))) if old.column else loop.groups
    else:
        found = loop.search_groups()
    groups = grown_groups(old, found)
    record.campaign = grown_state(state, old, groups, loop.labelled)
    loop.set_groups(groups)
    compare_again(loop)
    return loop
