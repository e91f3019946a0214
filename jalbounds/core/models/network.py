"""A user's classifier as training sees it: its weights, its state, and what its outputs mean.

Outputs have shape `(rows, classes)`, or `(rows, 1)` for two classes. They are probabilities or logits.
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from jalbounds.core.checks import namespace, widen
from jalbounds.core.models.hypothesis import STATISTICS, Hypothesis
from jalbounds.core.pytrees import Array, Params, T, Tree, pytree, static


@pytree
class Network:
    """The user's pytree of parameters, taken apart. `params` puts it together again."""

    model: Hypothesis
    classes: int = static()
    weights: Params
    """The floats of the user's pytree, with None for its other leaves."""
    statistics: dict[str, Tree]
    """The entries of the user's dict that only the model changes, such as batch statistics."""
    held: tuple[Array | None, ...]
    """Each leaf that is an array, but not of floats."""
    fixed: tuple = static()
    """Each leaf that is no array, such as an activation function."""
    structure: Tree = static()
    probabilities: bool = static(default=False)
    """Whether the outputs at inference are probabilities, and not logits."""
    probabilities_in_training: bool = static(default=False)

    @classmethod
    def of(cls, model: Hypothesis, params: Params, classes: int, state: tuple[str, ...]) -> "Network":
        """`state` names the entries of `params` that are no weights."""
        statistics = {name: jax.tree.map(jnp.asarray, params[name]) for name in state}
        if state:
            params = {name: entry for name, entry in params.items() if name not in state}
        leaves, structure = jax.tree.flatten(params)
        floats = [_as_weight(leaf) for leaf in leaves]
        if all(weight is None for weight in floats):
            raise ValueError("the model's init gave no floats to train")
        others = [leaf if weight is None else None for leaf, weight in zip(leaves, floats, strict=True)]
        held = tuple(leaf if isinstance(leaf, Array) else None for leaf in others)
        fixed = tuple(None if isinstance(leaf, Array) else leaf for leaf in others)
        return cls(model, classes, jax.tree.unflatten(structure, floats), statistics, held, fixed, structure)

    @property
    def params(self) -> Params:
        kinds = zip(self.structure.flatten_up_to(self.weights), self.held, self.fixed, strict=True)
        params = self.structure.unflatten([next(leaf for leaf in kind if leaf is not None) for kind in kinds])
        # A copy, since some libraries write to their state, or let it be used only once.
        return {**params, **copy_of(self.statistics)} if self.statistics else params

    def with_weights(self, weights: Params) -> "Network":
        return dataclasses.replace(self, weights=weights)

    def outputs(self, x: jax.Array) -> Array:
        """At inference, and in the model's own type: XLA may skip a rounding that a wider type follows."""
        return _as_outputs(self.model.score(self.params, x), len(x), self.classes)

    def scores(self, x: jax.Array) -> jax.Array:
        """`(rows, classes)` logits, as at inference."""
        return jnp.asarray(as_logits(self.outputs(x), self.probabilities))

    def outputs_in_training(self, x: jax.Array, key: jax.Array) -> tuple[Array, dict[str, Tree]]:
        """The outputs with dropout and the batch's own statistics, and the new state."""
        found, statistics = self.model.score_in_training(self.params, x, key), self.statistics
        if isinstance(found, tuple):
            found, new = found
            entries = new if set(self.model.state_entries(self.params)) - {STATISTICS} else {STATISTICS: new}
            statistics = {name: entries[name] for name in statistics}
            same = jax.tree.structure(statistics) == jax.tree.structure(self.statistics)  # type: ignore[operator]
            if not same or (new is not None and not self.model.state_entries(self.params)):
                raise ValueError(f"train_function must return its scores, and the new params[{STATISTICS!r}]")
        return _as_outputs(found, len(x), self.classes), statistics

    def in_training(self, x: jax.Array, key: jax.Array) -> tuple[Array, dict[str, Tree]]:
        """The logits in training, and the new state."""
        outputs, statistics = self.outputs_in_training(x, key)
        return as_logits(outputs, self.probabilities_in_training, training=True), statistics


def _as_outputs(returned: Array, rows: int, classes: int) -> Array:
    """What a model returned, with two axes."""
    shape = getattr(returned, "shape", type(returned).__name__)
    if classes == 2 and shape in ((rows,), (rows, 1)):
        return returned.reshape(rows, 1)
    if shape != (rows, classes):
        wanted = f"({rows}, {classes}), one for each row and each of n_classes"
        raise ValueError(f"the model's scores must have shape {wanted}, got {shape}")
    return returned


def decision_threshold(probabilities: bool) -> float:
    """A single output above this means class 1."""
    return 0.5 if probabilities else 0.0


def for_each_class(outputs: Array, threshold: float = 0.0) -> Array:
    """`(rows, classes)`, where the largest entry is the prediction. Nothing is rounded."""
    outputs, xp = widen(outputs), namespace(outputs)
    return outputs if outputs.shape[1] > 1 else xp.concatenate([xp.full_like(outputs, threshold), outputs], 1)


def as_logits(outputs: Array, probabilities: bool, *, training: bool = False) -> Array:
    """`(rows, classes)`. A probability of 0 gives a finite logit."""
    if not probabilities:
        return for_each_class(outputs)
    # A floor stops the gradient below it, so training has the lowest one whose reciprocal cannot overflow.
    limits = jnp.finfo(jnp.result_type(outputs.dtype, float))
    floor = float(limits.tiny) ** 0.8 if training else 1e-7
    outputs, xp = widen(outputs), namespace(outputs)
    shares = xp.concatenate([1 - outputs, outputs], 1) if outputs.shape[1] == 1 else outputs
    return xp.log(xp.abs(shares) + floor)


def copy_of(tree: T) -> T:
    """New containers around the same arrays."""
    return jax.tree.map(lambda leaf: leaf, tree)


def label_margins(scores: Array, labels: Array) -> jax.Array:
    """The score of each row's own class, less the best score of another class."""
    own = labels[:, None] == jnp.arange(scores.shape[1])[None, :]
    return jnp.where(own, scores, 0.0).sum(1) - jnp.where(own, -jnp.inf, scores).max(1)


def _as_weight(leaf: object) -> jax.Array | None:
    is_float = isinstance(leaf, Array | np.generic) and jnp.issubdtype(leaf.dtype, jnp.floating)
    return jnp.asarray(leaf, jnp.result_type(leaf)) if is_float or isinstance(leaf, float) else None  # type: ignore[arg-type]
