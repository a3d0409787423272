"""What holds for every op: zero work, vmap, sharding, lowering, CUDA against plain JAX."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import jaxgpu as jg
from helpers import (
    DTYPES,
    assert_agree,
    assert_same_bits,
    collectives,
    cpu_mesh,
    lowered_text,
    plain,
    stack,
    take,
)
from jaxgpu._core.primitive import primitives
from op_table import OPS, every_op, ops_with_parameters, over


def test_table_covers_every_primitive():
    assert {op.target for op in OPS} == {kernel.target for kernel in primitives if kernel.exported}


@every_op
def test_batch_equals_its_samples_one_by_one(op, rng):
    args = op.arguments(rng, (3,))
    assert_agree(op.call(*args), stack([op.call(*take(args, i)) for i in range(3)]), op.tolerance)


@every_op
def test_jit_disable_jit_and_scan_agree(op, rng):
    args = op.arguments(rng, (3,))
    expected = op.call(*args)
    assert_agree(jax.jit(op.call)(*args), expected, op.tolerance)
    assert_agree(jax.lax.map(lambda sample: op.call(*sample), args), expected, op.tolerance)
    with jax.disable_jit():
        assert_agree(op.call(*args), expected, op.tolerance)


@every_op
def test_vmap_over_inner_and_nested_axes(op, rng):
    args = op.arguments(rng, (2, 3))
    expected = op.call(*args)
    assert_agree(jax.vmap(jax.vmap(op.call))(*args), expected, op.tolerance)
    assert_agree(jax.vmap(op.call, in_axes=1, out_axes=1)(*args), expected, op.tolerance)


@ops_with_parameters
def test_vmap_over_some_arguments(op, rng):
    x, *parameters = op.arguments(rng, (3,))
    one_image, one_set = take(x, 0), take(parameters, 0)
    got = jax.vmap(lambda *p: op.call(one_image, *p))(*parameters)
    assert_agree(got, op.call(stack([one_image] * 3), *parameters), op.tolerance)
    got = jax.vmap(lambda images: op.call(images, *one_set))(x)
    assert_agree(got, op.call(x, *stack([one_set] * 3)), op.tolerance)


@ops_with_parameters
@pytest.mark.parametrize(
    "batch, parameter_batch",
    [((2, 1), (2, 3)), ((2, 1, 2), (3, 1)), ((2, 1) * 5, (1, 2) * 2 + (1, 1) * 3)],
    ids=["crops", "interleaved", "ten-axes"],
)
def test_images_and_parameters_broadcast(op, rng, batch, parameter_batch):
    x, *parameters = op.arguments(rng, batch, parameter_batch=parameter_batch)
    whole = np.broadcast_shapes(batch, parameter_batch)

    def spread(tree, own):
        return jax.tree.map(lambda a: np.broadcast_to(a, (*whole, *a.shape[len(own) :])), tree)

    expected = op.call(spread(x, batch), *spread(parameters, parameter_batch))
    assert_agree(op.call(x, *parameters), expected, op.tolerance)


@every_op
@pytest.mark.parametrize("batch", [(0,), (2, 0)])
def test_empty_batch(op, rng, batch):
    """The non-empty companions, with values worked out by hand, are in each op's own tests."""
    args = op.arguments(rng, batch)
    sample = jax.eval_shape(op.call, *op.arguments(rng, ()))
    for call in (op.call, jax.jit(op.call), jax.vmap(op.call)):
        shapes = jax.tree.map(np.shape, jax.device_get(call(*args)))
        assert jax.tree.leaves(shapes) == jax.tree.leaves(
            jax.tree.map(lambda leaf: (*batch, *leaf.shape), sample)
        )


@every_op
@pytest.mark.parametrize("size", [(0, 34), (20, 0), (0, 0)])
def test_zero_extent(op, rng, size):
    args = op.arguments(rng, (2,), size)
    got = op.call(*args)
    assert jax.tree.leaves(got)[0].shape[0] == 2
    assert_agree(jax.vmap(op.call)(*args), got)
    assert_agree(plain(op.call, *args), got)


@every_op
def test_numpy_views_give_what_copies_do(op, rng):
    args = op.arguments(rng, (4,), dtype="uint8")
    views = take(args, slice(None, None, -2))
    for view in jax.tree.leaves(views):
        view.flags.writeable = False
    assert_agree(op.call(*views), op.call(*jax.tree.map(np.array, views)), 0)


@every_op
def test_the_other_byte_order_gives_the_same(op, rng):
    args = op.arguments(rng, (4,))

    def swapped(each):
        if isinstance(each, jg.Padded | jg.Packed):
            return type(each)(*map(swapped, jax.tree.leaves(each)))
        return jax.tree.map(lambda array: array.astype(array.dtype.newbyteorder()), each)

    assert_agree(op.call(*map(swapped, args)), op.call(*args), 0)


@over([op for op in OPS if op.padded])
def test_padding_is_never_read_and_sizes_are_clamped(op, rng):
    x, *parameters = op.arguments(rng, (4,))
    x.sizes = np.array([[7, 30], [20, 34], [0, 9], [5, 0]], np.int32)
    # The CPU backend may read NumPy's memory in place, and later.
    expected = jax.block_until_ready(op.call(x, *parameters))
    for slot, (height, width) in zip(x.data, x.sizes, strict=True):
        slot[height:] = slot[:, width:] = np.nan
    x.sizes = np.array([[7, 30], [2**31 - 1, 35], [-(2**31), 9], [5, -1]], np.int32)
    jax.tree.map(assert_same_bits, op.call(x, *parameters), expected)


def check_sharded(op, call, sharded_args, expected, sharding):
    compiled = jax.jit(call).lower(*sharded_args).compile()
    assert not collectives(compiled)
    got = compiled(*sharded_args)
    assert_agree(got, expected, op.tolerance)
    pixels = jax.tree.leaves(got)[0]
    assert pixels.sharding.is_equivalent_to(sharding, pixels.ndim)


axis_types = pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit], ids=str)


@every_op
@axis_types
def test_sharded_batch_needs_no_collective(op, rng, axis_type):
    args = op.arguments(rng, (8,))
    sharding = NamedSharding(cpu_mesh(axis_type), P("batch"))
    sharded, expected = jax.device_put(args, sharding), op.call(*args)
    check_sharded(op, op.call, sharded, expected, sharding)
    with jax.set_mesh(sharding.mesh):
        check_sharded(op, jax.vmap(op.call), sharded, expected, sharding)


@ops_with_parameters
@axis_types
@pytest.mark.parametrize("shared", ["image", "parameters"])
def test_sharding_with_a_broadcast_operand(op, rng, axis_type, shared):
    """XLA's batch partitioner silently gives wrong numbers for an operand whose axis is 1."""
    mesh = cpu_mesh(axis_type)
    split, whole = NamedSharding(mesh, P("batch")), NamedSharding(mesh, P())
    if shared == "image":
        x, *parameters = op.arguments(rng, (1,), parameter_batch=(8,))
        sharded = [jax.device_put(x, whole), *jax.device_put(parameters, split)]
    else:
        x, *parameters = op.arguments(rng, (8,), parameter_batch=())
        sharded = [jax.device_put(x, split), *parameters]
    check_sharded(op, op.call, sharded, op.call(x, *parameters), split)


@every_op
@axis_types
def test_two_sharded_axes_with_unsharded_parameters(op, rng, axis_type):
    x, *parameters = op.arguments(rng, (2, 4))
    sharding = NamedSharding(cpu_mesh(axis_type, (2, 2), ("a", "b")), P("a", "b"))
    sharded = [jax.device_put(x, sharding), *parameters]
    check_sharded(op, op.call, sharded, op.call(x, *parameters), sharding)


@over([op for op in OPS if not op.padded])
@axis_types
def test_an_image_split_across_devices_is_gathered(op, rng, axis_type):
    x, *parameters = op.arguments(rng, (2,), (24, 36))
    rows = NamedSharding(cpu_mesh(axis_type), P(*[None] * (x.ndim - 3), "batch"))
    got = jax.jit(op.call)(jax.device_put(x, rows), *parameters)
    assert_agree(got, op.call(x, *parameters), op.tolerance)


@every_op
def test_shard_map_with_shared_parameters(op, rng):
    x, *parameters = op.arguments(rng, (8,), parameter_batch=())
    sharding = NamedSharding(cpu_mesh(AxisType.Explicit), P("batch"))
    specs = (P("batch"), *[P()] * len(parameters))
    call = jax.shard_map(op.call, mesh=sharding.mesh, in_specs=specs, out_specs=P("batch"))
    sharded = [jax.device_put(x, sharding), *parameters]
    check_sharded(op, call, sharded, op.call(x, *parameters), sharding)


@every_op
@pytest.mark.built
@pytest.mark.parametrize("dtype", DTYPES)
def test_cuda_lowers_to_one_handler_and_tpu_to_none(op, rng, dtype):
    args = op.arguments(rng, (2,), dtype=dtype)
    calls = lowered_text(op.call, args, "cuda").count(f"custom_call @{op.target}(")
    assert calls == (dtype in op.kernel_dtypes)
    assert "@jaxgpu_" not in lowered_text(op.call, args, "tpu")


@ops_with_parameters
@pytest.mark.built
def test_a_broadcast_image_is_not_copied_on_one_device(op, rng):
    args = op.arguments(rng, (2, 1), dtype=op.kernel_dtypes[-1], parameter_batch=(2, 5))
    (call,) = re.findall(f"@{op.target}.*", lowered_text(op.call, args, "cuda"))
    assert ": (tensor<2x1x" in call


@every_op
def test_float64_is_plain_jax(op, rng):
    args = op.arguments(rng, (2,))
    expected = op.call(*args)
    with jax.enable_x64():
        assert_agree(op.call(*args), expected, op.tolerance)
        widen = lambda a: a.astype("float64") if a.dtype == "float32" else a  # noqa: E731
        got = op.call(*jax.tree.map(widen, args))
        assert_agree(got, jax.tree.map(widen, jax.device_get(expected)), op.tolerance)


@every_op
def test_export_with_a_symbolic_batch(op, rng):
    args = op.arguments(rng, (3,))
    leaves, structure = jax.tree.flatten(args)
    (batch,) = jax.export.symbolic_shape("batch")
    specs = [jax.ShapeDtypeStruct((batch, *leaf.shape[1:]), leaf.dtype) for leaf in leaves]
    flat = jax.jit(lambda *leaves: jax.tree.leaves(op.call(*structure.unflatten(leaves))))
    exported = jax.export.export(flat, disabled_checks=jg.export_checks())(*specs)
    assert_agree(exported.call(*leaves), flat(*leaves), op.tolerance)


@every_op
@pytest.mark.kernels
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("size", [(3, 5), (67, 131)], ids=["tiny", "tiles"])
def test_kernel_matches_its_definition(op, rng, dtype, size):
    args = op.arguments(rng, (3,), size, dtype)
    assert_agree(op.call(*args), plain(op.call, *args), op.tolerance)


@every_op
@pytest.mark.gpu
def test_replays_in_a_command_buffer_with_new_buffers(op, rng):
    options = {"xla_gpu_graph_min_graph_size": 1}
    call = jax.jit(lambda a, b: (op.call(*a), op.call(*b)), compiler_options=options)
    for _ in range(4):
        a, b = op.arguments(rng, (2,)), op.arguments(rng, (2,))
        expected = plain(op.call, *a), plain(op.call, *b)
        assert_agree(call(*jax.tree.map(jnp.asarray, (a, b))), expected, op.tolerance)
