import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P

from exchange_helpers import run_script
from helpers import assert_same_bits, cpu_mesh, random_bits
from jaxgpu.exchange import foreign_call

pytestmark = pytest.mark.plain


@pytest.fixture(params=["torch", pytest.param("cupy", marks=pytest.mark.gpu)])
def xp(request):
    return pytest.importorskip(request.param)


def like_first(x, *_):
    return x


def test_values_pytrees_and_scan(xp):
    def fn(pair, scale):
        return {"sum": (pair[0] + pair[1]) * scale, "peak": pair[0].argmax()[None] > 0}

    types = {"sum": jax.ShapeDtypeStruct((3,), "float32"), "peak": jax.ShapeDtypeStruct((1,), bool)}
    call = foreign_call(fn, types, framework=xp.__name__)
    x = jnp.float32([1, 5, 2])
    assert jax.tree.map(np.ndarray.tolist, jax.device_get(call((x, x + 1), 2.0))) == {
        "sum": [6, 22, 10],
        "peak": [True],
    }
    doubled = jax.lax.fori_loop(0, 3, lambda _, v: call((v, v), 1.0)["sum"], x)
    assert doubled.tolist() == [8, 40, 16]


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "bfloat16", "complex64"])
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)])
def test_dtypes_and_shapes(rng, dtype, shape):
    pytest.importorskip("torch")
    x = random_bits(rng, shape, dtype)
    assert_same_bits(foreign_call(lambda t: t, like_first, framework="torch")(x), x)


def test_copy_false_gives_views(xp):
    seen = []

    def fn(t):
        seen.append(t.data_ptr() if xp.__name__ == "torch" else t.data.ptr)
        return t + 1

    x = jnp.zeros(1000)
    assert foreign_call(fn, like_first, framework=xp.__name__, copy=False)(x)[0] == 1
    assert seen == [x.unsafe_buffer_pointer()]


@pytest.mark.parametrize("vmap_method, calls", [("sequential", 4), ("broadcast_all", 1)])
def test_vmap_and_grad(xp, vmap_method, calls):
    seen = []

    def fn(x, weight, count):
        seen.append(x.shape)
        return x * x * weight, count + 1

    def vjp(cotangents, x, weight, count):
        assert cotangents[1] is None
        return 2 * x * weight * cotangents[0], x * x * cotangents[0], None

    options = {"framework": xp.__name__, "vjp": vjp, "vmap_method": vmap_method}
    call = foreign_call(fn, lambda x, _, count: (x, count), **options)
    mapped = jax.vmap(lambda x, weight: call(x, weight, 7)[0], (0, None))
    x, weight = jnp.arange(8.0).reshape(4, 2), jnp.float32([1, 10])
    assert mapped(x, weight)[1].tolist() == [4, 90] and len(seen) == calls
    of_x, of_weight = jax.grad(lambda *a: mapped(*a).sum(), (0, 1))(x, weight)
    assert of_x[1].tolist() == [4, 60] and of_weight.tolist() == [56, 84]


def test_pytorchs_autograd_as_the_vjp_and_shard_map():
    torch = pytest.importorskip("torch")

    def vjp(cotangent, x):
        return torch.autograd.grad(torch.sin(x.requires_grad_()), x, cotangent)

    call, x = foreign_call(torch.sin, like_first, framework="torch", vjp=vjp), np.float32(range(8))
    sharded = jax.shard_map(
        call, mesh=cpu_mesh(AxisType.Auto), in_specs=P("batch"), out_specs=P("batch")
    )
    for each in (call, sharded):
        got = jax.grad(lambda x, each=each: each(x).sum())(x)
        np.testing.assert_allclose(got, np.cos(x), atol=1e-6)


@pytest.mark.parametrize(
    "fn, message",
    [
        (lambda t: 1 / 0, "ZeroDivisionError: division by zero"),
        (lambda t: t[:1], r"fn's result must be \S*float32 of shape \(3,\).*; got .* shape \(1,\)"),
        (lambda t: t > 0, r"got \S*bool of shape"),
        (lambda t: None, "got a NoneType"),
    ],
)
def test_an_error_reaches_the_caller_and_jax_goes_on(xp, fn, message):
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match=message):
        foreign_call(fn, like_first, framework=xp.__name__)(jnp.ones(3)).block_until_ready()
    assert foreign_call(lambda t: t * 2, like_first, framework=xp.__name__)(jnp.ones(3))[0] == 2


@pytest.mark.parametrize("copy", [None, True])
def test_a_function_may_change_and_keep_its_argument(xp, copy):
    kept = []

    def relu(t):
        t[t < 0] = 0
        kept.append(t)
        return t

    x = jnp.float32([-1, 2])
    assert foreign_call(relu, like_first, framework=xp.__name__, copy=copy)(x).tolist() == [0, 2]
    assert jax.jit(lambda v: v * 7, donate_argnums=0)(x).tolist() == [-7, 14]
    assert kept[0].tolist() == [0, 2]


def test_pytorch_is_caught_writing_to_a_view():
    torch = pytest.importorskip("torch")
    relu, x = torch.nn.ReLU(inplace=True), jnp.float32([-1, 2])
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match="argument in place"):
        foreign_call(relu, like_first, framework="torch", copy=False)(x).block_until_ready()
    assert (x + 0).tolist() == [0, 2]


def test_exporting_an_array_that_holds_an_error_raises_it():
    """JAX's own export crashes the process on a GPU."""
    pytest.importorskip("torch")
    script = """
        import torch
        failing = jg.exchange.foreign_call(lambda t: 1 / 0, lambda x: x, framework="torch")
        ways = [jg.to_torch, lambda x: jg.to_torch(x, copy=False)]
        ways += [lambda x: torch.from_dlpack(jg.share(x)), lambda x: jg.asarray(jg.share(x))]
        if jax.default_backend() == "gpu":
            ways += [jg.to_cupy, lambda x: jg.share(x).__cuda_array_interface__]
        x = jax.numpy.ones(3)
        for export in ways * 20:
            try:
                export(failing(x) + 1)
                print("no error")
            except (jax.errors.JaxRuntimeError, ValueError) as error:
                assert "division by zero" in str(error)
    """
    assert run_script(script)[:2] == (0, "")


def test_a_wrong_structure_or_framework_is_named():
    pytest.importorskip("torch")
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match="must return the structure"):
        jax.block_until_ready(foreign_call(lambda t: t, lambda x: (x, x), framework="torch")(1.0))
    with pytest.raises(ValueError, match="framework must be one of 'torch', 'cupy'"):
        foreign_call(abs, like_first, framework="numpy")


@pytest.mark.gpu
def test_it_is_ordered_on_xlas_stream_and_the_host_does_not_wait(xp):
    torch = pytest.importorskip("torch")
    from jaxgpu._exchange.streams import compute_stream

    xla = torch.cuda.ExternalStream(compute_stream(jax.devices()[0]))

    def step(wrap):
        call = foreign_call(wrap(lambda t: t * 2), like_first, framework=xp.__name__)
        return jax.jit(lambda x: call(x + 1) + 1)

    def on_the_default_stream(fn):
        def elsewhere(t):
            with (
                torch.cuda.stream(torch.cuda.default_stream())
                if xp is torch
                else xp.cuda.Stream.null
            ):
                return fn(t)

        return elsewhere

    outcomes = []
    for jitted in (step(lambda fn: fn), step(on_the_default_stream)):
        jitted(jnp.zeros(1 << 16)).block_until_ready()
        x = jnp.full(1 << 16, 41.0 + len(outcomes), "float32").block_until_ready()
        with torch.cuda.stream(xla):
            torch.cuda._sleep(2_000_000_000)
        result = jitted(x)
        assert not xla.query()
        outcomes.append(bool((result == 2 * x + 3).all()))
    assert outcomes == [True, False]
