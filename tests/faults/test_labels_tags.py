"""A row takes one class: labels that are lists, or several classes in one text."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest

import jalbounds as jb
from tests.cli.desk import Desk, as_json, read_rows, refusal, run, write_rows

X = np.linspace(-1, 1, 60)[:, None]
ADVICE = "A row takes one class.*a loop for each"


def saved(path, labels):
    frame = pd.DataFrame({"size": X[:, 0], "y": (labels * 60)[:60]})
    if path.suffix == ".jsonl":
        path.write_text("\n".join(map(json.dumps, frame.to_dict("records"))))
    else:
        frame.to_parquet(path) if path.suffix == ".parquet" else frame.to_csv(path, index=False)
    return path


def begin(table, size=5):
    return "audit", table, "--target", "y", "--batch", size, "--sheet", table.with_name("sheet.csv")


@pytest.mark.parametrize("name", ["t.jsonl", "t.parquet", "t.csv"])
@pytest.mark.parametrize("classes", [["up", "it's down, far"], [0, 1], [0.0, 1.0]])
def test_an_empty_list_is_no_label_and_one_entry_is_that_class(tmp_path, name, classes):
    table = saved(tmp_path / name, [[classes[0]], [classes[1]], []])
    assert {row % 3 for row in as_json(*begin(table, 15), "--task", "classification")["rows"]} == {2}
    as_json("export", table, tmp_path / "out.csv")
    predicted = {row["jalbounds_prediction"] for row in read_rows(tmp_path / "out.csv")}
    assert predicted == {str(one).removesuffix(".0") for one in classes}


@pytest.mark.parametrize("name", ["t.jsonl", "t.parquet", "t.csv"])
@pytest.mark.parametrize(
    "labels",
    [
        [["bill"], ["bill", "refund"], []],
        [[1, 2], [3], []],
        ["bill", "refund", "bill;refund", "refund;bill", ""],
        ["bill", "refund", "Bill, refund", ""],
        ["bill|late", "late|refund", "refund|bill", ""],
        ["bill", "refund", "bill/refund", "refund/bill", ""],
    ],
    ids=range(6),
)
def test_a_table_with_several_classes_in_a_row_is_refused(tmp_path, name, labels):
    said = refusal(*begin(saved(tmp_path / name, labels)))
    assert "A row takes one class" in said and "--loop" in said


HONEST = [
    ["yes", "no", "yes/no"],
    ["win/loss", "loss/win"],
    ["Yes", "No", "Yes, partly", "No, never"],
    ["Seattle, Washington", "Washington, DC", "Albany, New York", "New York, New York"],
    ["Bacteria", "Bacteria;Firmicutes", "Bacteria;Firmicutes;Bacilli"],
    ["1", "2", "1,2", "2,1", "1/2"],
    ["[0, 10]", "[10, 20]", "[other]"],
    ["black", "white", "black and white"],
]


@pytest.mark.parametrize("classes", HONEST, ids=range(len(HONEST)))
def test_a_name_may_hold_a_separator(tmp_path, classes):
    result = run(*begin(saved(tmp_path / "t.csv", [*classes, ""])), "--task", "classification")
    assert result.status == 0 and "one class" not in result.err
    y = (classes * 60)[:60]
    assert jb.Campaign(X, y, goal=0.1).labels.tolist() == y


def test_a_sheet_with_several_classes_in_a_row_keeps_its_labels(tmp_path):
    desk = Desk(tmp_path, labelled=20)
    desk.draw_audit(5)
    rows = desk.fill()
    write_rows(desk.sheet, [rows[0] | {"y": "cat; dog"}, *rows[1:]])
    said = refusal("next", desk.table, "--goal", 0.1, "--sheet", desk.sheet)
    assert rows[0]["jalbounds_row"] in said and "A row takes one class" in said
    assert read_rows(desk.sheet)[1:] == rows[1:] and desk.answer()["taken"]["new"] == 5


def test_a_loop_that_holds_such_labels_goes_on(tmp_path):
    desk = Desk(tmp_path, labelled=20)
    rows = desk.draw_audit(5)["rows"]
    stored = {str(rows[0]): "cat;dog", str(rows[1]): '["cat"]'}
    desk.record.write_text(json.dumps(desk.stored() | {"labels": stored}))
    write_rows(desk.sheet, desk.fill()[2:])
    result = run("label", desk.table, desk.sheet)
    assert result.status == 0 and "A row takes one class" in result.err
    assert stored.items() < desk.stored()["labels"].items()


@pytest.mark.parametrize(
    "column", [list, pd.Series, pl.Series, lambda y: list(map(set, y)), lambda y: list(map(str, y))]
)
def test_lists_in_python(column):
    y = column([["up"], ["down"], []] * 20)
    assert jb.Campaign(X, y, goal=0.1).labels.tolist() == ["up", "down", None] * 20
    with pytest.raises(ValueError, match=ADVICE):
        jb.Campaign(X, column([["up"], ["up", "down"], []] * 20), goal=0.1)


def test_only_empty_lists_are_no_labels():
    assert jb.Campaign(X, [[]] * 60, goal=0.1).labels.tolist() == [None] * 60


@pytest.mark.parametrize("y", [["bill", "refund", "bill;refund"] * 20, [["bill", "refund"]] * 60])
@pytest.mark.parametrize("call", [jb.learn, jb.evaluate])
def test_several_classes_in_python(call, y):
    with pytest.raises(ValueError, match=ADVICE):
        call(X, y)
