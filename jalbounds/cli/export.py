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
    missing: options.Missing = None,
    loop: options.Loop = None,
    as_json: options.Json = False,
) -> None:
    """Copy the table, with every label and the model's predictions."""
    check_csv_path(out)
    if out.exists():
        raise ValueError(f"{out} exists; give the export a new name")
    study = open_study(file, None, loop, Options(missing=missing))
    with progress("Writing the table"):
        model = own_model(study)
        exporting.export(study, out, model.texts if model else None)
    labels = int(study.labelled.sum())
    apart = labels - int(study.for_training.sum())
    note = f" The {apart} of the audit are in the column {AUDIT_LABEL!r}." if apart else ""
    emit(as_json, {"labels": labels}, f"Wrote {out}, with {labels} labels on {len(study.table)} rows.{note}")
