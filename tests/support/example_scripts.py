"""Runs the scripts in examples/ as a user would."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def run_example(name, *arguments, optimized=False):
    """Returns what it printed. `optimized` drops the suite's flags for cheap compilation."""
    command = [sys.executable, ROOT / "examples" / name, *arguments]
    environment = os.environ | ({"XLA_FLAGS": ""} if optimized else {})
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr
    return done.stdout
