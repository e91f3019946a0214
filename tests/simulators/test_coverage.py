"""Whole campaigns on a box, with the learner left out. At this delta, failures can be counted."""

import pytest

from benchmarks.coverage_surrogates import FAILING, FOUND, NOISY, REPEATED, surrogates

DELTA = 0.25


@pytest.mark.parametrize(("problem", "trials"), [(FAILING, 40), (NOISY, 40), (FOUND, 100)])
def test_a_surrogates_certificate_fails_within_delta(problem, trials):
    outcome = surrogates(problem, trials, DELTA)
    assert outcome.covers(DELTA) and outcome.failure_rate > 0


def test_a_user_who_runs_a_miss_again_is_caught():
    assert not surrogates(REPEATED, 15, DELTA).covers(DELTA)
