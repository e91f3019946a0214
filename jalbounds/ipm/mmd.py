"""The maximum mean discrepancy."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jalbounds.checks import check_points, check_positive, check_weights, poison
from jalbounds.ipm.kernels import GaussianKernel
from jalbounds.numerics import heaviest, normalise, safe_sqrt
from jalbounds.pytrees import Scalar
from jalbounds.transport.distances import cast_clouds, magnified


def mmd(x: Any, z: Any, a: Any = None, b: Any = None, *, bandwidth: Scalar = 1.0) -> jax.Array:
    """`‖Σ a_i·φ(x_i) − Σ b_j·φ(z_j)‖` for the kernel `exp(−d² / 2·bandwidth²)`.

    This is the exact distance of the two weighted clouds, not squared and not the unbiased
    estimator. Its time is quadratic in the number of points and its memory linear.

    >>> round(float(mmd([[0.0]], [[100.0]])) ** 2, 4)
    2.0
    """
    valid = check_points("x", x)
    valid &= check_points("z", z, np.shape(x)[1]) & check_positive("bandwidth", bandwidth)
    valid &= check_weights("a", a, len(x)) & check_weights("b", b, len(z))
    x, z, _, _ = cast_clouds(x, z, a, b)
    return poison(_mmd(x, z, normalise(a, len(x)), normalise(b, len(z)), bandwidth), valid)


@jax.jit
def _mmd(x: jax.Array, z: jax.Array, a: jax.Array, b: jax.Array, bandwidth: Scalar) -> jax.Array:
    x, z, factor = magnified(x, z, a, b)
    # Gradients of distances are measured from the first point, so that one must carry weight.
    points, signed = (jnp.roll(jnp.concatenate(parts), -heaviest(a), 0) for parts in ([x, z], [a, -b]))
    return safe_sqrt(GaussianKernel(bandwidth * factor).squared_norm(points, signed))
