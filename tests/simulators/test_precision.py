"""float64 inside a float32 program, against NumPy's own."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jalbounds.core.precision import in_float64, split

X = np.linspace(0, 1, 8, dtype=np.float32)


def log_determinant(x, xp=jnp):
    """The matrix is too near singular for float32."""
    gram = xp.exp(-((x[:, None] - x[None, :]) ** 2)) + 1e-11 * xp.eye(len(x))
    return 2 * xp.log(xp.diag(xp.linalg.cholesky(gram))).sum() + x[x.argmax()]


def widened(x):
    return in_float64(log_determinant, x)


def slopes(x):
    steps = 1e-3 * np.eye(len(x))
    return np.array([log_determinant(x + one, np) - log_determinant(x - one, np) for one in steps]) / 2e-3


def first(function):
    return lambda x: jax.vmap(function)(jnp.stack([x, x / 2]))[0]


@pytest.mark.parametrize(
    "way", [widened, jax.jit(widened), first(jax.jit(widened))], ids=["plain", "jit", "vmap"]
)
def test_a_value_is_float64s_and_comes_back_in_float32(way):
    assert not np.isclose(log_determinant(jnp.asarray(X)), log_determinant(X.astype(float), np), rtol=1e-2)
    found = way(jnp.asarray(X))
    assert found.dtype == jnp.float32 and jnp.zeros(()).dtype == jnp.float32
    np.testing.assert_allclose(found, log_determinant(X.astype(float), np), rtol=1e-6)


def behind_a_branch(x):
    return jax.lax.cond(x[1] > 0, widened, jnp.sum, x)


@pytest.mark.parametrize(
    "way",
    [jax.grad(widened), jax.grad(jax.jit(widened)), jax.jacfwd(widened), first(jax.grad(behind_a_branch))],
    ids=["grad", "grad of jit", "forward", "mapped branch"],
)
def test_derivatives_agree_with_finite_differences(way):
    np.testing.assert_allclose(way(jnp.asarray(X)), slopes(X.astype(float)), rtol=1e-3, atol=1e-2)


def test_two_float32_parts_hold_thirteen_digits():
    high, low = jax.jit(lambda x: in_float64(lambda x: split(x / 3), x))(1 + X)
    assert high.dtype == low.dtype == jnp.float32
    np.testing.assert_allclose(np.float64(high) + np.float64(low), np.float64(1 + X) / 3, rtol=1e-13)
