"""How often is a user who follows the printed advice told to stop at a goal that no model can meet?

python -m benchmarks.advice [RUNS]
"""

import contextlib
import csv
import io
import json
import re
import shlex
import sys
import tempfile
from pathlib import Path

import numpy as np

import jalbounds as jb
from jalbounds.cli import main as command_line
from jalbounds.integrations.experiments.report import print_header, print_row

NOISE, GOAL = 0.2, 0.199
"""The share of labels that are flipped, which is the best possible error, and a goal just below it."""
ROWS, LOOKS = 1500, 5


def false_stops_in_python(method, runs, *, obedient=True):
    """The share of runs that stop. One who is not `obedient` doubles the audit and looks again."""
    stops = 0
    for seed in range(runs):
        losses, size = np.random.default_rng(seed).random(ROWS) < NOISE, 150
        for _ in range(LOOKS - 1):
            draw = jb.draw_audit(ROWS, size, set_aside=True, seed=seed)
            result = jb.audit(draw, losses[draw.rows], method=method, target=GOAL if obedient else None)
            more = result.more_labels if obedient else size
            if result.bound <= GOAL or not more or size == ROWS:
                break
            size = min(size + more, ROWS)
        stops += result.stop if obedient else result.bound <= GOAL
    return stops / runs


def follow_the_loop(folder, seed, goal=GOAL, labelled=0):
    """Whether the commands say stop. The user takes the last way on that each piece of advice names.

    The model soon is the best possible one, so every check is as close to the goal as it can be.
    """
    rng = np.random.default_rng(seed)
    side, flipped = rng.integers(2, size=ROWS), rng.permutation(ROWS) < NOISE * ROWS
    x, truth = 6 * side + rng.normal(size=ROWS).round(3), np.where(side ^ flipped, "yes", "no")
    table, sheet = Path(folder) / f"{seed}.csv", Path(folder) / f"{seed}-sheet.csv"
    _write(table, [["id", "x", "y"], *([i, x[i], truth[i] if i < labelled else ""] for i in range(ROWS))])

    def label(command, *options):
        if _run(command, table, *options, sheet) is None:
            return None  # No row is left.
        with sheet.open(encoding="utf-8-sig", newline="") as file:
            header, *rows = csv.reader(file)
        _write(sheet, [header, *([row[0], truth[int(row[3])], *row[2:]] for row in rows)])
        return _run("label", table, sheet)

    label("query", "--target", "y", "--goal", goal, "--batch", 16, "--seed", seed, "--sheet")
    state = label("audit", "--batch", 80, "--seed", seed, "--sheet")
    for _ in range(LOOKS - 1):
        if state is None or state["stop"]:
            break
        ways = re.split(r"[;,] or ", state["audit"]["advice"])
        for command in re.findall(r"`jalbounds (.*?)`", ways[-1]):
            state = label(*shlex.split(command))
    return bool(state and state["stop"])


def _write(path, rows):
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)


def _run(*arguments):
    out = io.StringIO()
    with (
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(io.StringIO()),
        contextlib.suppress(SystemExit),
    ):
        command_line([*map(str, arguments), "--json"])
    return json.loads(out.getvalue() or "null")


def main(runs=600):
    def show(user, rate, count):
        print_row([user, count, f"{rate:.3f} ± {(rate * (1 - rate) / count) ** 0.5:.3f}"])

    print_header("user", "runs", "told to stop")
    for method in ("binomial", "betting", "anytime"):
        show(f"`jb.audit`, {method}", false_stops_in_python(method, 10 * runs), 10 * runs)
    show(
        "control: grows a binomial audit",
        false_stops_in_python("binomial", 10 * runs, obedient=False),
        10 * runs,
    )
    for name, labelled in (("an unlabelled", 0), ("a partly labelled", 40)):
        with tempfile.TemporaryDirectory() as folder:
            stops = [follow_the_loop(folder, seed, labelled=labelled) for seed in range(runs)]
        show(f"the commands, on {name} table", np.mean(stops), runs)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
