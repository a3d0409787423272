"""The Python blocks of the README and the manual."""

import importlib.util
import inspect
import re

import jax
import pytest

import jaxgpu as jg
from example_scripts import ROOT

pytestmark = pytest.mark.plain

PAGES = [
    page
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    if "```python" in page.read_text()
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
@pytest.mark.costly
def test_python_blocks_run(page):
    """A page's blocks share their names, and hold their own assertions."""
    names = {}
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        for block in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
            if "import torch" in block and not importlib.util.find_spec("torch"):
                continue
            exec(compile(block, page.name, "exec"), names)


def test_the_map_names_every_op():
    table = (ROOT / "docs/analysis.md").read_text().split("\n## ")[1]
    ops = {name for name in jg.__all__ if inspect.isfunction(getattr(jg, name))}
    assert ops - set(re.findall(r"`(\w+)`", table)) == {"deterministic", "export_checks"}
