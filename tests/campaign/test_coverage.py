"""The quick part of the campaign's coverage benchmark. At a large delta, a few runs tell enough."""

import pytest

from benchmarks.coverage_campaigns import CASES

QUICK = [case for case in CASES if case.problem.split(",")[0] in ("error", "precision")]


@pytest.mark.parametrize("case", QUICK[:1] + QUICK[-2:], ids=lambda case: f"{case.form}, {case.problem}")
def test_the_whole_rule_covers_and_one_that_never_pays_is_caught(case):
    outcome = case.run(50, 0.3)
    assert outcome.covers(0.3) != case.must_fail and outcome.failure_rate > 0
