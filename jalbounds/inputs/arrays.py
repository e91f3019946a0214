"""Turn users' arrays, frames and label columns into checked NumPy arrays."""

import dataclasses
import numbers
import warnings
from collections.abc import Sized
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from jalbounds.checks import check_choice, check_matrix
from jalbounds.inputs.missing import MINUS_ONE_ADVICE, is_missing, minus_one_may_be_a_mark
from jalbounds.inputs.sparse import as_sparse, reduce_sparse

TASKS = ("classification", "regression")

# Whole-number targets with more distinct values than this, or with hardly a repeat, are read as quantities.
_MOST_NUMBERED_CLASSES = 20
_LARGEST_EXACT_FLOAT = 2**53


def to_numpy(values: Any) -> np.ndarray:
    """Read anything with `__array__` or DLPack, or a nested sequence. A masked entry becomes None."""
    if isinstance(values, jax.Array) and not values.is_fully_addressable:
        values = multihost_utils.process_allgather(values, tiled=True)
    if np.ma.isMaskedArray(values) and values.mask.any():
        return np.where(values.mask, np.array(None), values.data)
    if hasattr(values, "__dlpack__") and not hasattr(values, "__array__"):
        return np.from_dlpack(values)
    array = np.asarray(values)
    # To NumPy, bfloat16 and JAX's other narrow types are not numbers.
    return array.astype(np.float32) if array.dtype.type.__module__ == "ml_dtypes" else array


def count_rows(X: Any) -> int:
    """The length of anything that `to_numpy` reads, or of a sparse matrix."""
    return X.shape[0] if hasattr(X, "shape") else len(X if isinstance(X, Sized) else to_numpy(X))


def as_features(X: Any, name: str = "X", scale: str | None = "columns") -> np.ndarray:
    """A finite float matrix with one row for each row of `X`. `scale` is that of `reduce_sparse`."""
    if (matrix := as_sparse(X)) is not None:
        return reduce_sparse(matrix, name, scale)
    features = to_numpy(X)
    if features.ndim == 2 and features.dtype.kind not in "fiub":
        features = np.where(is_missing(features), np.nan, features.astype(object))
        for position, column in enumerate(getattr(X, "columns", range(features.shape[1]))):
            try:
                features[:, position] = features[:, position].astype(float)
            except (TypeError, ValueError):
                raise ValueError(
                    f"column {column!r} of {name} is not numeric; encode it or leave it out"
                ) from None
    if features.dtype not in (np.float32, np.float64):
        features = features.astype(float)
    check_matrix(name, features)
    return features


@dataclasses.dataclass(frozen=True)
class Targets:
    """A label column, ready for the core."""

    task: str
    values: np.ndarray
    """Quantities, or positions in `classes`, as floats; 0 where unlabelled."""
    labelled: np.ndarray
    classes: tuple[Any, ...]
    """The sorted classes seen so far; empty for regression."""
    suspect: bool = False
    """Whether -1 was read as a label, though it may be scikit-learn's mark for none."""


def as_targets(y: Any, rows: int, task: str | None = None, missing_label: Any = None) -> Targets:
    """Read one label a row, and infer the task unless it is given.

    NaN, None, blank text and `missing_label` mean no label. If `missing_label` is not stated, a -1 that may
    be such a mark gets a warning.
    """
    if task is not None:
        check_choice("task", task, TASKS)
    labels = as_labels(np.full(rows, np.nan) if y is None else y)
    if labels.shape not in ((rows,), (rows, 1)):
        raise ValueError(f"y must have one entry for each of the {rows} rows, got shape {labels.shape}")
    labels = labels.reshape(rows)
    labelled = ~is_missing(labels, missing_label)
    seen = labels[labelled]
    numeric = seen.dtype.kind in "fiub" or all(isinstance(label, numbers.Real) for label in seen)
    if numeric:
        seen = exact_array(seen.tolist()) if seen.dtype == object else seen
        if (infinite := np.isinf(seen.astype(float))).any():
            raise ValueError(f"y is infinite in row {np.flatnonzero(labelled)[infinite][0]}")
    elif task == "regression":
        text = next(label for label in seen if not isinstance(label, numbers.Real))
        raise ValueError(
            f"regression needs numbers, but y holds {str(text)!r}; if that means no label, "
            "name it with missing_label= or --missing"
        )
    else:
        seen = seen.astype(str)
    task = task or (_infer_task(seen) if numeric else "classification")
    suspect = missing_label is None and bool(labelled.all()) and minus_one_may_be_a_mark(seen, task)
    if suspect:
        count = is_missing(seen, -1).sum()
        warnings.warn(f"-1 is read as a label, in {count} of {rows} rows. {MINUS_ONE_ADVICE}.", stacklevel=3)
    values = np.zeros(rows)
    if task == "regression":
        values[labelled] = seen
        return Targets(task, values, labelled, (), suspect)
    classes, values[labelled] = np.unique(seen, return_inverse=True)
    return Targets(task, values, labelled, tuple(classes.tolist()), suspect)


def as_labels(y: Any) -> np.ndarray:
    """`to_numpy` for labels, which keeps long codes apart and a gap among text a gap."""
    if isinstance(y, list | tuple):
        entries = np.array(y, dtype=object)
        return np.vectorize(lambda one: one.item() if hasattr(one, "item") else one, otypes=[object])(entries)
    labels = to_numpy(y)
    if labels.dtype == np.float64 and (np.abs(labels) >= _LARGEST_EXACT_FLOAT).any():
        # A frame's integers come to NumPy as floats if one is missing.
        columns = (
            [y[name] for name in getattr(y, "column_names", y.columns)] if hasattr(y, "columns") else [y]
        )
        for method in ("to_list", "to_pylist", "tolist"):
            if hasattr(columns[0], method) and not isinstance(y, np.ndarray):
                return as_labels([getattr(column, method)() for column in columns]).T.reshape(labels.shape)
    return labels


def exact_array(values: list[Any]) -> np.ndarray:
    """An array of NumPy's own type, or of objects if that type would round an entry."""
    array = np.array(values)
    return array if array.tolist() == values else np.array(values, dtype=object)


def _infer_task(seen: np.ndarray) -> str:
    distinct = np.unique(seen)
    floats = distinct.astype(float)
    if (floats != np.round(floats)).any():
        return "regression"
    # Numbers that floats cannot tell apart are codes.
    if len(distinct) <= 2 or len(np.unique(floats)) < len(distinct):
        return "classification"
    spread_out = len(distinct) > 0.8 * len(seen) and np.ptp(floats) >= _MOST_NUMBERED_CLASSES
    task = "regression" if spread_out or len(distinct) > _MOST_NUMBERED_CLASSES else "classification"
    warnings.warn(
        f"the labels are whole numbers ({len(distinct)} distinct), which could be classes or quantities; "
        f"treating this as {task}. State the task (task= or --task) to choose.",
        stacklevel=4,
    )
    return task
