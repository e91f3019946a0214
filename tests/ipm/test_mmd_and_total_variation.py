import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads
from sklearn.metrics.pairwise import rbf_kernel

import jalbounds as jb

RNG = np.random.default_rng(0)
Z = RNG.normal(size=(200, 5))
A, B = RNG.dirichlet(np.ones(200)), RNG.dirichlet(np.ones(20))


@pytest.mark.parametrize("offset", [0, 1e4])
def test_mmd_is_the_norm_of_the_difference_of_mean_features(offset):
    signed = np.concatenate([A, -B])
    wanted = np.sqrt(signed @ rbf_kernel(np.vstack([Z, Z[:20]]), gamma=1 / (2 * 1.5**2)) @ signed)
    assert jb.mmd(Z + offset, Z[:20] + offset, 3 * A, B, bandwidth=1.5) == pytest.approx(wanted, rel=1e-4)


def test_mmd_of_a_cloud_against_itself_is_about_zero_with_a_finite_gradient():
    cloud = jnp.asarray(Z, jnp.float32)
    value, gradient = jax.value_and_grad(jb.mmd)(cloud, cloud[::-1])
    assert 0 <= value < 1e-3 and np.isfinite(gradient).all()


@pytest.mark.usefixtures("float64")
def test_gradients_agree_with_finite_differences():
    arguments = (Z[:8], Z[8:12], 1 + A[:8], 1 + B[:4], 1.5)
    check_grads(jax.jit(lambda *p: jb.mmd(*p[:4], bandwidth=p[4])), arguments, 1, rtol=1e-6, eps=1e-6)
    check_grads(jb.total_variation, (1 + A[:8], 1 + 9 * B[:8]), 1, rtol=1e-6, eps=1e-7)


def test_total_variation_is_the_supremum_over_functions_bounded_by_one():
    p, q = A[:8] / A[:8].sum(), B[:8] / B[:8].sum()
    functions = np.stack(np.meshgrid(*[[-1, 1]] * 8), -1).reshape(-1, 8)
    assert jb.total_variation(A[:8], B[:8]) == pytest.approx((functions @ (p - q)).max(), rel=1e-5)


def test_bad_input_raises_or_when_traced_gives_nan():
    with pytest.raises(ValueError, match="bandwidth"):
        jb.mmd(Z, Z, bandwidth=0.0)
    with pytest.raises(ValueError, match="negative"):
        jb.total_variation([1, 1], [2, -1])
    found = jax.vmap(jb.total_variation, (None, 0))(jnp.ones(2), jnp.array([[2.0, -1.0], [1.0, 0.0]]))
    np.testing.assert_array_equal(found, [np.nan, 1.0])


@pytest.mark.parametrize("scale", [1.0, 1e-20])
def test_mmd_ignores_far_points_of_weight_zero_at_any_scale(scale):
    x, z = (np.vstack([np.full((1, 5), 1e12), scale * cloud]) for cloud in (Z, Z[:20] + 1))
    a, b, signed = np.append(0, A), np.append(0, B), np.concatenate([A, -B])
    wanted = np.sqrt(signed @ rbf_kernel(np.vstack([Z, Z[:20] + 1]), gamma=0.5) @ signed)
    assert jb.mmd(x, z, a, b, bandwidth=scale) == pytest.approx(wanted, rel=1e-4)
    gradient = jax.grad(jb.mmd, 1)(x, z, a, b, bandwidth=scale)
    np.testing.assert_allclose(scale * gradient[1:], jax.grad(jb.mmd, 1)(Z, Z[:20] + 1, A, B), atol=1e-5)
