"""A campaign loses no certificate, no label and no model."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

import jalbounds as jb
from tests.cli.desk import as_json, read_rows, refusal, run, write_rows
from tests.faults.stops import Loop, easy, finish, frame, subjects

X, Y = easy(600)
RELEASED = Path(__file__).with_name("a3851b4")


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    loop = Loop(tmp_path_factory.mktemp("finished"), frame(X), Y)
    assert loop.finish("--goal", 0.1, batch=60)["stop"]
    return loop.folder


@pytest.fixture
def loop(finished, tmp_path):
    shutil.copytree(finished, tmp_path, dirs_exist_ok=True)
    return Loop(tmp_path, frame(X), Y)


def predicted(loop):
    (out := loop.folder / "out.csv").unlink(missing_ok=True)
    return loop("predict", loop.table, out), read_rows(out)


def test_a_look_at_another_goal_changes_nothing(loop):
    before, model = loop("status"), predicted(loop)
    assert not loop("status", "--goal", 0.01)["stop"]
    assert loop("status", "--goal", 0.1) == before and predicted(loop) == model


def test_a_certified_model_is_kept_until_a_newer_one_is_certified(loop):
    before, model = loop("status"), predicted(loop)
    state = loop.finish("--goal", 0.05, rounds=2, batch=20)
    assert (
        not state["stop"] and state["subject"] != before["subject"] and "stays certified" in state["advice"]
    )
    state = loop.next("--goal", 0.1)
    assert state["stop"] and not state["rows"] and predicted(loop) == model
    assert loop.finish("--goal", 0.05)["stop"] and predicted(loop)[0]["model"] != model[0]["model"]


def test_a_kept_certificate_survives_saving_but_not_corrections(tmp_path):
    campaign = jb.Campaign(X, goal=0.1)
    before, chances = finish(campaign, Y, 60), campaign.model.predict_proba(X)
    audited = np.flatnonzero(np.not_equal(campaign.labels, None))
    campaign.goal = 0.05
    finish(campaign, Y, 20, most=20)
    campaign.save(tmp_path / "c.npz")
    campaign = jb.Campaign.load(tmp_path / "c.npz")
    campaign.goal = 0.1
    assert campaign.status().stop and campaign.status().subject == before.subject
    np.testing.assert_array_equal(campaign.model.predict_proba(X), chances)
    campaign.tell(audited[::3], np.where(Y[audited[::3]] == "cat", "dog", "cat"))
    assert not campaign.status().stop


def test_a_column_that_is_taken_away_takes_its_certificate_along(loop):
    assert not loop.next("--ignore", "x0", batch=5)["stop"] and not loop("status")["stop"]


def test_no_other_model_stands_in_for_one_whose_file_is_lost(loop):
    model, file = predicted(loop), loop.folder / "t.csv.jalbounds.model.npz"
    # With a training label corrected, training again gives another model.
    loop("status", "--sheet", review := loop.folder / "review.csv")
    rows = read_rows(review)
    write_rows(review, [rows[0] | {"y": "cat" if rows[0]["y"] == "dog" else "dog"}])
    loop("label", review, "--replace")
    backup = file.rename(loop.folder / "backup")
    said = refusal("predict", loop.table, loop.table, loop.folder / "other.csv")
    assert file.name in said and "jalbounds next" in said and not loop("status")["stop"]
    assert "lost" in refusal("export", loop.table, loop.folder / "all.csv", "--model", loop.folder / "m.npz")
    shutil.copy(backup, file)
    assert predicted(loop) == model
    file.unlink()
    assert loop.finish()["stop"] and predicted(loop)[0]["model"] != model[0]["model"]


def test_the_same_holds_for_a_loop_that_is_directed_by_hand(tmp_path, monkeypatch):
    loop = Loop(tmp_path, frame(X), Y)
    assert loop.by_hand("--goal", 0.1, train=20)["stop"]
    (tmp_path / "t.csv.jalbounds.model.npz").unlink()
    # Other arithmetic, as on another machine.
    monkeypatch.setattr("jalbounds.api.learner.units._FARTHEST", 1.0)
    assert "jalbounds status" in refusal("predict", loop.table, loop.table, tmp_path / "o.csv")
    assert loop("status")["stop"] and predicted(loop)[0]["stop"]


@pytest.mark.parametrize("estimator", [None, DecisionTreeClassifier()])
def test_python_spells_classes_as_the_commands_do(estimator):
    campaign = jb.Campaign(X, goal=0.1, metric="error", estimator=estimator)
    for style in (str.title, str, "{} ".format):
        campaign.tell(rows := campaign.ask(40), [style(label) for label in Y[rows]])
    assert set(campaign.labels) == {None, "Cat", "Dog"} == {None, *campaign.model.predict(X)}
    assert finish(campaign, Y).stop


def test_an_estimator_that_cannot_read_the_table_is_refused_at_the_start():
    with pytest.raises(ValueError, match=r"estimator fails on X.*NaN"):
        jb.Campaign(
            np.where(np.arange(600)[:, None] == 77, np.nan, X), goal=0.1, estimator=LogisticRegression()
        )
    weighted = LogisticRegression(class_weight={"cat": 1, "dog": 2})
    assert finish(jb.Campaign(X, goal=0.1, estimator=weighted), Y, 60).stop


def test_saving_keeps_the_labels_whatever_the_estimator_does(tmp_path):
    estimator = LogisticRegression(class_weight={"fox": 2})
    campaign = jb.Campaign(X, goal=0.1, estimator=estimator)
    campaign.tell(rows := campaign.ask(70), Y[rows])
    with pytest.raises(ValueError):
        campaign.status()
    campaign.save(tmp_path / "c.npz")
    loaded = jb.Campaign.load(tmp_path / "c.npz", X, estimator=LogisticRegression())
    assert loaded.labels[rows].tolist() == Y[rows].tolist() and finish(loaded, Y, 60).stop


def test_load_refuses_rows_in_another_order(tmp_path):
    jb.Campaign(frame(X), goal=0.1).save(tmp_path / "c.npz")
    with pytest.raises(ValueError, match=r"same order.*row 3"):
        jb.Campaign.load(tmp_path / "c.npz", frame(X[[0, 1, 2, 4, 3, *range(5, 600)]]))
    assert jb.Campaign.load(tmp_path / "c.npz", frame(X.round(6))).status().counts["rows"] == 600


class Threaded(RegressorMixin, BaseEstimator):
    """Its last digits differ from call to call, as those of a sum over threads do."""

    def __init__(self, offset=0.0):
        self.offset = offset

    def fit(self, X, y):
        self.slopes_ = np.linalg.lstsq(X, y.astype(float))[0]
        return self

    def predict(self, X):
        return (X @ self.slopes_ + self.offset) * (1 + 1e-14 * np.random.default_rng().normal(size=len(X)))


@pytest.mark.parametrize("task", ["classes", "quantities"])
def test_a_certificate_survives_loading_an_estimator_that_uses_threads(tmp_path, task):
    noisy = np.where(np.random.default_rng(0).random(600) < 0.04, "cat", Y)
    estimator, y, options = {
        "classes": (RandomForestClassifier(10, max_features=1, n_jobs=-1), noisy, {"goal": 0.25}),
        "quantities": (Threaded(), X @ [1, 2, 3], {"goal": 1, "max_loss": 10}),
    }[task]
    campaign = jb.Campaign(X, estimator=estimator, **options)
    status = finish(campaign, y, 60)
    campaign.save(tmp_path / "c.npz")
    assert status.stop and jb.Campaign.load(tmp_path / "c.npz", X, estimator=estimator).status() == status
    other = Threaded(0.01) if task == "quantities" else RandomForestClassifier(1, max_depth=1, random_state=1)
    assert not jb.Campaign.load(tmp_path / "c.npz", X, estimator=other).status().stop


def test_too_many_classes_are_refused_at_once():
    x, names = easy(3000)[0], np.array([f"class {at}" for at in range(3000)])
    with pytest.raises(ValueError, match="limit is 1,000 classes"):
        jb.Campaign(x, names, goal=0.1)
    campaign = jb.Campaign(x, goal=0.1)
    campaign.tell(np.arange(600), names[:600])
    with pytest.raises(ValueError, match="limit is 1,000 classes"):
        campaign.tell(np.arange(600, 1200), names[600:1200])


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("patients", "withdrawn"),
        ("by-hand", "withdrawn"),
        ("towns", "came with the table"),
        ("rare", "recall"),
    ],
)
def test_a_stop_of_the_last_release_on_a_broken_premise_is_withdrawn(tmp_path, name, reason):
    """That release wrote these loops, and said "You can stop" of each."""
    shutil.copytree(RELEASED / "stops", tmp_path, dirs_exist_ok=True)
    record, table = tmp_path / f"{name}.csv.jalbounds.json", tmp_path / f"{name}.csv"
    before, said, after = json.loads(record.read_text()), run("status", table), json.loads(record.read_text())
    assert not as_json("status", table)["stop"] and reason in said.out and "You can stop" not in said.out
    assert (before["format"], after["format"]) == (3, 4) and after["labels"] == before["labels"]
    reserve = before["campaign"]["reserve"] if before["campaign"] else before["audits"][0]["rows"]
    assert after["campaign"]["reserve"]["rows"] == reserve


def test_campaigns_that_the_last_release_saved_open_whole():
    copies = jb.Campaign.load(RELEASED / "stops" / "copies.npz")
    labels = copies.labels
    assert not copies.status().stop and "withdrawn" in copies.status().advice
    assert (labels == subjects(20, 15, 0)[1])[np.not_equal(labels, None)].all() and labels.any()
    spelled = jb.Campaign.load(RELEASED / "stops" / "spelled.npz", X, estimator=LogisticRegression())
    assert spelled.status().counts["audit"] == 10 and spelled.status().estimate == 1
    assert finish(spelled, Y, 20).stop and spelled.status().counts["training"] == 60


def test_a_look_at_an_easy_goal_does_not_replace_a_better_certificate():
    campaign = jb.Campaign(X, goal=0.1)
    finish(campaign, Y, 60)
    campaign.goal = 0.04
    finish(campaign, Y, 30, most=30)
    for goal in (0.45, 0.03):
        campaign.goal = goal
        campaign.status()
    assert len(campaign.ask()) and "stays certified at 0.1;" in campaign.status().advice
    campaign.goal = 0.1
    assert campaign.status().stop


def test_an_audit_for_an_old_goal_does_not_grow_while_a_row_is_open():
    campaign = jb.Campaign(X, goal=0.1)
    finish(campaign, Y, 60, most=60)
    rows = campaign.ask(10)
    campaign.tell(rows[1:], Y[rows[1:]])
    campaign.goal = 0.05
    assert campaign.ask(30).tolist() == [rows[0]]


def test_a_kept_certificate_survives_a_load_with_the_wrong_estimator(tmp_path):
    right, path = LogisticRegression(), tmp_path / "c.npz"
    finish(campaign := jb.Campaign(X, goal=0.1, estimator=right), Y, 60)
    campaign.goal = 0.05
    campaign.ask()
    campaign.save(path)
    wrong = jb.Campaign.load(path, X, estimator=DecisionTreeClassifier(min_samples_leaf=60))
    wrong.status()
    wrong.save(path)
    campaign = jb.Campaign.load(path, X, estimator=right)
    campaign.goal = 0.1
    assert campaign.status().stop
