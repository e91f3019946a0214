import json
import pickle
import sys

import jax
import numpy as np
import pytest

from jalbounds.api.evaluate import evaluate
from jalbounds.core.models.catalogue import SETTINGS, setting

ROWS = 600
RNG = np.random.default_rng(0)
X = RNG.uniform(-1, 1, size=(ROWS, 2))
LABELLED = RNG.permutation(ROWS) < 180
TWO = 1.0 * (X[:, 0] + RNG.normal(size=ROWS) / 10 > 0)
THREE = 1.0 * np.digitize(X[:, 0], [-0.3, 0.3])
HEIGHT = 400 + 30 * np.sin(2 * X[:, 0])


def hide(y, labelled=LABELLED):
    return np.where(labelled, y, np.nan)


@pytest.mark.parametrize(("y", "most"), [(TWO, 0.2), (THREE, 0.2), (HEIGHT, 5.0)])
def test_a_random_draw_gives_a_tight_true_bound(y, most):
    options = {"task": "regression", "y_range": (370, 430)} if y is HEIGHT else {"task": "classification"}
    report = evaluate(X, hide(y), design="sampled", **options)
    error = np.abs(report.predictions - y).mean() if y is HEIGHT else np.mean(report.predictions != y)
    assert error < report.bound < most
    assert (report.guarantee, report.vacuous) == ("certified", False)
    assert sum(report.spent.values()) == pytest.approx(0.05)
    record = json.loads(json.dumps(report.to_dict(), allow_nan=False))
    assert list(record["terms"]) == ["risk", "shift", "complexity", "confidence"]
    assert sum(record["terms"].values()) == record["bound"]
    assert min(record["terms"].values()) >= 0
    assert all(
        part in str(report) for part in ("probability 0.95", "(largest)", *report.assumptions, *report.advice)
    )


def test_the_other_figures_hold_for_their_own_models():
    others = evaluate(X, hide(TWO), design="sampled").others
    errors = [(np.mean(o.predictions != TWO), o.bound) for o in others]
    assert len(errors) == 1
    assert all(error < bound for error, bound in errors)


@pytest.mark.parametrize(
    ("y", "options"),
    [
        (THREE, {"design": "sampled", "task": "classification"}),
        (HEIGHT, {"design": "sampled", "y_range": (370, 430)}),
        (HEIGHT, {"design": "noise-free"}),
        (TWO, {"design": "chosen"}),
        (HEIGHT, {"design": "sampled", "setting": "linear-l1"}),
    ],
)
def test_each_figure_comes_with_the_model_that_it_is_about(y, options):
    report = pickle.loads(pickle.dumps(evaluate(X, hide(y), **options)))
    assert ("retrained" in report.subject or "learned" in report.subject) == ("setting" not in options)
    for model, predictions in [
        (report.model, report.predictions),
        *((o.fitted, o.predictions) for o in report.others),
    ]:
        np.testing.assert_allclose(model.predict(X), predictions, rtol=1e-6)


def test_a_bound_that_is_carried_over_pays_for_every_row_that_differs():
    ring = 1.0 * (np.hypot(*X.T) < 0.8)
    report = evaluate(X, hide(ring), design="chosen")
    paid = [other.bound + np.mean(other.predictions != report.predictions) for other in report.others]
    assert report.bound == pytest.approx(min(paid), rel=1e-4) and report.bound >= min(paid)
    assert (
        np.mean(report.predictions != ring) < 0.1 < min(np.mean(o.predictions != ring) for o in report.others)
    )


def test_coin_flips_are_shown_as_vacuous_even_when_every_row_is_labelled():
    coins = 1.0 * np.random.default_rng(1).integers(2, size=ROWS)
    for x, y in ((X, hide(coins)), (X[:180], coins[:180])):
        report = evaluate(x, y, design="sampled")
        assert report.vacuous
        assert "vacuous" in str(report)


def test_text_labels_come_back_as_text():
    names = np.where(TWO > 0, "dog", "cat")
    report = evaluate(X, np.where(LABELLED, names, None), design="sampled")
    assert report.bound == evaluate(X, hide(TWO), design="sampled").bound
    assert np.mean(report.predictions != names) < report.bound


def test_a_skewed_draw_pays_a_shift_and_needs_its_counts():
    q = np.abs(X[:, 0]) + 0.2
    counts = np.random.default_rng(2).multinomial(180, q / q.sum())
    report = evaluate(X, hide(TWO, counts > 0), design="sampled", q=q, counts=counts)
    assert (report.guarantee, report.terms["shift"] > 0.05) == ("certified", True)
    assert evaluate(X, hide(TWO, counts > 0), design="sampled", q=q).guarantee == "indicative"


@pytest.mark.parametrize(
    ("design", "word"), [(None, "indicative"), ("adaptive", "indicative"), ("chosen", "certified")]
)
def test_other_designs_get_their_word_and_are_sent_to_an_audit(design, word):
    report = evaluate(X, hide(TWO), design=design)
    assert (report.guarantee, report.vacuous) == (word, True)
    assert any("audit" in advice for advice in report.advice)
    assert ("probability" in str(report)) == (word == "certified")
    assert sum(report.spent.values()) == pytest.approx(0.05)


def test_a_range_is_stated_read_off_or_refuted():
    words = [evaluate(X, hide(HEIGHT), design="sampled", y_max=limit) for limit in (500, None, 410)]
    assert [report.guarantee for report in words] == ["certified", "conditional", "indicative"]
    assert "refuted" in words[2].assumptions[0]


def test_smoothness_and_the_result_are_in_the_users_units():
    options = {"design": "noise-free", "task": "regression"}
    for name in (None, "linear-l1"):
        report = evaluate(X, hide(HEIGHT), label_smoothness=60, setting=name, **options)
        rescaled = evaluate(5 * X + 1e4, hide(HEIGHT) / 10, label_smoothness=1.2, setting=name, **options)
        assert np.abs(report.predictions - HEIGHT).mean() < report.bound < 20
        assert rescaled.bound == pytest.approx(report.bound / 10, rel=0.01)
        assert report.guarantee == rescaled.guarantee == "conditional"
        assert (
            evaluate(X, hide(HEIGHT), label_smoothness=50, setting=name, **options).guarantee == "indicative"
        )


@pytest.mark.parametrize("name", SETTINGS[:6])
def test_every_setting_by_name(name):
    y = HEIGHT if setting(name).n_classes is None else THREE
    report = evaluate(X, hide(y), setting=name, design="sampled")
    assert 0 < report.terms["risk"] < report.bound < np.inf
    assert name in report.subject
    if y is HEIGHT:
        errors = np.abs(report.predictions - y)[LABELLED] ** (2 if name == "linear-l2" else 1)
        assert report.terms["risk"] == pytest.approx(errors.mean(), rel=1e-3)


def test_a_setting_of_ones_own_keeps_its_classes():
    report = evaluate(X, hide(TWO, LABELLED & (TWO > 0)), setting=setting("svm-hinge", x_max=1.5))
    assert (report.predictions[LABELLED & (TWO > 0)] == 1).all()


def test_the_advice_says_when_the_commonest_class_does_as_well():
    rare = np.where(np.arange(ROWS) % 50 == 0, "yes", "no")
    report = evaluate(X, np.where(LABELLED, rare, None), design="sampled")
    assert report.guarantee == "certified" and "commonest class, 'no'" in report.advice[0]
    assert "commonest" not in str(evaluate(X, hide(TWO), design="sampled"))


@pytest.mark.parametrize("design", ["sampled", "chosen"])
def test_the_advice_says_what_another_try_costs(design):
    assert "probability up to 0.1. To keep 0.05" in evaluate(X, hide(TWO), design=design).advice[-1]


def test_no_stream_is_one_that_a_user_gets_from_the_same_seed(monkeypatch):
    module, states, keys = sys.modules[evaluate.__module__], [], []
    learner, bound = module._learner, module.bound
    monkeypatch.setattr(
        module, "_learner", lambda pool, rng: states.append(rng.bit_generator.state) or learner(pool, rng)
    )
    monkeypatch.setattr(module, "bound", lambda *a, key, **k: keys.append(key) or bound(*a, key=key, **k))
    for design in ("sampled", "chosen"):
        evaluate(X, hide(TWO), design=design)
    rng, key = np.random.default_rng(0), jax.random.key(0)
    assert states[0] not in [one.bit_generator.state for one in (rng, *rng.spawn(100))]
    assert keys[0] != key and (keys[0] != jax.random.split(key, 100)).all()


@pytest.mark.parametrize("design", ["sampled", "chosen", "noise-free"])
def test_a_wild_code_neither_leaves_the_range_nor_hides_its_column(design):
    coded = np.where((np.arange(ROWS) % 100 == 0)[:, None] & ~LABELLED[:, None], [99999, 0], X)
    report = evaluate(coded, hide(HEIGHT), design=design, y_range=(370, 430))
    assert report.predictions.min() >= 370 and report.predictions.max() <= 430
    clean = evaluate(X, hide(HEIGHT), design=design, y_range=(370, 430))
    error, without_the_code = (np.abs(one.predictions - HEIGHT).mean() for one in (report, clean))
    assert error < min(report.bound, without_the_code + 3)


@pytest.mark.parametrize("labels", [1, 6])
def test_very_few_labels_of_one_class_on_identical_rows(labels):
    report = evaluate(np.ones((20, 2)), hide(np.ones(20), np.arange(20) < labels), design="sampled")
    assert report.vacuous
    assert np.isfinite(report.bound)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": np.full(ROWS, np.nan)}, "no row is labelled"),
        ({"setting": "forest"}, "unknown setting"),
        ({"setting": "linear-l1", "task": "classification"}, "is for regression"),
        ({"design": "random"}, "unknown design"),
        ({"delta": 2}, "delta"),
        ({"y_max": 1.0, "task": "classification"}, "for regression"),
        ({"y": HEIGHT, "y_range": (3, 1)}, "y_range"),
        ({"design": "sampled", "q": 1.0 * ~LABELLED}, "cannot have drawn"),
        ({"design": "sampled", "label_smoothness": np.nan}, "label_smoothness"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        evaluate(**{"X": X, "y": hide(TWO)} | options)
