"""What holds for every recipe: layouts, empty samples and batches, sharding, and public names."""

import ast
import builtins
import inspect
import symtable
from functools import partial

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import jaxgpu as jg
from helpers import collectives, cpu_mesh, photo
from jaxgpu import recipes
from model_configs import TIMM

KEY, SIZE = np.uint32([0, 7]), (8, 10)


def count(images):
    return len(jax.tree.leaves(images)[-1])


def labelled(images, **options):
    return recipes.deit(KEY, images, np.arange(count(images)), 8, SIZE, **options)


def boxed(images, **options):
    boxes = np.tile(np.float32([1, 1, 9, 9]), (count(images), 2, 1))
    return recipes.detection(KEY, images, boxes, size=SIZE, **options)


def views(images, **options):
    both = recipes.multi_crop(KEY, images, SIZE, local_views=3, local_size=(4, 4), **options)
    return [each.swapaxes(0, 1) for each in both]


def framed(recipe):
    return lambda images, **options: recipe(
        KEY, jax.tree.map(lambda leaf: leaf[:, None], images), SIZE, **options
    )


# Each takes a batch, and gives arrays that have the batch as their first axis.
CALLS = {
    "imagenet_train": partial(recipes.imagenet_train, KEY, size=SIZE),
    "imagenet_eval": partial(recipes.imagenet_eval, size=SIZE),
    "simclr": partial(recipes.simclr, KEY, size=SIZE),
    "byol": partial(recipes.byol, KEY, size=SIZE),
    "multi_crop": views,
    "deit": labelled,
    "detection": boxed,
    "patches": partial(recipes.patches, patch=2, max_patches=12),
    "from_config": recipes.from_config(TIMM | {"input_size": [3, 8, 8]}),
    "clips": framed(recipes.clips),
    "cameras": framed(recipes.cameras),
    "padded_shift": partial(recipes.padded_shift, KEY),
}
NO_PACKED = ("clips", "cameras", "padded_shift")
every_recipe = pytest.mark.parametrize("name", CALLS)

PHOTOS = [photo()[9 * n :, 7 * n :][: 12 + 2 * n, : 25 - n] for n in range(8)]
WITH_A_GAP = [*PHOTOS[:3], PHOTOS[3][:0, :0], *PHOTOS[4:]]


def packed(photos):
    return jg.Packed.from_list(photos, capacity=1024, shards=4)


def padded(photos):
    return jg.Padded.from_list(photos, size=(26, 25))


def as_floats(results):
    return [np.asarray(leaf, "float64") for leaf in jax.tree.leaves(results)]


@pytest.mark.plain
def test_every_recipe_has_a_row():
    """`mosaic` makes one image of four, and so has its own tests."""
    assert {*CALLS, "mosaic"} == {name for name in recipes.__all__ if name.islower()}


@every_recipe
@pytest.mark.costly
def test_an_empty_sample_is_finite_and_leaves_the_others_alone(name):
    batch = padded if name in NO_PACKED else packed
    whole, got = (as_floats(CALLS[name](batch(each))) for each in (PHOTOS, WITH_A_GAP))
    # In `deit`, the next sample is left unmixed.
    others = [0, 1, 2, 5, 6, 7] if name == "deit" else [0, 1, 2, 4, 5, 6, 7]
    assert whole[0][3].std() > 0.01 and (whole[0][3] != got[0][3]).any()
    for expected, own in zip(whole, got, strict=True):
        assert np.isfinite(own).all()
        np.testing.assert_array_equal(own[others], expected[others])
    if name == "deit":
        assert not got[1][3].any() and got[1][4].max() == pytest.approx(0.9125)
        assert whole[1][4, 3] > got[1][4, 3]


@pytest.mark.parametrize("name", ["deit", "patches"])
def test_a_sharded_padded_batch_gives_what_a_packed_one_does(name):
    sharded = jax.device_put(padded(WITH_A_GAP), NamedSharding(cpu_mesh(AxisType.Auto), P("batch")))
    compiled = jax.jit(CALLS[name]).lower(sharded).compile()
    # Mixing passes one image to the next device.
    assert {kind for _, kind in collectives(compiled)} <= {"collective-permute"}
    expected = as_floats(CALLS[name](packed(WITH_A_GAP)))
    for got, own in zip(as_floats(compiled(sharded)), expected, strict=True):
        # A value that rounds the other way may then cross a threshold, as in posterizing.
        assert got.shape == own.shape and abs(got - own).mean() < 0.01


@every_recipe
@pytest.mark.plain
def test_tracing_keeps_an_explicit_sharding(name):
    mesh = cpu_mesh(AxisType.Explicit)
    batches = [padded(PHOTOS), padded(PHOTOS).data, packed(PHOTOS)]
    for batch in batches[: 2 if name in NO_PACKED else 3]:
        sharded = jax.device_put(batch, NamedSharding(mesh, P("batch")))
        with jax.set_mesh(mesh):
            pixels = jax.tree.leaves(jax.eval_shape(CALLS[name], sharded))[0]
        assert pixels.sharding.spec[0] == "batch"


@pytest.mark.plain
@pytest.mark.parametrize("name", ["imagenet_eval", "from_config", "patches"])
def test_preprocessing_traces_with_symbolic_sizes(name):
    shape = jax.export.symbolic_shape("batch, height, width, 3")
    pixels = jax.tree.leaves(jax.eval_shape(CALLS[name], jax.ShapeDtypeStruct(shape, "uint8")))[0]
    assert pixels.shape[0] == shape[0]


@every_recipe
@pytest.mark.plain
def test_an_empty_batch(name):
    """Its results hold nothing, so their shapes say all. The companions are above."""
    batches = [jax.tree.map(lambda leaf: leaf[:0], padded(PHOTOS))]
    if name not in NO_PACKED:
        batches.append(jg.Packed(np.zeros((1, 0, 3), "uint8"), batches[0].sizes, np.int32([])))
    for batch in batches:
        leaves = jax.tree.leaves(jax.eval_shape(CALLS[name], batch))
        assert leaves and all(leaf.shape[0] == 0 for leaf in leaves)


@every_recipe
@pytest.mark.plain
def test_mean_std_and_method_are_checked(name):
    x = padded(PHOTOS)
    for options, message in [
        ({"mean": 123.7, "std": 0.2}, "mean must be in the 0..1 scale"),
        ({"mean": 0.5, "std": 0}, "std must be"),
        ({"method": "best"}, "method must be one of"),
    ]:
        with pytest.raises(ValueError, match=message):
            CALLS[name](x, **options)


@pytest.mark.parametrize("name", ["imagenet_train", "byol", "deit", "cameras"])
def test_a_new_mean_and_std_take_effect_without_a_compile(name, caplog):
    batch = (padded if name in NO_PACKED else packed)(PHOTOS)
    defaults = inspect.signature(getattr(recipes, name)).parameters
    mean, std = (np.float32(defaults[each].default) for each in ("mean", "std"))
    first = as_floats(CALLS[name](batch))[0]
    caplog.clear()
    with jax.log_compiles():
        # Noise is drawn after normalising, and so does not scale.
        options = {"erase_p": 0} if name == "deit" else {}
        once, halved = (
            as_floats(CALLS[name](batch, mean=mean, std=gain * std, **options))[0]
            for gain in (1, 2)
        )
    assert not [message for message in caplog.messages if message.startswith("Compiling")]
    np.testing.assert_allclose(once, 2 * halved, atol=0.02)
    assert (first == once).mean() > 0.5


@pytest.mark.plain
@pytest.mark.parametrize("name", sorted({*CALLS, "mosaic"} - {"from_config"}))
def test_a_recipes_body_uses_only_public_names(name):
    (function,) = ast.parse(inspect.getsource(getattr(recipes, name))).body
    scopes, used = symtable.symtable(ast.unparse(function), name, "exec").get_children(), set()
    while scopes:
        scope = scopes.pop()
        scopes += scope.get_children()
        used |= {each.get_name() for each in scope.get_symbols() if each.is_global()}
    # The last two are types, in annotations.
    assert "jg" in used and used - set(dir(builtins)) <= {"jax", "jnp", "np", "jg", "Any", "Bounds"}
    attributes = [node.attr for node in ast.walk(function) if isinstance(node, ast.Attribute)]
    assert not [each for each in attributes if each.startswith("_")]
