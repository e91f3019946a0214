"""Take a frame, an array or a list of texts apart into columns, and read them as a file's are read."""

import dataclasses

import numpy as np

from jalbounds.core.checks import require
from jalbounds.data.arrays import TableLike, to_numpy
from jalbounds.data.cells import TEXT
from jalbounds.data.features.columns import Column, read_cells
from jalbounds.data.features.sparse import as_sparse, check_sparse, is_reduced
from jalbounds.data.labels.missing import is_missing
from jalbounds.data.large import is_large


@dataclasses.dataclass(frozen=True)
class Frame:
    """A user's table whose columns have been read. It can stand for `X`, so that they are read only once."""

    columns: list[Column]
    has_names: bool
    index: list[Column]
    """The named levels of a pandas index, which often hold the identifier."""

    @classmethod
    def of(cls, X: TableLike, name: str = "X") -> "Frame":
        names, cells = named_cells(X, name)
        columns = [
            read_cells(*pair, None) for pair in zip(names or position_names(len(cells)), cells, strict=True)
        ]
        levels = index_names(X)
        index = cls.of(X.index.to_frame(index=False)[levels]).columns if levels else []
        return cls(columns, names is not None, index)

    @property
    def names(self) -> tuple[str, ...] | None:
        return tuple(column.name for column in self.columns) if self.has_names else None

    def __len__(self) -> int:
        return len(self.columns[0].values)


def parsed(X: TableLike, name: str = "X") -> TableLike:
    """`X` as a `Frame`, unless it is a plain matrix of numbers, which is left as it is."""
    if isinstance(X, Frame) or is_reduced(X) or is_large(X) or number_matrix(X, name) is not None:
        return X
    return Frame.of(X, name)


def columns_of(X: TableLike) -> list[Column]:
    """The columns of a frame or of texts. A plain matrix of numbers has none that need reading."""
    return frame.columns if isinstance(frame := parsed(X), Frame) else []


def without_column(X: TableLike, name: str | None) -> TableLike:
    """`parsed`, without the column that names its groups, unless that is its only one."""
    if not isinstance(frame := parsed(X), Frame) or not frame.has_names:
        return frame
    return dataclasses.replace(
        frame, columns=[one for one in frame.columns if one.name != name] or frame.columns
    )


def index_names(X: TableLike) -> list:
    return [name for name in getattr(getattr(X, "index", None), "names", ()) if name is not None]


def frame_keys(X: TableLike) -> list:
    """What a pandas, Polars or Arrow frame calls its columns. Empty for anything else."""
    return list(getattr(X, "column_names", getattr(X, "columns", [])))


def frame_names(X: TableLike) -> tuple[str, ...] | None:
    """None unless `X` names its columns. A frame that was made from an array has only positions."""
    keys = frame_keys(X)
    return None if keys == list(range(len(keys))) else tuple(map(str, keys))


def is_table(X: TableLike) -> bool:
    """Whether `X` is a frame or a list of texts, which other libraries' checks of an array would refuse."""
    return bool(frame_keys(X)) or _is_texts(X)


def _is_texts(X: TableLike) -> bool:
    if not isinstance(X, list | tuple) and len(getattr(X, "shape", [0])) != 1:
        return False
    cells = X if isinstance(X, list | tuple) else np.atleast_1d(to_numpy(X))
    return any(isinstance(cell, str) for cell in cells)


def position_names(width: int) -> tuple[str, ...]:
    """What columns without names are called."""
    return tuple(map(str, range(width)))


def number_matrix(X: TableLike, name: str = "X") -> np.ndarray | None:
    """`X` as floats, if it is a matrix of numbers whose columns have no names. It is not copied."""
    if frame_names(X) or _is_texts(X):
        return None
    if (sparse := as_sparse(X)) is not None:
        check_sparse(sparse, name)
        return sparse @ np.eye(sparse.shape[1])
    x = to_numpy(X)
    if x.ndim != 2 or x.dtype.kind not in "fiub":
        return None
    require(x.size > 0, f"{name} is empty: it has shape {x.shape}")
    return x if x.dtype in (np.float32, np.float64) else x.astype(float)


def named_cells(X: TableLike, name: str = "X") -> tuple[tuple[str, ...] | None, list[np.ndarray]]:
    """The names, if `X` has any, and each column as numbers or as text."""
    names, matrix = frame_names(X), as_sparse(X)
    if matrix is not None:
        check_sparse(matrix, name)
        columns = list((matrix @ np.eye(matrix.shape[1])).T)
    elif names:
        columns = [to_numpy(X.iloc[:, at] if hasattr(X, "iloc") else X[key]) for at, key in enumerate(names)]
    elif _is_texts(X):
        # NumPy would pad every text of a list to the length of the longest.
        columns = [np.array(X, object) if isinstance(X, list | tuple) else to_numpy(X)]
    else:
        array = to_numpy(X)
        require(array.ndim == 2, f"{name} must have shape (rows, features), got shape {array.shape}")
        columns = list(array.T)
    require(len(columns) > 0 and len(columns[0]) > 0, f"{name} is empty")
    if names is None:
        return None, [_cells(column) for column in columns]
    entries = [entry for pair in zip(names, columns, strict=True) for entry in _entries(*pair)]
    return tuple(key for key, _ in entries), [_cells(column) for _, column in entries]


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
