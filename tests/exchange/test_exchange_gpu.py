"""Views of device memory. Each race comes with a control: the stock way, which must lose it."""

import contextlib
import functools
import gc
import threading
import types
import warnings
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxgpu as jg
from exchange_helpers import live_leases, run_script
from gpu_libraries import (
    CONTROL_TRIALS,
    LONG,
    SHORT,
    TRIALS,
    N,
    capturing,
    filled,
    interface_of,
    losses,
    scaled,
    torch_stream,
)
from helpers import assert_same_bits, random_bits

pytestmark = pytest.mark.gpu

view_of = functools.partial(jg.asarray, copy=False)


@pytest.mark.parametrize("side_stream", [False, True])
def test_race_out_of_jax(library, side_stream):
    """XLA reuses the block of a dropped array at once, while the consumer's kernels are queued."""
    one, seven = jnp.float32(1), jnp.float32(7)

    def trial(export):
        view = export(filled(one))
        library.delay(SHORT)
        result = view * 1.5
        del view
        churn = [filled(seven) for _ in range(3)]
        return bool((result == 1.5).all()) and len(churn) == 3

    ways = [library.view, lambda x: library.module.from_dlpack(jg.share(x))]
    with library.using(library.stream()) if side_stream else contextlib.nullcontext():
        assert losses(lambda: trial(library.module.from_dlpack), CONTROL_TRIALS) > 0
        assert losses(lambda: trial(ways[0]), TRIALS) == 0
        assert losses(lambda: trial(ways[1]), CONTROL_TRIALS) == 0
        through_interface = lambda x: library.module.asarray(jg.share(x), **options)  # noqa: E731
        options = {"device": "cuda"} if library.module.__name__ == "torch" else {}
        assert losses(lambda: trial(through_interface), CONTROL_TRIALS) == 0


def test_race_into_jax(library, delay_xla):
    """The producer reuses the block of a dropped tensor while XLA's kernels are queued."""

    def trial(import_):
        x = import_(library.full(1.0)).block_until_ready()
        delay_xla(SHORT)
        result = scaled(x)
        del x
        churn = [library.full(7.0) for _ in range(3)]
        return (np.asarray(result) == 1.5).all() and len(churn) == 3

    assert losses(lambda: trial(lambda t: jnp.asarray(interface_of(t))), CONTROL_TRIALS) > 0
    assert losses(lambda: trial(view_of), TRIALS) == 0
    assert losses(lambda: trial(lambda t: view_of(interface_of(t, stream=1))), CONTROL_TRIALS) == 0
    assert losses(lambda: trial(jg.asarray), CONTROL_TRIALS) == 0


@pytest.mark.parametrize(
    "way", ["dlpack", "capsule", "handle", "legacy", "per-thread", "view", "control"]
)
@pytest.mark.parametrize("copy", [None, False])
def test_import_waits_for_a_slow_fill_but_the_host_does_not(torch, way, copy):
    numbers = {"legacy": 1, "capsule": 1, "per-thread": 2}
    stream = torch_stream(torch, numbers[way]) if way in numbers else torch.cuda.Stream()
    offers = {
        "dlpack": lambda t: t,
        "view": lambda t: t[4:] if copy is False else t[::2],
        "capsule": lambda t: t.__dlpack__(stream=-1),
        "control": interface_of,
    }
    offer = offers.get(way, lambda t: interface_of(t, stream=stream.cuda_stream or 1))
    tensor = torch.zeros(N, device="cuda").fill_(0)
    scaled(jg.asarray(offer(tensor), copy=copy)).block_until_ready()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(LONG)
        tensor.fill_(1)
        result = scaled(jg.asarray(offer(tensor), copy=copy))
    assert not stream.query()
    assert (np.asarray(result) == (0 if way == "control" else 1.5)).all()
    # Or the control's fill would land in the next test's memory.
    stream.synchronize()


@pytest.mark.parametrize("number", [None, 1, 2, "handle", -1])
def test_export_makes_the_named_stream_wait_but_not_the_host(torch, delay_xla, number):
    own = torch.cuda.Stream()
    stream = own if number in ("handle", -1) else torch_stream(torch, number or 1)
    with torch.cuda.stream(stream):
        torch.zeros(N, device="cuda").clone()
    value = jnp.float32(3 if number == -1 else 5)
    filled(value * 0).block_until_ready()
    delay_xla(LONG)
    x = filled(value)
    capsule = jg.share(x).__dlpack__(stream=own.cuda_stream if number == "handle" else number)
    with torch.cuda.stream(stream):
        copy = torch.from_dlpack(capsule).clone()
    assert not x.is_ready()
    stream.synchronize()
    # -1 asks for no wait, and so is the control.
    assert (copy[0].item() == value) == (number != -1)
    x.block_until_ready()


@pytest.mark.parametrize("number", [0, -2, 3, 1.5])
def test_export_refuses_invalid_streams(number):
    with pytest.raises((ValueError, TypeError), match="stream must be"):
        jg.share(filled(1.0)).__dlpack__(stream=number)


@pytest.mark.parametrize("record", [True, False])
def test_record_stream_covers_a_second_stream(torch, cupy, record):
    side, seven = torch.cuda.Stream(), jnp.float32(7)
    view = jg.to_torch(filled(seven - 6), copy=False)[5:]
    with torch.cuda.stream(side):
        view.clone()
    torch.cuda.synchronize()
    if record:
        jg.exchange.record_stream(view, side)
    with torch.cuda.stream(side):
        torch.cuda._sleep(LONG)
        result = view.clone()
    del view
    assert jg.exchange.flush(0.1) != record
    churn = [filled(seven) for _ in range(20)]
    side.synchronize()
    assert bool((result == 1).all()) == record and len(churn) == 20
    with pytest.raises(ValueError, match="does not come from"):
        jg.exchange.record_stream(cupy.ones(3), side)


def test_a_cupy_stream_lives_as_long_as_its_lease(cupy):
    with cupy.cuda.Stream() as stream:
        view = cupy.from_dlpack(jg.share(filled(1.0)))
    alive = weakref.ref(stream)
    del stream
    gc.collect()
    assert alive() is not None
    del view
    assert jg.exchange.flush() and alive() is None


VIEWS = {
    "whole": (lambda a: a, True),
    "transposed": (lambda a: a.transpose(3, 0, 1, 2), True),
    "size-1 axes": (lambda a: a[:1, None], True),
    "empty": (lambda a: a[:, :0], True),
    "reversed": (lambda a: a[:, ::-1], False),
    "cropped": (lambda a: a[:, 1:4, 2:], False),
    "second image": (lambda a: a[1], False),
}


@pytest.mark.parametrize("name", VIEWS)
@pytest.mark.parametrize("dtype", ["uint8", "bool", "float32"])
def test_views_equal_their_contiguous_copies(cupy, rng, name, dtype):
    (cut, shareable), values = VIEWS[name], (rng.random((2, 5, 5, 3)) * 200 // 2 % 50).astype(dtype)
    view = cut(cupy.asarray(values))
    for offer in (view, interface_of(view, stream=1)):
        x = jg.asarray(offer)
        assert x.device.platform == "gpu"
        assert_same_bits(jax.jit(lambda v: jnp.stack([v, v])[1])(x), cut(values))
        assert_same_bits(jg.to_cupy(x).get(), cut(values))
        assert_same_bits(jg.asarray(offer, copy=True), cut(values))
        if shareable:
            assert (
                not view.size
                or jg.asarray(offer, copy=False).unsafe_buffer_pointer() == view.data.ptr
            )
        else:
            with pytest.raises(ValueError, match="copy=False"):
                jg.asarray(offer, copy=False)


def test_pytorch_dtypes_broadcasts_and_pinned_memory(torch, rng):
    bits = random_bits(rng, (3, 8), "bfloat16")
    tensor = torch.from_numpy(bits.view("int16")).cuda().view(torch.bfloat16)
    assert_same_bits(jg.asarray(tensor), bits)
    assert_same_bits(jg.asarray(tensor[:, :1].expand(3, 8)), np.repeat(bits[:, :1], 8, 1))
    assert jg.to_torch(view_of(tensor), copy=False).data_ptr() == tensor.data_ptr()
    assert jg.to_torch(jnp.array([True, False])).tolist() == [True, False]
    wide = torch.arange(6, device="cuda")
    assert_same_bits(jg.asarray(wide), np.arange(6, dtype="int32"))
    assert_same_bits(jg.asarray(wide[::2]), np.int32([0, 2, 4]))
    with pytest.raises(ValueError, match="jax_enable_x64"):
        jg.asarray(wide, copy=False)
    pinned = torch.ones(64).pin_memory()
    fields = {
        "version": 3,
        "shape": (64,),
        "typestr": "<f4",
        "data": (pinned.data_ptr(), True),
        "stream": 1,
    }
    for offer in (pinned, types.SimpleNamespace(__cuda_array_interface__=fields)):
        x = jg.asarray(offer, copy=False)
        assert x.device.platform == "cpu" and scaled(x).device.platform == "gpu"
        assert scaled(x)[0] == 1.5


def test_version_2_read_only_null_and_managed_memory(cupy):
    array = cupy.arange(4, dtype="float32")
    old = interface_of(array, version=2, data=(array.data.ptr, True))
    del old.__cuda_array_interface__["stream"]
    cupy.cuda.Device().synchronize()
    assert jg.asarray(old).tolist() == [0, 1, 2, 3]
    assert jg.asarray(interface_of(array, shape=(0, 4, 4, 3), data=(0, False))).shape == (
        0,
        4,
        4,
        3,
    )
    managed = cupy.ndarray(4, "float32", cupy.cuda.malloc_managed(16))
    managed[:] = array
    assert jg.asarray(managed).tolist() == [0, 1, 2, 3]
    assert np.from_dlpack(jg.share(jg.asarray(array)), device="cpu").tolist() == [0, 1, 2, 3]


def test_numba():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cuda = pytest.importorskip("numba.cuda")
        stream = cuda.stream()
        array = cuda.to_device(np.arange(6, dtype="float32"), stream=stream)
        assert jg.asarray(array).tolist() == [0, 1, 2, 3, 4, 5]
        assert jg.asarray(array[1::2]).tolist() == [1, 3, 5]
        assert cuda.as_cuda_array(jg.share(filled(2.0), stream=stream)).copy_to_host()[-1] == 2


def test_cv_cuda(torch):
    cvcuda, before = pytest.importorskip("cvcuda"), live_leases()
    values = np.arange(2 * 5 * 7 * 3, dtype="uint8").reshape(2, 5, 7, 3)
    flipped = cvcuda.flip(cvcuda.as_tensor(jg.share(jnp.asarray(values)), "NHWC"), 1)
    assert_same_bits(jg.asarray(flipped), values[:, :, ::-1])
    assert_same_bits(jg.asarray(flipped.cuda()), values[:, :, ::-1])
    # Its cache holds every tensor that it has wrapped, and so the export.
    del flipped
    assert live_leases() > before
    cvcuda.Stream.current.sync()
    cvcuda.clear_cache()
    assert live_leases() == before


def test_threads_may_export_one_array_at_once():
    """XLA aborts if it loses count of a buffer's exports, which it keeps with no lock."""
    script = """
        x = jax.numpy.ones(4)
        work = lambda: [jg.share(x).__dlpack__() is None for _ in range(5000)]
        threads = [threading.Thread(target=work) for _ in range(8)]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
        assert jg.exchange.flush()
        del x
        assert jg.exchange.flush()
    """
    assert run_script(script) == (0, "", "")


def test_flush_lets_an_exported_array_be_donated(torch):
    x = filled(1.0)
    assert jg.to_torch(x, copy=False).sum().item() == N
    assert jg.exchange.flush()
    assert jax.jit(lambda v: v + 1, donate_argnums=0)(x)[0] == 2


def test_captures_survive_releases_from_other_threads(library, cupy):
    stream = library.stream() if library.module is not cupy else cupy.cuda.Stream()
    counter, x = library.full(0.0), filled(1.0)
    counter += 0
    batches = []
    for _ in range(TRIALS):
        with library.using(stream):
            on_captured_stream = library.view(x)
        # Its deleter calls cudaFree, which in the default mode would destroy the capture.
        memory = cupy.cuda.MemoryPointer(cupy.cuda.Memory(256), 0)
        batches.append(
            [on_captured_stream, library.view(x), view_of(cupy.ndarray(64, "f4", memory))]
        )
    del on_captured_stream, memory
    # Earlier tests' graphs and memory must not be destroyed during a capture.
    gc.collect()
    cupy.cuda.Device().synchronize()
    before = jg.exchange.stats()
    for batch in batches:
        with capturing(library, stream) as graph:
            counter += 1
            dropper = threading.Thread(target=batch.clear)
            dropper.start()
            dropper.join()
            # The lease on the stream being captured is parked, so this lets the others go.
            assert not jg.exchange.flush(0.004)
        with library.using(stream):
            graph.replay()
        stream.synchronize()
        # Destroying it during the next capture would destroy that.
        del graph
    assert float(counter[0]) == TRIALS
    assert (
        jg.exchange.flush() and jg.exchange.stats()["released"] >= before["released"] + 3 * TRIALS
    )
    assert jg.exchange.stats()["errors"] == before["errors"]


@pytest.mark.parametrize("name", ["torch", "cupy"])
def test_global_captures_survive_releases_too(name):
    """The strictest mode, so XLA stays off the GPU and the leases are made directly."""
    script = f"""
        import cupy, torch
        from jaxgpu._exchange.queue import core

        def lease(stream):
            # Its deleter calls cudaFree, which in the default mode would destroy the capture.
            array = cupy.ndarray(64, "f4", cupy.cuda.MemoryPointer(cupy.cuda.Memory(4 << 20), 0))
            return core.Tensor.from_capsule(array.__dlpack__()).lend([stream], None)

        own, side, counter = cupy.cuda.Stream(), torch.cuda.Stream(), torch.zeros(1, device="cuda")
        stream = side if {name == "torch"} else torch.cuda.ExternalStream(own.ptr)
        counter += 0
        for _ in range({TRIALS}):
            leases = [lease(1), lease(stream.cuda_stream)]
            goal = jg.exchange.stats()["released"] + 1
            with torch.cuda.stream(stream):
                if stream is side:
                    graph = torch.cuda.CUDAGraph()
                    graph.capture_begin()
                else:
                    own.begin_capture(cupy.cuda.runtime.streamCaptureModeGlobal)
                counter += 1
                threading.Thread(target=leases.clear).start()
                while jg.exchange.stats()["released"] < goal:
                    threading.Event().wait(1e-4)
                if stream is side:
                    graph.capture_end()
                    graph.replay()
                else:
                    graph = own.end_capture()
                    graph.launch(own)
            stream.synchronize()
            assert core.flush(None)
            del graph
        print(counter.item(), jg.exchange.stats()["errors"])
    """
    assert run_script(script) == (0, f"{TRIALS}.0 0\n", "")


def test_control_a_device_synchronisation_destroys_a_capture():
    script = """
        import cupy
        with cupy.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            threading.excepthook = lambda _: None
            other = threading.Thread(target=cupy.cuda.runtime.deviceSynchronize)
            other.start()
            other.join()
            stream.end_capture()
    """
    assert "cudaErrorStreamCaptureInvalidated" in run_script(script)[2]


def test_exit_with_device_views_in_globals():
    script = """
        import cupy, torch
        x = jg.asarray(cupy.ones(1000, "float32"))
        copies = jg.to_torch(x + 1), jg.to_cupy(x), jg.asarray(torch.ones(9, device="cuda")[::2])
        views = jg.to_torch(x, copy=False), jg.asarray(copies[1], copy=False)
        back = jg.asarray(jg.share(x))
        torch.cuda._sleep(100_000_000)
        jg.to_torch(x + 2)
    """
    assert run_script(script) == (0, "", "")
