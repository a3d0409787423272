"""Runs PyTorch and CuPy functions inside `jit`."""

import contextlib
import functools
import importlib
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental.buffer_callback import buffer_callback

from jaxgpu._core.arguments import check_choice
from jaxgpu._exchange import devices, streams
from jaxgpu._exchange.copy_argument import check_copy
from jaxgpu._exchange.queue import core
from jaxgpu._exchange.streams import LEGACY


def foreign_call(
    fn: Callable[..., Any],
    out_types: Any,
    *,
    framework: str,
    vjp: Callable[..., Any] | None = None,
    vmap_method: str = "sequential",
    copy: bool | None = None,
) -> Callable[..., Any]:
    """Makes a JAX function of `fn`, which runs on XLA's stream, with no wait on the host.

    `fn` gets copies of its arguments, and its results are copied once. JAX takes it to have no side
    effects. On a GPU, it finds the tensors that it closes over as they were at the call.

    Args:
        fn: Takes tensors, or pytrees of them, and returns a pytree of tensors.
        out_types: The results' shapes and dtypes, as a pytree of `jax.ShapeDtypeStruct`, or a
            function from the arguments' to them.
        framework: `torch` or `cupy`.
        vjp: For reverse mode: `vjp(cotangent, *arguments)` returns a gradient for each argument, in
            the same framework. None stands for zero, and for the cotangents of integer results.
        vmap_method: As in `jax.pure_callback`. By default `fn` is called for each sample in turn.
            With `broadcast_all` or `expand_dims` it is called once, with leading batch axes.
        copy: With False, `fn` and `vjp` get views of JAX's buffers, which they must neither write
            to nor keep.
    """
    check_copy(copy)
    check_choice("framework", framework, ("torch", "cupy"))
    run = functools.partial(_run, importlib.import_module(framework), vmap_method, copy)

    def call(*args: Any) -> Any:
        types = out_types(*jax.tree.map(_type_of, args)) if callable(out_types) else out_types
        return run(fn, "fn", types, args)

    if vjp is None:
        return jax.jit(call)

    def backward(args: Any, cotangent: Any) -> Any:
        types = jax.tree.map(lambda a: _type_of(a) if _is_inexact(a) else None, args)
        given = jax.tree.map(lambda each: each if _is_inexact(each) else None, cotangent)
        return run(lambda *a: _as_tuple(vjp(*a)), "vjp", types, (given, *args))

    differentiable = jax.custom_vjp(call)
    differentiable.defvjp(lambda *args: (call(*args), args), backward)
    return jax.jit(differentiable)


def _type_of(array: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(array.shape, array.dtype)


def _is_inexact(array: Any) -> bool:
    return jnp.issubdtype(array.dtype, jnp.inexact)


def _as_tuple(gradients: Any) -> tuple[Any, ...]:
    return tuple(gradients) if isinstance(gradients, tuple | list) else (gradients,)


def _run(
    library: Any, vmap_method: str, copy: bool | None, fn: Any, name: str, types: Any, args: Any
) -> Any:
    def callback(context: Any, outputs: Any, *inputs: Any) -> None:
        buffers = jax.tree.leaves((outputs, inputs))
        with _on_stream(library, context, *buffers[0].__dlpack_device__()):
            targets, views = jax.tree.map(library.from_dlpack, (outputs, inputs))
            returned = fn(*(views if copy is False else jax.tree.map(_clone, views)))
            if any(map(_was_changed, jax.tree.leaves(views))):
                raise ValueError(
                    f"{name} changed an argument in place, and with it a JAX array. Leave out "
                    "copy=False."
                )
            _store(targets, returned, name)

    results = buffer_callback(callback, types, vmap_method=vmap_method)(*args)
    # In `shard_map`, a callback's results claim to be the same on every device.
    varying = {axis for leaf in jax.tree.leaves(args) for axis in jax.typeof(leaf).mat.varying}
    return jax.lax.pcast(results, tuple(varying), to="varying") if varying else results


@contextlib.contextmanager
def _on_stream(library: Any, context: Any, kind: int, ordinal: int) -> Iterator[None]:
    is_torch = library.__name__ == "torch"
    if kind not in devices.ON_GPU:
        if not is_torch:
            raise ValueError("CuPy cannot run on the CPU; put the arguments on a GPU")
        yield
        return
    # The function may close over tensors, such as weights, which the caller's streams write to
    # before and after the call. XLA runs a callback on the thread that launches the program.
    current = (streams.torch_stream if is_torch else streams.cupy_stream)(ordinal)
    callers = {LEGACY, current.handle}
    for handle in callers:
        core.order(ordinal, handle, context.stream)
    try:
        with streams.working_on(library, context.stream, ordinal, current):
            yield
    finally:
        for handle in callers:
            core.order(ordinal, context.stream, handle)


def _clone(view: Any) -> Any:
    return view.clone() if hasattr(view, "clone") else view.copy()


def _was_changed(view: Any) -> bool:
    """PyTorch counts a tensor's in-place operations, outside inference mode. CuPy does not."""
    return hasattr(view, "is_inference") and not view.is_inference() and view._version > 0


def _store(outputs: Any, results: Any, name: str) -> None:
    structure: Any
    places, structure = jax.tree.flatten_with_path(outputs, is_leaf=lambda leaf: leaf is None)
    try:
        values = structure.flatten_up_to(results)
    except ValueError:
        raise ValueError(
            f"{name} must return the structure {structure}; got {jax.tree.structure(results)}"
        ) from None
    for (path, output), value in zip(places, values, strict=True):
        if output is None:
            continue
        if value is None and name == "vjp":
            output[...] = 0
            continue
        wanted, got = map(_describe, (output, value))
        if wanted != got:
            raise ValueError(
                f"{name}'s result{jax.tree_util.keystr(path)} must be {wanted}; got {got}"
            )
        output[...] = value.detach() if hasattr(value, "detach") else value


def _describe(value: Any) -> str:
    if not hasattr(value, "__dlpack__"):
        return f"a {type(value).__name__}"
    return f"{value.dtype} of shape {tuple(value.shape)} on {value.device}"
