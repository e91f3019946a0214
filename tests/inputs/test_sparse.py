import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import jalbounds as jb

Z = np.random.default_rng(0).normal(size=(200, 5))
TOPIC = np.arange(200) % 4
Y = np.where(np.arange(200) < 60, TOPIC % 2, np.nan)


def documents(rows, width, words=40):
    """Half of a row's words come from the 30 of its topic, and half from anywhere."""
    rng = np.random.default_rng(0)
    columns = rng.integers(width, size=(rows, words))
    columns[:, ::2] = columns[:, ::2] % 30 + 30 * (np.arange(rows)[:, None] % 4)
    places = np.repeat(np.arange(rows), words), columns.ravel()
    return scipy.sparse.csr_array((np.ones(columns.size), places), shape=(rows, width))


@pytest.fixture(autouse=True)
def never_dense(monkeypatch):
    for form in ("csr", "csc", "coo", "lil", "dok"):
        for kind in ("array", "matrix"):
            monkeypatch.setattr(getattr(scipy.sparse, f"{form}_{kind}"), "toarray", None)


@pytest.mark.parametrize("form", ["csr_matrix", "csc_array", "coo_array", "lil_matrix", "dok_array"])
def test_a_narrow_matrix_gives_the_picks_of_its_dense_twin(form):
    found = jb.select(getattr(scipy.sparse, form)(Z), Y, 4)
    np.testing.assert_array_equal(found.indices, jb.select(Z, Y, 4).indices)


@pytest.mark.parametrize("options", [{}, {"metric": "cosine"}, {"standardise": False}])
def test_each_topic_of_a_wide_matrix_gets_a_row(options):
    X = documents(200, 10**9)
    for found in (jb.select(X, None, 4, **options), jb.select(X, None, 4, embeddings=X * 1e300, **options)):
        assert sorted(TOPIC[found.indices]) == [0, 1, 2, 3]


def test_a_frame_of_sparse_columns_is_a_sparse_matrix():
    X = documents(200, 300)
    frame = pd.DataFrame.sparse.from_spmatrix(X.astype(int))
    np.testing.assert_array_equal(jb.select(frame, Y, 4).indices, jb.select(X, Y, 4).indices)


def test_memory_does_not_grow_with_the_columns_in_use():
    X = documents(200, 10**6, words=4000)
    tracemalloc.start()
    try:
        jb.select(X, Y, 4)
        assert tracemalloc.get_traced_memory()[1] < 200e6
    finally:
        tracemalloc.stop()


def test_the_other_entry_points_take_a_wide_matrix():
    X = documents(200, 10**9)
    report = jb.evaluate(X, Y, design="sampled")
    assert np.mean(report.predictions != TOPIC % 2) <= report.bound < 0.5
    assert np.isfinite(jb.compare(X, TOPIC % 2, batch_size=4, rounds=1, repeats=2).errors["jalbounds"]).all()
    assert np.isfinite(jb.score_strategies(X, Y, {"first": range(60)}).terms["first"]["total"])


@pytest.mark.parametrize("stated", [{"label_smoothness": 1.0}, {"setting": jb.setting("svm-hinge")}])
def test_what_is_stated_of_the_columns_is_refused_once_they_are_replaced(stated):
    with pytest.raises(ValueError, match="reduce X yourself"):
        jb.evaluate(documents(200, 300), Y, design="chosen", **stated)


def test_a_bad_entry_is_named_and_an_empty_matrix_gives_picks():
    assert len(set(jb.find_groups(scipy.sparse.csr_array((200, 300))))) == 200
    with pytest.raises(ValueError, match="nan in row 3, column 250"):
        jb.select(scipy.sparse.coo_array(([np.nan], ([3], [250])), shape=(200, 300)), Y, 4)
    assert len(set(jb.select(scipy.sparse.csr_array((200, 300)), Y, 4).indices)) == 4
