"""A loop's status, as the commands print it."""

from typing import Any

from jalbounds.campaign.report.status import Status
from jalbounds.campaign.scopes import rule_of
from jalbounds.campaign.snapshot import Snapshot
from jalbounds.campaign.table.loop import Loop


def report_on(loop: Loop, now: Snapshot) -> tuple[dict[str, Any], str]:
    """As JSON's keys, and as text."""
    status, training = rule_of(now).status(now), loop.for_training
    doubted = [row for row in status.doubted if training[row] and now.population.present[row]]
    fields = {"design": loop.design or "unknown", "task": now.state.goal.task, "doubted": loop.named(doubted)}
    listed = ", ".join(
        f"{name} ({loop.texts[row]})" for name, row in zip(loop.named(doubted), doubted, strict=True)
    )
    doubts = bool(doubted) * (
        f"\nThe model doubts most the labels of these data rows, counted from 0: {listed}. "
        "To see and correct them, run `jalbounds status --sheet`."
    )
    return status.to_dict() | fields | {"audit": _audit(now.shown, status)}, f"{status}{doubts}"


def _audit(now: Snapshot, status: Status) -> dict[str, Any] | None:
    """None until an audit of the model has a label."""
    audit = now.state.audit
    if not (audit and now.evidence and now.has_audit_labels):
        return None
    shared = (
        "bound",
        "subject",
        "estimate",
        "guarantee",
        "assumptions",
        "vacuous",
        "stop",
        "more_labels",
        "advice",
    )
    return {key: getattr(status, key) for key in shared} | {
        "bound_on_unused": status.bound,
        "labels": int((now.answers.labelled & now.withheld)[audit.rows].sum()),
        "method": "anytime",
        "delta": audit.model_share * status.delta,
        "total_delta": status.delta,
        "target": status.goal,
    }
