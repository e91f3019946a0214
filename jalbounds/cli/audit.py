"""`jalbounds audit`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from jalbounds.cli import options
from jalbounds.cli.output import emit
from jalbounds.progress import progress

if TYPE_CHECKING:
    from jalbounds.campaign.snapshot import Snapshot
    from jalbounds.campaign.table.loop import Loop

_USUAL_SIZE = 100


def audit(
    file: options.File,
    target: options.Target = None,
    sheet: Annotated[
        Path | None, typer.Option(help="Draw audit rows and write them to this .xlsx or .csv.")
    ] = None,
    batch: Annotated[int | None, typer.Option(help="How many rows to draw; by default 100.")] = None,
    fresh: Annotated[
        bool, typer.Option("--fresh", help="Draw a new audit. The old one's labels go to training.")
    ] = False,
    predictions: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN|FILE",
            help="Audit any model, from its prediction for each row. By default the loop's.",
        ),
    ] = None,
    unseen: options.Unseen = False,
    group: options.Group = None,
    goal: options.Goal = None,
    max_loss: options.MaxLoss = None,
    delta: options.LoopDelta = None,
    task: options.Task = None,
    missing: options.Missing = None,
    worksheet: options.Worksheet = None,
    seed: options.FreshSeed = None,
    record: options.RecordPath = None,
    as_json: options.Json = False,
) -> None:
    """Bound a model's error from random rows. Draw them first, with --sheet."""
    from jalbounds.campaign import manual
    from jalbounds.campaign.sheets.sheet import issue_sheet, replaceable_sheet
    from jalbounds.campaign.table.directing import begin_by_hand
    from jalbounds.campaign.table.predictions import read_predictions
    from jalbounds.campaign.table.session import (
        bare_snapshot,
        goal_of,
        keep_campaign,
        open_campaign,
        why_void,
    )
    from jalbounds.certify.draws import seed_or_fresh
    from jalbounds.cli.opening import Options, changing_loop

    if sheet is None and (fresh or batch is not None):
        raise ValueError("--batch and --fresh draw rows; add --sheet FILE.csv to write them to")
    stated = Options(
        task=task,
        goal=goal,
        max_loss=max_loss,
        missing=missing,
        predictions=predictions,
        worksheet=worksheet,
        group=group,
    )
    size = _USUAL_SIZE if batch is None else batch
    with changing_loop(file, target, record, stated, may_begin=sheet is not None) as loop:
        if loop.record.scope == "table":
            raise ValueError(
                "with --scope table, `jalbounds next` audits and `jalbounds status` gives the bound"
            )
        given = None if predictions is None else read_predictions(loop, predictions)
        if given and goal and not loop.record.metric and (void := why_void(loop, given.task)):
            raise ValueError(void)
        seen = replaceable_sheet(loop, sheet) if sheet else None
        if sheet and not loop.in_loop:
            begin_by_hand(loop, 0, seed)
            loop.change(delta=delta or loop.record.campaign.delta)

        def draw(now: Snapshot) -> tuple[Snapshot, list[int]]:
            if sheet is None:
                return now, []
            stream, hint = seed_or_fresh(seed) + loop.record.earlier_checks, loop.column.hint()
            return manual.ask_for_audit(now, size, fresh=fresh, seed=stream, hint=hint)

        with progress("Checking the model"):
            if given and loop.record.campaign.by_hand:
                own = bare_snapshot(loop).with_state(goal=goal_of(loop, given.task))
                now, rows = draw(manual.with_predictions(own, given.predictor, unseen=unseen))
                keep_campaign(loop, own.replace(state=manual.without_predictions(own.state, now.state)))
            else:
                now, rows = draw(open_campaign(loop))
                keep_campaign(loop, now)
                if given and given.predictor.identity != now.shown.estimate.model:
                    now = manual.with_predictions(now.shown, given.predictor, unseen=unseen)
        if not sheet:
            if loop.in_loop:
                loop.save()
            return _report(loop, now, delta, as_json)
        issue_sheet(loop, sheet, rows, seen)
    emit(
        as_json,
        {"rows": loop.named(rows)},
        f"Wrote {len(rows)} random rows to {sheet}. Fill in its column {loop.target!r} from the top, "
        "without looking at any model's answers, and hand it in with `jalbounds label`. "
        "A skipped row counts as an error.",
    )


def _report(loop: Loop, now: Snapshot, delta: float | None, as_json: bool) -> None:
    from jalbounds.campaign.manual import at_delta
    from jalbounds.cli.standing import report_on

    fields, text = report_on(loop, now.replace(state=at_delta(now.state, delta)) if delta else now)
    if fields["audit"]:
        return emit(as_json, fields["audit"], text)
    if now.has_audit_labels and now.model is None:
        raise ValueError("the loop has no training labels, and so no model; give yours with --predictions")
    raise ValueError(
        "no audit row has a label yet, and other labels cannot audit a model: they were not drawn at "
        "random and may have been used in training. Draw rows with --sheet FILE.csv, fill them in, "
        "and hand them in with `jalbounds label`"
    )
