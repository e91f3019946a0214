"""What a hypothesis class is, and the base class for users' own models."""

from collections.abc import Callable

import jax

from jalbounds.ipm.kernels import Kernel
from jalbounds.pytrees import Params, Scalar, pytree, static


@pytree
class ScoreLimits:
    """Bounds on a score over the ball `‖x‖ <= x_max`."""

    lipschitz: Scalar
    """Its Lipschitz constant in `x`."""
    size: Scalar
    """Its largest absolute value; for several classes, Euclidean norm."""


@pytree
class FeatureBall:
    """Bounds a class's Rademacher complexity through a kernel with features `φ`:

        E sup_h Σ v_j σ_j h(x_j) <= E[radius·‖Σ v_j σ_j φ(x_j)‖ + bias_radius·|Σ v_j σ_j|]
                                    + excess·sqrt(Σ v_j²‖φ(x_j)‖²)

    For several classes there is one sign for each row and class, and the norms are Frobenius norms.
    """

    kernel: Kernel
    radius: Scalar
    bias_radius: Scalar = 0.0
    excess: Scalar = 0.0


class Hypothesis:
    """A class of models. Subclasses are pytrees.

    `init` and `score` are enough to train and to select. A bound can be more than `indicative` only
    if the class also states `limits` and `feature_ball`, and `project` and `overshoot` enforce them.
    """

    def init(self, key: jax.Array, features: int) -> Params:
        """Random parameters inside the class."""
        raise NotImplementedError

    def score(self, params: Params, x: jax.Array) -> jax.Array:
        """Scores of shape `(n,)`, or `(n, classes)` for more than two classes."""
        raise NotImplementedError

    def project(self, params: Params) -> Params:
        """The nearest parameters inside the class."""
        return params

    def overshoot(self, params: Params) -> dict[str, tuple[jax.Array, Scalar]]:
        """Each constrained norm by name, beside its radius."""
        return {}

    def limits(self, x_max: Scalar, features: int, params: Params = None) -> ScoreLimits | None:
        """Suprema over the class, or the values of one model if `params` is given. None if unknown."""
        return None

    def feature_ball(self, features: int) -> FeatureBall | None:
        """The label-free Rademacher bound, or None if unknown."""
        return None


@pytree
class Model(Hypothesis):
    """Any model, from `init(key, features) -> params` and `score(params, x) -> scores`."""

    init_function: Callable[[jax.Array, int], Params] = static()
    score_function: Callable[[Params, jax.Array], jax.Array] = static()

    def init(self, key: jax.Array, features: int) -> Params:
        return self.init_function(key, features)

    def score(self, params: Params, x: jax.Array) -> jax.Array:
        return self.score_function(params, x)
