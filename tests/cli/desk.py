"""A user at a desk: a table with known true labels, the command line, and a spreadsheet."""

import contextlib
import csv
import dataclasses
import io
import json

import numpy as np

from jalbounds.cli import main

ROWS = 150


@dataclasses.dataclass
class Result:
    status: int
    out: str
    err: str


def run(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as stop:
            return Result(stop.code or 0, out.getvalue(), err.getvalue())
    raise AssertionError("main returned without a status")


def as_json(*arguments):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    result = run(*arguments, "--json")
    assert result.status == 0, result.err
    return json.loads(result.out, parse_constant=refuse)


def refusal(*arguments):
    result = run(*arguments)
    assert result.status != 0
    assert result.out == ""
    return result.err


def read_rows(path, separator=","):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file, delimiter=separator))


def write_rows(path, rows, separator=","):
    with open(path, "w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), delimiter=separator)
        writer.writeheader()
        writer.writerows(rows)


class Desk:
    """Two classes, or a quantity, that two features predict well. Row i has the id i."""

    def __init__(self, folder, *, labelled=0, regression=False):
        x = np.random.default_rng(0).normal(size=(ROWS, 2)).round(3)
        x[:, 0] += 2 * np.sign(x[:, 0])
        self.x = x
        self.truth = [f"{a + b:.2f}" if regression else "cat" if a > 0 else "dog" for a, b in x]
        self.folder, self.table, self.sheet = folder, folder / "pets.csv", folder / "next.csv"
        self.record = folder / "pets.csv.jalbounds.json"
        rows = [
            {"id": row, "a": a, "b": b, "y": self.truth[row] if row < labelled else ""}
            for row, (a, b) in enumerate(x)
        ]
        write_rows(self.table, rows)

    def query(self, *more, batch=6):
        return as_json("query", self.table, "--target", "y", "--batch", batch, "--sheet", self.sheet, *more)

    def draw_audit(self, size, *more):
        return as_json("audit", self.table, "--target", "y", "--batch", size, "--sheet", self.sheet, *more)

    def fill(self, count=None):
        """Label the sheet's first rows by their id, as a person would who never looks at the key."""
        rows = read_rows(self.sheet)
        for row in rows[:count]:
            row["y"] = self.truth[int(row["id"])]
        write_rows(self.sheet, rows)
        return rows

    def label(self, *more):
        return as_json("label", self.table, self.sheet, *more)

    def answer(self):
        self.fill()
        return self.label()

    def stored(self):
        return json.loads(self.record.read_text())

    def edit_table(self, change):
        rows = read_rows(self.table)
        write_rows(self.table, [change(row) for row in rows])
