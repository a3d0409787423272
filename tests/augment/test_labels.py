"""Masks, points and boxes show what the image shows, and no flag depends on rounding."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.ndimage
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import jaxgpu as jg
from helpers import assert_agree, assert_same_bits, collectives, cpu_mesh, noise
from jaxgpu import Geometry, random, transforms
from jaxgpu.random import Policy

SAMPLES, SLOT, SIZE = 24, (96, 112), (64, 72)


def still(height, width, shape=None):
    return Geometry.of(np.zeros((height, width, 1), "uint8"), shape=shape)


def policy_of(*steps):
    names, magnitudes = zip(*steps, strict=True)
    return Policy([Policy.NAMES.index(name) for name in names], magnitudes)


def only_moves(policy):
    """Tone operations would change the pixels that say where they came from."""
    moves = [jnp.where(policy.ops < 6, each, 0) for each in (policy.ops, policy.magnitudes)]
    return Policy(*moves, policy.relative)


def horizon_in_the_frame(key, geometry):
    """Both sides of the horizon show a part of the source."""
    middle, tilt = -geometry.extents / 2, [[1, 0, 0], [0, 1, 0], [0.004, 0.05, 0.3]]
    steps = transforms.translation(middle), tilt, transforms.translation([36, 20])
    return geometry.transform(transforms.compose(*steps), SIZE)


STEPS = {
    "crop": lambda key, g: g.crop([-9, 12.5, 70, 80], SIZE),
    "letterbox": lambda key, g: g.resize(SIZE, fit="pad", zoom=0.8),
    "resized_crop": lambda key, g: random.resized_crop(key, g, SIZE, scale=(0.3, 1)),
    "window": lambda key, g: random.crop(key, g, SIZE),
    "shift": lambda key, g: random.shift(key, g, 12),
    "flip": random.flip,
    "affine": lambda key, g: random.affine(key, g, degrees=180, translate=0.2, shear=15, p=0.8),
    "perspective": lambda key, g: random.perspective(key, g, distortion=0.7, p=0.8),
    "horizon": horizon_in_the_frame,
    "rand_augment": lambda key, g: only_moves(random.rand_augment(key, g.shape, magnitude=20)),
    "trivial_augment": lambda key, g: only_moves(random.trivial_augment(key, g.shape)),
}
CHAINS = [
    "letterbox flip shift",
    "resized_crop perspective affine",
    "window horizon",
    "crop flip rand_augment",
    "affine trivial_augment window perspective",
]


def run_chain(chain, key, images, masks, points, boxes):
    """Moves the images as a user would, who applies a geometry before each policy."""
    whole = rest = Geometry.of(images)
    for name, own_key in zip(chain.split(), jax.random.split(key, 9), strict=False):
        step = STEPS[name](own_key, whole)
        if isinstance(step, Policy):
            images = step.apply(jg.apply(images, rest, method="nearest", fill=-1), fill=-1)
            whole, rest = step.after(whole), Geometry.of(images)
        else:
            whole, rest = step, step if rest is whole else STEPS[name](own_key, rest)
    shown = jg.apply(images, rest, method="nearest", fill=-1)
    return shown, whole.mask(masks, fill=-1), whole.points(points), whole.boxes(boxes)


def hull(flags):
    rows, columns = np.nonzero(flags)
    return np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])


@pytest.mark.parametrize("chain", CHAINS)
def test_labels_show_what_the_image_shows(chain, seed=0):
    """Each pixel holds its own number. Boxes are rasterised by the numbers that the result has."""
    rng, (height, width) = np.random.default_rng(seed), SLOT
    sizes = rng.integers([70, 80], SLOT, (SAMPLES, 2))
    numbers = np.tile(np.arange(height * width).reshape(SLOT), (SAMPLES, 1, 1))
    images = jg.Padded(numbers[..., None].astype("float32"), sizes)
    points = rng.integers(-8, width, (SAMPLES, 40, 2)) + 0.5
    corners = rng.integers(-15, height, (SAMPLES, 12, 2))
    boxes = np.concatenate([corners, corners + rng.integers(12, 60, corners.shape)], -1)
    arguments = jax.random.key(seed), images, numbers, points, boxes
    results = jax.device_get(jax.jit(run_chain, static_argnums=0)(chain, *arguments))
    shown, masks, (moved, visible), (moved_boxes, keep) = results

    shown = shown[..., 0].astype(int)
    np.testing.assert_array_equal(masks, shown)
    assert 0.1 < visible.mean() < 0.9 and 0.1 < keep.mean() < 0.9
    y, x = np.where(shown < 0, np.nan, np.divmod(shown, width))
    # The pixels that are clear of the frame's edge and of fill. A pass may round by half a pixel.
    inner = scipy.ndimage.minimum_filter(shown >= 0, (1, 5, 5), mode="constant")
    near_picture = scipy.ndimage.maximum_filter(shown >= 0, (1, 7, 7), mode="constant")

    for i, j in np.ndindex(visible.shape):
        distances = np.hypot(x[i] + 0.5 - points[i, j, 0], y[i] + 0.5 - points[i, j, 1])
        if not visible[i, j]:
            assert not (inner[i] & (distances == 0)).any(), (i, j)
            continue
        column, row = np.minimum(moved[i, j].astype(int), np.array(SIZE[::-1]) - 1)
        assert near_picture[i, row, column], (i, j)
        if inner[i, row, column]:
            around = np.s_[row - 2 : row + 3, column - 2 : column + 3]
            step = np.hypot(np.ptp(x[i][around]), np.ptp(y[i][around])) / 4
            assert distances[around].min() <= max(step, 1), (i, j)

    excess = []
    for i, j in np.ndindex(keep.shape):
        x0, y0, x1, y1 = boxes[i, j]
        raster = (x[i] >= x0) & (x[i] < x1) & (y[i] >= y0) & (y[i] < y1)
        if not keep[i, j]:
            assert not (raster & inner[i]).any() and not moved_boxes[i, j].any(), (i, j)
        elif raster.any():
            excess.append((moved_boxes[i, j] - hull(raster)) * [-1, -1, 1, 1])
        else:
            assert min(moved_boxes[i, j, 2:] - moved_boxes[i, j, :2]) < 3, (i, j)
    # A raster misses the tip of a sharp corner, and a horizon makes many of those.
    assert np.min(excess) > -2
    assert np.mean(np.array(excess) > 2) < (0.15 if "horizon" in chain else 0.03)


def test_apply_follows_a_policy_as_masks_do(rng):
    x, policy = noise(rng, (8, 8, 1), "uint8"), policy_of(("translate_x", 2), ("translate_x", -1))
    cropped = Geometry.of(x).crop([2, 2, 6, 6], (4, 4))
    moved = policy_of(("translate_x", 2)).after(cropped)
    assert moved.mask(np.ones((8, 8), "uint8"), fill=255)[0].tolist() == [255, 255, 1, 1]
    geometry, expected = policy.after(cropped), np.full((4, 4, 1), 9, "uint8")
    expected[:, 1:3] = x[2:6, 2:4]
    assert_same_bits(policy.apply(jg.apply(x, cropped), fill=9), expected)
    assert_same_bits(geometry.mask(x[..., 0], fill=9, border="edge"), expected[..., 0])
    for method in ("nearest", "linear"):
        got = jg.apply(x, geometry, method=method, fill=9, std=0.5)
        np.testing.assert_allclose(got, expected / 127.5, atol=1e-6)
    back = geometry.inverse().mask(np.ones((4, 4), bool))
    assert hull(back).tolist() == [2, 2, 4, 6]
    assert geometry.points([[1.5, 3], [3, 3], [4.5, 3]])[1].tolist() == [False, True, False]
    np.testing.assert_allclose(
        geometry.inverse().boxes([[0, 0, 4, 4]])[0][0], hull(back), atol=1e-4
    )


@pytest.mark.plain
def test_boxes_across_the_horizon():
    frame = [[0, 0], [20, 0], [20, 20], [0, 20]]
    matrix = transforms.from_points(frame, [[4, 0], [16, 0], *frame[2:]])
    for sign in (1, -1):
        geometry = still(100, 100).crop([40, 40, 60, 60], (20, 20)).transform(sign * matrix)
        boxes, keep = geometry.boxes([[0, 80, 100, 100], [0, 0, 100, 100]])
        assert keep.tolist() == [False, True] and boxes.tolist() == [[0] * 4, [0, 0, 20, 20]]


@pytest.mark.plain
def test_a_turned_box_is_the_hull_of_its_part_in_the_frame():
    turn = transforms.rotation(degrees=45, center=(50, 50))
    geometry = still(100, 100).transform(turn).crop([58, 58, 90, 90], (32, 32))
    # Diamonds that reach 10 and 20 pixels from (50, 50). The frame's corner is 16 from it.
    boxes = 50 + np.float32([[10], [20]]) / 2**0.5 * np.float32([-1, -1, 1, 1])
    moved, keep = geometry.boxes(boxes, min_visible=0.01)
    assert keep.tolist() == [False, True] and not geometry.boxes(boxes, min_visible=0.0101)[1][1]
    np.testing.assert_allclose(moved[1], [0, 0, 4, 4], atol=1e-3)

    def right_edge(boxes, degrees):
        turn = transforms.rotation(degrees=degrees, center=(50, 50))
        return still(100, 100).transform(turn).boxes(boxes)[0][:, 2].sum()

    gradients = jax.jit(jax.grad(right_edge, (0, 1)))
    by_box, by_angle = gradients(np.float32([[40, 40, 60, 60], [0] * 4]), 30.0)
    cos, sin = 3**0.5 / 2, 0.5
    np.testing.assert_allclose(by_box, [[0, 0, cos, sin], [0] * 4], atol=1e-5)
    np.testing.assert_allclose(by_angle, np.deg2rad(10 * (cos - sin)), rtol=1e-4)


@pytest.mark.plain
@pytest.mark.parametrize("turned", [False, True])
@pytest.mark.costly
def test_no_flag_depends_on_rounding(rng, turned):
    count = 500
    start, sides = rng.integers(20, 2000, (2, count, 2))
    crops = np.concatenate([start, start + sides], -1).astype("float32")
    x0, y0, x1, y1 = crops.T
    inside = [crops, np.stack([x1 - 7, y1 - 3, x1, y1], -1), np.stack([x0, y0, x0 + 1, y0 + 1], -1)]
    half = np.stack([x1 - 8, y0, x1 + 8, y1], -1)
    touching = [np.stack([x1, y0, x1 + 9, y1], -1), np.stack([x0, y0 - 9, x1, y0], -1)]
    boxes = np.stack([*inside, half, *touching], 1)
    corners = crops.reshape(count, 2, 2)
    points = np.concatenate([corners, corners + np.float32([[-0.05], [0.05]])], 1)

    def flags(crops):
        geometry = still(4100, 4100, (count,)).crop(crops, (225, 225)).flip(horizontal=True)
        geometry = geometry.resize((224, 224))
        if turned:
            geometry = policy_of(("rotate", 90)).after(geometry.transform(np.eye(3)))
        shares = np.float32([0, 0.5, 1])[:, None, None]
        keep = jax.vmap(lambda share: geometry.boxes(boxes, min_visible=share)[1])(shares)
        return keep, *geometry.points(points)

    ways = flags(crops), jax.jit(flags)(crops), jax.jit(lambda: flags(crops))()
    for keep, moved, visible in jax.device_get(ways):
        expected = np.arange(6) < np.array([4, 4, 3])[:, None, None]
        np.testing.assert_array_equal(keep, np.broadcast_to(expected, keep.shape))
        np.testing.assert_array_equal(visible, np.tile([True, True, False, False], (count, 1)))
        assert moved[:, :2].min() >= 0 and moved[:, :2].max() <= 224
    flipped = still(480, 640).resize((224, 224)).flip(horizontal=True)
    assert flipped.boxes([[600, 400, 640, 480]], min_visible=1)[1].all()


def test_nearest_takes_the_columns_of_resize(rng):
    widths = np.array([480, 640, 3001, *rng.integers(1, 3000, 40)])
    columns = np.tile(np.arange(3001), (len(widths), 1, 1))
    batch = jg.Padded(columns[..., None], np.stack([np.ones_like(widths), widths], -1))
    expected = (2 * np.arange(200) + 1) * widths[:, None] // 400
    np.testing.assert_array_equal(
        jg.resize(batch, (1, 200), method="nearest")[:, 0, :, 0], expected
    )

    def moved(batch):
        geometry = Geometry.of(batch).resize((1, 200))
        off = random.affine(jax.random.key(0), geometry, degrees=30, p=0)
        return [
            geometry.mask(columns),
            geometry.flip(horizontal=True).mask(columns)[..., ::-1],
            Geometry.of(batch).resize((3, 77)).resize((1, 200)).mask(columns),
            jg.apply(batch, geometry, method="nearest")[..., 0],
            geometry.mask(columns, border="edge"),
            off.mask(columns),
        ]

    for results in (moved(batch), jax.jit(moved)(batch), jax.jit(lambda: moved(batch))()):
        for got in jax.device_get(results):
            np.testing.assert_array_equal(got[:, 0], expected)


@pytest.mark.parametrize("method", ["nearest", "linear"])
def test_a_letterbox_is_whole_pixels(rng, method):
    sizes = np.array([(2, 600), (400, 600), (600, 1), (300, 300), *rng.integers(1, 600, (12, 2))])
    numbers = np.tile(np.arange(600 * 600, dtype="float32").reshape(600, 600), (16, 1, 1))
    batch = jg.Padded(numbers[..., None], sizes)
    got = np.asarray(jg.resize(batch, (224, 224), method=method, fit="pad", fill=-1))[..., 0]
    geometry = Geometry.of(batch).resize((224, 224), fit="pad")
    masks = np.asarray(geometry.mask(numbers, fill=-1))
    boxes, _ = geometry.boxes([[0, 0, 600, 600]])
    np.testing.assert_array_equal(masks < 0, got < 0)
    assert [hull(each >= 0)[1::2].tolist() for each in got[:2]] == [[111, 112], [37, 186]]
    for size, own, mask, (box,) in zip(sizes, got, masks, np.asarray(boxes), strict=True):
        picture = np.maximum(size * 224 // size.max(), 1)
        corner = (224 - picture) // 2
        expected = np.r_[corner[::-1], (corner + picture)[::-1]]
        assert hull(own >= 0).tolist() == expected.tolist()
        np.testing.assert_allclose(box, expected, atol=1e-3)
        if method == "nearest":
            y, x = (
                (2 * np.arange(n) + 1) * side // (2 * n)
                for n, side in zip(picture, size, strict=True)
            )
            np.testing.assert_array_equal(own[own >= 0], numbers[0][np.ix_(y, x)].ravel())
            np.testing.assert_array_equal(mask, own)


def test_extra_leading_axes_are_instances(rng):
    masks, flags = noise(rng, (2, 2, 3, 4), "uint8"), [True, False]
    expected = np.stack([masks[0, ..., ::-1], masks[1]])
    points, boxes = np.ones((2, 2, 1, 2)), np.tile([0, 0, 1, 1], (2, 2, 1, 1))
    images = np.zeros((2, 3, 4, 1))
    for source in (images, images[0], jg.Padded.from_list(images)):
        geometry = Geometry.of(source).flip(horizontal=flags)
        assert_same_bits(geometry.mask(masks), expected)
        assert geometry.points(points)[0][..., 0, 0].tolist() == [[3, 3], [1, 1]]
        assert geometry.boxes(boxes)[0][..., 0, 0].tolist() == [[3, 3], [0, 0]]
    assert_same_bits(policy_of(("identity", 0)).after(geometry).mask(masks), expected)
    with pytest.raises(ValueError, match=r"the geometry \(2,\), masks \(3,\)"):
        geometry.mask(np.zeros((3, 2, 3, 4), bool))
    # One draw for all, and a flag for each camera: the masks have no axis that the images lack.
    geometry = Geometry.of(masks[..., None], shape=()).flip(horizontal=flags)
    assert_same_bits(geometry.mask(masks), jg.apply(masks[..., None], geometry)[..., 0])


@pytest.mark.plain
def test_labels_of_a_sharded_batch_stay_on_their_devices(rng):
    def labels(masks, boxes):
        geometry = random.affine(jax.random.key(0), Geometry.of(masks[..., None]), degrees=40)
        geometry = random.trivial_augment(jax.random.key(1), geometry.shape).after(geometry)
        return geometry.boxes(boxes), geometry.points(boxes[..., :2]), geometry.mask(masks)

    args = noise(rng, (4, 9, 9), "uint8"), np.sort(9 * noise(rng, (4, 5, 4)))
    sharded = jax.device_put(args, NamedSharding(cpu_mesh(AxisType.Explicit), P("batch")))
    compiled = jax.jit(labels).lower(*sharded).compile()
    assert not collectives(compiled)
    assert_agree(compiled(*sharded), jax.jit(labels)(*args), 1e-4)
