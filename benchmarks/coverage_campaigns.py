"""Coverage of a campaign's whole rule, for each metric, with goals just out of reach.

The learner is replaced by models whose true metric is known exactly, and which all just miss the goal.
They think well of themselves, so audits begin again and again. The user looks after every batch. A run fails
if any bound that it states is false.
"""

import contextlib
import dataclasses
import functools
import warnings
from unittest import mock

import numpy as np

from benchmarks.coverage_problems import Case, Outcome
from jalbounds.campaign import appraisal, plan, situation, status
from jalbounds.campaign.answers import Told
from jalbounds.campaign.contenders import Contender
from jalbounds.campaign.course import Appraisal, Course
from jalbounds.campaign.pilot import Pilot
from jalbounds.campaign.situation import unseen
from jalbounds.campaign.trials import Reading, read_trial
from jalbounds.certify.metrics import Goal
from jalbounds.data.groups.partition import Groups

ROWS, BATCH, SHORTFALL = 4000, 150, 0.002

# For each: the metric, the share of positives, and the chances of missing one and of a false alarm.
PROBLEMS = {
    "error": ("error", 0.5, 0.2, 0.2),
    "error, a table in time order": ("error", 0.5, 0.2, 0.2),
    "error, half labelled where it errs": ("error", 0.5, 0.2, 0.2),
    "error, its errors skipped or told unasked": ("error", 0.5, 0.2, 0.2),
    "error, a new model after each bad sheet": ("error", 0.5, 0.2, 0.2),
    "error, given up behind an open row": ("error", 0.5, 0.2, 0.2),
    "error, in groups of which the large are easy": ("error", 0.5, 0.2, 0.2),
    "error, half labelled and right on all of those": ("error", 0.5, 0.2, 0.2),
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
    audits = 0

    def begin_audit(self, *, probe: bool = False) -> None:
        self.audits += 1
        super().begin_audit(probe=probe)

    def pick(self, size: int) -> list[int]:
        self.course.asked += (rows := self.trainable[:size].tolist())
        return rows


def _appraise(truth: np.ndarray, predictions: np.ndarray, weight: float, now: Pilot) -> None:
    """The model is right on every group of which it may have seen a row."""
    hoped, said = unseen(now.course.goal), np.where(now.groups.with_any_of(now.pool), truth, predictions)
    now.contender = Contender(None, "the model", "model", said.__getitem__)
    asked = weight if now.course.goal.metric == "precision" else 1.0
    now.course.appraisal = Appraisal("model", "", 1000, ["0", "1"], 1.0, hoped.risk / 2, weight, asked, [])


def run(problem: str, delta: float, rows: int, rng: np.random.Generator) -> tuple[float, float, int]:
    """The lowest risk that was ever certified, the true one, and the number of audits."""
    metric, share, missed, alarm = PROBLEMS[problem]
    value, positive = true_metric(*PROBLEMS[problem]), rng.random(rows) < share
    drift = np.linspace(0, 2, rows) if "time order" in problem else 1
    wrong = rng.random(rows) < np.where(positive, missed, alarm) * drift
    who = np.repeat(np.arange(rows), np.where(wrong, 1, 3) if "groups" in problem else 1)
    groups, positive, wrong = Groups.of(who, "one subject"), positive[who], wrong[who]
    score = metric in ("recall", "precision", "f1")
    goal = Goal.of(
        metric,
        value + SHORTFALL * (2 * score - 1),
        "1" * score or None,
        None if metric == "mae" else "classification",
        1.0 if metric == "mae" else None,
    )
    truth, labels = positive.astype(int).astype(object), np.full(len(who), None)
    if "where it errs" in problem:
        labels = np.where(rng.random(rows) < np.where(wrong, 0.9, 0.4), truth, labels)
    elif "right on all of those" in problem:
        labels = np.where(rng.random(rows) < 0.5, truth, labels)
        wrong &= np.equal(labels, None)
    told = Told(labels, np.zeros(len(who), bool))
    course = Course.begin(goal, told.labelled, groups, delta, int(rng.integers(2**31)))
    pilot, lowest = Simulated(course, np.zeros((len(who), 1)), None, told, groups), 1.0
    weight = {"error": 1.0, "mae": 1.0, "recall": share, "precision": share}.get(metric, 2 * share)
    with mock.patch.object(
        appraisal, "appraise", functools.partial(_appraise, 1 * positive, 1 * (positive != wrong), weight)
    ):
        while course.held:
            pilot.advance()
            if (said := status.status_of(pilot)).guarantee == "certified":
                lowest = min(lowest, 1 - said.bound if score else said.bound)
            if not (asked := np.array(pilot.ask(BATCH), int)).size:
                break
            labels, skipped = labels.copy(), told.skipped.copy()
            if "skipped" in problem:
                skipped[asked[wrong[asked]]], asked = True, asked[~wrong[asked]]
                asked = np.append(asked, rng.choice(np.flatnonzero(wrong), 20))
            is_bad = course.trial and wrong[asked].mean() > value
            behind = is_bad and "open row" in problem
            labels[asked[int(bool(behind)) :]] = truth[asked[int(bool(behind)) :]]
            pilot.told = told = Told(labels, skipped)
            if behind:
                pilot.advance()
                if course.trial:
                    pilot.give_up("asked")
            elif is_bad and "new model" in problem:
                pilot.contender = None
    return lowest, 1 - value if score else value, pilot.audits


def _spent_twice(*arguments: object, **options: object) -> Reading:
    reading = read_trial(*arguments, **options)
    return dataclasses.replace(reading, nats=reading.nats - np.log(2))


FAULTS = {
    "audits that never pay": (Reading, "kept", 1.0),
    "each share of delta spent twice": (situation, "read_trial", _spent_twice),
    "an audit of rows, not groups": (Groups, "draw", lambda groups, rng: rng.permutation(len(groups.codes))),
}


def simulate(
    problem: str, runs: int, delta: float, rows: int = ROWS, fault: str | None = None
) -> tuple[Outcome, int]:
    """The outcome of so many campaigns, and how many audits they began."""
    rng = np.random.default_rng(0)
    with contextlib.ExitStack() as patches:
        # The models never learn from their failures, which makes the most audits.
        patches.enter_context(mock.patch.object(plan, "corrected", lambda risk, *_: risk))
        patches.enter_context(mock.patch.object(appraisal, "fit", lambda now: (None, None)))
        patches.enter_context(warnings.catch_warnings(action="ignore"))
        # Forecasts are slow, and no part of a bound.
        patches.enter_context(
            mock.patch.multiple(
                status, _more_labels=lambda *_: 1, _within_reach=lambda *_: None, advice_on=lambda *_: ""
            )
        )
        if fault:
            patches.enter_context(mock.patch.object(*FAULTS[fault]))
        bound, truth, audits = np.array([run(problem, delta, rows, rng) for _ in range(runs)]).T
    return Outcome(bound, truth, 1.0, "certified", truth - SHORTFALL), int(audits.sum())


def campaigns(problem: str, trials: int, delta: float, *, fault: str | None = None) -> Outcome:
    return simulate(problem, trials, delta, fault=fault)[0]


def _control(fault: str, problem: str) -> Case:
    return Case(f"control: {fault}", problem, functools.partial(campaigns, problem, fault=fault), True)


CASES = [
    *(Case.of("campaign", problem, campaigns, problem) for problem in PROBLEMS),
    *map(_control, FAULTS, ["error", "error", "error, in groups of which the large are easy"]),
]
