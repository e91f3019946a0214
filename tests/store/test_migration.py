"""Loops that the release a3851b4 left finished or in mid-audit. Never write their files again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.cli.desk import as_json, read_rows, run, write_rows


class Released:
    """One of the loops on `t.csv`, whose class is the sign of its column `a`."""

    def __init__(self, folder, name):
        self.folder = shutil.copytree(Path(__file__).with_name("a3851b4"), folder / "loop")
        self.record, self.sheet = self.folder / f"{name}.json", self.folder / f"{name}-sheet.csv"
        self.before = self.stored()

    def __call__(self, command, *more):
        return as_json(command, self.folder / "t.csv", *more, "--loop", self.record)

    def stored(self):
        return json.loads(self.record.read_text())

    def answer(self):
        rows = read_rows(self.sheet)
        write_rows(self.sheet, [row | {"y": "cat" if float(row["a"]) > 0 else "dog"} for row in rows])
        return self("label", self.sheet)


def test_a_stop_stays_with_its_model_and_spends_nothing_again(tmp_path, monkeypatch):
    loop = Released(tmp_path, "finished")
    monkeypatch.delattr("jalbounds.campaign.estimates.fit_model")
    state = loop("status")
    # Clopper and Pearson's bound for no error in 40 rows, at the δ/2 of a first check.
    assert state["stop"] and state["bound"] == pytest.approx(1 - 0.025 ** (1 / 40), abs=1e-6)
    assert loop.stored()["format"] == 4 and loop.stored()["campaign"]["budget"] == 1 / 48
    (loop.folder / "finished.fit.npz").unlink()
    assert loop("status") == state and loop("predict", loop.folder / "t.csv", tmp_path / "out.csv")["stop"]
    assert not loop("audit", "--delta", 0.001)["stop"]


def test_that_stop_passes_to_no_other_model_and_survives_no_correction(tmp_path):
    loop = Released(tmp_path / "trained", "finished")
    loop("query", "--sheet", loop.sheet)
    state = loop.answer()
    assert not state["stop"] and state["audit"]["delta"] < 0.05 / 12

    loop = Released(tmp_path / "corrected", "finished")
    assert loop("status")["stop"]
    record, row = loop.stored(), str(loop.before["audits"][0]["rows"][0])
    loop.record.write_text(json.dumps(record | {"labels": record["labels"] | {row: "fox"}}))
    assert not loop("status")["stop"]


def test_an_audit_that_had_missed_goes_on_with_its_first_check_spent(tmp_path):
    loop = Released(tmp_path, "grown")
    shutil.copy(loop.folder / "finished.fit.npz", loop.folder / "grown.fit.npz")
    asked = loop.before["audits"][0]["rows"][:80]
    assert loop("audit", "--sheet", loop.sheet)["rows"] == asked[20:]
    audit = loop.answer()["audit"]
    # The release would have given this check the same share.
    assert audit["delta"] == pytest.approx(0.05 / 12 / (2 * 3)) and audit["labels"] == 80
    assert audit["guarantee"] == "certified" and audit["bound"] > 1 - audit["delta"] ** (1 / 80)
    assert loop.before["labels"].items() < loop.stored()["labels"].items()
    loop("audit", "--fresh", "--batch", 20, "--sheet", loop.sheet)
    assert loop.answer()["audit"]["delta"] < 0.05 / 48


def test_a_late_audit_that_was_never_checked_goes_on_with_all_of_delta(tmp_path):
    loop = Released(tmp_path, "late")
    assert loop("audit", "--sheet", loop.sheet)["rows"] == loop.before["audits"][0]["rows"]
    state = loop.answer()
    assert state["stop"] and "the table's 500 rows" in state["subject"] and state["audit"]["delta"] > 0.025
    assert (state["counts"]["training"], state["counts"]["audit"]) == (12, 60)


def test_an_audit_of_next_goes_on_with_its_budget_its_bets_and_its_model(tmp_path, monkeypatch):
    loop = Released(tmp_path, "next")
    monkeypatch.delattr("jalbounds.campaign.estimates.fit_model")
    old, state = loop.before["campaign"], loop("status")
    assert (
        state["bound"] == pytest.approx(0.29272674918174746)
        and old["appraisal"]["model"][:8] in state["subject"]
    )
    new = loop.stored()["campaign"]
    assert (new["budget"], new["audit"]["share"]) == (old["purse"], old["trial"]["stake"])
    while not loop.answer()["stop"]:
        assert loop("next", "--sheet", loop.sheet)["counts"]["training"] == 60
    audited = [int(row) for row in loop.stored()["labels"] if int(row) in old["reserve"]]
    assert np.array_equal(audited, np.sort(old["reserve"][: len(audited)]))


def test_a_campaign_that_took_lists_for_classes_goes_on(tmp_path):
    table, sheet = Released(tmp_path, "next").folder / "lists.csv", tmp_path / "sheet.csv"
    result = run("next", table, "--sheet", sheet)
    assert "any stop are withdrawn" in result.err and read_rows(sheet)
    status = as_json("status", table)
    assert status["counts"]["training"] + status["counts"]["audit"] == 75 and status["estimate"] < 0.1


@pytest.mark.parametrize("name", ["finished", "next"])
def test_a_released_loop_keeps_its_scope_and_its_labels_when_rows_are_added(tmp_path, name):
    loop = Released(tmp_path, name)
    rows = read_rows(table := loop.folder / "t.csv")
    write_rows(table, [*rows, *(row | {"a": float(row["a"]) + 0.37} for row in rows[:0:-9])])
    state = loop("status")
    assert state["scope"] == "new" and not state["stop"] and state["counts"]["rows"] == 556
    assert loop.stored()["labels"] == loop.before["labels"]
    if name == "next":
        assert loop.answer()["taken"]["new"] == 10
