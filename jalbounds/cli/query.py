"""`jalbounds query`."""

import enum
from pathlib import Path
from typing import Annotated

import typer

from jalbounds.cli import options
from jalbounds.cli.output import emit
from jalbounds.loop.rounds import Round, next_round, random_round, set_aside
from jalbounds.loop.sheets import SKIP, check_sheet_path, write_sheet
from jalbounds.loop.study import Study, open_study
from jalbounds.progress import progress

_SHOWN_CLASSES = 20


class Metric(enum.StrEnum):
    euclidean = "euclidean"
    cosine = "cosine"


def query(
    file: options.File,
    target: options.Target = None,
    batch: Annotated[int, typer.Option(help="How many rows to pick.")] = 10,
    sheet: Annotated[
        Path | None, typer.Option(help="Write the rows to this .csv to fill in, and keep a loop's record.")
    ] = None,
    goal: options.Goal = None,
    aside: Annotated[
        int | None,
        typer.Option(
            "--set-aside", min=0, help="Rows that a new loop keeps for audits. By default a fifth, up to 300."
        ),
    ] = None,
    random: Annotated[
        bool, typer.Option("--random", help="Draw the first batch at random, for the 'sampled' bounds.")
    ] = False,
    metric: Annotated[Metric, typer.Option(help="The distance between rows.")] = Metric.euclidean,
    task: options.Task = None,
    ignore: options.Ignore = None,
    seed: options.Seed = 0,
    loop: options.Loop = None,
    as_json: options.Json = False,
) -> None:
    """Pick the next rows to label. Without --sheet, nothing is written."""
    if sheet is None and (goal is not None or aside is not None):
        raise ValueError("--goal and --set-aside belong to a loop; add --sheet FILE.csv")
    study = open_study(file, target, loop=loop, task=task, ignore=ignore or (), may_begin=sheet is not None)
    begins = sheet is not None and not study.in_loop
    if sheet is not None:
        check_sheet_path(study, sheet)
        study.record.goal = goal or study.record.goal
    if begins:
        set_aside(study, aside, seed)
    elif aside is not None and aside != (~study.in_pool).sum():
        raise ValueError("rows can be set aside only when a loop begins; `jalbounds audit` can draw others")
    with progress("Picking rows"):
        picks = (
            random_round(study, batch, seed=seed)
            if random
            else next_round(study, batch, seed=seed, metric=metric)
        )
    features = study.features
    if sheet is not None:
        # The record goes first: if the sheet is then lost, a repeat writes the same open rows again.
        study.save()
        write_sheet(study, sheet, picks.rows)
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
    start = f"Began a loop in {study.file.path}, with {study.in_audit.sum()} rows set aside for audits.\n"
    return (start if begins else "") + (
        f"Wrote {sheet}. Fill in its column {study.target!r} (or put x under {SKIP}), "
        "then hand it in with `jalbounds label`."
    )
