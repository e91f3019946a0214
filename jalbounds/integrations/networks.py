"""Flax and Equinox networks as a `Model`, with their dropout and batch statistics."""

from collections.abc import Mapping
from typing import Any

import jax

from jalbounds.models.hypothesis import Model
from jalbounds.models.network import STATISTICS, copy_of
from jalbounds.pytrees import ArrayLike, Params, Tree

__all__ = ["from_equinox", "from_linen", "from_nnx"]


def from_linen(
    module: Any,
    example: ArrayLike,
    *,
    training: Mapping[str, Any] | None = None,
    inference: Mapping[str, Any] | None = None,
) -> Model:
    """A Flax linen module. Its parameters are the module's variables, for `module.apply`.

    Args:
        module, example: the module, and a batch of rows like the pool's. Only its shape and type are read.
        training, inference: the keyword arguments of the module in each mode, such as `{"train": True}`.
    Returns: a `Model`. The module's own errors are raised when it is called.

    >>> from flax import linen
    >>> model = from_linen(linen.Dense(3), jax.numpy.ones((1, 5)))
    >>> model.init(jax.random.key(0), 5)["params"]["kernel"].shape
    (5, 3)
    """
    blank = jax.numpy.zeros_like(jax.numpy.asarray(example[:1]))

    def train(params: Params, x: jax.Array, key: jax.Array) -> Tree:
        scores, new = module.apply(params, x, rngs={"dropout": key}, mutable=[STATISTICS], **training or {})
        return (scores, dict(new[STATISTICS])) if STATISTICS in params else scores

    return Model(
        lambda key, features: module.init(key, blank, **inference or {}),
        lambda params, x: module.apply(params, x, **inference or {}),
        train,
    )


def from_nnx(module: Any) -> Model:
    """A Flax NNX module, which starts from its present weights and is not changed.

    Args:
        module: called on a batch of rows. Its `train` and `eval` methods set the mode.
    Returns: a `Model`, whose `params` go back into the module with `nnx.update(module, *params.values())`.
        The module's own errors are raised when it is called.

    >>> from flax import nnx
    >>> model = from_nnx(nnx.Linear(5, 3, rngs=nnx.Rngs(0)))
    >>> model.score(model.init(jax.random.key(0), 5), jax.numpy.ones((2, 5))).shape
    (2, 3)
    """
    from flax import nnx

    graph, *states = nnx.split(nnx.clone(module), nnx.Param, nnx.BatchStat, ...)
    weights, statistics, rest = states

    def merged(params: Params) -> Any:
        # New variables, since the module writes to them, and they may be from outside a trace.
        return nnx.merge(graph, *copy_of((params["params"], params[STATISTICS], rest)))

    def score(params: Params, x: jax.Array) -> jax.Array:
        (network := merged(params)).eval()
        return network(x)

    def train(params: Params, x: jax.Array, key: jax.Array) -> Tree:
        (network := merged(params)).train()
        streams = [node for _, node in nnx.iter_graph(network) if isinstance(node, nnx.RngStream)]
        for number, stream in enumerate(streams):
            stream.key[...] = jax.random.fold_in(key, number)
        return network(x), nnx.state(network, nnx.BatchStat)

    return Model(lambda key, features: {"params": weights, STATISTICS: statistics}, score, train)


def from_equinox(module: Any, state: Any = None) -> Model:
    """An Equinox module of one row, which starts from its present weights.

    Args:
        module: called as `module(row)`, with `key=` too if it holds a `Dropout`.
        state: its `eqx.nn.State`, if it has one. The call is then `module(row, state)`, and returns both.
            `BatchNorm` needs `axis_name="batch"`.
    Returns: a `Model`, whose `params` are `{"params": the module's arrays, "batch_stats": the state}`. So
        `eqx.combine(params["params"], module)` is the network. Its own errors are raised when it is called.

    >>> import equinox as eqx
    >>> model = from_equinox(eqx.nn.MLP(5, 3, 8, 1, key=jax.random.key(0)))
    >>> model.score(model.init(jax.random.key(0), 5), jax.numpy.ones((2, 5))).shape
    (2, 3)
    """
    import equinox as eqx

    def is_dropout(node: Any) -> bool:
        return isinstance(node, eqx.nn.Dropout)

    weights, rest = eqx.partition(module, eqx.is_inexact_array)
    is_random = any(map(is_dropout, jax.tree.leaves(module, is_leaf=is_dropout)))

    def call(params: Params, x: jax.Array, key: jax.Array, inference: bool) -> Tree:
        network = eqx.nn.inference_mode(eqx.combine(params["params"], rest), inference)

        def of_row(row: jax.Array, key: jax.Array) -> Tree:
            options = {"key": key} if is_random else {}
            return (
                (network(row, **options), None)
                if state is None
                else network(row, copy_of(params[STATISTICS]), **options)
            )

        return jax.vmap(of_row, out_axes=(0, None), axis_name="batch")(x, jax.random.split(key, len(x)))

    return Model(
        lambda key, features: {"params": weights} | ({} if state is None else {STATISTICS: state}),
        lambda params, x: call(params, x, jax.random.key(0), True)[0],
        lambda params, x, key: call(params, x, key, False),
    )
