"""A goal's scope chooses the rule and the status: for new rows, or for one table's final labels."""

from collections.abc import Callable
from typing import NamedTuple

from jalbounds.campaign import rule
from jalbounds.campaign.finishing import rule as finishing
from jalbounds.campaign.finishing.report import table_status
from jalbounds.campaign.report.status import Status, status_of
from jalbounds.campaign.snapshot import Snapshot
from jalbounds.core.checks import require


class ScopeRule(NamedTuple):
    advance: Callable[[Snapshot], Snapshot]
    """Takes in what has changed. The other two need a snapshot that has advanced."""
    ask: Callable[..., tuple[Snapshot, list[int]]]
    status: Callable[[Snapshot], Status]


_RULES = {
    "new": ScopeRule(rule.advance, rule.ask, status_of),
    "table": ScopeRule(finishing.advance, finishing.ask, table_status),
}


def rule_of(now: Snapshot) -> ScopeRule:
    return _RULES[now.state.goal.scope]


def check_scope_change(old: str, new: str) -> None:
    require(
        old == new or new == "table",
        "the scope cannot go back from table to new, since no rows are set aside any more. Begin a new loop "
        "on an export (in Python, a new Campaign with these labels)",
    )
