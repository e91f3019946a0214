"""A loop's groups: found once, kept on record, and changed only in ways that keep its audits honest."""

import numpy as np

from jalbounds.campaign.loop.stored_campaign import begin_campaign
from jalbounds.campaign.loop.study import Study
from jalbounds.core.checks import require
from jalbounds.data.features.columns import read_column
from jalbounds.data.groups.partition import Groups
from jalbounds.data.groups.search import stated_column


def state_groups(study: Study, column: str) -> None:
    """From `--group`. An empty name says that the rows are independent."""
    if not column:
        return _change(study, Groups.of_single_rows(len(study.table), stated=True))
    position = study.table.find(column)
    require(
        position != study.position,
        "--group names the target column; name the column that says whose row it is",
    )
    return _change(study, stated_column(read_column(study.table, position)))


def search_again(study: Study) -> None:
    """With fewer columns or other embeddings, more rows may be copies."""
    if not study.groups.stated:
        _change(study, study.groups.joined(study.search_groups()))


def _change(study: Study, new: Groups) -> None:
    record, course, audit, old = study.record, study.record.campaign, study.record.audit, study.groups
    if course and not (record.labels or course.released or set(course.audited) & set(course.first)):
        # No label has been spent, so the rows can be set aside afresh.
        if not np.array_equal(old.codes, new.codes):
            record.campaign = None
            study.set_groups(new)
            return begin_campaign(study, course.delta, course.seed - study.checks)
    elif not (course or (audit and audit.by_group)):
        return study.set_groups(new)
    drawn = old if old.drawn_by is None else Groups.of(old.drawn_by, "the groups that rows were set aside by")
    if not np.array_equal(drawn.codes, new.codes):
        new = new.joined(drawn)
        require(
            new.count < drawn.count,
            f"rows were set aside by {drawn.count:,} groups, so those cannot be made smaller now. Hand in "
            "any labels without --group, run `jalbounds export`, and begin a new loop on the export with "
            "--group",
        )
    return study.set_groups(new.found_late(drawn.codes))
