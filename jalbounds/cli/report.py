"""A loop's status, as the commands print it."""

from typing import Any

from jalbounds.campaign.report.status import Status, status_of
from jalbounds.campaign.snapshot import Snapshot
from jalbounds.campaign.table.loop import Loop


def report_on(loop: Loop, now: Snapshot) -> tuple[dict[str, Any], str]:
    """As JSON's keys, and as text."""
    status, training = status_of(now), loop.for_training
    doubted = [row for row in status.doubted if training[row]]
    fields = {"design": loop.design or "unknown", "task": now.state.goal.task, "doubted": doubted}
    listed = ", ".join(f"{row} ({loop.texts[row]})" for row in doubted)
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
