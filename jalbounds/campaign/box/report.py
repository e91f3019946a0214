"""How a campaign on a box stands."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from jalbounds.campaign.box.surrogate import failing_share, least_risk, runs_of
from jalbounds.campaign.report.advice import in_range
from jalbounds.campaign.report.status import Status, Wording, status_of
from jalbounds.campaign.snapshot import Snapshot
from jalbounds.certify import premises
from jalbounds.certify.certificate import Subject
from jalbounds.certify.sentences import at_most
from jalbounds.core.bounds.sequential import ROUNDING


class BoxStatus(Status):
    """In `counts`, `rows` are all runs that were asked for or told, and `skipped` are those that failed."""

    _COUNTS = (
        "{training} runs train the surrogate and {audit} audit it; {open} are open and {skipped} failed."
    )


def box_status(campaign: Snapshot) -> Status:
    """Call it on a snapshot that has advanced."""
    status = status_of(campaign, Wording(_subject, _premises, _advice))
    counts = status.counts | {"rows": len(runs_of(campaign).runs) + len(campaign.open)}
    fields: dict[str, Any] = vars(status) | {
        "counts": counts,
        "groups": None,
        "tolerance": tolerance_of(campaign.shown),
    }
    if campaign.state.goal.tolerance is None:
        # The audit's estimate is of the runs that fail, and not of a tolerance that it has yet to find.
        fields |= {"estimate": None, "interval": None, "within_reach": None}
    return BoxStatus(**fields)


def tolerance_of(now: Snapshot) -> float | None:
    """The goal's. If it has none: the largest error on the rows that the audit needed, rounded up."""
    audit, evidence = now.state.audit, now.evidence
    if now.state.goal.tolerance or not (audit and evidence and evidence.certifies(audit.floor)):
        return now.state.goal.tolerance
    test = evidence.costly
    needed = int(np.argmax(test.capital(audit.floor) >= evidence.nats + ROUNDING))
    errors = [
        now.state.first_answers[row]
        for row, loss in zip(audit.rows[:needed], test.losses, strict=False)
        if not loss
    ]
    return float(at_most(max(map(float, errors), default=0.0)))  # type: ignore[arg-type]


def _subject(now: Snapshot) -> Subject:
    tolerance, outputs = tolerance_of(now), runs_of(now).outputs
    off = f"off by more than {'a tolerance still to be found' if tolerance is None else f'{tolerance:.12g}'}"
    name = now.model.name if now.model else "the model"
    return Subject(
        f"share of misses (a run that fails, or {'any output' if outputs else 'a value'} {off})",
        name,
        "the box",
    )


def _premises(now: Snapshot) -> list[premises.Premise]:
    runs = runs_of(now)
    is_rounded = any(
        (runs.runs[row].point != runs.x[row]).any() for row in now.state.audited if row in runs.runs
    )
    return [
        premises.OF_THE_BOX,
        premises.TRUE_RUNS,
        *[premises.ROUNDED_POINTS] * is_rounded,
        premises.ONE_CAMPAIGN,
    ]


def _advice(now: Snapshot, status: Status) -> str:
    return " ".join([_next_step(now, status), *_notes(now, status)])


def _next_step(now: Snapshot, status: Status) -> str:
    if status.goal is None:
        return "There is no goal yet, so all runs train. Set one to have the model audited."
    goal = f"The goal of {status.goal:g}"
    if status.stop:
        found = f" at a tolerance of {tolerance_of(now):g}. To go on, state a smaller one"
        return f"You can stop: {goal.lower()} is met{'' if now.state.goal.tolerance else found}."
    if status.ended:
        return f"{goal} is not certified, and no more runs can be learned or audited."
    if now.model is None and status.counts["skipped"]:
        return (
            f"All {status.counts['skipped']} runs so far have failed. Check the simulator, or narrow the box."
        )
    if status.more_labels is not None:
        hope = ", if the model learns well" * (not now.evidence)
        return f"{goal} will take roughly {status.more_labels} more runs{hope}{in_range(status)}."
    return f"{goal} looks out of reach{_obstacle(now)}."


def _obstacle(now: Snapshot) -> str:
    if now.model and (failing := failing_share(now, now.model.model)) > now.limit / 2:
        return f": runs fail on about {failing:.0%} of the box, and count as misses. Narrow the box"
    if now.model and least_risk(now) >= now.limit:
        return f": the runs have a noise of about {np.max(now.model.model.noise):.2g}. Raise the tolerance"
    return ". Ease it, or the tolerance"


def _notes(now: Snapshot, status: Status) -> Iterator[str]:
    if now.open_in_audit and not status.stop:
        yield (
            f"The audit waits for {len(now.open_in_audit)} runs, and reads none that come after an open one. "
            "They cannot be skipped or moved; tell one that failed as NaN."
        )
    if now.state.audit and now.state.audit.goal != now.state.goal and not status.stop:
        yield "The audit for the earlier goal is kept until more runs are asked for."
    elif now.state.notice and not (now.evidence and now.evidence.labels):
        yield now.state.notice
