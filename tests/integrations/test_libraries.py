import equinox as eqx
import jax
import numpy as np
import optax
import pandas as pd
import pytest
from flax import linen, nnx
from modAL.models import ActiveLearner
from skactiveml.classifier import SklearnClassifier
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, Ridge

import jalbounds as jb
from jalbounds.integrations.activeml import BoundSampling
from jalbounds.integrations.modal import bound_sampling

X = np.random.default_rng(0).normal(size=(200, 5))
CLASSES = (X[:, 0] > 0).astype(int)
KNOWN = np.arange(200) < 20
Y = np.where(KNOWN, CLASSES, np.nan)


def near_the_boundary(rows):
    margin = LogisticRegression().fit(X[KNOWN], CLASSES[KNOWN]).decision_function
    return np.abs(margin(rows)).mean() < 0.4 * np.abs(margin(X)).mean()


@pytest.mark.parametrize(
    "candidates", [None, np.arange(15, 120), X[100:] + 0.01], ids=["all", "positions", "rows"]
)
def test_scikit_activeml_gets_picks_and_utilities(candidates):
    strategy = clone(BoundSampling(random_state=0))
    picks, utilities = strategy.query(X, Y, candidates, batch_size=6, return_utilities=True)
    given_rows = candidates is not None and candidates.ndim == 2
    offered = (
        np.ones(100, bool)
        if given_rows
        else ~KNOWN
        if candidates is None
        else np.isin(range(200), candidates)
    )
    assert (
        utilities.shape == (6, len(offered))
        and np.median(np.abs((candidates if given_rows else X)[picks, 0])) < 0.3
    )
    for pick, row in zip(picks, utilities, strict=True):
        assert np.nanargmax(row) == pick
        np.testing.assert_array_equal(np.isnan(row), ~offered)
        offered[pick] = False
    np.testing.assert_array_equal(strategy.query(X, Y, candidates, batch_size=6), picks)


@pytest.mark.parametrize("y", [Y, np.where(KNOWN, X[:, 1], np.nan)], ids=["classes", "quantities"])
@pytest.mark.parametrize("positions", [np.arange(20, 200), np.arange(120, 10, -3)], ids=["open", "mixed"])
@pytest.mark.parametrize("x", [X, X[:, :, None].astype(np.float32)], ids=["table", "images"])
def test_scikit_activeml_gives_rows_the_utilities_of_their_positions(x, y, positions):
    strategy = BoundSampling(random_state=0)
    by_place, by_value = (strategy.query(x, y, given, 6, True) for given in (positions, x[positions]))
    np.testing.assert_array_equal(by_place[0], positions[by_value[0]])
    np.testing.assert_array_equal(by_place[1][:, positions], by_value[1])


def test_scikit_activeml_with_text_classes_and_a_classifier():
    y = np.where(KNOWN, np.array(["no", "yes"])[CLASSES], "?")
    model = SklearnClassifier(LogisticRegression(), classes=["no", "yes"], missing_label="?")
    picks = BoundSampling(missing_label="?", random_state=0).query(X, y, batch_size=6, clf=model)
    assert len(set(picks)) == 6 and not KNOWN[picks].any() and near_the_boundary(X[picks])


@pytest.mark.parametrize("frame", [np.asarray, pd.DataFrame])
def test_modal_gets_positions_in_its_pool(frame):
    learner = ActiveLearner(LogisticRegression(), bound_sampling, frame(X[:20]), CLASSES[:20])
    positions, rows, scores = learner.query(frame(X[20:]), n_instances=6, return_metrics=True)
    np.testing.assert_array_equal(rows, X[20:][positions])
    assert len(set(positions)) == 6 and near_the_boundary(np.asarray(rows)) and (scores > 0).all()


def test_modal_with_a_regressor_and_with_no_labels():
    learner = ActiveLearner(Ridge(), bound_sampling, X[180:], X[180:, 0])
    wanted = jb.select(X, np.where(np.arange(200) >= 180, 0.0, np.nan), 4, task="regression").indices
    np.testing.assert_array_equal(learner.query(X[:180], n_instances=4)[0], wanted)
    untaught = ActiveLearner(LogisticRegression(), bound_sampling)
    np.testing.assert_array_equal(untaught.query(X, n_instances=4)[0], jb.select(X, None, 4).indices)


def linen_model():
    network = linen.Sequential([linen.Dense(8), linen.tanh, linen.Dense(1)])
    return jb.Model(
        lambda key, d: network.init(key, np.zeros((1, d))), lambda p, x: network.apply(p, x)[:, 0]
    )


def nnx_model():
    structure, params = nnx.split(nnx.Linear(5, 1, rngs=nnx.Rngs(0)))
    return jb.Model(lambda key, d: params, lambda p, x: nnx.merge(structure, p)(x)[:, 0])


def equinox_model():
    params, rest = eqx.partition(eqx.nn.MLP(5, "scalar", 8, 1, key=jax.random.key(0)), eqx.is_array)
    return jb.Model(lambda key, d: params, lambda p, x: jax.vmap(eqx.combine(p, rest))(x))


@pytest.mark.parametrize("model", [linen_model, nnx_model, equinox_model])
def test_a_users_network_learns_inside_the_joint_optimiser(model):
    setting = jb.setting("svm-hinge", hypothesis=model())
    joint = jb.joint(setting, optax.adam(0.05), batch_size=5, weights="free")
    start = joint.init(jax.random.key(0), X, Y, KNOWN)
    state, history = joint.run(start, X, Y, KNOWN, steps=80)
    frozen, learned = (np.mean(setting.predict(one.params, X) == CLASSES) for one in (start, state))
    assert history.risk[-1] < 0.7 * history.risk[0] and history.guarantee == "indicative"
    assert learned > max(frozen, 0.8)
    assert state.q.sum() == pytest.approx(1) and not state.q[KNOWN].any()
