"""Thousands of audits go through the campaign's own accounting of delta, with the learner left out.

At a delta of 0.25, 500 campaigns tell a rate of 0.31 from it. The controls show what is caught.
"""

import pytest

from benchmarks.coverage_campaigns import BY_HAND, FAULTS, GROUPS, LATE, simulate

DELTA, ROWS = 0.25, 2000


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


@pytest.mark.parametrize("problem", [BY_HAND, LATE])
def test_so_they_do_for_a_user_who_audits_after_every_round_and_moves_the_goal(problem):
    outcome, audits = simulate(problem, 100, DELTA, ROWS)
    assert audits > 150 and outcome.covers(DELTA) and outcome.failure_rate > 0


@pytest.mark.parametrize(("fault", "runs"), list(zip(FAULTS, [50, 200, 20, 60, 60], strict=True)))
def test_a_fault_in_the_accounting_is_caught(fault, runs):
    assert not simulate(FAULTS[fault][0], runs, DELTA, ROWS, fault)[0].covers(DELTA)
