"""`train_certified` with a source: three classes, whose rows have moved and shrunk in the pool."""

import functools

import equinox as eqx
import jax
import numpy as np
import pytest
from scipy.stats import beta
from sklearn.datasets import load_digits

import jalbounds as jb
from jalbounds.api.networks import adapting
from jalbounds.integrations.networks import from_equinox
from jalbounds.learning.adaptation import adaptation_step
from jalbounds.learning.alignment import fit_coordinates, rows_have_changed
from tests.networks.problem import MODEL, Interrupted, Oracle, assert_same, score


def population(rows, seed, changed=True):
    rng = np.random.default_rng(seed)
    y = rng.integers(3, size=rows)
    x = 3 * np.eye(4)[y] + rng.normal(size=(rows, 4))
    return (0.6 * x + [3, 0, -1, 0] if changed else x).reshape(rows, 2, 2).astype(np.float32), y


OLD, (X, Y), TEST = population(300, 0, changed=False), population(600, 1), population(4000, 2)
OPTIONS = {
    "budget": 80,
    "n_classes": 3,
    "key": jax.random.key(0),
    "steps": 400,
    "batch_size": 32,
    "rounds": 2,
}


def adapted(label=None, *, x=X, model=MODEL, source=OLD, **options):
    return jb.train_certified(model, x, label or Oracle(Y), source=source, **OPTIONS | options)


def error(run):
    return np.mean(score(run.params, TEST[0]).argmax(1) != TEST[1])


@functools.cache
def usual_run():
    return adapted()


def test_with_no_budget_it_adapts_and_certifies_nothing():
    seen, unadapted = [], adapted(x=population(600, 1, changed=False)[0], budget=0)
    run = adapted(
        Oracle(fails_at=0), budget=0, monitor=lambda labels, params, terms: seen.append(terms.total)
    )
    assert error(run) < error(unadapted) / 2
    assert run.bound.guarantee == "indicative" and np.isfinite(run.bound.total) and not len(run.rows)
    assert len(seen) == 8 and seen[-1] < seen[0]


def test_the_certificate_is_binomial_on_rows_that_no_step_saw():
    run = usual_run()
    wrong = np.sum(score(run.params, X[run.pass_rows]).argmax(1) != Y[run.pass_rows])
    assert run.bound.total == pytest.approx(beta.ppf(0.95, wrong + 1, 40 - wrong), abs=1e-4)
    assert error(run) < run.bound.total < 0.3 and run.bound.guarantee == "certified"
    assert len(set(run.rows.tolist())) == 80 and run.prior_labels == 40

    x, y = X.copy(), Y.copy()
    x[run.pass_rows], y[run.pass_rows] = population(40, 3, changed=False)[0] - 2, 0
    other = adapted(Oracle(y), x=x)
    assert other.rows.tolist() == run.rows.tolist() and other.bound.total > 0.4
    jax.tree.map(np.testing.assert_array_equal, other.params, run.params)


@pytest.mark.parametrize("labels", [(OLD[1] + 1) % 3, np.random.default_rng(0).permutation(OLD[1])])
def test_new_labels_overrule_a_misleading_source(labels):
    run = adapted(source=(OLD[0], labels))
    assert error(run) < 0.15 and error(run) < run.bound.total


def test_a_class_that_the_source_lacks_is_learned():
    run = adapted(source=(OLD[0], np.where(OLD[1] == 2, np.nan, OLD[1])))
    assert np.mean(score(run.params, TEST[0][TEST[1] == 2]).argmax(1) == 2) > 0.5 and error(run) < 0.2


def test_rows_that_the_source_holds_too_never_certify():
    run = adapted(source=(X[:300], Y[:300]))
    assert run.pass_rows.min() >= 300 and "source" in run.bound.subject
    with pytest.raises(ValueError, match="600 of the 600 rows of x are copies"):
        adapted(source=(X, Y))


def test_a_stopped_run_resumes_and_asks_for_no_label_twice(tmp_path):
    with pytest.raises(Interrupted):
        adapted(first := Oracle(Y, fails_at=1), checkpoint=tmp_path)
    assert_same(adapted(second := Oracle(Y), checkpoint=tmp_path), usual_run())
    assert first.rows + second.rows == usual_run().rows.tolist()
    with pytest.raises(ValueError, match="another source"):
        adapted(source=(OLD[0], OLD[1][::-1]), checkpoint=tmp_path)


def test_with_other_class_shares_the_source_is_aligned_again_and_a_run_still_resumes(tmp_path, monkeypatch):
    images, classes = load_digits(n_class=3, return_X_y=True)
    images, kept = images.astype(np.float32) / 16, (classes[200:] == 0) | (np.arange(337) % 4 == 0)
    x, y = 0.35 + 0.5 * images[200:][kept], classes[200:][kept]
    run = functools.partial(adapted, x=x, source=(images[:200], classes[:200]), groups=False)
    with pytest.raises(Interrupted):
        run(Oracle(y, fails_at=1), checkpoint=tmp_path)
    assert_same(run(Oracle(y), checkpoint=tmp_path), run(Oracle(y)))
    again = run(budget=0)
    monkeypatch.setattr(adapting, "shares_differ", lambda logits: False)
    assert again.bound.shift < run(budget=0).bound.shift


def test_rows_that_are_only_commoner_in_the_pool_are_not_aligned():
    x = population(1200, 5, changed=False)[0]
    for pool, changed in ((x[x[:, 0, 0] > 0.5], False), (X, True)):
        assert rows_have_changed(OLD[0], pool, *fit_coordinates(OPTIONS["key"], OLD[0], pool)) == changed


def test_the_step_maps_over_seeds_and_shards_over_devices(monkeypatch):
    calls = []
    monkeypatch.setattr(
        adapting,
        "adaptation_step",
        lambda *a, **named: calls.append((a, named)) or adaptation_step(*a, **named),
    )
    plain, ((_, state, batch), named) = adapted(budget=0, steps=20), calls[5]
    keys = jax.random.split(jax.random.key(1), 3)
    mapped = jax.vmap(lambda key: adaptation_step(key, state, batch, **named))(keys)
    alone = adaptation_step(keys[2], state, batch, **named)
    jax.tree.map(lambda all_, one: np.testing.assert_allclose(all_[2], one, atol=1e-4), mapped, alone)
    assert len(set(mapped[1].complexity.tolist())) == 3

    mesh = jax.make_mesh((4,), ("rows",), (jax.sharding.AxisType.Auto,), devices=jax.devices("cpu"))
    assert_same(
        adapted(budget=0, steps=20, sharding=jax.NamedSharding(mesh, jax.P("rows"))), plain, atol=1e-3
    )
    assert calls[-1][0][2].x.addressable_shards[0].data.shape == (16, 2, 2)


def test_an_equinox_network_adapts():
    network = eqx.nn.Sequential(
        [eqx.nn.Lambda(jax.numpy.ravel), eqx.nn.MLP(4, 3, 16, 1, key=jax.random.key(0))]
    )
    run = adapted(model=(model := from_equinox(network)), budget=0)
    assert np.mean(model.score(run.params, TEST[0]).argmax(1) != TEST[1]) < 0.15


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (OLD[0], r"a pair \(rows, labels\)"),
        ((OLD[0][:, 0], OLD[1]), r"shape \(2,\), but those of x have \(2, 2\)"),
        ((OLD[0], OLD[1][1:]), "one label for each of its 300 rows"),
        ((OLD[0], OLD[1] + 1), "the source has the class 3"),
        ((OLD[0], np.array(["a", "b", "c"])[OLD[1]]), "the source has the class '"),
        ((OLD[0], np.full(300, np.nan)), "no row of the source has a label"),
        ((np.where(OLD[0] > 5, np.nan, OLD[0]), OLD[1]), "the source"),
    ],
)
def test_a_bad_source_names_its_cause_before_any_label_is_asked_for(source, cause):
    with pytest.raises(ValueError, match=cause):
        adapted(Oracle(fails_at=0), source=source)
