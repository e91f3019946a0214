import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from benchmarks import advice
from jalbounds.api.audit import audit, draw_audit
from jalbounds.certify.draws import AuditDraw
from jalbounds.certify.stopping import delta_for_check, labels_to_certify
from jalbounds.core.bounds.audit import audit_bound


def test_a_draw_avoids_used_rows_extends_and_survives_json():
    used = np.arange(100) % 3 == 0
    for q in (None, np.arange(1.0, 101)):
        short, long = (draw_audit(100, size, used=used, q=q, seed=4) for size in (20, 50))
        assert not used[long.rows].any()
        np.testing.assert_array_equal(long.rows[:20], short.rows)
        assert AuditDraw.from_dict(json.loads(json.dumps(long.to_dict()))).to_dict() == long.to_dict()
    np.testing.assert_allclose(long.probabilities, q[long.rows] / q[~used].sum())
    assert len(set(draw_audit(100, 66, used=used).rows)) == 66


def test_the_hard_rows_that_selection_took_count_towards_the_pool():
    losses = 1.0 * (np.arange(1000) < 200)
    draw = draw_audit(1000, 150, used=np.arange(200))
    result = audit(draw, losses[draw.rows], used_losses=losses[draw.used], method="binomial")
    assert result.bound_on_unused < 0.02
    assert result.bound == pytest.approx(0.2 + 0.8 * result.bound_on_unused)
    assert audit(draw, losses[draw.rows], method="binomial").bound == result.bound
    assert audit(draw, losses[draw.rows], used_losses=np.zeros(200), method="binomial").bound < 0.02
    assert "pool's 1000 rows" in str(result)


def test_a_weighted_draw_undoes_its_lean_towards_easy_rows():
    losses = 1.0 * (np.arange(500) < 150)
    results = []
    for seed in range(200):
        draw = draw_audit(500, 200, q=3 - 2 * losses, seed=seed)
        results.append(audit(draw, losses[draw.rows], delta=0.2))
    assert np.mean([result.estimate for result in results]) == pytest.approx(0.3, abs=0.015)
    assert 0 < np.mean([result.bound < 0.3 for result in results]) <= 0.2


def test_a_set_aside_audit_speaks_of_the_population_and_spends_delta_by_check():
    draw, losses = draw_audit(300, 100, set_aside=True), [0] * 97 + [1] * 3
    result = audit(draw, losses, method="binomial", check=3, target=0.12)
    assert result.bound == pytest.approx(audit_bound(losses, method="binomial", delta=0.05 / 12))
    assert "population" in result.subject
    assert (result.stop, result.more_labels, result.guarantee) == (True, 0, "certified")
    assert "You can stop" in str(result)
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["bound"] == result.bound


def test_a_missed_target_advises_only_what_delta_still_pays_for():
    draw, losses = draw_audit(300, 100, set_aside=True), ([1] + [0] * 19) * 5
    near, far = (audit(draw, losses, method="binomial", target=target) for target in (0.08, 0.04))
    assert (near.stop, near.more_labels, far.more_labels) == (False, None, None)
    assert f"an audit of {labels_to_certify(0.08, 0.05)}" in str(near) and "All of δ is spent" in str(near)
    assert "better model" in str(far)
    second = {"method": "binomial", "target": 0.08, "check": 2}
    assert "with check=3" in str(audit(draw, losses, **second))
    assert "All of δ is spent" in str(audit(draw, losses, **second, planned_checks=2))
    growing = audit(draw, losses, method="anytime", target=0.08)
    assert growing.more_labels == labels_to_certify(0.08, 0.05, method="anytime") - 100


@pytest.mark.parametrize(("method", "runs"), [("binomial", 1500), ("anytime", 300)])
def test_growing_an_audit_as_advised_keeps_delta(method, runs):
    # Halfway between δ and the 8% that growing a binomial audit once costs.
    assert advice.false_stops_in_python(method, runs) < 0.065


def test_the_simulation_catches_an_audit_that_grows_against_the_advice():
    assert advice.false_stops_in_python("binomial", 1500, obedient=False) > 0.065


def test_the_printed_probability_is_that_of_all_checks():
    result = audit(draw_audit(300, 100, set_aside=True), [0] * 100, target=0.2, check=2)
    assert "With probability 0.95 over all checks" in str(result) and "You can stop" in str(result)
    assert (result.delta, result.total_delta) == pytest.approx((0.05 / 6, 0.05))


@pytest.mark.parametrize("second", ["used", "rest", "weighted"])
def test_a_second_draw_with_the_same_seed_does_not_fall_beside_the_first(second):
    rows, weights, beside = np.arange(2000), np.ones(2000) if second == "weighted" else None, []
    for seed in range(100):
        first = draw_audit(2000, 100, q=weights, seed=seed).rows
        rest = np.setdiff1d(rows, first)
        drawn = (
            rest[draw_audit(len(rest), 100, seed=seed).rows]
            if second == "rest"
            else draw_audit(2000, 100, used=first, q=weights, seed=seed).rows
        )
        beside.append(np.mean(np.abs(drawn[:, None] - first).min(1) <= 3))
        beside[-1] -= np.mean(np.abs(rest[:, None] - first).min(1) <= 3)
    # For independent draws, the standard error of the mean is 0.0043, and the deviation ten times that.
    assert abs(np.mean(beside)) < 0.013 and np.std(beside) < 0.052


def test_missing_labels_never_help():
    draw, losses = draw_audit(5000, 100), np.zeros(100)
    skipped, stopped = losses.copy(), losses.copy()
    skipped[3], stopped[60:] = np.nan, np.nan
    full = audit(draw, losses).bound
    assert full < audit(draw, skipped).bound == audit(draw, np.nan_to_num(skipped, nan=1)).bound
    assert full < audit(draw, stopped).bound < 0.1
    assert audit(draw, stopped, method="binomial").bound > 0.4


def test_what_cannot_be_certified_is_refused_or_weakened():
    draw, losses = draw_audit(100, 10, used=range(50)), np.zeros(10)
    with pytest.raises(ValueError, match="used in training"):
        audit(draw, losses, trained_on=[0, draw.rows[2]])
    later = np.setdiff1d(np.arange(50, 100), draw.rows)[:1]
    weak = audit(draw, losses, trained_on=later, target=0.99)
    assert (weak.guarantee, weak.stop) == ("indicative", False)
    assert audit(draw, losses, trained_on=range(50)).guarantee == "certified"
    assert audit(draw, losses, trivial=0.5).vacuous
    assert not audit(draw, losses).vacuous


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: draw_audit(10, 6, used=range(5)), "5 are left"),
        (lambda: draw_audit(10, 0), "size"),
        (lambda: draw_audit(10, 2, used=[10]), "names row 10"),
        (lambda: draw_audit(10, 2, used=[1], set_aside=True), "at the start"),
        (lambda: draw_audit(3, 2, q=[1, 0, 1]), "0 in row 1"),
        (lambda: audit(draw_audit(10, 2), [0, 2]), "entry 1 is 2"),
        (lambda: audit(draw_audit(10, 2), [0]), "shape"),
        (lambda: audit(draw_audit(10, 2), [0, 1], target=10), "every model meets"),
        (lambda: audit(draw_audit(10, 2), [np.nan] * 2), "no audit row"),
        (lambda: audit(draw_audit(3, 2, q=[1, 2, 1]), [0, 0], method="binomial"), "weighted"),
        (lambda: audit(draw_audit(10, 2), [0, 0], check=4, planned_checks=3), "planned"),
    ],
)
def test_bad_requests_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_the_checks_never_spend_more_than_delta():
    assert 0.0499 < sum(delta_for_check(0.05, check) for check in range(1, 2000)) < 0.05


@pytest.mark.parametrize(("target", "error"), [(0.1, 0.05), (0.3, 0.1), (0.05, 0.04)])
def test_the_planned_size_has_the_promised_power(target, error):
    size = labels_to_certify(target, error)
    errors = np.arange(size)
    certified = stats.beta.ppf(0.95, errors + 1, size - errors) <= target
    assert 0.8 <= stats.binom.pmf(errors, size, error)[certified].sum() < 0.88


@pytest.mark.parametrize("method", ["betting", "anytime"])
def test_the_plan_for_betting_is_about_right(method):
    size, rng = labels_to_certify(0.1, 0.05, method=method), np.random.default_rng(0)
    assert (
        0.72
        < np.mean([audit_bound(rng.random(size) < 0.05, method=method) <= 0.1 for _ in range(200)])
        < 0.97
    )


STORED = json.loads(Path(__file__).with_name("draws-format1.json").read_text())
"""Written in format 1, with the bound that each gave. Never write this file again."""


@pytest.mark.parametrize("stored", STORED, ids=lambda stored: stored["draw"]["kind"])
def test_a_draw_stored_in_format_1_opens_whole(stored):
    draw = AuditDraw.from_dict(stored["draw"])
    assert draw.to_dict() == stored["draw"] | {"format": 2, "groups": None, "seed": None}
    assert audit(draw, draw.rows % 9 == 0).bound == pytest.approx(stored["bound"], abs=1e-9)


def test_rows_that_were_set_aside_by_their_seed_stay_the_same():
    assert draw_audit(40, 12, set_aside=True, seed=0).rows.tolist() == STORED[1]["draw"]["rows"]


@pytest.mark.parametrize(
    ("edit", "key"),
    [
        ({"format": 3}, "format 3"),
        ({"pool_size": "40"}, "pool_size"),
        ({"pool_size": 8}, "pool_size"),
        ({"used": None}, "used"),
        ({"rows": [1] * 12}, "twice"),
        ({"probabilities": [0.5]}, "probabilities"),
        ({"kind": "lucky"}, "kind"),
    ],
)
def test_a_damaged_draw_is_refused_by_its_key(edit, key):
    with pytest.raises(ValueError, match=key):
        AuditDraw.from_dict(STORED[0]["draw"] | edit)


@pytest.mark.parametrize("target", [0.03, 0.2])
@pytest.mark.parametrize("method", ["binomial", "anytime"])
def test_numpy_scalars_give_the_same_words_and_json(target, method):
    def run(whole, real):
        counts = {"check": whole(2), "planned_checks": whole(4)}
        reals = {"delta": real(0.05), "target": real(target), "max_loss": real(1), "trivial": real(0.5)}
        result = audit(draw_audit(whole(1000), whole(100)), [0] * 99 + [1], method=method, **counts, **reals)
        return str(result), json.dumps(result.to_dict())

    assert run(np.int64, np.float64) == run(int, float)
