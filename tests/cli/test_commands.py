import io
import re
import sys

import numpy as np
import pytest
from scipy import stats

from jalbounds.api.select import select
from jalbounds.progress import progress
from tests.cli.desk import ROWS, Desk, as_json, refusal, run


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path, labelled=20)


def test_a_plain_query_writes_nothing_and_repeats_the_librarys_picks(desk):
    before = desk.table.read_bytes()
    query = "query", desk.table, "--target", "y", "--batch", 6
    result = as_json(*query)
    assert result == as_json(*query)
    assert result["rows"] == select(desk.x, desk.truth[:20] + [None] * (ROWS - 20), 6).indices.tolist()
    assert result["columns"] == {"used": ["a", "b"], "left_out": {"id": "identifier"}}
    assert (list(desk.folder.iterdir()), desk.table.read_bytes()) == ([desk.table], before)
    assert as_json(*query, "--ignore", "B")["columns"]["left_out"]["b"] == "ignored"


def test_an_array_file_gives_the_same_rows(desk):
    y = [float(label == "dog") for label in desk.truth[:20]] + [np.nan] * (ROWS - 20)
    np.save(desk.folder / "pets.npy", np.column_stack([desk.x, y]))
    from_array = as_json("query", desk.folder / "pets.npy", "--target", "last", "--batch", 6)
    assert from_array["rows"] == as_json("query", desk.table, "--target", "y", "--batch", 6)["rows"]


def test_bound_has_its_fixed_keys_and_assumes_no_design(desk):
    result = as_json("bound", desk.table, "--target", "y", "--setting", "svm-hinge")
    assert set(result["terms"]) == {"risk", "shift", "complexity", "confidence"}
    assert result["bound"] == pytest.approx(sum(result["terms"].values()), rel=1e-5)
    assert result["guarantee"] == "indicative"
    assert any("unknown" in assumption for assumption in result["assumptions"])
    declared = as_json("bound", desk.table, "--target", "y", "--setting", "svm-hinge", "--design", "sampled")
    assert declared["guarantee"] == "certified"


def test_a_regression_bound_needs_the_labels_range_to_be_certified(tmp_path):
    desk = Desk(tmp_path, regression=True)
    desk.query("--random", batch=30)
    desk.answer()
    assert as_json("bound", desk.table)["guarantee"] == "conditional"
    assert as_json("bound", desk.table, "--y-range", -10, 10)["guarantee"] == "certified"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("query --target z", "no column 'z'"),
        ("query", "--target"),
        ("query --target y --batch 131", "130 unlabelled rows are left"),
        ("query --target y --batch 0", "130 unlabelled rows are left"),
        ("query --target y --ignore z", "no column 'z'"),
        ("query --target y --goal 0.1", "--sheet"),
        ("query --target y --sheet next.ods", ".csv"),
        ("query --target y --sheet nowhere/next.csv", "no folder"),
        ("query --target y --task regression", "'cat'"),
        ("bound --target y --setting tree", "tree"),
        ("audit --target y", "no audit row"),
        ("compare --target y", "130 rows"),
    ],
)
def test_bad_input_gets_one_line_that_names_the_cause(desk, monkeypatch, arguments, cause):
    monkeypatch.chdir(desk.folder)
    command, *rest = arguments.split()
    (line,) = refusal(command, desk.table, *rest, "--json").splitlines()
    assert cause in line
    assert list(desk.folder.iterdir()) == [desk.table]


@pytest.mark.parametrize("option", ["--delta 1", "--delta nan", "--design lucky"])
def test_a_bad_option_is_named(desk, option):
    assert option.split()[0] in refusal("bound", desk.table, "--target", "y", *option.split())


def test_users_text_is_neither_markup_nor_terminal_codes(desk):
    desk.edit_table(lambda row: row | {"[/bold] \x1b[31mred": "same"})
    assert "[/bold] \\x1b[31mred (constant)" in run("status", desk.table, "--target", "y").out


def test_warnings_are_plain_lines_beside_the_json(desk):
    desk.edit_table(lambda row: row | {"a": "?"} if row["id"] == "3" else row)
    result = run("status", desk.table, "--target", "y", "--json")
    (line,) = result.err.splitlines()
    assert line.startswith("warning: filled 1 missing")
    assert len(result.out.splitlines()) == 1


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_only_on_a_terminal(monkeypatch, terminal):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setenv("TERM", "xterm")
    with progress("Working [/x]", 2) as advance:
        advance()
    assert ("Working [/x]" in stream.getvalue()) == terminal


def test_compare_prints_curves_and_saves_a_figure(tmp_path):
    desk, figure = Desk(tmp_path, labelled=ROWS, regression=True), tmp_path / "curves.svg"
    result = as_json(
        "compare", desk.table, "--target", "y", "--rounds", 2, "--repeats", 2, "--figure", figure
    )
    assert result["labels"] == [20, 30] and result["strategies"]["random"]["relative"] == 1
    assert "mean absolute error" in figure.read_text()
    assert ".png" in refusal("compare", desk.table, "--target", "y", "--figure", desk.table)


def test_the_demo_beats_random_picks_and_saves_its_figure(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = run("demo")
    table = np.array([line.split() for line in result.out.splitlines() if line[:11].strip().isdigit()], float)
    assert result.status == 0 and table.shape == (9, 9)
    labels, risk, shift, complexity, confidence, total, ours, margin, random = table.T
    np.testing.assert_allclose(risk + shift + complexity + confidence, total, atol=0.003)
    np.testing.assert_allclose(confidence, np.log(1 / 0.05) / (labels - 10), atol=0.001)
    assert ours.mean() < 0.6 * min(margin.mean(), random.mean()) and ours[-1] < 0.07
    # The audit is 200 of the 599 test rows, and its bound is Clopper and Pearson's, rounded up.
    wrong, bound = map(
        float, re.search(r"wrong on (\d+) of 200.*at most (0\.\d+)", result.out, re.S).groups()
    )
    fewest, most = stats.hypergeom.interval(0.99, 599, round(599 * ours[-1]), 200)
    assert fewest <= wrong <= most
    assert 0 <= bound - stats.beta.ppf(0.95, wrong + 1, 200 - wrong) < 0.001
    assert (tmp_path / "jalbounds-demo.png").read_bytes().startswith(b"\x89PNG")


def test_a_query_lists_the_classes_so_that_a_slip_shows(desk):
    desk.edit_table(lambda row: row | {"y": "dgo"} if row["id"] == "3" else row)
    assert "dgo (1)\n" in run("query", desk.table, "--target", "y", "--batch", 6).out
