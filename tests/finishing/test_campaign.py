"""`scope="table"`, cut-offs and forecasts, in Python."""

import jax
import numpy as np
import pytest
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression

import jalbounds as jb
from tests.faults.stops import easy, finish


def noisy(rows, offset=0.0, noise=0.3, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 3))
    return x, np.where(x[:, 0] + noise * rng.normal(size=rows) > offset, "Cat", "dog")


X, Y = noisy(800)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    campaign, path = jb.Campaign(X, goal=0.04, scope="table"), tmp_path_factory.mktemp("done") / "c.npz"
    finish(campaign, Y, 60)
    campaign.save(path)
    return path


def test_a_goal_below_the_noise_is_reached_by_labelling_the_doubtful_rows(saved):
    campaign = jb.Campaign.load(saved)
    status, by_model = campaign.status(), campaign.by_model
    assert status.stop and status.scope == "table" and "this table's 800 rows" in status.subject
    assert np.mean(campaign.filled != Y) <= status.bound <= 0.04 < np.mean(campaign.model.predict(X) != Y)
    assert 300 < by_model.sum() == status.counts["filled"] and not len(campaign.ask())
    assert (campaign.filled == np.where(by_model, campaign.model.predict(X), Y)).all()
    expected = np.where(by_model, campaign.model.predict_proba(X).max(axis=1), 1)
    np.testing.assert_allclose(campaign.confidence, expected)
    assert status.interval[0] <= status.estimate <= status.interval[1] and set(status.classes) == {
        "Cat",
        "dog",
    }


def test_a_correction_replaces_the_label_and_undoes_a_certificate_that_rested_on_it(saved):
    campaign = jb.Campaign.load(saved)
    drawn = [row for row in campaign._now.state.table_audit.drawn if abs(X[row, 0]) > 1][:8]
    campaign.tell(drawn, other := np.where(Y[drawn] == "dog", "Cat", "dog"))
    assert (campaign.filled[drawn] == other).all() and not campaign.status().stop
    campaign.tell(drawn, Y[drawn])
    assert campaign.status().stop


def test_a_harder_goal_goes_on_with_the_same_audit_and_the_scope_cannot_go_back(saved):
    campaign = jb.Campaign.load(saved)
    campaign.goal = 0.001
    assert not campaign.status().stop and finish(campaign, Y).stop and (campaign.filled == Y).all()
    with pytest.raises(ValueError, match="cannot go back"):
        campaign.scope = "new"


@pytest.mark.parametrize("count", [4, 400])
def test_new_rows_inherit_no_certificate_and_get_their_own(saved, count):
    campaign, (more, labels) = jb.Campaign.load(saved), noisy(count, seed=1)
    before, labels = campaign.filled, labels[::-1]
    assert campaign.extend(more).tolist() == list(range(800, 800 + count))
    status = campaign.status()
    assert not status.stop and f"800 rows, without the {count} that joined" in status.subject
    assert status.bound <= 0.04 and (campaign.filled[:800] == before).all()
    status = finish(campaign, truth := np.append(Y, labels))
    assert (
        status.stop
        and f"{800 + count:,} rows" in status.subject
        and np.mean(campaign.filled != truth) <= 0.04
    )


def test_skipped_rows_count_as_wrong_until_they_are_labelled():
    campaign = jb.Campaign(X, np.where(np.arange(800) < 100, Y, None), goal=0.02, scope="table")
    campaign.tell(rows := campaign.ask(30), [None] * 30)
    status = campaign.status()
    assert status.ended and status.out_of_reach and "30 rows are skipped" in status.advice
    assert not len(campaign.ask()) and len(campaign.ask(anyway=True))
    campaign.tell(rows, Y[rows])
    assert not campaign.status().out_of_reach


def test_screening_finds_first_says_so_and_then_certifies():
    x, y = noisy(800, offset=1.6, noise=0.05)
    campaign, dry = jb.Campaign(x, goal=0.9, metric="recall", positive="cat", scope="table"), None
    while len(rows := campaign.ask(40)):
        campaign.tell(rows, y[rows])
        dry = dry or ("dried up" in (status := campaign.status()).advice and status)
    status, positives = campaign.status(), np.sum(y == "Cat")
    assert dry.counts["found"] >= 0.95 * positives and dry.counts["labelled"] <= 240 and not dry.stop
    low, high = dry.more_labels_range
    assert status.stop and low <= status.counts["labelled"] - dry.counts["labelled"] <= high <= 3 * low
    assert 0.9 <= status.bound <= status.counts["found"] / positives and status.counts["labelled"] < 560


def test_a_table_without_a_positive_ends_with_how_many_could_be_left():
    campaign = jb.Campaign(X, goal=0.9, metric="recall", positive="fox", scope="table")
    status = finish(campaign, Y, most=400)
    assert not status.ended and "With probability 0.95, at most" in status.advice
    status = finish(campaign, Y)
    assert status.ended and not status.stop and "none of the rows that nobody labelled" in status.advice
    assert status.counts["filled"] > 0


@pytest.mark.parametrize(
    ("options", "value"),
    [
        ({"max_loss": 8.0, "goal": 0.2}, lambda errors: errors.mean()),
        ({"tolerance": 0.5, "goal": 0.1}, lambda errors: (errors > 0.5).mean()),
    ],
)
def test_quantities_are_filled_in_too(options, value):
    y = X[:, 0] + 0.3 * np.random.default_rng(1).normal(size=800)
    campaign = jb.Campaign(X, scope="table", **options)
    status = finish(campaign, y, 64)
    assert status.stop and value(np.abs(campaign.filled - y)) <= status.bound <= options["goal"]
    assert campaign.by_model.sum() > 200


@pytest.mark.parametrize("frozen", [False, True])
def test_your_own_model_fills_in_and_follows_the_table_as_it_grows(frozen):
    estimator = FrozenEstimator(LogisticRegression().fit(X, Y)) if frozen else LogisticRegression()
    campaign = jb.Campaign(X[:600], goal=0.9, metric="f1", positive="cat", scope="table", estimator=estimator)
    assert finish(campaign, Y).stop
    campaign.extend(X[600:])
    assert not campaign.status().stop and finish(campaign, Y).stop
    filled = campaign.filled
    assert (
        2 * np.sum((filled == "Cat") & (Y == "Cat")) / (np.sum(filled == "Cat") + np.sum(Y == "Cat")) >= 0.9
    )


def test_a_hopeless_goal_ends_early_and_the_table_can_still_be_finished(tmp_path):
    x, y = easy(2000)
    y = np.where(np.random.default_rng(1).random(2000) < 0.25, y[::-1], y)
    y = np.where(np.random.default_rng(2).random(2000) < 0.35, y[::-1], y)
    campaign = jb.Campaign(x, goal=0.08)
    status = finish(campaign, y, 40)
    assert status.ended and status.out_of_reach and np.not_equal(campaign.labels, None).sum() <= 400
    assert (
        "--scope table" in status.advice and status.within_reach > 0.25 and status.more_labels_range is None
    )
    campaign.save(tmp_path / "c.npz")
    assert len(jb.Campaign.load(tmp_path / "c.npz").ask(anyway=True)) == 10
    campaign.scope = "table"
    assert not campaign.status().out_of_reach and len(campaign.ask()) == 10


def test_a_goal_of_recall_moves_the_cut_off_which_is_saved_and_whose_cost_is_shown(tmp_path):
    x, y = noisy(5000, offset=1.2, noise=0.8)
    campaign = jb.Campaign(x[:2000], goal=0.75, metric="recall", positive="cat")
    status, new, is_cat = finish(campaign, y, 60), x[2000:], y[2000:] == "Cat"
    flagged, chances = campaign.model.predict(new) == "Cat", campaign.model.predict_proba(new)[:, 0]
    assert status.stop and flagged[is_cat].mean() > 0.75 > 0.6 > (chances > 0.5)[is_cat].mean()
    cut_off = 1 / (1 + campaign.model.class_weights["Cat"])
    assert np.mean(flagged != (chances > cut_off)) < 1e-3 and flagged.mean() < 0.7
    precision = status.classes["Cat"]["precision"]
    assert (
        precision["low"] < is_cat[flagged].mean() < precision["high"] and "its precision is" in status.advice
    )
    campaign.model.save(tmp_path / "m.npz")
    assert ((jb.load(tmp_path / "m.npz").predict(new) == "Cat") == flagged).all()
    traced = jax.jit(lambda machine, rows: machine.predict(rows))(
        campaign.model.machine, campaign.model.units(new)
    )
    assert np.mean((traced == 0) != flagged) < 1e-3


@pytest.mark.parametrize(("metric", "more"), [("precision", False), ("f1", True), ("balanced-error", True)])
def test_other_goals_move_it_their_own_way(metric, more):
    x, y = noisy(2000, offset=1.2, noise=0.8)
    options = {"goal": 0.25} if "error" in metric else {"goal": 0.8, "positive": "cat"}
    model = jb.Campaign(x, np.where(np.arange(2000) < 180, y, None), metric=metric, **options).model
    weights = model.class_weights
    assert weights["Cat"] > weights["dog"] if more else weights["Cat"] < weights["dog"]


def test_a_recall_that_is_reached_by_flagging_nearly_everything_is_no_stop():
    y = np.random.default_rng(3).permutation(Y)
    blind = LogisticRegression().fit(X, np.where(X[:, 1] > -1.7, "Cat", "dog"))
    options = {"metric": "recall", "positive": "cat", "estimator": FrozenEstimator(blind), "unseen": True}
    status = finish(jb.Campaign(X, goal=0.8, **options), y)
    assert status.ended and status.vacuous and not status.stop and "of the other rows too" in status.advice


def test_bad_input_is_refused_and_changes_nothing(saved):
    with pytest.raises(ValueError, match="scope"):
        jb.Campaign(X, goal=0.1, scope="all")
    with pytest.raises(ValueError, match="a box is no table"):
        jb.Campaign(jb.Box([0], [1]), goal=0.1, scope="table")
    with pytest.raises(ValueError, match="no model to fill in"):
        _ = jb.Campaign(X, goal=0.1, scope="table").filled
    campaign = jb.Campaign.load(saved)
    for more, labels, cause in (X[:5, :2], None, "3 columns"), (X[:5], Y[:4], "5 rows"):
        with pytest.raises(ValueError, match=cause):
            campaign.extend(more, labels)
    assert len(campaign.labels) == 800 and campaign.status().stop
