import tracemalloc

import jax
import numpy as np
import pytest

import jalbounds as jb
from jalbounds.api.learner import picking
from jalbounds.data import large

X = np.random.default_rng(0).normal(size=(400, 5)).astype(np.float32)
Y = np.where(np.arange(400) < 30, X[:, 0] > 0, np.nan)


def count_as_large(monkeypatch):
    monkeypatch.setattr(large, "_MOST_SMALL_CELLS", 0)
    monkeypatch.setattr(large, "_MOST_SMALL_ROWS", 0)


def sharded(x):
    return jax.device_put(x, jax.NamedSharding(jax.make_mesh((4,), ("rows",)), jax.P("rows")))


@pytest.mark.parametrize("place", [np.asarray, sharded])
@pytest.mark.parametrize(("y", "options"), [(Y, {}), (None, {}), (Y, {"metric": "cosine"})])
def test_a_large_pool_gives_the_same_picks(monkeypatch, place, y, options):
    wanted = jb.select(X, y, 5, task="classification", **options).indices.tolist()
    count_as_large(monkeypatch)
    assert jb.select(place(X), y, 5, task="classification", **options).indices.tolist() == wanted


def test_a_large_pool_with_gaps_gives_the_same_model(monkeypatch):
    x = np.where(np.arange(X.size).reshape(X.shape) % 17 == 0, np.nan, X)
    wanted = jb.learn(x, Y).predict_proba(x)
    count_as_large(monkeypatch)
    np.testing.assert_array_equal(jb.learn(sharded(x), Y).predict_proba(x), wanted)


def test_a_fault_is_named_by_its_row_in_the_whole_pool():
    x = np.zeros((9000, 500), np.float32)
    x[8000, 3], x[8999, 7] = np.nan, np.inf
    with pytest.raises(ValueError, match="NaN in row 8000, column 3"):
        jb.select(x, None, 1)
    with pytest.raises(ValueError, match="infinite value in row 8999, column 7"):
        jb.learn(x, np.zeros(9000))


def test_a_memory_map_is_never_copied(tmp_path, monkeypatch):
    monkeypatch.setattr(picking, "_MOST_SURVEYED", 8192)
    x = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.float32, (200_000, 256))
    x[:] = np.random.default_rng(0).random(x.shape, np.float32)
    y = np.where(np.arange(len(x)) < 30, x[:, 0], np.nan)
    tracemalloc.start()
    jb.select(x, y, 5, standardise=False)
    jb.learn(x, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.75 * x.nbytes


def test_a_sharded_pool_comes_to_the_host_only_in_blocks(monkeypatch):
    x = np.random.default_rng(0).random((40_000, 128), np.float32)
    y, fetched, to_numpy = np.where(np.arange(len(x)) < 30, x[:, 0], np.nan), [], large.to_numpy
    monkeypatch.setattr(large, "to_numpy", lambda rows: fetched.append(len(rows)) or to_numpy(rows))
    assert jb.learn(sharded(x), y).predict(sharded(x)).shape == (40_000,)
    assert 0 < max(fetched) <= 8192
