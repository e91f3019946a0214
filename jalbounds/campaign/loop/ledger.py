"""The labels of a table's own column and of its loop's record, as one column."""

import collections
import functools
from collections.abc import Mapping

import numpy as np

from jalbounds.campaign.storage.record import Record
from jalbounds.core.checks import require, warn
from jalbounds.data.cells import TEXT, distinct
from jalbounds.data.files.table import Table
from jalbounds.data.labels import texts as labels
from jalbounds.data.labels.classes import class_name, label_key
from jalbounds.data.labels.quantities import Locate, number_text, parse_quantity
from jalbounds.data.labels.tags import several_classes, several_classes_message, without_list
from jalbounds.data.labels.texts import without_marks


class Ledger:
    """It follows the record: `read` again after changing that."""

    def __init__(self, table: Table, position: int, record: Record) -> None:
        self._record, self._column = record, f"column {table.names[position]!r} of {table.path}"
        # A loop that has begun goes by the rows as they were read, so it must still open.
        if not record.fingerprints:
            table.check_whole()
        self.given = labels.table_labels(table, position, record.task, record.missing)
        """The labels in the table's own target column."""
        self._plain = functools.partial(without_list, bare=labels.holds_lists(table, position))
        self._has_tags = bool(record.fingerprints)
        """Whether labels that name several classes may be in the loop already."""
        self._unlist_campaign()
        self._numbers = labels.column_numbers(
            self.given,
            record.task,
            [table.decimal_mark],
            lambda text: f"row {(self.given == text).argmax()} in {self._column}",
            # Format 1 let the table's other columns settle `1,234`, and its loops must still open.
            thousands=True if record.inherited else None,
        )
        self.suspect = labels.suspected_mark(self.given, record.task) if record.missing is None else None
        """A label that may be meant as the mark for none."""
        if self.suspect:
            count = np.count_nonzero(self.given == self.suspect)
            warn(f"{self.suspect!r} counts as a label, in {count} rows of {self._column}{self.hint()}")

    def hint(self) -> str:
        """For a message about a column with no gaps: how to mark a row as not labelled."""
        if self.suspect:
            return f'; if {self.suspect} means no label, pass --missing {self.suspect}, else --missing ""'
        mark = "-1" if "-1" in distinct(self.given)[0] else "NA"
        usual = f"; an empty target cell marks a row as not labelled, or a value as in --missing {mark}"
        return usual if self.given.all() else ""

    def read(self, in_audit: np.ndarray, origins: Mapping[int, str]) -> tuple[np.ndarray, labels.Labels]:
        """Each row's label as it was typed, and what the labels mean."""
        record, texts, numbers = self._record, self.given.copy(), self._numbers.copy()
        typed = without_marks(map(self._plain, record.labels.values()), record.missing)
        answers = {row: text for row, text in zip(record.labels, typed, strict=True) if text}
        rows = list(answers)
        texts[rows] = np.array(list(answers.values()), dtype=TEXT)
        numbers[rows] = labels.column_numbers(texts[rows], record.task, None, str)

        def locate(text: str) -> str:
            row = int((texts == text).argmax())
            stored = f"row {row} of the loop's record" if row in rows else f"row {row} in {self._column}"
            return origins.get(row, stored)

        task = record.task or self._infer_task(texts, numbers, in_audit)
        if conflicts := [
            f"row {row} is {self.given[row]!r} in the table but {texts[row]!r} in a sheet"
            for row in rows
            if self.given[row] and not self._agree(row, self._given_label(row, task), task)
        ]:
            raise ValueError(
                f"{len(conflicts)} label(s) conflict with {self._column}; make the two agree, or empty the "
                f"table's cell:{labels.screenful(conflicts)}"
            )
        if task == "classification":
            self._restore_spellings(texts)
        self._check_tags(texts if task != "regression" else texts[:0], locate)
        tidied = {record.labels.get(row, "") for row in self.tidied}
        return texts, labels.read_labels(texts, numbers, task, locate, any_unit=tidied)

    def holds(self, row: int, text: str, task: str | None) -> bool:
        """Whether `text` says what the row's label says."""
        if row in self._record.labels:
            return self._agree(row, text, task)
        return labels.same_label(self._given_label(row, task), self._plain(text), task)

    @property
    def tidied(self) -> list[int]:
        """The rows whose labels format 1 stored as plain numbers: `1` for `01`, or `2.5` for `2,5 kg`."""
        return self._record.inherited.tidied if self._record.inherited else []

    def _unlist_campaign(self) -> None:
        """A stored campaign may have `["up"]` and `[]` as classes. Its model and audit then end."""
        if (course := self._record.campaign) is None:
            return
        keys = {*course.first.values(), *(course.appraisal.classes if course.appraisal else ())}
        texts = {key: self._plain(key) for key in keys if isinstance(key, str)}
        if not (renamed := {key: label_key(text) for key, text in texts.items() if text != key}):
            return
        warn(
            f"this loop took lists such as {min(renamed)} for classes, so its model and any stop are "
            "withdrawn; every label is kept"
        )
        course.released, course.trial, course.appraisal = course.released + len(course.audited), None, None
        course.given = [row for row in course.given if self.given[row]]
        first = {
            row: renamed.get(key, key) if isinstance(key, str) else key for row, key in course.first.items()
        }
        course.first = {row: first[row] for row in course.held if first.get(row, "") != ""}

    def _check_tags(self, texts: np.ndarray, locate: Locate) -> None:
        """Refuse labels that name several classes, but never shut a loop that holds some."""
        found = several_classes(filter(None, distinct(texts)[0]))
        if found:
            message = several_classes_message(found, locate(found))
            require(self._has_tags, message)
            warn(f"{message}. In this loop it counts as a class of its own")
        self._has_tags = bool(found)

    def _infer_task(self, texts: np.ndarray, numbers: np.ndarray, in_audit: np.ndarray) -> str | None:
        known = texts != ""
        has_words = np.isnan(numbers[known]).any()
        if self._record.max_loss and not has_words:
            return "regression"
        if self._record.measure and known.any() and not has_words:
            # The goal is below 1, or the task would be on record.
            return "regression" if (numbers[known] % 1).any() else "classification"
        # The audit's labels should not shape the model.
        rows = known & ~in_audit if (known & ~in_audit).any() and not has_words else known
        return labels.infer_task(texts[rows], numbers[rows])

    def _given_label(self, row: int, task: str | None) -> str:
        """The table's cell, without thousands separators that only its column explains."""
        quantity = parse_quantity(self.given[row]) if task == "regression" else None
        return number_text(self._numbers[row]) + quantity.unit if quantity else str(self.given[row])

    def _agree(self, row: int, text: str, task: str | None) -> bool:
        stored, text = self._plain(self._record.labels[row]), self._plain(text)
        return labels.same_label(stored, text, task) or (row in self.tidied and _tidy(text) == stored)

    def _restore_spellings(self, texts: np.ndarray) -> None:
        """A tidied class takes the spelling of the one class that tidies to it."""
        if not self.tidied:
            return
        spellings = collections.defaultdict(set)
        for text in distinct(np.append(self.given, np.delete(texts, self.tidied)))[0]:
            spellings[_tidy(text)].add(class_name(text))
        for row in self.tidied:
            if texts[row] and len(spellings[texts[row]]) == 1:
                (texts[row],) = spellings[texts[row]]


def _tidy(text: str) -> str:
    quantity = parse_quantity(text)
    return number_text(quantity.value) if quantity else text
