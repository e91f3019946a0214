import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jalbounds as jb

OPEN = jnp.array([True, False, True, True, True])
KEYS = jax.random.split(jax.random.key(0), 4000)


@pytest.mark.parametrize("kind", [jb.Slots, jb.Softmax])
def test_a_query_gives_distributions_and_distinct_rows_that_are_allowed(kind):
    query = kind(OPEN, 3)
    logits = jax.vmap(query.init)(KEYS[:50])
    pi, rows = np.asarray(jax.vmap(query)(logits)), np.asarray(jax.vmap(query.round)(KEYS[:50], logits))
    np.testing.assert_allclose(pi.sum(2), np.ones((50, 3)), rtol=1e-5)
    assert not pi[..., 1].any() and all(len(set(batch) - {1, -1}) == 3 for batch in rows.tolist())
    crowded = kind(OPEN, 5)
    assert crowded.round(KEYS[0], crowded.init(KEYS[0]))[-1] == -1


def test_a_softmax_is_drawn_from():
    query, chances = jb.Softmax(OPEN, 2), np.array([0.1, 0.0, 0.2, 0.3, 0.4])
    first = jax.vmap(query.round, (0, None))(KEYS, np.log(chances + 1e-9)[None])[:, 0]
    np.testing.assert_allclose(np.bincount(first) / len(KEYS), chances, atol=0.025)


def test_the_waste_of_slots_is_the_expected_number_of_collisions():
    query = jb.Slots(OPEN, 3)
    pi = np.asarray(query(query.init(KEYS[0])))
    expected = sum(
        pi[range(3), rows].prod() * sum(a == b for a, b in itertools.combinations(rows, 2))
        for rows in itertools.product(range(5), repeat=3)
    )
    assert 3 * query.waste(pi) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("kind", [jb.Slots, jb.Softmax])
def test_a_run_that_went_wrong_gives_no_rows(kind):
    query = kind(OPEN, 2)
    logits = query.init(KEYS[0]) * jnp.nan
    assert query.round(KEYS[0], logits).tolist() == jb.Query.round(query, None, logits).tolist() == [-1, -1]
