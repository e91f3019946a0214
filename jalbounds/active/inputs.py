"""Turn users' arrays, frames and label columns into checked NumPy arrays."""

import dataclasses
import numbers
import warnings
from typing import Any

import jax
import numpy as np
import scipy.sparse
from jax.experimental import multihost_utils

from jalbounds.checks import check_choice, check_matrix

TASKS = ("classification", "regression")

# Whole-number targets with more distinct values than this, or with hardly a repeat, are read as quantities.
_MOST_NUMBERED_CLASSES = 20


def to_numpy(values: Any) -> np.ndarray:
    """Read anything with `__array__` or DLPack, or a nested sequence. A masked entry becomes None."""
    if isinstance(values, jax.Array) and not values.is_fully_addressable:
        return np.asarray(multihost_utils.process_allgather(values, tiled=True))
    if np.ma.is_masked(values):
        return np.where(values.mask, np.array(None), values.data)
    if hasattr(values, "__dlpack__") and not hasattr(values, "__array__"):
        return np.from_dlpack(values)
    return np.asarray(values)


def as_features(X: Any, name: str = "X") -> np.ndarray:
    """A finite float matrix with one row for each row of `X`."""
    if scipy.sparse.issparse(X):
        raise ValueError(f"{name} is a sparse matrix; convert it with {name}.toarray()")
    features = to_numpy(X)
    if features.ndim == 2 and features.dtype.kind not in "fiub":
        features = np.where(_is_missing(features), np.nan, features.astype(object))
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


def standardise(features: np.ndarray, *, each_column: bool = True) -> np.ndarray:
    """Centre in float64, scale to a mean variance of 1 a column, and return float32."""
    centred = features - features.mean(axis=0, dtype=np.float64)
    # The range goes first, so that no square overflows or underflows.
    ranges = np.ptp(features, axis=0).astype(float)
    centred /= np.where(ranges > 0, ranges if each_column else ranges.max(), np.inf)
    variance = np.einsum("ij,ij->j", centred, centred) / len(centred)
    scale = np.sqrt(variance if each_column else variance.mean())
    centred /= np.where(scale > 0, scale, 1.0)
    return centred.astype(np.float32)


@dataclasses.dataclass(frozen=True)
class Targets:
    """A label column, ready for the core."""

    task: str
    values: np.ndarray
    """Quantities, or positions in `classes`, as floats; 0 where unlabelled."""
    labelled: np.ndarray
    classes: tuple[Any, ...]
    """The sorted classes seen so far; empty for regression."""


def as_targets(y: Any, rows: int, task: str | None = None) -> Targets:
    """Read one label a row, with NaN, None or empty text for none, and infer the task unless it is given."""
    if task is not None:
        check_choice("task", task, TASKS)
    if y is None:
        y = np.full(rows, np.nan)
    # NumPy would turn the NaN of a list that holds text into the text "nan".
    labels = np.array(y, dtype=object) if isinstance(y, list | tuple) else to_numpy(y)
    if labels.shape not in ((rows,), (rows, 1)):
        raise ValueError(f"y must have one entry for each of the {rows} rows, got shape {labels.shape}")
    labels = labels.reshape(rows)
    labelled = ~_is_missing(labels)
    seen = labels[labelled]
    numeric = seen.dtype.kind in "fiub" or all(isinstance(label, numbers.Real) for label in seen)
    if numeric:
        seen = np.array(seen.tolist()) if seen.dtype == object else seen
        if np.isinf(seen).any():
            raise ValueError(f"y is infinite in row {np.flatnonzero(labelled)[np.isinf(seen)][0]}")
    elif task == "regression":
        text = next(label for label in seen if not isinstance(label, numbers.Real))
        raise ValueError(f"regression needs numbers, but y holds {str(text)!r}")
    else:
        seen = seen.astype(str)
    task = task or (_infer_task(seen) if numeric else "classification")
    values = np.zeros(rows)
    if task == "regression":
        values[labelled] = seen
        return Targets(task, values, labelled, ())
    classes, values[labelled] = np.unique(seen, return_inverse=True)
    return Targets(task, values, labelled, tuple(classes.tolist()))


def _is_missing(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind == "f":
        return np.isnan(values)
    if values.dtype.kind not in "OUTMm":
        return np.zeros(values.shape, dtype=bool)
    return np.vectorize(_is_missing_value, otypes=[bool])(values)


def _is_missing_value(value: Any) -> bool:
    # NaN differs from itself, and pandas' NA answers a comparison with NA.
    same = value == value
    blank = value is None or (isinstance(value, str) and not value.strip())
    return blank or not isinstance(same, bool | np.bool_) or not same


def _infer_task(seen: np.ndarray) -> str:
    if seen.dtype.kind == "f" and (seen != np.round(seen)).any():
        return "regression"
    distinct = np.unique(seen)
    if len(distinct) <= 2:
        return "classification"
    spread_out = len(distinct) > 0.8 * len(seen) and np.ptp(distinct) >= _MOST_NUMBERED_CLASSES
    task = "regression" if spread_out or len(distinct) > _MOST_NUMBERED_CLASSES else "classification"
    warnings.warn(
        f"the labels are whole numbers ({len(distinct)} distinct), which could be classes or quantities; "
        f"treating this as {task}. State the task (task= or --task) to choose.",
        stacklevel=4,
    )
    return task
