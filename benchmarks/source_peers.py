"""The network that meets another population, and the peers that train it."""

import functools
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import linen

from benchmarks.shifts import Shift
from jalbounds.learning.networks import adamw_for

ROUND, _ROOM, _BATCH, _NEW_IN_A_BATCH, _STEPS = 25, 300, 128, 32, 2300


class Small(linen.Module):
    classes: int

    @linen.compact
    def __call__(self, x: jax.Array, hidden: bool = False) -> jax.Array:
        features = linen.relu(linen.Dense(64)(linen.relu(linen.Dense(128)(x))))
        scores = linen.Dense(self.classes)(features)
        return features if hidden else scores


def network_for(shift: Shift) -> Small:
    return Small(int(max(shift.source.y.max(), shift.pool.y.max())) + 1)


def wrong(network: Small, params: dict, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.asarray(network.apply(params, x).argmax(1) != y)


def log_loss(network: Small, params: dict, x: jax.Array, y: jax.Array) -> jax.Array:
    return optax.softmax_cross_entropy_with_integer_labels(network.apply(params, x), y).mean()


@functools.partial(jax.jit, static_argnames=("network", "steps"))
def _trained(
    network: Small, key: jax.Array, params: dict, old: tuple, new: tuple, count: int, steps: int
) -> dict:
    """A quarter of each minibatch is from the first `count` of the `new` labels, if there are any."""
    optimizer, (x, y) = adamw_for(steps), jax.tree.map(lambda *both: jnp.concatenate(both), new, old)
    is_new = (jnp.arange(_BATCH) < _NEW_IN_A_BATCH) & (count > 0)

    def update(carry: tuple, key: jax.Array) -> tuple:
        rows = jax.random.randint(
            key, (_BATCH,), jnp.where(is_new, 0, _ROOM), jnp.where(is_new, count, len(x))
        )
        slope = jax.grad(log_loss, 1)(network, carry[0], x[rows], y[rows])
        moves, state = optimizer.update(slope, carry[1], carry[0])
        return (optax.apply_updates(carry[0], moves), state), None

    return jax.lax.scan(update, (params, optimizer.init(params)), jax.random.split(key, steps))[0][0]


def _clue(network: Small, params: dict, x: np.ndarray, seed: int) -> np.ndarray:
    """The rows nearest to the centres of k-means in the last hidden layer, weighted by entropy."""
    from scipy.optimize import linear_sum_assignment
    from scipy.stats import entropy
    from sklearn.cluster import KMeans

    features = np.asarray(network.apply(params, x, hidden=True), float)
    weights = entropy(np.asarray(jax.nn.softmax(network.apply(params, x)), float), axis=1) + 1e-9
    distances = (
        KMeans(ROUND, n_init=1, random_state=seed).fit(features, sample_weight=weights).transform(features)
    )
    return linear_sum_assignment(distances.T)[1]


def fine_tuned(
    shift: Shift, source_x: np.ndarray, picks: str, counts: tuple[int, ...], seed: int
) -> dict[int, dict]:
    """The parameters at each of these `counts` of labels. `picks` is `random` or `CLUE`."""
    network, key, pool = network_for(shift), jax.random.key(seed), shift.pool
    old, rows = (source_x.astype("f"), shift.source.y.astype(int)), np.zeros(0, int)

    def trained(params: dict, steps: int) -> dict:
        padded = np.resize(np.append(rows, 0), _ROOM)
        new = pool.x[padded].astype("f"), pool.y[padded].astype(int)
        return _trained(network, jax.random.fold_in(key, len(rows)), params, old, new, len(rows), steps)

    found = {0: (params := trained(network.init(key, old[0][:1]), _STEPS))}
    while len(rows) < max(counts):
        free = np.setdiff1d(np.arange(len(pool.y)), rows)
        rows = np.append(
            rows, free[_clue(network, params, pool.x[free], seed) if picks == "CLUE" else slice(ROUND)]
        )
        params = trained(params, _STEPS // 10)
        if len(rows) in counts:
            found[len(rows)] = trained(params, _STEPS // 2)
    return found


def mapped_by_skada(shift: Shift) -> dict[str, np.ndarray]:
    """The source's rows, moved towards the pool by each of skada's methods that keep the columns."""
    import skada

    old, new = shift.source, shift.pool
    x, y = np.vstack([old.x, new.x]).astype(float), np.append(old.y, np.full(len(new.y), -1)).astype(int)
    domains, found = np.repeat([1, -2], [len(old.y), len(new.y)]), {}
    methods = {
        "CORAL": skada.CORALAdapter(),
        "linear transport": skada.LinearOTMappingAdapter(reg=1e-3),
        "exact transport": skada.OTMappingAdapter(),
        "entropic transport": skada.EntropicOTMappingAdapter(reg_e=0.01, norm="median"),
    }
    for name, method in methods.items():
        with warnings.catch_warnings(action="ignore"):
            moved = np.asarray(method.fit_transform(x, y, sample_domain=domains))
        # CORAL also centres the pool, whose rows the network is given as they stand.
        found[name] = moved[: len(old.y)] + new.x.mean(0) - moved[len(old.y) :].mean(0)
    return found
