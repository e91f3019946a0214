import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from modAL.models import ActiveLearner, Committee, CommitteeRegressor
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, VotingClassifier
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from sklearn.svm import LinearSVC

from jalbounds.integrations.modal import bound_sampling

X = np.random.default_rng(0).normal(size=(200, 5))
CLASSES = (X[:, 0] > 0).astype(int)
SEVERAL = (X[:, :2] > 0).astype(int)
FRAME = pd.DataFrame(X[:, :3], columns=list("abc")).assign(town=np.where(X[:, 3] > 0, "York", "Bath"))
TEXTS = [f"{'good' if a > 0 else 'bad'} w{int(3 * b + 20)} v{int(3 * c + 20)}" for a, b, c in X[:, :3]]


def behind(*steps):
    return make_pipeline(*steps, LogisticRegression())


def towns():
    return behind(make_column_transformer((OneHotEncoder(), ["town"]), remainder="passthrough"))


CASES = {
    "sparse matrix": (LogisticRegression, scipy.sparse.csr_matrix(X), CLASSES),
    "wide sparse array": (LogisticRegression, scipy.sparse.csr_array(np.tile(X, 30)), CLASSES),
    "lists": (LogisticRegression, X.tolist(), CLASSES.tolist()),
    "text column": (towns, FRAME, CLASSES),
    "frames between steps": (
        lambda: behind(OneHotEncoder(sparse_output=False)).set_output(transform="pandas"),
        FRAME[["town"]],
        CLASSES,
    ),
    "strings": (lambda: behind(TfidfVectorizer()), TEXTS, CLASSES),
    "series of strings": (lambda: behind(TfidfVectorizer()), pd.Series(TEXTS), CLASSES),
    "dictionaries": (lambda: behind(DictVectorizer()), FRAME.to_dict("records"), CLASSES),
    "voting pipelines": (lambda: VotingClassifier([("a", towns()), ("b", towns())]), FRAME, CLASSES),
    "own categories": (
        lambda: HistGradientBoostingClassifier(max_iter=2),
        FRAME.astype({"town": "category"}),
        CLASSES,
    ),
    "gaps": (lambda: HistGradientBoostingClassifier(max_iter=2), np.where(X > 2, np.nan, X), CLASSES),
    "images": (lambda: behind(FunctionTransformer(lambda x: x[:, :, 0])), X[:, :, None], CLASSES),
    "several classes a row": (KNeighborsClassifier, X, SEVERAL),
    "several tags": (lambda: OneVsRestClassifier(LogisticRegression()), X, scipy.sparse.csr_matrix(SEVERAL)),
    "margins of tags": (lambda: OneVsRestClassifier(LinearSVC()), X, SEVERAL),
    "several quantities": (Ridge, X, X[:, :2]),
    "one class": (KNeighborsClassifier, X, np.zeros(200)),
}


@pytest.mark.parametrize("state", ["taught", "on_transformed", "untaught", "committee"])
@pytest.mark.parametrize("case", CASES)
def test_what_modals_strategies_take_gives_picks(case, state):
    make, x, y = CASES[case]
    taught = () if state == "untaught" else (x[:30], y[:30])
    learner = ActiveLearner(make(), bound_sampling, *taught, on_transformed=state == "on_transformed")
    if state == "committee":
        kind = CommitteeRegressor if make is Ridge else Committee
        learner = kind([learner, ActiveLearner(make(), bound_sampling, x[:20], y[:20])], bound_sampling)
    positions, scores = bound_sampling(learner, x[30:], 4)
    assert len(set(positions)) == 4 and positions.max() < 170 and np.isfinite(scores).all()


@pytest.mark.parametrize("make", [LogisticRegression, LinearSVC])
@pytest.mark.parametrize("column", [1, 3])
def test_an_estimator_that_was_fitted_elsewhere_steers(make, column):
    learner = ActiveLearner(make(C=10).fit(X, X[:, column] > 0), bound_sampling)
    for asked in (learner, Committee([learner, learner], bound_sampling)):
        assert np.abs(asked.query(X, n_instances=4)[1][:, column]).mean() < 0.3


def test_regressors_steer_to_where_they_are_unsure():
    left = X[:, 0] < 0
    process = ActiveLearner(GaussianProcessRegressor().fit(X[left], X[left, 1]), bound_sampling)
    assert (process.query(X, n_instances=4)[1][:, 0] > 0).all()
    bent = make_pipeline(FunctionTransformer(lambda x: x.clip(0)), Ridge()).fit(X, X[:, 0].clip(0))
    members = [ActiveLearner(one, bound_sampling) for one in (bent, Ridge().fit(X, np.zeros(200)))]
    assert (CommitteeRegressor(members, bound_sampling).query(X, n_instances=4)[1][:, 0] > 0).all()


def test_a_committee_whose_members_saw_different_classes():
    names = np.array(["a", "b", "c"])
    members = [
        ActiveLearner(LogisticRegression(), bound_sampling, X[:30], names[CLASSES[:30] + i]) for i in (0, 1)
    ]
    assert len(set(Committee(members, bound_sampling).query(X[30:], n_instances=4)[0])) == 4


def test_on_transformed_measures_distances_behind_the_pipeline():
    narrowed = make_pipeline(FunctionTransformer(lambda x: x[:, :3]), Ridge())
    learner = ActiveLearner(narrowed, bound_sampling, X[:30], X[:30, 0], on_transformed=True)
    plain = ActiveLearner(Ridge(), bound_sampling, X[:30, :3], X[:30, 0])
    assert (learner.query(X[30:], n_instances=4)[0] == plain.query(X[30:, :3], n_instances=4)[0]).all()


def test_ties_are_broken_at_random_and_options_reach_the_estimator():
    class Own:
        def predict_proba(self, x, *, level):
            return np.tile([level, 1 - level], (len(x), 1))

    np.random.seed(0)
    learner, same = ActiveLearner(Own(), bound_sampling), np.ones((200, 5))
    assert len({learner.query(same, 4, random_tie_break=True, level=0.4)[0][0] for _ in range(4)}) > 1


def test_rows_taught_with_a_mark_are_not_labelled_and_not_picked():
    marked = np.where(np.arange(100) < 10, np.abs(X[:100, 0]), -1)
    learner = ActiveLearner(Ridge(), bound_sampling, X[:100], marked)
    with pytest.warns(UserWarning, match="missing_label=-1"):
        unstated, _ = learner.query(X[100:], 4)
    stated, _ = learner.query(X[100:], 4, missing_label=-1)
    assert stated.max() < 100 and set(stated) != set(unstated)
