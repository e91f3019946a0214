"""Every label that was acknowledged is on its row at the end, whatever else happens meanwhile."""

import itertools
import os
import subprocess
import sys

import numpy as np
import pytest

from jalbounds.campaign import steps
from tests.cli.desk import ROWS, Desk, as_json, read_rows, refusal, run, write_rows

CLASSES = ["01", "1", "=cat", "dog, wet", "NA"]


def exported_labels(desk):
    path = desk.folder / "export.csv"
    path.unlink(missing_ok=True)
    as_json("export", desk.table, path)
    labels = {int(row["id"]): row["y"] or row["jalbounds_audit_label"] for row in read_rows(path)}
    return {row: label.removeprefix("'") for row, label in labels.items() if label}


def interrupted(monkeypatch, rng, *command):
    """Stop the command just before or just after one of its files takes its place."""
    replace, count, moment = os.replace, itertools.count(), rng.integers(4)

    def replace_or_die(*paths):
        if next(count) == moment:
            raise KeyboardInterrupt
        replace(*paths)
        if next(count) == moment:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", replace_or_die)
        return run(*command)


@pytest.mark.parametrize("seed", range(6))
def test_random_sequences_of_commands_keep_every_label(tmp_path, monkeypatch, seed):
    desk, rng = Desk(tmp_path), np.random.default_rng(seed)
    desk.query("--task", "classification", *["--set-aside", 0] * (seed % 2))
    sheets, typed, taken, perhaps_taken = [desk.sheet], {}, {}, {}

    def play(*command):
        return interrupted(monkeypatch, rng, *command) if rng.random() < 0.2 else run(*command)

    for step in range(45):
        action = rng.choice(["query", "audit", "fill", "fill", "label", "label", "export", "status"])
        sheet = sheets[rng.integers(len(sheets))]
        if action in ("query", "audit"):
            path = sheet if rng.random() < 0.5 else tmp_path / f"{step}.csv"
            unsaved = path.exists() and any(
                row["y"] and int(row["id"]) not in perhaps_taken for row in read_rows(path)
            )
            fresh = ["--fresh"] * (action == "audit" and rng.random() < 0.3)
            result = play(action, desk.table, "--batch", 6, "--sheet", path, *fresh)
            assert result.status != 0 or not unsaved
            sheets += [path] * (path.exists() and path not in sheets)
        elif action == "fill":
            rows = read_rows(sheet)
            for row in rows:
                if rng.random() < 0.7:
                    row["y"] = typed.setdefault(int(row["id"]), str(rng.choice(CLASSES)))
                elif rng.random() < 0.2:
                    row["jalbounds_skip"] = "x"
            write_rows(sheet, list(rng.permutation(rows + rows[: rng.integers(2)])))
        elif action == "label":
            answers = {int(row["id"]): row["y"] for row in read_rows(sheet) if row["y"]}
            result = play("label", desk.table, sheet)
            assert result.status in (0, 1, 130) and "error" not in result.err.replace("error on", ""), (
                result.err
            )
            perhaps_taken |= answers
            taken |= answers if result.status == 0 else {}
        elif action == "status":
            counts = as_json("status", desk.table)["counts"]
            assert len(taken) <= counts["training"] + counts["audit"] <= len(perhaps_taken)
        else:
            assert taken.items() <= exported_labels(desk).items() <= perhaps_taken.items()
    assert taken and taken.items() <= exported_labels(desk).items() <= perhaps_taken.items()
    as_json("label", desk.table, *sheets)
    assert exported_labels(desk) == typed


# Waits for a line, so that all processes start together, and dawdles in the middle of every write.
WORKER = """
import os, sys, time
from jalbounds.cli import main
replace = os.replace
os.replace = lambda *paths: (time.sleep(0.05), replace(*paths))
print("ready", flush=True)
for line in sys.stdin:
    try:
        main([*line.rstrip().split("\\t"), "--json"])
    except SystemExit as end:
        print("status", end.code or 0, flush=True)
"""


def test_processes_that_run_together_keep_every_label(tmp_path):
    desk, rng = Desk(tmp_path), np.random.default_rng(0)
    desk.draw_audit(ROWS // 2)
    rows = desk.fill()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    workers = [subprocess.Popen([sys.executable, "-c", WORKER], text=True, **pipes) for _ in range(3)]
    handed_in = {}
    try:
        assert [worker.stdout.readline() for worker in workers] == ["ready\n"] * 3
        for turn in range(12):
            others = [
                ("status", desk.table, "--goal", 0.1 + turn / 100),
                ("audit", desk.table, "--sheet", tmp_path / "open.csv"),
            ]
            commands = [others[turn % 2]]
            for name in ("a.csv", "b.csv"):
                part, rows = rows[:2], rows[2:]
                write_rows(tmp_path / name, part)
                commands.append(("label", desk.table, tmp_path / name))
                handed_in |= {int(row["id"]): row["y"] for row in part}
            for worker, position in zip(workers, rng.permutation(3), strict=True):
                print(*commands[position], sep="\t", file=worker.stdin, flush=True)
            for worker in workers:
                assert next(line for line in worker.stdout if line.startswith("status")) == "status 0\n"
    finally:
        for worker in workers:
            worker.communicate()
    assert exported_labels(desk) == handed_in and len(handed_in) == 48
    assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize("command", ["query", "audit"])
def test_labels_that_are_saved_while_the_next_rows_are_picked_survive(tmp_path, monkeypatch, command):
    desk = Desk(tmp_path, labelled=20)
    desk.query()
    before, name = desk.record.read_bytes(), {"query": "select", "audit": "extend_audit"}[command]
    pick = getattr(steps, name)
    monkeypatch.setattr(steps, name, lambda *given, **options: desk.fill() and pick(*given, **options))
    assert "was saved while" in refusal(command, desk.table, "--batch", 12, "--sheet", desk.sheet)
    assert desk.record.read_bytes() == before
    assert desk.label()["taken"]["new"] == 6


def test_a_writer_that_takes_no_lock_is_not_saved_over(tmp_path, monkeypatch):
    desk, fsync = Desk(tmp_path), os.fsync
    desk.query()
    desk.fill()
    theirs = desk.record.read_text().replace('"goal": null', '"goal": 0.5')
    monkeypatch.setattr(os, "fsync", lambda file: (desk.record.write_text(theirs), fsync(file)))
    assert "was saved while" in refusal("label", desk.table, desk.sheet)
    assert desk.record.read_text() == theirs
