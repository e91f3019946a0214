import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jalbounds.core.checks import checked, require


@checked
def double(value):
    require(value > 0, "value must be positive")
    return 2 * value, jnp.asarray(True)


def test_concrete_bad_input_raises_and_leaves_nothing_behind():
    with pytest.raises(ValueError, match="positive"):
        double(-1.0)
    assert jax.jit(double)(1.0) == (2, True)


def test_traced_bad_input_spoils_its_own_values_flags_and_gradients():
    values, flags = jax.vmap(double)(jnp.array([1.0, -1.0]))
    slopes = jax.vmap(jax.grad(lambda value: double(value)[0]))(jnp.array([1.0, -1.0]))
    np.testing.assert_array_equal([values, slopes, flags], [[2, np.nan], [2, np.nan], [1, 0]])
