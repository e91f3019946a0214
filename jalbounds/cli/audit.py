"""`jalbounds audit`."""

from pathlib import Path
from typing import Annotated

import typer

from jalbounds.cli import options
from jalbounds.cli.output import emit
from jalbounds.loop.audits import check_model, next_step, note_if_blind
from jalbounds.loop.models import given_model, own_model
from jalbounds.loop.rounds import audit_round
from jalbounds.loop.sheets import check_sheet_path, write_sheet
from jalbounds.loop.study import Study, open_study
from jalbounds.progress import progress

_USUAL_SIZE = 100


def audit(
    file: options.File,
    target: options.Target = None,
    sheet: Annotated[Path | None, typer.Option(help="Draw audit rows and write them to this .csv.")] = None,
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
    goal: options.Goal = None,
    max_loss: Annotated[
        float | None,
        typer.Option(callback=options.positive, help="For regression: the largest possible absolute error."),
    ] = None,
    delta: options.Delta = 0.05,
    task: options.Task = None,
    seed: options.Seed = 0,
    loop: options.Loop = None,
    as_json: options.Json = False,
) -> None:
    """Bound a model's error from random rows. Draw them first, with --sheet."""
    if sheet is None and (fresh or batch is not None):
        raise ValueError("--batch and --fresh draw rows; add --sheet FILE.csv to write them to")
    study = open_study(
        file, target, loop=loop, task=task, may_begin=sheet is not None, predictions=predictions
    )
    study.record.goal = goal or study.record.goal
    study.record.max_loss = max_loss or study.record.max_loss
    if sheet is None:
        _report(study, predictions, delta, as_json)
        return
    check_sheet_path(study, sheet)
    rows = audit_round(study, _USUAL_SIZE if batch is None else batch, seed=seed, fresh=fresh)
    if predictions is not None:
        note_if_blind(study, given_model(study, predictions))
    study.save()
    write_sheet(study, sheet, rows)
    emit(
        as_json,
        {"rows": rows},
        f"Wrote {len(rows)} random rows to {sheet}. Fill in its column {study.target!r} from the top, "
        "and hand it in with `jalbounds label`. A skipped row counts as an error.",
    )


def _report(study: Study, predictions: str | None, delta: float, as_json: bool) -> None:
    rows = study.record.audit
    if rows is None or not study.labelled[rows.asked].any():
        raise ValueError(
            "no audit row has a label yet, and other labels cannot audit a model: they were not drawn at "
            "random and may have been used in training. Draw rows with --sheet FILE.csv, fill them in, "
            "and hand them in with `jalbounds label`"
        )
    with progress("Checking the model"):
        model = own_model(study) if predictions is None else given_model(study, predictions)
        result = check_model(study, model, delta) if model else None
    if result is None:
        raise ValueError("the loop has no training labels, and so no model; give yours with --predictions")
    study.save()
    emit(as_json, result.to_dict(), result, next_step(study, result))
