import csv
import gzip
import io
import random
import tracemalloc

import numpy as np
import pandas as pd
import pytest

from jalbounds.data.features.codes import encode
from jalbounds.data.features.columns import Column
from jalbounds.data.files import count, delimited, parquet
from jalbounds.data.files import table as limits
from jalbounds.data.files.read import read_table

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

HEADER = "size,mass,kind\n"
STYLES = {
    "plain": lambda rows: HEADER + "1,2,a\n" * rows,
    "no header, no last line end": lambda rows: ("1,2,a\n" * rows).strip(),
    "CRLF": lambda rows: (HEADER + "1,2,a\n" * rows).replace("\n", "\r\n"),
    "CR": lambda rows: (HEADER + "1,2,a\n" * rows).replace("\n", "\r"),
    "quoted line breaks": lambda rows: HEADER + '1,2, "a\n""b"",\nc"\n' * rows,
    "inches": lambda rows: HEADER + '1,2,5" pipe\n' * rows,
    "blank rows": lambda rows: HEADER + '1,2,a\n\n , ,\n"",\u00a0,\n' * rows,
    "titles, units, totals": lambda rows: f"Zoo\n{HEADER}cm,kg,\n" + "1,2,a\n" * rows + "Total,3,\nBy us\n",
    "repeated headers": lambda rows: HEADER + '1,2,a\n"size", mass,kind\n' * rows,
    "trailing separator": lambda rows: (HEADER + "1,2,a\n" * rows).replace("\n", ",\n"),
}


def write(path, text):
    path.write_bytes(gzip.compress(text.encode()) if path.suffix == ".gz" else text.encode())
    return path


def forbid(monkeypatch, module, name):
    monkeypatch.setattr(module, name, lambda *_, **__: pytest.fail(f"{name} ran before the refusal"))


@pytest.mark.parametrize(("what", "limit", "name"), [("rows", 100, "t.csv"), ("cells", 300, "t.csv.gz")])
@pytest.mark.parametrize("style", STYLES)
def test_the_limit_is_exact_and_is_found_before_rows_are_stored(
    tmp_path, monkeypatch, style, what, limit, name
):
    monkeypatch.setattr(limits, f"MAX_{what.upper()}", limit)
    assert len(read_table(write(tmp_path / name, STYLES[style](100)), "kind")) == 100
    forbid(monkeypatch, delimited, "table_of_rows")
    with pytest.raises(ValueError, match=f"more than {limit} {what}, which is the limit"):
        read_table(write(tmp_path / name, STYLES[style](101)), "kind")


@pytest.mark.parametrize("separator", ", \t")
def test_the_count_agrees_with_the_parser_wherever_chunks_end(tmp_path, monkeypatch, separator):
    generator = random.Random(0)
    for _ in range(500):
        text = "".join(generator.choices([*'ab"" \n\r', separator, separator], k=generator.randrange(30)))
        lines = io.StringIO(text, newline="")
        try:
            rows = list(csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True))
        except csv.Error:
            continue
        monkeypatch.setattr(count, "_CHUNK_BYTES", generator.choice([1, 2, 5, 100]))
        counted, _ = count.count_data_rows(write(tmp_path / "t.csv", text), separator, [], 100)
        assert counted == sum(bool({"a", "b"} & set("".join(row))) for row in rows), text


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (HEADER + "1,2," + "a" * 5000, "1,000 bytes in the row that begins '1,2,aaa"),
        (HEADER + "1,2,a\n" * 99 + '1,2,"a\n' + "1,2,a\n" * 500, "1,000 bytes in the row .* close its quote"),
        (HEADER + "1,2,a\n" + "\n" * 5000, "1,000 bytes of rows that are blank"),
        (HEADER * 500, "1,000 bytes of rows that .* repeat the header"),
        ("1," * 400, "50 columns"),
        (HEADER + "1,2,a\n" * 99 + "1," * 400, "50 columns"),
        (("1," * 50 + "1\n") * 3, "50 columns"),
    ],
    ids=["cell", "open quote", "blank rows", "headers", "line", "late line", "columns"],
)
def test_a_gzip_bomb_is_refused_before_rows_are_stored(tmp_path, monkeypatch, text, cause):
    monkeypatch.setattr(limits, "MAX_ROW_BYTES", 1000)
    monkeypatch.setattr(limits, "MAX_COLUMNS", 50)
    monkeypatch.setattr(count, "_CHUNK_BYTES", 64)
    forbid(monkeypatch, delimited, "table_of_rows")
    with pytest.raises(ValueError, match=cause):
        read_table(write(tmp_path / "t.csv.gz", text), "kind")


def test_separators_in_a_long_quoted_cell_are_no_columns(tmp_path):
    table = read_table(write(tmp_path / "t.csv", HEADER + '1,2,"a\n' + "b," * 400_000 + '"\n3,4,c\n'), "kind")
    assert len(table) == 2


def test_an_array_is_refused_from_its_header(tmp_path):
    with (tmp_path / "t.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f8", "fortran_order": False, "shape": (201_000, 1000)}
        )
    with pytest.raises(ValueError, match="more than 200,000,000 cells"):
        read_table(tmp_path / "t.npy")


def test_an_array_may_have_many_fields(tmp_path):
    np.save(tmp_path / "t.npy", np.zeros(2, [(f"field{number}", "f4") for number in range(1000)]))
    assert len(read_table(tmp_path / "t.npy").names) == 1000


def test_parquet_is_refused_before_it_is_fetched(tmp_path, monkeypatch):
    pd.DataFrame({"e": [[1.0, 2.0, 3.0]] * 4, "y": 1}).to_parquet(tmp_path / "t.parquet")
    monkeypatch.setattr(limits, "MAX_CELLS", 15)
    forbid(monkeypatch, parquet, "_fetch")
    with pytest.raises(ValueError, match="more than 15 cells"):
        read_table(tmp_path / "t.parquet")


def test_categories_are_refused_before_they_are_expanded(monkeypatch):
    monkeypatch.setattr("jalbounds.data.features.codes.MAX_CELLS", 1_000_000)
    columns = [Column("c", np.arange(20_000) % 30, [f"k{kind}" for kind in range(30)])] * 20
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="expand to more than 1,000,000 cells"):
            encode(columns, np.ones(20_000, bool), {})
        assert tracemalloc.get_traced_memory()[1] < 6_000_000
    finally:
        tracemalloc.stop()
