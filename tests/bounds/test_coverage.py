"""The quick part of the coverage benchmark."""

import pytest

from benchmarks.coverage import CASES

QUICK = {
    ("sampled", "equal rows, skewed q"): 200,
    ("sampled, distinct rows", "coin-flip losses"): 200,
    ("chosen", "coin-flip losses"): 200,
    ("PAC-Bayes, vote", "label noise"): 40,
    ("PAC-Bayes, adaptive", "label noise, hostile draws, best moment"): 100,
    ("audit, betting", "rare large losses"): 300,
    ("audit, anytime", "best moment"): 60,
    ("control: binomial", "best moment"): 200,
    ("audit of the rest, binomial", "hard rows taken"): 100,
    ("stopping rule", "best of ten models"): 200,
    ("evaluate, classes", "a table sorted by class"): 60,
    ("evaluate, range stated", "rare large losses"): 60,
}


@pytest.mark.parametrize(("form", "problem"), QUICK)
def test_bounds_cover_and_the_control_is_caught(form, problem):
    (case,) = (case for case in CASES if (case.form, case.problem) == (form, problem))
    outcome = case.run(QUICK[form, problem], 0.2)
    assert outcome.covers(0.2) != case.must_fail
    assert outcome.bound.mean() < outcome.trivial
