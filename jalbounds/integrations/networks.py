"""Flax and Equinox networks as a `Model`, with their random streams and their state."""

import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp

from jalbounds.core.models.hypothesis import STATISTICS, Model
from jalbounds.core.models.network import copy_of
from jalbounds.core.pytrees import ArrayLike, Params, Tree, pytree

__all__ = ["from_equinox", "from_linen", "from_nnx"]


@pytree
class _Linen(Model):
    def state_entries(self, params: Params) -> tuple[str, ...]:
        return _collections(params)


def _collections(variables: Params) -> tuple[str, ...]:
    return tuple(name for name in variables if name != "params")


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
    Returns: a `Model`. `train_certified` descends the collection `"params"`, and leaves the others to the
        module. The module's own errors are raised when it is called.

    >>> from flax import linen
    >>> model = from_linen(linen.Dense(3), jax.numpy.ones((1, 5)))
    >>> model.init(jax.random.key(0), 5)["params"]["kernel"].shape
    (5, 3)
    """
    from flax import errors

    blank = jnp.zeros_like(jnp.asarray(example[:1]))

    def score(params: Params, x: jax.Array) -> jax.Array:
        try:
            return module.apply(params, x, **inference or {})
        except (errors.InvalidRngError, errors.ModifyScopeVariableError) as error:
            raise ValueError(
                f"at inference the module must draw nothing and change no variable: {error}. "
                "Turn that off with from_linen's inference=, such as {'train': False}"
            ) from error

    def train(params: Params, x: jax.Array, key: jax.Array) -> Tree:
        names = _collections(params)
        scores, new = _with_streams(
            lambda rngs: module.apply(params, x, rngs=rngs, mutable=list(names), **training or {}), key
        )
        # What the module sows grows with each call, and is no state.
        state = {name: new[name] if _are_alike(new[name], params[name]) else params[name] for name in names}
        if names == (STATISTICS,):
            return scores, state[STATISTICS]
        return (scores, state) if names else scores

    return _Linen(lambda key, features: module.init(key, blank, **inference or {}), score, train)


def _with_streams(apply: Callable[[dict[str, jax.Array]], Tree], key: jax.Array) -> Tree:
    """linen names a stream only when it misses it, so the call is traced again with each such one."""
    from flax import errors

    rngs = {"dropout": key}
    while True:
        try:
            return apply(rngs)
        except errors.InvalidRngError as error:
            named = re.search(r'PRNG for "(.*?)"', str(error))
            # A lifted transform hides the streams that it does not list, and linen then draws from "params".
            name = named[1] if named and named[1] not in rngs else "params"
            if name in rngs:
                raise ValueError(f"{error}. List that stream in the split_rngs of the transform") from error
            rngs[name] = jax.random.fold_in(key, len(rngs))


def _are_alike(tree: Tree, other: Tree) -> bool:
    return jax.tree.map(jnp.shape, tree) == jax.tree.map(jnp.shape, other)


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
            stream.key[...] = _keys_like(stream.key[...], jax.random.fold_in(key, number))
        return network(x), nnx.state(network, nnx.BatchStat)

    return Model(lambda key, features: {"params": weights, STATISTICS: statistics}, score, train)


def _keys_like(keys: jax.Array, key: jax.Array) -> jax.Array:
    """New keys of the same shape and kind. Layers that `vmap` stacked hold one each."""
    data = jax.random.key_data(keys)
    return jax.random.wrap_key_data(
        jax.random.bits(key, data.shape, data.dtype), impl=jax.random.key_impl(keys)
    )


def from_equinox(module: Any, state: Any = None) -> Model:
    """An Equinox module of one row, which starts from its present weights.

    Args:
        module: called as `module(row)`, with `key=` too if it takes one. Its dropout needs that key.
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
    nodes = jax.tree.leaves_with_path(module, is_leaf=is_dropout)
    dropouts = {jax.tree_util.keystr(path): node for path, node in nodes if is_dropout(node)}
    arguments = inspect.signature(type(module).__call__).parameters
    takes_any = any(one.kind is one.VAR_KEYWORD for one in arguments.values())
    takes_key = "key" in arguments or (takes_any and bool(dropouts))
    needs_key = "key" in arguments and arguments["key"].default is inspect.Parameter.empty

    def in_mode(params: Params, inference: bool) -> Any:
        network = eqx.nn.inference_mode(eqx.combine(params["params"], rest), inference)
        if inference or takes_key:
            return network
        # With no key to draw from, dropout that the user turned off stays off.
        return jax.tree.map(
            lambda node, given: given if is_dropout(node) else node, network, module, is_leaf=is_dropout
        )

    def call(params: Params, x: jax.Array, key: jax.Array, inference: bool) -> Tree:
        network = in_mode(params, inference)
        # An optional key may be what turns a module's own noise on.
        gets_key = needs_key or (takes_key and (bool(dropouts) or not inference))

        def of_row(row: jax.Array, key: jax.Array) -> Tree:
            options = {"key": key} if gets_key else {}
            return (
                (network(row, **options), None)
                if state is None
                else network(row, copy_of(params[STATISTICS]), **options)
            )

        return jax.vmap(of_row, out_axes=(0, None), axis_name="batch")(x, jax.random.split(key, len(x)))

    def train(params: Params, x: jax.Array, key: jax.Array) -> Tree:
        try:
            return call(params, x, key, False)
        except RuntimeError as error:
            if "Dropout requires a key" not in str(error):
                raise
            names = ", ".join(f"module{path}" for path, node in dropouts.items() if node.p)
            raise ValueError(
                f"a dropout layer (among {names}) gets no key in training; let the module's __call__ take "
                "key= and pass it on to each of them, or set their rate to 0"
            ) from error

    return Model(
        lambda key, features: {"params": weights} | ({} if state is None else {STATISTICS: state}),
        lambda params, x: call(params, x, jax.random.key(0), True)[0],
        train,
    )
