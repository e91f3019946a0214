"""The descents of `train_certified`: the prior's mean, the chances and the bet, and the posterior.

The last two descend `weighted_bound`, which is also the certificate. A network takes one step a call: inside
a compiled loop, XLA's convolutions on a CPU are ten times as slow.
"""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import optax

from jalbounds.core.bounds.weighted import PoissonSample, weighted_bound
from jalbounds.core.models.gibbs import gaussian_kl
from jalbounds.core.models.hypothesis import Model
from jalbounds.core.models.network import Network, label_margins
from jalbounds.core.models.noisy import GaussianPrior
from jalbounds.core.optimize.descent import Objective, State, init, settle, step
from jalbounds.core.pytrees import Array, Params, Scalar, Tree, pytree
from jalbounds.core.queries.kinds import NoQuery, Query
from jalbounds.core.queries.rule import RowChances, Rule
from jalbounds.core.terms.terms import Terms

_RULE_STEPS, _RULE_WIDTH = 200, 8
_FOR_RULE = optax.adam(optax.cosine_decay_schedule(0.1, _RULE_STEPS))


@pytree
class Minibatch:
    """The labelled rows of one step."""

    x: jax.Array
    labels: Array
    positions: Array
    """Which of the rows that are being learned each one is."""
    step: int


@pytree
class Training(State):
    """A network in descent. `params` are its weights."""

    statistics: Tree
    loss: jax.Array
    """The sum of the objective over the steps, so that a single NaN shows."""


@pytree
class WithStatistics(Terms):
    """The terms of a step, and the network's state after it."""

    statistics: Tree


def adamw_for(steps: int) -> optax.GradientTransformation:
    """The default optimiser. Only matrices decay, and the rate warms up and then falls as a cosine."""
    rate = optax.warmup_cosine_decay_schedule(0.0, 3e-3, steps // 20, steps)
    return optax.adamw(
        rate, weight_decay=0.2, mask=lambda tree: jax.tree.map(lambda leaf: leaf.ndim > 1, tree)
    )


def jittered(key: jax.Array, x: jax.Array, jitter: Array | None) -> jax.Array:
    """`jitter` is the standard deviation of the noise to add to each value of a row."""
    if jitter is None:
        return x
    noise = jax.random.uniform(key, x.shape, minval=-(3**0.5), maxval=3**0.5)
    return x + (noise * jitter[None]).astype(x.dtype)


@functools.partial(jax.jit, static_argnames="optimizer")
def prior_step(
    key: jax.Array,
    state: Training,
    batch: Minibatch,
    network: Network,
    jitter: Array | None,
    optimizer: optax.GradientTransformation,
) -> tuple[Training, Terms]:
    """Descend the log loss. No bound rests on these rows, so the other terms are 0."""

    def objective(weights: Params, _: None, key: jax.Array) -> Terms:
        noise_key, key = jax.random.split(key)
        current = dataclasses.replace(network, weights=weights, statistics=state.statistics)
        scores, statistics = current.in_training(jittered(noise_key, batch.x, jitter), key)
        losses = optax.softmax_cross_entropy_with_integer_labels(scores, batch.labels)
        return WithStatistics(losses.mean(), 0.0, 0.0, 0.0, statistics)

    return training_step(jax.random.fold_in(key, batch.step), state, objective, NoQuery(), optimizer)


def training_step(
    key: jax.Array,
    state: Training,
    objective: Objective,
    query: Query,
    optimizer: optax.GradientTransformation,
) -> tuple[Training, Terms]:
    """`step`, for an objective that returns `WithStatistics`."""
    moved, terms = step(key, state, objective, query, optimizer)
    assert isinstance(terms, WithStatistics)
    return dataclasses.replace(
        moved, statistics=terms.statistics, loss=state.loss + terms.total
    ), terms.plus()


@functools.partial(jax.jit, static_argnames="learned")
def fit_rule(predicted: jax.Array, rows: Scalar, labels: Scalar, delta: Scalar, learned: bool) -> Rule:
    """The chances and the bet for so many `rows`, whose predicted losses will be like the `predicted`.

    The rule reads only a row's predicted loss, since the expected bound depends on nothing else.
    """
    query = RowChances(_OF_PREDICTED_LOSS if learned else _CONSTANT, predicted, labels / rows)

    def objective(_: None, rule: Rule, key: jax.Array) -> Terms:
        chances, counts = rule(predicted), jnp.full(len(predicted), rows / len(predicted))
        expected = PoissonSample(chances, chances, predicted, counts, rule.bet, predicted.mean())
        return weighted_bound(predicted, expected, 0.0, delta)

    return query(settle(objective, None, query, _FOR_RULE, _RULE_STEPS).logits)


@pytree
class PosteriorProblem:
    """The bound as a function of the posterior's offset from the prior."""

    network: Network
    prior: GaussianPrior
    rows: PoissonSample
    softness: Scalar
    """The margin over which a smooth loss goes from 1 to 0, in place of the 0-1 loss."""
    delta: Scalar

    @property
    def optimizer(self) -> optax.GradientTransformation:
        """The KL term has the curvature `1/Nλ`, so these steps average the minimisers of all minibatches."""
        return optax.sgd(lambda count: self.rows.total_bet / (count + 1))

    def init(self, key: jax.Array) -> State:
        return init(key, self.prior.no_offset, NoQuery(), self.optimizer)

    def objective(self, offset: Params, _: None, key: jax.Array, batch: Minibatch) -> Terms:
        """The bound in one drawn network and one minibatch of the rows asked."""
        scores = self.network.with_weights(self.prior.draw(key, offset)[0]).scores(batch.x)
        losses, asked = jax.nn.sigmoid(-label_margins(scores, batch.labels) / self.softness), self.rows.asked
        in_sample = jnp.flatnonzero(asked, size=len(asked))[batch.positions]
        # The total is linear in the losses, so the minibatch can stand for them all without bias.
        spread = jnp.zeros_like(asked).at[in_sample].add(losses * asked.sum() / len(losses))
        return weighted_bound(spread, self.rows, gaussian_kl(offset), self.delta)


@jax.jit
def posterior_step(key: jax.Array, state: State, batch: Minibatch, problem: PosteriorProblem) -> State:
    """Descend the bound over the posterior's offset."""
    key = jax.random.fold_in(key, batch.step)
    return step(key, state, problem.objective, NoQuery(), problem.optimizer, batch=batch)[0]


def _init_rule(key: jax.Array, features: int) -> Params:
    # It starts near the best chances for a small bet, which grow as the root of the predicted loss.
    bends = jnp.linspace(-7.0, 1.0, _RULE_WIDTH)
    return {"slope": jnp.full((), 0.5, float), "bends": bends, "heights": jnp.zeros(_RULE_WIDTH)}


def _score_rule(params: Params, predicted: jax.Array) -> jax.Array:
    odds = jax.scipy.special.logit(predicted)
    hidden = jnp.tanh(odds[:, None] - params["bends"][None])
    return params["slope"] * odds + (hidden * params["heights"][None]).sum(1)


_OF_PREDICTED_LOSS = Model(_init_rule, _score_rule)
_CONSTANT = Model(lambda key, features: None, lambda params, predicted: jnp.zeros(len(predicted)))
