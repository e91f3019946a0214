"""A user who goes back and forth between `next` and the commands that direct a loop by hand."""

import json

import pandas as pd
import pytest

import jalbounds as jb
from jalbounds.campaign.table.migration import FIT, OldFit, OldModel
from jalbounds.campaign.table.session import bare_snapshot
from jalbounds.cli.opening import Options, open_loop
from jalbounds.data.digests import digest
from jalbounds.data.files.archive import write_archive
from tests.cli.desk import refusal
from tests.faults.stops import Loop, easy, frame
from tests.store.test_migration import Released


def easy_loop(folder, rows=500, given=0):
    x, y = easy(rows)
    return Loop(folder, frame(x), y, given)


def label(loop, command, *more):
    """Draw a sheet, fill it in and hand it in."""
    loop(command, "--target", "y", "--sheet", loop.sheet, *more)
    loop.fill()
    return loop("label", loop.sheet)


def test_an_old_bound_on_the_error_is_none_on_the_recall(tmp_path):
    loop = Released(tmp_path, "finished")
    state = loop("next", "--sheet", loop.sheet, "--metric", "recall", "--positive", "cat", "--goal", 0.9)
    assert not state["stop"] and state["rows"]


def old_regression(folder):
    """The finished loop, as if its labels were the column `a` and its largest loss 20."""
    loop, saved = Released(folder, "finished"), folder / "model.npz"
    table, fit = pd.read_csv(loop.folder / "t.csv"), loop.folder / "finished.fit.npz"
    labels = {row: str(table.a[int(row)]) for row in loop.before["labels"]}
    checks = [digest("model", 1, "betting", 20.0)]
    record = json.dumps(loop.before | {"labels": labels, "max_loss": 20.0, "checks": checks})
    fit.unlink()
    loop.record.write_text(record)
    loop("export", folder / "out.csv", "--model", saved)
    predictions = pd.read_csv(folder / "out.csv").jalbounds_prediction.to_numpy()
    write_archive(fit, OldFit(OldModel(predictions, "model", jb.load(saved), None, ())), FIT)
    loop.record.write_text(record)
    return loop


def test_an_old_bound_does_not_shrink_with_a_new_largest_loss(tmp_path):
    first, second = (old_regression(tmp_path / name) for name in "12")
    first("status")
    assert second("status", "--max-loss", 8)["bound"] >= 0.99 * first("status", "--max-loss", 8)["bound"]


def test_what_was_chosen_after_an_old_audits_labels_does_not_size_its_bets(tmp_path):
    loops = [Released(tmp_path / name, "grown") for name in "12"]
    low, high = (one("status", "--goal", goal)["bound"] for one, goal in zip(loops, (0.01, 0.6), strict=True))
    assert low == pytest.approx(high)
    assert loops[0].stored()["campaign"]["audit"]["reuse"]["size"] == 20


def test_an_old_campaigns_estimate_does_not_pass_for_one_of_another_metric(tmp_path):
    loop = Released(tmp_path, "next")
    loop.record.write_text(json.dumps(loop.before | {"campaign": loop.before["campaign"] | {"trial": None}}))
    for stated, is_current in (Options(), True), (Options(goal=0.9, metric="recall", positive="cat"), False):
        now = bare_snapshot(open_loop(loop.folder / "t.csv", None, loop.record, stated))
        assert (now.estimate.basis == now.basis) == is_current


def test_an_old_bound_that_was_kept_does_not_hold_at_a_smaller_delta(tmp_path):
    loop = Released(tmp_path, "finished")
    loop("audit", "--fresh", "--batch", 5, "--sheet", loop.sheet)
    loop.answer()
    assert not loop("next", "--sheet", loop.sheet, "--delta", 1e-6)["stop"]


def test_no_two_models_are_certified_with_one_share_once_next_has_taken_an_audit_over(tmp_path):
    loop, guesses = easy_loop(tmp_path), tmp_path / "guesses.csv"
    loop.by_hand("--goal", 0.1, "--set-aside", 250, train=20, audit=20)
    assert loop.next(batch=10)["counts"]["audit"] == 20
    guesses.write_text("\n".join(["prediction", *loop.y]))
    assert loop("audit", "--predictions", guesses)["guarantee"] == "indicative"


def test_next_goes_on_from_a_late_audit_that_training_has_outdated(tmp_path):
    loop = easy_loop(tmp_path, given=20)
    label(loop, "audit", "--goal", 0.3, "--batch", 60)
    assert label(loop, "query")["guarantee"] == "indicative"
    state = loop.next(batch=10)
    assert state["rows"] and "stays certified" not in state["advice"] + loop.next("--goal", 0.01)["advice"]


def test_a_late_audits_certificate_outlasts_the_training_of_later_models(tmp_path):
    loop = easy_loop(tmp_path, given=20)
    first = label(loop, "audit", "--goal", 0.3, "--batch", 60)
    label(loop, "audit", "--fresh", "--batch", 5)
    state = loop.next()
    assert state["stop"] and (state["subject"], state["bound"]) == (first["subject"], first["bound"])


def test_a_conditional_bound_is_not_said_to_stay_certified(tmp_path):
    x, _ = easy(500)
    loop = Loop(tmp_path, frame(x), x[:, 0].round(2).astype(str))
    assert loop.by_hand("--goal", 1.2, train=20, audit=60)["guarantee"] == "conditional"
    advice = loop.next("--goal", 0.01, batch=10)["advice"]
    assert "state that goal to use it" in advice and "stays certified" not in advice


def test_a_model_that_met_no_audit_label_spends_no_share(tmp_path):
    loop, waiting = easy_loop(tmp_path), tmp_path / "audit.csv"
    label(loop, "query", "--goal", 0.1)
    loop("audit", "--sheet", waiting, "--batch", 40)
    label(loop, "query")
    waiting.replace(loop.sheet)
    loop.fill()
    assert loop("label", loop.sheet)["audit"]["delta"] > 0.025
    assert label(loop, "query")["audit"]["delta"] < 0.005


def test_next_finishes_a_late_audit_without_the_rows_that_would_outdate_it(tmp_path):
    loop = easy_loop(tmp_path, given=20)
    loop("query", "--target", "y", "--goal", 0.3, "--sheet", tmp_path / "picks.csv")
    drawn = loop("audit", "--sheet", tmp_path / "audit.csv", "--batch", 40)["rows"]
    assert sorted(loop.next()["rows"]) == sorted(drawn)


@pytest.mark.parametrize("audited", [False, True])
def test_a_next_that_is_interrupted_leaves_no_other_metric_to_audit_by_hand(tmp_path, monkeypatch, audited):
    loop = easy_loop(tmp_path)
    label(loop, "query")
    if audited:
        label(loop, "audit", "--batch", 20)
    with monkeypatch.context() as patch:
        patch.setattr("jalbounds.campaign.table.directing.hand_over", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            loop.next("--metric", "balanced-error", "--goal", 0.2)
    assert not loop("status")["stop"]
    assert "jalbounds next" in refusal("audit", loop.table, "--fresh", "--sheet", loop.sheet)
    assert loop.next()["rows"]


def test_naming_groups_restores_no_delta_that_an_earlier_audit_spent(tmp_path):
    x, y = easy(500)
    y[::5] = "cat"
    loop = Loop(tmp_path, frame(x, g=[f"p{row // 2}" for row in range(500)]), y, given=40)
    rows = loop("audit", "--target", "y", "--goal", 0.1, "--sheet", tmp_path / "a.csv", "--group", "")["rows"]
    table = pd.read_csv(loop.table)
    table.loc[rows, "y"] = y[rows]
    table.to_csv(loop.table, index=False)
    spent = loop("audit")["delta"] / 0.05
    loop.next()
    loop.next("--group", "g")
    state = json.loads(loop.record.read_text())["campaign"]
    assert state["audits"] == 1 and not state["audit"] and spent + state["budget"] < 1
