"""Coverage of a campaign's whole rule, for each metric, with goals just out of reach.

The learner is replaced by models whose true metric is known exactly, and which all just miss the goal.
They think well of themselves, so audits begin again and again. The user looks after every batch. A run fails
if any bound that it states is false.
"""

import contextlib
import functools
import warnings
from unittest import mock

import numpy as np

from benchmarks.coverage_problems import Case, Outcome
from jalbounds.campaign import appraisal, plan, status
from jalbounds.campaign.answers import Told
from jalbounds.campaign.contenders import Contender
from jalbounds.campaign.course import Appraisal, Course
from jalbounds.campaign.pilot import Pilot
from jalbounds.campaign.situation import unseen
from jalbounds.campaign.trials import Reading
from jalbounds.certify.metrics import Goal

ROWS, BATCH, SHORTFALL = 4000, 150, 0.002

# For each: the metric, the share of positives, and the chances of missing one and of a false alarm.
PROBLEMS = {
    "error": ("error", 0.5, 0.2, 0.2),
    "error, a table in time order": ("error", 0.5, 0.2, 0.2),
    "error, half labelled where it errs": ("error", 0.5, 0.2, 0.2),
    "error, its errors skipped or told unasked": ("error", 0.5, 0.2, 0.2),
    "error, a new model after each bad sheet": ("error", 0.5, 0.2, 0.2),
    "error, given up behind an open row": ("error", 0.5, 0.2, 0.2),
    "mean absolute error, rare large losses": ("mae", 0.0, 0.0, 0.05),
    "recall, a rare class": ("recall", 0.1, 0.3, 0.05),
    "precision, a rare class": ("precision", 0.1, 0.3, 0.04),
    "F1, a rare class": ("f1", 0.1, 0.3, 0.04),
    "balanced error, a rare class": ("balanced-error", 0.1, 0.4, 0.02),
}


def true_metric(metric: str, share: float, missed: float, alarm: float) -> float:
    found, false = share * (1 - missed), (1 - share) * alarm
    scores = {
        "recall": found / (share or 1),
        "precision": found / (found + false),
        "f1": 2 * found / (found + false + share),
    }
    return (scores | {"balanced-error": (missed + alarm) / 2}).get(metric, share * missed + false)


class Simulated(Pilot):
    def pick(self, size: int) -> list[int]:
        self.course.asked += (rows := self.trainable[:size].tolist())
        return rows


def _appraise(predictions: np.ndarray, weight: float, now: Pilot) -> None:
    hoped = unseen(now.course.goal)
    now.contender = Contender(None, "the model", "model", predictions.__getitem__)
    asked = weight if now.course.goal.metric == "precision" else 1.0
    now.course.appraisal = Appraisal("model", "", 1000, ["0", "1"], 1.0, hoped.risk / 2, weight, asked, [])


def run(problem: str, delta: float, rng: np.random.Generator) -> tuple[float, float]:
    """The lowest risk that was ever certified, and the true one."""
    metric, share, missed, alarm = PROBLEMS[problem]
    value, positive = true_metric(*PROBLEMS[problem]), rng.random(ROWS) < share
    drift = np.linspace(0, 2, ROWS) if "time order" in problem else 1
    wrong = rng.random(ROWS) < np.where(positive, missed, alarm) * drift
    score = metric in ("recall", "precision", "f1")
    goal = Goal.of(
        metric,
        value + SHORTFALL * (2 * score - 1),
        "1" * score or None,
        None if metric == "mae" else "classification",
        1.0 if metric == "mae" else None,
    )
    truth, labels = positive.astype(int).astype(object), np.full(ROWS, None)
    if "half labelled" in problem:
        labels = np.where(rng.random(ROWS) < np.where(wrong, 0.9, 0.4), truth, labels)
    told = Told(labels, np.zeros(ROWS, bool))
    course = Course.begin(goal, told.labelled, delta, int(rng.integers(2**31)))
    pilot, lowest = Simulated(course, np.zeros((ROWS, 1)), None, told), 1.0
    weight = {"error": 1.0, "mae": 1.0, "recall": share, "precision": share}.get(metric, 2 * share)
    with mock.patch.object(
        appraisal, "appraise", functools.partial(_appraise, 1 * (positive != wrong), weight)
    ):
        while course.held:
            pilot.advance()
            if (said := status.status_of(pilot)).guarantee == "certified":
                lowest = min(lowest, 1 - said.bound if score else said.bound)
            if not (rows := np.array(pilot.ask(BATCH), int)).size:
                break
            labels, skipped = labels.copy(), told.skipped.copy()
            if "skipped" in problem:
                skipped[rows[wrong[rows]]], rows = True, rows[~wrong[rows]]
                rows = np.append(rows, rng.choice(np.flatnonzero(wrong), 20))
            is_bad = course.trial and wrong[rows].mean() > value
            behind = is_bad and "open row" in problem
            labels[rows[int(bool(behind)) :]] = truth[rows[int(bool(behind)) :]]
            pilot.told = told = Told(labels, skipped)
            if behind:
                pilot.advance()
                if course.trial:
                    pilot.give_up()
            elif is_bad and "new model" in problem:
                pilot.contender = None
    return lowest, 1 - value if score else value


def campaigns(problem: str, trials: int, delta: float, *, pays: bool = True) -> Outcome:
    """Whole campaigns are slow, so they get half of the trials."""
    rng = np.random.default_rng(0)
    with contextlib.ExitStack() as patches:
        # The models never learn from their failures, which makes the most audits.
        patches.enter_context(mock.patch.object(plan, "corrected", lambda risk, *_: risk))
        patches.enter_context(mock.patch.object(appraisal, "fit", lambda now: (None, None)))
        patches.enter_context(warnings.catch_warnings(action="ignore"))
        # Forecasts are slow, and no part of a bound.
        patches.enter_context(
            mock.patch.multiple(status, _more_labels=lambda *_: 1, _within_reach=lambda *_: None)
        )
        if not pays:
            patches.enter_context(mock.patch.object(Reading, "kept", 1.0))
        bound, truth = np.array([run(problem, delta, rng) for _ in range(trials // 2)]).T
    return Outcome(bound, truth, 1.0, "certified", truth - SHORTFALL)


CASES = [
    *(Case.of("campaign", problem, campaigns, problem) for problem in PROBLEMS),
    Case("control: audits that never pay", "error", functools.partial(campaigns, "error", pays=False), True),
]
