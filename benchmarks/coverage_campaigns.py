"""Coverage of a campaign's whole rule, for each metric, with goals just out of reach.

The learner is replaced by models whose true metric is known exactly, and which all just miss the goal.
Their estimates are too low, so audits begin again and again. The user looks after every batch. A run fails
if any bound that it states is false.
"""

import contextlib
import dataclasses
import functools
import warnings
from unittest import mock

import numpy as np

from benchmarks.coverage_problems import Case, Outcome
from jalbounds.campaign import costs, estimates, manual, rule, snapshot, steps
from jalbounds.campaign.answers import Answers
from jalbounds.campaign.evidence import AuditEvidence, read_audit
from jalbounds.campaign.models import Predictor
from jalbounds.campaign.population import Population
from jalbounds.campaign.report import advice, status
from jalbounds.campaign.samples import set_aside
from jalbounds.campaign.snapshot import Snapshot
from jalbounds.campaign.state import AuditState, CampaignState, ModelEstimate
from jalbounds.certify.metrics import Goal
from jalbounds.data.groups.partition import Groups

ROWS, BATCH, SHORTFALL = 4000, 150, 0.002
ROUNDS_BY_HAND = 10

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


def first_rows(now: Snapshot, size: int) -> tuple[Snapshot, list[int]]:
    return steps.note_asked(now, now.pickable[:size].tolist())


def _with_model(now: Snapshot, said: np.ndarray, identity: str, weight: float, labels: int) -> Snapshot:
    assumed = costs.assumed_estimate(now.state.goal)
    needed = weight if assumed.needed < 1 else 1.0
    estimate = ModelEstimate(identity, "", labels, ["0", "1"], 1.0, assumed.risk / 2, weight, needed, [])
    return now.replace(model=Predictor(None, "the model", identity, said.__getitem__)).with_state(
        estimate=estimate
    )


def _train(truth: np.ndarray, predictions: np.ndarray, weight: float, now: Snapshot) -> Snapshot:
    """The model is right on every group of which it may have seen a row."""
    said = np.where(now.population.groups.with_any_of(now.pool), truth, predictions)
    return _with_model(now, said, "model", weight, 1000)


def _begin(
    goal: Goal, labels: np.ndarray, groups: Groups, delta: float, seed: int, size: int | None = None
) -> Snapshot:
    """With the reserve that the rule wants or, for a campaign by hand, with one of this `size`."""
    answers = Answers(labels, np.zeros(len(labels), bool))
    reserve = set_aside(goal, answers.labelled, groups, seed, size)
    state = CampaignState(goal, delta, seed, by_hand=size is not None, reserve=reserve)
    return Snapshot(state, Population(np.zeros((len(labels), 1)), None, groups), answers)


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
    now, lowest = _begin(goal, labels, groups, delta, int(rng.integers(2**31))), 1.0
    weight = {"error": 1.0, "mae": 1.0, "recall": share, "precision": share}.get(metric, 2 * share)
    with mock.patch.object(
        steps, "train", functools.partial(_train, 1 * positive, 1 * (positive != wrong), weight)
    ):
        while now.state.held:
            now = rule.advance(now)
            if (said := status.status_of(now)).guarantee == "certified":
                lowest = min(lowest, 1 - said.bound if score else said.bound)
            now, asked = rule.ask(now, BATCH)
            if not (asked := np.array(asked, int)).size:
                break
            labels, skipped = labels.copy(), now.answers.skipped.copy()
            if "skipped" in problem:
                skipped[asked[wrong[asked]]], asked = True, asked[~wrong[asked]]
                asked = np.append(asked, rng.choice(np.flatnonzero(wrong), 20))
            is_bad = now.state.audit and wrong[asked].mean() > value
            behind = is_bad and "open row" in problem
            labels[asked[int(bool(behind)) :]] = truth[asked[int(bool(behind)) :]]
            now = now.replace(answers=Answers(labels, skipped))
            if behind:
                now = rule.advance(now)
                now = steps.end_audit(now, "asked") if now.state.audit else now
            elif is_bad and "new model" in problem:
                now = now.replace(model=None)
    return lowest, 1 - value if score else value, now.state.audits


def run_by_hand(problem: str, delta: float, rows: int, rng: np.random.Generator) -> tuple[float, float, int]:
    """The bound that is furthest below its risk, that risk, and the number of audits.

    The user audits after every round, moves the goal to just below the last bound, and draws a fresh audit
    when this one looks bad or was drawn late. Each round's model errs on rows of its own, which
    makes the most of reuse.
    """
    truth, risk, worst = rng.integers(2, size=rows), 0.2, (1.0, 0.2)
    size, groups = 0 if "late" in problem else rows // 2, Groups.of_single_rows(rows)
    errors = functools.cache(lambda _: rng.random(rows) < risk)

    def train(now: Snapshot) -> Snapshot:
        count = len(now.training)
        return _with_model(now, truth ^ errors(count), f"model {count}", 1.0, count)

    def answer(now: Snapshot, asked: list[int]) -> Snapshot:
        labels = now.answers.labels.copy()
        labels[asked] = truth[asked].tolist()
        return rule.advance(now.replace(answers=Answers(labels, now.answers.skipped)))

    now = _begin(
        Goal(task="classification"), np.full(rows, None), groups, delta, int(rng.integers(2**31)), size
    )
    with mock.patch.object(steps, "train", train):
        fresh = False
        for _ in range(ROUNDS_BY_HAND):
            # A late audit certifies only the model that it was drawn for.
            now = answer(*first_rows(now, 10)) if size or fresh else now
            now = answer(*manual.ask_for_audit(now, BATCH // 2, fresh=fresh, seed=int(rng.integers(2**31))))
            said = status.status_of(now)
            true = errors(len(now.training)).mean() if now.state.sample.is_late else risk
            if said.guarantee == "certified" and said.bound - true < worst[0] - worst[1]:
                worst = said.bound, true
            fresh = not size or said.estimate > risk + 0.015
            now = now.with_state(goal=Goal(level=min(said.bound - 0.01, 0.3), task="classification"))
    return *worst, now.state.audits


def _spent_twice(*arguments: object, **options: object) -> AuditEvidence:
    evidence = read_audit(*arguments, **options)
    return dataclasses.replace(evidence, nats=evidence.nats - np.log(2))


def _free_audit(now: Snapshot, *arguments: object, begin: object = manual.begin_audit) -> Snapshot:
    return begin(now.with_state(budget=1.0), *arguments)


GROUPS = "error, in groups of which the large are easy"
BY_HAND, LATE = "by hand, one model after another on the same rows", "by hand, one late audit after another"
FAULTS = {
    "audits that never pay": ("error", AuditEvidence, "refund", 1.0),
    "each share of delta spent twice": ("error", snapshot, "read_audit", _spent_twice),
    "an audit of rows, not groups": (
        GROUPS,
        Groups,
        "draw",
        lambda groups, rng: rng.permutation(len(groups.codes)),
    ),
    "every model gets the first share": (
        BY_HAND,
        AuditState,
        "model_share",
        property(lambda audit: audit.share),
    ),
    "every fresh audit gets a new budget": (LATE, manual, "begin_audit", _free_audit),
}
"""For each: a problem that shows it, and what to patch."""


def simulate(
    problem: str, runs: int, delta: float, rows: int = ROWS, fault: str | None = None
) -> tuple[Outcome, int]:
    """The outcome of so many campaigns, and how many audits they began."""
    rng = np.random.default_rng(0)
    with contextlib.ExitStack() as patches:
        # The models never learn from their failures, which makes the most audits.
        patches.enter_context(mock.patch.object(costs, "correction", lambda *_: 1.0))
        patches.enter_context(mock.patch.object(estimates, "fit", lambda now: (None, None)))
        patches.enter_context(mock.patch.object(steps, "pick", first_rows))
        patches.enter_context(warnings.catch_warnings(action="ignore"))
        # Forecasts are slow, and no part of a bound.
        patches.enter_context(
            mock.patch.multiple(
                status,
                forecast_of=lambda *_: None,
                by_class=lambda *_: {},
                _within_reach=lambda *_: None,
            )
        )
        patches.enter_context(mock.patch.object(advice, "_trend", lambda now: None))
        if fault:
            patches.enter_context(mock.patch.object(*FAULTS[fault][1:]))
        once = run if problem in PROBLEMS else run_by_hand
        bound, truth, audits = np.array([once(problem, delta, rows, rng) for _ in range(runs)]).T
    return Outcome(bound, truth, 1.0, "certified", truth - SHORTFALL), int(audits.sum())


def campaigns(problem: str, trials: int, delta: float, *, fault: str | None = None) -> Outcome:
    return simulate(problem, trials, delta, fault=fault)[0]


def _control(fault: str, problem: str) -> Case:
    return Case(f"control: {fault}", problem, functools.partial(campaigns, problem, fault=fault), True)


CASES = [
    *(Case.of("campaign", problem, campaigns, problem) for problem in (*PROBLEMS, BY_HAND, LATE)),
    *(_control(fault, problem) for fault, (problem, *_) in FAULTS.items()),
]
