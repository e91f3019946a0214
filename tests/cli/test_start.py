import os

import pytest

from jalbounds.certify.metrics import MAE, METRIC_NAMES
from jalbounds.certify.premises import DESIGNS
from jalbounds.cli.bound import Design
from jalbounds.cli.compilation import keep_compilations
from jalbounds.cli.next import Measure
from jalbounds.loop import models
from tests.cli.desk import Desk, as_json


def test_the_choices_that_help_lists_are_the_librarys():
    assert [*Design] == [*DESIGNS] and [*Measure] == [*METRIC_NAMES, MAE]


@pytest.mark.parametrize("hindrance", [None, "off", "open to others", "a file"])
def test_a_cache_is_used_only_if_it_is_wanted_and_private(tmp_path, monkeypatch, hindrance):
    monkeypatch.setattr(os, "environ", {"JALBOUNDS_CACHE": hindrance or ""})
    monkeypatch.setattr("platformdirs.user_cache_path", lambda *_, **__: tmp_path)
    if hindrance == "a file":
        (tmp_path / "compiled").touch()
    elif hindrance == "open to others":
        (tmp_path / "compiled").mkdir()
        (tmp_path / "compiled").chmod(0o777)
    keep_compilations()
    assert os.environ.get("JAX_COMPILATION_CACHE_DIR") == (None if hindrance else str(tmp_path / "compiled"))


def test_status_trains_only_when_a_label_has_changed(tmp_path, monkeypatch):
    desk, trainings, train = Desk(tmp_path), [], models.train_on_pool
    monkeypatch.setattr(
        models, "train_on_pool", lambda *given, **more: trainings.append(1) or train(*given, **more)
    )
    desk.query()
    first = desk.answer()
    assert as_json("status", desk.table)["estimate"] == first["estimate"] and len(trainings) == 1
    (tmp_path / "pets.csv.jalbounds.fit.npz").write_text("spoilt")
    assert as_json("status", desk.table)["estimate"] == first["estimate"] and len(trainings) == 2
    desk.query(), desk.answer()
    assert len(trainings) == 3
