import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from sklearn.datasets import make_moons

import jalbounds as jb
from jalbounds.core.models.posterior import Covariance
from jalbounds.core.tasks import REGRESSION
from jalbounds.learning import graph
from jalbounds.learning.mixture import Mixture

RNG = np.random.default_rng(0)
X, NEW = RNG.normal(size=(2, 300, 6))
KNOWN = np.arange(300) < 100
COLOURS = RNG.choice(["red", "Green", "blue"], 300)
FRAME = pd.DataFrame({"id": np.arange(300), "size": X[:, 0], "colour": COLOURS, "flag": X[:, 1] > 0})
RIPE = np.where(KNOWN, np.where((COLOURS == "red") | (X[:, 0] > 1), "ripe", "raw"), None)


def hide(y):
    return np.where(KNOWN, y, np.nan)


def test_unlabelled_rows_carry_a_few_labels_along_their_clusters():
    x, y = make_moons(400, noise=0.05, random_state=0)
    rows = np.concatenate([np.flatnonzero(y == moon)[:3] for moon in (0, 1)])
    known = np.where(np.isin(np.arange(300), rows), y[:300], np.nan)
    assert np.mean(jb.learn(x[:300], known).predict(x[300:]) != y[300:]) < 0.03
    assert np.mean(jb.learn(x[rows], y[rows]).predict(x[300:]) != y[300:]) > 0.05


def test_probabilities_are_calibrated_and_follow_the_classes():
    gaps = []
    for seed in range(5):
        noise = np.random.default_rng(seed).logistic(size=(2, 300))
        y, truth = (np.where(3 * x[:, 0] > off, "yes", "no") for x, off in zip((X, NEW), noise, strict=True))
        model = jb.learn(X, np.where(KNOWN, y, None))
        chances = model.predict_proba(NEW)
        assert model.classes == ("no", "yes") and np.allclose(chances.sum(1), 1)
        assert (np.array(model.classes)[chances.argmax(1)] == model.predict(NEW)).all()
        gaps.append(chances.max(1).mean() - np.mean(model.predict(NEW) == truth))
    assert abs(np.mean(gaps)) < 0.05


def test_a_quantity_comes_in_its_units_with_a_deviation_and_the_columns_that_matter():
    y, truth = (1e6 + 100 * (np.sin(2 * x[:, 2]) + x[:, 4] / 2 + RNG.normal(size=300) / 5) for x in (X, NEW))
    model = jb.learn(X, hide(y))
    errors = np.abs(model.predict(NEW) - truth)
    assert errors.mean() < 25 and 0.82 < np.mean(errors < 1.645 * model.predict_std(NEW)) < 0.98
    assert list(model.importances)[:2] == ["2", "4"] and sum(model.importances.values()) == pytest.approx(1)
    assert model.predict_std(NEW[:1] + 9) > 2 * model.predict_std(NEW[:1])


def test_a_frame_with_categories_and_gaps():
    holed = FRAME.assign(size=FRAME["size"].mask(np.arange(300) == 7), colour=FRAME.colour.astype("category"))
    with pytest.warns(UserWarning, match="row 7 of column 'size'"):
        model = jb.learn(holed, RIPE)
    assert set(model.importances) == {"size", "colour", "flag"} and list(model.importances)[-1] == "flag"
    new = {
        "flag": [True, None, False],
        "colour": [" RED", "green", "mauve"],
        "size": [None, -1.0, 3.0],
        "more": [1, 2, 3],
    }
    assert (
        model.predict(pd.DataFrame(new)).tolist()
        == model.predict(pl.DataFrame(new)).tolist()
        == ["ripe", "raw", "ripe"]
    )
    assert (model.predict(FRAME.to_numpy()) == model.predict(FRAME)).all()


def test_a_wide_sparse_matrix():
    topics = RNG.integers(2, size=300)
    words = RNG.integers(500, size=(300, 30)) + 500 * topics[:, None]
    counts = scipy.sparse.csr_array((np.ones(9000), (np.arange(300).repeat(30), words.ravel())), (300, 10**6))
    model = jb.learn(counts[:200], hide(topics)[:200])
    assert np.mean(model.predict(counts[200:]) != topics[200:]) < 0.05
    with pytest.raises(ValueError, match="1000000 columns, but X has 5"):
        model.predict(counts[:, :5])


@pytest.mark.parametrize("task", ["classification", "regression"])
@pytest.mark.parametrize(
    ("x", "y"),
    [
        (X, hide(np.full(300, 3.0))),
        (X, np.where(np.arange(300) == 5, 1.0, np.nan)),
        (np.ones((300, 2)), hide(np.arange(300) % 2)),
        (np.tile(X[:3], (100, 1)), hide(np.arange(300) % 2)),
        (RNG.normal(size=(8, 16)), [0, 1, 0, 1] + [None] * 4),
        (np.where(X > 2.5, 1e300, X), hide(X[:, 0] > 0)),
    ],
    ids=["constant", "one label", "equal rows", "copies", "wide", "wild"],
)
def test_poor_data_gives_a_finite_model_and_distinct_picks(x, y, task):
    model = jb.learn(x, y, task)
    spread = model.predict_proba(x) if model.classes else model.predict_std(x)
    assert np.isfinite(spread).all() and np.isfinite(model.predict(x)).all()
    if np.ptp(labels := np.array(y, float)[~np.isnan(np.array(y, float))]) == 0:
        assert (model.predict(x) == labels[0]).all()
    found = jb.select(x, y, 4, task=task)
    assert len(set(found.indices)) == 4 and np.isfinite([*found.scores, found.after.total]).all()


def test_a_factorisation_that_fails_is_repeated_with_more_noise():
    kernel = dataclasses.replace(Mixture.at_prior(REGRESSION, 6), least_noise=1e-12)
    given = kernel, kernel.points(np.tile(X[:4], (32, 1))), np.ones(128, bool)
    failed, found = jax.jit(
        lambda *given: [one(*given, exact=True) for one in (Covariance.given, Covariance.stable)]
    )(*given)
    assert np.isnan(failed.factor).any() and 1e-12 < found.kernel.least_noise < 1e-3
    np.testing.assert_allclose(
        found.factor @ found.factor.T, jax.jit(Mixture.__call__)(kernel, given[1], given[1]), atol=1e-3
    )
    with pytest.raises(ValueError, match="cannot be factorised"):
        jb.learn(X, hide(X[:, 0]), kernel=lambda x, z: jnp.exp(jnp.sum((x[:, None] - z[None]) ** 2, 2) / 9))


def test_the_graph_agrees_with_dense_linear_algebra():
    x = (RNG.normal(size=(600, 3)) + 30 * RNG.integers(4, size=(600, 1))).astype(np.float32)

    @jax.jit
    def parts(x, real):
        nearest, weights = graph.links(x, x, real)
        weights *= nearest != jnp.arange(600)[:, None]
        return (
            nearest,
            weights,
            graph.leading_subspace(graph.normalised_adjacency(nearest, weights, real), real),
        )

    nearest, weights, basis = jax.device_get(parts(x, np.ones(600, bool)))
    wanted = np.linalg.norm(x[:, None] - x, axis=2).argsort(1)[:, :11]
    assert np.mean(np.sort(nearest) == np.sort(wanted)) > 0.995
    np.put_along_axis(links := np.zeros((600, 600)), nearest, weights, 1)
    links = links + links.T
    links /= np.sqrt(np.outer(links.sum(1), links.sum(1)))
    np.testing.assert_allclose(
        np.linalg.eigvalsh(basis.T @ links @ basis)[-100:], np.linalg.eigvalsh(links)[-100:], atol=1e-3
    )


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda model: model.predict(FRAME.drop(columns="size")), "needs the column 'size'"),
        (lambda model: model.predict(X), "4 columns, but X has 6"),
        (lambda model: model.predict(FRAME.assign(size="big")), "'size' as numbers, but it holds 'big'"),
        (lambda model: model.predict(FRAME.assign(size=np.inf)), "infinite value in row 0"),
        (lambda model: model.predict(X[0]), "shape"),
        (lambda model: model.predict_std(FRAME), "predict_proba"),
        (lambda model: jb.learn(X, [None] * 300), "no row is labelled"),
        (lambda model: jb.learn(X, RIPE[:5]), "each of the 300 rows"),
        (lambda model: jb.learn(FRAME[["size", "size"]], RIPE), "several columns named 'size'"),
    ],
)
def test_bad_input_names_its_cause(call, cause):
    with pytest.raises(ValueError, match=cause):
        call(jb.learn(FRAME, RIPE))


def test_a_model_of_a_files_text_reads_the_typed_frame_alike():
    flags, truth = X[:, 0] > 0, np.where(X[:, 0] > 0, "a", "b")
    as_text = jb.learn(pd.DataFrame({"flag": flags.astype(str), "other": X[:, 1]}), truth)
    assert (as_text.predict(pd.DataFrame({"flag": flags, "other": X[:, 1]})) == truth).all()
    listed = jb.learn(pd.DataFrame(X[:, :2], columns=["v[0]", "v[1]"]), truth)
    assert (listed.predict(pl.DataFrame({"v": X[:, :2].tolist()})) == listed.predict(X[:, :2])).all()


def test_a_row_alone_reads_as_it_does_among_others():
    cells = ["1.557", "2,5", "unknown", *(f"{count},5" for count in range(0, 3000, 100))]
    frame = pd.DataFrame({"price": cells})
    with pytest.warns(UserWarning):
        model = jb.learn(frame, np.arange(33.0), "regression")
        assert [model.predict(frame[at : at + 1])[0] for at in range(3)] == pytest.approx(
            model.predict(frame)[:3]
        )


def test_numbered_columns_in_another_order_and_numpy_flags():
    frame, y = pd.DataFrame(X[:, :2]), pd.Series([*(X[:50, 0] > 0), *[None] * 250], dtype=object)
    model = jb.learn(frame, y)
    assert model.classes == (False, True) and (model.predict(frame[[1, 0]]) == model.predict(frame)).all()


def test_a_column_that_is_left_out_is_named():
    with pytest.warns(UserWarning, match=r"id \(identifier\)"):
        jb.learn(FRAME, RIPE)
