"""Write a copy of the table with the loop's labels on their rows."""

import itertools
from pathlib import Path

import numpy as np

from jalbounds.loop.study import AUDIT_LABEL, CHECKS, OWN_PREFIX, PICKED, Study
from jalbounds.tables.cells import TEXT, as_text
from jalbounds.tables.quantities import with_mark
from jalbounds.tables.write import write_csv

_BLOCK_ROWS = 1_000


def export(study: Study, path: Path, predictions: np.ndarray | None) -> None:
    """Audit labels get their own column, so that training on the target column leaves the audit valid."""
    table, record = study.table, study.record
    earlier = study.exported(PICKED)
    picked = np.where(study.labelled & (earlier == ""), "unknown", earlier).astype(TEXT)
    for batch in record.batches:
        picked[batch.rows] = batch.design
    picked[record.skipped] = "skipped"
    picked[study.in_audit] = "audit"
    labels = _labels(study)
    own = {study.position: np.where(study.in_audit, "", labels)}
    kept = [at for at, name in enumerate(table.names) if at in own or not name.startswith(OWN_PREFIX)]
    columns = [(table.names[at], own.get(at, table.columns[at])) for at in kept]
    audited = np.where(study.in_audit & study.labelled, labels, study.exported(AUDIT_LABEL))
    columns += [(PICKED, picked), (AUDIT_LABEL, audited)]
    if predictions is not None:
        columns.append((f"{OWN_PREFIX}prediction", predictions))
    if study.checks:
        columns.append((CHECKS, np.full(len(table), study.checks)))
    blocks = (
        zip(*(as_text(cells[start : start + _BLOCK_ROWS]).tolist() for _, cells in columns), strict=True)
        for start in range(0, len(table), _BLOCK_ROWS)
    )
    rows = itertools.chain([tuple(name for name, _ in columns)], itertools.chain.from_iterable(blocks))
    write_csv(path, rows, table.separator, seen=None)


def _labels(study: Study) -> np.ndarray:
    """As they were typed, but with one decimal mark, so that the export has only one reading."""
    given = study.ledger.given
    labels = np.where(given != "", as_text(study.table.columns[study.position]), study.texts)
    if study.task == "regression":
        for row in np.flatnonzero((given == "") & study.labelled):
            labels[row] = with_mark(str(labels[row]), study.table.decimal_mark or ".")
    return labels
