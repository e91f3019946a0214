"""Thousands of audits go through the campaign's own accounting of delta, with the learner left out.

At a delta of 0.25, 500 campaigns tell a rate of 0.31 from it. The controls show what is caught.
"""

import pytest

from benchmarks.coverage_campaigns import simulate

DELTA, ROWS = 0.25, 2000
GROUPS = "error, in groups of which the large are easy"


def test_all_audits_of_a_campaign_together_fail_within_delta():
    outcome, audits = simulate("error", 500, DELTA, ROWS)
    # The goal is only just out of reach, so a sound rule comes close to delta.
    assert audits > 2000 and outcome.covers(DELTA) and outcome.failure_rate > DELTA / 2


@pytest.mark.parametrize(
    "problem",
    [
        GROUPS,
        "error, half labelled and right on all of those",
        "error, given up behind an open row",
        "precision, a rare class",
    ],
)
def test_so_they_do_where_the_rows_or_the_user_could_mislead(problem):
    outcome, _ = simulate(problem, 80, DELTA, ROWS)
    assert outcome.covers(DELTA) and outcome.failure_rate > 0


@pytest.mark.parametrize(
    ("fault", "problem", "runs"),
    [
        ("each share of delta spent twice", "error", 200),
        ("audits that never pay", "error", 50),
        ("an audit of rows, not groups", GROUPS, 20),
    ],
)
def test_a_fault_in_the_accounting_is_caught(fault, problem, runs):
    assert not simulate(problem, runs, DELTA, ROWS, fault)[0].covers(DELTA)
