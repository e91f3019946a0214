"""`jalbounds bound`."""

from __future__ import annotations

import dataclasses
import enum
import math
from typing import TYPE_CHECKING, Annotated

import typer

from jalbounds.cli import options
from jalbounds.cli.output import emit
from jalbounds.progress import progress

if TYPE_CHECKING:
    from jalbounds.campaign.table.loop import Loop

_DESIGNS = "sampled", "chosen", "noise-free", "adaptive"
Design = enum.StrEnum("Design", {name: name for name in _DESIGNS})  # type: ignore[misc]


def bound(
    file: options.File,
    target: options.Target = None,
    setting: Annotated[
        str | None, typer.Option(metavar="NAME", help="The model and loss, such as svm-hinge or linear-l1.")
    ] = None,
    design: Annotated[
        Design | None,
        typer.Option(help="How the labelled rows were picked. By default as on record, or unknown."),
    ] = None,
    group: options.Group = None,
    delta: options.Delta = 0.05,
    label_smoothness: Annotated[
        float, typer.Option(min=0, help="Assume that labels change at most this fast with distance (lambda).")
    ] = math.inf,
    y_range: Annotated[
        tuple[float, float] | None,
        typer.Option(metavar="LOW HIGH", help="For regression: no label can lie outside this range."),
    ] = None,
    model: options.ModelPath = None,
    task: options.Task = None,
    missing: options.Missing = None,
    ignore: options.Ignore = None,
    worksheet: options.Worksheet = None,
    seed: options.Seed = 0,
    record: options.RecordPath = None,
    as_json: options.Json = False,
) -> None:
    """Bound the risk of a model of the labelled rows, term by term."""
    import numpy as np

    from jalbounds.api.evaluate import evaluate
    from jalbounds.certify import premises
    from jalbounds.certify.certificate import restated
    from jalbounds.cli.opening import Options, open_loop
    from jalbounds.core.models import catalogue

    if model and setting:
        raise ValueError("--model saves the learner's model; a setting's is `report.model` in Python")
    implied = "regression" if y_range else None
    if setting:
        implied = "classification" if catalogue.setting(setting).n_classes else "regression"
    loop = open_loop(
        file,
        target,
        record,
        Options(task=task or implied, missing=missing, ignore=ignore, worksheet=worksheet, group=group),
    )
    if not loop.for_training.any():
        raise ValueError(f"no row has a training label in column {loop.target!r}, so nothing is bounded")
    groups, known = loop.groups, _design(loop, design)
    pool, features = loop.in_pool, loop.features
    counts = loop.record.draws.counts[pool] if loop.design == known == "sampled" else None
    with progress("Computing the bound"):
        report = evaluate(
            features.values[pool],
            np.where(loop.withheld, np.array(None), loop.labels)[pool],
            task=loop.task,
            missing_label=math.nan,
            setting=setting,
            design=known,
            counts=counts,
            groups=groups.among(pool),
            delta=delta,
            label_smoothness=label_smoothness,
            y_range=y_range,
            seed=seed,
        )
    suspect, training = loop.column.suspect, loop.for_training
    replaced = {row for row, _ in loop.record.replaced if training[row]}
    assumed = [premises.REAL_LABEL(suspect, loop.column.hint())] if suspect else []
    assumed += [premises.FAIR_CORRECTIONS(len(replaced))] * bool(replaced)
    by_group = premises.SAME_POPULATION in report.certificate.premises
    if by_group and any(code.indicated is not None or code.text for code in features.codes):
        assumed.append(premises.SEEN_GROUPS)
    report = restated(report, report.certificate.assuming(*assumed))
    if model:
        dataclasses.replace(report.model, encoding=loop.encoding).save(model)
    aside = f"\nThe pool is the table without the {(~pool).sum()} rows set aside." if not pool.all() else ""
    aside += f"\nSaved the model that is bounded as {model}." if model else ""
    emit(as_json, {**report.to_dict(), "columns": features.to_dict()}, f"{features}{aside}", report)


def _design(loop: Loop, declared: Design | None) -> str | None:
    """The declared design, unless the record shows it to be false."""
    from jalbounds.campaign.table.loop import PICKED

    recorded = loop.design
    if declared is None:
        return recorded
    if declared in ("sampled", "chosen") and loop.picked and declared != recorded:
        shown = recorded or "unknown, as the labelled rows are not exactly those that were asked for"
        raise ValueError(f"--design {declared} contradicts the loop's record, by which the design is {shown}")
    picked = set(loop.exported(PICKED)[loop.for_training].tolist())
    if declared in ("sampled", "chosen") and (other := picked & {*Design} - {declared}):
        raise ValueError(f"--design {declared} contradicts the column {PICKED!r}, which says {min(other)}")
    return declared.value
