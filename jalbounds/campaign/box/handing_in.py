"""Take a sheet of runs into a loop on a box: all of them, or none."""

import dataclasses
from collections.abc import Iterable

import numpy as np

from jalbounds.campaign.box.loop import BoxLoop
from jalbounds.campaign.box.matching import matched
from jalbounds.campaign.box.runs import Result
from jalbounds.campaign.sheets.answers import took
from jalbounds.campaign.sheets.numbers import FAILED, row_name
from jalbounds.campaign.sheets.runs import RunSheet
from jalbounds.core.checks import require
from jalbounds.data.labels.quantities import number_text
from jalbounds.data.labels.texts import screenful

_DROPPED_DIGITS = 1e-6


@dataclasses.dataclass
class RunsTaken:
    """How many runs of each kind the sheets held. `elsewhere` and `failed` are among the `new`."""

    new: int = 0
    elsewhere: int = 0
    failed: int = 0
    repeated: int = 0
    replaced: int = 0

    def __str__(self) -> str:
        extras = {
            "of them failed": self.failed,
            "already on record": self.repeated,
            "replaced": self.replaced,
        }
        elsewhere = (
            f" {self.elsewhere} run(s) are at no point that was asked for, and were taken as made elsewhere: "
            "they only train, and a point that was moved stays open."
        )
        return took(self.new, "run", extras) + elsewhere * bool(self.elsewhere)


def take_runs(loop: BoxLoop, sheet: RunSheet, taken: RunsTaken, *, replace: bool) -> None:
    """Tell the campaign, and add to `taken`. Results that differ from those on record need `replace`."""
    runs, before, were_open = _distinct_runs(sheet), loop.population.runs, set(loop.now.open)
    gradients, conflicts = sheet.gradients.copy(), []
    for row, (run, known) in _matches_on_record(loop, runs).items():
        if _contradicts(run, known):
            conflicts.append(f"{row_name(sheet.table, row)} has {_in_words(run)}, not {_in_words(known)}")
        elif known.gradients is not None:
            # Told again beside a correction, they would replace themselves.
            gradients[row] = np.nan
    require(
        replace or not conflicts,
        f"{len(conflicts)} run(s) conflict with those on record. Nothing was taken; correct them, or pass "
        f"--replace. To add a second run at a point, keep a row for the first too:{screenful(conflicts)}",
    )
    if rows := list(runs):
        shape = len(rows), *(loop.population.outputs or sheet.values.shape[1:])
        slopes = gradients[rows].reshape(*shape, -1) if sheet.derivatives else None
        values = sheet.values[rows].reshape(shape)
        loop.campaign.tell(sheet.points[rows], values, slopes, replace=bool(conflicts))
    after = loop.population.runs
    new = [row for row in after if row not in before]
    replaced = sum(after[row] is not run for row, run in before.items())
    taken.new += len(new)
    taken.elsewhere += len(set(new) - were_open)
    taken.failed += sum(after[row].has_failed for row in new)
    taken.replaced += replaced
    taken.repeated += len(sheet.finished) - len(new) - replaced


def unasked(loop: BoxLoop, points: np.ndarray) -> np.ndarray:
    """Those of these points that are neither open nor on record, which only the sheet knows of."""
    runs = {point.tobytes(): Result(point, np.zeros(0), None) for point in points}
    return np.reshape([run.point for run in _matched(loop, runs.values())[1]], (-1, points.shape[1]))


def _distinct_runs(sheet: RunSheet) -> dict[int, Result]:
    """By the sheet's row. A row that was copied is no second run."""
    runs, seen = {}, set()
    for row in sheet.finished:
        point, values, slopes = sheet.points[row], sheet.values[row], sheet.gradients[row]
        if (content := np.r_[point, values, slopes.ravel()].tobytes()) not in seen:
            seen.add(content)
            runs[row] = Result(point, values[np.isfinite(values)], None if np.isnan(slopes).all() else slopes)
    return runs


def _matched(loop: BoxLoop, runs: Iterable[Result]) -> tuple[dict[int, Result], list[Result]]:
    """What telling these runs with `replace` would do."""
    open_ = loop.population.given_out(loop.now.open)
    return matched(loop.population, list(runs), loop.now.state.asked, open_, replace=True)


def _matches_on_record(loop: BoxLoop, runs: dict[int, Result]) -> dict[int, tuple[Result, Result]]:
    """By the sheet's row: what `replace` would put on record, and the run that is there."""

    def identity(run: Result) -> int:
        # A match that brings only gradients is a new object, which shares them with the sheet's run.
        return id(run if run.gradients is None else run.gradients)

    rows, known = {identity(run): row for row, run in runs.items()}, loop.population.runs
    answers = _matched(loop, runs.values())[0]
    return {rows[identity(run)]: (run, known[old]) for old, run in answers.items() if old in known}


def _contradicts(run: Result, known: Result) -> bool:
    """A value after a failure contradicts nothing, and nor do a run's first gradients."""
    if not np.array_equal(run.values, known.values):
        return not known.has_failed
    if run.gradients is None or known.gradients is None:
        return False
    return not (
        np.isnan(run.gradients) | np.isclose(run.gradients, known.gradients, _DROPPED_DIGITS, 0)
    ).all()


def _in_words(run: Result) -> str:
    slopes = np.zeros(0) if run.gradients is None else run.gradients[np.isfinite(run.gradients)]
    values, gradient = (", ".join(map(number_text, some[:10])) for some in (run.values, slopes))
    return (values or FAILED) + f" with the gradient {gradient}" * bool(gradient)
