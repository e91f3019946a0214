"""Measures of shift behind one interface: how far can the pool's risk exceed the query's?

A measure is any pytree with the members of `Measure`, so users can add their own. If it needs
something of the labels, it says so in words in an attribute `assumption`, and its bounds are `conditional`.
A geometric measure that names no assumption leaves a gap in the proof, and its bounds are `indicative`.
"""

from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np

from jalbounds.core import checks
from jalbounds.core.checks import as_array, checked, is_concrete, require
from jalbounds.core.ipm import divergences
from jalbounds.core.ipm.divergences import total_variation
from jalbounds.core.ipm.kernels import GaussianKernel
from jalbounds.core.numerics import as_float, normalise, safe_sqrt, support, take
from jalbounds.core.pytrees import Array, ArrayLike, Scalar, pytree, static
from jalbounds.core.transport.kantorovich import kantorovich, repaired_transport


@pytree
class LossShape:
    """What is known about the loss as a function of `x`."""

    lipschitz: Scalar
    """Its Lipschitz constant in `x`, at a fixed label."""
    range: Scalar
    """It lies between 0 and this."""
    label_gap: Scalar
    """`ρ_y`: how far it moves with the label."""


class Measure(Protocol):
    """Bounds `Σ p·g − Σ q·g` for the losses `g` that it covers."""

    @property
    def geometric(self) -> bool:
        """Whether it relies on nearby rows having similar losses."""
        ...

    def shift(self, x: jax.Array, p: jax.Array, q: Array, loss: LossShape, risk: Scalar) -> jax.Array:
        """The shift term for weights `p` and `q` on the rows `x`, given that `Σ q·g <= risk`."""
        ...


@pytree
class Kantorovich:
    """The paper's term: the loss's Lipschitz constant times W1."""

    rtol: Scalar = 0.01
    geometric: bool = static(default=True)

    def shift(self, x: jax.Array, p: jax.Array, q: Array, loss: LossShape, risk: Scalar) -> jax.Array:
        if not is_concrete(q):
            return loss.lipschitz * kantorovich(x, x, p, q, rtol=self.rtol).upper
        sites, real = support(q > 0)
        return loss.lipschitz * kantorovich(x, x[sites], p, take(q, sites) * real, rtol=self.rtol).upper


@pytree
class Repaired:
    """The cheapest way to move p to q at the cost min(k, (L + ρ_y·λ_i)·d_ij), where λ is `smoothness`."""

    smoothness: Array
    geometric: bool = static(default=True)

    @property
    def assumes_nothing(self) -> bool:
        """Whether λ is known to be infinite on every row."""
        return is_concrete(self.smoothness) and bool(np.isinf(self.smoothness).all())

    def slope(self, loss: LossShape) -> jax.Array:
        """L + ρ_y·λ: how fast a row's loss can grow with distance. Infinite λ leaves gradients finite."""
        free = jnp.isinf(smoothness := as_float(self.smoothness))
        return jnp.where(free, jnp.inf, loss.lipschitz + loss.label_gap * jnp.where(free, 0.0, smoothness))

    def shift(self, x: jax.Array, p: jax.Array, q: Array, loss: LossShape, risk: Scalar) -> jax.Array:
        without_geometry = loss.range / 2 * total_variation(p, q)
        if self.assumes_nothing:
            return without_geometry
        sites, real = support(q > 0) if is_concrete(q) else (jnp.arange(len(x)), True)
        moved = repaired_transport(x, p, sites, take(q, sites) * real, self.slope(loss), loss.range)
        return jnp.minimum(moved.upper, without_geometry)


def checked_smoothness(smoothness: ArrayLike | float, rows: int) -> Repaired:
    """The measure for a user's λ: one number or one for each row, from 0 to infinity."""
    smoothness = as_array(smoothness)
    if smoothness.ndim:
        checks.check_length("label_smoothness", smoothness, rows)
    require((smoothness >= 0).all(), "label_smoothness must not be negative or NaN")
    return Repaired(smoothness)


@pytree
class TotalVariation:
    """The paper's term: the loss's range times `Σ|p − q|`."""

    geometric: bool = static(default=False)

    def shift(self, x: jax.Array, p: jax.Array, q: Array, loss: LossShape, risk: Scalar) -> jax.Array:
        return loss.range * total_variation(p, q)


@pytree
class Divergence:
    """The largest R_p with D(Bernoulli(R_p/k) ‖ Bernoulli(R_q/k)) ≤ D(p ‖ q), less R_q.

    D is the φ-divergence Σ summand(p_i, q_i). It assumes nothing about the labels.

    >>> p, q, loss = jnp.array([0.5, 0.5]), jnp.array([0.9, 0.1]), LossShape(1.0, 1.0, 1.0)
    >>> round(float(MEASURES["kl"].shift(None, p, q, loss, 0.1)), 3)
    0.4
    """

    summand: divergences.Summand = static()
    geometric: bool = static(default=False)

    def shift(self, x: jax.Array, p: jax.Array, q: Array, loss: LossShape, risk: Scalar) -> jax.Array:
        p, q = normalise(p, len(p)), normalise(q, len(p))
        return loss.range * divergences.largest_rise(self.summand, p, q, risk / loss.range)


@pytree
class MMD:
    """`norm` times the exact MMD of p and q, for the kernel exp(−d² / 2·bandwidth²).

    `norm` is the user's bound on the RKHS norm of the model's mean loss as a function of `x`.
    Its time is quadratic in the size of the pool, and its memory linear.
    """

    norm: Scalar
    bandwidth: Scalar = 1.0
    geometric: bool = static(default=True)
    assumption: str = static(default="the mean loss, as a function of x, has at most the stated RKHS norm")

    @checked
    def shift(self, x: jax.Array, p: jax.Array, q: Array, loss: LossShape, risk: Scalar) -> jax.Array:
        checks.check_positive("norm", self.norm, allow_zero=True)
        checks.check_positive("bandwidth", self.bandwidth)
        return self.norm * _mmd_upper(as_float(x), as_float(p), as_float(q), self.bandwidth)


MEASURES: dict[str, Measure] = {
    "kantorovich": Kantorovich(),
    "total-variation": TotalVariation(),
    "kl": Divergence(divergences.kl_summand),
    "chi-squared": Divergence(divergences.chi_squared_summand),
    "hellinger": Divergence(divergences.hellinger_summand),
}


def pool_shift(ipm: Measure, x: jax.Array, q: Array, loss: LossShape, risk: Scalar) -> jax.Array:
    """shift(p, q) for the pool's uniform weights p, given that the risk under `q` is at most `risk`."""
    if isinstance(ipm, Repaired):
        return ipm.shift(x, jnp.ones(len(x)), q, loss, risk)
    return ipm.shift(x, normalise(None, len(x)), q / q.sum(), loss, risk)


def as_measure(name: "str | Measure") -> Measure:
    """The measure of this name; a measure passes through."""
    if not isinstance(name, str):
        return name
    if name == "mmd":
        raise ValueError("the MMD needs a bound on an RKHS norm: pass MMD(norm, bandwidth) as the measure")
    checks.check_choice("measure of shift", name, MEASURES)
    return MEASURES[name]


@jax.jit
def _mmd_upper(x: jax.Array, p: jax.Array, q: jax.Array, bandwidth: Scalar) -> jax.Array:
    moved = normalise(p, len(x)) - normalise(q, len(x))
    # The terms of the square cancel, and the root would magnify what rounding took from them.
    rounding = jnp.finfo(x.dtype).eps * (32 + x.shape[1]) * jnp.abs(moved).sum() ** 2
    return safe_sqrt(GaussianKernel(bandwidth).squared_norm(x, moved) + rounding)
