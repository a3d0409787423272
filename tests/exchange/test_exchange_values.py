"""Exchange by value on a GPU. Each race has a control: a view or the stock way, which must lose."""

import collections
import contextlib
import types
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxgpu as jg
from exchange_helpers import run_script
from gpu_libraries import (
    CONTROL_TRIALS,
    LONG,
    SHORT,
    TRIALS,
    N,
    filled,
    interface_of,
    losses,
    scaled,
)
from helpers import assert_same_bits, random_bits
from jaxgpu._exchange.queue import core

pytestmark = pytest.mark.gpu

# Threads of XLA and of the queue take part in a release. On a machine whose cores are all busy, as
# under `pytest -n auto`, one of them now and then misses a whole step of a loop.
STALLED_STEPS = TRIALS // 100

donating = jax.jit(lambda x: x + 1, donate_argnums=0)


def holds(x, value):
    return bool((np.asarray(x) == value).all())


class OnlyDLPack:
    """A producer whose stream cannot be known."""

    def __init__(self, tensor):
        self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__


def test_outputs_of_a_compiled_model_that_reuses_its_buffer(torch, delay_xla):
    """`mode="reduce-overhead"` is this replay of CUDA graphs, and Inductor's slow compile."""
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        model = torch.compile(lambda t: t * 2, backend="cudagraphs")
        source, add_one = torch.zeros(N, device="cuda"), jax.jit(lambda x: x + 1)

        def wrong(copy, count):
            total = 0
            for _ in range(count // 10):
                delay_xla(10 * SHORT)
                results = []
                for i in range(10):
                    torch.compiler.cudagraph_mark_step_begin()
                    results.append(add_one(jg.asarray(model(source.fill_(i)), copy=copy)))
                total += sum(not holds(each, 2 * i + 1) for i, each in enumerate(results))
            return total

        # PyTorch captures in its first calls, while no other thread has anything to release.
        for _ in range(3):
            torch.compiler.cudagraph_mark_step_begin()
            model(source)
        assert wrong(None, TRIALS) == 0
        assert wrong(False, CONTROL_TRIALS) > 0


@pytest.mark.parametrize("way", ["dense", "strided", "int64", "interface", "unknown stream"])
def test_a_later_write_does_not_reach_an_import(torch, delay_xla, way):
    stream = torch.cuda.Stream()
    offers = {
        "strided": lambda t: t[::2],
        "interface": lambda t: interface_of(t, stream=stream.cuda_stream),
        "unknown stream": OnlyDLPack,
    }
    offer, doubled = offers.get(way, lambda t: t), jax.jit(lambda x: x * 2)

    def wrong(import_, count):
        total = 0
        for _ in range(count // 10):
            delay_xla(5 * SHORT)
            results = []
            for i in range(10):
                results.append(doubled(import_(tensor.fill_(i))))
                tensor.fill_(77)
            total += sum(not holds(each, 2 * i) for i, each in enumerate(results))
        return total

    with torch.cuda.stream(stream):
        tensor = torch.empty(N, dtype=torch.int64 if way == "int64" else torch.int32, device="cuda")
        # The stock way with 64-bit tensors: a copy on XLA's stream.
        assert wrong(lambda t: jnp.copy(jax.dlpack.from_dlpack(t)), CONTROL_TRIALS) > 0
        assert wrong(lambda t: jg.asarray(offer(t)), TRIALS) == 0


def test_a_later_write_does_not_reach_an_import_from_cupy(cupy, delay_xla):
    def trial(copy):
        array.fill(1)
        delay_xla(SHORT // 2)
        result = scaled(jg.asarray(array, copy=copy))
        array.fill(7)
        return holds(result, 1.5)

    with cupy.cuda.Stream(non_blocking=True):
        array = cupy.empty(N, "float32")
        assert losses(lambda: trial(False), CONTROL_TRIALS) > 0
        assert losses(lambda: trial(None)) == 0


@pytest.mark.parametrize("copy", [True, None])
def test_after_copy_true_any_stream_may_overwrite_the_source(torch, copy):
    source, other = torch.ones(N, device="cuda"), torch.cuda.Stream()
    source.fill_(1), jg.asarray(source).block_until_ready()
    torch.cuda._sleep(LONG)
    x = jg.asarray(source, copy=copy)
    with torch.cuda.stream(other):
        source.fill_(7)
    assert holds(x, 1 if copy else 7)
    other.synchronize()


def test_donating_an_import_leaves_the_producer_alone(library):
    def trial(import_):
        source = library.full(1.0)
        return holds(donating(import_(source)), 2) and bool((source == 1).all())

    assert not trial(jax.dlpack.from_dlpack)
    assert losses(lambda: trial(jg.asarray)) == 0
    source = library.full(1.0)
    view = jg.asarray(source, copy=False)
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match="Donation"):
        donating(view).block_until_ready()
    assert bool((source == 1).all())


def test_an_export_may_be_written_to_and_its_array_donated_at_once(library):
    one, stream = jnp.float32(1), library.stream()

    def trial(export):
        x = filled(one)
        library.delay(SHORT // 2)
        tensor = export(x)
        tensor += 10
        donated = donating(x)
        return bool((tensor == 11).all()) and holds(donated, 2)

    def late_copy(x):
        """A copy on the consumer's stream, with nothing to hold XLA back."""
        view = library.module.from_dlpack(x)
        return view * 1

    with library.using(stream):
        assert losses(lambda: trial(late_copy), CONTROL_TRIALS) > 0
        assert losses(lambda: trial(library.to)) == 0
        with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match="Donation"):
            trial(library.view)
        x = filled(one)
        view = library.view(x)
        view += 10
        stream.synchronize()
        assert holds(scaled(x), 16.5)


def test_a_dropped_export_is_not_reused_under_its_reader(library):
    """Copies are made on a stream of their own, where the pool would reuse a block at once."""
    one, seven, side = filled(1.0), filled(7.0), library.stream()

    def trial(export):
        tensor = export(one)
        library.delay(SHORT // 2)
        result = tensor * 1.5
        del tensor
        churn = [export(seven) for _ in range(3)]
        return bool((result == 1.5).all()) and len(churn) == 3

    def unrecorded_copy(x):
        with library.using(side):
            copy = library.module.from_dlpack(x) * 1
        side.synchronize()
        return copy

    assert losses(lambda: trial(unrecorded_copy), CONTROL_TRIALS) > 0
    assert losses(lambda: trial(library.to)) == 0


def test_record_stream_covers_a_copy_for_pytorch(torch):
    side, one, seven = torch.cuda.Stream(), filled(1.0), filled(7.0)

    def trial(record):
        tensor = jg.to_torch(one)
        # A copy that is still queued, as on a busy card, would keep the tensor's memory from reuse.
        torch.cuda.synchronize()
        jg.exchange.flush()
        if record:
            jg.exchange.record_stream(tensor[5:], side.cuda_stream)
        with torch.cuda.stream(side):
            torch.cuda._sleep(SHORT)
            result = tensor.clone()
        del tensor
        churn = [jg.to_torch(seven) for _ in range(5)]
        side.synchronize()
        return bool((result == 1).all()) and len(churn) == 5

    torch.cuda.empty_cache()
    assert losses(lambda: trial(False), CONTROL_TRIALS) > 0
    assert losses(lambda: trial(True)) == 0


def test_neither_library_waits_for_the_others_backlog(library, delay_xla):
    stream, x = library.stream(), filled(1.0)
    with library.using(stream):
        source = library.full(2.0)
        library.to(x), scaled(jg.asarray(source)), donating(scaled(x)).block_until_ready()
        stream.synchronize()

        delay_xla(LONG)
        backlog = scaled(x)
        with library.using(library.stream()):
            late = library.to(backlog)
        exported, imported = library.to(x), jg.asarray(source)
        stream.synchronize()
        assert not backlog.is_ready()
        assert holds(imported, 2) and float(exported[-1]) == 1
        backlog.block_until_ready()

        library.delay(LONG)
        exported, imported = library.to(x), jg.asarray(source)
        assert holds(donating(x), 2) and not library.is_done(stream)
        assert holds(imported, 2) and float(exported[-1]) == 1 and float(late[-1]) == 1.5


def test_numba_with_work_pending_on_the_default_stream(torch, cupy):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        array = pytest.importorskip("numba.cuda").device_array(N, "float32")
    interface = array.__cuda_array_interface__
    assert interface["stream"] is None
    alias = torch.as_tensor(array, device="cuda")

    def trial(import_):
        alias.fill_(0)
        torch.cuda.synchronize()
        torch.cuda._sleep(SHORT // 2)
        alias.fill_(1)
        return holds(scaled(import_(array)), 1.5)

    assert losses(lambda: trial(lambda a: jnp.asarray(interface_of(a))), CONTROL_TRIALS) > 0
    assert losses(lambda: trial(jg.asarray)) == 0
    assert losses(lambda: trial(lambda a: jg.asarray(a, copy=False))) == 0


@pytest.mark.parametrize("way", ["default", "view", "numpy"])
def test_pinned_memory_that_a_gpu_is_still_filling(torch, way):
    pinned, ones = torch.empty(1 << 12).pin_memory(), torch.ones(1 << 12, device="cuda")
    ways = {
        "default": jg.asarray,
        "view": lambda t: jg.asarray(t, copy=False),
        "numpy": lambda t: jg.asarray(t.numpy(), copy=True),
    }

    def trial(import_):
        torch.cuda.synchronize()
        pinned.zero_()
        torch.cuda._sleep(SHORT // 2)
        pinned.copy_(ones, non_blocking=True)
        return holds(import_(pinned), 1)

    with torch.cuda.stream(torch.cuda.Stream()):
        assert losses(lambda: trial(lambda t: jax.device_put(t.numpy())), CONTROL_TRIALS) > 0
        assert losses(lambda: trial(ways[way])) == 0


@pytest.mark.parametrize("side_stream", [False, True])
def test_a_foreign_call_reads_a_weight_as_it_was_at_the_call(
    library, delay_xla, side_stream, monkeypatch
):
    weight, x, name = library.full(0.0), filled(1.0), library.module.__name__
    call = jax.jit(jg.exchange.foreign_call(lambda t: t * weight, lambda x: x, framework=name))
    float(weight[0])

    def trial():
        weight[...] = 2
        delay_xla(SHORT // 2)
        result = call(x)
        weight[...] = 7
        return holds(result, 2)

    with library.using(library.stream()) if side_stream else contextlib.nullcontext():
        assert losses(trial) == 0
        monkeypatch.setattr(core, "order", lambda *_: True)
        assert losses(trial, CONTROL_TRIALS) > 0


def test_a_cupy_stride_that_is_no_multiple_of_the_item_size(cupy):
    values = np.arange(30, dtype="float32").reshape(10, 3)
    view = cupy.asarray(values)[:, :2].view("complex64")
    assert view.strides[0] == 12
    assert_same_bits(jg.asarray(view), values[:, :2].view("complex64"))
    with pytest.raises(ValueError, match=r"copy=False.*strides of \(12,"):
        jg.asarray(view, copy=False)


@pytest.mark.parametrize("dtype", ["bool", "uint16", "bfloat16", "complex64"])
def test_copies_keep_their_bits_both_ways(library, rng, dtype):
    for shape in [(), (0, 3), (5, 7)]:
        values = random_bits(rng, shape, dtype)
        tensor = library.to(jnp.asarray(values))
        assert_same_bits(jg.asarray(tensor), values)
    assert_same_bits(jg.asarray(library.to(jg.asarray(tensor.T))), values.T)


def test_64_bit_integers_that_do_not_fit_raise(torch, cupy):
    wide = torch.tensor([2**32 + 7, -5], device="cuda")
    for offer in (lambda t: t, cupy.from_dlpack, interface_of):
        assert_same_bits(jg.asarray(offer(wide[1:])), np.int32([-5]))
        with pytest.raises(ValueError, match=f"holds {2**32 + 7}.*jax_enable_x64"):
            jg.asarray(offer(wide))
    with pytest.raises(ValueError, match=f"holds {2**32 + 7}.*jax_enable_x64"):
        jg.asarray(wide[:1].view(torch.uint64))
    assert_same_bits(jg.asarray(wide[1:].double()), np.float32([-5]))
    with jax.enable_x64():
        assert jg.asarray(wide).tolist() == wide.tolist()


def test_a_tensor_on_a_gpu_that_is_not_the_current_one(torch, monkeypatch):
    """With one card, PyTorch is told that another is current outside `torch.cuda.device`."""
    tensor, state = torch.ones(3, device="cuda"), types.SimpleNamespace(current=1)

    class Switch(torch.cuda.device):
        def __enter__(self):
            self.before, state.current = state.current, self.idx

        def __exit__(self, *_):
            state.current = self.before

    monkeypatch.setattr(torch.cuda, "device", Switch)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: state.current)
    with pytest.raises(BufferError, match="different CUDA device"):
        tensor.__dlpack__()
    assert holds(jg.asarray(tensor), 1) and holds(jg.asarray(tensor, copy=False), 1)
    assert state.current == 1


def test_managed_memory_is_found_whichever_device_its_capsule_names(cupy):
    managed = cupy.ndarray(4, "float32", cupy.cuda.malloc_managed(16))
    managed[:] = 3
    tensor = core.Tensor(managed.data.ptr, (13, 5), "float32", (4,), None, managed)
    assert holds(jg.asarray(tensor.lend([], None)), 3) and holds(jg.asarray(OnlyDLPack(managed)), 3)


def test_first_exchanges_under_a_mesh_and_the_transfer_guard():
    script = """
        import torch
        jax.config.update("jax_num_cpu_devices", 2)
        tensor, results = torch.arange(6, device="cuda"), []
        offers = [tensor.int(), tensor.int()[::2], tensor, tensor[:0]]
        for kind in (jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit):
            mesh = jax.make_mesh((2,), ("x",), (kind,), devices=jax.devices("cpu"))
            with jax.set_mesh(mesh), jax.transfer_guard("disallow"):
                arrays = [jg.asarray(t, copy=copy) for t in offers for copy in (None, True)]
                arrays.append(jg.asarray(offers[0], copy=False))
                results += [jg.to_torch(x).tolist() for x in arrays]
                results.append(torch.from_dlpack(jg.share(arrays[0]), copy=True).tolist())
                with jg.exchange.pinned(np.ones(9)):
                    pass
        expected = [t.tolist() for t in offers for _ in range(2)] + [tensor.tolist()] * 2
        assert results == expected * 2
    """
    assert run_script(script) == (0, "", "")


def test_host_memory_with_no_cpu_backend():
    script = """
        import pytest
        jax.config.update("jax_platforms", "cuda")
        x = jg.asarray(np.arange(3))
        assert x.device.platform == "gpu"
        assert np.from_dlpack(jg.share(x), device="cpu").tolist() == [0, 1, 2]
        with pytest.raises(ValueError, match="copy=False.*JAX_PLATFORMS"):
            jg.asarray(np.zeros(1, "float32"), copy=False)
    """
    assert run_script(script) == (0, "", "")


@pytest.mark.parametrize("copy", [False, None])
def test_a_synchronous_loop_of_imports_is_at_most_one_step_late(torch, copy):
    size, first = 900 << 20, jax.jit(lambda x: x[0])
    assert jg.exchange.flush()
    before, peaks = torch.cuda.memory_allocated(), collections.Counter()
    for _ in range(TRIALS):
        torch.cuda.reset_peak_memory_stats()
        tensor = torch.empty(size, dtype=torch.uint8, device="cuda")
        first(jg.asarray(tensor, copy=copy)).block_until_ready()
        del tensor
        peak = (torch.cuda.max_memory_allocated() - before) // size
        peaks[peak] += 1
    # A step by value has two tensors, the source and its copy.
    late = sum(steps for peak, steps in peaks.items() if peak > (2 if copy is False else 4))
    assert late <= STALLED_STEPS, peaks
    torch.cuda.empty_cache()


def test_a_synchronous_loop_of_exports_is_at_most_one_array_late_and_never_starves_xla():
    """Two arrays of 55% of XLA's pool do not fit, so its allocator has to wait for a release."""
    script = f"""
        import torch
        os.environ.update(XLA_PYTHON_CLIENT_PREALLOCATE="true", XLA_CLIENT_MEM_FRACTION="0.02")
        os.environ["TF_CPP_MIN_LOG_LEVEL"] = "2"
        device, one = jax.devices()[0], jax.numpy.uint8(1)
        for share, copy in [(0.1, False), (0.55, False), (0.55, None)]:
            size = int(device.memory_stats()["bytes_limit"] * share)
            full = jax.jit(lambda value: jax.numpy.full(size, value))
            late = 0
            for _ in range({TRIALS} if share == 0.1 else 20):
                x = full(one)
                late += device.memory_stats()["bytes_in_use"] // size > 2
                assert jg.to_torch(x, copy=copy)[-1].item() == 1
                del x
            if share == 0.1:
                print(late)
    """
    code, output, errors = run_script(script)
    assert code == 0 and int(output) <= STALLED_STEPS, errors
