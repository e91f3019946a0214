"""The labelled rows, checked and gathered so that nothing of size pool × pool is built."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jalbounds.certify.premises import Premise, unproved
from jalbounds.checks import Flag, as_array, check_length, check_weights, is_concrete, namespace, require
from jalbounds.numerics import as_float, support
from jalbounds.pytrees import pytree


@pytree
class Labelled:
    """The labelled rows, padded to a size that compiles rarely."""

    sites: Any
    """Positions in the pool."""
    counts: Any
    """How often each was drawn; 0 for padding."""
    y: Any

    @property
    def real(self) -> Any:
        return self.counts > 0

    def on_pool(self, weights: Any, rows: int) -> Any:
        """Weights on the sites as weights on the pool. Concrete ones stay concrete inside a trace."""
        if namespace(self.sites, weights) is np:
            return np.bincount(self.sites, np.asarray(weights), rows)
        return jnp.zeros(rows).at[self.sites].add(weights)


def gather(y: Any, labelled: Any, counts: Any = None) -> tuple[Labelled, Flag]:
    """The sample behind the mask `labelled`, and whether it is a valid one."""
    y, labelled = as_array(y), as_array(labelled)
    valid = require(labelled.any(), "no row is labelled")
    sites, real = support(labelled)
    drawn = real * 1.0
    if counts is not None:
        counts = as_array(counts)
        valid &= check_weights("counts", counts, len(labelled))
        valid &= require((counts == counts // 1).all(), "counts must be whole numbers")
        valid &= require(
            ((counts > 0) == labelled).all(), "counts must be positive on the labelled rows and 0 elsewhere"
        )
        drawn = drawn * take(counts, sites)
    return Labelled(sites, drawn, namespace(y, sites).where(real, take(y, sites), 0.0)), valid


def take(values: Any, positions: Any) -> Any:
    """`values[positions]`, in NumPy if both are concrete."""
    return namespace(values, positions).asarray(values)[positions]


def repeats_premises(q: Any, *, counted: bool) -> list[Premise]:
    """A mask forgets repeats. That is harmless only for a uniform draw: its distinct rows are uniform too."""
    if counted or q is None or (is_concrete(q) and np.ptp(q) == 0):
        return []
    return [unproved("rows drawn from a q that is not uniform need their counts")]


def check_smoothness(smoothness: Any, rows: int) -> Flag:
    """λ is one number or one for each row, from 0 to infinity."""
    smoothness = as_array(smoothness)
    if smoothness.ndim:
        check_length("label_smoothness", smoothness, rows)
    return require((smoothness >= 0).all(), "label_smoothness must not be negative or NaN")


def rounding(features: int) -> jax.Array:
    """The relative error allowed for in a mean of losses, each from products of this many features."""
    return jnp.finfo(as_float(0).dtype).eps * as_float(64 + features)
