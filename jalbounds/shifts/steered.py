"""The transport shift that picks rows for a classifier. A model steers it, by guessing λ for each row."""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp

from jalbounds.pytrees import Scalar, pytree
from jalbounds.queries.sampling import WeightedRows
from jalbounds.queries.sites import Sites
from jalbounds.shifts.transport import CostTable, Transport
from jalbounds.transport.distances import distances


@pytree
class Steered(Transport):
    """Row `i` pays `λ_i²·(1 − exp(−d²/u²))` to its cheapest site, and a new site saves a share `λ_j` of that.

    `smoothness` holds the guesses `λ`, from 0 to 1. The cost levels off as the repaired cost does at the
    loss's range, but smoothly; `u` is the mean distance to the nearest labelled row. The share says that
    a label which the model already foresees teaches little about its neighbours.
    """

    reach: Scalar = 1.0
    """`u`, which `survey` sets."""

    def costs(self, x: jax.Array, sites: jax.Array) -> jax.Array:
        return distances(x, sites, quick=True)

    def survey(self, x: jax.Array, p: jax.Array, sites: Sites) -> tuple[Self, jax.Array, jax.Array]:
        distance, weights = super().survey(x, p, sites)[1], p * self.smoothness
        reach = jnp.sum(weights * distance) / weights.sum()
        scaled = dataclasses.replace(self, reach=jnp.where(reach > 0, reach, 1.0))
        importance = self.smoothness**2 * scaled._level_off(distance)
        return scaled, importance, self.smoothness * importance

    def table(self, sample: WeightedRows, sites: Sites) -> CostTable:
        table = super().table(sample, sites)
        cheapest = self._level_off(table.cheapest)
        saved = jnp.maximum(cheapest[:, None] - self._level_off(table.to_candidates), 0.0)
        costs = cheapest[:, None] - self.smoothness[sites.candidates][None, :] * saved
        squared = table.smoothness**2
        return dataclasses.replace(table, smoothness=squared, cheapest=cheapest, to_candidates=costs)

    def _level_off(self, distance: jax.Array) -> jax.Array:
        return -jnp.expm1(-((distance / self.reach) ** 2))
