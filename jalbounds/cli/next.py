"""`jalbounds next`."""

from __future__ import annotations

import dataclasses
import enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from jalbounds.cli import options
from jalbounds.cli.output import emit
from jalbounds.progress import progress

if TYPE_CHECKING:
    from jalbounds.campaign.loop.standing import Standing
    from jalbounds.campaign.loop.study import Study

_MEASURES = "error", "recall", "precision", "f1", "balanced-error", "mae"
Measure = enum.StrEnum("Measure", {name: name for name in _MEASURES})  # type: ignore[misc]


def next_(
    file: options.File,
    sheet: Annotated[Path, typer.Option(help="The .xlsx or .csv to fill in. Its labels are taken first.")],
    target: options.Target = None,
    goal: Annotated[
        float | None,
        typer.Option(callback=options.positive, help="The error to stay below, or the score to reach."),
    ] = None,
    metric: Annotated[
        Measure | None, typer.Option(case_sensitive=False, help="What the goal is of; by default the error.")
    ] = None,
    positive: Annotated[
        str | None, typer.Option(metavar="CLASS", help="The class to find, for recall, precision and f1.")
    ] = None,
    classes: Annotated[
        list[str] | None,
        typer.Option(
            metavar="A,B,C", help="Every class that can occur, with commas between or by repeating this."
        ),
    ] = None,
    group: options.Group = None,
    batch: Annotated[int, typer.Option(min=1, help="The most rows in a sheet.")] = 20,
    max_loss: options.MaxLoss = None,
    encoder: Annotated[
        str | None,
        typer.Option(metavar="NAME|FOLDER", help="A sentence encoder for text; by default TF-IDF."),
    ] = None,
    embeddings: options.Embeddings = None,
    predictions: Annotated[
        str | None,
        typer.Option(metavar="COLUMN|FILE", help="Certify your own model, from its prediction for each row."),
    ] = None,
    unseen: options.Unseen = False,
    replace: options.Replace = False,
    task: options.Task = None,
    missing: options.Missing = None,
    ignore: options.Ignore = None,
    worksheet: options.Worksheet = None,
    delta: Annotated[
        float | None,
        typer.Option(callback=options.probability, help="The chance of a false bound; by default 0.05."),
    ] = None,
    seed: options.FreshSeed = None,
    loop: options.Loop = None,
    as_json: options.Json = False,
) -> None:
    """Take the sheet's labels, say how things stand, and write the next rows unless the goal is met.

    The loop remembers every option but --sheet, --batch and --replace.
    """
    from jalbounds.campaign.loop.stored_campaign import given_predictions, goal_of
    from jalbounds.campaign.sheets.answers import Receipt, take_answers
    from jalbounds.campaign.sheets.sheet import SKIP, check_sheet_path, issue_sheet, replaceable_sheet
    from jalbounds.cli.opening import Options, changing_study
    from jalbounds.core.checks import require

    stated = Options(task, goal, max_loss, None, missing, ignore, predictions, worksheet, encoder, embeddings)
    stated = dataclasses.replace(
        stated,
        measure=metric or "",
        positive=positive,
        certifies_predictions=True,
        group=group,
        classes=classes,
    )
    with changing_study(file, target, loop, stated, may_begin=True) as study:
        check_sheet_path(study, sheet)
        goal_of(study)
        if unseen:
            given = given_predictions(study)
            require(given is not None, "--unseen speaks of your own model; name it with --predictions")
            study.record.unseen = given.digest if given else None
        course, begins, receipt = study.record.campaign, not study.in_loop, Receipt()
        require(not course or delta in (None, course.delta), "--delta cannot change once `next` has begun")
        if study.in_loop and sheet.exists():
            # Taking labels saves the options too, so those that name other files must prove good first.
            _ = given_predictions(study), (encoder or embeddings) and study.features
            receipt = take_answers(study, [sheet], replace=replace, other_loop=False)
        seen = replaceable_sheet(study, sheet) if begins else None
        with progress("Training, and picking rows"):
            rows, state = _round(study, batch, delta or 0.05, seed)
        if rows:
            issue_sheet(study, sheet, rows, seen if begins else replaceable_sheet(study, sheet))
    fields = {"rows": rows, "taken": dataclasses.asdict(receipt), **state.to_dict()}
    step = "To label new rows with this model, run `jalbounds predict`." * (
        state.stop and not study.record.predictions
    )
    if rows:
        step = (
            f"Wrote {len(rows)} rows to {sheet}. Fill in its column {study.target!r} (or put x under "
            f"{SKIP}), save it, and run this command again."
        )
    if state.status and state.status.out_of_reach and not state.status.ended:
        plain = any(code.text and not code.text.encoder for code in study.features.codes)
        step = f"Ease --goal, or bring more rows or columns{', or try --encoder' * plain}. {step}".strip()
    start = f"Began a loop in {study.file.path}.\n{study.features}" if begins else receipt
    emit(as_json, fields | {"columns": study.features.to_dict()}, start, state, step)


def _round(study: Study, size: int, delta: float, seed: int | None) -> tuple[list[int], Standing]:
    from jalbounds.campaign.loop.standing import of_campaign, standing
    from jalbounds.campaign.loop.stored_campaign import StoredCampaign, begin_campaign

    record = study.record
    # An audit that `jalbounds audit` began is finished first, and may be all that the goal needs.
    if (audit := record.audit) and audit.asked and record.measure == "error" and not record.predictions:
        if (state := standing(study)).stop:
            return [], state
        if study.still_open(audit.asked):
            return study.still_open(study.picked + audit.asked), state
    if record.campaign is None:
        begin_campaign(study, delta, seed)
    campaign = StoredCampaign.open(study)
    return campaign.pilot.ask(size), of_campaign(campaign)
