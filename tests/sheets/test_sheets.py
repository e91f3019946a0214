"""No label is lost or put on the wrong row."""

import os

import numpy as np
import pytest

from tests.cli.desk import Desk, as_json, read_rows, refusal, run, write_rows


@pytest.fixture
def desk(tmp_path):
    desk = Desk(tmp_path)
    desk.rows = desk.query("--random")["rows"]
    return desk


def assert_all_on_their_rows(desk):
    assert desk.stored()["labels"] == {str(row): desk.truth[row] for row in desk.rows}


def test_a_sheet_sorted_and_saved_by_a_european_excel(desk):
    rows = [
        {name.upper(): cell.replace(".", ",") for name, cell in reversed(row.items())}
        for row in reversed(desk.fill())
    ]
    write_rows(desk.sheet, rows, ";")
    desk.label()
    assert_all_on_their_rows(desk)


def test_a_partly_filled_sheet_and_the_same_sheet_again(desk):
    desk.fill(2)
    assert desk.label()["counts"]["open"] == len(desk.rows) - 2
    desk.fill()
    assert desk.label()["taken"] == {"new": len(desk.rows) - 2, "repeated": 2, "replaced": 0, "skipped": 0}
    assert_all_on_their_rows(desk)


def test_a_sort_of_only_some_columns_is_caught(desk):
    rows = desk.fill()
    keys = [row["jalbounds_row"] for row in rows]
    write_rows(desk.sheet, [row | {"jalbounds_row": key} for row, key in zip(rows[::-1], keys, strict=True)])
    assert "only some columns sorted" in refusal("label", desk.table, desk.sheet)
    assert desk.stored()["labels"] == {}


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        ({"jalbounds_row": "r1-000000"}, "is no row of"),
        ({"jalbounds_row": ""}, "is no row of"),
        ({"y": "", "jalbounds_skip": "cat"}, "type x there"),
    ],
)
def test_one_bad_line_takes_nothing(desk, edit, cause):
    rows = desk.fill()
    write_rows(desk.sheet, [*rows[:-1], rows[-1] | edit])
    assert cause in refusal("label", desk.table, desk.sheet)
    assert desk.stored()["labels"] == {}


def test_a_conflict_needs_replace_and_keeps_the_old_label(desk):
    desk.answer()
    write_rows(desk.sheet, [desk.fill()[0] | {"y": "fox"}])
    assert "--replace" in refusal("label", desk.table, desk.sheet)
    assert "new class(es): 'fox'" in run("label", desk.table, desk.sheet, "--replace").err
    row = desk.rows[0]
    assert desk.stored()["labels"][str(row)] == "fox"
    assert desk.stored()["replaced"] == [[row, desk.truth[row]]]


def test_sheets_that_disagree(desk):
    first = desk.fill()[0]
    write_rows(desk.folder / "other.csv", [first | {"y": "fox"}])
    assert "another sheet" in refusal("label", desk.table, desk.sheet, desk.folder / "other.csv")
    write_rows(desk.sheet, [first, first | {"y": "fox"}])
    assert "twice" in refusal("label", desk.table, desk.sheet)


def test_work_is_never_written_over(desk):
    query = "query", desk.table, "--random", "--sheet"
    write_rows(desk.sheet, [row | {"notes": "hard"} for row in read_rows(desk.sheet)])
    assert "your column 'notes'" in refusal(*query, desk.sheet)
    desk.sheet.unlink()
    desk.query("--random")
    desk.fill()
    before = desk.sheet.read_bytes(), desk.table.read_bytes()
    assert "not on record" in refusal(*query, desk.sheet)
    assert "the table itself" in refusal(*query, desk.table)
    assert "exists" in refusal("export", desk.table, desk.table)
    assert (desk.sheet.read_bytes(), desk.table.read_bytes()) == before


def test_formulas_stay_text_in_both_directions(tmp_path):
    desk = Desk(tmp_path)
    desk.edit_table(lambda row: row | {"=note": f"=SUM(A{row['id']})"})
    desk.query("--random")
    rows = read_rows(desk.sheet)
    assert rows[0]["'=note"] == f"'=SUM(A{rows[0]['id']})"
    write_rows(desk.sheet, [rows[0] | {"y": "'+ve"}, rows[1] | {"y": "-ve"}])
    desk.label()
    assert sorted(desk.stored()["labels"].values()) == ["+ve", "-ve"]


def test_a_write_that_is_interrupted_loses_nothing(desk, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    desk.fill()
    before = desk.record.read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", interrupt)
        assert run("label", desk.table, desk.sheet).status != 0
    assert desk.record.read_bytes() == before
    assert len(list(desk.folder.iterdir())) == 4
    desk.label()
    assert_all_on_their_rows(desk)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda rows: rows[::-1], "rows were sorted"),
        (lambda rows: rows[1:], "had 150 rows and now has 149"),
        (lambda rows: [rows[0] | {"b": "7"}, *rows[1:]], "column 'b' was edited"),
        (lambda rows: [{"id": row["id"], "a": row["a"], "y": ""} for row in rows], "'b' is gone"),
    ],
)
def test_without_the_copy_of_its_rows_a_changed_table_is_refused(desk, change, cause):
    desk.fill()
    (desk.folder / "pets.csv.jalbounds.rows.npz").unlink()
    write_rows(desk.table, change(read_rows(desk.table)))
    assert cause in refusal("label", desk.table, desk.sheet)


def test_the_table_may_be_saved_again_gain_columns_and_gain_labels(desk):
    rows = [row | {"extra": row["a"]} for row in read_rows(desk.table)]
    rows[desk.rows[0]]["y"] = desk.truth[desk.rows[0]]
    write_rows(desk.table, [{k: v.replace(".", ",") for k, v in row.items()} for row in rows], ";")
    desk.answer()
    assert_all_on_their_rows(desk)
    assert as_json("status", desk.table)["columns"]["left_out"]["extra"] == "added after the loop began"
    rows[desk.rows[0]]["y"] = "fox"
    write_rows(desk.table, rows)
    assert "'fox' in" in refusal("status", desk.table)


def test_a_word_among_quantities_is_refused(tmp_path):
    desk = Desk(tmp_path, regression=True)
    desk.query("--random")
    rows = desk.fill()
    write_rows(desk.sheet, [rows[0] | {"y": "about 3"}, *rows[1:]])
    assert "'about 3'" in refusal("label", desk.table, desk.sheet)
    write_rows(desk.sheet, [rows[0] | {"y": "NA"}, *rows[1:]])
    assert desk.label()["counts"]["open"] == 1


def test_a_sheet_from_another_loop_on_the_same_table_is_refused(desk):
    other, sheet = desk.folder / "other.json", desk.folder / "other.csv"
    as_json("audit", desk.table, "--target", "y", "--batch", 140, "--loop", other, "--sheet", sheet)
    desk.fill()
    before = other.read_bytes()
    assert "another loop" in refusal("label", desk.table, desk.sheet, "--loop", other)
    assert other.read_bytes() == before


def test_a_last_line_that_looks_like_a_total_is_a_label(desk):
    rows = [{"y": ""} | row for row in desk.fill()]
    write_rows(desk.sheet, [*rows[:-1], rows[-1] | {"y": "average"}])
    assert desk.label()["taken"]["new"] == len(rows)


def precise_desk(folder):
    desk, rng = Desk(folder), np.random.default_rng(1)
    rows = [
        {"id": row, "a": rng.normal(), "b": 10 ** rng.uniform(-6, 6), "c": 48 + rng.random() / 10, "y": ""}
        for row in range(3000)
    ]
    write_rows(desk.table, rows)
    desk.query("--random")
    return desk, rows


def saved_with(rows, digits):
    return [row | {name: f"{row[name]:.{digits}g}" for name in "abc"} for row in rows]


def test_a_table_that_is_saved_with_fewer_digits_goes_on(tmp_path):
    desk, rows = precise_desk(tmp_path)
    for digits in (15, 10, 9, 8):
        write_rows(desk.table, saved_with(rows, digits))
        assert as_json("status", desk.table)["counts"]["open"] == 6


def test_a_small_edit_or_a_swap_is_caught_among_the_rounding(tmp_path):
    desk, rows = precise_desk(tmp_path)
    for name, cells in [("a", {9: rows[9]["a"] + 0.001}), ("c", {7: rows[8]["c"], 8: rows[7]["c"]})]:
        edited = [row | {name: cells.get(row["id"], row[name])} for row in rows]
        write_rows(desk.table, saved_with(edited, 9))
        assert f"{len(cells)} new row(s)" in run("query", desk.table).err


def test_a_sheet_whose_cells_were_rounded_for_display_is_taken(tmp_path):
    desk = Desk(tmp_path)
    write_rows(desk.table, [{"a": 1 + row / 1000, "y": ""} for row in range(100)])
    desk.query("--random", "--set-aside", 0, batch=60)
    rows = [
        {"jalbounds_row": row["jalbounds_row"], "y": "cat", "a": f"{float(row['a']):.2f}"}
        for row in read_rows(desk.sheet)
    ]
    write_rows(desk.sheet, [row | {"a": other["a"]} for row, other in zip(rows, rows[::-1], strict=True)])
    assert "only some columns sorted" in refusal("label", desk.table, desk.sheet)
    write_rows(desk.sheet, rows)
    assert desk.label()["taken"]["new"] == len(rows)
