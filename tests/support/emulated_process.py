"""Runs a script in a process of its own, on an emulated machine that the test describes."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import emulator

HEADER = """
import ctypes, warnings, emulator, jax, numpy as np
jax.config.update("jax_num_cpu_devices", 4)
"""


def start(script, **settings):
    """`settings` are environment variables, such as the emulator's EMULATED_DRIVER_VERSION."""
    emulator.build()
    # The process finds the jaxgpu that this one has, without importing it before the emulator.
    import jaxgpu

    paths = [Path(__file__).parent, Path(jaxgpu.__file__).parents[1]]
    environment = os.environ | {
        "JAX_PLATFORMS": "cpu",
        "PYTHONPATH": os.pathsep.join(map(str, paths)),
    }
    return subprocess.Popen(
        [sys.executable, "-P", "-c", HEADER + textwrap.dedent(script)],
        env=environment | {name: str(value) for name, value in settings.items()},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def output_of(process):
    output, errors = process.communicate(timeout=300)
    assert process.returncode == 0, errors
    return output


def run(script, **settings):
    return output_of(start(script, **settings))
