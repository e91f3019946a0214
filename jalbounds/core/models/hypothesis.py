"""What a hypothesis class is, and the base class for users' own models."""

from collections.abc import Callable, Mapping

import jax

from jalbounds.core.ipm.kernels import Kernel
from jalbounds.core.pytrees import Params, Scalar, Tree, pytree, static

STATISTICS = "batch_stats"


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

    def score_in_training(self, params: Params, x: jax.Array, key: jax.Array) -> Tree:
        """The scores in `train_certified`'s training; with batch statistics, those and their new values."""
        return self.score(params, x)

    def state_entries(self, params: Params) -> tuple[str, ...]:
        """The entries of `params` that are neither trained nor given noise.

        Unless they are just the batch statistics, `score_in_training` gives their new values as a dict.
        """
        return (STATISTICS,) if isinstance(params, Mapping) and STATISTICS in params else ()

    def embed_rows(self, params: Params, x: jax.Array) -> jax.Array | None:
        """Features of each row, in which `train_certified` picks. With None it picks in the scores."""
        return None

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
    """Any model, from `init(key, features) -> params` and `score(params, x) -> scores`.

    `features` is the number of values in a row. `score` is the model at inference: it draws nothing, and
    scores each row by itself. For dropout and batch statistics, `train_certified` also takes
    `train_function(params, x, key)`. That returns the scores in training or, if `params` is a dict with
    the entry `"batch_stats"`, the scores and that entry's new value. `embed_function(params, x)` gives
    features to pick rows in, such as the last hidden layer.
    """

    init_function: Callable[[jax.Array, int], Params] = static()
    score_function: Callable[[Params, jax.Array], jax.Array] = static()
    train_function: Callable[[Params, jax.Array, jax.Array], Tree] | None = static(default=None)
    embed_function: Callable[[Params, jax.Array], jax.Array] | None = static(default=None)

    def init(self, key: jax.Array, features: int) -> Params:
        return self.init_function(key, features)

    def score(self, params: Params, x: jax.Array) -> jax.Array:
        return self.score_function(params, x)

    def score_in_training(self, params: Params, x: jax.Array, key: jax.Array) -> Tree:
        return self.score(params, x) if self.train_function is None else self.train_function(params, x, key)

    def embed_rows(self, params: Params, x: jax.Array) -> jax.Array | None:
        return None if self.embed_function is None else self.embed_function(params, x)


@pytree
class Unflattened(Hypothesis):
    """A `model` of rows of this `shape`, for code that holds each row as a vector."""

    model: Hypothesis
    shape: tuple[int, ...] = static()

    def init(self, key: jax.Array, features: int) -> Params:
        return self.model.init(key, features)

    def score(self, params: Params, x: jax.Array) -> jax.Array:
        return self.model.score(params, x.reshape(len(x), *self.shape))

    def project(self, params: Params) -> Params:
        return self.model.project(params)
