"""A sheet of runs: a column for each input, for each output, and for any derivatives."""

import contextlib
import dataclasses
import re
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from jalbounds.campaign.sheets.numbers import (
    FAILED,
    cell_says,
    named_columns,
    number_cell,
    read_numbers,
    texts_of,
    usual_mark,
)
from jalbounds.campaign.sheets.workbook import write_workbook
from jalbounds.core.box import Box
from jalbounds.core.checks import require, warn
from jalbounds.data.files.formats import WORKBOOK_SUFFIXES
from jalbounds.data.files.ooxml import load_workbook
from jalbounds.data.files.read import read_table
from jalbounds.data.files.table import Table, name_key
from jalbounds.data.files.write import write_csv

Derivative = tuple[int, int]
"""The positions of an output and of an input."""

_DERIVATIVE = re.compile(r"[dD∂][\s_]*(.+?)\s*/\s*[dD∂][\s_]*(.+)")
_ROUNDING = 0.01
"""By this share of its range, a rounded point may lie outside the box."""


@dataclasses.dataclass(frozen=True)
class RunSheet:
    """What came back in a sheet, with an entry for each of its rows."""

    table: Table
    points: np.ndarray
    """NaN in a row that holds only a note."""
    values: np.ndarray
    """`(rows, outputs)`: NaN throughout while a run is running, and inf throughout if it failed."""
    gradients: np.ndarray
    """`(rows, outputs, inputs)`, with NaN where unknown."""
    derivatives: list[Derivative]
    """Those that have a column."""
    added: list[str]
    """Words for each column or worksheet of the user's own, which the loop does not keep."""

    @property
    def finished(self) -> list[int]:
        return np.flatnonzero(~np.isnan(self.values[:, 0])).tolist()

    @property
    def running(self) -> np.ndarray:
        """Their points."""
        return self.points[np.isnan(self.values[:, 0]) & ~np.isnan(self.points[:, 0])]


def read_run_sheet(path: Path, box: Box, outputs: Sequence[str]) -> RunSheet:
    table, inputs = read_table(path, outputs[0], every_row=True), box.names or ()
    own = named_columns(table, [*inputs, *outputs])
    at_inputs, at_outputs = own[: box.width], own[box.width :]
    slopes = _derivative_columns(table, own, inputs, outputs)
    numbers = read_numbers(table, [*at_outputs, *slopes.values()], may_fail=True)
    values, given = numbers[:, : len(outputs)], ~np.isnan(numbers).all(axis=1)
    failed = np.isinf(values).any(axis=1)
    values[failed] = np.inf
    for row, column in np.argwhere(np.isnan(values) & given[:, None]):
        raise ValueError(
            f"{cell_says(table, row, at_outputs[column])}, beside other results. Nothing was taken; fill it "
            f"in, write {FAILED!r} there, or empty the row's results until the run has ended"
        )
    gradients = np.full((len(table), len(outputs), box.width), np.nan)
    for (output, at), column in zip(slopes, numbers[:, len(outputs) :].T, strict=True):
        gradients[:, output, at] = np.where(np.isinf(column) | failed, np.nan, column)
    added = [
        f"column {name!r}"
        for at, name in enumerate(table.names)
        if at not in (*own, *slopes.values()) and (name != f"column{at}" or any(texts_of(table, at)))
    ]
    points = read_inputs(table, box, needed=given)
    for row, at in np.argwhere(outside(box, points))[:1]:
        warn(f"{cell_says(table, row, at_inputs[at])}, which is outside its range")
    return RunSheet(table, points, values, gradients, list(slopes), added + _other_worksheets(path))


def read_inputs(table: Table, box: Box, needed: np.ndarray | bool = True) -> np.ndarray:
    """Each row's point. Only a row that is not `needed` may have none."""
    positions = named_columns(table, box.names or ())
    points = read_numbers(table, positions)
    empty = np.isnan(points)
    for row, at in np.argwhere(empty & (needed | ~empty.all(axis=1))[:, None]):
        raise ValueError(f"{cell_says(table, row, positions[at])}; a point needs every input")
    for row, at in np.argwhere((points <= 0) & np.array([box.log])):
        raise ValueError(f"{cell_says(table, row, positions[at])}, but a log scale needs numbers above 0")
    return points


def outside(box: Box, points: np.ndarray) -> np.ndarray:
    """A mask of the coordinates that are beyond their range by more than rounding."""
    is_moved = (box.lower == box.upper) & (np.abs(points - box.lower) > _ROUNDING * np.abs(box.lower))
    return is_moved | (np.abs(np.asarray(box.to_cube(points)) - 0.5) > 0.5 + _ROUNDING)


def header_of(box: Box, outputs: Sequence[str], derivatives: Collection[Derivative]) -> list[str]:
    inputs = box.names or ()
    return [*inputs, *outputs, *(f"d {outputs[output]}/d {inputs[at]}" for output, at in derivatives)]


def write_run_sheet(
    path: Path, header: Sequence[str], numbers: np.ndarray, like: Table, seen: bytes | None
) -> None:
    """`numbers` fill the first columns. A CSV file has the separator and the decimal mark of `like`."""
    is_workbook, blank = path.suffix.lower() == ".xlsx", [""] * (len(header) - numbers.shape[1])
    mark = "." if is_workbook else usual_mark(like)
    rows = [header, *([number_cell(value, mark) for value in row] + blank for row in numbers.tolist())]
    if is_workbook:
        write_workbook(path, rows, (), seen, first_output=numbers.shape[1])
    else:
        write_csv(path, rows, like.separator, seen)


def _derivative_columns(
    table: Table, taken: Collection[int], inputs: Sequence[str], outputs: Sequence[str]
) -> dict[Derivative, int]:
    found: dict[Derivative, int] = {}
    for position, name in enumerate(table.names):
        if position in taken or not (parts := _DERIVATIVE.fullmatch(name)):
            continue
        output, at = _place(parts[1], outputs), _place(parts[2], inputs)
        if output is not None and at is not None:
            require((output, at) not in found, f"{table.path} has two columns for {name!r}; remove one")
            found[output, at] = position
    return found


def _place(name: str, names: Sequence[str]) -> int | None:
    """Other spellings count only if none is exact, and only if they fit one name."""
    alike = [at for at, own in enumerate(names) if name_key(own) == name_key(name)]
    return names.index(name) if name in names else alike[0] if len(alike) == 1 else None


def _other_worksheets(path: Path) -> list[str]:
    if path.suffix.lower() not in WORKBOOK_SUFFIXES:
        return []
    with contextlib.closing(load_workbook(path, results=True)[0]) as book:
        used = [sheet.title for sheet in book.worksheets if any(map(any, sheet.iter_rows(values_only=True)))]
    return [f"worksheets {', '.join(map(repr, used))}"] * (len(used) > 1)
