"""A Gaussian prior on any pytree of parameters, and the posteriors that move its mean."""

import jax
import jax.numpy as jnp
import optax

from jalbounds.core.models.gibbs import gaussian_kl
from jalbounds.core.pytrees import Params, Tree, pytree


@pytree
class GaussianPrior:
    """The parameters `mean + scale·z`, for standard normal `z`. A posterior adds an `offset` to `z`.

    `gaussian_kl(offset)` is then its divergence from the prior. Both are distributions of `z`, so a scale
    may be 0, and the rounding of the parameters changes no term of a bound.

    >>> prior = GaussianPrior({"w": jnp.ones(3)}, {"w": 0.1})
    >>> params, log_ratio = prior.draw(jax.random.key(0), prior.no_offset)
    >>> params["w"].shape, float(log_ratio)
    ((3,), 0.0)
    """

    mean: Params
    scale: Tree
    """A number or an array for each leaf of `mean`."""

    @property
    def no_offset(self) -> Params:
        """The posterior that equals the prior."""
        return jax.tree.map(lambda leaf: jnp.zeros(jnp.shape(leaf), float), self.mean)

    def draw(self, key: jax.Array, offset: Params) -> tuple[Params, jax.Array]:
        """Parameters from the posterior, and log(d posterior/d prior) there. Both have gradients."""
        noise = optax.tree.random_like(key, self.no_offset)

        def moved(mean: jax.Array, scale: jax.Array, by: jax.Array, normal: jax.Array) -> jax.Array:
            return jnp.asarray(mean + scale * (by + normal), jnp.result_type(mean))

        along = sum(jax.tree.leaves(jax.tree.map(lambda by, normal: jnp.sum(by * normal), offset, noise)))
        return jax.tree.map(moved, self.mean, self.scale, offset, noise), gaussian_kl(offset) + along
