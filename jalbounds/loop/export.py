"""Write a copy of the table with the loop's labels on their rows."""

import itertools
from pathlib import Path

import numpy as np

from jalbounds.loop.study import AUDIT_LABEL, OWN_PREFIX, Study
from jalbounds.tables.cells import TEXT, as_text
from jalbounds.tables.write import write_csv

_BLOCK_ROWS = 1_000


def export(study: Study, path: Path, predictions: np.ndarray | None) -> None:
    """Audit labels get their own column, so that training on the target column leaves the audit valid."""
    table, record = study.table, study.record
    picked = np.where(study.labelled, "unknown", "").astype(TEXT)
    for batch in record.batches:
        picked[batch.rows] = batch.design
    picked[record.skipped] = "skipped"
    picked[study.in_audit] = "audit"
    labels = np.where(study.given != "", as_text(table.columns[study.position]), study.texts)
    if table.separator == ";" and table.decimal_mark == "," and study.labels.dtype != object:
        labels = np.strings.replace(study.texts, ".", ",")
    columns = [
        (
            name,
            np.where(study.in_audit, "", labels) if position == study.position else table.columns[position],
        )
        for position, name in enumerate(table.names)
        if position == study.position or not name.startswith(OWN_PREFIX)
    ]
    columns += [
        (f"{OWN_PREFIX}picked", picked),
        (AUDIT_LABEL, np.where(study.in_audit & study.labelled, labels, study.earlier_audit_labels)),
    ]
    if predictions is not None:
        columns.append((f"{OWN_PREFIX}prediction", predictions))
    blocks = (
        zip(*(as_text(cells[start : start + _BLOCK_ROWS]).tolist() for _, cells in columns), strict=True)
        for start in range(0, len(table), _BLOCK_ROWS)
    )
    rows = itertools.chain([tuple(name for name, _ in columns)], itertools.chain.from_iterable(blocks))
    write_csv(path, rows, table.separator)
