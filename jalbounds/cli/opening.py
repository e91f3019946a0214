"""Open a table with its loop, and take in what the user states on the command line."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jalbounds.campaign.answers import stated_classes
from jalbounds.campaign.box.loop import has_box_loop
from jalbounds.campaign.scopes import check_scope_change
from jalbounds.campaign.sheets.answers import check_readings
from jalbounds.campaign.sheets.ranges import holds_ranges, why_no_ranges
from jalbounds.campaign.storage.file import RecordFile, locked
from jalbounds.campaign.storage.record import Record
from jalbounds.campaign.table.following import read_columns
from jalbounds.campaign.table.groups import search_again, state_groups
from jalbounds.campaign.table.joining import reopened
from jalbounds.campaign.table.loop import AUDIT_LABEL, Loop
from jalbounds.campaign.table.migration import finish_migration
from jalbounds.campaign.table.predictions import class_columns
from jalbounds.campaign.table.session import why_void
from jalbounds.campaign.table.source import compare_again, state_source
from jalbounds.certify.metrics import Goal, MissRate, metrics_named
from jalbounds.core.checks import require, warn
from jalbounds.core.tasks import CLASSIFICATION, REGRESSION
from jalbounds.data.cells import as_text
from jalbounds.data.files.read import read_table
from jalbounds.data.files.table import Table, name_key


class RangesGiven(ValueError):
    """The file describes a box, and has no rows to label."""


@dataclasses.dataclass(frozen=True)
class Options:
    """Options that a loop remembers. None leaves the record as it is."""

    task: str | None = None
    goal: float | None = None
    max_loss: float | None = None
    tolerance: float | None = None
    distance: str | None = None
    missing: list[str] | None = None
    ignore: Sequence[str] | None = None
    predictions: str | None = None
    """A column of them is ignored: it is no feature, and it may change with the user's model."""
    worksheet: str | None = None
    encoder: str | None = None
    embeddings: str | None = None
    source: str | None = None
    """For these and `predictions`, an empty text takes the loop back to its default."""
    metric: str | None = None
    """From `next` alone, which also certifies any `predictions`. An empty text keeps that on record."""
    positive: str | None = None
    scope: str | None = None
    group: str | None = None
    classes: Sequence[str] | None = None


@contextlib.contextmanager
def changing_loop(
    path: Path, target: str | None, place: Path | None, stated: Options, *, may_begin: bool = False
) -> Iterator[Loop]:
    """`open_loop` for a command that may save: other such commands wait until it has ended."""
    record = _record_path(path, place)
    with locked(record) if may_begin or record.exists() else contextlib.nullcontext():
        yield open_loop(path, target, place, stated, may_begin=may_begin)


def open_loop(
    path: Path, target: str | None, place: Path | None, stated: Options, *, may_begin: bool = False
) -> Loop:
    """Read a table, with its loop if it has one. Nothing is written."""
    if has_box_loop(path, place) and (place or not _record_path(path, None).exists()):
        raise RangesGiven(path)
    file = RecordFile(_record_path(path, place))
    record, old = file.load()
    if place and record is None and not may_begin:
        raise ValueError(f"there is no loop at {place}")
    target = target or (record.target if record else None)
    table = read_table(path, target, worksheet=stated.worksheet or (record.worksheet if record else None))
    if record is None and holds_ranges(table, target, stated.worksheet):
        raise RangesGiven(path)
    if target is None:
        raise ValueError(
            f"{path} has no labelling loop yet; name the column of labels with --target, "
            "and begin one with `jalbounds next`"
        )
    try:
        position = table.find(target)
    except ValueError as error:
        hint = ". If no row has a label yet, add an empty column for them" * (may_begin and record is None)
        raise ValueError(f"{error}{hint}{why_no_ranges(table) if hint else ''}") from None
    if record and table.find(record.target) != position:
        if may_begin or place:
            raise ValueError(
                f"the loop in {file.path} labels {record.target!r}; give {target!r} its own with --loop PATH"
            )
        record = old = None
    in_loop, name = record is not None, table.names[position]
    record = record or Record(name if len(table.positions(name)) == 1 else str(position), len(table))
    were_classes, features_were = record.task == CLASSIFICATION.name, (record.ignored, record.embeddings)
    record = _with_files(_with_metric(_restated(record, stated), stated), stated, table)
    ignore, predictions = list(stated.ignore or ()), stated.predictions
    if predictions and table.positions(predictions):
        beside = class_columns(table, as_text(table.columns[table.find(predictions)]))
        guesses = [table.names[at] for at in (table.find(predictions), *beside)]
        record.hidden = list(dict.fromkeys([*record.hidden, *guesses]))
        ignore += [name for name in guesses if name_key(name) not in record.fingerprints]
    record.ignored = list(dict.fromkeys([*record.ignored, *(table.names[table.find(one)] for one in ignore)]))
    if in_loop:
        loop = reopened(table, record, file, lambda known: finish_migration(known, old) if old else None)
    else:
        loop = Loop(table, read_columns(table, record), record, file, in_loop=False, may_begin=may_begin)
    if stated.source is not None:
        state_source(loop)
    if stated.group is not None:
        state_groups(loop, stated.group)
    elif record.groups and features_were != (record.ignored, record.embeddings):
        search_again(loop)
    if stated.group is not None or features_were != (record.ignored, record.embeddings):
        compare_again(loop)
    if were_classes and loop.has_quantities:
        cells = {row: f"row {row} of the loop's record" for row in record.labels}
        check_readings(loop, record.labels, cells, table.decimal_mark)
    if (stated.goal or stated.max_loss) and not record.metric and (void := why_void(loop, loop.task)):
        raise ValueError(void)
    if unused := np.count_nonzero((loop.exported(AUDIT_LABEL) != "") & ~loop.labelled):
        warn(f"{unused} labels in the column {AUDIT_LABEL!r} are not used until copied into {name!r}")
    return loop


def _record_path(path: Path, place: Path | None) -> Path:
    return place or path.with_name(f"{path.name}.jalbounds.json")


def _restated(record: Record, stated: Options) -> Record:
    changes: dict[str, Any] = {
        "task": stated.task and str(stated.task),
        "goal": stated.goal,
        "scope": stated.scope and str(stated.scope),
        "max_loss": stated.max_loss,
        "distance": stated.distance and str(stated.distance),
        "worksheet": stated.worksheet,
        "missing": stated.missing and [mark.strip() for mark in stated.missing],
    }
    check_scope_change(record.scope, changes["scope"] or record.scope)
    if stated.classes:
        # One list with commas, unless the option is repeated, as it must be for a class with a comma.
        names = stated.classes[0].split(",") if len(stated.classes) == 1 else stated.classes
        require((stated.task or record.task) != REGRESSION.name, "--classes do not go with regression")
        changes |= {
            "classes": stated_classes([one for one in names if one.strip()]),
            "task": CLASSIFICATION.name,
        }
    if stated.max_loss:
        if (stated.task or record.task) == CLASSIFICATION.name:
            raise ValueError("--max-loss is for regression; leave it out, or pass --task regression")
        changes["task"] = REGRESSION.name
    return dataclasses.replace(record, **{key: value for key, value in changes.items() if value})


def _with_metric(record: Record, stated: Options) -> Record:
    """The goal of `next`, and the task that it implies."""
    if (stated.metric is None and record.metric is None) or record.goal is None:
        return record
    metric = str(stated.metric or record.metric or "error")
    # A tolerance and a largest loss exclude each other, and naming another metric drops the tolerance.
    tolerance = stated.tolerance or (record.tolerance if metric == MissRate.name else None)
    max_loss = stated.max_loss if tolerance else record.max_loss
    if stated.tolerance and not (record.tolerance or stated.goal):
        raise ValueError(
            "with --tolerance the goal is the share of rows that may miss it; state a new --goal"
        )
    if metric != (record.metric or metric) and not (stated.goal or stated.tolerance):
        raise ValueError(f"a goal for {record.metric} is none for {metric}; state a new --goal")
    if stated.tolerance and not stated.metric:
        metric = MissRate.name
    kept = record.positive if metrics_named(metric)[0].has_positive else None
    goal = Goal.of(
        metric, record.goal, stated.positive or kept, record.task, max_loss, tolerance
    ).for_a_table(record.scope)
    return dataclasses.replace(
        record,
        metric=goal.metric_name,
        positive=goal.positive,
        task=goal.task,
        max_loss=max_loss,
        tolerance=tolerance,
    )


def _with_files(record: Record, stated: Options, table: Table) -> Record:
    """Files are named from the table's folder, so that they can move together."""

    def relative(name: str) -> str:
        return os.path.relpath(os.path.abspath(name), table.path.parent.resolve()) if name else name

    given, encoder = stated.predictions if stated.metric is not None else None, stated.encoder
    changes: dict[str, Any] = {
        "encoder": os.path.abspath(encoder) if encoder and os.path.isdir(encoder) else encoder,
        "embeddings": stated.embeddings and relative(stated.embeddings),
        "predictions": relative(given) if given and not table.positions(given) else given,
        "source": stated.source and relative(stated.source),
    }
    changes = {key: value or None for key, value in changes.items() if value is not None}
    return dataclasses.replace(record, **changes)
