import re
import runpy
import shlex
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import typer
from sklearn.datasets import load_digits

from jalbounds.cli import app
from tests.cli.desk import read_rows, run

DOCS = Path(__file__).parents[2] / "docs"
GUIDE = (DOCS / "practitioners.md").read_text(encoding="utf-8")


def follow(heading, monkeypatch, repeated=None, guide=GUIDE, script="practice.py"):
    """Run a section's commands, and block `repeated` until it says stop. It must end certified."""
    section, said = guide.split(f"## {heading}\n")[1].split("\n## ")[0], {}
    Path(script).write_text(re.search(r"```python\n(.*?)```", guide, re.S)[1])
    for number, block in enumerate(re.findall(r"```sh\n(.*?)```", section, re.S)):
        for program, *arguments in map(shlex.split, block.splitlines() * (20 if number == repeated else 1)):
            if program == "python":
                monkeypatch.setattr(sys, "argv", arguments)
                runpy.run_path(arguments[0])
                continue
            if arguments[0] == "next" and "You can stop" in said.get("next", ""):
                break
            result = run(*arguments)
            assert result.status == 0, (arguments, result.err)
            said[arguments[0]] = result.out
    assert "(certified)" in said["status"] and "You can stop" in said["status"]


def test_the_guides_commands_lead_to_a_certified_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    follow("Five minutes to a result", monkeypatch, repeated=1)
    exported = read_rows("labelled.csv")
    for column in ("jalbounds_prediction", "jalbounds_confidence"):
        assert [row[column] for row in exported] == [row[column] for row in read_rows("predicted.csv")]


def test_a_loop_that_is_directed_by_hand_leads_to_a_certified_stop(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    follow("Deciding yourself when to audit", monkeypatch)
    assert sum(bool(row["diagnosis"]) for row in read_rows("labelled.csv")) == 40


def test_the_guide_finishes_a_table_and_screens_a_pile(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    guide, digits = (DOCS / "finishing.md").read_text(encoding="utf-8"), load_digits().target
    for heading in "A label for every row", "Screening":
        follow(heading, monkeypatch, 1, guide, "digits.py")
    assert np.mean(pd.read_excel("finished.xlsx")["jalbounds_label_or_prediction"] != digits) <= 0.03
    assert np.mean(pd.read_csv("screened.csv")["wanted"][digits == 8] == "yes") >= 0.95


def test_the_reference_names_every_command_and_option():
    reference = (DOCS / "reference.md").read_text(encoding="utf-8")
    for name, command in typer.main.get_command(app).commands.items():
        assert f"## `{name}`" in reference
        flags = [flag for parameter in command.params for flag in parameter.opts if flag.startswith("--")]
        assert [flag for flag in flags if f"`{flag}" not in reference] == []
