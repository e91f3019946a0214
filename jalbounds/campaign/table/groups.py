"""A loop's groups: found once, kept on record, and changed only in ways that keep its audits honest."""

import numpy as np

from jalbounds.campaign.samples import AuditSample
from jalbounds.campaign.state import first_budget
from jalbounds.campaign.table.directing import set_aside_afresh
from jalbounds.campaign.table.loop import Loop
from jalbounds.core.checks import require
from jalbounds.data.features.columns import read_column
from jalbounds.data.groups.partition import Groups
from jalbounds.data.groups.search import stated_column


def state_groups(loop: Loop, column: str) -> None:
    """From `--group`. An empty name says that the rows are independent."""
    if not column:
        return _change(loop, Groups.of_single_rows(len(loop.table), stated=True))
    position = loop.table.find(column)
    require(
        position != loop.position,
        "--group names the target column; name the column that says whose row it is",
    )
    return _change(loop, stated_column(read_column(loop.table, position)))


def search_again(loop: Loop) -> None:
    """With fewer columns or other embeddings, more rows may be copies."""
    if not loop.groups.stated:
        _change(loop, loop.groups.joined(loop.search_groups()))


def _change(loop: Loop, new: Groups) -> None:
    record, state, old = loop.record, loop.record.campaign, loop.groups
    if not state.reserve.rows:
        return loop.set_groups(new)
    is_spent = record.labels or state.released or set(state.audited) & set(state.first_answers)
    if not (is_spent or np.array_equal(old.codes, new.codes)):
        # No label has been spent on these rows, so they can be set aside afresh.
        loop.change(reserve=AuditSample(), audit=None, asked=record.draws.rows.tolist())
        if state.audit and state.audits == 1:
            # The only audit has no answer. One that has ended may have read labels typed into the table.
            loop.change(audits=0, budget=first_budget(record.earlier_checks))
        loop.set_groups(new)
        return set_aside_afresh(loop, min(len(state.reserve.rows), new.count // 2) if state.by_hand else None)
    drawn = old if old.drawn_by is None else Groups.of(old.drawn_by, "the groups that rows were set aside by")
    if not np.array_equal(drawn.codes, new.codes):
        new = new.joined(drawn)
        require(
            new.count < drawn.count,
            f"rows were set aside by {drawn.count:,} groups, so those cannot be made smaller now. Hand in "
            "any labels without --group, run `jalbounds export`, and begin a new loop on the export with "
            "--group",
        )
    return loop.set_groups(new.found_late(drawn.codes))
