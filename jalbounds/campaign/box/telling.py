"""Take in the values of runs: which rows they answer, and how far the audited model was off."""

import dataclasses
import math
from typing import Any

import numpy as np

from jalbounds.api.learner.runs import Runs, read_points
from jalbounds.campaign.answers import Answers
from jalbounds.campaign.box.matching import matched
from jalbounds.campaign.box.runs import BoxRuns, Result
from jalbounds.campaign.box.surrogate import runs_of, with_rows
from jalbounds.campaign.snapshot import Snapshot
from jalbounds.core.checks import require
from jalbounds.data.arrays import TableLike
from jalbounds.data.frames import frame_names

_LARGEST_ERROR = 1e300


def told(now: Snapshot, points: TableLike, values: Any, gradients: Any, *, replace: bool) -> Snapshot:
    """Each run answers one open row if it can. Any other is a new row, unless it is on record already."""
    population = runs_of(now)
    runs, outputs = _read(population, points, values, gradients)
    open_ = population.given_out(now.open)
    answered, new = matched(population, runs, now.state.asked, open_, replace=replace)
    known, audits = population.runs, filter(None, (now.state.audit, now.state.certified))
    audited = {row for audit in audits for row in audit.rows}
    answered |= dict(enumerate(new, len(population)))
    now = with_rows(now, np.reshape([run.point for run in new], (-1, population.box.width)))
    labels, skipped = now.answers.labels.copy(), now.answers.skipped.copy()
    errors = _errors(now, {row: answered[row] for row in now.open_in_audit if row in answered})
    for row, run in answered.items():
        if row in audited and row in known and np.array_equal(run.values, known[row].values):
            continue
        # Any other label makes the model train again, and counts as a miss in an audit.
        again = None if row not in known else 1 + 2 * min(labels[row] or 0.0, _LARGEST_ERROR)
        labels[row], skipped[row] = None if run.has_failed else again or errors.get(row, 0.0), run.has_failed
    population = dataclasses.replace(runs_of(now), runs=known | answered, outputs=outputs)
    return now.replace(population=population, answers=Answers(labels, skipped))


def _read(
    population: BoxRuns, points: TableLike, values: Any, gradients: Any
) -> tuple[list[Result], tuple[int, ...] | None]:
    """The runs, and the shape of one run's values."""
    box = population.box
    if (
        not frame_names(points)
        and np.shape(points) == (box.width,)
        and (box.width > 1 or not np.ndim(values))
    ):
        points, values, gradients = [points], [values], None if gradients is None else [gradients]
    x = np.asarray(read_points(box, points, "points"))
    require(values is not None, "values must hold what each run gave, with NaN for one that failed")
    values = np.full(len(x), np.nan) if np.isscalar(values) and _is_failure(values) else _in_one_shape(values)
    given = Runs.read(x, values, None)
    if given.labelled.any() and gradients is not None:
        gradients = _in_one_shape(gradients, (*np.shape(values)[1:], box.width))
        given = Runs.read(x, values, gradients).without_failures()
    outputs = given.outputs if given.labelled.any() else population.outputs
    require(
        population.outputs in (None, outputs),
        f"each run's values have had the shape {population.outputs} so far, but these have {outputs}",
    )
    slopes = (
        [None] * len(x)
        if given.gradients is None
        else [one if np.isfinite(one).any() else None for one in given.gradients]
    )
    parts = zip(x, given.y, given.labelled, slopes, strict=True)
    return [Result(point, y if is_whole else y[:0], slope) for point, y, is_whole, slope in parts], outputs


def _is_failure(value: Any) -> bool:
    return value is None or (isinstance(value, float | np.floating) and not math.isfinite(value))


def _in_one_shape(values: Any, usual: tuple[int, ...] = ()) -> Any:
    """In a list, one NaN or None may stand for all the values of a run."""
    if not isinstance(values, list | tuple):
        return values
    shape = next((np.shape(one) for one in values if not _is_failure(one)), usual)
    return [np.full(shape, np.nan) if _is_failure(one) else one for one in values]


def _errors(now: Snapshot, runs: dict[int, Result]) -> dict[int, float]:
    """The largest over the outputs. The run may have been at the point as asked or as told, so both count."""
    rows = [row for row, run in runs.items() if not run.has_failed]
    if not rows:
        return {}
    assert now.model
    points = np.vstack([now.population.x[rows], [runs[row].point for row in rows]])
    predicted = np.asarray(now.model.model.named(points)).reshape(2, len(rows), -1)
    with np.errstate(over="ignore"):
        errors = np.abs(predicted - np.array([runs[row].values for row in rows])).max(axis=(0, 2))
    return dict(zip(rows, np.fmin(errors, _LARGEST_ERROR).tolist(), strict=True))
