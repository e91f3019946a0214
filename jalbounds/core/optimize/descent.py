"""One optimiser over any bound: its gradient moves a model and a soft query together."""

import dataclasses
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree

from jalbounds.core.optimize.quasi_newton import quasi_newton
from jalbounds.core.pytrees import Params, Scalar, Tree, pytree
from jalbounds.core.queries.kinds import Query
from jalbounds.core.terms.terms import Terms

Objective = Callable[..., Terms]
"""From the model's parameters, what the soft query gives, a key and any minibatch, to the four terms."""


@pytree
class State:
    """The model, the soft query's logits, and the optax optimiser's state."""

    params: Params
    logits: Tree
    optimizer_state: optax.OptState


_State = TypeVar("_State", bound=State)


def init(
    key: jax.Array,
    params: Params,
    query: Query,
    optimizer: optax.GradientTransformation,
    *,
    logits: Tree = None,
) -> State:
    """The state from which `step` descends.

    Args:
        key: for the query's random start, unless `logits` gives one.
        params: the model's, as any pytree.
        query: the kind of soft query: `Chances`, `RowChances`, `Slots`, `Softmax` or your own `Query`.
        optimizer: any optax optimiser. It sees the pytree `{"params": params, "query": logits}`.
    Returns: a `State`. Nothing is checked, so nothing is raised.

    >>> import jalbounds as jb
    >>> init(jax.random.key(0), 0.0, jb.Slots(jnp.ones(5, bool), 2), optax.sgd(0.1)).logits.shape
    (2, 5)
    """
    logits = query.init(key) if logits is None else logits
    return State(params, logits, optimizer.init({"params": params, "query": logits}))


def step(
    key: jax.Array,
    state: _State,
    objective: Objective,
    query: Query,
    optimizer: optax.GradientTransformation,
    *,
    project: Callable[[Params], Params] = lambda params: params,
    batch: Tree = None,
) -> tuple[_State, Terms]:
    """One update of the model and the query, which descends `objective(params, query(logits), key).total`.

    Args:
        key, objective: the objective is any such function that returns `Terms`, or a `Bound`.
        state, query, optimizer: as in `init`.
        project: keeps the parameters in a class, as `setting.project` does.
        batch: a minibatch, as any pytree. If there is one, it is the objective's fourth argument.
    Returns: the next state, and what the objective returned before the update.
    Raises: TypeError if the objective returns no `Terms`.

    >>> import jalbounds as jb
    >>> key, query, sgd = jax.random.key(0), jb.Softmax(jnp.ones(2, bool), 1), optax.sgd(0.25)
    >>> objective = lambda w, pi, key: Terms(risk=(w - 1) ** 2, shift=pi[0, 0], complexity=0, confidence=0)
    >>> float(step(key, init(key, 0.0, query, sgd), objective, query, sgd)[0].params)
    0.5
    """

    def total(variables: dict[str, Tree]) -> tuple[Scalar, Terms]:
        soft = query.in_descent(variables["query"])
        terms = objective(variables["params"], soft, key, *(() if batch is None else (batch,)))
        if not isinstance(terms, Terms):
            raise TypeError(f"the objective must return jalbounds.Terms, got {type(terms).__name__}")
        return terms.total + jax.lax.stop_gradient(jnp.abs(terms.total)) * query.waste(soft), terms

    variables = {"params": state.params, "query": state.logits}
    (value, terms), gradient = jax.value_and_grad(total, has_aux=True)(variables)
    gradient["params"] = _gradient_mapping(project, state.params, gradient["params"])
    updates, optimizer_state = optax.with_extra_args_support(optimizer).update(
        gradient, state.optimizer_state, variables, value=value, grad=gradient, value_fn=lambda v: total(v)[0]
    )
    moved = optax.apply_updates(variables, updates)
    params, logits = project(moved["params"]), moved["query"]
    return dataclasses.replace(state, params=params, logits=logits, optimizer_state=optimizer_state), terms


def settle(
    objective: Objective, params: Params, query: Query, optimizer: optax.GradientTransformation, steps: int
) -> State:
    """`init`, and then so many steps in one compiled loop, for an objective in which nothing is random."""
    key = jax.random.key(0)
    state = init(key, jax.tree.map(jnp.asarray, params), query, optimizer)
    return jax.lax.fori_loop(0, steps, lambda _, now: step(key, now, objective, query, optimizer)[0], state)


def converge(
    objective: Objective,
    params: Params,
    query: Query,
    steps: Scalar,
    least_gain: Scalar,
    *,
    logits: Tree = None,
) -> State:
    """As `settle`, by L-BFGS, until the last few steps gain less than `least_gain` on average."""
    key, optimizer = jax.random.key(0), quasi_newton()

    def descend(carry: tuple) -> tuple:
        state, done, gain = carry
        moved = step(key, state, objective, query, optimizer)[0]
        gained = jnp.fmin(state.optimizer_state.value - moved.optimizer_state.value, 100 * least_gain)
        return moved, done + 1, 0.7 * gain + 0.3 * gained

    state = init(key, jax.tree.map(jnp.asarray, params), query, optimizer, logits=logits)
    start = state, 0, jnp.asarray(100 * least_gain, float)
    state = jax.lax.while_loop(lambda carry: (carry[1] < steps) & (carry[2] > least_gain), descend, start)[0]
    lowest = ravel_pytree({"params": state.params, "query": state.logits})[1](state.optimizer_state.point)
    return State(lowest["params"], lowest["query"], state.optimizer_state)


def _gradient_mapping(project: Callable[[Params], Params], params: Params, gradient: Params) -> Params:
    """`params − project(params − gradient)`: the gradient without the part that pushes out of the class.

    It vanishes at a constrained minimum. Given the plain gradient, an optimiser that rescales each
    entry, such as Adam, would settle at the wrong point of the boundary.
    """
    moved = jax.tree.map(jnp.subtract, params, gradient)
    return jax.tree.map(lambda slope, free, held: slope + (free - held), gradient, moved, project(moved))
