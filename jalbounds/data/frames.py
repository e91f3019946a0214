"""Take a frame, an array or a list of texts apart into columns of cells, as a file has them."""

import numpy as np

from jalbounds.core.checks import require
from jalbounds.data.arrays import TableLike, to_numpy
from jalbounds.data.cells import TEXT
from jalbounds.data.features.sparse import as_sparse, check_sparse
from jalbounds.data.labels.missing import is_missing


def frame_keys(X: TableLike) -> list:
    """What a pandas, Polars or Arrow frame calls its columns. Empty for anything else."""
    return list(getattr(X, "column_names", getattr(X, "columns", [])))


def frame_names(X: TableLike) -> tuple[str, ...] | None:
    """None unless `X` names its columns. A frame that was made from an array has only positions."""
    keys = frame_keys(X)
    return None if keys == list(range(len(keys))) else tuple(map(str, keys))


def is_table(X: TableLike) -> bool:
    """Whether `X` is a frame or a list of texts, which other libraries' checks of an array would refuse."""
    if frame_keys(X):
        return True
    is_vector = isinstance(X, list | tuple) or len(getattr(X, "shape", ())) == 1
    return is_vector and any(isinstance(cell, str) for cell in X)


def position_names(width: int) -> tuple[str, ...]:
    """What columns without names are called."""
    return tuple(map(str, range(width)))


def number_matrix(X: TableLike, name: str = "X") -> np.ndarray | None:
    """`X` as floats, if it is a matrix of numbers whose columns have no names. It is not copied."""
    if frame_names(X):
        return None
    if (sparse := as_sparse(X)) is not None:
        check_sparse(sparse, name)
        return sparse @ np.eye(sparse.shape[1])
    x = to_numpy(X)
    if x.ndim != 2 or x.dtype.kind not in "fiub":
        return None
    require(x.size > 0, f"{name} is empty: it has shape {x.shape}")
    return x if x.dtype in (np.float32, np.float64) else x.astype(float)


def named_cells(X: TableLike) -> tuple[tuple[str, ...] | None, list[np.ndarray]]:
    """The names, if `X` has any, and each column as numbers or as text."""
    names, matrix = frame_names(X), as_sparse(X)
    if matrix is not None:
        check_sparse(matrix, "X")
        columns = list((matrix @ np.eye(matrix.shape[1])).T)
    elif names:
        columns = [
            to_numpy(X.iloc[:, at] if hasattr(X, "iloc") else X[name]) for at, name in enumerate(names)
        ]
    else:
        array = to_numpy(X)
        if array.ndim == 1 and array.dtype.kind in "OUT" and any(isinstance(cell, str) for cell in array):
            array = array[:, None]
        require(array.ndim == 2, f"X must have shape (rows, features), got shape {array.shape}")
        columns = list(array.T)
    require(len(columns) > 0 and len(columns[0]) > 0, "X is empty")
    if names is None:
        return None, [_cells(column) for column in columns]
    entries = [entry for name, column in zip(names, columns, strict=True) for entry in _entries(name, column)]
    return tuple(name for name, _ in entries), [_cells(column) for _, column in entries]


def _entries(name: str, column: np.ndarray) -> list[tuple[str, np.ndarray]]:
    """A list in each row, such as an embedding, is one column for each entry, as in a Parquet file."""
    if not isinstance(column[0], list | np.ndarray):
        return [(name, column)]
    same = all(np.shape(cell) == (len(column[0]),) for cell in column)
    require(same, f"the lists in column {name!r} must all have one length")
    return [(f"{name}[{at}]", entry) for at, entry in enumerate(np.array(list(column)).T)]


def _cells(column: np.ndarray) -> np.ndarray:
    require(column.ndim == 1 and column.dtype.kind != "c", "each cell of X must be one real number or text")
    if column.dtype.kind in "fiub":
        return column.astype(np.uint8) if column.dtype == bool else column
    # A column of flags with a gap comes as objects, and must read as the same column without one does.
    values = [int(cell) if isinstance(cell, bool | np.bool_) else cell for cell in column]
    return np.where(is_missing(column), "", np.array(list(map(str, values)), dtype=TEXT))
