"""The prefetching iterator. On a GPU its buffers are pinned; elsewhere the logic is the same."""

import contextlib
import gc
import itertools
import signal
import threading
import weakref

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import jaxgpu as jg
from exchange_helpers import live_leases, run_script
from helpers import assert_same_bits, cpu_mesh, noise
from jaxgpu._exchange import staging
from jaxgpu.exchange import pinned, prefetch

pytestmark = pytest.mark.plain

LARGE = (5, 1 << 20)


@pytest.fixture
def buffers(monkeypatch):
    """Weak references to every buffer that is allocated."""
    made, pin = [], staging.pin
    monkeypatch.setattr(
        staging, "pin", lambda memory: made.append(weakref.ref(memory)) or pin(memory)
    )
    return made


def all_freed(buffers):
    """An upload ends on a thread of XLA's, and JAX lets go of its array at the next call."""
    for _ in range(250):
        jax.device_put(0).block_until_ready()
        live_leases()
        if all(each() is None for each in buffers):
            return bool(buffers)
        threading.Event().wait(0.02)
    return False


def test_any_pytree_reaches_a_sharding(rng):
    images = [noise(rng, (90 + i, 100, 3), "uint8") for i in range(4)]
    batch = {
        "padded": jg.Padded.from_list(images),
        "packed": jg.Packed.from_list(images, shards=4),
        "views": (
            noise(rng, (1 << 18, 8)).T[::-1],
            np.arange(1 << 16),
            np.zeros((4, 0), "bfloat16"),
        ),
    }
    sharding = NamedSharding(cpu_mesh(AxisType.Auto), P("batch"))
    for device in (sharding, jax.devices()[0], None):
        (got,) = prefetch([batch], device)
        jax.tree.map(assert_same_bits, got, jax.device_put(batch))
        assert got["packed"].data.sharding == jax.device_put(images[0][:4], device).sharding


@pytest.mark.parametrize("depth", [1, 3])
def test_a_loader_may_overwrite_its_array(depth):
    def loader():
        array = np.empty(LARGE, "uint8")
        for i in range(12):
            array[...] = i
            yield array

    for i, batch in enumerate(list(prefetch(loader(), depth=depth))):
        assert batch.min() == batch.max() == i
    assert i == 11


@pytest.mark.parametrize("own_buffers", [False, True])
def test_buffers_are_reused_and_then_freed(buffers, own_buffers):
    def loader(empty=np.empty):
        for i in range(40):
            array = empty((100, 10_000 - i), "uint8")
            array[...] = i
            yield array

    ends = [
        np.asarray(each)[[0, -1], -1].tolist()
        for each in prefetch(loader if own_buffers else loader())
    ]
    assert ends == [[i, i] for i in range(40)]
    assert len(buffers) <= 10 and all_freed(buffers)


def test_buffers_of_sizes_that_no_longer_come_are_freed(buffers):
    batches = prefetch(np.zeros(size, "uint8") for size in [1 << 22] + [1 << 17] * 60)
    for _ in range(40):
        next(batches)
    live_leases()
    assert buffers[0]() is None


def test_filling_a_buffer_twice_is_an_error():
    def loader(empty):
        array = empty(LARGE, "uint8")
        for i in range(2):
            array[...] = i
            yield array

    with pytest.raises(ValueError, match="read-only"):
        list(prefetch(loader))


@pytest.mark.parametrize("cut", [lambda kept: kept[:4], lambda kept: kept[1], np.ravel])
def test_a_loader_may_keep_a_buffer_and_yield_slices(cut):
    def loader(empty):
        kept = empty(LARGE, "uint8")
        for i in range(4):
            kept[...] = i
            yield cut(kept)

    ranges = [(batch.min(), batch.max()) for batch in list(prefetch(loader))]
    assert ranges == [(i, i) for i in range(4)]


def test_a_write_that_ignores_the_read_only_flag_is_an_error():
    def loader(empty):
        array = empty(1 << 20, "uint8")
        writer = memoryview(array)
        for i in range(2):
            writer[0] = i
            yield array

    with pytest.raises(ValueError, match="a second time"):
        list(prefetch(loader))


def test_a_buffer_with_no_other_view_is_not_copied():
    pool = staging.Staging()
    array = pool.empty(LARGE, "uint8")[:4]
    assert all(each is array for each in pool.stage([array, array]))


def test_batches_arrive_as_device_put_would_place_them():
    batch, mesh = np.full(1 << 14, 2**40 + 1), cpu_mesh(AxisType.Explicit)
    for context, device in [
        (contextlib.nullcontext, None),
        (lambda: jax.default_device(jax.devices("cpu")[2]), None),
        (lambda: jax.set_mesh(mesh), None),
        (lambda: jax.set_mesh(mesh), P("batch")),
        (lambda: jax.transfer_guard("disallow"), None),
    ]:
        with jax.enable_x64(), context():
            batches, expected = prefetch([batch], device), jax.device_put(batch, device)
        (got,) = batches
        assert got.sharding == expected.sharding and got.committed == expected.committed
        assert_same_bits(np.asarray(got), batch)
    with pytest.raises(ValueError, match="jax_enable_x64"):
        list(prefetch([batch]))


def test_a_blocked_loader_holds_up_no_exception_and_the_next_waits_its_turn():
    blocked, release = threading.Event(), threading.Event()

    def loader():
        yield 0
        blocked.set()
        release.wait()
        yield from range(1, 4)

    source = loader()
    with pytest.raises(KeyError):
        for _ in prefetch(source):
            raise KeyError(blocked.wait())
    threading.Timer(0.1, release.set).start()
    assert list(prefetch(source)) == [2, 3]


def test_ctrl_c_ends_a_process_whose_loader_is_blocked():
    script = """
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)

        def loader():
            yield np.ones(3)
            threading.Event().wait()

        batches = jg.exchange.prefetch(loader())
        for batch in batches:
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
    """
    code, _, errors = run_script(script)
    assert code == -signal.SIGINT and errors.endswith("KeyboardInterrupt\n")


def test_a_thread_that_outlives_the_main_one():
    script = """
        def train():
            batches = jg.exchange.prefetch(np.full(1 << 23, i, "uint8") for i in range(6))
            next(batches)
            has_begun.set()
            threading.main_thread().join()
            print([int(np.asarray(batch)[-1]) for batch in batches])

        has_begun = threading.Event()
        threading.Thread(target=train).start()
        has_begun.wait()
    """
    assert run_script(script) == (0, "[1, 2, 3, 4, 5]\n", "")


def test_it_loads_ahead_on_another_thread_and_no_further():
    loaded = []

    def loader():
        for i in itertools.count():
            loaded.append(threading.current_thread())
            yield i

    batches = prefetch(loader(), depth=3)
    assert next(batches) == 0
    assert any(threading.Event().wait(0.05) or len(loaded) == 4 for _ in range(200))
    batches.close()
    assert len(loaded) == 4 and threading.current_thread() not in loaded


def test_a_loaders_exception_comes_in_its_turn(buffers):
    def loader():
        yield np.ones(LARGE, "uint8")
        raise KeyError("no such photo")

    batches = prefetch(loader())
    assert next(batches).min() == 1
    with pytest.raises(KeyError, match="no such photo"):
        next(batches)
    assert list(batches) == [] and all_freed(buffers)


@pytest.mark.parametrize("how", ["close", "drop"])
def test_stopping_early_frees_everything(buffers, how):
    before, closed = live_leases(), []

    def loader():
        try:
            yield from itertools.repeat(np.ones(LARGE, "uint8"))
        finally:
            closed.append(True)

    batches = prefetch(loader())
    next(batches)
    if how == "close":
        batches.close()
    else:
        del batches
        gc.collect()
    assert all_freed(buffers) and closed and live_leases() == before
    assert not [each for each in threading.enumerate() if each.name.startswith("jaxgpu-prefetch")]


def test_exit_in_the_middle():
    script = """
        import itertools
        batches = jg.exchange.prefetch(itertools.repeat(np.ones(1 << 23, "uint8")))
        next(batches)
    """
    assert run_script(script) == (0, "", "")


def test_a_pytorch_data_loader():
    torch = pytest.importorskip("torch")
    loader = torch.utils.data.DataLoader([(torch.full((3,), i), i) for i in range(4)], batch_size=2)
    assert [labels.tolist() for _, labels in prefetch(loader)] == [[0, 1], [2, 3]]


def test_pinned_yields_its_array_with_or_without_a_gpu():
    array = np.arange(6, dtype="float32")[::-2]
    with pinned(array) as same:
        assert same is array and jax.device_put(same).tolist() == [5, 3, 1]


def test_the_other_byte_order_arrives_with_its_values():
    (batch,) = prefetch([np.array([1, 258], np.dtype("uint16").newbyteorder())])
    assert batch.dtype == np.uint16 and batch.tolist() == [1, 258]


def test_errors():
    with pytest.raises(ValueError, match="has a mask"):
        list(prefetch([np.ma.masked_equal([1, 2], 2)]))
    with pytest.raises(ValueError, match="depth must be at least 1"):
        prefetch([], depth=0)
    with pytest.raises(TypeError, match="an iterable or a function"):
        prefetch(3)
    with pytest.raises(TypeError, match="got list"), pinned([1, 2]):
        pass
