"""Modules that earlier releases saved with `jax.export` must keep loading and running.

Those of format 1 lie in tests/saved_modules/, and each later format has a folder there. Running
this file, with tests/support on the path, saves those of the current format that are missing. Do
that with the oldest supported JAX, and never replace one.
"""

import functools
import re
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxgpu as jg
from helpers import (
    assert_agree,
    assert_gradients_agree,
    cotangent_for,
    gradients_of,
    noise,
    plain,
)
from jaxgpu._core import native
from jaxgpu._core.exporting import STABLE_TARGETS
from jaxgpu._core.primitive import primitives
from op_table import OPS

FOLDER = Path(__file__).parents[1] / "saved_modules"
TARGETS = sorted(STABLE_TARGETS)
CURRENT_FOLDER = FOLDER / "format_2"
CURRENT_TARGETS = sorted(
    {target for spec in primitives if spec.exported for target in spec.targets}
)
# Calls that have optional operands or attributes, named by their target and then the option.
VARIANTS = [
    "jaxgpu_resize-scratch",
    "jaxgpu_gaussian_blur-per_axis",
    "jaxgpu_gaussian_blur_gradient-per_axis",
]
every_saved_module = pytest.mark.parametrize(
    "path", sorted(FOLDER.rglob("*.npz")), ids=lambda path: str(path.relative_to(FOLDER))
)


def load(path):
    """The module, its arguments, and the results that plain JAX gave when it was saved."""
    with np.load(path) as saved:
        arrays = [[saved[n] for n in saved.files if n.startswith(kind)] for kind in ("in", "out")]
        return jax.export.deserialize(bytearray(saved["module"])), *arrays


def test_every_target_has_a_saved_module():
    assert sorted({path.stem.partition("-")[0] for path in FOLDER.glob("*.npz")}) == TARGETS
    assert {path.stem for path in CURRENT_FOLDER.glob("*.npz")} == {*CURRENT_TARGETS, *VARIANTS}


@pytest.mark.built
def test_every_handler_is_a_target_but_those_that_no_module_can_hold():
    """Views are copied outside any trace, `decode` refuses to export, and the rest do as JAX."""
    names = "copy_view decode uniform gather correlate tile_histograms"
    never_saved = {f"jaxgpu_{name}" for name in names.split()}
    assert sorted(native.module.handlers.keys() - never_saved) == TARGETS


@every_saved_module
def test_a_saved_module_loads_and_calls_its_target(path):
    called = set(re.findall(r"custom_call @(jaxgpu_\w+)", load(path)[0].mlir_module()))
    assert path.stem.partition("-")[0] in called and called <= set(TARGETS)


@every_saved_module
@pytest.mark.kernels
def test_a_saved_module_gives_the_results_that_it_gave(path):
    module, arguments, expected = load(path)
    compare = assert_gradients_agree if "_gradient" in path.stem else assert_agree
    compare(list(module.call(*arguments)), expected, 2e-4)


@pytest.mark.built
@pytest.mark.parametrize("container", [jg.Padded, jg.Packed])
def test_one_module_serves_every_platform_and_takes_mixed_sizes(rng, container):
    batch = container.from_list([noise(rng, (5, 9, 3)), noise(rng, (8, 4, 3))])
    call, platforms = jax.jit(lambda x: jg.resize(x, (3, 3))), ("cpu", "cuda")
    with pytest.raises(ValueError, match="jaxgpu_resize"):
        jax.export.export(call, platforms=platforms)(batch)
    module = jax.export.export(call, platforms=platforms, disabled_checks=jg.export_checks())(batch)
    assert_agree(jax.export.deserialize(module.serialize()).call(batch), call(batch))


def deterministically(function, *args):
    with jg.deterministic():
        return function(*args)


def calls_of(target, rng):
    """The table's rows for `target`, dense and padded, as functions and their arguments."""
    for op in OPS:
        if target == op.target:
            for dtype in sorted({"uint8", op.kernel_dtypes[-1]}):
                yield op.call, op.arguments(rng, (2,), (10, 12), dtype)
        elif target == f"{op.target}_gradient":
            args = op.arguments(rng, (2,), (10, 12))
            args = cotangent_for(rng, op.call, args), *args
            yield gradients_of(op.call), args
            yield functools.partial(deterministically, gradients_of(op.call)), args
    if target == "jaxgpu_resize":
        images = [noise(rng, (5, 9, 3), "uint8"), noise(rng, (8, 4, 3), "uint8")]
        yield lambda x: jg.resize(x, (6, 6)), (jg.Packed.from_list(images, capacity=77),)
        x = noise(rng, (2, 10, 12, 3), "uint8")
        yield lambda x: jg.crop_resize(x, [-4, -3, 14, 9], (6, 7), fill=7), (x,)
    if target == "jaxgpu_resize-scratch":
        yield (
            lambda x: jg.resize(x, (2, 3)),
            (np.tile(noise(rng, (7, 300, 1), "uint8"), (40, 1, 1)),),
        )
    if target.endswith("-per_axis"):

        def blur(x, sigmas):
            return jg.gaussian_blur(x, tuple(sigmas), radius=(2, 4))

        args = noise(rng, (2, 10, 12, 3)), 0.5 + noise(rng, (2, 2))
        if "_gradient" in target:
            yield gradients_of(blur), (cotangent_for(rng, blur, args), *args)
        else:
            yield blur, args


def save(target):
    functions, arguments = zip(*calls_of(target, np.random.default_rng(0)), strict=True)
    leaves, structure = jax.tree.flatten(arguments)

    @jax.jit
    def call(*leaves):
        pairs = zip(functions, structure.unflatten(leaves), strict=True)
        return jax.tree.leaves([function(*args) for function, args in pairs])

    # Without the check of the platform, the emulator can run it too.
    checks = [*jg.export_checks(), jax.export.DisabledSafetyCheck.platform()]
    module = jax.export.export(call, platforms=["cuda"], disabled_checks=checks)(*leaves)
    arrays = {f"in{i}": leaf for i, leaf in enumerate(leaves)}
    arrays |= {f"out{i}": result for i, result in enumerate(plain(call, *leaves))}
    np.savez_compressed(
        CURRENT_FOLDER / target, module=np.frombuffer(module.serialize(), "uint8"), **arrays
    )


if __name__ == "__main__":
    # Source locations would put the paths of the saving machine into the modules.
    jax.config.update("jax_traceback_in_locations_limit", 0)
    for target in CURRENT_TARGETS + VARIANTS:
        if not (CURRENT_FOLDER / f"{target}.npz").exists():
            save(target)
