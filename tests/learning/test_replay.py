"""A whole run as one program."""

import re

import jax
import jax.export
import numpy as np
import pytest

import jalbounds as jb

X, TEST = np.random.default_rng(0).normal(size=(2, 120, 3)).astype(np.float32)
Y, TRUTH = (1.0 * (x[:, 0] * x[:, 1] > 0) for x in (X, TEST))
OPTIONS = {"task": "classification", "n_classes": 2, "batch_size": 8, "rounds": 3, "start": np.arange(6)}


@jax.jit
def run(x, y):
    return jb.replay(x, y, TEST, TRUTH, **OPTIONS)


def test_it_is_the_loop_through_the_host():
    found, y = run(X, Y), np.where(np.arange(120) < 6, Y, np.nan)
    for turn, error in enumerate(found.errors):
        assert error == pytest.approx(np.mean(jb.learn(X, y).predict(TEST) != TRUTH), abs=0.01)
        if turn < 3:
            rows = jb.select(X, y, 8).indices
            assert sorted(rows) == sorted(found.indices[turn])
            y[rows] = Y[rows]
    assert found.errors[-1] < found.errors[0] - 0.1


def test_no_label_is_read_before_it_is_picked():
    found = run(X, Y)
    asked = np.isin(np.arange(120), np.append(np.arange(6), found.indices))
    other = run(X, np.where(asked, Y, 1 - Y))
    assert (other.indices == found.indices).all() and (other.errors == found.errors).all()


def test_bad_input():
    found = run(X, 2 * Y)
    assert np.isnan(found.errors).all() and (found.indices == -1).all()
    for change, cause in (
        ({"rounds": 20}, "pool has 120"),
        ({"start": [1, 1]}, "distinct"),
        ({"n_classes": None}, "n_classes"),
    ):
        with pytest.raises(ValueError, match=cause):
            jb.replay(X, Y, TEST, TRUTH, **OPTIONS | change)


@pytest.mark.parametrize("axis", [jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit])
def test_a_sharded_pool_gives_the_same_run(axis):
    rows = jax.NamedSharding(jax.make_mesh((4,), ("rows",), (axis,)), jax.P("rows"))
    found, wanted = run(*jax.device_put((X, Y), rows)), run(X, Y)
    assert found.indices.tolist() == wanted.indices.tolist()
    np.testing.assert_allclose(found.errors, wanted.errors, atol=0.01)


def test_mapped_runs_lower_for_accelerators_with_no_callback():
    """With enough rows for the anchors, the graph's iteration and the blocks."""
    mapped = jax.jit(jax.vmap(lambda x, y, seed: jb.replay(x, y, TEST, TRUTH, seed=seed, **OPTIONS)))
    shapes = [
        jax.ShapeDtypeStruct(*one)
        for one in (((2, 3000, 3), "float32"), ((2, 3000), "float32"), ((2,), "int32"))
    ]
    text = jax.export.export(mapped, platforms=("tpu", "cuda"))(*shapes).mlir_module()
    assert not re.search(r"custom_call @\w*callback|stablehlo\.(send|recv)|xf64>", text)
    assert "stablehlo.while" in text
