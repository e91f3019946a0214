"""Find groups of points that lie far apart and hold the same weight in both clouds.

No mass needs to cross between such groups. So a crossing may cost a `cap` no less than their widths,
in place of a distance whose rounding would hide the answer. The capped problem costs no more than the
true one. Its plan becomes a true plan if what crosses stays in its group, for at most `cap`, except for
each group's excess of weight, whose cost is bounded by `imbalance`.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jalbounds.core.numerics import heaviest, safe_norm
from jalbounds.core.pytrees import pytree
from jalbounds.core.transport.clouds import Cloud
from jalbounds.core.transport.distances import distances, underflow

_SAMPLE = (np.arange(1, 33) * (5**0.5 - 1) / 2) % 1  # Unrelated to any regular choice of sites.
_WORTH_SPLITTING = 32  # Distances below this many times that to the nearest site do the solver no harm.
_MARGIN = 1.1  # For the rounding of distances and of the cost of the imbalance.


@pytree
class FarGroups:
    """A group is named by the position of the site at its centre. `cap` is 0 if there are no groups."""

    of_rows: jax.Array
    of_sites: jax.Array
    cap: jax.Array
    imbalance: jax.Array


def far_groups(pool: Cloud, sites: Cloud) -> FarGroups:
    """The finest such groups that farthest-first centres give, for `gathered` clouds of total weight 1."""
    x, z = pool.points, sites.points
    remainders = [cloud.remainder for cloud in (pool, sites) if cloud.remainder is not None]
    rounding = underflow(z) + sum(safe_norm(remainder, 1).max() for remainder in remainders)
    nearest = distances(x[(_SAMPLE * len(x)).astype(int)], z).min(1).mean()
    root = heaviest(sites.weights)  # type: ignore[arg-type]

    def to_site(points: jax.Array, site: jax.Array) -> jax.Array:
        return safe_norm(points - z[site][None, :], 1)

    def if_balanced(ids: list[jax.Array], radius: jax.Array, found: FarGroups) -> FarGroups:
        excess, balanced = _excess(pool, sites, ids)
        # Every excess can be moved by way of the root.
        imbalance = _MARGIN * jnp.sum(excess * (to_site(z, root) + radius))
        return optax.tree.where(balanced, FarGroups(ids[0], ids[1], 2 * _MARGIN * radius, imbalance), found)

    def add_centre(carry: tuple) -> tuple:
        centre, separation, to_nearest, ids, found = carry
        to_centre = [to_site(points, centre) for points in (x, z)]
        ids = [jnp.where(to_centre[side] < to_nearest[side], centre, ids[side]) for side in (0, 1)]
        to_nearest = jax.tree.map(jnp.minimum, to_centre, to_nearest)
        radius = jnp.maximum(to_nearest[0].max(), to_nearest[1].max()) + rounding
        # Then `cap` lies between the distances within groups and those between them.
        apart = (separation > 5 * radius) & (centre != root)
        found = jax.lax.cond(apart, if_balanced, lambda *_: found, ids, radius, found)
        return to_nearest[1].argmax(), to_nearest[1].max(), to_nearest, ids, found

    zero, ids = jnp.zeros(()), [jnp.full(len(points), root) for points in (x, z)]
    to_nearest = [jnp.full(len(points), jnp.inf, x.dtype) for points in (x, z)]
    start = root, zero + jnp.inf, to_nearest, ids, FarGroups(ids[0], ids[1], zero, zero)
    return jax.lax.while_loop(lambda carry: carry[1] > _WORTH_SPLITTING * nearest, add_centre, start)[-1]


def _excess(pool: Cloud, sites: Cloud, ids: list[jax.Array]) -> tuple[jax.Array, jax.Array]:
    """An upper bound on how much each group's two weights differ, and whether rounding explains it all."""
    size = len(sites.points)
    (a, a_error, rows), (b, b_error, columns) = map(_weigh, (pool, sites), ids, (size, size))
    difference, error = jnp.abs(a - b), a_error + b_error
    # These products wrap around, but they cannot differ by a whole turn if the weights nearly agree.
    totals = rows.sum(dtype=np.uint32), columns.sum(dtype=np.uint32)
    scale = totals[0].astype(float) * totals[1].astype(float)
    equal = (rows * totals[1] == columns * totals[0]) & (scale > 0) & ((difference + error) * scale < 2.0**31)
    return jnp.where(equal, 0.0, difference + error), (difference <= 2 * error).all()


def _weigh(cloud: Cloud, ids: jax.Array, size: int) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Each group's share of the weight, a bound on that share's error, and the group's count."""
    # Summed as two whole numbers, because the error of a float sum grows with its length.
    precision = jnp.finfo(cloud.points.dtype)
    whole, unit = np.dtype(f"uint{precision.bits}"), 2.0 ** (precision.bits - 2)
    scaled, fine = cloud.weights * unit, unit / 2 ** len(ids).bit_length()  # type: ignore[operator]
    ones = jnp.ones(len(ids))
    parts = scaled, (scaled - jnp.floor(scaled)) * fine, ones, ones if cloud.counts is None else cloud.counts
    sums = jax.ops.segment_sum(jnp.stack([jnp.astype(part, whole) for part in parts], 1), ids, size)
    coarse, rest, members, counts = sums.T
    share = (coarse + rest / fine) / (coarse.sum() + rest.sum() / fine)
    cut_off = 2 * (members + len(ids) * share) / fine / unit
    return share, 6 * precision.eps * share + cut_off, counts.astype(np.uint32)
