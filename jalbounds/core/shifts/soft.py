"""What the joint optimiser needs of a shift term, and the greedy batch that any of them gives."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jalbounds.core.ipm.measures import LossShape
from jalbounds.core.pytrees import Scalar, Tree
from jalbounds.core.queries.sampling import WeightedRows
from jalbounds.core.queries.sites import Sites, SiteWeights

Moved = tuple[Scalar, SiteWeights, Tree]
"""The shift, the sites' weights (which a shift may choose itself), and what to remember."""
Move = Callable[[SiteWeights, LossShape, Scalar], Moved]
"""A `SoftShift` that has been given its table and start."""


class Start(NamedTuple):
    """How a transport solver begins: how much it smooths, and from which potential."""

    temperature: Scalar
    potential: jax.Array | None = None


class SoftShift:
    """The shift between the pool and a soft query. Subclasses are pytrees."""

    def survey(self, x: jax.Array, p: jax.Array, sites: Sites) -> jax.Array:
        """About how much each row adds to the shift now. It guides the sampling of the pool."""
        return jnp.ones(len(x))

    def table(self, sample: WeightedRows, sites: Sites) -> Tree:
        """Whatever depends on neither the model nor the slots."""
        raise NotImplementedError

    def __call__(
        self, table: Tree, start: Start, weights: SiteWeights, loss: LossShape, risk: Scalar
    ) -> Moved:
        raise NotImplementedError

    def potential(self, sites: Sites, slots: int) -> jax.Array | None:
        """The first warm start, for a shift that runs a solver."""
        return None

    def gains(self, table: Tree, loss: LossShape) -> jax.Array:
        """How much of the shift each candidate would remove as the next site."""
        raise NotImplementedError

    def add(self, table: Tree, candidate: jax.Array) -> Tree:
        """The table, as far as `gains` reads it, once this candidate is a site."""
        raise NotImplementedError


def greedy(shift: SoftShift, table: Tree, loss: LossShape, allowed: jax.Array, slots: int) -> jax.Array:
    """Candidates in order of their gain; -1 once none is left."""

    def pick(carry: tuple[Tree, jax.Array], _: None) -> tuple[tuple, jax.Array]:
        table, free = carry
        best = jnp.where(free, shift.gains(table, loss), -jnp.inf).argmax()
        return (shift.add(table, best), free.at[best].set(False)), jnp.where(free.any(), best, -1)

    return jax.lax.scan(pick, (table, allowed), length=slots)[1]
