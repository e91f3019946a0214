"""Sums of Gaussian functions with learned centres."""

import math

import jax
import jax.numpy as jnp
import optax

from jalbounds.core.checks import widen
from jalbounds.core.ipm.kernels import GaussianKernel
from jalbounds.core.models.hypothesis import FeatureBall, Hypothesis, ScoreLimits
from jalbounds.core.numerics import matmul, onto_ball, safe_norm
from jalbounds.core.pytrees import Params, Scalar, pytree, static


@pytree
class GaussianSum(Hypothesis):
    """`Σ w_i·exp(−‖x − t_i‖² / 2·width²)` with `‖w‖₁ <= radius` and `‖t_i‖ <= centre_radius`.

    The parameters are `{"w", "centres"}`.
    """

    radius: Scalar
    centre_radius: Scalar
    width: Scalar
    n_centres: int = static()

    def init(self, key: jax.Array, features: int) -> Params:
        weight_key, centre_key = jax.random.split(key)
        weights = jax.random.normal(weight_key, (self.n_centres,))
        centres = jax.random.ball(centre_key, features, shape=(self.n_centres,))
        # Centres far out would be far from every row, and so get no gradient.
        reach = jnp.minimum(0.5 * self.centre_radius, self.width)
        return {"w": 0.1 * self.radius * weights / jnp.abs(weights).sum(), "centres": reach * centres}

    def score(self, params: Params, x: jax.Array) -> jax.Array:
        return matmul(GaussianKernel(self.width)(x, widen(params["centres"])), params["w"])

    def project(self, params: Params) -> Params:
        weights = optax.projections.projection_l1_ball(widen(params["w"]), self.radius)
        # After a long step the projection cancels large numbers, and can miss the ball.
        weights *= self.radius / jnp.maximum(jnp.abs(weights).sum(), self.radius)
        centres = jax.vmap(onto_ball, (0, None))(params["centres"], self.centre_radius)
        return {"w": weights, "centres": centres}

    def overshoot(self, params: Params) -> dict[str, tuple[jax.Array, Scalar]]:
        mass, reach = jnp.abs(widen(params["w"])).sum(), safe_norm(params["centres"], axis=1).max()
        return {"w": (mass, self.radius), "centres": (reach, self.centre_radius)}

    def limits(self, x_max: Scalar, features: int, params: Params = None) -> ScoreLimits:
        mass = self.radius if params is None else jnp.abs(widen(params["w"])).sum()
        steepest = jnp.minimum((x_max + self.centre_radius) / self.width**2, math.exp(-0.5) / self.width)
        return ScoreLimits(mass * steepest, mass)

    def feature_ball(self, features: int) -> FeatureBall:
        return FeatureBall(GaussianKernel(self.width), self.radius)
