import re
import runpy
import shlex
import sys
from pathlib import Path

import typer

from jalbounds.cli import app
from tests.cli.desk import read_rows, run

DOCS = Path(__file__).parents[2] / "docs"
GUIDE = (DOCS / "practitioners.md").read_text(encoding="utf-8")


def follow(heading, monkeypatch, repeated=None):
    """Run a section's commands, and block `repeated` until it says stop. Return what each said last."""
    section, said = GUIDE.split(f"## {heading}\n")[1].split("\n## ")[0], {}
    Path("practice.py").write_text(re.search(r"```python\n(.*?)```", GUIDE, re.S)[1])
    for number, block in enumerate(re.findall(r"```sh\n(.*?)```", section, re.S)):
        for program, *arguments in map(shlex.split, block.splitlines() * (12 if number == repeated else 1)):
            if program == "python":
                monkeypatch.setattr(sys, "argv", arguments)
                runpy.run_path(arguments[0])
                continue
            result = run(*arguments)
            assert result.status == 0, (arguments, result.err)
            said[arguments[0]] = result.out
    assert "(certified)" in said["status"] and "You can stop" in said["status"]
    return read_rows("labelled.csv")


def test_the_guides_commands_lead_to_a_certified_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exported = follow("Five minutes to a result", monkeypatch, repeated=1)
    for column in ("jalbounds_prediction", "jalbounds_confidence"):
        assert [row[column] for row in exported] == [row[column] for row in read_rows("predicted.csv")]


def test_a_loop_that_is_directed_by_hand_leads_to_a_certified_stop(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exported = follow("Deciding yourself when to audit", monkeypatch)
    assert sum(bool(row["diagnosis"]) for row in exported) == 40


def test_the_reference_names_every_command_and_option():
    reference = (DOCS / "reference.md").read_text(encoding="utf-8")
    for name, command in typer.main.get_command(app).commands.items():
        assert f"## `{name}`" in reference
        flags = [flag for parameter in command.params for flag in parameter.opts if flag.startswith("--")]
        assert [flag for flag in flags if f"`{flag}" not in reference] == []
