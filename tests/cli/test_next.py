import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

import jalbounds as jb
from jalbounds.campaign import estimates
from jalbounds.campaign.storage import texts as text_cache
from tests.cli.desk import ROWS, Desk, as_json, read_rows, refusal, run, write_rows
from tests.cli.reviews import fill_workbook, reviews, save_workbook
from tests.cli.test_installed import COMMAND

STORE = Path(__file__).parents[1] / "store"


def next_(desk, *more, batch=30):
    return as_json("next", desk.table, "--target", "y", "--batch", batch, "--sheet", desk.sheet, *more)


def until_it_ends(desk, *more):
    state = next_(desk, *more)
    while state["rows"]:
        desk.fill()
        state = next_(desk)
    return state


def test_a_workbook_of_text_goes_through_the_installed_next_and_predict(tmp_path):
    def call(*arguments):
        done = subprocess.run([COMMAND, *arguments, "--json"], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    (texts, truth), (new_texts, new_truth) = reviews(300), reviews(40, 1)
    rows = [["Reviews"], [], ["id", "review", "topic"], *([at, text, None] for at, text in enumerate(texts))]
    save_workbook(tmp_path / "t.xlsx", notes=[["by the support desk"]], data=rows)
    campaign = jb.Campaign(pd.DataFrame({"review": texts}), goal=0.1)
    command = "next", "t.xlsx", "--target", "topic", "--goal", "0.1", "--sheet", "s.xlsx", "--batch", "60"
    command += "--seed", str(campaign.seed)
    while (state := call(*command))["rows"]:
        assert fill_workbook(tmp_path / "s.xlsx", truth) == state["rows"] == campaign.ask(60).tolist()
        campaign.tell(state["rows"], [truth[row] for row in state["rows"]])
    status = json.loads(json.dumps(campaign.status().to_dict()))
    # It names the model by a hash of its weights, whose last digits may differ between processes.
    del status["subject"]
    assert state["stop"] and status.items() <= state.items()

    sheet = openpyxl.load_workbook(tmp_path / "s.xlsx")
    (rule,) = sheet.active.data_validations.dataValidation
    assert [cell.value for cell in sheet.active[1]] == [
        "jalbounds_row",
        "topic",
        "jalbounds_skip",
        "id",
        "review",
    ]
    assert [(cell.value, cell.data_type) for (cell,) in sheet["classes"]] == [
        (one, "s") for one in sorted(set(truth))
    ]
    assert rule.type == "list" and not rule.showErrorMessage and sheet.active.freeze_panes == "A2"
    assert sheet.active["E2"].alignment.wrap_text and sheet.active["B2"].number_format == "@"

    (tmp_path / "new.jsonl").write_text(
        "\n".join(json.dumps({"at": 1, "Review": text}) for text in new_texts)
    )
    assert call("predict", "t.xlsx", "new.jsonl", "out.csv")["model"] in state["subject"]
    out = read_rows(tmp_path / "out.csv")
    assert [row["jalbounds_prediction"].lstrip("'") for row in out] == new_truth
    wanted = campaign.model.predict_proba(new_texts).max(axis=1)
    np.testing.assert_allclose([float(row["jalbounds_confidence"]) for row in out], wanted, atol=1e-3)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    desk = Desk(tmp_path_factory.mktemp("finished"))
    assert until_it_ends(desk, "--goal", 0.15)["stop"]
    return desk.folder


@pytest.fixture
def done(finished, tmp_path):
    desk = Desk(tmp_path)
    shutil.copytree(finished, tmp_path, dirs_exist_ok=True)
    return desk


def test_the_released_commands_work_on_the_same_record(done, monkeypatch):
    monkeypatch.delattr(estimates, "fit_model")
    state, status = next_(done), as_json("status", done.table)
    assert status.items() <= state.items() and status["audit"] == as_json("audit", done.table)
    assert status["audit"]["stop"] and status["audit"]["bound"] == 0.15 and done.label()["stop"]
    picks = done.query(batch=3)["rows"]
    assert not set(picks) & set(done.stored()["campaign"]["reserve"]["rows"]) and done.answer()["stop"]
    exported = as_json("export", done.table, out := done.folder / "all.csv")
    rows = read_rows(out)
    assert [row["jalbounds_label_or_prediction"] for row in rows] == done.truth
    assert (
        all(0.5 <= float(row["jalbounds_confidence"]) <= 1 for row in rows)
        and exported["model"] in state["subject"]
    )
    assert sum(bool(row["y"]) for row in rows) == status["counts"]["training"] + 3
    assert as_json("audit", done.table, "--predictions", out)["guarantee"] == "indicative"
    assert as_json("bound", done.table)["design"] == "adaptive"
    monkeypatch.undo()
    assert len(done.draw_audit(5, "--fresh")["rows"]) == 5 and not done.answer()["stop"]


def test_predict_reads_columns_by_name_and_keeps_the_certified_model_without_its_file(done):
    new, out = done.folder / "new.csv", done.folder / "out.csv"
    write_rows(new, [{"B": 0, "note": "=1+1", "a": a} for a in (3, -3)])
    assert "exists" in refusal("predict", done.table, new, new)
    (done.folder / "pets.csv.jalbounds.model.npz").write_text("lost")
    assert as_json("predict", done.table, new, out)["stop"]
    assert [(row["note"], row["jalbounds_prediction"]) for row in read_rows(out)] == [
        ("'=1+1", "cat"),
        ("'=1+1", "dog"),
    ]
    write_rows(new, [{"a": 1, "c": 2}])
    assert "column 'b'" in refusal("predict", done.table, new, done.folder / "other.csv")


def test_a_bad_option_is_not_remembered(done):
    before = done.record.read_bytes()
    for option, value in [
        ("--predictions", "lost.csv"),
        ("--embeddings", "lost.npy"),
        ("--metric", "f1"),
        ("--delta", 0.2),
    ]:
        refusal("next", done.table, "--sheet", done.sheet, option, value)
    assert done.record.read_bytes() == before


def test_a_sheet_that_is_partly_filled_or_still_open_loses_nothing(tmp_path):
    desk = Desk(tmp_path)
    first, old = next_(desk, "--goal", 0.15, batch=8)["rows"], desk.fill(3)
    (tmp_path / ".~lock.next.csv#").touch()
    again = run("next", desk.table, "--sheet", desk.sheet, "--batch", 8)
    assert (
        "open in a spreadsheet" in again.err
        and [int(row["id"]) for row in read_rows(desk.sheet)][:5] == first[3:]
    )
    # The spreadsheet saves its old rows over the new ones.
    write_rows(desk.sheet, old)
    desk.fill()
    state = next_(desk, batch=8)
    assert state["taken"]["new"] == 5 and state["counts"]["open"] == 8
    assert desk.stored()["labels"] == {str(row): desk.truth[row] for row in first}


def test_a_slip_in_a_sheet_that_is_gone_is_named_and_can_be_corrected(tmp_path):
    desk, review = Desk(tmp_path), tmp_path / "review.csv"
    desk.truth = [f"a friendly {label * 3}" for label in desk.truth]
    next_(desk, "--goal", 0.15, batch=8)
    rows = desk.fill()
    write_rows(desk.sheet, [*rows[:-1], rows[-1] | {"y": (slip := rows[-1]["y"][:-1])}])
    assert f"new class(es): {slip!r}." in run("next", desk.table, "--sheet", desk.sheet).err
    desk.sheet = review
    as_json("status", desk.table, "--sheet", review)
    assert slip in [row["y"] for row in read_rows(review)[:3]] and len(desk.fill()) == 8
    assert desk.label("--replace")["taken"]["replaced"] == 1


def test_your_own_predictions_are_audited_at_once_and_never_shown(tmp_path):
    desk = Desk(tmp_path)
    guess = lambda row: {"guess": desk.truth[int(row["id"])], "p_cat": 0.5, "p_dog": 0.5}  # noqa: E731
    desk.edit_table(lambda row: row | guess(row))
    state = until_it_ends(desk, "--goal", 0.15, "--predictions", "guess")
    assert state["stop"] and state["counts"]["training"] == 0 and "predictions in guess" in state["subject"]
    assert not {"guess", "p_cat"} & set(read_rows(desk.sheet)[0])
    assert "your own model" in refusal("predict", desk.table, desk.table, tmp_path / "out.csv")


def test_poor_predictions_are_given_up_and_their_probabilities_steer(tmp_path):
    desk, doubted = Desk(tmp_path), np.arange(ROWS) % 5 == 0
    write_rows(
        file := tmp_path / "p.csv", [{"p_cat": 0.51 if one else 1, "p_dog": 0.49 * one} for one in doubted]
    )
    next_(desk, "--goal", 0.15, "--predictions", file)
    desk.fill()
    state = next_(desk, batch=8)
    assert state["counts"]["training"] == 30 and state["out_of_reach"] and doubted[state["rows"]].all()


def test_predictions_that_are_replaced_pay_for_their_last_sheet(tmp_path):
    desk, file = Desk(tmp_path), tmp_path / "p.csv"
    for guess in ("cat", "dog"):
        write_rows(file, [{"prediction": guess}] * ROWS)
        next_(desk, "--goal", 0.15, "--predictions", file)
        desk.fill()
    course = desk.stored()["campaign"]
    assert course["budget"] + course["audit"]["share"] < 0.35


def test_other_embeddings_inherit_no_stop(tmp_path):
    desk, file = Desk(tmp_path), tmp_path / "e.npy"
    np.save(file, desk.x)
    assert until_it_ends(desk, "--goal", 0.15, "--embeddings", file, "--ignore", "a")["stop"]
    np.save(file, -desk.x)
    assert not next_(desk)["stop"]


def test_texts_are_encoded_once_and_own_embeddings_take_their_place(tmp_path, monkeypatch):
    desk, (texts, _) = Desk(tmp_path), reviews(ROWS)
    wide = {f"e{at}": at / 7 for at in range(1, 40)}
    desk.edit_table(lambda row: row | {"review": texts[int(row["id"])]} | wide)
    assert next_(desk, "--goal", 0.15)["columns"]["used"] == ["a", "b", "review"]
    assert list(read_rows(desk.sheet)[0])[3:] == ["id", "a", "b", "review", "e7", "e14", "e21", "e28", "e35"]
    monkeypatch.delattr(text_cache, "read_text")
    desk.fill()
    next_(desk)
    np.save(vectors := tmp_path / "e.npy", desk.x)
    assert next_(desk, "--embeddings", vectors)["columns"]["used"] == [
        "a",
        "b",
        "embedding[0]",
        "embedding[1]",
    ]
    predict = "predict", desk.table, desk.table, tmp_path / "out.csv"
    assert (
        "needs --embeddings" in refusal(*predict)
        and as_json(*predict, "--embeddings", vectors)["rows"] == ROWS
    )


def test_a_loop_of_format_1_goes_on_with_every_label_in_place(tmp_path):
    """The release wrote it: a batch, an audit that missed the goal, and an open sheet."""
    desk = Desk(tmp_path)
    shutil.copytree(STORE / "format1", tmp_path, dirs_exist_ok=True)
    shutil.copy(tmp_path / "pets-open.csv", desk.sheet)
    before, rows = desk.stored(), [int(row["id"]) for row in desk.fill(4)]
    state, after = next_(desk), desk.stored()
    assert before["format"] == 1 and state["rows"][:2] == rows[4:] and state["goal"] == 0.1
    assert after["labels"] == before["labels"] | {str(row): desk.truth[row] for row in rows[:4]}
    assert state["counts"]["training"] + state["counts"]["audit"] == 26
    assert after["campaign"]["budget"] == 1 / 24 / 2 and after["earlier_checks"] == 1
    state = until_it_ends(desk, "--goal", 0.2)
    assert state["stop"] and "random rows that are set aside" in state["subject"]


def test_an_audit_that_was_drawn_by_hand_is_finished_first_and_may_be_enough(tmp_path):
    desk = Desk(tmp_path)
    desk.query("--goal", 0.3), desk.answer()
    rows = desk.draw_audit(30)["rows"]
    assert next_(desk, batch=5)["rows"] == rows
    assert until_it_ends(desk)["stop"] and desk.stored()["campaign"]["audits"] == 1
    assert as_json("predict", desk.table, desk.table, tmp_path / "out.csv")["stop"]


def test_next_goes_on_with_an_audit_by_hand_if_enough_rows_are_set_aside(tmp_path):
    desk = Desk(tmp_path)
    desk.query("--set-aside", 100), desk.answer()
    desk.draw_audit(5), desk.answer()
    state = until_it_ends(desk, "--goal", 0.25)
    assert state["stop"] and "new rows" in state["subject"] and desk.stored()["campaign"]["audits"] == 1


def test_an_export_has_one_decimal_mark(tmp_path):
    desk, out = Desk(tmp_path, regression=True, labelled=20), tmp_path / "all.csv"
    rows = [{name: cell.replace(".", ",") for name, cell in row.items()} for row in read_rows(desk.table)]
    write_rows(desk.table, rows, ";")
    desk.query()
    as_json("export", desk.table, out), as_json("predict", desk.table, desk.table, tmp_path / "new.csv")
    for path in (out, tmp_path / "new.csv"):
        assert "." not in path.read_text() and "," in read_rows(path, ";")[0]["jalbounds_confidence"]


def test_a_loop_of_format_3_opens_with_its_stop_and_its_model(tmp_path):
    desk = Desk(tmp_path)
    shutil.copytree(STORE / "format3", tmp_path, dirs_exist_ok=True)
    assert (
        desk.stored()["campaign"]["appraisal"]["model"][:8] in (state := next_(desk))["subject"]
        and state["stop"]
    )
