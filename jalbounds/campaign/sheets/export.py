"""Write a copy of a table with labels and predictions on its rows."""

import itertools
from pathlib import Path

import numpy as np

from jalbounds.api.learner.model import LearnedModel
from jalbounds.campaign.loop.models import Predictor, prediction_texts
from jalbounds.campaign.loop.study import AUDIT_LABEL, CHECKS, PICKED, Study
from jalbounds.data.cells import TEXT, as_text
from jalbounds.data.features.columns import OWN_PREFIX
from jalbounds.data.features.embeddings import read_embeddings
from jalbounds.data.files.table import Table
from jalbounds.data.files.write import check_csv_path, write_csv
from jalbounds.data.groups.search import GROUP
from jalbounds.data.labels.quantities import with_mark
from jalbounds.data.labels.texts import holds_lists

PREDICTION, CONFIDENCE, EITHER, ODD = (
    OWN_PREFIX + name for name in ("prediction", "confidence", "label_or_prediction", "odd")
)

_BLOCK_ROWS = 1_000


def check_new_path(path: Path) -> None:
    check_csv_path(path)
    if path.exists():
        raise ValueError(f"{path} exists; give the output a new name")


def write_predictions(
    path: Path, table: Table, model: LearnedModel, x: np.ndarray, marks: np.ndarray
) -> None:
    """`table`, whose features are `x`, with the model's predictions and any `marks` of odd rows."""
    kept = [
        pair
        for pair in zip(table.names, table.columns, strict=True)
        if pair[0] not in (PREDICTION, CONFIDENCE, ODD)
    ]
    added = [(PREDICTION, prediction_texts(model.named(x))), (CONFIDENCE, _confidence(model, x))]
    added += [(ODD, marks)] if (marks != "").any() else []
    _write(path, kept + added, table.separator)


def export(study: Study, path: Path, model: Predictor | None) -> None:
    """Audit labels get their own column, so that training on the target column leaves the audit valid."""
    table, record = study.table, study.record
    earlier = study.exported(PICKED)
    picked = np.where(study.labelled & (earlier == ""), "unknown", earlier).astype(TEXT)
    for batch in record.batches:
        picked[batch.rows] = batch.design
    if record.campaign:
        picked[np.setdiff1d(study.picked, record.draws.rows).astype(int)] = "adaptive"
    picked[record.skipped] = "skipped"
    picked[study.in_audit] = "audit"
    labels = _labels(study)
    own = {study.position: np.where(study.in_audit, "", labels)}
    kept = [at for at, name in enumerate(table.names) if at in own or not name.startswith(OWN_PREFIX)]
    columns = [(table.names[at], own.get(at, table.columns[at])) for at in kept]
    audited = np.where(study.in_audit & study.labelled, labels, study.exported(AUDIT_LABEL))
    columns += [(PICKED, picked), (AUDIT_LABEL, audited)]
    if model is not None:
        columns.append((PREDICTION, predictions := prediction_texts(model.predictions)))
    if study.checks:
        columns.append((CHECKS, np.full(len(table), study.checks)))
    if study.groups:
        columns.append((GROUP, study.groups.codes))
    if model is not None:
        confidence = (
            np.full(len(table), "") if model.probabilities is None else model.probabilities.max(axis=1)
        )
        if model.learned:
            confidence = _confidence(model.learned, _features_for(model.learned, study))
        if study.task == "regression" and table.decimal_mark == ",":
            predictions = np.strings.replace(predictions, ".", ",")
        columns += [(CONFIDENCE, confidence), (EITHER, np.where(study.labelled, labels, predictions))]
    _write(path, columns, table.separator)


def _features_for(model: LearnedModel, study: Study) -> np.ndarray:
    """A model that was kept from earlier may have other features than the loop has now."""
    if model.encoding.matches(study.encoding):
        return study.features.values
    table, source = study.table, study.record.embeddings
    return model.encoding.of_table(
        table, read_embeddings(study.find_file(source), len(table)) if source else []
    )


def _confidence(model: LearnedModel, x: np.ndarray) -> np.ndarray:
    """The predicted class's probability, or a quantity's standard deviation."""
    found = model.probabilities(x).max(axis=1) if model.classes else model.deviations(x)
    return np.array([f"{value:.4g}" for value in found], TEXT)


def _write(path: Path, columns: list[tuple[str, np.ndarray]], separator: str) -> None:
    blocks = (
        zip(*(as_text(cells[start : start + _BLOCK_ROWS]).tolist() for _, cells in columns), strict=True)
        for start in range(0, len(columns[0][1]), _BLOCK_ROWS)
    )
    rows = itertools.chain([tuple(name for name, _ in columns)], itertools.chain.from_iterable(blocks))
    write_csv(path, rows, separator, seen=None)


def _labels(study: Study) -> np.ndarray:
    """As they were typed, but with one decimal mark, so that the export has only one reading."""
    given = study.ledger.given
    cells = (
        given if holds_lists(study.table, study.position) else as_text(study.table.columns[study.position])
    )
    labels = np.where(given != "", cells, study.texts)
    if study.task == "regression":
        for row in np.flatnonzero((given == "") & study.labelled):
            labels[row] = with_mark(str(labels[row]), study.table.decimal_mark or ".")
    return labels
