"""What `select` needs from scikit-learn estimators and their input, which may come in several parts."""

import contextlib
from typing import Any

import numpy as np
import scipy.sparse
from scipy.special import expit, softmax
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline

from jalbounds.core.tasks import CLASSIFICATION, REGRESSION, Task
from jalbounds.data.arrays import TableLike, to_numpy
from jalbounds.data.features.sparse import as_sparse
from jalbounds.data.frames import is_table
from jalbounds.data.reader import read_features


def task_of(estimator: BaseEstimator) -> Task:
    """What it predicts. It need not inherit from scikit-learn."""
    tagged = hasattr(estimator, "__sklearn_tags__") and is_classifier(estimator)
    classifies = tagged or hasattr(estimator, "predict_proba") or hasattr(estimator, "classes_")
    return CLASSIFICATION if classifies else REGRESSION


def features_of(
    estimators: list[BaseEstimator], parts: list[TableLike], *, transformed: bool
) -> tuple[TableLike, bool]:
    """The parts as one matrix, and whether each of its columns has a unit of its own.

    It is as given if they are numbers, else as the pipelines encode them, else as `learn` does, else None.
    """
    given = _stacked(parts)
    if given is not None and not transformed:
        return given, True
    blocks = [_stacked(_encoded(steps, parts)) for one in estimators for steps in _encoders(one)]
    blocks = [block for block in blocks if block is not None]
    if any(map(scipy.sparse.issparse, blocks)):
        return scipy.sparse.hstack([scipy.sparse.csr_array(block) for block in blocks], format="csr"), True
    if blocks or given is not None:
        return np.hstack(blocks) if blocks else given, True
    if not is_table(parts[0]):
        return None, True
    encoding, x = read_features(parts[0])
    return np.vstack([x[:], *map(encoding, parts[1:])]), encoding.each_column


def steering(
    estimators: list[BaseEstimator], parts: list[TableLike], task: Task, options: dict
) -> dict[str, Any]:
    """The `probabilities` or `predictions` of `select`; neither if an estimator is not fitted.

    The first part is the pool, and any others are the rows that the estimators were taught.
    """
    try:
        return {CLASSIFICATION: _of_classifiers, REGRESSION: _of_regressors}[task](estimators, parts, options)
    except NotFittedError:
        return {}


def _of_regressors(estimators: list[BaseEstimator], parts: list[TableLike], options: dict) -> dict[str, Any]:
    # One regressor says little more than the rows that it was taught.
    if len(estimators) == 1 and len(parts) > 1:
        return {}
    values = [np.hstack([_quantities(one, part, options) for one in estimators]) for part in parts]
    return {"predictions": np.concatenate(values)}


def _of_classifiers(estimators: list[BaseEstimator], parts: list[TableLike], options: dict) -> dict[str, Any]:
    if all(hasattr(one, "predict_proba") or hasattr(one, "decision_function") for one in estimators):
        return {"probabilities": np.concatenate([_consensus(estimators, x, options) for x in parts])}
    votes = np.array([np.concatenate([one.predict(x, **options) for x in parts]) for one in estimators])
    # With several targets a row, each combination is a class.
    each = votes.reshape(len(estimators) * votes.shape[1], -1).astype(str)
    return {"predictions": np.unique(each, axis=0, return_inverse=True)[1].reshape(len(estimators), -1).T}


def _stacked(parts: list[TableLike]) -> TableLike:
    """One row of numbers for each row of the parts, with gaps filled; None if they are not numbers."""
    try:
        blocks = [_flat(part) if (block := as_sparse(part)) is None else block for part in parts]
    except (TypeError, ValueError):
        return None
    if any(map(scipy.sparse.issparse, blocks)):
        matrix = scipy.sparse.vstack([scipy.sparse.csr_array(one) for one in blocks], format="csr")
        values = matrix.data
    elif len({block.shape[1] for block in blocks}) == 1:
        matrix = values = np.concatenate(blocks)
    else:
        return None
    return SimpleImputer(keep_empty_features=True).fit_transform(matrix) if np.isnan(values).any() else matrix


def _flat(part: TableLike) -> np.ndarray:
    # NumPy would pad every text of a list to the length of the longest.
    array = np.array(part, dtype=float) if isinstance(part, list) else to_numpy(part)
    array = array if array.dtype.kind == "f" else array.astype(float)
    return array.reshape(len(array), int(np.prod(array.shape[1:])))


def _encoders(estimator: BaseEstimator) -> list:
    """The steps before the last of each pipeline in `estimator`."""
    estimator = getattr(estimator, "best_estimator_", estimator)
    inner = [estimator] if isinstance(estimator, Pipeline) else getattr(estimator, "estimators_", [])
    return [one[:-1] for one in inner if isinstance(one, Pipeline) and len(one) > 1]


def _encoded(steps: BaseEstimator, parts: list[TableLike]) -> list:
    with contextlib.suppress(NotFittedError):
        return [steps.transform(part) for part in parts]
    # Before any label, a copy learns the pool. Steps that need labels cannot.
    with contextlib.suppress(TypeError, ValueError):
        return [clone(steps).fit_transform(*parts)]
    return parts


def _quantities(estimator: BaseEstimator, x: TableLike, options: dict) -> np.ndarray:
    """The mean over the targets; from a model that knows its error, that much below and above."""
    try:
        mean, spread = estimator.predict(x, return_std=True, **options)
    except TypeError:
        mean, spread = estimator.predict(x, **options), 0.0
    mean = to_numpy(mean)
    return np.column_stack([(mean + sign * spread).reshape(len(mean), -1).mean(axis=1) for sign in (-1, 1)])


def _consensus(estimators: list[BaseEstimator], x: TableLike, options: dict) -> np.ndarray:
    """The mean probabilities. For several targets, two that lie as far apart as theirs do on average."""
    each = [_chances(one, x, options) for one in estimators]
    if len(each[0]) > 1:
        gaps = [np.diff(np.sort(np.pad(p, [(0, 0), (1, 0)]))[:, -2:]) for one in each for p in one]
        return 0.5 + np.mean(gaps, axis=0) * [-0.5, 0.5]
    if len(each) == 1:
        return each[0][0]
    # The members of a committee may have seen different classes.
    names = [getattr(one, "classes_", range(p.shape[1])) for one, (p,) in zip(estimators, each, strict=True)]
    every = np.unique(np.concatenate(names))
    return np.mean([p @ np.equal.outer(own, every) for own, (p,) in zip(names, each, strict=True)], axis=0)


def _chances(estimator: BaseEstimator, x: TableLike, options: dict) -> list[np.ndarray]:
    """For each target, the probabilities of its classes."""
    if hasattr(estimator, "predict_proba"):
        found = estimator.predict_proba(x, **options)
    else:
        found = estimator.decision_function(x, **options)
        apart = found.ndim == 1 or getattr(estimator, "multilabel_", False)
        found = expit(found) if apart else softmax(found, axis=1)
    if isinstance(found, list) and np.ndim(found[0]) == 2:
        return found
    found = to_numpy(found).reshape(len(found), -1)
    if np.allclose(found.sum(axis=1), 1, atol=0.02) and not getattr(estimator, "multilabel_", False):
        return [found]
    return [np.column_stack([1 - column, column]) for column in found.T]
