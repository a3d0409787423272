"""What several files of the exchange tests share."""

import gc
import subprocess
import sys
import textwrap

import jaxgpu as jg


def live_leases():
    gc.collect()
    assert jg.exchange.flush()
    return jg.exchange.stats()["live"]


def run_script(body):
    header = "import os, threading, warnings, jax, numpy as np, jaxgpu as jg\n"
    command = [sys.executable, "-P", "-c", header + textwrap.dedent(body)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    return done.returncode, done.stdout, done.stderr
