"""What the joint optimiser needs of a shift term, and the greedy batch that any of them gives."""

from typing import Any, Self

import jax
import jax.numpy as jnp

from jalbounds.ipm.measures import LossShape
from jalbounds.pytrees import Scalar
from jalbounds.queries.sites import Sites, SiteWeights, WeightedRows

FREE = 1e-9
"""The price that stands in for 0 where a gain is divided by it."""


class SoftShift:
    """The shift between the pool and a soft query. Subclasses are pytrees."""

    def survey(self, x: jax.Array, p: jax.Array, sites: Sites) -> tuple[Self, jax.Array, jax.Array]:
        """One pass over the whole pool, to guide its sampling.

        Returns the shift with any scale that it reads off the pool, about how much each row adds to the
        shift now, and how promising each row is as a candidate.
        """
        return self, jnp.ones(len(x)), jnp.ones(len(x))

    def table(self, sample: WeightedRows, sites: Sites) -> Any:
        """Whatever depends on neither the model nor the slots."""
        raise NotImplementedError

    def __call__(
        self,
        table: Any,
        query: SiteWeights,
        loss: LossShape,
        risk: Scalar,
        temperature: Scalar,
        potential: jax.Array | None,
    ) -> tuple[jax.Array, SiteWeights, jax.Array | None]:
        """The shift, the query with any weights that the shift chose, and a warm start for next time."""
        raise NotImplementedError

    def potential(self, sites: Sites, slots: int) -> jax.Array | None:
        """The first warm start, for a shift that runs a solver."""
        return None

    def gains(self, table: Any, loss: LossShape) -> jax.Array:
        """How much of the shift each candidate would remove as the next site."""
        raise NotImplementedError

    def add(self, table: Any, candidate: jax.Array) -> Any:
        """The table, as far as `gains` reads it, once this candidate is a site."""
        raise NotImplementedError


def greedy(
    shift: SoftShift,
    table: Any,
    loss: LossShape,
    allowed: jax.Array,
    slots: int,
    prices: Scalar = 1.0,
    budget: Scalar = jnp.inf,
) -> tuple[jax.Array, jax.Array]:
    """Candidates in order of gain for their price, and their gains; -1 once none is left or affordable."""
    prices = jnp.broadcast_to(prices, allowed.shape)

    def pick(carry: tuple[Any, jax.Array, jax.Array], _: None) -> tuple[tuple, tuple]:
        table, free, left = carry
        gains, open_ = shift.gains(table, loss), free & (prices <= left)
        best = jnp.where(open_, gains / jnp.maximum(prices, FREE), -jnp.inf).argmax()
        found = open_.any()
        carry = (shift.add(table, best), free.at[best].set(False) & found, left - prices[best])
        return carry, (jnp.where(found, best, -1), jnp.where(found, gains[best], 0.0))

    return jax.lax.scan(pick, (table, allowed, jnp.asarray(budget, float)), length=slots)[1]
