"""Host values that cannot mean what the caller thinks raise, in every op."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

import jaxgpu as jg
from helpers import assert_same_bits, noise

pytestmark = pytest.mark.plain

X = np.zeros((2, 3, 3), "uint8")

# The ops that take `method` and `fill`.
RESAMPLING = {
    "resize": lambda x, **options: jg.resize(x, (3, 5), fit="pad", **options),
    "crop_resize": lambda x, **options: jg.crop_resize(x, (-2, 0, 3, 2), (3, 5), **options),
    "warp": lambda x, **options: jg.warp(x, [[1, 0, 1.3], [0, 1, 0.4]], **options),
    "sample": lambda x, **options: jg.sample(x, [[[-9, 0], [1.2, 0.7]]], **options),
}
NORMALISING = {
    "resize": RESAMPLING["resize"],
    "crop_resize": RESAMPLING["crop_resize"],
    "adjust_color": jg.adjust_color,
    "apply": lambda x, **options: jg.apply(x, jg.Geometry.of(x), **options),
    "apply-color": lambda x, **options: jg.apply(x, jg.Geometry.of(x), color=jg.Color(), **options),
}
COPYING = {
    **{name: lambda x, op=op: op(x, method="nearest") for name, op in RESAMPLING.items()},
    "flip": lambda x: jg.flip(x, vertical=True),
    "erase": lambda x: jg.erase(x, (0, 0, 1, 1)),
    "mask": lambda x: jg.Geometry.of(X).mask(x[..., 0]),
    "list": lambda x: jg.flip([jnp.asarray(np.zeros(x.shape, x.dtype.name)), x], vertical=True),
    "Padded": lambda x: jg.Padded(x, (2, 3)),
    "Padded.from_list": lambda x: jg.Padded.from_list([x]),
    "Packed": lambda x: jg.Packed(x.reshape(1, 6, 3), [(2, 3)], [0]),
    "rebuilt": lambda x: jg.resize(
        jax.tree.map(lambda a: x[None] if a.ndim == 4 else a, jg.Padded.from_list([X])),
        (1, 1),
        method="nearest",
    ),
    "map_coordinates": lambda x: jg.compat.map_coordinates(x, [0, 0, 0], 0),
}


def trace(call, *args, **options):
    """Runs the checks, and compiles nothing."""
    return jax.eval_shape(lambda: call(*args, **options))


@pytest.mark.parametrize("name", COPYING)
def test_64_bit_labels_that_would_wrap_raise(name):
    for dtype, label in [("int64", 2**32 + 7), (">i8", -(2**31) - 1), ("uint64", 2**32)]:
        x = X.astype(dtype)
        x[1, 2, 0] = label
        with pytest.raises(ValueError, match=f"holds {label}.*jax_enable_x64"):
            trace(COPYING[name], x)
    trace(COPYING[name], np.full(X.shape, 2**31 - 1))


def test_64_bit_labels_that_fit_are_kept():
    for dtype, labels in [("int64", [-(2**31), 2**31 - 1]), ("uint64", [0, 2**32 - 1])]:
        x = np.array(labels, dtype)[:, None, None]
        assert jg.flip(x, vertical=True).ravel().tolist() == labels[::-1]
    wide = np.int64([[[2**32 + 7], [0]]])
    with jax.enable_x64():
        assert jg.erase(wide, (1, 0, 2, 1), fill=2**40).ravel().tolist() == [2**32 + 7, 2**40]
    with pytest.raises(ValueError, match=r"fill must .*jax_enable_x64"):
        jg.erase(wide * 0, (1, 0, 2, 1), fill=2**40)
    assert jg.erase(np.uint32([[[0]]]), (0, 0, 2**40, 1), fill=2**32 - 1).item() == 2**32 - 1


@pytest.mark.parametrize("op", [*RESAMPLING.values(), NORMALISING["apply"]])
@pytest.mark.parametrize("method", ["nearest", "linear"])
def test_a_fill_that_would_saturate_raises(op, method):
    for fill, got in [(-1, "-1"), ((0, 256, 0), "256"), (np.nan, "nan")]:
        with pytest.raises(ValueError, match=f"fill must be from 0 to 255.*uint8.*got {got}"):
            trace(op, X, fill=fill, method=method)
    with pytest.raises(ValueError, match=r"fill must be from 0 to 1.*float32.*got 114"):
        trace(op, X.astype("float32"), fill=114, dtype="uint8", method=method)
    with pytest.raises(ValueError, match=r"fill must be from -65504"):
        trace(op, X.astype("float16"), fill=1e5, method=method)
    trace(op, X, fill=255, method=method)
    trace(op, X, fill=np.nan, dtype="float32", method=method)
    trace(op, X.astype("float32"), fill=-1024, method=method)


@pytest.mark.parametrize("dtype, fill", [("uint8", -1), ("int8", 255), ("bool", 255), ("int4", 8)])
def test_erase_refuses_a_fill_that_the_dtype_cannot_hold(dtype, fill):
    with pytest.raises(ValueError, match=f"fill must be from .* {dtype} input; got {fill}"):
        jg.erase(X.astype(jnp.dtype(dtype)), (0, 0, 1, 1), fill=fill)


@pytest.mark.parametrize("name", NORMALISING)
def test_mean_and_std_in_the_wrong_scale_raise(name):
    op, floats = NORMALISING[name], X.astype("float32")
    for x, options, message in [
        (X, {"mean": 123.7}, r"mean must be in the 0\.\.1 scale .* 255\); got 123\.7"),
        (X.astype("uint16"), {"std": (0.2, 58.4, 0.2)}, r"std must be .* 65535\).*; got 58\.4"),
        (X, {"std": 0}, "std must be .*not 0; got 0"),
        (floats, {"std": 0}, "std must be .*not 0; got 0"),
        (floats, {"mean": np.nan}, "mean must be finite; got nan"),
    ]:
        with pytest.raises(ValueError, match=message):
            trace(op, x, **options)
    trace(op, floats, mean=123.7, std=58.4)
    trace(op, X, mean=1, std=1 / 255)


@pytest.mark.parametrize("op", [*RESAMPLING.values(), jg.invert, jg.Geometry.of])
def test_lists_that_stacking_would_misread_raise(op):
    grey = X[..., 0]
    for images, message in [
        ([Image.fromarray(grey)] * 2, r"\[H, W, C\]; got shape \(2, 3\).*\[\.\.\., None\]"),
        ([[grey, grey]], r"\[H, W, C\]; got shape \(2, 3\)"),
        ((jnp.asarray(grey),), r"\[H, W, C\]; got shape \(2, 3\)"),
        (Image.fromarray(grey), r"got shape \(2, 3\).*\[\.\.\., None\]"),
        ([Image.fromarray(X), Image.fromarray(X[:1])], r"\(1, 3, 3\).*Padded\.from_list"),
        ([jnp.asarray(X), jnp.asarray(X[:1])], r"Padded\.from_list"),
        ([X, X / 255], "one dtype.*uint8 and float64"),
    ]:
        with pytest.raises(ValueError, match=message):
            op(images)


def test_lists_of_like_images_and_of_masks_are_stacked(rng):
    x = noise(rng, (2, 2, 3, 3), "uint8")
    assert_same_bits(jg.invert([Image.fromarray(x[0]), x[1]]), 255 - x)
    assert_same_bits(jg.Geometry.of(x).mask(list(x[..., 0])), x[..., 0])


@pytest.mark.parametrize("name", RESAMPLING)
def test_methods_have_the_names_that_jax_gives_them(name):
    def program(method):
        return str(jax.make_jaxpr(lambda x: RESAMPLING[name](x, method=method))(X))

    methods = jax.image.ResizeMethod
    for own, others in {
        "nearest": [methods.NEAREST],
        "linear": ["bilinear", "trilinear", "triangle", methods.LINEAR],
        "cubic": ["bicubic", "tricubic", methods.CUBIC],
        "cubic-pytorch": ["bicubic-pytorch", methods.CUBIC_PYTORCH],
    }.items():
        assert {program(other) for other in others} == {program(own)}
    assert program("bilinear") != program("bicubic")
    assert trace(RESAMPLING[name], X.astype("int32"), method=methods.NEAREST).dtype == "int32"
