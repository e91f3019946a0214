"""The shift term between the pool and a soft query, as the joint optimiser takes it."""

from typing import ClassVar, Self

import jax
import jax.numpy as jnp

from jalbounds.core.ipm.measures import LossShape, Measure
from jalbounds.core.pytrees import Scalar, Tree, pytree
from jalbounds.core.queries.kinds import Query
from jalbounds.core.queries.sampling import WeightedRows
from jalbounds.core.queries.sites import Sites, SiteWeights

Shifted = tuple[Scalar, SiteWeights, Tree]
"""The shift, the sites' weights (which a shift may choose itself), and its solver's next warm start."""


class SoftShift:
    """The base of a shift for `joint`. A subclass is a pytree, and defines at least `__call__`."""

    needs_whole_pool: ClassVar[bool] = True
    """If not, a weighted sample of the pool's rows gives an estimate of the shift."""

    def check(self, rows: int | None) -> None:
        """Refuse bad fields, for a pool of so many `rows` if that is known."""

    def importance(self, x: jax.Array, sites: Sites) -> jax.Array:
        """About how much each row adds to the shift now. The pool is sampled in proportion to it."""
        return jnp.ones(len(x))

    def table(self, sample: WeightedRows, sites: Sites) -> Tree:
        """Whatever depends on neither the model nor the query, and so is computed once for many steps."""
        return sample, sites

    def initial_logits(self, key: jax.Array, query: Query) -> Tree:
        return query.init(key)

    def initial_potential(self, weights: SiteWeights) -> Tree:
        """The first warm start, for a shift that runs a solver."""
        return None

    def unsmoothed(self) -> Self:
        """The shift to evaluate a finished batch with, which needs no gradient."""
        return self

    def __call__(
        self, table: Tree, weights: SiteWeights, loss: LossShape, risk: Scalar, potential: Tree
    ) -> Shifted:
        raise NotImplementedError


@pytree
class Measured(SoftShift):
    """Any `Measure`, between the whole pool and the sites' weights."""

    measure: Measure

    def __call__(
        self, table: Tree, weights: SiteWeights, loss: LossShape, risk: Scalar, potential: None
    ) -> Shifted:
        pool, sites = table
        q = jnp.zeros(len(pool.x)).at[sites.rows].add(weights.labelled)
        if weights.shared or self.measure.geometric:
            q = q.at[sites.candidates].add(weights.candidates)
        else:
            # The mean of the slots would reward spreading them. With no geometry all batches tie, so use any.
            q = q.at[jnp.flatnonzero(q == 0, size=len(weights.slots))].add(weights.slots)
        return self.measure.shift(pool.x, pool.weights, q, loss, risk), weights, None
