"""One descent of the bound with a source. It moves a network, the sites' weights and the soft query."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import optax

from jalbounds.core.bounds.source import SourceBound
from jalbounds.core.models.network import Network
from jalbounds.core.numerics import matmul
from jalbounds.core.pytrees import Array, Params, Scalar, Tree, pytree
from jalbounds.core.queries.chances import Chances
from jalbounds.core.queries.kinds import Query
from jalbounds.core.terms.terms import Terms
from jalbounds.learning.alignment import Coordinates, cosines, rotation
from jalbounds.learning.networks import Training, WithStatistics, jittered, training_step

_RATES = {"classes": 0.1, "new": 0.1, "chances": 0.1}
_ROTATION_RATE, _MOVED = 0.01, 0.5
_SHARES_PRICE, _SHARES_SCALE, _SHARES_DECAY = 0.03, 0.3, 0.05
_LEAST_AGREEMENT, _PRIOR_VOTES, _DISAGREEMENT_COST = 0.5, 1.0, 20.0


@pytree
class AdaptationBatch:
    """The rows of one step."""

    x: jax.Array
    """First the labelled sites, and then as many rows of the pool."""
    labels: Array
    is_new: Array
    """For each site, whether it is a row of the pool, and not of the source."""
    copies: Array
    """For how many of its kind each site stands."""
    step: int


@pytree
class Candidates:
    """Sites whose labels are still to come. The network's probabilities stand in for them."""

    coordinates: Array
    probabilities: Array
    allowed: Array
    count: Scalar
    """How many will be asked for."""


@pytree
class _Sites:
    """One entry for each site of a step. `cost` is added to the cost of reaching it."""

    coordinates: Array
    labels: Array
    weights: Array
    copies: Array
    losses: Array
    features: Array
    cost: Array

    def with_candidates(self, candidates: Candidates, weights: jax.Array, total: Scalar) -> "_Sites":
        """Their `weights` sum to `total`. A network will fit their labels, so they have no loss."""
        none, labels = jnp.zeros_like(weights), candidates.probabilities
        more = _Sites(candidates.coordinates, labels, weights, none + 1, none, jnp.zeros_like(labels), none)
        both = jax.tree.map(lambda *parts: jnp.concatenate(parts), self, more)
        return dataclasses.replace(both, weights=both.weights / (1 + total))


@pytree
class AdaptationQuery(Query):
    """What the bound may choose besides the network. An objective is given the logits, but for `chances`.

    `classes` weighs each class of the source, `new` weighs a new label against an old one, `angles` rotate
    the source onto the pool, and `chances` are the candidates'.
    """

    candidates: Candidates | None

    def __call__(self, logits: Tree) -> Tree:
        return logits | ({"chances": self.chances(logits["chances"])} if self.candidates else {})

    def in_descent(self, logits: Tree) -> Tree:
        return logits | ({"chances": self.chances.in_descent(logits["chances"])} if self.candidates else {})

    @property
    def chances(self) -> Chances:
        assert self.candidates
        allowed = jnp.asarray(self.candidates.allowed)
        return Chances(allowed, len(allowed), count=self.candidates.count)


def first_logits(classes: int, dimensions: int) -> dict[str, jax.Array]:
    """An `AdaptationQuery`'s: equal weights, no rotation and no candidate."""
    shapes = {"classes": (classes,), "new": (), "angles": (dimensions, dimensions), "chances": (0,)}
    return {name: jnp.zeros(shape) for name, shape in shapes.items()}


@pytree
class Adaptation:
    """The bound with a source, as a function of a network's weights and an `AdaptationQuery`."""

    network: Network
    source: Coordinates
    pool: Coordinates
    changed: Array
    """Whether the rows themselves have changed. If not, some are only commoner in the pool."""
    counts: Array
    """`(2, classes)`: the labels of each class in the source, and among the new ones."""
    disagreement: Scalar = 0.0
    """What the new labels show the source's to be off by, beyond their distance. It adds to their cost."""
    moves_from: Scalar = 0.0
    """The step from which sites are moved. The class shares must have settled by then."""
    jitter: Array | None = None
    aligned_for: Array | float = 0.0
    """The logits of the classes under which the source's coordinates were fitted."""
    bound: SourceBound = dataclasses.field(default_factory=SourceBound)

    def objective(
        self,
        weights: Params,
        query: Tree,
        key: jax.Array,
        batch: AdaptationBatch,
        candidates: Candidates | None,
    ) -> Terms:
        noise_key, training_key, signs_key = jax.random.split(key, 3)
        network, count, classes = self.network.with_weights(weights), len(batch.labels), self.network.classes
        aligned, rows = self.aligned(batch.x[:count], query["angles"]), self.pool(batch.x)
        x = self._with_moved_sites(
            batch, *jax.lax.stop_gradient((aligned, query["classes"] - self.aligned_for))
        )
        scores, statistics = network.in_training(jittered(noise_key, x, self.jitter), training_key)
        scores, labels = scores.astype(float), jax.nn.one_hot(batch.labels, classes)
        losses = -jax.nn.log_softmax(scores)
        masses = self._masses(batch, labels, query)
        sites = _Sites(
            coordinates=jnp.where(batch.is_new[:, None], rows[:count], aligned),
            labels=labels,
            weights=masses / masses.sum(),
            copies=batch.copies,
            losses=jnp.sum(losses[:count] * labels, axis=1),
            features=scores[:count] - scores[:count].mean(1, keepdims=True),
            cost=self.disagreement * ~batch.is_new,
        )
        if candidates:
            each = jax.lax.stop_gradient(jnp.exp(query["new"]) / masses.sum())
            sites = sites.with_candidates(candidates, each * query["chances"], each * candidates.count)
        distances = 1 - cosines(rows[count:], sites.coordinates)
        # If the rows have not changed, those far from all sites are new, and a site's label would mislead.
        on_pool = jnp.where(self.changed, losses[count:], jax.lax.stop_gradient(losses[count:]))
        cost = matmul(on_pool, sites.labels.T) + self.bound.smoothness * distances + sites.cost[None, :]
        # The sites' losses must not move their weights, which would fall on the classes that are easy.
        fixed = jax.lax.stop_gradient(sites)
        terms = self.bound(
            sites.losses - fixed.losses, cost, sites.weights, sites.features, signs_key, sites.copies
        )
        terms = terms.plus(
            risk=self.bound.risk(fixed.losses, fixed.weights), confidence=_price_of_shares(query["classes"])
        )
        return WithStatistics(**vars(terms), statistics=statistics)

    def _masses(self, batch: AdaptationBatch, labels: jax.Array, query: Tree) -> jax.Array:
        """New labels take their weight from the source's of their own class, since picks favour some classes.

        A class that the source lacks starts from its share of the new labels.
        """
        (old, new), favour = self.counts, jnp.exp(query["new"])
        totals = jnp.where(old > 0, old, old.sum() * new / jnp.maximum(new.sum(), 1))
        each = (
            jnp.exp(query["classes"] - query["classes"].mean())
            * totals
            / jnp.maximum(old + favour * new, 1e-6)
        )
        return batch.copies * matmul(labels, each) * jnp.where(batch.is_new, favour, 1.0)

    def _with_moved_sites(self, batch: AdaptationBatch, aligned: jax.Array, shares: jax.Array) -> jax.Array:
        """Some of the source's rows stand in the batch as the pool would show them.

        None do once the class `shares` differ from the alignment's, which mistakes that for other rows.
        """
        count = len(aligned)
        if not jnp.issubdtype(batch.x.dtype, jnp.floating):
            return batch.x
        wanted = _MOVED * jnp.exp(-((shares.var() / _SHARES_SCALE**2) ** 2)) * jnp.sum(~batch.is_new)
        moves = (
            ~batch.is_new
            & (jnp.cumsum(~batch.is_new) <= wanted)
            & (batch.step >= self.moves_from)
            & self.changed
        )
        flat = batch.x.reshape(2 * count, -1)
        sites = jnp.where(moves[:, None], self.pool.rows(aligned).astype(flat.dtype), flat[:count])
        return flat.at[:count].set(sites).reshape(batch.x.shape)

    def aligned(self, x: Array, angles: Array) -> jax.Array:
        """Rows of the source, in the pool's coordinates."""
        return jnp.where(self.changed, matmul(self.source(x), rotation(angles)), self.pool(x))


def shares_differ(logits: Array) -> bool:
    """Whether the classes' weights have clearly left the source's own shares."""
    return bool(logits.std() > _SHARES_SCALE)


def _price_of_shares(logits: jax.Array) -> jax.Array:
    """Concave, so that the source keeps its class shares unless the pool's are clearly others.

    A small plan always favours some classes a little, and following it would lose the rest.
    """
    variance = logits.var()
    return -_SHARES_PRICE * jnp.expm1(-variance / _SHARES_SCALE**2) + _SHARES_DECAY * variance


@functools.lru_cache(maxsize=8)
def with_query(optimizer: optax.GradientTransformation, steps: int) -> optax.GradientTransformation:
    """A network's `optimizer` for so many steps, joined with the query's. It still sees no query."""
    rotating = optax.sgd(optax.linear_schedule(_ROTATION_RATE, 0.0, steps), momentum=0.9)

    def init(tree: Tree) -> optax.OptState:
        return optimizer.init(tree | {"query": None}), rotating.init(tree["query"]["angles"])

    def update(slopes: Tree, state: Tree, tree: Tree = None) -> tuple[Tree, optax.OptState]:
        moves, own = optimizer.update(slopes | {"query": None}, state[0], tree | {"query": None})
        turn, turning = rotating.update(slopes["query"]["angles"], state[1])
        query = {name: -_RATES[name] * slope for name, slope in slopes["query"].items() if name != "angles"}
        return moves | {"query": query | {"angles": turn}}, (own, turning)

    return optax.GradientTransformation(init, update)


@functools.partial(jax.jit, static_argnames="optimizer")
def adaptation_step(
    key: jax.Array,
    state: Training,
    batch: AdaptationBatch,
    problem: Adaptation,
    candidates: Candidates | None,
    optimizer: optax.GradientTransformation,
) -> tuple[Training, Terms]:
    """One update of everything, and the bound's terms on this minibatch before it."""
    problem = dataclasses.replace(
        problem, network=dataclasses.replace(problem.network, statistics=state.statistics)
    )
    objective = functools.partial(problem.objective, batch=batch, candidates=candidates)
    return training_step(
        jax.random.fold_in(key, batch.step), state, objective, AdaptationQuery(candidates), optimizer
    )


@jax.jit
def disagreement(
    problem: Adaptation, angles: Array, old: Array, old_labels: Array, new: Array, labels: Array
) -> jax.Array:
    """How far the `labels` of the pool's rows `new` contradict the source's rows `old`. -1 is padding.

    The source's rows near each new one vote on its class. The agreement is the slope of the labels on those
    votes: 1 if the votes are the true chances, and 0 if they say nothing. So a doubtful row counts little.
    A label of a class that the source lacks counts in full.
    """
    classes, bound = problem.network.classes, problem.bound
    nearness = cosines(problem.pool(new), problem.aligned(old, angles)) * bound.smoothness / bound.epsilon
    voters, truth = jax.nn.one_hot(old_labels, classes), jax.nn.one_hot(labels, classes)
    votes = matmul(jax.nn.softmax(nearness / 2), voters)
    real = truth.sum(1, keepdims=True)
    unknown = jnp.sum(matmul(truth, 1.0 * (problem.counts[0] == 0))) / jnp.maximum(real.sum(), 1)
    votes = (votes - voters.mean(0, keepdims=True)) * real
    truth -= voters.mean(0, keepdims=True)
    agreement = (jnp.sum(votes * truth) + _PRIOR_VOTES) / (jnp.sum(votes**2) + _PRIOR_VOTES)
    return _DISAGREEMENT_COST * jnp.clip(1 - agreement / _LEAST_AGREEMENT, unknown, 1.0)
