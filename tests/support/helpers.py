"""Test data and comparisons."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import skimage.data

import jaxgpu as jg
from jaxgpu._core.settings import plain_jax

DTYPES = ["uint8", "uint16", "float16", "bfloat16", "float32"]
SCALES = {"uint8": 255, "uint16": 65535}


def scale_of(dtype):
    return SCALES.get(jnp.dtype(dtype).name, 1)


def noise(rng, shape, dtype="float32"):
    """Random pixels over the whole of the dtype's scale."""
    if scale_of(dtype) > 1:
        return rng.integers(0, scale_of(dtype) + 1, shape).astype(dtype)
    return np.asarray(rng.random(shape)).astype(jnp.dtype(dtype))


def random_bits(rng, shape, dtype):
    """Any bit patterns, NaNs with payloads among them."""
    dtype = jnp.dtype(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    return rng.integers(0, 256, (*shape, dtype.itemsize), np.uint8).view(dtype)[..., 0]


@functools.cache
def _photo():
    return skimage.data.astronaut()[40:170, 150:301]


def photo(dtype="uint8"):
    """A 130 x 151 RGB photograph."""
    return (_photo() * (scale_of(dtype) / 255)).astype(jnp.dtype(dtype))


def unit(pixels):
    """In float64 and the 0..1 scale."""
    return np.asarray(pixels).astype(np.float64) / scale_of(pixels.dtype)


def assert_same_bits(got, expected):
    got, expected = np.asarray(got), np.asarray(expected)
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    assert got.tobytes() == expected.tobytes()


def assert_matches(got, expected, tolerance):
    """Compares pixels with a float64 oracle in the 0..1 scale, allowing for one rounding."""
    assert got.shape == expected.shape
    scale = scale_of(got.dtype)
    if scale == 1:
        rounding = float(jnp.finfo(got.dtype).eps) / 2
        np.testing.assert_allclose(unit(got), expected, atol=tolerance, rtol=rounding)
        return
    codes, exact = unit(got) * scale, np.clip(expected, 0, 1) * scale
    np.testing.assert_allclose(codes, exact, atol=0.5 + tolerance * scale, rtol=0)
    # A wide tolerance would hide truncation.
    assert exact.size < 2000 or abs((codes - np.round(exact)).mean()) < 0.05


def assert_resampled(got, expected, tolerance):
    """Kernels resample bytes by 16-bit weights, which may cost 0.02 of a level."""
    assert_matches(got, expected, max(tolerance, 0.02 / 255 * (got.dtype == "uint8")))


def assert_agree(got, expected, tolerance=2e-5):
    """Compares two results of one op, as pytrees, which may round a value in opposite ways."""
    assert jax.tree.structure(got) == jax.tree.structure(expected)
    for a, b in zip(jax.tree.leaves(got), jax.tree.leaves(expected), strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        scale = scale_of(a.dtype)
        step = float(jnp.finfo(a.dtype).eps) if jnp.issubdtype(a.dtype, jnp.floating) else 0
        level = 1.001 / scale if scale > 1 else 0
        np.testing.assert_allclose(unit(a), unit(b), atol=tolerance + level, rtol=step)


def plain(function, *args, **kwargs):
    """Calls `function` with every op lowered to its plain-JAX definition."""
    with plain_jax(True):
        return function(*args, **kwargs)


def dirty_padded(rng, images, size):
    """A Padded batch whose padding holds garbage."""
    batch = jg.Padded.from_list(images, size=size)
    dtype = batch.data.dtype
    garbage = np.full_like(batch.data, np.nan) if jnp.issubdtype(dtype, jnp.floating) else None
    data = random_bits(rng, batch.data.shape, dtype) if garbage is None else garbage
    for slot, image in zip(data, images, strict=True):
        slot[: image.shape[0], : image.shape[1]] = image
    return jg.Padded(data, batch.sizes)


def cpu_mesh(axis_type, shape=(4,), names=("batch",)):
    return jax.make_mesh(shape, names, (axis_type,) * len(shape), devices=jax.devices("cpu"))


def collectives(compiled):
    """The compiled program's collectives, but for agreeing on counts, such as a loop's length."""
    found = re.findall(
        r"= (.*) (all-gather|all-to-all|all-reduce|collective-permute)", compiled.as_text()
    )
    count = r"(pred|s32)\[[1,]*\]"
    return [
        (types, kind)
        for types, kind in found
        if kind != "all-reduce" or "[" in re.sub(count, "", types)
    ]


def lowered_text(call, args, platform):
    return jax.jit(call).trace(*args).lower(lowering_platforms=(platform,)).as_text()


def take(tree, index):
    return jax.tree.map(lambda leaf: np.asarray(leaf)[index], tree)


def stack(trees):
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def spread(tree, own, whole):
    """Broadcasts each leaf's leading axes from the shape `own` to `whole`."""
    return jax.tree.map(lambda a: np.broadcast_to(a, (*whole, *a.shape[len(own) :])), tree)


def one_by_one(call, args, batch):
    """Calls `call` on each sample of `batch`. All batches so share one compiled program."""
    results = stack([call(*take(args, index)) for index in np.ndindex(batch)])
    return jax.tree.map(lambda leaf: leaf.reshape(*batch, *leaf.shape[1:]), results)


def symbolic_batch(leaves):
    (batch,) = jax.export.symbolic_shape("batch")
    return [jax.ShapeDtypeStruct((batch, *leaf.shape[1:]), leaf.dtype) for leaf in leaves]


def on_floats(call, args):
    """`call` as a function from the float leaves of `args` to its pixels, and those leaves."""
    leaves, structure = jax.tree.flatten(args)
    places = [i for i, leaf in enumerate(leaves) if jnp.issubdtype(leaf.dtype, jnp.floating)]

    def function(*floats):
        given = dict(zip(places, floats, strict=True))
        merged = structure.unflatten(given.get(i, leaf) for i, leaf in enumerate(leaves))
        return jax.tree.leaves(call(*merged))[0]

    return function, [leaves[i] for i in places]


def cotangent_for(rng, call, args):
    result = jax.tree.leaves(jax.eval_shape(call, *args))[0]
    return rng.uniform(-1, 1, result.shape).astype(result.dtype)


def gradients_of(call):
    """A function of a cotangent and `call`'s arguments, to their float leaves' gradients."""

    def gradients(cotangent, *args):
        function, floats = on_floats(call, args)
        return jax.vjp(function, *floats)[1](cotangent)

    return gradients


def assert_gradients_agree(got, expected, tolerance=2e-4):
    """Each may be off by `tolerance` of its largest value, as it is a sum that may cancel."""
    for a, b in zip(got, expected, strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        step = float(jnp.finfo(a.dtype).eps)
        a, b = np.asarray(a, "float64"), np.asarray(b, "float64")
        assert np.isfinite(b).all()
        np.testing.assert_allclose(a, b, atol=tolerance * abs(b).max(initial=0.1), rtol=step)
