"""What holds for every op: zero work, vmap, sharding, lowering, CUDA against plain JAX.

A test that compiles programs of its own takes one row of each primitive, unless it is about the
row's kernel. The others take every row. To share programs, most use `BATCH`, and take the samples
one by one as their oracle.
"""

import contextlib
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import jaxgpu as jg
from covering import each_value, product_for_kernels
from helpers import (
    DTYPES,
    assert_agree,
    assert_same_bits,
    collectives,
    cpu_mesh,
    lowered_text,
    one_by_one,
    plain,
    spread,
    symbolic_batch,
    take,
)
from jaxgpu._core.primitive import primitives
from op_table import OPS, REPRESENTATIVES, every_op, every_primitive, named, over, with_parameters

BATCH = (8,)
AXIS_TYPES = [AxisType.Auto, AxisType.Explicit]
EMPTY_SIZES = [(0, 34), (20, 0), (0, 0)]


@pytest.mark.plain
@pytest.mark.parametrize("ops", [OPS, REPRESENTATIVES], ids=["table", "representatives"])
def test_every_primitive_has_a_row(ops):
    assert {op.target for op in ops} == {kernel.target for kernel in primitives if kernel.exported}


@every_op
def test_batch_equals_its_samples_one_by_one(op, rng):
    args = op.arguments(rng, BATCH)
    assert_agree(op.call(*args), one_by_one(op.call, args, BATCH), op.tolerance)


@every_op
@pytest.mark.plain
def test_tracing_keeps_a_mapped_sharded_or_symbolic_batch(op, rng):
    """What a public function does around its primitive must take these too."""
    args = op.arguments(rng, BATCH)
    leaves, structure = jax.tree.flatten(args)
    sample = jax.tree.leaves(jax.eval_shape(op.call, *take(args, 0)))[0].shape
    symbolic = symbolic_batch(leaves)
    got = jax.tree.leaves(jax.eval_shape(op.call, *structure.unflatten(symbolic)))[0]
    assert got.shape == (symbolic[0].shape[0], *sample)
    mesh = cpu_mesh(AxisType.Explicit)
    sharded = jax.device_put(args, NamedSharding(mesh, P("batch")))
    with jax.set_mesh(mesh):
        for call in (op.call, jax.vmap(op.call)):
            got = jax.tree.leaves(jax.eval_shape(call, *sharded))[0]
            assert got.shape == (*BATCH, *sample) and got.sharding.spec[0] == "batch"


@every_primitive
def test_jit_disable_jit_and_scan_agree(op, rng):
    args = op.arguments(rng, BATCH)
    expected = op.call(*args)
    assert_agree(jax.jit(op.call)(*args), expected, op.tolerance)
    assert_agree(jax.lax.map(lambda sample: op.call(*sample), args), expected, op.tolerance)
    with jax.disable_jit():
        assert_agree(op.call(*args), expected, op.tolerance)


@every_primitive
def test_vmap_over_inner_and_nested_axes(op, rng):
    args = op.arguments(rng, (2, 3))
    got = jax.vmap(jax.vmap(op.call), in_axes=1, out_axes=1)(*args)
    assert_agree(got, one_by_one(op.call, args, (2, 3)), op.tolerance)


@over(with_parameters(REPRESENTATIVES))
def test_vmap_over_some_arguments(op, rng):
    x, *parameters = op.arguments(rng, BATCH)
    one_image, one_set = take(x, 0), take(parameters, 0)
    got = jax.vmap(lambda *p: op.call(one_image, *p))(*parameters)
    assert_agree(got, op.call(spread(one_image, (), BATCH), *parameters), op.tolerance)
    got = jax.vmap(lambda images: op.call(images, *one_set))(x)
    assert_agree(got, op.call(x, *spread(one_set, (), BATCH)), op.tolerance)


# The batch shapes of the images and of the parameters.
BROADCASTS = {
    "crops": ((2, 1), (2, 3)),
    "interleaved": ((2, 1, 2), (3, 1)),
    "ten-axes": ((2, 1) * 5, (1, 2) * 2 + (1, 1) * 3),
}


@product_for_kernels(op=with_parameters(REPRESENTATIVES), pattern=BROADCASTS)
def test_images_and_parameters_broadcast(op, rng, pattern):
    batch, parameter_batch = BROADCASTS[pattern]
    x, *parameters = op.arguments(rng, batch, parameter_batch=parameter_batch)
    whole = np.broadcast_shapes(batch, parameter_batch)
    copies = spread(x, batch, whole), *spread(parameters, parameter_batch, whole)
    assert_agree(op.call(x, *parameters), one_by_one(op.call, copies, whole), op.tolerance)


@product_for_kernels(op=OPS, batch=[(0,), (2, 0)], way=["eager", "jit", "vmap"])
def test_empty_batch(op, rng, batch, way):
    """The non-empty companions, with values worked out by hand, are in each op's own tests."""
    call = {"eager": op.call, "jit": jax.jit(op.call), "vmap": jax.vmap(op.call)}[way]
    got = jax.device_get(call(*op.arguments(rng, batch)))
    sample = jax.eval_shape(op.call, *op.arguments(rng, ()))
    assert [leaf.shape for leaf in jax.tree.leaves(got)] == [
        (*batch, *leaf.shape) for leaf in jax.tree.leaves(sample)
    ]


@each_value(op=REPRESENTATIVES, size=EMPTY_SIZES)
def test_zero_extent(op, rng, size):
    args = op.arguments(rng, (2,), size)
    got = op.call(*args)
    assert jax.tree.leaves(got)[0].shape[0] == 2
    assert_agree(jax.vmap(op.call)(*args), got)


@every_op
@pytest.mark.kernels
@pytest.mark.parametrize("size", EMPTY_SIZES, ids=str)
def test_kernel_matches_its_definition_at_zero_extent(op, rng, size):
    args = op.arguments(rng, (2,), size)
    got = op.call(*args)
    assert jax.tree.leaves(got)[0].shape[0] == 2
    assert_agree(got, plain(op.call, *args))


@every_op
def test_numpy_views_give_what_copies_do(op, rng):
    args = op.arguments(rng, (2 * BATCH[0],))
    views = take(args, slice(None, None, -2))
    for view in jax.tree.leaves(views):
        view.flags.writeable = False
    assert_agree(op.call(*views), op.call(*jax.tree.map(np.array, views)), 0)


@every_op
def test_the_other_byte_order_gives_the_same(op, rng):
    args = op.arguments(rng, BATCH)

    def swapped(each):
        if isinstance(each, jg.Padded | jg.Packed):
            return type(each)(*map(swapped, jax.tree.leaves(each)))
        return jax.tree.map(lambda array: array.astype(array.dtype.newbyteorder()), each)

    assert_agree(op.call(*map(swapped, args)), op.call(*args), 0)


@over([op for op in OPS if op.padded])
def test_padding_is_never_read_and_sizes_are_clamped(op, rng):
    x, *parameters = op.arguments(rng, BATCH)
    x.sizes = np.array([[7, 30], [20, 34], [0, 9], [5, 0]] * 2, np.int32)
    # The CPU backend may read NumPy's memory in place, and later.
    expected = jax.block_until_ready(op.call(x, *parameters))
    for slot, (height, width) in zip(x.data, x.sizes, strict=True):
        slot[height:] = slot[:, width:] = np.nan
    x.sizes = np.array([[7, 30], [2**31 - 1, 35], [-(2**31), 9], [5, -1]] * 2, np.int32)
    jax.tree.map(assert_same_bits, op.call(x, *parameters), expected)


def check_sharded(op, call, sharded_args, expected, sharding):
    compiled = jax.jit(call).lower(*sharded_args).compile()
    assert not collectives(compiled)
    got = compiled(*sharded_args)
    assert_agree(got, expected, op.tolerance)
    pixels = jax.tree.leaves(got)[0]
    assert pixels.sharding.is_equivalent_to(sharding, pixels.ndim)


@product_for_kernels(op=REPRESENTATIVES, axis_type=AXIS_TYPES, mapped=[False, True])
def test_sharded_batch_needs_no_collective(op, rng, axis_type, mapped):
    args = op.arguments(rng, BATCH)
    sharding = NamedSharding(cpu_mesh(axis_type), P("batch"))
    sharded, expected = jax.device_put(args, sharding), op.call(*args)
    with jax.set_mesh(sharding.mesh) if mapped else contextlib.nullcontext():
        check_sharded(op, jax.vmap(op.call) if mapped else op.call, sharded, expected, sharding)


@product_for_kernels(
    op=with_parameters(REPRESENTATIVES), axis_type=AXIS_TYPES, shared=["image", "parameters"]
)
def test_sharding_with_a_broadcast_operand(op, rng, axis_type, shared):
    """XLA's batch partitioner silently gives wrong numbers for an operand whose axis is 1."""
    mesh = cpu_mesh(axis_type)
    split, whole = NamedSharding(mesh, P("batch")), NamedSharding(mesh, P())
    if shared == "image":
        x, *parameters = op.arguments(rng, (1,), parameter_batch=BATCH)
        expected = op.call(spread(x, (1,), BATCH), *parameters)
        sharded = [jax.device_put(x, whole), *jax.device_put(parameters, split)]
    else:
        x, *parameters = op.arguments(rng, BATCH, parameter_batch=())
        expected = op.call(x, *spread(parameters, (), BATCH))
        sharded = [jax.device_put(x, split), *parameters]
    check_sharded(op, op.call, sharded, expected, split)


@product_for_kernels(op=REPRESENTATIVES, axis_type=AXIS_TYPES[::-1])
def test_two_sharded_axes_with_unsharded_parameters(op, rng, axis_type):
    x, *parameters = op.arguments(rng, (2, 4))
    sharding = NamedSharding(cpu_mesh(axis_type, (2, 2), ("a", "b")), P("a", "b"))
    sharded = [jax.device_put(x, sharding), *parameters]
    expected = one_by_one(op.call, (x, *parameters), (2, 4))
    check_sharded(op, op.call, sharded, expected, sharding)


@product_for_kernels(
    op=named("crop_resize", "blur", "flip", "ycbcr", "warp", "sample"), axis_type=AXIS_TYPES
)
def test_an_image_split_across_devices_is_gathered(op, rng, axis_type):
    x, *parameters = op.arguments(rng, BATCH)
    rows = NamedSharding(cpu_mesh(axis_type), P(None, "batch"))
    got = jax.jit(op.call)(jax.device_put(x, rows), *parameters)
    assert_agree(got, op.call(x, *parameters), op.tolerance)


@every_primitive
def test_shard_map_with_shared_parameters(op, rng):
    x, *parameters = op.arguments(rng, BATCH, parameter_batch=())
    sharding = NamedSharding(cpu_mesh(AxisType.Explicit), P("batch"))
    specs = (P("batch"), *[P()] * len(parameters))
    call = jax.shard_map(op.call, mesh=sharding.mesh, in_specs=specs, out_specs=P("batch"))
    sharded = [jax.device_put(x, sharding), *parameters]
    check_sharded(op, call, sharded, op.call(x, *spread(parameters, (), BATCH)), sharding)


@every_op
@pytest.mark.built
@pytest.mark.plain
def test_cuda_lowers_to_one_handler_in_every_dtype(op, rng):
    for dtype in op.kernel_dtypes:
        text = lowered_text(op.call, op.arguments(rng, BATCH, dtype=dtype), "cuda")
        assert text.count(f"custom_call @{op.target}(") == 1


@pytest.mark.built
@pytest.mark.plain
@pytest.mark.parametrize(
    "op, dtype",
    [(op, dtype) for op in OPS for dtype in DTYPES if dtype not in op.kernel_dtypes],
    ids=lambda each: getattr(each, "name", each),
)
def test_a_dtype_with_no_kernel_lowers_to_no_handler(op, rng, dtype):
    text = lowered_text(op.call, op.arguments(rng, BATCH, dtype=dtype), "cuda")
    assert f"custom_call @{op.target}(" not in text


@every_primitive
@pytest.mark.built
@pytest.mark.plain
def test_tpu_lowers_to_no_handler(op, rng):
    args = op.arguments(rng, BATCH, dtype=op.kernel_dtypes[-1])
    assert "@jaxgpu_" not in lowered_text(op.call, args, "tpu")


@over(with_parameters(OPS))
@pytest.mark.built
@pytest.mark.plain
def test_a_broadcast_image_is_not_copied_on_one_device(op, rng):
    args = op.arguments(rng, (2, 1), dtype=op.kernel_dtypes[-1], parameter_batch=(2, 5))
    (call,) = re.findall(f"@{op.target}.*", lowered_text(op.call, args, "cuda"))
    assert ": (tensor<2x1x" in call


@every_primitive
def test_float64_is_plain_jax(op, rng):
    args = op.arguments(rng, BATCH)
    expected = op.call(*args)
    with jax.enable_x64():
        assert_agree(op.call(*args), expected, op.tolerance)
        widen = lambda a: a.astype("float64") if a.dtype == "float32" else a  # noqa: E731
        got = op.call(*jax.tree.map(widen, args))
        assert_agree(got, jax.tree.map(widen, jax.device_get(expected)), op.tolerance)


@every_primitive
def test_export_with_a_symbolic_batch(op, rng):
    args = op.arguments(rng, BATCH)
    leaves, structure = jax.tree.flatten(args)
    flat = jax.jit(lambda *leaves: jax.tree.leaves(op.call(*structure.unflatten(leaves))))
    exported = jax.export.export(flat, disabled_checks=jg.export_checks())(*symbolic_batch(leaves))
    assert_agree(exported.call(*leaves), jax.tree.leaves(op.call(*args)), op.tolerance)


@every_op
@pytest.mark.kernels
@pytest.mark.parametrize("dtype", DTYPES)
def test_kernel_matches_its_definition(op, rng, dtype):
    """The images span several tiles, and end in part of one."""
    args = op.arguments(rng, (3,), (67, 131), dtype)
    assert_agree(op.call(*args), plain(op.call, *args), op.tolerance)


@every_op
@pytest.mark.kernels
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_kernel_matches_its_definition_on_tiny_images(op, rng, dtype):
    args = op.arguments(rng, (3,), (3, 5), dtype)
    assert_agree(op.call(*args), plain(op.call, *args), op.tolerance)


@every_op
@pytest.mark.gpu
def test_replays_in_a_command_buffer_with_new_buffers(op, rng):
    options = {"xla_gpu_graph_min_graph_size": 1}
    call = jax.jit(lambda a, b: (op.call(*a), op.call(*b)), compiler_options=options)
    for _ in range(4):
        a, b = op.arguments(rng, BATCH), op.arguments(rng, BATCH)
        expected = plain(op.call, *a), plain(op.call, *b)
        assert_agree(call(*jax.tree.map(jnp.asarray, (a, b))), expected, op.tolerance)
