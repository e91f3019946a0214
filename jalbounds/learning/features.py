"""The features on which the default kernel works. They come from the pool's rows, and from no label."""

import jax
import jax.numpy as jnp
import numpy as np

from jalbounds.core.numerics import safe_sqrt, top_rows
from jalbounds.core.ordering import sort_rows
from jalbounds.core.pytrees import Array, Scalar, pytree
from jalbounds.learning.graph import Graph

MOST_ANCHORS = 2048
WIDE = 128
"""More columns are usually an embedding. They get no ramps."""
_RAMPS, _LEVELS = 8, 64
_LONG_TAIL, _SKEWED_WIDTHS = 4.0, (1.0, 0.3, 0.1, 0.03)
"""In mean absolute deviations."""
_FAR_END = 6.0
"""In those of the values that differ from the median."""
_LEAST_LEAD, _LEAD_FOR_NARROWING = 0.1, 0.05
"""In nats for a row."""
_FARTHEST = 10.0


@pytree
class Points:
    """Rows as the default kernel sees them. A kind of feature that is not used has no columns."""

    columns: Array
    """`(rows, features)`, each of variance about 1."""
    ramps: Array
    """`(rows, features, ramps)`: each rises from one quantile of its feature to the next."""
    graph: Array
    """`(rows, vectors)`: the row's place in the pool's neighbour graph."""
    clusters: Array
    """The same from only the smoothest vectors, which hardly change within a cluster."""

    @classmethod
    def plain(cls, x: Array) -> "Points":
        return cls(x, jnp.zeros((*x.shape, 0)), jnp.zeros((len(x), 0)), jnp.zeros((len(x), 0)))


@pytree
class Warp:
    """Compresses heavy tails with arcsinh, and standardises. Columns of one unit keep their ratios."""

    centre: Array
    """The median, or the short end of a skewed column. From there arcsinh is like a logarithm."""
    width: Array
    """Within about this distance of the centre, arcsinh is nearly straight."""
    curved: Scalar
    """1 if arcsinh is applied, and 0 for columns that share a unit."""
    mean: Array
    factor: Array
    """One over the standard deviation, and 0 for a column that is not used."""
    limit: Scalar

    @classmethod
    def fit(
        cls, x: Array, real: Array, quantiles: jax.Array, usable: Array, each_column: Array, tail: float
    ) -> "Warp":
        weights, columns = (real / real.sum())[:, None], jnp.maximum(usable.sum(), 1)
        median = quantiles[_LEVELS // 2]
        deviation = jnp.sum(weights * jnp.abs(x - median[None, :]), axis=0)
        others = jnp.sum(weights * (x != median[None, :]), axis=0)
        centre, width = _most_normal(quantiles, jnp.where(deviation > 0, deviation, 1.0), others, tail)
        centre, width = jnp.where(each_column, centre, median), jnp.where(each_column, width, 1.0)
        bent = _bend(x, centre, width, each_column)
        mean = jnp.sum(weights * bent, axis=0)
        variance = jnp.sum(weights * (bent - mean[None, :]) ** 2, axis=0) * usable
        live = (deviation > 0) & (variance > 0)
        variance = jnp.where(each_column, variance, variance.sum() / columns)
        factor = live * jax.lax.rsqrt(jnp.where(live, variance, 1.0))
        limit = _FARTHEST * jnp.where(each_column, 1.0, columns**0.5)
        return cls(centre, width, jnp.asarray(each_column, float), mean, factor, limit)

    def __call__(self, x: Array) -> jax.Array:
        bent = _bend(x, self.centre, self.width, self.curved > 0)
        return jnp.clip((bent - self.mean[None, :]) * self.factor[None, :], -self.limit, self.limit)


def _most_normal(
    quantiles: jax.Array, deviation: jax.Array, others: jax.Array, tail: float
) -> tuple[jax.Array, jax.Array]:
    """The centre and the width under which each column's quantiles are likeliest to be normal.

    `others` is the share of its values that differ from the median.
    """
    values, median = quantiles[1::2], quantiles[_LEVELS // 2]
    above, below = values[-1] - median, median - values[0]
    factors, is_skewed = np.array([tail, *_SKEWED_WIDTHS]), (np.arange(1 + len(_SKEWED_WIDTHS)) > 0)[:, None]
    centres = jnp.where(
        is_skewed, jnp.where(above > below, quantiles[0], quantiles[-1])[None, :], median[None, :]
    )
    widths = factors[:, None] * deviation[None, :]
    scaled = jax.lax.stop_gradient((values[None] - centres[:, None]) / widths[:, None])
    losses = (
        jnp.log(jnp.arcsinh(scaled).std(axis=1) * factors[:, None]) + jnp.log1p(scaled**2).mean(axis=1) / 2
    )
    # Many equal values at one end would favour ever smaller widths.
    losses += is_skewed * (_LEAST_LEAD + _LEAD_FOR_NARROWING * np.log(tail / factors))[:, None]
    # Many zeros alone make no tail. A logarithm would only enlarge the noise in an image's faint pixels.
    reach = jnp.maximum(quantiles[-1] - median, median - quantiles[0])
    has_tail = (jnp.maximum(above, below) > _LONG_TAIL * deviation) & (reach * others > _FAR_END * deviation)
    best = jnp.where(has_tail, losses.argmin(axis=0), 0)[None, :]
    return jnp.take_along_axis(centres, best, 0)[0], jnp.take_along_axis(widths, best, 0)[0]


def _bend(x: Array, centre: Array, width: Array, curved: Array | bool) -> jax.Array:
    scaled = (x - centre[None, :]) / width[None, :]
    return jnp.where(curved, jnp.arcsinh(scaled), scaled)


@pytree
class FeatureMap:
    """Takes rows to `Points`."""

    warp: Warp
    knots: Array
    """`(features, ramps + 1)`: the quantiles between which the ramps rise."""
    ramp_means: Array
    ramp_sizes: Array
    graph: Graph | None

    @classmethod
    def fit(
        cls,
        key: jax.Array,
        x: Array,
        real: Array,
        usable: Array,
        each_column: Array,
        tail: float,
        graph: bool,
    ) -> "FeatureMap":
        """From the `real` rows and the `usable` columns. Quantiles and graph use only the anchors."""
        anchors, is_anchor = x, real
        if len(x) > MOST_ANCHORS:
            rows = top_rows(jnp.where(real, jax.random.uniform(key, real.shape), -1), MOST_ANCHORS)
            anchors, is_anchor = x[rows], real[rows]
        quantiles = _quantiles(anchors, is_anchor)
        warp = Warp.fit(x, real, quantiles, usable, each_column, tail)
        knots, anchors = (
            warp(quantiles[:: _LEVELS // _RAMPS]).T[:, : 1 + _RAMPS * (x.shape[1] <= WIDE)],
            warp(anchors),
        )
        ramps, where = _ramps(anchors, knots), is_anchor[:, None, None]
        # A column's ramps together vary as much as it does.
        spread = jnp.sqrt(jnp.maximum(ramps.var(axis=0, where=where).sum(axis=1), 1e-12))
        sizes = safe_sqrt(anchors.var(axis=0, where=where[:, 0])) / spread
        means = ramps.mean(axis=0, where=where)
        return cls(warp, knots, means, sizes, Graph.fit(anchors, is_anchor) if graph else None)

    def __call__(self, x: Array) -> Points:
        columns, none = self.warp(x), jnp.zeros((len(x), 0))
        ramps = (_ramps(columns, self.knots) - self.ramp_means[None]) * self.ramp_sizes[None, :, None]
        return Points(columns, ramps, *((none, none) if self.graph is None else self.graph(columns)))


def _quantiles(x: Array, real: Array) -> jax.Array:
    """`(_LEVELS + 1, features)`, from the least of the `real` rows to the greatest."""
    ordered = sort_rows(jnp.where(real[None, :], x.T, jnp.inf)).T
    places = jnp.linspace(0, 1, _LEVELS + 1) * (real.sum() - 1)
    low, high = ordered[jnp.floor(places).astype(int)], ordered[jnp.ceil(places).astype(int)]
    return low + (places % 1)[:, None] * (high - low)


def _ramps(columns: Array, knots: Array) -> jax.Array:
    widths = jnp.diff(knots, axis=1)
    slopes = jnp.where(widths > 1e-5, 1 / jnp.maximum(widths, 1e-5), 0)
    return jnp.clip((columns[:, :, None] - knots[None, :, :-1]) * slopes[None], 0, 1)
