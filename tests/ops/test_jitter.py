import colorsys
import itertools

import jax
import numpy as np
import pytest

import jaxgpu as jg
from covering import product_for_kernels
from helpers import DTYPES, assert_matches, assert_same_bits, dirty_padded, noise, photo, unit
from jaxgpu._ops.jitter import STEPS
from oracles import jitter

ORDERS = np.array(list(itertools.permutations(range(4))))
AMOUNTS = (1.3, 0.7, 1.6, -0.23)


def adjusted(x, amounts, **options):
    return jg.adjust_color(x, **dict(zip(STEPS, np.transpose(amounts), strict=True)), **options)


def test_every_order_matches_the_formulas(rng):
    x = photo("float32")[:60, :70]
    amounts = rng.uniform([0.2, 0.2, 0.2, -0.5], [1.8, 1.8, 1.8, 0.5], (24, 4))
    expected = [jitter(unit(x), *each) for each in zip(amounts, ORDERS, strict=True)]
    assert_matches(adjusted(x, amounts, order=ORDERS), np.stack(expected), 1e-5)


@pytest.mark.parametrize("channels", [1, 3])
def test_matches_torchvision(rng, channels):
    vision = pytest.importorskip("torchvision.transforms.functional")
    x = noise(rng, (31, 40, channels))
    for order in ORDERS[::5]:
        expected = vision.to_tensor(x)
        for step in order:
            expected = getattr(vision, f"adjust_{STEPS[step]}")(expected, AMOUNTS[step])
        assert_matches(adjusted(x, AMOUNTS, order=order), expected.permute(1, 2, 0).numpy(), 2e-4)


@product_for_kernels(
    dtypes=[*zip(DTYPES, DTYPES, strict=True), ("uint8", "bfloat16"), ("float16", "uint8")],
    size=[(130, 151), (128, 66), (1, 1)],
)
def test_dtypes_and_sizes_that_are_or_are_not_whole_groups(dtypes, size):
    source, result = dtypes
    x = photo(source)[: size[0], : size[1]]
    got = adjusted(np.stack([x[::-1], x]), AMOUNTS, dtype=result)
    assert_matches(np.asarray(got)[1], jitter(unit(x), AMOUNTS), 1e-5)


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_defaults_change_no_bit(dtype):
    assert_same_bits(jg.adjust_color(photo(dtype)), photo(dtype))


def test_values_worked_out_by_hand():
    red_and_black = np.float32([[[1, 0, 0], [0, 0, 0]]])
    for options, expected in [
        ({"hue": 1 / 3}, [[0, 1, 0], [0, 0, 0]]),
        ({"gray": True, "brightness": 0.5}, [[0.14945] * 3, [0] * 3]),
        ({"contrast": 0}, [[0.14945] * 3] * 2),
        ({"brightness": 3, "mean": [0.5, 0, 1], "std": 0.25}, [[2, 0, -4], [-2, 0, -4]]),
    ]:
        np.testing.assert_allclose(
            jg.adjust_color(red_and_black, **options)[0], expected, atol=1e-6
        )


@pytest.mark.parametrize("turns", [-0.5, -1 / 6, 1e-3, 0.4, 0.5, 1, -3.25])
def test_hue_matches_colorsys_where_channels_tie_or_nearly_do(turns):
    colors = np.float32(list(itertools.product([0, 0.25, 0.5, 0.5 + 2**-24, 1], repeat=3)))
    expected = [
        colorsys.hsv_to_rgb((hue + turns) % 1, *others)
        for hue, *others in itertools.starmap(colorsys.rgb_to_hsv, colors.tolist())
    ]
    got = jg.adjust_color(colors[None], hue=jax.device_put(np.float32(turns)))
    np.testing.assert_allclose(got[0], expected, atol=3e-6)


def test_contrast_uses_the_mean_of_a_padded_samples_own_pixels(rng):
    images = [photo("float32")[:40, :51], noise(rng, (0, 5, 3)), noise(rng, (7, 64, 3))]
    got = adjusted(dirty_padded(rng, images, (40, 64)), AMOUNTS, mean=0.5).to_list()
    assert got[1].size == 0
    for i in (0, 2):
        assert_matches(got[i], jitter(unit(images[i]), AMOUNTS) - 0.5, 1e-5)


def test_nan_counts_as_black_and_a_bad_traced_order_skips_steps(rng):
    x = noise(rng, (5, 8, 3))
    clean, x[2, 3] = x.copy(), np.nan
    clean[2, 3] = 0
    got = jax.jit(lambda order: adjusted(x, AMOUNTS, order=order))(np.int32([1, -7, 1, 2]))
    assert_matches(got, jitter(unit(clean), AMOUNTS, [1, 2]), 1e-5)


@pytest.mark.parametrize("name", ["brightness", "contrast", "saturation", "hue"])
def test_an_amount_that_is_not_finite_changes_nothing(rng, name):
    x = noise(rng, (3, 5, 6, 3), "uint8")
    assert_same_bits(jg.adjust_color(x, **{name: [np.nan, np.inf, -np.inf]}), x)


def test_gradients_are_finite_at_black_and_grey_and_pass_at_the_defaults():
    def total(x, amounts):
        return jg.adjust_color(x, **dict(zip(STEPS, amounts, strict=True)))[..., 1].sum()

    gradients = jax.jit(jax.grad(total, (0, 1)))
    x = np.float32([[[0, 0, 0], [0.5, 0.5, 0.5], [1, 1, 1]]])
    assert all(np.isfinite(each).all() for each in gradients(x, np.float32(AMOUNTS)))
    # Green is 0.4, and rises by six times the chroma in a turn.
    of_x, of_amounts = gradients(np.float32([[[0.8, 0.4, 0.2]]]), np.float32([1, 1, 1, 0]))
    np.testing.assert_allclose(of_x.ravel(), [0, 1, 0], atol=1e-5)
    np.testing.assert_allclose(of_amounts, [0.4, -0.09672, -0.09672, 3.6], atol=1e-5)


TIES = np.float32(list(itertools.product([0.25, 0.5], repeat=3)))


@jax.jit
def jacobians(colors, amounts):
    return jax.vmap(jax.jacrev(lambda c: jg.adjust_color(c[None, None], **amounts)[0, 0]))(colors)


@pytest.mark.parametrize(
    "amounts, expected",
    [
        ({"brightness": 1.2}, 1.2 * np.eye(3)),
        ({"saturation": 0.5}, 0.5 * np.eye(3) + 0.5 * np.array([0.2989, 0.587, 0.114])),
        ({"hue": 1e-6}, np.eye(3)),
        ({"hue": -1e-6}, np.eye(3)),
        ({"hue": 1 / 3}, np.roll(np.eye(3), 1, 0)),
        ({"hue": -1 / 3}, np.roll(np.eye(3), -1, 0)),
    ],
)
def test_linear_steps_have_their_matrix_where_channels_tie(amounts, expected):
    got = jacobians(TIES, dict(zip(STEPS, (1.0, 1.0, 1.0, 0.0), strict=True)) | amounts)
    np.testing.assert_allclose(got, np.broadcast_to(expected, got.shape), atol=2e-5)


@pytest.mark.parametrize("turns", [0.05, -0.1, 0.2, 0.5])
def test_the_derivative_of_hue_at_a_tie_is_that_of_colours_beside_it(rng, turns):
    got = jacobians(TIES, dict(zip(STEPS, (1.0, 1.0, 1.0, turns), strict=True)))
    near = TIES[:, None, None] + rng.uniform(-1e-3, 1e-3, (200, 1, 3))
    after, before = (jitter(near + h * np.eye(3), [0, 0, 0, turns], [3]) for h in (1e-8, -1e-8))
    slopes = np.swapaxes(after - before, -1, -2) / 2e-8
    assert abs(slopes - np.asarray(got)[:, None]).max((2, 3)).min(1).max() < 1e-4


@pytest.mark.parametrize("step", range(4))
def test_only_a_step_that_is_on_sees_and_clips_values_out_of_range(rng, step):
    x = 2 * noise(rng, (5, 8, 3)) - 0.4
    x[..., 0] = abs(x[..., 0])
    amounts = np.where(np.arange(4) == step, AMOUNTS, (1, 1, 1, 0))
    assert_matches(adjusted(x, amounts), jitter(unit(x), amounts, [step]), 1e-5)


@pytest.mark.plain
@pytest.mark.parametrize(
    "channels, options, error, message",
    [
        (4, {}, ValueError, "1 or 3 channels"),
        (3, {"order": [0, 1, 1, 3]}, ValueError, "a permutation of 0..3"),
        (3, {"mean": 0.5, "dtype": "uint8"}, TypeError, "a float type with mean or std"),
        (3, {"hue": 30}, ValueError, "hue must be in turns.*degrees by 360.*got 30"),
        (3, {"brightness": [1, -0.2]}, ValueError, "brightness must be a factor.*got -0.2"),
        (3, {"hue": np.zeros(3)}, ValueError, r"x \(2,\), hue \(3,\)"),
    ],
)
def test_errors(channels, options, error, message):
    with pytest.raises(error, match=message):
        jg.adjust_color(np.zeros((2, 4, 4, channels), "uint8"), **options)


@product_for_kernels(dtype=["uint8", "float32"], size=[(40, 64), (67, 101), (30, 1)])
def test_one_channel_is_its_own_grey(rng, size, dtype):
    """It has no saturation or hue, and contrast blends it with its own mean."""
    images = [noise(rng, (*each, 1), dtype) for each in (size, (size[0] - 3, -(-size[1] // 2)))]
    options = {"brightness": 1.2, "contrast": 0.7, "saturation": 0.4, "hue": 0.3, "gray": True}
    padded = jg.adjust_color(dirty_padded(rng, images, size), **options)
    assert not np.asarray(padded.data)[1, -3:].any()
    results = [jg.adjust_color(images[0], **options), *padded.to_list()]
    for got, image in zip(results, [images[0], *images], strict=True):
        bright = np.minimum(1.2 * unit(image), 1)
        assert_matches(got, 0.7 * bright + 0.3 * bright.mean(), 1e-5)


@pytest.mark.kernels
@pytest.mark.parametrize("brightness", [1.3, np.nan])
def test_numbers_on_the_host_do_what_arrays_do(rng, brightness):
    """To the bit, as one kernel takes both. XLA may round two programs differently."""
    x = noise(rng, (2, 5, 6, 3), "uint8")
    options = {"brightness": brightness, "contrast": 0.7, "saturation": 1.4, "hue": -0.1}
    options |= {"order": np.int32([3, 1, 0, 2]), "mean": np.float32([0.1, 0.2, 0.3]), "std": 0.5}
    for gray in (False, True):
        expected = jg.adjust_color(x, gray=jax.device_put(gray), **options)
        assert_same_bits(jg.adjust_color(x, gray=gray, **options), expected)
