"""The training example, whose step is the same on any layout of devices."""

import os
import re
import socket
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from example_scripts import ROOT, run_example
from helpers import photo

pytestmark = pytest.mark.plain

STEP = """
import sys, jax, numpy as np
output, examples, devices, processes, rank, port = sys.argv[1:]
jax.config.update("jax_num_cpu_devices", int(devices))
if int(processes) > 1:
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(address, int(processes), int(rank), coordinator_bind_address=address)
sys.path.append(examples)
import train
state, batches = train.start(train.crops_of_photos(), 8)
images, labels = next(batches)
step = train.train_step.lower(state, images, labels).compile()
_, loss, batch = step(state, images, labels)
own = np.concatenate([np.float32(shard.data) for shard in batch.addressable_shards])
np.savez(output, batch=own, loss=loss, program=step.as_text())
"""


def run_step(folder, devices, processes):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    outputs = [folder / f"{devices}-{processes}-{rank}.npz" for rank in range(processes)]
    settings = os.environ | {"JAX_PLATFORMS": "cpu"}
    commands = [
        [
            sys.executable,
            "-P",
            "-c",
            STEP,
            *map(str, (to, ROOT / "examples", devices, processes, rank, port)),
        ]
        for rank, to in enumerate(outputs)
    ]
    running = [subprocess.Popen(command, env=settings) for command in commands]
    try:
        assert [each.wait(timeout=600) for each in running] == [0] * processes
    finally:
        for each in running:
            each.kill()
    parts = []
    for output in outputs:
        with np.load(output) as saved:
            parts.append(dict(saved))
    return parts[0] | {"batch": np.concatenate([part["batch"] for part in parts])}


def test_one_device_four_and_two_processes_see_the_same_batch(tmp_path):
    one, *others = (run_step(tmp_path, *layout) for layout in [(1, 1), (4, 1), (2, 2)])
    assert one["batch"].shape == (8, 48, 48, 3) and one["batch"].std() > 0.5
    for other in others:
        # Rounding may differ, by one step of bfloat16 in a few values.
        np.testing.assert_allclose(other["batch"], one["batch"], rtol=2**-7, atol=5e-3)
        assert (other["batch"] == one["batch"]).mean() > 0.98
        np.testing.assert_allclose(other["loss"], one["loss"], rtol=1e-3)
        found = re.findall(
            r"all-gather|all-to-all|all-reduce|collective-permute", str(other["program"])
        )
        assert set(found) == {"all-reduce"}


def losses(said):
    return map(float, re.search(r"from (\S+) to (\S+)\.", said).groups())


def test_the_loss_falls_on_crops_of_photos():
    first, last = losses(run_example("train.py", "--steps", "60", optimized=True))
    assert last < 0.7 * first


def test_a_folder_of_images_of_mixed_sizes_and_modes(tmp_path):
    for name, image in [
        ("a/1.jpg", photo()),
        ("a/2.png", photo()[:20]),
        ("b/1.png", photo()[..., 0].repeat(3, 0)),
    ]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.fromarray(image).save(tmp_path / name)
    (tmp_path / "notes.txt").touch()
    said = run_example("train.py", tmp_path, "--steps", "30", "--batch", "8")
    first, last = losses(said)
    assert "Over 2 classes" in said and last < first
