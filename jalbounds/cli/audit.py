"""`jalbounds audit`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from jalbounds.cli import options
from jalbounds.cli.output import emit
from jalbounds.progress import progress

if TYPE_CHECKING:
    from jalbounds.campaign.loop.models import Predictor
    from jalbounds.campaign.loop.study import Study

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
    delta: options.Delta = 0.05,
    task: options.Task = None,
    missing: options.Missing = None,
    worksheet: options.Worksheet = None,
    seed: options.FreshSeed = None,
    loop: options.Loop = None,
    as_json: options.Json = False,
) -> None:
    """Bound a model's error from random rows. Draw them first, with --sheet."""
    from jalbounds.campaign.loop.audits import note_if_blind
    from jalbounds.campaign.loop.goals import check_goal
    from jalbounds.campaign.loop.models import given_model
    from jalbounds.campaign.loop.rounds import audit_round
    from jalbounds.campaign.loop.stored_campaign import StoredCampaign
    from jalbounds.campaign.sheets.sheet import issue_sheet, replaceable_sheet
    from jalbounds.cli.opening import Options, changing_study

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
    with changing_study(file, target, loop, stated, may_begin=sheet is not None) as study:
        model = None if predictions is None else given_model(study, predictions)
        if model and goal and not study.record.measure:
            check_goal(study.record, model.task)
        if sheet is None:
            _report(study, model, delta, unseen, as_json)
            return
        seen = replaceable_sheet(study, sheet)
        if study.record.campaign:
            rows = StoredCampaign.open(study).audit_rows(size, fresh=fresh)
        else:
            rows = audit_round(study, size, seed=seed, fresh=fresh)
            if model:
                note_if_blind(study, model)
        issue_sheet(study, sheet, rows, seen)
    emit(
        as_json,
        {"rows": rows},
        f"Wrote {len(rows)} random rows to {sheet}. Fill in its column {study.target!r} from the top, "
        "without looking at any model's answers, and hand it in with `jalbounds label`. "
        "A skipped row counts as an error.",
    )


def _report(study: Study, given: Predictor | None, delta: float, unseen: bool, as_json: bool) -> None:
    from jalbounds.campaign.loop.audits import check_model
    from jalbounds.campaign.loop.models import own_model
    from jalbounds.campaign.loop.standing import of_a_bystander, of_campaign
    from jalbounds.campaign.loop.stored_campaign import StoredCampaign
    from jalbounds.core.checks import warn

    record, rows = study.record, study.record.audit
    campaign = StoredCampaign.open(study) if record.campaign else None
    result = of_campaign(campaign).audit if campaign else None
    if result is None and (rows is None or not study.labelled[rows.asked].any()):
        raise ValueError(
            "no audit row has a label yet, and other labels cannot audit a model: they were not drawn at "
            "random and may have been used in training. Draw rows with --sheet FILE.csv, fill them in, "
            "and hand them in with `jalbounds label`"
        )
    if campaign and result:
        if given and given.digest != campaign.pilot.shown.appraisal.model:
            result = of_a_bystander(study, given, delta)
        elif delta not in (result.delta, 0.05):
            warn(f"this loop's bounds are at its own delta, {result.delta:g}")
        emit(as_json, result.to_dict(), result if given else of_campaign(campaign))
        return
    with progress("Checking the model"):
        model = given or own_model(study)
        result = check_model(study, model, delta, unseen=unseen) if model else None
    if result is None:
        raise ValueError("the loop has no training labels, and so no model; give yours with --predictions")
    study.save()
    emit(as_json, result.to_dict(), result)
