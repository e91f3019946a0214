"""The labels of a table's own column and of its loop's record, as one column."""

import collections
import functools
from collections.abc import Mapping

import numpy as np

from jalbounds.campaign.storage.record import Record
from jalbounds.core.checks import require, warn
from jalbounds.core.tasks import CLASSIFICATION
from jalbounds.data.cells import TEXT, distinct
from jalbounds.data.files.table import Table
from jalbounds.data.labels.classes import class_name
from jalbounds.data.labels.quantities import Locate, number_text, parse_quantity
from jalbounds.data.labels.rules import LabelRule, infer_task, rule_for
from jalbounds.data.labels.tags import several_classes_message, without_list
from jalbounds.data.labels.texts import holds_lists, screenful, suspected_mark, table_labels, without_marks


class LabelColumn:
    """It follows the record: `read` again after changing that."""

    def __init__(self, table: Table, position: int, record: Record) -> None:
        self._record, self._column = record, f"column {table.names[position]!r} of {table.path}"
        self._row = table.row_name
        # A loop that has begun goes by the rows as they were read, so it must still open.
        if not record.fingerprints:
            table.check_whole()
        self.given = table_labels(table, position, record.task, record.missing)
        """The labels in the table's own target column."""
        self.without_list = functools.partial(without_list, bare=holds_lists(table, position))
        self._has_tags = bool(record.fingerprints)
        """Whether labels that name several classes may be in the loop already."""
        self._numbers = rule_for(record.task).numbers(
            self.given,
            [table.decimal_mark],
            lambda text: f"{self._row(int((self.given == text).argmax()))} in {self._column}",
            thousands=record.thousands,
        )
        self.suspect = suspected_mark(self.given, record.task) if record.missing is None else None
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

    def read(
        self, withheld: np.ndarray, origins: Mapping[int, str]
    ) -> tuple[str | None, np.ndarray, np.ndarray]:
        """The task, each row's label as it was typed, and what each label means."""
        record, texts, numbers = self._record, self.given.copy(), self._numbers.copy()
        typed = without_marks(map(self.without_list, record.labels.values()), record.missing)
        answers = {row: text for row, text in zip(record.labels, typed, strict=True) if text}
        rows = list(answers)
        texts[rows] = np.array(list(answers.values()), dtype=TEXT)
        numbers[rows] = rule_for(record.task).numbers(texts[rows])

        def locate(text: str) -> str:
            row = int((texts == text).argmax())
            stored = (
                f"row {row} of the loop's record" if row in rows else f"{self._row(row)} in {self._column}"
            )
            return origins.get(row, stored)

        task = record.task or self._infer_task(texts, numbers, withheld)
        rule = rule_for(task)
        if conflicts := [
            f"{self._row(row)} is {self.given[row]!r} in the table but {texts[row]!r} in a sheet"
            for row in rows
            if self.given[row] and not self._agree(row, self._given_label(row, rule), rule)
        ]:
            raise ValueError(
                f"{len(conflicts)} label(s) conflict with {self._column}; make the two agree, or empty the "
                f"table's cell:{screenful(conflicts)}"
            )
        if record.by_value and task == CLASSIFICATION.name:
            self._restore_spellings(texts)
        self._check_tags(rule.naming_several(filter(None, distinct(texts)[0])), locate)
        any_unit = {record.labels.get(row, "") for row in record.by_value}
        return task, texts, rule.read(texts, numbers, locate, any_unit=any_unit)

    def holds(self, row: int, text: str, rule: LabelRule) -> bool:
        """Whether `text` says what the row's label says."""
        if row in self._record.labels:
            return self._agree(row, text, rule)
        return rule.same(self._given_label(row, rule), self.without_list(text))

    def _check_tags(self, found: str | None, locate: Locate) -> None:
        """Refuse a label that names several classes, but never shut a loop that holds one."""
        if found:
            message = several_classes_message(found, locate(found))
            require(self._has_tags, message)
            warn(f"{message}. In this loop it counts as a class of its own")
        self._has_tags = bool(found)

    def _infer_task(self, texts: np.ndarray, numbers: np.ndarray, withheld: np.ndarray) -> str | None:
        known = texts != ""
        if not known.any():
            return None
        if self._record.metric and not np.isnan(numbers[known]).any():
            # The goal of `next` is below 1, or the task would be on record.
            return infer_task(numbers[known], whole=CLASSIFICATION).name
        # The audit's labels should not shape the model.
        may_leave_out = (known & ~withheld).any() and not np.isnan(numbers[known]).any()
        rows = known & ~withheld if may_leave_out else known
        return infer_task(numbers[rows], texts[rows]).name

    def _given_label(self, row: int, rule: LabelRule) -> str:
        """The table's cell, without thousands separators that only its column explains."""
        quantity = None if rule.task == CLASSIFICATION else rule.parse(self.given[row])
        return number_text(self._numbers[row]) + quantity.unit if quantity else str(self.given[row])

    def _agree(self, row: int, text: str, rule: LabelRule) -> bool:
        stored, text = self.without_list(self._record.labels[row]), self.without_list(text)
        return rule.same(stored, text) or (row in self._record.by_value and _as_number(text) == stored)

    def _restore_spellings(self, texts: np.ndarray) -> None:
        """A class that is known only as a number takes the spelling of the one class with that value."""
        rows, spellings = self._record.by_value, collections.defaultdict(set)
        for text in distinct(np.append(self.given, np.delete(texts, rows)))[0]:
            spellings[_as_number(text)].add(class_name(text))
        for row in rows:
            if texts[row] and len(spellings[texts[row]]) == 1:
                (texts[row],) = spellings[texts[row]]


def _as_number(text: str) -> str:
    quantity = parse_quantity(text)
    return number_text(quantity.value) if quantity else text
