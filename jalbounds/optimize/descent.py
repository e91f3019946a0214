"""The joint objective `J`, one gradient step on it, and rounding. No input is checked here."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import optax

from jalbounds.bounds.objectives import Objective
from jalbounds.certify.certificate import Bound
from jalbounds.models.training import gradient_mapping
from jalbounds.optimize.state import JointState
from jalbounds.pytrees import Params, Scalar, pytree, static
from jalbounds.queries.sites import Sites, SiteWeights, WeightedRows, distinct_choices
from jalbounds.shifts.soft import SoftShift
from jalbounds.transport.blocks import split

_ASSUMPTIONS = (
    "not proved: this is the objective J, and the query is steered by the model and the labels",
    "an unlabelled row counts with its worst loss over labels",
)
_HARD = 1e-4  # The temperature at which a finished batch is priced.


@pytree
class Engine:
    """The parts of `J`, and the optimiser."""

    objective: Objective
    shift: SoftShift
    temperature: Scalar
    optimizer: optax.GradientTransformation = static()

    def terms(
        self, state: JointState, query: SiteWeights, sites: Sites, table: Any
    ) -> tuple[Bound, jax.Array | None]:
        """`J`, and the solver's next warm start."""
        shape = self.objective.shape(state.params, sites)
        risk = self._risk(state.params, query, sites)
        shift, query, potential = self.shift(table, query, shape, risk, self.temperature, state.potential)
        key = jax.random.fold_in(state.key, state.steps + 2)
        return self._bound(state.params, query, sites, shift, key), potential

    def step(self, state: JointState, sites: Sites, table: Any) -> tuple[JointState, Bound]:
        """One update of the model and the query. The bound is `J` before it."""

        def total(variables: dict[str, Any]) -> tuple[jax.Array, Any]:
            trial = state.with_variables(variables)
            query = trial.query(sites)
            bound, potential = self.terms(trial, query, sites, table)
            # Two slots on one row waste a label, so a collision costs a slot's share of the objective.
            collisions = (jnp.sum(query.pi.sum(0) ** 2) - jnp.sum(query.pi**2)) / 2 * (len(state.logits) > 1)
            price = jax.lax.stop_gradient(bound.total * query.slots.max())
            return bound.total + price * collisions, (bound, potential)

        (value, (bound, potential)), gradient = jax.value_and_grad(total, has_aux=True)(state.variables)
        gradient["params"] = gradient_mapping(self.objective.project, state.params, gradient["params"])
        updates, optimizer_state = optax.with_extra_args_support(self.optimizer).update(
            gradient,
            state.optimizer_state,
            state.variables,
            value=value,
            grad=gradient,
            value_fn=lambda variables: total(variables)[0],
        )
        moved = state.with_variables(optax.apply_updates(state.variables, updates))
        return dataclasses.replace(
            moved,
            params=self.objective.project(moved.params),
            optimizer_state=optimizer_state,
            potential=potential,
            steps=state.steps + 1,
        ), bound

    def run(self, state: JointState, sites: Sites, table: Any, steps: int) -> tuple[JointState, Bound]:
        """Several steps, and `J` before each."""
        return jax.lax.scan(lambda state, _: self.step(state, sites, table), state, length=steps)

    def round(
        self, state: JointState, sites: Sites, table: Any, pool: WeightedRows
    ) -> tuple[jax.Array, Bound]:
        """Distinct candidates, with -1 for an empty slot, and their `J` on `pool`.

        It is the best of each slot's cheapest candidate under the current plan, each slot's likeliest,
        and a greedy start. The plain softmax is drawn from instead, without replacement.
        """
        query = state.query(sites)
        allowed = jnp.broadcast_to(state.allowed, query.pi.shape)
        if len(state.logits) < state.batch_size:
            costs = -(state.logits + jax.random.gumbel(jax.random.fold_in(state.key, 1), query.pi.shape))[
                None
            ]
        else:
            under_plan = jax.grad(
                lambda pi: self.terms(state, dataclasses.replace(query, pi=pi), sites, table)[0].total
            )(query.pi)
            costs = jnp.stack([under_plan, -state.logits])
        batches = jax.vmap(distinct_choices, (0, None))(costs, allowed)
        if state.start is not None:
            batches = jnp.concatenate([state.start[None], batches])
        bounds = self.price(state, sites, pool, batches)
        filled = jnp.sum(batches >= 0, axis=1)
        best = jnp.where(filled == filled.max(), jnp.nan_to_num(bounds.total, nan=jnp.inf), jnp.inf).argmin()
        return jax.tree.map(lambda leaf: leaf[best], (batches, bounds))

    def price(self, state: JointState, sites: Sites, pool: WeightedRows, batches: jax.Array) -> Bound:
        """`J` on `pool` for each row of `batches`, which holds candidates or -1.

        Each block of the pool is moved to the sites alone; together the blocks' plans are one plan.
        """
        held = batches.ravel()
        sites = dataclasses.replace(
            sites, candidates=sites.candidates[held], candidate_x=sites.candidate_x[held]
        )
        pis = jnp.diag(held >= 0).astype(float).reshape(*batches.shape, -1)
        queries = jax.vmap(lambda pi: state.query(sites, pi))(pis)
        shape = self.objective.shape(state.params, sites)

        def on_block(block: WeightedRows) -> tuple[jax.Array, ...]:
            table, mass = self.shift.table(block, sites), block.weights.sum()

            def for_batch(query: SiteWeights) -> tuple[jax.Array, ...]:
                risk = self._risk(state.params, query, sites)
                shift, query, _ = self.shift(table, query, shape, risk, _HARD, None)
                return shift, mass * query.labelled, mass * query.slots

            return jax.lax.map(for_batch, queries)

        blocks = jax.lax.map(on_block, split(pool, len(state.sample_rows)))
        shifts, labelled, slots = (part.sum(0) for part in blocks)
        # The same signs at every step of a run, so that its batches can be compared.
        key = jax.random.fold_in(state.key, 0)
        return jax.vmap(lambda query, shift: self._bound(state.params, query, sites, shift, key))(
            SiteWeights(labelled, slots, pis), shifts
        )

    def _risk(self, params: Params, query: SiteWeights, sites: Sites) -> jax.Array:
        seen, unseen = self.objective.losses(params, sites)
        return jnp.sum(query.labelled * seen) + jnp.sum(query.candidates * unseen)

    def _bound(
        self, params: Params, query: SiteWeights, sites: Sites, shift: jax.Array, key: jax.Array
    ) -> Bound:
        risk = self._risk(params, query, sites)
        complexity, confidence = self.objective.penalties(params, sites, query, risk, key)
        trivial = jnp.asarray(self.objective.shape(params, sites).range, float)
        return Bound(risk, shift, complexity, confidence, trivial=trivial, assumptions=_ASSUMPTIONS)
