"""The FFI targets that modules saved by `jax.export` may hold."""

from __future__ import annotations

import jax

# Saved modules call these, so their handlers must keep loading. Any other op exports as plain JAX.
STABLE_TARGETS = (
    "jaxgpu_adjust_color",
    "jaxgpu_convert_color",
    "jaxgpu_flip",
    "jaxgpu_gaussian_blur",
    "jaxgpu_gaussian_blur_gradient",
    "jaxgpu_resize",
    "jaxgpu_resize_gradient",
    "jaxgpu_retouch",
    "jaxgpu_sample",
    "jaxgpu_sample_gradient",
    "jaxgpu_warp",
    "jaxgpu_warp_gradient",
    # No op lowers to these, but a function that is being exported may call a module that does.
    "jaxgpu_antialiased_warp",
    "jaxgpu_antialiased_warp_gradient",
    "jaxgpu_apply",
)


def export_checks() -> list[jax.export.DisabledSafetyCheck]:
    """The `disabled_checks` with which `jax.export.export` accepts jaxgpu's CUDA kernels.

    JAX refuses to export a custom call unless it is told that the target is stable.

    Example:
        >>> thumbnail = jax.jit(lambda x: jg.resize(x, (2, 2)))
        >>> export = jax.export.export(thumbnail, disabled_checks=jg.export_checks())
        >>> export(np.zeros((8, 8, 3), np.uint8)).out_avals[0].shape
        (2, 2, 3)
    """
    return list(map(jax.export.DisabledSafetyCheck.custom_call, STABLE_TARGETS))
