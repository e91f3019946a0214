import dataclasses
import io
import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import jalbounds as jb
from jalbounds.data.files.archive import Format, Schema, read_archive, write_archive

WRITTEN = Path(__file__).parent / "format-1"
ROWS = pd.DataFrame({"size": np.sin(np.arange(40)), "colour": ["red", "green", "blue", None] * 10})
SPARSE = scipy.sparse.csr_array(np.maximum(np.sin(np.arange(12 * 150).reshape(12, 150) ** 2) - 0.8, 0))


def answers(model, rows):
    spread = model.predict_proba(rows)[:, 0] if model.classes else model.predict_std(rows)
    return [model.predict(rows).tolist(), spread.tolist()]


def test_a_saved_model_gives_the_same_predictions_in_a_new_process(tmp_path):
    model = jb.learn(ROWS, np.where(ROWS["size"] > 0, "=big", "small é"))
    model.save(tmp_path / "model")
    ROWS.to_csv(tmp_path / "rows.csv", index=False)
    code = (
        "import json, pandas, jalbounds as jb; model = jb.load('model');"
        "rows = pandas.read_csv('rows.csv', float_precision='round_trip');"
        "print(json.dumps([model.predict(rows).tolist(), model.predict_proba(rows)[:, 0].tolist()]))"
    )
    there = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=tmp_path)
    assert json.loads(there.stdout) == answers(model, ROWS), there.stderr


@pytest.mark.parametrize("name", ["classes", "quantity", "sparse"])
def test_files_of_format_1_still_give_their_answers(name, tmp_path):
    model, rows = jb.load(WRITTEN / f"{name}.npz"), SPARSE if name == "sparse" else ROWS
    wanted = json.loads((WRITTEN / "answers.json").read_text())[name]
    np.testing.assert_allclose(answers(model, rows), wanted, rtol=1e-3, atol=1e-3)
    model.save(tmp_path / "again.npz")
    assert answers(again := jb.load(tmp_path / "again.npz"), rows) == answers(model, rows)
    assert (again.classes, again.importances) == (model.classes, model.importances)


def npz(**arrays):
    np.savez(file := io.BytesIO(), **arrays)
    return file.getvalue()


def edited(old, new):
    arrays = dict(np.load(WRITTEN / "quantity.npz"))
    return npz(**arrays | {"header": np.frombuffer(arrays["header"].tobytes().replace(old, new), np.uint8)})


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda: (WRITTEN / "quantity.npz").read_bytes()[:-200], "cut short"),
        (lambda: b"", "no .npz file"),
        (lambda: pickle.dumps({"a": 1}), "no .npz file"),
        (lambda: npz(x=np.ones(3)), "no header"),
        (lambda: npz(header=np.array([{}])), "no jalbounds model"),
        (lambda: edited(b'"version": 1', b'"version": 5'), "format 5.*upgrade"),
        (lambda: edited(b'"weights"', b'"others"'), "damaged.*weights"),
    ],
)
def test_a_cut_or_foreign_file_names_the_cause(content, cause, tmp_path):
    (tmp_path / "model.npz").write_bytes(content())
    with pytest.raises(ValueError, match=cause):
        jb.load(tmp_path / "model.npz")


@dataclasses.dataclass(frozen=True)
class Stored:
    steps: tuple[str, ...]


def test_a_file_goes_through_the_migrations_that_are_newer_than_it(tmp_path):
    steps = tuple((to, lambda fields, to=to: fields["steps"].append(f"to {to}")) for to in (2, 3, 4))
    schemas = (Schema(Stored, {"steps": "steps"}),)
    write_archive(path := tmp_path / "kept.npz", Stored(("written",)), Format("jalbounds thing", 2, schemas))
    assert read_archive(path, Format("jalbounds thing", 4, schemas, steps)).steps == (
        "written",
        "to 3",
        "to 4",
    )


@dataclasses.dataclass(frozen=True)
class Renamed:
    stages: tuple[str, ...]


def test_a_field_can_be_renamed_without_changing_a_file(tmp_path):
    write_archive(
        path := tmp_path / "kept.npz", Stored(("a",)), Format("x", 1, (Schema(Stored, {"steps": "steps"}),))
    )
    assert read_archive(path, Format("x", 1, (Schema(Renamed, {"steps": "stages"}),))) == Renamed(("a",))
