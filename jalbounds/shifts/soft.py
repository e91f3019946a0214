"""What the joint optimiser needs of a shift term, and the greedy batch that any of them gives."""

from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from jalbounds.ipm.measures import LossShape
from jalbounds.pytrees import Scalar, Tree
from jalbounds.queries.sampling import WeightedRows
from jalbounds.queries.sites import Sites, SiteWeights

FREE = 1e-9
"""The price that stands in for 0 where a gain is divided by it."""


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

    def survey(self, x: jax.Array, p: jax.Array, sites: Sites) -> tuple[Self, jax.Array, jax.Array]:
        """One pass over the whole pool, to guide its sampling.

        Returns the shift with any scale that it reads off the pool, about how much each row adds to the
        shift now, and how promising each row is as a candidate.
        """
        return self, jnp.ones(len(x)), jnp.ones(len(x))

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


def greedy(
    shift: SoftShift,
    table: Tree,
    loss: LossShape,
    allowed: jax.Array,
    slots: int,
    prices: Scalar = 1.0,
    budget: Scalar = jnp.inf,
) -> tuple[jax.Array, jax.Array]:
    """Candidates in order of gain for their price, and their gains; -1 once none is left or affordable."""
    prices = jnp.broadcast_to(prices, allowed.shape)

    def pick(carry: tuple[Tree, jax.Array, jax.Array], _: None) -> tuple[tuple, tuple]:
        table, free, left = carry
        gains, open_ = shift.gains(table, loss), free & (prices <= left)
        best = jnp.where(open_, gains / jnp.maximum(prices, FREE), -jnp.inf).argmax()
        found = open_.any()
        carry = (shift.add(table, best), free.at[best].set(False) & found, left - prices[best])
        return carry, (jnp.where(found, best, -1), jnp.where(found, gains[best], 0.0))

    return jax.lax.scan(pick, (table, allowed, jnp.asarray(budget, float)), length=slots)[1]
