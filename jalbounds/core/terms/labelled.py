"""The labelled rows, checked and gathered so that nothing of size pool × pool is built."""

import jax.numpy as jnp
import numpy as np

from jalbounds.core.checks import as_array, check_length, check_weights, namespace, require
from jalbounds.core.numerics import support, take
from jalbounds.core.pytrees import Array, ArrayLike, pytree


@pytree
class Labelled:
    """The labelled rows, padded to a size that compiles rarely."""

    sites: Array
    """Positions in the pool. A site is a row that has a label, or is about to get one."""
    counts: Array
    """How often each was drawn; 0 for padding."""
    y: Array

    @property
    def real(self) -> Array:
        return self.counts > 0

    def weights(self, q: Array | None) -> Array:
        """v: what weights on the pool put on the sites, normalised. By default, their counts."""
        v = self.counts if q is None else take(q, self.sites) * self.real
        return v / v.sum()

    def on_pool(self, weights: Array, rows: int) -> Array:
        """Weights on the sites as weights on the pool. Concrete ones stay concrete inside a trace."""
        if namespace(self.sites, weights) is np:
            return np.bincount(self.sites, np.asarray(weights), rows)
        return jnp.zeros(rows).at[self.sites].add(weights)


def checked_labels(y: ArrayLike, labelled: ArrayLike, rows: int) -> tuple[Array, Array]:
    """`y` and `labelled` as arrays, if they hold a number and a boolean for each of so many rows."""
    y, labelled = as_array(y), as_array(labelled)
    require(y.dtype.kind not in "OUS", "y must hold numbers, with NaN where there is no label")
    check_length("y", y, rows)
    check_length("labelled", labelled, rows)
    require(labelled.dtype == bool, f"labelled must be a boolean mask, got dtype {labelled.dtype}")
    return y, labelled


def gather(y: ArrayLike, labelled: ArrayLike, counts: ArrayLike | None = None) -> Labelled:
    """The rows where the mask `labelled` holds."""
    y, labelled = as_array(y), as_array(labelled)
    require(labelled.any(), "no row is labelled")
    sites, real = support(labelled)
    drawn = real * 1.0
    if counts is not None:
        counts = as_array(counts)
        check_weights("counts", counts, len(labelled))
        require((counts == counts // 1).all(), "counts must be whole numbers")
        require(((counts > 0) == labelled).all(), "counts must be positive where labelled, 0 elsewhere")
        drawn = drawn * take(counts, sites)
    return Labelled(sites, drawn, namespace(y, sites).where(real, take(y, sites), 0.0))
