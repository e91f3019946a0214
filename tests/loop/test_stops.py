"""No ordinary act makes "You can stop" false."""

import numpy as np
import pytest

from benchmarks import advice
from tests.cli.desk import ROWS, Desk, as_json, read_rows, refusal, run, write_rows


def desk_with(folder, x, truth, labelled=0, **columns):
    desk = Desk(folder)
    desk.truth = list(map(str, truth))
    rows = [
        {"id": row, "a": x[row], "y": desk.truth[row] if row < labelled else ""}
        | {name: cells[row] for name, cells in columns.items()}
        for row in range(len(x))
    ]
    write_rows(desk.table, rows)
    return desk


def audited(desk, *options, size=100):
    desk.draw_audit(size, *options)
    return desk.answer()


def scores():
    x = np.random.default_rng(0).uniform(0, 10, 1000).round(3)
    return x, (10 * x).round(1)


def test_a_wild_feature_cannot_carry_our_model_past_the_largest_loss(tmp_path):
    x, truth = scores()
    x[[100, 300, 500, 700]] = 99999
    desk = desk_with(tmp_path, x, truth, labelled=40)
    state = audited(desk, "--max-loss", 100, "--goal", 10)
    as_json("export", desk.table, tmp_path / "all.csv")
    predictions = np.array([float(row["jalbounds_prediction"]) for row in read_rows(tmp_path / "all.csv")])
    assert state["stop"] and np.abs(predictions - truth).mean() <= state["audit"]["bound"]


@pytest.mark.parametrize(("wild", "word"), [(1e6, "indicative"), (-500, "indicative"), (104, "certified")])
def test_any_prediction_in_the_table_can_refute_the_largest_loss(tmp_path, wild, word):
    x, truth = scores()
    desk = desk_with(tmp_path, x, truth, guess=np.where(np.arange(1000) == 77, wild, truth))
    assert 77 not in desk.draw_audit(100, "--predictions", "guess", "--max-loss", 100, "--goal", 10)["rows"]
    desk.answer()
    audit = as_json("audit", desk.table, "--predictions", "guess")
    assert (audit["guarantee"], audit["stop"]) == (word, word == "certified")
    assert word == "certified" or "row 77" in audit["assumptions"][0]


def test_a_goal_that_every_model_meets_is_refused(tmp_path):
    desk = Desk(tmp_path, labelled=20)
    for command in ("query", "audit"):
        assert "--goal 0.1" in refusal(
            command, desk.table, "--target", "y", "--goal", 10, "--sheet", desk.sheet
        )
    assert list(tmp_path.iterdir()) == [desk.table]
    desk = Desk(tmp_path, labelled=20, regression=True)
    assert "every model" in refusal("audit", desk.table, "--target", "y", "--goal", 9, "--max-loss", 9)


def test_such_a_goal_from_before_the_first_label_costs_no_label_and_never_stops(tmp_path):
    desk = Desk(tmp_path)
    desk.query("--goal", 10)
    desk.answer()
    state = audited(desk, size=30)
    assert (state["stop"], state["counts"]["audit"]) == (False, 30)
    assert "--goal 0.1" in run("status", desk.table).err


def test_a_largest_loss_means_regression(tmp_path):
    x, truth = scores()
    desk = desk_with(tmp_path, x, (truth // 25).astype(int), labelled=40)
    state = audited(desk, "--max-loss", 4)
    assert state["task"] == "regression" and "mean absolute error" in state["audit"]["subject"]
    assert "regression" in refusal("audit", desk.table, "--max-loss", 4, "--task", "classification")


@pytest.mark.parametrize("options", [(), ("--set-aside", 200)])
def test_a_stop_never_speaks_of_the_easy_rows_that_are_left(tmp_path, options):
    rng = np.random.default_rng(0)
    x = np.append(rng.normal(0, 0.1, 300), rng.choice([-3, 3], 700) + rng.normal(0, 0.1, 700)).round(3)
    truth = np.where(np.append(rng.random(300) < 0.5, x[300:] > 0), "cat", "dog")
    desk = desk_with(tmp_path, x, truth, labelled=300)
    desk.query("--goal", 0.1, *options)
    desk.answer()
    state = audited(desk, size=150)
    assert not state["stop"] and state["audit"]["bound"] > 0.135
    assert ("new rows like the table's" if options else "the table's 1000 rows") in state["subject"]
    assert as_json("status", desk.table, "--goal", 0.25)["stop"]


def test_a_loop_on_an_export_draws_other_rows_than_its_model_was_checked_on(tmp_path):
    desk, export = Desk(tmp_path, labelled=20), tmp_path / "all.csv"
    first = desk.draw_audit(20)["rows"]
    desk.answer()
    as_json("export", desk.table, export)
    second = as_json("audit", export, "--target", "y", "--batch", 20, "--sheet", tmp_path / "new.csv")["rows"]
    assert len(set(first) & set(second)) < 10


def test_picked_rows_cannot_pass_as_sampled_in_an_export(tmp_path):
    desk, export = Desk(tmp_path), tmp_path / "all.csv"
    desk.query()
    desk.answer()
    as_json("export", desk.table, export)
    assert "contradicts" in refusal("bound", export, "--target", "y", "--design", "sampled")


def noisy_desk(folder):
    desk = Desk(folder, labelled=40)
    model = list(desk.truth)
    desk.truth = [label if row % 4 or row < 40 else "fox" for row, label in enumerate(model)]
    return desk, model


@pytest.mark.parametrize("place", ["sheet", "table"])
def test_audit_labels_that_are_changed_to_the_models_answers_certify_nothing(tmp_path, place):
    desk, model = noisy_desk(tmp_path)
    rows = desk.draw_audit(60, "--goal", 0.1)["rows"]

    def answer():
        if place == "sheet":
            desk.fill()
            return desk.label("--replace")["audit"]
        desk.edit_table(
            lambda row: row | {"y": desk.truth[int(row["id"])]} if int(row["id"]) in rows else row
        )
        return as_json("status", desk.table)["audit"]

    before = answer()
    desk.truth = model
    audit = answer()
    assert (
        audit["bound"] >= before["bound"] > audit["estimate"] == before["estimate"] > 0.1
        and not audit["stop"]
    )
    assert audited(desk, "--fresh", size=30)["audit"]["guarantee"] == "certified"


@pytest.mark.parametrize("place", ["sheet", "table"])
def test_training_labels_that_are_changed_to_the_models_answers_do_not_lower_the_bound(tmp_path, place):
    x = np.random.default_rng(0).normal(size=400).round(3)
    model = np.where(x > 0, "yes", "no")
    truth = np.where(np.arange(400) % 5, model, "other")
    desk = desk_with(tmp_path, x, truth, labelled=200 * (place == "table"), guess=model)
    if place == "sheet":
        desk.query("--set-aside", 0, "--random", "--ignore", "guess", batch=250)
        desk.answer()
        training = read_rows(desk.sheet)
    desk.draw_audit(100, "--predictions", "guess")
    assert "guess" not in read_rows(desk.sheet)[0]
    desk.answer()
    before = as_json("audit", desk.table, "--predictions", "guess")
    if place == "sheet":
        write_rows(desk.sheet, [row | {"y": row["guess"]} for row in training])
        desk.label("--replace")
    else:
        desk.edit_table(lambda row: row | {"y": row["y"] and row["guess"]})
    assert as_json("audit", desk.table, "--predictions", "guess")["bound"] == before["bound"] > 0.2


def test_checks_stay_spent_in_a_loop_on_an_export(tmp_path):
    desk = Desk(tmp_path, labelled=20)
    first, second = (audited(desk, "--fresh", size=15)["audit"]["delta"] for _ in range(2))
    assert second == pytest.approx(0.15 * first)
    as_json("export", desk.table, tmp_path / "all.csv")
    desk.table, desk.sheet = tmp_path / "all.csv", tmp_path / "new.csv"
    assert audited(desk, size=15)["audit"]["delta"] == pytest.approx(0.65 * 0.05 / 48)


def test_a_model_that_does_no_better_than_a_constant_is_named_without_a_goal_too(tmp_path):
    x = np.random.default_rng(0).normal(size=400).round(3)
    desk = desk_with(tmp_path, x, np.where(np.arange(400) % 10, "no", "yes"), guess=["no"] * 400)
    audited(desk, "--predictions", "guess")
    audit = as_json("audit", desk.table, "--predictions", "guess")
    assert audit["vacuous"] and "always saying 'no' does as well" in audit["advice"]


def test_a_correction_against_the_model_keeps_the_word(tmp_path):
    desk, _ = noisy_desk(tmp_path)
    before = audited(desk, size=60)["audit"]
    write_rows(desk.sheet, [row | {"y": "fox"} for row in read_rows(desk.sheet)[:10]])
    after = desk.label("--replace")["audit"]
    assert after["guarantee"] == "certified" and after["bound"] > before["bound"]


def test_a_stop_comes_with_the_probability_of_the_whole_rule(tmp_path):
    desk = Desk(tmp_path)
    desk.query("--goal", 0.3)
    desk.answer()
    audited(desk, size=30)
    desk.query()
    desk.answer()
    said = run("status", desk.table).out
    assert "You can stop" in said and "probability 0.95 " in said


def test_every_way_on_from_a_miss_is_paid_for(tmp_path):
    """Each new model, each fresh audit and each loop on an export spends a share, and all add up to delta."""
    desk, spent = Desk(tmp_path), []
    for export in ("first.csv", "second.csv"):
        for fresh in ((), ("--fresh",)):
            desk.query(batch=4), desk.answer()
            spent.append(audited(desk, *fresh, size=10)["audit"]["delta"])
            desk.query(batch=4)
            spent.append(desk.answer()["audit"]["delta"])
        as_json("export", desk.table, tmp_path / export)
        desk.table, desk.sheet = tmp_path / export, tmp_path / f"sheet-{export}"
    assert len(set(spent)) == 8 and 0.04 < sum(spent) <= 0.05


def test_a_model_that_always_says_no_gets_no_stop(tmp_path):
    x = np.random.default_rng(0).normal(size=1000).round(3)
    desk = desk_with(tmp_path, x, np.where(np.arange(1000) % 50, "no", "yes"), labelled=100)
    audit = audited(desk, "--goal", 0.05, size=400)["audit"]
    assert audit["bound"] <= 0.05 and audit["vacuous"] and not audit["stop"]
    assert "always saying 'no' has an error of" in audit["advice"] and "recall" in audit["advice"]
    (tmp_path / "even").mkdir()
    desk = Desk(tmp_path / "even", labelled=20)
    assert audited(desk, "--goal", 0.2, size=ROWS // 3)["stop"] and run("status", desk.table).err == ""


@pytest.mark.parametrize("labelled", [0, 40])
def test_the_printed_advice_leads_to_a_goal_within_reach(tmp_path, labelled):
    assert advice.follow_the_loop(tmp_path, seed=0, goal=0.3, labelled=labelled)


@pytest.mark.parametrize("labelled", [0, 40])
def test_the_printed_advice_can_be_followed_to_the_end_for_a_goal_out_of_reach(tmp_path, labelled):
    """`benchmarks.advice` measures how often it stops."""
    assert not advice.follow_the_loop(tmp_path, seed=0, labelled=labelled)
