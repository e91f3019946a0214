"""`jalbounds status`."""

from jalbounds.cli import options
from jalbounds.cli.opening import Options, changing_study
from jalbounds.cli.output import emit
from jalbounds.loop.standing import standing
from jalbounds.progress import progress


def status(
    file: options.File,
    target: options.Target = None,
    goal: options.Goal = None,
    max_loss: options.MaxLoss = None,
    task: options.Task = None,
    missing: options.Missing = None,
    loop: options.Loop = None,
    as_json: options.Json = False,
) -> None:
    """Say how the labelling stands, and whether to stop."""
    stated = Options(task=task, goal=goal, max_loss=max_loss, missing=missing)
    with changing_study(file, target, loop, stated) as study, progress("Checking the model"):
        features, state = study.features, standing(study)
    emit(as_json, {**state.to_dict(), "columns": features.to_dict()}, features, state)
