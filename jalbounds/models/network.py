"""A user's classifier as training sees it: weights to descend, batch statistics, and what is held fixed."""

import dataclasses
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np

from jalbounds.checks import widen
from jalbounds.models.hypothesis import Hypothesis
from jalbounds.pytrees import Array, Params, T, Tree, pytree, static

STATISTICS = "batch_stats"


@pytree
class Network:
    """`params` are the user's own pytree again."""

    model: Hypothesis
    classes: int = static()
    weights: Params
    """The floats of the user's pytree, with None for its other leaves."""
    statistics: Tree
    held: tuple[Array | None, ...]
    """Each leaf that is an array, but not of floats."""
    fixed: tuple = static()
    """Each leaf that is no array, such as an activation function."""
    structure: Tree = static()

    @classmethod
    def of(cls, model: Hypothesis, params: Params, classes: int) -> "Network":
        statistics = None
        if isinstance(params, Mapping) and STATISTICS in params:
            params = dict(params)
            statistics = jax.tree.map(jnp.asarray, params.pop(STATISTICS))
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
        return params if self.statistics is None else {**params, STATISTICS: copy_of(self.statistics)}

    def with_weights(self, weights: Params) -> "Network":
        return dataclasses.replace(self, weights=weights)

    def scores(self, x: jax.Array) -> jax.Array:
        """`(rows, classes)`, as at inference."""
        return self._for_each_class(self.model.score(self.params, x), len(x))

    def in_training(self, x: jax.Array, key: jax.Array) -> tuple[jax.Array, Tree]:
        """The scores with dropout and the batch's own statistics, and the new running statistics."""
        found = self.model.score_in_training(self.params, x, key)
        scores, statistics = found if isinstance(found, tuple) else (found, self.statistics)
        if jax.tree.structure(statistics) != jax.tree.structure(self.statistics):  # type: ignore[operator]
            raise ValueError(f"train_function must return its scores, and the new params[{STATISTICS!r}]")
        return self._for_each_class(scores, len(x)), statistics

    def _for_each_class(self, scores: jax.Array, rows: int) -> jax.Array:
        shape = getattr(scores, "shape", type(scores).__name__)
        if self.classes == 2 and shape in ((rows,), (rows, 1)):
            return jnp.pad(widen(scores).reshape(rows, 1), ((0, 0), (1, 0)))
        if shape != (rows, self.classes):
            wanted = f"({rows}, {self.classes}), one for each row and each of n_classes"
            raise ValueError(f"the model's scores must have shape {wanted}, got {shape}")
        return widen(scores)


def copy_of(tree: T) -> T:
    """New containers around the same arrays."""
    return jax.tree.map(lambda leaf: leaf, tree)


def margins(scores: Array, labels: Array) -> jax.Array:
    """By how much each row's own class leads its best rival."""
    own = labels[:, None] == jnp.arange(scores.shape[1])[None, :]
    return jnp.where(own, scores, 0.0).sum(1) - jnp.where(own, -jnp.inf, scores).max(1)


def _as_weight(leaf: object) -> jax.Array | None:
    is_float = isinstance(leaf, Array | np.generic) and jnp.issubdtype(leaf.dtype, jnp.floating)
    return jnp.asarray(leaf, jnp.result_type(leaf)) if is_float or isinstance(leaf, float) else None  # type: ignore[arg-type]
