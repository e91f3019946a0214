"""Beyond 1,024 labels: more centres, a solve over all labels, and boosted trees."""

import dataclasses
import itertools
import re

import jax
import jax.export
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier

import jalbounds as jb
from jalbounds.api.learner import fitting as handing_over
from jalbounds.campaign.models import identity_of
from jalbounds.core.tasks import REGRESSION
from jalbounds.learning import boosting, fitting, growing, regressors
from jalbounds.learning.machine import LabelledRows
from jalbounds.learning.mixture import Mixture

X, NEW = np.random.default_rng(0).normal(size=(2, 2000, 5))


def rule(x):
    return ((x[:, 0] > 0.5) & (x[:, 1] < 0.3)) | ((x[:, 2] > 1) & (x[:, 3] > -0.5))


@pytest.fixture(autouse=True)
def fewer_centres_than_labels(monkeypatch):
    monkeypatch.setattr(fitting, "MOST_CENTRES", 512)


def without_trees(model):
    return dataclasses.replace(model, machine=dataclasses.replace(model.machine, trees=None))


def test_threshold_rules_are_learned_as_well_as_by_boosting_and_the_file_keeps_the_trees(tmp_path):
    model = jb.learn(X, rule(X))
    fitted = model, without_trees(model), HistGradientBoostingClassifier().fit(X, rule(X))
    ours, kernel, peer = (np.mean(one.predict(NEW) != rule(NEW)) for one in fitted)
    assert ours <= peer + 0.002 and ours < kernel / 3
    assert model.importances["4"] < 0.03 and sum(model.importances.values()) == pytest.approx(1)
    model.save(tmp_path / "model.npz")
    loaded, chances = jb.load(tmp_path / "model.npz"), model.predict_proba(NEW)
    assert (loaded.predict_proba(NEW) == chances).all()
    np.testing.assert_allclose(jax.jit(loaded.predict_proba)(NEW[:50]), chances[:50], atol=1e-3)
    assert identity_of(loaded) == identity_of(model) != identity_of(without_trees(model))


def test_a_straight_boundary_is_sharp():
    y, truth = (x @ [1, -1, 0.7, 0.5, 0] > 0 for x in (X, NEW))
    model = jb.learn(X, y)
    ours, kernel = (np.mean(one.predict(NEW) != truth) for one in (model, without_trees(model)))
    assert ours < min(0.012, kernel / 2)


def test_a_rare_class_is_kept_among_the_centres():
    rare = np.arange(2000) >= 1997
    far = X + 6 * rare[:, None]
    assert (jb.learn(far, rare).predict(far) == rare).all()


def test_labels_of_pure_noise_get_no_confidence():
    chances = jb.learn(X, np.random.default_rng(1).random(2000) < 0.5).predict_proba(NEW)
    assert np.abs(chances[:, 0] - 0.5).mean() < 0.05


def few_centres():
    kernel, y = Mixture.at_prior(REGRESSION, 5), X[:60, 0] + NEW[:60, 0]
    labels = LabelledRows(X[:60].astype("float32"), y.astype("float32"), np.arange(60) < 50)
    prepared = fitting._prepared(jax.random.key(0), kernel, labels, None, None, REGRESSION, 16)
    return fitting._posterior(*prepared, labels), labels


def test_the_solve_over_all_labels_is_the_subset_of_regressors():
    start, labels = few_centres()
    found, machine = regressors.of_all_labels(start, labels, None), start.machine
    kernel, y = machine.kernel, np.asarray(machine.likelihood.targets(labels.y), float)[:50, 0]
    cross = np.asarray(
        jax.jit(Mixture.__call__)(kernel, kernel.points(labels.x[:50]), machine.centres), float
    )
    prior = float(kernel.noise) * (cross[found.rows] + float(kernel.jitter) * np.eye(16))

    def weights(rows):
        return np.linalg.solve(cross[rows].T @ cross[rows] + prior, cross[rows].T @ y[rows])

    np.testing.assert_allclose(found.machine.weights[:, 0], weights(np.arange(50)), rtol=0.01, atol=0.01)
    left_out = [cross[row] @ weights(np.delete(np.arange(50), row)) for row in found.rows]
    np.testing.assert_allclose(found.scores[:, 0], left_out, atol=0.01)


def test_a_solve_that_fails_leaves_a_finite_model_and_says_so(monkeypatch):
    (start, labels), add = few_centres(), regressors._add
    spoiled = lambda *given: dataclasses.replace(add(*given), gram=-jnp.eye(16))  # noqa: E731
    monkeypatch.setattr(regressors, "_add", spoiled)
    with pytest.warns(UserWarning, match="learned only 16"):
        assert (regressors.of_all_labels(start, labels, None).machine.weights == start.machine.weights).all()


def test_trees_whose_rounds_run_out_say_so(monkeypatch):
    repeat = boosting.repeat
    monkeypatch.setattr(boosting, "repeat", lambda work, times, *rest: repeat(work, 1, *rest))
    with pytest.warns(UserWarning, match="best so far"):
        assert np.mean(jb.learn(X, rule(X)).predict(NEW) != rule(NEW)) < 0.02


def test_each_split_is_the_best_of_those_tried():
    x, rng = X[:200, :3].T.astype("float32"), np.random.default_rng(1)
    sums = np.column_stack([rng.normal(size=(200, 2)), rng.random(200)]).astype("float32")
    columns, thresholds, _ = jax.jit(growing._splits, static_argnums=2)(x, sums, 3)

    def worth(nodes):
        totals = np.array([sums[nodes == node].sum(axis=0) for node in set(nodes)])
        return np.sum(totals[:, :2] ** 2 / (totals[:, 2:] + growing._RIDGE))

    nodes = np.zeros(200, int)
    for column, threshold in zip(columns.tolist(), thresholds.tolist(), strict=True):
        best = max(worth(2 * nodes + (one > cut)) for one in x for cut in (one.min(), *one[1:31]))
        nodes = 2 * nodes + (x[column] > threshold)
        assert worth(nodes) == pytest.approx(best, rel=1e-4)


def test_a_long_fit_shows_its_progress_and_ctrl_c_leaves_the_campaign_whole(monkeypatch, capsys):
    campaign, grow, turns = (
        jb.Campaign(X, scope="table", goal=1e-4, groups=False),
        boosting._grow,
        itertools.count(),
    )
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)

    def interrupted(*given):
        if next(turns) == 1:
            raise KeyboardInterrupt
        return grow(*given)

    monkeypatch.setattr(boosting, "_grow", interrupted)
    campaign.tell(np.arange(1100), rule(X[:1100]))
    with pytest.raises(KeyboardInterrupt), handing_over.progress("An outer bar"):
        campaign.ask(10)
    assert "Growing trees" in capsys.readouterr().err
    assert (campaign.ask(10) >= 1100).all() and campaign.model.machine.trees is not None


def test_its_gradient_lowers_for_accelerators_with_no_callback_and_no_float64():
    def chance(x, y):
        return jb.learn(x, y, n_classes=2, max_labels=2000).predict_proba(x[:1])[0, 0]

    shapes = jax.ShapeDtypeStruct(X.shape, "float32"), jax.ShapeDtypeStruct((2000,), "float32")
    text = jax.export.export(jax.jit(jax.grad(chance)), platforms=("tpu", "cuda"))(*shapes).mlir_module()
    assert "stablehlo.scatter" in text
    assert not re.search(r"custom_call @\w*callback|stablehlo\.(send|recv)|xf64>", text)


@pytest.mark.parametrize(
    ("limit", "cause"),
    [
        ("MOST_LABELS", "2,000 rows are labelled.*1,500.*random part"),
        ("MOST_CELLS", "5 features.*1,500.*PCA"),
    ],
)
def test_a_size_past_a_limit_is_refused(limit, cause, monkeypatch):
    monkeypatch.setattr(f"jalbounds.api.learner.inputs.{limit}", 1500)
    with pytest.raises(ValueError, match=cause):
        jb.learn(X, rule(X))
