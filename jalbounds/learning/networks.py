"""The descents of `train_certified`: the prior's mean, the chances and the bet, and the posterior.

The last two descend `weighted_bound`, which is also the certificate. A network takes one step a call: inside
a compiled loop, XLA's convolutions on a CPU are ten times as slow.
"""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import optax

from jalbounds.core.bounds.weighted import Pass, weighted_bound
from jalbounds.core.models.gibbs import gaussian_kl
from jalbounds.core.models.hypothesis import Model
from jalbounds.core.models.network import Network, margins
from jalbounds.core.models.noisy import GaussianPrior
from jalbounds.core.optimize.descent import State, settle, step
from jalbounds.core.pytrees import Array, Params, Scalar, Tree, pytree
from jalbounds.core.queries.kinds import NoQuery
from jalbounds.core.queries.rule import RowChances, Rule
from jalbounds.core.terms.terms import Terms

_RULE_STEPS, _RULE_WIDTH = 200, 8
_FOR_RULE = optax.adam(optax.cosine_decay_schedule(0.1, _RULE_STEPS))


@pytree
class Minibatch:
    """The labelled rows of one step."""

    x: jax.Array
    labels: Array
    places: Array
    """Which of the rows that are being learned each one is."""
    step: int


@pytree
class Training(State):
    """A network in descent. `params` are its weights."""

    statistics: Tree
    loss: jax.Array
    """The sum of the objective over the steps, so that a single NaN shows."""


@pytree
class _WithStatistics(Terms):
    statistics: Tree


@functools.partial(jax.jit, static_argnames="optimizer")
def prior_step(
    key: jax.Array,
    state: Training,
    batch: Minibatch,
    network: Network,
    jitter: Array | None,
    optimizer: optax.GradientTransformation,
) -> Training:
    """Descend the log loss. No bound rests on these rows, so they pay no other term.

    `jitter` is the standard deviation of the noise to add to each value of a row.
    """

    def objective(weights: Params, _: None, key: jax.Array) -> Terms:
        x, (noise_key, key) = batch.x, jax.random.split(key)
        if jitter is not None:
            noise = jax.random.uniform(noise_key, x.shape, minval=-(3**0.5), maxval=3**0.5)
            x += (noise * jitter[None]).astype(x.dtype)
        current = dataclasses.replace(network, weights=weights, statistics=state.statistics)
        scores, statistics = current.in_training(x, key)
        losses = optax.softmax_cross_entropy_with_integer_labels(scores, batch.labels)
        return _WithStatistics(losses.mean(), 0.0, 0.0, 0.0, statistics)

    moved, terms = step(jax.random.fold_in(key, batch.step), state, objective, NoQuery(), optimizer)
    assert isinstance(terms, _WithStatistics)
    return dataclasses.replace(moved, statistics=terms.statistics, loss=state.loss + terms.total)


@functools.partial(jax.jit, static_argnames="learned")
def fit_rule(guesses: jax.Array, rows: Scalar, labels: Scalar, delta: Scalar, learned: bool) -> Rule:
    """The chances and the bet for a pass over so many `rows`, which are like those that have these `guesses`.

    The rule reads a row's guess, which is all that the expected bound knows of it.
    """
    query = RowChances(_OF_GUESS if learned else _CONSTANT, guesses, labels / rows)

    def objective(_: None, rule: Rule, key: jax.Array) -> Terms:
        chances, counts = rule(guesses), jnp.full(len(guesses), rows / len(guesses))
        return weighted_bound(
            guesses, Pass(chances, chances, guesses, counts, rule.bet, guesses.mean()), 0.0, delta
        )

    return query(settle(objective, None, query, _FOR_RULE, _RULE_STEPS).logits)


@pytree
class Evidence:
    """What the posterior is judged on."""

    network: Network
    prior: GaussianPrior
    rows: Pass
    softness: Scalar
    """The margin over which a smooth loss goes from 1 to 0, in place of the 0-1 loss."""
    delta: Scalar

    def objective(self, offset: Params, _: None, key: jax.Array, batch: Minibatch) -> Terms:
        """The bound in one drawn network and one minibatch of the rows asked."""
        scores = self.network.with_weights(self.prior.draw(key, offset)[0]).scores(batch.x)
        losses, places = jax.nn.sigmoid(-margins(scores, batch.labels) / self.softness), batch.places
        in_pass = jnp.flatnonzero(self.rows.asked, size=len(self.rows.asked))[places]
        # The total is linear in the losses, so the minibatch can stand for them all without bias.
        spread = jnp.zeros_like(self.rows.asked).at[in_pass].add(losses * self.rows.asked.sum() / len(places))
        return weighted_bound(spread, self.rows, gaussian_kl(offset), self.delta)


def for_posterior(stake: Scalar) -> optax.GradientTransformation:
    """The KL term has the curvature `1/stake`, so these steps make the offset the mean of all pulls on it."""
    return optax.sgd(lambda count: stake / (count + 1))


@jax.jit
def posterior_step(key: jax.Array, state: State, batch: Minibatch, evidence: Evidence) -> State:
    """Descend the bound over the posterior's offset."""
    key, optimizer = jax.random.fold_in(key, batch.step), for_posterior(evidence.rows.stake)
    return step(key, state, evidence.objective, NoQuery(), optimizer, batch=batch)[0]


def _init_of_guess(key: jax.Array, features: int) -> Params:
    # It starts near the best chances for a small bet, which grow as the root of the guess.
    bends = jnp.linspace(-7.0, 1.0, _RULE_WIDTH)
    return {"slope": jnp.full((), 0.5, float), "bends": bends, "heights": jnp.zeros(_RULE_WIDTH)}


def _score_of_guess(params: Params, guesses: jax.Array) -> jax.Array:
    odds = jax.scipy.special.logit(guesses)
    return params["slope"] * odds + (
        jnp.tanh(odds[:, None] - params["bends"][None]) * params["heights"][None]
    ).sum(1)


_OF_GUESS = Model(_init_of_guess, _score_of_guess)
_CONSTANT = Model(lambda key, features: None, lambda params, guesses: jnp.zeros(len(guesses)))
