import dataclasses
import json
import shutil
from pathlib import Path

import pytest

from jalbounds.campaign.storage import schema
from jalbounds.campaign.storage.record import StoredBatch
from tests.cli.desk import Desk, as_json, read_rows, refusal, run, write_rows

RECORD = "plants.csv.jalbounds.json"


@pytest.fixture
def stored(tmp_path):
    """Loops saved in format 1, with their sheets and exports. Never write these files again."""
    return shutil.copytree(Path(__file__).with_name("format1"), tmp_path / "loop")


def test_format_1_resumes(stored):
    state = as_json("label", stored / "plants.csv", stored / "open.csv")
    assert state["counts"] == {"rows": 16, "training": 4, "audit": 3, "open": 0, "skipped": 1}
    as_json("export", stored / "plants.csv", stored / "all.csv")
    rows = read_rows(stored / "all.csv")
    labels = [(row["kind"] or row["jalbounds_audit_label"], float(row["height"])) for row in rows]
    assert [label == ("tree" if height > 3 else "herb") for label, height in labels if label] == [True] * 7


@pytest.mark.parametrize("name", ["plants", "codes", "weights"])
def test_format_1_keeps_every_entry_through_a_save(stored, name):
    record = stored / f"{name}.csv.jalbounds.json"
    before = json.loads(record.read_text())
    as_json("status", stored / f"{name}.csv", "--goal", 0.5)
    after = json.loads(record.read_text())
    kept = "target", "rows", "fingerprints", "ignored", "max_loss", "batches", "labels", "skipped", "replaced"
    assert [after[key] for key in kept] == [before[key] for key in kept]
    assert (after["format"], after["goal"], after["earlier_checks"]) == (4, 0.5, len(before["checks"]))
    campaign, (audit,) = after["campaign"], before["audits"]
    assert set(audit["rows"][: audit["sizes"][-1]]) < set(campaign["asked"]) and campaign["budget"] == 1 / 48
    assert as_json("status", stored / f"{name}.csv")["goal"] == 0.5


def test_a_field_can_be_renamed_without_changing_a_file(monkeypatch):
    renamed = dataclasses.make_dataclass("Renamed", [("how", str), ("which", list[int]), ("chance", None)])
    monkeypatch.setitem(
        schema.SCHEMAS, renamed, schema.stored_keys("design:how rows:which probability:chance")
    )
    stored = schema.to_stored(StoredBatch("chosen", [3, 1]))
    assert schema.from_stored(renamed, stored) == renamed("chosen", [3, 1], None)
    for kind, keys in schema.SCHEMAS.items():
        assert sorted(keys.values()) == sorted(field.name for field in dataclasses.fields(kind))


def test_the_manual_names_every_stored_key():
    page = (Path(__file__).parents[2] / "docs" / "reference.md").read_text(encoding="utf-8")
    assert [key for keys in schema.SCHEMAS.values() for key in keys if f"`{key}`" not in page] == []


def test_classes_that_format_1_stored_as_numbers_stay_one_with_their_codes(stored):
    table, sheet = stored / "codes.csv", stored / "codes-open.csv"
    assert as_json("status", table)["estimate"] < 0.2
    write_rows(sheet, [row | {"code": "01" if float(row["a"]) > 0 else "02"} for row in read_rows(sheet)])
    assert as_json("label", table, sheet)["taken"]["new"] == 4
    assert as_json("label", table, stored / "codes-done.csv")["taken"]["repeated"] == 5
    as_json("export", table, stored / "all.csv")
    for old, new in zip(read_rows(stored / "codes-export.csv"), read_rows(stored / "all.csv"), strict=True):
        label = new["code"] or new["jalbounds_audit_label"]
        assert label in ("", "01" if float(new["a"]) > 0 else "02")
        assert label or not (old["code"] or old["jalbounds_audit_label"])


def test_quantities_that_format_1_stored_without_their_unit_go_on(stored):
    table, sheet = stored / "weights.csv", stored / "weights-open.csv"
    rows = read_rows(sheet, ";")
    write_rows(sheet, [row | {"weight": f"{row['size']}0 kg"} for row in rows[5:]], ";")
    state = as_json("label", table, sheet, stored / "weights-done.csv")
    assert state["taken"] == {"new": 3, "repeated": 5, "replaced": 0, "skipped": 0}
    assert state["audit"]["guarantee"] == "certified" and state["estimate"] < 0.1
    as_json("export", table, stored / "all.csv")
    labels = [
        (row["weight"] or row["jalbounds_audit_label"], row["size"])
        for row in read_rows(stored / "all.csv", ";")
    ]
    pairs = [
        [float(cell.removesuffix(" kg").replace(",", ".")) for cell in pair] for pair in labels if pair[0]
    ]
    assert [abs(label - size) < 0.006 for label, size in pairs] == [True] * 16


def test_a_format_1_loop_takes_back_a_new_sheet_of_its_open_rows(stored):
    table, sheet = stored / "codes.csv", stored / "new.csv"
    as_json("query", table, "--batch", 1, "--sheet", sheet)
    write_rows(sheet, [row | {"code": "01"} for row in read_rows(sheet)])
    assert as_json("label", table, sheet)["taken"]["new"] == 1


def test_a_sheet_of_format_1_serves_only_the_loop_that_asked_for_its_rows(stored):
    (stored / "codes.csv.jalbounds.json").unlink()
    as_json("query", stored / "codes.csv", "--target", "code", "--sheet", stored / "new.csv")
    hand_in = "label", stored / "codes.csv", stored / "codes-done.csv"
    assert "another loop" in refusal(*hand_in)
    assert as_json(*hand_in, "--other-loop")["taken"]["new"] == 5


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"format": 1', '"format": 5', "format 5"),
        ('"format": 1', '"format": "1"', "format"),
        ('"labels"', "", "damaged"),
        ('"rows": 16', '"rows": 2', "beyond `rows`"),
        ('"goal": 0.2', '"goal": "0.2"', "goal"),
        ('"goal": 0.2', '"goal": -1', "goal"),
        ('"0": "herb"', '"0": null', "labels"),
        ('"0": "herb"', '"0": 3', "labels"),
        ('"0": "herb"', '"first": "herb"', "labels"),
        ('"task": null', '"task": "ranking"', "task"),
        ('"sizes": [3]', '"sizes": [9]', "sizes"),
        ('"probability": 0.0625', '"probability": 0', "probability"),
        ('"skipped": [9]', '"skipped": [9.5]', "skipped"),
        (' "checks": ["d0543ec3f9d92112"],\n', "", "checks"),
        ('"replaced"', '"replcaed"', "replcaed"),
    ],
)
def test_a_newer_or_damaged_record_is_refused_by_its_key_and_left_alone(stored, old, new, cause):
    text = (stored / RECORD).read_text().replace(old, new)
    (stored / RECORD).write_text(text)
    assert cause in refusal("label", stored / "plants.csv", stored / "open.csv")
    assert (stored / RECORD).read_text() == text


def test_a_private_record_and_sheet_stay_private(tmp_path):
    desk = Desk(tmp_path)
    desk.query()
    for path in (desk.record, desk.sheet):
        path.chmod(0o600)
    desk.answer()
    desk.query()
    assert [path.stat().st_mode & 0o777 for path in (desk.record, desk.sheet)] == [0o600] * 2


def test_the_record_and_the_sheet_cannot_be_one_file(tmp_path):
    desk = Desk(tmp_path)
    (tmp_path / "link.csv").symlink_to(desk.sheet)
    for loop in (desk.sheet, tmp_path / "link.csv"):
        for command in ("query", "audit"):
            assert "record" in refusal(
                command, desk.table, "--target", "y", "--loop", loop, "--sheet", desk.sheet
            )
    assert not desk.sheet.exists()


def test_a_loop_remembers_its_metric_and_a_goal_given_to_status(tmp_path):
    picks = {}
    for name, first, second in [
        ("once", ["--metric", "cosine"], []),
        ("twice", *[["--metric", "cosine"]] * 2),
    ]:
        (tmp_path / name).mkdir()
        desk = Desk(tmp_path / name)
        desk.query(*first)
        desk.answer()
        picks[name] = desk.query(*second)["rows"]
    assert picks["once"] == picks["twice"]
    desk.draw_audit(30)
    desk.answer()
    assert "You can stop" in run("status", desk.table, "--goal", 0.3).out
    assert as_json("status", desk.table)["stop"]


def test_the_record_may_live_elsewhere(stored):
    moved = (stored / RECORD).rename(stored.parent / "moved.json")
    assert "no labelling loop" in refusal("status", stored / "plants.csv")
    assert "no loop at" in refusal("status", stored / "plants.csv", "--loop", stored / "typo.json")
    assert as_json("status", stored / "plants.csv", "--loop", moved)["counts"]["audit"] == 3
