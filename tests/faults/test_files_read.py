"""Tables in the forms that programs export are read whole, or refused for the true reason."""

import gzip
import json
import re
import zipfile
from pathlib import Path

import openpyxl
import pytest
import xlsxwriter

from jalbounds.data.files.read import read_table
from tests.cli.desk import as_json, read_rows, refusal, run, write_rows
from tests.cli.reviews import reviews, save_workbook

TEXTS, _ = reviews(300)
OBJECTS = [{"id": row, "size": row % 7 / 2, "note": "a ], {b", "y": None} for row in range(60)]


def begin(table, *more, size=5, sheet="sheet.csv"):
    return "audit", table, "--target", "y", "--batch", size, "--sheet", table.with_name(sheet), *more


def exported(table):
    """The rows of a table without labels, as the commands see them."""
    as_json(*begin(table))
    as_json("export", table, out := table.with_name("out.csv"))
    return read_rows(out)


@pytest.mark.parametrize("separator", "\t,;|")
@pytest.mark.parametrize(("first", "last"), [(10, 140), (200, 201), (0, 299)])
@pytest.mark.parametrize("names", [("id", "text", "y"), ("text", "y"), ("y", "text")])
def test_rows_between_two_stray_quotes_are_not_lost(tmp_path, separator, first, last, names):
    texts = list(TEXTS)
    texts[first], texts[last] = f'"{texts[first]}', f'{texts[last]} 12"'
    rows = [{"id": str(row), "text": text, "y": ""} for row, text in enumerate(texts)]
    lines = [separator.join(names), *(separator.join(row[name] for name in names) for row in rows)]
    (table := tmp_path / "t.txt").write_text("\n".join(lines))
    assert f"stray quote at line {first + 2}" in refusal(*begin(table))


def test_a_loop_that_began_with_stray_quotes_still_opens(tmp_path):
    lines = [f"{row}\t{row % 7}\t{text}\t" for row, text in enumerate(TEXTS[:40])]
    lines[10], lines[30] = '10\t3\t"said\t', '30\t2\t12"\t'
    (table := tmp_path / "t.tsv").write_text("\n".join(["id\tsize\ttext\ty", *lines]))
    save_workbook(
        twin := tmp_path / "t.xlsx",
        data=[list((rows := read_rows(table, "\t"))[0]), *(list(row.values()) for row in rows)],
    )
    as_json(*begin(twin, "--loop", loop := tmp_path / "loop.json"))
    result = run("export", table, tmp_path / "out.csv", "--loop", loop)
    assert result.status == 0 and "lines 12 to 32" in result.err


@pytest.mark.parametrize("separator", "\t,;")
@pytest.mark.parametrize(
    "texts",
    [
        ["Hi, John\nthanks, bye"],
        ["first line\nsecond line\n" * 20],
        ["Dear John,\nthanks", "a text, with; marks\tinside"],
        ["a verse,\n" * 20 + "the end", "one\ntwo", "three\nfour"],
    ],
    ids=range(4),
)
@pytest.mark.parametrize("names", [("id", "text", "y"), ("text", "y")])
def test_texts_of_several_lines_are_still_read(tmp_path, separator, texts, names):
    rows = [{"id": row, "text": text, "y": ""} for row, text in enumerate(TEXTS[:30] + texts)]
    write_rows(table := tmp_path / "t.csv", [{name: row[name] for name in names} for row in rows], separator)
    result = run(*begin(table))
    assert result.status == 0 and "quote" not in result.err


@pytest.mark.parametrize("name", ["t.json", "t.JSON.gz", "t.jsonl", "t.txt"])
@pytest.mark.parametrize(
    "text",
    ["\n".join(map(json.dumps, OBJECTS)), json.dumps(OBJECTS), "\ufeff\n" + json.dumps(OBJECTS, indent=2)],
    ids=["lines", "array", "indented"],
)
def test_json_objects_are_read_in_lines_or_in_an_array(tmp_path, name, text):
    (table := tmp_path / name).write_bytes(gzip.compress(text.encode()) if "gz" in name else text.encode())
    found = [(row["id"], row["size"], row["note"]) for row in exported(table)]
    assert found == [(str(one["id"]), str(one["size"]), one["note"]) for one in OBJECTS]


@pytest.mark.parametrize("piece", [1, 2, 7, 50])
def test_a_json_array_is_read_alike_wherever_its_pieces_end(tmp_path, monkeypatch, piece):
    monkeypatch.setattr("jalbounds.data.files.json_rows._CHUNK", piece)
    (table := tmp_path / "t.json").write_text(text := json.dumps(OBJECTS, indent=2) + "\n" * 99)
    assert read_table(table).columns[0].tolist() == [str(one["id"]) for one in OBJECTS]
    table.write_text(text + "[]")
    with pytest.raises(ValueError, match="goes on after its array"):
        read_table(table)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (json.dumps(OBJECTS)[:-1], "entry 60 .* cut short"),
        (json.dumps(OBJECTS)[:-9], "entry 60 .* not one JSON object"),
        (json.dumps([*OBJECTS, 3]), "entry 61 .* not one JSON object"),
        ("\n", "is empty"),
        (json.dumps(OBJECTS) * 2, "goes on after its array"),
        (json.dumps({"data": OBJECTS, "count": 60}), "is JSON, but .* jalbounds reads"),
        (json.dumps({"data": OBJECTS}, indent=1), "is JSON, but .* jalbounds reads"),
        (
            json.dumps({"size": {"0": 1, "1": 2}, "y": {"0": "a", "1": None}}),
            "is JSON, but .* jalbounds reads",
        ),
    ],
    ids=range(8),
)
def test_other_json_is_refused_with_its_cause(tmp_path, text, cause):
    (table := tmp_path / "t.json").write_text(text)
    assert re.search(cause, refusal(*begin(table)))


RIS = 'TY  - JOUR\r\nAU  - Ng, A.\r\nTI  - "Deep" nets, again\r\nAB  - One, two; three\r\nER  - \r\n\r\n'


@pytest.mark.parametrize("name", ["export.txt", "export.csv"])
@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("RIS", "\ufeff" + RIS * 9),
        ("RIS", "Provider: A library\nContent: text/plain\n\n1.\n" + RIS * 9),
        ("EndNote", '%0 Journal Article\n%A Ng, A.\n%T "Deep" nets, again\n\n' * 9),
        ("PubMed", "PMID- 123\nOWN - NLM\nTI  - Nets, again\n\n" * 9),
        ("BibTeX", "@article{ng,\n  title = {Nets, again},\n}\n" * 9),
        ("Web of Science", "FN Clarivate Analytics Web of Science\nVR 1.0\nPT J\nAU Ng, A\nER\n"),
    ],
    ids=range(6),
)
def test_a_reference_managers_export_is_named(tmp_path, name, kind, text):
    (table := tmp_path / name).write_bytes(text.encode())
    assert re.search(f" is an? {kind} .*jalbounds reads CSV", refusal(*begin(table)))


def workbook(path, notes, *, header="note", hidden=()):
    """As Excel writes it: with shared texts, and escapes for what XML cannot hold."""
    with xlsxwriter.Workbook(path) as book:
        sheet, day = book.add_worksheet(), book.add_format({"num_format": "yyyy-mm-dd"})
        sheet.write_row(0, 0, ["id", "size", header, "y", "day"])
        for row, note in enumerate(notes):
            sheet.write_row(row + 1, 0, [row, row % 7 / 2, note])
            sheet.write(row + 1, 4, 46023, day)
        for row in hidden:
            sheet.set_row(row + 1, options={"hidden": True})
    return path


NOTES = ["two\r\nlines", "a literal _x000D_ stays", "bell\x07"] * 20


def test_escapes_are_read_as_excel_shows_them(tmp_path):
    table = workbook(tmp_path / "t.xlsx", NOTES, header="the\r\nnote")
    assert [row["the\r\nnote"] for row in exported(table)] == NOTES


def test_a_loop_with_digests_of_the_escapes_still_opens(tmp_path):
    table = workbook(tmp_path / "t.xlsx", NOTES, header="the\r\nnote", hidden=[3])
    record = json.loads((Path(__file__).parents[1] / "store" / "a3851b4" / "late.json").read_text())
    record |= {"rows": len(NOTES), "sketches": {}, "batches": [], "audits": [], "labels": {}}
    # As record format 3 stored them for this workbook.
    record["fingerprints"] = {
        "id": "545339bbee6f6fd3",
        "size": "7563c5a405b2e616",
        "the x000d note": "03ee362be1f9edb7",
        "day": "088d1d174ec6eede",
    }
    (tmp_path / "t.xlsx.jalbounds.json").write_text(json.dumps(record))
    assert as_json("status", table)["columns"]["used"] == ["size", "the\r\nnote"]
    (tmp_path / "t.xlsx.jalbounds.rows.npz").unlink()
    workbook(table, NOTES[::-1], header="the\r\nnote")
    assert "has changed" in refusal("status", table)


def test_a_label_that_looks_like_an_escape_comes_back_from_a_sheet(tmp_path):
    rows = [{"size": row % 7, "y": "a_x0041_" if row < 3 else ""} for row in range(60)]
    write_rows(table := tmp_path / "t.csv", rows)
    as_json(*begin(table, sheet="sheet.xlsx"))
    book = openpyxl.load_workbook(sheet := tmp_path / "sheet.xlsx")
    book.active["B2"] = book["classes"]["A1"].value
    book.save(sheet)
    assert book.active["B2"].value == "a_x005F_x0041_"
    assert "new class" not in run("label", table, sheet).err


def test_a_strict_workbook_is_read(tmp_path):
    usual, table = workbook(tmp_path / "usual.xlsx", NOTES), tmp_path / "t.xlsx"
    with zipfile.ZipFile(usual) as source, zipfile.ZipFile(table, "w") as strict:
        for name in source.namelist():
            text = re.sub(
                r"schemas.openxmlformats.org/(spreadsheetml|officeDocument|drawingml)/2006",
                r"purl.oclc.org/ooxml/\1",
                source.read(name).decode(),
            ).replace("<workbook ", '<workbook conformance="strict" ')
            strict.writestr(name, text.replace("><v>46023<", ' t="d"><v>2026-01-01<'))
    assert [(row["note"], row["day"]) for row in exported(table)] == [(one, "2026-01-01") for one in NOTES]


def test_hidden_rows_are_read_and_counted(tmp_path):
    table = workbook(tmp_path / "t.xlsx", NOTES, hidden=[*range(10, 17), 90])
    assert re.search("7 hidden row.*line 12", run(*begin(table)).err)
    assert len(exported(workbook(table, NOTES))) == 60


@pytest.mark.parametrize("height", ["0", "0.0"])
def test_rows_of_no_height_are_hidden_too(tmp_path, height):
    usual, table = workbook(tmp_path / "usual.xlsx", NOTES), tmp_path / "t.xlsx"
    with zipfile.ZipFile(usual) as source, zipfile.ZipFile(table, "w") as flat:
        for name in source.namelist():
            text = (
                source.read(name).decode().replace('<row r="5"', f'<row r="5" ht="{height}" customHeight="1"')
            )
            flat.writestr(name, text.replace('<row r="6"', '<row r="6" ht="0.75" customHeight="1"'))
    with pytest.warns(UserWarning, match="1 hidden row.*line 5"):
        assert len(read_table(table, "y")) == 60


def test_a_column_with_a_few_cells_far_down_is_not_called_empty(tmp_path):
    # With a column for each of the last rows, some are filled only in rows that are set aside.
    far = [f"far{row}" for row in range(170, 200)]
    header = ["size", "y", "blank", "marks", *far]
    cells = [{"size": row % 7, f"far{row}": 2.5, "marks": "none" * (row > 190) or None} for row in range(200)]
    table = save_workbook(
        tmp_path / "t.xlsx", data=[header, *([row.get(c) for c in header] for row in cells)]
    )
    options = "--target", "y", "--goal", 0.1, "--sheet", tmp_path / "sheet.csv"
    left_out = as_json("next", table, *options)["columns"]["left_out"]
    assert left_out["blank"] == "empty" and "'none'" in left_out["marks"]
    assert {left_out[name] for name in far} == {
        "filled in only 1 row",
        "filled in only 1 row, set aside for audits",
    }


@pytest.mark.parametrize("letter", ["a", "\U0001f600", "_x0041_"])
def test_a_sheet_shows_where_it_cut_a_text(tmp_path, letter):
    rows = [{"size": row % 7, "text": f"{row} {letter * 33_000}", "y": ""} for row in range(8)]
    write_rows(table := tmp_path / "t.csv", rows)
    assert "2 cell(s)" in run(*begin(table, size=2, sheet="sheet.xlsx")).err
    shown = openpyxl.load_workbook(tmp_path / "sheet.xlsx").active["E2"].value
    assert len(shown.encode("utf-16-le")) <= 2 * 32_767
    kept, lost = re.fullmatch(r"(.*) \[cut here: ([\d,]+) more letters are in the table]", shown).groups()
    assert len(kept.replace("_x005F_", "_")) + int(lost.replace(",", "")) == len(rows[0]["text"])
