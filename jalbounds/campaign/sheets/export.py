"""Write a copy of a table with labels and predictions on its rows."""

import itertools
from pathlib import Path

import numpy as np

from jalbounds.api.learner.model import LearnedModel
from jalbounds.campaign.models import Predictor
from jalbounds.campaign.table.loop import AUDIT_LABEL, CHECKS, PICKED, Loop
from jalbounds.data.cells import TEXT, as_text, distinct
from jalbounds.data.features.columns import OWN_PREFIX
from jalbounds.data.files.table import Table
from jalbounds.data.files.write import check_csv_path, write_csv
from jalbounds.data.groups.search import GROUP
from jalbounds.data.labels.rules import rule_for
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
    added = [
        (PREDICTION, _predicted(model.task, model.named(x), table)),
        (CONFIDENCE, _confidence(model, x, table)),
    ]
    added += [(ODD, marks)] if (marks != "").any() else []
    write_columns(path, kept + added, table.separator)


def export(loop: Loop, path: Path, model: Predictor | None) -> None:
    """Audit labels get their own column, so that training on the target column leaves the audit valid."""
    table, record, withheld, every = loop.table, loop.record, loop.withheld, np.arange(len(loop.table))
    earlier = loop.exported(PICKED)
    picked = np.where(loop.labelled & (earlier == ""), "unknown", earlier).astype(TEXT)
    picked[loop.picked] = "adaptive"
    for batch in record.batches:
        picked[batch.rows] = batch.design
    picked[record.skipped] = "skipped"
    picked[withheld] = "audit"
    labels = _labels(loop)
    own = {loop.position: np.where(withheld, "", labels)}
    kept = [at for at, name in enumerate(table.names) if at in own or not name.startswith(OWN_PREFIX)]
    columns = [(table.names[at], own.get(at, table.columns[at])) for at in kept]
    audited = np.where(withheld & loop.labelled, labels, loop.exported(AUDIT_LABEL))
    columns += [(PICKED, picked), (AUDIT_LABEL, audited)]
    if model is not None:
        columns.append(
            (PREDICTION, predictions := _predicted(record.campaign.goal.task, model.predict(every), table))
        )
    if record.checks:
        columns.append((CHECKS, np.full(len(table), record.checks)))
    if loop.groups:
        columns.append((GROUP, loop.groups.codes))
    if model is not None:
        confidence = (
            _numbers(model.probabilities(every).max(axis=1), table)
            if model.probabilities
            else np.full(len(table), "")
        )
        if model.model:
            confidence = _confidence(model.model, loop.features.values, table)
        columns += [(CONFIDENCE, confidence), (EITHER, np.where(loop.labelled, labels, predictions))]
    write_columns(path, columns, table.separator)


def _confidence(model: LearnedModel, x: np.ndarray, table: Table) -> np.ndarray:
    """The predicted class's probability, or a quantity's standard deviation."""
    return _numbers(model.probabilities(x).max(axis=1) if model.classes else model.deviations(x), table)


def _numbers(values: np.ndarray, table: Table) -> np.ndarray:
    """With the table's decimal mark: a file with two marks would have its other columns read otherwise."""
    return np.array([f"{value:.4g}".replace(".", table.decimal_mark or ".") for value in values], TEXT)


def _predicted(task: str | None, predictions: np.ndarray, table: Table) -> np.ndarray:
    rule = rule_for(task)
    texts, codes = distinct(rule.texts(predictions))
    return np.array([rule.with_mark(text, table.decimal_mark) for text in texts], TEXT)[codes]


def write_columns(path: Path, columns: list[tuple[str, np.ndarray]], separator: str) -> None:
    blocks = (
        zip(*(as_text(cells[start : start + _BLOCK_ROWS]).tolist() for _, cells in columns), strict=True)
        for start in range(0, len(columns[0][1]), _BLOCK_ROWS)
    )
    rows = itertools.chain([tuple(name for name, _ in columns)], itertools.chain.from_iterable(blocks))
    write_csv(path, rows, separator, seen=None)


def _labels(loop: Loop) -> np.ndarray:
    """As they were typed, but with one decimal mark, so that the export has only one reading."""
    given = loop.column.given
    cells = given if holds_lists(loop.table, loop.position) else as_text(loop.table.columns[loop.position])
    labels = np.where(given != "", cells, loop.texts)
    for row in np.flatnonzero((given == "") & loop.labelled):
        labels[row] = loop.rule.with_mark(str(labels[row]), loop.table.decimal_mark)
    return labels
