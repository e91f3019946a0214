"""`jalbounds compare`."""

import math
from typing import Annotated

import typer

from jalbounds.cli import options
from jalbounds.cli.output import emit


def compare(
    file: options.File,
    target: options.Target = None,
    batch: Annotated[int, typer.Option(min=1, help="Rows picked in each round.")] = 10,
    rounds: Annotated[int, typer.Option(min=1, help="Rounds in each replay.")] = 9,
    repeats: Annotated[int, typer.Option(min=2, help="Replays, each on its own split.")] = 5,
    figure: options.FigurePath = None,
    task: options.Task = None,
    missing: options.Missing = None,
    ignore: options.Ignore = None,
    worksheet: options.Worksheet = None,
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Replay active learning on a labelled table. Random picks and other strategies run beside it."""
    from jalbounds.cli.opening import Options, open_loop
    from jalbounds.integrations.experiments.compare import compare as replay

    loop = open_loop(
        file, target, None, Options(task=task, missing=missing, ignore=ignore, worksheet=worksheet)
    )
    if not loop.labelled.all():
        raise ValueError(
            f"a replay needs every label, but {(~loop.labelled).sum()} rows have none in column "
            f"{loop.target!r}, such as row {loop.labelled.argmin()}; give a fully labelled table"
        )
    features = loop.features
    comparison = replay(
        features.values,
        loop.labels,
        task=loop.task,
        missing_label=math.nan,
        batch_size=batch,
        rounds=rounds,
        repeats=repeats,
        seed=seed,
    )
    emit(as_json, {**comparison.to_dict(), "columns": features.to_dict()}, features, comparison)
    if figure:
        from matplotlib.figure import Figure

        from jalbounds.plots import learning_curves

        canvas = Figure(layout="constrained")
        learning_curves(comparison, ax=canvas.subplots())
        canvas.savefig(figure, dpi=150)
