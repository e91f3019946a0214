"""How a loop stands: its labels, its model's error, and whether to stop."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from jalbounds.campaign.loop.audits import check_model
from jalbounds.campaign.loop.models import Predictor, basis_of, own_model
from jalbounds.campaign.loop.stored_campaign import StoredCampaign
from jalbounds.campaign.loop.study import Study
from jalbounds.campaign.status import Status, counted, status_of
from jalbounds.certify import premises
from jalbounds.certify.audit import Audit
from jalbounds.certify.certificate import METRICS
from jalbounds.core.bounds.audit import audit_bound


@dataclasses.dataclass(frozen=True)
class Standing:
    """`str()` says it in words, with what to do next."""

    counts: dict[str, int]
    design: str | None
    task: str | None
    estimate: float | None
    """From the audit if it has labels, else from the training rows."""
    audit: Audit | None
    advice: str
    doubted: dict[int, str]
    """The training labels that the others contradict most."""
    status: Status | None = None
    """If the loop is a campaign."""

    @property
    def stop(self) -> bool:
        return bool(self.audit and self.audit.stop)

    def to_dict(self) -> dict[str, Any]:
        """Without a campaign, its own keys hold what the audit knows of them."""
        audit = self.audit.to_dict() if self.audit else {}
        fields = {field.name: audit.get(field.name) for field in dataclasses.fields(Status) if field.repr}
        return (self.status.to_dict() if self.status else fields) | {
            "counts": self.counts,
            "design": self.design or "unknown",
            "task": self.task,
            "estimate": self.estimate,
            "audit": audit or None,
            "stop": self.stop,
            "doubted": list(self.doubted),
        }

    def __str__(self) -> str:
        listed = ", ".join(f"{row} ({label})" for row, label in self.doubted.items())
        doubts = bool(listed) * (
            f"\nThe model doubts most the labels of these data rows, counted from 0: {listed}. "
            "To see and correct them, run `jalbounds status --sheet`."
        )
        return str(self.status or self._of_audits()) + doubts

    def _of_audits(self) -> str:
        lines = [counted(self.counts)]
        if self.audit:
            lines += [str(self.audit)]
            if not self.audit.advice:
                lines.append("To be told when to stop, state an error to reach: `jalbounds status --goal`.")
            return "\n".join(lines)
        if self.estimate is not None:
            lines.append(
                f"The model's cross-validated {METRICS[str(self.task)]} is {self.estimate:.3g}. "
                "That is no guarantee: picked rows are often harder than the rest."
            )
        if self.advice:
            return "\n".join([*lines, self.advice])
        lines.append(
            "Whether you can stop is not known yet. That takes audit labels: `jalbounds audit --sheet`."
            if self.counts["training"]
            else "The loop has no model yet. Label rows from `jalbounds query --sheet`, "
            "or judge your own with `jalbounds audit --predictions`."
        )
        return "\n".join(lines)


def standing(study: Study) -> Standing:
    """Train the loop's model and check it. A new check is saved first, since it spends a share of δ."""
    if study.record.campaign:
        return of_campaign(StoredCampaign.open(study))
    record, model = study.record, own_model(study)
    # An audit drawn for the user's own model keeps its first and largest share of δ for that model.
    waiting = study.labelled[study.in_audit].any() and bool(record.blind_models) and not record.checks
    audit = check_model(study, model) if model and not waiting else None
    advice = "Now bound your own model's error with `jalbounds audit --predictions`." if waiting else ""
    if study.in_loop:
        record.fit = (basis_of(study), model.digest) if model else None
        study.save()
    counts = {
        "rows": len(study.table),
        "training": int(study.for_training.sum()),
        "audit": int((study.labelled & study.in_audit).sum()),
        "open": len(study.still_open(study.picked + (record.audit.asked if record.audit else []))),
        "skipped": int((study.mask(record.skipped) & ~study.labelled).sum()),
    }
    estimate = audit.estimate if audit else model.left_out_error if model else None
    doubted = _labels(study, model.doubted if model else ())
    return Standing(counts, study.design, study.task, estimate, audit, advice, doubted)


def of_campaign(campaign: StoredCampaign) -> Standing:
    """Save it, and say how it stands."""
    campaign.save()
    study, status, shown = campaign.study, status_of(campaign.pilot), campaign.pilot.shown
    audit = None
    if (reading := shown.reading) and reading.labels:
        shared = ("bound", "subject", "estimate", "delta", "guarantee", "assumptions", "vacuous", "stop")
        audit = Audit(
            **{name: getattr(status, name) for name in (*shared, "more_labels", "advice")},
            bound_on_unused=status.bound,
            labels=int(study.labelled[shown.course.audited].sum()),
            method="anytime",
            target=status.goal,
            total_delta=status.delta,
        )
    doubted = _labels(study, status.doubted)
    return Standing(
        status.counts, study.design, study.record.task, status.estimate, audit, "", doubted, status
    )


def of_a_bystander(study: Study, model: Predictor, delta: float) -> Audit:
    """A look at another model, on the rows of a campaign's audit. No share of δ is left to pay for it."""
    assert study.record.campaign
    rows = [row for row in study.record.campaign.audited if study.labelled[row]]
    losses = model.losses(rows, study.labels[rows])
    largest = max(study.record.max_loss or 0.0, float(losses.max())) if model.task == "regression" else 1.0
    bound = audit_bound(losses, delta=delta, max_loss=largest or 1.0, method="anytime")
    subject = f"the {METRICS[model.task]} of {model.name} on rows like the audit's"
    words = premises.BYSTANDER.allows, (str(premises.BYSTANDER),), bound >= largest
    advice = "To certify this model, run `jalbounds next --predictions`."
    figures = bound, subject, float(np.mean(losses)), bound, len(rows), delta, "anytime"
    return Audit(*figures, *words, study.record.goal, False, None, delta, advice)


def _labels(study: Study, rows: Sequence[int]) -> dict[int, str]:
    return {row: str(study.texts[row]) for row in rows if study.for_training[row]}
