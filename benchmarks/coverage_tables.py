"""Coverage of the rule for one table, for its final labels and for screening.

The learner is replaced by a model that is sure of its errors, or that ranks some positives below all
negatives. The user looks after every batch. A run fails if any bound that it states is false.
"""

import dataclasses
import functools
from unittest import mock

import numpy as np

from benchmarks.coverage_campaigns import first_rows
from benchmarks.coverage_problems import Case, Outcome
from jalbounds.campaign import steps
from jalbounds.campaign.answers import Answers
from jalbounds.campaign.finishing import evidence, plan, rule
from jalbounds.campaign.finishing.filling import model_labels
from jalbounds.campaign.models import Predictor, Refitted
from jalbounds.campaign.population import Population
from jalbounds.campaign.snapshot import Snapshot
from jalbounds.campaign.state import CampaignState, ModelEstimate, TableAudit
from jalbounds.certify.metrics import Goal
from jalbounds.data.groups.partition import Groups

ROWS, BATCH, ERRORS, RECALL, PLAIN = 600, 40, 0.03, 0.9, 25
SURE, SKIPPED, DELETED = "sure of its errors", "its errors skipped or told unasked", "its right rows deleted"
HIDDEN, MANY_HIDDEN = "three positives look like negatives", "a third of the positives look like negatives"
WRONG = {SURE: 21, SKIPPED: 21, DELETED: 21, HIDDEN: 3, MANY_HIDDEN: 13}
"""How many errors, or positives, the model gives no hint of. Each is just more than the goal allows."""


def _table(problem: str, rng: np.random.Generator) -> tuple[Goal, np.ndarray, np.ndarray]:
    """The goal, the true labels, and the model's chance of the class 1."""
    hidden = rng.permutation(ROWS) < WRONG[problem]
    if problem in (HIDDEN, MANY_HIDDEN):
        plain = rng.permutation(ROWS) < PLAIN
        chances = np.where(hidden, 1e-6, np.where(plain, 0.9, 0.01 * rng.random(ROWS)))
        return Goal.of("recall", RECALL, "1", None, None), 1 * (plain | hidden), chances
    said, doubts = rng.integers(2, size=ROWS), np.where(hidden, 1e-4, 0.3 * rng.random(ROWS) ** 40)
    goal = Goal.of("error", ERRORS, None, "classification", None)
    return goal, said ^ hidden, np.where(said, 1 - doubts, doubts)


def _train(chances: np.ndarray, now: Snapshot) -> Snapshot:
    both = np.column_stack([1 - chances, chances])
    model = Predictor(
        None, "the model", "model", both.argmax(axis=1).__getitem__, both.__getitem__, None, (0, 1)
    )
    estimate = ModelEstimate("model", "", len(now.training), ["0", "1"], 1.0, 0.01, 1.0, 1.0, [])
    return now.replace(model=model).with_state(estimate=estimate)


def run(problem: str, delta: float, rng: np.random.Generator) -> tuple[float, float]:
    """The bound on the errors left and their true number, when the one was furthest below the other."""
    goal, truth, chances = _table(problem, rng)
    state = CampaignState(goal.for_a_table("table"), delta, int(rng.integers(2**31)))
    population = Population(np.zeros((ROWS, 1)), None, Groups.of_single_rows(ROWS))
    now = Snapshot(
        state, population, Answers(np.full(ROWS, None), np.zeros(ROWS, bool)), Refitted(None, None, fewest=0)
    )
    closest = ROWS, 0
    with mock.patch.multiple(steps, train=functools.partial(_train, chances), pick=first_rows):
        while True:
            now = rule.advance(now)
            wrong = truth == 1 if goal.metric.screens else model_labels(now) != truth
            left = np.count_nonzero(wrong & ~now.answers.labelled & now.population.present)
            closest = min(
                closest, (evidence.read_evidence(now).left, left), key=lambda pair: pair[0] - pair[1]
            )
            now, asked = rule.ask(now, BATCH)
            if not asked:
                return closest
            now = _answered(problem, now, np.array(asked), truth, wrong, rng)


def _answered(
    problem: str,
    now: Snapshot,
    asked: np.ndarray,
    truth: np.ndarray,
    wrong: np.ndarray,
    rng: np.random.Generator,
) -> Snapshot:
    labels, skipped = now.answers.labels.copy(), now.answers.skipped.copy()
    if problem == SKIPPED:
        skipped[asked[wrong[asked]]] = True
        asked = np.append(asked[~wrong[asked]], rng.choice(np.flatnonzero(~wrong), 20))
    if problem == DELETED:
        places = np.where(now.population.present, np.arange(ROWS), -1)
        places[rng.choice(np.flatnonzero(~wrong), 5)] = -1
        now = now.replace(population=dataclasses.replace(now.population, places=places))
    labels[asked] = truth[asked]
    return now.replace(answers=Answers(labels, skipped))


FAULTS = {
    "positives that the search found count as if draws could give them": (
        MANY_HIDDEN,
        lambda test: dataclasses.replace(test, surplus=test.surplus + PLAIN),
    ),
    "a skipped row counts as right": (
        SKIPPED,
        lambda test: dataclasses.replace(test, losses=0 * test.losses, surplus=0 * test.surplus),
    ),
}
"""For each control: its problem, and what it does to the test."""


def simulate(problem: str, runs: int, delta: float, fault: str | None = None) -> Outcome:
    rng, sound, spoil = np.random.default_rng(0), evidence.remainder_test, FAULTS[fault][1] if fault else None

    def test(now: Snapshot, audit: TableAudit) -> evidence.RemainderTest:
        return spoil(sound(now, audit)) if spoil else sound(now, audit)

    # Coarse plans take a tenth of the time, and no guarantee rests on a plan.
    coarse = mock.patch.multiple(plan, _SLACKS=plan._SLACKS[::4], _PRICES=plan._PRICES[::3], _LEVELS=8)
    with coarse, mock.patch.object(evidence, "remainder_test", test):
        bound, truth = np.array([run(problem, delta, rng) for _ in range(runs)]).T / ROWS
    return Outcome(bound, truth, 0.5, "certified", truth)


CASES = [
    *(Case.of("a table's final labels", problem, simulate, problem) for problem in (SURE, SKIPPED, DELETED)),
    *(Case.of("screening", problem, simulate, problem) for problem in (HIDDEN, MANY_HIDDEN)),
    *(
        Case(f"control: {fault}", problem, functools.partial(simulate, problem, fault=fault), True)
        for fault, (problem, _) in FAULTS.items()
    ),
]
