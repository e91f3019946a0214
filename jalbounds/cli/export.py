"""`jalbounds export`."""

from pathlib import Path
from typing import Annotated

import typer

from jalbounds.cli import options
from jalbounds.cli.opening import Options, open_study
from jalbounds.cli.output import emit
from jalbounds.loop.models import own_model
from jalbounds.loop.study import AUDIT_LABEL
from jalbounds.progress import progress
from jalbounds.sheets import export as exporting
from jalbounds.tables.write import check_csv_path


def export(
    file: options.File,
    out: Annotated[Path, typer.Argument(help="A new .csv or .tsv file.")],
    model: options.ModelPath = None,
    missing: options.Missing = None,
    loop: options.Loop = None,
    as_json: options.Json = False,
) -> None:
    """Copy the table, with every label and the model's predictions."""
    check_csv_path(out)
    if out.exists():
        raise ValueError(f"{out} exists; give the export a new name")
    study = open_study(file, None, loop, Options(missing=missing))
    if model and not study.for_training.any():
        raise ValueError("no row has a training label, so there is no model for --model")
    with progress("Writing the table"):
        own = own_model(study)
        exporting.export(study, out, own.texts if own else None)
        if model and own and own.learned:
            own.learned.save(model)
    labels = int(study.labelled.sum())
    apart = labels - int(study.for_training.sum())
    note = f" The {apart} of the audit are in the column {AUDIT_LABEL!r}." if apart else ""
    if own:
        note += f" The predictions are those of {own.name}" + (f", saved as {model}." if model else ".")
    facts = {"labels": labels, "model": own.name if own else None}
    emit(as_json, facts, f"Wrote {out}, with {labels} labels on {len(study.table)} rows.{note}")
