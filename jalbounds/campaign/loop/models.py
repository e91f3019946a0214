"""The models that a loop can judge: its own, and anyone's, given as predictions."""

import contextlib
import dataclasses
from pathlib import Path

import numpy as np

from jalbounds.api.learner.fitting import fit_model
from jalbounds.api.learner.model import MODEL_SCHEMAS, LearnedModel
from jalbounds.campaign.appraisal import most_doubted
from jalbounds.campaign.loop.probabilities import class_columns, read_probabilities
from jalbounds.campaign.loop.study import Study
from jalbounds.campaign.storage.fingerprint import fingerprints
from jalbounds.core.checks import require, warn
from jalbounds.data.cells import TEXT, distinct
from jalbounds.data.digests import digest
from jalbounds.data.features.columns import OWN_PREFIX, read_column, why_left_out
from jalbounds.data.files.archive import Format, Schema, read_archive, write_archive
from jalbounds.data.files.read import read_table
from jalbounds.data.files.table import Table
from jalbounds.data.labels import texts as labels
from jalbounds.data.labels.classes import class_name, label_key
from jalbounds.data.labels.quantities import number_text
from jalbounds.data.labels.targets import as_targets

_FEWEST_FOR_ESTIMATE = 5


@dataclasses.dataclass(frozen=True)
class Predictor:
    """A model, as far as an audit needs to know it."""

    name: str
    task: str
    predictions: np.ndarray
    """Numbers or the names of classes, one for each row of the table."""
    digest: str
    learned: LearnedModel | None = None
    """The model itself, if it is the loop's own."""
    left_out_error: float | None = None
    """On each training row, had that row been left out. None with too few labels."""
    doubted: tuple[int, ...] = ()
    """The rows whose training labels the others contradict most."""
    probabilities: np.ndarray | None = None
    """Those that came with given predictions."""

    def losses(self, rows: list[int], truth: np.ndarray) -> np.ndarray:
        """The 0/1 loss or the absolute error on `rows`, given their `truth`; NaN where there is none."""
        if self.task == "regression":
            return np.abs(truth.astype(float) - self.predictions[rows])
        pairs = zip(truth, self.predictions[rows], strict=True)
        return np.array([label_key(a) != label_key(b) if a else np.nan for a, b in pairs], float)


def prediction_texts(predictions: np.ndarray) -> np.ndarray:
    """As they go into a file."""
    values, codes = distinct(predictions)
    return np.array([_as_text(value) for value in values], dtype=TEXT)[codes]


def _as_text(label: str | float) -> str:
    return class_name(label) if isinstance(label, str) else number_text(label)


@dataclasses.dataclass(frozen=True)
class KeptModel:
    """The stored form of a loop's own model."""

    basis: str
    """A digest of all that it was trained on."""
    model: Predictor


FIT = Format(
    "jalbounds fit",
    1,
    (
        Schema(KeptModel, {"basis": "basis", "model": "model"}),
        Schema(
            Predictor,
            {
                "name": "name",
                "task": "task",
                "predictions": "predictions",
                "digest": "digest",
                "learned": "learned",
                "left_out_error": "left_out_error",
                "doubted": "doubted",
                "probabilities": "probabilities",
            },
        ),
        *MODEL_SCHEMAS,
    ),
)


def basis_of(study: Study) -> str:
    """A digest of all that the loop's own model is trained on."""
    given = study.training_labels.tolist(), study.task, study.record.max_loss, study.encoding.names
    return digest(study.features.values, study.features.used, study.in_pool, *given)


def own_model(study: Study) -> Predictor | None:
    """The learner's model of the training labels, and of no audit row's label. None without labels.

    A loop keeps it until they change. A file that is missing, damaged or read-only costs only time.
    """
    if not study.for_training.any():
        return None
    path, basis = study.file.beside("fit"), basis_of(study)
    with contextlib.suppress(OSError, ValueError):
        if (kept := read_archive(path, FIT)).basis == basis:
            return kept.model
    model = _trained(study)
    if study.in_loop:
        with contextlib.suppress(OSError, ValueError):
            write_archive(path, KeptModel(basis, model), FIT)
    return model


def known_model(study: Study) -> Predictor | None:
    """`own_model`, unless the same labels gave another one when the loop last said how it stands."""
    model, fit = own_model(study), study.record.fit
    require(
        not (model and fit and fit[0] == basis_of(study) and fit[1] != model.digest),
        f"{study.file.beside('fit')} was lost or damaged, and training again has given another model than "
        "the one that was checked. Put that file back; or run `jalbounds status`, which checks the new model",
    )
    return model


def _trained(study: Study) -> Predictor:
    pool, x, task = study.in_pool, study.features.values, str(study.task)
    targets = as_targets(study.training_labels[pool], int(pool.sum()), task, np.nan)
    model, left_out = fit_model(study.encoding, x if pool.all() else x[pool], targets, 0)
    seen = targets.y[targets.labelled]
    # Clipping to the labels' range keeps every error within a --max-loss that spans it.
    if task == "regression" and (study.record.max_loss or np.inf) >= np.ptp(seen):
        model = model.clipped(float(seen.min()), float(seen.max()))
    predictions = model.named(x)
    # A check belongs to this very model, so no other version or machine can inherit its stop.
    # An audit sheet can change how a class is spelled, and so how the classes sort, but not the model.
    keys = {name: label_key(str(name)) for name in targets.classes}
    identity = digest(model.weights, [keys[name] for name in predictions.tolist()] if keys else predictions)
    estimate = float(left_out.errors.mean()) if len(seen) >= _FEWEST_FOR_ESTIMATE else None
    doubted = tuple(most_doubted(np.flatnonzero(study.for_training), left_out))
    return Predictor(
        f"the loop's model {identity[:8]}", task, predictions, identity, model, estimate, doubted
    )


def given_model(study: Study, source: str) -> Predictor:
    """Predictions from a column of the table, or from a file with one for each of its rows."""
    position: int | None = 0
    if study.table.positions(source) or not Path(source).is_file():
        try:
            table, position = study.table, study.table.find(source)
        except ValueError as error:
            raise ValueError(f"--predictions {source!r} is no file, and {error}") from None
        if position == study.position:
            raise ValueError("--predictions names the target column; give the model's own column")
    elif len((table := read_table(Path(source), "prediction")).names) > 1:
        position = next(
            iter(table.positions("prediction") or table.positions(f"{OWN_PREFIX}prediction")), None
        )
    predictions = None if position is None else labels.label_texts(table, position, study.record.missing)
    classes = class_columns(table, predictions)
    probabilities = read_probabilities(table, classes)
    if predictions is None:
        if probabilities is None or len(classes) < 2:
            raise ValueError(f"{source} has {len(table.names)} columns; name the right one 'prediction'")
        predictions = np.array(list(classes.values()), TEXT)[probabilities.argmax(axis=1)]
    if len(predictions) != len(study.table):
        raise ValueError(
            f"{source} has {len(predictions)} predictions for {len(study.table)} rows; "
            "give a header, then one for each row, in the table's order"
        )
    if table is not study.table and len(table.names) > 1:
        _check_order(study, table)
    if (predictions == "").any():
        raise ValueError(f"{source} has no prediction for row {(predictions == '').argmax()}")
    model = _read_model(study, predictions, table.decimal_mark, source)
    return dataclasses.replace(model, probabilities=probabilities if model.task == "classification" else None)


def _read_model(study: Study, texts: np.ndarray, decimal_mark: str | None, source: str) -> Predictor:
    def locate(text: str) -> str:
        return f"row {(texts == text).argmax()} of {source}"

    numbers = labels.column_numbers(texts, study.task, [decimal_mark], locate)
    task = study.task or str(labels.infer_task(texts, numbers))
    if task == "regression" and np.isnan(numbers).any():
        raise ValueError(f"the labels are quantities, so {source} must hold finite numbers")
    if task == "classification":
        _check_classes(study, texts, source)
    predictions = labels.read_labels(texts, numbers, task, locate).values
    values, codes = distinct(predictions)
    identity = digest(np.array([label_key(_as_text(value)) for value in values], dtype=TEXT)[codes].tolist())
    return Predictor(f"the predictions in {source}", task, predictions, identity)


def _check_order(study: Study, other: Table) -> None:
    """Where a file of predictions repeats the table's identifiers, they must be in the same order."""
    for column in study.columns:
        found = other.positions(column.name)
        if len(found) != 1 or why_left_out(column, study.in_pool) not in ("identifier", "row number"):
            continue
        if fingerprints([read_column(other, found[0])]) != fingerprints([column]):
            raise ValueError(f"{other.path} differs from the table in {column.name!r}; sort them alike")


def _check_classes(study: Study, predictions: np.ndarray, source: str) -> None:
    texts = distinct(predictions)[0]
    classes = {label_key(text) for text in distinct(study.texts[study.labelled])[0]}
    if len(classes) < 2:
        return
    unknown = [text for text in texts if label_key(text) not in classes]
    if len(unknown) == len(texts):
        raise ValueError(
            f"{source} holds values such as {texts[0]!r}, and none is a class such as {min(classes)!r}; "
            "give predicted classes, not probabilities, or pass --task regression"
        )
    if unknown:
        warn(
            f"{source} predicts {unknown[0]!r} for {np.count_nonzero(predictions == unknown[0])} rows, "
            "but no label has that class; if it is another spelling of one, it counts as an error"
        )
