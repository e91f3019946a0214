"""The learner's kernel: a weighted sum of simple kernels, with a scale for each feature."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from jalbounds.core.numerics import matmul
from jalbounds.core.pytrees import Array, Scalar, pytree

PARTS = ("constant", "linear", "smooth", "rough", "additive", "steps", "graph", "clusters", "noise")
_SMOOTH, _ROUGH, _STEPS = 0.5, 3.0, 0.5
"""What each of these parts multiplies a squared distance by."""
_DEGREES_OF_FREEDOM = 3.0

# The prior's centre for each of PARTS, and its widths for the log weights and for the log scales.
_FOR_CLASSES = (0.5, 0.3, 0.5, 0.3, 0.1, 0.1, 0.5, 1.0, 0.1), 2.0, 0.5
_FOR_QUANTITIES = (1.0, 0.3, 0.5, 0.1, 0.1, 0.1, 0.0, 0.0, 0.05), 0.5, 0.7
WIDE = 128
"""More features are usually an embedding. There, picked labels mislead the weights, so they stay put."""
_WIDE_SPREAD = 0.03


@pytree
class Points:
    """Rows as the kernel sees them. A kind of feature that is not used has no columns."""

    columns: Array
    """`(rows, features)`, each of variance about 1."""
    ramps: Array
    """`(rows, features, ramps)`: each rises from one quantile of its feature to the next."""
    graph: Array
    """`(rows, vectors)`: the row's place in the pool's neighbour graph."""
    clusters: Array
    """The same from only the smoothest vectors, which hardly change within a cluster."""

    @classmethod
    def plain(cls, x: jax.Array) -> "Points":
        return cls(x, jnp.zeros((*x.shape, 0)), jnp.zeros((len(x), 0)), jnp.zeros((len(x), 0)))

    def __getitem__(self, rows: Array) -> "Points":
        return Points(self.columns[rows], self.ramps[rows], self.graph[rows], self.clusters[rows])


@pytree
class Mixture:
    """The kernel at the parameters `θ`, and the prior on them. `θ` is 0 at the prior's centre."""

    params: dict[str, Array]
    """`weights`, a log factor for each of `PARTS`, and `scales`, one for each feature."""
    live: Array
    """False for features that are constant, or only padding."""
    centre: Array
    weight_spread: Scalar
    scale_spread: Scalar
    least_noise: Scalar = 1e-4
    """As a share of the other weights. It keeps a float32 factorisation from failing."""
    stretch: Scalar = 1.0
    """Multiplies the distances of the smooth and the rough part."""

    @classmethod
    def at_prior(cls, live: Array, *, classes: bool) -> "Mixture":
        centre, *spreads = _FOR_CLASSES if classes else _FOR_QUANTITIES
        if classes and len(live) > WIDE:
            spreads[0] = _WIDE_SPREAD
        params: dict[str, Array] = {"weights": np.zeros(len(PARTS)), "scales": np.zeros(len(live))}
        return cls(params, live, np.array(centre), *spreads)

    def narrowed(self, radius: float) -> "Mixture":
        """With only the graph and the smooth part, which reaches about this far."""
        centre = np.array([{"smooth": 1.0, "graph": 0.3, "noise": 0.1}.get(part, 0.0) for part in PARTS])
        return dataclasses.replace(self, centre=centre, stretch=1 / radius)

    def nearby(self) -> "Mixture":
        """With half the reach, and without the parts that a label teaches for rows far from it."""
        far = np.isin(PARTS, ("constant", "linear", "additive", "steps"))
        return dataclasses.replace(self, centre=np.where(far, 0.0, self.centre), stretch=2 * self.stretch)

    @property
    def weights(self) -> dict[str, jax.Array]:
        return dict(zip(PARTS, self.centre * jnp.exp(self.params["weights"]), strict=True))

    @property
    def noise(self) -> jax.Array:
        """`σ²`."""
        return self.weights["noise"] + self.least_noise * sum(self.weights.values())

    @property
    def shares(self) -> jax.Array:
        """Each feature's share of a squared distance. They sum to 1, so only their ratios are learned."""
        return jax.nn.softmax(jnp.where(self.live, 2 * self.params["scales"], -60.0))

    @property
    def penalty(self) -> jax.Array:
        """The prior's negative log density: normal weights, and Student's t, so that a few scales get far."""
        scales = jnp.log1p((self.params["scales"] / self.scale_spread) ** 2 / _DEGREES_OF_FREEDOM).sum()
        weights = jnp.sum((self.params["weights"] / self.weight_spread) ** 2)
        return (weights + (_DEGREES_OF_FREEDOM + 1) * scales) / 2

    def __call__(self, left: Points, right: Points) -> jax.Array:
        """The kernel between two sets of rows, without the noise."""
        products, squares = [], []
        for one, other in zip(self._scaled(left), self._scaled(right), strict=True):
            products.append(matmul(one, other.T))
            squares.append(jnp.sum(one**2, 1)[:, None] + jnp.sum(other**2, 1)[None, :] - 2 * products[-1])
        return self._mix(products, jnp.maximum(squares[0], 0.0), jnp.maximum(squares[1], 0.0))

    def diagonal(self, points: Points) -> jax.Array:
        """The kernel between each row and itself."""
        return self._mix([jnp.sum(features**2, 1) for features in self._scaled(points)], 0.0, 0.0)

    def _scaled(self, points: Points) -> tuple[Array, ...]:
        scales, (rows, features, each) = jnp.sqrt(self.shares), points.ramps.shape
        ramps = (scales[None, :, None] * points.ramps).reshape(rows, features * each)
        return scales[None, :] * points.columns, ramps, points.graph, points.clusters

    def _mix(self, products: list[jax.Array], apart: Scalar, ramps_apart: Scalar) -> jax.Array:
        """From the inner products of each kind of feature, and the squared distances of the first two."""
        w, distance = self.weights, self.stretch * jnp.sqrt(apart + 1e-12)
        names = "linear", "additive", "graph", "clusters"
        flat = w["constant"] + sum(w[name] * product for name, product in zip(names, products, strict=True))
        curved = w["smooth"] * _matern(_SMOOTH**0.5 * distance) + w["rough"] * _matern(_ROUGH**0.5 * distance)
        return flat + curved + w["steps"] * jnp.exp(-_STEPS * ramps_apart)


def _matern(distance: jax.Array) -> jax.Array:
    return (1 + 3**0.5 * distance) * jnp.exp(-(3**0.5) * distance)
