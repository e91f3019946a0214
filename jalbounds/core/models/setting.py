"""A setting: a hypothesis class, a loss, a measure of shift and the ranges of the data."""

import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jalbounds.core.checks import as_array, check_points, check_weights, namespace, require, widen
from jalbounds.core.ipm.measures import Kantorovich, LossShape, Measure
from jalbounds.core.models.hypothesis import Hypothesis, ScoreLimits
from jalbounds.core.models.losses import Loss, LossLimits
from jalbounds.core.numerics import as_float, safe_norm
from jalbounds.core.pytrees import ArrayLike, Params, Scalar, pytree, static
from jalbounds.core.terms.labelled import checked_labels

RADIUS_TOLERANCE = 1e-5
"""A norm may exceed its radius by this share, since a float32 projection cannot be exact."""


@pytree
class Setting:
    """Everything that the bound needs to know before it sees data. Build the named ones with `setting`."""

    hypothesis: Hypothesis
    loss: Loss
    x_max: Scalar
    """A bound on `‖x‖₂`."""
    y_max: Scalar = 1.0
    """A bound on `|y|`, for regression."""
    n_classes: int | None = static(default=None)
    """None for regression. Class labels are 0, 1, ..."""
    ipm: Measure = Kantorovich()
    name: str = static(default="custom")

    def init(self, key: jax.Array, features: int) -> Params:
        """Random parameters inside the class."""
        return self.hypothesis.init(key, features)

    def project(self, params: Params) -> Params:
        """The nearest parameters inside the class."""
        return self.hypothesis.project(params)

    def score(self, params: Params, x: ArrayLike) -> jax.Array:
        """The model's real-valued output for each row."""
        x = as_float(x)
        scores = widen(self.hypothesis.score(params, x))
        wanted = (len(x),) if self.n_classes in (None, 2) else (len(x), self.n_classes)
        # A network's last layer often leaves a column, which would broadcast against the labels.
        scores = scores[:, 0] if scores.shape == (len(x), 1) else scores
        require(scores.shape == wanted, f"the model's scores must have shape {wanted}, got {scores.shape}")
        return scores

    def predict(self, params: Params, x: ArrayLike) -> jax.Array:
        """The predicted quantity or class for each row."""
        scores = self.score(params, x)
        if self.n_classes is None:
            return scores
        return (scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(1)

    def losses(self, params: Params, x: ArrayLike, y: ArrayLike) -> jax.Array:
        """The loss on each row."""
        return self.loss(self.score(params, x), as_float(y))

    def worst_losses(self, params: Params, x: ArrayLike) -> jax.Array:
        """The largest loss that any label could give each row; smallest at the decision boundary."""
        scores = self.score(params, x)
        labels = jnp.array([-1.0, 1.0]) * self.y_max if self.n_classes is None else jnp.arange(self.n_classes)
        return jax.vmap(lambda label: self.loss(scores, jnp.full(len(scores), label, float)))(labels).max(0)

    def has_constants(self, features: int) -> bool:
        """Whether the class states what a guarantee needs."""
        return bool(self.hypothesis.limits(self.x_max, features) and self.hypothesis.feature_ball(features))

    def limits(self, params: Params, x: jax.Array, *, fitted: bool = False) -> tuple[LossShape, LossLimits]:
        """The loss's constants in `x` and in the score: the class's, or the `fitted` model's own.

        A class that states none gets the model's largest values on some rows, which prove nothing.
        """
        score = self.hypothesis.limits(self.x_max, x.shape[1], params if fitted else None)
        score = self._observed_limits(params, x) if score is None else score
        loss = self.loss.limits(score.size, self.y_max)
        return LossShape(loss.score_lipschitz * score.lipschitz, loss.range, loss.label_gap), loss

    def check_rows(self, x: ArrayLike) -> None:
        """`x` is a finite matrix whose rows lie within `x_max`, if the class's constants depend on it."""
        check_points("x", x)
        if self.hypothesis.limits(self.x_max, np.shape(x)[1]) is None:
            return
        x, x_max = as_array(x), as_array(self.x_max)
        norms = namespace(x).linalg.norm(x, axis=1)
        require(
            (norms <= x_max * (1 + RADIUS_TOLERANCE)).all(),
            lambda: f"row {norms.argmax()} has norm {norms.max():.6g}, outside the radius x_max = {x_max:g}",
        )

    def check_labels(self, y: ArrayLike, labelled: ArrayLike, rows: int) -> None:
        """`y` is a class, or within `y_max`, wherever the mask `labelled` holds."""
        y, labelled = checked_labels(y, labelled, rows)
        if self.n_classes is None:
            y_max = as_array(self.y_max)
            fits = namespace(y).abs(y) <= y_max * (1 + RADIUS_TOLERANCE)
        else:
            fits = (y >= 0) & (y < self.n_classes) & (y == namespace(y).round(y))

        def first_fault() -> str:
            row = np.flatnonzero(labelled & ~fits)[0]
            if self.n_classes is None:
                return f"the label {y[row]:.6g} in row {row} is outside the range y_max = {y_max:.6g}"
            classes = f"the classes 0 to {self.n_classes - 1}; n_classes sets their number"
            return f"the label {y[row]} in row {row} is not one of {classes}"

        require((fits | ~labelled).all(), first_fault)

    def checked_weights(self, x: ArrayLike, y: ArrayLike, weights: ArrayLike | None) -> jax.Array:
        """The weights, once `x` is known to be finite, and `y` valid wherever its weight is positive."""
        check_points("x", x)
        check_weights("weights", weights, len(x))
        weights = as_array(np.ones(len(x)) if weights is None else weights)
        self.check_labels(y, weights > 0, len(x))
        return as_float(weights)

    def check_params(self, params: Params, features: int) -> None:
        """`params` fit rows of this many features and lie inside the class."""
        try:
            norms = _overshoot(self, params, features)
        except (TypeError, KeyError, ValueError, AssertionError) as error:
            raise ValueError(f"params do not fit {self.name} on {features} features: {error}") from None
        for leaf in map(as_array, jax.tree.leaves(params)):
            require(namespace(leaf).isfinite(leaf).all(), "params hold a NaN or infinite value")
        for name, (norm, radius) in jax.tree.map(as_array, norms).items():
            fault = f"the model's {name} has norm {norm}, outside its radius {radius}; use setting.project"
            require(norm <= radius * (1 + RADIUS_TOLERANCE), fault)

    def _observed_limits(self, params: Params, x: jax.Array) -> ScoreLimits:
        x = x[:: -(-len(x) // 256)]
        slopes = jax.vmap(jax.jacrev(lambda row: self.score(params, row[None])[0]))(x)
        lipschitz, size = (jax.vmap(safe_norm)(values).max() for values in (slopes, self.score(params, x)))
        return ScoreLimits(lipschitz, size)


@functools.partial(jax.jit, static_argnames="features")
def _overshoot(setting: Setting, params: Params, features: int) -> dict[str, tuple[jax.Array, Scalar]]:
    """The constrained norms. Tracing it also checks the parameters' shapes."""
    if setting.has_constants(features):
        # The constants are for this architecture, and say nothing of a deeper or wider model.
        wanted = jax.eval_shape(lambda: setting.init(jax.random.key(0), features))
        chex.assert_trees_all_equal_shapes(params, wanted)
    jax.eval_shape(setting.score, params, jnp.zeros((2, features)))
    return setting.hypothesis.overshoot(params)


@functools.partial(jax.jit, static_argnames="fitted")
def loss_shape(setting: Setting, params: Params, x: jax.Array, *, fitted: bool = False) -> LossShape:
    """The loss's constants over the class, or the `fitted` model's own, which only a shift may use."""
    return setting.limits(params, x, fitted=fitted)[0]
