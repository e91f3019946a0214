"""How a campaign stands, in numbers and in words."""

import dataclasses
import math
from typing import Any

import numpy as np

from jalbounds.campaign import plan
from jalbounds.campaign.advice import advice_on
from jalbounds.campaign.claims import premises_of, subject_of
from jalbounds.campaign.contenders import Fixed
from jalbounds.campaign.situation import Situation
from jalbounds.campaign.skill import Skill, constant_on_audit
from jalbounds.certify import premises
from jalbounds.certify.certificate import Certificate
from jalbounds.certify.sentences import at_least, at_most, confidence_level, listed, plain_fields
from jalbounds.core.terms.terms import Terms

_AFFORDABLE_AUDIT, _FEWEST_FOR_A_CONSTANT = 300, 30


@dataclasses.dataclass(frozen=True)
class Status:
    """What `Campaign.status` returns. `str()` explains it."""

    stop: bool
    """Whether the goal is certified."""
    bound: float
    """An upper bound on an error, or a lower one on recall, precision or F1. It never passes the goal."""
    guarantee: str
    vacuous: bool
    """Whether the bound shows the model to be no better than a constant answer."""
    subject: str
    assumptions: tuple[str, ...]
    delta: float
    """The chance that any bound which the campaign ever states is false."""
    metric: str
    goal: float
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
    is_score: bool = dataclasses.field(default=False, repr=False)

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON."""
        return plain_fields(self)

    def __str__(self) -> str:
        lines = [counted(self.counts)]
        estimate = "" if self.estimate is None else f"{self.estimate:.3g}"
        if not self.vacuous:
            chance = f"With probability {confidence_level(self.delta)} over the whole campaign,"
            opening = "The formula suggests that" if self.guarantee == "indicative" else chance
            side = f"at least {at_least(self.bound)}" if self.is_score else f"at most {at_most(self.bound)}"
            lines.append(
                f"{opening} {self.subject} is {side} ({self.guarantee}). Its estimate is {estimate}."
            )
            lines += listed("It assumes:", self.assumptions) if self.ended else []
        elif estimate:
            lines.append(f"There is no useful bound yet. As an estimate, {self.subject} is {estimate}.")
        return "\n".join([*lines, self.advice])


def counted(counts: dict[str, int]) -> str:
    return (
        f"{counts['training']} of {counts['rows']} rows are labelled for training and "
        f"{counts['audit']} for the audit; {counts['open']} are open and {counts['skipped']} skipped."
    )


def status_of(whole: Situation) -> Status:
    """Call it once a `Pilot` has advanced."""
    now = whole.shown
    course, reading, skill = now.course, now.reading, now.skill
    goal, scale = course.goal, now.appraisal.scale
    audited = reading is not None and reading.labels > 0 and not now.lacks_a_class()
    risk = reading.bound if reading and audited else 1.0
    if skill:
        risk = min(risk, goal.limit(scale))
    bound = goal.shown(risk, scale)
    if goal.task == "regression" and risk == 1 and not goal.max_loss:
        bound = math.inf
    assumed = premises_of(now) if audited else [premises.NO_AUDIT]
    words = Certificate(Terms(risk, 0.0, 0.0, 0.0), tuple(assumed), {}, 1.0, subject_of(now)).in_words()
    estimate = reading.estimate if reading and not math.isnan(reading.estimate) else now.risk
    known = course.appraisal and not now.is_stale and (audited or not isinstance(now.outsider, Fixed))
    met, counts = skill is Skill.SHOWN, _counts(whole)
    runs = reading and course.trial and course.trial.goal == goal
    # An audit that no longer fits hands its rows over to training, once more are asked for.
    left = bool(now.ahead) or (
        len(now.trainable) > 0 if course.trial is None else not (runs or now.told.answered.all())
    )
    ended = skill in (Skill.SHOWN, Skill.NONE) or not (left or counts["open"])
    more = 0 if met else None if ended else _more_labels(now)
    status = Status(
        stop=met and words["guarantee"] == "certified",
        bound=bound,
        vacuous=not met and (skill is not None or risk >= _of_a_constant(now)),
        delta=course.delta,
        metric=goal.metric,
        goal=goal.level,
        estimate=goal.shown(estimate, scale) if known else None,
        counts=counts,
        groups=now.groups.count if now.groups else None,
        more_labels=more,
        out_of_reach=more is None and skill is None,
        within_reach=None if skill or not known else _within_reach(now, risk),
        ended=ended,
        doubted=tuple(now.appraisal.doubted),
        advice="",
        is_score=goal.is_score,
        **words,
    )
    return dataclasses.replace(status, advice=advice_on(now, status))


def _counts(now: Situation) -> dict[str, int]:
    told = now.told
    return {
        "rows": len(told.labels),
        "training": len(now.training),
        "audit": int(told.labelled[now.withheld].sum()),
        "open": len(now.open),
        "skipped": int((told.skipped & ~told.labelled).sum()),
    }


def _of_a_constant(now: Situation) -> float:
    """The risk of the best constant answer, as far as it is known."""
    goal, constant = now.course.goal, now.reading and constant_on_audit(now.course, now.told)
    if constant and len(constant.gains) >= _FEWEST_FOR_A_CONSTANT:
        return min(constant.error / now.appraisal.scale, 1.0)
    return 1.0 if goal.is_score or goal.task == "regression" else 1 - 1 / max(len(now.appraisal.classes), 2)


def _more_labels(now: Situation) -> int | None:
    course, prospect, reading, risk = now.course, now.prospect, now.reading, now.risk
    unanswered, nats, first = int(np.count_nonzero(~now.told.answered)), now.nats(course.purse), 0
    if not reading and prospect.learning and (lacking := plan.FEWEST_FOR_TRAINING - prospect.trained) > 0:
        first, risk = min(int(lacking), prospect.trainable), min(risk, plan.HOPE * prospect.limit)
        prospect = dataclasses.replace(prospect, trained=prospect.trained + first)
    runs = reading and course.trial and (course.trial.goal == course.goal or now.skill)
    labels = (
        float(prospect.audit_labels(risk, reading.nats - reading.earned)) if reading and runs else math.inf
    )
    if reading and reading.too_few and reading.waits_for_unlabelled(now.limit):
        labels = reading.too_few.rows - len(reading.too_few.losses)
    for learning in (prospect.learning, plan.FAST_LEARNING * bool(prospect.learning)):
        if labels == math.inf:
            labels = first + dataclasses.replace(prospect, learning=learning).best(risk, nats)[0]
    return None if labels == math.inf else min(10 * math.ceil(max(labels, 1) / 10), unanswered)


def _within_reach(now: Situation, bound: float) -> float | None:
    goal, scale = now.course.goal, now.appraisal.scale
    reach = min(now.prospect.within_reach(now.risk, now.nats(now.course.purse), _AFFORDABLE_AUDIT), bound)
    rounded = at_least if goal.is_score else at_most
    return float(rounded(goal.shown(reach, scale), 2)) if reach < _of_a_constant(now) else None
