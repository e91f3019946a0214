"""Take returned sheets into the record: all of their answers, or none."""

import dataclasses
import warnings
from collections.abc import Sequence
from pathlib import Path

from jalbounds.loop.sheets import read_sheet
from jalbounds.loop.study import Study
from jalbounds.tables.cells import PLACEHOLDERS, class_key
from jalbounds.tables.labels import all_numbers, same_label


@dataclasses.dataclass
class Receipt:
    """How many answers of each kind the sheets held."""

    new: int = 0
    repeated: int = 0
    replaced: int = 0
    skipped: int = 0

    def __str__(self) -> str:
        extras = {"already on record": self.repeated, "replaced": self.replaced, "skipped": self.skipped}
        more = "".join(f", {count} {what}" for what, count in extras.items() if count)
        return f"Took {self.new} new label(s){more}."


def take_answers(study: Study, paths: Sequence[Path], *, replace: bool = False) -> Receipt:
    """Record the sheets' labels and skips. A label that differs from the one on record needs `replace`."""
    record, receipt = study.record, Receipt()
    labels, skipped = _merge_sheets(study, paths)
    known = {class_key(text) for text in set(study.texts[study.labelled].tolist())}
    labels = _without_placeholders(labels, known)
    conflicts = [
        row for row in labels if study.labelled[row] and not same_label(study.texts[row], labels[row])
    ]
    if conflicts and not replace:
        row = conflicts[0]
        raise ValueError(
            f"{len(conflicts)} label(s) conflict with those on record: row {row} is {study.texts[row]!r} "
            f"there and {labels[row]!r} in the sheet. Nothing was taken; correct it, or pass --replace"
        )
    record.replaced += [(row, str(study.texts[row])) for row in conflicts]
    receipt.replaced = len(conflicts)
    receipt.new = sum(not study.labelled[row] for row in labels)
    receipt.repeated = len(labels) - receipt.new - receipt.replaced
    record.labels = dict(sorted((record.labels | labels).items()))
    study.refresh()
    newly_skipped = study.still_open(skipped)
    receipt.skipped = len(newly_skipped)
    record.skipped = sorted(row for row in {*record.skipped, *newly_skipped} if not study.labelled[row])
    study.save()
    unseen = sorted({label for label in labels.values() if class_key(label) not in known})
    if known and unseen and (study.labels.dtype == object or record.task == "classification"):
        warnings.warn(
            f"new class(es): {', '.join(map(repr, unseen))}. If one is a typing slip, correct the sheet "
            "and hand it in again with --replace",
            stacklevel=2,
        )
    return receipt


def _merge_sheets(study: Study, paths: Sequence[Path]) -> tuple[dict[int, str], list[int]]:
    labels: dict[int, str] = {}
    skipped = []
    for path in paths:
        answers = read_sheet(study, path)
        if not answers.labels and not answers.skipped:
            warnings.warn(f"{path} has no labels under {study.target!r}; was it saved?", stacklevel=2)
        skipped += answers.skipped
        for row, label in answers.labels.items():
            if not same_label(labels.setdefault(row, label), label):
                raise ValueError(f"row {row} is {label!r} in {path} but {labels[row]!r} in another sheet")
    return labels, skipped


def _without_placeholders(labels: dict[int, str], known: set[str]) -> dict[int, str]:
    """Among numbers, a typed `NA` means that the person could not say."""
    real = [
        text
        for text in {*known, *map(class_key, labels.values())}
        if text in known or text not in PLACEHOLDERS
    ]
    blanks = [row for row, label in labels.items() if class_key(label) not in real]
    if not blanks or not real or not all_numbers(real):
        return labels
    warnings.warn(f"{labels[blanks[0]]!r} is no number, so {len(blanks)} row(s) stay open", stacklevel=2)
    return {row: label for row, label in labels.items() if row not in blanks}
