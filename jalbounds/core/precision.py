"""Compute in float64 inside a program that is otherwise float32, without changing any JAX setting.

`jax.enable_x64` alone does not do: JAX differentiates, maps and lowers a function after it has left that
context. So the function becomes one primitive, each of whose rules enters the context again.
"""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.experimental
import jax.numpy as jnp
from jax.extend.core import Primitive, jaxpr_as_fun
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import ad, batching, mlir

from jalbounds.core.checks import in_trace, is_traced
from jalbounds.core.pytrees import T, Tree

_WITHOUT_FLOAT64 = "tpu", "metal"
_enable_x64 = (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64  # type: ignore[union-attr]


def float64() -> contextlib.AbstractContextManager:
    """A context in which JAX computes in float64, if the device can."""
    return (
        contextlib.nullcontext() if jax.default_backend().lower() in _WITHOUT_FLOAT64 else _enable_x64(True)
    )


def for_another_thread(function: Callable[..., T]) -> Callable[..., T]:
    """With this thread's precision and default device, which the other would not see."""
    is_wide, device = jnp.result_type(float) == jnp.float64, jax.default_device.value

    def call(*arguments: Any) -> T:
        with _enable_x64(is_wide), jax.default_device(device):
            return function(*arguments)

    return call


def in_float64(function: Callable[..., T], *arguments: Tree) -> T:
    """`function` of pytrees whose floats are widened first. Its results get the caller's types again.

    It works under `jit`, `vmap` and derivatives of any order. It may close over no traced value.
    """
    floats, integers = jnp.result_type(float), jnp.result_type(int)

    def widened(*given: Tree) -> T:
        found = function(*_cast(given, jnp.result_type(float), jnp.result_type(int)))
        return _cast(found, floats, integers)

    if floats == jnp.float64 or not (in_trace() or is_traced(arguments)):
        with float64():
            return widened(*arguments)
    return _call(widened, *jax.tree.map(jnp.asarray, arguments))


def split(values: T) -> tuple[T, T]:
    """Two pytrees that float32 can hold, whose sum gives float64 `values` to 14 digits."""
    # XLA may drop a pair of casts, but not this.
    high = jax.tree.map(lambda leaf: jax.lax.reduce_precision(jnp.asarray(leaf, float), 8, 23), values)
    return high, jax.tree.map(jnp.subtract, values, high)


def _cast(values: T, floats: Any, integers: Any) -> T:
    def cast(leaf: jax.Array) -> jax.Array:
        kind = leaf.dtype if hasattr(leaf, "dtype") else jnp.result_type(leaf)
        if jnp.issubdtype(kind, jnp.floating):
            return jnp.asarray(leaf, floats)
        return jnp.asarray(leaf, integers) if jnp.issubdtype(kind, jnp.signedinteger) else leaf

    return jax.tree.map(cast, values)


class _Program:
    """A traced function of flat arrays. JAX would look into a bare jaxpr, outside the context."""

    def __init__(self, jaxpr: Any) -> None:
        self.run, self.results = jaxpr_as_fun(jaxpr), jaxpr.out_avals


def _call(function: Callable[..., T], *arguments: Tree) -> T:
    # Inside the context, a Python number would count as float64.
    kinds = jax.tree.map(
        lambda leaf: jax.ShapeDtypeStruct(jnp.shape(leaf), jax.typeof(leaf).dtype), arguments
    )
    with float64():
        jaxpr, shapes = jax.make_jaxpr(function, return_shape=True)(*kinds)
    found = _primitive.bind(*jax.tree.leaves(arguments), program=_Program(jaxpr))
    return jax.tree.unflatten(jax.tree.structure(shapes), found)


def _run(*arrays: jax.Array, program: _Program) -> list[jax.Array]:
    with float64():
        return program.run(*arrays)


def _lower(context: Any, *arrays: Any, program: _Program) -> Any:
    with float64():
        if any(str(size.type) == "tensor<i32>" for size in context.dim_var_values):
            # An export for several platforms passes the platform's number, as JAX's default integer.
            wide = ir.RankedTensorType.get((), mlir.dtype_to_ir_type(jnp.result_type(int)))
            context = context.replace(
                dim_var_values=[stablehlo.convert(wide, one) for one in context.dim_var_values]
            )
        return mlir.lower_fun(program.run, multiple_results=True)(context, *arrays)


def _map(arrays: Sequence, axes: Sequence, *, program: _Program) -> tuple[list, list[int]]:
    found = _call(jax.vmap(program.run, in_axes=tuple(axes)), *arrays)
    return found, [0] * len(found)


def _in_some(program: _Program, arrays: Sequence, *some: jax.Array) -> list[jax.Array]:
    """The program, with `some` in the places where `arrays` holds None."""
    rest = iter(some)
    return program.run(*(next(rest) if one is None else one for one in arrays))


def _jvp(arrays: Sequence, moves: Sequence, *, program: _Program) -> tuple[list, list]:
    moving = [not isinstance(move, ad.Zero) for move in moves]

    def tangents(arrays: list, moves: list) -> list:
        fixed = [None if moved else one for one, moved in zip(arrays, moving, strict=True)]
        point = [one for one, moved in zip(arrays, moving, strict=True) if moved]
        found = jax.jvp(functools.partial(_in_some, program, fixed), point, moves)[1]
        return [None if one.dtype == jax.dtypes.float0 else one for one in found]

    found = _call(tangents, list(arrays), [move for move in moves if not isinstance(move, ad.Zero)])
    zeros = (ad.Zero(result.to_tangent_aval()) for result in program.results)
    changes = [zero if one is None else one for one, zero in zip(found, zeros, strict=True)]
    return _primitive.bind(*arrays, program=program), changes


def _transpose(slopes: Sequence, *arrays: Any, program: _Program) -> list:
    """The program is linear in the arrays that are undefined, so its derivative at 0 is its transpose."""
    unknown = [one.aval for one in arrays if ad.is_undefined_primal(one)]

    def pulled_back(fixed: list, slopes: list) -> tuple:
        zeros = (jnp.zeros(one.shape, one.dtype) for one in unknown)
        return jax.vjp(functools.partial(_in_some, program, fixed), *zeros)[1](slopes)

    fixed = [None if ad.is_undefined_primal(one) else one for one in arrays]
    found = iter(_call(pulled_back, fixed, list(map(ad.instantiate_zeros, slopes))))
    return [next(found) if one is None else None for one in fixed]


_primitive = Primitive("in_float64")
_primitive.multiple_results = True
_primitive.def_impl(_run)
_primitive.def_abstract_eval(lambda *_, program: program.results)
mlir.register_lowering(_primitive, _lower)
batching.primitive_batchers[_primitive] = _map
ad.primitive_jvps[_primitive] = _jvp
ad.primitive_transposes[_primitive] = _transpose
