"""`decode` under JAX's transformations, and as the source of other ops."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import jaxgpu as jg
from helpers import assert_agree, collectives, cpu_mesh, lowered_text, plain
from image_files import (
    assert_same_images,
    batch_of,
    by_pillow,
    cut_and_ended,
    images_of,
    picture,
    saved,
)

pytestmark = pytest.mark.built

JPEG, PNG = saved(picture()), saved(picture(9, 7), "PNG")
SMALL = 2**14, 2**13


def mixed(seed=0, **options):
    """A batch of 8 files of every fate, and their images."""
    files = [
        saved(picture(9 + 3 * i + seed, 40 - 2 * i, seed), subsampling=i % 3) for i in range(8)
    ]
    files[2] = saved(picture(11, 5 + seed), "PNG")
    images = list(map(by_pillow, files))
    files[3], files[6], images[3], images[6] = b"", cut_and_ended(files[6]), None, None
    return jg.Encoded.from_list(files, capacity=(2**15, 2**13), errors="skip", **options), images


@pytest.mark.parametrize("capacity", [None, SMALL], ids=["default", "roomy"])
@pytest.mark.parametrize(
    "files", [[], [b"", b"text"], [PNG, PNG], [JPEG, b""]], ids=["none", "bad", "pillow", "some"]
)
def test_batches_with_little_or_nothing_to_decode(files, capacity):
    batch = jg.Encoded.from_list(files, capacity=capacity, errors="skip")
    expected = [by_pillow(file) if len(file) > 4 else None for file in files]
    assert_same_images(images_of(jg.decode(batch)), expected)
    small = jg.resize(jg.decode(batch)[0], (2, 2))
    assert np.asarray(small).any(axis=(1, 2, 3)).tolist() == [x is not None for x in expected]


def test_reading_no_files():
    assert jg.read([]).to_list() == []
    assert len(jg.read([JPEG]).to_list()) == 1


def test_new_files_cause_no_recompile():
    traces = []
    call = jax.jit(lambda files: traces.append(1) or jg.decode(files))
    for seed in range(3):
        batch, images = mixed(seed)
        assert_same_images(images_of(call(batch)), images)
    assert len(traces) == 1


def test_several_shards_on_one_device():
    batch, images = mixed(shards=4)
    assert_same_images(images_of(jg.decode(batch)), images)


def test_the_definition_runs_beside_the_kernels():
    batch, images = mixed()
    assert_same_images(images_of(plain(jg.decode, batch)), images)


def test_the_callback_of_platforms_other_than_the_cpu(monkeypatch):
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda *args, cpu, default: default(*args))
    batch, images = mixed(shards=2)
    program = plain(jax.jit(jg.decode).lower, batch).as_text()
    assert f"xla_ffi_python_{jax.default_backend()}_callback" in program
    assert_same_images(images_of(plain(jg.decode, batch)), images)


@pytest.mark.parametrize("shards", [4, 8])
@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
def test_shards_go_to_devices(request, axis_type, shards):
    batch, images = mixed(shards=shards)
    sharding = NamedSharding(cpu_mesh(axis_type), P("batch"))
    batch = jax.device_put(batch, sharding)
    mapped = jax.shard_map(jg.decode, mesh=sharding.mesh, in_specs=P("batch"), out_specs=P("batch"))
    for way in (jg.decode, mapped):
        compiled = jax.jit(way).lower(batch).compile()
        result = compiled(batch)
        assert_same_images(images_of(result), images)
        # XLA cannot split the callback that stands in for the kernels.
        if way is mapped or request.config.getoption("--emulate"):
            assert not collectives(compiled)
            assert all(
                a.sharding.is_equivalent_to(sharding, a.ndim) for a in jax.tree.leaves(result)
            )


def test_a_large_batch_on_every_cpu_device_at_once():
    """The devices take all the backend's threads, which leaves none to copy for a callback."""
    sharding = NamedSharding(cpu_mesh(AxisType.Auto), P("batch"))
    batch = jax.device_put(batch_of([JPEG] * 32, shards=4), sharding)
    assert_same_images(images_of(jg.decode(batch)), [by_pillow(JPEG)] * 32)


def test_a_stack_of_batches_under_vmap_and_scan():
    batches, images = zip(mixed(0), mixed(1), strict=True)
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *batches)
    for results in (jax.vmap(jg.decode)(stacked), jax.lax.map(jg.decode, stacked)):
        for i in range(2):
            one = jax.tree.map(lambda leaf, i=i: np.asarray(leaf)[i], results)
            assert_same_images(images_of(one), images[i])


@pytest.mark.kernels
def test_the_cuda_lowering_has_no_host_callback():
    text = lowered_text(jg.decode, [mixed()[0]], "cuda")
    assert "jaxgpu_decode" in text and "callback" not in text
    assert "callback" in plain(lowered_text, jg.decode, [mixed()[0]], "cpu")


@pytest.mark.gpu
def test_replays_in_a_command_buffer_with_new_buffers():
    options = {"xla_gpu_graph_min_graph_size": 1}
    call = jax.jit(lambda a, b: (jg.decode(a), jg.decode(b)), compiler_options=options)
    for seed in range(4):
        batches, images = zip(mixed(seed), mixed(seed + 1), strict=True)
        for result, expected in zip(call(*jax.device_put(batches)), images, strict=True):
            assert_same_images(images_of(result), expected)


@pytest.mark.parametrize("platform", ["cpu", "cuda"])
def test_export_refuses(platform):
    export = jax.export.export(
        jax.jit(lambda files: jg.decode(files)[1]),
        platforms=[platform],
        disabled_checks=jg.export_checks(),
    )
    with pytest.raises(NotImplementedError, match=r"cannot save decode.*takes the Packed"):
        export(mixed()[0])


def test_grad_of_a_function_that_decodes():
    def loss(weight, files):
        images, ok = jg.decode(files)
        corners = jg.sample(images, np.full((1, 1, 2), 0.5), method="nearest")
        return (weight * jnp.where(ok[:, None, None], corners, 0).astype("float32")).sum()

    batch, images = mixed()
    expected = sum(int(image[0, 0].sum()) for image in images if image is not None)
    assert jax.jit(jax.grad(loss))(1.0, batch) == expected


def test_with_x64():
    with jax.enable_x64(True):
        batch, images = mixed()
        result = jg.decode(batch)
    assert_same_images(images_of(result), images)
    assert result[0].sizes.dtype == result[0].offsets.dtype == "int32"


KEY, SIZE, BOXES = jax.random.key, (8, 8), np.tile(np.float32([1, 1, 7, 7]), (8, 1, 1))
CLIP = {"image_processor_type": "CLIPImageProcessor", "size": 9, "crop_size": 8}
CONSUMERS = {
    "resize": lambda x: jg.resize(x, SIZE, fit="pad"),
    "crop_resize": lambda x: jg.crop_resize(x, BOXES[:, 0], SIZE),
    "sample": lambda x: jg.sample(x, BOXES.reshape(8, 2, 2), border="reflect"),
    "warp": lambda x: jg.warp(x, np.eye(3), (48, 48)),
    "apply": lambda x: jg.apply(x, jg.Geometry.of(x).resize(SIZE)),
    "imagenet_train": lambda x: jg.recipes.imagenet_train(KEY(0), x, SIZE),
    "imagenet_eval": lambda x: jg.recipes.imagenet_eval(x, SIZE),
    "patches": lambda x: jg.recipes.patches(x, 2, 16)[0],
    "from_config": lambda x: jg.recipes.from_config(CLIP)(x),
    "detection": lambda x: jg.recipes.detection(KEY(0), x, BOXES, size=SIZE)[0],
}


@pytest.mark.parametrize("name", CONSUMERS)
def test_the_result_feeds_whatever_takes_a_packed(name):
    batch, images = mixed()
    images = [np.zeros((0, 0, 3), "uint8") if image is None else image for image in images]
    call = jax.jit(CONSUMERS[name])
    got = call(jg.decode(batch)[0])
    assert_agree(got, call(jg.Packed.from_list(images, capacity=batch.capacity[1])), 0)
    assert all(np.isfinite(np.asarray(x, "float32")).all() for x in jax.tree.leaves(got))


# These read their images with `apply`, as imagenet_train does, and are slow to compile.
LONG_RECIPES = {
    "simclr": lambda x: jg.recipes.simclr(KEY(0), x, SIZE),
    "byol": lambda x: jg.recipes.byol(KEY(0), x, SIZE),
    "deit": lambda x: jg.recipes.deit(KEY(0), x, np.arange(8), 10, SIZE),
    "multi_crop": lambda x: jg.recipes.multi_crop(KEY(0), x, SIZE, local_size=SIZE, local_views=1),
}


@pytest.mark.parametrize("name", LONG_RECIPES)
def test_long_recipes_trace_with_the_result(name):
    views = jax.eval_shape(lambda files: LONG_RECIPES[name](jg.decode(files)[0]), mixed()[0])
    assert jax.tree.leaves(views)[0].shape[-4:] == (8, *SIZE, 3)


def test_bad_arguments():
    batch = batch_of([JPEG])
    with pytest.raises(TypeError, match="must be an Encoded; got list"):
        jg.decode([JPEG])
    with pytest.raises(TypeError, match="uint32 data"):
        jg.decode(dataclasses.replace(batch, data=batch.data.view("int32")))
    with pytest.raises(ValueError, match="cannot slice it"):
        jax.vmap(jg.decode)(mixed(shards=8)[0])
    with pytest.raises(TypeError, match="read cannot be traced"):
        jax.jit(lambda: jg.read([JPEG]))()
