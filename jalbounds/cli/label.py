"""`jalbounds label` and `jalbounds status`, which both end by saying how the loop stands."""

import dataclasses
from pathlib import Path
from typing import Annotated

import typer

from jalbounds.cli import options
from jalbounds.cli.output import emit
from jalbounds.progress import progress


def label(
    file: options.File,
    sheets: Annotated[list[Path], typer.Argument(help="The filled-in sheets.")],
    replace: options.Replace = False,
    other_loop: Annotated[
        bool, typer.Option("--other-loop", help="Take the sheets of a lost loop on the same table.")
    ] = False,
    task: options.Task = None,
    missing: options.Missing = None,
    record: options.RecordPath = None,
    as_json: options.Json = False,
) -> None:
    """Take back filled-in sheets, and say how the model stands."""
    from jalbounds.campaign.sheets.answers import take_answers
    from jalbounds.campaign.table.session import open_campaign, save_campaign
    from jalbounds.cli.opening import Options, changing_loop
    from jalbounds.cli.standing import report_on

    with changing_loop(file, None, record, Options(task=task, missing=missing)) as loop:
        receipt = take_answers(loop, sheets, replace=replace, other_loop=other_loop)
        try:
            with progress("Checking the model"):
                save_campaign(loop, now := open_campaign(loop))
                fields, text = report_on(loop, now)
        except ValueError as error:
            raise ValueError(f"the labels are on record, but there is no model to check: {error}") from None
    emit(as_json, {"taken": dataclasses.asdict(receipt), **fields}, receipt, text)


def status(
    file: options.File,
    target: options.Target = None,
    sheet: Annotated[
        Path | None,
        typer.Option(help="Write the training labels to this .xlsx or .csv, to check and correct."),
    ] = None,
    group: options.Group = None,
    goal: options.Goal = None,
    max_loss: options.MaxLoss = None,
    task: options.Task = None,
    missing: options.Missing = None,
    worksheet: options.Worksheet = None,
    record: options.RecordPath = None,
    as_json: options.Json = False,
) -> None:
    """Say how the labelling stands, and whether to stop."""
    from jalbounds.campaign.sheets.sheet import issue_sheet, replaceable_sheet, rows_to_review
    from jalbounds.campaign.table.session import open_campaign, save_campaign
    from jalbounds.cli.opening import Options, changing_loop
    from jalbounds.cli.standing import report_on
    from jalbounds.core.checks import require

    stated = Options(
        task=task, goal=goal, max_loss=max_loss, missing=missing, worksheet=worksheet, group=group
    )
    with changing_loop(file, target, record, stated) as loop, progress("Checking the model"):
        seen = replaceable_sheet(loop, sheet) if sheet else None
        save_campaign(loop, now := open_campaign(loop))
        (fields, text), written = report_on(loop, now), ""
        if sheet:
            rows = rows_to_review(loop, fields["doubted"])
            require(bool(rows), "no sheet has given a training label yet")
            issue_sheet(loop, sheet, rows, seen)
            written = (
                f"Wrote {len(rows)} labels to {sheet}, the doubted and the rare first. Correct any "
                "that are wrong, and hand it in with `jalbounds label --replace`."
            )
    emit(as_json, fields | {"columns": loop.features.to_dict()}, loop.features, text, written)
