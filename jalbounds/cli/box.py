"""`next`, `label`, `status`, `predict`, `export` and `report`, for a file of ranges."""

import dataclasses
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from jalbounds.campaign.box.handing_in import RunsTaken, take_runs, unasked
from jalbounds.campaign.box.loop import BoxLoop, changing_box_loop
from jalbounds.campaign.sheets.export import ODD, PREDICTION, write_columns
from jalbounds.campaign.sheets.numbers import number_cell, usual_mark
from jalbounds.campaign.sheets.ranges import in_words
from jalbounds.campaign.sheets.runs import (
    Derivative,
    RunSheet,
    header_of,
    outside,
    read_inputs,
    read_run_sheet,
    write_run_sheet,
)
from jalbounds.campaign.sheets.sheet import warn_if_open
from jalbounds.certify.metrics import MissRate
from jalbounds.cli.output import emit
from jalbounds.core.checks import require, warn
from jalbounds.core.tasks import REGRESSION
from jalbounds.data.cells import TEXT
from jalbounds.data.features.columns import OWN_PREFIX
from jalbounds.data.files.read import read_table
from jalbounds.data.files.write import check_csv_path, contents
from jalbounds.progress import progress

_IMPLIED = {"task": REGRESSION.name, "metric": MissRate.name, "scope": "new"}
_DEVIATION = f"{OWN_PREFIX}std"


def on_a_box(name: str, options: dict[str, Any]) -> None:
    """Run the command of this name, unless it or one of the options that were given is only for tables."""
    ranges = f"{options['file']} is a simulator's file of ranges"
    require(name in _COMMANDS, f"{ranges}, and `{name}` needs a table; use one of {', '.join(_COMMANDS)}")
    taken = inspect.signature(_COMMANDS[name]).parameters
    for option, value in options.items():
        is_idle = value in (None, False, [], (), _IMPLIED.get(option))
        require(option in taken or is_idle, f"{ranges}, with which --{option.replace('_', '-')} does not go")
    _COMMANDS[name](**{option: options[option] for option in taken})


def _next(
    file: Path,
    sheet: Path,
    target: str | None,
    goal: float | None,
    tolerance: float | None,
    batch: int,
    replace: bool,
    worksheet: str | None,
    delta: float | None,
    seed: int | None,
    record: Path | None,
    as_json: bool,
) -> None:
    check_csv_path(sheet, ".xlsx")
    with changing_box_loop(file, record, target, worksheet, may_begin=True, delta=delta, seed=seed) as loop:
        for path, what in (file, "the file of ranges"), (loop.path, "the loop's record"):
            require(sheet.resolve() != path.resolve(), f"{sheet} is {what}; give the sheet another name")
        campaign, begins, taken, seen = loop.campaign, loop.saved is None, RunsTaken(), contents(sheet)
        loop.restate(goal, tolerance)
        filled = None if seen is None else read_run_sheet(sheet, campaign.box, loop.outputs)
        if filled:
            take_runs(loop, filled, taken, replace=replace)
        with progress("Training, and placing runs"):
            # However small the batch, no point that is still running leaves the sheet.
            points = campaign.ask(max(batch, len(campaign.open)))
            fields, text = _report(loop)
        step = "To use this model, run `jalbounds predict`." * fields["stop"]
        if len(points):
            step = _issue_sheet(loop, sheet, points, filled, seen)
    inputs = "; ".join(f"{name} {span}" for name, span in in_words(campaign.box).items())
    start = f"Began a loop in {loop.path}, with the inputs {inputs}." * begins
    fields = {"points": points.tolist(), "taken": dataclasses.asdict(taken), **fields}
    emit(as_json, fields, start, filled and taken, text, step)


def _issue_sheet(
    loop: BoxLoop, path: Path, points: np.ndarray, old: RunSheet | None, seen: bytes | None
) -> str:
    """The loop has been saved: if the sheet is then lost, a repeat writes the same open points again."""
    if old and old.added:
        raise ValueError(
            f"{path} has your {old.added[0]}, so it is kept. Its runs are on record; for the next points, "
            "give the sheet another name"
        )
    derivatives = dict.fromkeys([*(old.derivatives if old else ()), *_gradients(loop)])
    rows = np.vstack([points, unasked(loop, old.running)]) if old else points
    write_run_sheet(path, header_of(loop.campaign.box, loop.outputs, derivatives), rows, loop.ranges, seen)
    warn_if_open(path)
    return (
        f"Wrote {len(rows)} points to {path}. Fill in {', '.join(map(repr, loop.outputs))} (or put failed "
        "there), save it, and run this command again."
    )


def _label(file: Path, sheets: list[Path], replace: bool, record: Path | None, as_json: bool) -> None:
    taken = RunsTaken()
    with changing_box_loop(file, record) as loop, progress("Checking the model"):
        for path in sheets:
            take_runs(loop, read_run_sheet(path, loop.campaign.box, loop.outputs), taken, replace=replace)
        fields, text = _report(loop)
    emit(as_json, {"taken": dataclasses.asdict(taken), **fields}, taken, text)


def _status(
    file: Path,
    target: str | None,
    goal: float | None,
    worksheet: str | None,
    record: Path | None,
    as_json: bool,
) -> None:
    with changing_box_loop(file, record, target, worksheet) as loop, progress("Checking the model"):
        loop.restate(goal, None)
        fields, text = _report(loop)
    emit(as_json, fields, text)


def _predict(
    file: Path, new_file: Path, out: Path, worksheet: str | None, record: Path | None, as_json: bool
) -> None:
    with changing_box_loop(file, record) as loop, progress("Finding the model"):
        stop, model, box = _report(loop)[0]["stop"], loop.now.shown.model, loop.campaign.box
    if model is None:
        raise ValueError("no run has given a value, so there is no model yet; run `jalbounds next`")
    inputs = box.names or ()
    table = read_table(new_file, inputs[0], worksheet=worksheet)
    table.check_whole()
    x, mark, added = read_inputs(table, box), usual_mark(table), {}
    results = {PREDICTION: model.model.named(x), _DEVIATION: model.model.deviations(x)}
    for at, output in enumerate(loop.outputs):
        for kind, numbers in results.items():
            column = np.reshape(numbers, (len(x), -1))[:, at].tolist()
            added[f"{kind}_{output}"] = np.array([number_cell(value, mark) for value in column], TEXT)
    beyond = outside(box, x)
    if odd := int(beyond.any(axis=1).sum()):
        added[ODD] = np.array([", ".join(np.array(inputs)[row]) for row in beyond], TEXT)
        warn(
            f"{odd} row(s) lie outside the ranges, where nothing is certified; the column {ODD!r} marks them"
        )
    kept = [pair for pair in zip(table.names, table.columns, strict=True) if pair[0] not in (*added, ODD)]
    write_columns(out, [*kept, *added.items()], table)
    if not stop:
        warn("this model is not certified to meet a goal yet; `jalbounds status` says how it stands")
    fields = {"rows": len(table), "model": model.name, "stop": stop, "odd_rows": odd}
    emit(as_json, fields, f"Wrote {out}, with the predictions of {model.name} for {len(table)} rows.")


def _export(file: Path, out: Path, model: Path | None, record: Path | None, as_json: bool) -> None:
    # It is the way out of changed ranges, and it writes a sheet that `next` and `label` take.
    with changing_box_loop(file, record, may_differ=True) as loop, progress("Writing the runs"):
        _report(loop)
        campaign, own, slopes = loop.campaign, loop.now.shown.model, _gradients(loop)
    require(bool(own or not model), "no run has given a value, so there is no model for --model")
    points = campaign.points
    require(len(points) > 0, "no run is on record yet; fill in the sheet, and run `jalbounds next`")
    values = np.broadcast_to(campaign.labels.reshape(len(points), -1), (len(points), len(loop.outputs)))
    numbers = np.column_stack([points, np.where(np.isnan(values), np.inf, values), *slopes.values()])
    write_run_sheet(out, header_of(campaign.box, loop.outputs, slopes), numbers, loop.ranges, None)
    if model and own:
        own.model.save(model)
    saved = f" Saved {own.name} as {model}." if model and own else ""
    fields = {"labels": len(points), "model": own.name if own else None}
    emit(as_json, fields, f"Wrote {out}, with {len(points)} runs.{saved}")


def _page(file: Path, out: Path, record: Path | None, as_json: bool) -> None:
    with changing_box_loop(file, record, None, None) as loop:
        fields, _ = _report(loop)
        loop.campaign.report(out)
    emit(as_json, {"stop": fields["stop"]}, f"Wrote {out}.")


def _report(loop: BoxLoop) -> tuple[dict[str, Any], str]:
    """Take every step that the runs allow, and save. Return the status as JSON's keys, and as text."""
    status = loop.campaign.status()
    loop.save()
    return status.to_dict() | {"inputs": loop.campaign.box.names, "outputs": loop.outputs}, str(status)


def _gradients(loop: BoxLoop) -> dict[Derivative, np.ndarray]:
    """Each derivative that some run has, with an entry for every run."""
    slopes = loop.population.as_runs(list(loop.population.runs)).gradients
    if slopes is None:
        return {}
    known = np.argwhere(np.isfinite(slopes).any(axis=0)).tolist()
    return {(output, at): np.asarray(slopes[:, output, at]) for output, at in known}


_COMMANDS: dict[str, Callable[..., None]] = {
    "next": _next,
    "label": _label,
    "status": _status,
    "report": _page,
    "predict": _predict,
    "export": _export,
}
