"""Open a table with its loop, and take in what the user states on the command line."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec
import numpy as np

from jalbounds.campaign.answers import stated_classes
from jalbounds.campaign.loop.goals import check_goal
from jalbounds.campaign.loop.grouping import search_again, state_groups
from jalbounds.campaign.loop.probabilities import class_columns
from jalbounds.campaign.loop.study import AUDIT_LABEL, Study
from jalbounds.campaign.sheets.answers import check_readings
from jalbounds.campaign.storage.file import RecordFile, locked
from jalbounds.campaign.storage.record import Record, blank_record
from jalbounds.certify.metrics import SCORES, Goal
from jalbounds.core.checks import require, warn
from jalbounds.data.cells import as_text
from jalbounds.data.files.read import read_table
from jalbounds.data.files.table import Table, name_key


@dataclasses.dataclass(frozen=True)
class Options:
    """Options that a loop remembers. None leaves the record as it is."""

    task: str | None = None
    goal: float | None = None
    max_loss: float | None = None
    metric: str | None = None
    missing: list[str] | None = None
    ignore: Sequence[str] | None = None
    predictions: str | None = None
    """A column of them is ignored: it is no feature, and it may change with the user's model."""
    worksheet: str | None = None
    encoder: str | None = None
    embeddings: str | None = None
    """For these and `predictions`, an empty text takes the loop back to its default."""
    measure: str | None = None
    """From `next` alone. An empty text stands for that on record, or else the error."""
    positive: str | None = None
    certifies_predictions: bool = False
    """Whether `predictions` become the campaign's model."""
    group: str | None = None
    classes: Sequence[str] | None = None


@contextlib.contextmanager
def changing_study(
    path: Path, target: str | None, loop: Path | None, stated: Options, *, may_begin: bool = False
) -> Iterator[Study]:
    """`open_study` for a command that may save: other such commands wait until it has ended."""
    record = _record_path(path, loop)
    with locked(record) if may_begin or record.exists() else contextlib.nullcontext():
        yield open_study(path, target, loop, stated, may_begin=may_begin)


def open_study(
    path: Path, target: str | None, loop: Path | None, stated: Options, *, may_begin: bool = False
) -> Study:
    """Read a table, with its loop if it has one. Nothing is written."""
    file = RecordFile(_record_path(path, loop))
    record = file.load()
    if loop and record is None and not may_begin:
        raise ValueError(f"there is no loop at {loop}")
    target = target or (record.target if record else None)
    table = read_table(path, target, worksheet=stated.worksheet or (record.worksheet if record else None))
    if target is None:
        raise ValueError(
            f"{path} has no labelling loop yet; name the column of labels with --target, "
            "and begin one with `jalbounds next`"
        )
    try:
        position = table.find(target)
    except ValueError as error:
        hint = ". If no row has a label yet, add an empty column for them" * (may_begin and record is None)
        raise ValueError(f"{error}{hint}") from None
    if record and table.find(record.target) != position:
        if may_begin or loop:
            raise ValueError(
                f"the loop in {file.path} labels {record.target!r}; give {target!r} its own with --loop PATH"
            )
        record = None
    in_loop, name = record is not None, table.names[position]
    record = record or blank_record(name if len(table.positions(name)) == 1 else str(position), len(table))
    were_classes, features_were = record.task == "classification", (record.ignored, record.embeddings)
    record = _with_sources(_with_metric(_restated(record, stated), stated), stated, table)
    ignore, predictions = list(stated.ignore or ()), stated.predictions
    if predictions and table.positions(predictions):
        beside = class_columns(table, as_text(table.columns[table.find(predictions)]))
        guesses = [table.names[at] for at in (table.find(predictions), *beside)]
        record.hidden = list(dict.fromkeys([*record.hidden, *guesses]))
        ignore += [name for name in guesses if name_key(name) not in record.fingerprints]
    record.ignored = list(dict.fromkeys([*record.ignored, *(table.names[table.find(one)] for one in ignore)]))
    study = Study(table, record, file, in_loop=in_loop, may_begin=may_begin)
    if stated.group is not None:
        state_groups(study, stated.group)
    elif record.groups and features_were != (record.ignored, record.embeddings):
        search_again(study)
    if were_classes and record.task == "regression":
        cells = {row: f"row {row} of the loop's record" for row in record.labels}
        check_readings(study, record.labels, cells, table.decimal_mark)
    if (stated.goal or stated.max_loss) and not record.measure:
        check_goal(record, study.task)
    if unused := np.count_nonzero((study.exported(AUDIT_LABEL) != "") & ~study.labelled):
        warn(f"{unused} labels in the column {AUDIT_LABEL!r} are not used until copied into {name!r}")
    return study


def _record_path(path: Path, loop: Path | None) -> Path:
    return loop or path.with_name(f"{path.name}.jalbounds.json")


def _restated(record: Record, stated: Options) -> Record:
    changes: dict[str, object] = {
        "task": stated.task and str(stated.task),
        "goal": stated.goal,
        "max_loss": stated.max_loss,
        "metric": stated.metric and str(stated.metric),
        "worksheet": stated.worksheet,
        "missing": stated.missing and [mark.strip() for mark in stated.missing],
    }
    if stated.classes:
        # One list with commas, unless the option is repeated, as it must be for a class with a comma.
        names = stated.classes[0].split(",") if len(stated.classes) == 1 else stated.classes
        require((stated.task or record.task) != "regression", "--classes do not go with regression")
        changes |= {
            "classes": stated_classes([one for one in names if one.strip()]),
            "task": "classification",
        }
    if stated.max_loss:
        if (stated.task or record.task) == "classification":
            raise ValueError("--max-loss is for regression; leave it out, or pass --task regression")
        changes["task"] = "regression"
    return msgspec.structs.replace(record, **{key: value for key, value in changes.items() if value})


def _with_metric(record: Record, stated: Options) -> Record:
    """The goal of `next`, and the task that it implies."""
    if (stated.measure is None and record.measure is None) or record.goal is None:
        return record
    measure = str(stated.measure or record.measure or "error")
    if measure != (record.measure or measure) and not stated.goal:
        raise ValueError(f"a goal for {record.measure} is none for {measure}; state a new --goal")
    kept = record.positive if measure in SCORES else None
    goal = Goal.of(measure, record.goal, stated.positive or kept, record.task, record.max_loss)
    return msgspec.structs.replace(record, measure=goal.metric, positive=goal.positive, task=goal.task)


def _with_sources(record: Record, stated: Options, table: Table) -> Record:
    """Files are named from the table's folder, so that they can move together."""

    def relative(name: str) -> str:
        return os.path.relpath(os.path.abspath(name), table.path.parent.resolve()) if name else name

    source, encoder = stated.predictions if stated.certifies_predictions else None, stated.encoder
    changes = {
        "encoder": os.path.abspath(encoder) if encoder and os.path.isdir(encoder) else encoder,
        "embeddings": stated.embeddings and relative(stated.embeddings),
        "predictions": relative(source) if source and not table.positions(source) else source,
    }
    return msgspec.structs.replace(
        record, **{key: value or None for key, value in changes.items() if value is not None}
    )
