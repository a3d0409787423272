"""GPU memory for a copy of a tensor, which work queued on `stream` from now on may write to.

Each function returns the address, and an object that frees the memory when it is collected.
PyTorch and CuPy keep what they have freed, and may hold all the card's spare memory that way. So a
copy of their tensors, or for them, comes from their pools.
"""

import sys
from collections.abc import Callable
from typing import Any

from jaxgpu._exchange.queue import core

Allocator = Callable[[Any, int], tuple[int, Any]]


def from_torch(tensor: Any, stream: int) -> tuple[int, Any]:
    """`stream` must be PyTorch's current one."""
    torch = sys.modules["torch"]
    block = torch.empty(tensor.nbytes, dtype=torch.uint8, device=tensor.device[1])
    return block.data_ptr(), block


def from_cupy(tensor: Any, stream: int) -> tuple[int, Any]:
    """`stream` must be CuPy's current one."""
    cuda = sys.modules["cupy"].cuda
    with cuda.Device(tensor.device[1]):
        block = cuda.alloc(tensor.nbytes)
    return block.ptr, block


def from_driver(tensor: Any, stream: int) -> tuple[int, Any]:
    return core.allocate(tensor.nbytes, tensor.device[1], stream)
