"""`jalbounds query`."""

from __future__ import annotations

import contextlib
import enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from jalbounds.cli import options
from jalbounds.cli.output import emit
from jalbounds.progress import progress

if TYPE_CHECKING:
    from jalbounds.campaign.loop.rounds import Round
    from jalbounds.campaign.loop.study import Study

_SHOWN_CLASSES = 20


class Metric(enum.StrEnum):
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
    metric: Annotated[
        Metric | None,
        typer.Option(help="The distance between rows; by default euclidean. A loop remembers it."),
    ] = None,
    group: options.Group = None,
    task: options.Task = None,
    missing: options.Missing = None,
    ignore: options.Ignore = None,
    worksheet: options.Worksheet = None,
    seed: options.FreshSeed = None,
    loop: options.Loop = None,
    as_json: options.Json = False,
) -> None:
    """Pick the next rows to label. Without --sheet, nothing is written."""
    import numpy as np

    from jalbounds.campaign.loop.rounds import next_round, random_round, set_aside
    from jalbounds.campaign.sheets.sheet import issue_sheet, replaceable_sheet
    from jalbounds.cli.opening import Options, changing_study, open_study

    if sheet is None and (goal is not None or aside is not None):
        raise ValueError("--goal and --set-aside belong to a loop; add --sheet FILE.csv")
    stated = Options(
        task=task,
        goal=goal,
        max_loss=max_loss,
        metric=metric,
        missing=missing,
        ignore=ignore,
        worksheet=worksheet,
        group=group,
    )
    with (
        changing_study(file, target, loop, stated, may_begin=True)
        if sheet
        else contextlib.nullcontext(open_study(file, target, loop, stated))
    ) as study:
        begins = sheet is not None and not study.in_loop
        seen = replaceable_sheet(study, sheet) if sheet else None
        if begins:
            set_aside(study, aside, seed)
        elif aside is not None and aside != len(np.unique(study.groups.codes[~study.in_pool])):
            raise ValueError("rows can be set aside only when a loop begins; `jalbounds audit` draws others")
        with progress("Picking rows"):
            picks = (
                random_round(study, batch, seed=seed) if random else next_round(study, batch, seed=seed or 0)
            )
        features = study.features
        if sheet:
            issue_sheet(study, sheet, picks.rows, seen)
    fields = {"rows": picks.rows, "scores": picks.scores, "task": picks.task, "target": study.target}
    emit(
        as_json,
        fields | {"columns": features.to_dict()},
        f"Target: {study.target}, labelled in {study.labelled.sum()} of {len(study.table)} rows\n{features}",
        _classes(study) if picks.task == "classification" else "",
        _listing(picks),
        sheet and _instructions(study, sheet, begins),
    )


def _classes(study: Study) -> str:
    """The rarest classes, among which a typing slip would stand."""
    counts = [f"{name} ({count})" for name, count in study.class_counts.items()]
    more = f"{len(counts) - _SHOWN_CLASSES} commoner ones, " if len(counts) > _SHOWN_CLASSES else ""
    return f"Classes so far: {more}{', '.join(counts[-_SHOWN_CLASSES:])}" if counts else ""


def _listing(picks: Round) -> str:
    carried = f"; the first {picks.carried_over} are still open from before" if picks.carried_over else ""
    lines = [f"Label these next (data rows, counted from 0{carried}):", f"{'row':>9}  score"]
    for row, score in zip(picks.rows, picks.scores, strict=True):
        lines.append(f"{row:>9}" + ("" if score is None else f"  {score:.3g}"))
    return "\n".join(lines)


def _instructions(study: Study, sheet: Path, begins: bool) -> str:
    from jalbounds.campaign.sheets.sheet import SKIP

    aside = f", with {study.in_audit.sum()} rows set aside for audits" if study.in_audit.any() else ""
    start = f"Began a loop in {study.file.path}{aside}.\n"
    if begins and (study.groups.matter or study.groups.column):
        start += f"Here {study.groups}, so an audit takes one row from each group that no model has seen.\n"
    return (start if begins else "") + (
        f"Wrote {sheet}. Fill in its column {study.target!r} (or put x under {SKIP}), "
        "then hand it in with `jalbounds label`."
    )
