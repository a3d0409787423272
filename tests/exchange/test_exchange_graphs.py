"""Lifetimes under CUDA graphs, `keep_alive` and `pinned`, on the real driver."""

import contextlib
import ctypes
import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxgpu as jg
from exchange_helpers import live_leases
from gpu_libraries import CONTROL_TRIALS, LONG, capturing, filled, interface_of
from jaxgpu._exchange.queue import core
from jaxgpu.exchange import keep_alive, pinned

pytestmark = pytest.mark.gpu


def eventually(condition):
    """CUDA destroys user objects on a thread of its own."""
    return any(condition() or threading.Event().wait(0.02) for _ in range(250))


def handle_of(stream):
    return getattr(stream, "cuda_stream", None) or stream.ptr


def driver(name, *arguments):
    """Calls the CUDA driver. None stands for a handle that the call makes, which is returned."""
    made = ctypes.c_void_p()
    given = [ctypes.byref(made) if a is None else ctypes.c_void_p(a) for a in arguments]
    assert getattr(ctypes.CDLL("libcuda.so.1"), name)(*given) == 0
    return made.value


@pytest.mark.parametrize("survivor", ["graph", "clone", "parent"])
def test_a_shared_array_lives_as_long_as_whatever_is_made_of_the_graph(library, survivor):
    """The control holds a stock view until the capture ends, and no longer."""
    stream, other = library.stream(), library.stream()
    handle = handle_of(stream)
    assert eventually(lambda: live_leases() == 0)

    def replayed(export, leases):
        total, x = library.full(0.0), filled(2.0).block_until_ready()
        total += library.full(0.0)
        float(total[0])
        with library.using(stream):
            stock = None if leases else export(x)
            driver("cuStreamBeginCapture_v2", handle, 1)
            total += export(x) if leases else stock
            graph = original = driver("cuStreamEndCapture", handle, None)
        if survivor == "clone":
            graph = driver("cuGraphClone", None, original)
        elif survivor == "parent":
            graph = driver("cuGraphCreate", None, 0)
            driver("cuGraphAddChildGraphNode", None, graph, 0, 0, original)
        if graph != original:
            driver("cuGraphDestroy", original)
        del x, stock
        threading.Event().wait(0.05)
        assert live_leases() == leases
        executable = driver("cuGraphInstantiateWithFlags", None, graph, 0)
        driver("cuGraphDestroy", graph)
        churn = jax.block_until_ready([filled(7.0) for _ in range(20)])
        # On another stream than the captured one, which the lease is fenced on anyway.
        driver("cuGraphLaunch", executable, handle_of(other))
        with library.using(other):
            library.delay(LONG)
        driver("cuGraphLaunch", executable, handle_of(other))
        driver("cuGraphExecDestroy", executable)
        # The last holder is now a launch in flight.
        assert jg.exchange.flush() and jg.exchange.stats()["live"] == leases
        other.synchronize()
        assert eventually(lambda: live_leases() == 0) and jg.exchange.stats()["pending"] == 0
        return bool((total == 4).all()) and len(churn) == 20

    assert replayed(library.view, 1)
    assert not replayed(library.module.from_dlpack, 0)


def test_a_librarys_own_graph_holds_an_array_and_refuses_an_import(library):
    before, stream, total = live_leases(), library.stream(), library.full(0.0)
    total += library.full(0.0)
    float(total[0])
    x = filled(2.0).block_until_ready()
    with capturing(library, stream) as graph:
        total += library.view(x)
        with pytest.raises(RuntimeError, match="being captured"):
            jg.asarray(total)
    del x
    assert live_leases() == before + 1
    churn = jax.block_until_ready([filled(7.0) for _ in range(20)])
    with library.using(stream):
        graph.replay()
        graph.replay()
    stream.synchronize()
    assert bool((total == 4).all()) and len(churn) == 20
    del graph
    assert eventually(lambda: live_leases() == before)


def test_every_replay_starts_from_the_value_at_the_call(library):
    """The graph writes to its copy, and the array is donated before the first replay."""
    before, stream, total = live_leases(), library.stream(), library.full(0.0)
    total += library.full(0.0)
    total += 0
    float(total[0])
    x = filled(2.0).block_until_ready()
    with capturing(library, stream) as graph:
        copy = library.to(x)
        copy += 1
        total += copy
    del copy
    assert jax.jit(lambda v: v * 7, donate_argnums=0)(x)[0] == 14 and live_leases() == before + 1
    churn = [jg.asarray(interface_of(library.full(7.0))) for _ in range(20)]
    with library.using(stream):
        graph.replay()
        graph.replay()
    stream.synchronize()
    assert bool((total == 6).all())
    del graph, churn
    assert eventually(lambda: live_leases() == before)


def test_copies_leave_another_threads_capture_intact(library, cupy):
    """A blocking stream's capture is the most fragile: any work on the legacy stream ends it."""
    stream, total = cupy.cuda.Stream(), cupy.zeros(1, "float32")
    x, source, host = filled(2.0), library.full(3.0), np.ones(1 << 16, "float32")
    total += 0

    def exchange():
        exported = library.to(x)
        # PyTorch cannot even allocate on the legacy stream during such a capture.
        with library.using(side) if library.module is not cupy else contextlib.nullcontext():
            offers = source, source[::2], interface_of(source), host
            return exported, [jg.asarray(offer) for offer in offers]

    with ThreadPoolExecutor(1) as other, pinned(host):
        side = library.stream()
        float(source[0]), other.submit(exchange).result(), gc.collect()
        for _ in range(CONTROL_TRIALS):
            with stream:
                stream.begin_capture(cupy.cuda.runtime.streamCaptureModeThreadLocal)
                try:
                    total += 1
                    # This also frees the last round's results.
                    exported, imported = other.submit(exchange).result()
                finally:
                    graph = stream.end_capture()
                graph.launch()
            stream.synchronize()
            del graph
            assert float(exported[-1]) == 2
            assert [np.asarray(each)[-1] for each in imported] == [3, 3, 3, 1]
    assert float(total[0]) == CONTROL_TRIALS


@pytest.mark.parametrize("copy", [None, False])
def test_exporting_an_unfinished_array_leaves_the_capture_intact(library, delay_xla, copy):
    stream, total, value = library.stream(), library.full(0.0), jnp.float32(2)
    total += 0
    float(total[0]), filled(value).block_until_ready()
    delay_xla(LONG)
    x = filled(value)
    with capturing(library, stream) as graph:
        total += 1
        with pytest.raises(RuntimeError, match="block_until_ready"):
            library.to(x, copy=copy)
    with library.using(stream):
        graph.replay()
        assert float(total[0]) == 1


class Thing:
    pass


@pytest.mark.parametrize("as_handle", [False, True])
def test_keep_alive_until_the_stream_has_passed(library, as_handle):
    stream, thing = library.stream(), Thing()
    alive = weakref.ref(thing)
    with library.using(stream):
        library.delay(5 * LONG)
    keep_alive(thing, handle_of(stream) if as_handle else stream)
    del thing
    assert not jg.exchange.flush(0.05) and alive()
    assert jg.exchange.flush() and not alive()


def test_keep_alive_as_long_as_the_graph(library):
    stream, total, thing = library.stream(), library.full(0.0), Thing()
    total += 0
    alive = weakref.ref(thing)
    with capturing(library, stream) as graph:
        total += 1
        keep_alive(thing, stream)
        keep_alive(thing, handle_of(stream))
        keep_alive(Thing(), 1)
    del thing
    assert jg.exchange.flush() and alive()
    del graph
    assert eventually(lambda: not alive())


def is_pinned(array):
    """Of its first element."""
    try:
        return core.locate(array.ctypes.data) is None
    except RuntimeError:
        return False


def test_nested_and_overlapping_pins_are_counted():
    array = np.arange(1 << 22, dtype="float32")
    low, high = array[: 3 << 20], array[1 << 20 :]
    with pinned(high[::-1]):
        with pinned(low), pinned(low), pinned(array[:0]), pinned(array[5, ...]):
            assert is_pinned(low) and is_pinned(array[-1:])
            np.testing.assert_array_equal(jax.device_put(array), array)
        assert jg.exchange.flush() and not is_pinned(low) and is_pinned(high)
    assert jg.exchange.flush() and not is_pinned(high)


def test_sparse_adjacent_and_read_only_memory(torch):
    array = np.ones((4, 1 << 20), "uint8")
    with pinned(array[:, :100]), pinned(array[0, 100:200]), pinned(array[0, 300:400]):
        assert is_pinned(array[3]) and not is_pinned(array[2, 500_000:])
    for other in (np.frombuffer(bytes(array), "uint8"), torch.ones(1 << 20)):
        with pinned(other):
            assert is_pinned(np.asarray(other)) and jax.device_put(np.asarray(other)).min() == 1
    assert jg.exchange.flush() and not is_pinned(array)


def test_the_pins_of_others_are_left_alone(torch, cupy):
    theirs = torch.ones(1 << 20).pin_memory()
    with pinned(theirs):
        pass
    assert jg.exchange.flush() and theirs.is_pinned()

    array = np.ones((2, 1 << 21), "uint8")
    middle = array[1, 1 << 16 : 1 << 17]
    cupy.cuda.runtime.hostRegister(middle.ctypes.data, middle.size, 0)
    with pytest.raises(RuntimeError, match="ALREADY_REGISTERED"), pinned(array[:, : 1 << 18]):
        pass
    assert is_pinned(middle) and not is_pinned(array)
    cupy.cuda.runtime.hostUnregister(middle.ctypes.data)
    with pinned(array[:, : 1 << 18]):
        assert is_pinned(middle)
    assert jg.exchange.flush()


def test_threads_pin_overlapping_slices():
    array, errors = np.arange(1 << 20, dtype="int32"), jg.exchange.stats()["errors"]

    def upload(start):
        with pinned(array[start : start + 300_000]) as view:
            return int(jax.device_put(view)[-1]) - start

    with ThreadPoolExecutor(6) as pool:
        assert set(pool.map(upload, range(0, 700_000, 10_007))) == {299_999}
    assert jg.exchange.flush() and jg.exchange.stats()["errors"] == errors
    assert not any(is_pinned(array[start:]) for start in range(0, 1 << 20, 50_000))


def test_unpinning_waits_for_a_copy_in_flight(torch):
    array, stream = np.ones(1 << 22, "float32"), torch.cuda.Stream()
    with torch.cuda.stream(stream), pinned(array):
        torch.cuda._sleep(LONG)
        copy = torch.from_numpy(array).to("cuda", non_blocking=True)
    assert not jg.exchange.flush(0.05) and is_pinned(array) and not stream.query()
    assert jg.exchange.flush() and not is_pinned(array) and bool((copy == 1).all())


def test_pinning_and_unpinning_leave_a_capture_intact(library):
    stream, total, array = library.stream(), library.full(0.0), np.ones(1 << 20, "uint8")
    total += 0
    float(total[0]), gc.collect()
    earlier = pinned(np.ones(1 << 20, "uint8"))
    memory = earlier.__enter__()
    with capturing(library, stream) as graph:
        total += 1
        with pinned(array), ThreadPoolExecutor(1) as other:
            other.submit(earlier.__exit__, None, None, None).result()
        assert eventually(lambda: not is_pinned(memory))
    with library.using(stream):
        graph.replay()
        assert float(total[0]) == 1
    # The graph might copy from it.
    assert jg.exchange.flush() and is_pinned(array)
    del graph
    assert eventually(lambda: not is_pinned(array))
