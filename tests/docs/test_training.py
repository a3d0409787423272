"""The training example. Its processes run on the CPU, and talk only over the loopback address."""

import contextlib
import os
import re
import signal
import socket
import subprocess
import sys

import jax
import numpy as np
import pytest
from PIL import Image

from example_scripts import ROOT, run_example
from helpers import photo

STEPS, SAVE_EVERY, KILLED_AT = 8, 3, 8

# Runs the example, and saves what each step was given. It may stop for good before one of them.
WATCHED = """
import os, sys, threading, jax, numpy as np
examples, output, devices, last = sys.argv[1:5]
del sys.argv[1:5]
jax.config.update("jax_num_cpu_devices", int(devices))
sys.path.append(examples)
import train

def watched(state, *batch, step=train.train_step):
    number = int(state.step) + 1
    if number == int(last):
        print("Stopped.", flush=True)
        threading.Event().wait()
    state, loss = step(state, *batch)
    own = [np.concatenate([np.float32(s.data) for s in each.addressable_shards]) for each in batch]
    np.savez(f"{output}-{number}", loss=loss, **dict(zip(["images", "labels", "ok"], own)))
    return state, loss

train.train_step = watched
train.main()
"""


@pytest.fixture
def folder(tmp_path):
    """Two classes of mixed sizes and modes, with two bad files among the 12."""
    folder = tmp_path / "photos"
    # They differ little, because each capacity costs a compile.
    for name, image in [
        *((f"a/{i}.jpg", photo()[: 60 + i, 8 * i : 8 * i + 60]) for i in range(6)),
        *((f"b/{i}.jpg", photo()[40:100, 8 * i : 9 * i + 60, 0]) for i in range(3)),
        ("b/png.JPEG", photo()[:16, :16, 0]),
    ]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / name, "PNG" if "png" in name else "JPEG")
    (folder / "a/cut.jpg").write_bytes((folder / "a/0.jpg").read_bytes()[:-100])
    (folder / "b/text.jpg").write_text("Not found")
    for ignored in ("notes.txt", "a/.hidden"):
        (folder / ignored).touch()
    return folder


def run(folder, name, checkpoints, *, devices, processes=1, workers=0, killed_at=0):
    """Returns what the processes printed, and what they saw at each step, joined over them."""
    options = [folder, "--steps", STEPS, "--batch", 8, "--workers", workers]
    options += ["--checkpoints", folder.parent / checkpoints, "--save-every", SAVE_EVERY]
    if processes > 1:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            options += ["--coordinator", f"127.0.0.1:{probe.getsockname()[1]}"]
    settings = {
        "JAX_PLATFORMS": "cpu",
        "JAX_COMPILATION_CACHE_DIR": str(folder.parent / "compiled"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    outputs = [folder.parent / f"{name}-{rank}" for rank in range(processes)]
    with contextlib.ExitStack() as stack:
        running = []
        for rank, output in enumerate(outputs):
            arguments = [ROOT / "examples", output, devices, killed_at, *options]
            arguments += ["--processes", processes, "--process-id", rank]
            process = subprocess.Popen(
                [sys.executable, "-P", "-c", WATCHED, *map(str, arguments)],
                env=os.environ | settings,
                stdout=subprocess.PIPE,
                text=True,
                process_group=0,
            )
            running.append(stack.enter_context(process))
            stack.callback(kill_with_workers, process)
        if killed_at:
            said = [next(line for line in each.stdout if "Stopped." in line) for each in running]
        else:
            said = [each.communicate(timeout=600)[0] for each in running]
            assert [each.returncode for each in running] == [0] * processes
    seen = {}
    for step in range(1, STEPS + 1):
        parts = [read(f"{output}-{step}.npz") for output in outputs]
        if all(parts):
            seen[step] = {key: np.stack([part[key] for part in parts]) for key in parts[0]}
    return "".join(said), seen


def read(path):
    with contextlib.suppress(FileNotFoundError), np.load(path) as saved:
        return dict(saved)


def kill_with_workers(process):
    """Python's resource tracker ignores this signal, and so lives to free the shared memory."""
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGTERM)
        process.kill()


@pytest.mark.costly
@pytest.mark.plain
@pytest.mark.parametrize(
    "layout",
    [{"devices": 1}, {"devices": 2, "workers": 2}, {"devices": 2, "processes": 2}],
    ids=["one process", "with workers", "two processes"],
)
def test_a_killed_run_resumes_with_the_batches_of_an_unbroken_one(folder, layout):
    said, whole = run(folder, "whole", "unbroken", **layout)
    _, before = run(folder, "before", "broken", killed_at=KILLED_AT, **layout)
    resumed, after = run(folder, "after", "broken", **layout)

    # Orbax may not have finished the second checkpoint, but has finished the first by then.
    saved = int(re.search(r"Resuming after step (\d+)", resumed)[1])
    assert saved in (SAVE_EVERY, 2 * SAVE_EVERY)
    assert list(before) == list(range(1, KILLED_AT))
    assert list(after) == list(range(saved + 1, STEPS + 1))
    for step, seen in [*before.items(), *after.items()]:
        np.testing.assert_equal(seen, whole[step])
    images = np.stack([seen["images"] for seen in whole.values()])
    crops = images[np.stack([seen["ok"] for seen in whole.values()]) == 1]
    assert len(np.unique(crops, axis=0)) > 0.9 * len(crops) > 45

    # Three steps are two epochs, which the processes share out between them.
    labels, ok = (np.stack([whole[step][key] for step in (1, 2, 3)]) for key in ("labels", "ok"))
    assert (labels == 0).sum() == 14 and (ok == 0).sum() == 4
    assert set(re.findall(r"Skipping \S+/(\w+/\S+),", said)) == {"a/cut.jpg", "b/text.jpg"}
    assert max(map(int, re.findall(r"skipped by process \d: (\d+)", said))) == 2
    assert np.isfinite([seen["loss"] for seen in whole.values()]).all()


@pytest.mark.plain
def test_skipped_files_are_left_out_of_the_loss(monkeypatch, rng):
    monkeypatch.syspath_prepend(ROOT / "examples")
    import train

    images, labels = rng.normal(size=(2, *train.SIZE, 3)).astype("float32"), np.int32([0, 1])
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        state = train.initial_state(2)
        both, first, second, neither = (
            float(train.train_step(state, images, labels, np.bool_(ok))[1])
            for ok in ([1, 1], [1, 0], [0, 1], [0, 0])
        )
    assert first != second and both == pytest.approx((first + second) / 2) and neither == 0


@pytest.mark.costly
@pytest.mark.plain
def test_the_loss_falls_on_the_sample_photos():
    said = run_example("train.py", "--steps", "40", "--batch", "8", "--workers", "1")
    first, last = map(float, re.search(r"from (\S+) to (\S+)\.", said).groups())
    assert "Over 4 classes" in said and last < 0.7 * first and "process 0: 0" in said
