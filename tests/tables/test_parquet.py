from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from jalbounds.data.features.codes import encode
from jalbounds.data.features.columns import read_column
from jalbounds.data.files import table as limits
from jalbounds.data.files.read import read_table

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

LISTS = [[1, 0], [0, 1], None, [1, None], [0]]


def read(tmp_path, column):
    pq.write_table(pa.table({"e": column, "x": [0.5, 1.5, 2.5, 3.5, 4.5]}), tmp_path / "t.parquet")
    table = read_table(tmp_path / "t.parquet")
    return [read_column(table, position) for position in range(len(table.names))]


def features(tmp_path, column):
    return encode(read(tmp_path, column), np.ones(5, bool), {})


@pytest.mark.parametrize(
    "column",
    [
        *(pa.array(LISTS, pa.list_(kind)) for kind in (pa.int8(), pa.int32(), pa.int64(), pa.uint64())),
        pa.array(LISTS, pa.large_list(pa.uint8())),
        pa.array(LISTS).cast(pa.list_(pa.bool_())),
        pa.array([[1, 0], [0, 1], [1, 1], [1, 0], [0, 0]], pa.list_(pa.int16(), 2)),
        pa.array([[Decimal(count) / 4, Decimal(count % 2)] for count in range(5)]),
    ],
    ids=lambda column: str(column.type),
)
def test_a_list_of_any_numbers_is_used_as_a_list_of_floats_is(tmp_path, column):
    result = features(tmp_path, column)
    assert result.used == ["e[0]", "e[1]", "x"]
    np.testing.assert_array_equal(
        result.values, features(tmp_path, column.cast(pa.list_(pa.float64()))).values
    )


@pytest.mark.parametrize(
    ("column", "reason"),
    [
        (pa.array([[[count % 2 + 0.5]] for count in range(5)]), "lists of lists"),
        (pa.array([[[count % 2]] for count in range(5)]), "lists of lists"),
        (pa.array([{"a": [count % 2]} for count in range(5)]), "structs"),
        (pa.array([[{"a": count % 2}] for count in range(5)]), "structs"),
        (pa.array([[("a", count % 2)] for count in range(5)], pa.map_(pa.string(), pa.int8())), "maps"),
        (pa.array([bytes([count % 2, 255]) for count in range(5)]), "binary data"),
    ],
    ids=range(6),
)
def test_a_nested_column_is_left_out_and_the_rest_is_used(tmp_path, column, reason):
    result = features(tmp_path, column)
    assert (result.used, result.left_out) == (["x"], {"e": reason})


def test_integer_lists_too_long_to_use_leave_the_file_readable(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_COLUMNS", 2)
    assert features(tmp_path, pa.array(LISTS)).left_out == {
        "e": "its entries would pass the limit of 2 columns"
    }


@pytest.mark.parametrize(
    ("cells", "categories"),
    [([[1, 2], [3]], ["[1, 2]", "[3]"]), ([[[1]], [[2]]], ["[[1]]", "[[2]]"]), ([b"a", b"b"], ["a", "b"])],
)
def test_what_a_stored_loop_has_a_digest_of_stays(tmp_path, cells, categories):
    column, _ = read(tmp_path, pa.array([*cells, None, *cells]))
    assert (column.name, column.categories, column.values.tolist()) == ("e", categories, [0, 1, -1, 0, 1])
