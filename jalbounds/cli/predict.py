"""`jalbounds predict`."""

from pathlib import Path
from typing import Annotated

import typer

from jalbounds.cli import options
from jalbounds.cli.output import emit
from jalbounds.progress import progress


def predict(
    file: options.File,
    new_file: Annotated[Path, typer.Argument(help="The rows to label, with the table's columns.")],
    out: options.Out,
    embeddings: Annotated[
        Path | None, typer.Option(help="Those of NEW_FILE, if the loop has embeddings.")
    ] = None,
    worksheet: Annotated[str | None, typer.Option(metavar="NAME", help="The worksheet of NEW_FILE.")] = None,
    allow_mismatch: Annotated[
        bool,
        typer.Option(
            "--allow-mismatch", help="Predict even if a column seems to be in another unit or spelling."
        ),
    ] = False,
    record: options.RecordPath = None,
    as_json: options.Json = False,
) -> None:
    """Label a new file with the loop's model."""
    from jalbounds.campaign.scopes import rule_of
    from jalbounds.campaign.sheets.export import ODD, check_new_path, write_predictions
    from jalbounds.campaign.table.session import check_model_is_at_hand, open_campaign, save_campaign
    from jalbounds.cli.opening import Options, changing_loop
    from jalbounds.core.checks import require, warn
    from jalbounds.data.features.embeddings import read_embeddings
    from jalbounds.data.files.read import read_table

    check_new_path(out)
    with changing_loop(file, None, record, Options()) as loop, progress("Finding the model"):
        require(not loop.record.predictions, "this loop certifies your own model, so use that to predict")
        check_model_is_at_hand(loop, now := open_campaign(loop))
        save_campaign(loop, now)
    if (model := now.shown.model) is None:
        raise ValueError("no row has a training label, so there is no model yet; run `jalbounds next`")
    # It gives the model's features, but sums up the whole table, and knows where the encoder is now.
    encoding, needed, stop = loop.encoding, bool(loop.record.embeddings), rule_of(now).status(now).stop
    require(
        needed == bool(embeddings),
        f"the model {'needs' if needed else 'takes no'} --embeddings of {new_file}",
    )
    table = read_table(new_file, encoding.codes[0].name if encoding.codes else None, worksheet=worksheet)
    table.check_whole()
    vectors = read_embeddings(embeddings, len(table)) if embeddings else []
    columns = encoding.table_columns(table, vectors)
    x, found = encoding.features(columns, len(table)), encoding.compared(columns)
    found.report(str(new_file), "--allow-mismatch", allowed=allow_mismatch)
    write_predictions(out, table, model.model, x, found.marks)
    if now.state.goal.finishes_table:
        stop = False
        warn("this loop's certificate is of its own table's final labels, and says nothing of these rows")
    elif not stop:
        warn("this model is not certified to meet a goal yet; `jalbounds status` says how it stands")
    odd = len(found.odd_rows)
    fields = {"rows": len(table), "model": model.name, "stop": stop, "odd_rows": odd}
    marked = f" The column {ODD!r} marks {odd} odd row(s)." if odd else ""
    emit(as_json, fields, f"Wrote {out}, with the predictions of {model.name} for {len(table)} rows.{marked}")
