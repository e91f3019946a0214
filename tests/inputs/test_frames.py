"""One frame with categories, text, gaps, an identifier and lists goes through every entry point."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from modAL.models import ActiveLearner
from skactiveml.classifier import ParzenWindowClassifier
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import jalbounds as jb
from jalbounds.data.features.numbered import as_feature, is_numbered
from jalbounds.data.features.scaling import geometry_map
from jalbounds.integrations.activeml import BoundSampling
from jalbounds.integrations.modal import bound_sampling
from jalbounds.integrations.sklearn import BoundClassifier

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

ROWS = 300
RNG = np.random.default_rng(0)
WORDS = ["".join(letters) for letters in RNG.choice(list("abcdefgh"), (60, 5))]
FRAME = pd.DataFrame(
    {
        "id": [f"K{row:04}" for row in range(ROWS)],
        "colour": RNG.choice(["red", "Red ", "green", "blue"], ROWS),
        "price": [f"{price:,.2f} €" for price in RNG.uniform(500, 3000, ROWS)],
        "size": np.where(RNG.random(ROWS) < 0.1, np.nan, RNG.normal(size=ROWS)),
        "note": [" ".join(RNG.choice(WORDS, 4)) for _ in range(ROWS)],
        "place": RNG.normal(size=(ROWS, 2)).tolist(),
    }
)
# Only a reader that sees both spellings of the category, and encodes it, can learn this.
TRUTH = np.where(FRAME["colour"].str.strip().str.lower() == "red", "ripe", "raw")
KNOWN = np.arange(ROWS) < 120
Y = np.where(KNOWN, TRUTH, None)


@pytest.mark.parametrize("frame", [FRAME, pl.DataFrame(FRAME.to_dict("list"))], ids=["pandas", "Polars"])
def test_evaluate_certifies_a_model_that_takes_the_frame(frame):
    with pytest.warns(UserWarning, match=r"left out: id \(identifier\)"):
        report = jb.evaluate(frame, Y, design="sampled")
    assert report.guarantee == "certified" and np.mean(report.predictions != TRUTH) <= report.bound < 0.2
    assert report.model.predict(FRAME[FRAME.columns[::-1]]).tolist() == report.predictions.tolist()


def test_a_named_setting_and_the_scores_of_strategies_take_the_frame():
    report = jb.evaluate(FRAME, Y, design="sampled", setting="svm-hinge")
    assert report.model.predict(FRAME).tolist() == report.predictions.tolist()
    assert np.mean(report.predictions != TRUTH) < 0.1
    picks = {"any": np.arange(30), "one class": np.flatnonzero(TRUTH == "ripe")[:30]}
    assert jb.score_strategies(FRAME, TRUTH, picks).ranking("nearest") == ["any", "one class"]


def test_select_sees_the_categories_of_the_frame():
    picks = jb.select(FRAME, Y, 5).indices
    assert len(set(picks)) == 5 and not KNOWN[picks].any()
    first = jb.select(FRAME[["id", "colour"]], None, 3).indices
    assert set(FRAME["colour"].iloc[first].str.strip().str.lower()) == {"red", "green", "blue"}


def test_compare_learns_the_frame():
    result = jb.compare(FRAME, TRUTH, batch_size=20, rounds=1, repeats=2)
    assert all(errors.mean() < 0.15 for errors in result.errors.values())


def test_a_campaign_and_the_search_for_groups_take_the_frame():
    assert jb.find_groups(FRAME).tolist() == list(range(ROWS))
    twice = pd.concat([FRAME, FRAME], ignore_index=True)
    assert jb.find_groups(twice).tolist() == 2 * list(range(ROWS))
    campaign = jb.Campaign(FRAME, Y, goal=0.2)
    while len(rows := campaign.ask(40)):
        campaign.tell(rows, TRUTH[rows])
    assert campaign.status().stop and np.mean(campaign.model.predict(FRAME) != TRUTH) < 0.2


@pytest.mark.parametrize(
    "stated", [{"label_smoothness": 1.0}, {"setting": jb.setting("svm-hinge", x_max=400)}]
)
def test_what_is_stated_in_the_units_of_the_columns_needs_them_as_they_stand(stated):
    y = np.where(KNOWN, TRUTH == "ripe", np.nan)
    with pytest.raises(ValueError, match=r"column 'id' of X is not numeric; .* speaks of the columns of X"):
        jb.evaluate(FRAME, y, design="chosen", **stated)
    with pytest.raises(ValueError, match=r"NaN in row \d+, column 0; .* speaks of the columns of X"):
        jb.evaluate(FRAME[["size"]], y, design="chosen", **stated)
    # `learn` would leave both the row number and the constant out.
    numbers = pd.DataFrame({"row": np.arange(ROWS), "one": 1.0, "size": FRAME["size"].fillna(0)})
    as_frame, as_array = (jb.evaluate(X, y, design="chosen", **stated) for X in (numbers, numbers.to_numpy()))
    assert as_frame.bound == as_array.bound


def test_groups_that_audit_shape_no_feature():
    who, labels = np.arange(ROWS) // 3, np.where(np.arange(ROWS) % 3 < 2, TRUTH, None)
    frame = FRAME.drop(columns="note")

    def model_of(table):
        return jb.evaluate(table, labels, design="sampled", groups=who).model

    # Each group's unlabelled row has a category of its own, so a model's categories show whose rows it saw.
    frame = frame.assign(shop=[f"s{row // 3}" if row % 3 == 2 else "main" for row in range(ROWS)])
    (shop,) = (code for code in model_of(frame).encoding.codes if code.name == "shop")
    seen = np.isin(who, [int(name[1:]) for name in shop.numbered if name != "main"])
    assert seen.sum() == ROWS // 2
    changed = frame.assign(
        size=np.where(seen, frame["size"], 50.0), colour=frame["colour"].where(seen, "tan")
    )
    np.testing.assert_array_equal(*(model_of(one).predict_proba(frame) for one in (frame, changed)))


def test_the_numbers_of_categories_do_not_become_distances():
    x = np.column_stack([RNG.normal(size=50), as_feature(np.arange(50) % 40 + 1)])
    placed = geometry_map(x, "euclidean", each_column=True, keep_groups=False)(x)
    assert is_numbered(placed).tolist() == [False, True] and placed[:, 0].std() == pytest.approx(1, rel=1e-4)


def test_scikit_learn_takes_the_frame_and_a_list_of_texts():
    fitted = BoundClassifier().fit(FRAME, Y)
    assert fitted.score(FRAME, TRUTH) > 0.9 and fitted.feature_importances_.shape == (6,)
    shares = fitted.model_.importances
    np.testing.assert_allclose(
        fitted.feature_importances_[[0, 1, 5]], [0, shares["colour"], shares["place[0]"] + shares["place[1]"]]
    )
    texts = [f"{label} {note}" for label, note in zip(TRUTH, FRAME["note"], strict=True)]
    assert BoundClassifier().fit(texts, Y).score(texts, TRUTH) > 0.9


def test_modal_reads_the_frame_if_no_pipeline_does():
    frame = pd.DataFrame({"kind": np.repeat(list("abcd"), 25), "id": [f"K{row}" for row in range(100)]})
    learner = ActiveLearner(DummyRegressor(), bound_sampling, frame[:5], np.arange(5.0))
    assert sorted(learner.query(frame[5:], 3)[1]["kind"]) == ["b", "c", "d"]


@pytest.mark.parametrize("candidates", [None, np.arange(100, 200), FRAME[200:]], ids=["all", "some", "rows"])
def test_scikit_activeml_takes_the_frame(candidates):
    y, strategy = np.where(KNOWN, TRUTH == "ripe", np.nan), BoundSampling(random_state=0)
    offered = np.arange(120, ROWS) if candidates is None else candidates
    offered = range(len(offered)) if offered.ndim == 2 else offered
    for options in ({}, {"clf": ParzenWindowClassifier()}):
        picks = strategy.query(FRAME, y, candidates, batch_size=4, **options)
        assert len(set(picks) & set(offered)) == 4
    # This one is sure of every colour but blue.
    own = make_pipeline(make_column_transformer((OneHotEncoder(), ["colour"])), LogisticRegression(C=1e4))
    own.fit(FRAME, np.where(FRAME["colour"] == "blue", np.arange(ROWS) % 2, TRUTH == "ripe"))
    picks = strategy.query(FRAME, y, candidates, batch_size=4, clf=own, fit_clf=False)
    rows = candidates if isinstance(candidates, pd.DataFrame) else FRAME
    assert set(rows["colour"].iloc[picks]) == {"blue"}
