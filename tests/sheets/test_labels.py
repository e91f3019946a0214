"""A typed label is kept as it is, and never guessed at."""

import pytest

from tests.cli.desk import ROWS, Desk, as_json, read_rows, refusal, run, write_rows


def typed(folder, *options, commas=False):
    """A desk with an open sheet, and a function that types labels into that sheet's next empty cells."""
    desk, separator = Desk(folder), ";" if commas else ","
    if commas:
        rows = [{name: cell.replace(".", ",") for name, cell in row.items()} for row in read_rows(desk.table)]
        write_rows(desk.table, rows, ";")
    desk.query("--random", *options, batch=12)

    def type_in(*labels):
        rows = read_rows(desk.sheet, separator)
        empty = [row for row in rows if not row["y"]]
        for row, label in zip(empty, labels, strict=False):
            row["y"] = label
        write_rows(desk.sheet, rows, separator)
        return empty[len(labels) - 1]["jalbounds_row"]

    return desk, type_in


@pytest.mark.parametrize("labels", [("250.000", "1.250.000"), ("1,5", "2,125", "1,500.25")])
def test_a_new_label_that_gives_an_old_one_a_second_reading_is_refused(tmp_path, labels):
    desk, type_in = typed(tmp_path, "--task", "regression", commas=labels[0] == "1,5")
    type_in(*labels[:-1])
    desk.label()
    type_in(labels[-1])
    assert repr(labels[-2]) in refusal("label", desk.table, desk.sheet)


def test_a_word_for_nothing_is_a_class_once_the_marks_are_stated(tmp_path):
    desk, type_in = typed(tmp_path, "--task", "classification")
    type_in("1", "2", "none")
    assert desk.label()["taken"]["new"] == 2 and desk.label("--missing", "")["taken"]["new"] == 1


@pytest.mark.parametrize("together", [True, False])
@pytest.mark.parametrize(
    ("first", "second", "commas"),
    [
        ("250000", "300k", False),
        ("0.25", "30%", False),
        ("1.5", "2,125", False),
        ("2 kg", "500 g", False),
        ("1,5", "2.125", True),
        ("7", "2.125", True),
        ("$5", "5 €", False),
        ("3", "5-", False),
        ("3", "1,2,3", False),
    ],
)
def test_a_quantity_with_two_readings_is_refused_by_its_cell(tmp_path, first, second, commas, together):
    desk, type_in = typed(tmp_path, "--task", "regression", commas=commas)
    type_in(first)
    if not together:
        desk.label()
    key, before = type_in(second), desk.record.read_bytes()
    message = refusal("label", desk.table, desk.sheet)
    assert key in message and repr(second) in message
    assert desk.record.read_bytes() == before


@pytest.mark.parametrize("labels", [("250000", "180000", "99000", "300k"), ("0.25", "30%"), ("1.5", "2,125")])
def test_such_a_label_is_refused_in_the_table_and_without_a_task_too(tmp_path, labels):
    desk = Desk(tmp_path)
    desk.edit_table(lambda row: row | {"y": dict(enumerate(labels)).get(int(row["id"]), "")})
    message = refusal("status", desk.table, "--target", "y")
    assert f"row {len(labels) - 1}" in message and repr(labels[-1]) in message


@pytest.mark.parametrize(
    ("labels", "commas", "value"),
    [
        (("2.125", "2.1250", "+2.125", "2125e-3"), False, 2.125),
        (("2,125", "2,1250"), True, 2.125),
        (("$1,234.50", "1234.5", "1 234,5"), False, 1234.5),
        (("(2 kg)", "-2kg", "\u22122,0 kg"), False, -2),
    ],
)
def test_a_quantity_with_one_reading_is_kept_as_typed(tmp_path, labels, commas, value):
    desk, type_in = typed(tmp_path, "--task", "regression", commas=commas)
    type_in(*labels)
    desk.label()
    assert sorted(desk.stored()["labels"].values()) == sorted(labels)
    first, second = tmp_path / "first.csv", tmp_path / "second.csv"
    as_json("export", desk.table, first)
    as_json("audit", first, "--target", "y", "--task", "regression", "--sheet", tmp_path / "new.csv")
    as_json("export", first, second)
    for path in (first, second):
        assert {
            float(row["jalbounds_prediction"].replace(",", "."))
            for row in read_rows(path, ";" if commas else ",")
        } == {value}


@pytest.mark.parametrize("task", [(), ("--task", "classification")])
@pytest.mark.parametrize(
    "classes",
    [("01", "1"), ("1e1", "10"), ("(2)", "-2"), tuple(f"12345678901234567{digit}" for digit in "123")],
    ids=str,
)
def test_classes_are_text(tmp_path, classes, task):
    desk = Desk(tmp_path)
    desk.truth = [classes[row % len(classes)] for row in range(ROWS)]
    desk.query("--random", *task, batch=30)
    assert desk.answer()["estimate"] > 0.2
    desk.draw_audit(30)
    assert desk.answer()["estimate"] > 0.2
    as_json("export", desk.table, tmp_path / "all.csv")
    rows = read_rows(tmp_path / "all.csv")
    assert {
        (row["y"] or row["jalbounds_audit_label"]) in ("", desk.truth[int(row["id"])]) for row in rows
    } == {True}
    assert {row["jalbounds_prediction"] for row in rows} <= set(classes)


def test_a_whole_number_is_one_class_however_a_program_wrote_it(tmp_path):
    desk = Desk(tmp_path)
    spellings = {"cat": ["1", "1.0", "+1", "1,00", f"{1:.18e}"], "dog": ["-1", "-1.0"] * 3}
    desk.truth = [spellings[label][row % 5] for row, label in enumerate(desk.truth)]
    desk.query("--random", batch=30)
    desk.answer(), desk.draw_audit(20)
    assert desk.answer()["estimate"] == 0
    assert "Classes so far" in (said := run("query", desk.table).out) and "1.0 (" not in said


def marked(folder, mark, classes):
    desk = Desk(folder)
    desk.truth = [classes[label == "cat"] for label in desk.truth]
    desk.edit_table(lambda row: row | {"y": desk.truth[int(row["id"])] if int(row["id"]) < 30 else mark})
    return desk


@pytest.mark.parametrize(("mark", "classes"), [("-1", "01"), ("-1.0", "01"), ("NA", ["no", "yes"])])
def test_a_mark_for_no_label_is_named_and_can_be_declared(tmp_path, mark, classes):
    desk, name = marked(tmp_path, mark, classes), mark.removesuffix(".0")
    bound = "bound", desk.table, "--target", "y", "--design", "sampled"
    assert f"--missing {name}" in refusal("query", desk.table, "--target", "y")
    assert f"--missing {name}" in run(*bound).err
    assert as_json(*bound)["guarantee"] == "conditional"
    assert as_json(*bound, "--missing", "")["guarantee"] == "certified"
    assert as_json(*bound, "--missing", name)["labels"] == 30
    assert min(desk.query("--missing", name)["rows"]) >= 30
    rows = desk.fill()
    write_rows(desk.sheet, [rows[0] | {"y": mark}, *rows[1:]])
    assert desk.label()["counts"] == {"rows": ROWS, "training": 35, "audit": 0, "open": 1, "skipped": 0}


def test_the_classes_minus_one_and_plus_one_need_no_option(tmp_path):
    desk = marked(tmp_path, "-1", ["-1", "+1"])
    result = run("bound", desk.table, "--target", "y", "--design", "sampled")
    assert result.err == "" and "This is certified" in result.out
