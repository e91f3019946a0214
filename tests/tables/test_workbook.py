import datetime
import gzip
import json
import zipfile

import numpy as np
import openpyxl
import pytest
import xlsxwriter

from jalbounds.data.files import table as limits
from jalbounds.data.files.read import read_table
from jalbounds.data.labels.texts import label_texts
from tests.cli.reviews import save_workbook

ROWS = [["size", "note", "y"], [1.5, "=2+2 is text", "01"], [2, "two\nlines", None], [-3, None, "3-4"]]
WANTED = [["1.5", "2", "-3"], ["=2+2 is text", "two\nlines", ""], ["01", "", "3-4"]]


def cells(table):
    return [column.tolist() for column in table.columns]


def written(path, fill):
    """By another library than the one that reads it."""
    with xlsxwriter.Workbook(path, {"strings_to_formulas": False}) as book:
        fill(book, book.add_worksheet())
    return path


def test_titles_gaps_formats_and_formulas_come_through_as_they_are_seen(tmp_path):
    def fill(book, sheet):
        sheet.merge_range("B1:D2", "Survey")
        for line, row in zip((3, 4, 6, 9), ROWS, strict=True):
            sheet.write_row(line, 1, row)
        sheet.write("D5", 1, book.add_format({"num_format": "00"}))
        sheet.write_formula("B7", "=1+1", value=2)

    with pytest.warns(UserWarning, match="starts at line 4"):
        table = read_table(written(tmp_path / "t.XLSX", fill), "y")
    assert table.names == ("size", "note", "y") and cells(table) == WANTED


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (
            lambda book, sheet: sheet.write(
                "C3", datetime.date(2026, 3, 4), book.add_format({"num_format": "m-d"})
            ),
            "cell C3 .* holds a date",
        ),
        (lambda book, sheet: sheet.write_formula("C3", "=A2"), "cell C3 .* no stored result"),
        (lambda book, sheet: sheet.merge_range("C2:C3", "01"), "C2:C3 merged"),
        (
            lambda book, sheet: book.add_worksheet("more").write_row(0, 0, ROWS[0]),
            "'Sheet1', 'more' with --worksheet",
        ),
    ],
)
def test_what_has_two_readings_gets_a_message(tmp_path, change, cause):
    def fill(book, sheet):
        for line, row in enumerate(ROWS):
            sheet.write_row(line, 0, row)
        change(book, sheet)

    with pytest.raises(ValueError, match=cause):
        label_texts(read_table(written(tmp_path / "t.xlsx", fill), "y"), 2)


def test_a_worksheet_is_found_by_its_name_or_its_column(tmp_path):
    path = save_workbook(tmp_path / "t.xlsx", empty=[], a=[["p", "q"], [1, 2]], b=[["p", "y"], [3, 4]])
    assert cells(read_table(path, "y")) == [["3"], ["4"]] and cells(read_table(path, "y", worksheet="A"))[
        0
    ] == ["1"]
    with pytest.raises(ValueError, match="no worksheet 'c'"):
        read_table(path, worksheet="c")
    book = openpyxl.load_workbook(path)
    book["b"]["B2"] = "=A2"
    book.save(path)
    with pytest.raises(ValueError, match="no stored result"):
        read_table(path, "y")
    path.write_bytes(path.read_bytes()[:900])
    with pytest.raises(ValueError, match="cut short"):
        read_table(path)


@pytest.mark.parametrize(
    ("limit", "cause"), [("MAX_ROWS", "100 rows"), ("MAX_CELLS", "100 cells"), ("MAX_ROW_BYTES", "100 bytes")]
)
def test_the_limits_apply_once_a_workbook_is_unpacked(tmp_path, monkeypatch, limit, cause):
    path = save_workbook(tmp_path / "t.xlsx", data=[["a", "y"], *[[1, 2]] * 400])
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/more.xml", " " * 2**21)
    monkeypatch.setattr(limits, limit, 100)
    with pytest.raises(ValueError, match=cause):
        read_table(path)


def test_json_lines_keep_numbers_as_written_and_fill_gaps(tmp_path):
    lines = [
        {"size": 1.5, "note": "=2+2 is text", "y": "01", "v": [1, 2]},
        {"note": "two\nlines", "size": 2, "y": None},
    ]
    text = "\ufeff" + "\r\n\r\n".join(
        [*map(json.dumps, lines), '{"size": -3, "y": "3-4", "v": [3, 4.5], "n": 1.10, "o": {}}']
    )
    (path := tmp_path / "t.jsonl.gz").write_bytes(gzip.compress(text.encode()))
    table = read_table(path)
    assert table.names == ("size", "note", "y", "v[0]", "v[1]", "n", "o") and cells(table)[:3] == WANTED
    np.testing.assert_array_equal(table.columns[4], [2, np.nan, 4.5])
    assert cells(table)[5] == ["", "", "1.10"] and table.unusable == {6: "objects"}


@pytest.mark.parametrize("text", ['{"a": 1}\n{"a": 2', '{"a": 1}\n[2]', "\n[\n[1]\n]"])
def test_a_line_that_is_no_object_is_named(tmp_path, text):
    (path := tmp_path / "t.ndjson").write_text(text)
    with pytest.raises(ValueError, match=r"line 2 of .* is not one JSON object"):
        read_table(path)
