"""`jalbounds label`."""

import dataclasses
from pathlib import Path
from typing import Annotated

import typer

from jalbounds.cli import options
from jalbounds.cli.output import emit
from jalbounds.loop.answers import take_answers
from jalbounds.loop.standing import standing
from jalbounds.loop.study import open_study
from jalbounds.progress import progress


def label(
    file: options.File,
    sheets: Annotated[list[Path], typer.Argument(help="The filled-in sheets.")],
    replace: Annotated[
        bool, typer.Option("--replace", help="Let the sheets correct labels that are on record.")
    ] = False,
    task: options.Task = None,
    loop: options.Loop = None,
    as_json: options.Json = False,
) -> None:
    """Take back filled-in sheets, and say how the model stands."""
    study = open_study(file, loop=loop, task=task)
    receipt = take_answers(study, sheets, replace=replace)
    with progress("Checking the model"):
        state = standing(study)
    emit(as_json, {"taken": dataclasses.asdict(receipt), **state.to_dict()}, receipt, state)
