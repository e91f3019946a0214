"""How a campaign stands, in numbers and in words."""

import dataclasses
import difflib
import math
from typing import Any

import numpy as np

from jalbounds.campaign import plan
from jalbounds.campaign.contenders import Fixed
from jalbounds.campaign.situation import Situation
from jalbounds.certify import premises
from jalbounds.certify.certificate import Certificate, Subject
from jalbounds.certify.premises import Premise
from jalbounds.certify.sentences import at_least, at_most, confidence_level, listed, plain_fields
from jalbounds.terms.terms import Terms

_AFFORDABLE_AUDIT, _SHOWN_CLASSES = 300, 12


@dataclasses.dataclass(frozen=True)
class Status:
    """What `Campaign.status` returns. `str()` explains it."""

    stop: bool
    """Whether the goal is certified."""
    bound: float
    """An upper bound on an error, or a lower one on recall, precision or F1. It never passes the goal."""
    guarantee: str
    vacuous: bool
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


def status_of(now: Situation) -> Status:
    """Call it once a `Pilot` has advanced."""
    course, reading = now.course, now.reading
    goal, scale = course.goal, now.appraisal.scale
    audited = reading is not None and len(reading.losses) > 0 and not now.lacks_a_class()
    risk = reading.bound if reading and audited else 1.0
    if now.is_met:
        risk = min(risk, goal.limit(scale))
    bound = goal.shown(risk, scale)
    if goal.task == "regression" and risk == 1 and not goal.max_loss:
        bound = math.inf
    assumed = _premises(now) if audited else [premises.NO_AUDIT]
    name = now.contender.name if now.contender else "the model"
    subject = Subject(goal.name, name, _scope(now))
    words = Certificate(Terms(risk, 0.0, 0.0, 0.0), tuple(assumed), {}, 1.0, subject).in_words()
    estimate = reading.estimate if reading and not math.isnan(reading.estimate) else now.risk
    known = course.appraisal and (audited or not isinstance(now.outsider, Fixed))
    met, counts = now.is_met, _counts(now)
    left = len(course.held) - len(course.audited) if course.trial else len(now.trainable)
    ended = met or not (left or counts["open"])
    more = 0 if met else None if ended else _more_labels(now)
    status = Status(
        stop=met and words["guarantee"] == "certified",
        bound=bound,
        vacuous=not met and risk >= _of_a_guess(now),
        delta=course.delta,
        metric=goal.metric,
        goal=goal.level,
        estimate=goal.shown(estimate, scale) if known else None,
        counts=counts,
        more_labels=more,
        out_of_reach=more is None,
        within_reach=None if met or not known else _within_reach(now, risk),
        ended=ended,
        doubted=tuple(now.appraisal.doubted),
        advice="",
        is_score=goal.is_score,
        **words,
    )
    return dataclasses.replace(status, advice=" ".join([_advice(now, status), *_remarks(now, status)]))


def _counts(now: Situation) -> dict[str, int]:
    told = now.told
    return {
        "rows": len(told.labels),
        "training": len(now.training),
        "audit": int(told.labelled[now.course.held].sum()),
        "open": len(now.open),
        "skipped": int((told.skipped & ~told.labelled).sum()),
    }


def _scope(now: Situation) -> str:
    course = now.course
    if isinstance(now.outsider, Fixed) and len(np.setdiff1d(np.flatnonzero(now.told.labelled), course.asked)):
        return "rows like those that came without a label"
    if course.after_picks and course.goal.metric != "balanced-error":
        return f"the {len(course.held)} random rows that are set aside"
    return "new rows like the table's"


def _premises(now: Situation) -> list[Premise]:
    course, appraisal = now.course, now.appraisal
    goal, found = course.goal, [premises.BLIND_LABELS, premises.ONE_CAMPAIGN]
    if not course.after_picks:
        found = [premises.IID_ROWS, *found] + [premises.GIVEN_LABELS] * bool(course.given)
    found += [premises.OWN_MODEL] * (now.outsider is not None)
    if goal.metric == "balanced-error":
        classes = ", ".join(appraisal.classes[:_SHOWN_CLASSES]) + ", ..." * (
            len(appraisal.classes) > _SHOWN_CLASSES
        )
        found.append(premises.NO_OTHER_CLASS(f"{len(appraisal.classes)}: {classes}"))
        found += [premises.SEEN_RESERVE] * course.after_picks
    if goal.task == "regression":
        found.append(_of_the_range(now, appraisal.scale))
    return found


def _of_the_range(now: Situation, limit: float) -> Premise:
    """A prediction that is further than `limit` from its label, or from all labels, refutes the limit."""
    assert now.contender
    told = now.told
    rows = np.union1d(np.flatnonzero(told.labelled), now.course.held).astype(int)
    predictions, labels = now.contender.predict(rows).astype(float), told.labels[rows].astype(float)
    nearest = np.where(np.isnan(labels), np.clip(predictions, np.nanmin(labels), np.nanmax(labels)), labels)
    errors = np.abs(predictions - nearest)
    if not errors.max() <= limit:
        worst = int(np.argmax(np.nan_to_num(errors, nan=np.inf)))
        return premises.LIMIT_REFUTED(int(rows[worst]), f"is off by {errors[worst]:g} or more", limit)
    return premises.AT_MOST(limit) if now.course.goal.max_loss else premises.LIMIT_READ_OFF(limit)


def _of_a_guess(now: Situation) -> float:
    goal = now.course.goal
    return 1.0 if goal.is_score or goal.task == "regression" else 1 - 1 / max(len(now.appraisal.classes), 2)


def _more_labels(now: Situation) -> int | None:
    course, prospect, reading, risk = now.course, now.prospect, now.reading, now.risk
    unanswered, nats, first = int(np.count_nonzero(~now.told.answered)), now.nats(course.purse), 0
    if not reading and prospect.learning and (lacking := plan.FEWEST_FOR_TRAINING - prospect.trained) > 0:
        first, risk = min(int(lacking), prospect.trainable), min(risk, plan.HOPE * prospect.limit)
        prospect = dataclasses.replace(prospect, trained=prospect.trained + first)
    labels = float(prospect.audit_labels(risk, reading.nats - reading.earned)) if reading else math.inf
    for learning in (prospect.learning, plan.FAST_LEARNING * bool(prospect.learning)):
        if labels == math.inf:
            labels = first + dataclasses.replace(prospect, learning=learning).best(risk, nats)[0]
    return None if labels == math.inf else min(10 * math.ceil(max(labels, 1) / 10), unanswered)


def _within_reach(now: Situation, bound: float) -> float | None:
    goal, scale = now.course.goal, now.appraisal.scale
    reach = min(now.prospect.within_reach(now.risk, now.nats(now.course.purse), _AFFORDABLE_AUDIT), bound)
    rounded = at_least if goal.is_score else at_most
    return float(rounded(goal.shown(reach, scale), 2)) if reach < _of_a_guess(now) else None


def _advice(now: Situation, status: Status) -> str:
    goal = f"goal of {status.goal:g}"
    if status.stop:
        return f"You can stop: the {goal} is met."
    if now.is_met:
        return f"The {goal} is met, but not certified: see the first assumption."
    if status.ended:
        cause = "Every row is labelled" if now.told.labelled.all() else "No row is left to ask for"
        easier = (
            f" One of {status.within_reach:g} would be." if status.within_reach and not status.vacuous else ""
        )
        return f"{cause}, and the {goal} is not certified.{easier}"
    if status.more_labels is not None:
        hope = ", if the model learns well" * (not now.course.trial and not isinstance(now.outsider, Fixed))
        return f"The {goal} will take roughly {status.more_labels} more labels{hope}."
    if now.course.appraisal is None:
        return f"The {goal} looks out of reach: the table has too few rows to show it, even of a good model."
    easier = (
        f" One of about {status.within_reach:g} is within reach of the present model."
        if status.within_reach
        else ""
    )
    return f"The {goal} looks out of reach with these rows and features.{easier}"


def _remarks(now: Situation, status: Status) -> list[str]:
    goal, told, found = now.course.goal, now.told, []
    keys = [] if goal.task == "regression" else told.keys(told.labels[told.labelled], None)
    if goal.task == "regression" and not goal.max_loss and not status.ended:
        found.append(
            "State the largest possible error now (max_loss, or --max-loss), or no audit can certify."
        )
    if goal.is_score and not keys:
        found.append(
            "That is if one row in ten is positive; for recall and F1, half as many take twice the labels."
        )
    elif goal.is_score and goal.positive not in keys:
        close = difflib.get_close_matches(str(goal.positive), set(map(str, keys)), 1)
        found.append(f"No label so far is {goal.positive!r}" + (f"; is it {close[0]!r}?" if close else "."))
    if status.stop and goal.metric == "error" and keys:
        audited = told.keys(told.labels[now.course.audited], None)
        commonest = max(now.appraisal.classes, key=audited.count)
        if audited.count(commonest) >= (1 - goal.level) * len(audited):
            found.append(
                f"But always saying {commonest!r} does about as well; for a rare class, aim at recall."
            )
    return found
