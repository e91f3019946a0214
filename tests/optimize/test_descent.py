import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jalbounds as jb

KEY, OPEN = jax.random.key(0), jnp.array([True, True, False, True])
COSTS = jnp.array([3.0, 1.0, 0.0, 2.0])


def costs(w, pi, key):
    return jb.Terms(risk=(w - 2) ** 2, shift=jnp.mean(pi @ COSTS), complexity=0.1 * w, confidence=1.0)


def descend(objective, params, query, optimizer, steps, **options):
    def update(state, key):
        return jb.step(key, state, objective, query, optimizer, **options)

    return jax.lax.scan(update, jb.init(KEY, params, query, optimizer), jax.random.split(KEY, steps))


def test_a_step_follows_the_gradient_of_the_total():
    query, sgd = jb.Softmax(OPEN, 2), optax.sgd(0.1)
    start = jb.init(KEY, 0.0, query, sgd, logits=jnp.zeros((1, 4)))
    state, terms = jb.step(KEY, start, costs, query, sgd)
    assert terms.total == pytest.approx(4 + 2 + 0 + 1) and state.params == pytest.approx(0.39)
    np.testing.assert_allclose(state.logits[0], -0.1 * OPEN * (COSTS - 2) / 3, atol=1e-7)


def test_slots_keep_apart_and_a_projection_holds_the_model():
    query = jb.Slots(OPEN, 2)
    state, _ = descend(costs, 0.0, query, optax.adam(0.1), 200, project=lambda w: jnp.minimum(w, 1.0))
    assert state.params == 1 and sorted(query(state.logits).argmax(1).tolist()) == [1, 3]


def test_an_optimiser_with_a_line_search_finds_the_minimum():
    assert descend(costs, jnp.zeros(()), jb.Softmax(OPEN, 1), optax.lbfgs(), 20)[0].params == pytest.approx(
        1.95, abs=1e-2
    )


def test_the_bound_that_certifies_can_be_descended():
    x = np.linspace(-1, 1, 40, dtype=np.float32)[:, None]
    setting, everything = jb.setting("logistic-log", radius=3.0), np.ones(40, bool)

    def bound(params, pi, key):
        return jb.bound(setting, params, x, x[:, 0] > 0, everything, pi[0], form="repaired", design="chosen")

    def ending(query_rate):
        parts = {"params": optax.adam(0.1), "query": optax.adam(query_rate)}
        adam = optax.partition(parts, {name: name for name in parts})
        start = setting.init(KEY, 1)
        return descend(bound, start, jb.Softmax(everything, 1), adam, 60, project=setting.project)[1]

    learned, frozen = ending(0.1), ending(0.0)
    assert learned.total[-1] < frozen.total[-1] < frozen.total[0]
    assert learned.risk[-1] < 0.5 * learned.risk[0]


def test_an_objective_must_return_terms():
    with pytest.raises(TypeError, match="must return jalbounds"):
        descend(lambda w, pi, key: w**2, 0.0, jb.Slots(OPEN, 2), optax.sgd(0.1), 1)
