"""Rademacher complexity `E_σ sup_h Σ v_j·σ_j·ℓ(y_j, h(x_j))`: an upper bound and an estimate."""

import functools
import math

import jax
import jax.numpy as jnp
import optax

from jalbounds.core.checks import check_count, check_delta, check_weights, checked
from jalbounds.core.models.hypothesis import FeatureBall
from jalbounds.core.models.setting import Setting
from jalbounds.core.models.training import descend
from jalbounds.core.numerics import as_float, normalise, safe_norm, safe_sqrt
from jalbounds.core.pytrees import ArrayLike, Params, Scalar, pytree

_RESTARTS = 4


@pytree
class Rademacher:
    """Label-free bounds on the complexity, by contraction. The bound's term is twice the complexity."""

    upper: jax.Array
    """The least of `closed_form` and `mean` plus its deviation; holds with probability `1 − δ`."""
    closed_form: jax.Array
    """Jensen's bound, at most half the loss's range; holds with certainty."""
    mean: jax.Array
    """The Monte-Carlo mean of the contracted supremum."""
    standard_error: jax.Array


@pytree
class RademacherEstimate:
    """The paper's quantity, by gradient ascent. Ascent can miss the supremum, so it tends to be too low."""

    mean: jax.Array
    standard_error: jax.Array


@checked
def rademacher(
    setting: Setting,
    x: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    key: jax.Array,
    n_signs: int = 256,
    delta: Scalar = 0.01,
) -> Rademacher:
    """Bound `E_σ sup_h Σ v_j·σ_j·ℓ(y_j, h(x_j))` from above, with no labels.

    Each sign vector's supremum has a closed form: `B·‖Σ v_j σ_j x_j‖ + B_b·|Σ v_j σ_j|` for a linear class.

    Args:
        setting, x, weights: as in `empirical_risk`.
        key, n_signs, delta: for the sign vectors, their number, and the chance that their mean misleads.
    Returns: `upper`, `closed_form`, `mean` and `standard_error`. The bound's term is twice the complexity.
    Raises: ValueError for a row outside `x_max`, or a class that states no `feature_ball`.

    >>> import jalbounds as jb
    >>> setting = jb.setting("svm-hinge", bias_radius=0.0)
    >>> float(rademacher(setting, jnp.eye(4), key=jax.random.key(0)).upper)
    0.5
    """
    setting.check_rows(x)
    check_weights("weights", weights, len(x))
    check_delta(delta)
    check_count("n_signs", n_signs, least=2)
    weights = None if weights is None else as_float(weights)
    return _rademacher(setting, as_float(x), weights, key, n_signs, delta)


@checked
def rademacher_estimate(
    setting: Setting,
    x: ArrayLike,
    y: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    key: jax.Array,
    n_signs: int = 64,
    steps: int = 60,
) -> RademacherEstimate:
    """Estimate `E_σ sup_h Σ v_j·σ_j·ℓ(y_j, h(x_j))` by projected ascent. It is differentiable.

    Args:
        setting, x, y, weights: as in `empirical_risk`.
        key, n_signs, steps: for the sign vectors, their number, and the steps of ascent for each.
    Returns: `mean` and `standard_error`. Ascent can miss the supremum, so it tends to be too low.
    Raises: ValueError as `empirical_risk` does, and for a row outside `x_max`.

    >>> import jalbounds as jb
    >>> one_row = jb.setting("linear-l1", bias_radius=0.0), [[1.0]], [0.0]
    >>> round(float(rademacher_estimate(*one_row, key=jax.random.key(0), n_signs=1000).mean), 1)
    0.5
    """
    weights = setting.checked_weights(x, y, weights)
    setting.check_rows(x)
    check_count("n_signs", n_signs, least=2)
    return _estimate(setting, as_float(x), as_float(y), weights, key, n_signs, steps)


@jax.jit
def jensen_bound(setting: Setting, x: jax.Array, squares: jax.Array, total: Scalar) -> jax.Array:
    """Jensen's bound from the mean `squares` of the rows' weights, capped by the weights' `total`."""
    ball, loss = _stated_ball(setting, x), setting.limits(None, x)[1]
    jensen = _jensen_supremum(ball, score_count(setting), x, squares)
    return jnp.minimum(contraction(setting, loss.score_lipschitz) * jensen, loss.range / 2 * total)


def score_count(setting: Setting) -> int:
    """How many scores the model gives a row, and so how many signs a row needs."""
    return 1 if setting.n_classes in (None, 2) else setting.n_classes


def contraction(setting: Setting, score_lipschitz: Scalar) -> Scalar:
    """The contraction lemma's factor. For several scores, Maurer's vector form adds a factor `sqrt(2)`."""
    return score_lipschitz * (1.0 if score_count(setting) == 1 else math.sqrt(2))


def _jensen_supremum(ball: FeatureBall, scores: int, x: jax.Array, squares: jax.Array) -> jax.Array:
    """An upper bound on the mean of `supremum` over signs."""
    root, size = math.sqrt(scores), safe_sqrt(jnp.sum(squares * ball.kernel.diagonal(x)))
    return (root * ball.radius + ball.excess) * size + root * ball.bias_radius * safe_sqrt(squares.sum())


def supremum(
    ball: FeatureBall, squared_norm: jax.Array, signed_sums: jax.Array, moment: jax.Array
) -> jax.Array:
    """The class's closed-form supremum for one sign vector, from `‖Σ v σ φ‖²` and `Σ v σ`."""
    weights_and_bias = ball.radius * safe_sqrt(squared_norm) + ball.bias_radius * safe_norm(signed_sums)
    return weights_and_bias + ball.excess * safe_sqrt(moment)


def draw_signs(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """Independent ±1 of this shape. Each random word gives 32 of them, which makes this fast."""
    words = jax.random.bits(key, (*shape[:-1], -(-shape[-1] // 32), 1), jnp.uint32)
    bits = (words >> jnp.arange(32, dtype=jnp.uint32).reshape((1,) * len(shape) + (32,))) & 1
    return (2 * bits.astype(float) - 1).reshape(*shape[:-1], -1)[..., : shape[-1]]


def _stated_ball(setting: Setting, x: jax.Array) -> FeatureBall:
    if (ball := setting.hypothesis.feature_ball(x.shape[1])) is None:
        raise ValueError("this class states no feature_ball, and so no upper bound; use rademacher_estimate")
    return ball


def _summary(values: jax.Array) -> tuple[jax.Array, jax.Array]:
    mean = values.mean()
    return mean, safe_sqrt(jnp.sum((values - mean) ** 2) / (len(values) - 1) / len(values))


@functools.partial(jax.jit, static_argnames="n_signs")
def _rademacher(
    setting: Setting, x: jax.Array, weights: jax.Array | None, key: jax.Array, n_signs: int, delta: Scalar
) -> Rademacher:
    ball, v, scores = _stated_ball(setting, x), normalise(weights, len(x)), score_count(setting)
    moment = jnp.sum(v**2 * ball.kernel.diagonal(x))

    def for_signs(signs: jax.Array) -> jax.Array:
        signed = signs * v[None, :]
        squared_norm = jax.vmap(lambda row: ball.kernel.squared_norm(x, row))(signed).sum()
        return supremum(ball, squared_norm, signed.sum(1), moment)

    # Many rows take the sign vectors a few at a time.
    group = max(1, min(n_signs, 2**24 // (scores * len(x))))
    keys = jax.random.split(key, -(-n_signs // group))
    suprema = jax.lax.map(lambda key: jax.vmap(for_signs)(draw_signs(key, (group, scores, len(x)))), keys)
    factor = contraction(setting, setting.limits(None, x)[1].score_lipschitz)
    mean, standard_error = _summary(factor * suprema.ravel()[:n_signs])
    # McDiarmid: the squares of what single signs can change add up to at most (2·Jensen)².
    deviation = factor * _jensen_supremum(ball, scores, x, v**2) * jnp.sqrt(2 * jnp.log(1 / delta) / n_signs)
    closed_form = jensen_bound(setting, x, v**2, v.sum())
    return Rademacher(jnp.minimum(closed_form, mean + deviation), closed_form, mean, standard_error)


@functools.partial(jax.jit, static_argnames=("n_signs", "steps"))
def _estimate(
    setting: Setting, x: jax.Array, y: jax.Array, weights: jax.Array, key: jax.Array, n_signs: int, steps: int
) -> RademacherEstimate:
    data = (setting, x, jnp.where(weights > 0, y, 0.0), normalise(weights, len(x)))
    fixed = jax.lax.stop_gradient(data)
    sign_key, start_key = jax.random.split(key)

    def correlation(
        params: Params, signs: jax.Array, setting: Setting, x: jax.Array, y: jax.Array, v: jax.Array
    ) -> jax.Array:
        return jnp.sum(v * signs * setting.losses(params, x, y))

    def ascend(signs: jax.Array, key: jax.Array) -> jax.Array:
        # A start far out finds maxima that ascent from the centre misses.
        start = fixed[0].init(key, x.shape[1])
        start = fixed[0].project(optax.tree.scale(10.0 if setting.has_constants(x.shape[1]) else 1.0, start))
        best = descend(fixed[0], lambda params: -correlation(params, signs, *fixed), start, steps)
        return correlation(best, signs, *data)

    def for_signs(signs: jax.Array, key: jax.Array) -> jax.Array:
        return jax.vmap(ascend, (None, 0))(signs, jax.random.split(key, _RESTARTS)).max()

    signs = draw_signs(sign_key, (n_signs, len(x)))
    suprema = jax.vmap(for_signs)(signs, jax.random.split(start_key, n_signs))
    return RademacherEstimate(*_summary(suprema))
