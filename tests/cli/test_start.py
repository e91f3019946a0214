import functools
import json
import os
import subprocess
import sys

import pytest

from jalbounds.campaign import estimates
from jalbounds.certify.premises import DESIGNS
from jalbounds.cli.bound import Design
from jalbounds.cli.compilation import keep_compilations
from jalbounds.cli.programs import run_kept
from jalbounds.core import runner
from tests.cli.desk import Desk, as_json


def test_the_choices_that_help_lists_are_the_librarys():
    assert [*Design] == [*DESIGNS]


@pytest.mark.parametrize("hindrance", [None, "off", "open to others", "a file"])
def test_a_cache_is_used_only_if_it_is_wanted_and_private(tmp_path, monkeypatch, hindrance):
    monkeypatch.setattr(os, "environ", {"JALBOUNDS_CACHE": hindrance or ""})
    monkeypatch.setattr("platformdirs.user_cache_path", lambda *_, **__: tmp_path)
    monkeypatch.setattr(runner, "run", None)
    for folder in (tmp_path / "compiled", tmp_path / "traced"):
        if hindrance == "a file":
            folder.touch()
        elif hindrance == "open to others":
            folder.mkdir()
            folder.chmod(0o777)
    keep_compilations()
    assert os.environ.get("JAX_COMPILATION_CACHE_DIR") == (None if hindrance else str(tmp_path / "compiled"))
    assert (runner.run and runner.run.args) == (None if hindrance else (tmp_path / "traced",))


def test_kept_programs_pick_the_same_rows_in_a_new_process(tmp_path, monkeypatch):
    desk, folder = Desk(tmp_path), tmp_path / "traced"
    arguments = "query", str(desk.table), "--target", "last", "--task", "classification", "--json"
    wanted = as_json(*arguments[:-1])["rows"]
    folder.mkdir()
    monkeypatch.setattr("jalbounds.api.learner.fitting._latest", {})
    monkeypatch.setattr(runner, "run", functools.partial(run_kept, folder))
    assert as_json(*arguments[:-1])["rows"] == wanted
    written = {file: file.stat().st_mtime_ns for file in folder.iterdir()}
    code = (
        "import functools, pathlib; from jalbounds.cli.programs import run_kept; from jalbounds.core "
        f"import runner;runner.run = functools.partial(run_kept, pathlib.Path({str(folder)!r}))"
    )
    command = sys.executable, "-c", f"{code}; from jalbounds.cli import main; main()", *arguments
    assert json.loads(subprocess.check_output(command))["rows"] == wanted
    assert written and written == {file: file.stat().st_mtime_ns for file in folder.iterdir()}


def test_status_trains_only_when_a_label_has_changed(tmp_path, monkeypatch):
    desk, trainings, train = Desk(tmp_path), [], estimates.fit_model
    monkeypatch.setattr(
        estimates, "fit_model", lambda *given, **more: trainings.append(1) or train(*given, **more)
    )
    desk.query()
    first = desk.answer()
    assert as_json("status", desk.table)["estimate"] == first["estimate"] and len(trainings) == 1
    (tmp_path / "pets.csv.jalbounds.model.npz").write_text("spoilt")
    assert as_json("status", desk.table)["estimate"] == first["estimate"] and len(trainings) == 2
    desk.query(), desk.answer()
    assert len(trainings) == 3
