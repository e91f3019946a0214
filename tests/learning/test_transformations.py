"""`learn`, `select` and `replay` under jit, grad and vmap."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jalbounds as jb

RNG = np.random.default_rng(0)
X, NEW = RNG.normal(size=(2, 60, 3))
KNOWN = np.arange(60) < 20
QUANTITIES = np.where(KNOWN, np.sin(2 * X[:, 0]) + X[:, 1] / 2 + RNG.normal(size=60) / 10, np.nan)
TRUTH = 1.0 * np.digitize(X[:, 0] + X[:, 1], [-0.5, 0.5])
CLASSES = np.where(KNOWN, TRUTH, np.nan)
SIZES = {"task": "classification", "n_classes": 3, "max_labels": 24}


def assert_slopes(function, point, rel=1e-3, step=1e-6):
    """Along a random direction in each leaf, against central differences."""
    both = jax.jit(jax.value_and_grad(function))
    leaves, tree = jax.tree.flatten(jax.tree.map(lambda leaf: np.asarray(leaf, float), point))
    for at, slope in enumerate(jax.tree.leaves(both(tree.unflatten(leaves))[1])):
        way = np.random.default_rng(at).normal(size=slope.shape)
        moved = (
            [leaf + size * way if i == at else leaf for i, leaf in enumerate(leaves)]
            for size in (step, -step)
        )
        up, down = (float(both(tree.unflatten(one))[0]) for one in moved)
        assert up != down and (up - down) / (2 * step) == pytest.approx(float(np.sum(slope * way)), rel=rel)


def test_a_models_gradient_in_a_row():
    model = jb.learn(X * [1, 100, 0.01], QUANTITIES, task="regression")
    row = NEW[0] * [1, 100, 0.01]
    slopes = jax.jit(jax.grad(lambda model, row: model.predict(row[None])[0], argnums=1))(model, row)
    steps = np.diag([1, 100, 0.01]) / 300
    wanted = (model.predict(row + steps) - model.predict(row - steps)) / (2 * np.diag(steps))
    np.testing.assert_allclose(slopes, wanted, rtol=0.02)


def test_a_model_is_a_pytree_of_floats_and_models_of_one_table_stack():
    models = [jb.learn(X, QUANTITIES * sign, task="regression") for sign in (1, -1)]
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *models)
    found = jax.jit(jax.vmap(lambda model: (model.predict(NEW), model.predict_std(NEW))))(stacked)
    np.testing.assert_allclose(found[0], [model.predict(NEW) for model in models], atol=1e-4)
    np.testing.assert_allclose(found[1][0], models[0].predict_std(NEW), atol=1e-4)
    slopes = jax.jit(jax.grad(lambda model: model.predict(NEW).sum()))(models[0])
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(slopes)) and slopes.params["scales"].any()


def test_learning_has_gradients_in_the_rows_and_the_labels(float64):
    def loss(given):
        model = jb.learn(given["x"], given["y"], task="regression", max_labels=20)
        return jnp.sum(model.predict(NEW[:5]) * model.predict_std(NEW[:5]))

    assert_slopes(loss, {"x": X, "y": QUANTITIES})


def test_gradients_reach_unlabelled_rows_through_the_graph_and_the_kernels_parameters(float64):
    # Two far clusters repeat an eigenvalue, at which eigenvectors have no derivative.
    x = X + 9 * (np.arange(60) % 2)[:, None]

    def loss(given):
        pool = jnp.vstack([x[KNOWN], given["unlabelled"]])
        model = jb.learn(pool, jnp.asarray(CLASSES), params=given["params"], **SIZES)
        return model.predict_proba(NEW[:5])[:, 0].sum()

    params = {"weights": RNG.normal(size=9) / 3, "scales": RNG.normal(size=3) / 3}
    assert_slopes(loss, {"unlabelled": x[~KNOWN], "params": params})


def test_the_gradient_of_a_large_graph(float64):
    from jalbounds.learning.graph import Graph

    x = RNG.normal(size=(520, 3)) + 9 * (np.arange(520) % 2)[:, None]

    def loss(x):
        return sum(jnp.sum((kind @ kind.T)[0] ** 2) for kind in Graph.fit(x, np.ones(520, bool))(NEW))

    assert_slopes(loss, x, step=1e-7)


@pytest.fixture(scope="module")
def run():
    def both(y, seed):
        return jb.select(X, y, 10, seed=seed, **SIZES), jb.learn(X, y, seed=seed, **SIZES)

    mapped = jax.jit(jax.vmap(both))
    return lambda *ys: mapped(np.stack(ys), np.arange(2))


def test_mapped_calls_give_what_the_host_gives(run):
    ys = CLASSES, np.where(np.arange(60) < 3, TRUTH, np.nan)
    picks, models = run(*ys)
    for seed, y in enumerate(ys):
        wanted = jb.select(X, y, 10, task="classification", seed=seed)
        assert picks.indices[seed].tolist() == wanted.indices.tolist()
        np.testing.assert_allclose(picks.after.total[seed], wanted.after.total, rtol=1e-3)
        model, host = jax.tree.map(lambda leaf, at=seed: leaf[at], models), jb.learn(X, y, **SIZES)
        np.testing.assert_allclose(model.predict_proba(NEW), host.predict_proba(NEW), atol=2e-3)
        assert model.classes == host.classes == (0, 1, 2) and (model.predict(NEW) == host.predict(NEW)).all()


BAD = {
    "max_labels": np.where(np.arange(60) < 25, TRUTH, np.nan),
    "n_classes": np.where(np.arange(60) == 4, 3.0, CLASSES),
    "n_classes says": np.where(np.arange(60) == 4, 0.5, CLASSES),
    "infinite": np.where(np.arange(60) == 4, np.inf, CLASSES),
}


@pytest.mark.parametrize("cause", BAD)
def test_bad_labels_raise_or_give_nan_and_spoil_no_other_call(run, cause):
    with pytest.raises(ValueError, match=cause):
        jb.select(X, BAD[cause], 10, **SIZES)
    picks, models = run(CLASSES, BAD[cause])
    assert (picks.indices[0] >= 20).all() and (picks.indices[1] == -1).all()
    assert np.isnan([*picks.scores[1], *picks.q[1], picks.after.total[1]]).all()
    spoiled = jax.tree.map(lambda leaf: leaf[1], models)
    assert np.isnan(spoiled.predict(NEW)).all() and np.isnan(spoiled.predict_proba(NEW)).all()


def test_traced_options_and_a_batch_that_is_too_large():
    @jax.jit
    def pick(x, skip, costs, chances):
        return jb.select(x, CLASSES, 5, skip=skip, costs=costs, budget=3.5, probabilities=chances).indices

    costs, chances = 1 + np.arange(60) % 2 * 9.0, jax.nn.sigmoid(X[:, 2])
    found = np.asarray(pick(X, np.arange(60) < 40, costs, chances))
    assert (found[:3] >= 40).all() and (costs[found[:3]] == 1).all() and (found[3:] == -1).all()
    assert (pick(X, np.arange(60) < 56, costs, chances) == -1).all()
    assert (pick(np.where(X > 2, np.nan, X), KNOWN, costs, chances) == -1).all()


@pytest.mark.parametrize("function", [jb.learn, lambda x, y, **options: jb.select(x, y, 2, **options)])
@pytest.mark.parametrize(
    ("options", "needed"),
    [
        ({}, "task"),
        ({"task": "classification", "max_labels": 9}, "n_classes"),
        ({"n_classes": 3}, "max_labels"),
    ],
)
def test_a_missing_static_size_is_named(function, options, needed):
    with pytest.raises(ValueError, match=f"pass {needed}"):
        jax.eval_shape(lambda y: function(X, y, **options), CLASSES)


def test_what_cannot_be_traced_says_why():
    frame = pd.DataFrame({"size": X[:, 0], "colour": np.where(X[:, 1] > 0, "red", "blue")})
    with pytest.raises(ValueError, match="all numbers"):
        jax.eval_shape(jb.learn(frame, QUANTITIES).predict, X[:, :2])
    named = jb.learn(X, np.where(KNOWN, np.where(TRUTH > 0, "a", "b"), None))
    assert jax.eval_shape(named.predict_proba, NEW).shape == (60, 2)
    with pytest.raises(ValueError, match="predict_proba"):
        jax.eval_shape(named.predict, NEW)
    with pytest.raises(ValueError, match="cannot be traced"):
        jax.eval_shape(lambda y: jb.select(X, y, 2, bound="paper", **SIZES), CLASSES)


@pytest.mark.parametrize(("y", "task"), [(QUANTITIES, "regression"), (CLASSES, "classification")])
def test_select_reports_the_local_bound_of_the_learned_model(y, task):
    found, model = jb.select(X, y, 4, task=task), jb.learn(X, y, task)
    for bound, chance in (found.before, 0.0), (found.after, 1.0):
        wanted = jb.local_bound(model, np.full(4, chance), X, y, KNOWN, found.indices)
        for term in ("risk", "shift", "complexity", "confidence"):
            assert getattr(bound, term) == pytest.approx(float(getattr(wanted, term)), rel=2e-3)
