"""Linear scores."""

import jax
import jax.numpy as jnp

from jalbounds.core.ipm.kernels import LinearKernel
from jalbounds.core.models.hypothesis import FeatureBall, Hypothesis, ScoreLimits
from jalbounds.core.numerics import matmul, onto_ball, safe_norm
from jalbounds.core.pytrees import Params, Scalar, pytree, static


@pytree
class Linear(Hypothesis):
    """`w·x + b` with `‖w‖ <= radius` and `‖b‖ <= bias_radius`; a matrix `w` has the Frobenius norm.

    The parameters are `{"w", "b"}`, without `b` if `bias_radius` is None.
    """

    radius: Scalar
    bias_radius: Scalar | None
    outputs: tuple[int, ...] = static(default=())
    """`()` for one score, `(classes,)` for several."""

    def init(self, key: jax.Array, features: int) -> Params:
        direction = jax.random.normal(key, (features, *self.outputs))
        params = {"w": 0.1 * self.radius * direction / safe_norm(direction)}
        return params if self.bias_radius is None else {**params, "b": jnp.zeros(self.outputs)}

    def score(self, params: Params, x: jax.Array) -> jax.Array:
        scores = matmul(x, params["w"])
        return scores if self.bias_radius is None else scores + jnp.broadcast_to(params["b"], scores.shape)

    def project(self, params: Params) -> Params:
        return {name: onto_ball(params[name], radius) for name, radius in self._radii().items()}

    def overshoot(self, params: Params) -> dict[str, tuple[jax.Array, Scalar]]:
        return {name: (safe_norm(params[name]), radius) for name, radius in self._radii().items()}

    def limits(self, x_max: Scalar, features: int, params: Params = None) -> ScoreLimits:
        norms = self._radii() if params is None else {name: safe_norm(params[name]) for name in self._radii()}
        return ScoreLimits(norms["w"], norms["w"] * x_max + norms.get("b", 0.0))

    def feature_ball(self, features: int) -> FeatureBall:
        return FeatureBall(LinearKernel(), self.radius, self._radii().get("b", 0.0))

    def _radii(self) -> dict[str, Scalar]:
        return {"w": self.radius} if self.bias_radius is None else {"w": self.radius, "b": self.bias_radius}
