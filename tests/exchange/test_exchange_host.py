"""Exchange of host memory, which goes through the same leases as device memory."""

import gc
import threading
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import capsules
import jaxgpu as jg
from capsules import Legacy, Producer, Versioned, aligned
from exchange_helpers import live_leases, run_script
from helpers import assert_same_bits, cpu_mesh, random_bits
from jaxgpu._exchange.queue import core


def on_cpu(values):
    return jax.device_put(np.array(values), jax.devices("cpu")[0])


@pytest.mark.parametrize("kind", [Legacy, Versioned])
def test_the_owner_is_held_while_jax_uses_it_and_released_once(kind):
    producer = Producer(kind)
    x = jg.asarray(producer.capsule, copy=False)
    assert x.unsafe_buffer_pointer() == producer.memory.ctypes.data
    assert jg.exchange.flush() and producer.deletions == 0
    y = x + 1
    del x
    assert y.tolist() == [[1, 2, 3], [4, 5, 6]]
    del y
    assert jg.exchange.flush() and producer.deletions == 1


def test_host_memory_becomes_an_uncommitted_cpu_array():
    x = jg.asarray(aligned(np.float32([1, 2])))
    assert x.device.platform == "cpu" and not x.committed
    assert jax.jit(lambda v: v + 1)(x).device == jax.devices()[0]


VIEWS = {
    "reversed": lambda a: a[:, ::-1],
    "cropped": lambda a: a[:, 1:4, 2:],
    "broadcast": lambda a: np.broadcast_to(a[:1, :, :1], a.shape),
    "transposed": lambda a: a.T,
    "second image": lambda a: a[1],
    "size-1 axes": lambda a: a[:1, None, ::-9],
    "scalar": lambda a: a[1, 2, 3, 1, ...],
    "empty": lambda a: a[:, :0],
}


@pytest.mark.parametrize("view", VIEWS)
def test_views_equal_their_contiguous_copies(rng, view):
    source = VIEWS[view](aligned(random_bits(rng, (2, 5, 5, 3), "uint8")))
    for obj in (source, source.__dlpack__(max_version=(1, 0))):
        assert_same_bits(jax.jit(lambda v: v + 0)(jg.asarray(obj)), source)


@pytest.mark.parametrize("dtype", ["bool", "bfloat16", "float8_e4m3fn", "uint16", "complex64"])
def test_dtypes_keep_their_bits_both_ways(rng, dtype):
    source = aligned(random_bits(rng, (4, 5), dtype))
    assert_same_bits(jg.asarray(source[:, ::2]), source[:, ::2])
    assert_same_bits(jg.asarray(jg.share(jg.asarray(source))), source)


def test_numpy_arrays_that_dlpack_cannot_describe():
    assert jg.asarray(np.array([1, 2], ">i4")).tolist() == [1, 2]
    assert jg.asarray(np.array([(7, 1), (8, 2)], "u1,<i4")["f1"]).tolist() == [1, 2]
    assert jg.asarray(np.float32(3)).tolist() == 3


def test_read_only_arrays_and_a_trip_through_numpy():
    x = on_cpu(np.float32([1, 2, 3]))
    view = np.from_dlpack(jg.share(x))
    assert not view.flags.writeable
    assert jg.asarray(view, copy=False).unsafe_buffer_pointer() == x.unsafe_buffer_pointer()
    assert jg.asarray(np.asarray(x)).tolist() == [1, 2, 3]


@pytest.mark.parametrize("copy", [None, True, False])
def test_only_a_view_sees_a_later_write(copy):
    source = aligned(np.float32([1, 2]))
    x = jg.asarray(source, copy=copy)
    source[0] = 9
    assert x.tolist() == [9 if copy is False else 1, 2]
    assert (jg.asarray(x, copy=copy) is x) == (not copy)


@pytest.mark.parametrize("copy", [None, False])
def test_donation_leaves_host_memory_alone(copy):
    source = aligned(np.zeros(1024, "float32"))
    assert jax.jit(lambda v: v + 1, donate_argnums=0)(jg.asarray(source, copy=copy))[0] == 1
    assert not source.any()


@pytest.mark.parametrize("copy", [None, True, False])
def test_only_a_view_lets_pytorch_write_to_the_array(copy):
    pytest.importorskip("torch")
    x = on_cpu(np.float32([1, 2]))
    assert jg.to_torch(x, copy=copy).add_(1).tolist() == [2, 3]
    assert x.tolist() == ([2, 3] if copy is False else [1, 2])


@pytest.mark.parametrize("value, dtype", [(2**32 + 7, "i8"), (-(2**31) - 1, ">i8"), (2**32, "u8")])
def test_an_integer_that_would_wrap_is_refused(value, dtype):
    source = np.array([0, value, 1], dtype)
    with pytest.raises(ValueError, match=f"obj holds {value}.*jax_enable_x64"):
        jg.asarray(source)
    assert jg.asarray(source[::2]).tolist() == [0, 1]
    with jax.enable_x64():
        assert jg.asarray(source).tolist() == [0, value, 1]


def test_numpy_reads_a_shared_array():
    shared = jg.share(jnp.float32([1, 2]))
    assert_same_bits(np.asarray(shared), np.float32([1, 2]))
    assert_same_bits(np.array(shared, "int8"), np.int8([1, 2]))


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
def test_a_mesh_and_the_transfer_guard_change_nothing(axis_type):
    with jax.set_mesh(cpu_mesh(axis_type)), jax.transfer_guard("disallow_explicit"):
        x = jg.asarray(np.arange(6)[::2])
        copy = np.from_dlpack(jg.share(x), copy=True)
    assert len(x.devices()) == 1 and not x.committed and copy.tolist() == [0, 2, 4]


def test_the_queue_lets_go_of_an_exported_array_with_no_further_jax_call():
    """The control is JAX's own export, whose reference waits for a call or a collection."""
    gc.disable()
    try:
        for export, is_freed in [(jg.share, True), (lambda x: x, False)]:
            x = on_cpu([1, 2])
            shard, view = weakref.ref(x.addressable_data(0)), np.from_dlpack(export(x))
            del x, view
            assert core.flush(None) and (shard() is None) == is_freed
    finally:
        gc.enable()


@pytest.mark.parametrize(
    "source, reason",
    [
        (aligned(np.ones(8, "float32"))[::2], "strides"),
        (aligned(np.ones(8, "float32"), 4), "multiple of 64"),
        (aligned(np.ones(8, "float64")), "jax_enable_x64"),
        (aligned(np.ones(8, ">f4")), "byte order"),
    ],
)
def test_copy_false_says_why_it_cannot_share(source, reason):
    with pytest.raises(ValueError, match=f"copy=False.*{reason}"):
        jg.asarray(source, copy=False)
    assert jg.asarray(source).dtype == "float32"


def test_copy_false_is_passed_on_to_a_producer_that_would_copy():
    class Chunked:
        def __dlpack__(self, *, copy=None, **options):
            if copy is False:
                raise BufferError("it is in chunks")
            return aligned(np.float32([1, 2])).__dlpack__(**options)

        def __dlpack_device__(self):
            return 1, 0

    assert jg.asarray(Chunked()).tolist() == [1, 2]
    with pytest.raises(ValueError, match=r"copy=False.*it is in chunks"):
        jg.asarray(Chunked(), copy=False)


def test_64_bit_inputs_are_shared_when_enabled():
    source = aligned(np.int64([2**40]))
    with jax.enable_x64():
        assert jg.asarray(source, copy=False).tolist() == [2**40]


def test_a_refused_capsule_is_deleted_once():
    producer = Producer(shape=(3,), strides=(2,))
    with pytest.raises(ValueError, match="copy=False"):
        jg.asarray(producer.capsule, copy=False)
    assert producer.deletions == 1


def test_a_producer_from_before_versions():
    class Old:
        def __dlpack__(self, stream=None):
            return Producer(Legacy).capsule

        def __dlpack_device__(self):
            return 1, 0

    assert jg.asarray(Old()).tolist() == [[0, 1, 2], [3, 4, 5]]


def test_import_while_tracing_gives_a_constant():
    source = aligned(np.float32([1, 2]))
    assert jax.jit(lambda x: jg.asarray(x) + jg.asarray(source))(np.float32(1)).tolist() == [2, 3]


def test_capsules_carry_their_version_and_flags():
    x = on_cpu(np.float32([[1, 2, 3]]))
    shared, address = jg.share(x), x.unsafe_buffer_pointer()
    legacy, own = shared.__dlpack__(), shared.__dlpack__(max_version=(2, 0))
    copy = shared.__dlpack__(max_version=(1, 0), copy=True)
    assert capsules.read(legacy, Legacy).tensor.shape[:2] == [1, 3]
    own_fields, copy_fields = capsules.read(own, Versioned), capsules.read(copy, Versioned)
    assert (own_fields.major, own_fields.flags, own_fields.tensor.data) == (1, 1, address)
    assert copy_fields.flags == 2 and copy_fields.tensor.data != address
    assert not hasattr(shared, "__cuda_array_interface__")


def test_an_unused_capsule_and_a_consumed_one_each_end_their_lease():
    before, shared = live_leases(), jg.share(on_cpu([1, 2]))
    unused, view = shared.__dlpack__(), np.from_dlpack(shared)
    assert live_leases() == before + 2
    del unused
    assert live_leases() == before + 1
    dropper = threading.Thread(target=[view].clear)
    del view
    dropper.start()
    dropper.join()
    assert live_leases() == before


def test_a_shared_array_outlives_its_deletion():
    x = jnp.arange(1000.0, device=jax.devices("cpu")[0])
    view = np.from_dlpack(jg.share(x))
    x.delete()
    churn = [on_cpu(np.full(1000, 7, "float32")) for _ in range(10)]
    assert view.tolist() == list(range(1000)) and churn[0][0] == 7


def test_one_flush_ends_a_chain_of_round_trips():
    producer = Producer()
    x = jg.asarray(producer.capsule, copy=False)
    for _ in range(3):
        x = jg.asarray(np.from_dlpack(jg.share(x)), copy=False)
    del x
    assert jg.exchange.flush() and producer.deletions == 1


def test_what_cannot_be_shared_says_what_to_do():
    mesh = jax.make_mesh((4,), ("batch",), devices=jax.devices("cpu"))
    sharded = jax.device_put(np.zeros(4), NamedSharding(mesh, PartitionSpec("batch")))
    with pytest.raises(ValueError, match=r"sharded over 4 devices.*addressable_shards"):
        jg.share(sharded)
    assert np.from_dlpack(jg.share(sharded.addressable_shards[3].data)).tolist() == [0]
    with pytest.raises(TypeError, match=r"tracer.*share it outside"):
        jax.jit(jg.share)(1.0)
    with pytest.raises(TypeError, match=r"must be a jax\.Array; got ndarray"):
        jg.share(np.zeros(1))
    with pytest.raises(TypeError, match="key_data"):
        jg.share(jax.random.key(0))
    for dtype in ("int4", "float4_e2m1fn"):
        with pytest.raises(TypeError, match=f"{dtype}, and only whole bytes"):
            jg.share(jnp.asarray(np.zeros(2, jnp.dtype(dtype))))
    x = on_cpu([1])
    shared = jg.share(x)
    with pytest.raises(ValueError, match="CuPy cannot use"):
        jg.to_cupy(x)
    with pytest.raises(ValueError, match="stream must be None"):
        shared.__dlpack__(stream=1)
    with pytest.raises(BufferError, match="dl_device"):
        shared.__dlpack__(dl_device=(2, 0))
    x.delete()
    for call in (lambda: jg.share(x), shared.__dlpack__):
        with pytest.raises(ValueError, match="deleted, or donated"):
            call()


@pytest.mark.parametrize(
    "call, error, message",
    [
        (lambda: jg.asarray([1, 2]), TypeError, "__dlpack__ or __cuda_array_interface__.*got list"),
        (lambda: jg.asarray(np.zeros(1), copy="no"), TypeError, "copy must be"),
        (lambda: jg.to_torch(on_cpu([1]), copy=0), TypeError, "copy must be"),
        (lambda: jg.asarray(np.array(["a"])), ValueError, "dtype"),
        (lambda: jg.asarray(np.ma.array([1], mask=[True])), ValueError, "mask"),
        (lambda: jg.share(on_cpu([1]), stream=0), ValueError, "stream must be 1"),
        (lambda: jg.share(on_cpu([1]), stream="main"), TypeError, "stream must be a CUDA stream"),
        (lambda: jg.exchange.record_stream([1], 1), TypeError, "view must be"),
        (lambda: jg.exchange.flush(-1), ValueError, "timeout"),
        (lambda: jg.exchange.configure(max_pending_bytes=-1), ValueError, "max_pending_bytes"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_pytorch_on_the_cpu(rng):
    torch = pytest.importorskip("torch")
    tensor = torch.arange(24.0).reshape(2, 3, 4).bfloat16()
    x = jg.asarray(tensor, copy=False)
    back = jg.to_torch(x, copy=False)
    assert back.data_ptr() == tensor.data_ptr() and back.dtype == torch.bfloat16
    assert torch.equal(torch.from_dlpack(jg.share(x)), tensor)
    for view in (tensor.permute(2, 0, 1), tensor[:, 1:], tensor[:1].expand(5, 3, 4), tensor[:0]):
        assert jg.asarray(view).tolist() == view.tolist()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_signs_that_pytorch_keeps_as_flags_arrive(device):
    torch = pytest.importorskip("torch")
    conjugate = torch.tensor([1 + 2j, 3 - 4j], device=device).conj()
    for view, values in [(conjugate, [1 - 2j, 3 + 4j]), (conjugate.imag, [-2, 4])]:
        assert view.is_conj() or view.is_neg()
        assert jg.asarray(view).tolist() == values
        with pytest.raises(ValueError, match=r"copy=False.*negate or conjugate"):
            jg.asarray(view, copy=False)


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", ["uint8", "float32", "complex64"])
def test_the_copy_kernel_follows_any_layout(rng, dtype):
    """Strided device views are copied by this kernel, which is given random layouts."""
    values = random_bits(rng, (4096,), dtype)
    for _ in range(20):
        shape = [(5,), (3, 1, 16), (2, 3, 4, 2)][rng.integers(3)]
        # As in CuPy's views of another dtype, a stride need not be a multiple of the item size.
        step = int(rng.choice([values.itemsize, values.real.itemsize]))
        strides = rng.choice([-48, -16, -3, 0, 1, 2, 16, 17], len(shape)) * step
        first = int(rng.choice([2048, 2049, 2052]))
        copy = jax.ffi.ffi_call("jaxgpu_copy_view", jax.ShapeDtypeStruct(shape, dtype))
        got = copy(values, offset=np.int32(first * values.itemsize), strides=np.int32(strides))
        assert_same_bits(got, np.lib.stride_tricks.as_strided(values[first:], shape, strides))


def test_exit_with_views_in_globals_and_a_thread_still_dropping():
    script = """
        x = jg.asarray(np.arange(100_000, dtype="float32"))
        view, capsule = np.from_dlpack(jg.share(x)), jg.share(x).__dlpack__()
        back = jg.asarray(view, copy=False)
        views = [np.from_dlpack(jg.share(x)) for _ in range(20_000)]

        def drop():
            while views:
                views.pop()

        threading.Thread(target=drop, daemon=True).start()
    """
    assert run_script(script) == (0, "", "")


def test_a_forked_child_abandons_the_queue_and_gets_its_own():
    script = """
        x = jg.asarray(np.arange(100, dtype="float32"))
        view = np.from_dlpack(jg.share(x))
        warnings.simplefilter("ignore")
        if os.fork() == 0:
            del view
            assert jg.exchange.flush() and jg.exchange.stats()["live"] == 0
            assert np.from_dlpack(jg.share(x))[7] == 7
            os._exit(0 if jg.exchange.flush() and jg.exchange.stats()["released"] == 1 else 1)
        print(os.wait()[1], view[9], jg.exchange.flush())
    """
    assert run_script(script) == (0, "0 9.0 True\n", "")
