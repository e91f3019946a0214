import equinox as eqx
import jax
import numpy as np
import optax
import pytest
from flax import linen, nnx

from jalbounds.integrations.networks import from_equinox, from_linen, from_nnx
from tests.networks.problem import KEY, X, Y, assert_same, certified

# Far from 0, so that a network is of use only with the running statistics that training gave it.
ROWS = X.reshape(-1, 4) + 10


class Linen(linen.Module):
    @linen.compact
    def __call__(self, x, train=False):
        x = linen.BatchNorm(use_running_average=not train, momentum=0.8)(x)
        return linen.Dense(3)(linen.Dropout(0.1, deterministic=not train)(x))


class Equinox(eqx.Module):
    layers: tuple

    def __init__(self):
        norm = eqx.nn.BatchNorm(4, "batch", momentum=0.8, mode="batch")
        self.layers = norm, eqx.nn.Dropout(0.1), eqx.nn.Linear(4, 3, key=KEY)

    def __call__(self, row, state, *, key):
        row, state = self.layers[0](row, state)
        return self.layers[2](self.layers[1](row, key=key)), state


def with_linen():
    return from_linen(Linen(), ROWS, training={"train": True}), lambda params: Linen().apply(params, ROWS)


def with_nnx():
    rngs = nnx.Rngs(0)
    layers = (
        nnx.BatchNorm(4, momentum=0.8, rngs=rngs),
        nnx.Dropout(0.1, rngs=rngs),
        nnx.Linear(4, 3, rngs=rngs),
    )
    module = nnx.Sequential(*layers)

    def scores(params):
        nnx.update(module, *params.values())
        module.eval()
        return module(ROWS)

    return from_nnx(module), scores


def with_equinox():
    module, state = eqx.nn.make_with_state(Equinox)()

    def scores(params):
        network = eqx.nn.inference_mode(eqx.combine(params["params"], module))
        return jax.vmap(lambda row: network(row, params["batch_stats"], key=None)[0])(ROWS)

    return from_equinox(module, state), scores


@pytest.mark.parametrize("make", [with_linen, with_nnx, with_equinox])
def test_a_network_with_dropout_and_batch_statistics_is_certified_as_its_library_runs_it(make, tmp_path):
    (model, scores), adam = make(), optax.adam(optax.linear_schedule(0.05, 0.01, 250))
    options = {"model": model, "x": ROWS, "optimizer": adam, "checkpoint": tmp_path}
    with jax.numpy_rank_promotion("allow"):
        run = certified(**options)
        assert_same(certified(**options), run)
        wrong = np.asarray(scores(run.params).argmax(1) != Y)
        one, other = (model.score_in_training(run.params, ROWS[:50], key)[0] for key in jax.random.split(KEY))
    asked = run.evidence["asked"]
    assert (run.evidence["losses"][asked] == wrong[run.pass_rows[asked]]).all()
    assert wrong.mean() < run.bound.total < 0.35 and not np.allclose(one, other)
