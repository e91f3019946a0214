"""`source_bound`: the objective that `train_certified` descends with a source, as a pure function."""

import jax
import jax.numpy as jnp

from jalbounds.certify import premises
from jalbounds.certify.certificate import Bound, Certificate, Subject
from jalbounds.core import checks
from jalbounds.core.bounds.source import SourceBound
from jalbounds.core.checks import as_array, checked, require
from jalbounds.core.numerics import as_float, matmul, normalise
from jalbounds.core.pytrees import ArrayLike, Scalar
from jalbounds.core.tasks import CLASSIFICATION
from jalbounds.core.terms.terms import Terms

_USUAL = SourceBound()
_LEAST_RELAXATION = 0.05
"""The factor on the other terms grows as `exp(1/relaxation)`."""


@checked
def source_bound(
    pool_scores: ArrayLike,
    site_scores: ArrayLike,
    labels: ArrayLike,
    distances: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    key: jax.Array,
    features: ArrayLike | None = None,
    smoothness: Scalar = _USUAL.smoothness,
    radius: Scalar = _USUAL.radius,
    delta: Scalar = _USUAL.delta,
    epsilon: float = _USUAL.epsilon,
    relaxation: float = _USUAL.relaxation,
    iterations: int = 100,
    n_signs: int = _USUAL.n_signs,
) -> Bound:
    """A classifier's error on a pool, from labelled sites of any population. It is `indicative`.

    The shift is the least cost of moving the pool to the sites. To move row `i` to site `j` costs the log
    loss of row `i`'s scores at site `j`'s label, plus `smoothness` times their distance.

    Args:
        pool_scores, site_scores: the model's logits, `(rows, classes)` and `(sites, classes)`.
        labels: each site's class, from 0.
        distances: `(rows, sites)`. The defaults suit distances from 0 to 2, such as the cosine distance.
        weights: the sites', by default equal. They are scaled to sum to 1.
        key, n_signs: for the sign vectors of the Rademacher term, and their number.
        features, radius: that term is of linear maps of this norm on these, by default the sites' scores.
        smoothness, delta: the labels' Lipschitz constant, and the `δ` of the confidence term.
        epsilon, relaxation: the static prices of the plan's entropy, and of its missing the weights.
        iterations: of Sinkhorn's solver. Too few make the shift too high, and never too low.
    Returns: a `Bound`, differentiable in the scores, the distances, the weights and the features.
    Raises: ValueError for shapes that differ, a number that is not finite, or a label that is no class.

    >>> scores, apart = 5 * jnp.eye(2), 1 - jnp.eye(2)
    >>> shift = lambda pool: source_bound(pool, scores, [0, 1], apart, key=jax.random.key(0)).shift
    >>> bool(shift(scores) < shift(-scores))
    True
    """
    checks.check_matrix("site_scores", site_scores)
    sites, classes = as_array(site_scores).shape
    checks.check_matrix("pool_scores", pool_scores, classes)
    checks.check_matrix("distances", distances, sites)
    require(
        len(distances) == len(pool_scores), f"distances must have {len(pool_scores)} rows, as pool_scores has"
    )
    require((as_array(distances) > -1e-4).all(), "distances must not be negative")
    checks.check_length("labels", labels, sites)
    is_class = CLASSIFICATION.with_classes(classes).is_label(1.0 * as_array(labels))
    require(is_class.all(), f"labels must be classes from 0 to {classes - 1}")
    checks.check_weights("weights", weights, sites)
    if features is not None:
        checks.check_matrix("features", features)
        require(len(features) == sites, f"features must have {sites} rows, one for each site")
    checks.check_delta(delta)
    for name, value in {
        "smoothness": smoothness,
        "radius": radius,
        "epsilon": epsilon,
        "relaxation": relaxation,
    }.items():
        checks.check_positive(name, value, allow_zero=name in ("smoothness", "radius"))
    require(relaxation >= _LEAST_RELAXATION, f"relaxation must be at least {_LEAST_RELAXATION}")
    checks.check_count("iterations", iterations)
    checks.check_count("n_signs", n_signs)
    bound = SourceBound(
        smoothness, radius, delta, float(epsilon), float(relaxation), int(iterations), int(n_signs)
    )
    arrays = map(as_float, (pool_scores, site_scores, labels, distances))
    terms = _terms(
        bound, *arrays, normalise(weights, sites), None if features is None else as_float(features), key
    )
    return as_source_bound(terms, classes)


@jax.jit
def _terms(
    bound: SourceBound,
    pool: jax.Array,
    sites: jax.Array,
    labels: jax.Array,
    distances: jax.Array,
    weights: jax.Array,
    features: jax.Array | None,
    key: jax.Array,
) -> Terms:
    truth = jax.nn.one_hot(labels.astype(int), sites.shape[1])
    cost = bound.smoothness * distances - matmul(jax.nn.log_softmax(pool), truth.T)
    features = sites - sites.mean(1, keepdims=True) if features is None else features
    return bound(-jnp.sum(jax.nn.log_softmax(sites) * truth, axis=1), cost, weights, features, key)


def as_source_bound(terms: Terms, classes: int) -> Bound:
    assumed = premises.UNKNOWN_SMOOTHNESS, premises.LEARNED_SITES
    subject = Subject("error rate", "the randomised classifier")
    return Certificate(terms, assumed, {}, 1 - 1 / classes, subject).as_bound()
