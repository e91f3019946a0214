"""Which row a told run belongs to. An audit is sound only if that does not depend on what the run gave."""

import decimal
from collections.abc import Iterable

import numpy as np

from jalbounds.campaign.box.runs import BoxRuns, Result
from jalbounds.core.checks import warn

_MOST_ROUNDING, _LARGEST_CELL = 0.01, 1e-3
"""As shares: of an input's range, and of the box that lies as near to a point as its rounding does."""
_FLOAT32 = 2e-7


def matched(
    population: BoxRuns, runs: list[Result], asked: list[int], open_: list[int], *, replace: bool
) -> tuple[dict[int, Result], list[Result]]:
    """The runs that answer or change a row, by that row; and those that were made elsewhere."""
    open_, answers, elsewhere = list(open_), dict[int, Result](), list[Result]()
    on_record = _Record(population, set(asked))
    repeats = [on_record.use_up(run) for run in runs]
    exact = [_equal(population, run.point, open_) for run in runs]
    # With whole numbers, an open point may have been run before. Beside other old runs, it is that old run.
    is_retold = any(row is not None and not rows for row, rows in zip(repeats, exact, strict=True))
    others = []
    for run, row, rows in zip(runs, repeats, exact, strict=True):
        rows = [one for one in rows if one in open_]
        if rows and (row is None or not is_retold):
            open_.remove(rows[0])
            answers[rows[0]] = run
        elif row is None:
            others.append(run)
        elif run.gradients is not None and (replace or population.runs[row].gradients is None):
            answers[row] = Result(population.runs[row].point, population.runs[row].values, run.gradients)
    for run in others:
        earlier = [row for row in on_record.rows_at(run.point) if row not in answers]
        if earlier and (replace or (population.runs[earlier[0]].has_failed and not run.has_failed)):
            answers[earlier[0]] = run
        elif not earlier and (rows := _rounded(population, run.point, open_)):
            open_.remove(rows[0])
            answers[rows[0]] = run
        else:
            elsewhere.append(run)
    _warn_of_coarse_rounding(population, runs, open_)
    return answers, elsewhere


class _Record:
    """The runs on record, each of which one call can repeat once."""

    def __init__(self, population: BoxRuns, asked: set[int]) -> None:
        self._population, self._used, self._by_point = population, set[int](), dict[bytes, list[int]]()
        self._asked = [row for row in population.runs if row in asked]
        for row, run in population.runs.items():
            self._by_point.setdefault(run.point.tobytes(), []).append(row)

    def rows_at(self, point: np.ndarray) -> list[int]:
        """Those that were told at this point, or were asked for at one that rounds to it."""
        rows = self._by_point.get(point.tobytes()) or _rounded(self._population, point, self._asked)
        return [row for row in rows if row not in self._used]

    def use_up(self, run: Result) -> int | None:
        """The row that this run repeats, if there is one."""
        for row in self.rows_at(run.point):
            if _is_the_same_result(run.values, self._population.runs[row].values):
                self._used.add(row)
                return row
        return None


def _equal(population: BoxRuns, point: np.ndarray, rows: list[int]) -> list[int]:
    return np.compress((population.x[rows] == point).all(axis=1), rows).tolist()


def _rounded(population: BoxRuns, point: np.ndarray, rows: list[int]) -> list[int]:
    """Those of `rows` that `point` is, but for a slight rounding; the nearest first."""
    rows = np.compress(_has_fewer_digits(population, point, population.x[rows]), rows).tolist()
    if not rows:
        return []
    box, asked = population.box, population.x[rows]
    apart = np.abs(box.to_cube(asked) - box.to_cube(point[None]))
    is_continuous = ~np.array(box.whole) & (box.upper > box.lower)
    is_near = (apart <= _MOST_ROUNDING).all(axis=1)
    is_near &= (2 * apart[:, is_continuous]).prod(axis=1) <= max(_LARGEST_CELL, ~is_continuous.any())
    is_near &= (is_continuous | (np.abs(asked - point) <= _MOST_ROUNDING * np.abs(asked))).all(axis=1)
    near = np.flatnonzero(is_near)
    return [rows[at] for at in near[np.argsort(apart[near].sum(axis=1), kind="stable")]]


def _has_fewer_digits(population: BoxRuns, point: np.ndarray, asked: np.ndarray) -> np.ndarray:
    """For each asked point. One that was moved keeps its many digits, and one that was rounded does not."""
    units = np.where(population.box.whole, 0.0, _last_digits(point.tolist()))
    gaps = np.abs(asked - point)
    return ((gaps < units) | (gaps <= _FLOAT32 * np.abs(asked) * (units > 0))).all(axis=1)


def _last_digits(numbers: Iterable[float]) -> np.ndarray:
    """The unit of each one's last digit. A number that float32 holds may have passed through it."""
    with np.errstate(over="ignore"):
        texts = [str(np.float32(one)) if float(np.float32(one)) == one else repr(one) for one in numbers]
    return np.array([10.0 ** int(decimal.Decimal(text).normalize().as_tuple().exponent) for text in texts])


def _is_the_same_result(told: np.ndarray, known: np.ndarray) -> bool:
    """But for the digits that a sheet may have dropped."""
    if told.shape != known.shape or not told.size:
        return told.shape == known.shape
    gaps = np.abs(told - known)
    worst = int(gaps.argmax())
    return bool(gaps[worst] <= min(_last_digits([float(told[worst])])[0], 1e-4 * np.abs(known).max()))


def _warn_of_coarse_rounding(population: BoxRuns, runs: list[Result], open_: list[int]) -> None:
    """Otherwise the same points would be asked for without end, and nothing would say why."""
    if open_ and len(runs) <= 2 * len(open_):
        coarse = sum(_has_fewer_digits(population, run.point, population.x[open_]).any() for run in runs)
        if coarse:
            warn(
                f"{coarse} point(s) look like open ones with too few digits to tell, so those stay open. "
                "Keep each input to a thousandth of its range, or of its size on a log scale"
            )
