"""The table of ops that the generic tests run over. A new op adds its rows here."""

import dataclasses
from collections.abc import Callable

import jax
import numpy as np
import pytest

import jaxgpu as jg
from helpers import DTYPES, noise
from jaxgpu._ops.jitter import STEPS


@dataclasses.dataclass(frozen=True)
class Op:
    name: str
    target: str
    # Takes the images, then the parameters.
    call: Callable
    # Draws the per-sample parameters, given a generator and their leading shape.
    parameters: Callable = lambda rng, batch: ()
    # The shape of one sample for a nominal height and width.
    sample: Callable = lambda h, w: (h, w, 3)
    padded: bool = False
    tolerance: float = 2e-5
    kernel_dtypes: tuple[str, ...] = tuple(DTYPES)

    def arguments(self, rng, batch, size=(20, 34), dtype="float32", parameter_batch=None):
        x = noise(rng, (*batch, *self.sample(*size)), dtype)
        if self.padded:
            x = jg.Padded(x, rng.integers(0, np.add(size, 1), (*batch, 2), np.int32))
        return x, *self.parameters(rng, batch if parameter_batch is None else parameter_batch)


def flags(count):
    return lambda rng, batch: tuple(np.asarray(rng.random(batch) < 0.5) for _ in range(count))


def matrices(rng, batch, rows=3):
    spread = np.array([[0.2, 0.3, 4], [0.3, 0.2, 4], [0.003, 0.003, 0]])
    return (np.eye(3) + spread * rng.uniform(-1, 1, (*batch, 3, 3))).astype("float32")[
        ..., :rows, :
    ]


def matrix_and_fill(rows):
    return lambda rng, batch: (matrices(rng, batch, rows), noise(rng, (*batch, 3)))


def whole_pixel_shifts(rng, batch):
    """Matrices that keep points clear of the ties at which roundings pick different pixels."""
    matrix = np.tile(np.eye(2, 3, dtype="float32"), (*batch, 1, 1))
    matrix[..., 2] = rng.integers(-5, 5, (*batch, 2)) + 0.25
    return (matrix,)


def shrinking_matrix_and_fill(rng, batch):
    return matrices(rng, batch) * np.float32([[0.4], [0.7], [1]]), noise(rng, (*batch, 3))


def volume_matrices(rng, batch):
    spread = np.array([[0.2, 0.2, 0.2, 2]] * 2 + [[0.03, 0.03, 0.2, 1], [0.003] * 3 + [0]])
    return ((np.eye(4) + spread * rng.uniform(-1, 1, (*batch, 4, 4))).astype("float32"),)


def points_and_fill(*extents, channels=3):
    def draw(rng, batch):
        points = rng.uniform(-2, np.add(extents, 2), (*batch, 18, 5, len(extents)))
        return points.astype("float32"), noise(rng, (*batch, channels))

    return draw


def sample_any_batch(x, points, fill, **options):
    """Gives the images and the points the same number of batch axes, as `sample` requires."""
    pixels = jax.tree.leaves(x)[0]
    missing = (points.ndim - 3) - (pixels.ndim - 1 - points.shape[-1])
    x = jax.tree.map(lambda leaf: leaf[(None,) * missing], x)
    return jg.sample(x, points[(None,) * -missing], fill=fill, **options)


def box_flip_and_levels(rng, batch):
    box = np.float32([3, 2, 30, 18]) + rng.uniform(-6, 6, (*batch, 4)).astype("float32")
    fill, mean, std = noise(rng, (3, *batch, 3))
    return box, *flags(1)(rng, batch), fill, mean, std + 0.5


def amounts_order_and_levels(rng, batch):
    amounts = np.float32([1, 1, 1, 0]) + np.float32(rng.uniform(-0.4, 0.4, (*batch, 4)))
    return (
        amounts,
        rng.random((*batch, 4)).argsort(-1).astype("int32"),
        noise(rng, (*batch, 3)) + 0.5,
    )


def adjust(x, amounts, order, std):
    named = {name: amounts[..., i] for i, name in enumerate(STEPS)}
    return jg.adjust_color(x, **named, order=order, mean=0.4, std=std)


def turn_and_normalise(x, matrix, fill):
    geometry = jg.Geometry.of(x).transform(matrix, (18, 17))
    return jg.apply(x, geometry, fill=fill, mean=0.4, std=0.5)


def smooth_policy(rng, batch):
    """Of the operations whose results a rounding cannot make jump."""
    names = ["brightness", "saturation", "contrast", "sharpness", "autocontrast", "rotate"]
    ops = rng.choice([jg.random.Policy.NAMES.index(name) for name in names], (*batch, 1))
    return ops.astype("int32"), noise(rng, (*batch, 1)) - 0.5


def with_padded(*ops):
    return [*ops, *(dataclasses.replace(op, name=f"{op.name}-padded", padded=True) for op in ops)]


OPS = [
    *with_padded(
        Op("resize", "jaxgpu_resize", lambda x: jg.resize(x, (13, 47), method="cubic", fit="pad")),
        Op(
            "crop_resize",
            "jaxgpu_resize",
            lambda x, box, flip, fill, mean, std: jg.crop_resize(
                x, box, (9, 11), flip=flip, fill=fill, mean=mean, std=std
            ),
            box_flip_and_levels,
        ),
        Op(
            "blur",
            "jaxgpu_gaussian_blur",
            lambda x, sigma: jg.gaussian_blur(x, sigma, radius=4),
            lambda rng, batch: (2 * noise(rng, batch),),
        ),
        Op("flip", "jaxgpu_flip", lambda x, h, v: jg.flip(x, horizontal=h, vertical=v), flags(2)),
        Op("ycbcr", "jaxgpu_convert_color", lambda x: jg.convert_color(x, "rgb", "ycbcr")),
        Op(
            "warp",
            "jaxgpu_warp",
            lambda x, m, f: jg.warp(x, m, fill=f),
            matrix_and_fill(2),
            tolerance=1e-4,
        ),
        Op(
            "warp-cubic",
            "jaxgpu_warp",
            lambda x, m, f: jg.warp(x, m, (17, 23), method="cubic", border="reflect", fill=f),
            matrix_and_fill(3),
            tolerance=1e-4,
        ),
        Op("sample", "jaxgpu_sample", sample_any_batch, points_and_fill(34, 20)),
    ),
    Op(
        "warp-antialias",
        "jaxgpu_warp",
        lambda x, m, f: jg.warp(x, m, (18, 15), fill=f, antialias=True),
        shrinking_matrix_and_fill,
        padded=True,
        tolerance=1e-4,
    ),
    Op("jitter", "jaxgpu_adjust_color", adjust, amounts_order_and_levels, padded=True),
    Op(
        "apply",
        "jaxgpu_warp",
        turn_and_normalise,
        shrinking_matrix_and_fill,
        padded=True,
        tolerance=2e-4,
    ),
    Op(
        "policy",
        "jaxgpu_retouch",
        lambda x, *policy: jg.random.Policy(*policy).apply(x, method="linear"),
        smooth_policy,
        padded=True,
        kernel_dtypes=("uint8",),
    ),
    Op(
        "sharpness",
        "jaxgpu_retouch",
        jg.sharpness,
        lambda rng, batch: (0.5 + noise(rng, batch),),
        kernel_dtypes=("uint8",),
    ),
    Op(
        "warp-volume",
        "jaxgpu_warp",
        lambda x, m: jg.warp(x, m, border="edge"),
        volume_matrices,
        sample=lambda h, w: (3, h, w, 2),
        tolerance=1e-4,
    ),
    Op(
        "warp-nearest",
        "jaxgpu_warp",
        lambda x, m: jg.warp(x, m, method="nearest"),
        whole_pixel_shifts,
    ),
    Op(
        "flip-volume",
        "jaxgpu_flip",
        lambda x, d, h: jg.flip(x, depthwise=d, horizontal=h),
        flags(2),
        sample=lambda h, w: (3, h, w, 2),
    ),
    Op(
        "nv12",
        "jaxgpu_convert_color",
        lambda x: jg.convert_color(x, "nv12", "rgb"),
        sample=lambda h, w: (h // 2 * 3, w // 2 * 2, 1),
    ),
]


def named(*names):
    by_name = {op.name: op for op in OPS}
    return [by_name[name] for name in names]


def with_parameters(ops):
    return [op for op in ops if op.parameters(np.random.default_rng(), ())]


def over(ops):
    return pytest.mark.parametrize("op", ops, ids=lambda op: op.name)


# The rules for vmap, sharding and so on belong to a primitive, so their tests take one row of each.
# A new primitive adds a row here.
REPRESENTATIVES = named(
    "crop_resize",
    "blur-padded",
    "flip",
    "ycbcr-padded",
    "warp",
    "warp-antialias",
    "sample-padded",
    "jitter",
    "apply",
    "sharpness",
)
every_op = over(OPS)
every_primitive = over(REPRESENTATIVES)
