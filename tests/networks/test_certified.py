import re

import chex
import jax
import jax.export
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest

import jalbounds as jb
from jalbounds.api.networks import certifying, prior
from jalbounds.api.networks.split import Split
from jalbounds.data.groups.partition import Groups
from jalbounds.learning.networks import Minibatch, PosteriorProblem
from tests.networks.problem import (
    KEY,
    MODEL,
    Oracle,
    X,
    Y,
    assert_same,
    certified,
    plain_run,
    population,
    score,
)


@pytest.fixture(scope="module")
def picked():
    return certified(oracle := Oracle(), picks="bound", rounds=3, posterior_draws=50), oracle


def test_the_bound_is_the_public_function_at_the_returned_networks_errors(picked):
    run, oracle = picked
    assert run.rows.tolist() == oracle.rows and len(set(oracle.rows)) == len(oracle.rows) <= 300
    assert (run.labels == Y[run.rows]).all()
    assert run.rows[run.prior_labels :].tolist() == run.pass_rows[run.evidence["asked"]].tolist()
    wrong = score(run.params, X[run.pass_rows]).argmax(1) != Y[run.pass_rows]
    assert jb.weighted_pac_bayes(**run.evidence | {"losses": wrong}).total == run.bound.total
    x, y = population(100_000, 1)
    assert np.mean(score(run.params, x).argmax(1) != y) < run.bound.total < 0.3
    assert run.bound.guarantee == run.posterior_bound.guarantee == "certified" and not run.bound.vacuous
    assert run.posterior_bound.total > run.bound.total and len(run.posterior_bound.spent) == 2
    # The picked rows are near a boundary, and those asked for more often are too.
    margin = np.diff(np.sort(score(run.prior_params, X), axis=1)[:, 1:])[:, 0]
    assert np.median(margin[oracle.calls[2]]) < np.median(margin) / 2
    assert np.corrcoef(margin[run.pass_rows], run.evidence["chances"])[0, 1] < -0.3


def test_what_the_theorem_needs_fixed_has_not_seen_the_certifying_rows(picked):
    run, _ = picked
    x, y, kept = X.copy(), Y.copy(), np.arange(len(run.pass_rows)) % 2 == 0
    x[run.pass_rows[~kept]] *= -5
    y[run.pass_rows] = 0
    other = certified(Oracle(y), x=x, picks="bound", rounds=3)
    chex.assert_trees_all_equal(run.prior_params, other.prior_params)
    assert all(run.evidence[name] == other.evidence[name] for name in ("bet", "centre"))
    for name in ("chances", "guesses"):
        assert (run.evidence[name] == other.evidence[name])[kept].all()
        assert (run.evidence[name] != other.evidence[name])[~kept].any()


def test_the_objective_that_was_descended_is_the_certificate(monkeypatch):
    seen = {}
    descend, draw = certifying.posterior_step, certifying._draw
    monkeypatch.setattr(
        certifying, "posterior_step", lambda *given: seen.update(step=given) or descend(*given)
    )
    monkeypatch.setattr(certifying, "_draw", lambda *given: seen.update(draw=given) or draw(*given))
    run = certified()
    evidence, (_, key, offset), rows = seen["step"][3], seen["draw"], run.rows[run.prior_labels :]
    whole = Minibatch(X[rows], Y[rows], np.arange(len(rows)), 0)

    sharp = PosteriorProblem(**vars(evidence) | {"softness": 1e-9}).objective(offset, None, key, whole)
    for name in ("risk", "shift", "confidence"):
        assert getattr(sharp, name) == pytest.approx(float(getattr(run.bound, name)), abs=1e-6)
    assert sharp.complexity == pytest.approx(run.kl / float(evidence.rows.total_bet), rel=1e-5)

    smooth = jax.jit(jax.vmap(lambda at, key: evidence.objective(at, None, key, whole).total, (None, 0)))
    keys = jax.random.split(KEY, 200)
    assert 0 < run.kl < 5 and smooth(offset, keys).mean() < smooth(evidence.prior.no_offset, keys).mean()


def test_the_steps_lower_for_accelerators_with_no_callback(monkeypatch):
    calls = {}
    for module, name in ((prior, "prior_step"), (certifying, "fit_rule"), (certifying, "posterior_step")):
        step = getattr(module, name)
        monkeypatch.setattr(
            module, name, lambda *a, step=step, **named: calls.update({step: (a, named)}) or step(*a, **named)
        )
    certified()
    assert len(calls) == 3
    for step, (given, named) in calls.items():
        text = jax.export.export(step, platforms=("tpu", "cuda"))(*given, **named).mlir_module()
        assert "stablehlo.add" in text and not re.search(
            r"custom_call @\w*callback|stablehlo\.(send|recv)", text
        )


def test_a_memory_map_and_four_devices_give_the_same_run(tmp_path, monkeypatch):
    np.save(tmp_path / "x.npy", X)
    run = plain_run()
    assert_same(certified(x=np.load(tmp_path / "x.npy", mmap_mode="r")), run)
    mesh = jax.make_mesh((4,), ("rows",), (jax.sharding.AxisType.Explicit,), devices=jax.devices("cpu"))
    shards, step = set(), prior.prior_step
    monkeypatch.setattr(
        prior,
        "prior_step",
        lambda *a, **named: shards.add(a[2].x.addressable_shards[0].data.shape) or step(*a, **named),
    )
    assert_same(certified(x=jax.device_put(X, jax.NamedSharding(mesh, jax.P("rows")))), run, atol=1e-4)
    assert shards == {(8, 2, 2)}


def test_labels_of_pure_noise_give_a_vacuous_bound():
    run = certified(Oracle(np.random.default_rng(1).integers(3, size=len(X))))
    assert run.bound.vacuous and 2 / 3 < run.bound.total < 0.85


@pytest.mark.parametrize("seed", range(20))
def test_a_split_keeps_the_rows_apart_and_the_budget(seed):
    rng = np.random.default_rng(seed)
    rows, budget = (int(10 ** rng.uniform(0.7, 5)) for _ in range(2))
    split = Split.of(Groups.of_single_rows(rows), np.zeros(rows, bool), budget, rng)
    assert sorted([*split.training, *split.certifying]) == list(range(rows))
    assert split.prior_labels + split.certifying_labels == min(rows, budget)
    assert split.prior_labels <= len(split.training) and 0 < split.certifying_labels <= len(split.certifying)
    for sizes in (split.batch_sizes(10, picked=picked) for picked in (True, False)):
        assert sum(sizes) == split.prior_labels and min(sizes) > 0


def scoring(function):
    return {"model": jb.Model(MODEL.init_function, function)}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"budget": 8}, "a budget of 8 labels is too small to certify anything.*a budget of 10 "),
        ({"x": X[:5]}, "a pool of 5 rows is too small"),
        (
            {"x": np.where(np.arange(1500)[:, None, None] == 7, np.nan, X)},
            "NaN or an infinite value in row 7",
        ),
        ({"x": X.astype(str)}, "array of numbers"),
        ({"n_classes": 4}, r"scores must have shape \(128, 4\)"),
        (scoring(lambda params, x: score(params, x)[:, 0]), "scores must have shape"),
        (
            scoring(lambda params, x: (x - x.mean(0, keepdims=True)).reshape(-1, 4)[:, :3]),
            "other rows of its batch",
        ),
        (scoring(lambda params, x: x.reshape(-1, 4)[:, :3] / x.max()), "other rows of its batch"),
        (
            scoring(lambda params, x: (x - x.mean()).reshape(-1, 4)[:, :3].at[:, 0].set(-1e9)),
            "other rows of its batch",
        ),
        ({"x": X.astype(np.uint8), "jitter": 0.1}, "jitter needs rows of floats"),
        ({"key": np.int64(0)}, "key must be one JAX key"),
        (scoring(lambda params, x: jnp.log(score(params, x) - 1)), "score is NaN"),
        ({"model": score}, "must be a jb.Model"),
        ({"key": 0}, "key must be one JAX key"),
        ({"picks": "best"}, "unknown picks"),
    ],
)
def test_bad_input_is_named_before_a_label_is_spent(options, cause):
    with pytest.raises(ValueError, match=cause):
        certified(Oracle(fails_at=0), **options)


@pytest.mark.parametrize(
    ("answer", "cause", "kept"),
    [
        (lambda y: y[1:], "one class for each of 22 rows, but gave length 21", 0),
        (lambda y: np.eye(3)[y], r"gave shape \(22, 3\)", 0),
        (lambda y: [3, *y[1:]], "unknown class 3 for row", 21),
        (lambda y: ["cat", None, np.nan, 0.5, *y[4:]], "unknown class 'cat'", 18),
        (lambda y: pd.Series([None, *y[1:]], dtype="Int64").tolist(), "unknown class <NA>", 21),
    ],
)
def test_a_bad_answer_is_named_and_the_good_ones_are_kept(answer, cause, kept):
    with pytest.raises(ValueError, match=cause) as caught:
        certified(lambda rows: answer(Y[rows]) if len(rows) == 22 else Y[rows])
    given = caught.value.labels_given
    assert len(given) == 150 + kept and list(given.values()) == Y[list(given)].tolist()


def test_a_certifying_row_with_a_nan_score_is_an_error_and_ends_nothing():
    x, clean = X.copy(), plain_run()
    x[row := clean.rows[clean.prior_labels]] = 0
    run = certified(x=x, **scoring(lambda params, x: score(params, x * (x[:, :1, :1] / x[:, :1, :1]))))
    assert run.evidence["losses"][run.pass_rows == row] == 1 and run.bound.total < 0.3


def test_a_run_that_diverged_goes_on_with_another_optimiser_and_no_label_twice(tmp_path):
    with pytest.raises(ValueError, match="diverged: the loss turned NaN") as caught:
        certified(oracle := Oracle(), optimizer=optax.sgd(1e38), checkpoint=tmp_path)
    assert list(caught.value.labels_given) == oracle.rows != []
    assert_same(run := certified(oracle, checkpoint=tmp_path), plain_run())
    assert oracle.rows == run.rows.tolist()
