"""The random streams and the state of Flax and Equinox networks."""

import shutil
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen, nnx

import jalbounds as jb
from jalbounds.integrations.networks import from_equinox, from_linen, from_nnx

KEY, ONES = jax.random.key(0), jnp.ones((8, 64))
X = np.random.default_rng(0).normal(size=(1500, 4)).astype(np.float32)
Y = (X[:, 0] + X[:, 1] > 0).astype(int)
OPTIONS = {"budget": 300, "n_classes": 2, "key": KEY, "steps": 100, "batch_size": 32}
OPTIONS |= {"picks": "random", "optimizer": optax.adamw(0.05, weight_decay=0.1)}
STORED = Path(__file__).parents[1] / "networks" / "format-1"


@pytest.fixture(autouse=True)
def broadcasting():
    with jax.numpy_rank_promotion("allow"):
        yield


def never(rows):
    raise AssertionError("a label was asked for")


def certified(model, label=Y.__getitem__, **options):
    return jb.train_certified(model, X, label, **OPTIONS | options)


def distinct_masks(model, key=KEY):
    """Over two steps, of a model whose output is one mask for each layer."""
    params = model.init(KEY, 64)
    found = [model.train_function(params, ONES, one) for one in jax.random.split(key)]
    masks = np.array([one[0] if isinstance(one, tuple) else one for one in found])
    return len(np.unique(masks.reshape(-1, ONES.size), axis=0))


class Stacked(nnx.Module):
    def __init__(self, shape, impl):
        self.levels, make = len(shape), lambda key: nnx.Dropout(0.5, rngs=nnx.Rngs(dropout=key))
        for _ in shape:
            make = nnx.vmap(make)
        self.layers = make(jax.random.split(jax.random.key(0, impl=impl), shape))

    def __call__(self, x):
        call = lambda layer: layer(x)  # noqa: E731
        for _ in range(self.levels):
            call = nnx.vmap(call)
        return call(self.layers)


@pytest.mark.parametrize(
    ("shape", "impl", "key"),
    [((3,), None, KEY), ((2, 3), None, KEY), ((3,), None, jax.random.PRNGKey(0)), ((3,), "rbg", KEY)],
)
def test_each_stacked_nnx_layer_has_its_own_dropout_mask(shape, impl, key):
    assert distinct_masks(from_nnx(Stacked(shape, impl)), key) == 2 * np.prod(shape)


class Masks(linen.Module):
    @linen.compact
    def __call__(self, x, train=False):
        return linen.Dropout(0.5, deterministic=not train, rng_collection="drop_path")(x)


def test_each_stacked_linen_layer_has_its_own_mask_from_a_stream_of_any_name():
    streams = {"params": False, "drop_path": True}
    stacked = linen.vmap(Masks, in_axes=None, axis_size=3, split_rngs=streams)

    class Outer(linen.Module):
        @linen.compact
        def __call__(self, x, train=False):
            return stacked()(x, train)

    assert distinct_masks(from_linen(Outer(), ONES, training={"train": True})) == 6


class Collections(linen.Module):
    """A constant, a sown value, and with `counts` a running mean, a counter and a stream of noise."""

    counts: bool = True

    @linen.compact
    def __call__(self, x, train=False):
        x = x * self.variable("constants", "scale", lambda: jnp.full(4, 2.0)).value
        self.sow("losses", "size", jnp.mean(x**2))
        if self.counts:
            mean = self.variable("running", "mean", jnp.zeros, 4)
            steps = self.variable("counters", "steps", jnp.zeros, (), int)
            x += 10
            if train:
                mean.value, steps.value = 0.8 * mean.value + 0.2 * x.mean(0), steps.value + 1
                x += 0.1 * jax.random.normal(self.make_rng("noise"), x.shape)
            x -= mean.value
        return linen.Dense(2)(x)


@pytest.mark.parametrize("counts", [False, True])
def test_linens_other_collections_change_only_as_the_module_changes_them(counts, tmp_path):
    model = from_linen(module := Collections(counts), X, training={"train": True})
    run = certified(model, checkpoint=tmp_path)
    assert (run.params["constants"]["scale"] == 2).all()
    assert np.mean(module.apply(run.params, X).argmax(1) != Y) < run.bound.total < 0.25
    if counts:
        assert run.params["counters"]["steps"] == 20 + 100
        np.testing.assert_allclose(run.params["running"]["mean"], 10, atol=0.6)
    jax.tree.map(
        np.testing.assert_array_equal, certified(model, never, checkpoint=tmp_path).params, run.params
    )


def test_a_stored_run_that_trained_a_collection_gives_its_network_again(tmp_path):
    shutil.copy(STORED / "collections.npz", tmp_path / "run.npz")
    model = from_linen(module := Collections(counts=False), X, training={"train": True})
    for _ in range(2):
        run = certified(model, never, checkpoint=tmp_path)
        assert (run.params["constants"]["scale"] != 2).all()
        assert np.mean(module.apply(run.params, X).argmax(1) != Y) < run.bound.total < 0.15


@pytest.mark.parametrize(("counts", "name"), [(True, '"running"'), (False, '"drop_path"')])
def test_a_linen_module_that_draws_or_writes_at_inference_is_refused_by_name(counts, name):
    module = Collections() if counts else linen.Sequential([Masks(), linen.Dense(2)])
    with pytest.raises(ValueError, match=f"at inference.*{name}"):
        certified(from_linen(module, X, inference={"train": True}), never)


class Attention(eqx.Module):
    attention: eqx.nn.MultiheadAttention
    head: eqx.nn.Linear

    def __init__(self, **options):
        self.attention = eqx.nn.MultiheadAttention(1, 2, key=KEY, **options)
        self.head = eqx.nn.Linear(4, "scalar", key=KEY)

    def __call__(self, row):
        return self.attend(row, None)

    def attend(self, row, key):
        tokens = row.reshape(2, 2)
        return self.head(row + self.attention(tokens, tokens, tokens, key=key).ravel())


class ForgetsKey(Attention):
    def __call__(self, row, key=None):
        return self.attend(row, None)


class PassesKey(Attention):
    def __call__(self, row, key=None):
        return self.attend(row, key)


class Noisy(Attention):
    """It needs a key, but holds no `Dropout`."""

    def __init__(self):
        self.attention, self.head = None, eqx.nn.Linear(4, "scalar", key=KEY)

    def __call__(self, row, *, key):
        return self.head(row) + 0 * jax.random.normal(key)


def test_equinox_attention_that_takes_no_key_is_certified():
    run = certified(from_equinox(module := Attention()))
    network = eqx.nn.inference_mode(eqx.combine(run.params["params"], module))
    assert np.mean((jax.vmap(network)(X) > 0) != Y) < run.bound.total < 0.2


@pytest.mark.parametrize(
    "make", [lambda: Attention(dropout_p=0.1, inference=True), lambda: PassesKey(dropout_p=0.1), Noisy]
)
def test_an_equinox_module_gets_a_key_if_it_takes_one(make):
    with pytest.raises(AssertionError, match="a label was asked for"):
        certified(from_equinox(make()), never)


@pytest.mark.parametrize("kind", [Attention, ForgetsKey])
def test_equinox_dropout_that_gets_no_key_is_refused_by_name(kind):
    with pytest.raises(ValueError, match=r"attention\.dropout.*key"):
        certified(from_equinox(kind(dropout_p=0.1)), never)
