"""A table together with its loop's record: which rows have labels, and what each may be used for."""

import collections
import functools
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from jalbounds.campaign.loop.ledger import Ledger
from jalbounds.campaign.storage.file import RecordFile
from jalbounds.campaign.storage.fingerprint import changed_column, fingerprints, sketches
from jalbounds.campaign.storage.record import Record, StoredGroups
from jalbounds.campaign.storage.texts import TextCache, stored_codes
from jalbounds.core.checks import warn
from jalbounds.data.cells import TEXT, as_text
from jalbounds.data.features.codes import Features, encode
from jalbounds.data.features.columns import OWN_PREFIX, Column, read_column
from jalbounds.data.features.embeddings import read_embeddings
from jalbounds.data.features.encoding import Encoding
from jalbounds.data.files.table import Table, name_key
from jalbounds.data.groups.partition import Groups
from jalbounds.data.groups.search import GROUP, find_in_columns

AUDIT_LABEL, PICKED, CHECKS = (OWN_PREFIX + name for name in ("audit_label", "picked", "checks"))


class Study:
    """Without a loop, the record is blank and stays in memory until `save`."""

    def __init__(
        self, table: Table, record: Record, file: RecordFile, *, in_loop: bool, may_begin: bool = False
    ) -> None:
        self.table, self.record, self.file, self.in_loop = table, record, file, in_loop
        self._may_write = in_loop or may_begin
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
        self.ledger = Ledger(table, self.position, record)
        self.refresh()

    def _check_unchanged(self) -> None:
        record, ignored = self.record, set(map(name_key, self.record.ignored))
        expected = {name: value for name, value in record.fingerprints.items() if name not in ignored}
        change = (
            changed_column(expected, record.sketches, self.columns)
            if record.rows == len(self.table)
            else f"it had {record.rows} rows and now has {len(self.table)}"
        )
        if change:
            raise ValueError(
                f"{self.table.path} has changed since its loop began: {change}. The labels are safe in "
                f"{self.file.path}. They go by row number, so first undo the change or restore a copy. "
                "To edit the table after that, run `jalbounds export` and begin a new loop on the export"
            )

    def refresh(self, origins: Mapping[int, str] | None = None) -> None:
        """Read the labels again after changing them. `origins` names the cells that new ones came from."""
        self.texts, labels = self.ledger.read(self.in_audit, origins or {})
        self.labelled = self.texts != ""
        self.task, self.labels = labels.task, labels.values

    def mask(self, rows: Sequence[int]) -> np.ndarray:
        mask = np.zeros(len(self.table), bool)
        mask[list(rows)] = True
        return mask

    @functools.cached_property
    def groups(self) -> Groups:
        """Those on record. If there are none yet, they are searched for and put there."""
        if self.record.groups is None:
            found = self.search_groups()
            self.record.groups = StoredGroups.of(found.found_late() if self.record.campaign else found)
        return self.record.groups.read(len(self.table))

    def search_groups(self) -> Groups:
        """An identifier counts even if it is ignored as a feature. An export carries its loop's groups."""
        others = [at for at in self._ignored if self.table.names[at] not in self.record.hidden]
        columns = [read_column(self.table, at) for at in sorted([*others, *self.table.positions(GROUP)])]
        return find_in_columns([*self._own_columns, *self._embedding], len(self.table), columns)

    def set_groups(self, groups: Groups) -> None:
        self.record.groups = StoredGroups.of(groups)
        for name in ("groups", "features"):
            vars(self).pop(name, None)
        self.refresh()

    @property
    def in_audit(self) -> np.ndarray:
        """The audit's rows, and all others in their groups."""
        course, audit = self.record.campaign, self.record.audit
        if course:
            return self.groups.kept_with(course.held)
        return (
            self.groups.kept_with(audit.rows)
            if audit and audit.by_group
            else self.mask(audit.rows if audit else [])
        )

    @property
    def in_pool(self) -> np.ndarray:
        """All rows except those set aside at the start, of which not even the features may be used."""
        audit = self.record.audit
        return (
            ~self.in_audit
            if self.record.campaign or (audit and audit.kind == "set-aside")
            else ~self.mask([])
        )

    @property
    def for_training(self) -> np.ndarray:
        return self.labelled & ~self.in_audit

    @property
    def training_labels(self) -> np.ndarray:
        labels = self.labels.copy()
        labels[self.in_audit] = None
        return labels

    def exported(self, name: str) -> np.ndarray:
        """A column that `export` added when it wrote this table; empty texts if there is none."""
        found = self.table.positions(name)
        return as_text(self.table.columns[found[0]]) if found else np.zeros(len(self.table), TEXT)

    @functools.cached_property
    def exported_checks(self) -> int:
        """The checks of the loop that this table was exported from. Their shares of δ stay spent."""
        counts = [int(one[0]) for text in set(self.exported(CHECKS)) if (one := re.match(r"\d{1,6}", text))]
        return max([*counts, int((self.exported(AUDIT_LABEL) != "").any())])

    @property
    def checks(self) -> int:
        """A campaign that began after k checks has spent the shares of k + 1 more."""
        earlier, course = self.exported_checks + len(self.record.checks), self.record.campaign
        return 2 * earlier + 1 if course and (course.trial or course.released) else earlier

    @property
    def class_counts(self) -> dict[str, int]:
        """How many training labels each class has, the commonest first."""
        return dict(collections.Counter(self.labels[self.for_training].tolist()).most_common())

    @property
    def picked(self) -> list[int]:
        """Every row that a batch asked for, in order, with repeats."""
        rows, course = self.record.draws.rows.tolist(), self.record.campaign
        if course is None:
            return rows
        held = set(course.held)
        return [row for row in rows + course.asked if row not in held]

    @property
    def used(self) -> np.ndarray:
        """The rows that a new audit cannot draw."""
        return self.labelled | self.mask(self.picked + self.record.skipped)

    def still_open(self, rows: Sequence[int]) -> list[int]:
        """Those of `rows` that are neither labelled nor skipped, in order and once each."""
        skipped = set(self.record.skipped)
        return [row for row in dict.fromkeys(rows) if not self.labelled[row] and row not in skipped]

    @property
    def design(self) -> str | None:
        """How the training rows were picked; None if that is unknown."""
        if self.record.campaign:
            return "adaptive" if self.picked else None
        draws = self.record.draws
        # The choice of which rows to leave blank or skip may depend on labels.
        complete = len(draws.rows) and np.array_equal(self.for_training, draws.counts > 0)
        same_pool = not any(audit.kind == "set-aside" for audit in self.record.audits[:-1])
        return draws.design if draws.design == "adaptive" or (complete and same_pool) else None

    @functools.cached_property
    def features(self) -> Features:
        """Read this only once any rows have been set aside."""
        record = self.record
        left_out = {self.table.names[position]: "ignored" for position in sorted(self._ignored)}
        grouping = record.groups and record.groups.column
        columns = [column for column in self._own_columns if column.name != grouping]
        used = {column.name for column in columns}
        for name in (column.name for column in self.columns if column.name not in used):
            left_out[name] = "names the groups" if name == grouping else "added after the loop began"
        # Rows that a campaign's audits hand over to training do not change the features.
        rows = ~self.groups.kept_with(record.campaign.reserve) if record.campaign else self.in_pool
        texts, embedding = TextCache(self.file.beside("texts"), record.encoder), self._embedding
        # A model that has been audited keeps its features, even if this version would make others.
        course = record.campaign
        audited = (course.trial or course.certified) if course else record.audit
        kept = stored_codes(self.file.beside("model" if course else "fit")) if audited else ()
        features = encode(columns, rows, left_out, texts.read, embedding, kept)
        if record.encoder and not any(code.text for code in features.codes):
            warn("no column holds free text, so the encoder is not used")
        if self._may_write:
            texts.save()
        return features

    @property
    def _own_columns(self) -> list[Column]:
        """Those that the table had when its loop began."""
        return [
            one for one in self.columns if not self.in_loop or name_key(one.name) in self.record.fingerprints
        ]

    @functools.cached_property
    def _embedding(self) -> list[Column]:
        name = self.record.embeddings
        return read_embeddings(self.find_file(name), len(self.table)) if name else []

    def find_file(self, name: str) -> Path:
        """A file that the record names."""
        return Path(os.path.relpath(self.table.path.parent.resolve() / name))

    @property
    def encoding(self) -> Encoding:
        """What makes `features` of a frame that has the table's columns."""
        names = tuple(entry.name for column in self.columns for entry in column.entries or [column])
        codes = self.features.codes
        names += (
            tuple(code.name for code in codes if code.name not in names) if self.record.embeddings else ()
        )
        return Encoding(len(names), names, codes, balance=self.features.balance)

    def save(self) -> None:
        """Write the record if it has changed. The first time, this begins the loop."""
        record = self.record
        if self.file.holds(record):
            return
        if not self.in_loop:
            record.fingerprints = fingerprints(self.columns)
        if not record.sketches:
            record.sketches = sketches([c for c in self.columns if name_key(c.name) in record.fingerprints])
        try:
            self.file.save(record)
        except ValueError as error:
            hint = "" if self.in_loop else ". Keep the loop's record elsewhere with --loop PATH"
            raise ValueError(f"{error}{hint}") from None
        self.in_loop = True
