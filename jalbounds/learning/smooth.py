"""The kernel for a smooth function with little noise or none. It warps each input, and needs float64."""

import dataclasses
from collections.abc import Callable
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from jalbounds.core.models.kernel import LearnerKernel
from jalbounds.core.models.values import warp
from jalbounds.core.numerics import as_float, block_rows, map_blocks, matmul
from jalbounds.core.pytrees import Array, Params, Scalar, pytree

PARTS = ("product", "radial", "additive", "linear", "constant")
_WEIGHTS = (1.0, 0.3, 0.01, 0.1, 1.0)
_RESIDUAL_RATE, _FADING = 15.0, 0.7
_LARGE_BATCH = 200
_DEGREES_OF_FREEDOM = 3.0
_NORMAL = {"amplitude": 2.0, "weights": 2.5, "scale": 1.0, "radial_scale": 0.7, "additive_scale": 0.7}
_NORMAL |= {"share": 1.5, "shares": 2.5}
_STUDENT = {"scales": 0.8, "radial_scales": 0.9, "warps": 1.0}
"""The prior's spread for each parameter. Under Student's t, a few inputs can get far from the rest."""
_FOR_EACH_INPUT = "scales", "radial_scales", "shares", "warps"


@pytree
class Smooth(LearnerKernel):
    """A weighted sum of `PARTS`. It has no noise of its own: `Interpolating` adds that.

    The product is `Π (1 − a_i + a_i·Gaussian_i)`. Its shares `a_i` take it from a sum of functions of one
    input each to the Gaussian kernel. The radial part is Matérn 5/2, and the additive part Matérn 3/2.
    """

    lower: Array
    span: Array
    """Each input's range. With a span of 0, an input is not used."""
    residual: Scalar
    """The weight of one more Matérn part, which is not learned. Without it, a few runs that the other parts
    happen to fit exactly would make the model sure of itself."""

    @classmethod
    def for_rows(cls, x: Array) -> Self:
        """At its prior, for the range of these rows."""
        lower, span = x.min(axis=0), x.max(axis=0) - x.min(axis=0)
        # A single row has no range, but may have a gradient.
        lower, span = as_float(lower), as_float(span + ~(span > 0).any())
        sizes = {"weights": (len(PARTS),)} | dict.fromkeys(_FOR_EACH_INPUT, (len(span),))
        return cls(
            {name: jnp.zeros(sizes.get(name, ())) for name in _NORMAL | _STUDENT},
            jnp.zeros(()),
            lower,
            span,
            jnp.ones(()),
        )

    def for_observations(self, count: Scalar) -> Self:
        return dataclasses.replace(self, residual=jnp.exp(-_FADING * count / jnp.sqrt(self._inputs)))

    def for_large_batch(self) -> Self:
        """The radial part alone, reaching about as far as from one of the batch's rows to the next."""
        rate = 2 * _LARGE_BATCH ** (2 * jnp.sum(self.shares**2))
        radial = jnp.where(np.isin(PARTS, "radial"), -jnp.log(jnp.array(_WEIGHTS)), -jnp.inf)
        local = {"amplitude": jnp.zeros(()), "weights": radial, "radial_scales": jnp.zeros(len(self.span))}
        local["radial_scale"] = jnp.log(rate / jnp.maximum(self._rates.sum(), 1e-30)) / 2
        return dataclasses.replace(self, params=self.params | local)

    def with_params(self, params: Params) -> Self:
        """Those for each input may leave out columns that are only padding."""
        more = [(0, len(self.span) - len(params["scales"]))]
        return super().with_params(params | {name: jnp.pad(params[name], more) for name in _FOR_EACH_INPUT})

    def params_for(self, width: int) -> Params:
        return self.params | {name: self.params[name][:width] for name in _FOR_EACH_INPUT}

    @property
    def amplitude(self) -> jax.Array:
        return self._weights.sum()

    @property
    def spans(self) -> Array:
        return self.span

    @property
    def noise(self) -> jax.Array:
        return self.jitter

    @property
    def penalty(self) -> jax.Array:
        normal = sum(jnp.sum((self.params[name] / spread) ** 2) for name, spread in _NORMAL.items())
        squares = jnp.concatenate([(self.params[name] / spread) ** 2 for name, spread in _STUDENT.items()])
        return (normal + (_DEGREES_OF_FREEDOM + 1) * jnp.log1p(squares / _DEGREES_OF_FREEDOM).sum()) / 2

    @property
    def shares(self) -> jax.Array:
        return self._rates / jnp.maximum(self._rates.sum(), 1e-30)

    def points(self, x: Array) -> Array:
        return x[:, : len(self.span)]

    def coordinates(self, x: Array) -> jax.Array:
        return jnp.sqrt(12 * self.shares)[None, :] * self._warped(self.points(x))

    def __call__(self, left: Array, right: Array) -> jax.Array:
        """Each part holds a number for every pair and input. So pairs go in blocks that fit in a cache,
        and a derivative works each block out again."""
        entries, tile = block_rows() ** 2, block_rows() // 8
        if len(left) * right.size <= entries:
            return self._between(left, right)
        between = jax.checkpoint(self._between, prevent_cse=False)
        if left is right and len(left) % tile == 0:
            return _symmetric(between, left, tile)
        return map_blocks(lambda rows: between(rows, right), left, size=max(entries // right.size, 1))

    def _between(self, left: Array, right: Array) -> jax.Array:
        u, v, params = self._warped(left), self._warped(right), self.params
        squares, share = (u[:, None] - v[None]) ** 2, jax.nn.sigmoid(params["share"] + params["shares"])
        rates = (self._rates / share / 2)[None, None]
        product = jnp.exp(jnp.log(1 - share[None, None] * (1 - jnp.exp(-rates * squares))).sum(-1))
        rates = 2.5 * self._rates * jnp.exp(2 * (params["radial_scale"] + params["radial_scales"]))
        r = _root(jnp.sum(squares * rates[None, None], -1))
        each = _root(9 * jnp.exp(2 * params["additive_scale"]) * squares)
        additive = jnp.sum((1 + each) * jnp.exp(-each) * self.shares[None, None], -1)
        linear = 12 * matmul(u * self.shares[None, :], v.T)
        rest = _matern(_root(_RESIDUAL_RATE / self._inputs * squares.sum(-1)))
        return self._mix(product, _matern(r), additive, linear) + self.residual * rest

    def diagonal(self, points: Array) -> jax.Array:
        linear = 12 * matmul(self._warped(points) ** 2, self.shares)
        return self._mix(1.0, 1.0, self.shares.sum(), linear) + self.residual

    def _mix(self, *parts: jax.Array | float) -> jax.Array:
        return sum((self._weights[at] * part for at, part in enumerate(parts)), self._weights[-1])

    @property
    def _weights(self) -> jax.Array:
        return jnp.array(_WEIGHTS) * jnp.exp(self.params["amplitude"] + self.params["weights"])

    @property
    def _rates(self) -> jax.Array:
        """Each input's squared inverse length scale. With many inputs, each is taken to matter less."""
        logs = self.params["scale"] + self.params["scales"]
        return 4 * jnp.sqrt(2 / self._inputs) * jnp.exp(2 * logs) * (self.span > 0)

    @property
    def _inputs(self) -> jax.Array:
        return jnp.maximum(jnp.sum(self.span > 0), 1)

    def _warped(self, points: Array) -> jax.Array:
        """About −½ to ½."""
        factor = (self.span > 0) / jnp.where(self.span > 0, self.span, 1.0)
        return warp(self.params["warps"][None, :], (points - self.lower[None, :]) * factor[None, :]) - 0.5


def padded_width(inputs: int) -> int:
    """Inputs are padded to a few widths, so that they compile rarely."""
    return -(-inputs // 4) * 4


def _symmetric(kernel: Callable[[Array, Array], jax.Array], points: Array, tile: int) -> jax.Array:
    """The Gram matrix from the tiles on and above its diagonal."""
    blocks = jnp.reshape(points, (-1, tile, points.shape[1]))
    rows, columns = np.triu_indices(len(blocks))
    upper = jax.lax.map(lambda pair: kernel(*pair), (blocks[rows], blocks[columns]))
    tiles = jnp.zeros((len(blocks), len(blocks), tile, tile), upper.dtype)
    tiles = tiles.at[columns, rows].set(upper.swapaxes(1, 2)).at[rows, columns].set(upper)
    return tiles.swapaxes(1, 2).reshape(len(points), len(points))


def _matern(r: jax.Array) -> jax.Array:
    return (1 + r + r**2 / 3) * jnp.exp(-r)


def _root(squares: jax.Array) -> jax.Array:
    """Off 0 by a rounding error, so that a Matérn kernel can be differentiated twice where rows coincide."""
    return jnp.sqrt(squares + jnp.finfo(squares.dtype).eps)
