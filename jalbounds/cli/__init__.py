"""The `jalbounds` command. Each command imports what it needs when it runs, so that help comes at once."""

import atexit
import functools
import gc
import importlib.metadata
import io
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import typer

from jalbounds.cli.audit import audit
from jalbounds.cli.bound import bound
from jalbounds.cli.compare import compare
from jalbounds.cli.compilation import keep_compilations
from jalbounds.cli.demo import demo
from jalbounds.cli.export import export
from jalbounds.cli.label import label, status
from jalbounds.cli.next import next_
from jalbounds.cli.output import note, plain_warnings
from jalbounds.cli.predict import predict
from jalbounds.cli.query import query
from jalbounds.cli.report import report
from jalbounds.cli.speed import speed


def _on_table(command: Callable[..., None]) -> Callable[..., None]:
    """No file that the command makes is more open than its table. Opening that may show it to be a box."""

    @functools.wraps(command)
    def limited(**options: Any) -> None:
        from jalbounds.cli.opening import RangesGiven
        from jalbounds.data.files.access import limited_to

        with limited_to(options["file"]):
            try:
                command(**options)
            except RangesGiven:
                from jalbounds.cli.box import on_a_box

                on_a_box(command.__name__.rstrip("_"), options)

    return limited


app = typer.Typer(
    add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
)
app.command("next")(_on_table(next_))
for command in (predict, query, label, status, audit, export, report, bound, compare):
    app.command()(_on_table(command))
app.command()(demo)
app.command()(speed)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"jalbounds {importlib.metadata.version('jalbounds')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Pick the rows worth labelling, and learn how good the model is and when to stop."""
    keep_compilations()


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command and exit. Bad input ends with one message and a status other than 0."""
    if arguments is None:
        # The process is ours. Looking for cycles among JAX's many objects would take a fifth of its time.
        gc.set_threshold(200_000, 50, 100)
        atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            plain_warnings()
            app(arguments, prog_name="jalbounds")
    except (ValueError, OSError, MemoryError) as error:
        note(f"error: {str(error) or 'out of memory'}")
        sys.exit(1)
