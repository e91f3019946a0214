"""`jalbounds query`."""

from __future__ import annotations

import contextlib
import dataclasses
import enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from jalbounds.cli import options
from jalbounds.cli.output import emit
from jalbounds.progress import progress

if TYPE_CHECKING:
    from jalbounds.campaign.table.directing import Round
    from jalbounds.campaign.table.loop import Loop

_SHOWN_CLASSES = 20


class Distance(enum.StrEnum):
    euclidean = "euclidean"
    cosine = "cosine"


def query(
    file: options.File,
    target: options.Target = None,
    batch: Annotated[int, typer.Option(help="How many rows to pick.")] = 10,
    sheet: Annotated[
        Path | None,
        typer.Option(help="Write the rows to this .xlsx or .csv to fill in, and keep a loop's record."),
    ] = None,
    goal: options.Goal = None,
    max_loss: options.MaxLoss = None,
    aside: Annotated[
        int | None,
        typer.Option(
            "--set-aside",
            min=0,
            help="Rows that a new loop keeps for audits. By default a fifth, up to 300, if none has a label.",
        ),
    ] = None,
    random: Annotated[
        bool, typer.Option("--random", help="Draw the first batch at random, for the 'sampled' bounds.")
    ] = False,
    distance: Annotated[
        Distance | None,
        typer.Option(
            "--distance", "--metric", help="Between rows; by default euclidean. A loop remembers it."
        ),
    ] = None,
    group: options.Group = None,
    source: options.Source = None,
    task: options.Task = None,
    missing: options.Missing = None,
    ignore: options.Ignore = None,
    worksheet: options.Worksheet = None,
    seed: options.FreshSeed = None,
    record: options.RecordPath = None,
    as_json: options.Json = False,
) -> None:
    """Pick the next rows to label. Without --sheet, nothing is written."""
    from jalbounds.campaign.sheets.sheet import issue_sheet, replaceable_sheet
    from jalbounds.campaign.table.directing import begin_by_hand, pick_round, random_round
    from jalbounds.cli.opening import Options, changing_loop, open_loop

    if sheet is None and (goal is not None or aside is not None):
        raise ValueError("--goal and --set-aside belong to a loop; add --sheet FILE.csv")
    stated = Options(
        task=task,
        goal=goal,
        max_loss=max_loss,
        distance=distance,
        missing=missing,
        ignore=ignore,
        worksheet=worksheet,
        group=group,
        source=source,
    )
    with (
        changing_loop(file, target, record, stated, may_begin=True)
        if sheet
        else contextlib.nullcontext(open_loop(file, target, record, stated))
    ) as loop:
        begins = sheet is not None and not loop.in_loop
        seen = replaceable_sheet(loop, sheet) if sheet else None
        if begins:
            begin_by_hand(loop, aside, seed)
        elif aside is not None and aside != len(loop.record.campaign.held):
            raise ValueError("rows can be set aside only when a loop begins; `jalbounds audit` draws others")
        with progress("Picking rows"):
            picks = random_round(loop, batch, seed) if random else pick_round(loop, batch, seed or 0)
        features = loop.features
        if sheet:
            issue_sheet(loop, sheet, picks.rows, seen)
    picks, labelled = (
        dataclasses.replace(picks, rows=loop.named(picks.rows)),
        loop.labelled[loop.table.file_order],
    )
    fields = {"rows": picks.rows, "scores": picks.scores, "task": loop.task, "target": loop.target}
    emit(
        as_json,
        fields | {"columns": features.to_dict()},
        f"Target: {loop.target}, labelled in {labelled.sum()} of {len(labelled)} rows\n{features}",
        "" if loop.has_quantities else _classes(loop),
        _listing(picks),
        sheet and _instructions(loop, sheet, begins),
    )


def _classes(loop: Loop) -> str:
    """The rarest classes, among which a typing slip would stand."""
    counts = [f"{name} ({count})" for name, count in loop.class_counts.items()]
    more = f"{len(counts) - _SHOWN_CLASSES} commoner ones, " if len(counts) > _SHOWN_CLASSES else ""
    return f"Classes so far: {more}{', '.join(counts[-_SHOWN_CLASSES:])}" if counts else ""


def _listing(picks: Round) -> str:
    carried = f"; the first {picks.carried_over} are still open from before" if picks.carried_over else ""
    lines = [f"Label these next (data rows, counted from 0{carried}):", f"{'row':>9}  score"]
    for row, score in zip(picks.rows, picks.scores, strict=True):
        lines.append(f"{row:>9}" + ("" if score is None else f"  {score:.3g}"))
    return "\n".join(lines)


def _instructions(loop: Loop, sheet: Path, begins: bool) -> str:
    from jalbounds.campaign.report.advice import on_groups
    from jalbounds.campaign.sheets.sheet import SKIP

    aside = f", with {loop.withheld.sum()} rows set aside for audits" if loop.withheld.any() else ""
    start = f"Began a loop in {loop.file.path}{aside}.\n"
    if begins and (sentence := on_groups(loop.groups)):
        start += f"{sentence}\n"
    return (start if begins else "") + (
        f"Wrote {sheet}. Fill in its column {loop.target!r} (or put x under {SKIP}), "
        "then hand it in with `jalbounds label`."
    )
