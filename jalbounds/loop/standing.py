"""How a loop stands: its labels, its model's error, and whether to stop."""

import dataclasses
from typing import Any

from jalbounds.certify.audit import Audit
from jalbounds.certify.certificate import METRICS
from jalbounds.loop.audits import check_model
from jalbounds.loop.models import own_model
from jalbounds.loop.study import Study


@dataclasses.dataclass(frozen=True)
class Standing:
    """`str()` says it in words, with what to do next."""

    counts: dict[str, int]
    design: str | None
    task: str | None
    estimate: float | None
    """From the audit if it has labels, else from cross-validation on the training rows."""
    audit: Audit | None
    advice: str

    def to_dict(self) -> dict[str, Any]:
        return {
            "counts": self.counts,
            "design": self.design or "unknown",
            "task": self.task,
            "estimate": self.estimate,
            "audit": self.audit.to_dict() if self.audit else None,
            "stop": bool(self.audit and self.audit.stop),
        }

    def __str__(self) -> str:
        counts = self.counts
        lines = [
            f"{counts['training']} of {counts['rows']} rows are labelled for training and "
            f"{counts['audit']} for the audit; {counts['open']} are open and {counts['skipped']} skipped."
        ]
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
            if counts["training"]
            else "The loop has no model yet. Label rows from `jalbounds query --sheet`, "
            "or judge your own with `jalbounds audit --predictions`."
        )
        return "\n".join(lines)


def standing(study: Study) -> Standing:
    """Train the loop's model and check it. A new check is saved first, since it spends a share of δ."""
    record, model = study.record, own_model(study)
    # An audit drawn for the user's own model keeps its first and largest share of δ for that model.
    waiting = study.labelled[study.in_audit].any() and bool(record.blind_models) and not record.checks
    audit = check_model(study, model) if model and not waiting else None
    advice = "Now bound your own model's error with `jalbounds audit --predictions`." if waiting else ""
    if study.in_loop:
        study.save()
    counts = {
        "rows": len(study.table),
        "training": int(study.for_training.sum()),
        "audit": int((study.labelled & study.in_audit).sum()),
        "open": len(study.still_open(study.picked + (record.audit.asked if record.audit else []))),
        "skipped": int((study.mask(record.skipped) & ~study.labelled).sum()),
    }
    estimate = audit.estimate if audit else model.left_out_error if model else None
    return Standing(counts, study.design, study.task, estimate, audit, advice)
