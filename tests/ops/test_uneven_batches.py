"""In plain JAX, a resize does and holds what each sample needs, not what the largest does."""

import cv2
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import jaxgpu as jg
from helpers import assert_agree, assert_matches, cpu_mesh, dirty_padded, noise
from jaxgpu._core.schedule import Schedule, scheduled
from jaxgpu._core.settings import plain_jax
from oracles import pillow_resize

pytestmark = pytest.mark.plain


@pytest.fixture(autouse=True)
def plain_jax_on_the_cpu():
    with plain_jax(True), jax.default_device(jax.devices("cpu")[0]):
        yield


def scratch(compiled):
    return compiled.memory_analysis().temp_size_in_bytes


def test_boxes_of_a_wide_frame_match_pillow_and_hold_none_of_its_rows(rng):
    """Within a strip, over several, mirrored, at the last column, and outside."""
    frame, size = noise(rng, (50, 6000, 3)), (48, 70)
    boxes = np.float32(
        [[30.5, 3, 61, 40], [0, 0, 6000, 50], [900, 9, 2000, 20], [5990, 0, 6000, 9]]
    )
    flips = np.array([False, False, True, True, False])
    arguments = frame, np.vstack([boxes, np.float32([-90, 0, -9, 9])]), flips
    crop = jax.jit(lambda x, box, flip: jg.crop_resize(x, box, size, flip=flip, method="cubic"))
    compiled = crop.lower(*arguments).compile()
    got = np.asarray(compiled(*arguments))
    for each, box, flip in zip(got, boxes, flips[:-1], strict=False):
        assert_matches(
            each[:, :: -1 if flip else 1], pillow_resize(frame, size, "cubic", box), 1e-4
        )
    assert not got[-1].any()
    assert scratch(compiled) < size[0] * frame[0].nbytes / 2


@pytest.mark.parametrize("container", ["padded", "packed"])
def test_mixed_sizes_match_opencv_and_hold_one_sample_at_a_time(rng, container):
    """The taps of `cubic-pytorch` go beyond the edge, where 43 columns start a packed strip."""
    sizes = [(1, 2000), (70, 1), (30, 43), (9, 30), (0, 0), *[(2, 2)] * 27]
    images, size = [noise(rng, (*each, 3)) for each in sizes], (40, 45)
    pack = {"padded": lambda x: dirty_padded(rng, x, (70, 2000)), "packed": jg.Packed.from_list}
    batch = pack[container](images)
    resize = jax.jit(lambda x: jg.resize(x, size, method="cubic-pytorch", antialias=False))
    compiled = resize.lower(batch).compile()
    got = np.asarray(compiled(batch))
    for each, image in zip(got[:4], images, strict=False):
        assert_matches(each, cv2.resize(image, size[::-1], interpolation=cv2.INTER_CUBIC), 5e-4)
    assert not got[4].any()
    assert scratch(compiled) < 1.5 * got.nbytes


def test_gradients_by_strips_equal_those_by_whole_rows(rng):
    """Boxes that share an image take strips. With copies of it, they take whole rows."""
    x, weights = noise(rng, (6, 200, 1)), noise(rng, (2, 3, 40, 1))
    boxes = np.float32([[0.3, 0.2, 170.1, 5.7], [150.2, 1.1, 120.4, 4.3]])
    x[:, 190:] = np.nan

    def gradients(copies):
        def loss(x, boxes):
            images = jnp.broadcast_to(x, (copies, *x.shape))
            return (jg.crop_resize(images, boxes, (3, 40)) * weights).sum()

        return jax.jit(jax.grad(loss, (0, 1)))(x, boxes)

    got = gradients(1)
    assert np.isfinite(got[0]).all() and np.isfinite(got[1]).all() and np.all(got[1])
    assert_agree(got, gradients(2), 1e-4)


def report(images, index, amount, schedule):
    return jnp.stack([images[index] + amount, jnp.float32(schedule.value)])


def add(image, amount):
    return scheduled(report, jax.ShapeDtypeStruct((2,), "float32"), image, amount, True)


@pytest.mark.parametrize(
    "axes, way, schedule",
    [
        ((0, 0), "called", Schedule.IN_TURN),
        ((None, 0), "called", Schedule.IN_TURN),
        ((0, None), "called", Schedule.LOCKSTEP),
        ((0, 0), "sharded", Schedule.LOCKSTEP),
        ((None, 0), "differentiated", Schedule.SHARING),
    ],
)
def test_only_uneven_samples_on_one_cpu_take_turns(axes, way, schedule):
    values = np.arange(8, dtype="float32").reshape(2, 4)
    x, amount = (10**i * values[:, 0 if a is None else slice(None)] for i, a in enumerate(axes))
    expected = x.reshape(2, -1) + amount.reshape(2, -1)
    call = jax.jit(jax.vmap(jax.vmap(add, axes)) if axes[1] == 0 else jax.vmap(add, (0, None)))
    if axes[1] is None:
        x, amount, expected = x[1], amount[1], expected[1]
    if way == "sharded":
        x = jax.device_put(x, NamedSharding(cpu_mesh(AxisType.Auto), P(None, "batch")))
    got = jax.vjp(call, x, amount)[0] if way == "differentiated" else call(x, amount)
    assert np.array_equal(got[..., 0], expected) and (got[..., 1] == schedule.value).all()


def test_a_packed_batch_exports_with_a_symbolic_batch_and_capacity(rng):
    images = [noise(rng, (*size, 1)) for size in [(3, 90), (20, 2)]]
    leaves = jax.tree.leaves(jg.Packed.from_list(images))
    shapes = jax.export.symbolic_args_specs(leaves, ["1, capacity, 1", "b, 2", "b"])
    resize = jax.jit(lambda *leaves: jg.resize(jg.Packed(*leaves), (4, 5)))
    got = jax.export.export(resize, platforms=["cpu"])(*shapes).call(*leaves)
    assert_matches(got, np.stack([pillow_resize(image, (4, 5)) for image in images]), 1e-4)
