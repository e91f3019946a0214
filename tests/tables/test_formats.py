import bz2
import gzip
import io
import pickle
import zipfile

import numpy as np
import pandas as pd
import pytest

from jalbounds.data.files.read import read_table

TABLE = b"a,b,y\n1,2,x\n3,4,\n"


def saved(save):
    file = io.BytesIO()
    save(file)
    return file.getvalue()


def zipped(member):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(member, TABLE)
    return file.getvalue()


FRAME = pd.read_csv(io.BytesIO(TABLE))
OTHERS = [
    (
        "ARFF",
        ".arff",
        b"% 'Iris'\n\n@RELATION iris\n@attribute a real\n@attribute y {p,q}\n@data\n1,p\n2,q\n",
    ),
    ("JSON", ".json", FRAME.to_json(orient="columns", indent=2).encode()),
    ("JSON", ".json", FRAME.to_json(orient="split").encode()),
    ("JSON", ".json", FRAME.to_json(orient="values").encode()),
    ("libsvm", ".libsvm", b"+1 1:0.5 3:2\n-1 2:1 3:4\n"),
    ("XML", ".xml", b'<?xml version="1.0"?>\n<rows>\n<row a="1"/>\n</rows>\n'),
    ("HTML", ".html", FRAME.to_html().encode()),
    ("SQLite", ".db", b"SQLite format 3\0\x10\0\x01"),
    ("Feather", ".feather", saved(FRAME.to_feather)),
    ("HDF5", ".h5", b"\x89HDF\r\n\x1a\n"),
    ("pickle", ".pkl", pickle.dumps([1, 2])),
    ("npz", ".npz", saved(lambda file: np.savez(file, x=np.ones(3)))),
    ("zip archive", ".zip", zipped("t.csv")),
    ("bzip2", ".csv.bz2", bz2.compress(TABLE)),
    ("SPSS", ".sav", b"$FL2@(#) SPSS DATA FILE"),
    ("Stata", ".dta", saved(lambda file: FRAME[["a"]].to_stata(file, version=118))),
    ("RDS", ".rds", b"X\n\0\0\0\3"),
    ("workbook", ".xlsx", zipped("xl/workbook.xml")),
]


@pytest.mark.parametrize(("format_name", "suffix", "content"), OTHERS, ids=[other[0] for other in OTHERS])
def test_another_format_is_named_whatever_the_file_is_called(tmp_path, format_name, suffix, content):
    for name in (f"t{suffix}", f"t{suffix.upper()}.gz", "t.csv", "t.csv.gz", "t.parquet", "t"):
        (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
        with pytest.raises(ValueError, match=f" is [^/]*{format_name}"):
            read_table(tmp_path / name, "y")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.rds", gzip.compress(b"X\n\0\0\0\3"), "is an RDS"),
        ("t.xml", b"<rows>\n<row/>\n</rows>\n", "is XML"),
        ("t.csv", gzip.compress(TABLE), r"is gzip, so its name must end in \.gz"),
        ("t.data", saved(FRAME.to_parquet), r"is Parquet, so its name must end in \.parquet"),
        ("t.parquet.gz", gzip.compress(saved(FRAME.to_parquet)), "holds Parquet; unpack it"),
        ("t.bin", b"\xff\xfe\xfd", "jalbounds reads CSV"),
        ("t.toml", b'[rows]\n"a" = 1\n', "jalbounds reads CSV"),
        ("t.md", b"# Notes\nNothing here is a table\n", "jalbounds reads CSV"),
    ],
    ids=range(8),
)
def test_the_message_says_what_is_read(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=message):
        read_table(tmp_path / name, "y").find("y")


@pytest.mark.parametrize("name", ["t.txt", "t.data", "t", "t.2024.gz", "t.mat"])
@pytest.mark.parametrize("first", ["a", "[id]", "<DATE>", "{a}", "PAR1", "% share", "@relation", "X"])
def test_a_text_table_is_read_whatever_it_is_called(tmp_path, name, first):
    content = first.encode() + TABLE[1:]
    (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    assert read_table(tmp_path / name, "y").names == (first, "b", "y")
