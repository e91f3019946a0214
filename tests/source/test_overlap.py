"""Rows and groups that a source holds too never certify, however they come to light."""

import numpy as np
import pandas as pd
import pytest

import jalbounds as jb
from tests.cli.desk import Desk, as_json, read_rows, refusal, run, write_rows
from tests.source.test_tables import write_source


def visits(names, column="patient"):
    frame = pd.DataFrame(np.random.default_rng(len(names)).normal(size=(len(names), 2)), columns=["a", "b"])
    return frame.assign(**{column: [f"p{name}" for name in names]})


def shared(X, old, **options):
    campaign = jb.Campaign(X, goal=0.2, source=(old, np.arange(len(old)) % 2), seed=0, **options)
    return campaign._now.population.in_source


@pytest.mark.parametrize(("column", "groups"), [("ward", "ward"), ("patient", None)])
@pytest.mark.parametrize("as_index", [False, True])
def test_a_name_counts_though_the_pool_has_one_row_of_each(column, groups, as_index):
    X, old = visits(range(150), column), visits(np.repeat(range(50), 2), column)
    X, old = (frame.set_index(column) if as_index else frame for frame in (X, old))
    assert np.flatnonzero(shared(X, old, groups=groups)).tolist() == list(range(50))


def test_groups_that_the_source_does_not_name_get_a_warning():
    X, old = visits(np.repeat(range(80), 2)), visits(range(50)).drop(columns="patient")
    with pytest.warns(UserWarning, match="the source does not say which groups"):
        shared(X, old, groups="patient")


def test_a_large_source_does_not_hide_copies_of_rows_with_few_values():
    rng = np.random.default_rng(0)
    x, others = rng.integers(4, size=(400, 5)), rng.integers(4, size=(1200, 5)) + np.array([4, 0, 0, 0, 0])
    assert shared(x, np.vstack([x[:200], others]))[:200].all()
    alike = rng.integers(4, size=(4000, 5))
    with pytest.raises(ValueError, match="groups=False"):
        shared(x, alike)
    assert not shared(x, alike, groups=False).any()


def with_wards(desk):
    """The source has other rows of the first 25 of the table's 75 wards."""
    desk.edit_table(lambda row: row | {"ward": int(row["id"]) // 2})
    path = write_source(desk)
    write_rows(path, [row | {"ward": at % 25} for at, row in enumerate(read_rows(path))])
    return path


def test_groups_that_are_named_later_renew_the_shared_rows(tmp_path):
    desk = Desk(tmp_path)
    desk.query("--source", with_wards(desk))
    assert desk.stored()["in_source"] == []
    desk.query("--group", "ward")
    assert desk.stored()["in_source"] == list(range(50))


def test_a_late_audit_of_groups_passes_over_the_sources(tmp_path):
    desk = Desk(tmp_path)
    desk.query("--source", with_wards(desk), "--group", "ward", "--set-aside", 0)
    desk.answer()
    assert min(desk.draw_audit(30)["rows"]) >= 50


def test_a_loop_goes_on_when_its_source_changes_or_is_lost(tmp_path):
    desk = Desk(tmp_path)
    desk.query("--source", path := write_source(desk))
    desk.answer()
    desk.draw_audit(20)
    desk.answer()
    desk.query()
    write_rows(path, read_rows(path)[1:])
    desk.fill()
    assert "on record" in refusal("label", desk.table, desk.sheet) and "has changed" in refusal(
        "status", desk.table
    )
    desk.query("--source", path)
    assert as_json("status", desk.table)["source"]["rows"] == 99
    path.unlink()
    desk.query("--source", "")
    status = as_json("status", desk.table)
    assert status["source"] is None and any("the source" in one for one in status["assumptions"])
    assert "32 labels" in run("export", desk.table, tmp_path / "all.csv").out
