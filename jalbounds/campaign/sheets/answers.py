"""Take returned sheets into the record: all of their answers, or none."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from jalbounds.campaign.sheets.sheet import read_sheet
from jalbounds.campaign.sheets.slips import warn_of_new_classes
from jalbounds.campaign.table.loop import Loop
from jalbounds.core.checks import warn
from jalbounds.data.cells import PLACEHOLDERS, TEXT, distinct
from jalbounds.data.labels.classes import label_key
from jalbounds.data.labels.quantities import parse_quantity, settle_marks
from jalbounds.data.labels.rules import rule_for
from jalbounds.data.labels.texts import screenful


@dataclasses.dataclass
class Receipt:
    """How many answers of each kind the sheets held."""

    new: int = 0
    repeated: int = 0
    replaced: int = 0
    skipped: int = 0

    def __str__(self) -> str:
        extras = {"already on record": self.repeated, "replaced": self.replaced, "skipped": self.skipped}
        return took(self.new, "label", extras)


def took(new: int, thing: str, extras: dict[str, int]) -> str:
    """A receipt's sentence. A count of 0 among the `extras` is left out."""
    more = "".join(f", {count} {what}" for what, count in extras.items() if count)
    return f"Took {new} new {thing}(s){more}."


def take_answers(loop: Loop, paths: Sequence[Path], *, replace: bool, other_loop: bool) -> Receipt:
    """Record the sheets' labels and skips. A label that differs from the one on record needs `replace`."""
    record = loop.record
    labels, cells, skipped = _merge_sheets(loop, paths, other_loop)
    known = distinct(loop.texts[loop.labelled])[0]
    if record.missing is None or loop.has_quantities:
        labels = _without_placeholders(loop, labels, known)
    new = [row for row in labels if not loop.labelled[row]]
    conflicts = [r for r in labels if loop.labelled[r] and not loop.column.holds(r, labels[r], loop.rule)]
    if conflicts and not replace:
        lines = [
            f"{loop.table.row_name(r)} is {loop.texts[r]!r} there, and {cells[r]} has {labels[r]!r}"
            for r in conflicts
        ]
        raise ValueError(
            f"{len(conflicts)} label(s) conflict with those on record. Nothing was taken; correct them, or "
            f"pass --replace:{screenful(lines)}"
        )
    record.replaced += [(row, record.labels[row]) for row in new + conflicts if row in record.labels]
    record.labels = dict(sorted((record.labels | labels).items()))
    record.by_value = [row for row in record.by_value if row not in labels]
    vetted = record.labels if loop.has_quantities else labels
    loop.refresh(cells)
    if loop.has_quantities and new + conflicts:
        _check_marks_agree(loop, vetted.values(), cells)
    newly_skipped = loop.still_open(skipped)
    record.skipped = sorted(row for row in {*record.skipped, *newly_skipped} if not loop.labelled[row])
    loop.save()
    if not loop.has_quantities:
        warn_of_new_classes(known, list(labels.values()))
    return Receipt(len(new), len(labels) - len(new) - len(conflicts), len(conflicts), len(newly_skipped))


def check_readings(
    loop: Loop, labels: Mapping[int, str], cells: Mapping[int, str], decimal_mark: str | None
) -> None:
    """Refuse a typed number that has two readings. On record, `2,125` and `2.125` are then both decimals."""
    rule_for(loop.record.task).numbers(
        np.array(list(labels.values()), dtype=TEXT),
        [decimal_mark, _comma_in_use(loop)],
        {text: cells[row] for row, text in labels.items()}.__getitem__,
        thousands=False,
    )


def _check_marks_agree(loop: Loop, vetted: Iterable[str], cells: Mapping[int, str]) -> None:
    """A new label can give one on record a second reading, as `1.250.000` does to `250.000`."""
    typed = {row: text for row, text in loop.record.labels.items() if row not in loop.record.by_value}
    places = {text: cells.get(row, f"row {row} of the loop's record") for row, text in typed.items()}
    quantities = {text: one for text in places if (one := parse_quantity(text))}
    marks = [quantities[text].doubtful for text in vetted if text in quantities]
    settle_marks(quantities, [*marks, _comma_in_use(loop)], places.__getitem__, thousands=False)


def _comma_in_use(loop: Loop) -> str | None:
    on_record = filter(None, map(parse_quantity, loop.record.labels.values()))
    typed = loop.table.decimal_mark is None and any(quantity.mark == "," for quantity in on_record)
    return "," if typed or loop.table.decimal_mark == "," else None


def _merge_sheets(
    loop: Loop, paths: Sequence[Path], other_loop: bool
) -> tuple[dict[int, str], dict[int, str], list[int]]:
    """The labels, the cells that they stand in, and the skips."""
    labels: dict[int, str] = {}
    cells: dict[int, str] = {}
    skipped, conflicts = [], []
    for path in paths:
        answers = read_sheet(loop, path, other_loop=other_loop)
        if not answers.labels and not answers.skipped:
            warn(f"{path} has no labels under {loop.target!r}; was it saved?")
        typed = {row: text for row, text in answers.labels.items() if loop.record.labels.get(row) != text}
        check_readings(loop, typed, answers.cells, answers.decimal_mark)
        skipped += answers.skipped
        cells = answers.cells | cells
        for row, label in answers.labels.items():
            if not loop.rule.same(labels.setdefault(row, label), label):
                conflicts.append(f"{answers.cells[row]} has {label!r}, but another sheet has {labels[row]!r}")
    if conflicts:
        raise ValueError(f"the sheets disagree; correct one of each pair:{screenful(conflicts)}")
    return labels, cells, skipped


def _without_placeholders(loop: Loop, labels: dict[int, str], known: list[str]) -> dict[int, str]:
    """Among numbers, a typed `NA` means that the person could not say."""
    unsure = PLACEHOLDERS - set(map(label_key, known))
    kept = {row: label for row, label in labels.items() if label_key(label) not in unsure}
    real = [*known, *kept.values()]
    if kept == labels or not (real or loop.has_quantities) or not loop.rule.all_numbers(real):
        return labels
    blanks = [label for row, label in labels.items() if row not in kept]
    hint = '; if it is a class, pass --missing ""' * (not loop.has_quantities)
    warn(f"{blanks[0]!r} is no number, so {len(blanks)} row(s) stay open{hint}")
    return kept
