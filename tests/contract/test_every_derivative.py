"""What holds for the derivatives of every op."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from jax.test_util import check_grads

import jaxgpu as jg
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
    stack,
    take,
)
from jaxgpu._core.primitive import primitives
from op_table import OPS, over

WITH_KERNELS = {kernel.target for kernel in primitives if kernel.gradient}
ops_with_gradient_kernels = over([op for op in OPS if op.target in WITH_KERNELS])
# Derivatives are slow to compile, so most tests take an op that has two rows in only one of them.
LEFT_OUT = {"blur", "flip", "sample", "warp-cubic"}
LEFT_OUT |= {f"{name}-padded" for name in ("resize", "crop_resize", "ycbcr", "warp")}
SOME = [op for op in OPS if op.name not in LEFT_OUT]
every_op = over(SOME)
ops_with_parameters = over([op for op in SOME if op.parameters(np.random.default_rng(), ())])


def case(op, rng, *shapes, **options):
    """The jitted gradients of `op`, and their arguments: a cotangent, and then the op's."""
    args = op.arguments(rng, *shapes, **options)
    return jax.jit(gradients_of(op.call)), (cotangent_for(rng, op.call, args), *args)


def test_the_resampling_ops_have_gradient_kernels():
    names = {"warp", "antialiased_warp", "sample", "resize", "gaussian_blur"}
    assert {f"jaxgpu_{name}" for name in names} <= WITH_KERNELS


@every_op
@pytest.mark.plain
def test_finite_differences_to_second_order_in_both_modes(op, rng):
    """In float64, where a step can be small enough to cross no kink.

    Op by op, each derivative is compiled once, and not again as a part of each higher one.
    """
    args = op.arguments(rng, (2,), (12, 16))
    with jax.enable_x64(), jax.numpy_dtype_promotion("standard"), jax.disable_jit():
        function, floats = on_floats(op.call, args)
        floats = [jnp.asarray(each, "float64") for each in floats]
        check_grads(function, floats, order=2, eps=1e-8, atol=1e-4, rtol=1e-4)


@every_op
def test_vmap_gives_each_samples_gradient_of_a_shared_image(op, rng):
    gradients, (cotangent, x, *parameters) = case(op, rng, (3,))
    x = take(x, 0)
    got = jax.vmap(lambda c, *p: gradients(c, x, *p))(cotangent, *parameters)
    each = [gradients(cotangent[i], x, *take(parameters, i)) for i in range(3)]
    assert_gradients_agree(got, stack(each))


@ops_with_parameters
def test_a_shared_operand_gets_the_sum_of_its_gradients(op, rng):
    gradients, (cotangent, x, *parameters) = case(op, rng, (2, 1), parameter_batch=(1, 3))
    copies = jax.tree.map(lambda a: np.broadcast_to(a, (2, 3, *a.shape[2:])), (x, *parameters))
    of_image, *others = gradients(cotangent, *copies)
    expected = [of_image.sum(1, keepdims=True), *(each.sum(0, keepdims=True) for each in others)]
    assert_gradients_agree(gradients(cotangent, x, *parameters), expected)


@over([op for op in OPS if op.name in ("crop_resize", "warp-cubic")])
def test_jacobians_and_hessians_agree_between_modes(op, rng):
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


@every_op
def test_reverse_mode_saves_only_the_inputs(op, rng):
    args = op.arguments(rng, (2,))
    function, floats = on_floats(op.call, args)
    saved = jax.eval_shape(lambda *floats: jax.vjp(function, *floats)[1], *floats)
    # What is smaller belongs to the arithmetic on parameters.
    large = [leaf.size for leaf in jax.tree.leaves(saved) if leaf.size > 100]
    assert sum(large) <= sum(leaf.size for leaf in jax.tree.leaves(args))


@every_op
@pytest.mark.parametrize("batch, size", [((0,), (20, 34)), ((2,), (0, 34))])
def test_zero_work(op, rng, batch, size):
    gradients, args = case(op, rng, batch, size)
    got = gradients(*args)
    assert [each.shape for each in got] == [each.shape for each in on_floats(op.call, args[1:])[1]]
    assert_gradients_agree(got, plain(gradients, *args))
    assert args[0].size or not any(np.any(each) for each in got)


@over([op for op in OPS if op.padded])
def test_padding_reaches_no_gradient_and_gets_none(op, rng):
    gradients, (cotangent, x, *parameters) = case(op, rng, (3,))
    x.sizes = np.array([[7, 30], [0, 9], [20, 11]], np.int32)
    # The CPU backend may read NumPy's memory in place, and later.
    expected = jax.block_until_ready(gradients(cotangent, x, *parameters))
    for slot, (height, width) in zip(x.data, x.sizes, strict=True):
        slot[height:] = slot[:, width:] = np.nan
    got = gradients(cotangent, x, *parameters)
    assert_gradients_agree(got, expected)
    assert np.any(got[0]) and not np.asarray(got[0])[np.isnan(x.data)].any()


@pytest.mark.parametrize(
    "op, axis_type",
    [(op, AxisType.Explicit) for op in SOME] + [(op, AxisType.Auto) for op in SOME[::3]],
    ids=lambda each: each.name,
)
def test_sharded_gradients_need_no_collective(op, rng, axis_type):
    gradients, args = case(op, rng, (8,))
    sharded = jax.device_put(args, NamedSharding(cpu_mesh(axis_type), P("batch")))
    compiled = gradients.lower(*sharded).compile()
    assert not collectives(compiled)
    assert_gradients_agree(compiled(*sharded), gradients(*args))


@over([op for op in OPS if op.name in ("crop_resize", "warp", "sample-padded")])
@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit, "shard_map"], ids=str)
@pytest.mark.parametrize("shared", ["image", "parameters"])
def test_sharded_gradient_of_a_shared_operand_is_only_reduced(op, rng, axis_type, shared):
    batches = ((1,), (8,)) if shared == "image" else ((8,), (1,))
    gradients, args = case(op, rng, batches[0], parameter_batch=batches[1])
    expected = gradients(*args)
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


@over([op for op in SOME if op.target in WITH_KERNELS])
@pytest.mark.kernels
def test_deterministic_gradients_repeat_and_are_as_accurate(op, rng):
    gradients, args = case(op, rng, (3,))
    with jg.deterministic():
        first, *others = (gradients(*args) for _ in range(4))
    for other in others:
        jax.tree.map(assert_same_bits, other, first)
    assert_gradients_agree(first, gradients(*args), 2e-6)


@over([op for op in OPS if op.name in ("crop_resize", "warp-padded", "jitter")])
def test_gradients_through_checkpoint_scan_and_export(op, rng):
    gradients, args = case(op, rng, (3,))
    expected = gradients(*args)

    def one_by_one(*batch):
        return jax.lax.map(jax.checkpoint(lambda sample: op.call(*sample)), batch)

    assert_gradients_agree(jax.jit(gradients_of(one_by_one))(*args), expected)
    leaves, structure = jax.tree.flatten(args)
    (batch,) = jax.export.symbolic_shape("batch")
    specs = [jax.ShapeDtypeStruct((batch, *leaf.shape[1:]), leaf.dtype) for leaf in leaves]
    flat = jax.jit(lambda *leaves: gradients(*structure.unflatten(leaves)))
    exported = jax.export.export(flat, disabled_checks=jg.export_checks())(*specs)
    assert_gradients_agree(exported.call(*leaves), expected)
