"""The one reader of `X` behind every entry point: from whatever the user has to a matrix of features."""

import collections
import functools

import numpy as np
import scipy.sparse

from jalbounds.core.checks import require, warn
from jalbounds.data.arrays import TableLike, check_finite, spaced, to_numpy
from jalbounds.data.features.codes import Code, code_of, encode
from jalbounds.data.features.columns import Column
from jalbounds.data.features.encoding import Encoding
from jalbounds.data.features.sparse import MOST_COLUMNS, Reduction, as_sparse, check_sparse, is_reduced
from jalbounds.data.features.text import read_text
from jalbounds.data.frames import (
    Frame,
    frame_keys,
    number_matrix,
    parsed,
    position_names,
)
from jalbounds.data.large import MOST_SAMPLED_ROWS, LargeMatrix, Matrix, is_large


def read_features(
    X: TableLike,
    rows: np.ndarray | None = None,
    *,
    encoder: str | None = None,
    gaps: bool = True,
    scale: str | None = "columns",
    describe: bool = True,
    units_of: str | None = None,
) -> tuple[Encoding, Matrix]:
    """The encoding that the commands would give a file with these cells, and the finite features of `X`.

    Args:
        X: an array, a sparse matrix, a frame, a list of texts, or what `parsed` made of one of these. A
            large array stays where it lies.
        rows: a mask of the rows that may shape the encoding, so that rows for an audit shape nothing.
        encoder: a sentence encoder for text, in place of TF-IDF.
        gaps: whether a bare array may hold NaN. A frame's gaps are always filled, with a warning.
        scale: how a wide sparse matrix is scaled before it is reduced: by `"columns"`, `"rows"`, or not.
        describe: False spares the summary of an array's columns, which only a model's later rows need.
        units_of: the name of an option that is stated in the units of `X`. Every column is then a feature
            as it stands, and a table that needs encoding is refused.
    """
    if units_of:
        require(
            not is_reduced(X),
            f"{units_of} speaks of the columns of X, but a sparse matrix is reduced to {MOST_COLUMNS} "
            "others; leave it out, or reduce X yourself, as with scikit-learn's TruncatedSVD",
        )
    if is_reduced(X):
        return _reduced(as_sparse(X), "X", rows, scale)
    if is_large(X):
        large = LargeMatrix.of(X, "X", gaps=gaps and not units_of)
        seen = np.arange(len(large)) if rows is None else np.flatnonzero(rows)
        encoding = _of_numbers(large[spaced(seen, MOST_SAMPLED_ROWS)], None, None, describe=describe or gaps)
        return encoding, large.then(encoding) if gaps else large
    X = parsed(X)
    if units_of:
        advice = f"{units_of} speaks of the columns of X as they stand, so leave it out, or encode X yourself"
        x = read_numbers(X, "X", advice)
        return _of_numbers(x, X.names if isinstance(X, Frame) else None, rows, describe=describe), x
    if isinstance(X, Frame):
        return _of_frame(X, rows, encoder)
    # A plain matrix holds nothing but features.
    check_finite(x := np.array(number_matrix(X)), "X", gaps=gaps or bool(frame_keys(X)))
    encoding = _of_numbers(x, None, rows, describe=describe or bool(np.isnan(x).any()))
    return encoding, encoding(x)


def read_columns(values: TableLike, rows: int, name: str, scale: str | None = None) -> Matrix:
    """Numbers that come beside `X`, such as embeddings: a row for each of its `rows`, or a vector."""
    matrix: Matrix
    if is_reduced(values):
        matrix = _reduced(as_sparse(values), name, None, scale)[1]
    elif is_large(values):
        matrix = LargeMatrix.of(values, name, gaps=False)
    else:
        is_vector = as_sparse(values) is None and to_numpy(values).ndim == 1
        matrix = read_numbers(to_numpy(values)[:, None] if is_vector else values, name)
    require(len(matrix) == rows, f"{name} must have {rows} rows, as X does, got shape {matrix.shape}")
    return matrix


def read_numbers(X: TableLike, name: str, advice: str | None = None) -> np.ndarray:
    """The columns as they stand, which must hold finite numbers."""
    if isinstance(X := parsed(X, name), Frame):
        for column in X.columns:
            is_numeric = column.categories is None and column.first_text is None
            require(
                is_numeric,
                f"column {column.name!r} of {name} is not numeric; {advice or 'encode or drop it'}",
            )
        X = np.column_stack([column.values for column in X.columns])
    x = np.asarray(number_matrix(X, name))
    check_finite(x, name, gaps=False, advice=advice or "features must be finite")
    return x


def _reduced(
    matrix: scipy.sparse.sparray, name: str, rows: np.ndarray | None, scale: str | None
) -> tuple[Encoding, np.ndarray]:
    check_sparse(matrix, name)
    if scale == "rows":
        from sklearn.preprocessing import normalize

        matrix = scipy.sparse.csr_array(matrix, dtype=float)
        matrix = normalize(matrix / (np.abs(matrix.data).max(initial=0.0) or 1.0))
    reduction = Reduction.of(matrix if rows is None else scipy.sparse.csr_array(matrix)[rows], scale)
    return Encoding(matrix.shape[1], None, reduction=reduction), reduction(matrix)


def _of_numbers(
    x: np.ndarray, names: tuple[str, ...] | None, rows: np.ndarray | None, *, describe: bool
) -> Encoding:
    """Each column is one feature."""
    names = names if names and len(set(names)) == len(names) else None
    seen = np.ones(len(x), bool) if rows is None else rows
    columns = map(Column, names or position_names(x.shape[1]), x.T)
    codes = tuple(code_of(column, seen) if describe else Code(column.name) for column in columns)
    return Encoding(len(codes), names, codes)


def _of_frame(frame: Frame, rows: np.ndarray | None, encoder: str | None) -> tuple[Encoding, np.ndarray]:
    name, count = collections.Counter(column.name for column in frame.columns).most_common(1)[0]
    require(count == 1, f"X has several columns named {name!r}; rename them")
    seen = np.ones(len(frame), bool) if rows is None else rows
    features = encode(frame.columns, seen, {}, functools.partial(read_text, encoder=encoder))
    if dropped := [f"{name} ({why})" for name, why in features.left_out.items() if why != "constant"]:
        warn(f"these columns are left out: {', '.join(dropped)}")
    return Encoding(
        len(frame.columns), frame.names, features.codes, balance=features.balance
    ), features.values
