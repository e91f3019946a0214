import jax
import numpy as np
import pytest

from jalbounds.core.ordering import largest_products, sort_rows


@pytest.mark.parametrize("open_", [5, 700, 1024])
def test_the_largest_products_are_those_of_a_stable_sort(open_):
    """Small whole numbers give exact products, and many ties."""
    rng = np.random.default_rng(open_)
    x, others = rng.integers(-3, 4, (2, 1024, 4)).astype("float32")
    offsets = np.where(rng.permutation(1024) < open_, rng.integers(3, size=1024), -np.inf).astype("float32")
    found = jax.jit(largest_products, static_argnums=3)(x[:300], others, offsets, 11)
    wanted = np.argsort(-(x[:300] @ others.T + offsets), axis=1, kind="stable")[:, :11]
    assert (np.asarray(found)[:, :open_] == wanted[:, :open_]).all()
    assert all(len(set(row)) == 11 for row in found.tolist())


def test_rows_sort_as_floats_do_with_the_same_derivative():
    values = np.array([[3, -np.inf, 1e-30, -2, 0, np.inf, -1e-30, -7]], "float32")
    found, moved = jax.jvp(sort_rows, (values,), (np.arange(8, dtype="float32")[None],))
    assert (jax.jit(sort_rows)(values) == np.sort(values)).all() and (found == np.sort(values)).all()
    assert (moved == values.argsort()).all()
