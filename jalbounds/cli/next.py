"""`jalbounds next`."""

import dataclasses
import enum
from pathlib import Path
from typing import Annotated

import typer

from jalbounds.cli import options
from jalbounds.cli.output import emit
from jalbounds.progress import progress


class ScopeName(enum.StrEnum):
    new = "new"
    table = "table"


def _metric(name: str | None) -> str | None:
    if name is None:
        return None
    from jalbounds.certify.metrics import metrics_named

    try:
        metrics_named(name.lower())
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
    return name.lower()


def next_(
    file: options.File,
    sheet: Annotated[Path, typer.Option(help="The .xlsx or .csv to fill in. Its labels are taken first.")],
    target: options.Target = None,
    goal: Annotated[
        float | None,
        typer.Option(callback=options.positive, help="The error to stay below, or the score to reach."),
    ] = None,
    scope: Annotated[
        ScopeName | None,
        typer.Option(
            case_sensitive=False,
            help="Certify the model for new rows, as by default; or the final labels of this table.",
        ),
    ] = None,
    tolerance: Annotated[
        float | None,
        typer.Option(
            callback=options.positive,
            help="The error in a quantity that you accept. --goal is then the share that may be off by more.",
        ),
    ] = None,
    metric: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            callback=_metric,
            help="What the goal is of, such as recall, precision, f1 or balanced-error. By default error.",
        ),
    ] = None,
    positive: Annotated[
        str | None, typer.Option(metavar="CLASS", help="The class to find, for a metric such as recall.")
    ] = None,
    classes: Annotated[
        list[str] | None,
        typer.Option(
            metavar="A,B,C", help="Every class that can occur, with commas between or by repeating this."
        ),
    ] = None,
    group: options.Group = None,
    source: options.Source = None,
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
    anyway: Annotated[
        bool, typer.Option("--anyway", help="Ask for rows even if the goal looks hopeless.")
    ] = False,
    task: options.Task = None,
    missing: options.Missing = None,
    ignore: options.Ignore = None,
    worksheet: options.Worksheet = None,
    delta: options.LoopDelta = None,
    seed: options.FreshSeed = None,
    record: options.RecordPath = None,
    as_json: options.Json = False,
) -> None:
    """Take the sheet's labels, say how things stand, and write the next rows unless the goal is met.

    For a simulator, FILE has the columns name, lower and upper, and a row for each input. The sheet then
    holds points to run, and --target names the outputs, with commas between.

    The loop remembers every option but --sheet, --batch, --replace and --anyway.
    """
    from jalbounds.campaign.scopes import rule_of
    from jalbounds.campaign.sheets.answers import Receipt, take_answers
    from jalbounds.campaign.sheets.sheet import SKIP, check_sheet_path, issue_sheet, replaceable_sheet
    from jalbounds.campaign.table.directing import hand_over
    from jalbounds.campaign.table.predictions import stated_predictions
    from jalbounds.campaign.table.session import goal_of, open_campaign, save_campaign
    from jalbounds.campaign.table.source import source_of
    from jalbounds.cli.opening import Options, changing_loop
    from jalbounds.cli.standing import report_on
    from jalbounds.core.checks import require

    stated = Options(
        task=task,
        goal=goal,
        max_loss=max_loss,
        tolerance=tolerance,
        missing=missing,
        ignore=ignore,
        predictions=predictions,
        worksheet=worksheet,
        encoder=encoder,
        embeddings=embeddings,
        metric=metric or "",
        positive=positive,
        scope=scope,
        group=group,
        source=source,
        classes=classes,
    )
    with changing_loop(file, target, record, stated, may_begin=True) as loop:
        check_sheet_path(loop, sheet)
        require(
            loop.record.goal is not None,
            "say how good the model must be, such as --goal 0.1 for an error rate of 10%",
        )
        goal_of(loop)
        given, state, begins, receipt = (
            stated_predictions(loop),
            loop.record.campaign,
            not loop.in_loop,
            Receipt(),
        )
        if unseen:
            require(given is not None, "--unseen speaks of your own model; name it with --predictions")
            loop.record.unseen = given.predictor.identity if given else None
        require(state.by_hand or delta in (None, state.delta), "--delta cannot change once `next` has begun")
        if loop.in_loop and sheet.exists():
            # Taking labels saves the options too, so those that name other files must prove good first.
            _ = (encoder or embeddings) and loop.features, source and source_of(loop)
            receipt = take_answers(loop, [sheet], replace=replace, other_loop=False)
        seen = replaceable_sheet(loop, sheet) if begins else None
        with progress("Training, and picking rows"):
            if state.by_hand:
                hand_over(loop, delta, seed)
            now = open_campaign(loop)
            # An audit that the user began is finished first, in one sheet.
            size = max(len(now.open_in_audit), 1) if now.state.by_hand else batch
            now, rows = rule_of(now).ask(now, size, anyway=anyway)
            save_campaign(loop, now)
            fields, text = report_on(loop, now)
        if rows:
            issue_sheet(loop, sheet, rows, seen if begins else replaceable_sheet(loop, sheet))
        loop.save()
    step = "To label new rows with this model, run `jalbounds predict`." * (fields["stop"] and not given)
    if fields["stop"] and now.state.goal.finishes_table:
        step = "To get the table with a label in every row, run `jalbounds export`."
    if rows:
        step = (
            f"Wrote {len(rows)} rows to {sheet}. Fill in its column {loop.target!r} (or put x under "
            f"{SKIP}), save it, and run this command again."
        )
    if fields["out_of_reach"] and len(now.pickable) and not now.state.goal.finishes_table:
        plain = any(code.text and not code.text.encoder for code in loop.features.codes)
        step = f"Ease --goal, or bring more rows or columns{', or try --encoder' * plain}. {step}".strip()
    start = f"Began a loop in {loop.file.path}.\n{loop.features}" if begins else receipt
    fields = {
        "rows": loop.named(rows),
        "taken": dataclasses.asdict(receipt),
        **fields,
        "columns": loop.features.to_dict(),
    }
    emit(as_json, fields, start, text, step)
