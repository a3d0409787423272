"""What holds for the derivatives of every op.

Derivatives are slow to compile, so most tests take one row of each primitive, and share one program
of it for `BATCH`.
"""

import contextlib
import functools

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from jax.test_util import check_grads

import jaxgpu as jg
from covering import each_value, product_for_kernels
from helpers import (
    assert_gradients_agree,
    assert_same_bits,
    collectives,
    cotangent_for,
    cpu_mesh,
    gradients_of,
    lowered_text,
    on_floats,
    plain,
    spread,
    symbolic_batch,
    take,
)
from jaxgpu._core.primitive import primitives
from op_table import OPS, REPRESENTATIVES, every_op, every_primitive, named, over, with_parameters

WITH_KERNELS = {kernel.target for kernel in primitives if kernel.gradient}
ops_with_gradient_kernels = over([op for op in OPS if op.target in WITH_KERNELS])
# Rows whose definitions take steps that those of `REPRESENTATIVES` do not.
VARIANTS = named(
    "resize", "warp-cubic-padded", "warp-volume", "warp-nearest", "flip-volume", "nv12", "policy"
)
BATCH = (8,)


@functools.cache
def jitted_gradients(op):
    return jax.jit(gradients_of(op.call))


def case(op, rng, *shapes, **options):
    """The jitted gradients of `op`, and their arguments: a cotangent, and then the op's."""
    args = op.arguments(rng, *shapes, **options)
    return jitted_gradients(op), (cotangent_for(rng, op.call, args), *args)


@pytest.mark.plain
def test_the_resampling_ops_have_gradient_kernels():
    names = {"warp", "sample", "resize", "gaussian_blur"}
    assert {f"jaxgpu_{name}" for name in names} <= WITH_KERNELS


@contextlib.contextmanager
def in_float64(op, rng):
    """Yields `op` as a function of its floats, and those. A step can then be too small for a kink.

    Op by op, each derivative is compiled once, and not again as a part of each higher one.
    """
    args = op.arguments(rng, (2,), (12, 16))
    with jax.enable_x64(), jax.numpy_dtype_promotion("standard"), jax.disable_jit():
        function, floats = on_floats(op.call, args)
        yield function, [np.asarray(each, "float64") for each in floats]


check_finite_differences = functools.partial(check_grads, eps=1e-8, atol=1e-4, rtol=1e-4)


@over(REPRESENTATIVES + VARIANTS)
@pytest.mark.plain
@pytest.mark.costly
def test_finite_differences_in_both_modes(op, rng):
    with in_float64(op, rng) as (function, floats):
        check_finite_differences(function, floats, order=1)


@every_primitive
@pytest.mark.plain
@pytest.mark.costly
def test_finite_differences_of_the_gradient(op, rng):
    """Forward over reverse mode, as in a Hessian."""
    with in_float64(op, rng) as (function, floats):
        cotangent = cotangent_for(rng, function, floats)
        gradients = functools.partial(gradients_of(function), cotangent)
        check_finite_differences(gradients, floats, order=1, modes=["fwd"])


@over(named("blur-padded", "sample-padded"))
@pytest.mark.plain
@pytest.mark.costly
def test_finite_differences_to_second_order_in_every_mix_of_modes(op, rng):
    """All primitives share the rules. One of these definitions has a loop, and the other none."""
    with in_float64(op, rng) as (function, floats):
        check_finite_differences(function, floats, order=2)


@every_primitive
def test_vmap_gives_each_samples_gradient_of_a_shared_image(op, rng):
    gradients, (cotangent, x, *parameters) = case(op, rng, BATCH)
    x = take(x, 0)
    got = jax.vmap(lambda c, *p: gradients(c, x, *p))(cotangent, *parameters)
    assert_gradients_agree(got, gradients(cotangent, spread(x, (), BATCH), *parameters))


def gradients_of_copies(gradients, args, batch):
    """Gives each sample of `batch` its own copy of what is shared, and adds up their gradients."""

    def copies(leaf):
        sample = leaf.shape[len(batch) :]
        return np.broadcast_to(leaf, (*batch, *sample)).reshape(*BATCH, *sample)

    def total(gradient, leaf):
        shared = tuple(axis for axis in range(len(batch)) if leaf.shape[axis] == 1)
        return np.reshape(np.asarray(gradient), (*batch, *gradient.shape[1:])).sum(
            shared, keepdims=True
        )

    floats = [leaf for leaf in jax.tree.leaves(args[1:]) if leaf.dtype == "float32"]
    return [
        total(*each) for each in zip(gradients(*jax.tree.map(copies, args)), floats, strict=True)
    ]


@over(with_parameters(REPRESENTATIVES))
def test_a_shared_operand_gets_the_sum_of_its_gradients(op, rng):
    gradients, args = case(op, rng, (2, 1), parameter_batch=(1, 4))
    assert_gradients_agree(gradients(*args), gradients_of_copies(gradients, args, (2, 4)))


def test_jacobians_and_hessians_agree_between_modes(rng):
    (op,) = named("warp")
    x, geometry, *others = op.arguments(rng, ())

    def some(geometry):
        return op.call(x, geometry, *others)[4:6, 5:7].ravel()

    forward, reverse = (jax.jit(mode(some))(geometry) for mode in (jax.jacfwd, jax.jacrev))
    assert abs(forward).max() > 1e-3
    assert_gradients_agree([reverse], [forward])
    twice = [jax.hessian(some), jax.jacrev(jax.jacfwd(some))]
    assert_gradients_agree(*([jax.jit(each)(geometry)] for each in twice))


def test_transposing_a_tangent_that_vmap_shares(rng):
    images, shift = rng.random((3, 5, 6, 1), "float32"), np.float32([[2.3, 1.6]])

    def slopes(direction):
        def one(x):
            return jax.jvp(lambda points: jg.sample(x, points), [shift], [direction])[1]

        return jax.vmap(one)(images).sum()

    expected = jax.grad(lambda points: jg.sample(images, points[None]).sum())(shift)
    assert_gradients_agree([jax.grad(slopes)(shift)], [expected])


@pytest.mark.plain
@every_op
def test_reverse_mode_saves_only_the_inputs(op, rng):
    args = op.arguments(rng, (2,))
    function, floats = on_floats(op.call, args)
    saved = jax.eval_shape(lambda *floats: jax.vjp(function, *floats)[1], *floats)
    # What is smaller belongs to the arithmetic on parameters.
    large = [leaf.size for leaf in jax.tree.leaves(saved) if leaf.size > 100]
    assert sum(large) <= sum(leaf.size for leaf in jax.tree.leaves(args))


# A batch and a size.
NO_SAMPLES, NO_PIXELS = ((0,), (20, 34)), ((2,), (0, 34))


@each_value(op=REPRESENTATIVES, shapes=[NO_PIXELS, NO_SAMPLES])
def test_zero_work(op, rng, shapes):
    check_zero_work(op, *case(op, rng, *shapes))


@pytest.mark.kernels
@over(REPRESENTATIVES + VARIANTS)
@pytest.mark.parametrize("shapes", [NO_SAMPLES, NO_PIXELS], ids=str)
def test_kernel_matches_plain_jax_at_zero_work(op, rng, shapes):
    gradients, args = case(op, rng, *shapes)
    assert_gradients_agree(check_zero_work(op, gradients, args), plain(gradients, *args))


def check_zero_work(op, gradients, args):
    got = jax.device_get(gradients(*args))
    assert [each.shape for each in got] == [each.shape for each in on_floats(op.call, args[1:])[1]]
    assert all(np.isfinite(each).all() for each in got)
    assert args[0].size or not any(np.any(each) for each in got)
    return got


@over([op for op in OPS if op.padded])
def test_padding_reaches_no_gradient_and_gets_none(op, rng):
    gradients, (cotangent, x, *parameters) = case(op, rng, BATCH)
    x.sizes = np.array([[7, 30], [0, 9], [20, 11], [1, 34]] * 2, np.int32)
    # The CPU backend may read NumPy's memory in place, and later.
    expected = jax.block_until_ready(gradients(cotangent, x, *parameters))
    for slot, (height, width) in zip(x.data, x.sizes, strict=True):
        slot[height:] = slot[:, width:] = np.nan
    got = gradients(cotangent, x, *parameters)
    assert_gradients_agree(got, expected)
    assert np.any(got[0]) and not np.asarray(got[0])[np.isnan(x.data)].any()


@product_for_kernels(op=REPRESENTATIVES, axis_type=[AxisType.Explicit, AxisType.Auto])
def test_sharded_gradients_need_no_collective(op, rng, axis_type):
    gradients, args = case(op, rng, BATCH)
    sharded = jax.device_put(args, NamedSharding(cpu_mesh(axis_type), P("batch")))
    compiled = gradients.lower(*sharded).compile()
    assert not collectives(compiled)
    assert_gradients_agree(compiled(*sharded), gradients(*args))


@product_for_kernels(
    op=named("crop_resize", "warp", "sample-padded"),
    axis_type=[AxisType.Auto, AxisType.Explicit, "shard_map"],
    shared=["image", "parameters"],
)
def test_sharded_gradient_of_a_shared_operand_is_only_reduced(op, rng, axis_type, shared):
    batches = ((1,), BATCH) if shared == "image" else (BATCH, (1,))
    gradients, args = case(op, rng, batches[0], parameter_batch=batches[1])
    expected = gradients_of_copies(gradients, args, BATCH)
    mesh = cpu_mesh(AxisType.Explicit if axis_type == "shard_map" else axis_type)
    specs = [P("batch") if len(jax.tree.leaves(arg)[0]) == 8 else P() for arg in args]
    if axis_type == "shard_map":
        call = jax.shard_map(op.call, mesh=mesh, in_specs=tuple(specs[1:]), out_specs=P("batch"))
        gradients = jax.jit(gradients_of(call))
    sharded = [jax.device_put(a, NamedSharding(mesh, s)) for a, s in zip(args, specs, strict=True)]
    with jax.set_mesh(mesh):
        compiled = gradients.lower(*sharded).compile()
    assert {kind for _, kind in collectives(compiled)} == {"all-reduce"}
    assert_gradients_agree(compiled(*sharded), expected)


@pytest.mark.plain
@ops_with_gradient_kernels
@pytest.mark.built
def test_reverse_mode_lowers_to_one_handler(op, rng):
    text = lowered_text(*case(op, rng, (2,)), "cuda")
    assert text.count(f"custom_call @{op.target}_gradient(") == 1
    assert "scatter" not in text and "while" not in text


@ops_with_gradient_kernels
@pytest.mark.kernels
@pytest.mark.parametrize(
    "dtype, size", [("float32", (3, 5)), ("float32", (37, 61)), ("bfloat16", (20, 34))]
)
def test_gradient_kernel_matches_plain_jax(op, rng, dtype, size):
    gradients, args = case(op, rng, (3,), size, dtype)
    assert_gradients_agree(gradients(*args), plain(gradients, *args))


@over([op for op in REPRESENTATIVES + VARIANTS if op.target in WITH_KERNELS])
@pytest.mark.kernels
def test_deterministic_gradients_repeat_and_are_as_accurate(op, rng):
    gradients, args = case(op, rng, BATCH)
    with jg.deterministic():
        first, *others = (gradients(*args) for _ in range(4))
    for other in others:
        jax.tree.map(assert_same_bits, other, first)
    assert_gradients_agree(first, gradients(*args), 2e-6)


@over(named("crop_resize", "warp-padded", "jitter"))
def test_gradients_through_checkpoint_scan_and_export(op, rng):
    gradients, args = case(op, rng, BATCH)
    expected = gradients(*args)

    def one_by_one(*batch):
        return jax.lax.map(jax.checkpoint(lambda sample: op.call(*sample)), batch)

    assert_gradients_agree(jax.jit(gradients_of(one_by_one))(*args), expected)
    leaves, structure = jax.tree.flatten(args)
    flat = jax.jit(lambda *leaves: gradients(*structure.unflatten(leaves)))
    exported = jax.export.export(flat, disabled_checks=jg.export_checks())(*symbolic_batch(leaves))
    assert_gradients_agree(exported.call(*leaves), expected)
