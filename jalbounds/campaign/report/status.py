"""How a campaign stands, in numbers and in words."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from jalbounds.campaign import costs, hope
from jalbounds.campaign.report.advice import advice_on
from jalbounds.campaign.report.claims import premises_of, subject_of
from jalbounds.campaign.report.forecast import NONE_NEEDED, Forecast, forecast_of
from jalbounds.campaign.report.intervals import by_class, in_words, risk_interval
from jalbounds.campaign.report.source import on_source, source_fields
from jalbounds.campaign.skill import constant_on_audit
from jalbounds.campaign.snapshot import Snapshot
from jalbounds.certify import premises
from jalbounds.certify.certificate import Certificate, Subject
from jalbounds.certify.sentences import at_least, at_most, confidence_level, listed, plain_fields
from jalbounds.certify.views import bullets, element, folded, html_table, notebook_view
from jalbounds.core.tasks import CLASSIFICATION
from jalbounds.core.terms.terms import Terms

_AFFORDABLE_AUDIT, _FEWEST_FOR_A_CONSTANT, _SHOWN_CLASSES = 300, 30, 5


@dataclasses.dataclass(frozen=True)
class Status:
    """What `Campaign.status` returns. `str()` explains it."""

    stop: bool
    """Whether the goal is certified."""
    bound: float
    """An upper bound on an error, or a lower one on a score. The rule tests no further than the goal."""
    guarantee: str
    vacuous: bool
    """Whether the bound shows the model to be no better than a constant answer."""
    subject: str
    assumptions: tuple[str, ...]
    delta: float
    """The chance that any bound which the campaign ever states is false."""
    metric: str
    goal: float | None
    estimate: float | None
    """From the running audit or, without one, from the model's own probabilities. It is no bound."""
    counts: dict[str, int]
    """`rows`; `training` and `audit` labels; `open` and `skipped` rows."""
    groups: int | None
    """How many groups the rows form; None if each stands alone."""
    more_labels: int | None
    """Roughly how many more the goal will take; None if it looks out of reach."""
    out_of_reach: bool
    within_reach: float | None
    """A goal that the present model could be expected to meet, with a few hundred audit labels."""
    ended: bool
    """Whether nothing is left to ask."""
    doubted: tuple[int, ...]
    """The rows whose training labels the other labels contradict most."""
    advice: str
    tolerance: float | None = None
    """The error beyond which a quantity counts as missed: yours, or the one that was certified for a box."""
    source: dict[str, Any] | None = None
    """A source's `rows`, how many are `shared`, its `distance`, also by `columns`, and the `trust` in it."""
    scope: str = "new"
    interval: tuple[float, float] | None = None
    """Both ends of a 95% interval around the estimate. It is no bound either."""
    classes: dict[str, Any] = dataclasses.field(default_factory=dict)
    """For each class its `recall` and `precision`, each as an `estimate` with its `low` and `high` end."""
    more_labels_range: tuple[int, int] | None = None
    """The labels that the goal takes lie in this range about three times in four."""
    is_score: bool = dataclasses.field(default=False, repr=False)
    in_full: bool = dataclasses.field(default=False, repr=False)
    """Whether `str()` gives even a vacuous bound, and the assumptions before the end."""
    _COUNTS: ClassVar[str] = (
        "{training} of {rows} rows are labelled for training and {audit} for the audit; {open} are open "
        "and {skipped} skipped."
    )

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON."""
        return plain_fields(self)

    def __str__(self) -> str:
        lines = [self.counts_in_words, *([on_source(self.source)] if self.source else []), self.claim()]
        if (self.ended and not self.vacuous) or self.in_full:
            lines += listed("It assumes:", self.assumptions)
        return "\n".join(filter(None, [*lines, *self._on_the_classes(), self.advice]))

    def _repr_html_(self) -> str:
        return notebook_view(
            self.headline,
            *(element("p", text) for text in (self.claim(), self.counts_in_words, self.advice) if text),
            None if self.vacuous else folded("It assumes", bullets(self.assumptions)),
            folded("Estimates for each class", self.class_table()) if self.classes else None,
        )

    @property
    def headline(self) -> str:
        if self.goal is None:
            return "There is no goal yet"
        word = "certified" if self.stop else "not certified" if self.ended else "not certified yet"
        return f"The goal of {self.goal:g} is {word}"

    @property
    def counts_in_words(self) -> str:
        return self._COUNTS.format_map(self.counts)

    def claim(self) -> str:
        """The bound and the estimate, in words. Empty if there is neither."""
        estimate = "" if self.estimate is None else f"{self.estimate:.3g}"
        estimate += " ({:.3g} to {:.3g})".format(*self.interval) if self.interval else ""
        if self.vacuous and not self.in_full:
            return estimate and f"There is no useful bound yet. As an estimate, {self.subject} is {estimate}."
        chance = f"With probability {confidence_level(self.delta)} over the whole campaign,"
        opening = "The formula suggests that" if self.guarantee == "indicative" else chance
        side = f"at least {at_least(self.bound)}" if self.is_score else f"at most {at_most(self.bound)}"
        word = self.guarantee + ", vacuous" * self.vacuous
        return f"{opening} {self.subject} is {side} ({word})." + f" Its estimate is {estimate}." * bool(
            estimate
        )

    def class_table(self) -> Element:
        rows = [
            (name, in_words(one["recall"]), in_words(one["precision"])) for name, one in self.classes.items()
        ]
        return html_table(
            ("class", "recall: its rows that get its label", "precision: those labels that are right"), rows
        )

    def _on_the_classes(self) -> list[str]:
        known = {
            name: one["recall"] for name, one in self.classes.items() if one["recall"]["estimate"] is not None
        }
        worst = sorted(known, key=lambda name: known[name]["estimate"])[:_SHOWN_CLASSES]
        each = ", ".join(f"{name!r} {in_words(known[name])}" for name in worst)
        which = (
            "each class" if len(worst) == len(known) else f"the {len(worst)} hardest of {len(known)} classes"
        )
        return [f"As an estimate, the share that is labelled right of {which}: {each}."] * (len(known) > 1)


class Wording(NamedTuple):
    """What is said of a kind of population."""

    subject: Callable[[Snapshot], Subject]
    premises: Callable[[Snapshot], list[premises.Premise]]
    advice: Callable[[Snapshot, Status], str]


_OF_A_TABLE = Wording(subject_of, premises_of, advice_on)


def status_of(campaign: Snapshot, wording: Wording = _OF_A_TABLE) -> Status:
    """Call it on a snapshot that has advanced."""
    now = campaign.shown
    state, evidence, skill = now.state, now.evidence, now.skill
    goal, scale, is_met = state.goal, now.estimate.scale, now.is_met
    audited = evidence is not None and evidence.labels > 0 and not now.lacks_a_class()
    risk = evidence.bound if evidence and audited else 1.0
    risk = min(risk, now.limit) if skill else risk
    assumed = wording.premises(now) if audited else [premises.NO_AUDIT]
    words = Certificate(Terms(risk, 0.0, 0.0, 0.0), tuple(assumed), {}, 1.0, wording.subject(now)).in_words()
    estimate = evidence.estimate if evidence and not math.isnan(evidence.estimate) else now.risk
    if state.by_hand and not (evidence and now.has_audit_labels):
        estimate = now.estimate.risk
    has_estimate = state.estimate and not now.is_stale and (audited or now.trainer.learns)
    counts = _counts(campaign)
    ended = now.is_settled or hope.is_hopeless(now) or not (_has_rows_left(now) or counts["open"])
    is_planned = goal.level is not None and not state.by_hand
    more = NONE_NEEDED if is_met else None if ended or goal.level is None else forecast_of(now)
    low, high = sorted(goal.shown(end, scale) for end in risk_interval(now, estimate))
    status = Status(
        stop=is_met and words["guarantee"] == "certified",
        bound=goal.shown(risk, scale) if risk < 1 or goal.largest_loss else math.inf,
        vacuous=not is_met and (skill is not None or risk >= _risk_of_a_constant(now)),
        estimate=goal.shown(estimate, scale) if has_estimate else None,
        counts=counts,
        interval=(low, high) if has_estimate else None,
        classes=by_class(now) if has_estimate else {},
        out_of_reach=is_planned and more is None and skill is None,
        within_reach=_within_reach(now, risk) if is_planned and has_estimate and not skill else None,
        ended=ended,
        in_full=state.by_hand and audited and now.has_audit_labels,
        **shared_fields(now, more),
        **words,
    )
    return dataclasses.replace(status, advice=wording.advice(now, status))


def shared_fields(now: Snapshot, forecast: Forecast | None) -> dict[str, Any]:
    """Those of a `Status` that every scope fills in alike. The advice comes last, since it needs the rest."""
    goal, groups = now.state.goal, now.population.groups
    return {
        "delta": now.state.delta,
        "metric": goal.metric_name,
        "goal": goal.level,
        "scope": goal.scope,
        "tolerance": goal.tolerance,
        "is_score": goal.metric.is_score,
        "groups": groups.count if groups else None,
        "source": source_fields(now),
        "more_labels": forecast and forecast.labels,
        "more_labels_range": forecast and forecast.ends,
        "doubted": tuple(now.estimate.doubted),
        "advice": "",
    }


def _counts(now: Snapshot) -> dict[str, int]:
    answers = now.answers
    return {
        "rows": int(now.population.present.sum()),
        "training": len(now.training),
        "audit": int(answers.labelled[now.withheld].sum()),
        "open": len(now.open),
        "skipped": int((answers.skipped & ~answers.labelled).sum()),
    }


def _has_rows_left(now: Snapshot) -> bool:
    state = now.state
    if now.ahead or state.audit is None:
        return bool(now.ahead) or now.trainable > 0
    # An audit that ends hands its rows over to training.
    may_end = state.by_hand or now.table_change or not (now.evidence and state.audit.goal == state.goal)
    return bool(may_end) and not now.answers.answered.all()


def _risk_of_a_constant(now: Snapshot) -> float:
    """That of the best constant answer, as far as it is known."""
    metric, audit = now.state.goal.metric, now.state.audit
    constant = constant_on_audit(audit, now.answers) if audit and now.evidence else None
    if constant and len(constant.gains) >= _FEWEST_FOR_A_CONSTANT:
        return min(constant.error / now.estimate.scale, 1.0)
    return (
        1.0 if metric.is_score or metric.task != CLASSIFICATION else 1 - 1 / max(len(now.estimate.classes), 2)
    )


def _within_reach(now: Snapshot, bound: float) -> float | None:
    goal, nats = now.state.goal, costs.nats_needed(now.state.budget, now.state.delta)
    risk = (
        float(np.fmax(now.risk, now.evidence.estimate))
        if hope.is_hopeless(now) and now.evidence
        else now.risk
    )
    reach = min(now.cost_model.within_reach(risk, nats, _AFFORDABLE_AUDIT), bound)
    rounded = at_least if goal.metric.is_score else at_most
    return (
        float(rounded(goal.shown(reach, now.estimate.scale), 2)) if reach < _risk_of_a_constant(now) else None
    )
