import shutil
from pathlib import Path

import pytest

from jalbounds.loop.record import RecordFile
from tests.cli.desk import as_json, read_rows, refusal

RECORD = "plants.csv.jalbounds.json"


@pytest.fixture
def stored(tmp_path):
    """A loop saved in format 1. Never write these files again: users' loops must keep opening."""
    return shutil.copytree(Path(__file__).with_name("format1"), tmp_path / "loop")


def test_format_1_resumes(stored):
    state = as_json("label", stored / "plants.csv", stored / "open.csv")
    assert state["counts"] == {"rows": 16, "training": 4, "audit": 3, "open": 0, "skipped": 1}
    as_json("export", stored / "plants.csv", stored / "all.csv")
    rows = read_rows(stored / "all.csv")
    labels = [(row["kind"] or row["jalbounds_audit_label"], float(row["height"])) for row in rows]
    assert [label == ("tree" if height > 3 else "herb") for label, height in labels if label] == [True] * 7


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"format": 1', '"format": 2', "format 2"),
        ('"labels"', "", "damaged"),
        ('"rows": 16', '"rows": 2', "damaged"),
    ],
)
def test_a_newer_or_damaged_record_is_refused_and_left_alone(stored, old, new, cause):
    text = (stored / RECORD).read_text().replace(old, new)
    (stored / RECORD).write_text(text)
    assert cause in refusal("label", stored / "plants.csv", stored / "open.csv")
    assert (stored / RECORD).read_text() == text


def test_a_command_does_not_save_over_another_ones_labels(stored):
    slow = RecordFile(stored / RECORD)
    record = slow.load()
    as_json("label", stored / "plants.csv", stored / "open.csv")
    record.goal = 0.5
    with pytest.raises(ValueError, match="another command"):
        slow.save(record)
    assert len(RecordFile(stored / RECORD).load().labels) == 7


def test_the_record_may_live_elsewhere(stored):
    moved = (stored / RECORD).rename(stored.parent / "moved.json")
    assert "no labelling loop" in refusal("status", stored / "plants.csv")
    assert "no loop at" in refusal("status", stored / "plants.csv", "--loop", stored / "typo.json")
    assert as_json("status", stored / "plants.csv", "--loop", moved)["counts"]["audit"] == 3
