"""The samplers and the recipes. Distributions are compared by a seeded Kolmogorov-Smirnov test."""

from functools import partial

import jax
import numpy as np
import pytest
import scipy.stats
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import jaxgpu as jg
from helpers import assert_agree, collectives, cpu_mesh, noise, photo
from jaxgpu import Geometry, random, recipes

N = 4000
SHAPE = (N,)


@pytest.fixture
def key():
    return jax.random.key(0)


@pytest.fixture
def vision():
    transforms = pytest.importorskip("torchvision.transforms")
    pytest.importorskip("torch").manual_seed(0)
    return transforms


def blank(height, width):
    return pytest.importorskip("torch").zeros(1, height, width)


def frames(height, width):
    return Geometry.of(np.zeros((height, width, 1)), shape=SHAPE)


def assert_same_distribution(ours, theirs):
    """Column by column, and then a sum of them, which shows how they vary together."""
    ours, theirs = (
        np.asarray(each, "float64").reshape(len(each), -1).round(3) for each in (ours, theirs)
    )
    ours, theirs = (
        np.column_stack([a, (a / (theirs.std(0) + 1e-9)).sum(1).round(6)]) for a in (ours, theirs)
    )
    assert scipy.stats.ks_2samp(ours, theirs, method="asymp").pvalue.min() > 1e-3


def source_boxes(geometry):
    return jg.transforms.apply(geometry.backward, [[0, 0], geometry.size[::-1]]).reshape(-1, 4)


def as_tops_lefts_and_sides(boxes):
    x0, y0, x1, y1 = np.asarray(boxes).round().T
    return np.column_stack([y0, x0, y1 - y0, x1 - x0])


@pytest.mark.plain
def test_the_comparison_tells_a_uniform_ratio_from_a_log_uniform_one(rng):
    with pytest.raises(AssertionError):
        assert_same_distribution(rng.uniform(3 / 4, 4 / 3, N), (4 / 3) ** rng.uniform(-1, 1, N))


@pytest.mark.plain
@pytest.mark.parametrize("size", [(375, 500), (40, 400), (6, 5)])
def test_resized_crop_matches_torchvision(vision, key, size):
    ours = source_boxes(random.resized_crop(key, frames(*size), (8, 8)))
    image, draw = blank(*size), vision.RandomResizedCrop.get_params
    theirs = [draw(image, (0.08, 1), (3 / 4, 4 / 3)) for _ in range(N)]
    assert_same_distribution(as_tops_lefts_and_sides(ours), theirs)


@pytest.mark.plain
def test_crop_and_erasing_match_torchvision(vision, key):
    image = blank(30, 45)
    ours = source_boxes(random.crop(key, frames(30, 45), (27, 20)))
    theirs = [vision.RandomCrop.get_params(image, (27, 20)) for _ in range(N)]
    assert_same_distribution(as_tops_lefts_and_sides(ours), theirs)
    ours = random.erasing(key, SHAPE, (30, 45), ratio=(0.5, 3), p=1)
    theirs = [
        vision.RandomErasing.get_params(image, (0.02, 0.33), (0.5, 3), [0])[:4] for _ in range(N)
    ]
    assert_same_distribution(as_tops_lefts_and_sides(ours), theirs)


@pytest.mark.plain
def test_affine_matches_torchvision(vision, key):
    options = {"translate": (0.1, 0.2), "scale": (0.7, 1.2), "shear": (-5, 20), "shear_y": (0, 10)}
    ours = random.affine(key, frames(60, 80), degrees=(-10, 40), **options).backward[:, :2]
    # Its degrees are clockwise.
    draws = (
        vision.RandomAffine.get_params((-40, 10), (0.1, 0.2), (0.7, 1.2), (-5, 20, 0, 10), (80, 60))
        for _ in range(N)
    )
    theirs = [vision.functional._get_inverse_affine_matrix([40, 30], *draw) for draw in draws]
    assert_same_distribution(ours, theirs)


@pytest.mark.plain
def test_perspective_matches_torchvision(vision, key):
    corners = np.array([[0, 0], [81, 0], [81, 60], [0, 60]])
    ours = random.perspective(key, frames(60, 81)).points(corners)[0] - np.float32([corners])
    draws = np.array([vision.RandomPerspective.get_params(81, 60, 0.5) for _ in range(N)])
    assert_same_distribution(np.round(ours), draws[:, 1] - draws[:, 0])


@pytest.mark.plain
def test_color_jitter_matches_torchvision(vision, key):
    strengths = {"brightness": 1.3, "contrast": 0.4, "saturation": (0.1, 0.5), "hue": 0.1}
    color, jitter = random.color_jitter(key, SHAPE, **strengths), vision.ColorJitter(**strengths)
    draws = [jitter.get_params(*(getattr(jitter, name) for name in strengths)) for _ in range(N)]
    ours = np.column_stack([color.order, *(getattr(color, name) for name in strengths)])
    assert_same_distribution(ours, [[*order.tolist(), *amounts] for order, *amounts in draws])


@pytest.mark.plain
@pytest.mark.parametrize("name", ["RandAugment", "TrivialAugmentWide"])
def test_policies_match_torchvision(vision, key, name, monkeypatch):
    drawn, image, augment = [], blank(331, 331), getattr(vision, name)()
    monkeypatch.setattr(vision.autoaugment, "_apply_op", lambda x, *op, **_: drawn.append(op) or x)
    for _ in range(N):
        augment(image)
    wide = name == "TrivialAugmentWide"
    names = list(augment._augmentation_space(*[31, (1, 1)][: 2 - wide]))
    theirs = np.array([(names.index(op), magnitude) for op, magnitude in drawn])
    policy = (random.trivial_augment if wide else random.rand_augment)(key, SHAPE)
    ops, magnitudes = np.ravel(policy.ops), np.float64(policy.magnitudes).ravel()
    assert_same_distribution(ops, theirs[:, 0])
    for op, op_name in enumerate(policy.NAMES[: len(names)]):
        scale = 331 if policy.relative and "translate" in op_name else 1
        own, expected = scale * magnitudes[ops == op], theirs[theirs[:, 0] == op, 1]
        np.testing.assert_allclose(
            [own.min(), own.max()], [expected.min(), expected.max()], rtol=0.11
        )
        assert scipy.stats.ks_2samp(own.round(2), expected.round(2), method="asymp").pvalue > 1e-4


@pytest.mark.plain
def test_cutmix_matches_torchvision(vision, key):
    cutmix = pytest.importorskip("torchvision.transforms.v2").CutMix(alpha=0.7)
    draws = [cutmix.make_params([blank(30, 45)[None]]) for _ in range(N)]
    mix = random.cutmix(key, SHAPE, (30, 45), alpha=0.7)
    theirs = [[*draw["box"], draw["lam_adjusted"]] for draw in draws]
    assert_same_distribution(np.column_stack([mix.box, mix.weight]), theirs)


@pytest.mark.plain
def test_uniform_and_beta_draws_match_scipy(key):
    assert (
        scipy.stats.kstest(np.asarray(random.blur(key, SHAPE)), "uniform", (0.1, 1.9)).pvalue > 1e-3
    )
    weights = np.asarray(random.mixup(key, SHAPE, alpha=0.8).weight)
    assert scipy.stats.kstest(weights, "beta", (0.8, 0.8)).pvalue > 1e-3
    offsets = np.asarray(random.shift(key, frames(9, 9), 2).backward[:, :2, 2])
    pairs, counts = np.unique(offsets, axis=0, return_counts=True)
    assert (
        len(pairs) == 25 and abs(pairs).max() == 2 and scipy.stats.chisquare(counts).pvalue > 1e-3
    )


def moved(geometry):
    return (geometry.backward != np.eye(3, dtype="float32")[None]).any((1, 2))


TAKEN = {
    "flip": lambda key, p: moved(random.flip(key, frames(9, 9), p=p)),
    "shift": lambda key, p: moved(random.shift(key, frames(9, 9), 500, p=p)),
    "affine": lambda key, p: moved(random.affine(key, frames(9, 9), degrees=9, p=p)),
    "perspective": lambda key, p: moved(random.perspective(key, frames(99, 99), p=p)),
    "jitter": lambda key, p: random.color_jitter(key, SHAPE, hue=0.1, p=p).hue != 0,
    "grayscale": lambda key, p: random.grayscale(key, SHAPE, p=p).gray,
    "blur": lambda key, p: random.blur(key, SHAPE, p=p) > 0,
    "solarize": lambda key, p: random.solarize(key, SHAPE, 128, p=p) == 128,
    "erasing": lambda key, p: random.erasing(key, SHAPE, (99, 99), p=p).any(-1),
    "rand_augment": lambda key, p: random.rand_augment(key, SHAPE, num_ops=4, p=p).ops.any(-1),
    "mixup": lambda key, p: random.mixup(key, SHAPE, p=p).weight != 1,
}


@pytest.mark.plain
@pytest.mark.parametrize("name", TAKEN)
def test_a_traced_probability_is_kept(key, name):
    count = jax.jit(lambda p: TAKEN[name](key, p).sum())
    assert count(0.0) == 0 and count(1.0) > N - 5
    assert scipy.stats.binomtest(int(count(0.3)), N, 0.3).pvalue > 1e-3


@pytest.mark.plain
def test_crops_are_the_same_for_constant_and_traced_bounds(key):
    def corners(key, geometry):
        return random.resized_crop(key, geometry, (8, 8)).backward[:, :2, 2]

    # In a frame of this size, the last bit of a ratio shows in many a side.
    geometry = Geometry.of(np.broadcast_to(False, (10**6, 10**6, 1)), shape=SHAPE)
    np.testing.assert_array_equal(jax.jit(corners)(key, geometry), corners(key, geometry))


@pytest.mark.plain
@pytest.mark.parametrize("shape", [3, np.int64(3), [3]])
def test_a_shape_may_be_written_as_in_numpy(key, shape):
    np.testing.assert_allclose(random.blur(key, shape), random.blur(key, (3,)), rtol=1e-6)


@pytest.mark.plain
def test_mixing_worked_out_by_hand(key):
    x, labels = np.uint8([10, 20, 250]).reshape(3, 1, 1, 1).repeat(2, 2), np.eye(3)
    mix = random.Mix(np.float32([0.5, 0.25, 1]))
    assert mix.images(x)[:, 0, 0, 0].tolist() == [130, 12, 250]
    assert mix.labels(labels).tolist() == [[0.5, 0, 0.5], [0.75, 0.25, 0], [0, 0, 1]]
    mix = random.cutmix(key, (3,), (20, 30))
    shown = np.asarray(mix.images(np.broadcast_to(labels[:, None, None], (3, 20, 30, 3))))
    np.testing.assert_allclose(shown.mean((1, 2)), mix.labels(labels), atol=1e-5)
    assert 0 < mix.weight.min() < 1


@pytest.mark.costly
def test_steps_that_are_off_change_nothing(rng, key):
    x = np.float32([-0.8, 400, np.nan, np.inf, 0.3])[rng.integers(5, size=(3, 7, 11, 3))]
    labels = 2**24 + rng.integers(99, size=x.shape, dtype="int32")

    def chain(x):
        geometry = Geometry.of(x).resize((7, 11), fit="pad", zoom=1)
        geometry = random.perspective(key, random.affine(key, geometry), distortion=0)
        for sampler in (random.flip, random.perspective, partial(random.affine, degrees=30)):
            geometry = sampler(key, geometry, p=0)
        geometry = random.shift(key, random.crop(key, geometry, (7, 11)), 3, p=0)
        color = random.color_jitter(key, (3,), contrast=0.5, hue=0.1, p=0)
        x = jg.apply(x, geometry, color=random.grayscale(key, color, p=0))
        x = jg.solarize(x, random.solarize(key, (3,), 0.5, p=0))
        x = random.trivial_augment(key, (3,), p=0).apply(x)
        x = jg.erase(x, random.erasing(key, (3,), (7, 11), p=0))
        return random.mixup(key, (3,), p=0).images(x)

    @jax.jit
    def value_and_gradient(x, cotangent):
        value, pull_back = jax.vjp(chain, x)
        return value, *pull_back(cotangent)

    cotangent = noise(rng, x.shape)
    value, gradient = value_and_gradient(x, cotangent)
    np.testing.assert_array_equal(value, x)
    np.testing.assert_array_equal(gradient, cotangent)
    np.testing.assert_array_equal(random.Mix(np.ones(3, "float32")).images(labels), labels)


@jax.jit
def pipeline(images, boxes):
    keys = jax.random.split(jax.random.key(0), 4)
    x, *labels = recipes.detection(
        keys[0], images, boxes, images.data[..., 0], (16, 20), dtype="float32"
    )
    x = jg.erase(x, random.erasing(keys[1], (8,), (16, 20), p=0.5))
    x = random.mixup(keys[2], (8,)).images(x)
    return x, labels, random.trivial_augment(keys[3], (8,)).apply(images)


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit], ids=str)
@pytest.mark.costly
def test_a_sharded_pipeline_draws_the_same_and_gathers_no_images(rng, axis_type):
    images = [noise(rng, (*rng.integers(9, 24, 2), 3), "uint8") for _ in range(8)]
    args = jg.Padded.from_list(images), np.sort(20 * noise(rng, (8, 5, 4)))
    sharded = jax.device_put(args, NamedSharding(cpu_mesh(axis_type), P("batch")))
    compiled = pipeline.lower(*sharded).compile()
    assert {kind for _, kind in collectives(compiled)} == {"collective-permute"}
    assert_agree(compiled(*sharded), pipeline(*jax.device_put(args, jax.devices("cpu")[0])), 1e-4)


def test_cameras_share_a_draw_and_samples_do_not(key):
    got = jax.jit(recipes.cameras, static_argnums=2)(
        key, np.tile(photo(), (2, 3, 1, 1, 1)), (40, 40)
    )
    assert (got[:, :1] == got).all() and (got[0] != got[1]).mean() > 0.5 and abs(got).max() <= 1


def test_the_padded_shift_is_a_window_of_the_padded_image(rng, key):
    x = noise(rng, (6, 12, 12, 9), "uint8")
    padded = np.pad(x, [(0, 0), (4, 4), (4, 4), (0, 0)], "edge")
    windows = np.lib.stride_tricks.sliding_window_view(padded, (12, 12, 9), (1, 2, 3))
    got = np.asarray(recipes.padded_shift(key, x))
    matches = (windows[:, :, :, 0] == got[:, None, None]).all((3, 4, 5)).reshape(6, -1)
    assert (matches.sum(1) == 1).all() and len(set(matches.argmax(1))) > 1


@pytest.mark.plain
def test_an_eager_call_is_one_program_and_new_arrays_reuse_it(key, caplog):
    geometry, never, always = frames(23, 29), jax.numpy.float32(0), jax.numpy.float32(1)
    with jax.log_compiles():
        still, moved = (random.shift(key, geometry, 3, p=p) for p in (never, always))
    assert sum(message.startswith("Compiling") for message in caplog.messages) == 1
    assert not still.backward[:, :2, 2].any() and abs(moved.backward[:, :2, 2]).max() == 3
    assert_agree(random.shift(key, geometry, 3, p=np.ones(SHAPE)), moved, 0)
    with pytest.raises(TypeError):
        random.shift(key, geometry, 3.0, p=always)


@pytest.mark.plain
def test_errors(key):
    packed = jg.Packed.from_list([photo()])
    for call, error, message in [
        (lambda: recipes.cameras(key, packed), TypeError, "no axis for cameras"),
        (lambda: recipes.cameras(key, photo()[None]), ValueError, r"frames\[:, None\]"),
        (lambda: random.affine(key, frames(9, 9), translate=10), ValueError, "must be a share"),
        (lambda: random.affine(key, frames(9, 9), shear=(0, 120)), ValueError, "at most 90"),
        (lambda: random.color_jitter(key, (2,), hue=(0, 18)), ValueError, "at most 1, in turns"),
        (lambda: random.erasing(key, (2,), (9, 9), scale=(2, 33), p=1), ValueError, "of the area"),
        (lambda: random.erasing(key, (2,), (-1, 9), p=1), ValueError, "size must be"),
        (
            lambda: random.resized_crop(key, frames(9, 9), (4, 4), scale=(8, 100)),
            ValueError,
            "scale must be at most 1",
        ),
        (
            lambda: recipes.detection(key, photo(), [[0] * 4], np.full((130, 151), 2**40)),
            ValueError,
            "jax_enable_x64",
        ),
        (lambda: random.flip(key, frames(9, 9), p=50), ValueError, "p must be a probability"),
        (lambda: random.flip(key, np.zeros((9, 9, 1))), TypeError, r"Geometry.of\(images\)"),
        (lambda: random.blur(key, (2,), sigma=(2, 1)), ValueError, r"sigma must be \(low, high\)"),
        (
            lambda: random.affine(key, frames(9, 9), scale=(0, 1)),
            ValueError,
            "scale must be at least",
        ),
        (lambda: random.color_jitter(key, (2,), hue=-1), ValueError, "hue must be a non-negative"),
        (lambda: random.blur(key, (-1,)), ValueError, "no negative extent"),
        (
            lambda: random.cutmix(key, (2,), (8, 8)).images(np.zeros((2, 4, 4, 3))),
            ValueError,
            r"that cutmix was given, \(8, 8\)",
        ),
        (lambda: random.rand_augment(key, (2,), magnitude=31), ValueError, "from 0 to 30"),
        (
            lambda: random.mixup(key, (2,)).labels([0, 1]),
            ValueError,
            "labels must have the leading",
        ),
    ]:
        with pytest.raises(error, match=message):
            call()


@pytest.mark.costly
def test_draws_and_dtypes_are_the_same_with_64_bits_enabled(key):
    def augment(x):
        geometry = random.perspective(key, random.resized_crop(key, Geometry.of(x), (9, 9)))
        color = random.color_jitter(key, geometry.shape, contrast=0.5)
        views = jg.apply(x, geometry, color=color, std=0.5), recipes.cameras(key, x[None], (20, 20))
        return *views, recipes.detection(key, x, np.float32([[9, 9, 99, 99]]), size=(8, 8))[:3]

    x = np.stack([photo()] * 2)
    expected = jax.jit(augment)(x)
    with jax.enable_x64():
        assert_agree(jax.jit(augment)(x), expected, 2e-3)
