"""PyTorch and CuPy on a GPU, under the same names. conftest.py loads the fixtures."""

import contextlib
import functools
import types

import jax
import jax.numpy as jnp
import pytest

import jaxgpu as jg

N, TRIALS, CONTROL_TRIALS = 1 << 18, 1000, 100
# Enough for the host to drop an array and reuse its memory, and for it to be seen not to wait.
SHORT, LONG = 2_000_000, 400_000_000

filled = jax.jit(lambda value: jnp.full(N, value, "float32"))
scaled = jax.jit(lambda x: x * 1.5)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture(params=["torch", "cupy"])
def library(request, torch, cupy):
    """What the tests need of either library, under the same names."""

    def delay(cycles, handle):
        with torch.cuda.stream(torch_stream(torch, handle or 1)):
            torch.cuda._sleep(cycles)

    if request.param == "torch":
        return types.SimpleNamespace(
            module=torch,
            to=jg.to_torch,
            view=functools.partial(jg.to_torch, copy=False),
            is_done=lambda stream: stream.query(),
            full=lambda value: torch.full((N,), value, device="cuda"),
            stream=torch.cuda.Stream,
            using=torch.cuda.stream,
            delay=torch.cuda._sleep,
        )
    return types.SimpleNamespace(
        module=cupy,
        to=jg.to_cupy,
        view=functools.partial(jg.to_cupy, copy=False),
        is_done=lambda stream: stream.done,
        full=lambda value: cupy.full(N, value, "float32"),
        stream=lambda: cupy.cuda.Stream(non_blocking=True),
        using=lambda stream: stream,
        delay=lambda cycles: delay(cycles, cupy.cuda.get_current_stream().ptr),
    )


@pytest.fixture
def delay_xla(torch):
    """Queues a wait on XLA's compute stream."""
    from jaxgpu._exchange.streams import compute_stream

    stream = torch.cuda.ExternalStream(compute_stream(jax.devices()[0]))

    def delay(cycles):
        with torch.cuda.stream(stream):
            torch.cuda._sleep(cycles)

    return delay


def losses(trial, count=TRIALS):
    return sum(not trial() for _ in range(count))


def interface_of(tensor, **fields):
    interface = tensor.__cuda_array_interface__ | {"version": 3, "stream": None} | fields
    return types.SimpleNamespace(owner=tensor, __cuda_array_interface__=interface)


def torch_stream(torch, number):
    return torch.cuda.default_stream() if number == 1 else torch.cuda.ExternalStream(number)


@contextlib.contextmanager
def capturing(library, stream):
    """Yields an object that, once the capture has ended, can replay the graph.

    The mode is thread-local, as a thread of XLA's own now and then destroys a global capture.
    """
    graph = types.SimpleNamespace()
    with library.using(stream):
        if library.module.__name__ == "torch":
            graph.own = library.module.cuda.CUDAGraph()
            graph.own.capture_begin(capture_error_mode="thread_local")
            yield graph
            graph.own.capture_end()
            graph.replay = graph.own.replay
        else:
            stream.begin_capture(library.module.cuda.runtime.streamCaptureModeThreadLocal)
            yield graph
            graph.own = stream.end_capture()
            graph.replay = graph.own.launch
