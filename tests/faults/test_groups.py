"""Rows that belong together never stand on both sides of an audit."""

import json

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.datasets import load_breast_cancer, load_digits, load_iris, make_blobs

import jalbounds as jb
from tests.cli.desk import as_json, refusal
from tests.cli.reviews import reviews
from tests.faults.stops import Loop, easy, finish, frame, subjects


@pytest.mark.filterwarnings("ignore:The goal")
@pytest.mark.parametrize("noise", [0, 0.02])
def test_copies_of_subjects_with_a_coin_for_a_class_get_no_stop(noise):
    x, y, _ = subjects(60, 15, noise)
    status = finish(jb.Campaign(x, goal=0.15), y, most=300)
    assert not status.stop and "new group" in status.subject and status.groups == 60


def test_three_yes_or_no_columns_are_no_groups():
    x = np.random.default_rng(0).integers(2, size=(900, 3))
    status = finish(jb.Campaign(x, goal=0.1), x[:, 0] ^ x[:, 1], 60)
    assert status.stop and "group" not in status.subject


def test_a_model_that_is_good_on_new_subjects_is_certified_on_one_row_of_each():
    x, y, who = subjects(200, 5, 0.35, coin=False)
    campaign = jb.Campaign(x, goal=0.1, groups=who)
    status, labelled = finish(campaign, y, 60), np.not_equal(campaign.labels, None)
    assert status.stop and "new group" in status.subject
    assert (np.bincount(who[labelled]) == 1).sum() >= status.counts["audit"] > 30
    # Nothing of the audit's groups shapes the model, not even the rows that nobody labels.
    held = np.isin(who, who[campaign._now.state.held])
    other = jb.Campaign(np.where(held[:, None] & ~labelled[:, None], 50.0, x), goal=0.1, groups=who)
    finish(other, y, 60)
    np.testing.assert_array_equal(other.model.predict_proba(x), campaign.model.predict_proba(x))


def test_a_large_group_is_no_likelier_in_an_audit_than_a_small_one():
    who = np.append(np.zeros(90, int), np.arange(1, 10))
    first = [jb.draw_audit(99, 1, groups=who, set_aside=True, seed=seed).rows[0] for seed in range(1000)]
    assert 70 < np.count_nonzero(who[first] == 0) < 130 and len(set(first)) > 55


@pytest.mark.parametrize("options", [(), ("--ignore", "patient_id")])
def test_a_repeated_identifier_is_the_group(tmp_path, options):
    x, y, who = subjects(40, 20, 0.35, columns=12)
    state = Loop(tmp_path, frame(x, patient_id=who + 1000), y).finish("--goal", 0.2, *options, rounds=4)
    assert not state["stop"] and state["groups"] == 40 and "'patient_id'" in state["advice"]


def test_the_commands_take_another_group_column_or_none(tmp_path):
    x, y, who = subjects(40, 20, 0.35)
    loop = Loop(tmp_path, frame(x, patient_id=who, ward=who // 2), y)
    assert loop.next("--goal", 0.2, batch=5)["groups"] == 40
    state = loop.next("--group", "ward", batch=5)
    assert state["groups"] == 20 and state["columns"]["left_out"]["ward"] == "names the groups"
    assert loop.next(batch=5)["groups"] == 20
    assert loop.next("--group", "", batch=5)["groups"] is None


def test_groups_that_are_named_late_withdraw_a_stop_and_pass_to_an_export(tmp_path):
    x, y, who = subjects(40, 15, 0.2, columns=12)
    loop = Loop(tmp_path, frame(x, litter=who), y)
    assert loop.finish("--goal", 0.2, "--ignore", "litter", "--group", "")["stop"]
    labels = json.loads(loop.record.read_text())["labels"]
    state = loop("status", "--group", "litter")
    assert not state["stop"] and "withdrawn" in state["advice"] and not loop.next()["stop"]
    assert json.loads(loop.record.read_text())["labels"] == labels
    loop("export", tmp_path / "all.csv")
    again = as_json(
        "next", tmp_path / "all.csv", "--target", "y", "--goal", 0.2, "--sheet", tmp_path / "s.csv"
    )
    assert again["groups"] == 40 and not again["stop"]


def test_groups_cannot_shrink_once_labels_rest_on_them(tmp_path):
    x, y, who = subjects(40, 10, 0.35)
    loop = Loop(tmp_path, frame(x, patient_id=who), y)
    loop.finish("--goal", 0.2, rounds=2, batch=10)
    loop.fill()
    before = loop.record.read_bytes(), loop.sheet.read_bytes()
    assert "export" in refusal("next", loop.table, "--sheet", loop.sheet, "--group", "")
    assert (loop.record.read_bytes(), loop.sheet.read_bytes()) == before


def test_a_workbook_with_a_row_for_each_item_and_annotator_gets_no_stop(tmp_path):
    texts, who = reviews(50)[0], np.repeat(np.arange(50), 10)
    table = pd.DataFrame({"review": np.array(texts)[who], "annotator": [f"a{at % 10}" for at in range(500)]})
    y = np.random.default_rng(0).choice(["cat", "dog"], 50)[who]
    state = Loop(tmp_path, table, y, name="t.xlsx").finish("--goal", 0.2, rounds=4)
    assert not state["stop"] and state["groups"] == 50


@pytest.mark.parametrize("options", [(), ("--set-aside", 0)])
def test_an_audit_by_hand_draws_groups_that_the_model_has_not_seen(tmp_path, options):
    x, y, _ = subjects(120, 8, 0.02)
    state = Loop(tmp_path, frame(x), y).by_hand("--goal", 0.4, *options, train=80, audit=35)
    assert not state["stop"] and "group" in state["audit"]["subject"] and state["audit"]["estimate"] > 0.3


def test_an_audit_in_python_keeps_whole_groups_from_training():
    x, _, who = subjects(100, 4, 0.02)
    draw = jb.draw_audit(400, 30, groups=jb.find_groups(x), set_aside=True)
    assert len(set(who[draw.rows])) == 30 and len(draw.kept_out) == 120
    draw = jb.AuditDraw.from_dict(json.loads(json.dumps(draw.to_dict())))
    result = jb.audit(draw, np.zeros(30), method="binomial")
    assert "new group" in result.subject and result.bound == pytest.approx(1 - 0.05 ** (1 / 30))
    with pytest.raises(ValueError, match="group"):
        jb.audit(draw, np.zeros(30), trained_on=np.setdiff1d(draw.kept_out, draw.rows)[:1])
    late = jb.draw_audit(400, 50, groups=who, used=np.flatnonzero(who < 50)[::2])
    assert not set(who[late.rows]) & set(who[late.used])
    assert f"{100 - len(set(who[late.used]))} groups" in jb.audit(late, np.zeros(50)).subject


@pytest.mark.parametrize("coin", [True, False])
def test_evaluate_bounds_the_error_on_a_new_group(coin):
    x, y, _ = subjects(80, 20, 0.02, coin=coin)
    report = jb.evaluate(
        x, np.where(np.random.default_rng(0).random(len(y)) < 0.3, y, None), design="sampled"
    )
    assert report.bound > 0.45 if coin else report.bound < 0.15
    assert "new group" in report.subject and report.guarantee == "certified"


def test_train_certified_keeps_copies_on_one_side():
    x, y, who = subjects(60, 20, 0.02, columns=64)
    model = jb.Model(lambda key, features: jax.numpy.zeros(features), lambda w, rows: rows @ w)
    options = {"budget": 400, "n_classes": 2, "key": jax.random.key(0), "picks": "random", "steps": 300}
    run = jb.train_certified(model, x, lambda rows: y[rows] == "cat", **options)
    assert run.bound.total > 0.45 and "new group" in run.bound.subject
    assert len(set(who[run.pass_rows])) == len(run.pass_rows)
    assert not set(who[run.pass_rows]) & set(who[run.rows[: run.prior_labels]])


@pytest.mark.parametrize(
    ("groups", "cause"),
    [
        (np.arange(99), "each of the 100 rows"),
        ([None, *range(99)], "no entry for row 0"),
        (np.append(np.arange(99.0), np.nan), "no entry for row 99"),
        (np.arange(100) % 5, "5 groups.*too few"),
    ],
)
def test_bad_groups_are_named_before_a_label_is_spent(groups, cause):
    x, y = easy(100)
    model = jb.Model(lambda key, features: jax.numpy.zeros(features), lambda w, rows: rows @ w)
    for begin in (
        lambda: jb.Campaign(x, goal=0.1, groups=groups),
        lambda: jb.evaluate(x, y, design="sampled", groups=groups),
        lambda: jb.train_certified(
            model, x, pytest.fail, budget=80, n_classes=2, key=jax.random.key(0), groups=groups
        ),
    ):
        with pytest.raises(ValueError, match=cause):
            begin()


def test_groups_too_few_for_the_goal_are_named_at_the_start():
    with pytest.warns(UserWarning, match="too few groups.*40 groups"):
        jb.Campaign(subjects(40, 20, 0.02)[0], goal=0.05)


def same_partition(found, wanted):
    return len(set(found)) == len(set(wanted)) == len(set(zip(found, wanted, strict=True)))


def kinds_of_copies():
    rng = np.random.default_rng(0)
    x, _, who = subjects(60, 20, 0)
    yield "a column that differs", np.column_stack([x, rng.integers(50, size=len(x))]), who
    yield "whole numbers", rng.integers(100, size=(60, 4))[who], who
    yield "many yes-or-no columns", (rng.random((60, 20)) < 0.5)[who], who
    yield "gaps", np.where(rng.random((60, 6)) < 0.2, np.nan, rng.normal(size=(60, 6)))[who], who
    yield "sparse", scipy.sparse.csr_array(np.where(rng.random((60, 500)) < 0.05, 1.0, 0)[who]), who
    yield "a category and noise", frame(subjects(60, 20, 0.02)[0], site=np.array(list("abc"))[who % 3]), who
    yield "an identifier in words", frame(rng.normal(size=x.shape), Subject=[f"S-{at}" for at in who]), who
    x, _, who = subjects(60, 20, 0, columns=20)
    yield "a few cells emptied", np.where(rng.random(x.shape) < 0.01, np.nan, x), who
    orders = rng.random(len(who)), rng.integers(3, size=len(who))
    yield "customers and their orders", np.column_stack([rng.integers(6, size=(60, 10))[who], *orders]), who
    x, _, who = subjects(60, 20, 0.35, columns=8)
    yield "an identifier by any name", frame(x, Kundennummer=who + 100), who
    yield "an identifier in the index", frame(x, patient_id=who).set_index("patient_id"), who
    yield "the identifier that matters", frame(x, item_id=who, user_id=rng.integers(40, size=1200)), who
    who = np.sort(who)
    yield "an identifier on first rows", frame(x, patient_id=np.where(np.arange(1200) % 20, np.nan, who)), who
    yield "few large subjects", *subjects(10, 100, 0.02)[::2]
    x, _, who = subjects(3000, 2, 0.05, columns=100)
    yield "pairs in wide rows of any scale", x * 10.0 ** rng.integers(-9, 9, size=100), who
    words, who = (
        rng.choice(["".join(word) for word in rng.choice(list("abcdefghijklmnop"), (2000, 6))], (100, 20)),
        np.repeat(np.arange(100), 4),
    )
    yield "numbered texts", [f"[#{at}] {' '.join(words[one])}" for at, one in enumerate(who)], who
    yield "edited texts", [" ".join(np.delete(words[one], rng.integers(20))) for one in who], who


@pytest.mark.parametrize(("X", "who"), [pytest.param(X, who, id=name) for name, X, who in kinds_of_copies()])
def test_each_kind_of_copy_is_found(X, who):
    assert same_partition(jb.find_groups(X).tolist(), who.tolist())


def independent_rows():
    rng = np.random.default_rng(0)
    common = rng.normal(size=(2000, 1))
    yield "correlated symptoms", common + rng.normal(size=(2000, 20)) > 1
    yield "ratings", np.clip(np.round(common + 0.6 * rng.normal(size=(2000, 6))), -2, 2)
    yield (
        "indicators",
        np.hstack([np.eye(30)[rng.integers(30, size=2000)], np.eye(4)[rng.integers(4, size=2000)]]),
    )
    yield "rounded numbers", rng.normal(size=(3000, 2)).round(1)
    yield "a line", common * [1, 2, 3]
    yield "a grid", np.indices((9, 9, 9)).reshape(3, -1).T * 0.1
    yield "separate classes", make_blobs(2000, 10, centers=30, random_state=0)[0]
    yield "three tight classes", make_blobs(900, 2, cluster_std=0.05, random_state=0)[0]
    yield "a few all-zero rows", np.where(np.arange(2000)[:, None] < 100, 0, rng.normal(size=(2000, 8)))
    yield (
        "shops and annotators",
        frame(common, shop=rng.choice(200, 2000).astype(str), annotator_id=np.arange(2000) % 40),
    )
    yield "a foreign key", frame(x := rng.normal(size=(2000, 2)), category_id=rng.integers(20, size=2000))
    yield "a rounded total", frame(x, total=(4 * x.sum(axis=1)).round())
    yield "six default rows", np.vstack([rng.normal(size=(600, 8)), np.eye(8)[np.arange(60) % 6]])
    yield (
        "forms with numbers",
        [f"the order {at} has been {'sent' if at % 2 else 'lost'} today" for at in range(500)],
    )
    yield "reviews", reviews(1000)[0]
    yield from ((load.__name__, load().data) for load in (load_breast_cancer, load_digits, load_iris))


@pytest.mark.parametrize("X", [pytest.param(X, id=name) for name, X in independent_rows()])
def test_independent_rows_form_no_groups(X):
    assert jb.find_groups(X).tolist() == list(range(len(X)))


def test_heavy_users_stay_groups_and_a_placeholder_is_none():
    who = np.append(np.repeat(np.arange(1, 301), 5), np.repeat([301, 302, 0], 120))
    x = np.random.default_rng(0).normal(size=(303, 6))[who]
    found = jb.find_groups(frame(x + np.random.default_rng(1).normal(size=x.shape), user_id=who))
    assert len(set(found[who > 300])) == 2 and len(set(found[who == 0])) == 120
    assert len(set(jb.find_groups(x))) == 303


def test_regrouping_before_the_first_label_keeps_delta_and_the_seed(tmp_path):
    x, y, who = subjects(80, 4, 0.35)
    loop = Loop(tmp_path, frame(x, patient_id=who, ward=who // 2, guess=y), y)
    loop.next(
        "--goal", 0.2, "--delta", 0.001, "--seed", 7, "--predictions", "guess", "--group", "ward", batch=5
    )
    assert loop("status", "--group", "patient_id")["groups"] == 80
    course = json.loads(loop.record.read_text())["campaign"]
    assert (course["delta"], course["seed"]) == (0.001, 7)


def test_a_late_join_can_be_undone_but_not_turned_into_no_groups(tmp_path):
    x, y, who = subjects(200, 3, 0.35, coin=False)
    loop = Loop(tmp_path, frame(x, patient_id=who, ward=who // 2), y)
    assert loop.finish("--goal", 0.2, "--ignore", "ward", batch=60)["stop"]
    assert not loop("status", "--group", "ward")["stop"]
    assert "export" in refusal("status", loop.table, "--group", "")
    assert loop("status", "--group", "patient_id")["stop"]


def test_a_late_audit_by_group_certifies_nothing_once_the_groups_change(tmp_path):
    who = np.append(np.arange(200), np.repeat([200, 201], 100))
    x, y = easy(400)
    loop = Loop(tmp_path, frame(x, g=who, site=who // 2, guess=np.where(who < 200, y, "fox")), y)
    loop("audit", "--target", "y", "--group", "g", "--goal", 0.2, "--sheet", loop.sheet, "--batch", 60)
    loop.fill()
    loop("label", loop.sheet)
    assert "202 groups" in loop("audit", "--predictions", "guess")["subject"]
    assert loop("audit", "--predictions", "guess", "--group", "site")["guarantee"] == "indicative"


def test_a_bound_by_group_on_encoded_categories_says_that_it_saw_them(tmp_path):
    x, y, who = subjects(80, 4, 0.02, coin=False)
    words = {}
    for name, table in {"a.csv": frame(x), "b.csv": frame(x, kind=np.array(list("abc"))[who % 3])}.items():
        words[name] = Loop(tmp_path, table, y, 320, name)("bound", "--target", "y", "--design", "sampled")
    assert [one["guarantee"] for one in words.values()] == ["certified", "conditional"]
    assert "new group" in words["a.csv"]["subject"]
