"""`jalbounds export`."""

from jalbounds.cli import options
from jalbounds.cli.output import emit
from jalbounds.progress import progress


def export(
    file: options.File,
    out: options.Out,
    model: options.ModelPath = None,
    missing: options.Missing = None,
    record: options.RecordPath = None,
    as_json: options.Json = False,
) -> None:
    """Copy the table, with every label and the model's predictions."""
    from jalbounds.campaign.finishing.evidence import running_audit
    from jalbounds.campaign.scopes import rule_of
    from jalbounds.campaign.sheets import export as exporting
    from jalbounds.campaign.table.loop import AUDIT_LABEL
    from jalbounds.campaign.table.session import check_model_is_at_hand, open_campaign, save_campaign
    from jalbounds.cli.opening import Options, changing_loop
    from jalbounds.core.checks import warn

    exporting.check_new_path(out)
    with changing_loop(file, None, record, Options(missing=missing)) as loop, progress("Writing the table"):
        now = open_campaign(loop)
        own = now.shown.model
        if model:
            check_model_is_at_hand(loop, now)
        if model and not (own and own.model):
            cause = "the model is your own" if own else "no row has a training label"
            raise ValueError(f"{cause}, so there is no model for --model")
        save_campaign(loop, now)
        status = rule_of(now).status(now) if now.state.goal.finishes_table else None
        if own and (not status.ended if status else now.state.sample.rows and not now.is_settled):
            warn(f"{out} shows predictions for rows that may yet be audited; keep it from whoever labels")
        exporting.export(loop, out, now)
        if model and own:
            own.model.save(model)
    rows = loop.table.file_order
    labels = int(loop.labelled[rows].sum())
    apart = labels - int(loop.for_training[rows].sum())
    note = f" The {apart} of the audit are in the column {AUDIT_LABEL!r}." if apart else ""
    audit = running_audit(now)
    if own and own.model and audit and audit.predictions and audit.model != own.identity:
        note += (
            f" The predictions are those on the audit's record, whose model is lost; {own.name} is a new one."
        )
    elif own:
        note += f" The predictions are those of {own.name}" + (f", saved as {model}." if model else ".")
    if own:
        note += (
            f" The column {exporting.EITHER!r} has a label for every row, and {exporting.BY!r} says whose."
        )
    if status and not status.stop:
        note += " These labels are not certified to meet the goal."
    facts = {"labels": labels, "model": own.name if own else None}
    emit(as_json, facts, f"Wrote {out}, with {labels} labels on {len(rows)} rows.{note}")
