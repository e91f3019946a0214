"""Open a table in any supported format."""

import contextlib
import gzip
import math
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from jalbounds.core.checks import require
from jalbounds.data.files.access import add_limit
from jalbounds.data.files.delimited import read_delimited
from jalbounds.data.files.formats import PARQUET_SUFFIXES, WORKBOOK_SUFFIXES, check_format, json_form
from jalbounds.data.files.json_rows import read_json
from jalbounds.data.files.parquet import read_parquet
from jalbounds.data.files.table import FORMATS_READ, Table, check_size, typed_table
from jalbounds.data.files.workbook import read_workbook

# NumPy's default leaves no room for a structured array with as many fields as we allow.
_NPY_HEADER_BYTES = 2**20


def read_table(
    path: Path, known_column: str | None = None, *, every_row: bool = False, worksheet: str | None = None
) -> Table:
    """Read CSV, TSV, JSON, their gzip forms, a workbook, Parquet or `.npy`.

    `known_column` helps to find the header, and stays one column if it holds lists. With `every_row`,
    no row under that header is skipped as units, a total or a remark.
    """
    if not path.is_file():
        raise ValueError(f"{path} is a folder, not a table" if path.is_dir() else f"file not found: {path}")
    # Only sheets are read with `every_row`, and their modes are those of whoever filled them in.
    if not every_row:
        add_limit(path)
    suffix = path.suffix.lower()
    if suffix in WORKBOOK_SUFFIXES:
        return read_workbook(path, known_column, worksheet, every_row=every_row)
    require(worksheet is None, f"{path} is no workbook, so it has no worksheet {worksheet!r}")
    try:
        if form := json_form(path):
            return read_json(path, known_column, is_array=form == "array")
        check_format(path, known_column)
        if suffix in PARQUET_SUFFIXES:
            return read_parquet(path, known_column)
        if suffix == ".npy":
            return _read_array(path)
        return read_delimited(path, known_column, every_row=every_row)
    except UnicodeDecodeError:
        raise ValueError(f'{path} is not UTF-8 text; save it as "CSV UTF-8". {FORMATS_READ}') from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{path} is not a complete gzip file: {error}. {FORMATS_READ}") from None


def _read_array(path: Path) -> Table:
    # The size comes from the header, since even mapping a file fails under a cap on memory.
    with _as_array_error(path), path.open("rb") as file:
        is_first_version = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, _, dtype = read_header(file, max_header_size=_NPY_HEADER_BYTES)
    if len(shape) not in (1, 2) or any(len(shape) > 1 or dtype[field].shape for field in dtype.names or ()):
        raise ValueError(f"{path} must have shape (rows, columns), got {shape}")
    check_size(path, shape[0], len(dtype.names or ()) or math.prod(shape[1:]))
    with _as_array_error(path):
        array = npy.open_memmap(path, mode="r", max_header_size=_NPY_HEADER_BYTES)
    if fields := list(array.dtype.names or ()):
        return typed_table(path, fields, [np.array(array[field]) for field in fields])
    columns = list(np.array(np.atleast_2d(array.T), order="C"))
    return typed_table(path, [""] * len(columns), columns)


@contextlib.contextmanager
def _as_array_error(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, EOFError) as error:
        raise ValueError(f"{path} is not a NumPy array of numbers or text: {error}. {FORMATS_READ}") from None
