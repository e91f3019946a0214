"""A source for `learn`, `select`, `Campaign` and the command line."""

import numpy as np
import pandas as pd
import pytest

import jalbounds as jb
from tests.cli.desk import Desk, as_json, refusal, run, write_rows


def table(rows, seed, offset=0.0):
    """A rule that 20 labels cannot show."""
    x = np.random.default_rng(seed).normal(size=(rows, 3))
    frame = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "c": x[:, 2] + offset})
    return frame, np.where(np.sin(2.5 * x[:, 0]) > x[:, 1] / 2, "cat", "dog").astype(object)


OLD, (X, TRUTH), TEST = table(250, 0, offset=1.0), table(250, 1), table(250, 2)
SWAPPED = OLD[0], np.where(OLD[1] == "cat", "dog", "cat")


def first(count, labels=TRUTH):
    return np.where(np.arange(len(labels)) < count, labels, None)


def error(model):
    return np.mean(model.predict(TEST[0]) != TEST[1])


def test_a_true_source_is_trusted_and_the_model_can_be_saved(tmp_path):
    model = jb.learn(X, first(20), source=OLD)
    assert error(model) < error(jb.learn(X, first(20))) / 2 and model.trust > 0.8
    assert error(jb.learn(X, None, source=OLD)) < 0.12
    model.save(tmp_path / "model.npz")
    np.testing.assert_array_equal(jb.load(tmp_path / "model.npz").predict_proba(X), model.predict_proba(X))


@pytest.mark.parametrize("source", [SWAPPED, (OLD[0], np.random.default_rng(0).permutation(OLD[1]))])
def test_a_misleading_source_costs_little_once_picks_show_it(source):
    y = first(0)
    for _ in range(3):
        rows = jb.select(X, y, 16, source=source).indices
        y[rows] = TRUTH[rows]
    assert error(jb.learn(X, y, source=source)) < error(jb.learn(X, y)) + 0.03


def test_a_class_that_only_one_side_has_is_predicted():
    old, new = np.where(OLD[0]["b"] > 1, "eel", OLD[1]), np.where(X["a"] < -0.8, "fox", TRUTH)
    y = np.where(X["b"] > 0.7, None, first(60, new))
    assert set(jb.learn(X, y, source=(OLD[0], old)).predict(TEST[0])) == {"cat", "dog", "eel", "fox"}


def test_a_crude_simulation_helps_with_a_quantity():
    def truth(x, seed):
        return (np.sin(2.5 * x["a"]) + x["b"]).to_numpy() + np.random.default_rng(seed).normal(0, 0.1, len(x))

    y = np.where(np.arange(250) < 20, truth(X, 0), np.nan)
    models = jb.learn(X, y, source=(OLD[0], 0.8 * truth(OLD[0], 1) + 2)), jb.learn(X, y)
    helped, alone = (np.abs(model.predict(TEST[0]) - truth(TEST[0], 2)).mean() for model in models)
    assert helped < 0.7 * alone


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ((OLD[0].rename(columns={"b": "beta"}), OLD[1]), "the source's rows do not suit the pool.*'b'"),
        ((OLD[0], OLD[1] + "s"), "spells the class 'cat' as 'cats'"),
        ((OLD[0], 1 * (OLD[1] == "cat")), "have no name in common"),
        ((OLD[0], OLD[1][:5]), "one label for each of its 250 rows"),
    ],
)
def test_a_bad_source_names_its_cause(source, cause):
    for call in (jb.learn, lambda X, y, source: jb.Campaign(X, y, goal=0.2, source=source)):
        with pytest.raises(ValueError, match=cause):
            call(X, first(20), source=source)


def test_a_campaign_audits_only_rows_that_the_source_lacks(tmp_path):
    source = pd.concat([OLD[0][:150], X[:100]]), np.append(OLD[1][:150], TRUTH[:100])
    campaign = jb.Campaign(X, goal=0.25, source=source, seed=0)
    assert campaign.status().source["shared"] == 100 and list(campaign.status().source["columns"]) == ["c"]
    while len(rows := campaign.ask(20)):
        campaign.tell(rows, TRUTH[rows])
        campaign.save(tmp_path / "campaign.npz")
        campaign = jb.Campaign.load(tmp_path / "campaign.npz")
    status, now = campaign.status(), campaign._advanced()
    assert status.guarantee == "certified" and error(campaign.model) < status.bound <= 0.25
    assert not now.counted[:100].any() and now.counted[100:].all() and "source" in status.subject
    assert "100 of the table's rows are in the source too" in str(status)


def write_source(desk, **changes):
    x = np.random.default_rng(5).normal(size=(100, 2)).round(3)
    x[:, 0] += 2 * np.sign(x[:, 0])
    rows = [
        {"id": 1000 + at, "a": a, "b": b + 2, "y": "cat" if a > 0 else "dog"} for at, (a, b) in enumerate(x)
    ]
    write_rows(
        path := desk.folder / "old.csv",
        [{changes.get(name, name): row[name] for name in row} for row in rows],
    )
    return path


def test_the_loop_remembers_its_source_and_says_how_it_differs(tmp_path):
    desk = Desk(tmp_path)
    command = "next", desk.table, "--target", "y", "--batch", 20, "--sheet", desk.sheet
    assert "the table's column 'b'" in refusal(
        *command, "--goal", 0.2, "--source", write_source(desk, b="beta")
    )
    assert "'y'" in refusal(*command, "--goal", 0.2, "--source", write_source(desk, y="pet"))
    assert not desk.record.exists()
    state = as_json(*command, "--goal", 0.2, "--source", write_source(desk))
    while state["rows"]:
        desk.fill()
        state = as_json(*command)
    assert state["guarantee"] == "certified" and state["source"]["rows"] == 100
    assert "They differ most, in standard deviations, in 'b'" in run(*command).out
    dropped = as_json(*command, "--source", "")
    assert (dropped["stop"], dropped["subject"], dropped["source"]) == (True, state["subject"], None)


def test_minus_one_as_a_mark_is_pointed_out_with_a_source_too():
    y = np.where(np.arange(250) < 20, TRUTH == "cat", -1)
    with pytest.warns(UserWarning, match="-1 is read as a label"):
        jb.learn(X, y, "classification", source=(OLD[0], 1 * (OLD[1] == "cat")))
