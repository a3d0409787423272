"""Batches of images or volumes of one size."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax

from jaxgpu._batch.interface import Batch, Layout
from jaxgpu._core.operands import Operand
from jaxgpu._core.primitive import Op


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class DenseBatch(Batch):
    layout = Layout.DENSE
    # The number of axes of a sample: 3 for images, and 4 for volumes.
    rank: int = dataclasses.field(metadata={"static": True})

    @property
    def data(self) -> jax.Array:
        return self.images

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.shape[: -self.rank]

    @property
    def slot(self) -> tuple[int, ...]:
        return self.data.shape[-self.rank : -1]

    def extents(self) -> Sequence[Any]:
        return self.slot

    def bind(self, op: Op, *parameters: Operand, **options: Any) -> Any:
        return op(Operand("x", self.data, self.rank), *parameters, layout=self.layout, **options)
