"""A soft query that computes each row's chance from its features, and so applies to new rows too."""

import math

import jax
import jax.numpy as jnp

from jalbounds.core.models.hypothesis import Hypothesis
from jalbounds.core.pytrees import Array, Params, Scalar, Tree, pytree
from jalbounds.core.queries.chances import threshold
from jalbounds.core.queries.kinds import Query

# The bet as a share of the least chance. One loss on a row that seemed safe then costs at most log 10 nats.
LARGEST_BET = 0.9


@pytree
class Rule:
    """Gives any row the chance `floor + (1 − floor)·sigmoid(score(row) − threshold)`."""

    model: Hypothesis
    params: Params
    threshold: jax.Array
    floor: jax.Array

    def __call__(self, rows: Array) -> jax.Array:
        above = jax.nn.sigmoid(_scores(self.model, self.params, rows) - self.threshold)
        return jnp.minimum(self.floor + (1 - self.floor) * above, 1.0)

    @property
    def bet(self) -> jax.Array:
        """λ, which is below the chance of every possible row."""
        return LARGEST_BET * self.floor


@pytree
class RowChances(Query):
    """A `model` scores each row, and the scores become chances whose mean over `rows` is `share`.

    An objective is given a rule: `rule(rows)` are the chances of any rows, and `rule.bet` is the bet of
    `weighted_pac_bayes`. The logits are the model's parameters and the bet's. Adam suits them.

    >>> import jalbounds as jb
    >>> model = jb.Model(lambda key, features: jnp.ones(features), lambda w, x: x @ w)
    >>> query = RowChances(model, jnp.array([[-1.0], [1.0]]), share=0.25)
    >>> rule = query(query.init(jax.random.key(0)))
    >>> round(float(rule(query.rows).mean()), 3), bool(rule(jnp.array([[-99.0]]))[0] > rule.bet)
    (0.25, True)
    """

    model: Hypothesis
    rows: Array
    """Of any shape. For a guarantee, they are not the rows that will certify."""
    share: Scalar

    def init(self, key: jax.Array) -> Tree:
        return {
            "model": self.model.init(key, math.prod(self.rows.shape[1:])),
            "bet": jnp.full((), -1.0, float),
        }

    def __call__(self, logits: Tree) -> Rule:
        floor = 0.999 * self.share * jax.nn.sigmoid(logits["bet"])
        scores = _scores(self.model, logits["model"], self.rows)
        count = len(scores) * (self.share - floor) / (1 - floor)
        return Rule(self.model, logits["model"], threshold(scores, jnp.ones(len(scores), bool), count), floor)

    def round(self, key: jax.Array, logits: Tree) -> jax.Array:
        """Those of `rows` that are drawn, and -1 for the room that is left."""
        asked = jax.random.bernoulli(key, self(logits)(self.rows))
        return jnp.flatnonzero(asked, size=len(asked), fill_value=-1)


def _scores(model: Hypothesis, params: Params, rows: Array) -> jax.Array:
    scores = model.score(params, jnp.asarray(rows))
    if scores.shape not in ((len(rows),), (len(rows), 1)):
        raise ValueError(
            f"a query's model must give one score for each of {len(rows)} rows, got {scores.shape}"
        )
    return scores.reshape(-1)
