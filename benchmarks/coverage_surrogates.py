"""Coverage of `Campaign(box)`, on simulators whose share of misses is known exactly.

The learner is replaced by one surrogate that just misses the goal and is sure that it meets it, so audits
begin again and again. The user tells rounded points in any order, and looks after every batch. A run fails if
any bound that it states is false.
"""

import contextlib
import types
from unittest import mock

import numpy as np
from scipy import stats

import jalbounds as jb
from benchmarks.coverage_problems import Case, Outcome
from jalbounds.campaign.box import campaign, runs, surrogate

BOX, GOAL, SHARE, BATCH, ROUNDS, DRAWS = jb.Box([0, 0], [1, 1]), 0.2, 0.202, 50, 8, 500
NOISE = 1 / stats.norm.isf(SHARE / 2)
JUMP, NOISY, FAILING = "a jump", "noise", "a jump, and a region where runs fail"
FOUND, EASED = "noise, with no tolerance", "noise, with a tolerance that follows the errors"
REPEATED = "a run that missed is made again"
PROBLEMS = JUMP, NOISY, FAILING, FOUND, EASED


def _simulate(problem: str, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The surrogate is the second input. At a tolerance of 1, it misses `SHARE` of the box."""
    if problem in (JUMP, FAILING):
        return np.where((problem == FAILING) & (x[:, 0] < SHARE / 2), np.nan, x[:, 1] + 5 * (x[:, 0] < SHARE))
    noise = NOISE * rng.normal(size=(2, len(x)))
    return x[:, 1] + np.where((problem == REPEATED) & (np.abs(noise[0]) > 1), noise[1], noise[0])


def _true_share(problem: str, tolerance: float) -> float:
    return SHARE if problem in (JUMP, FAILING) else 2 * stats.norm.sf(tolerance / NOISE)


def _stand_ins(rng: np.random.Generator) -> contextlib.ExitStack:
    def fitted(now):
        parts = {"named": lambda x: x[:, 1], "deviations": lambda x: np.full(len(x), 0.35)}
        machine = types.SimpleNamespace(kernel=None, likelihood=None)
        return types.SimpleNamespace(
            weights=now.training, classes=(), machine=machine, noise=np.zeros(()), **parts
        )

    stack = contextlib.ExitStack()
    for module, name, value in (
        (surrogate, "_fitted", fitted),
        (surrogate, "place_runs", lambda model, size, *rest: (rng.random((size, 2)), None)),
        (surrogate, "failing_share", lambda *given: 0.0),
        (runs, "DRAWS", DRAWS),
        (campaign, "DRAWS", DRAWS),
    ):
        stack.enter_context(mock.patch.object(module, name, value))
    return stack


def surrogates(problem: str, trials: int, delta: float) -> Outcome:
    rng, found = np.random.default_rng(0), []
    with _stand_ins(rng):
        for trial in range(trials):
            run = jb.Campaign(
                BOX, goal=GOAL, tolerance=None if problem == FOUND else 1, delta=delta, seed=trial
            )
            worst = 1.0, SHARE
            for turn in range(ROUNDS):
                if not len(x := rng.permutation(run.ask(BATCH))):
                    break
                run.tell(x.round(6), y := _simulate(problem, x, rng))
                status = run.status()
                if status.guarantee == "certified" and status.tolerance:
                    stated = status.bound, _true_share(problem, status.tolerance)
                    worst = min(worst, stated, key=lambda pair: pair[0] - pair[1])
                if problem == EASED and turn % 2:
                    run.tolerance = min(float(np.quantile(np.abs(y - x[:, 1]), 0.85)), 1.0)
            found.append(worst)
    bound, truth = np.transpose(found)
    return Outcome(bound, truth, 1.0, "certified", truth)


CASES = [
    *(Case.of("surrogate", problem, surrogates, problem) for problem in PROBLEMS),
    Case(f"control: {REPEATED}", NOISY, lambda *given: surrogates(REPEATED, *given), must_fail=True),
]
