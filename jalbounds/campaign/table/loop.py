"""A table together with its loop's record: which rows have labels, and what each may be used for."""

import collections
import contextlib
import dataclasses
import functools
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jalbounds.api.learner.model import LearnedModel
from jalbounds.api.learner.storage import load
from jalbounds.campaign.models import identity_of
from jalbounds.campaign.population import row_mask
from jalbounds.campaign.storage.file import RecordFile
from jalbounds.campaign.storage.fingerprint import fingerprints, sketches
from jalbounds.campaign.storage.known_rows import KnownRows
from jalbounds.campaign.storage.record import Record, StoredGroups
from jalbounds.campaign.storage.texts import TextCache
from jalbounds.campaign.table.labels import LabelColumn
from jalbounds.core.checks import require, warn
from jalbounds.core.tasks import REGRESSION
from jalbounds.data.cells import TEXT, as_text
from jalbounds.data.digests import digest
from jalbounds.data.features.codes import Features, encode
from jalbounds.data.features.columns import OWN_PREFIX, Column, read_column
from jalbounds.data.features.embeddings import read_embeddings
from jalbounds.data.features.encoding import Encoding
from jalbounds.data.files.table import Table, name_key
from jalbounds.data.groups.partition import Groups
from jalbounds.data.groups.search import GROUP, find_in_columns
from jalbounds.data.labels.rules import LabelRule, rule_for

AUDIT_LABEL, PICKED, CHECKS = (OWN_PREFIX + name for name in ("audit_label", "picked", "checks"))
CURRENT, CERTIFIED = "model", "certified"
"""The files of the campaign's model, and of an earlier one that is certified."""


class Loop:
    """Before a loop has begun, its record is blank and stays in memory until `save`."""

    def __init__(
        self,
        table: Table,
        columns: dict[int, Column],
        record: Record,
        file: RecordFile,
        *,
        in_loop: bool,
        may_begin: bool = False,
    ) -> None:
        """`table` has its rows in the record's order, and `columns` are its `read_columns`."""
        self.table, self.record, self.file, self.in_loop = table, record, file, in_loop
        self._may_write = in_loop or may_begin
        self.position = table.find(record.target)
        self.target = table.names[self.position]
        self._ignored = {position for name in record.ignored for position in table.positions(name)}
        self._every_column = list(columns.values())
        self.columns = [column for position, column in columns.items() if position not in self._ignored]
        self._unsaved: set[str] = set()
        self.column = LabelColumn(table, self.position, record)
        self.refresh()

    def renew_fingerprints(self) -> None:
        """Call it once rows have joined or changed. Sheets that are out stay valid."""
        record, own = self.record, self._own_columns
        record.first_fingerprints = record.first_fingerprints or sorted(record.fingerprints.values())
        record.fingerprints, record.sketches = record.fingerprints | fingerprints(own), sketches(own)

    def check_in_order(self, name: str | Path) -> None:
        """Refuse a second file that goes by the table's order, if that has changed."""
        require(
            self.table.places is None,
            f"{self.table.path} was sorted or has lost rows, so it is not known which of them the rows of "
            f"{name} belong to. Undo that; rows may only be added at the end of both",
        )

    def named(self, rows: Sequence[int]) -> list[int]:
        """Where those of these rows that are in the table stand there now."""
        places = self.table.places
        return list(rows) if places is None else [int(places[row]) for row in rows if places[row] >= 0]

    def refresh(self, origins: Mapping[int, str] | None = None) -> None:
        """Read the labels again after changing them. `origins` names the cells that new ones came from."""
        self.task, self.texts, self.labels = self.column.read(self.withheld, origins or {})
        self.labelled = self.texts != ""

    @property
    def rule(self) -> LabelRule:
        return rule_for(self.task)

    @property
    def has_quantities(self) -> bool:
        return self.rule.task == REGRESSION

    def change(self, **changes: Any) -> None:
        """Set fields of the campaign's state."""
        self.record.campaign = dataclasses.replace(self.record.campaign, **changes)

    @functools.cached_property
    def groups(self) -> Groups:
        """Those on record. If there are none yet, they are searched for and put there."""
        if self.record.groups is None:
            found = self.search_groups()
            self.record.groups = StoredGroups.of(
                found.found_late() if self.record.campaign.reserve.rows else found
            )
        return self.record.groups.read(len(self.table))

    def search_groups(self) -> Groups:
        """An identifier counts even if it is ignored as a feature. An export carries its loop's groups."""
        others = [at for at in self._ignored if self.table.names[at] not in self.record.hidden]
        columns = [read_column(self.table, at) for at in sorted([*others, *self.table.positions(GROUP)])]
        return find_in_columns([*self._own_columns, *self._embedding], len(self.table), columns)

    def set_groups(self, groups: Groups) -> None:
        self.record.groups = StoredGroups.of(groups)
        vars(self).pop("groups", None)
        self.forget_features()
        self.refresh()

    def forget_features(self) -> None:
        """Call it once other rows are set aside."""
        vars(self).pop("features", None)

    @property
    def withheld(self) -> np.ndarray:
        """A mask of the rows whose labels may not train."""
        state = self.record.campaign
        return state.withheld(self.groups) if state.sample.rows else row_mask([], len(self.table))

    @property
    def in_pool(self) -> np.ndarray:
        """All rows except those set aside, of which not even the features may be used."""
        return self._without(self.record.campaign.held)

    def _without(self, rows: list[int]) -> np.ndarray:
        return ~self.groups.kept_with(rows) if rows else np.ones(len(self.table), bool)

    @property
    def for_training(self) -> np.ndarray:
        return self.labelled & ~self.withheld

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
    def class_counts(self) -> dict[str, int]:
        """How many training labels each class has, the commonest first."""
        return dict(collections.Counter(self.labels[self.for_training].tolist()).most_common())

    @property
    def picked(self) -> list[int]:
        """The rows of `query`'s batches, and those that the rule has asked for and that now train."""
        state, withheld = self.record.campaign, self.withheld
        return self.record.draws.rows.tolist() + [
            row for row in state.asked if not (state.by_hand or withheld[row])
        ]

    def still_open(self, rows: Sequence[int]) -> list[int]:
        """Those of `rows` that are neither labelled nor skipped, in order and once each."""
        skipped = {*self.record.skipped, *(self.record.deleted or ())}
        return [row for row in dict.fromkeys(rows) if not self.labelled[row] and row not in skipped]

    @property
    def design(self) -> str | None:
        """How the training rows were picked; None if that is unknown."""
        state, draws = self.record.campaign, self.record.draws
        if not state.by_hand:
            return "adaptive" if self.picked else None
        # The choice of which rows to leave blank or skip may depend on labels.
        complete = len(draws.rows) and np.array_equal(self.for_training, draws.counts > 0)
        same_pool = not state.released and all(
            not one.probability or round(1 / one.probability) == self.in_pool.sum()
            for one in self.record.batches
        )
        return draws.design if draws.design == "adaptive" or (complete and same_pool) else None

    @functools.cached_property
    def models(self) -> dict[str, LearnedModel]:
        """By the kind of their file. One that is missing or damaged is left out."""
        found = {}
        for kind in (CURRENT, CERTIFIED) if self.in_loop else ():
            with contextlib.suppress(OSError, ValueError):
                found[kind] = load(self.file.beside(kind))
        return found

    def keep(self, kind: str, identity: str, *models: LearnedModel | None) -> None:
        """Have `save` write the one of `models` with this identity, unless the file holds it already."""
        if kind not in self.models or identity_of(self.models[kind]) != identity:
            for model in (one for one in models if one and identity_of(one) == identity):
                self.models[kind] = model
                self._unsaved.add(kind)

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
        state, embedding = record.campaign, self._embedding
        rows, texts = self._without(state.reserve.rows), TextCache(self.file.beside("texts"), record.encoder)
        rows[record.first_rows or len(rows) :] = False
        # A model that has been audited keeps its features, even if this version would make others.
        audited = self.models.get(CURRENT) if state.audit or state.certified else None
        kept = audited.encoding.codes if audited else ()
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
        if not (name := self.record.embeddings):
            return []
        self.check_in_order(name)
        return read_embeddings(self.find_file(name), len(self.table))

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
        """Write what has changed. The first time, this begins the loop."""
        record = self.record
        if not self.in_loop:
            record.fingerprints = fingerprints(self.columns)
        if not record.sketches:
            record.sketches = sketches([c for c in self.columns if name_key(c.name) in record.fingerprints])
        # A certified model goes to its own file before the record names it there.
        self._write(CERTIFIED)
        try:
            self._copy_rows()
            self.file.save(record)
        except ValueError as error:
            hint = "" if self.in_loop else ". Keep the loop's record elsewhere with --loop PATH"
            raise ValueError(f"{error}{hint}") from None
        self.in_loop = True
        self._write(CURRENT)

    def _copy_rows(self) -> None:
        record, path = self.record, self.file.beside("rows")
        copied = digest(record.name, sorted(record.fingerprints.items()), self.column.given.tolist())
        if copied != record.copied or not path.exists():
            KnownRows.of(record.name, self._every_column, self.column.given).write(path)
            record.copied = copied

    def _write(self, kind: str) -> None:
        if kind in self._unsaved:
            self.models[kind].save(self.file.beside(kind))
            self._unsaved.remove(kind)
