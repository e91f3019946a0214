"""The models that a loop can judge: its own, and anyone's, given as predictions."""

import dataclasses
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from jalbounds.active.inputs import as_targets
from jalbounds.loop.fingerprint import digest, fingerprints
from jalbounds.loop.study import OWN_PREFIX, Study
from jalbounds.tables.cells import TEXT, class_key, distinct
from jalbounds.tables.columns import read_column, why_left_out
from jalbounds.tables.labels import all_numbers, label_texts
from jalbounds.tables.numbers import number_text
from jalbounds.tables.read import read_table
from jalbounds.tables.table import Table

_FOLDS = 5


@dataclasses.dataclass(frozen=True)
class Model:
    """A model, as far as an audit needs to know it."""

    name: str
    task: str
    predictions: np.ndarray
    """Tidy text, one for each row of the table."""
    digest: str
    is_own: bool

    def losses(self, study: Study, rows: list[int]) -> np.ndarray:
        """The 0/1 loss or the absolute error on `rows`; NaN where a row has no label."""
        known = study.labelled[rows]
        labels, predictions = study.texts[rows][known], self.predictions[rows][known]
        losses = np.full(len(rows), np.nan)
        if self.task == "regression":
            losses[known] = np.abs(labels.astype(float) - predictions.astype(float))
        else:
            losses[known] = [class_key(a) != class_key(b) for a, b in zip(labels, predictions, strict=True)]
        return losses


def _training_set(study: Study) -> tuple[np.ndarray, np.ndarray, str]:
    rows = study.for_training
    task = as_targets(study.labels[rows], int(rows.sum()), study.record.task).task
    y = study.labels[rows] if task == "regression" else study.labels[rows].astype(str)
    return study.features.values[rows], y, task


def _fit(x: np.ndarray, y: np.ndarray, task: str) -> Any:
    from sklearn.dummy import DummyClassifier, DummyRegressor
    from sklearn.linear_model import LogisticRegression, RidgeCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    if len(np.unique(y)) < 2:
        return (DummyRegressor() if task == "regression" else DummyClassifier()).fit(x, y)
    last = RidgeCV(np.logspace(-2, 3, 11)) if task == "regression" else LogisticRegression(max_iter=1000)
    with warnings.catch_warnings():
        # An audit judges the model as it is, converged or not.
        warnings.simplefilter("ignore")
        return make_pipeline(StandardScaler(), last).fit(x, y)


def own_model(study: Study) -> Model | None:
    """A linear model of the training labels, and of nothing from the audit rows. None without labels."""
    if not study.for_training.any():
        return None
    x, y, task = _training_set(study)
    predicted = _fit(x, y, task).predict(study.features.values)
    texts, codes = distinct(predicted)
    if study.labels.dtype != object:
        texts = [number_text(float(text)) for text in texts]
    rows = np.flatnonzero(study.for_training)
    identity = digest(task, study.features.used, rows.astype("<i8"), study.texts[rows].tolist())
    name = "ridge regression" if task == "regression" else "logistic regression"
    return Model(f"the loop's {name}", task, np.array(texts, dtype=TEXT)[codes], identity, is_own=True)


def cross_validated_error(study: Study) -> float | None:
    """The own model's error on training rows that it was not shown. None with too few labels."""
    if np.count_nonzero(study.for_training) < _FOLDS:
        return None
    x, y, task = _training_set(study)
    folds = np.random.default_rng(0).permutation(len(y)) % _FOLDS
    total = 0.0
    for held in (folds == count for count in range(_FOLDS)):
        predicted = _fit(x[~held], y[~held], task).predict(x[held])
        total += np.sum(np.abs(predicted - y[held]) if task == "regression" else predicted != y[held])
    return float(total / len(y))


def given_model(study: Study, source: str) -> Model:
    """Predictions from a column of the table, or from a file with one for each of its rows."""
    if study.table.positions(source) or not Path(source).is_file():
        try:
            table, position = study.table, study.table.find(source)
        except ValueError as error:
            raise ValueError(f"--predictions {source!r} is no file, and {error}") from None
        if position == study.position:
            raise ValueError("--predictions names the target column; give the model's own column")
    else:
        table, position = read_table(Path(source)), 0
        if len(table.names) > 1:
            named = table.positions("prediction") or table.positions(f"{OWN_PREFIX}prediction")
            if not named:
                raise ValueError(f"{source} has {len(table.names)} columns; name the right one 'prediction'")
            position = named[0]
    predictions = label_texts(table, position, study.record.task)
    if len(predictions) != len(study.table):
        raise ValueError(
            f"{source} has {len(predictions)} predictions for {len(study.table)} rows; "
            "give a header, then one for each row, in the table's order"
        )
    if table is not study.table and len(table.names) > 1:
        _check_order(study, table)
    if (predictions == "").any():
        raise ValueError(f"{source} has no prediction for row {(predictions == '').argmax()}")
    task = _task_of(study, predictions, source)
    texts, codes = distinct(predictions)
    identity = digest(np.array([class_key(text) for text in texts], dtype=TEXT)[codes].tolist())
    return Model(f"the predictions in {source}", task, predictions, identity, is_own=False)


def _check_order(study: Study, other: Table) -> None:
    """Where a file of predictions repeats the table's identifiers, they must be in the same order."""
    for column in study.columns:
        found = other.positions(column.name)
        if len(found) != 1 or why_left_out(column, study.in_pool) not in ("identifier", "row number"):
            continue
        if fingerprints([read_column(other, found[0])]) != fingerprints([column]):
            raise ValueError(
                f"column {column.name!r} of {other.path} differs from the table's; sort them alike"
            )


def _task_of(study: Study, predictions: np.ndarray, source: str) -> str:
    texts = distinct(predictions)[0]
    seen = study.labels[study.labelled]
    if len(seen) or not all_numbers(texts):
        task = as_targets(seen if len(seen) else texts, len(seen) or len(texts), study.record.task).task
    else:
        task = as_targets(predictions.astype(float), len(predictions), study.record.task).task
    if task == "regression" and not (all_numbers(texts) and np.isfinite(predictions.astype(float)).all()):
        raise ValueError(f"the labels are quantities, so {source} must hold finite numbers")
    classes = {class_key(text) for text in distinct(study.texts[study.labelled])[0]}
    if task == "classification" and len(classes) > 1 and not classes & set(map(class_key, texts)):
        raise ValueError(
            f"{source} holds values such as {texts[0]!r}, and none is a class such as {min(classes)!r}; "
            "give predicted classes, not probabilities, or pass --task regression"
        )
    unknown = [text for text in texts if class_key(text) not in classes]
    if task == "classification" and len(classes) > 1 and unknown:
        warnings.warn(
            f"{source} predicts {unknown[0]!r} for {np.count_nonzero(predictions == unknown[0])} rows, "
            "but no label has that class; if it is another spelling of one, it counts as an error",
            stacklevel=2,
        )
    return task
