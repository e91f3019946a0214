import gzip

import numpy as np
import pandas as pd
import pytest

from jalbounds.data.features.columns import read_column
from jalbounds.data.files import table as limits
from jalbounds.data.files.read import read_table
from jalbounds.data.labels.texts import table_labels

CLEAN = "size,mass,kind\n1.5,1200,cat\n2.25,30,\n-3.5,41,dog\n4.5,52,\n"
NUMBERS = [[1.5, 2.25, -3.5, 4.5], [1200, 30, 41, 52]]

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def read(tmp_path, text, name="t.csv", target="kind"):
    path = tmp_path / name
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_table(path, target)


def assert_is_clean(table, target="kind"):
    assert len(table.names) == 3
    np.testing.assert_array_equal([read_column(table, position).values for position in (0, 1)], NUMBERS)
    assert table_labels(table, table.find(target)).tolist() == ["cat", "", "dog", ""]


SAVED_OTHERWISE = {
    "clean": CLEAN,
    "byte-order mark and Windows line ends": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r", 2).replace("\n", "\r\n", 1),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "thousands points": CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
    "thousands commas": CLEAN.replace("1200", '"1,200"'),
    "accountants' numbers": CLEAN.replace("-3.5", "($3.5)"),
    "spaces": CLEAN.replace(",", " , "),
    "letter case": CLEAN.replace("kind", "KIND"),
    "title": "Animals of 2024\n\n" + CLEAN,
    "title as Excel pads it": "Animals,,\n,,\n" + CLEAN,
    "separator line": "sep=,\n" + CLEAN,
    "units row": CLEAN.replace("kind\n", "kind\ncm,kg,\n"),
    "empty rows": CLEAN.replace("cat\n", "cat\n\n  \n,,\n") + ",,\n",
    "total": CLEAN + "Total,1323,\n",
    "remark": CLEAN + "Source: the zoo\n",
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "short rows": CLEAN.replace(",\n", "\n"),
    "two files joined": CLEAN.replace("-3.5", "size,mass,kind\n-3.5"),
}


@pytest.mark.parametrize("how", SAVED_OTHERWISE)
def test_a_file_saved_otherwise_reads_as_the_clean_one(tmp_path, how):
    assert_is_clean(read(tmp_path, SAVED_OTHERWISE[how]))


@pytest.mark.parametrize("how", ["units row", "total", "remark"])
def test_every_row_keeps_what_would_be_skipped(tmp_path, how):
    assert len(read(tmp_path, SAVED_OTHERWISE[how])) == 4
    assert len(read_table(tmp_path / "t.csv", "kind", every_row=True)) == 5


@pytest.mark.parametrize("target", ["last", "2", "column2"])
def test_a_file_without_a_header_keeps_its_first_row(tmp_path, target):
    assert_is_clean(read(tmp_path, CLEAN.split("\n", 1)[1], target=target), target)


def test_a_file_without_a_header_keeps_an_empty_column_of_labels(tmp_path):
    table = read(tmp_path, "1.5,2,\n3.5,4,\n", target="last")
    assert table_labels(table, table.find("last")).tolist() == ["", ""]


def test_numbered_columns_from_pandas_are_a_header(tmp_path):
    assert_is_clean(read(tmp_path, CLEAN.replace("size,mass,kind", "0,1,2"), target="2"), "2")


def test_a_header_less_table_of_text_keeps_its_first_row(tmp_path):
    assert len(read(tmp_path, "red,big,a\nred,small,b\nblue,big,a\n", target="last")) == 3


def test_gzip_and_parquet(tmp_path):
    assert_is_clean(read(tmp_path, gzip.compress(CLEAN.replace(",", "\t").encode()), "t.tsv.gz"))
    read(tmp_path, CLEAN)
    pd.read_csv(tmp_path / "t.csv").to_parquet(tmp_path / "t [1].parquet")
    assert_is_clean(read_table(tmp_path / "t [1].parquet"))


def test_a_list_column_of_parquet_becomes_columns(tmp_path):
    pd.DataFrame({"e": [[1.0, 2.0], [3.0, 4.0]], "y": [1.0, None]}).to_parquet(tmp_path / "t.parquet")
    table = read_table(tmp_path / "t.parquet")
    assert table.names == ("e[0]", "e[1]", "y")
    np.testing.assert_array_equal(table.columns, [[1, 3], [2, 4], [1, np.nan]])


def test_npy_has_nan_for_no_label(tmp_path):
    np.save(tmp_path / "t.npy", np.array([[0.5, 1], [1.5, np.nan]], np.float32))
    table = read_table(tmp_path / "t.npy")
    assert table_labels(table, table.find("last")).tolist() == ["1.0", ""]


@pytest.mark.parametrize(
    ("content", "name", "cause"),
    [
        ("", "t.csv", "is empty"),
        ("size,mass,kind\n", "t.csv", "no data rows"),
        (CLEAN.replace("cat", "chèvre").encode("cp1252"), "t.csv", "not UTF-8"),
        (CLEAN.encode("utf-16"), "t.csv", "not UTF-8"),
        (CLEAN.replace("cat", '"cat'), "t.csv", "unclosed quote in the row at line 2"),
        (CLEAN.replace("dog", "dog,big"), "t.csv", "line 4 .* has 4 cells"),
        (gzip.compress(CLEAN.encode())[:-12], "t.csv.gz", "not a complete gzip"),
        (CLEAN, "t.parquet", "not a readable Parquet"),
        (CLEAN, "t.npy", "not a NumPy array"),
        (CLEAN, "t.xlsx", "workbook"),
    ],
    ids=range(10),
)
def test_an_unreadable_file_gets_its_cause(tmp_path, content, name, cause):
    with pytest.raises(ValueError, match=cause):
        read(tmp_path, content, name)


def test_a_number_that_could_be_two_is_refused(tmp_path):
    table = read(tmp_path, "a;kind\n1,234;cat\n2,345;\n")
    with pytest.raises(ValueError, match=r"could be 1234 or 1\.234"):
        read_column(table, 0)


def test_an_unknown_or_doubled_column(tmp_path):
    with pytest.raises(ValueError, match=r"no column 'knd'\. Did you mean 'kind'"):
        read(tmp_path, CLEAN).find("knd")
    with pytest.raises(ValueError, match="2 columns named 'kind'"):
        read(tmp_path, CLEAN.replace("mass", "kind")).find("kind")


@pytest.mark.parametrize("what", ["rows", "columns", "cells"])
def test_limits(tmp_path, monkeypatch, what):
    limits.check_size(tmp_path, 1_000_000, 33)
    limits.check_size(tmp_path, 40_000, 4_097)
    monkeypatch.setattr(limits, f"MAX_{what.upper()}", 2)
    with pytest.raises(ValueError, match=f"more than 2 {what}"):
        read(tmp_path, CLEAN)
