"""Open a table in any supported format."""

import glob
import gzip
import zlib
from pathlib import Path

import numpy as np

from jalbounds.tables.cells import TEXT
from jalbounds.tables.delimited import read_delimited
from jalbounds.tables.table import Table, check_size, column_names

_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")


def read_table(path: Path, known_column: str | None = None, *, every_row: bool = False) -> Table:
    """Read CSV, TSV, their gzip forms, Parquet or `.npy`.

    `known_column` helps to find a text's header. With `every_row`, no row under that header is skipped as
    units, a total or a remark.
    """
    if not path.is_file():
        raise ValueError(f"{path} is a folder, not a table" if path.is_dir() else f"file not found: {path}")
    suffix = path.suffix.lower()
    if suffix in _WORKBOOKS:
        raise ValueError(f'{path} is a workbook; save it as "CSV UTF-8" and use that file')
    if suffix in (".parquet", ".pq"):
        return _read_parquet(path)
    if suffix == ".npy":
        return _read_array(path)
    try:
        return read_delimited(path, known_column, every_row=every_row)
    except UnicodeDecodeError:
        raise ValueError(f'{path} is not UTF-8 text; save it with the encoding "CSV UTF-8"') from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{path} is not a complete gzip file: {error}") from None


def _typed_table(path: Path, names: list[str], columns: list[np.ndarray]) -> Table:
    if not columns or not len(columns[0]):
        raise ValueError(f"{path} has no data rows")
    cells = tuple(column if column.dtype.kind in "fiu" else column.astype(TEXT) for column in columns)
    return Table(path, column_names(names), cells)


def _read_array(path: Path) -> Table:
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError) as error:
        raise ValueError(f"{path} is not a NumPy array of numbers or text: {error}") from None
    fields = list(array.dtype.names or ())
    if array.ndim not in (1, 2) or (fields and any(array[field].ndim > 1 for field in fields)):
        raise ValueError(f"{path} must have shape (rows, columns), got {array.shape}")
    check_size(path, len(array), len(fields) or array[:1].size)
    if fields:
        return _typed_table(path, fields, [np.array(array[field]) for field in fields])
    columns = list(np.array(np.atleast_2d(array.T), order="C"))
    return _typed_table(path, [""] * len(columns), columns)


def _read_parquet(path: Path) -> Table:
    import duckdb

    settings = {"autoinstall_known_extensions": "false", "temp_directory": ""}
    try:
        with duckdb.connect(config=dict(settings)) as database:
            database.execute("SET enable_progress_bar = false")
            source = database.read_parquet(glob.escape(str(path.resolve())), hive_partitioning=False)
            rows = source.shape[0]
            check_size(path, rows, len(source.columns))
            names: list[str] = []
            expressions = []
            for position, (name, kind) in enumerate(zip(source.columns, source.types, strict=True), 1):
                if str(kind).startswith(("FLOAT[", "DOUBLE[")):
                    # An embedding kept as one list a row becomes one column an entry.
                    length = source.aggregate(f"max(len(#{position}))").fetchall()[0][0] or 0
                    check_size(path, rows, len(names) + length)
                    names += [f"{name}[{entry}]" for entry in range(length)]
                    expressions += [f"coalesce((#{position})[{entry + 1}], 'NaN')" for entry in range(length)]
                else:
                    names.append(name)
                    is_float = str(kind) in ("FLOAT", "DOUBLE")
                    expressions.append(
                        f"coalesce(#{position}, 'NaN')" if is_float else f"coalesce(#{position}::VARCHAR, '')"
                    )
            aliased = ", ".join(f"{expression} AS c{count}" for count, expression in enumerate(expressions))
            columns = [np.asarray(column) for column in source.project(aliased).fetchnumpy().values()]
    except duckdb.Error as error:
        raise ValueError(f"{path} is not a readable Parquet file: {str(error).splitlines()[0]}") from None
    return _typed_table(path, names, columns)
