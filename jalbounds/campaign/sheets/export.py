"""Write a copy of a table with labels and predictions on its rows."""

import itertools
from pathlib import Path

import numpy as np

from jalbounds.api.learner.model import LearnedModel
from jalbounds.campaign.finishing.filling import model_confidence, model_labels
from jalbounds.campaign.sheets.workbook import write_table_workbook
from jalbounds.campaign.snapshot import Snapshot
from jalbounds.campaign.table.loop import AUDIT_LABEL, CHECKS, PICKED, Loop
from jalbounds.data.cells import TEXT, as_text, distinct
from jalbounds.data.features.columns import OWN_PREFIX
from jalbounds.data.files.table import Table
from jalbounds.data.files.write import check_csv_path, write_csv
from jalbounds.data.groups.search import GROUP
from jalbounds.data.labels.rules import rule_for
from jalbounds.data.labels.texts import holds_lists

PREDICTION, CONFIDENCE, EITHER, BY, ODD = (
    OWN_PREFIX + name for name in ("prediction", "confidence", "label_or_prediction", "labelled_by", "odd")
)

_BLOCK_ROWS = 1_000


def check_new_path(path: Path) -> None:
    check_csv_path(path, ".xlsx")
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
    said = model.named(x)
    added = [
        (PREDICTION, _predicted(model.task, said, table)),
        (CONFIDENCE, _numbers(_confidence(model, x, said), table)),
    ]
    added += [(ODD, marks)] if (marks != "").any() else []
    write_columns(path, kept + added, table)


def export(loop: Loop, path: Path, now: Snapshot) -> None:
    """Audit labels get their own column, so that training on the target column leaves the audit valid."""
    table, record, withheld, model = loop.table, loop.record, loop.withheld, now.shown.model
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
        said = model_labels(now)
        columns.append((PREDICTION, predictions := _predicted(record.campaign.goal.task, said, table)))
    if record.checks:
        columns.append((CHECKS, np.full(len(table), record.checks)))
    if loop.groups:
        columns.append((GROUP, loop.groups.codes))
    if model is not None:
        columns += [
            (CONFIDENCE, _numbers(model_confidence(now, said), table)),
            (EITHER, np.where(loop.labelled, labels, predictions)),
            (BY, np.where(loop.labelled, "person", "model")),
        ]
    write_columns(path, [(name, cells[table.file_order]) for name, cells in columns], table)


def _confidence(model: LearnedModel, x: np.ndarray, said: np.ndarray) -> np.ndarray:
    """The predicted class's probability, or a quantity's standard deviation."""
    if not model.classes:
        return model.deviations(x)
    return (model.probabilities(x) * (said[:, None] == np.array(model.classes, object)[None, :])).sum(axis=1)


def _numbers(values: np.ndarray, table: Table) -> np.ndarray:
    """With the table's decimal mark: a file with two marks would have its other columns read otherwise."""
    texts = ("" if np.isnan(value) else f"{value:.4g}" for value in values)
    return np.array([text.replace(".", table.decimal_mark or ".") for text in texts], TEXT)


def _predicted(task: str | None, predictions: np.ndarray, table: Table) -> np.ndarray:
    rule = rule_for(task)
    texts, codes = distinct(rule.texts(predictions))
    return np.array([rule.with_mark(text, table.decimal_mark) for text in texts], TEXT)[codes]


def write_columns(path: Path, columns: list[tuple[str, np.ndarray]], table: Table) -> None:
    """In the style of the `table` that they come from."""
    if path.suffix.lower() == ".xlsx":
        return write_table_workbook(path, columns, table.decimal_mark)
    blocks = (
        zip(*(as_text(cells[start : start + _BLOCK_ROWS]).tolist() for _, cells in columns), strict=True)
        for start in range(0, len(columns[0][1]), _BLOCK_ROWS)
    )
    rows = itertools.chain([tuple(name for name, _ in columns)], itertools.chain.from_iterable(blocks))
    return write_csv(path, rows, table.separator, seen=None)


def _labels(loop: Loop) -> np.ndarray:
    """As they were typed, but with one decimal mark, so that the export has only one reading."""
    given = loop.column.given
    cells = given if holds_lists(loop.table, loop.position) else as_text(loop.table.columns[loop.position])
    labels = np.where(given != "", cells, loop.texts)
    for row in np.flatnonzero((given == "") & loop.labelled):
        labels[row] = loop.rule.with_mark(str(labels[row]), loop.table.decimal_mark)
    return labels
