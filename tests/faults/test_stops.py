"""Other ordinary acts that must not lead to a false "You can stop"."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import TargetEncoder
from sklearn.tree import DecisionTreeClassifier

import jalbounds as jb
from tests.cli.desk import run
from tests.faults.stops import Loop, easy, finish, frame, leaky


def given(y, count):
    return np.where(np.arange(len(y)) < count, y, None)


@pytest.mark.parametrize("count", [790, 860])
def test_labels_that_came_with_the_table_never_certify_alone(count):
    x, y = leaky(900, count)
    status = finish(jb.Campaign(x, given(y, count), goal=0.25), y, 30)
    assert not status.stop and status.ended


@pytest.mark.parametrize("count", [750, 890, 900])
def test_honest_labels_that_came_with_the_table_still_lead_to_a_stop(count):
    x, y = easy(900)
    campaign = jb.Campaign(x, given(y, count), goal=0.2)
    status = finish(campaign, y, 10)
    assert status.stop and np.not_equal(campaign.labels, None).sum() - count <= 30
    assert any("no column was made from" in one for one in status.assumptions) == (count > 750)


def test_a_late_audit_by_hand_does_not_rest_on_labels_that_came_with_the_table(tmp_path):
    x, y = leaky(900, 780)
    loop = Loop(tmp_path, frame(x), y, given=780)
    loop("audit", "--target", "y", "--goal", 0.2, "--sheet", loop.sheet, "--batch", 60)
    loop.fill()
    state = loop("label", loop.sheet)
    assert not state["stop"] and state["audit"]["bound"] > 0.4


def test_the_audits_order_is_fresh_unless_a_seed_is_given(tmp_path, fresh_randomness):
    x, y = easy(400)
    loop, sheets = Loop(tmp_path, frame(x, guess=y), y), []
    for seed in ((), (), ("--seed", 3), ("--seed", 3)):
        sheets.append(loop.next("--goal", 0.1, "--predictions", "guess", *seed, batch=20)["rows"])
        assert loop.next(batch=20)["rows"] == sheets[-1]
        loop.record.unlink(), loop.sheet.unlink()
        sheets.append(loop("audit", "--target", "y", "--sheet", loop.sheet, *seed)["rows"])
        loop.record.unlink(), loop.sheet.unlink()
    assert sheets[0] != sheets[2] and sheets[1] != sheets[3] and sheets[4:6] == sheets[6:]


@pytest.mark.parametrize("set_aside", [True, False])
def test_a_draw_is_fresh_and_records_its_seed(set_aside, fresh_randomness):
    first, second = (jb.draw_audit(1000, 20, set_aside=set_aside) for _ in range(2))
    assert first.rows.tolist() != second.rows.tolist()
    longer = jb.draw_audit(1000, 30, set_aside=set_aside, seed=first.to_dict()["seed"])
    assert longer.rows[:20].tolist() == first.rows.tolist()


def test_a_campaign_is_fresh_and_records_its_seed(fresh_randomness):
    x, _ = easy(400)
    first, second = jb.Campaign(x, goal=0.1), jb.Campaign(x, goal=0.1)
    assert first.ask().tolist() != second.ask().tolist()
    assert jb.Campaign(x, goal=0.1, seed=first.seed).ask().tolist() == first.ask().tolist()


class Wrapped(ClassifierMixin, BaseEstimator):
    """A finished model behind a `fit` that does nothing."""

    def __init__(self, answer):
        self.answer = answer

    def fit(self, X, y):
        return self

    def predict(self, X):
        return self.answer(X)


@pytest.mark.parametrize("kind", ["frozen", "wrapped", "a frozen step"])
def test_a_model_that_was_fitted_elsewhere_is_certified_for_this_table_only(kind):
    x, y = easy(500)[0], np.random.default_rng(1).choice(["cat", "dog"], 500)
    tree = DecisionTreeClassifier().fit(x, y)
    estimator = {
        "frozen": FrozenEstimator(tree),
        "wrapped": Wrapped(lambda rows: tree.predict(rows)),
        "a frozen step": make_pipeline(FrozenEstimator(TargetEncoder().fit(x, y)), LogisticRegression()),
    }[kind]
    status = finish(jb.Campaign(x, goal=0.1, estimator=estimator), y, 60)
    assert status.stop and "this table's" in status.subject and "new rows" not in status.subject


def test_the_user_may_state_that_their_model_never_saw_the_table(tmp_path):
    (x, y), elsewhere = easy(400), FrozenEstimator(LogisticRegression().fit(*easy(100, 1)))
    status = finish(jb.Campaign(x, goal=0.1, estimator=elsewhere, unseen=True), y, 20)
    assert status.stop and "new rows" in status.subject and status.counts["training"] == 0
    loop = Loop(tmp_path, frame(x, guess=y, other=np.append(y[:-1], "fox")), y)
    assert "this table's rows" in loop.finish("--goal", 0.1, "--predictions", "guess")["subject"]
    assert "new rows" in loop.next("--unseen")["subject"]
    assert "new rows" not in loop.next("--predictions", "other")["subject"]


def test_an_audit_by_hand_of_ones_own_model_speaks_of_this_table(tmp_path):
    x, y = easy(400)
    loop = Loop(tmp_path, frame(x, guess=y), y)
    loop.by_hand("--ignore", "guess", train=10, audit=60)
    assert "this table's" in loop("audit", "--predictions", "guess")["subject"]
    assert "new rows" in loop("audit", "--predictions", "guess", "--unseen")["subject"]


def with_a_rare_class():
    x, y = easy(900)
    return x, np.where(np.arange(900) % 450 == 7, "fox", y)


def test_a_balanced_error_names_its_classes_and_bounds_the_share_of_others():
    x, y = with_a_rare_class()
    status = finish(jb.Campaign(x, goal=0.15, metric="balanced-error"), y, 30)
    first = status.advice.split(". ")[0]
    assert status.stop and "'cat', 'dog'" in first and "'cat', 'dog'" in status.subject
    share, rows = float(re.search(r"at most (0\.\d+) of the rows", status.advice)[1]), status.counts["audit"]
    assert 1 - 0.05 ** (1 / rows) < share < 8 / rows


def test_a_class_that_was_stated_and_never_seen_withholds_the_stop(tmp_path):
    x, y = easy(300)
    status = finish(jb.Campaign(x, goal=0.2, metric="balanced-error", classes=["Cat", "dog", "fox"]), y)
    assert not status.stop and "'fox'" in status.advice
    loop = Loop(tmp_path, frame(x), y)
    assert not loop.finish("--goal", 0.2, "--metric", "balanced-error", "--classes", "cat,dog,fox", rounds=2)[
        "stop"
    ]
    assert loop.finish("--classes", "cat", "--classes", "dog")["stop"]
    with pytest.raises(ValueError, match="'fox' is none of the classes"):
        jb.Campaign(x, goal=0.2, classes=["cat", "dog"]).tell([0], ["fox"])


def test_a_model_no_better_than_a_constant_ends_without_a_stop(tmp_path):
    x, y = easy(1500)[0], np.where(np.random.default_rng(1).random(1500) < 0.02, "yes", "no")
    status = finish(campaign := jb.Campaign(x, goal=0.05), y, 60)
    assert not status.stop and status.ended and status.vacuous and not len(campaign.ask())
    assert (
        "recall" in status.advice
        and "always saying 'no'" in status.advice
        and "You can stop" not in str(status)
    )
    assert jb.evaluate(x, given(y, 400), design="sampled").vacuous
    result = jb.audit(jb.draw_audit(1500, 200), np.arange(200) < 4, target=0.06, trivial=0.02)
    assert result.bound < 0.06 and result.vacuous and not result.stop


def test_a_model_that_finds_the_rare_class_does_stop():
    x = np.random.default_rng(0).normal(size=(1500, 2))
    y = np.where(np.arange(1500) % 40 == 0, "yes", "no")
    x[y == "yes"] += 6
    status = finish(jb.Campaign(x, goal=0.05), y, 60)
    assert status.stop and not status.vacuous


@pytest.mark.parametrize(
    "options", [{"goal": 2.0, "max_loss": 8}, {"goal": 0.8, "metric": "recall", "positive": "yes"}]
)
def test_a_constant_gets_no_stop_for_other_goals_either(options):
    x, noise = easy(500)[0], np.random.default_rng(1).uniform(-2, 2, 500)
    y = noise if "max_loss" in options else np.where(noise > -1.9, "yes", "no")
    status = finish(jb.Campaign(x, **options), y, 60)
    assert not status.stop and status.vacuous and status.ended


@pytest.mark.parametrize("clock", ["date", "row order"])
def test_the_status_says_when_the_error_rises_with_time(tmp_path, clock):
    x, y = easy(1200)
    day = np.random.default_rng(0).permutation(1200) if clock == "date" else np.arange(1200)
    y = np.where(day >= 1128, np.where(y == "cat", "dog", "cat"), y)
    dates = (pd.Timestamp("2020-01-01") + pd.to_timedelta(day, "D")).strftime("%d.%m.%Y")
    loop = Loop(tmp_path, frame(x, seen=dates) if clock == "date" else frame(x), y)
    state = loop.finish("--goal", 0.15)
    assert state["stop"] and "later rows may differ" in state["subject"]
    assert f"rises with the {clock}" in state["advice"]


def test_a_table_that_is_sorted_by_class_shows_no_trend():
    x, y = easy(1200)
    y = np.where(np.random.default_rng(0).random(1200) < 0.12, "dog", y)
    order = np.argsort(y, kind="stable")
    assert "rises" not in finish(jb.Campaign(x[order], goal=0.15), y[order]).advice


def test_the_columns_of_an_export_are_no_features_in_python(tmp_path):
    x, y = easy(300)[0], np.random.default_rng(1).choice(["cat", "dog"], 300)
    table = frame(x, jalbounds_label_or_prediction=y)
    with pytest.warns(UserWarning, match="jalbounds_label_or_prediction"):
        assert not finish(jb.Campaign(table, y, goal=0.2), y).stop


def test_an_audit_that_is_given_up_is_announced_and_so_is_the_end_of_the_reserve(tmp_path):
    x, y = easy(600)
    loop = Loop(tmp_path, frame(x, guess=np.where(np.arange(600) % 3, y, "fox")), y)
    loop.next("--goal", 0.1, "--predictions", "guess", batch=50)
    loop.fill()
    assert "audit was given up" in loop.next(batch=5)["advice"]

    loop.record.unlink(), loop.sheet.unlink()
    loop.finish("--goal", 0.3, "--predictions", "guess", batch=300)
    said = run("status", loop.table).out
    assert "No row is left" not in said and "300 rows without a label" in said and "add rows" in said
    assert len(json.loads(loop.record.read_text())["labels"]) == 300


def test_rows_that_are_skipped_may_be_of_other_classes():
    x, y = easy(1500)
    y = np.where(np.arange(1500) % 7, y, None)
    status = finish(jb.Campaign(x, goal=0.45, metric="balanced-error"), y, 200)
    assert status.stop and float(re.search(r"at most (0\.\d+) of the rows", status.advice)[1]) > 1 / 7


def test_what_was_stated_of_one_model_does_not_pass_to_the_next(tmp_path):
    x, y = easy(400)
    loop, file = Loop(tmp_path, frame(x), y), tmp_path / "p.csv"
    pd.DataFrame({"prediction": y}).to_csv(file, index=False)
    assert "new rows" in loop.finish("--goal", 0.2, "--predictions", file, "--unseen", batch=40)["subject"]
    pd.DataFrame({"prediction": np.append(y[:-1], "fox")}).to_csv(file, index=False)
    state = loop.finish(batch=40)
    assert state["stop"] and "new rows" not in state["subject"]

    first, second = (FrozenEstimator(LogisticRegression().fit(x, labels)) for labels in (y, y[::-1]))
    finish(campaign := jb.Campaign(x, goal=0.2, estimator=first, unseen=True), y, 40)
    campaign.save(saved := tmp_path / "c.npz")
    assert "new rows" in jb.Campaign.load(saved, x, estimator=first).status().subject
    assert "new rows" not in jb.Campaign.load(saved, x, estimator=second).status().subject
