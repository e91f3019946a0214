"""ReLU networks with a spectral radius for each layer."""

import itertools
import math

import jax
import jax.numpy as jnp

from jalbounds.core.checks import widen
from jalbounds.core.ipm.kernels import LinearKernel
from jalbounds.core.models.hypothesis import FeatureBall, Hypothesis, ScoreLimits
from jalbounds.core.models.linear import Linear
from jalbounds.core.numerics import matmul, onto_ball, safe_norm
from jalbounds.core.pytrees import Params, Scalar, pytree, static


@pytree
class ReluNetwork(Hypothesis):
    """Hidden layers with `‖W_l‖₂ <= layer_radius` and `‖b_l‖ <= bias_radius`, then a linear `head`.

    The parameters are `{"layers": [{"w", "b"}, ...], "head": {"w", "b"}}`.
    """

    head: Linear
    layer_radius: Scalar
    bias_radius: Scalar
    hidden: tuple[int, ...] = static()

    def init(self, key: jax.Array, features: int) -> Params:
        head_key, *keys = jax.random.split(key, len(self.hidden) + 1)
        draw = jax.nn.initializers.orthogonal()
        # Distinct singular values keep the spectral norm differentiable at the start.
        layers = []
        for key, shape in zip(keys, self._shapes(features), strict=True):
            weights = self.layer_radius * draw(key, shape) * jnp.linspace(0.9, 0.7, shape[1])[None, :]
            layers.append({"w": weights, "b": jnp.zeros(shape[1])})
        return {"layers": layers, "head": self.head.init(head_key, self.hidden[-1])}

    def score(self, params: Params, x: jax.Array) -> jax.Array:
        for layer in params["layers"]:
            x = jax.nn.relu(matmul(x, layer["w"]) + layer["b"][None, :])
        return self.head.score(params["head"], x)

    def project(self, params: Params) -> Params:
        def inside(w: jax.Array, b: jax.Array) -> Params:
            return {"w": _clip_singular_values(w, self.layer_radius), "b": onto_ball(b, self.bias_radius)}

        layers = [inside(**layer) for layer in params["layers"]]
        return {"layers": layers, "head": self.head.project(params["head"])}

    def overshoot(self, params: Params) -> dict[str, tuple[jax.Array, Scalar]]:
        norms = {f"head {name}": pair for name, pair in self.head.overshoot(params["head"]).items()}
        for depth, layer in enumerate(params["layers"]):
            norms[f"layer {depth} w"] = (_spectral_norm(layer["w"]), self.layer_radius)
            norms[f"layer {depth} b"] = (safe_norm(layer["b"]), self.bias_radius)
        return norms

    def limits(self, x_max: Scalar, features: int, params: Params = None) -> ScoreLimits:
        norms = [(self.layer_radius, self.bias_radius)] * len(self.hidden)
        if params is not None:
            norms = [(_spectral_norm(layer["w"]), safe_norm(layer["b"])) for layer in params["layers"]]
        stretch: Scalar = 1.0
        for weight, bias in norms:
            stretch, x_max = weight * stretch, weight * x_max + bias
        head = self.head.limits(x_max, self.hidden[-1], None if params is None else params["head"])
        return ScoreLimits(head.lipschitz * stretch, head.size)

    def feature_ball(self, features: int) -> FeatureBall:
        """Frobenius peeling (Golowich, Rakhlin and Shamir), with the biases folded into the weights.

        The input gains a constant 1, which every hidden layer but the last passes on.
        """
        head = self.head.feature_ball(self.hidden[-1])
        product, depth = head.radius, len(self.hidden)
        for index, shape in enumerate(self._shapes(features)):
            product *= jnp.sqrt(min(shape) * self.layer_radius**2 + self.bias_radius**2 + (index < depth - 1))
        # With several classes, each class's score is bounded alone.
        classes = math.prod(self.head.outputs)
        excess = classes * product * math.sqrt(2 * depth * math.log(2))
        return FeatureBall(LinearKernel(1.0), math.sqrt(classes) * product, head.bias_radius, excess)

    def _shapes(self, features: int) -> list[tuple[int, int]]:
        return list(itertools.pairwise((features, *self.hidden)))


def _spectral_norm(matrix: jax.Array) -> jax.Array:
    # The SVD, because power iteration can give too small a norm.
    return jnp.linalg.svd(widen(matrix), compute_uv=False)[0]


def _clip_singular_values(matrix: jax.Array, radius: Scalar) -> jax.Array:
    left, values, right = jnp.linalg.svd(widen(matrix), full_matrices=False)
    return jnp.where(values[0] > radius, matmul(left * jnp.minimum(values, radius)[None, :], right), matrix)
