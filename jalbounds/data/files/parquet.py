"""Read Parquet, with its columns of lists."""

import dataclasses
import glob
import re
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from jalbounds.data.files.table import FORMATS_READ, Table, check_size, limit_passed, name_key, typed_table

if TYPE_CHECKING:
    from duckdb import DuckDBPyRelation

_FLOAT_LIST = re.compile(r"(FLOAT|DOUBLE)\[\d*\]")
_EXACT_LIST = re.compile(r"(U?(TINYINT|SMALLINT|INTEGER|BIGINT|HUGEINT)|BOOLEAN|DECIMAL\([\d, ]+\))\[\d*\]")
_UNUSABLE = {
    "lists of lists": r".*\]\[\d*\]",
    "structs": r"(STRUCT|UNION|VARIANT).*",
    "maps": r"MAP.*",
    "binary data": r"(BLOB|GEOMETRY).*",
}


def read_parquet(path: Path, known_column: str | None) -> Table:
    """Read a Parquet file, after checking its size."""
    import duckdb

    settings = {"autoinstall_known_extensions": "false", "temp_directory": ""}
    try:
        with duckdb.connect(config=dict(settings)) as database:
            database.execute("SET enable_progress_bar = false")
            pattern = glob.escape(str(path.resolve()))
            return _read(path, database.read_parquet(pattern, hive_partitioning=False), known_column)
    except duckdb.OutOfMemoryException:
        raise MemoryError(f"{path} does not fit in memory; use a part of it") from None
    except duckdb.Error as error:
        cause = str(error).splitlines()[0].rstrip(".")
        raise ValueError(f"{path} is not a readable Parquet file: {cause}. {FORMATS_READ}") from None


def _read(path: Path, source: "DuckDBPyRelation", known_column: str | None) -> Table:
    kinds = list(map(str, source.types))
    check_size(path, 0, len(kinds))
    rows = source.shape[0]
    check_size(path, rows, len(kinds))
    names: list[str] = []
    expressions, exact_lists, unusable, lists = [], {}, {}, set()
    for number, (name, kind) in enumerate(zip(source.columns, kinds, strict=True), 1):
        column = f"#{number}"
        is_known = known_column is not None and name_key(name) == name_key(known_column)
        if _FLOAT_LIST.fullmatch(kind) and not is_known:
            # An embedding kept as one list a row becomes one column an entry.
            length = _longest(source, column)
            check_size(path, rows, len(names) + length)
            names += [f"{name}[{entry}]" for entry in range(length)]
            expressions += [f"coalesce(({column})[{entry + 1}], 'NaN')" for entry in range(length)]
            continue
        # Any other list stays one column of text, since loops on record hold a digest of that.
        if _EXACT_LIST.fullmatch(kind):
            exact_lists[len(names)] = column
        elif why := next((why for why, pattern in _UNUSABLE.items() if re.fullmatch(pattern, kind)), None):
            unusable[len(names)] = why
        if kind.endswith("]"):
            lists.add(len(names))
        names.append(name)
        is_float = kind in ("FLOAT", "DOUBLE")
        expressions.append(f"coalesce({column}, 'NaN')" if is_float else f"coalesce({column}::VARCHAR, '')")
    width, entries = len(names), {}
    check_size(path, rows, width)
    for position, column in exact_lists.items():
        length = _longest(source, column)
        if limit := limit_passed(rows, width - 1 + length):
            unusable[position] = f"its entries would pass the limit of {limit}"
        elif length:
            width += length - 1
            cells = [f"coalesce(({column})[{entry + 1}]::DOUBLE, 'NaN')" for entry in range(length)]
            entries[position] = _fetch(source, cells)
    table = typed_table(path, names, _fetch(source, expressions) if expressions else [])
    return dataclasses.replace(table, entries=entries, unusable=unusable, lists=frozenset(lists))


def _longest(source: "DuckDBPyRelation", column: str) -> int:
    return source.aggregate(f"max(len({column}))").fetchall()[0][0] or 0


def _fetch(source: "DuckDBPyRelation", expressions: list[str]) -> list[np.ndarray]:
    aliased = ", ".join(f"{expression} AS c{count}" for count, expression in enumerate(expressions))
    return [np.asarray(column) for column in source.project(aliased).fetchnumpy().values()]
