"""`jalbounds report`."""

from pathlib import Path
from typing import Annotated

import typer

from jalbounds.cli import options
from jalbounds.cli.output import emit
from jalbounds.progress import progress


def report(
    file: options.File,
    out: Annotated[Path, typer.Argument(help="The .html file. An earlier report there is replaced.")],
    record: options.RecordPath = None,
    as_json: options.Json = False,
) -> None:
    """Write one page for a colleague: the certificate, its premises, the progress and likely slips."""
    from jalbounds.campaign.report.page import replaceable_page, write_page
    from jalbounds.campaign.scopes import rule_of
    from jalbounds.campaign.sheets.sheet import describe_row
    from jalbounds.campaign.table.session import open_campaign, save_campaign
    from jalbounds.cli.opening import Options, changing_loop

    replaceable_page(out)
    with changing_loop(file, None, record, Options()) as loop, progress("Writing the report"):
        save_campaign(loop, now := open_campaign(loop))
        status, title = rule_of(now).status(now), f"Labelling {loop.target!r} in {file.name}"
        write_page(out, now, status, title, lambda row: describe_row(loop, row))
    emit(
        as_json,
        {"stop": status.stop},
        f"Wrote {out}. It shows some cells of any doubted rows, so share it as you would those.",
    )
