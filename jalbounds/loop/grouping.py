"""A loop's groups: found once, kept on record, and changed only in ways that keep its audits honest."""

import numpy as np

from jalbounds.checks import require
from jalbounds.groups.partition import Groups
from jalbounds.groups.search import stated_column
from jalbounds.loop.study import Study
from jalbounds.tables.columns import read_column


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
    record, course = study.record, study.record.campaign
    untouched = course and not (record.labels or course.trial or course.released)
    if untouched and not np.array_equal(study.groups.codes, new.codes):
        # No label has been spent, so the rows can be set aside afresh.
        record.campaign = None
    if record.campaign is None and record.audit is None:
        return study.set_groups(new)
    old = study.groups
    if np.array_equal(old.codes, new.codes):
        return study.set_groups(new if old.split else new.found_late())
    if old.split if record.campaign else record.audit and record.audit.by_group:
        new = new.joined(old)
        require(
            new.count < old.count,
            f"{old}, and rows were set aside by those, so they cannot be made smaller now. Hand in any "
            "labels without --group, run `jalbounds export`, and begin a new loop on the export",
        )
    if record.audit:
        record.audit.by_group = False
    return study.set_groups(new.found_late())
