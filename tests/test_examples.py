"""The scripts in examples/, and the Python blocks of the README and the manual."""

import re
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image

from helpers import photo

ROOT = Path(__file__).parents[1]
PAGES = [
    page
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    if "```python" in page.read_text()
]


def run_example(name, *arguments):
    command = [sys.executable, ROOT / "examples" / name, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_quickstart_on_its_own_photos(tmp_path):
    said = run_example("quickstart.py", "--output", tmp_path / "sheet.png")
    assert f"4 photos on {jax.devices()[0].device_kind}" in said
    plain, flipped, gray, *_, crop = np.split(
        np.array(Image.open(tmp_path / "sheet.png"), int), 7, axis=1
    )
    assert plain.std() > 50 and crop.std() > 40
    assert abs(plain[:, ::-1] - flipped).max() <= 1
    assert np.ptp(gray, axis=-1).max() == 0


def test_quickstart_on_files_of_mixed_sizes_and_modes(tmp_path):
    Image.fromarray(photo()).save(tmp_path / "a.jpg")
    Image.fromarray(photo()[:31, :, 0]).save(tmp_path / "b.png")
    run_example(
        "quickstart.py", tmp_path / "a.jpg", tmp_path / "b.png", "--output", tmp_path / "s.png"
    )
    assert len(np.array(Image.open(tmp_path / "s.png"))) == 2 * 224


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_python_blocks_run(page):
    """A page's blocks share their names, and hold their own assertions."""
    names = {}
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        for block in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
            exec(compile(block, page.name, "exec"), names)
