"""The kernel's parameters `θ` descend the local bound. More labels get more steps.

The shift is left out, since its gradient would make the model sure of itself.
"""

import functools

import jax
import jax.numpy as jnp
import optax

from jalbounds.core.bounds.local import label_loss
from jalbounds.core.models.kernel import LearnerKernel
from jalbounds.core.models.posterior import Observed
from jalbounds.core.numerics import map_blocks, matmul, rows_of, top_rows
from jalbounds.core.optimize.descent import State, init, settle, step
from jalbounds.core.pytrees import Array, Params, Scalar
from jalbounds.core.queries.kinds import NoQuery
from jalbounds.core.staging import repeat, stage
from jalbounds.core.terms.terms import Terms

BATCH = 512
_STEPS, _RATE = 12, 0.5
_MOST_TURNS, _LABELS_A_TURN, _RATE_IN_BATCHES = 16, 384, 0.3


def descend(kernel: LearnerKernel, seen: Observed) -> Params:
    """The parameters that these few labels support."""

    def objective(params: Params, chances: None, key: jax.Array) -> Terms:
        return Terms(label_loss(kernel.with_params(params), seen), 0.0, 0.0, 0.0)

    found = settle(objective, kernel.params, NoQuery(), _adam(_RATE, _STEPS), _STEPS)
    return _if_labels_differ(found.params, kernel, seen)


def descend_in_batches(key: jax.Array, kernel: LearnerKernel, x: Array, seen: Observed) -> Params:
    """As `descend`, for many labels, whose rows are `x`."""
    turns, start = min(len(x) // _LABELS_A_TURN, _MOST_TURNS), _start(key, kernel)
    found = repeat(
        "Fitting the kernel's scales", turns, lambda now: _turn(now, kernel, x, seen, turns), start
    )
    return found[0].params


@stage(quick=True)
def _start(key: jax.Array, kernel: LearnerKernel) -> tuple[State, jax.Array]:
    return init(key, kernel.params, NoQuery(), _adam(0.0, 1)), jax.random.key_data(key)


@stage()
def _turn(
    now: tuple[State, jax.Array], kernel: LearnerKernel, x: Array, seen: Observed, turns: Scalar
) -> tuple[State, jax.Array]:
    """A step on each of some batches, of which two in three are the neighbours of one row.

    Only those show what the labels do at the short distances that so many of them can resolve.
    """
    state, (key, next_key) = now[0], jax.random.split(jax.random.wrap_key_data(now[1]))
    places = map_blocks(jax.lax.stop_gradient(kernel.with_params(state.params)).coordinates, x)
    draws = jax.random.uniform(key, (_STEPS, len(x))) + seen.real[None, :]
    near = matmul(places[draws.argmax(axis=1)], places.T) - jnp.sum(places**2, axis=1)[None, :] / 2
    is_local = (jnp.arange(_STEPS) % 3 > 0)[:, None]
    batches = top_rows(jnp.where(seen.real[None, :], jnp.where(is_local, near, draws), -jnp.inf), BATCH)
    optimizer = _adam(_RATE_IN_BATCHES, turns * _STEPS)
    prior_share = BATCH / jnp.maximum(seen.real.sum(), BATCH)

    def objective(params: Params, chances: None, key: jax.Array, rows: jax.Array) -> Terms:
        batch = Observed(*rows_of((seen.points, seen.real, seen.targets), rows), seen.free_outputs)
        return Terms(label_loss(kernel.with_params(params), batch, prior_share), 0.0, 0.0, 0.0)

    def one_step(state: State, rows: jax.Array) -> tuple[State, None]:
        return step(key, state, objective, NoQuery(), optimizer, batch=rows)[0], None

    state = jax.lax.scan(one_step, state, batches)[0]
    params = _if_labels_differ(state.params, kernel, seen)
    return State(params, state.logits, state.optimizer_state), jax.random.key_data(next_key)


def _adam(rate: float, steps: Scalar) -> optax.GradientTransformation:
    """A step at which the factorisation fails is skipped. `eps_root` keeps it differentiable at 0."""
    adam = optax.adam(lambda done: rate * (1 - done / steps), b1=0.7, b2=0.9, eps_root=1e-10)
    return optax.chain(optax.zero_nans(), adam)


def _if_labels_differ(params: Params, kernel: LearnerKernel, seen: Observed) -> Params:
    """Labels that are all alike say nothing of the kernel."""
    return jax.tree.map(functools.partial(jnp.where, seen.targets.any()), params, kernel.params)
