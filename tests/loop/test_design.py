"""The record says how rows were picked, and never more than it knows."""

import pytest

from tests.cli.desk import ROWS, Desk, as_json, refusal, write_rows


def test_one_blind_batch_is_chosen_and_a_second_is_adaptive(tmp_path):
    desk = Desk(tmp_path)
    first = desk.query()["rows"]
    assert desk.query()["rows"] == first
    assert desk.answer()["design"] == "chosen"
    assert as_json("bound", desk.table)["guarantee"] == "certified"
    second = desk.query()["rows"]
    assert desk.answer()["design"] == "adaptive"
    assert as_json("bound", desk.table)["guarantee"] == "indicative"
    assert "contradicts" in refusal("bound", desk.table, "--design", "chosen")
    aside = desk.stored()["campaign"]["reserve"]["rows"]
    assert len({*first, *second, *aside}) == 6 + 6 + ROWS // 5


def test_open_rows_come_first_and_skipped_rows_never_again(tmp_path):
    desk = Desk(tmp_path)
    first = desk.query()["rows"]
    rows = desk.fill(4)
    rows[4]["jalbounds_skip"] = "X"
    write_rows(desk.sheet, rows)
    state = desk.label()
    assert (state["design"], state["counts"]["skipped"]) == ("unknown", 1)
    second = desk.query(batch=7)["rows"]
    assert second[0] == first[5]
    assert not set(second[1:]) & set(first)


def test_a_random_draw_is_sampled_and_keeps_its_repeats(tmp_path):
    desk = Desk(tmp_path)
    rows = desk.query("--random", batch=60)["rows"]
    assert desk.query("--random", batch=60)["rows"] == rows
    (batch,) = desk.stored()["batches"]
    assert len(batch["rows"]) == 60 > len(rows)
    assert batch["probability"] == pytest.approx(1 / (ROWS - ROWS // 5))
    assert desk.answer()["design"] == "sampled"
    assert as_json("bound", desk.table)["guarantee"] == "certified"
    assert "first draw" in refusal("query", desk.table, "--random")


def test_labels_that_came_with_the_table_have_no_design(tmp_path):
    desk = Desk(tmp_path, labelled=20)
    assert as_json("status", desk.table, "--target", "y")["design"] == "unknown"
    assert not desk.record.exists()


def test_the_features_of_set_aside_rows_steer_nothing(tmp_path):
    desk = Desk(tmp_path)
    rows = desk.query()["rows"]
    aside = desk.stored()["campaign"]["reserve"]["rows"]
    desk.record.unlink()
    desk.edit_table(lambda row: row | {"b": "1000"} if int(row["id"]) in aside else row)
    assert desk.query()["rows"] == rows
