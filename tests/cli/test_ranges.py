"""The commands on a simulator's file of ranges. With one box, the learner compiles once."""

import shutil

import numpy as np
import openpyxl
import pytest

import jalbounds as jb
from jalbounds.campaign.box.handing_in import RunsTaken, take_runs
from jalbounds.campaign.box.loop import changing_box_loop
from jalbounds.campaign.sheets.runs import read_run_sheet
from jalbounds.campaign.table.session import goal_of
from jalbounds.certify.metrics import Goal
from jalbounds.cli.opening import Options, open_loop
from tests.cli.desk import Desk, as_json, read_rows, refusal, run, write_rows

RANGES = "name,lower,upper,scale,whole\nspeed,-1,3,,\nviscosity,0.01,1,log,no\n"
NEXT = "next", "ranges.csv", "--sheet", "runs.csv"
BEGIN = *NEXT, "--target", "drag, lift", "--seed", 0


def simulate(row):
    speed, viscosity = float(row["speed"]), float(row["viscosity"])
    return {"drag": speed**2 + np.log(viscosity), "lift": np.sin(speed)}


def points_of(rows):
    return [[float(row["speed"]), float(row["viscosity"])] for row in rows]


def on_record():
    return jb.Campaign.load("ranges.csv.jalbounds.npz")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "ranges.csv").write_text(RANGES)

    # Where the points lie matters to no test here, and placing them would take most of the time.
    def at_random(model, size, seed, *_):
        return [model.box.from_cube(np.random.default_rng(seed).random((size, 2)))]

    monkeypatch.setattr("jalbounds.campaign.box.surrogate.place_runs", at_random)
    return tmp_path


@pytest.fixture
def rows(folder):
    """Those of the first sheet."""
    asked, rows = as_json(*BEGIN, "--batch", 6)["points"], read_rows("runs.csv")
    assert points_of(rows) == asked
    return rows


def test_sorted_and_rounded_sheets_lead_to_a_certified_model(folder):
    state = as_json(*BEGIN, "--goal", 0.2, "--tolerance", 0.3)
    while state["points"]:
        rows = [row | simulate(row) for row in read_rows("runs.csv")]
        rounded = [row | {"speed": f"{float(row['speed']):.4f}"} for row in rows]
        write_rows("runs.csv", sorted(rounded, key=lambda row: row["drag"]))
        state = as_json(*NEXT)
        assert (state["taken"]["new"], state["taken"]["elsewhere"]) == (len(rows), 0)
    assert state["stop"] and state["counts"]["audit"] and (state["goal"], state["tolerance"]) == (0.2, 0.3)
    assert as_json("status", "ranges.csv").items() <= state.items()

    new = [{"viscosity": 0.1, "note": "=1+1", "speed": 2}, {"viscosity": 0.1, "note": "", "speed": 9}]
    write_rows("new.csv", new)
    assert as_json("predict", "ranges.csv", "new.csv", "out.csv")["odd_rows"] == 1
    inside, beyond = read_rows("out.csv")
    for output, value in simulate(new[0]).items():
        assert float(inside[f"jalbounds_prediction_{output}"]) == pytest.approx(value, abs=0.05)
        assert 0 < float(inside[f"jalbounds_std_{output}"]) < float(beyond[f"jalbounds_std_{output}"])
    assert (inside["note"], inside["jalbounds_odd"], beyond["jalbounds_odd"]) == ("'=1+1", "", "speed")

    as_json("export", "ranges.csv", "all.csv", "--model", "model.npz")
    assert points_of(read_rows("all.csv")) == on_record().points.tolist()
    predicted = jb.load("model.npz").predict([[2, 0.1]])[0, 1]
    assert predicted == pytest.approx(float(inside["jalbounds_prediction_lift"]))

    audited = as_json(*NEXT, "--tolerance", 0.25)
    assert not audited["stop"] and (audited["goal"], audited["tolerance"]) == (0.2, 0.25)
    first, *rest = read_rows("runs.csv")
    moved = first | {"speed": float(first["speed"]) - 0.0123}
    write_rows("runs.csv", [moved | simulate(moved), *rest])
    assert "1 run(s) are at no point that was asked for" in run(*NEXT).out
    assert first in read_rows("runs.csv")


def test_each_kind_of_row_is_taken_once_and_running_points_stay(folder, rows):
    own, planned = ({"speed": speed, "viscosity": 0.5, "drag": "", "lift": ""} for speed in (0.5, 1.5))
    done = [row | simulate(row) for row in (rows[0], own, own)]
    failed = [rows[1] | {"drag": "Failed"}, rows[2] | {"drag": 1, "lift": "-inf"}]
    write_rows("runs.csv", [*done, *failed, planned, *rows[3:]])
    shutil.copy("runs.csv", "filled.csv")
    taken = as_json(*NEXT, "--batch", 1)["taken"]
    assert taken == {"new": 4, "elsewhere": 1, "failed": 2, "repeated": 1, "replaced": 0}
    assert points_of(read_rows("runs.csv")) == points_of([*rows[3:], planned])

    kept = {path: path.read_bytes() for path in folder.iterdir()}
    shutil.copy("filled.csv", "runs.csv")
    assert as_json(*NEXT, "--batch", 1)["taken"]["repeated"] == 5
    assert kept == {path: path.read_bytes() for path in folder.iterdir()}

    write_rows("runs.csv", [done[0] | {"drag": 7}])
    assert "row 1 below the header of runs.csv has 7, " in refusal(*NEXT)
    assert as_json("label", "ranges.csv", "runs.csv", "--replace")["taken"]["replaced"] == 1
    assert on_record().labels[0, 0] == 7 and len(on_record().labels) == 4


def test_a_bad_cell_is_named_and_nothing_changes(folder, rows):
    good = [row | simulate(row) for row in rows]
    for change, words in [
        ({"drag": "3 N"}, "row 2 below the header of runs.csv has '3 N' under 'drag'"),
        ({"lift": ""}, "has nothing under 'lift', beside other results"),
        ({"speed": ""}, "has nothing under 'speed'"),
        ({"viscosity": "0.00"}, "has '0.00' under 'viscosity', but a log scale"),
        ({"drag": "1,250"}, "could be 1250 or 1.25"),
    ]:
        write_rows("runs.csv", [good[0], good[1] | change])
        kept = {path: path.read_bytes() for path in folder.iterdir()}
        assert words in refusal(*NEXT)
        assert kept == {path: path.read_bytes() for path in folder.iterdir()}

    write_rows("runs.csv", [row | {"job": "17"} for row in good])
    assert "has your column 'job'" in refusal(*NEXT)
    assert read_rows("runs.csv")[0]["job"] == "17" and len(on_record().labels) == 6


def test_changed_ranges_are_refused_and_the_way_out_keeps_the_runs(folder, rows):
    write_rows("runs.csv", [rows[0] | {"drag": "NaN"}, *(row | simulate(row) for row in rows[1:])])
    (folder / "ranges.csv").write_text("Parameter,Max,MIN,Scale\nviscosity,1,1e-2,Log\nspeed,3,-1,linear\n")
    assert as_json(*NEXT)["taken"]["new"] == 6
    (folder / "ranges.csv").write_text(RANGES.replace("-1,3", "-1,4"))
    assert "'speed' was from -1 to 3, and is now from -1 to 4" in refusal(*NEXT)
    as_json("export", "ranges.csv", "all.csv")
    taken = as_json(*BEGIN, "--sheet", "all.csv", "--loop", "wider.npz")["taken"]
    assert (taken["elsewhere"], taken["failed"]) == (6, 1)
    np.testing.assert_array_equal(jb.Campaign.load("wider.npz").labels, on_record().labels)
    assert as_json("status", "ranges.csv", "--loop", "wider.npz")["counts"]["training"] == 5


def test_a_workbook_holds_exact_numbers_and_keeps_its_gradient_columns(folder):
    (folder / "ranges.csv").write_text(RANGES.replace("speed", "=speed"))
    command = *BEGIN, "--sheet", "runs.xlsx", "--batch", 4
    asked = as_json(*command)["points"]
    book = openpyxl.load_workbook("runs.xlsx")
    assert [list(row[:2]) for row in book.active.values] == [["=speed", "viscosity"], *asked]
    assert book.active["A1"].data_type == "s"
    book.active["E1"], book.active["F1"] = "dLift / dViscosity", "d drag/d =speed"
    book.active["C2"], book.active["D2"] = "failed", None
    book.save("runs.xlsx")
    assert as_json(*command)["taken"]["failed"] == 1
    book = openpyxl.load_workbook("runs.xlsx")
    assert next(book.active.values)[4:] == ("d lift/d viscosity", "d drag/d =speed")
    book.create_sheet("notes")["A1"] = "mine"
    book.save("runs.xlsx")
    assert "your worksheets 'runs', 'notes'" in refusal(*command)


def test_gradients_reach_the_campaign_by_output_and_input_and_can_be_corrected(folder, rows):
    def take(slopes, replace):
        filled = [
            row | simulate(row) | {"d lift/d speed": one} for row, one in zip(rows, slopes, strict=False)
        ]
        write_rows("runs.csv", filled)
        sheet = read_run_sheet(folder / "runs.csv", loop.campaign.box, loop.outputs)
        take_runs(loop, sheet, taken := RunsTaken(), replace=replace)
        return taken

    # Without a command, since the learner would compile once more for gradients.
    with changing_box_loop(folder / "ranges.csv", None) as loop:
        assert take([3, 4], False) == RunsTaken(new=2)
        with pytest.raises(ValueError, match=r"row 2 .* gradient 5, not .* gradient 4"):
            take([3, 5], False)
        assert take([3, 5], True) == RunsTaken(repeated=1, replaced=1)
    told = [run.gradients for run in loop.population.runs.values()]
    np.testing.assert_array_equal(told, [[[np.nan, np.nan], [slope, np.nan]] for slope in (3, 5)])


def test_ranges_with_semicolons_give_sheets_with_decimal_commas(folder):
    (folder / "ranges.csv").write_text("input;low;high;scale\nspeed;-1;3;\nviscosity;0,01;1;log\n")
    asked = as_json(*BEGIN, "--batch", 6)["points"]
    rows = read_rows("runs.csv", ";")
    assert rows[0]["viscosity"] == repr(asked[0][1]).replace(".", ",")
    write_rows("runs.csv", [rows[0] | {"drag": "1,250", "lift": "-2,5e-3"}], ";")
    assert as_json(*NEXT, "--batch", 6)["taken"]["elsewhere"] == 0
    assert on_record().labels.tolist() == [[1.25, -0.0025]]


def test_what_does_not_go_with_ranges_is_refused_by_name(folder):
    assert "has no loop yet" in refusal("status", "ranges.csv")
    assert "--max-loss does not go" in refusal(*BEGIN, "--max-loss", 3)
    assert "`query` needs a table" in refusal("query", "ranges.csv", "--target", "drag")
    assert "would be named 'speed'" in refusal(*NEXT, "--target", "speed")
    assert "is the file of ranges" in refusal(*BEGIN, "--sheet", "ranges.csv")
    for old, new, words in [
        ("log", "ln?", "row 2 below the header of ranges.csv has 'ln?' under 'scale'"),
        ("-1,3", "-1,", "has nothing under 'upper'"),
        (
            "log,no",
            "log,yes",
            "in ranges.csv, input 'viscosity' runs from 0.01 to 1, but its ends must be whole",
        ),
        ("log,no\n", "log,no\nTotal,-0.99,4,,\n", "has 'Total' under 'name', which reads as a total"),
        ("whole", "unit", "has no column 'drag, lift'"),
    ]:
        (folder / "ranges.csv").write_text(RANGES.replace(old, new))
        assert words in refusal(*BEGIN)
    assert [path.name for path in folder.iterdir()] == ["ranges.csv"]


def test_a_table_whose_target_is_one_of_those_columns_stays_a_table(folder):
    write_rows("ranges.csv", [{"name": "ab"[at % 2], "low": at / 7, "high": ""} for at in range(40)])
    assert as_json("audit", "ranges.csv", "--target", "high", "--sheet", "runs.csv", "--batch", 3)["rows"]
    assert as_json("status", "ranges.csv")["counts"]["rows"] == 40


def test_a_tables_loop_remembers_a_tolerance_until_another_metric_is_named(tmp_path):
    desk = Desk(tmp_path, regression=True)
    desk.edit_table(lambda row: row | {"guess": float(desk.truth[int(row["id"])]) + 0.2})
    command = "next", desk.table, "--target", "y", "--sheet", desk.sheet, "--predictions", "guess"
    assert "misses need a tolerance" in refusal(*command, "--goal", 0.2, "--metric", "misses")
    state = as_json(*command, "--goal", 0.2, "--tolerance", 0.3, "--seed", 0)
    while state["rows"]:
        desk.fill()
        state = as_json(*command)
    status = as_json("status", desk.table)
    assert status["stop"] and (status["metric"], status["tolerance"], status["estimate"]) == (
        "misses",
        0.3,
        0,
    )

    def restated(**stated):
        loop = open_loop(desk.table, None, None, Options(**{"metric": ""} | stated))
        loop.save()
        return goal_of(loop)

    assert restated(tolerance=0.1) == Goal.of("misses", 0.2, None, None, None, 0.1)
    assert restated(metric="mae", goal=0.5, max_loss=9) == Goal.of("mae", 0.5, None, None, 9)
    with pytest.raises(ValueError, match="state a new --goal"):
        restated(tolerance=0.3)
    assert restated(goal=0.2, tolerance=0.3) == Goal.of("misses", 0.2, None, None, None, 0.3)
