"""What `jax.export` has to know of jaxgpu."""

import jax

from jaxgpu._core.packed import Packed
from jaxgpu._core.padded import Padded
from jaxgpu._core.primitive import primitives


def export_checks() -> list[jax.export.DisabledSafetyCheck]:
    """The `disabled_checks` with which `jax.export.export` accepts jaxgpu's CUDA kernels.

    JAX refuses the custom calls whose stability it cannot vouch for. These stay as they are in
    every later release of jaxgpu.
    """
    targets = [target for kernel in primitives if kernel.exported for target in kernel.targets]
    return list(map(jax.export.DisabledSafetyCheck.custom_call, targets))


# Saved modules hold these names.
for _name, _batch in {"jaxgpu.Padded": Padded, "jaxgpu.Packed": Packed}.items():
    jax.export.register_pytree_node_serialization(
        _batch,
        serialized_name=_name,
        serialize_auxdata=lambda _: b"",
        deserialize_auxdata=lambda _: None,
    )
