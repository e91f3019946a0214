import re
import runpy
import shlex
import sys
from pathlib import Path

import typer

from jalbounds.cli import app
from tests.cli.desk import read_rows, run

DOCS = Path(__file__).parents[2] / "docs"


def test_the_guides_commands_lead_to_a_certified_stop(tmp_path, monkeypatch):
    guide = (DOCS / "labelling-loop.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    Path("practice.py").write_text(re.search(r"```python\n(.*?)```", guide, re.S)[1])
    said = {}
    for line in "".join(re.findall(r"```sh\n(.*?)```", guide, re.S)).splitlines():
        program, *arguments = shlex.split(line)
        if program == "python":
            monkeypatch.setattr(sys, "argv", arguments)
            runpy.run_path(arguments[0])
        else:
            result = said[arguments[0]] = run(*arguments)
            assert result.status == 0, (line, result.err)
    assert "(certified)" in said["status"].out
    assert "You can stop" in said["status"].out
    assert sum(bool(row["diagnosis"]) for row in read_rows("labelled.csv")) == 40


def test_the_reference_names_every_command_and_option():
    reference = (DOCS / "commands.md").read_text(encoding="utf-8")
    for name, command in typer.main.get_command(app).commands.items():
        assert f"## `{name}`" in reference
        flags = [flag for parameter in command.params for flag in parameter.opts if flag.startswith("--")]
        assert [flag for flag in flags if f"`{flag}" not in reference] == []
