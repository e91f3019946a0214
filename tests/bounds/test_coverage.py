"""The quick part of the coverage benchmark."""

import dataclasses

import numpy as np
import pytest

from benchmarks.coverage import CASES
from benchmarks.coverage_problems import Outcome

DELTA, TRIALS = 0.2, 160
QUICK = [
    ("sampled", "equal rows, skewed q"),
    ("sampled, distinct rows", "coin-flip losses"),
    ("chosen", "coin-flip losses"),
    ("PAC-Bayes", "label noise"),
    ("PAC-Bayes, vote", "label noise"),
    ("PAC-Bayes, adaptive", "label noise, hostile draws, best moment"),
    ("weighted, one draw", "label noise, the prior"),
    ("weighted, exact mean", "sure and wrong, fitted to the sample"),
    ("weighted, sampled mean", "label noise, fitted to the sample"),
    ("control: no weights", "sure and wrong"),
    ("control: the prior saw the rows", "label noise"),
    ("audit, betting", "rare large losses"),
    ("audit, anytime", "best moment"),
    ("audit of the rest, binomial", "hard rows taken"),
    ("stopping rule", "best of ten models"),
    ("evaluate, classes", "a table sorted by class"),
    ("control: binomial", "best moment"),
    ("control: published", "counterexample"),
]


def test_so_many_trials_catch_twice_delta():
    failures = np.random.default_rng(0).random((300, TRIALS)) < 2 * DELTA
    assert (
        np.mean([Outcome(np.zeros(TRIALS), truth, 1.0, "", truth).covers(DELTA) for truth in failures]) < 0.03
    )


@pytest.mark.parametrize(("form", "problem"), QUICK)
def test_a_bound_covers_and_its_risk_term_alone_is_caught(form, problem):
    (case,) = (case for case in CASES if (case.form, case.problem) == (form, problem))
    outcome = case.run(TRIALS, DELTA)
    assert outcome.covers(DELTA) != case.must_fail and outcome.bound.mean() < outcome.trivial
    assert not dataclasses.replace(outcome, bound=outcome.seen).covers(DELTA)
