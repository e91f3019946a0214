"""A table together with its loop's record: which rows have labels, and what each may be used for."""

import collections
import functools
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from jalbounds.loop.fingerprint import describe_change, fingerprints
from jalbounds.loop.record import Record, RecordFile
from jalbounds.tables.cells import TEXT, as_text
from jalbounds.tables.columns import Column, read_column
from jalbounds.tables.features import Features, encode
from jalbounds.tables.labels import as_labels, same_label, table_labels
from jalbounds.tables.read import read_table
from jalbounds.tables.table import Table, name_key

OWN_PREFIX = "jalbounds_"
"""Starts the name of every column that we add to a sheet or an export."""

AUDIT_LABEL = f"{OWN_PREFIX}audit_label"


class Study:
    """Without a loop, the record is blank and stays in memory until `save`."""

    def __init__(self, table: Table, record: Record, file: RecordFile, *, in_loop: bool) -> None:
        self.table, self.record, self.file, self.in_loop = table, record, file, in_loop
        self.position = table.find(record.target)
        self.target = table.names[self.position]
        self._ignored = {position for name in record.ignored for position in table.positions(name)}
        self.columns: list[Column] = [
            read_column(table, position)
            for position, name in enumerate(table.names)
            if position != self.position and position not in self._ignored and not name.startswith(OWN_PREFIX)
        ]
        if in_loop:
            self._check_unchanged()
        self.given = table_labels(table, self.position, record.task)
        """The labels in the table's own target column, as tidy text."""
        self.refresh()

    def _check_unchanged(self) -> None:
        ignored = set(map(name_key, self.record.ignored))
        expected = {name: value for name, value in self.record.fingerprints.items() if name not in ignored}
        change = describe_change(expected, fingerprints(self.columns), self.record.rows, len(self.table))
        if change:
            raise ValueError(
                f"{self.table.path} has changed since its loop began: {change}. The labels are safe in "
                f"{self.file.path}. They go by row number, so first undo the change or restore a copy. "
                "To edit the table after that, run `jalbounds export` and begin a new loop on the export"
            )

    def refresh(self) -> None:
        """Merge the record's labels into the table's. Call it after changing them."""
        self.texts = self.given.copy()
        for row, label in self.record.labels.items():
            if self.given[row] and not same_label(self.given[row], label):
                raise ValueError(
                    f"row {row} is {self.given[row]!r} in {self.table.path} but {label!r} in a sheet; "
                    "make the two agree, or empty the table's cell"
                )
            self.texts[row] = label
        self.labelled = self.texts != ""
        self.labels = as_labels(self.texts, self.target, self.record.task)

    def mask(self, rows: Sequence[int]) -> np.ndarray:
        mask = np.zeros(len(self.table), bool)
        mask[list(rows)] = True
        return mask

    @property
    def in_audit(self) -> np.ndarray:
        return self.mask(self.record.audit.rows if self.record.audit else [])

    @property
    def in_pool(self) -> np.ndarray:
        """All rows except those set aside at the start, of which not even the features may be used."""
        audit = self.record.audit
        return ~self.mask(audit.rows if audit and audit.kind == "set-aside" else [])

    @property
    def for_training(self) -> np.ndarray:
        return self.labelled & ~self.in_audit

    @property
    def training_labels(self) -> np.ndarray:
        labels = self.labels.copy()
        labels[self.in_audit] = None
        return labels

    @property
    def earlier_audit_labels(self) -> np.ndarray:
        """The audit labels of the loop that this table was exported from, as they stand in it."""
        found = self.table.positions(AUDIT_LABEL)
        return as_text(self.table.columns[found[0]]) if found else np.zeros(len(self.table), TEXT)

    @property
    def class_counts(self) -> dict[str, int]:
        """How many training labels each class has, the commonest first."""
        return dict(collections.Counter(self.texts[self.for_training].tolist()).most_common())

    @property
    def picked(self) -> list[int]:
        """Every row that a batch asked for, in order, with repeats."""
        return [row for batch in self.record.batches for row in batch.rows]

    def still_open(self, rows: Sequence[int]) -> list[int]:
        """Those of `rows` that are neither labelled nor skipped, in order and once each."""
        skipped = set(self.record.skipped)
        return [row for row in dict.fromkeys(rows) if not self.labelled[row] and row not in skipped]

    @property
    def design(self) -> str | None:
        """How the training rows were picked; None if that is unknown."""
        batches = self.record.batches
        # That a second batch was wanted at all, and its size, may depend on the first one's labels.
        if len(batches) > 1 or any(batch.design == "adaptive" for batch in batches):
            return "adaptive"
        # So may the choice of which rows to leave blank or skip.
        complete = bool(batches) and np.array_equal(self.for_training, self.mask(self.picked))
        same_pool = not any(audit.kind == "set-aside" for audit in self.record.audits[:-1])
        return batches[0].design if complete and same_pool else None

    @functools.cached_property
    def features(self) -> Features:
        """Read this only once any rows have been set aside."""
        left_out = {self.table.names[position]: "ignored" for position in sorted(self._ignored)}
        columns = []
        for column in self.columns:
            if self.in_loop and name_key(column.name) not in self.record.fingerprints:
                left_out[column.name] = "added after the loop began"
            else:
                columns.append(column)
        return encode(columns, self.in_pool, left_out)

    def save(self) -> None:
        """Write the record. The first time, this begins the loop."""
        if not self.in_loop:
            self.record.fingerprints = fingerprints(self.columns)
        try:
            self.file.save(self.record)
        except ValueError as error:
            hint = "" if self.in_loop else ". Keep the loop's record elsewhere with --loop PATH"
            raise ValueError(f"{error}{hint}") from None
        self.in_loop = True


def open_study(
    path: Path,
    target: str | None = None,
    *,
    loop: Path | None = None,
    task: str | None = None,
    ignore: Sequence[str] = (),
    predictions: str | None = None,
    may_begin: bool = False,
) -> Study:
    """Read a table, with its loop if it has one. Nothing is written.

    A column of `predictions` is ignored: it is no feature, and it may change with the user's model.
    """
    file = RecordFile(loop or path.with_name(f"{path.name}.jalbounds.json"))
    if loop and not file.exists and not may_begin:
        raise ValueError(f"there is no loop at {loop}")
    record = file.load()
    target = target or (record.target if record else None)
    table = read_table(path, target)
    if target is None:
        raise ValueError(
            f"{path} has no labelling loop yet; name the column of labels with --target, "
            "and begin one with `jalbounds query --sheet`"
        )
    position = table.find(target)
    if record and table.find(record.target) != position:
        if may_begin or loop:
            raise ValueError(
                f"the loop in {file.path} labels {record.target!r}; give {target!r} its own with --loop PATH"
            )
        record = None
    in_loop = record is not None
    name = table.names[position]
    record = record or Record(name if len(table.positions(name)) == 1 else str(position), len(table))
    record.task = str(task) if task else record.task
    if predictions and table.positions(predictions) and name_key(predictions) not in record.fingerprints:
        ignore = [*ignore, predictions]
    record.ignored = list(
        dict.fromkeys([*record.ignored, *(table.names[table.find(name)] for name in ignore)])
    )
    study = Study(table, record, file, in_loop=in_loop)
    if unused := np.count_nonzero((study.earlier_audit_labels != "") & ~study.labelled):
        warnings.warn(
            f"{unused} labels in the column {AUDIT_LABEL!r} are not used; to train on them, copy them "
            f"into {name!r}",
            stacklevel=2,
        )
    return study
