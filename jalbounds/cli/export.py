"""`jalbounds export`."""

from jalbounds.cli import options
from jalbounds.cli.output import emit
from jalbounds.progress import progress


def export(
    file: options.File,
    out: options.Out,
    model: options.ModelPath = None,
    missing: options.Missing = None,
    loop: options.Loop = None,
    as_json: options.Json = False,
) -> None:
    """Copy the table, with every label and the model's predictions."""
    from jalbounds.campaign.loop.models import known_model, own_model
    from jalbounds.campaign.loop.stored_campaign import StoredCampaign
    from jalbounds.campaign.loop.study import AUDIT_LABEL
    from jalbounds.campaign.sheets import export as exporting
    from jalbounds.cli.opening import Options, changing_study
    from jalbounds.core.checks import warn

    exporting.check_new_path(out)
    with changing_study(file, None, loop, Options(missing=missing)) as study, progress("Writing the table"):
        campaign = StoredCampaign.open(study) if study.record.campaign else None
        own = campaign.model if campaign else known_model(study) if model else own_model(study)
        if model and campaign:
            campaign.check_model_is_at_hand()
        if model and not (own and own.learned):
            cause = "the model is your own" if own else "no row has a training label"
            raise ValueError(f"{cause}, so there is no model for --model")
        if campaign:
            campaign.save()
            if own and not campaign.pilot.is_settled:
                warn(f"{out} shows predictions for rows that may yet be audited; keep it from whoever labels")
        exporting.export(study, out, own)
        if model and own and own.learned:
            own.learned.save(model)
    labels = int(study.labelled.sum())
    apart = labels - int(study.for_training.sum())
    note = f" The {apart} of the audit are in the column {AUDIT_LABEL!r}." if apart else ""
    if own:
        note += f" The predictions are those of {own.name}" + (f", saved as {model}." if model else ".")
    facts = {"labels": labels, "model": own.name if own else None}
    emit(as_json, facts, f"Wrote {out}, with {labels} labels on {len(study.table)} rows.{note}")
