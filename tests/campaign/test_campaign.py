import copy
import re
import textwrap
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression

import jalbounds as jb
from jalbounds.campaign import steps
from jalbounds.certify import metrics


def population(rows, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 2))
    return x, np.where(x[:, 0] + 0.1 * rng.normal(size=rows) > 0.6, "yes", "no")


(X, Y), (NEW_X, NEW_Y) = population(900, 0), population(4000, 1)


def finish(campaign, y=Y, size=30):
    asked = []
    while len(rows := campaign.ask(size)):
        assert len(rows) <= size and 0 < (campaign.status().more_labels or 1) <= len(y) - len(asked)
        campaign.tell(rows, y[rows])
        asked += rows.tolist()
    assert len(set(asked)) == len(asked)
    return asked


def until_the_audit(x):
    campaign = jb.Campaign(x, goal=0.12)
    while campaign._advanced().state.audit is None:
        campaign.tell(rows := campaign.ask(30), Y[rows])
    return campaign


@pytest.fixture(scope="module")
def auditing():
    return until_the_audit(X)


@pytest.fixture
def campaign(auditing):
    """Trained, and about to audit."""
    return copy.deepcopy(auditing)


@pytest.mark.parametrize(
    ("metric", "goal", "measure"),
    [
        ("error", 0.12, lambda said: np.mean(said != NEW_Y)),
        ("recall", 0.7, lambda said: np.mean(said[NEW_Y == "yes"] == "yes")),
        ("precision", 0.8, lambda said: np.mean(NEW_Y[said == "yes"] == "yes")),
        (
            "f1",
            0.75,
            lambda said: (
                2 / (1 / np.mean(said[NEW_Y == "yes"] == "yes") + 1 / np.mean(NEW_Y[said == "yes"] == "yes"))
            ),
        ),
        (
            "balanced-error",
            0.2,
            lambda said: np.mean([np.mean(said[name == NEW_Y] != name) for name in ("yes", "no")]),
        ),
    ],
)
def test_each_goal_is_certified_and_true_on_new_rows(metric, goal, measure):
    score = "error" not in metric
    campaign = jb.Campaign(X, goal=goal, metric=metric, positive="yes" if score else None)
    first = campaign.status()
    assert first.vacuous and not first.stop and first.guarantee == "indicative" and campaign.model is None
    assert len(finish(campaign)) < 400
    status = campaign.status()
    assert status.stop and status.guarantee == "certified" and status.bound == goal and status.ended
    assert (measure(campaign.model.predict(NEW_X)) > goal) == score
    assert f"{'at least' if score else 'at most'} {goal}" in str(status)


@pytest.mark.parametrize(("max_loss", "word"), [(8, "certified"), (None, "conditional"), (0.7, "indicative")])
def test_a_regression_is_certified_only_within_a_true_largest_loss(max_loss, word):
    y = np.where(np.arange(len(X)) % 10 == 0, 2.0, 0.0) + X[:, 0]
    finish(campaign := jb.Campaign(X, goal=0.5, max_loss=max_loss), y, 60)
    assert (campaign.status().guarantee, campaign.status().stop) == (word, word == "certified")


def test_a_campaign_without_a_goal_trains_until_it_gets_one():
    campaign = jb.Campaign(X)
    for _ in range(3):
        campaign.tell(rows := campaign.ask(30), Y[rows])
    status = campaign.status()
    assert (status.goal, status.counts["training"], status.out_of_reach) == (None, 90, False)
    assert "no goal yet" in str(status) and 0 < status.estimate < 0.1
    campaign.goal = 0.12
    finish(campaign)
    assert campaign.status().stop and campaign.status().counts["training"] == 90


def test_the_metric_that_the_manual_adds_is_certified_and_saved(monkeypatch, tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "extending.md").read_text(encoding="utf-8")
    code, names = re.search(r"\n(    class Specificity.*?)\n\n\S", page, re.S)[1], dict(vars(metrics))
    exec(textwrap.dedent(code), names)
    monkeypatch.setattr(metrics, "METRICS", [*metrics.METRICS, names["Specificity"]])
    finish(campaign := jb.Campaign(X, goal=0.9, metric="specificity", positive="yes"))
    campaign.save(tmp_path / "c.npz")
    status = jb.Campaign.load(tmp_path / "c.npz").status()
    assert status.stop and "specificity for 'yes'" in status.subject and "at least 0.9" in str(status)
    assert np.mean(campaign.model.predict(NEW_X)[NEW_Y == "no"] == "no") > 0.9
    never = DummyClassifier(strategy="constant", constant="no")
    finish(
        campaign := jb.Campaign(X, goal=0.9, metric="specificity", positive="yes", estimator=never), size=160
    )
    assert campaign.status().vacuous and not campaign.status().stop


def test_noise_looks_out_of_reach_and_ends_once_every_row_is_labelled():
    y = np.random.default_rng(0).integers(2, size=240)
    campaign = jb.Campaign(X[:240], goal=0.2)
    assert len(finish(campaign, y, 60)) == 240
    status = campaign.status()
    assert status.out_of_reach and status.ended and not status.stop and "Every row is labelled" in str(status)


def test_a_goal_that_no_audit_of_the_table_could_show_is_named_before_any_label():
    status = jb.Campaign(X, goal=0.99, metric="recall", positive="yes").status()
    assert status.out_of_reach and "too few rows" in status.advice


def test_the_rows_set_aside_shape_no_model(campaign):
    moved, held = X.copy(), campaign._now.state.held
    moved[held] += 100
    other = until_the_audit(moved)
    np.testing.assert_array_equal(other.model.predict_proba(NEW_X), campaign.model.predict_proba(NEW_X))


def test_looking_changes_nothing_and_open_rows_come_first(campaign):
    rows, before = campaign.ask(10), campaign.status()
    campaign.tell(rows[5:], Y[rows[5:]])
    assert campaign.ask(7)[:5].tolist() == rows[:5].tolist() and campaign.status().bound == before.bound == 1


def test_rows_told_unasked_never_speak_for_the_model(campaign):
    rest = np.flatnonzero(np.equal(campaign.labels, None))[:-20]
    campaign.tell(rest, campaign.model.predict(X[rest]))
    assert not campaign.status().stop and campaign.status().vacuous


@pytest.mark.parametrize("trick", ["skip", "correct"])
def test_skipped_and_corrected_audit_rows_count_as_errors(campaign, trick):
    rows = campaign.ask(20)
    agreed, wrong = campaign.model.predict(X[rows]).astype(object), np.arange(20) < 5
    campaign.tell(rows, np.where(wrong, None if trick == "skip" else "other", agreed))
    campaign.status()
    campaign.tell(rows, agreed)
    assert campaign.status().estimate == 0.25


def test_an_open_row_hides_no_answer_behind_it(campaign):
    rows = campaign.ask(20)
    agreed = campaign.model.predict(X[rows]).astype(object)
    given, whole = np.where(np.arange(20) < 6, "other", agreed), copy.deepcopy(campaign)
    campaign.tell(rows[1:], given[1:])
    whole.tell(rows, given)
    # It pays back no more than if the open row were an error too.
    left, least = (steps.end_audit(one._now, "it was abandoned").state.budget for one in (campaign, whole))
    state = campaign._now.state
    assert left == pytest.approx(least) and left < state.budget + 0.1 * state.audit.share
    campaign.tell(rows, agreed)
    assert campaign.status().estimate == 0.25


def test_a_label_that_came_with_the_table_cannot_be_corrected_in_the_models_favour():
    y = np.where(np.arange(len(X)) < 45, Y, None)
    row = (campaign := jb.Campaign(X, y, goal=0.12))._now.state.reserve.given[0]
    campaign.tell([row], ["other"])
    assert campaign._now.state.first_answers[row] == y[row]


def test_precision_is_not_audited_while_the_model_flags_nothing():
    never = DummyClassifier(strategy="constant", constant="no")
    campaign = jb.Campaign(X[:500], goal=0.6, metric="precision", positive="yes", estimator=never)
    assert len(finish(campaign, Y[:500], 160)) == 250 and not campaign.status().stop


def test_a_half_labelled_table_uses_its_labels_for_both_ends():
    campaign = jb.Campaign(X, np.where(np.arange(len(X)) % 2, Y, None), goal=0.12)
    asked, counts = finish(campaign), campaign.status().counts
    # It asks only for the audit that the rows without a label must pass by themselves.
    assert campaign.status().stop and set(asked) <= set(campaign._now.state.audited)
    assert len(asked) <= 90 and not any(row % 2 for row in asked)
    assert counts["training"] > 250 and counts["audit"] > len(asked)


def test_an_easier_goal_keeps_the_audit_and_a_harder_one_needs_new_rows(campaign):
    finish(campaign)
    model = campaign.model
    campaign.goal = 0.2
    assert campaign.status().stop and campaign.status().bound == 0.12 and campaign.model is model
    campaign.goal = 0.11
    assert not campaign.status().stop and len(campaign.ask()) and campaign.status().counts["audit"] == 0


def test_a_wrong_training_label_is_doubted(campaign):
    rows = np.flatnonzero(np.not_equal(campaign.labels, None))
    other, row = jb.Campaign(X, goal=0.12), rows[np.argsort(X[rows, 0])[3]]
    other.tell(rows, np.where(rows == row, "yes", Y[rows]))
    assert other.status().doubted[0] == row


@pytest.mark.parametrize("estimator", [None, LogisticRegression(C=100)])
def test_a_saved_campaign_goes_on_as_if_it_had_not_stopped(estimator, tmp_path):
    campaign = jb.Campaign(scipy.sparse.csr_array(X) if estimator else X, goal=0.12, estimator=estimator)
    for size in (30, 30, 10):
        campaign.tell(rows := campaign.ask(size), Y[rows])
    campaign.ask(5)
    # The model under audit stays as it is, though a label that it learned is corrected.
    campaign.tell(campaign._now.training[:9], ["no"] * 9)
    campaign.save(path := tmp_path / "campaign.npz")
    loaded = jb.Campaign.load(path, X, estimator=estimator) if estimator else jb.Campaign.load(path)
    assert (
        finish(loaded) == finish(campaign) and loaded.status() == campaign.status() and loaded.status().stop
    )
    assert isinstance(loaded.model, LogisticRegression if estimator else jb.LearnedModel)
    if estimator:
        assert not hasattr(estimator, "coef_")
        with pytest.raises(ValueError, match="had an estimator"):
            jb.Campaign.load(path)


def test_a_campaign_of_format_1_opens_in_the_middle_of_its_audit():
    loaded = jb.Campaign.load(Path(__file__).parent / "format-1.npz")
    assert loaded.status().counts == {"rows": 300, "training": 60, "audit": 10, "open": 5, "skipped": 0}
    model = loaded.model
    finish(loaded, Y[:300])
    assert loaded.status().stop and loaded.model is model


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"goal": 90, "metric": "recall", "positive": "yes"}, "for 90% pass 0.9"),
        ({"goal": 0.9, "metric": "recall"}, "needs the class to find"),
        ({"goal": 0.1, "positive": "yes"}, "has no positive class"),
        ({"goal": 0.1, "metric": "f1", "positive": 1, "task": "regression"}, "does not go with regression"),
        ({"goal": 2, "max_loss": 1}, "every model meets"),
        ({"goal": np.nan}, "must be a positive number"),
        ({"goal": 0.1, "metric": "auc"}, "unknown metric"),
        ({"goal": 0.1, "y": Y[1:]}, "each of the 900 rows"),
        ({"goal": 0.1, "estimator": LogisticRegression}, "must be a scikit-learn estimator"),
    ],
)
def test_a_bad_goal_is_named(options, cause):
    with pytest.raises(ValueError, match=cause):
        jb.Campaign(X, **options)


@pytest.mark.parametrize(
    ("rows", "labels", "cause"),
    [
        ([1, 2], ["yes"], "each of the 2 rows"),
        ([1, 900], ["yes", "no"], "no row 900"),
        ([1, 1], ["yes", "no"], "given twice"),
        ([0.5], ["yes"], "vector of positions"),
    ],
)
def test_bad_labels_are_refused_whole(campaign, rows, labels, cause):
    before = campaign.labels
    with pytest.raises(ValueError, match=cause):
        campaign.tell(rows, labels)
    assert campaign.labels.tolist() == before.tolist()
