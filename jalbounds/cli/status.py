"""`jalbounds status`."""

from jalbounds.cli import options
from jalbounds.cli.output import emit
from jalbounds.loop.standing import standing
from jalbounds.loop.study import open_study
from jalbounds.progress import progress


def status(
    file: options.File,
    target: options.Target = None,
    task: options.Task = None,
    loop: options.Loop = None,
    as_json: options.Json = False,
) -> None:
    """Say how the labelling stands, and whether to stop."""
    study = open_study(file, target, loop=loop, task=task)
    with progress("Checking the model"):
        state = standing(study)
    emit(as_json, {**state.to_dict(), "columns": study.features.to_dict()}, study.features, state)
