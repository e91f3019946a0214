import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jalbounds as jb
from tests.cli.desk import ROWS, Desk, as_json, read_rows, refusal, run, write_rows

BUDGET = 0.05 * 23 / 24


def trained(folder, *options, regression=False):
    desk = Desk(folder, regression=regression)
    desk.query("--random", *options, batch=20)
    state = desk.answer()
    assert (state["audit"], state["stop"]) == (None, False)
    return desk


def with_predictions(folder, *, labelled=0):
    """Someone else's model, wrong on every tenth row."""
    desk = Desk(folder, labelled=labelled)
    desk.edit_table(lambda row: row | {"guess": desk.truth[int(row["id"])] if int(row["id"]) % 10 else "fox"})
    return desk


def test_set_aside_rows_certify_the_goal(tmp_path):
    desk = trained(tmp_path, "--goal", 0.2)
    assert desk.draw_audit(30)["rows"] == desk.stored()["campaign"]["reserve"]["rows"]
    state = desk.answer()
    audit = state["audit"]
    assert (state["stop"], audit["guarantee"], audit["estimate"]) == (True, "certified", 0)
    # No valid bound is below Clopper and Pearson's.
    exact = 1 - audit["delta"] ** (1 / 30)
    assert exact < audit["bound"] < 1.25 * exact
    assert "new rows" in audit["subject"]
    assert "You can stop" in run("status", desk.table).out
    assert as_json("audit", desk.table, "--goal", 0.05)["more_labels"] > 0
    assert "--fresh" in refusal("audit", desk.table, "--sheet", desk.sheet)


def test_each_new_model_spends_its_share_of_delta_once(tmp_path):
    desk = trained(tmp_path)
    desk.draw_audit(30)
    desk.answer()
    first = as_json("status", desk.table)["audit"]
    assert first["delta"] == pytest.approx(0.65 * BUDGET)
    desk.query()
    second = desk.answer()["audit"]
    assert second["subject"] != first["subject"] and second["labels"] == 30
    assert second["delta"] == pytest.approx(0.4 * BUDGET / 6) == as_json("audit", desk.table)["delta"]
    assert as_json("audit", desk.table, "--delta", 0.001)["bound"] > second["bound"]


def test_an_audit_that_is_unfinished_or_grew_keeps_its_share_and_gets_tighter(tmp_path):
    desk = trained(tmp_path)
    first = desk.draw_audit(10)["rows"]
    desk.fill(5)
    found = [desk.label()["audit"]]
    assert desk.draw_audit(10)["rows"] == first[5:]
    found.append(desk.answer()["audit"])
    desk.draw_audit(10)
    found.append(desk.answer()["audit"])
    assert [one["labels"] for one in found] == [5, 10, 20] and len({one["delta"] for one in found}) == 1
    assert found[0]["bound"] > found[1]["bound"] > found[2]["bound"]


def test_a_skipped_audit_row_counts_as_an_error(tmp_path):
    desk = trained(tmp_path)
    desk.draw_audit(20)
    rows = desk.fill()
    write_rows(desk.sheet, [rows[0] | {"y": "", "jalbounds_skip": "x"}, *rows[1:]])
    assert desk.label()["audit"]["estimate"] == pytest.approx(1 / 20)


def test_any_model_from_a_column_or_a_file(tmp_path):
    desk = with_predictions(tmp_path, labelled=30)
    rows = desk.draw_audit(60, "--predictions", "guess")["rows"]
    assert min(rows) >= 30
    desk.answer()
    audit = as_json("audit", desk.table, "--predictions", "guess")
    errors = sum(row % 10 == 0 for row in rows)
    # The 30 labels that came with the table may not lower the bound on the other rows.
    exact = stats.beta.ppf(1 - audit["delta"], errors + 1, 60 - errors)
    assert errors / 60 <= audit["estimate"] < audit["bound"] and 0.9 * exact < audit["bound"] < 1.25 * exact
    assert audit["guarantee"] == "certified"
    assert "the table's 150 rows" in audit["subject"]
    path = tmp_path / "guesses.csv"
    write_rows(path, [{"id": row["id"], "prediction": row["guess"].upper()} for row in read_rows(desk.table)])
    assert as_json("audit", desk.table, "--predictions", path)["bound"] == audit["bound"]
    write_rows(path, read_rows(path)[::-1])
    assert "sort them alike" in refusal("audit", desk.table, "--predictions", path)
    write_rows(path, read_rows(path)[1:])
    assert "149 predictions" in refusal("audit", desk.table, "--predictions", path)
    assert "not probabilities" in refusal("audit", desk.table, "--predictions", "a")


def test_a_model_that_may_have_seen_the_audit_labels_gets_a_weaker_word(tmp_path):
    desk = with_predictions(tmp_path)
    rows = desk.draw_audit(60, "--predictions", "guess", "--goal", 0.5)["rows"]
    desk.edit_table(lambda row: row | {"y": desk.truth[int(row["id"])]} if int(row["id"]) in rows else row)
    assert as_json("audit", desk.table, "--predictions", "guess")["stop"]
    desk.edit_table(lambda row: row | {"guess": row["y"] or row["guess"]})
    audit = as_json("audit", desk.table, "--predictions", "guess")
    assert (audit["guarantee"], audit["stop"]) == ("indicative", False)


def test_training_after_a_late_audit_needs_a_fresh_one(tmp_path):
    desk = trained(tmp_path, "--set-aside", 0)
    desk.draw_audit(20)
    assert desk.answer()["audit"]["guarantee"] == "certified"
    desk.query()
    before = desk.answer()
    assert before["audit"]["guarantee"] == "indicative"
    assert "--fresh" in refusal("audit", desk.table, "--sheet", desk.sheet)
    assert desk.draw_audit(20, "--fresh") == desk.draw_audit(20, "--fresh")
    after = desk.answer()
    assert after["audit"]["guarantee"] == "certified"
    assert after["counts"]["training"] == before["counts"]["training"] + 20


def test_regression_is_certified_only_within_a_stated_range(tmp_path):
    desk = trained(tmp_path, "--seed", 0, regression=True)
    rows = desk.draw_audit(30, "--seed", 0)["rows"]
    assert desk.answer()["audit"]["guarantee"] == "conditional"
    audit = as_json("audit", desk.table, "--max-loss", 3)
    assert audit["guarantee"] == "certified"
    assert as_json("audit", desk.table, "--max-loss", 1e-6)["guarantee"] == "indicative"

    as_json("export", desk.table, tmp_path / "all.csv")
    table, truth = pd.read_csv(tmp_path / "all.csv"), np.array(desk.truth, float)
    predicted = table["jalbounds_prediction"].to_numpy()
    losses = np.abs(predicted - truth)
    assert audit["estimate"] == pytest.approx(losses[rows].mean(), abs=1e-3)
    assert losses.mean() < 0.1 * np.abs(truth - np.median(truth)).mean()
    wanted = jb.audit_bound(losses[rows], delta=audit["delta"], max_loss=3)
    assert losses.mean() < audit["bound"] == pytest.approx(wanted, rel=0.1)
    # No valid bound is below `least` even with no loss, and ours adds little more to the estimate.
    least = 3 * (1 - audit["delta"] ** (1 / 30))
    assert least < audit["bound"] < audit["estimate"] + 1.3 * least


@pytest.mark.parametrize("regression", [False, True])
def test_the_saved_model_is_the_one_that_was_checked_and_exported(tmp_path, regression):
    desk = trained(tmp_path, regression=regression)
    desk.draw_audit(20)
    subject = desk.answer()["audit"]["subject"]
    assert (
        as_json("export", desk.table, tmp_path / "all.csv", "--model", tmp_path / "own.npz")["model"]
        in subject
    )
    table = pd.read_csv(tmp_path / "all.csv")
    predicted, exported = jb.load(tmp_path / "own.npz").predict(table), table["jalbounds_prediction"]
    assert predicted.tolist() == (
        pytest.approx(exported.tolist(), abs=1e-4) if regression else exported.tolist()
    )
    assert "new .npz" in refusal("export", desk.table, tmp_path / "b.csv", "--model", tmp_path / "own.npz")


def test_bound_saves_the_model_that_it_bounds(tmp_path):
    desk = Desk(tmp_path, labelled=40)
    report = as_json(
        "bound", desk.table, "--target", "y", "--design", "sampled", "--model", tmp_path / "own.npz"
    )
    assert (
        np.mean(jb.load(tmp_path / "own.npz").predict(pd.read_csv(desk.table)) != desk.truth)
        < report["bound"]
        < 0.3
    )


def test_the_tables_own_labels_are_no_audit(tmp_path):
    desk = with_predictions(tmp_path, labelled=ROWS)
    assert "used in training" in refusal("audit", desk.table, "--target", "y", "--predictions", "guess")


def test_an_export_keeps_audit_labels_out_of_the_target(tmp_path):
    desk = trained(tmp_path)
    audited = desk.draw_audit(10)["rows"]
    desk.answer()
    as_json("export", desk.table, tmp_path / "all.csv")
    rows = read_rows(tmp_path / "all.csv")
    assert [row["jalbounds_prediction"] for row in rows] == desk.truth
    assert {(rows[row]["y"], rows[row]["jalbounds_audit_label"] == desk.truth[row]) for row in audited} == {
        ("", True)
    }
    assert {row["jalbounds_picked"] for row in rows if row["y"]} == {"sampled"}


def test_an_audit_drawn_for_the_users_model_keeps_its_first_check_for_it(tmp_path):
    desk = with_predictions(tmp_path, labelled=20)
    desk.draw_audit(30, "--predictions", "guess")
    desk.fill()
    assert "audit --predictions" in run("label", desk.table, desk.sheet).out
    result = run("audit", desk.table, "--predictions", "guess")
    assert "With probability 0.95 over the whole campaign" in result.out
    assert as_json("audit", desk.table, "--predictions", "guess")["delta"] == pytest.approx(0.65 * BUDGET)
    assert "predicts 'fox' for 15 rows" in result.err


def test_a_missed_goal_says_how_many_set_aside_rows_are_left(tmp_path):
    desk = trained(tmp_path, "--goal", 0.1)
    desk.draw_audit(20)
    desk.answer()
    assert "10 set-aside rows are left" in run("status", desk.table).out


def test_a_new_loop_on_an_export_keeps_the_old_audits_labels(tmp_path):
    desk, first, second = trained(tmp_path), tmp_path / "first.csv", tmp_path / "second.csv"
    desk.draw_audit(20)
    desk.answer()
    run("export", desk.table, first)
    begun = run("query", first, "--target", "y", "--random", "--sheet", tmp_path / "other.csv")
    assert "20 labels in the column 'jalbounds_audit_label' are not used" in begun.err
    run("audit", first, "--target", "y", "--batch", 5, "--sheet", tmp_path / "other.csv")
    run("export", first, second)
    before, after = ([row["jalbounds_audit_label"] for row in read_rows(path)] for path in (first, second))
    assert before == after and sum(map(bool, after)) == 20
