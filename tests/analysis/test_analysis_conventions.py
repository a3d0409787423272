"""The conventions, for the analysis ops, which have no row in `op_table`.

They share their rules for `vmap`, broadcasting and derivatives with the ops of that table. What is
their own is tested here with three programs each: a sharded batch, its gradient, and one image.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import jaxgpu as jg
from helpers import collectives, cpu_mesh, lowered_text, on_floats, symbolic_batch, take
from op_table import Op, over

pytestmark = pytest.mark.plain

SLOT, SIZES = (14, 16), np.int32([[12, 13], [14, 16], [0, 9], [12, 13]])
CROSS = np.array([[0, 1, 0], [1, 1, 1], [0, 1, 0]], bool)


def uniform(*ranges):
    """Each parameter is given by its bounds and the shape of one sample's."""
    return lambda rng, batch: tuple(
        rng.uniform(low, high, (*batch, *shape)).astype("float32") for low, high, *shape in ranges
    )


def row(name, call, *ranges, channels=2):
    return Op(name, "", call, uniform(*ranges), lambda h, w: (h, w, channels), padded=True)


def pixels(x):
    return jax.tree.leaves(x)[0]


def against_its_square(metric):
    return lambda x, span: metric(x, jax.lax.stop_gradient(pixels(x)) ** 2, data_range=span)


def clahe(x, limit):
    codes = jax.tree.map(lambda a: (255 * a).astype("uint8") if a.dtype == "float32" else a, x)
    return jg.clahe(codes, clip_limit=limit, grid=(2, 3))


def warp_flow(x, move):
    flow = jnp.broadcast_to(
        move[..., None, None, :], (*move.shape[:-1], *pixels(x).shape[-3:-1], 2)
    )
    return jg.warp_flow(x, flow)


SMOOTH = [
    row("correlate", jg.correlate, (-1, 1, 23, 3)),
    row("sobel", lambda x: jg.sobel(x)[0]),
    row("median", lambda x: jg.median(x, (2, 3))),
    row("dilate", lambda x: jg.dilate(x, CROSS)),
    row("adjust_gamma", jg.adjust_gamma, (1.5, 2)),
    row("psnr", against_its_square(jg.psnr), (1, 2)),
    row("ssim", against_its_square(jg.ssim), (1, 2)),
    row("roi_align", lambda x, boxes: jg.roi_align(x, boxes, (2, 3), samples=1), (0, 13, 3, 4)),
    row("warp_flow", warp_flow, (-2, 2, 2)),
]
STEPPED = [
    row("clahe", clahe, (1, 90)),
    row("jpeg_artifacts", jg.jpeg_artifacts, (1, 100), channels=3),
]
NMS = row(
    "nms", lambda _, b, s, iou: jg.nms(b, s, iou, limit=5), (0, 9, 600, 4), (0, 1, 600), (0, 0.3)
)
ROWS = [*SMOOTH, *STEPPED, NMS]


def batch_of(op, rng):
    """A `Padded` with NaN for padding, and the parameters."""
    x, *parameters = op.arguments(rng, (4,), SLOT)
    for slot, (height, width) in zip(x.data, SIZES, strict=True):
        slot[height:] = slot[:, width:] = np.nan
    return jg.Padded(x.data, SIZES), *parameters


@over(ROWS)
def test_a_sharded_padded_batch_gives_each_images_own_result(op, rng):
    x, *parameters = args = batch_of(op, rng)
    sharding = NamedSharding(cpu_mesh(AxisType.Auto), P("batch"))
    sharded = jax.device_put(args, sharding)
    compiled = jax.jit(op.call).lower(*sharded).compile()
    assert not collectives(compiled)
    got = pixels(compiled(*sharded))
    assert got.sharding.is_equivalent_to(sharding, got.ndim)
    got, alone = np.asarray(got), jax.jit(op.call)
    for index in (0, 3):
        expected = np.asarray(pixels(alone(x.data[index, :12, :13], *take(parameters, index))))
        if got.shape[1:3] == SLOT:
            expected = np.pad(expected, [(0, 2), (0, 3), (0, 0)])
        assert np.isfinite(expected).all() and expected.any()
        # A blend of CLAHE's that is half way may round either way.
        np.testing.assert_allclose(got[index], expected, 1e-5, 1 if op.name == "clahe" else 2e-5)
    if op is not NMS:
        assert np.isnan(got[2]) if got.ndim == 1 else not got[2].any()


@over(SMOOTH)
def test_gradients_shard_and_match_finite_differences(op, rng):
    x, *parameters = batch_of(op, rng)
    sharding = NamedSharding(cpu_mesh(AxisType.Auto), P("batch"))
    # The metrics' second image must not move with the first.
    other = x.data**2

    def loss(floats, weights, other):
        call = op.call
        if op.name in ("ssim", "psnr"):
            call = lambda x, span: getattr(jg, op.name)(x, other, data_range=span)  # noqa: E731
        result = on_floats(call, (x, *parameters))[0](*floats)
        return jnp.nansum(result * weights, tuple(range(1, result.ndim)))

    with jax.enable_x64():
        floats = [each.astype("float64") for each in (x.data, *parameters)]
        weights = rng.normal(size=pixels(jax.eval_shape(op.call, x, *parameters)).shape)

        def both(floats, weights, other):
            losses, pull_back = jax.vjp(lambda own: loss(own, weights, other), floats)
            return losses, pull_back(jnp.ones_like(losses))[0]

        place = functools.partial(jax.device_put, device=sharding)
        compiled = jax.jit(both).lower(*place((floats, weights, other))).compile()
        assert not collectives(compiled)

        def run(floats):
            return jax.device_get(compiled(*place((floats, weights, other))))

        losses, gradients = run(floats)
        for index, gradient in enumerate(gradients):
            step = 1e-7 * rng.normal(size=gradient.shape)
            after, _ = run([a + step if n == index else a for n, a in enumerate(floats)])
            assert np.isfinite(gradient).all() and gradient.any()
            assert (after - losses).sum() == pytest.approx((gradient * step).sum(), rel=1e-3)


@over(ROWS)
def test_tracing_keeps_a_mapped_sharded_symbolic_or_empty_batch(op, rng):
    args = batch_of(op, rng)
    leaves, structure = jax.tree.flatten(args)
    whole = pixels(jax.eval_shape(op.call, *args)).shape
    symbolic = symbolic_batch(leaves)
    got = pixels(jax.eval_shape(op.call, *structure.unflatten(symbolic)))
    assert got.shape == (symbolic[0].shape[0], *whole[1:])
    assert pixels(jax.eval_shape(op.call, *take(args, slice(0)))).shape == (0, *whole[1:])
    mesh = cpu_mesh(AxisType.Explicit)
    sharded = jax.device_put(args, NamedSharding(mesh, P("batch")))
    with jax.set_mesh(mesh):
        for call in (op.call, jax.vmap(op.call)):
            got = pixels(jax.eval_shape(call, *sharded))
            assert got.shape == whole and got.sharding.spec[0] == "batch"


def test_images_with_no_pixels(rng):
    """The companions are above. One program holds every op, as each is next to nothing."""
    ops = [*SMOOTH, *STEPPED]
    args = [op.arguments(rng, (2,), (0, 5)) for op in ops]
    results = jax.jit(
        lambda args: {op.name: pixels(op.call(*a)) for op, a in zip(ops, args, strict=True)}
    )(args)
    results = jax.device_get(results)
    assert np.isnan([results.pop("ssim"), results.pop("psnr")]).all()
    np.testing.assert_array_equal(results.pop("roi_align"), np.zeros((2, 3, 2, 3, 2)))
    assert {each.shape[:3] for each in results.values()} == {(2, 0, 5)}


@pytest.mark.built
@over(ROWS)
def test_a_gpu_gets_no_product_that_it_would_round_to_tf32(op, rng):
    text = lowered_text(op.call, batch_of(op, rng), "cuda")
    assert "stablehlo.convolution" not in text and "stablehlo.dot_general" not in text


X, BOXES, KEY = np.zeros((2, 12, 12, 3), "uint8"), np.zeros((5, 4)), np.uint32([0, 7])
SIGNED, FLOW = X.astype("int16"), np.zeros((12, 12, 2))


def test_a_new_number_compiles_nothing(caplog):
    def call(number):
        jg.adjust_gamma(X, number), jg.psnr(X, X, data_range=number)

    call(1)
    with jax.log_compiles():
        call(2.5), call(np.float64(3))
    assert not [message for message in caplog.messages if message.startswith("Compiling")]


REFUSED = [
    (lambda: jg.correlate(X, [1, 2, 1]), r"kernel must be \[..., kh, kw\]"),
    (lambda: jg.correlate(X, np.ones((0, 3))), "each side of kernel must be at least 1"),
    (lambda: jg.correlate(X, np.ones((256, 1))), r"kernel is limited to 2\*\*8 - 1"),
    (lambda: jg.correlate(X, np.ones((3, 3, 3))), r"broadcast together; got x \(2,\), kernel"),
    (lambda: jg.correlate(X > 0, [[1]]), "x's dtype must be one of"),
    (lambda: jg.sobel(X, border="mirror"), "border must be one of"),
    (lambda: jg.sobel(jg.Packed.from_list(X)), "cannot be a Packed"),
    (lambda: jg.median(X, 2.5), "size must be a positive int"),
    (lambda: jg.median(X, (3, 3, 3)), "size must be a positive int"),
    (lambda: jg.median(X[0, ..., 0], 3), "axis of channels"),
    (lambda: jg.dilate(X, 0), "each side of footprint must be at least 1"),
    (lambda: jg.dilate(X, [True, True]), r"a size or \[h, w\] bools"),
    (lambda: jg.dilate(X, [[0.5]]), "footprint must be bools"),
    (lambda: jg.dilate(X, ~CROSS & CROSS), "must have a pixel"),
    (lambda: jg.erode(X, np.indices((99, 99)).sum(0) % 2), "rectangles in footprint is limited"),
    (lambda: jax.jit(jg.erode)(X, CROSS), "footprint cannot be traced"),
    (lambda: jg.clahe(X / 255), "must be one of uint8, uint16"),
    (lambda: jg.clahe(X, clip_limit=-1), "clip_limit must be at least 0"),
    (lambda: jg.clahe(X.astype("uint16"), grid=(99, 99)), "tiles of grid"),
    (lambda: jg.adjust_gamma(X, 0), "gamma must be above 0"),
    (lambda: jg.adjust_gamma(SIGNED, 2), "x's dtype must be one of"),
    (lambda: jg.jpeg_artifacts(X, 0.75), "quality must be from 1 to 100"),
    (lambda: jg.jpeg_artifacts(X[..., :2], 75), "1 or 3 channels"),
    (lambda: jg.ssim(X[:, :10], X[:, :10]), "must hold a window of 11 x 11"),
    (lambda: jg.ssim(X, X[..., :1]), "one size and the same channels"),
    (lambda: jg.psnr(SIGNED, SIGNED), "data_range is required"),
    (lambda: jg.psnr(X, X / 255, data_range=1), "must have one scale"),
    (lambda: jg.psnr(X, X, data_range=0), "data_range must be above 0"),
    (lambda: jg.roi_align(X, BOXES[0], (2, 2)), r"boxes must be \[..., N, 4\]"),
    (lambda: jg.roi_align(X, BOXES, (2, 2), samples=-1), "samples must be at least 1"),
    (lambda: jg.roi_align(X, BOXES, (2, 2), scale=0), "scale must be above 0"),
    (lambda: jg.nms(BOXES, np.ones(4), 0.5, limit=2), r"scores must be \[..., 5\]"),
    (lambda: jg.nms(BOXES, np.ones(5), 50, limit=2), "iou must be a share"),
    (lambda: jg.nms(BOXES, np.ones(5), 0.5, limit=2, classes=np.ones(5)), "must be integers"),
    (lambda: jg.warp_flow(X, FLOW.T), r"flow must be \[..., H, W, 2\]"),
    (lambda: jg.warp_flow(X, FLOW[:6]), "flow must have the size of x"),
    (lambda: jg.warp_flow(SIGNED, FLOW, fill=1e5), "fill must be from -32768 to 32767"),
    (lambda: jg.random.elastic(KEY, (), (4, 4), alpha=1, sigma=-1), "sigma must be finite"),
    (lambda: jg.random.elastic(KEY, (), (4, 4), alpha=1, sigma=(1, 1, 1)), "one for each axis"),
    (lambda: jg.random.elastic(KEY, (), (4, 4), alpha=[1, 2], sigma=1), "broadcast to shape"),
]


@pytest.mark.parametrize("call, message", REFUSED, ids=[message for _, message in REFUSED])
def test_bad_input_is_refused(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
